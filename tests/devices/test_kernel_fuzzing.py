"""`fuzz --kernels`, and the graphs that it draws."""

import subprocess
import sys
from pathlib import Path

import pytest

from fusecheck.generators.operators import built, operators
from fusecheck.generators.operators.graphs import FORMS
from fusecheck.verification.audit import session
from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.request import Request
from fusecheck.verification.kernels import trial
from fusecheck.verification.kernels.faults import by_itself, confirmed, shrunk
from fusecheck.verification.kernels.trial import Outcome, tried, vetted
from support import fusecheck, reported, runtime, verdict

pytestmark = pytest.mark.usefixtures("folder")


def test_the_plainest_graph_of_nearly_every_operator_is_valid_and_agreed_on():
    outcomes = {name: vetted(built(name, {}), runtime("cpu")).outcome for name in FORMS if name in operators()}
    assert [name for name, outcome in outcomes.items() if outcome == Outcome.DISPUTED] == []
    assert sum(outcome == Outcome.RIGHT for outcome in outcomes.values()) > 0.85 * len(outcomes)


def test_a_silent_fault_shrinks_to_the_choice_that_it_needs(directml):
    traits = {"mode": "linear", "before": "Neg", "after": "Tanh", "values": "halves"}
    graph = built("com.microsoft::FastGelu", traits)
    found = tried(graph, runtime(directml))
    assert found.outcome == Outcome.WRONG
    fault = confirmed(shrunk(found, runtime(directml)), runtime(directml))
    assert (fault.traits, fault.finding.operators, fault.finding.known) == ({}, ["FastGelu"], True)


def test_the_command_finds_a_fault_whose_script_shows_it(webgpu):
    options = "--runtime", webgpu, "--pattern", "InstanceNormalization", "--seed", 1, "--workers", 1
    status, report = reported("fuzz", "--kernels", *options, "--time", "8s", "--html", "page.html")
    silent = [finding for finding in report["findings"] if not finding["fails"]]
    assert (status, bool(silent)) == (1, True)
    assert subprocess.run([sys.executable, Path(silent[0]["reproducer"], "reproduce.py")]).returncode == 1
    assert "InstanceNormalization" in Path("page.html").read_text(encoding="utf-8")


def test_a_shader_of_an_earlier_session_is_no_fault_of_one_node_but_of_two(webgpu):
    device, graph = runtime(webgpu), built("InstanceNormalization", {"epsilon": "0.25"})
    plain = vetted(built("InstanceNormalization", {}), runtime("cpu"))
    session.run(device.isolated(), plain.model, [plain.feed])
    session.run(device, plain.model, [plain.feed])
    assert (found := tried(graph, device)).outcome == Outcome.WRONG
    assert by_itself(found, device).graph.traits == {"epsilon": "0.25", "beside": "its plainest form"}
    session.run(device, plain.model, [plain.feed])
    assert verdict(found.model.proto, found.model.proto, webgpu).verdict.passed
    assert audit(found.model, Request([device], inputs=[("given", graph.feed)])).verdict.passed


def test_a_fault_of_the_reference_is_not_blamed_on_the_device(webgpu, monkeypatch):
    monkeypatch.setattr(trial, "representable", lambda y: y.like(y.value + 1, y.variance))
    assert tried(built("Tanh", {}), runtime(webgpu)).outcome == Outcome.DISPUTED


def test_right_kernels_pass_and_one_that_never_ran_does_not():
    short = "fuzz", "--kernels", "--runtime", "cpu", "--time", "1s", "--workers", 1
    status, report = reported(*short, "--pattern", "Neg", "--seed", 0)
    assert (status, report["findings"], report["runtimes"]["cpu"]["graphs"] > 0) == (0, [], True)
    assert fusecheck(*short, "--pattern", "GroupNorm") == 4
    assert fusecheck(*short, "--pattern", "NoSuchOperator") == 2
