"""Puts nodes around a model, so that the judge meets only tensors, and the same types on both sides."""

import copy
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from .extract import rename
from .model import Model

NARROW_FLOATS = TensorProto.FLOAT16, TensorProto.BFLOAT16
ELEMENTS = " (elements)"  # ends the name of the tensor that holds a sequence's, along its first axis
RAGGED = " (is ragged)"


def with_floats_of(original: Model, result: Model) -> Model:
    """The result, with a Cast at each input and output that it has narrowed from float32."""
    entries = *original.proto.graph.input, *original.proto.graph.output
    wide = {entry.name for entry in entries if entry.type.tensor_type.elem_type == TensorProto.FLOAT}

    def narrowed(entries: Any) -> list[ValueInfoProto]:
        return [entry for entry in entries if entry.name in wide and entry.type.tensor_type.elem_type in NARROW_FLOATS]

    if not narrowed([*result.proto.graph.input, *result.proto.graph.output]):
        return result
    proto = copy.deepcopy(result.proto)
    graph = proto.graph
    inputs, outputs = (
        [entry for entry in narrowed(graph.input) if entry.name in result.required],
        narrowed(graph.output),
    )
    inner = {entry.name: f"{entry.name} (narrow)" for entry in (*inputs, *outputs)}
    for node in graph.node:
        rename(node, inner, inner)
    for entry in graph.value_info:
        entry.name = inner.get(entry.name, entry.name)
    for entry in inputs:
        graph.node.insert(
            0, helper.make_node("Cast", [entry.name], [inner[entry.name]], to=entry.type.tensor_type.elem_type)
        )
    for entry in (entry for entry in outputs if entry.name not in result.required):
        graph.node.append(helper.make_node("Cast", [inner[entry.name]], [entry.name], to=TensorProto.FLOAT))
    for entry in *inputs, *outputs:
        entry.type.tensor_type.elem_type = TensorProto.FLOAT
    return result.derived(proto)


def with_tensors_only(model: Model) -> Model:
    """Sequences and optionals are made from tensors on the way in, and taken apart on the way out."""
    if not any(_is_container(entry.type) for entry in (*model.proto.graph.input, *model.proto.graph.output)):
        return model
    proto = copy.deepcopy(model.proto)
    graph, packing, unpacking = proto.graph, _Nodes(), _Nodes()
    symbols = [dim.dim_param for entry in graph.input for dim in _element(entry.type).shape.dim]
    shared = {symbol for symbol in symbols if symbol and symbols.count(symbol) > 1}
    inputs = [new for entry in graph.input for new in packing.packed(entry.name, entry.type, shared)]
    outputs = [new for entry in graph.output for new in unpacking.unpacked(entry.name, entry.type)]
    for field, entries in ("input", inputs), ("output", outputs), ("node", [*packing, *graph.node, *unpacking]):
        kept = [*map(copy.deepcopy, entries)]
        graph.ClearField(field)
        getattr(graph, field).extend(kept)
    return model.derived(proto)


def _element(type_: TypeProto) -> TypeProto.Tensor:
    kind = type_.WhichOneof("value")
    return _element(getattr(type_, kind).elem_type) if kind in ("sequence_type", "optional_type") else type_.tensor_type


def _is_container(type_: TypeProto) -> bool:
    return not type_.HasField("tensor_type") and bool(_element(type_).elem_type)


def _branch(node: NodeProto, *before: NodeProto) -> GraphProto:
    return helper.make_graph([*before, node], "branch", [], [ValueInfoProto(name=node.output[0])])


