"""Runs the goals that go beyond the feeds and probes: the sizes of both whole models, and each region's free values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...base.dtypes import is_float
from ...model.model import Model
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ...runtimes.runtime import Runtime
from ..cut.regions import Region, Regions
from ..pair import Pair
from ..plan.goals import Plan
from ..plan.ledger import Aim, Done, Goal, Incomplete, Ledger, Result
from ..prepare.inputs.dictionary import float_range
from ..prepare.narrowing.assumptions import Assumption
from ..prepare.narrowing.ranges import Within
from ..request import Request
from .argue.arguments import Arguments, Proposer
from .compare import device
from .compare.equivalence import compare
from .sweep import Swept, swept
from .swept_models import with_cuts


def sweep_sizes(models: Sequence[Model], plan: Plan, request: Request, ledger: Ledger) -> Swept:
    """Its suspects become probes."""
    if not any(plan.thorough or inputs.dimensions or inputs.counting for inputs, _ in plan.sweeps):
        return Swept()
    found = swept(
        with_cuts(models, plan.regions) if plan.thorough else models,
        plan,
        request.cpu,
        request.budget.sweeping_work,
        request.progress,
    )
    for feed in found.suspects:
        with suppress(EvaluationError, TooLong):
            plan.regions.cut_points.traces.add(feed)
    if plan.thorough:
        for goal, result in *found.results.items(), *plan.own_results():
            ledger.record(goal, result)
    return found


def float_reach(regions: Regions, assumptions: Sequence[Assumption]) -> dict[str, float]:
    """How far each float input goes if nothing is assumed. That includes its range, wherever it lies."""
    old, new, feed = regions.cut_points.old.model, regions.cut_points.new.model, regions.cut_points.traces.feeds[0]
    reach, ranges = float_range([old, new]), {r.name: (r.low, r.high) for r in assumptions if isinstance(r, Within)}
    return {name: max([reach, *map(abs, ranges.get(name, ()))]) for name in old.required if is_float(feed[name].dtype)}


class RegionSearch:
    """If the two models differ on the `suspicious` CPU and agree in float64, the reference is held against it."""

    def __init__(
        self,
        plan: Plan,
        assumptions: Sequence[Assumption],
        reach: Mapping[str, float],
        proposer: Proposer,
        suspicious: Runtime | None,
    ) -> None:
        self.plan, self.assumptions, self.reach, self.proposer = plan, assumptions, reach, proposer
        self.suspicious, self._arguments = suspicious, dict[int, Arguments]()

    def settle(self, region: Region, differs: bool) -> Iterator[tuple[Goal, Result]]:
        """Up to the first goal that is not done."""
        for goal in (goal for goal in self.plan.goals_of(region) if goal.aim == Aim.VALUES):
            result = self.from_feed(goal.turn).settle(region, differs)
            if isinstance(result, Done) and goal.turn == self.plan.start:
                result = self._against_kernels(region) or result
            yield goal, result
            if not isinstance(result, Done):
                return

    def from_feed(self, number: int) -> Arguments:
        if number not in self._arguments:
            self._arguments[number] = Arguments(self.plan.regions, number, self.assumptions, self.reach, self.proposer)
        return self._arguments[number]

    def _against_kernels(self, region: Region) -> Incomplete | None:
        """The difference is rounding, unless we misread the original."""
        if not self.suspicious:
            return None
        own = Pair(region.models[0], region.models[0], [region.feed(0)], region.regions.terms)
        if device.measure(self.suspicious, [(own, replace(compare(own), by_itself=True))])[0].is_faulty:
            operators = ", ".join(dict.fromkeys(node.op_type for node in region.before.own))
            return Incomplete(f"the CPU's kernels and the reference disagree on the original's {operators}")
        return None
