"""The spellings that need to know little or nothing of an operator."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, NodeProto, TensorProto, helper, numpy_helper

from ..ir.constant_folding import constant, dimensions
from ..ir.graph import Value
from ..rules.cleanup import holds_minus_one
from .formulas import HALVES, in_float32
from .spelling import ANY, spelling
from .terms import END, Call, Term, takes

WIDER: dict[int, int] = {
    TensorProto.FLOAT16: TensorProto.FLOAT,
    **dict.fromkeys([TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16], TensorProto.INT32),
    TensorProto.BOOL: TensorProto.INT32,
}
# Another type would change what these compute.
TYPED = "Cast", "Like", "QuantizeLinear", "Random", "Bernoulli", "Sequence", "Optional"
# These give the same for an integer or a bool as for its int32, which wraps round when it is narrowed. To the others
# the type may matter: a bool mask selects, bytes saturate, and an int32 has no zero point.
ALIKE_IN_INTEGERS = frozenset(
    {
        *("Abs", "Add", "Clip", "Div", "Einsum", "Max", "Min", "Mod", "Mul", "Neg", "Relu", "Sign", "Sub"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero", "Where"),
        *("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK", "Unique"),
        *("CenterCropPad", "Concat", "DepthToSpace", "Expand", "Flatten", "Identity", "OneHot", "Pad", "Reshape"),
        *("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "ReverseSequence", "Slice"),
        *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"),
    }
)
# The first overflows and the second cancels, where their operators do not. Each has a formula that does neither.
UNSOUND_BODIES = "ReduceLogSumExp", "MeanVarianceNormalization"
SMALL_CONSTANT = 32  # elements. ONNX Runtime lets such a one be on either side, and a kernel may need it stored


def _without_allowzero(c: Call, x: Term, shape: Term) -> Term:
    """It says nothing where no size is 0, and the standard forbids a 0 beside a -1."""
    assert isinstance(shape.operand, Value)
    sizes = dimensions(shape.operand) or [0]
    c.require(c.get("allowzero") and (holds_minus_one(shape.operand) or all(isinstance(n, int) and n for n in sizes)))
    return c.again(x, shape, allowzero=None)[0]


def _default_scale(c: Call, *operands: Term | None) -> list[Term]:
    c.require(c.get("scale") == 0)
    return c.again(*operands, scale=None)


def _require_any_float(c: Call, operands: Sequence[Term | None]) -> None:
    """The node must mean the same in a wider float. A bound that Clip leaves out is an end of its type's range."""
    c.require(not any(word in c.node.op for word in TYPED))
    c.require(c.node.op != "Clip" or (operands[2:] and all(operands)))


def _wider(c: Call, *operands: Term | None) -> list[Term]:
    """All operands of the first narrow type are widened. A result of that type is narrowed again."""
    data = [x for x in operands[c.node.op == "Where" :] if x and x.dtype in WIDER]
    c.require(data)
    narrow, is_standard = data[0].dtype, onnx.defs.has(c.node.op, c.opset, "")
    if data[0].is_float:
        _require_any_float(c, operands)
    else:
        c.require(c.node.op in ALIKE_IN_INTEGERS)
    wide = [x.cast(WIDER[narrow]) if x and x in data and x.dtype == narrow else x for x in operands]
    c.require(not is_standard or takes(onnx.defs.get_schema(c.node.op, c.opset), wide))
    results = c.again(*wide)
    if c.node.op in ("ReduceMax", "ReduceMin") and not data[0].is_float and c.may_be_empty:
        # Of no elements they give an end of the type's range.
        limits = None if narrow == TensorProto.BOOL else np.iinfo(helper.tensor_dtype_to_np_dtype(narrow))
        results[0] = results[0].op("Clip", *((limits.min, limits.max) if limits else (0, 1)))
    listed = zip(results, c.node.outputs, strict=False)
    return [Term(c, y.operand, 0).cast(narrow) if old.dtype in (0, narrow) else y for y, old in listed]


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


def _on_cpu(c: Call, *operands: Term | None) -> list[Term | None]:
    """No attribute places a node. But ONNX Runtime leaves one to the CPU if all that it reads comes from there, by way
    of a size that is only known at run time. So the operands pass through a Loop together with such a size.

    It does not for float16. What follows would stay on the CPU too, up to a node that wants an operand there, as a
    Reshape does.
    """
    c.require(all(x.dtype for x in operands if x))
    if any(x and x.dtype in HALVES for x in c.operands):
        _require_any_float(c, operands)
    small = [x for x in operands if x and isinstance(x.operand, Value) and _is_small_constant(x.operand)]
    c.require(moved := [x for x in operands if x and x not in small])
    size = _through_loop(c, moved[:1])[0].op("Shape")
    if not all(operands) and c.opset >= 11:  # an absent operand must come from the CPU too, as an absent result does
        size = size.op("Unique")
        c.new.outputs(2)
    # A provider that changes layouts is asked twice, and then looks only at the nodes that it left the first time.
    # So a second Shape must be among those, and of a type that it takes. A Cast right before a Shape is removed.
    size = (-size.cast(TensorProto.FLOAT)).op("Shape")
    crossed = dict(zip(moved, _through_loop(c, [*moved, size]), strict=False))
    results = zip(c.again(*(x and crossed.get(x, x) for x in operands)), c.node.outputs, strict=False)
    return [y.op("Reshape", y.op("Shape")) if old.name else None for y, old in results]


