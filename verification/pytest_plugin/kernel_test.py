"""One test of a runtime's kernels: an operator on a runtime."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from ..base.errors import BadInput, Unavailable
from ..base.text import counted, printable
from ..campaign.gate.baseline import Baseline
from ..campaign.gate.gate import gated
from ..campaign.gate.loading import opened
from ..campaign.gate.update import update
from ..campaign.gate.validate import check_fit
from ..campaign.kernels.campaign import KernelCampaign
from ..campaign.kernels.report import KernelReport
from ..campaign.settings import Settings
from ..campaign.workers.local import ThisProcess
from ..campaign.workers.worker_state import WorkerState
from ..judge.decide.verdict import Status
from ..judge.run.compare.device import NO_KERNEL
from ..reports import kernels, wording
from ..reproducers.folders import check_out
from .certification_test import fail, runtimes_of
from .options import PROFILES, PROPERTY
from .saved import out_folder


@dataclass
class KernelCertification:
    settings: Settings
    baseline: Path | None
    _opened: dict[Path | None, Baseline | None] = field(default_factory=dict)  # it lists every case, so it is read once

    def locate(self, _: pytest.Metafunc) -> None:
        """Nothing follows from the test's place."""

    def tests(self, _: pytest.Config) -> list[str]:
        return [*self.settings.patterns]

    def run(self, request: pytest.FixtureRequest, state: WorkerState, pattern: str, runtime: str) -> None:
        path = request.path.parent / self.baseline if self.baseline else None
        updated = path if request.config.option.fusecheck_update_baseline else None
        try:
            report = self._certify(request.config, state, pattern, runtime, path, updated)
            status = report.verdict.exit_status(request.config.option.fusecheck_strict)
            written = [update(updated, report, not report.verdict.exit_status())] if updated else []
        except (BadInput, Unavailable) as error:
            fail(str(error))
        known = (f"known finding {found.key}: {found.cause}" for found in report.findings if found.known)
        request.node.user_properties += [(PROPERTY, printable(line)) for line in (*report.notes, *known, *written)]
        gaps = "; ".join(each.reason for each in report.verdict.unverified)
        if report.verdict.status == Status.FAILED:
            fail(
                "\n\n".join([*map(kernels.failure, report.new_findings), *map(wording.regression, report.regressions)])
            )
        if self.settings.default_patterns and report.why_never_ran(runtime, pattern) == NO_KERNEL:
            pytest.skip(f"{runtime} has no kernel for it")
        if status:
            fail(f"Not verified: {gaps}")
        if gaps:
            pytest.skip(
                printable(
                    f"not verified, as the baseline accepts: {gaps}; {counted(report.graphs(runtime), 'graph')} ran"
                )
            )

    def _certify(
        self,
        config: pytest.Config,
        state: WorkerState,
        pattern: str,
        runtime: str,
        path: Path | None,
        updated: Path | None,
    ) -> KernelReport:
        if path not in self._opened:
            self._opened[path] = opened(path, bool(updated), self.settings)
        if baseline := self._opened[path]:
            check_fit(baseline, self.settings, runtimes_of(config, self.settings.runtimes), bool(updated))
            if self.settings.default_patterns and not updated and pattern not in baseline.patterns:
                pytest.skip(f"the baseline does not name {pattern}")
        check_out(out := out_folder(config))
        settings = replace(self.settings, patterns={pattern: self.settings.patterns[pattern]}, runtimes=(runtime,))
        with closing(ThisProcess(state)) as workers:
            examples, seed = PROFILES.get(config.option.fusecheck_profile), config.option.fusecheck_seed
            report = gated(KernelCampaign(settings, workers, out), examples, seed, baseline, updated)
        if report.interrupted:
            raise KeyboardInterrupt
        assert isinstance(report, KernelReport)
        return report
