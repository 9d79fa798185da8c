"""Fuzzing, clusters and certificates."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from html.parser import HTMLParser
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import onnx
import psutil
import pytest
from hypothesis.database import InMemoryExampleDatabase

from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import core, near_miss_pins
from fusecheck.verification.campaign.fuzz import PatternSearch
from fusecheck.verification.campaign.statistics import PatternStatistics
from fusecheck.verification.campaign.trial import TrialResult
from fusecheck.verification.reports import campaign_files, campaign_terminal
from support import FAULTY, GELU, campaign, fusecheck, model, reported

pytestmark = pytest.mark.usefixtures("folder")
not_on_windows = pytest.mark.skipif(os.name == "nt", reason="it needs POSIX signals, or a machine without DirectML")


def wait_for_a_finding():
    deadline = time.monotonic() + 120
    while not any(Path("findings").glob("*/finding.json")):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@not_on_windows
def test_ctrl_c_loses_nothing_and_the_next_run_resumes():
    arguments = ["fuzz", "--subject", f"{FAULTY}:tanh_for_erf", "--pattern", "gelu", "--runtime", "cpu", "--time", "1h"]
    program = "import sys; from fusecheck.verification.cli import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", program, *arguments, "--workers", "1", "--json", "r.json"]) as fuzz:
        wait_for_a_finding()
        fuzz.send_signal(signal.SIGINT)
    first = json.loads(Path("r.json").read_bytes())
    assert (fuzz.returncode, first["interrupted"]) == (1, True)
    status, second = campaign("tanh_for_erf", "--time", "1s", command="fuzz")
    assert (status, second["failures_replayed"]) == (1, len(first["findings"]))


def test_near_misses_are_tried_again_around_what_the_subject_fuses():
    pattern = PATTERNS["fast-gelu"]
    steering = PatternSearch(
        pattern, PatternStatistics.of(pattern), random.Random(0), InMemoryExampleDatabase(), "needs a reader"
    )
    for recipe in islice(steering.queue, len(core(pattern))):
        steering.observe(TrialResult(dict(recipe.pins), "float32", fused=recipe.pins == {"after": "neg"}))
    again = [recipe.pins for recipe in islice(steering.queue, len(core(pattern)))]
    wanted = [pins | {"after": "neg"} for pins in near_miss_pins(pattern, "second-reader") if pins["form"] == "cube"]
    assert wanted
    assert all(pins in again for pins in wanted)


@not_on_windows
def test_without_directml(monkeypatch, capsys):
    monkeypatch.setenv("FUSECHECK_CACHE", "empty")
    status, report = reported("certify", "--pattern", "quick-gelu", "--examples", 2, "--workers", 1)
    assert (status, list(report["patterns"]["quick-gelu"]["executed"])) == (0, ["cpu"])
    assert "DirectML was not certified." in capsys.readouterr().out
    assert fusecheck("certify", "--runtime", "directml", "--workers", 1) == 3
    assert fusecheck("certify", "--strict", "--workers", 1) == 3
    onnx.save(model(GELU), "m.onnx")
    assert [fusecheck("check", "m.onnx", "m.onnx", *more) for more in ([], ["--strict"])] == [0, 3]


@not_on_windows
def test_without_directml_a_default_run_names_the_patterns_that_it_leaves_out(monkeypatch, capsys):
    monkeypatch.setenv("FUSECHECK_CACHE", "empty")
    two = {name: PATTERNS[name] for name in ("quick-gelu", "bias-split-gelu")}
    monkeypatch.setattr("fusecheck.verification.campaign.settings.PATTERNS", two)
    status, report = reported("certify", "--examples", 0, "--workers", 1)
    assert (status, report["left_out"]) == (0, ["bias-split-gelu"])
    assert "can run them: bias-split-gelu" in capsys.readouterr().out.splitlines()[-1]
    assert fusecheck("certify", "--examples", 0, "--workers", 1, "--pattern", "bias-split-gelu") == 4


def test_a_cluster_that_loses_a_worker_loses_no_finding():
    distributed = pytest.importorskip("distributed")
    _, local = campaign("tanh_for_erf", "--examples", 300, "--out", "local")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        victim = psutil.Process(next(iter(cluster.workers.values())).pid)

        def kill():
            wait_for_a_finding()
            victim.kill()

        (killer := threading.Thread(target=kill)).start()
        status, remote = campaign("tanh_for_erf", "--examples", 300, "--scheduler", cluster.scheduler_address)
        assert not killer.is_alive()
        assert not victim.is_running()
        kernels = "certify", "--kernels", "--runtime", "cpu", "--pattern", "Not"
        assert fusecheck(*kernels, "--scheduler", cluster.scheduler_address) == 0
    assert (status, remote["lost"], remote["patterns"]) == (1, [], local["patterns"])
    assert [finding["key"] for finding in remote["findings"]] == [finding["key"] for finding in local["findings"]]


def test_certificates_show_what_failed_and_what_did_not_run_and_keep_text_as_text(monkeypatch):
    shown = []
    monkeypatch.setattr(campaign_terminal, "show", shown.append)
    campaign("tanh_for_erf", "--html", "c.html", "--junit", "c.xml", "--markdown", "c.md")
    [report], tags = shown, []
    page = type("Page", (HTMLParser,), {"handle_starttag": lambda _, tag, attributes: tags.append(tag)})()
    page.feed(Path("c.html").read_text("utf-8"))
    assert tags.count("svg") >= 3
    assert "Failed" in Path("c.md").read_text("utf-8")
    # A rewrite that is wrong in float64 never reaches a device, so the error columns alone would look healthy.
    assert f"| gelu | {len(report.findings)} |" in Path("c.md").read_text("utf-8")
    assert f'<th>gelu</th><td><b class="bad">{len(report.findings)}</b>' in Path("c.html").read_text("utf-8")

    report.findings[0].spread = "<script>\0</script>"
    report.unavailable = {"directml": "it is not set up"}
    page.feed(campaign_files.html(report))
    assert {"script", "img"}.isdisjoint(tags)
    tests = ElementTree.fromstring(campaign_files.junit(report, strict=False).encode()).iter("testcase")
    outcomes = {test.get("name"): [child.tag for child in test] for test in tests}
    assert outcomes == {"float64": ["failure"], "cpu": [], "directml": ["skipped"]}
