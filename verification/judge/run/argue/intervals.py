"""The least and the greatest value that each element of each tensor can take, for inputs within given ranges.

It shows that a value cannot arrive, which no number of runs can. An operator without a rule here may give anything.

The bounds are arrays in the shapes of one feed. A tensor that is *resized* may have another shape on other feeds, so
its bounds never vary along an axis whose size can. They then hold at every size from 1 up. A NaN lies in no interval,
so a rule that turns one into a number must know that none can arrive.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import numpy as np
from onnx import NodeProto

from ....base.dtypes import is_float
from ....model import traverse
from ....model.index import Index
from ....model.model import MEASURING, Array, Feed, Shapes
from ....reference.bounded_tensor import Tensor, precision
from ....reference.evaluator import EvaluationError, Evaluator, attributes_of
from ....reference.kinds import Decision, Lookup, Wrap, watched_by
from ....reference.modes import PARTIAL, ValuesOnly
from ....reference.operation import CannotJudge, Definitions, Operation
from ....reference.ops.casts import rounded_to
from ....reference.ops.control import TooLong
from ....reference.ops.reductions import reduced_axes
from ...cut.watching import MOST_TURNS, Place, first_result
from ...plan.filters import behind_filters
from ...plan.free.domain import Interval
from ...prepare.inputs.roles import NORMS, SIZES, TESTING
from ...prepare.narrowing.ranges import integer_limits
from ..explore.branches import Branch, Scorer, Scores, Way, as_they_are, nearness
from .codes import PICKING, with_every_code

Ends = Sequence[tuple[Any, Any]]  # for each result that is bounded
REARRANGING = {"Expand", "Flatten", "Reshape", "Tile"}  # where an element lands depends on the sizes
EXTREME = {"Clip", "Concat", "GlobalMaxPool", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin", "Relu"}
# These never fall as an operand rises. Their other operands are constants.
RISING = {
    *(*PICKING, *EXTREME, "Add", "AveragePool", "Ceil", "Erf", "Exp", "Floor", "GlobalAveragePool", "Log", "Mean"),
    *("ReduceMean", "ReduceSum", "Round", "Sigmoid", "Sign", "Softplus", "Softsign", "Sqrt", "Sum", "Tanh"),
}
VARIADIC = {"Add", "Clip", "Concat", "Max", "Mean", "Min", "Sum"}
BOUNDING = {1: ("Ceil", "Max", "ReduceMax"), -1: ("Floor", "Min", "ReduceMin")}  # from above, and from below
RANGES = {"Cos": (-1, 1), "Sin": (-1, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "LogSoftmax": (-np.inf, 0)}
FUSED_RANGES = {b"Relu": (0, np.inf), b"Sigmoid": (0, 1), b"HardSigmoid": (0, 1), b"Tanh": (-1, 1)}
LOWEST = {"Gelu": -0.1701, "HardSwish": -0.375, "Mish": -0.31}  # each lies between this, or 0, and its input
EXACT_INTEGERS = 2.0**53  # float64 holds every integer below
LARGEST_SIZE = 2.0**40
MOST_TERMS = 2.0**31 - 1  # of a sum. Runtimes count elements in 32 bits
SUMMING_ULPS = 4
SLACK = 1e-12  # for float64's own rounding, where a bound is computed in another way than the values


class Intervals:
    """`feed` gives the shapes. The inputs that are `resized` may have others, but for the `sizes` that are not 0."""

    def __init__(
        self,
        index: Index,
        definitions: Definitions,
        feed: Feed,
        resized: Iterable[str] = (),
        sizes: Callable[[], Shapes] = dict,
    ) -> None:
        self.sizes = cache(sizes)
        self.index, self.feed, self.resized = index, feed, set(resized)
        self.evaluator = Evaluator(index.model, ValuesOnly(), definitions)
        self.numbers = set[str]()  # the tensors that are finite, and never NaN
        self.undefined = set[str]()  # results of a function beyond its domain, such as a root of what may be negative
        self.tainted = set[str]()  # those, and all that is computed from them
        self.contained = set[str]()  # the integers whose exact values stay within their type
        self.filtered = behind_filters(index, with_cuts=True)  # these may be empty
        self.ordered = _orders(index.nodes)

    def scores(self, given: Mapping[str, Interval], scorer: Scorer, rows: Mapping[Branch, Array]) -> Scores:
        """The most that each branch can score. Only a decision on a node's own operands is bounded."""
        scores, heard = Scores(), _Listener()

        def score(node: NodeProto, known: Mapping[int, Interval]) -> None:
            def ends(x: Tensor | float) -> Interval:
                if not isinstance(x, Tensor):
                    return as_they_are(x)
                return known.get(id(x)) or _anything(x)

            if any(traverse.subgraphs(node)):  # their decisions have other places
                return
            for place, decision in heard.of(node):
                if isinstance(decision, Wrap) and node.output[0] in self.contained:
                    way = Way.NARROWS if decision.is_cast else Way.WRAPS
                    scores[Branch(scorer.side, traverse.label(node), place, way)] = np.array([-1.0])
                reads = Branch(scorer.side, traverse.label(node), place, Way.READS)
                if isinstance(decision, Lookup) and reads in rows:
                    coded = with_every_code(decision, node, self.index)
                    scores[reads] = nearness(coded or decision, rows[reads], as_they_are if coded else ends)
                scores.update(scorer.scores(traverse.label(node), place, decision, ends))

        self.of(given, (), heard, score)
        return scores

    def of(
        self,
        given: Mapping[str, Interval],
        wanted: Container[str] = (),
        listener: "_Listener | None" = None,
        score: Callable[[NodeProto, Mapping[int, Interval]], None] | None = None,
        end: int | None = None,
    ) -> dict[str, Interval]:
        """The intervals of the `wanted` tensors before the node `end`. An input that is not `given` may be anything."""
        scope, known = self.evaluator.scope(self.feed), dict[str, Interval]()  # of all that is no constant
        for name in (*self.index.model.required, *self.index.model.overridable):
            known[name] = given.get(name) or _anything(self.evaluator.read(name, scope))
        self.numbers |= {name for name, ends in known.items() if _is_finite(ends)}
        with np.errstate(all="ignore"), suppress(EvaluationError, CannotJudge, TooLong):
            for node, finished in self.index.model.schedule[:end]:
                with watched_by(listener and listener.anew()):
                    self.evaluator.step(node, scope)
                if self._varies(node, known):
                    known |= self._step(node, scope, known)
                if score and self.index.is_computing(node):
                    operands = {
                        name: x for name in node.input if name and _is_numeric(x := self.evaluator.read(name, scope))
                    }
                    score(node, {id(x): self._bounds(name, x, known) for name, x in operands.items()})
                if not (self.undefined.isdisjoint(node.output) and self.tainted.isdisjoint(traverse.reads(node))):
                    self.tainted.update(node.output)
                for name in finished:
                    scope.pop(name, None)
                    if name not in wanted:
                        known.pop(name, None)
        return {name: interval for name, interval in known.items() if name in wanted and name not in self.undefined}

    def _bounds(self, name: str, x: Tensor, known: Mapping[str, Interval]) -> Interval:
        """For a decision. A NaN goes whichever way its operator sends it."""
        return _anything(x) if name in self.undefined else known.get(name) or as_they_are(x)

    def _varies(self, node: NodeProto, known: Container[str]) -> bool:
        if node.op_type == "CastLike":  # it reads only the type of its second operand
            return node.input[0] in known
        varying = self.resized if node.op_type in MEASURING else known
        return self.index.is_computing(node) or any(name in varying for name in traverse.reads(node))

    def _step(self, node: NodeProto, scope: Any, known: dict[str, Interval]) -> dict[str, Interval]:
        results = {name: scope[name] for name in node.output if name}
        intervals = {name: _anything(result) for name, result in results.items()}
        if node.op_type in MEASURING:
            return {name: (np.zeros(y.shape), np.full(y.shape, LARGEST_SIZE)) for name, y in results.items()}
        operands = [self.evaluator.read(name, scope) if name else None for name in node.input]
        if not operands or not all(x is None or _is_numeric(x) for x in (*operands, *results.values())):
            self.resized.update(results)
            return intervals
        opset = self.evaluator.opsets.get(node.domain, 1)
        op = Operation(node, attributes_of(node), opset, ValuesOnly(), self.index.model)
        rule, found = _Rule(self, op, operands, known, next(iter(results.values()))), list[tuple[Any, Any]]()
        with suppress(ValueError, LookupError, TypeError, NotImplementedError):  # a form that no rule foresees
            found += rule.intervals()
        if rule.leaves_its_domain or (rule.name in PICKING and node.input[0] in self.undefined):
            self.undefined.update(name for name, y in results.items() if y.unit)
        if not found or rule.is_resized:
            self.resized.update(results)
        for name, (low, high) in zip(node.output, found, strict=False):
            if name in intervals:
                intervals[name] = _in_type(results[name], low, high, rule.name in (*PICKING, *EXTREME, "Where"))
                if not results[name].unit and _is_within(results[name], low, high):
                    self.contained.add(name)
                if _is_finite(intervals[name]) and (rule.gives_numbers or not results[name].unit):
                    self.numbers.add(name)
        return intervals


