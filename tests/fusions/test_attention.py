"""What the transformer fusions emit, beyond being right."""

import numpy as np
import onnx
import pytest

from fusecheck.fusions import fuse
from fusecheck.fusions.driver import fuse_in_place
from fusecheck.fusions.targets import Target
from fusecheck.generators.patterns.attention import FORMS
from fusecheck.generators.patterns.masks import MASKS
from fusecheck.verification.judge.fuse_sites import SiteChecks
from fusecheck.verification.judge.prepare.inputs.roles import uses_of
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.runtime import Job
from rewrite_pairs import spelt
from support import case, checked, fusecheck, fused, kinds, made_up, model, operators, runtime


def only(proto, op_type):
    [node] = [node for node in proto.graph.node if node.op_type == op_type]
    return node


@pytest.mark.parametrize("form", FORMS)
def test_no_move_of_the_heads_is_left(form):
    result = fused(case("attention", form=form, dimensions="symbolic", reshape_target="computed").model)
    assert operators(result) == ["MatMul", "Split", "MultiHeadAttention"]


@pytest.mark.parametrize("form", ["eager", "standard"])
@pytest.mark.parametrize("mask", MASKS[1:])
def test_every_mask_becomes_one_bias_and_nothing_else(mask, form):
    original = case("attention", form=form, mask=mask, position_bias="yes", dimensions="symbolic")
    node = only(result := fused(original.model), "MultiHeadAttention")
    assert [bool(name) for name in node.input[4:]] == [False, True]
    assert {attribute.name for attribute in node.attribute} == {"num_heads", "scale"}
    assert kinds(original.model, result, "cpu", feeds=original.feeds) == []


@pytest.mark.parametrize("form", ["dynamo", "standard"])
def test_the_kernel_appends_to_the_past(form):
    original = case("attention", form=form, cache="past", dimensions="symbolic").model
    assert list(only(fused(original), "MultiHeadAttention").output[1:]) == [
        output.name for output in original.graph.output[-2:]
    ]


@pytest.mark.parametrize("held", [np.nan, np.inf, -3e38])
@pytest.mark.parametrize("mask_heads", [1, 2])
@pytest.mark.parametrize("hiding", ["Where(m, s, -3.e38)", "Where(n, -1.e30, s)"])
def test_a_key_that_no_query_sees_may_hold_anything(held, mask_heads, hiding, any_runtime):
    """Such as an unused slot of the cache, which must also come back as it was."""
    heads, cache = "float[1, 2, 3, 8]", "float[1, 2, 6, 8]"
    inputs = f"{heads} q, {heads} k, {heads} v, {heads} pk, {heads} pv, bool[1, {mask_heads}, 3, 6] m"
    original = spelt(
        "ks = Concat<axis = 2>(pk, k) vs = Concat<axis = 2>(pv, v) t = Transpose<perm = [0, 1, 3, 2]>(ks) "
        f"a = MatMul(q, t) s = Mul(a, 0.35) n = Not(m) h = {hiding} p = Softmax(h) y = MatMul(p, vs)".replace(
            "n = Not(m)", "n = Not(m)" if "(n" in hiding else ""
        ),
        f"({inputs}) => ({heads} y, {cache} ks, {cache} vs)",
    )
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal((1, 2, 3, 8), np.float32) for name in ("q", "k", "v", "pk", "pv")}
    feed["m"] = np.tile(np.tri(3, 6, 3, bool), (1, mask_heads, 1, 1))
    feed["m"][:, -1, :, 1], feed["pk"][:, -1, 1] = False, held
    result = fuse(original, any_runtime).model
    assert "MultiHeadAttention" in operators(result)
    device = runtime(any_runtime)
    old, new = device.run([Job(Model(proto), [feed], device.modes[-1]) for proto in (original, result)])
    assert np.isfinite(old.outputs[0]["y"]).all()
    for name, expected in old.outputs[0].items():
        np.testing.assert_allclose(new.outputs[0][name], expected, atol=2e-6)


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("guard", ["no", "yes"])
def test_check_finds_no_input_on_which_an_empty_row_or_a_nan_differs(target, guard):
    original = case("attention", opset=23, mask="boolean", nan_guard=guard, projections="cross").model
    assert "Softmax" not in operators(result := fused(original, target))
    assert checked(original, result).verdict.passed


