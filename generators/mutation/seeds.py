"""Anyone's model as a graph to be mutated."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ..graph.builder import reads
from ..graph.terms import Term
from ..graph.values import Array
from ..spec import Pattern
from .mutator import mutable
from .seed_graph import Capturing, results, schema, tensor

SEEDS = "seeds"


@dataclass(frozen=True)
class Seed:
    """`model` declares the type and the sizes of each tensor. `fixed` holds the inputs that cannot be just anything."""

    name: str
    model: bytes = field(repr=False)
    fixed: dict[str, Array] = field(compare=False, repr=False)

    @property
    def pattern(self) -> Pattern:
        return _pattern(self)


@lru_cache(maxsize=256)
def _pattern(seed: Seed) -> Pattern:
    model = ModelProto.FromString(seed.model)
    graph, opset = model.graph, next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    types = {
        entry.name: (helper.tensor_dtype_to_np_dtype(t.elem_type), tuple(dim.dim_value for dim in t.shape.dim))
        for entry in (*graph.input, *graph.value_info)
        if (t := entry.type.tensor_type).elem_type
    }
    values: dict[str, Any] = {"": None} | {stored.name: numpy_helper.to_array(stored) for stored in graph.initializer}
    for entry in graph.input:
        dtype, shape = types[entry.name]
        values[entry.name] = tensor(entry.name, *shape, dtype=dtype, values=seed.fixed.get(entry.name))
    for node in graph.node:
        values.update(zip(node.output, _read(node, opset, values, types), strict=True))
        values[""] = None
    outputs = (values[entry.name] for entry in graph.output)
    return mutable(SEEDS, {SEEDS: [y if isinstance(y, Term) else Term("Identity", (y,)) for y in outputs]}, opset)


def _read(node: NodeProto, opset: int, values: dict[str, Any], types: dict[str, Any]) -> list[Any]:
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if op == "Constant" and "value" in attributes:
        return [numpy_helper.to_array(attributes["value"])]
    captured = {name: values[name] for name in list(reads(node))[len(node.input) :] if name}
    made = Capturing(op, tuple(values[name] for name in node.input), details=attributes, captured=captured)
    opaque = not schema(op, opset) or any(isinstance(value, GraphProto) for value in attributes.values())
    return results(made, len(node.output), [types.get(name) for name in node.output] if opaque else ())
