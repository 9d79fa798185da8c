"""The shapes of a traced model's tensors on another input, at a small part of what evaluating it would take.

Sizes, indices and masks are computed. Of floats only the shapes are: by ONNX's inference, or else by evaluating one
node of each kind. Where a float is needed after all, it is drawn from the values that its tensor had in the trace.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, checker, defs, helper, numpy_helper, shape_inference

from ....base.dtypes import is_float
from ....model.model import MEASURING, Array, Feed
from ....model.traverse import subgraphs
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import EvaluationError, Evaluator, signature
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...cut.traces import Traces
from .effort import Shape, effort

FEW = 16  # elements. So few may be sizes or settings, whatever their type


@dataclass(frozen=True)
class Sketched:
    """A tensor. It has a `value` if that was computed."""

    dtype: np.dtype[Any]
    shape: Shape
    value: Array | None = field(default=None, compare=False)

    @cached_property
    def key(self) -> Hashable:
        """Equal for operands that give a node's results the same shapes, and its integers the same values."""
        telling = self.value is not None and (self.value.size <= FEW or not is_float(self.dtype))
        return self.dtype, self.shape, np.asarray(self.value).tobytes() if telling else None


@dataclass
class Sketch:
    """A tensor whose shape nothing tells is absent, and so are those behind it. `work` is by a node's place."""

    tensors: dict[str, Sketched]
    work: dict[int, float] = field(default_factory=dict)