@pytest.mark.parametrize(
    ("pattern", "pins"),
    [
        *(("attention", {"form": form, "mask": "causal-and-padding", "cache": "past"}) for form in FORMS),
        ("attention", {"dimensions": "unknown", "mask": "additive", "projections": "cross"}),
        *(("rotary", {"form": form, "extent": "partial"}) for form in ("rotate-half", "every-other", "standard")),
        ("rotary", {"angles": "looked-up", "positions": "shared"}),
        ("skip-rms-norm", {"sum": "read-before", "skip": "one-sample"}),
    ],
)
def test_each_site_can_be_cut_out_and_checked(pattern, pins):
    checks = SiteChecks([], "directml", pytest.fail)
    proto = case(pattern, **{"dimensions": "symbolic"} | pins).model
    result = fuse_in_place(proto, Target("directml", False, False), verify=checks)
    assert pattern in [fusion.pattern for fusion in result.fused], result.refused
    assert checks.verified["float64"] and not checks.findings


def test_a_long_site_is_checked_on_few_tokens():
    signature = (
        "(float[2, 4096, 16] x) => (float[2, 4096, 16] y) <int64[4] a = {2, 4096, 2, 8}, int64[3] b = {2, 4096, 16}>"
    )
    body = """h = Reshape(x, a) q = Transpose<perm = [0, 2, 1, 3]>(h) k = Transpose<perm = [0, 2, 3, 1]>(h)
        s = MatMul(q, k) p = Softmax(s) o = MatMul(p, q) t = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(t, b)"""
    checks, sizes = SiteChecks([], "cpu", pytest.fail), []

    def verify(pattern, cut_out):
        sizes.extend(array.size for feed in made_up(cut_out({})[0]) for array in feed.values())
        return checks(pattern, cut_out)

    result = fuse_in_place(model(body, signature), Target("cpu", False, False), verify=verify)
    assert operators(result.model) == ["MultiHeadAttention"]
    assert 0 < max(sizes) < 1000


@pytest.mark.parametrize(
    ("pattern", "near_miss", "guard"),
    [
        ("attention", "softmax-axis", "softmax-over-keys"),
        ("attention", "soft-fill", "fill-absorbs"),
        ("attention", "capped", "plain-attention"),
        ("rotary", "unpaired-angles", "pairs-share-angle"),
    ],
)
def test_a_refusal_names_its_guard(pattern, near_miss, guard):
    assert [refusal.guard for refusal in fuse(case(pattern, near_miss=near_miss).model).refused] == [guard]


@pytest.mark.parametrize(("norm", "opset"), [("LayerNormalization", 17), ("RMSNormalization", 23)])
def test_a_sum_that_is_read_again_comes_from_the_fused_operator(norm, opset, any_runtime):
    branch = "a () => (float[2, 3, 4] p) { p = Neg(total) }"
    original = model(
        f"total = Add(x, skip) early = If<then_branch = {branch}, else_branch = {branch}>(c) late = Abs(early) "
        f"n = {norm}(total, g) y = Add(late, n)",
        "(float[2, 3, 4] x, float[3, 4] skip, float[4] g, bool c) => (float[2, 3, 4] y)",
        opset,
    )
    result = fused(original, any_runtime)
    [skip] = [node for node in result.graph.node if node.op_type.startswith("Skip")]
    assert (skip.output[3], operators(result)[:2]) == ("total", ["Shape", "Expand"])
    assert kinds(original, result, any_runtime) == []


def test_a_position_table_that_is_cut_to_length_does_not_hide_the_batch():
    """BERT's embeddings do this, and every later residual then seemed to have other sizes than its skip."""
    original = model(
        """length = Shape<start = 1, end = 2>(x) places = Slice(table, zero, length, one) e = Add(x, places)
        h = Mul(e, mask) total = Add(h, e) y = LayerNormalization(total, g)""",
        "(float[b, s, 4] x, float[1, 9, 4] table, float[b, s, 1] mask, float[4] g) => (float[b, s, 4] y) "
        "<int64[1] zero = {0}, int64[1] one = {1}>",
    )
    assert operators(fused(original))[-2:] == ["Mul", "SkipLayerNormalization"]


def test_a_site_like_the_last_but_for_one_constant_is_not_taken_for_it():
    original = case("gelu", sites="chained", near_miss="constant-off", off_by=0.0001).model
    assert operators(fused(original)).count("Gelu") == 1


