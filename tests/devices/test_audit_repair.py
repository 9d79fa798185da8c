"""`audit --repair`. A repaired model is held against the CPU's unoptimized run of the original, in a bare session."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from fusecheck.generators.operators import built
from fusecheck.verification.audit import session
from fusecheck.verification.kernels.trial import vetted
from fusecheck.verification.model.model import Model
from kernel_forms import FORMS, f, node
from rewrite_pairs import IMAGE, POOL, spelt
from support import DANGLING, GELU, fusecheck, made_up, model, operators, reported, runtime

pytestmark = pytest.mark.usefixtures("folder")
PADDED_POOL = spelt(f"n = Neg(x) p = Pad(n, [0, 0, 1, 1, 0, 0, 1, 1]) y = {POOL}>(p)", IMAGE)
GATE = "a, b = Split<axis = 1>(x) s = Sigmoid(b) y = Mul(a, s)"
ON_DIRECTML = {
    "FastGelu": (model("a = Neg(x) y = com.microsoft.FastGelu(a)"), None),
    "allowzero": (spelt("y = Reshape<allowzero = 1>(x, [-1, 8])"), None),
    "padded pool": (PADDED_POOL, None),
    "dead node": (model("a = Softmax(x) t = Tanh(x) y = Exp(t)"), None),
    "gate": (model(GATE, "(float[1, 8, 6] x) => (float[1, 4, 6] y)"), None),
    "overridden": (
        model("a = Tanh(x) y = Add(a, w)", "(float[4] x, float[4] w = {1, 2, 3, 4}) => (float[4] y)"),
        {"x": f(4), "w": f(4)},
    ),
    "overhang": node(
        "AveragePool",
        f(1, 2, 9),
        kernel_shape=[7],
        strides=[3],
        pads=[3, 3],
        ceil_mode=1,
        count_include_pad=1,
        version=19,
    ),
    **{
        form: FORMS[form]
        for form in ("multi-head, causal", "grouped, window", "skip rms norm, bias", "4 bits, float zero points")
    },
}
ON_WEBGPU = {
    "large mean": node("LayerNormalization", 1000 + f(2, 64), np.ones(64, "f4"), stored=[1]),
    "long sum": node("ReduceMean", (10 + f(2, 8192)).astype("f2"), axes=[1], version=17),
    "softcap": FORMS["grouped, softcap"],
}


def assert_repaired(name, original, feed=None):
    original = original if isinstance(original, Model) else Model(original)
    original.proto.metadata_props.add(key="author", value="kept")
    onnx.save(original.proto, "m.onnx")
    np.savez("in.npz", **(feed := feed or made_up(original.proto)[0]))
    status, report = reported("audit", "m.onnx", "--runtime", name, "--inputs", "in.npz", "--repair", "r.onnx")
    assert (status, report["repair"]["written"], report["repair"]["obstacle"]) == (1, "r.onnx", "")
    repaired = onnx.load("r.onnx")
    for part in "input", "output":
        assert getattr(repaired.graph, part) == getattr(original.proto.graph, part)
    assert repaired.metadata_props == original.proto.metadata_props
    [right] = session.run(runtime("cpu"), original, [feed], optimizing=None).outputs
    [found] = session.run(runtime(name), Model(repaired), [feed]).outputs
    for output, truth in right.items():
        ulps = np.finfo(truth.dtype).eps * (4 if truth.dtype == np.float16 else 1000)
        np.testing.assert_allclose(found[output], truth, 0, ulps * np.abs(truth).max())
    return report


@pytest.mark.parametrize("fault", ON_DIRECTML)
def test_a_fault_of_directml_is_repaired(fault, directml):
    assert_repaired(directml, *ON_DIRECTML[fault])


@pytest.mark.parametrize("fault", ON_WEBGPU)
def test_a_fault_of_webgpu_is_repaired(fault, webgpu):
    [finding] = assert_repaired(webgpu, *ON_WEBGPU[fault])["findings"]
    assert (finding["culprit"], finding["operators"]) == ("kernel", operators(ON_WEBGPU[fault][0].proto))


def test_an_operator_that_is_linear_in_its_data_stays_on_the_device(directml):
    crop = vetted(built("Resize", {"coordinate_transformation_mode": "tf_crop_and_resize"}), runtime("cpu"))
    repair = assert_repaired(directml, crop.model, crop.feed)["repair"]
    assert ([change["how"] for change in repair["respelt"]], repair["on_cpu"]) == (["weighted-sums"], {directml: []})


@pytest.mark.parametrize("device", ["directml", "webgpu"])
def test_a_node_that_no_spelling_mends_is_left_to_the_cpu_alone(device, request, capsys):
    cell = "LSTM<hidden_size = 2, clip = 0.5>" if device == "webgpu" else "RNN<hidden_size = 2, clip = 0.5>"
    steps, rows, peepholes = (3, 8, ', "", "", "", "", p') if device == "webgpu" else ("T", 2, "")
    weights = f"float[1, {rows}, 4] w, float[1, {rows}, 2] r, float[1, 6] p"
    signature = f"(float[{steps}, 1, 4] x, {weights}) => (float[{steps}, 1, 1, 2] y)"
    original = model(f"a = Tanh(x) h = {cell}(a, w, r{peepholes}) y = Exp(h)", signature)
    repair = assert_repaired(name := request.getfixturevalue(device), original)["repair"]
    on_cpu = {each.partition(" ")[0] for each in repair["on_cpu"][name]}
    assert [change["how"] for change in repair["respelt"]] == ["on-cpu"]
    assert on_cpu & {"Tanh", "RNN", "LSTM", "Exp"} == {cell.partition("<")[0]}
    assert "left to the CPU" in capsys.readouterr().out


def test_a_rewrite_of_the_session_is_kept_from_happening():
    report = assert_repaired("cpu", DANGLING)
    assert "disabled_optimizers=['DivMulFusion']" in report["findings"][0]["remedy"]


def test_a_clean_model_is_not_written(capsys):
    onnx.save(model(GELU), "m.onnx")
    assert fusecheck("audit", "m.onnx", "--runtime", "cpu", "--repair", "r.onnx") == 0
    assert "nothing to repair" in capsys.readouterr().out
    assert not Path("r.onnx").exists()


def test_nothing_is_written_where_no_spelling_is_right(monkeypatch):
    monkeypatch.setattr("fusecheck.verification.repair.respelling._Bench.cure", lambda *_: [])
    onnx.save(DANGLING, "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", "cpu", "--repair", "r.onnx")
    assert (status, report["repair"]["written"], Path("r.onnx").exists()) == (1, None, False)
    assert "no spelling" in report["repair"]["obstacle"]


def test_a_fault_that_no_node_explains_is_said_to_have_none(directml, capsys):
    onnx.save(model("y = Mul(x, s)", "(float[2] x) => (float[2] y, float[2] s) <float[2] s = {1, 2}>"), "m.onnx")
    assert fusecheck("audit", "m.onnx", "--runtime", directml, "--repair", "r.onnx") == 1
    printed = capsys.readouterr().out
    assert "no node explains its fault on directml" in printed
    assert "Nodes:" not in printed
