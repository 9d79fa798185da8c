"""Rewrites on which a weaker path would pass what a stricter one fails, and the thresholds of the whole-model runs."""

import numpy as np
import pytest

from fusecheck.verification.audit import audit
from fusecheck.verification.judge.judge import judge
from fusecheck.verification.judge.request import Request, Rewrite
from fusecheck.verification.model.model import Model
from fusecheck.verification.testing import assert_equivalent, assert_sound
from hidden_faults import either
from rewrite_pairs import having, spelt
from support import GELU, campaign, case, checked, fused, model, runtime


def test_a_campaign_has_probes(folder):
    status, report = campaign("clamps_gelu", "--examples", 0)
    assert (status, {finding["kind"] for finding in report["findings"]}) == (1, {"wrong"})


def test_a_removed_cancellation_is_wrong_for_both_assertions():
    near = case("gelu", near_miss="cancellation")
    after = model("y = com.microsoft.Gelu(x)", "(float[2, 3, 8] x) => (float[2, 3, 8] y)")
    after.graph.node[0].output[0] = after.graph.output[0].name = near.model.graph.output[0].name
    for assertion, original in (assert_sound, near), (assert_equivalent, near.model):
        with pytest.raises(AssertionError, match="wrong"):
            assertion(original, after)


@pytest.mark.parametrize(
    ("plain", "biased"),
    [
        ("LayerNormalization(x, g)", "LayerNormalization(x, g, big)"),
        ("MatMul(x, w)", "Gemm(x, w, big)"),
        ("com.microsoft.SkipLayerNormalization(x, x, g)", "com.microsoft.SkipLayerNormalization(x, x, g, big)"),
    ],
)
def test_a_large_constant_rounds_as_a_bias_too(plain, biased):
    arrays = {"g": np.linspace(1, 2, 8, dtype="f4"), "w": np.tri(8, dtype="f4"), "big": np.full(8, 2**23, "f4")}
    bodies = f"p = {plain} a = Add(p, big) u = Sub(a, big)", f"a = {biased} u = Sub(a, big)", f"u = {plain}"
    signature = "(float[2, 8] x, float z) => (float[2, 8] y)"
    before, *results = (having(either("k = Greater(z, 0.)", each), signature, **arrays) for each in bodies)
    assert [[str(each.kind) for each in checked(before, after).findings] for after in results] == [[], ["wrong"]]


def test_a_cut_does_not_hide_that_a_cast_was_taken_in():
    near = case("rms-norm", near_miss="other-operand", type="float16", sites="chained", power="widened", position=1)
    assert checked(near.model, fused(near.model)).verdict.passed


def test_tensors_of_different_inputs_are_no_cut():
    bodies = "a = Neg(x) p = Exp(a) b = Neg(z) y = Add(p, b)", "c = Mul(x, -1.) d = Mul(c, 1.) p = Exp(d) y = Sub(p, z)"
    before, after = (Model(having(each, "(float[4] x, float[4] z) => (float[4] y)")) for each in bodies)
    same = np.float32([1, 2, 3, 5])
    [judgement] = judge([Rewrite(before, after, [{"x": same, "z": same}])], Request([]))
    assert "b" not in [cut.before for cut in judgement.cuts]


@pytest.mark.parametrize("half", ["", "g = Identity(h)"])
def test_an_unrelated_float16_does_not_excuse_the_sessions_rewrite(half):
    ports = (
        ("float[2, 8] x, float16[2] h", "float[2, 8] y, float16[2] g") if half else ("float[2, 8] x", "float[2, 8] y")
    )
    body = """p = QuantizeLinear(x, a, z) d = DequantizeLinear(p, a, z)
        q = QuantizeLinear(d, b, z) e = DequantizeLinear(q, b, z) y = Neg(e)"""
    signature = "({}) => ({}) <float a = {{0.1}}, float b = {{0.07}}, int8 z = {{0}}>".format(*ports)
    report = audit.audit(Model(model(f"{body} {half}", signature)), Request([runtime("cpu")]))
    assert [finding.stage for finding in report.findings] == ["rewrite"]


class Off:
    """The CPU, but for the outputs of the jobs that `is_affected`, which are scaled."""

    def __init__(self, factor, is_affected):
        self.cpu, self.factor, self.is_affected = runtime("cpu"), factor, is_affected

    def __getattr__(self, name):
        return getattr(self.cpu, name)

    def isolated(self):
        return self

    def run(self, jobs):
        done = self.cpu.run(jobs)
        for job, execution in zip(jobs, done, strict=True):
            if self.is_affected(job):
                execution.outputs = [{name: y * self.factor for name, y in each.items()} for each in execution.outputs]
        return done


def whole_result_is_off_by(factor):
    rewrite = Rewrite(Model(model(GELU)), Model(model("y = com.microsoft.Gelu(x)")))
    return judge([rewrite], Request([Off(factor, lambda job: job.model is rewrite.after)]))[0].verdict.status


def test_a_whole_result_that_is_far_off_is_no_pass_although_its_regions_are_right():
    assert [whole_result_is_off_by(factor) for factor in (1, 1.3)] == ["passed", "not verified"]


def whole_session_is_off_by(ulps):
    whole = Model(spelt("a = Tanh(x) b = Add(a, 2.) y = Sqrt(b)"))
    device = Off(np.float32(1 + ulps * 2.0**-23), lambda job: job.model is whole)
    return audit.audit(whole, Request([device])).verdict.status


def test_a_session_whose_error_no_node_explains_is_no_pass():
    assert [whole_session_is_off_by(ulps) for ulps in (8, 1000)] == ["passed", "not verified"]


def test_a_result_that_was_not_compared_is_no_pass():
    """Nothing changed, so there is no region, and the only output is NaN."""
    nan = spelt("a = Abs(x) s = Sub(-1., a) y = Sqrt(s)")
    assert [str(each) for each in checked(nan, nan).verdict.unverified] == ["nothing was compared"]
