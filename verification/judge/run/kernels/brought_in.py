"""Runs the kernels that a rewrite brings in at the many sizes of `points.py`: one changed region of each kind."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ....model.model import Feed, Model
from ....reference.evaluator import Evaluation, EvaluationError, signature
from ....reference.modes import ErrorBounded
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ....runtimes.runtime import Runtime
from ...cut.regions import Region, Regions
from ...finding import Counterexample, Finding
from ...pair import Pair
from ...request import Request
from ..compare import device
from ..compare.equivalence import Equivalence, compare
from .margin import with_margin
from .points import Part, Point, Points, Sizes, tally

WORK_OF_A_MODE = 2  # a region runs in each of a device's modes, where an audited node runs in one


class BroughtIn:
    """`sizes` are those that ran on each runtime, once the faults have been sought."""

    def __init__(self, regions: Regions, changed: Sequence[Region], request: Request) -> None:
        self.request, traces = request, regions.cut_points.traces
        budget = replace(request.budget, kernel_work=request.budget.kernel_work / WORK_OF_A_MODE)
        points = Points(traces.index.model, traces.feeds[: regions.feeds], traces, replace(request, budget=budget))
        kinds: dict[Hashable, Region] = {}
        for region in changed if points.tracks else ():
            if region.after.own and region.has_inputs:
                new = tuple(map(signature, region.after.own))
                kinds.setdefault((new, *map(points.kind, region.before.places)), region)
        self.regions = list(kinds.values())
        found = points.of([Part(_replaced(region, changed), region.inputs) for region in self.regions])
        # A campaign saves whole cases, which show a fault only on their own tensors.
        self.points = [point for point in found if point.outputs or request.budget.in_detail]
        self.sizes: dict[str, dict[str, Sizes]] = {}

    def faults(self, is_right: Callable[[Region, str], bool]) -> Iterator[tuple[Region, Finding]]:
        """A region is run only on the runtimes where it `is_right` on the feeds."""
        measured = {runtime.name: set[tuple[int, int]]() for runtime in self.request.runtimes}
        for part, region in enumerate(self.regions):
            self.request.progress("Running the new kernels at other sizes", part, len(self.regions))
            runtimes = [runtime for runtime in self.request.runtimes if is_right(region, runtime.name)]
            numbers = [number for number, point in enumerate(self.points) if part in point.chosen and runtimes]
            pair, truth, kept = _judged(region, [self.points[number] for number in numbers])
            numbers = [numbers[each] for each in kept]
            for runtime in runtimes if numbers else ():
                found = _measured(runtime, pair, truth)
                if found.finding or not found.not_run:
                    measured[runtime.name].update((part, number) for number in numbers)
                if found.finding:
                    point, feed = self.points[numbers[found.feed_index]], pair.feeds[found.feed_index]
                    finding = replace(
                        found.finding,
                        statement=f"It shows with {point}. {found.finding.statement}".rstrip(),
                        counterexample=Counterexample(pair.before, pair.after, [feed], point.feed),
                    )
                    yield region, region.located(finding)
        for name, runs in measured.items():
            self.sizes[name] = tally(self.points, runs)


def _replaced(region: Region, changed: Sequence[Region]) -> list[int]:
    """The original's nodes whose work the result does here. A present comes from a Concat, and then from attention."""
    new = set(region.after.places)
    sharing = (other for other in changed if not new.isdisjoint(other.after.places))
    return sorted({place for other in sharing for place in other.before.places})


def _judged(region: Region, points: Sequence[Point]) -> tuple[Pair, Equivalence, list[int]]:
    """The result's own truth at each point where it has one, and which those are."""
    feeds = [{name: point.values[name] for name in region.inputs} for point in points]
    before, after = (_opened(model, feeds) for model in region.models)
    pair, truth, kept = Pair(before, after, [], region.regions.terms), Equivalence(by_itself=True), []
    for number, feed in enumerate(feeds):
        with suppress(EvaluationError, CannotJudge, TooLong):
            run = Evaluation(after, feed, ErrorBounded(pair.irrationals), pair.terms.definitions)
            if not run.unknown:
                pair.feeds.append(feed)
                outputs = {name: with_margin(y, (x.shape for x in feed.values())) for name, y in run.outputs.items()}
                truth.truths.append((outputs, outputs))
                kept.append(number)
    return pair, truth, kept


def _opened(model: Model, feeds: Sequence[Feed]) -> Model:
    """A region declares the sizes on which its own feeds agree."""
    proto = copy.deepcopy(model.proto)
    for entry in proto.graph.input:
        for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
            if any(entry.name in feed and feed[entry.name].shape[axis] != dim.dim_value for feed in feeds):
                dim.Clear()
    return model.derived(proto)


def _measured(runtime: Runtime, pair: Pair, truth: Equivalence) -> device.Measurement:
    """The result alone at all sizes. Where it is wrong, that size counts only as any feed does: beside the original."""
    [found] = device.measure(runtime, [(pair, truth)], lazy_original=True)
    if not (found.is_faulty or found.failed or (found.not_run and not found.unsupported)):
        return found
    worst = replace(found, finding=found.finding if found.finding and found.finding.known else None)
    is_excused = False
    for number, feed in enumerate(pair.feeds):
        alone = replace(pair, feeds=[feed])
        own = replace(truth, truths=truth.truths[number : number + 1])
        if not (each := device.measure(runtime, [(alone, own)], lazy_original=True)[0]).is_faulty:
            continue
        if not each.failed and (both := compare(alone)).truths:
            [each] = device.measure(runtime, [(alone, both)])
        if each.is_faulty:
            return replace(each, feed_index=number)
        is_excused = True
    # Right at each size alone, so it is wrong only in a session that has run another.
    return found if found.is_faulty and not is_excused else worst
