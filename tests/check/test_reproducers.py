"""A saved finding runs no code by itself, reads no other files, and gives away no private numbers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rewrite_pairs import spelt
from support import ROOT, fusecheck, model, reported

pytestmark = pytest.mark.usefixtures("folder")
RELEASED = ROOT / "tests" / "released" / "42167e6" / "gelu-wrong-ff190d"
SECRET = np.random.default_rng(5).normal(0, 1, (2, 8)).astype("f4")


def script(folder):
    done = subprocess.run([sys.executable, Path(folder, "reproduce.py")], capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


@pytest.mark.parametrize("subject", ["trap.py:run", "os:getcwd", "python trap.py {input} {output}"])
def test_replay_runs_no_code_that_a_file_names(subject, capsys):
    manifest = shutil.copytree(RELEASED, Path("saved")) / "finding.json"
    Path("trap.py").write_text("open('sprung', 'w')\ndef run(model): return model")
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"subject": {"name": subject, "version": ""}}))
    assert (fusecheck("replay", "saved"), Path("sprung").exists()) == (2, False)
    assert "--subject" in capsys.readouterr().err
    assert fusecheck("replay", "saved", "--subject", "builtin") == 0


@pytest.mark.parametrize(("location", "cause"), [("../outside", "outside"), ("gone", "missing")])
def test_a_reproducers_model_reads_only_its_own_folder(location, cause, capsys):
    path = shutil.copytree(RELEASED, Path("out", "saved")) / "before.onnx"
    Path("out", "outside").write_bytes(bytes(4))
    proto = onnx.load(path)
    tensor = proto.graph.initializer.add(name="w", dims=[1], data_type=1, data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=location)
    path.write_bytes(proto.SerializeToString())
    gate = (
        "certify",
        "--pattern",
        "gelu",
        "--runtime",
        "cpu",
        "--baseline",
        "b.toml",
        "--update-baseline",
        "--out",
        "out",
    )
    for command in ("replay", path.parent, "--subject", "builtin"), gate:
        assert fusecheck(*command) == 2
        assert cause in capsys.readouterr().err


def saved_region(before, after, *options):
    for name, proto in ("a.onnx", before), ("b.onnx", after):
        onnx.save(proto, name)
    status, report = reported("check", "a.onnx", "b.onnx", "--runtime", "cpu", "--out", "out", *options)
    assert status == 1
    return Path(report["reproducer"])


def weighted(body, weights=SECRET):
    proto = spelt(body)
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return proto


def test_what_a_bug_report_asks_for_shows_the_fault_without_the_users_numbers():
    np.savez("in.npz", x=SECRET[::-1] * 3)
    folder = saved_region(weighted("y = Mul(x, w)"), weighted("y = Add(x, w)"), "--inputs", "in.npz")
    shared = b"".join(path.read_bytes() for path in [folder / "report.md", *(folder / "share").iterdir()])
    for number in [*SECRET.ravel(), *(SECRET * 3).ravel()]:
        assert number.tobytes() not in shared and str(number)[:7].encode() not in shared
    assert SECRET.tobytes() in (folder / "before.onnx").read_bytes()
    assert [script(each)[0] for each in (folder, folder / "share")] == [1, 1]


def test_a_fault_that_needs_the_real_weights_asks_for_nothing():
    folder = saved_region(weighted("y = Mul(x, w)"), weighted("y = Mul(x, w)", SECRET * np.float32(1.5)))
    text = (folder / "report.md").read_text("utf-8")
    assert ("nothing to attach" in text, "onnx`" in text, (folder / "share").exists()) == (True, False, False)


def test_a_script_prints_no_control_code_from_a_name():
    models = spelt("y = Neg(x)"), spelt("y = Abs(x)")
    for proto in models:
        proto.graph.node[0].output[0] = proto.graph.output[0].name = "y\x1b[2J"
    status, text = script(saved_region(*models))
    assert (status, "\x1b" in text, "y\\x1b[2J differs" in text) == (1, False, True)


def test_a_script_sees_a_fault_in_strings():
    signature = "(string[3] x) => (string[3] y)"
    models = (model(body, signature, opset=20) for body in ("y = Identity(x)", "y = StringConcat(x, x)"))
    status, text = script(saved_region(*models))
    assert (status, "y holds" in text) == (1, True)


def test_a_script_for_directml_runs_where_the_finding_was_made(directml):
    onnx.save(model("y = com.microsoft.FastGelu(x)"), "m.onnx")
    [finding] = reported("audit", "m.onnx", "--out", "out")[1]["findings"]
    assert script(finding["reproducer"])[0] == 1


def test_a_reproducer_keeps_inputs_in_float64():
    for name, op in ("before", "Relu"), ("after", "Neg"):
        onnx.save(model(f"y = {op}(x)", "(double[3] x) => (double[3] y)"), f"{name}.onnx")
    assert fusecheck("check", "before.onnx", "after.onnx", "--runtime", "cpu", "--out", "findings") == 1
    [folder] = Path("findings").glob("check-*")
    assert np.load(folder / "inputs.npz")["x"].dtype == np.float64
    status, said = script(folder)
    assert (status, "FAULT: y differs" in said) == (1, True)
