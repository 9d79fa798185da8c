"""The search that a pass must survive: a sweep of both whole models, and then each region's obligations."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...model.model import Model
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ..cut.regions import Region, Regions
from ..decide.diagnose import diagnosed
from ..judgement import Judgement, RegionResult, RegionStatus
from ..pair import Pair
from ..plan.dimensions import Sweep
from ..request import Request
from .compare import device
from .compare.equivalence import compare
from .explore.arguments import Obligations, Outcome
from .refine import RegionVerdict
from .sweep import SUSPECT, moves_thresholds, screen


class Search:
    """Making one runs the sweep, whose suspects become probes."""

    def __init__(self, pair: Pair, regions: Regions, request: Request, result: Judgement) -> None:
        self.models = pair.before, pair.after
        self.regions, self.request, self.result = regions, request, result
        self.traces, self.assumptions = regions.cut_points.traces, request.assumptions(regions.cut_points.old.model)
        self.start = 0  # the feed from which regions are explored
        self.cpu = request.cpu
        self.doubts_reference = False
        cut_points, budget = regions.cut_points, request.budget
        changed = cut_points.changed_outputs() if budget.sweeping_work else []
        old, new = (side.model.proto.graph.output for side in (cut_points.old, cut_points.new))
        if budget.in_detail:  # a new declaration must hold at every size
            changed += [entry.name for entry in new if entry not in old and entry.name not in changed]
        parts = [side.outline(changed) for side in (cut_points.old, cut_points.new) if changed]
        self.is_due = bool(parts) and (budget.in_detail or moves_thresholds(parts))
        if self.is_due:
            self._sweep(parts)

    def _sweep(self, parts: list[Model]) -> None:
        request, traces, models = self.request, self.traces, self.models
        request.progress("Sweeping sizes", 0, 0)
        inputs = Sweep(models[0], traces.feeds[0], request.dims, self.assumptions)
        found = screen(models, parts, inputs, self.cpu, traces, request.budget.sweeping_work, request.budget.in_detail)
        self.result.sizes = found.sizes
        if request.budget.in_detail and not self.regions.terms.lossy:  # a loss has its own limit
            self.result.unmet += found.unmet
            self.doubts_reference = found.gap > SUSPECT
        for feed in found.suspects:
            with suppress(EvaluationError, TooLong):
                traces.add(feed)
                self.result.probes += 1
        small, first = inputs.small(), traces.feeds[0]
        if 4 * sum(x.size for x in small.values()) < sum(x.size for x in first.values()):
            with suppress(EvaluationError, TooLong):
                traces.add(small)
                self.start = len(traces.feeds) - 1

    def meet_obligations(self, owing: Sequence[tuple[RegionVerdict, RegionResult]], is_faulty: bool) -> bool:
        """False if that turned up a fault. Once the rewrite `is_faulty`, regions get only a glance for further ones."""
        if not self.is_due:
            return True
        obligations, result = Obligations(self.regions, self.start, self.assumptions), self.result
        result.reach = max(obligations.reach.values(), default=0.0)
        in_detail, is_clean = self.request.budget.in_detail, True
        for done, (judged, summary) in enumerate(owing):
            self.request.progress("Meeting each region's obligations", done, len(owing))
            is_thorough = in_detail and is_clean and not is_faulty
            outcome = obligations.meet(judged) if is_thorough else obligations.glance(judged)
            if self.doubts_reference and is_thorough and not (outcome.finding or outcome.unmet):
                outcome = self._against_kernels(judged.region) or outcome
            if outcome.finding:
                summary.status, summary.reason = RegionStatus.FAULTY, outcome.finding.message
                result.add_fault(diagnosed(outcome.finding, self.regions.terms) if in_detail else outcome.finding)
                is_clean = False
                if not in_detail:
                    break
            if outcome.unmet and summary.status != RegionStatus.FAULTY:
                summary.status, summary.reason = RegionStatus.NOT_VERIFIED, outcome.unmet
                result.unmet.append(f"at {summary.outputs[0]!r}, {outcome.unmet}")
            elif outcome.assumed and summary.status == RegionStatus.EQUIVALENT:
                summary.status, summary.reason = RegionStatus.ASSUMING, "; ".join(map(str, outcome.assumed))
        return is_clean

    def _against_kernels(self, region: Region) -> Outcome | None:
        """The models differ on the CPU and agree in float64. That is rounding, unless we misread the original."""
        own = Pair(region.models[0], region.models[0], [region.feed(0)], self.regions.terms)
        if self.cpu and device.measure(self.cpu, [(own, replace(compare(own), by_itself=True))])[0].is_faulty:
            operators = ", ".join(dict.fromkeys(node.op_type for node in region.before.own))
            return Outcome(unmet=f"the CPU's kernels and the reference disagree on the original's {operators}")
        return None
