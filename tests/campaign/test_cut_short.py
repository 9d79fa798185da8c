"""A run that is stopped is no pass, and one that cannot save its reproducers still gives its verdict."""

import json
import signal
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

from fusecheck.verification.campaign.campaign import Campaign
from support import DANGLING, FAULTY, campaign, fusecheck, model, reported

pytestmark = pytest.mark.usefixtures("folder")
CPU = "--runtime", "cpu"
GELU = "--subject", f"{FAULTY}:tanh_for_erf", "--pattern", "gelu", "--workers", 1
KERNELS = "fuzz", "--kernels", "--pattern", "Neg", "--workers", 1, "--time", "1h"
COMMANDS = {
    "certify": ("certify", *GELU, "--examples", 0),
    "fuzz": ("fuzz", *GELU, "--time", "0.1s"),
    "kernels": KERNELS,
    "check": ("check", "a.onnx", "b.onnx"),
    "audit": ("audit", "dangling.onnx"),
}


@pytest.fixture
def models():
    for name, proto in ("a", model("y = Neg(x)")), ("b", model("y = Abs(x)")), ("dangling", DANGLING):
        onnx.save(proto, f"{name}.onnx")


def stop_after(monkeypatch, owner, name):
    """Send this process SIGTERM when that function first returns."""
    original = getattr(owner, name)

    def once(*arguments):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments)
        signal.raise_signal(signal.SIGTERM)
        return result

    monkeypatch.setattr(owner, name, once)


def test_an_interrupted_fuzz_is_not_verified(monkeypatch):
    stop_after(monkeypatch, Campaign, "_absorb")
    status, report = campaign("sound", "--time", "1h", "--junit", "r.xml", command="fuzz")
    assert (status, report["not_verified"], report["incomplete"]) == (4, ["the run was interrupted"], True)
    assert ElementTree.parse("r.xml").find(".//error") is not None


def test_an_interrupted_search_of_kernels_is_not_verified(monkeypatch):
    stop_after(monkeypatch, Campaign, "_absorb")
    status, report = reported(*KERNELS, *CPU)
    assert (status, report["not_verified"]) == (4, ["the run was interrupted"])


@pytest.mark.parametrize("out", ["a.onnx", "a.onnx/deep/out", *(["/proc"] if Path("/proc/self").exists() else [])])
@pytest.mark.parametrize("command", COMMANDS)
def test_an_out_that_cannot_be_written_is_refused_at_the_start(command, out, models, capsys):
    assert fusecheck(*COMMANDS[command], *CPU, "--out", out) == 2
    printed = capsys.readouterr()
    assert (printed.out, "is not a writable folder" in printed.err) == ("", True)


@pytest.mark.parametrize("command", ["certify", "fuzz", "check", "audit"])
def test_the_verdict_is_given_without_its_reproducer(command, models, monkeypatch, capsys):
    def disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("fusecheck.verification.reproducers.writer._write_folder", disk_full)
    assert fusecheck(*COMMANDS[command], *CPU, "--out", "out", "--json", "r.json", "--html", "r.html") == 1
    printed = "".join(capsys.readouterr())
    assert ("was not saved: No space left" in printed, "Reproduce:" in printed) == (True, False)
    assert json.loads(Path("r.json").read_bytes())["verdict"] == "failed"