class _Listener:
    """Keeps the decisions of one node."""

    def __init__(self) -> None:
        self.section, self.decisions = 0, list[Decision]()

    def __call__(self, decision: Decision) -> None:
        if not self.section:
            self.decisions.append(decision)

    def anew(self) -> "_Listener":
        self.section, self.decisions = 0, []
        return self

    def of(self, node: NodeProto) -> list[tuple[Place, Decision]]:
        """None if there are so many that they share their places."""
        numbered = enumerate(self.decisions, 1) if len(self.decisions) < MOST_TURNS else ()
        return [(Place(first_result(node), 0, turn), decision) for turn, decision in numbered]


def _orders(nodes: Sequence[NodeProto]) -> set[tuple[str, str]]:
    """The pairs of tensors of which the first is nowhere above the second, once both are broadcast."""
    pairs = set[tuple[str, str]]()
    for sign, operators in BOUNDING.items():
        bounded = dict[str, set[str]]()
        for node in (node for node in nodes if traverse.qualified(node) in operators):
            if all(a.i for a in node.attribute if a.name == "keepdims"):
                operands = node.input if node.op_type in VARIADIC else node.input[:1]
                bounded[node.output[0]] = {each for name in operands for each in (name, *bounded.get(name, ()))}
        pairs |= {(name, bound) if sign > 0 else (bound, name) for bound, names in bounded.items() for name in names}
    return pairs


