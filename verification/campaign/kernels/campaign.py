"""What a campaign does otherwise where its patterns are operators: how it tries, counts and files a case."""

from concurrent.futures import Future
from functools import partial

from fusecheck.generators.recipes import Recipe

from ...judge.finding import Finding
from ...judge.judgement import Judgement
from ...judge.run.compare.device import Measurement
from ...kernels.cases import fixed_cases, operator_of
from ...kernels.faults import Faults
from ...reproducers.folders import saving
from ...reproducers.regions import manifest_on
from ...reproducers.writer import save
from ...runtimes.process import Died
from ...triage.buckets import Bucket
from ..campaign import Batch, Campaign
from ..report import Report
from ..trial import TrialResult
from ..workers.devices import DeviceGroup
from .report import KernelReport, KernelStatistics
from .tasks import NOT_AGAIN, KernelResult, fault_behind, try_graphs


class KernelCampaign(Campaign):
    failures_share = 1.0  # of the time, for shrinking graphs that fail, where each try may cost a process
    _on_failures = 0.0

    def start(self) -> None:
        if not self.groups:
            self.faults = Faults()
            self.buckets.by_key = self.faults.by_key
        super().start()

    def _new_statistics(self, pattern: str) -> KernelStatistics:
        return KernelStatistics(item for traits in fixed_cases(operator_of(pattern)) for item in traits.items())

    def _try(self, group: DeviceGroup, batch: Batch) -> Future[list[TrialResult]]:
        return self.submit(group, try_graphs, batch.pattern, batch.recipes)

    def _unjudged(self, pattern: str, recipe: Recipe, judgement: Judgement) -> list[TrialResult]:
        return [KernelResult(dict(recipe.pins), "", recipe, judgement)]

    def _buckets_of(self, group: DeviceGroup, pattern: str, result: TrialResult) -> list[tuple[Finding, Bucket]]:
        """A fault that does not show again is no finding, and leaves its case not verified."""
        assert isinstance(result, KernelResult)
        found = []
        for finding in result.judgement.findings:
            earlier = self.faults.explaining(pattern, finding, result.traits_on[finding.runtime])
            if bucket := earlier or (None if finding.assumed else self._new_fault(group, pattern, result, finding)):
                found.append((finding, bucket))
            else:
                result.judgement.measurements[finding.runtime] = Measurement(NOT_AGAIN)
        return found

    def _new_fault(self, group: DeviceGroup, pattern: str, result: KernelResult, finding: Finding) -> Bucket | None:
        began, traits = self.seconds, result.traits_on[finding.runtime]
        shrinks = not finding.failure or self._on_failures <= self.failures_share * began
        try:
            fault = self.ask(group, fault_behind, pattern, traits, result.recipe.data, finding, shrinks)
        except Died:
            return None
        self._on_failures += (self.seconds - began) * bool(finding.failure)
        if fault and (entered := self.faults.add(fault)) is not fault:
            return entered
        if fault:
            fault.seconds, device = round(self.seconds, 1), group.devices[finding.runtime]
            with saving(self.notes.append):
                fault.reproducer = str(save(self.out / fault.key, fault.finding, partial(manifest_on, device)))
        return fault

    def _is_listed(self, bucket: Bucket, pattern: str, finding: Finding) -> bool:
        """A neighbour's fault is filed under the plainest operator, and is held to that one's cases."""
        return bucket.pattern == pattern

    def report(self, command: str, seed: int, interrupted: bool = False) -> Report:
        plain = super().report(f"{command} --kernels", seed, interrupted)
        counted = {name: each for name, each in self.statistics.items() if isinstance(each, KernelStatistics)}
        outcomes = {runtime: {n: each.outcomes[runtime] for n, each in counted.items()} for runtime in self.runtimes}
        imprecise = {
            runtime: {name: each.imprecise[runtime] for name, each in counted.items() if runtime in each.imprecise}
            for runtime in self.runtimes
        }
        return KernelReport(**vars(plain), outcomes=outcomes, imprecise=imprecise)
