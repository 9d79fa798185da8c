"""`certify --kernels` and `fuzz --kernels`, and their graphs."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from fusecheck.generators.operators import built, operators
from fusecheck.generators.operators.graphs import FORMS
from fusecheck.verification.audit import session
from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.request import Request
from fusecheck.verification.kernels import trial
from fusecheck.verification.kernels.cases import fixed_cases
from fusecheck.verification.kernels.faults import by_itself, confirmed, shrunk
from fusecheck.verification.kernels.known import DOCUMENTED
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


def test_the_fixed_cases_hold_each_option_each_neighbour_and_each_pair_of_types():
    cases = fixed_cases("Cast")
    for name, options in built("Cast", {}).offered.items():
        assert all({name: option} in cases for option in options[1:])
    assert {"type": "float16", "to": "uint8"} in cases
    assert {"after": "Relu", "also an output": "True"} in fixed_cases("Conv")


def test_the_example_of_each_documented_fault_has_the_choices_that_mark_it():
    faults = [fault for listed in DOCUMENTED.values() for fault in listed]
    assert [fault.cause for fault in faults if not fault.covers(built(fault.operator, fault.example))] == []


def test_a_documented_fault_is_known_and_its_script_shows_it(webgpu):
    options = "--kernels", "--runtime", webgpu, "--pattern", "InstanceNormalization", "--workers", 1
    status, report = reported("certify", *options, "--html", "page.html", "--markdown", "page.md", "--junit", "j.xml")
    silent = {finding["cause"]: finding for finding in report["findings"] if not finding["fails"]}
    shared = silent["InstanceNormalization is wrong beside one with another epsilon"]
    assert (status != 1, shared["known"]) == (True, True)
    assert subprocess.run([sys.executable, Path(shared["reproducer"], "reproduce.py")]).returncode == 1
    assert shared["key"] in Path("page.html").read_text(encoding="utf-8")
    assert [test.get("name") for test in ElementTree.parse("j.xml").iter("testcase")] == [webgpu]


def test_a_baseline_accepts_a_fault_and_tells_what_an_upgrade_mends_and_breaks(directml):
    gate = "certify", "--kernels", "--pattern", "IsInf", "--workers", 1, "--baseline", "b.toml"
    status, report = reported(*gate, "--update-baseline")
    [finding] = report["findings"]
    assert (status, finding["known"], finding["documented"]) == (0, True, False)
    [case], text = finding["shown_in"], Path("b.toml").read_text()
    Path("b.toml").write_text(text.replace(case, "rank=1", 1))  # as if an earlier release had been wrong there instead
    status, report = reported(*gate, "--seed", 1)
    assert (status, f"now shows in: {case}" in report["findings"][0]["message"]) == (1, True)
    assert any("no longer shows in: rank=1" in note for note in report["notes"])


def test_a_documented_fault_fails_the_gate_in_a_case_that_was_right(directml):
    gate = "certify", "--kernels", "--pattern", "LpNormalization", "--workers", 1, "--baseline", "b.toml"
    Path("b.toml").write_text(
        "format = 1\nseed = 0\nexamples = 0\n[patterns.LpNormalization]\nown = true\n"
        'cases = ["plain", "values=small"]\nunverified = {}\nruns.directml = {}\n'
    )
    status, report = reported(*gate)
    assert (status, [finding["documented"] for finding in report["findings"]]) == (1, [True])
    assert "now shows in: values=small" in report["regressions"][0]["message"]
    unsteady = 'unverified = {"directml: a fault did not show again" = ["values=small"]}'
    Path("b.toml").write_text(Path("b.toml").read_text().replace("unverified = {}", unsteady))
    assert fusecheck(*gate) == 0


def test_pytest_gates_each_operator(pytester):
    pytester.makepyfile(
        """
        from fusecheck.verification.testing import kernel_certification

        test_gated = kernel_certification(["Not", "GroupNorm"], runtimes=["cpu"], baseline="kernels.toml")
        test_bare = kernel_certification(["GroupNorm"], runtimes=["cpu"])
        """
    )
    pytester.runpytest_subprocess("--fusecheck-update-baseline").assert_outcomes(passed=1, skipped=1, failed=1)
    assert (pytester.path / "kernels.toml").read_text().count("\ncases = [") == 2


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
