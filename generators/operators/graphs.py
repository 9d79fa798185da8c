"""Puts an operator's node into a graph, alone or between neighbours that a session may fuse with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, compose, defs, helper, numpy_helper

from ..graph.choices import Choices, Draw
from ..graph.values import Array
from . import arithmetic, attention, images, layers, movement, quantized
from .call import Call, Operand
from .schemas import operators, types_of

FORMS = {
    name: form
    for each in (arithmetic, attention, images, layers, movement, quantized)
    for name, form in each.FORMS.items()
}
BEFORE = "nothing", "Relu", "Neg", "Mul", "Add", "Transpose", "Pad", "Split", "Slice"
ACTIVATIONS = "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Softmax", "Clip"
AFTER = "nothing", *ACTIVATIONS, "Transpose", "Mul", "Add", "Gate"
BESIDE, PLAINEST_FORM = "beside", "its plainest form"
EXPORTED = 17
ONE_IN = 4  # of the choices leaves its plainest option


@dataclass(frozen=True, repr=False)
class OperatorGraph:
    """`traits` are the choices that set it apart from the operator's plainest graph. Its outputs have no types yet."""

    operator: str
    model: ModelProto
    feed: dict[str, Array]
    traits: dict[str, str]
    seed: int
    offered: dict[str, tuple[str, ...]]

    def __repr__(self) -> str:
        return f"built({self.operator!r}, {self.traits}, {self.seed})"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """Hypothesis would print every field."""
        printer.text(repr(self))


def called(operator: str, version: int, choices: Choices, seed: int = 0) -> tuple[Call, list[Operand | None]]:
    """One node's attributes and operands, by its operator's form."""
    c = Call(operators()[operator][version], choices, seed)
    operands = list(FORMS.get(operator, arithmetic.alike)(c) if c.schema.inputs else ())
    while operands and operands[-1] is None:
        operands.pop()
    c.vary_the_rest(len(operands[0].shape) if operands and operands[0] else 0)
    return c, operands


def built(operator: str, traits: Mapping[str, str], seed: int = 0, draw: Draw | None = None) -> OperatorGraph:
    choices = Choices(traits, draw)
    version = choices.pick("opset", *operators()[operator])
    c, operands = called(operator, version, choices, seed)
    schema, opset = c.schema, _opset(operator, version)
    writer = _Writer(choices, opset)
    names = [writer.tensor(x.array, x.stored) if x and slot else "" for slot, x in enumerate(operands)]
    if operands and (first := operands[0]) and first.is_sequence:
        names[0] = writer.op("SequenceConstruct", *(writer.tensor(item, False) for item in first.array))
    elif operands and first:
        names[0] = writer.tensor(first.array, True) if first.stored else writer.leading_to(first.array)
    count = c.results or c.pick("results", *range(max(schema.min_output, 1), min(schema.max_output, 3) + 1) or [1])
    # A skip norm's statistics are for training.
    results = ["" if "Skip" in operator and slot in (1, 2) else f"y{slot}" for slot in range(count)]
    attributes = {name: value for name, value in c.attributes.items() if value is not None}
    writer.graph.node.append(helper.make_node(schema.name, names, results, domain=schema.domain, **attributes))
    outputs = [name for name in results if name]
    if schema.outputs and not types_of(schema, schema.outputs[0]) and "Sequence" in operator:
        outputs = [writer.op("ConcatFromSequence", outputs[0], axis=0)]
    elif operands and schema.outputs and schema.outputs[0].typeStr == schema.inputs[0].typeStr and c.dtype.kind == "f":
        outputs = writer.following(outputs, c.dtype, len(schema.outputs) == 1)
    for name in outputs:
        writer.graph.output.add(name=name)
    imports = [helper.make_opsetid("", opset), *[helper.make_opsetid(schema.domain, 1)] * bool(schema.domain)]
    model = ModelProto(ir_version=10 if opset < 23 else 11, graph=writer.graph, opset_import=imports)
    if (traits.get(BESIDE) or choices.traits.keys() - {"opset"}) and choices.pick(
        BESIDE, "nothing", PLAINEST_FORM
    ) != "nothing":
        _add(
            built(operator, {name: option for name, option in choices.traits.items() if name == "opset"}, seed),
            model,
            writer.feed,
        )
    return OperatorGraph(operator, model, writer.feed, choices.traits, seed, choices.offered)


