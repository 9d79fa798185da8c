"""One certification test: a pattern on a runtime."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import pytest

from ..campaign.baseline import opened
from ..campaign.campaign import Campaign
from ..campaign.fitting import check_fit
from ..campaign.gate import gated
from ..campaign.report import Report
from ..campaign.settings import Settings
from ..campaign.workers import ThisProcess
from ..campaign.workspace import Workspace
from ..judge.verdict import Status
from ..model.errors import BadInput, Unavailable
from ..model.text import printable
from ..reports import wording
from ..runtimes.pool import PROVIDERS, canonical
from .options import PROFILES, PROPERTY


def runtimes_of(config: pytest.Config, named: Sequence[str]) -> list[str]:
    try:
        return list(dict.fromkeys(map(canonical, config.option.fusecheck_runtime or named or PROVIDERS)))
    except BadInput as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


@dataclass(frozen=True)
class Certification:
    """`settings` hold what the user named, for all tests. `default_patterns` is set if that was no pattern."""

    settings: Settings
    baseline: Path | None
    default_patterns: bool

    def run(self, request: pytest.FixtureRequest, workspace: Workspace, pattern: str, runtime: str) -> None:
        def note(line: str) -> None:
            request.node.user_properties.append((PROPERTY, printable(line)))

        def not_verified(reason: str) -> NoReturn:
            note(f"{pattern} on {runtime}: not verified: {reason}")
            if request.config.option.fusecheck_strict:
                _fail(f"Not verified on {runtime}: {reason}")
            pytest.skip(printable(f"not verified on {runtime}: {reason}"))

        try:
            report = self._certify(request, workspace, pattern, runtime)
        except BadInput as error:
            report = error
        if isinstance(report, Unavailable) and not (self.settings.runtimes or request.config.option.fusecheck_runtime):
            not_verified(f"{wording.not_certified(runtime)} {report}")
        if isinstance(report, BadInput):
            _fail(str(report))
        for line in [*report.notes, *(f"known finding {f.key}: {f.cause}" for f in report.findings if f.known)]:
            note(line)
        if (verdict := report.verdict).status == Status.FAILED:
            _fail("\n\n".join(wording.failures(report)))
        if not verdict.passed:
            not_verified("; ".join(gap.reason for gap in verdict.gaps))
        summary, [device] = report.patterns[pattern], report.provenance.devices
        counts = f"{summary.fused}/{summary.variants} variants fused, {summary.executed[runtime]} cases run"
        worst = wording.ratio(max(run.worst_ratio for run in summary.runs))
        note(f"{pattern} on {runtime} ({device.device}): {counts}, worst error {worst} of its bound")

    def _certify(
        self, request: pytest.FixtureRequest, workspace: Workspace, pattern: str, runtime: str
    ) -> Report | BadInput:
        options, path = request.config.option, request.path.parent / self.baseline if self.baseline else None
        updated = path if options.fusecheck_update_baseline else None
        if baseline := opened(path, bool(updated)):
            check_fit(baseline, self.settings, runtimes_of(request.config, self.settings.runtimes), bool(updated))
            if self.default_patterns and not updated and pattern not in {*baseline.patterns, *self.settings.claims}:
                pytest.skip(f"the baseline does not name {pattern}")  # a pattern of a later release must not break it
        examples = PROFILES.get(options.fusecheck_profile, None if baseline else PROFILES["quick"])
        settings = replace(self.settings, patterns={pattern: self.settings.patterns[pattern]}, runtimes=(runtime,))
        with closing(ThisProcess(workspace)) as workers:
            campaign = Campaign(settings, workers, request.config.invocation_params.dir / options.fusecheck_out)
            try:
                report = gated(campaign, examples, options.fusecheck_seed, baseline, updated)
            except Unavailable as error:
                if (
                    baseline
                    and not updated
                    and pattern in baseline.patterns
                    and baseline.patterns[pattern].runs.get(runtime)
                ):
                    raise BadInput(f"The baseline {path} covers {runtime}, which no longer runs: {error}") from error
                raise
        if report.interrupted:
            raise KeyboardInterrupt
        return report


def _fail(message: str) -> NoReturn:
    pytest.fail(printable(message), pytrace=False)
