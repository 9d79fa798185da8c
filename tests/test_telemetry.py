"""Every process of ours has ONNX Runtime's telemetry switched off. No test here imports it without that."""

import ast
import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fusecheck.verification.runtimes.pool import backend_of
from fusecheck.verification.runtimes.process import Died, Process
from fusecheck.verification.subjects.subject import Limits, start
from support import GELU, ROOT, model

VARIABLE = "ORT_DISABLE_TELEMETRY"
READ = f"import os; print('it is', repr(os.environ.get('{VARIABLE}')))"


@pytest.fixture
def unset(folder, monkeypatch):
    """With a stand-in for ONNX Runtime, so that a process which imports it too early sends nothing."""
    Path("onnxruntime.py").write_text(f"import os; assert '{VARIABLE}' in os.environ; raise ImportError")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.delenv(VARIABLE, raising=False)


def printed(*arguments, **variables):
    return subprocess.check_output([sys.executable, *arguments], env=os.environ | variables, text=True)


@pytest.mark.parametrize("package", ["fusions", "generators", "verification"])
def test_importing_any_package_sets_it(package, unset):
    """The command and a Dask worker run nothing of ours before that."""
    assert "it is '1'" in printed("-c", f"import fusecheck.{package}; {READ}")


def test_the_users_own_value_stays(unset):
    everything = "import fusecheck.fusions, fusecheck.generators, fusecheck.verification"
    assert "it is 'true'" in printed("-c", f"{everything}; {READ}", **{VARIABLE: "true"})


def test_the_pytest_plugin_sets_it_before_any_conftest(unset):
    Path("conftest.py").write_text(READ)
    Path("test_nothing.py").write_text("def test(): pass")
    assert "it is '1'" in printed("-m", "pytest", "-s")


def test_a_subjects_command_has_it(unset):
    Path("tool.py").write_text(f"import sys; sys.stdout = open('seen', 'w'); {READ}")
    with closing(start(f"{shlex.quote(sys.executable)} tool.py {{input}} {{output}}", Limits(60))) as subject:
        subject.rewrite(model(GELU))
    assert "it is '1'" in Path("seen").read_text()


def test_the_worker_of_any_runtime_has_it(any_runtime, unset):
    """It is started as a worker is, under Wine for DirectML, and ends before it imports anything."""
    [launch] = backend_of(any_runtime).launches("")
    with pytest.raises(Died, match="it is '1'"):
        Process([*launch.python, "-c", f"input(); {READ}"], launch.environment).call("", seconds=60)


def test_each_benchmark_sets_it_before_it_imports_a_package():
    for path in set(ROOT.glob("benchmarks/*.py")) - {ROOT / "benchmarks" / "no_telemetry.py"}:
        imports = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.Import | ast.ImportFrom)]
        names = (getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports)
        assert next(name for name in names if name not in sys.stdlib_module_names) == "no_telemetry", path
