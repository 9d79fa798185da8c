"""The spellings that need to know little or nothing of an operator."""

import copy
from typing import Any

import onnx
from onnx import FunctionProto, TensorProto, helper

from ..ir.constant_folding import dimensions
from ..ir.graph import Value
from ..rules.cleanup import holds_minus_one
from .spelling import ANY, spelling
from .terms import Call, Term, takes

WIDER: dict[int, int] = {
    TensorProto.FLOAT16: TensorProto.FLOAT,
    **dict.fromkeys([TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16], TensorProto.INT32),
    TensorProto.BOOL: TensorProto.INT32,
}
# Another type would change what these compute.
TYPED = "Cast", "Like", "Random", "Bernoulli", "Sequence", "Optional"


def _without_allowzero(c: Call, x: Term, shape: Term) -> Term:
    """It says nothing where no size is 0, and the standard forbids a 0 beside a -1."""
    assert isinstance(shape.operand, Value)
    sizes = dimensions(shape.operand) or [0]
    c.require(c.get("allowzero") and (holds_minus_one(shape.operand) or all(isinstance(n, int) and n for n in sizes)))
    return c.again(x, shape, allowzero=None)[0]


def _default_scale(c: Call, *operands: Term | None) -> list[Term]:
    c.require(c.get("scale") == 0)
    return c.again(*operands, scale=None)


def _wider(c: Call, *operands: Term | None) -> list[Term]:
    """All operands of the first narrow type are widened. A result of that type is narrowed again."""
    data = [x for x in operands[c.node.op == "Where" :] if x and x.dtype in WIDER]
    c.require(data and not any(word in c.node.op for word in TYPED))
    narrow, is_standard = data[0].dtype, onnx.defs.has(c.node.op, c.opset, "")
    wide = [x.cast(WIDER[narrow]) if x and x in data and x.dtype == narrow else x for x in operands]
    c.require(takes(onnx.defs.get_schema(c.node.op, c.opset), wide) if is_standard else data[0].is_float)
    c.require(data[0].is_float or not any(word in c.node.op for word in ("Integer", "Quantize", "QLinear", "Bit")))
    results = zip(c.again(*wide), c.node.outputs, strict=False)
    return [Term(c, y.operand, 0).cast(narrow) if old.dtype in (0, narrow) else y for y, old in results]


def _fence(c: Call, *operands: Term | None) -> list[Term | None]:
    c.require(c.node.output.dtype or not onnx.defs.has(c.node.op, c.opset, ""))  # or it may be no tensor
    results = zip(c.again(*operands), c.node.outputs, strict=False)
    return [Term(c, y.operand, old.dtype or y.dtype).fenced() if old.name else None for y, old in results]


def _barrier(c: Call, *operands: Term | None) -> list[Term]:
    """A provider compiles no sequence, so each operand passes through one."""

    def apart(x: Term) -> Term:
        is_stored = isinstance(x.operand, Value) and x.operand.initializer is not None
        return x if is_stored or not x.dtype else x.op("SequenceConstruct").op("SequenceAt", c.term(0))

    crossed = [x and apart(x) for x in operands]
    c.require(any(new is not old for new, old in zip(crossed, operands, strict=True)))
    return c.again(*crossed)


def _body(c: Call) -> FunctionProto:
    c.require(onnx.defs.has(c.node.op, c.opset, "") and all(x.dtype for x in c.operands if x))
    schema: Any = onnx.defs.get_schema(c.node.op, c.opset)
    dependent = schema.has_context_dependent_function
    known = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    c.require(versions := [version for version in known if version <= c.opset])
    if not dependent:
        return FunctionProto.FromString(schema.get_function_with_opset_version(max(versions)))
    types = [helper.make_tensor_type_proto(value.dtype, value.shape).SerializeToString() for value in c.node.inputs]
    node = c.node.proto.SerializeToString()
    return FunctionProto.FromString(
        schema.get_context_dependent_function_with_opset_version(max(versions), node, types)
    )


def _function_body(c: Call, *operands: Term | None) -> list[Term | None]:
    c.require(c.operands[0] and c.operands[0].is_float)  # many bodies hold for floats alone
    body = _body(c)
    written = next((entry.version for entry in body.opset_import if not entry.domain), c.opset)
    c.require(body.node and all(_means_the_same(node.op_type, written, c.opset) for node in body.node))
    defaults = {name: each.default_value for name, each in onnx.defs.get_schema(c.node.op, c.opset).attributes.items()}
    given = defaults | {attribute.name: attribute for attribute in c.node.proto.attribute}
    names: dict[str, Any] = {name: x.operand for name, x in zip(body.input, operands, strict=False) if x}
    for node in body.node:
        c.require(not any(attribute.HasField("g") for attribute in node.attribute))
        first = c.new.op(node.op_type, *(names.get(name, "") for name in node.input))
        names |= dict(zip(node.output, [first, *c.new.outputs(*range(1, len(node.output)))], strict=True))
        for attribute in node.attribute:
            if (actual := copy.copy(given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute)).type:
                actual.name = attribute.name
                c.new.nodes[-1].attribute.append(actual)
    listed = zip(body.output, c.node.outputs, strict=False)
    return [Term(c, names[name], old.dtype) if name in names else None for name, old in listed]


def _means_the_same(op_type: str, written: int, opset: int) -> bool:
    """Later versions add types and options, but some also move an attribute to the inputs."""
    old, new = (onnx.defs.get_schema(op_type, version) for version in (written, opset))
    return old.attributes.keys() <= new.attributes.keys()


without_allowzero = spelling("without-allowzero", "without allowzero", {"Reshape": _without_allowzero})
default_scale = spelling(
    "default-scale", "without its scale of 0", {".Attention .MultiHeadAttention .GroupQueryAttention": _default_scale}
)
wider_type = spelling("wider-type", "in a wider type", {ANY: _wider})
fence = spelling("fence", "with two negations behind it, so that it is not fused", {ANY: _fence})
barrier = spelling("barrier", "compiled apart from what it reads", {ANY: _barrier})
function_body = spelling("function-body", "as the standard's function body", {ANY: _function_body})
