"""Other providers than DirectML, and other environments."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusecheck.verification.runtimes.pool import canonical
from kernel_forms import f, node
from rewrite_pairs import IMAGE, POOL, spelt
from support import DANGLING, GELU, ROOT, fusecheck, model, reported, runtime

pytestmark = pytest.mark.usefixtures("folder")


def save_large_mean():
    single, feed = node("LayerNormalization", 3000 + f(2, 64), np.ones(64, "f4"), stored=[1])
    onnx.save(single.proto, "m.onnx")
    np.savez("in.npz", **feed)
    return "m.onnx", "--inputs", "in.npz"


@pytest.mark.parametrize(
    "proto",
    [
        node("Conv", f(1, 4, 6, 6), f(8, 2, 3, 3), f(8), group=2, pads=[1] * 4, stored=[1, 2], version=17)[0].proto,
        spelt(f"n = Neg(x) p = Pad(n, [0, 0, 1, 1, 0, 0, 1, 1]) t = Neg(p) y = {POOL}>(t)", IMAGE),
    ],
    ids=["convolutions", "pool"],
)
def test_webgpus_channels_last_operators_raise_no_alarm(proto, webgpu):
    onnx.save(proto, "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", webgpu)
    assert (status, report["verified_on"]) == (0, [webgpu])


def test_a_script_shows_a_fault_of_webgpu(webgpu):
    status, report = reported("audit", *save_large_mean(), "--runtime", webgpu, "--runtime", "cpu", "--out", "out")
    [finding] = (each for each in report["findings"] if each["runtime"] == webgpu)
    script = subprocess.run([sys.executable, Path(finding["reproducer"], "reproduce.py")], capture_output=True)
    assert (status, script.returncode) == (1, 1)
    assert "dml" not in finding["remedy"].lower()


def test_a_node_that_is_wrong_only_beside_another_is_saved_with_it(webgpu):
    norms = "n = InstanceNormalization<epsilon = 0.1>(x, g, b) m = InstanceNormalization<epsilon = 0.5>(n, g, b)"
    signature = "(float[1, 2, 8] x) => (float[1, 2, 8] y) <float[2] g = {1, 2}, float[2] b = {0, 1}>"
    onnx.save(model(f"{norms} s = Sin(m) y = Tanh(s)", signature), "m.onnx")
    [finding] = reported("audit", "m.onnx", "--runtime", webgpu, "--out", "out")[1]["findings"]
    assert "It is right alone" in finding["message"]
    saved = onnx.load(Path(finding["reproducer"], "model.onnx"))
    assert [node.op_type for node in saved.graph.node] == ["InstanceNormalization"] * 2
    assert subprocess.run([sys.executable, Path(finding["reproducer"], "reproduce.py")]).returncode == 1


def test_the_webgpu_target_runs_there(webgpu):
    status, report = reported(
        "fuse", ROOT / "examples" / "unet_block.onnx", "-o", "f.onnx", "--target", webgpu, "--runtime", webgpu
    )
    assert (status, bool(report["fused"])) == (0, True)
    assert not {"GroupNorm", "BiasSplitGelu"} & {each.op_type for each in onnx.load("f.onnx").graph.node}


def test_a_plugin_works_by_its_name(webgpu, monkeypatch):
    """It is WebGPU's library, in a package of which fusecheck knows nothing."""
    Path("onnxruntime_ep_acme.py").write_text("from onnxruntime_ep_webgpu import get_ep_name, get_library_path\n")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), *sys.path]))
    for name, value in [*runtime(webgpu).backend.launches("")][-1].environment().items():
        monkeypatch.setenv(name, value)
    status, report = reported("audit", *save_large_mean(), "--runtime", "acme")
    assert (status, report["findings"][0]["runtime"]) == (1, "acmeExecutionProvider")


def test_two_releases_stand_side_by_side():
    if not (python := os.environ.get("OLDEST_PYTHON")):
        pytest.skip("OLDEST_PYTHON names no Python with onnxruntime 1.24")
    old = canonical(f"cpu@{python}")
    status, report = reported("audit", *save_large_mean(), "--runtime", old, "--runtime", "cpu")
    assert (status, [*report["sides"].values()]) == (1, [{old: "wrong", "cpu": "right"}])
    assert report["runtimes"][old]["version"].startswith("1.24.")


def test_replay_runs_no_python_that_a_file_names(capsys):
    onnx.save(DANGLING, "m.onnx")
    elsewhere = f"cpu@{sys.executable}"
    saved = reported("audit", "m.onnx", "--runtime", elsewhere, "--out", "out")[1]["findings"][0]["reproducer"]
    assert json.loads(Path(saved, "region.json").read_bytes())["runtime"] == elsewhere
    assert [fusecheck("replay", saved), fusecheck("replay", saved, "--runtime", elsewhere)] == [2, 1]
    assert "If you trust it" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "status"), [("cpu@nowhere/python", 2), ("nonsense", 2), ("qnn", 3)])
def test_a_runtime_that_cannot_be_had(name, status):
    onnx.save(model(GELU), "m.onnx")
    assert fusecheck("audit", "m.onnx", "--runtime", name) == status
