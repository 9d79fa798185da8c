"""The pytest hooks. Every run of pytest imports this file, so it imports the rest only when needed."""

import argparse
from collections.abc import Iterator
from contextlib import closing

import pytest

from .options import CORPUS, PROFILES, PROPERTY

WATCH = "fusecheck-watch"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fusecheck", "certifying ONNX optimizers").addoption
    add("--fusecheck-runtime", action="append", default=[], metavar="R", help="require this runtime, and no others")
    add("--fusecheck-profile", choices=PROFILES, help="how many cases to run (the baseline's, or quick)")
    add("--fusecheck-strict", action="store_true", help="DirectML must be there, unless runtimes are named")
    add("--fusecheck-seed", type=int, default=0, metavar="N", help="the seed (0)")
    add("--fusecheck-update-baseline", action="store_true", help="write each baseline from this run")
    add("--fusecheck-out", default="findings", metavar="DIR", help="where reproducers go (findings)")
    add("--fusecheck-corpus", metavar="DIR", help="save what a watch or assert_equivalent passes, as seeds for --from")
    add(
        "--fusecheck-watch",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="judge every rewrite that this function makes, and fail the test that made a wrong one",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import a watched function, and call it."""
    _start_watch(early_config, early_config.known_args_namespace)


def _start_watch(config: pytest.Config, options: argparse.Namespace) -> None:
    if options.fusecheck_watch and not config.pluginmanager.has_plugin(WATCH):
        from .watch.hooks import Watch

        config.pluginmanager.register(Watch(config, options), WATCH)


def pytest_configure(config: pytest.Config) -> None:
    _start_watch(config, config.option)  # if it was a conftest.py that loaded this plugin
    if folder := config.option.fusecheck_corpus:  # an assertion is given no context but the environment
        patch = pytest.MonkeyPatch()
        patch.setenv(CORPUS, str(config.invocation_params.dir / folder))
        config.add_cleanup(patch.undo)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "fusecheck_runtime" in metafunc.fixturenames:
        from .certification_test import runtimes_of

        certification = vars(metafunc.function)["certification"]
        certification.locate(metafunc)
        metafunc.parametrize("fusecheck_runtime", runtimes_of(metafunc.config, certification.settings.runtimes))
        metafunc.parametrize("pattern", certification.tests(metafunc.config))


@pytest.fixture(scope="session")
def fusecheck_workspace() -> Iterator[object]:
    """The subjects and runtimes, which start once for all tests."""
    from ..campaign.workers.worker_state import WorkerState

    with closing(WorkerState()) as state:
        yield state


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """The lines travel on the tests' reports, which is how they get here from pytest-xdist's workers."""
    reports = (report for outcome in ("passed", "failed", "skipped") for report in terminalreporter.getreports(outcome))
    properties = (entry for report in reports for entry in getattr(report, "user_properties", ()))
    if lines := sorted({str(line) for name, line in properties if name == PROPERTY}):
        terminalreporter.section("fusecheck")
        terminalreporter.line("\n".join(lines))