def test_a_scale_that_is_the_product_of_two_rounded_roots_is_no_fault():
    original = model(
        """h = Reshape(x, apart) q = Transpose<perm = [0, 2, 1, 3]>(h) k = Transpose<perm = [0, 2, 3, 1]>(h)
        a = Mul(q, root) b = Mul(k, root) s = MatMul(a, b) p = Softmax(s) y = MatMul(p, q)""",
        "(float[1, 200, 8] x) => (float[1, 2, 200, 4] y) <int64[4] apart = {0, 0, 2, 4}, float root = {0.70710677}>",
    )
    result = fused(original, "cpu")
    assert only(result, "MultiHeadAttention").attribute[1].f < 0.5
    assert checked(original, result).verdict.passed


@pytest.mark.parametrize(
    ("pattern", "pins"),
    [
        ("attention", {"type": "float16", "form": "torchscript", "key_heads": "broadcast", "softmax_type": "float32"}),
        ("group-norm", {"near_miss": "empty-input", "rank": 5, "form": "standard"}),
    ],
)
def test_a_rounded_constant_scale_and_an_empty_batch_of_volumes(pattern, pins):
    original = case(pattern, **pins)
    assert kinds(original.model, fused(original.model), feeds=original.feeds) == []


@pytest.mark.parametrize("target", ["cpu", "onnx"])
@pytest.mark.parametrize("cache", ["none", "past"])
def test_a_nan_among_the_values_is_not_cleared_with_those_of_the_weights(target, cache):
    original = case("attention", type="float16", nan_guard="yes", key_heads="grouped", cache=cache, opset=23)
    feed = {name: array.copy() for name, array in original.feeds[0].items()}
    feed[list(feed)[-1]].flat[0] = np.nan
    assert kinds(original.model, result := fused(original.model, target), feeds=[feed]) == []
    assert "Softmax" not in operators(result)


def test_an_override_that_counts_on_the_cpu_is_not_moved_to_a_node_that_ignores_it():
    original = case("skip-rms-norm", form="standard", near_miss="overridable").model
    assert [refusal.guard for refusal in fuse(original).refused] == ["override-counts"]
    assert operators(fused(original, "cpu")) == ["SkipSimplifiedLayerNormalization"]


def test_a_product_of_sizes_that_the_exporter_has_named_is_still_a_product():
    original = case("attention", form="merged-heads", dimensions="symbolic", value_info="present").model
    for entry in original.graph.value_info:
        if not (first := next(iter(entry.type.tensor_type.shape.dim), None)) or first.WhichOneof("value"):
            continue
        first.dim_param = "2*batch"
    assert "MultiHeadAttention" in operators(fused(original))


def test_the_scale_of_keys_that_all_heads_share_is_taken_in_too():
    assert "Mul" not in operators(fused(case("attention", key_heads="broadcast", scale="on-keys").model))


def test_no_node_is_kept_for_its_shape_alone():
    original = case("attention", scale="on-both", mask="additive", dimensions="symbolic", cache="past").model
    assert {"Mul", "Transpose"}.isdisjoint(operators(fused(original)))


def test_a_site_is_not_given_a_hidden_row_that_its_model_never_makes(folder):
    guarded = model(
        """b = Where(m, zero, low) s = MatMul(q, k) a = Add(s, b) p = Softmax(a)
        n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)""",
        """(float[1, 2, 3, 8] q, float[1, 2, 8, 5] k, float[1, 2, 5, 8] v, bool[1, 1, 3, 5] m) => (float[1, 2, 3, 8] y)
        <float zero = {0}, float low = {-3.4028235e38}>""",
    )
    onnx.save(guarded, "guarded.onnx")
    assert fusecheck("fuse", "guarded.onnx", "-o", "fused.onnx", "--target", "cpu") == 0
    assert "Softmax" not in Model(onnx.load("fused.onnx")).operators


@pytest.mark.parametrize(
    "pins",
    [
        {"type": "float16", "precision": "widened", "mask": "causal"},
        {"type": "float16", "precision": "widened", "mask": "causal", "sites": "chained"},
    ],
)
def test_a_cast_to_float16_elsewhere_keeps_no_guarded_site_from_fusing(pins):
    assert "Softmax" not in operators(fused(case("attention", nan_guard="yes", **pins).model))


def test_names_that_two_branches_share_do_not_make_an_input_expect_nan():
    pins = {"scope": "if", "branch_names": "reused", "projections": "cross", "constants": "mixed", "nan_guard": "yes"}
    assert not any(use.special for use in uses_of(Model(case("attention", **pins).model)).values())
