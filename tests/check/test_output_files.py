"""No command destroys an input, leaks a copy, or leaves one behind."""

import os
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from fusecheck.verification.base.scratch import scratch_folder, temporary_name
from fusecheck.verification.campaign.workers.devices import capabilities
from fusecheck.verification.campaign.workers.local import LocalProcesses
from fusecheck.verification.cli.commands import check
from support import COMMAND, FAULTY, GELU, campaign, fusecheck, model, with_weights, without_progress

pytestmark = pytest.mark.usefixtures("folder")
posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs POSIX links, modes and limits")
CPU = "--runtime", "cpu"
SMALL_RUN = "--pattern", "gelu", *CPU, "--workers", 1


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        ("check", "a.onnx", "m.onnx", "--json", "m.onnx"),
        ("check", "m.onnx", "a.onnx", "--html", "weights.bin"),
        ("check", "m.onnx", "m.onnx", "--inputs", "set", "--json", "set/input_0.pb"),
        ("check", "a.onnx", "a.onnx", "--json", "set/../a.onnx"),
        ("check", "a.onnx", "a.onnx", "--json", "report", "--html", "report"),
        ("audit", "m.onnx", "--inputs", "in.npz", "--html", "in.npz"),
        ("fuse", "m.onnx", "-o", "f.onnx", "--json", "weights.bin"),
        ("fuse", "m.onnx", "-o", "weights.bin"),
        ("fuse", "m.onnx", "-o", "f.onnx", "--json", "f.onnx.data"),
        ("fuse", "a.onnx", "-o", "a.onnx", "--json", "a.onnx"),
        ("certify", "--baseline", "b.toml", "--json", "b.toml"),
        ("certify", "--baseline", "b.toml", "--update-baseline", "--junit", "b.toml"),
        ("certify", "--subject", "tool.py:f", "--markdown", "tool.py"),
        ("certify", "--subject", "tool:f", "--markdown", "tool.py"),
        ("certify", "--subject", "python tool.py {input} {output}", "--html", "tool.py"),
        ("fuzz", "--time", "1s", "--from", ".", "--json", "weights.bin"),
    ],
    ids=lambda command: " ".join(command),
)
def test_no_output_overwrites_an_input(command, capsys):
    with_weights("m.onnx")
    onnx.save(model(GELU), "a.onnx")
    np.savez("in.npz", u=np.ones((2, 64)))
    Path("set").mkdir()
    onnx.save_tensor(numpy_helper.from_array(np.ones((2, 64), "f4")), "set/input_0.pb")
    Path("b.toml").write_text("format = 1")
    Path("tool.py").write_text("def f(model): return model")
    before = contents()
    assert fusecheck(*command) == 2
    assert "cannot write" in capsys.readouterr().err
    assert contents() == before


@posix_only
def test_a_link_to_an_input_is_that_input():
    onnx.save(model(GELU), "a.onnx")
    Path("link.onnx").symlink_to("a.onnx")
    assert fusecheck("fuse", "a.onnx", "-o", "link.onnx") == 2
    assert fusecheck("check", "a.onnx", "a.onnx", *CPU, "--json", os.devnull, "--html", os.devnull) == 0


def first_weight(path):
    return numpy_helper.to_array(onnx.load(path).graph.initializer[0])


def test_a_fused_model_outlives_its_input_unless_it_shares_the_weights():
    with_weights("m.onnx")
    weights = first_weight("m.onnx")
    assert fusecheck("fuse", "m.onnx", "-o", "alone.onnx") == 0
    assert fusecheck("fuse", "m.onnx", "-o", "sharing.onnx", "--share-weights") == 0
    assert fusecheck("fuse", "m.onnx", "-o", "elsewhere/f.onnx", "--share-weights") == 2
    assert fusecheck("audit", "alone.onnx", *CPU) == 0
    Path("weights.bin").write_bytes(bytes(weights.nbytes))
    assert np.array_equal(first_weight("alone.onnx"), weights)
    assert not first_weight("sharing.onnx").any()


@posix_only
def test_in_a_download_cache_the_output_loads_and_keeps_the_permissions():
    with_weights("blobs/m.onnx")
    Path("snapshot").mkdir()
    for name, mode in ("m.onnx", 0o640), ("weights.bin", 0o600):
        Path("blobs", name).chmod(mode)
        Path("snapshot", name).symlink_to(f"../blobs/{name}")
    assert fusecheck("fuse", "snapshot/m.onnx", "-o", "snapshot/f.onnx") == 0
    assert np.array_equal(first_weight("snapshot/f.onnx"), first_weight("blobs/m.onnx"))
    assert [stat.S_IMODE(Path("snapshot", name).stat().st_mode) for name in ("f.onnx", "f.onnx.data")] == [0o640, 0o600]
    assert fusecheck("fuse", "snapshot/m.onnx", "-o", "snapshot/g.onnx", "--share-weights") == 2


def test_the_next_run_clears_what_a_killed_one_left(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    killed = """
import os, pathlib
from fusecheck.verification.base.files import replacing
from fusecheck.verification.base.scratch import scratch_folder
with scratch_folder() as scratch, replacing(pathlib.Path("out", "f.onnx")):
    (scratch / "weights").touch()
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", killed], check=True)
    assert len([*Path().glob("fusecheck-*/weights"), *Path("out").glob("*.part")]) == 2
    onnx.save(model(GELU), "a.onnx")
    (living := Path("out", f".{temporary_name()}.part")).touch()
    with scratch_folder() as in_use:
        assert fusecheck("fuse", "a.onnx", "-o", "out/f.onnx") == 0
        assert (list(folder.glob("fusecheck-*")), list(Path("out").glob("*.part"))) == ([in_use], [living])


@posix_only
def test_a_closed_pipe_is_no_finding():
    onnx.save(model(GELU), "a.onnx")
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "check", "a.onnx", "a.onnx", *CPU], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, without_progress(done.stderr.decode())) == (141, [])


def test_a_crash_of_ours_is_no_finding(monkeypatch, capsys):
    onnx.save(model(GELU), "a.onnx")
    monkeypatch.setattr(onnx.checker, "check_model", Mock(side_effect=LookupError("something unforeseen")))
    assert fusecheck("check", "a.onnx", "a.onnx", *CPU) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert "internal error" in message and "unforeseen" in message


def test_a_crash_of_ours_in_a_worker_is_reported_with_its_place_there(monkeypatch, capsys):
    with closing(LocalProcesses(1)) as workers:  # a task without its settings is a bug of its caller
        monkeypatch.setattr(check, "run", lambda _: workers.on_each(capabilities, None))
        assert fusecheck("check", "a.onnx", "a.onnx", *CPU) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert "internal error" in message and "AttributeError" in message and "(in capabilities, line" in message


def test_a_full_disk_is_not_the_subjects_fault(capsys):
    assert fusecheck("certify", "--subject", f"{FAULTY}:finds_the_disk_full", *SMALL_RUN) == 2
    assert "cannot write temporary files" in capsys.readouterr().err
    assert campaign("raises")[0] == 1


@posix_only
def test_a_full_disk_is_not_the_sessions_fault():
    import resource

    proto = model("y = MatMul(x, w)", "(float[2, 512] x) => (float[2, 512] y)")
    proto.graph.initializer.append(numpy_helper.from_array(np.eye(512, dtype="f4"), "w"))
    onnx.save(proto, "m.onnx")
    done = subprocess.run(
        [*COMMAND, "audit", "m.onnx", *CPU],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 18, 1 << 18)),
    )
    assert (done.returncode, "cannot write temporary files" in done.stderr) == (2, True), done.stdout + done.stderr
