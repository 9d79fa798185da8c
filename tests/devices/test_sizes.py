"""Kernels at many sizes, in `audit`, `check` and `certify`."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest

from fusecheck.verification.audit.audit import audit
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_case
from fusecheck.verification.campaign.workers.worker_state import WorkerState
from fusecheck.verification.judge.judge import judge
from fusecheck.verification.judge.request import Budget, Request, Rewrite
from fusecheck.verification.model.model import Model
from fusecheck.verification.reports.audit import headline
from kernel_forms import f
from support import GELU, case, model, reported, runtime

SMALL = Budget(kernel_work=4e6)
OPEN = "(float[2, n] x) => (float[2, n] y)"


class WrongWhenLong:
    """The CPU provider as a device, on which the last element of an operator's long results is off."""

    def __init__(self, operator, beyond):
        self.cpu, self.operator, self.beyond = runtime("cpu"), operator, beyond

    def __getattr__(self, name):
        return getattr(self.cpu, name)

    def isolated(self):
        return self

    def arbiter(self):
        return self.cpu

    def run(self, jobs):
        return [*map(self._spoilt, jobs, self.cpu.run(jobs))]

    def _spoilt(self, job, run):
        names = {node.output[0] for node in job.model.proto.graph.node if node.op_type == self.operator}
        outputs = [{name: y.copy() for name, y in each.items()} for each in run.outputs]
        for y in (each[name] for each in outputs for name in names & each.keys()):
            y.flat[-1] += max(y.shape) > self.beyond
        return replace(run, outputs=outputs)


def audited(proto, device, **options):
    return audit(Model(proto), Request([device], budget=SMALL, **options), advise=False)


def weighted(proto, **weights):
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return proto


def test_an_audit_finds_the_first_size_at_which_a_kernel_is_wrong():
    proto, device = model("a = Tanh(x) b = Neg(a) y = Softmax(b)", OPEN), WrongWhenLong("Softmax", 2048)
    [finding] = audited(proto, device).findings
    assert finding.operators == ["Softmax"] and "It shows with n at 2,100" in finding.message
    assert audited(proto, device, dims={"n": 2048}).verdict.passed


def test_the_sizes_follow_what_the_model_takes():
    """It has a table of 50 positions."""
    body = "n = Shape<start = 1>(x) p = Slice(table, zero, n) y = Add(x, p)"
    report = audited(weighted(model(body, OPEN), table=f(50), zero=np.int64([0])), runtime("cpu"))
    assert report.sessions["cpu"].sizes["n"].ran[-2:] == [32, 45]
    assert headline(report).endswith("Kernels ran with n up to 45.")


def test_a_check_runs_a_new_kernel_at_many_sizes():
    pair = Rewrite(Model(model(GELU, OPEN)), Model(model("y = com.microsoft.Gelu(x)", OPEN)))
    [wrong], [right] = (judge([pair], Request([WrongWhenLong(name, 2048)], budget=SMALL)) for name in ("Gelu", "Erf"))
    assert [finding.kind for finding in wrong.findings] == ["kernel"] and "n at 2,100" in wrong.findings[0].message
    assert right.verdict.passed and 2100 in right.kernel_sizes["cpu"]["n"].ran


def test_a_campaign_keeps_the_size_that_shows_a_fault(monkeypatch):
    state, device = WorkerState(), WrongWhenLong("Gelu", 2048)
    monkeypatch.setattr(state.runtimes, "get", lambda _: device)
    with closing(state):
        result = try_case(state, Settings("builtin", {}, ("cpu",)), case("gelu", dimensions="symbolic"))
    [finding] = result.judgement.findings
    assert max(size for x in finding.counterexample.feeds[-1].values() for size in x.shape) == 2100


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = GridSample(x, grid)", {"grid": np.tanh(f(1, 2, 4, 2))}),
        ('y = Resize(x, "", "", sizes)', {"sizes": np.int64([1, 1, 2, 14])}),
    ],
)
def test_places_that_float32_rounds_are_no_fault(body, weights):
    proto = weighted(model(body, "(float[1, 1, 2, n] x) => (float[1, 1, 2, m] y)"), **weights)
    report = audited(proto, runtime("cpu"), inputs=[("given", {"x": f(1, 1, 2, 7)})])
    assert report.verdict.passed and report.sessions["cpu"].sizes


def test_an_image_is_not_shrunk_to_one_element_for_a_norm(directml):
    proto = model("y = InstanceNormalization(x, g, b)", "(float[1, 2, n] x) => (float[1, 2, n] y)")
    report = audited(weighted(proto, g=f(2), b=f(2)), runtime(directml))
    assert report.verdict.passed and report.sessions[directml].sizes["n"].ran[:2] == [32, 67]


@pytest.mark.usefixtures("folder")
def test_a_long_float16_convtranspose_is_found_and_repaired(webgpu):
    proto = model("y = ConvTranspose<strides = [2]>(x, w)", "(float16[1, 2, n] x) => (float16[1, 1, m] y)")
    onnx.save(weighted(proto, w=np.float16([[[1, 0.5]], [[0, 0]]])), "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", webgpu, "--repair", "r.onnx")
    assert (status, report["repair"]["written"]) == (1, "r.onnx")
    assert "n at 2,100" in report["findings"][0]["message"]
    assert reported("audit", "m.onnx", "--runtime", webgpu, "--own-sizes")[0] == 0