def _is_numeric(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype.kind not in "Oc"


def _is_finite(ends: Interval) -> bool:
    return all(np.isfinite(end).all() for end in ends)


def _anything(x: Any) -> Interval:
    low, high = integer_limits(x.dtype) if _is_numeric(x) and not is_float(x.dtype) else (-np.inf, np.inf)
    shape = x.shape if isinstance(x, Tensor) else ()
    return np.broadcast_to(np.float64(low), shape), np.broadcast_to(np.float64(high), shape)


def _is_within(y: Tensor, low: Any, high: Any) -> bool:
    least, most = _anything(y)
    return bool(np.all(low >= least) and np.all(high <= most))


def _in_type(y: Tensor, low: Any, high: Any, is_picked: bool) -> Interval:
    """An integer is rounded either way. One that may overflow, or that float64 cannot follow, may be anything."""
    least, most = _anything(y)
    if not y.unit:
        low, high = np.floor(np.asarray(low, float)), np.ceil(np.asarray(high, float))
        is_followed = is_picked or (np.all(low > -EXACT_INTEGERS) and np.all(high < EXACT_INTEGERS))
        if not (is_followed and _is_within(y, low, high)):
            return least, most
    return np.fmax(least, low), np.fmin(most, high)  # these pass over a NaN


def _hull(*arrays: Array) -> Interval:
    return reduce(np.minimum, arrays), reduce(np.maximum, arrays)


class _Rule:
    """The intervals of one node's results. `result` is the first, on the feed."""

    def __init__(
        self, owner: Intervals, op: Operation, operands: list[Any], known: Mapping[str, Interval], result: Tensor
    ) -> None:
        self.owner, self.op, self.operands, self.result = owner, op, operands, result
        self.name, names = traverse.qualified(op.node).removeprefix("com.microsoft::"), op.node.input
        self.varies = [name in known for name in names]
        exact: list[Any] = [x and as_they_are(x)[0] for x in operands]
        self.lows, self.highs = (
            [known[name][end] if name in known else x for name, x in zip(names, exact, strict=True)] for end in (0, 1)
        )
        self.only_first = not any(self.varies[1:])
        # The values of these other operands give the result's shape.
        is_steered = self.name in {*PICKING, *NORMS} - {"Gather"} and not self.only_first
        is_steered |= any(varies for slot, varies in enumerate(self.varies) if slot in SIZES.get(self.name, ()))
        self.is_resized = is_steered or not owner.resized.isdisjoint(names)
        self.has_numbers = all(
            name in owner.numbers if name in known else x is None or np.isfinite(x).all()
            for name, x, operand in zip(names, exact, operands, strict=True)
            if operand and operand.unit
        )

    @property
    def leaves_its_domain(self) -> bool:
        if self.name in ("Div", "Reciprocal"):
            return bool(np.any((self.lows[-1] <= 0) & (self.highs[-1] >= 0)))
        if self.name == "Pow":
            return bool(np.any(self.lows[0] < 0) and (self.varies[1] or np.any(self.lows[1] % 1)))
        if self.name in ("Log", "ReduceLogSum", "Sqrt"):
            return bool((self.lows[0] < 0).any())
        return self.name in PARTIAL

    @property
    def gives_numbers(self) -> bool:
        """Whether no NaN can come of it, if its bounds are finite."""
        if self.leaves_its_domain or self.name == "LpNormalization":  # it has no ε
            return False
        return self.has_numbers and not ("Normalization" in self.name and self.op.get("epsilon", 1) <= 0)

    def run(self, values: Sequence[Any]) -> list[Array]:
        """The node's results in floats, with these values for its operands."""
        tensors = [
            ValuesOnly().given(np.asarray(value, np.float64))
            if x and (x.unit or not slot or self.name in VARIADIC or (self.name, slot) == ("Pad", 2))
            else x
            for slot, (x, value) in enumerate(zip(self.operands, values, strict=True))
        ]
        results = self.owner.evaluator.definitions[traverse.qualified(self.op.node)](self.op, *tensors)
        return [each.value for each in (results if isinstance(results, list) else [results])]

    def intervals(self) -> Ends:
        name, lows, highs, low, high = self.name, self.lows, self.highs, self.lows[0], self.highs[0]
        if self.op.get("broadcast") or self.op.get("training_mode"):  # an old way to align axes, and a batch's own mean
            return ()
        if name.startswith(("Reduce", "Global")) and self.op.node.input[0] in self.owner.filtered:
            return ()
        if (fused := self.op.get("activation")) in FUSED_RANGES and name in ("FusedConv", "FusedGemm"):
            return [FUSED_RANGES[fused]]
        if name == "Mod" and self.only_first and np.all(lows[1] > 0):
            most = lows[1] - (not self.result.unit)
            return [(np.where(low < 0, -most, 0) if self.op.get("fmod") else 0, most)]
        if name in ("ArgMax", "ArgMin", "TopK"):
            sizes = self.owner.sizes().get(self.op.node.input[0], [0] * low.ndim) if self.is_resized else low.shape
            last = (sizes[self.op.get("axis", -(name == "TopK"))] or LARGEST_SIZE) - 1
            return [*([(low.min(), high.max())] if name == "TopK" else []), (0, last)]
        if name == "LpNormalization":
            return [(-1, 1)]
        if name in RANGES:
            return [RANGES[name]]
        if (
            name in ("ConvInteger", "MatMulInteger") and not self.varies[1]
        ):  # each factor lies within a byte of its zero
            shape = lows[1].shape
            terms = math.prod(shape[1:]) if name == "ConvInteger" else shape[-2:][0]
            return [(-(255**2) * terms, 255**2 * terms)]
        if name in NORMS and self.result.unit:
            return [(0, np.inf)]
        if self.is_resized and any(x and not x.value.size for x in self.operands):
            return ()  # an empty tensor has no bounds to stand for its other sizes
        if name in ("Resize", "Upsample"):
            return self._interpolated()
        if name in LOWEST and len(lows) == 1:
            return [(np.where(low < 0, LOWEST[name], 0), np.maximum(high, 0))]
        if name == "Gather" and not self.only_first:
            rows, axis = self.operands[1].value.ndim, self.op.get("axis", 0) % low.ndim
            added = tuple(range(axis, axis + rows))
            return [(np.expand_dims(low.min(axis), added), np.expand_dims(high.max(axis), added))]
        if name == "CumSum":
            terms = MOST_TERMS if self.is_resized else max(low.shape)
            return [(min(low.min(), 0) * terms, max(high.max(), 0) * terms)]
        if name in ("And", "Or"):
            pick = np.minimum if name == "And" else np.maximum
            return [(pick(*lows), pick(*highs))]
        if self.is_resized and (found := self._at_any_size()):
            return found
        if name in RISING and (self.only_first or name in VARIADIC):
            floor = [np.maximum(low, 0)] if name in ("Log", "Sqrt") else lows
            return list(zip(self.run(floor), self.run(highs), strict=True))[: 1 if name == "MaxPool" else None]
        if name in ("Conv", "Gemm", "MatMul") and self.only_first:
            return [self._linear()]
        if name.endswith("Normalization") and self.only_first:
            return self._normalized()
        if name in TESTING:
            return self._tested()
        return self._elementwise()

    def _at_any_size(self) -> Ends:
        """For the operators whose bounds at one size say nothing of another."""
        name, low, high = self.name, self.lows[0], self.highs[0]
        if name in REARRANGING or (name in PICKING and not self.only_first):
            return [(low.min(), high.max())] * len(self.op.node.output)
        if name == "Concat":
            return [(np.min([x.min() for x in self.lows]), np.max([x.max() for x in self.highs]))]
        if not self.only_first:
            return ()
        if name == "Pad" or (name == "AveragePool" and self.op.get("count_include_pad")):
            fill = next((x for x in self.lows[2:3] if x is not None), self.op.get("value", 0))
            return [(np.minimum(low.min(), np.min(fill)), np.maximum(high.max(), np.max(fill)))]
        if name in ("AveragePool", "MaxPool"):
            axes = (0, *range(2, low.ndim))
            return [(low.min(axes, keepdims=True), high.max(axes, keepdims=True))]
        if name == "ReduceSum":
            sizes = self.owner.sizes().get(self.op.node.input[0], [0] * low.ndim)
            terms = math.prod(sizes[axis] for axis in reduced_axes(self.op, *self.operands)) or MOST_TERMS
            return [(min(low.min(), 0) * terms, max(high.max(), 0) * terms)]
        return [self._convolved()] if name == "Conv" else ()

    def _interpolated(self) -> Ends:
        """A cubic overshoots, and a crop fills in a number of its own."""
        if self.op.get("mode") == b"cubic" or self.op.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
            return ()
        return [(self.lows[0].min(), self.highs[0].max())]

    def _around(self, centre: Any, radius: Array) -> Interval:
        """For a sum, which a device rounds in its own type."""
        slack = SUMMING_ULPS * precision(self.result.dtype).eps if self.result.unit else 0
        radius = radius + max(SLACK, slack) * (radius + np.abs(centre))
        return centre - radius, centre + radius

    def _convolved(self) -> Interval:
        """Each tap may meet any element of its channel, or the padding."""
        (low, weights, *rest), axes = self.lows, (0, *range(2, self.lows[0].ndim))
        ends = low.min(axes), self.highs[0].max(axes)
        if any(self.op.get("pads", ())) or self.op.get("auto_pad", b"").startswith(b"SAME"):
            ends = np.minimum(ends[0], 0), np.maximum(ends[1], 0)
        groups, width = self.op.get("group", 1), weights.shape[1]
        taps = weights.reshape(groups, len(weights) // groups, width, -1)
        middle, half = (x.reshape(groups, 1, width) / 2 for x in (ends[1] + ends[0], ends[1] - ends[0]))
        centre = (taps.sum(-1) * middle).sum(-1).ravel() + next((x for x in rest if x is not None), 0)
        radius = (np.abs(taps).sum(-1) * half).sum(-1).ravel()
        shape = -1, *[1] * (low.ndim - 2)
        return self._around(centre.reshape(shape), radius.reshape(shape))

    def _elementwise(self) -> Ends:
        lows, highs, low, high = self.lows, self.highs, self.lows[0], self.highs[0]
        size = np.where((low < 0) & (high > 0), 0, np.minimum(np.abs(low), np.abs(high))), np.maximum(-low, high)
        match self.name:
            case "Neg":
                return [(-high, -low)]
            case "Abs":
                return [size]
            case "Sub":
                a, b = self.op.node.input
                least = 0 if (b, a) in self.owner.ordered else -np.inf
                most = 0 if (a, b) in self.owner.ordered else np.inf
                return [(np.maximum(low - highs[1], least), np.minimum(high - lows[1], most))]
            case "Mul" if len(set(self.op.node.input)) == 1:
                return [(size[0] ** 2, size[1] ** 2)]
            case "Pow" if self.only_first and np.all(lows[1] == 2):
                return [(size[0] ** 2, size[1] ** 2)]
            case "Mul":
                return [
                    _hull(*(np.where((a == 0) | (b == 0), 0, a * b) for a in (low, high) for b in (lows[1], highs[1])))
                ]
            case "Div" if np.all((lows[1] > 0) | (highs[1] < 0)):
                return [_hull(*(a / b for a in (low, high) for b in (lows[1], highs[1])))]
            case "Where":
                return [(np.minimum(*lows[1:]), np.maximum(*highs[1:]))]
            case "Cast" | "CastLike":
                return self._cast(low, high)
        return ()

    def _cast(self, low: Array, high: Array) -> Ends:
        """A float is rounded to its new type, or kept as it is by a device that computes in a wider one."""
        to = self.result.dtype
        if to == np.dtype(bool) or (not self.has_numbers and (to.itemsize == 1 or not is_float(to))):
            return [(-np.inf, np.inf)]
        if not is_float(to):
            return [(np.trunc(low), np.trunc(high))]
        ends = (
            (low - SLACK * np.abs(low), high + SLACK * np.abs(high))
            if self.operands[0].dtype.itemsize > 4
            else (low, high)
        )
        least, most = (rounded_to(np.asarray(end), to, self.op.get("saturate", 1)) for end in ends)
        return [(np.minimum(low, least), np.maximum(high, most))]

    def _tested(self) -> Ends:
        if self.name == "Not":
            return [(1 - self.highs[0], 1 - self.lows[0])]
        below, above = self.lows[0] - self.highs[1], self.highs[0] - self.lows[1]
        if self.name == "Equal":
            return [(0, ~((below > 0) | (above < 0)))]
        least, most = (below, above) if self.name.startswith("Greater") else (-above, -below)
        return [((least > 0) & self.has_numbers, ~(most < 0))]  # every comparison with NaN is false

    def _linear(self) -> Interval:
        low, high, (weights, *rest) = self.lows[0], self.highs[0], self.lows[1:]
        centre = self.run([(low + high) / 2, weights, *rest])[0]
        radius = np.abs(self.run([(high - low) / 2, np.abs(weights), *(x if x is None else 0 * x for x in rest)])[0])
        return self._around(centre, radius)

    def _normalized(self) -> Ends:
        """Of n numbers whose squares have the mean 1, none exceeds √n."""
        if self.name == "BatchNormalization" and not self.op.node.output[1:]:
            return [_hull(self.run(self.lows)[0], self.run(self.highs)[0])]
        if self.name not in ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"):
            return ()
        normalized, (scale, *shift) = self.lows[0].shape[self.op.get("axis", -1) :], self.lows[1:]
        if self.op.get("epsilon", 0) < 0 or (self.is_resized and (scale.shape != normalized or 1 in normalized)):
            return ()
        centre = shift[0] if shift and shift[0] is not None else 0
        return [self._around(centre, np.abs(scale) * np.sqrt(np.prod(normalized)))]
