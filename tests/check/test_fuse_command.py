import pickle
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fusecheck.fusions.ir import constant_folding
from fusecheck.fusions.rewrite.rule import Replacement
from support import GELU, ROOT, case, fusecheck, model, operators, reported, with_weights

EXPORT = ROOT / "examples" / "unet_block.onnx"
pytestmark = pytest.mark.usefixtures("folder")


def test_a_real_export_is_fused_once_and_for_all(any_runtime):
    status, report = reported("fuse", EXPORT, "-o", "fused.onnx", "--target", any_runtime)
    sites = Counter((site["operator"], site["attributes"].get("activation")) for site in report["fused"])
    expected = (2, 11, 2) if any_runtime == "directml" else (0, 0, 0)
    assert (status, sites["BiasSplitGelu", None], sites["GroupNorm", 1], sites["GroupNorm", 0]) == (0, *expected)
    assert reported("fuse", "fused.onnx", "-o", "again.onnx", "--target", any_runtime)[1]["fused"] == []
    assert Path("again.onnx").read_bytes() == Path("fused.onnx").read_bytes()
    status, report = reported("check", EXPORT, "fused.onnx", "--runtime", any_runtime)
    assert (status, report["passed"], report["runtimes"][any_runtime]["executed"]) == (0, True, True)


def test_a_site_whose_sizes_depend_on_each_other_gets_those_of_its_model():
    """In this export of one Qwen3 layer, with random weights, the mask's length has a name of its own."""
    status, report = reported("fuse", Path(__file__).with_name("qwen3.onnx"), "-o", "fused.onnx")
    assert (status, [site["pattern"] for site in report["fused"]].count("attention")) == (0, 1)
    assert "verification" not in [site["guard"] for site in report["refused"]]


def test_it_says_why_a_site_is_left_alone(capsys):
    onnx.save(case("fast-gelu").model, "in.onnx")
    assert fusecheck("fuse", "in.onnx", "-o", "out.onnx") == 0
    assert "computes the erf form" in capsys.readouterr().out


def test_a_site_that_fails_its_check_stays_as_it_was(monkeypatch):
    emit = Replacement.op
    monkeypatch.setattr(Replacement, "op", lambda new, _, *operands, **more: emit(new, "FastGelu", *operands, **more))
    onnx.save(model(GELU), "in.onnx")
    status, report = reported("fuse", "in.onnx", "-o", "out.onnx")
    assert (status, [finding["kind"] for finding in report["findings"]]) == (1, ["wrong"])
    assert onnx.load("out.onnx") == model(GELU)


def test_a_cascade_whose_first_cast_has_another_reader():
    signature = "(float16[4] x) => (double[4] y, float[4] w)"
    onnx.save(model("w = Cast<to = 1>(x) y = Cast<to = 11>(w)", signature), "in.onnx")
    status, report = reported("fuse", "in.onnx", "-o", "out.onnx")
    assert (status, len(report["fused"])) == (0, 1)


@pytest.mark.parametrize("output", ["in/fused.onnx", "elsewhere/deeper/fused.onnx", "in/model.onnx"])
def test_external_data_follows_the_model(output):
    with_weights("in/model.onnx")
    weights = numpy_helper.to_array(onnx.load("in/model.onnx").graph.initializer[0])
    assert fusecheck("fuse", "in/model.onnx", "-o", output) == 0
    result = onnx.load(output)
    assert operators(result) == ["MatMul", "Gelu"]
    assert np.array_equal(numpy_helper.to_array(result.graph.initializer[0]), weights)


def checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


def missing_weights(path):
    with_weights(path)
    Path("weights.bin").unlink()


def escaping_weights(path):
    with_weights(path)
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../weights.bin"
    path.write_bytes(proto.SerializeToString())


def too_deep(path):
    graph = model("y = Relu(x)").graph
    for _ in range(25):
        graph = helper.make_graph([helper.make_node("If", ["x"], ["y"], then_branch=graph)], "g", [], graph.output)
    onnx.save(helper.make_model(graph), path)


BAD_MODELS = {
    "it is empty": lambda path: path.touch(),
    "truncated": lambda path: path.write_bytes(EXPORT.read_bytes()[:5000]),
    "Git LFS pointer": lambda path: path.write_bytes(b"version https://git-lfs.github.com/spec/v1\nsize 9\n"),
    "PyTorch checkpoint": checkpoint,
    "which is missing": missing_weights,
    "outside its folder": escaping_weights,
    "has a cycle": lambda path: onnx.save(model("t = Add(x, y) y = Neg(t)"), path),
    "has opset 99": lambda path: onnx.save(model(GELU, opset=99), path),
    "24 nested subgraphs": too_deep,
    "cannot read": lambda path: None,
}


@pytest.mark.parametrize("cause", BAD_MODELS)
@pytest.mark.parametrize(
    "command", [("fuse", "bad.onnx", "-o", "out.onnx"), ("check", "bad.onnx", EXPORT)], ids=["fuse", "check"]
)
def test_a_bad_model_gets_one_message_and_costs_nothing(cause, command, capsys):
    BAD_MODELS[cause](Path("bad.onnx"))
    Path("out.onnx").write_bytes(b"earlier")
    assert fusecheck(*command) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert "bad.onnx" in message
    assert cause in message
    assert Path("out.onnx").read_bytes() == b"earlier"


@pytest.mark.parametrize("output", [".", "in.onnx/out.onnx"])
def test_an_unwritable_output(output, capsys):
    onnx.save(model(GELU), "in.onnx")
    assert fusecheck("fuse", "in.onnx", "-o", output) == 2
    assert "cannot write" in capsys.readouterr().err


def test_a_fault_of_the_constant_folder_does_not_pass_itself(monkeypatch):
    computed = GELU.replace(
        "root = Constant<value = float {1.4142135}>()", "n = Constant<value = float {3}>() root = Sqrt(n)"
    )
    monkeypatch.setitem(constant_folding._FOLDERS, "Sqrt", lambda *_: np.float32(2**0.5))
    onnx.save(model(computed), "in.onnx")
    status, report = reported("fuse", "in.onnx", "-o", "out.onnx")
    assert (status, report["fused"], [finding["kind"] for finding in report["findings"]]) == (1, [], ["wrong"])


@pytest.mark.parametrize(
    ("version", "exact"), [("1.24.4", ["rms-norm"]), ("1.27.0", ["layer-norm"]), ("1.30.0", ["skip-layer-norm"])]
)
def test_a_norm_that_the_installed_cpu_gets_wrong_is_inexact(version, exact, monkeypatch):
    monkeypatch.setattr("onnxruntime.__version__", version)
    onnx.save(case("skip-layer-norm", form="spelled").model, "in.onnx")
    for options, patterns in ((), exact), (["--allow-inexact"], ["skip-layer-norm"]):
        report = reported("fuse", "in.onnx", "-o", "out.onnx", "--target", "cpu", *options)[1]
        assert [site["pattern"] for site in report["fused"] if site["pattern"] != "cleanup"] == patterns


def test_a_site_that_a_named_runtime_does_not_run_is_not_verified_and_stays():
    onnx.save(case("group-norm").model, "in.onnx")
    status, report = reported("fuse", "in.onnx", "-o", "out.onnx", "--runtime", "cpu")
    assert (status, report["not_verified"]) == (
        4,
        ["group-norm: not run on cpu: no kernel for com.microsoft::GroupNorm"],
    )
    assert fusecheck("audit", "out.onnx", "--runtime", "cpu") == 0