class Sketcher:
    def __init__(self, traces: Traces) -> None:
        self.traces, self.index = traces, traces.index
        self.signatures = [*map(signature, self.index.nodes)]
        self._evaluator = Evaluator(self.index.model, ValuesOnly(), traces.definitions)
        self._pools: dict[str, Array] = {}
        self._stored: dict[str, Sketched] = {}
        for name, tensor in self.index.stored.items():
            value = self.index.model.array(tensor) if math.prod(tensor.dims) <= FEW else None
            self._stored[name] = Sketched(helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims), value)
        # For each kind of node that ONNX does not infer, the sizes of its operands and its results so far.
        self._history = defaultdict[Hashable, list[tuple[list[int], list[Sketched]]]](list)

    def sketch(self, feed: Feed, most_work: float) -> Sketch:
        """No node of more work is evaluated. Raises EvaluationError if the model does not take the feed."""
        types, known = self.index.model.input_types, dict[Hashable, tuple[list[Sketched], float]]()
        given = {name: Sketched(types[name] or x.dtype, x.shape, x) for name, x in feed.items() if name in types}
        sketch, weights = Sketch(self._stored | given), self._evaluator.scope({})
        for place, (node, reads) in enumerate(zip(self.index.nodes, self.index.reads, strict=True)):
            if all(name in sketch.tensors for name in reads):
                key = self.signatures[place], *(sketch.tensors[name].key for name in reads), *map(bool, node.output)
                if key not in known:
                    known[key] = self._results(place, sketch, dict(weights), most_work)
                results, sketch.work[place] = known[key]
                sketch.tensors.update(zip(filter(None, node.output), results, strict=False))
        return sketch

    def value(self, name: str, sketch: Sketch) -> Array:
        """Its own if it is an input or no float, and otherwise one like those in the trace."""
        tensor = sketch.tensors[name]
        if tensor.value is not None and (name not in self.index.producers or not is_float(tensor.dtype)):
            return tensor.value
        if name not in self._pools and self.traces.has(0, name):
            self._pools[name] = _some(self.traces.value(0, name))
        if not (pool := self._pools.get(name, np.zeros(0))).size:
            return np.zeros(tensor.shape, tensor.dtype) if tensor.value is None else tensor.value
        return np.asarray(
            pool[np.random.default_rng(self.index.producers.get(name)).integers(0, pool.size, tensor.shape)]
        )

    def _results(
        self, place: int, sketch: Sketch, weights: dict[str, Any], most: float
    ) -> tuple[list[Sketched], float]:
        node, reads = self.index.nodes[place], self.index.reads[place]
        operands = [sketch.tensors[name] for name in reads]
        inferred = self._inferred(node, sketch)
        sizes = [size for operand in operands for size in operand.shape]
        history = self._history[self.signatures[place], *(len(each.shape) for each in operands), len(node.output)]
        foreseen = inferred or _as_before(history, sizes)
        work = effort(node, [each.shape for each in operands], [each.shape for each in foreseen])
        if work > most or (inferred and not self._needs_values(node, sketch, inferred)):
            return foreseen, work
        scope = {name: weights.get(name) or self._operand(node, name, sketch) for name in reads}
        unknown = len(self._evaluator.unknown)
        with suppress(CannotJudge, TooLong):
            self._evaluator.step(node, scope)
            made = [scope.get(name) for name in node.output if name]
            tensors = [each for each in made if isinstance(each, Tensor)]
            if len(tensors) == len(made) and len(self._evaluator.unknown) == unknown:
                if not inferred:
                    history.append((sizes, [Sketched(y.dtype, y.shape) for y in tensors]))
                results = [Sketched(y.dtype, y.shape, np.asarray(y.value)) for y in tensors]
                return results, effort(node, [each.shape for each in operands], [y.shape for y in tensors])
        return inferred, work

    def _needs_values(self, node: NodeProto, sketch: Sketch, results: Sequence[Sketched]) -> bool:
        """Whether it gives sizes or indices, or reads indices that may lie beyond a table."""
        if any(not is_float(y.dtype) or math.prod(y.shape) <= FEW for y in results):
            return True
        computed = (sketch.tensors[name] for name in node.input[1:] if name and name not in self._stored)
        return any(x.dtype.kind in "iu" and math.prod(x.shape) > FEW for x in computed)

    def _operand(self, node: NodeProto, name: str, sketch: Sketch) -> Tensor:
        tensor, mode = sketch.tensors[name], self._evaluator.mode
        if node.op_type in MEASURING:
            return mode.given(np.broadcast_to(0.0, tensor.shape))
        value = self.value(name, sketch) if tensor.value is None else tensor.value
        return mode.given(value, tensor.dtype)

    def _inferred(self, node: NodeProto, sketch: Sketch) -> list[Sketched]:
        """None unless ONNX knows every size of every result."""
        opset = self._evaluator.opsets.get("", 0)
        if node.domain or any(subgraphs(node)) or not defs.has(node.op_type, opset):
            return []
        operands = {name: sketch.tensors[name] for name in node.input if name}
        codes = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in operands.items()}
        types = {name: helper.make_tensor_type_proto(codes[name], x.shape) for name, x in operands.items()}
        data = {
            name: numpy_helper.from_array(np.asarray(x.value, x.dtype))
            for name, x in operands.items()
            if x.value is not None and x.value.size <= FEW and x.dtype.kind in "iuf"
        }
        try:
            found = shape_inference.infer_node_outputs(defs.get_schema(node.op_type, opset), node, types, data)
        except checker.ValidationError:
            return []
        except shape_inference.InferenceError as error:
            raise EvaluationError(str(error)) from error
        results = [found[name].tensor_type for name in node.output if name in found]
        is_known = all(y.HasField("shape") and all(d.HasField("dim_value") for d in y.shape.dim) for y in results)
        if not is_known or len(results) < len([*filter(None, node.output)]):
            return []
        shapes = [tuple(dim.dim_value for dim in y.shape.dim) for y in results]
        if node.op_type == "Reshape" and math.prod(shapes[0]) != math.prod(operands[node.input[0]].shape):
            raise EvaluationError("a Reshape changes the number of elements")  # inference lets that pass
        return [Sketched(helper.tensor_dtype_to_np_dtype(y.elem_type), s) for y, s in zip(results, shapes, strict=True)]


def _some(array: Array, most: int = 1 << 12) -> Array:
    flat = array.reshape(-1)
    return flat if flat.size <= most else flat[np.random.default_rng(0).integers(0, flat.size, most)]


def _as_before(history: Sequence[tuple[list[int], list[Sketched]]], sizes: list[int]) -> list[Sketched]:
    """Each axis is as long as the operand's axis that it always matched, or else as long as it always was."""
    if len({tuple(earlier) for earlier, _ in history}) < 2:
        return []
    results = []
    for slot, last in enumerate(history[-1][1]):
        shape = []
        if any(len(made[slot].shape) != len(last.shape) for _, made in history):
            return []
        for axis in range(len(last.shape)):
            seen = [made[slot].shape[axis] for _, made in history]
            matching = (n for n in range(len(sizes)) if [earlier[n] for earlier, _ in history] == seen)
            if len(found := {sizes[n] for n in matching} or set(seen)) != 1:
                return []
            shape.append(found.pop())
        results.append(Sketched(last.dtype, tuple(shape)))
    return results
