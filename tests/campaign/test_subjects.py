"""Whatever a subject does becomes a finding that can be reproduced, and the run goes on."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from faulty_subjects import tanh_for_erf
from fusecheck.verification.campaign.trial import on_whole_case
from fusecheck.verification.judge.finding import Finding, Kind
from fusecheck.verification.reports.wording import command
from fusecheck.verification.reproducers.script import expectation, script
from fusecheck.verification.subjects.optimizers import OPTIMIZERS
from fusecheck.verification.subjects.subject import Limits, start
from rewrite_pairs import spelt
from support import FAULTY, campaign, case, fusecheck, model, operators, verdict

pytestmark = pytest.mark.usefixtures("folder")


def script_fails(finding):
    path = Path(finding["reproducer"], "reproduce.py")
    return "FAULT" in subprocess.run([sys.executable, path], capture_output=True, text=True, check=False).stderr


def test_a_fault_is_shrunk_and_keeps_its_key_and_can_be_reproduced(capsys):
    status, report = campaign("tanh_for_erf")
    plain = next(finding for finding in report["findings"] if finding["cause"] == "plain")
    assert (status, plain["kind"], plain["traits"]) == (1, "wrong", {})
    again = "replay", plain["reproducer"], "--subject", f"{FAULTY}:tanh_for_erf"
    assert f"Reproduce: {command('fusecheck', *again)}" in capsys.readouterr().out
    keys = [finding["key"] for finding in report["findings"]]
    assert [finding["key"] for finding in campaign("tanh_for_erf", "--seed", 5)[1]["findings"]] == keys
    assert script_fails(plain)
    assert fusecheck(*again) == 1
    assert fusecheck("replay", plain["reproducer"], "--subject", f"{FAULTY}:sound") == 0


def test_a_near_miss_catches_what_no_variant_can():
    status, report = campaign("ignores_overrides")
    [finding] = report["findings"]
    assert (status, finding["kind"], finding["cause"]) == (1, "wrong", "overridable")
    assert script_fails(finding)


@pytest.mark.parametrize(
    ("subject", "kind", "words"),
    [
        ("raises", "crash", "KeyError: 'no loops, please'"),
        ("dies", "crash", "exit status 7"),
        ("hangs", "timeout", "no answer within 2 s"),
        ("hoards", "crash", "more than 0.3 GB"),
    ],
)
def test_a_subject_that_breaks_down(subject, kind, words):
    status, report = campaign(subject, "--memory", 0.3, "--timeout", 2 if kind == "timeout" else 60)
    [finding] = report["findings"]
    assert (status, finding["kind"], finding["traits"]) == (1, kind, {"scope": "loop"})
    assert words in finding["message"]
    assert report["patterns"]["gelu"]["executed"]["cpu"] > 50


def test_a_single_stall_is_no_finding():
    status, report = campaign("stalls_once", "--timeout", 2)
    assert (status, report["findings"]) == (0, [])
    assert Path("called").exists()


def test_a_single_death_is_not_charged_to_other_cases():
    status, report = campaign("dies_once")
    [finding] = report["findings"]
    assert status == 1
    assert (finding["kind"], finding["cases"]) == ("crash", 1)
    assert "did not happen on a second try" in finding["message"]


def test_a_command_as_subject():
    Path("tool.py").write_text("import shutil, sys; shutil.copy(*sys.argv[1:])")
    status, report = campaign(f"{shlex.quote(sys.executable)} -IS tool.py {{input}} {{output}}", pattern="quick-gelu")
    assert (status, report["patterns"]["quick-gelu"]["unchanged"]) == (4, report["patterns"]["quick-gelu"]["cases"])


def test_an_unknown_operator_is_neither_a_pass_nor_a_fault(capsys):
    status, report = campaign("unknown_operator")
    assert (status, report["passed"], report["verdict"], report["findings"]) == (4, False, "not verified", [])
    assert list(report["patterns"]["gelu"]["could_not_judge"]) == ["the reference does not know vendor::Gelu"]
    assert "could not judge" in capsys.readouterr().out


def test_a_missed_variant_fails_only_a_subject_that_claims_the_pattern():
    assert campaign("skips_loops")[0] == 0
    status, report = campaign("skips_loops", "--claim", "gelu")
    assert (status, [(f["kind"], f["cause"]) for f in report["findings"]]) == (1, [("missed", "scope=loop")])


@pytest.mark.parametrize(
    ("subject", "cause"),
    [("nobody", "unknown subject"), ("absent.py:f", "No such file"), ("nowhere {input} {output}", "no program")],
)
def test_a_subject_that_does_not_exist(subject, cause, capsys):
    assert fusecheck("certify", "--subject", subject, "--workers", 1) == 2
    assert cause in capsys.readouterr().err


def test_onnx_runtimes_group_norm_fuser_deletes_a_conv():
    pytest.importorskip("sympy")
    findings = {f["cause"]: f for f in campaign("ort-python", pattern="group-norm")[1]["findings"]}
    assert findings["conv-before-swish"]["kind"] == "wrong"
    assert script_fails(findings["conv-before-swish"])


def test_onnx_runtimes_optimizer_fuses_a_norm_that_it_should_not():
    findings = {(f["cause"], f["kind"]): f for f in campaign("ort", pattern="layer-norm")[1]["findings"]}
    assert script_fails(findings["mean-drops-axes", "wrong"])
    assert script_fails(findings["scale-widens", "invalid"])


def test_scripts_show_a_removed_narrow_cast_and_a_type_that_the_operator_lacks():
    pytest.importorskip(OPTIMIZERS["ort-python"].needs)
    findings = {f["cause"]: f for f in campaign("ort-python", pattern="bias-split-gelu")[1]["findings"]}
    assert script_fails(findings["lossy-cast"])
    assert script_fails(findings["float64"])


def write_script(original, after, subject):
    finding, feed = on_whole_case(Finding(Kind.WRONG), original, after), original.feeds[0]
    expected, limits = expectation(finding, feed, subject)
    for name, proto in ("before", original.model), ("after", after or original.model):
        Path(f"{name}.onnx").write_bytes(proto.SerializeToString())
    np.savez("inputs.npz", **feed)
    np.savez("expected.npz", **expected)
    Path("reproduce.py").write_text(
        source := script(finding, subject, [("inputs.npz", "expected.npz", limits)]), "utf-8"
    )
    return source


def test_a_script_fails_even_where_float16_hides_the_fault():
    narrow = case("gelu", type="float16")
    for name, status in ("tanh_for_erf", 1), ("sound", 0):
        write_script(narrow, tanh_for_erf(narrow.model), f"{FAULTY}:{name}")
        result = subprocess.run([sys.executable, "reproduce.py"], capture_output=True, text=True, check=False)
        assert (result.returncode, "Rounding hides" in result.stderr) == (status, bool(status))


@pytest.mark.parametrize("subject", sorted(OPTIMIZERS))
def test_the_script_for_each_optimizer_stands_alone(subject):
    pytest.importorskip(OPTIMIZERS[subject].needs)
    assert "fusecheck" not in write_script(case("gelu"), None, subject)
    assert b"The fault did not show." in subprocess.check_output([sys.executable, "reproduce.py"])


def test_what_a_default_directml_session_does_is_judged(directml):
    before = model(
        "p = Gemm<transB = 1>(x, x, b) y = Elu<alpha = 0.3>(p)", "(float[2, 8] x, float[2] b) => (float[2, 2] y)"
    )
    subject = start("ort-directml", Limits())
    after = subject.rewrite(before)
    subject.close()
    assert operators(after) == ["DmlFusedGemm"]
    judgement = verdict(before, after, directml)
    assert (judgement.findings, judgement.unjudged, judgement.measurements[directml].not_run) == ([], "", "")


def test_float16_on_the_cpu_provider_is_no_false_alarm():
    """It computes in float32, between Casts that the original does not have."""
    findings = campaign("ort", pattern="quick-gelu")[1]["findings"]
    assert [finding for finding in findings if finding["kind"] == "wrong"] == []


def test_a_subject_that_changes_nothing_is_not_verified(capsys):
    status, report = campaign("idle", "--junit", "r.xml", "--html", "r.html")
    assert (status, report["passed"], report["verdict"]) == (4, False, "not verified")
    for text in capsys.readouterr().out, Path("r.xml").read_text("utf-8"), Path("r.html").read_text("utf-8"):
        assert "nothing was rewritten, so nothing was verified" in text
        assert "Passed" not in text
    assert 'failures="1"' in Path("r.xml").read_text("utf-8")
    assert campaign("idle", "--time", "1s", command="fuzz")[0] == 4


def test_a_pattern_that_is_left_alone_is_skipped_if_another_is_rewritten():
    status, report = campaign("only_gelu", "--pattern", "quick-gelu")
    assert (status, report["skipped"]) == (0, ["quick-gelu"])


def test_results_that_no_runtime_can_run_are_not_verified():
    status, report = campaign("builtin", "--strict", pattern="bias-split-gelu")
    assert (status, report["findings"]) == (4, [])
    assert "no runtime has the kernels" in report["not_verified"][0]


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float16", "y = com.microsoft.Gelu(x)"),
        ("double", 'y = Gelu<approximate = "tanh">(x)'),
        ("float16", "s = Mul(x, x) m = Max(0.5h, s) y = Sqrt(m)"),
    ],
)
def test_what_a_default_session_spells_out_is_no_false_alarm(dtype, body):
    before = spelt(body, f"({dtype}[2, 8] x) => ({dtype}[2, 8] y)", opset=20)
    assert verdict(before, OPTIMIZERS["ort"].rewrite(before)).findings == []
