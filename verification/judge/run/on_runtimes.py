"""Runs a result that agrees in float64 on the runtimes, and adds what they make of it to the judgement."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...model.model import Feed
from ...runtimes.runtime import Job
from ..cut.regions import Region
from ..cut.traces import Traces
from ..finding import Counterexample, Finding
from ..judgement import Judgement, RegionResult, RegionStatus
from ..pair import Pair
from ..plan.goals import Plan
from ..plan.ledger import Aim, Done, Goal
from ..request import Request
from .compare.device import Measurement
from .compare.equivalence import Equivalence, compare
from .device_runs import DeviceQueue
from .kernels.brought_in import BroughtIn
from .whole_run import is_too_large, run_whole


@dataclass
class OnRuntimes:
    """`failures` has the first region that did not load or run on each."""

    pair: Pair
    request: Request
    result: Judgement
    queue: DeviceQueue
    failures: dict[str, tuple[Region, RegionResult, Measurement]] = field(default_factory=dict)

    def run_whole(self, traces: Traces, whole: Equivalence | None, drawing: Pair | None) -> None:
        """`whole` is the comparison, if one region was all. `drawing` is the pair with its random operators."""
        pair, result = self.pair, self.result
        if not self.request.budget.in_detail:
            # The regions have judged it. This gives the truths, against whose bounds the devices are measured.
            truth = whole or compare(pair, counts=lambda *_: False)
            result.elements += 0 if whole else truth.elements
            self.queue.add(pair, truth, self._record_whole)
            return
        self.request.progress("Running the whole result", 0, 0)
        self.queue.finish()
        if too_large := is_too_large(pair.after):
            result.notes.append("The result is over 2 GB, so its regions were run, and the whole only loaded.")
        compared = 0
        # On the first feed that gives anything to compare.
        number = next((n for n in range(len(pair.feeds)) if any(y.size for y in traces.outputs(n).values())), 0)
        for runtime in self.request.runtimes:
            found, elements = run_whole(runtime, replace(pair, feeds=pair.feeds[number:]), traces.outputs(number))
            compared = max(compared, elements)
            if drawing and not found.not_run:  # its random operators must run too
                real, _ = run_whole(runtime, drawing, {})
                found = replace(found.joined(real), finding=real.finding)
            # A region that fails to load or run is to blame only where the whole does too.
            if runtime.name in self.failures and (found.failed or too_large):
                self._blame(*self.failures[runtime.name])
                found.finding = None
            self._record_whole(runtime.name, found)
        result.elements += compared

    def run_refused(self, feeds: Sequence[Feed]) -> None:
        """Look for a feed that the CPU takes for the original, and not for the result."""
        if self.result.new_findings or not (cpu := self.request.cpu) or cpu not in self.request.runtimes:
            return
        if is_too_large(self.pair.after):
            return
        with cpu.holding([Job(self.pair.before, []), Job(self.pair.after, [])]) as run:
            full = (feed for feed in feeds if all(x.size for x in feed.values()))
            feed = next((feed for feed in full if any(each.failure for each in run(feed)[1:])), None)
        if feed and (finding := run_whole(cpu, pair := replace(self.pair, feeds=[feed]), {})[0].finding):
            example = Counterexample(pair.before, pair.after, [feed], feed)
            self.result.findings.append(replace(finding, counterexample=example))

    def run_at_other_sizes(self, plan: Plan, judged: Sequence[Region], work: float) -> None:
        result = self.result
        devices = [runtime for runtime in self.request.runtimes if runtime.arbiter()]  # the sweep has run the CPU
        if not (work and devices):
            return
        self.queue.finish()
        summaries = {tuple(summary.outputs): summary for summary in result.regions}

        def summary_of(region: Region) -> RegionResult:
            return summaries[tuple(cut.before for cut in region.cuts)]

        def is_right(region: Region, runtime: str) -> bool:
            if not plan.thorough:
                return runtime in result.whole_on and not result.measurements[runtime].is_faulty
            return runtime in summary_of(region).ratios and summary_of(region).status != RegionStatus.FAULTY

        request = replace(self.request, runtimes=devices, budget=replace(self.request.budget, kernel_work=work))
        kernels = BroughtIn(plan.regions, judged, request)
        for region, finding in kernels.faults(is_right):
            self._add_device_fault(finding, summary_of(region))
        result.kernel_sizes = kernels.sizes

    def _record_whole(self, runtime: str, found: Measurement) -> None:
        result = self.result
        result.ledger.record(Goal(Aim.RUN, runtime), Done())  # the measurement says how it went
        joined = result.measurements[runtime].joined(found)
        result.measurements[runtime] = replace(joined, finding=joined.finding or found.finding)
        if not found.not_run:
            result.whole_on.append(runtime)
        if found.finding and found.finding not in result.findings:
            result.findings.append(found.finding)

    def record_region(self, region: Region, summary: RegionResult, runtime: str, found: Measurement) -> None:
        self.result.measurements[runtime] = self.result.measurements[runtime].joined(found)
        if found.not_run:
            summary.not_run[runtime] = found.not_run
        else:
            summary.ratios[runtime] = found.ratio
        if found.failed:
            self.failures.setdefault(runtime, (region, summary, found))
        if found.finding and (found.finding.known or not found.failed):
            self._blame(region, summary, found)

    def _blame(self, region: Region, summary: RegionResult, found: Measurement) -> None:
        """Report what a device did to a region. Regions with the same operators, or known fault, share a finding."""
        assert found.finding
        example = Counterexample(*region.models, [region.feed(found.feed_index)], self.pair.feeds[found.feed_index])
        self._add_device_fault(replace(region.located(found.finding), counterexample=example), summary)

    def _add_device_fault(self, finding: Finding, summary: RegionResult) -> None:
        if not finding.known:
            summary.status, summary.reason = RegionStatus.FAULTY, finding.message
        earlier = (
            other for other in self.result.findings if (other.cause, other.runtime) == (finding.cause, finding.runtime)
        )
        if not any(finding.known or other.operators == finding.operators for other in earlier):
            self.result.findings.append(finding)
