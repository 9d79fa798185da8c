"""The hooks of `--fusecheck-watch`, which are registered only in a run that has the option."""

import argparse
from collections.abc import Callable, Generator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pytest

from .intercept import Target, Unwatchable, watch_imports

if TYPE_CHECKING:
    from .recorder import Recorder
    from .tally import Record

OUTSIDE = "(outside any test)"
FROM_WORKER = "fusecheck_watch"


class Watch:
    """It starts before any conftest.py, which may have to run before onnx or numpy is imported. So those come late."""

    def __init__(self, config: pytest.Config, options: argparse.Namespace) -> None:
        self._config, self._options, patch = config, options, pytest.MonkeyPatch()
        self._records: list[Record] = []
        self._problems: list[str] = []
        self._shortfalls: list[str] = []
        self._targets = {
            name: Target(name, config.invocation_params.dir, partial(self._observe, name), patch)
            for name in options.fusecheck_watch
        }
        for name, target in self._targets.items():
            if not (target.module and target.attribute):
                raise pytest.UsageError(f"--fusecheck-watch needs MODULE:FUNCTION or FILE.py:FUNCTION, not {name!r}")
        config.add_cleanup(patch.undo)
        watch_imports(self._targets.values(), patch)
        self._offer_modules()

    @cached_property
    def _recorder(self) -> "Recorder":
        from .recorder import Recorder

        folder = self._options.fusecheck_corpus
        corpus = self._config.invocation_params.dir / folder if folder else None
        return Recorder(self._options.fusecheck_runtime, corpus)

    def _observe(self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        return self._recorder.observe(name, function, args, kwargs)

    def _offer_modules(self) -> None:
        """For those that no ordinary import loads: conftest.py, test modules, and compiled ones."""
        for target in self._targets.values():
            for module in target.loaded_modules():
                target.offer(module)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._offer_modules()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """No test runs if a name is wrong. An error that was raised here would crash a worker of pytest-xdist."""
        from ...base.errors import BadInput
        from ..pairs import worker_state

        for name, target in self._targets.items():
            try:
                target.require()
            except Unwatchable as error:
                self._problems.append(f"--fusecheck-watch cannot watch {name}: {error}")
        try:
            if self._runs_tests:  # they start now, while no test has mocked what that needs
                worker_state().runtimes.select(self._options.fusecheck_runtime or ["cpu"])
        except BadInput as error:
            self._problems.append(f"--fusecheck-runtime: {error}")
        if self._problems:
            items.clear()

    def pytest_collection_finish(self) -> None:
        self._records += self._recorder.judge(OUTSIDE)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Fail the test that made a wrong rewrite. What its fixtures made waits for the test, if that will run."""
        if call.when == "setup" and not call.excinfo:
            return (yield)
        message = self._judge(item.nodeid)
        if is_only_failure := bool(message) and not call.excinfo:
            call.excinfo = _failure(message)  # so that a mark such as xfail applies to it
        report = yield
        if message and not (report.failed or hasattr(report, "wasxfail")):
            report.outcome, report.longrepr = "failed", message
        elif message and not (is_only_failure and message in report.longreprtext):
            report.sections.append(("fusecheck", message))
        return report

    def _judge(self, test: str) -> str:
        """Judge the calls so far, and describe the wrong ones."""
        from .tally import failure

        records = self._recorder.judge(test)
        self._records += records
        return failure(records)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        from .tally import Record

        records, problems = getattr(node, "workeroutput", {}).pop(FROM_WORKER, ([], []))
        known = {record for record in self._records if record.test == OUTSIDE}  # every worker collects the tests
        self._records += [record for fields in records if (record := Record(*fields)) not in known]
        self._problems += problems

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from .tally import Outcome, shortfall

        self._judge(OUTSIDE)
        self._problems += self._recorder.problems
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[FROM_WORKER] = [*map(tuple, self._records)], self._problems
            return
        if self._problems:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif self._runs_tests and session.exitstatus != pytest.ExitCode.USAGE_ERROR:
            self._shortfalls = [text for name in self._targets if (text := shortfall(name, self._records))]
            if any(record.test == OUTSIDE and record.outcome == Outcome.WRONG for record in self._records):
                self._shortfalls.append("Failed: a wrong rewrite was made outside any test.")
        if self._shortfalls and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @property
    def _runs_tests(self) -> bool:
        modes = "collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow"
        return not any(self._config.getoption(mode, False) for mode in modes)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from ...base.text import printable
        from .tally import summary

        if not (self._problems or self._records or self._shortfalls):
            return
        terminalreporter.section("fusecheck watch")
        for name in self._targets if self._records or not self._problems else ():
            for line in summary(name, self._records):
                terminalreporter.line(line)
        for line in dict.fromkeys([*self._shortfalls, *(f"ERROR: {problem}" for problem in self._problems)]):
            terminalreporter.line(printable(line), red=True, bold=True)
        for text in self._shortfalls:  # or pytest's last line would be green
            report = pytest.TestReport("", ("", None, ""), {}, "failed", text, "teardown")
            terminalreporter.stats.setdefault("watch unmet", []).append(report)


def _failure(message: str) -> pytest.ExceptionInfo[BaseException]:
    try:
        pytest.fail(message, pytrace=False)
    except pytest.fail.Exception:
        return pytest.ExceptionInfo.from_current()
