"""Small helpers for fusions that walk a graph by hand. They work on the main graph of a model, in place."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .guards import Refused
from .ir.constant_folding import constant
from .ir.graph import Array, Graph, Node, Value
from .ir.inlined_size import require_inlinable
from .ir.type_inference import infer
from .rewrite import apply
from .rules.cleanup import holds

__all__ = ["Editor", "attribute", "transposed_int8"]

Step = tuple[str, int | None]


class Editor:
    """Answers questions about `model`, and edits it. Make a new one after changing the model in any other way.

    An operator is named "Add" or "com.microsoft::Gelu", so that one from another domain never matches by mistake.
    """

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self._given: set[str] = set()
        self._index()

    def parents(self, node: NodeProto, *path: Step) -> list[NodeProto] | None:
        """The nodes up a path of (operator, input slot) steps. A slot of None is any slot."""
        if not path:
            return []
        (op, slot), inputs = path[0], self._node(node).inputs
        candidates = inputs if slot is None else inputs[slot : slot + 1 or None]
        for value in candidates:
            if (parent := value.made_by(op)) and (rest := self.parents(parent.proto, *path[1:])) is not None:
                return [parent.proto, *rest]
        return None

    def first_path(self, node: NodeProto, *paths: Sequence[Step]) -> tuple[int, list[NodeProto]] | None:
        """The index and the nodes of the first of several paths that matches."""
        found = ((index, self.parents(node, *path)) for index, path in enumerate(paths))
        return next(((index, nodes) for index, nodes in found if nodes is not None), None)

    def child(self, node: NodeProto, op: str) -> NodeProto | None:
        readers = (reader for value in self._node(node).outputs for reader in value.uses)
        return next((reader.proto for reader in readers if reader.op == op), None)

    def safe_to_remove(self, nodes: Iterable[NodeProto], keep: Iterable[str] = ()) -> bool:
        """Whether, apart from those in `keep`, their results are no outputs and have no other reader in any scope."""
        doomed, kept = set(map(self._node, nodes)), set(keep)
        results = (value for node in doomed for value in node.outputs if value.name not in kept)
        return all(not value.is_output and value.uses.keys() <= doomed for value in results)

    def unique_name(self, stem: str) -> str:
        """A name that no tensor or node has, in any scope, and that this editor has not given out."""
        taken = self._graph.names | self._given | {node.proto.name for node in self._graph.nodes()}
        name = next(name for name in (f"{stem}_{n}" if n else stem for n in count()) if name not in taken)
        self._given.add(name)
        return name

    def has_constant_input(self, node: NodeProto, slot: int, expected: Any) -> bool:
        """An overridable initializer is no constant. `expected` is rounded to the constant's floating type."""
        array = self._constant(node, slot)
        if array is None:
            return False
        return bool(np.array_equal(array, np.asarray(expected, array.dtype if array.dtype.kind == "f" else None)))

    def is_fusable_qdq(self, node: NodeProto, per_axis: bool = False) -> bool:
        """Whether it quantizes or dequantizes with a constant scale, and with a zero point that is absent or zero."""
        indexed = self._node(node)
        if indexed.op.removeprefix("com.microsoft::") not in ("QuantizeLinear", "DequantizeLinear"):
            return False
        scale, zero = self._constant(node, 1), self._constant(node, 2)
        if scale is None or (scale.size != 1 and not per_axis):
            return False
        return not indexed.optional_input(2) or (zero is not None and not zero.any())

    def cast(self, name: str, to: int) -> str:
        """The name of the tensor in type `to`, such as TensorProto.INT32. Its readers are left as they are."""
        value = self._value(name)
        if value.dtype == to:
            return name
        earlier = value.made_by("Cast")
        if earlier and earlier.inputs[0].dtype == to and holds(value.dtype, to):
            return earlier.inputs[0].name
        return self._insert_cast(value, self.unique_name(f"{name}_{TensorProto.DataType.Name(to).lower()}"), to)

    def retype_input(self, name: str, to: int) -> None:
        """Make a graph input take type `to`. Its readers get the old type, through a Cast."""
        value = self._value(name)
        declared = next((entry for entry in self.model.graph.input if entry.name == name), None)
        if declared is None or value.is_output or value.default or value.initializer:
            raise ValueError(f"{name!r} is not a graph input alone")
        if value.dtype != to:
            old = self.unique_name(f"{name}_{TensorProto.DataType.Name(value.dtype).lower()}")
            for reader in value.uses:
                reader.proto.input[:] = [old if v is value else v.name for v in reader.inputs]
            declared.type.tensor_type.elem_type = to
            self._insert_cast(value, old, value.dtype)

    def drop_int32_casts(self, name: str) -> int:
        """Remove the Casts to int32 of a tensor that already is int32. Returns how many."""
        value, dropped = self._value(name), 0
        for cast in list(value.uses):
            if cast.op == "Cast" and cast.attribute("to") == value.dtype == TensorProto.INT32:
                try:
                    apply.check_bypass(cast.output, value)
                except Refused:
                    continue
                apply.bypass(cast.output, value, {cast})
                dropped += 1
        self._graph.commit()
        self._index()
        return dropped

    def skip_parent(self, node: NodeProto, slot: int = 0, parent_slot: int = 0) -> bool:
        """Let an input read what its parent reads. Returns whether nothing needs that parent any more."""
        parent = self._node(node).inputs[slot].producer
        if parent is None:
            raise ValueError(f"no node makes {node.input[slot]!r}")
        node.input[slot] = parent.proto.input[parent_slot]
        self._index()
        return self.safe_to_remove([parent.proto])

    def _index(self) -> None:
        require_inlinable(self.model)
        self._graph = Graph(self.model, self.model.graph)
        infer(self._graph)

    def _value(self, name: str) -> Value:
        if name not in self._graph.top.values:
            raise ValueError(f"the main graph has no tensor {name!r}")
        return self._graph.top.values[name]

    def _node(self, proto: NodeProto) -> Node:
        node = self._value(next(filter(None, proto.output), "")).producer
        assert node
        return node

    def _constant(self, node: NodeProto, slot: int) -> Array | None:
        value = self._node(node).optional_input(slot)
        return constant(value) if value else None

    def _insert_cast(self, value: Value, output: str, to: int) -> str:
        position = self._graph.top.nodes.index(value.producer) + 1 if value.producer else 0
        self.model.graph.node.insert(position, helper.make_node("Cast", [value.name], [output], output, to=to))
        self._index()
        return output


def attribute(node: NodeProto, name: str, opset: int) -> Any:
    """Its value or, where the node leaves it out, the operator's default at `opset`; None if there is neither."""
    found = next((entry for entry in node.attribute if entry.name == name), None)
    if found is None and onnx.defs.has(node.op_type, opset, node.domain):
        declared = onnx.defs.get_schema(node.op_type, opset, node.domain).attributes.get(name)
        found = declared.default_value if declared else None
    return helper.get_attribute_value(found) if found and found.type else None


def transposed_int8(weight: TensorProto) -> TensorProto:
    if weight.data_type != TensorProto.INT8 or len(weight.dims) != 2:
        raise ValueError(f"{weight.name!r} is not a 2-D int8 tensor")
    return numpy_helper.from_array(numpy_helper.to_array(weight).T, weight.name)
