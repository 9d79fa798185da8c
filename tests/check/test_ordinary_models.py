"""Models and inputs as people really save them."""

import base64
import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper

from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.prepare.inputs.from_files import from_files
from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from rewrite_pairs import spelt
from support import GELU, fusecheck, model, operators, reported, runtime, with_weights

pytestmark = pytest.mark.usefixtures("folder")
CPU = "--runtime", "cpu"


def test_a_small_model_with_external_data_is_audited(any_runtime):
    with_weights("in/m.onnx")
    assert fusecheck("audit", "in/m.onnx", "--runtime", any_runtime) == 0


@pytest.mark.parametrize(
    "noise",
    [
        "r = RandomNormal<shape = [2, 8]>()",
        "s = Shape(x) z = ConstantOfShape(s) r = RandomUniformLike(z)",
        "yes = Constant<value = bool {1}>() r = Dropout(x, 0.5, yes)",
    ],
)
def test_noise_is_not_blamed_on_a_kernel(noise):
    onnx.save(spelt(f"{noise} y = Add(x, r)"), "m.onnx")
    status, report = reported("audit", "m.onnx", *CPU)
    assert (status, report["findings"]) == (0, [])


def test_bernoulli_is_blamed_if_a_bare_session_draws_it_the_other_way_round():
    """ONNX's own function for it compares its noise with Greater, and so gives a 1 with the probability 1 − p."""
    proto = spelt("y = Bernoulli(x)", "(float[1000] x) => (float[1000] y)")
    [drawn] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": np.full(1000, 0.1, "f4")})
    findings = audit(Model(proto), Request([runtime("cpu")])).findings
    assert any(finding.cause == "distribution" for finding in findings) == (drawn.mean() > 0.5)


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("bfloat16", "a = Cast<to = 1>(x) t = {}(a) y = Cast<to = 16>(t)"),
        ("float8e4m3fn", "a = Cast<to = 1>(x) t = {}(a) y = Cast<to = 17>(t)"),
        ("float8e5m2", "a = Cast<to = 1>(x) t = {}(a) y = Cast<to = 19>(t)"),
        ("int4", "a = DequantizeLinear(x, 0.5) t = {}(a) y = QuantizeLinear<output_dtype = 22>(t, 0.5)"),
    ],
)
def test_types_that_numpy_lacks_go_in_and_come_out(dtype, body, any_runtime):
    for name in "Neg", "Abs":
        proto = spelt(body.format(name), f"({dtype}[3, 5] x) => ({dtype}[3, 5] y)")
        proto.opset_import[0].version = 21
        onnx.save(proto, f"{name}.onnx")
    status, report = reported("audit", "Neg.onnx", "--runtime", any_runtime)
    assert (status, report["runtimes"][any_runtime]["errors"]) == (0, {"y": 0})
    status, report = reported("check", "Neg.onnx", "Abs.onnx", *CPU, "--out", "out")
    assert status == fusecheck("replay", report["reproducer"]) == 1


def external(name, array, offset, **more):
    tensor = TensorProto(name=name, dims=array.shape, data_type=numpy_helper.from_array(array).data_type)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin", "offset": offset} | more).items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def test_external_tensors_that_are_empty_or_have_no_length():
    nibbles, scale = np.arange(-8, 8).astype(ml_dtypes.int4).reshape(2, 8), np.float32(0.25)
    Path("w.bin").write_bytes(scale.tobytes() + numpy_helper.from_array(nibbles).raw_data)
    proto = model(f"d = DequantizeLinear(q, s) c = Concat<axis = 0>(none, u) x = Add(c, d) {GELU}", opset=21)
    proto.graph.input[0].name = "u"
    stored = external("none", np.zeros((0, 8), "f4"), 0, length=0), external("s", scale, 0), external("q", nibbles, 4)
    proto.graph.initializer.extend(stored)
    Path("m.onnx").write_bytes(proto.SerializeToString())
    assert fusecheck("fuse", "m.onnx", "-o", "f.onnx") == fusecheck("check", "m.onnx", "f.onnx", *CPU) == 0
    copied = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load("f.onnx").graph.initializer}
    assert (copied["q"].tolist(), copied["s"], copied["none"].shape) == (nibbles.tolist(), scale, (0, 8))


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats_go_by_their_suffix(suffix, capsys):
    onnx.save(model(GELU), f"m{suffix}")
    assert fusecheck("fuse", f"m{suffix}", "-o", f"f{suffix}") == 0
    assert operators(onnx.load(f"f{suffix}")) == ["Gelu"]
    assert fusecheck("check", f"m{suffix}", f"f{suffix}", *CPU) == fusecheck("audit", f"f{suffix}", *CPU) == 0
    Path(f"m{suffix}").write_text("{ nonsense")
    assert fusecheck("audit", f"m{suffix}", *CPU) == 2
    assert "format that its suffix names" in capsys.readouterr().err


def test_the_ort_format_is_named(capsys):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "m.ort", 4
    onnxruntime.InferenceSession(model(GELU).SerializeToString(), options)
    assert fusecheck("audit", "m.ort", *CPU) == 2
    assert ".ort format" in capsys.readouterr().err
    onnx.save(model(GELU), "m.onnx")
    assert fusecheck("fuse", "m.onnx", "-o", "f.ort") == 2


def polygraphy_array(array):
    np.save(buffer := io.BytesIO(), array)
    return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}


def test_inputs_from_other_tools(capsys):
    onnx.save(
        spelt("d = DequantizeLinear(q, 0.5) y = Where(m, d, 9.)", "(bool[3] m, int4[3] q) => (float[3] y)", opset=21),
        "a.onnx",
    )
    forms = ["in.npz"], ["in.json"], ["q.pb", "m.pb"]

    def statuses(m, q):
        arrays = {"m": np.array(m), "q": np.int8(q)}
        np.savez("in.npz", **arrays)
        Path("in.json").write_text(json.dumps([{name: polygraphy_array(a) for name, a in arrays.items()}]))
        for name, array in arrays.items():
            onnx.save_tensor(numpy_helper.from_array(array, name), f"{name}.pb")
        return {fusecheck("check", "a.onnx", "a.onnx", *CPU, *(f"--inputs={f}" for f in form)) for form in forms}

    assert statuses([1, 0, 1], [1, -2, 7]) == {0}
    for form in forms:
        [(_, feed)] = from_files([*map(Path, form)], Model(onnx.load("a.onnx")), {})
        assert (feed["m"].tolist(), feed["q"].astype(int).tolist()) == ([True, False, True], [1, -2, 7])
    assert statuses([1, 2, 1], [1, 2, 7]) == statuses([1, 1, 1], [1, 2, 8]) == {2}
    assert "beyond the range of int4" in capsys.readouterr().err
