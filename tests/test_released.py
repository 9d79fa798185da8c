"""What users wrote and stored with a release works in every later one. The files in released/ never change."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import core
from fusecheck.verification.campaign.gate.baseline import fixed_set
from support import fusecheck, reported

RELEASE = Path(__file__).with_name("released") / "f1afac5"
REPRODUCER = "gelu-wrong-ff190d"
ON_THE_CPU = "--runtime", "cpu", "--workers", 1


@pytest.fixture(autouse=True)
def stored(folder):
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)


def test_the_users_program():
    command = [sys.executable, "-m", "pytest", "test_user_program.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, " 5 passed in " in result.stdout) == (0, True), result.stdout


def fields(value, path=""):
    """Each field with its type. The entries of a list count as one."""
    if isinstance(value, dict):
        return {entry for name, inner in value.items() for entry in fields(inner, f"{path}.{name}")}
    if isinstance(value, list):
        return {(path, list)}.union(*(fields(inner, f"{path}[]") for inner in value))
    return {(path, type(value))}


def test_our_baseline_holds_and_the_report_keeps_its_fields():
    old = json.loads(Path("certify.json").read_bytes())
    patterns = [word for name in old["patterns"] for word in ("--pattern", name)]
    status, new = reported("certify", "--baseline", "builtin.toml", *patterns, *ON_THE_CPU)
    assert (status, new["passed"], new["regressions"]) == (0, True, [])
    assert fields(old | {"notes": []}) - fields(new) == set()
    assert Path("builtin.toml").read_bytes() == (RELEASE / "builtin.toml").read_bytes()


def test_accepted_findings_keep_their_keys():
    pytest.importorskip("sympy")
    gate = "--subject", "ort-quantization", "--pattern", "gelu", "--baseline", "ort-quantization.toml"
    status, report = reported("certify", *gate, *ON_THE_CPU)
    assert (status, len(report["findings"])) == (0, 7)
    released = {"key", "kind", "pattern", "cause", "message", "known", "reason", "traits", "cases", "devices"}
    assert report["findings"][0].keys() >= released | {"seconds", "reproducer", "runtime", "fixed_cases"}


def test_the_reproducer_replays():
    pytest.importorskip("sympy")
    assert fusecheck("replay", REPRODUCER) == 1
    assert fusecheck("replay", REPRODUCER, "--subject", "builtin") == 0


FIXED_SETS = {
    "gelu": ("02a736b9", "197286c3"),
    "fast-gelu": ("8ad6b81c", "38a4296d"),
    "bias-split-gelu": ("63f1091e", "5f475693"),
    "group-norm": ("1ca3888a", "10178eba"),
    "cleanup": ("0e802840", "6c86fbd1"),
    "quick-gelu": ("7bee0217", "94ca6bd6"),
    "bias-gelu": ("5c826cee", "ea080352"),
    "layer-norm": ("81d05681", "1aa75132"),
    "rms-norm": ("ed22341c", "9b013f26"),
    "skip-layer-norm": ("d6cab3dd", "fa384958"),
}


@pytest.mark.parametrize("name", FIXED_SETS)
def test_the_fixed_cases_are_those_that_stored_baselines_counted(name):
    """A further fixed case would make an accepted finding look as if it had spread."""
    found = (fixed_set(core(PATTERNS[name], thorough)) for thorough in (0, 1))
    assert tuple(found) == FIXED_SETS[name]
