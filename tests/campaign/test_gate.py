import os
import re
import shutil
from pathlib import Path

import pytest
import tomlkit

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.recipes import Recipe, core, described
from fusecheck.verification.campaign import certify
from fusecheck.verification.campaign.gate import loading
from fusecheck.verification.campaign.search.dedup import bucket_of
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.judge.finding import Finding, Kind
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
        (VALID.replace("fused", "fussed"), "under [patterns.gelu]: Object contains unknown field `fussed`"),
        (VALID.replace("= 8", "= 'many'"), "Expected `int`, got `str` - at `$.examples`"),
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
    assert loading.load(BASELINE, Settings("builtin", {})).patterns["gelu"].fused == ["plain"]


def as_the_first_release_wrote_it():
    content = tomlkit.parse(BASELINE.read_text()).unwrap()
    for record in content["patterns"].values():
        del record["unverified"], record["cases"]
        record["fixed_set"] = "02a736b9"
    for key, entry in list(content.get("findings", {}).items()):
        del entry["shown_in"]
        if "-crash-" in key:
            cause = entry["cause"].partition(" at: ")[0]
            content["findings"][bucket_of("gelu", Finding(Kind.CRASH, ""), cause).key] = content["findings"].pop(key)
    BASELINE.write_text(tomlkit.dumps(content))


@pytest.mark.parametrize(
    ("accepted", "regressed", "words"),
    [
        ("sound", "misspelt_operator", "which its domain does not define"),
        ("sound", "unknown_operator_in_a_near_miss", "No longer verified"),
        ("raises", "raises_in_branches_too", "now shows in"),
        ("raises", "raises_elsewhere_too", "no halves"),
        ("dies", "dies_in_branches_too", "now shows in"),
        ("unloadable_in_loops", "unloadable_in_branches_too", "now shows in"),
    ],
)
def test_what_was_accepted_does_not_hide_a_regression(accepted, regressed, words, capsys):
    assert campaign(accepted, *UPDATE)[0] == 0
    for prepare in lambda: None, as_the_first_release_wrote_it:
        prepare()
        capsys.readouterr()
        assert campaign(regressed, *GATE, "--out", "elsewhere")[0] == 1
        assert words in capsys.readouterr().out
        shutil.rmtree("elsewhere", ignore_errors=True)
    assert campaign(accepted, *GATE, "--seed", 3, "--strict")[0] == 0


def test_what_was_never_verified_is_no_regression_and_no_pass():
    campaign("unknown_operator", *UPDATE)
    for prepare in lambda: None, as_the_first_release_wrote_it:
        prepare()
        status, report = campaign("unknown_operator", *GATE)
        assert (status, report["verdict"]) == (0, "not verified")
    assert campaign("unknown_operator", *GATE, "--strict")[0] == 4


def test_a_gate_runs_the_cases_that_its_baseline_names_and_counts_the_others():
    campaign("sound", *UPDATE)
    edit(r'\s+"[^"]*near-miss=overridable[^"]*",', "")
    status, report = campaign("ignores_overrides", *GATE)
    assert (status, bool(re.search(r"would add \d+ cases? to gelu", report["notes"][0]))) == (0, True)
    status, report = campaign("ignores_overrides", *UPDATE)
    assert (len(report["findings"]), report["notes"]) == (1, [f"Wrote the baseline {BASELINE}."])


@pytest.mark.parametrize("options", [(), ("--examples", 100)])
def test_spread_is_checked_at_any_size(options):
    campaign("ignores_overrides", *UPDATE)
    assert campaign("ignores_overrides", *GATE, *options)[0] == 0
    edit(r"fixed_cases = \d+", "fixed_cases = 1")
    assert campaign("ignores_overrides", *GATE, *options)[0] == 1


COVERED = f"{VALID}[patterns.gelu.runs.cpu]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COVERED.replace("gelu", "gleu"), "patterns.gleu names no pattern; did you mean gelu?"),
        (COVERED.replace("plain", "scope=lop"), "the choice scope has no option 'lop'"),
        (COVERED.replace("plain", "scoep=loop"), "gelu has no choice 'scoep'"),
        (COVERED.replace("cpu", "cup"), "runs.cup names no runtime"),
        (COVERED.replace("cpu", "directml"), "has nothing on cpu"),
    ],
)
def test_a_baseline_that_would_check_nothing_is_an_error(text, cause, capsys):
    BASELINE.write_text(text)
    assert fusecheck("certify", "--pattern", "gelu", "--runtime", "cpu", *GATE) == 2
    assert cause in capsys.readouterr().err


def test_a_pattern_that_the_baseline_does_not_name_cannot_break_it():
    campaign("tanh_for_erf", *UPDATE, pattern="quick-gelu")
    status, report = reported("certify", "--subject", f"{FAULTY}:tanh_for_erf", "--runtime", "cpu", *GATE)
    assert (status, list(report["patterns"])) == (0, ["quick-gelu"])
    assert "does not name them: gelu" in report["notes"][0]


def test_a_familys_baseline_passes_over_a_case_whose_choice_is_gone():
    def is_run(axes):
        return certify._is_still_offered(
            FAMILIES["shapes"], Recipe({"form": "squeezes", "Squeeze: axes": axes}, derived=True)
        )

    assert (is_run("[-2]"), is_run("[-1]")) == (True, False)


def test_a_fresh_baseline_of_a_family_runs_all_its_cases():
    family = FAMILIES["shapes"]
    fixed, _ = certify._cases(family, [*map(described, core(family))], 0, 0, 0)
    assert [pins for pins in fixed if certify._is_still_offered(family, Recipe(pins, derived=True))] == core(family)


def test_a_familys_baseline_runs_a_case_that_is_no_longer_the_plainest_with_its_option():
    name = "Conv: applied=twice Conv: auto_pad=SAME_UPPER form=conv"
    fixed, _ = certify._cases(FAMILIES["qdq"], [name, "plain", "form=misspelt"], 0, 0, 0)
    assert sorted(fixed, key=len) == [{}, {"Conv: applied": "twice", "Conv: auto_pad": "SAME_UPPER", "form": "conv"}]
