"""The plugin, from someone else's repository."""

import copy
import os
import subprocess
import sys

import pytest

from fusecheck.verification.testing import assert_sound, certification
from support import FAULTY, case, fused

TESTS = """
from fusecheck.verification.testing import certification
from optimizer import optimize

test_optimizer = certification(optimize, ["gelu", "quick-gelu"], baseline="baseline.toml")
"""


@pytest.fixture
def repository(pytester):
    def write(optimizer):
        pytester.makepyfile(optimizer=f"{FAULTY.read_text()}\noptimize = {optimizer}", test_optimizer=TESTS)
        return lambda *options: pytester.runpytest_subprocess("--fusecheck-runtime=cpu", *options)

    return write


def test_gating_a_release(repository, pytester):
    pytest.importorskip("xdist")
    repository("sound")("--fusecheck-update-baseline", "-n2").assert_outcomes(passed=2)
    assert (pytester.path / "baseline.toml").read_text().count("\ncases = [") == 2
    result = repository("tanh_for_erf")("--fusecheck-seed=3")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["wrong  gelu  *", "  A valid variant.", "  Output * differs by *", "  Reproduce: *"])


@pytest.mark.skipif(os.name == "nt", reason="on Windows, DirectML is a dependency")
def test_without_directml_nothing_passes_in_its_name(pytester, monkeypatch):
    monkeypatch.setenv("FUSECHECK_CACHE", str(pytester.path / "empty"))
    pytester.makepyfile(
        """
        from fusecheck.verification.testing import certification

        test_default = certification("builtin")
        test_named = certification("builtin", ["bias-split-gelu"])
        """
    )
    result = pytester.runpytest_subprocess("-k", "default and (quick or split)")
    result.assert_outcomes(passed=1, skipped=3)
    result.stdout.fnmatch_lines(["*bias-split-gelu on cpu: left out*", "*DirectML was not certified*"])
    pytester.runpytest_subprocess("-k", "named").assert_outcomes(failed=1, skipped=1)
    for required in "--fusecheck-runtime=directml", "--fusecheck-strict":
        pytester.runpytest_subprocess("-k", "directml-quick", required).assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("optimizer", "outcomes"),
    [
        ("only_gelu", {"passed": 1, "skipped": 1}),
        ("idle", {"failed": 2}),
        ("unknown_operator", {"failed": 1, "passed": 1}),
    ],
)
def test_what_is_not_verified_fails_unless_it_is_one_pattern_left_alone(optimizer, outcomes, repository, pytester):
    run = repository(optimizer)
    pytester.makepyfile(test_optimizer=TESTS.replace(', baseline="baseline.toml"', ""))
    run().assert_outcomes(**outcomes)


def test_a_run_that_does_not_use_it_imports_nothing_heavy():
    code = "import sys, fusecheck.verification.pytest_plugin; print({'numpy', 'onnx', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_subject_needs_a_name():
    with pytest.raises(TypeError, match="top level of a module"):
        certification(lambda model: model)


def test_assert_sound():
    gelu = case("gelu")
    result = fused(gelu.model)
    assert_sound(gelu, result)
    result.graph.node[0].op_type = "FastGelu"
    with pytest.raises(AssertionError, match=r"wrong\n.* differs by"):
        assert_sound(gelu, result)
    result.graph.node[0].domain = result.opset_import[-1].domain = "vendor"
    with pytest.raises(AssertionError, match="could not judge"):
        assert_sound(gelu, result)


def test_assert_sound_fails_where_the_runtime_has_no_kernel():
    norm = case("group-norm")
    with pytest.raises(AssertionError, match="no kernel"):
        assert_sound(norm, fused(norm.model), "cpu")


def test_assert_sound_judges_against_the_model_as_it_was_made():
    gelu = case("gelu")
    next(node for node in gelu.model.graph.node if node.op_type == "Erf").op_type = "Tanh"
    with pytest.raises(AssertionError, match=r"wrong\n.* differs by"):
        assert_sound(gelu, copy.deepcopy(gelu.model))


def test_a_baseline_skips_the_patterns_that_it_does_not_name_and_needs_one_of_the_runtimes(repository, pytester):
    run = repository("tanh_for_erf")
    run("--fusecheck-update-baseline", "-k", "quick").assert_outcomes(passed=1)
    pytester.makepyfile(test_optimizer=TESTS.replace('["gelu", "quick-gelu"], ', ""))
    run("-k", "gelu").assert_outcomes(passed=1, skipped=4)
    baseline = pytester.path / "baseline.toml"
    baseline.write_text(baseline.read_text().replace("runs.cpu", "runs.directml"))
    run("-k", "quick").stdout.fnmatch_lines(["*has nothing on cpu*", "*1 failed*"])
