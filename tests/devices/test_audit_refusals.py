"""An input that the interface allows is never dropped in silence."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from fusecheck.verification.audit import session
from fusecheck.verification.audit.audit import audit
from fusecheck.verification.base.errors import BadInput
from fusecheck.verification.judge.finding import Stage
from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from kernel_forms import f
from support import fusecheck, model, reported, runtime

ONE_SAMPLE = model(
    "t = Tanh(x) r = Reshape(t, s) y = Exp(r)", "(float[batch, 8] x) => (float[1, 2, 4] y) <int64[3] s = {1, 2, 4}>"
)


def audited(proto, name="cpu", **options):
    return audit(Model(proto), Request([runtime(name)], **options))


def assert_shown(finding, operator):
    example = finding.counterexample
    assert finding.operators == [operator]
    assert session.run(runtime("cpu"), example.before, example.feeds).failure


def test_tables_of_angles_that_lack_the_batch():
    signature = "(float[batch, 1, 2, 2] x) => (float[batch, 1, 2, 2] y) <float[1, 2, 1] t = {0.6, 0.8}>"
    [finding] = audited(model("n = Neg(x) y = RotaryEmbedding(n, t, t)", signature, 23)).findings
    assert_shown(finding, "RotaryEmbedding")
    assert "x[2, 1, 2, 2]" in finding.message


def test_the_input_that_is_saved_is_the_one_that_fails():
    """The CPU does not reflect more than the size of an axis, although the standard's own example does."""
    padded = model(
        'y = Pad<mode = "reflect">(x, p)', "(float[3, N] x) => (float[3, M] y) <int64[4] p = {0, 2, 0, 0}>", 18
    )
    [finding] = audited(padded, inputs=[("given", {"x": f(3, size)}) for size in (4, 2, 5)]).findings
    assert_shown(finding, "Pad")
    assert finding.counterexample.witness["x"].shape == (3, 2)


def test_a_kernel_that_rejects_the_only_shape_is_a_finding():
    signature = "(float[3, 2] x) => (float[3, 4] y) <int64[4] p = {0, 2, 0, 0}>"
    [finding] = audited(model('y = Pad<mode = "reflect">(x, p)', signature, 18)).findings
    assert_shown(finding, "Pad")


def test_an_open_dimension_that_takes_one_size(any_runtime):
    [finding] = audited(ONE_SAMPLE, any_runtime).findings
    assert_shown(finding, "Reshape")
    assert (finding.stage, "'batch' open, and the model takes only 1" in finding.message) == (Stage.MODEL, True)
    assert audited(ONE_SAMPLE, any_runtime, dims={"batch": 1}).verdict.passed


@pytest.mark.usefixtures("folder")
def test_such_a_finding_replays():
    onnx.save(ONE_SAMPLE, "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", "cpu", "--out", "out", "--repair", "r.onnx")
    assert (status, report["findings"][0]["culprit"], Path("r.onnx").exists()) == (1, "model", False)
    assert fusecheck("replay", report["findings"][0]["reproducer"]) == 1


def test_a_given_input_is_a_finding_for_its_sizes_and_bad_for_its_values():
    report = audited(ONE_SAMPLE, inputs=[("given", {"x": f(size, 8)}) for size in (1, 2)])
    assert ([finding.stage for finding in report.findings], report.feeds) == ([Stage.MODEL], [{"x": [1, 8]}])
    with pytest.raises(BadInput, match="does not fit"):
        lookup = model("y = Gather(t, i)", "(int64[N] i) => (float[N] y) <float[3] t = {1, 2, 3}>")
        audited(lookup, inputs=[("given", {"i": np.int64([7])})])


@pytest.mark.parametrize(
    ("body", "inputs"),
    [("y = Reshape(x, s)", "float[1, N] x"), ("a = Reshape(x, t) y = Add(a, z)", "float[1, N] x, float[1, M] z")],
)
def test_a_condition_that_no_interface_can_state_is_assumed(body, inputs):
    """An even length, and one size under two names."""
    report = audited(model(body, f"({inputs}) => (float[A, B] y) <int64[2] s = {{-1, 2}}, int64[2] t = {{1, -1}}>"))
    assert report.verdict.passed
    assert "ones that the model takes, unlike x[1, " in report.assumptions[0]


def test_a_mask_that_is_too_long_gives_way_to_a_short_one():
    """The CPU takes neither, although the second is valid."""
    signature = "(float[1, 1, 3, 4] q, float[1, 1, S, 4] k, float[3, L] m) => (float[1, 1, 3, 4] y)"
    [finding] = audited(model("y = Attention(q, k, k, m)", signature, 24)).findings
    assert_shown(finding, "Attention")
