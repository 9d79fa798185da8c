"""Replaces random operators with fixed noise, so that two models can be compared draw for draw.

Each draw of the original gets its own noise, and the draw of the result that corresponds to it gets the same. A draw
that was merged, folded, dropped or given another distribution then shows as any other difference does.
"""

import copy
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from . import traverse
from .model import Model

POOL = 4099  # numbers, from which each lap of a draw begins at another; a prime, so that rows differ
START = "(where the draws begin)"  # in their noise. Probes override it, since a small draw holds few numbers
TAIL = 5  # deviations
FIRST_OPSET = 11  # that has Range


def without_chance(before: Model, after: Model) -> tuple[Model, Model] | None:
    """None if nothing is drawn, or if the draws cannot be paired. They are then unknown operators."""
    old, new = ([node for node in model.proto.graph.node if model.draws(node)] for model in (before, after))
    everywhere = [node for model in (before, after) for node in traverse.all_nodes(model.proto) if model.draws(node)]
    # A draw in a subgraph or a function happens any number of times.
    if not everywhere or len(everywhere) > len(old) + len(new) or any(n.op_type == "Multinomial" for n in everywhere):
        return None
    streams = _paired(old, new)
    if streams is None or min(traverse.opset(model.proto) for model in (before, after)) < FIRST_OPSET:
        return None
    return _fixed(before, {node.output[0]: _stream(node, "before") for node in old}), _fixed(after, streams)


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _is_normal(node: NodeProto) -> bool:
    return "Normal" in node.op_type


def _stream(node: NodeProto, side: str) -> str:
    """Draws with one seed give the same numbers."""
    seed = _attributes(node).get("seed")
    return f"{side} {node.output[0]}" if seed is None else f"seed {seed}"


def _paired(old: list[NodeProto], new: list[NodeProto]) -> dict[str, str] | None:
    """The stream of each of the result's draws. Each key is tried on those that the earlier ones left over."""
    streams = {node.output[0]: _stream(node, "after") for node in new}
    old, new = ([node for node in nodes if "seed" not in _attributes(node)] for nodes in (old, new))
    keys: list[Callable[[NodeProto], Hashable]] = [
        lambda node: (_is_normal(node), node.output[0]),
        lambda node: (node.op_type, *node.input, repr(sorted(_attributes(node).items()))),
        _is_normal,
    ]
    for key in keys:
        for node in list(new):
            twins, rivals = ([other for other in nodes if key(other) == key(node)] for nodes in (old, new))
            if twins and len(rivals) == 1:
                streams[node.output[0]] = _stream(twins[0], "before")
                old.remove(twins[0])
                new.remove(node)
    return None if {*map(_is_normal, old)} & {*map(_is_normal, new)} else streams


def _fixed(model: Model, streams: dict[str, str]) -> Model:
    proto = copy.deepcopy(model.proto)
    inferred = onnx.shape_inference.infer_shapes(proto).graph
    entries = *inferred.input, *inferred.value_info, *inferred.output
    types = {entry.name: entry.type.tensor_type.elem_type for entry in entries}
    types |= {tensor.name: tensor.data_type for tensor in inferred.initializer}
    proto.graph.input.append(helper.make_tensor_value_info(START, TensorProto.INT64, []))
    proto.graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), START))
    del proto.graph.node[:]
    for node in model.proto.graph.node:
        if node.output and node.output[0] in streams:
            _Draw(proto, node, types).write(streams[node.output[0]])
        else:
            proto.graph.node.append(node)
    return model.derived(proto)


class _Draw:
    """Writes the nodes that stand for one random operator."""

    def __init__(self, proto: ModelProto, node: NodeProto, types: dict[str, int]) -> None:
        self.graph, self.node, self.attributes = proto.graph, node, _attributes(node)
        like = types.get(node.input[0]) if node.input else None
        self.type = self.attributes.get("dtype", like or TensorProto.FLOAT)

    def op(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.op("Constant", value=numpy_helper.from_array(x)) for x in operands]
        name = f"{self.node.output[0]} (draw {len(self.graph.node)})"
        self.graph.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def number(self, name: str, default: float) -> Any:
        return np.array(self.attributes.get(name, default), np.float32)

    def noise(self, stream: str) -> str:
        random, inputs = np.random.default_rng(zlib.crc32(stream.encode())), self.node.input
        pool = (random.standard_normal if _is_normal(self.node) else random.random)(POOL, np.float32)
        # Even a small draw reaches both tails.
        pool[1:3] = pool[1:3] / 16 + (TAIL, -TAIL) if _is_normal(self.node) else np.abs(pool[1:3] / POOL - (1, 0))
        if not _is_normal(self.node):
            pool[3:5] = 1 - 2.0**-24, 2.0**-24
        shape = self.op("Shape", inputs[0]) if inputs else np.array(self.attributes["shape"], np.int64)
        zero, one, size = (np.array(n, np.int64) for n in (0, 1, POOL))
        places = self.op("Range", zero, self.op("Size", self.op("ConstantOfShape", shape)), one)
        places = self.op("Add", self.op("Add", places, self.op("Div", places, size)), START)
        places = self.op("Sub", places, self.op("Mul", self.op("Div", places, size), size))
        return self.op("Reshape", self.op("Gather", pool, places), shape)

    def typed(self, x: str) -> str:
        return self.op("Cast", x, to=self.type)

    def write(self, stream: str) -> None:
        node, noise = self.node, self.noise(stream)
        if node.op_type == "Dropout":
            ratio = self.op("Cast", node.input[1], to=TensorProto.FLOAT) if node.input[1] else self.number("", 0.5)
            ratio = self.op("Mul", ratio, self.op("Cast", node.input[2], to=TensorProto.FLOAT))
            kept = self.op("GreaterOrEqual", noise, ratio)
            factor = self.op(
                "Div", self.op("Cast", kept, to=TensorProto.FLOAT), self.op("Sub", self.number("", 1), ratio)
            )
            results = [self.op("Mul", node.input[0], self.typed(factor)), kept]
        elif node.op_type == "Bernoulli":
            results = [self.typed(self.op("Less", noise, self.op("Cast", node.input[0], to=TensorProto.FLOAT)))]
        else:
            low = self.number("mean" if _is_normal(node) else "low", 0)
            scale = self.number("scale", 1) if _is_normal(node) else np.array(self.number("high", 1) - low)
            results = [self.typed(self.op("Add", self.op("Mul", noise, scale), low))]
        for result, name in zip(results, node.output, strict=False):
            if name:
                self.graph.node.append(helper.make_node("Identity", [result], [name]))
