"""The gate replays every saved reproducer, and an update keeps what it did not measure."""

import json
import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import FAULTY, ROOT, campaign, fusecheck, reported

pytestmark = pytest.mark.usefixtures("folder")
RELEASED = ROOT / "tests" / "released" / "42167e6"
BASELINE = Path("baseline.toml")
GATE, UPDATE = ("--baseline", BASELINE), ("--baseline", BASELINE, "--update-baseline")
WRONG = f"{FAULTY}:tanh_for_erf"
RAISES = "def optimize(model):\n    raise RuntimeError('broken')\n"


@pytest.fixture(scope="module")
def plain_gelu(tmp_path_factory):
    """The reproducer of a Gelu that `tanh_for_erf` gets wrong."""
    out = tmp_path_factory.mktemp("findings")
    options = "--pattern", "gelu", "--runtime", "cpu", "--workers", 1, "--examples", 0, "--out", out
    fusecheck("certify", "--subject", WRONG, *options)
    return next(file.parent for file in out.glob("*/finding.json") if not json.loads(file.read_bytes())["traits"])


def commit(reproducer, place="findings/kept", **changes):
    manifest = shutil.copytree(reproducer, Path(place)) / "finding.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | changes))
    return manifest


def another_pattern(subject, *options):
    return campaign(subject, "--examples", 0, *options, pattern="quick-gelu")


def test_a_reproducer_of_another_pattern_is_replayed_until_it_is_accepted_or_gone(plain_gelu):
    manifest = commit(plain_gelu, "findings/2026/kept")
    committed = manifest.read_bytes()
    status, report = another_pattern("tanh_for_erf", "--junit", "r.xml")
    assert (status, [finding["reproducer"] for finding in report["findings"]]) == (1, [str(manifest.parent)])
    assert ElementTree.parse("r.xml").find(".//failure") is not None
    assert manifest.read_bytes() == committed
    assert another_pattern("tanh_for_erf", *UPDATE)[0] == 0
    assert "[findings.gelu-wrong" in BASELINE.read_text()
    assert another_pattern("sound", *UPDATE)[0] == 0
    assert another_pattern("tanh_for_erf", *GATE)[0] == 1


def test_a_region_is_given_to_the_subject(plain_gelu):
    region = shutil.copytree(RELEASED / "check-wrong-c3497a", Path("findings", "region"))
    shutil.copy(plain_gelu / "before.onnx", region)
    shutil.copy(plain_gelu / "inputs-1.npz", region / "inputs.npz")
    assert [fusecheck("replay", region, "--subject", subject) for subject in (WRONG, "builtin-cpu")] == [1, 0]
    status, report = another_pattern("tanh_for_erf")
    assert (status, [finding["pattern"] for finding in report["findings"]]) == (1, ["seeds"])
    status, report = another_pattern("sound")
    assert (status, len(report["replays"])) == (0, 2)  # with the case that the last run saved


def test_a_reproducer_that_cannot_be_judged_is_no_pass(plain_gelu, monkeypatch):
    commit(plain_gelu)
    status, report = another_pattern("unknown_operator")
    assert (status, "kept was not verified" in report["not_verified"][0]) == (4, True)
    commit(plain_gelu, "other/kept", runtime="webgpu")
    monkeypatch.setenv("FUSECHECK_CACHE", "empty")
    options = "--pattern", "quick-gelu", "--examples", 0, "--workers", 1, "--out", "other"
    status, report = reported("certify", *options)
    assert (status, "needs webgpu" in report["not_verified"][0]) == (4, True)


@pytest.mark.parametrize("lost", ["finding.json", "before.onnx", "inputs-1.npz"])
def test_a_damaged_reproducer_is_refused(lost, plain_gelu, capsys):
    commit(plain_gelu).with_name(lost).unlink()
    assert fusecheck("certify", "--pattern", "quick-gelu", "--runtime", "cpu") == 2
    assert "kept" in capsys.readouterr().err


