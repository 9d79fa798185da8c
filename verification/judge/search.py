"""The search that a pass must survive: a sweep of both whole models, and then each region's obligations."""

from collections.abc import Sequence
from contextlib import suppress

from ..base.dtypes import is_float
from ..inputs.sweep import Sweep
from ..obligations.obligations import Obligations
from ..obligations.screen import screen
from ..reference.evaluator import EvaluationError
from ..reference.ops.control import TooLong
from ..regions.refine import RegionVerdict
from ..regions.regions import Regions
from .judgement import Judgement, RegionResult, RegionStatus
from .request import Request


class Search:
    """Making one runs the sweep, whose suspects become probes."""

    def __init__(self, regions: Regions, request: Request, result: Judgement) -> None:
        self.regions, self.request, self.result = regions, request, result
        self.traces, self.assumptions = regions.cut_points.traces, request.assumptions(regions.cut_points.old.model)
        self.start = 0  # the feed from which regions are explored
        if changed := regions.cut_points.changed_outputs():
            self._sweep(changed)

    def _sweep(self, changed: list[str]) -> None:
        request, traces, sides = self.request, self.traces, (self.regions.cut_points.old, self.regions.cut_points.new)
        request.progress("Sweeping sizes", 0, 0)
        inputs = Sweep(sides[0].model, traces.feeds[0], request.dims, self.assumptions)
        cpu = next((runtime.arbiter() or runtime for runtime in (*request.runtimes, *request.kernels)), None)
        models, parts = [side.model for side in sides], [side.outline(changed) for side in sides]
        found = screen(models, parts, inputs, cpu, traces.definitions)
        self.result.sizes = found.sizes
        if not self.regions.terms.lossy:  # a loss has its own limit
            self.result.unmet += found.unmet
        for feed in found.suspects:
            with suppress(EvaluationError, TooLong):
                traces.add(feed)
                self.result.probes += 1
        small, first = inputs.small(), traces.feeds[0]
        if 4 * sum(x.size for x in small.values()) < sum(x.size for x in first.values()):
            with suppress(EvaluationError, TooLong):
                traces.add(small)
                self.start = len(traces.feeds) - 1

    def meet_obligations(self, owing: Sequence[tuple[RegionVerdict, RegionResult]]) -> bool:
        """False if that turned up a fault."""
        obligations, result = Obligations(self.regions, self.start, self.assumptions), self.result
        if any(is_float(array.dtype) for array in self.traces.feeds[0].values()):
            result.reach = obligations.reach
        for done, (judged, summary) in enumerate(owing):
            self.request.progress("Meeting each region's obligations", done, len(owing))
            outcome = obligations.meet(judged)
            if outcome.finding:
                summary.status, summary.reason = RegionStatus.FAULTY, outcome.finding.message
                result.findings.insert(0, outcome.finding)
                return False
            if outcome.unmet and summary.status != RegionStatus.FAULTY:
                summary.status, summary.reason = RegionStatus.NOT_VERIFIED, outcome.unmet
                result.unmet.append(f"at {summary.outputs[0]!r}, {outcome.unmet}")
            elif outcome.assumed and summary.status == RegionStatus.EQUIVALENT:
                summary.status, summary.reason = RegionStatus.ASSUMING, "; ".join(map(str, outcome.assumed))
            result.assumptions = list(dict.fromkeys([*result.assumptions, *map(str, outcome.assumed)]))
        return True
