"""What users wrote and stored with a release works in every later one. The files in released/ never change."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import onnx
import pytest

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import described
from fusecheck.verification.campaign import certify
from fusecheck.verification.campaign.gate import loading
from support import fusecheck, operators, reported

RELEASES = Path(__file__).with_name("released")
REPRODUCER = "gelu-wrong-ff190d"
ON_THE_CPU = "--runtime", "cpu", "--workers", 1


@pytest.fixture(params=["f1afac5", "42167e6", "96ff6a9"])
def release(request, folder):
    shutil.copytree(RELEASES / request.param, folder, dirs_exist_ok=True)
    return RELEASES / request.param


with_regions = pytest.mark.parametrize("release", ["42167e6"], indirect=True)
with_repairs = pytest.mark.parametrize("release", ["96ff6a9"], indirect=True)


def test_the_users_program(release):
    command = [sys.executable, "-m", "pytest", "test_user_program.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    passed = {"f1afac5": 5, "42167e6": 7, "96ff6a9": 21}[release.name]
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


def stored_fields(name):
    return fields(json.loads(Path(name).read_bytes()))


def script_status(folder):
    return subprocess.run([sys.executable, Path(folder, "reproduce.py")], capture_output=True, check=False).returncode


@with_repairs
@pytest.mark.parametrize("inner", [".", "share"])
def test_a_region_and_its_copy_to_share_still_show_their_fault(release, inner):
    folder = Path("check-wrong-323ae9", inner)
    assert (fusecheck("replay", folder), script_status(folder)) == (1, 1)


@with_repairs
def test_a_check_is_repaired_as_before_and_both_reports_keep_their_fields(release):
    options = "--runtime", "cpu", "--range", "z=0:1"
    status, new = reported(
        "check", "block.before.onnx", "block.after.onnx", *options, "--out", "o", "--repair", "r.onnx"
    )
    assert (status, stored_fields("check.json") - fields(new)) == (1, set())
    assert operators(onnx.load("r.onnx")) == operators(onnx.load("block.repaired.onnx"))
    status, new = reported("check", "block.before.onnx", "block.repaired.onnx", *options)
    assert (status, stored_fields("check-passed.json") - fields(new)) == (0, set())
    assert new["assumptions"] == ["z lies between 0 and 1"]


@with_repairs
def test_an_audit_replays_and_is_repaired_as_before_and_the_report_keeps_its_fields(release, directml):
    assert [fusecheck("replay", Path("audit-rewrite-00e6cd", inner)) for inner in (".", "share")] == [1, 1]
    status, new = reported("audit", "zero_pad_before_max_pool.onnx", "--out", "out", "--repair", "r.onnx")
    assert (status, stored_fields("audit.json") - fields(new)) == (1, set())
    assert fusecheck("audit", "zero_pad_before_max_pool.repaired.onnx") == 0


@with_repairs
def test_a_kernels_fault_replays_and_the_report_keeps_its_fields(release, webgpu):
    folder = "ReduceLogSumExp-kernel-54aa6a"
    assert (fusecheck("replay", folder), script_status(folder)) == (1, 1)
    options = "--runtime", webgpu, "--pattern", "ReduceLogSumExp", "--seed", 0, "--workers", 1
    new, old = reported("fuzz", "--kernels", *options, "--time", "1s")[1], json.loads(Path("kernels.json").read_bytes())
    # What is found in a second depends on the machine, but the names of the fields do not.
    assert old.keys() <= new.keys() and old["runtimes"][webgpu].keys() <= new["runtimes"][webgpu].keys()
    assert all(old["findings"][0].keys() <= finding.keys() for finding in new["findings"])


@pytest.mark.parametrize("name", loading._released())
def test_every_case_that_a_stored_baseline_may_cover_can_still_be_made(name):
    covered = {case for cases in loading._released()[name].values() for case in cases}
    pattern = (PATTERNS | FAMILIES)[name]
    fixed, _ = certify._cases(pattern, sorted(covered), 0, 0, 0)
    assert covered == set(map(described, fixed))
