"""Tells a user's data from the structure of their model. What is not shown to be structure is data.

Only use, type and shape decide. Values never do: a matrix of zeros and ones is as private as any other.
"""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from fusecheck.generators.mutation.seeds import SEEDS

from .uses import Use, uses_in

MOST_SIZES = 64  # no shape or list of pads is longer
WHOLE = TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL
# The operators of these domains are documented, so their attributes are known to be settings, apart from most lists.
DOCUMENTED = "", "ai.onnx", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc"
CONTAINERS = "Constant", "ConstantOfShape", "EPContext"  # their attributes are their content
STRUCTURAL_LISTS = {
    *("axes", "perm", "shape", "split", "starts", "ends", "scales", "qkv_hidden_sizes"),
    *("kernel_shape", "pads", "strides", "dilations", "output_padding", "output_shape", "pooled_shape"),
    *("activations", "activation_alpha", "activation_beta"),
    *("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"),
}
EPSILON = "epsilon"
FloatTest = Callable[[NodeProto, AttributeProto], bool]


class Labelled(Protocol):
    """A case, or what a reproducer says of one."""

    @property
    def pattern(self) -> str: ...


def is_private(case: Labelled) -> bool:
    """Whether the case was cut from a user's model. The numbers of any other case are our generators' own."""
    return case.pattern == SEEDS


@dataclass(frozen=True)
class Datum:
    """A part of a model that holds data, under the `name` by which nodes read it, if they do.

    An attribute that is no tensor belongs to a `node`, unless it is a function's default.
    """

    holder: TensorProto | SparseTensorProto | AttributeProto
    name: str = ""
    node: NodeProto | None = None

    @property
    def size(self) -> int:
        if isinstance(held := self.holder, AttributeProto):
            return len(held.floats) + len(held.ints) + len(held.strings) if held.type >= AttributeProto.FLOATS else 1
        return math.prod(held.dims)


def data_in(model: ModelProto, original: ModelProto | None = None) -> list[Datum]:
    """All the data of a model. If it is a rewrite of an `original`, its attributes may have been made of that one's."""
    floats = _float_settings(original)
    found: list[Datum] = []
    for body, uses in uses_in(model):
        if isinstance(body, FunctionProto):
            found += (datum for attribute in body.attribute_proto for datum in _held(attribute, "", None))
        else:
            stored = (Datum(tensor, tensor.name) for tensor in body.initializer)
            found += (datum for datum in stored if not _is_structure(datum, uses[datum.name]))
            found += (Datum(sparse, sparse.values.name) for sparse in body.sparse_initializer)
        for node in body.node:
            is_constant = node.op_type in ("Constant", "ConstantOfShape") and _is_standard(node)
            name = node.output[0] if is_constant and node.output else ""
            for attribute in node.attribute:
                if not _is_setting(node, attribute, floats):
                    held = _held(attribute, name, node)
                    found += (datum for datum in held if not (name and _is_structure(datum, uses[name])))
    return found


def _held(attribute: AttributeProto, name: str, node: NodeProto | None) -> Iterator[Datum]:
    """By the fields that are set, since an invalid model may declare another type."""
    fields = {field.name for field, _ in attribute.ListFields()}
    tensors: list[TensorProto | SparseTensorProto] = [*attribute.tensors, *attribute.sparse_tensors]
    tensors += (getattr(attribute, field) for field in ("t", "sparse_tensor") if field in fields)
    yield from (Datum(tensor, name, node) for tensor in tensors)
    if fields & {"f", "i", "s", "floats", "ints", "strings"}:
        yield Datum(attribute, name, node)


def _is_structure(datum: Datum, uses: set[Use]) -> bool:
    held = datum.holder
    if isinstance(held, SparseTensorProto):
        return False
    if isinstance(held, TensorProto):
        is_list, is_whole = sum(size > 1 for size in held.dims) < 2, held.data_type in WHOLE
        is_text = held.data_type == TensorProto.STRING
    else:
        is_list, is_whole, is_text = True, bool(held.ints), bool(held.s or held.strings)
    if is_text or not is_list or datum.size > MOST_SIZES:
        return False
    allowed = {Use.STRUCTURE}
    if is_whole or datum.size == 1:
        allowed.add(Use.SIZES)
    if datum.size == 1:
        allowed.add(Use.SETTING)
    return bool(uses) and uses <= allowed


def _is_setting(node: NodeProto, attribute: AttributeProto, floats: FloatTest) -> bool:
    if attribute.type == AttributeProto.FLOAT and attribute.name == EPSILON:
        return True
    if node.domain not in DOCUMENTED or node.op_type in CONTAINERS:
        return False
    if attribute.type == AttributeProto.FLOAT:
        return floats(node, attribute)
    if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS):
        return attribute.name in STRUCTURAL_LISTS
    return attribute.type in (AttributeProto.INT, AttributeProto.STRING)


def _is_standard(node: NodeProto, _: AttributeProto | None = None) -> bool:
    return node.domain in ("", "ai.onnx")


def _float_settings(original: ModelProto | None) -> FloatTest:
    """Which float attributes are settings. An optimizer may have made one of a constant, as of a scale before a MatMul.

    Without an original to tell, those of the runtime's own operators count as made so.
    """
    if original is None:
        return _is_standard
    if not has_single_data(original):
        return lambda *_: True
    nodes = (node for body, _ in uses_in(original) for node in body.node if _is_standard(node))
    own = {(a.name, a.f) for node in nodes for a in node.attribute if a.type == AttributeProto.FLOAT}
    return lambda node, attribute: _is_standard(node) and (attribute.name, attribute.f) in own


def has_single_data(model: ModelProto) -> bool:
    """Whether some of its data is one number, such as a learned scale, which a rewrite may make an attribute of."""
    return any(datum.size == 1 for datum in data_in(model))


def without_notes(proto: ModelProto) -> ModelProto:
    """A copy with nothing but what runs. Comments and metadata hold source lines, paths and vocabularies."""

    def clear(message: Any) -> None:
        for field in message.DESCRIPTOR.fields:
            if field.name in ("doc_string", "metadata_props", "training_info"):
                message.ClearField(field.name)
            elif field.message_type:
                value = getattr(message, field.name)
                is_single = hasattr(value, "DESCRIPTOR")
                for inner in value if not is_single else [value] if message.HasField(field.name) else []:
                    clear(inner)

    clear(copy := deepcopy(proto))
    copy.DiscardUnknownFields()
    return copy