def _add(other: OperatorGraph, model: ModelProto, feed: dict[str, Array]) -> None:
    """A provider may keep one program for two nodes that it takes to be alike."""
    model.graph.MergeFrom(compose.add_prefix_graph(other.model.graph, "plain_"))
    feed |= {f"plain_{name}": array for name, array in other.feed.items()}


def _opset(operator: str, version: int) -> int:
    """That of today's exporters, if this version still holds there. Some contrib operators hold at every opset."""
    then = defs.get_schema(operator, EXPORTED) if defs.has(operator, EXPORTED) else None
    holds = not then or (then.since_version <= version and not then.deprecated)
    return max(version, EXPORTED) if holds else version


class _Writer:
    def __init__(self, choices: Choices, opset: int) -> None:
        self.pick, self.opset, self.graph, self.feed = choices.pick, opset, GraphProto(name="g"), dict[str, Array]()

    def tensor(self, array: Array, stored: bool) -> str:
        if stored:
            self.graph.initializer.append(numpy_helper.from_array(array, name := f"c{len(self.graph.initializer)}"))
            return name
        name, fixed = f"x{len(self.feed)}", self.pick("dimensions", "static", "open") == "static"
        shape = array.shape if fixed else [f"{name}_{axis}" for axis in range(array.ndim)]
        self.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
        self.feed[name] = array
        return name

    def op(self, op_type: str, *operands: str | Array, results: int = 1, **attributes: Any) -> str:
        """Returns its last result. The others become outputs."""
        names = [x if isinstance(x, str) else self.tensor(x, True) for x in operands]
        *others, last = (f"t{len(self.graph.node)}{slot or ''}" for slot in range(results))
        self.graph.node.append(helper.make_node(op_type, names, [*others, last], **attributes))
        for name in others:
            self.graph.output.add(name=name)
        return last

    def leading_to(self, x: Array) -> str:
        """A tensor of that shape, and of much the same values."""
        floats = x.dtype.kind == "f"
        match self.pick("before", *BEFORE) if x.ndim and self.opset >= 11 else "nothing":
            case "Relu" if floats:
                return self.op("Relu", self.tensor(x, False))
            case "Neg" if floats:
                return self.op("Neg", self.tensor(-x, False))
            case "Mul" if floats:
                return self.op("Mul", self.tensor(x * 2, False), np.array(0.5, x.dtype))
            case "Add" if floats:
                return self.op("Add", self.tensor(x - 1, False), np.ones(x.shape[-1], x.dtype))
            case "Transpose" if x.ndim > 1:
                swap = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
                return self.op("Transpose", self.tensor(x.swapaxes(-1, -2).copy(), False), perm=swap)
            case "Pad" if floats and x.shape[-1] > 2:
                pads = np.zeros((2, x.ndim), np.int64)
                pads[1, -1] = 1
                return self.op("Pad", self.tensor(x[..., :-1].copy(), False), pads.ravel())
            case "Split":
                halves = {"num_outputs": 2} if self.opset >= 18 else {}
                whole = self.tensor(np.concatenate([np.flip(x), x], min(1, x.ndim - 1)), False)
                return self.op("Split", whole, results=2, axis=min(1, x.ndim - 1), **halves)
            case "Slice":
                entries = (np.array([entry]) for entry in (1, 2**31, -1, 2))
                return self.op("Slice", self.tensor(x.repeat(2, -1), False), *entries)
        return self.tensor(x, False)

    def following(self, results: list[str], dtype: np.dtype[Any], is_uniform: bool) -> list[str]:
        """`is_uniform` says that all the results are of one kind."""
        y, *others = results
        match op_type := self.pick("after", *AFTER) if self.opset >= 11 else "nothing":
            case "nothing":
                return results
            case "Clip":
                z = self.op(op_type, y, np.array(0, dtype), np.array(6, dtype))
            case "Mul" | "Add":
                z = self.op(op_type, y, np.array(0.75, dtype))
            case "Gate":  # of one result by another, as behind the Split of a GLU
                z = self.op("Mul", y, self.op("Sigmoid", others.pop() if others and is_uniform else y))
            case _:
                z = self.op(op_type, y)
        return [z, *others, *[y] * self.pick("also an output", False, True)]