def _is_small_constant(value: Value) -> bool:
    return (array := constant(value)) is not None and array.size <= SMALL_CONSTANT


def _through_loop(c: Call, terms: list[Term]) -> list[Term]:
    """The same tensors, from a Loop of one trip. A session then no longer knows their shapes."""
    dtypes = [TensorProto.INT64, TensorProto.BOOL, *(x.dtype for x in terms)]
    given, results = ([c.new.graph.fresh_name(f"{c.node.output.name}/{side}") for _ in dtypes] for side in "ab")
    inputs, outputs = (
        [helper.make_tensor_value_info(name, dtypes[n], None if n > 1 else []) for n, name in enumerate(names)]
        for names in (given, results)
    )
    copies = [helper.make_node("Identity", [old], [new]) for old, new in zip(given[1:], results[1:], strict=True)]
    body = helper.make_graph(copies, given[0], inputs, outputs[1:])
    first = c.new.op("Loop", np.array(1), np.array(True), *(x.operand for x in terms), body=body)
    return [
        Term(c, name, x.dtype) for name, x in zip([first, *c.new.outputs(*range(1, len(terms)))], terms, strict=True)
    ]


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
    # Many bodies hold for floats alone, and their constants are float32 and int64.
    dtypes = [x.dtype for x in operands if x]
    c.require(dtypes[0] in (TensorProto.FLOAT, TensorProto.FLOAT16) and TensorProto.INT32 not in dtypes)
    c.require(c.node.op not in UNSOUND_BODIES and (c.node.op != "Celu" or c.get("alpha", 1.0) > 0))
    if c.node.op == "LayerNormalization":  # its body flattens the weights, and so cannot broadcast them
        x, *weights = filter(None, operands)
        c.require(all(each.shape == x.shape[c.get("axis", -1) :] for each in weights))
    body = _body(c)
    written = next((entry.version for entry in body.opset_import if not entry.domain), c.opset)
    c.require(body.node and all(_means_the_same(node.op_type, written, c.opset) for node in body.node))
    defaults = {name: each.default_value for name, each in onnx.defs.get_schema(c.node.op, c.opset).attributes.items()}
    given = defaults | {attribute.name: attribute for attribute in c.node.proto.attribute}
    names: dict[str, Any] = {name: x.operand for name, x in zip(body.input, operands, strict=False) if x}
    for node in body.node:
        c.require(not any(attribute.HasField("g") for attribute in node.attribute))
        if node.op_type == "Reshape" and c.may_be_empty and not node.attribute:
            sizes = [
                n if isinstance(n, int) else Term(c, names[n], TensorProto.INT64) for n in _sizes(body, node.input[1])
            ]
            names[node.output[0]] = _reshaped_even_if_empty(Term(c, names[node.input[0]], 0), sizes).operand
            continue
        first = c.new.op(node.op_type, *(names.get(name, "") for name in node.input))
        names |= dict(zip(node.output, [first, *c.new.outputs(*range(1, len(node.output)))], strict=True))
        for attribute in node.attribute:
            if (actual := copy.copy(given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute)).type:
                actual.name = attribute.name
                c.new.nodes[-1].attribute.append(actual)
    listed = zip(body.output, c.node.outputs, strict=False)
    return [Term(c, names[name], old.dtype) if name in names else None for name, old in listed]


def _sizes(body: FunctionProto, name: str) -> list[int | str]:
    """The entries of a shape: numbers where the body spells them out, and otherwise the names of its parts."""
    maker = next((node for node in body.node if name in node.output), NodeProto())
    if maker.op_type == "Concat":
        return [size for part in maker.input for size in _sizes(body, part)]
    if maker.op_type != "Constant" or maker.attribute[0].ref_attr_name:
        return [name]
    value = helper.get_attribute_value(maker.attribute[0])
    return numpy_helper.to_array(value).tolist() if isinstance(value, TensorProto) else list(value)


def _reshaped_even_if_empty(x: Term, sizes: list[Term | int]) -> Term:
    """The bodies keep the leading axes, and give the rest a -1, which means nothing beside a size of 0."""
    kept = sum(isinstance(size, Term) or size == 0 for size in sizes)
    if kept and -1 in sizes:
        others = [size for size in sizes[kept:] if isinstance(size, int) and size]
        x.call.require(kept + len(others) == len(sizes))
        rest = x.op("Shape").sliced(0, kept, END).op("ReduceProd") / -math.prod(others)
        sizes = [rest if size == -1 else size for size in sizes]
    return x.reshaped(*sizes)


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
on_cpu = spelling("on-cpu", "left to the CPU, as no spelling is right on the device", {ANY: in_float32(_on_cpu)})
function_body = spelling("function-body", "as the standard's function body", {ANY: _function_body})
