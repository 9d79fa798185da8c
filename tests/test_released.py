"""What users wrote and stored with a release works in every later one. The files in released/ never change."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import core, described
from fusecheck.verification.campaign.gate import loading
from support import fusecheck, reported

RELEASES = Path(__file__).with_name("released")
REPRODUCER = "gelu-wrong-ff190d"
ON_THE_CPU = "--runtime", "cpu", "--workers", 1


@pytest.fixture(params=["f1afac5", "42167e6"])
def release(request, folder):
    shutil.copytree(RELEASES / request.param, folder, dirs_exist_ok=True)
    return RELEASES / request.param


with_regions = pytest.mark.parametrize("release", ["42167e6"], indirect=True)


def test_the_users_program(release):
    command = [sys.executable, "-m", "pytest", "test_user_program.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    passed = {"f1afac5": 5, "42167e6": 7}[release.name]
    assert (result.returncode, f"= {passed} passed" in result.stdout) == (0, True), result.stdout


def fields(value, path=""):
    """Each field with its type. The entries of a list count as one."""
    if isinstance(value, dict):
        return {entry for name, inner in value.items() for entry in fields(inner, f"{path}.{name}")}
    if isinstance(value, list):
        return {(path, list)}.union(*(fields(inner, f"{path}[]") for inner in value))
    return {(path, type(value))}


def test_our_baseline_holds_and_the_report_keeps_its_fields(release):
    old = json.loads(Path("certify.json").read_bytes())
    patterns = [word for name in old["patterns"] for word in ("--pattern", name)]
    patterns = patterns if old["subject"]["name"] == "builtin" else []
    status, new = reported("certify", "--baseline", "builtin.toml", *patterns, *ON_THE_CPU)
    assert (status, new["passed"], new["regressions"]) == (0, True, [])
    if patterns:
        assert fields(old | {"notes": []}) - fields(new) == set()
    assert Path("builtin.toml").read_bytes() == (release / "builtin.toml").read_bytes()


def test_accepted_findings_keep_their_keys(release):
    pytest.importorskip("sympy")
    gate = "--subject", "ort-quantization", "--pattern", "gelu", "--baseline", "ort-quantization.toml"
    status, report = reported("certify", *gate, *ON_THE_CPU)
    accepted = tomllib.loads(Path("ort-quantization.toml").read_text(encoding="utf-8"))["findings"]
    assert (status, {finding["key"] for finding in report["findings"]}) == (0, accepted.keys())
    released = {"key", "kind", "pattern", "cause", "message", "known", "reason", "traits", "cases", "devices"}
    assert report["findings"][0].keys() >= released | {"seconds", "reproducer", "runtime", "fixed_cases"}
    if (old := json.loads(Path("certify.json").read_bytes()))["subject"]["name"] == "ort-quantization":
        assert {path for path, _ in fields(old | {"notes": []}) - fields(report) if "shown_in." not in path} == set()


def test_the_reproducer_replays(release):
    pytest.importorskip("sympy")
    assert fusecheck("replay", REPRODUCER) == 1
    assert fusecheck("replay", REPRODUCER, "--subject", "builtin") == 0


@with_regions
def test_the_region_of_a_check_replays_and_the_report_keeps_its_fields(release):
    assert fusecheck("replay", "check-wrong-c3497a") == 1
    old = json.loads(Path("check.json").read_bytes())
    models = "threshold_clip_dropped.before.onnx", "threshold_clip_dropped.after.onnx"
    status, new = reported("check", *models, "--runtime", "cpu", "--out", "out")
    assert (status, fields(old) - fields(new)) == (1, set())


@with_regions
def test_the_region_of_an_audit_replays_and_the_report_keeps_its_fields(release, directml):
    assert fusecheck("replay", "audit-rewrite-00e6cd") == 1
    old = json.loads(Path("audit.json").read_bytes())
    status, new = reported("audit", "zero_pad_before_max_pool.onnx", "--out", "out")
    assert (status, fields(old) - fields(new)) == (1, set())


@pytest.mark.parametrize("name", loading._released())
def test_every_case_that_a_stored_baseline_may_cover_can_still_be_made(name):
    covered = {case for cases in loading._released()[name].values() for case in cases}
    assert covered - set(map(described, core((PATTERNS | FAMILIES)[name]))) == set()