def test_replay_takes_several_folders_or_a_folder_of_them(plain_gelu, capsys):
    commit(plain_gelu, "findings/a").write_text("{")
    commit(plain_gelu, "findings/deep/b")
    shutil.copytree(RELEASED / "check-wrong-c3497a", "findings/c")
    assert fusecheck("replay", "findings", "--subject", WRONG) == 1
    assert "3 reproducers: 1 still failing, 1 gone, 1 not verified." in capsys.readouterr().out
    assert fusecheck("replay", "findings", "--subject", "builtin-cpu") == 2
    assert fusecheck("replay", "findings/deep", "findings/c", "--subject", "builtin-cpu") == 0
    Path("empty").mkdir()
    assert fusecheck("replay", "empty") == 2


def test_an_update_keeps_what_it_did_not_measure():
    campaign("ignores_overrides", *UPDATE, "--pattern", "quick-gelu")
    BASELINE.write_text(BASELINE.read_text().replace('reason = ""', 'reason = "agreed"'))
    text = BASELINE.read_text()
    Path("broken.py").write_text(RAISES)
    status, report = campaign("broken.py:optimize", *UPDATE, "--out", "elsewhere")
    assert (status, "left alone" in report["notes"][-1], BASELINE.read_text()) == (4, True, text)

    # The reproducers of gelu are replayed here, and must not narrow its accepted finding.
    assert another_pattern("ignores_overrides", *UPDATE)[0] == 0
    old, new = tomllib.loads(text), tomllib.loads(BASELINE.read_text())
    assert (new["examples"], new["patterns"]["quick-gelu"]["examples"]) == (8, 0)
    assert new["patterns"]["gelu"] == old["patterns"]["gelu"]
    assert all(new["findings"][key] == entry for key, entry in old["findings"].items() if key.startswith("gelu"))
    gate = "certify", "--subject", f"{FAULTY}:ignores_overrides", "--runtime", "cpu", "--workers", 1, *GATE
    status, report = reported(*gate)
    assert (status, [summary["examples"] for summary in report["patterns"].values()]) == (0, [8, 0])


def test_an_update_keeps_the_size_of_another_runtime_and_a_finding_that_a_crash_hides():
    campaign("sound", *UPDATE)
    hidden = '[findings.gelu-wrong-abcdef]\nreason = "agreed"\nfixed_cases = 1\nshown_in = ["scope=loop"]\n'
    BASELINE.write_text(BASELINE.read_text().replace("runs.cpu", "runs.webgpu") + hidden)
    assert campaign("raises", *UPDATE, "--examples", 0)[0] == 0
    new = tomllib.loads(BASELINE.read_text())
    assert (new["examples"], new["patterns"]["gelu"]["runs"]["webgpu"]["float32"]["examples"]) == (0, 8)
    assert new["findings"]["gelu-wrong-abcdef"]["reason"] == "agreed"


def test_from_pytest(plain_gelu, pytester):
    pytest.importorskip("xdist")

    def run(optimizer, *options):
        pytester.makepyfile(optimizer=optimizer)
        return pytester.runpytest_subprocess("--fusecheck-runtime=cpu", *options)

    pytester.makepyfile(
        """
        from fusecheck.verification.testing import certification
        from optimizer import optimize

        test_it = certification(optimize, ["quick-gelu"], baseline="baseline.toml")
        """
    )
    commit(plain_gelu, pytester.path / "findings" / "kept")
    sound, wrong = (f"{FAULTY.read_text()}\noptimize = {name}" for name in ("sound", "tanh_for_erf"))
    run(sound, "--fusecheck-update-baseline").assert_outcomes(passed=2)
    text = (pytester.path / BASELINE).read_text()
    result = run(wrong, "-n2")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_it?cpu-saved-reproducers?*", "wrong  gelu  *"])
    run(RAISES, "--fusecheck-update-baseline", "--fusecheck-out=elsewhere").assert_outcomes(failed=1)
    assert (pytester.path / BASELINE).read_text() == text
