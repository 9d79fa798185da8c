import os
import re
from pathlib import Path

import pytest

from fusecheck.verification.campaign import baseline
from support import FAULTY, campaign, fusecheck, reported

pytestmark = pytest.mark.usefixtures("folder")
BASELINE = Path("baseline.toml")
GATE, UPDATE = ("--baseline", BASELINE), ("--baseline", BASELINE, "--update-baseline")


def edit(pattern, replacement):
    text, count = re.subn(pattern, replacement, BASELINE.read_text())
    assert count
    BASELINE.write_text(text)


def test_accepted_findings_pass_until_they_are_gone_and_new_ones_fail():
    assert campaign("ignores_overrides", *UPDATE)[0] == 0
    edit('reason = ""', 'reason = "nobody overrides these"  # agreed')
    status, report = campaign("ignores_overrides", *GATE, "--seed", 9)
    assert (status, [finding["reason"] for finding in report["findings"]]) == (0, ["nobody overrides these"])
    edited = BASELINE.read_text()
    campaign("ignores_overrides", *UPDATE)
    assert BASELINE.read_text() == edited

    status, report = campaign("sound", *GATE)
    assert (status, "is gone" in report["notes"][0]) == (0, True)
    assert campaign("tanh_for_erf", *GATE)[0] == 1
    edit(r"fixed_cases = \d+", "fixed_cases = 1")
    assert "now shows in" in campaign("ignores_overrides", *GATE)[1]["findings"][0]["message"]


def test_regressions():
    campaign("sound", *UPDATE)
    status, report = campaign("skips_loops", *GATE)
    assert (status, [entry["message"] for entry in report["regressions"]]) == (1, ["No longer fused: scope=loop."])

    edit(r"worst_ratio = [\d.]+", "worst_ratio = 0.0")
    assert "rose from 0 to" in campaign("sound", *GATE)[1]["regressions"][0]["message"]


@pytest.mark.skipif(os.name == "nt", reason="Windows always has DirectML")
def test_a_runtime_that_stopped_running(monkeypatch):
    campaign("sound", *UPDATE)
    edit(r"runs\.cpu", "runs.directml")
    monkeypatch.setenv("FUSECHECK_CACHE", "no-directml")
    status, report = reported("certify", "--subject", f"{FAULTY}:sound", "--pattern", "gelu", "--workers", 1, *GATE)
    assert status == 1
    assert "and now runs 0" in report["regressions"][0]["message"]


VALID = "format = 1\nseed = 0\nexamples = 8\n[patterns.gelu]\nfused = ['plain']\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no format line"),
        (VALID.replace("format = 1", "format = 2"), "has format 2"),
        (VALID.replace("fused", "fussed"), "patterns.gelu.fussed is not a known entry"),
        (VALID.replace("= 8", "= 'many'"), "examples must be a whole number"),
        (VALID.replace("]\nfused", "\nfused"), "is not TOML"),
    ],
)
def test_a_damaged_baseline_is_refused_and_kept(text, cause, capsys):
    BASELINE.write_text(text)
    assert fusecheck("certify", *UPDATE) == 2
    assert cause in capsys.readouterr().err
    assert BASELINE.read_text() == text


def test_a_baseline_as_a_windows_editor_saves_it():
    BASELINE.write_text(VALID, "utf-8-sig", newline="\r\n")
    assert baseline.load(BASELINE).patterns == {"gelu": {"fused": ["plain"]}}
