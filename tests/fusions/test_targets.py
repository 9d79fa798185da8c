"""Each target's table of kernels, held against the real runtime."""

import onnx
import pytest

from fusecheck.fusions.targets import KERNELS
from fusecheck.generators.patterns import PATTERNS
from fusecheck.verification.judge.request import Rewrite
from fusecheck.verification.model.model import Model
from support import case, fused, judged, kinds, model, operators

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])


def of_the_site(original, result):
    """Without the projections of attention, and the tables of rotary embedding."""
    around = {*original.may_remain, "Reshape", "Expand"} if PATTERNS[original.pattern].beside else ()
    return [operator for operator in operators(result) if operator not in around]


def measured(original, result, runtime, target=""):
    pair = Rewrite(Model(original.model), Model(result), original.feeds, original.irrationals, target)
    verdict = judged(pair, runtime)
    assert [fault for fault in verdict.findings if not fault.known] == []
    return verdict.measurements[runtime]


@both_types
def test_a_runtime_has_every_kernel_of_its_target(any_runtime, dtype):
    for pattern, kernel in KERNELS[any_runtime].items():
        original = case(pattern, type=dtype)
        result = fused(original.model, any_runtime)
        assert of_the_site(original, result) == [kernel.op_type]
        assert measured(original, result, any_runtime, any_runtime).not_run == ""


@pytest.mark.parametrize("pattern", sorted(KERNELS["directml"].keys() - KERNELS["cpu"].keys()))
def test_the_cpu_target_leaves_out_only_what_the_cpu_lacks(pattern):
    original = case(pattern)
    assert measured(original, fused(original.model), "cpu").not_run.startswith("no kernel for com.microsoft::")
    assert measured(original, fused(original.model, "cpu"), "cpu").not_run == ""


@both_types
@pytest.mark.parametrize("pattern", KERNELS["onnx"])
def test_the_onnx_target_waits_for_each_operators_opset(pattern, dtype):
    kernel = KERNELS["onnx"][pattern]
    assert kernel.op_type not in operators(fused(case(pattern, type=dtype, opset=kernel.since - 1).model, "onnx"))
    original = case(pattern, type=dtype, opset=kernel.since)
    result = fused(original.model, "onnx")
    assert of_the_site(original, result) == [kernel.op_type]
    onnx.checker.check_model(result, full_check=True)
    assert measured(original, result, "cpu", "onnx").not_run == ""


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_onnx_target_adds_no_other_domain(pattern):
    assert [entry.domain for entry in fused(case(pattern, opset=24).model, "onnx").opset_import] == [""]


RMS = """
    squares = Mul(x, x)
    mean = ReduceMean<axes = [-1]>(squares)
    epsilon = Constant<value = float {0.1}>()
    total = Add(mean, epsilon)
    root = Sqrt(total)
    normed = Div(x, root)
    y = Mul(normed, w)
"""
FUNCTIONS = f"""
    <domain: "custom", opset_import: ["" : 17]> Inner (x, w) => (y) {{{RMS}}}
    <domain: "custom", opset_import: ["custom" : 1]> Outer (x, w) => (y) {{y = custom.Inner(x, w)}}
"""


@pytest.mark.parametrize("function", ["", "Inner", "Outer"])
def test_an_overridden_weight_of_another_shape_still_counts_on_directml(directml, function):
    signature = "(float[n, 4] x, float[1, 4] w) => (float[n, 4] y) <float[1, 4] w = {1, 2, 3, 4}>"
    body, functions = (f"y = custom.{function}(x, w)", FUNCTIONS) if function else (RMS, "")
    original = model(body, signature, functions=functions)
    result = fused(original)
    assert "SimplifiedLayerNormalization" in operators(result)
    assert kinds(original, result, directml) == []


@pytest.mark.parametrize(("opset", "is_fused"), [(21, True), (23, False)])
@pytest.mark.parametrize("sizes", ["2, 4, 6", "2, 4, 3, 2"])
def test_an_override_that_counts_only_because_its_node_runs_on_the_cpu_is_kept(directml, opset, is_fused, sizes):
    signature = f"(float[{sizes}] x, float[4] w) => (float[{sizes}] y) <float[4] w = {{1, 2, 3, 4}}>"
    original = model("y = GroupNormalization<num_groups = 2>(x, w, w)", signature, opset)
    result = fused(original)
    assert (kinds(original, result, directml), "GroupNorm" in operators(result)) == ([], is_fused)


@pytest.mark.parametrize("is_stored", [True, False])
def test_a_constant_output_is_read_through_a_copy_on_directml(is_stored):
    stored, made = ("<float[2] c = {1, 2}>", "") if is_stored else ("", "c = Constant<value = float[2] {1, 2}>()")
    original = model(f"{made} t = Identity(x) y = Add(t, c)", f"(float[2] x) => (float[2] y, float[2] c) {stored}")
    result = fused(original)
    assert result.graph.node[-1].input[:] == ["x", "c/copy"]
    assert kinds(original, result) == []
    assert fused(original, "cpu").graph.node[-1].input[:] == ["x", "c"]
