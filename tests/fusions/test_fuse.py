"""What `fuse` promises, beyond what the generated cases show."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from fusecheck.fusions import fuse
from fusecheck.fusions.ir.graph import Graph
from fusecheck.fusions.ir.type_inference import infer
from fusecheck.fusions.targets import KERNELS
from fusecheck.generators import cases
from fusecheck.generators.patterns import PATTERNS
from fusecheck.verification.campaign.expected_fusion import missed
from fusecheck.verification.model.model import Model
from fusecheck.verification.testing import assert_sound
from hidden_faults import either
from support import GELU, case, fused, kinds, model, operators


@settings(max_examples=50)
@given(st.one_of(*map(cases, PATTERNS)), st.sampled_from(["directml", "cpu", "onnx"]))
def test_one_pass_is_sound_and_complete_and_leaves_its_argument_alone(case, target):
    original = case.model.SerializeToString()
    once = fused(case.model, target)
    assert case.model.SerializeToString() == original
    assert fused(once, target) == once
    assert_sound(case, once)
    if not case.near_miss and case.pattern in {*KERNELS[target], "cleanup"} and target != "onnx":
        assert missed(case, Model(once)) is None


@pytest.mark.parametrize(
    ("original", "guard", "words"),
    [
        (model(GELU.replace("1.4142135", "1.415")), "constant-value", "lower than the formula's 0.7071068"),
        (model(GELU, "(float[2, 8] x) => (float[2, 8] y, float[2, 8] curve)"), "not-an-output", "'curve'"),
        (model(GELU.replace("Mul(x, gate)", "Add(x, gate)")), "structure", "not that of the formula"),
        (case("fast-gelu").model, "target-exact", "erf form"),
        (case("gelu", near_miss="float64").model, "target-type", "no Gelu kernel for double"),
        (case("group-norm", near_miss="groups-do-not-divide").model, "groups-divide", "4 groups do not divide 6"),
    ],
)
def test_a_refusal_gives_its_reason(original, guard, words):
    result = fuse(original)
    assert (result.fused, result.model) == ([], original)
    [refusal] = result.refused
    assert refusal.guard == guard
    assert words in refusal.reason


def test_what_is_not_fused_survives():
    original = model(f"{GELU} z = custom.Own(x)", "(float[2, 8] x) => (float[2, 8] y, float[2, 8] z)")
    original.doc_string, original.model_version = "notes", 7
    helper.set_model_props(original, {"licence": "MIT"})
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "sparse"), numpy_helper.from_array(np.array([2]))
    original.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    original.functions.append(onnx.parser.parse_function('<domain: "custom"> Spare (a) => (b) { b = Identity(a) }'))
    original.training_info.add().algorithm.name = "step"
    result = fuse(original).model
    assert operators(result) == ["Gelu", "Own"]
    assert result.graph.node[-1] == original.graph.node[-1]
    for proto in original, result:
        proto.graph.ClearField("node")
    assert result == original


def test_erfc_is_repaired():
    """tf2onnx writes Gelu with an operator that ONNX does not have."""
    original = model("""
        half = Constant<value = float {0.5}>()
        root = Constant<value = float {0.70710678}>()
        n = Neg(x) scaled = Mul(n, root) gate = Erfc(scaled) h = Mul(x, half) y = Mul(h, gate)
    """)
    assert operators(fused(original)) == ["Gelu"]
    assert kinds(original, fused(original), "cpu") == []
    onnx.checker.check_model(fused(original, "onnx"), full_check=True)


@pytest.mark.parametrize("opset", [9, 11])
def test_an_old_model(opset):
    assert operators(fused(model(GELU, opset=opset, ir=3))) == ["Gelu"]


def test_sizes_are_carried_past_a_reshape_with_a_computed_target():
    original = model(
        """zero = Constant<value = int64[1] {0}>() width = Constant<value = int64[1] {4}>()
        two = Constant<value = float {2}>() epsilon = Constant<value = float {1e-5}>()
        gamma = Constant<value = float[3] {1, 2, 3}>() beta = Constant<value = float[3] {3, 2, 1}>()
        sizes = Shape(x) batch = Gather(sizes, zero) target = Concat<axis = 0>(batch, width)
        flat = Reshape(x, target) h = MatMul(flat, w)
        mean = ReduceMean<axes = [-1]>(h) d = Sub(h, mean) squares = Pow(d, two) v = ReduceMean<axes = [-1]>(squares)
        padded = Add(v, epsilon) s = Sqrt(padded) n = Div(d, s) scaled = Mul(n, gamma) y = Add(scaled, beta)""",
        "(float[N, 2, 2] x, float[4, 3] w) => (float[N, 3] y)",
        opset=11,
    )
    assert operators(fused(original))[-2:] == ["MatMul", "LayerNormalization"]


def test_a_residual_of_one_token_is_not_taken_for_a_bias():
    original = case("skip-layer-norm", sizes="thin", sites="chained", form="spelled", affine="scale-only").model
    assert operators(fused(original)) == ["SkipLayerNormalization"] * 2


def test_a_range_has_its_length_where_all_sizes_are_fixed():
    original = case("attention", sizes="one-token", form="merged-heads", mask="as-long-as-keys").model
    assert "Softmax" not in operators(fused(original))


def test_a_scale_before_the_casts_is_no_part_of_the_site():
    variant = case("attention", type="float16", scale="before-heads", scaling="inverse", score_type="float32")
    assert missed(variant, Model(fused(variant.model))) is None


def test_a_branch_gets_no_sizes_from_its_sibling():
    branch = "s = Shape<{}>(x) r = ConstantOfShape(s) {} = Neg(r)"
    body = either("", branch.format("end = 2", "u"), branch.format("start = 1", "v"))
    proto = model(body, "(float[2, 3, 4] x, bool k) => (float[a, b] y)")
    infer(graph := Graph(proto, proto.graph))
    assert {scope.values["r"].shape for scope in graph.scopes[1:]} == {(2, 3), (3, 4)}


def test_a_later_rule_knows_the_shapes_of_new_nodes():
    original = model(
        """epsilon = Constant<value = float {1e-5}>() h = Add(x, skip) mean = ReduceMean<axes = [-1]>(h)
        d = Sub(h, mean) squares = Mul(d, d) v = ReduceMean<axes = [-1]>(squares) padded = Add(v, epsilon)
        s = Sqrt(padded) n = Div(d, s) y = Mul(n, scale)""",
        "(float[1, 2, 4] x, float[1, 2, 4] skip, float[1, 1, 4] scale) => (float[1, 2, 4] y)",
    )
    assert operators(fused(original)) == ["Reshape", "SkipLayerNormalization"]


def test_a_model_without_shapes():
    assert operators(fused(model(GELU.replace("(x,", "(u,").replace("half =", "u = custom.Op(x) half =")))) == [
        "Op",
        "Gelu",
    ]


def test_the_layout_of_group_norm():
    original = case("group-norm").model
    assert operators(fused(original)) == ["GroupNorm"]
    assert operators(fused(original, channels_last=True)) == ["Transpose", "GroupNorm", "Transpose"]


def test_an_unknown_target():
    with pytest.raises(ValueError, match="choose from directml, webgpu, cpu, onnx"):
        fuse(model(GELU), "cuda")


@pytest.mark.parametrize(
    ("width", "fused_as"), [("8", ["BiasGelu"]), ("width", ["Add", "Gelu"]), ("?", ["Add", "Gelu"])]
)
def test_a_width_that_the_caller_chooses_may_be_1_and_is_not_taken_from_the_bias(width, fused_as):
    signature = f"(float[2, {width}] x) => (float[2, 8] y) <float[8] bias = {{1, 2, 3, 4, 5, 6, 7, 8}}>"
    before = model("turned = Neg(x) sum = Add(turned, bias) y = com.microsoft.Gelu(sum)", signature)
    assert operators(fuse(before).model) == ["Neg", *fused_as]
