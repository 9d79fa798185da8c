import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from fusecheck.fusions.utilities import Editor, attribute, transposed_int8
from support import GELU, kinds, model, operators

INT32 = TensorProto.INT32


def maker(proto, name):
    return next(node for node in proto.graph.node if name in node.output)


def outputs(nodes):
    return [node.output[0] for node in nodes]


def test_paths():
    gelu = model(GELU)
    editor, last = Editor(gelu), maker(gelu, "y")
    assert outputs(editor.parents(last, ("Mul", 0), ("Add", None), ("Erf", 0))) == ["gated", "gate", "curve"]
    assert editor.parents(last, ("Mul", 1)) is None
    assert editor.parents(last, ("Mul", 5)) is None
    assert editor.first_path(last, [("Add", None)], [("Mul", None)])[0] == 1
    assert editor.child(maker(gelu, "curve"), "Add") == maker(gelu, "gate")
    assert editor.child(last, "Add") is None


def test_an_operator_of_another_domain_does_not_match():
    proto = model("t = custom.Erf(x) y = Neg(t)")
    assert Editor(proto).parents(maker(proto, "y"), ("Erf", 0)) is None


def test_a_reader_in_a_subgraph_makes_removal_unsafe():
    branches = "then_branch = a () => (float[2] p) { p = Neg(t) }, else_branch = b () => (float[2] q) { q = Neg(x) }"
    proto = model(f"t = Abs(x) y = Neg(t) z = If<{branches}>(c)", "(float[2] x, bool c) => (float[2] y, float[2] z)")
    editor, site = Editor(proto), [maker(proto, "t"), maker(proto, "y")]
    assert not editor.safe_to_remove(site, keep=["y"])
    assert editor.safe_to_remove(site, keep=["y", "t"])
    assert [editor.unique_name("p"), editor.unique_name("p"), editor.unique_name("r")] == ["p_1", "p_2", "r"]


def test_an_overridable_initializer_is_no_constant():
    body, output = "y = Mul(x, c)", "(float[2] y)"
    stored = model(body, f"(float[2] x) => {output} <float c = {{0.1}}>")
    overridable = model(body, f"(float[2] x, float c = {{0.1}}) => {output}")
    assert Editor(stored).has_constant_input(stored.graph.node[0], 1, 0.1)
    assert not Editor(stored).has_constant_input(stored.graph.node[0], 1, 0.2)
    assert not Editor(overridable).has_constant_input(overridable.graph.node[0], 1, 0.1)


@pytest.mark.parametrize(
    ("operands", "fusable"),
    [("s", True), ('s, ""', True), ("s, zero", True), ("s, one", False), ("s, given", False), ("axis", False)],
)
def test_quantization(operands, fusable):
    stored = "<float s = {0.1}, float[2] axis = {0.1, 0.2}, uint8 zero = {0}, uint8 one = {1}>"
    proto = model(f"y = QuantizeLinear(x, {operands})", f"(float[2, 2] x, uint8 given) => (uint8[2, 2] y) {stored}")
    assert Editor(proto).is_fusable_qdq(proto.graph.node[0]) == fusable


def test_a_cast_gets_a_free_name_and_looks_through_lossless_casts_only():
    proto = model(
        "x_int32 = Neg(x) flag = Cast<to = 9>(i) wide = Cast<to = 7>(i) y = Add(x_int32, wide)",
        "(int64[2] x, int32[2] i) => (int64[2] y, bool[2] flag)",
    )
    editor = Editor(proto)
    assert [editor.cast(name, INT32) for name in ("x", "i", "wide", "flag")] == ["x_int32_1", "i", "i", "flag_int32"]
    onnx.checker.check_model(proto, full_check=True)


def test_retyping_an_input_and_dropping_its_casts():
    proto = model("n = Neg(x) y = Add(n, x)", "(int64[2] x) => (int64[2] y)")
    Editor(proto).retype_input("x", INT32)
    assert proto.graph.input[0].type.tensor_type.elem_type == INT32
    onnx.checker.check_model(proto, full_check=True)

    body, signature = "c = Cast<to = 6>(x) y = Neg(c) z = Cast<to = 6>(x)", "(int32[2] x) => (int32[2] y, int32[2] z)"
    proto = model(body, signature)
    assert Editor(proto).drop_int32_casts("x") == 1
    assert operators(proto) == ["Neg", "Cast"]
    assert kinds(model(body, signature), proto) == []


def test_skipping_a_parent():
    proto = model("t = Identity(x) u = Neg(t) y = Add(u, t)")
    editor = Editor(proto)
    assert not editor.skip_parent(maker(proto, "u"))
    assert editor.skip_parent(maker(proto, "y"), slot=1)
    assert list(maker(proto, "y").input) == ["u", "x"]


def test_an_attribute_falls_back_to_its_default_at_the_opset():
    [node] = model("y = Softmax(x)").graph.node
    assert [attribute(node, "axis", 11), attribute(node, "axis", 13), attribute(node, "other", 13)] == [1, -1, None]


def test_transposing_int8():
    weight = np.arange(6, dtype=np.int8).reshape(2, 3)
    assert numpy_helper.to_array(transposed_int8(numpy_helper.from_array(weight))).tolist() == weight.T.tolist()
    with pytest.raises(ValueError, match="not a 2-D int8"):
        transposed_int8(numpy_helper.from_array(weight.astype(np.float32)))
