"""One certification test: a pattern on a runtime."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import pytest

from ..base.errors import BadInput, Unavailable
from ..base.scratch import scratch_folder
from ..base.text import printable
from ..campaign.campaign import Campaign
from ..campaign.gate.gate import gated
from ..campaign.gate.loading import opened
from ..campaign.gate.validate import check_fit
from ..campaign.report import PatternSummary, Report
from ..campaign.settings import Settings
from ..campaign.workers.local import ThisProcess
from ..campaign.workers.worker_state import WorkerState
from ..judge.verdict import Status
from ..reports import wording
from ..reproducers.folders import check_out
from ..runtimes.pool import DEFAULT_RUNTIMES, canonical
from .options import PROFILES, PROPERTY


def runtimes_of(config: pytest.Config, named: Sequence[str]) -> list[str]:
    try:
        return list(dict.fromkeys(map(canonical, config.option.fusecheck_runtime or named or DEFAULT_RUNTIMES)))
    except BadInput as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


@dataclass(frozen=True)
class Certification:
    """`settings` hold what the user named, for all tests."""

    settings: Settings
    baseline: Path | None
    _glances: dict[str, PatternSummary] = field(default_factory=dict)

    def run(self, request: pytest.FixtureRequest, state: WorkerState, pattern: str, runtime: str) -> None:
        """Pass, fail, or skip where other tests answer for this one."""

        def note(line: str) -> None:
            request.node.user_properties.append((PROPERTY, printable(line)))

        def skip(reason: str) -> NoReturn:
            note(f"{pattern} on {runtime}: {reason}")
            pytest.skip(printable(reason))

        options = request.config.option
        named = options.fusecheck_runtime or self.settings.runtimes
        try:
            report = self._certify(request, state, pattern, (runtime,), options.fusecheck_update_baseline)
            for line in [*report.notes, *(f"known finding {f.key}: {f.cause}" for f in report.findings if f.known)]:
                note(line)
            if report.verdict.status == Status.FAILED:
                _fail("\n\n".join(wording.failures(report)))
            if not report.verdict.passed:
                unverified = "; ".join(each.reason for each in report.verdict.unverified)
                if excuse := self._excuse(request, state, report, named):
                    skip(f"{excuse}: {unverified}")
                _fail(f"Not verified on {runtime}: {unverified}")
        except Unavailable as error:
            if named or options.fusecheck_strict or runtime == "cpu":
                _fail(f"{wording.not_certified(runtime)} {error}")
            skip(f"{wording.not_certified(runtime)} {error}")
        except BadInput as error:
            _fail(str(error))
        summary, [device] = report.patterns[pattern], report.provenance.devices
        counts = f"{summary.fused}/{summary.variants} variants fused, {summary.executed[runtime]} cases run"
        worst = wording.ratio(max(run.worst_ratio for run in summary.runs))
        note(f"{pattern} on {runtime} ({device.device}): {counts}, worst error {worst} of its bound")

    def _excuse(self, request: pytest.FixtureRequest, state: WorkerState, report: Report, named: Sequence[str]) -> str:
        """Why `certify` would not fail for this test's gaps, if it would not. It sees all patterns and runtimes."""
        [(pattern, summary)], strict = report.patterns.items(), request.config.option.fusecheck_strict
        others = (self._glance(state, name) for name in self.settings.patterns if name != pattern)
        if not report.verdict.exit_status(strict):
            return "not verified, as the baseline accepts"
        if summary.left_alone:
            skipped = pattern not in report.claimed and any(not other.left_alone for other in others)
            return "the subject leaves this pattern alone" if skipped else ""
        if summary.could_not_judge or len(runtimes_of(request.config, named)) == 1:
            return ""
        together = self._certify(request, state, pattern, tuple(map(canonical, named)), updating=False)
        if not replace(together, required=[]).verdict.exit_status(strict):
            return "another runtime ran its results"
        lacks_runtime = self.settings.default_patterns and together.unavailable and not strict
        if lacks_runtime and summary.without_kernel and any(not (o.left_alone or o.without_kernel) for o in others):
            return "left out, as no runtime here can run it"
        return ""

    def _glance(self, state: WorkerState, pattern: str) -> PatternSummary:
        """What the subject makes of another pattern's fixed cases. Its own tests may run in another process."""
        if pattern not in self._glances:
            with closing(ThisProcess(state)) as workers, scratch_folder() as out:
                report = gated(Campaign(self._narrowed(pattern, ("cpu",)), workers, out), 0, 0, None, None)
            if report.interrupted:
                raise KeyboardInterrupt
            self._glances[pattern] = report.patterns[pattern]
        return self._glances[pattern]

    def _narrowed(self, pattern: str, runtimes: tuple[str, ...]) -> Settings:
        return replace(self.settings, patterns={pattern: self.settings.patterns[pattern]}, runtimes=runtimes)

    def _certify(
        self,
        request: pytest.FixtureRequest,
        state: WorkerState,
        pattern: str,
        runtimes: tuple[str, ...],
        updating: bool,
    ) -> Report:
        options, path = request.config.option, request.path.parent / self.baseline if self.baseline else None
        if baseline := opened(path, updating, self.settings):
            check_fit(baseline, self.settings, runtimes_of(request.config, self.settings.runtimes), updating)
            listed = {*baseline.patterns, *self.settings.claims}
            if self.settings.default_patterns and not updating and pattern not in listed:
                pytest.skip(f"the baseline does not name {pattern}")  # a pattern of a later release must not break it
        examples = PROFILES.get(options.fusecheck_profile, None if baseline else PROFILES["quick"])
        out = request.config.invocation_params.dir / options.fusecheck_out
        check_out(out)
        with closing(ThisProcess(state)) as workers:
            campaign = Campaign(self._narrowed(pattern, runtimes), workers, out)
            try:
                report = gated(campaign, examples, options.fusecheck_seed, baseline, path if updating else None)
            except Unavailable as error:
                record = baseline.patterns.get(pattern) if baseline and not updating else None
                if record and any(map(record.runs.get, runtimes)):
                    raise BadInput(
                        f"The baseline {path} covers {runtimes[0]}, which no longer runs: {error}"
                    ) from error
                raise
        if report.interrupted:
            raise KeyboardInterrupt
        return report


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(printable(message), pytrace=False) from None
