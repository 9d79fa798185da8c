"""Anyone's model as a graph to be mutated."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, defs, helper, inliner, numpy_helper, shape_inference

from ..bystanders import bystanders
from ..graph.builder import ABSENT, InvalidGraph, reads
from ..graph.op_types import inferred
from ..graph.terms import Term
from ..graph.values import Array, TensorRef
from ..spec import Pattern
from .leaves import NODE
from .mutator import mutable
from .operators import signature
from .seed_graph import Capturing, Stock, constant, is_constant, results, tensor

SEEDS = "seeds"


@dataclass(frozen=True)
class Seed:
    """`model` declares the type and the sizes of each tensor. `fixed` holds the inputs that cannot be just anything.

    If it is `annotated`, its plainest case has value_info, and it has the `pins`. It is `private` if its numbers
    are a user's. `names` are those that the subject makes up for what it adds.
    """

    name: str
    model: bytes = field(repr=False)
    fixed: dict[str, Array] = field(compare=False, repr=False)
    annotated: bool = False
    private: bool = True
    pattern_name: str = SEEDS
    irrationals: tuple[float, ...] = ()
    pins: tuple[tuple[str, str], ...] = ()
    names: tuple[str, ...] = ()

    @property
    def pattern(self) -> Pattern:
        return _pattern(self)


def seed_of(model: ModelProto, feed: dict[str, Array], name: str = "") -> Seed:
    """From a model without functions. Its inputs get the shapes of the `feed`, and its values if they are sizes."""
    model, stored = deepcopy(model), {tensor.name for tensor in model.graph.initializer}
    graph, opset = model.graph, _opset(model)
    inputs = [
        TensorRef(entry.name, feed[entry.name].dtype, feed[entry.name].shape)
        for entry in graph.input
        if entry.name not in stored
    ]
    graph.ClearField("input")
    graph.input.extend(value.declared() for value in inputs)
    graph.value_info.extend(graph.output)
    readers = ((signature(_qualified(node), opset), *entry) for node in graph.node for entry in enumerate(node.input))
    sizing = {name for found, slot, name in readers if found and found.is_sizing(slot)}
    return Seed(name, model.SerializeToString(), {name: feed[name] for name in (feed.keys() & sizing) - stored})


def seed_of_model(model: ModelProto) -> Seed:
    """From a model alone. Each open size is taken to be 3, and each input of integers to hold ones."""
    model, feed = inliner.inline_local_functions(model), {}
    for entry in model.graph.input:
        declared = entry.type.tensor_type
        if not declared.HasField("shape"):
            raise ValueError(f"the input {entry.name!r} must be a tensor whose rank is declared")
        shape = [dim.dim_value if dim.HasField("dim_value") else 3 for dim in declared.shape.dim]
        feed[entry.name] = np.ones(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))
    seed = seed_of(shape_inference.infer_shapes(model), feed, model.graph.name)
    return replace(seed, annotated=True)


def _opset(model: ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _qualified(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"


@lru_cache(maxsize=256)
def _pattern(seed: Seed) -> Pattern:
    model = ModelProto.FromString(seed.model)
    graph, opset = model.graph, _opset(model)
    types = {
        entry.name: (helper.tensor_dtype_to_np_dtype(t.elem_type), tuple(dim.dim_value for dim in t.shape.dim))
        for entry in (*graph.input, *graph.value_info)
        if (t := entry.type.tensor_type).elem_type
    }
    types |= {t.name: (helper.tensor_dtype_to_np_dtype(t.data_type), tuple(t.dims)) for t in graph.initializer}
    values: dict[str, Any] = {"": None} | {t.name: constant(numpy_helper.to_array(t)) for t in graph.initializer}
    for entry in graph.input:
        dtype, shape = types[entry.name]
        values[entry.name] = tensor(entry.name, *shape, dtype=dtype, values=seed.fixed.get(entry.name))
    for node in graph.node:
        values.update(zip(node.output, _read(node, opset, values, types), strict=True))
        values[""] = None
    outputs = (values[entry.name] for entry in graph.output)
    needed = {name for node in graph.node for name in reads(node)} | {entry.name for entry in graph.output}
    unread = [node.output[0] for node in graph.node if needed.isdisjoint(filter(None, node.output))]
    unread += [each.name for each in graph.initializer if each.name not in needed]
    dead = [values[name] for name in unread if name]
    stock = Stock.of([Term("Identity", (y,)) if is_constant(y) else y for y in outputs], seed.private, dead=dead)
    return mutable(seed.pattern_name, {SEEDS: stock}, opset, seed.annotated, (), partial(bystanders, names=seed.names))


def _read(node: NodeProto, opset: int, values: dict[str, Any], types: dict[str, Any]) -> list[Any]:
    op = _qualified(node)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if op == "Constant" and "value" in attributes:
        return [constant(numpy_helper.to_array(attributes["value"]), NODE)]
    if op == "Constant" and (name := next(iter(attributes))).startswith(("value_int", "value_float")):
        return [constant(np.array(attributes[name], np.int64 if "int" in name else np.float32), NODE)]
    captured = {name: values[name] for name in list(reads(node))[len(node.input) :] if name}
    made = Capturing(op, tuple(values[name] for name in node.input), details=attributes, captured=captured)
    nested = any(isinstance(value, GraphProto) for value in attributes.values())
    opaque = nested or not signature(op, opset) or not (defs.has(op) or _is_inferred(op, opset, node, types))
    return results(made, len(node.output), [types.get(name) for name in node.output] if opaque else ())


def _is_inferred(op: str, opset: int, node: NodeProto, types: dict[str, Any]) -> bool:
    """Whether ONNX Runtime infers the results of one of its own operators. If not, they keep their shapes."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    try:
        operands = [TensorRef(name, *types[name]) if name else ABSENT for name in node.input]
        return inferred(op, opset, operands, attributes, {}, len(node.output)) == [*map(types.get, node.output)]
    except (InvalidGraph, KeyError):
        return False
