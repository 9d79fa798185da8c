import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.finding import Stage
from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.directml.wine import Wine
from kernel_forms import FORMS, SILENTLY_WRONG, f, node
from rewrite_pairs import IMAGE, POOL, spelt
from support import GELU, ROOT, fusecheck, model, reported, runtime


def audited(proto, name, *feeds):
    return audit(Model(proto), Request([runtime(name)], inputs=[("given", feed) for feed in feeds]).at_own_sizes())


def blamed(report):
    return [(finding.stage, finding.operators) for finding in report.findings]


def test_a_clean_model_passes(any_runtime):
    report = audited(onnx.load(ROOT / "examples" / "unet_block.onnx"), any_runtime)
    assert (blamed(report), report.unverified, report.verdict.passed) == ([], [], True)
    assert 0.05 < max(node.ratio for node in report.sessions[any_runtime].nodes) <= 1


@pytest.mark.parametrize("form", SILENTLY_WRONG)
def test_a_kernel_that_is_silently_wrong(form, directml):
    single, feed = FORMS[form]
    report = audited(single.proto, directml, feed)
    assert blamed(report) == [(Stage.KERNEL, [single.proto.graph.node[0].op_type])]
    assert "known fault" in report.findings[0].message


def test_a_kernel_that_overflows_on_the_way(directml):
    x = (400 * f(2, 4, 16)).astype("f2")
    single, feed = node(".SkipSimplifiedLayerNormalization", x, 0 * x, np.ones(16, "f2"))
    assert blamed(audited(single.proto, directml, feed)) == [(Stage.KERNEL, ["SkipSimplifiedLayerNormalization"])]


def test_a_kernel_that_the_session_brings_in_is_blamed_with_a_remedy(directml):
    cubic = "p = Pow(a, 3.) c = Mul(p, 0.044715) s = Add(a, c) u = Mul(s, 0.7978846) t = Tanh(u) g = Add(t, 1.)"
    report = audited(spelt(f"a = Neg(x) h = Mul(a, 0.5) {cubic} m = Mul(h, g) y = Mul(m, 10.)"), directml)
    [finding] = report.findings
    assert (finding.stage, finding.operators) == (Stage.KERNEL, ["FastGelu"])
    assert 1e-3 < finding.effect["y"] < 5e-3 and "FastGeluFusion" in finding.remedy


def test_a_rewrite_of_the_session_is_blamed(directml):
    report = audited(spelt(f"n = Neg(x) p = Pad(n, [0, 0, 1, 1, 0, 0, 1, 1]) y = {POOL}>(p)", IMAGE), directml)
    assert blamed(report) == [(Stage.REWRITE, ["MaxPool", "Pad"])]
    assert "Pad_Fusion" in report.findings[0].remedy


def test_what_only_the_compiled_graph_gets_wrong(directml):
    """It keeps the stored value of an initializer that the application overrides."""
    proto = model(
        "a = Tanh(x) b = Exp(a) c = Add(b, w) d = Neg(c) y = Abs(d)",
        "(float[4] x, float[4] w = {1, 2, 3, 4}) => (float[4] y)",
    )
    report = audited(proto, directml, {"x": f(4), "w": f(4)})
    assert blamed(report) == [(Stage.COMPILED, ["Add"])]
    assert "disable_graph_fusion" in report.findings[0].remedy


def test_a_model_that_does_not_load_is_narrowed(directml):
    signature = "(float[1, 1, 4, 4] x, float[1, 1, 1, 1] w) => (float[1, 1, 4, 4] c, float[1, 1, 4, 4] y)"
    report = audited(model("a = Neg(x) c = Conv(a, w) r = Relu(c) y = Exp(r)", signature), directml)
    assert blamed(report) == [(Stage.REWRITE, ["Conv", "Relu"])]
    assert report.findings[0].failure and report.findings[0].remedy


def test_a_node_that_fails_costs_only_itself(directml):
    report = audited(spelt("a = Tanh(x) r = Reshape<allowzero = 1>(a, [-1, 8]) y = Exp(r)"), directml)
    assert blamed(report) == [(Stage.KERNEL, ["Reshape"])]
    assert "fusecheck fuse" in report.findings[0].remedy
    assert [node.ratio is None for node in report.sessions[directml].nodes] == [False, True, False]


def test_a_node_that_nothing_reads(directml):
    report = audited(model("a = Softmax(x) t = Tanh(x) y = Exp(t)"), directml)
    assert blamed(report) == [(Stage.COMPILED, ["Softmax"])]


def test_nodes_that_fall_back_are_listed(directml):
    report = audited(model("t = Relu(x) y = Det(t)", "(float[3, 3] x) => (float y)"), directml)
    assert (report.verdict.passed, [name.split()[0] for name in report.sessions[directml].on_cpu]) == (True, ["Det"])