class _Nodes(list[NodeProto]):
    def op(self, result: str, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self.op(f"{result} {slot}", "Constant", value=numpy_helper.from_array(x))
            for slot, x in enumerate(operands)
        ]
        self.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def packed(self, name: str, type_: TypeProto, shared: set[str]) -> list[ValueInfoProto]:
        """The tensors from which the new nodes make this input. Other inputs have the dimensions in `shared` too."""
        if not _is_container(type_):
            return [ValueInfoProto(name=name, type=type_)]
        if type_.HasField("optional_type"):
            value, given, inner = f"{name} (value)", f"{name} (given)", type_.optional_type.elem_type
            inputs = self.packed(value, inner, shared)
            some = _branch(helper.make_node("Optional", [value], [f"{name} (some)"]))
            none = _branch(helper.make_node("Optional", [], [f"{name} (none)"], type=inner))
            self.op(name, "If", given, then_branch=some, else_branch=none)
            return [*inputs, helper.make_tensor_value_info(given, TensorProto.BOOL, [])]
        return self._sequence(name, type_.sequence_type.elem_type.tensor_type, shared)

    def _sequence(self, name: str, element: TypeProto.Tensor, shared: set[str]) -> list[ValueInfoProto]:
        """Any number of elements of one shape. If it is ragged, they lie between a first and a last of their own."""
        sizes = [dim.dim_value or (dim.dim_param if dim.dim_param in shared else -1) for dim in element.shape.dim]
        is_open = [isinstance(size, int) and size < 1 for size in sizes]

        def stacked(part: str, count: int | str) -> ValueInfoProto:
            own = [f"axis {axis} of {name}{part}" if is_open[axis] else size for axis, size in enumerate(sizes)]
            shape = [count, *own] if element.HasField("shape") else None
            return helper.make_tensor_value_info(name + part, element.elem_type, shape)

        middle, alike = stacked(ELEMENTS, f"the length of {name}"), f"{name} (alike)" if any(is_open) else name
        self.op(alike, "SplitToSequence", middle.name, keepdims=0)
        if not any(is_open):
            return [middle]
        ends, steps, zero = [stacked(" (first)", 1), stacked(" (last)", 1)], _Nodes(), np.array(0)
        first, last = (steps.op(f"{end.name} alone", "Gather", end.name, zero) for end in ends)
        begun = steps.op(f"{name} (begun)", "SequenceInsert", alike, first, zero)
        ended = _branch(helper.make_node("SequenceInsert", [begun, last], [f"{name} (ended)"]), *steps)
        even = _branch(helper.make_node("SplitToSequence", [middle.name], [f"{name} (even)"], keepdims=0))
        self.op(name, "If", flag := name + RAGGED, then_branch=ended, else_branch=even)
        return [middle, *ends, helper.make_tensor_value_info(flag, TensorProto.BOOL, [])]

    def unpacked(self, name: str, type_: TypeProto) -> list[ValueInfoProto]:
        """This output as all its elements in a row, and all their shapes, each of which is ended by −1."""
        if not _is_container(type_):
            return [ValueInfoProto(name=name, type=type_)]
        code, sequence, flags = _element(type_).elem_type, name, []
        if type_.HasField("optional_type"):
            steps = [helper.make_node("OptionalGetElement", [name], [f"{name} (got)"])]
            if type_.optional_type.elem_type.HasField("tensor_type"):
                steps.insert(0, helper.make_node("SequenceConstruct", steps[0].output, [f"{name} (one)"]))
            none = _branch(helper.make_node("SequenceEmpty", [], [f"{name} (empty)"], dtype=code))
            given = self.op(f"{name} (is there)", "OptionalHasElement", name)
            sequence = self.op(f"{name} (listed)", "If", given, then_branch=_branch(*steps), else_branch=none)
            flags = [helper.make_tensor_value_info(given, TensorProto.BOOL, [])]

        def state(suffix: str) -> list[ValueInfoProto]:
            kinds = {"values": code, "shapes": TensorProto.INT64}
            return [helper.make_tensor_value_info(f"{name} ({what}{suffix})", kinds[what], [None]) for what in kinds]

        body, (values, shapes), after, end = _Nodes(), state(" so far"), state(" then"), np.array([-1])
        turn = helper.make_tensor_value_info(f"{name} (turn)", TensorProto.INT64, [])
        going, goes_on = (
            helper.make_tensor_value_info(f"{name} ({word})", TensorProto.BOOL, []) for word in ("on", "still on")
        )
        element = body.op(f"{name} (element)", "SequenceAt", sequence, turn.name)
        body.op(after[0].name, "Concat", values.name, body.op(f"{name} (row)", "Reshape", element, end), axis=0)
        body.op(after[1].name, "Concat", shapes.name, body.op(f"{name} (shape)", "Shape", element), end, axis=0)
        body.op(goes_on.name, "Identity", going.name)
        count, results = self.op(f"{name} (length)", "SequenceLength", sequence), state("")
        starts = np.array(True), np.zeros(0, helper.tensor_dtype_to_np_dtype(code)), end
        self.op(
            results[0].name,
            "Loop",
            count,
            *starts,
            body=helper.make_graph(body, "elements", [turn, going, values, shapes], [goes_on, *after]),
        )
        self[-1].output.append(results[1].name)
        return [*flags, *results]
