"""The least and the greatest value that each element of each tensor can take, for inputs within given ranges.

It shows that a value cannot arrive, which no number of runs can. An operator without a rule here may give anything.
"""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto

from ..inputs.roles import MOVING, TESTING
from ..model.index import MEASURING, Index
from ..model.model import Array, Feed
from ..model.traverse import qualified
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import EvaluationError, Evaluator, attributes_of
from ..reference.modes import ValuesOnly
from ..reference.operation import CannotJudge, Definitions, Operation
from ..reference.ops.control import TooLong
from .decisions import branches

Interval = tuple[Array, Array]
# These never fall as an operand rises. Their other operands are constants or sizes.
RISING = (MOVING - {"Cast"}) | {
    *("Add", "And", "AveragePool", "Ceil", "Clip", "Concat", "Erf", "Exp", "Floor", "Gather", "GlobalAveragePool"),
    *("GlobalMaxPool", "Log", "Max", "MaxPool", "Mean", "Min", "Or", "Pad", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("Relu", "Round", "Sigmoid", "Sign", "Softplus", "Softsign", "Split", "Sqrt", "Sum", "Tanh", "Tile"),
}
VARIADIC = {"Add", "And", "Clip", "Concat", "Max", "Mean", "Min", "Or", "Sum"}
RANGES = {"Cos": (-1, 1), "Sin": (-1, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "LogSoftmax": (-np.inf, 0)}
LOWEST = {"Gelu": -0.17, "HardSwish": -0.375, "Mish": -0.31}  # each lies between this, or 0, and its input


class Intervals:
    """`feed` gives the shapes. A sum over a tensor that may be `resized` has any number of terms, and no bound."""

    def __init__(self, index: Index, definitions: Definitions, feed: Feed, resized: Container[str] = ()) -> None:
        self.index, self.feed, self.resized = index, feed, resized
        self.evaluator = Evaluator(index.model, ValuesOnly(), definitions)
        self.scores = branches.Scores()  # the most that each branch can score

    def of(self, given: Mapping[str, Interval], wanted: Container[str] = (), model: int = 0) -> dict[str, Interval]:
        """The intervals of the `wanted` tensors. An input that is not `given` may be anything."""
        scope, known = self.evaluator.scope(self.feed), dict[str, Interval]()
        for name in self.index.model.required:
            known[name] = given.get(name) or _anything(self.evaluator.read(name, scope))
        sizes = set[str]()  # what follows from open sizes alone
        with np.errstate(all="ignore"), suppress(EvaluationError, CannotJudge, TooLong):
            for node, finished in self.index.model.schedule:
                self.evaluator.step(node, scope)
                if self.index.is_computing(node):
                    known |= self._step(node, scope, known, model)
                elif (node.op_type in MEASURING and node.input[0] in self.resized) or not sizes.isdisjoint(node.input):
                    sizes.update(node.output)
                    floats = (name for name in node.output if getattr(scope.get(name), "unit", None))
                    known |= {name: _anything(scope[name]) for name in floats}
                for name in finished:
                    scope.pop(name, None)
                    if name not in wanted:
                        known.pop(name, None)
        return {name: interval for name, interval in known.items() if name in wanted}

    def _step(self, node: NodeProto, scope: Any, known: dict[str, Interval], model: int) -> dict[str, Interval]:
        operands = [self.evaluator.read(name, scope) if name else None for name in node.input]
        results = {name: scope[name] for name in node.output if name and isinstance(scope[name], Tensor)}
        found: Sequence[tuple[Any, Any]] = ()
        if all(x is None or (isinstance(x, Tensor) and x.dtype.kind != "O") for x in operands) and operands:
            exact = branches.as_floats(operands)
            lows, highs = (
                [known[n][end] if n in known else x for n, x in zip(node.input, exact, strict=True)] for end in (0, 1)
            )
            op = Operation(
                node, attributes_of(node), self.evaluator.opsets.get(node.domain, 1), ValuesOnly(), self.index.model
            )
            if qualified(node) in branches.BRANCHING - {"And", "Or"}:
                images = any("Conv" in name for name in self.index.model.operators)
                margins = (
                    (np.nan_to_num(a, nan=-np.inf), np.nan_to_num(b, nan=np.inf))
                    for a, b in branches.margins(op, lows, highs)
                )
                self.scores |= branches.scored(model, node, margins, branches.has_channels(op, operands), images)
            with suppress(ValueError, IndexError, TypeError, NotImplementedError):  # a form that no rule foresees
                found = _Rule(self, op, operands, lows, highs, known).intervals()
        intervals = {name: _anything(tensor) for name, tensor in results.items() if tensor.dtype.kind != "O"}
        for name, (low, high) in zip(node.output, found, strict=False):
            if name in intervals:
                least, most = intervals[name]
                # What may overflow an integer type may be anything in it. fmax and fmin pass over a NaN.
                if results[name].unit or (np.all(low >= least) and np.all(high <= most)):
                    intervals[name] = np.fmax(least, low), np.fmin(most, high)
        return intervals


def _anything(x: Tensor) -> Interval:
    low, high = (0, 1) if x.dtype == bool else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return np.broadcast_to(np.float64(low), x.shape), np.broadcast_to(np.float64(high), x.shape)


def _hull(*arrays: Array) -> Interval:
    return reduce(np.minimum, arrays), reduce(np.maximum, arrays)


class _Rule:
    """The intervals of one node's results."""

    def __init__(
        self,
        owner: Intervals,
        op: Operation,
        operands: list[Any],
        lows: list[Any],
        highs: list[Any],
        known: Container[str],
    ) -> None:
        self.owner, self.op, self.operands, self.lows, self.highs = owner, op, operands, lows, highs
        self.is_data = [name in owner.index.data or name in known for name in op.node.input]

    def run(self, values: Sequence[Any], **attributes: Any) -> list[Array]:
        """The node's results in floats, with these values for its operands."""
        is_data, dtype = self.is_data, np.dtype(np.float64)
        floats = [
            x and (x.unit or data or self.op.node.op_type in VARIADIC)
            for x, data in zip(self.operands, is_data, strict=True)
        ]
        tensors = [
            ValuesOnly().given(v, dtype) if f else x for x, v, f in zip(self.operands, values, floats, strict=True)
        ]
        results = self.owner.evaluator.definitions[qualified(self.op.node)](self.op.having(**attributes), *tensors)
        return [each.value for each in (results if isinstance(results, list) else [results])]

    def intervals(self) -> Sequence[tuple[Any, Any]]:
        name, lows, highs = qualified(self.op.node).removeprefix("com.microsoft::"), self.lows, self.highs
        low, high, only_first = lows[0], highs[0], not any(self.is_data[1:])
        if name in RANGES:
            return [RANGES[name]]
        if name in LOWEST and len(lows) == 1:
            return [(np.where(low < 0, LOWEST[name], 0), np.maximum(high, 0))]
        if name == "Gather" and not only_first:
            rows, axis = self.operands[1].value.ndim, self.op.get("axis", 0) % low.ndim
            added = tuple(range(axis, axis + rows))
            return [(np.expand_dims(low.min(axis), added), np.expand_dims(high.max(axis), added))]
        if name in ("And", "Or"):
            pick = np.minimum if name == "And" else np.maximum
            return [(pick(*lows), pick(*highs))]
        is_sum = name == "ReduceSum" and self.op.node.input[0] not in self.owner.resized
        if (name in RISING or is_sum) and (only_first or name in VARIADIC):
            floor = [np.maximum(low, 0)] if name in ("Log", "Sqrt") else lows
            return list(zip(self.run(floor), self.run(highs), strict=True))[: 1 if name == "MaxPool" else None]
        if name in ("Conv", "Gemm", "MatMul") and only_first and self.is_data[0]:
            return [self._linear()]
        if name.endswith("Normalization") and only_first:
            return self._normalized(name)
        if name in TESTING:
            return self._tested(name)
        return self._elementwise(name)

    def _elementwise(self, name: str) -> Sequence[tuple[Any, Any]]:
        lows, highs, low, high = self.lows, self.highs, self.lows[0], self.highs[0]
        size = np.where((low < 0) & (high > 0), 0, np.minimum(np.abs(low), np.abs(high))), np.maximum(-low, high)
        match name:
            case "Neg":
                return [(-high, -low)]
            case "Abs":
                return [size]
            case "Sub":
                return [(low - highs[1], high - lows[1])]
            case "Mul" if len(set(self.op.node.input)) == 1:
                return [(size[0] ** 2, size[1] ** 2)]
            case "Pow" if not self.is_data[1] and np.all(lows[1] == 2):
                return [(size[0] ** 2, size[1] ** 2)]
            case "Mul":
                return [
                    _hull(*(np.where((a == 0) | (b == 0), 0, a * b) for a in (low, high) for b in (lows[1], highs[1])))
                ]
            case "Div" if self.operands[0].unit and np.all((lows[1] > 0) | (highs[1] < 0)):
                return [_hull(*(a / b for a in (low, high) for b in (lows[1], highs[1])))]
            case "Where":
                return [(np.minimum(*lows[1:]), np.maximum(*highs[1:]))]
            case "Cast" if self.op.get("to") != 9:  # to a narrower float it rounds, and to an integer it truncates
                is_float = self.op.get("to") in (1, 10, 11, 16)
                return [
                    (low - np.abs(low) / 128, high + np.abs(high) / 128)
                    if is_float and self.operands[0].unit
                    else (np.floor(low), np.ceil(high))
                ]
        return ()

    def _tested(self, name: str) -> Sequence[tuple[Any, Any]]:
        if name == "Not":
            return [(1 - self.highs[0], 1 - self.lows[0])]
        below, above = self.lows[0] - self.highs[1], self.highs[0] - self.lows[1]
        if name == "Equal":
            return [(0, ~((below > 0) | (above < 0)))]
        least, most = (below, above) if name.startswith("Greater") else (-above, -below)
        return [(least > 0, ~(most < 0))]

    def _linear(self) -> Interval:
        low, high, (weights, *rest) = self.lows[0], self.highs[0], self.lows[1:]
        centre = self.run([(low + high) / 2, weights, *rest])[0]
        radius = np.abs(self.run([(high - low) / 2, np.abs(weights), *(x if x is None else 0 * x for x in rest)])[0])
        return centre - radius, centre + radius

    def _normalized(self, name: str) -> Sequence[tuple[Any, Any]]:
        """Of n numbers whose squares have the mean 1, none exceeds √n."""
        if name == "BatchNormalization":
            return [_hull(self.run(self.lows)[0], self.run(self.highs)[0])]
        if name not in ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"):
            return ()
        shape, (scale, *shift) = self.lows[0].shape, self.lows[1:]
        if self.op.node.input[0] in self.owner.resized and scale.shape != shape[self.op.get("axis", -1) :]:
            return ()
        radius = np.abs(scale) * np.sqrt(np.prod(shape[self.op.get("axis", -1) :]))
        centre = shift[0] if shift and shift[0] is not None else 0
        return [(centre - radius, centre + radius)]