@pytest.mark.usefixtures("folder")
def test_exit_statuses(capsys):
    onnx.save(model(GELU), "clean.onnx")
    onnx.save(spelt("e = Exp(x) s = Add(e, 1.) y = Div(e, s)"), "overflowing.onnx")
    np.save("large.npy", np.linspace(0, 200, 16).reshape(2, 8))
    Path("cut.onnx").write_bytes(Path("clean.onnx").read_bytes()[:99])
    runs = ["clean.onnx"], ["overflowing.onnx", "--inputs", "large.npy"], ["cut.onnx"]
    assert [fusecheck("audit", *run, "--runtime", "cpu") for run in runs] == [0, 4, 2]
    assert fusecheck("audit", "clean.onnx", "--runtime", "CANNExecutionProvider") == 3
    assert "overflows its own types" in capsys.readouterr().out


@pytest.mark.usefixtures("folder")
def test_a_finding_has_a_reproducer_and_a_page(directml):
    onnx.save(model("a = Neg(x) g = com.microsoft.FastGelu(a) y = Neg(g)"), "m.onnx")
    status, report = reported("audit", "m.onnx", "--out", "out", "--html", "page.html")
    [finding] = report["findings"]
    assert (status, report["passed"], finding["operators"], finding["nodes"]) == (
        1,
        False,
        ["FastGelu"],
        ["FastGelu 'g'"],
    )
    assert Path("page.html").read_text(encoding="utf-8").count("<circle") == 3
    saved = Path(finding["reproducer"])
    assert fusecheck("replay", saved) == 1
    python, environment = ([sys.executable], {}) if sys.platform == "win32" else (Wine().python(), Wine().environment())
    script = subprocess.run(
        [*python, saved / "reproduce.py"], env=os.environ | environment, input=b"", capture_output=True
    )
    assert (script.returncode, b"FAULT: g differs" in script.stderr) == (1, True)


def test_an_activation_that_directml_takes_into_a_convolution_is_judged(directml):
    signature = "(float[1, 1, 4] x) => (float[1, 1, 3] y) <float[1, 1, 2] w = {1, -2}>"
    report = audited(model("c = Conv(x, w) y = LeakyRelu(c)", signature), directml)
    assert report.verdict.passed and [node.operator for node in report.sessions[directml].nodes] == ["DmlFusedConv"]


def test_a_node_that_brings_down_the_runtime_is_a_finding(directml):
    signature = "(float[2, 1, 3, 4, 5] q) => (float[2, 1, 3, 4, 4] y)"
    report = audited(model('s = Einsum<equation = "abcik,abcjk->abcij">(q, q) y = Softmax(s)', signature), directml)
    assert (blamed(report), report.unverified) == ([(Stage.KERNEL, ["Einsum"])], [])


def test_a_kernel_that_hides_a_nan_is_named(directml):
    proto = model("l = Log(x) y = ReduceMax<axes = [1]>(l)", "(float[8, 4] x) => (float[8, 1] y)")
    assert blamed(audited(proto, directml)) == [(Stage.KERNEL, ["ReduceMax"])]


@pytest.mark.usefixtures("folder")
def test_the_accuracy_level_of_a_session_is_named_and_can_be_allowed():
    body = "w = DequantizeLinear<axis = 0, block_size = 32>(q, s) y = MatMul(x, w)"
    proto = model(body, "(float[2, 64] x) => (float[2, 16] y)", opset=21)
    weights = np.random.default_rng(0).integers(-8, 8, 64 * 16)
    proto.graph.initializer.append(onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [64, 16], weights))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2, 16), 0.0625, "f4"), "s"))
    onnx.save(proto, "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", "cpu")
    if not status:
        pytest.skip("this processor's kernel ignores the level")
    [finding] = report["findings"]
    assert "accuracy_level=4" in finding["message"] and "qdq_matmulnbits_accuracy_level" in finding["remedy"]
    assert finding["moves"]["y"] == pytest.approx(report["runtimes"]["cpu"]["errors"]["y"], 0.02)
    assert fusecheck("audit", "m.onnx", "--runtime", "cpu", "--allow-lossy") == 0


def test_a_pass_names_the_rounding_that_the_model_amplifies(directml):
    signature = "(float16[64] x) => (float16[64] y) <float k = {100}>"
    proto = model("t = Tanh(x) w = Cast<to = 1>(t) m = Mul(w, k) s = Sin(m) y = Cast<to = 10>(s)", signature)
    report = audited(proto, directml)
    assert report.verdict.passed and "Tanh 't' is off by" in report.sessions[directml].lawful
