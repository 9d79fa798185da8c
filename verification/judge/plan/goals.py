"""The plan: all that a rewrite owes before it passes. It follows from the two models and the options alone."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

from onnx import NodeProto

from ...model.model import Feed, Model
from ...model.traverse import subgraphs
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ..cut.cut_points import Cut
from ..cut.regions import Region, Regions
from ..cut.traces import Traces
from ..cut.watching import first_result
from ..prepare.inputs.dictionary import THRESHOLDS, numbers_of
from ..prepare.narrowing.assumptions import constrained
from ..request import Request
from .dimensions import Dimension, Sweep
from .filters import behind_filters, filters, fullest, trace_apart, trace_few
from .ledger import Aim, Done, Goal, Incomplete, Result
from .paths import Path, chosen_by_sizes, conditions, other_paths, unexplored
from .probes import with_other_counts, with_other_flags
from .sizes import FURTHER, Derivation, Edges, Key
from .starts import filling, opening, widening

MOST_CLASSES = 8  # of sizes, at which one region is explored
MOST_SWEEPS = 4  # down other paths, and as many with values that fill a filter
FRAMES, WIDENING_WORK = 4, 4e7  # behind the largest stride, and for tracing that


@dataclass
class Plan:
    """Only a `thorough` one owes free values and sizes. `parts` are those of both models that lead to a change.

    Regions are explored from the traced feed `start`, and from those in `classes` and `paths` that decide otherwise.
    """

    regions: Regions
    thorough: bool
    parts: Sequence[Model] = ()
    start: int = 0
    sweeps: list[tuple[Sweep, dict[Dimension, Edges]]] = field(default_factory=list)
    classes: list[tuple[int, dict[Key, int]]] = field(default_factory=list)
    ordinary: list[int] = field(default_factory=list)  # feeds with ordinary values, at various sizes
    paths: dict[int, Path] = field(default_factory=dict)
    filled: dict[str, int | None] = field(default_factory=dict)  # for a tensor that may be empty, a feed that fills it
    counts: dict[int, str] = field(default_factory=dict)  # feeds in which that count lies beyond the compared numbers
    # For a region with a difference inside it, a feed that has it. What hides it must do so at those sizes and counts.
    hiding: dict[tuple[Cut, ...], int] = field(default_factory=dict)

    @cached_property
    def changed(self) -> list[Region]:
        return [self.regions.region(cuts) for cuts in self.regions.changed()]

    def goals(self) -> Iterator[Goal]:
        if not self.thorough:
            yield from (Goal(Aim.AGREEMENT, cuts[0].before, 0, cuts) for cuts in self.regions.changed())
            return
        for region in self.changed:
            yield from self.goals_of(region)
        for turn, (inputs, _) in enumerate(self.sweeps):
            yield from (Goal(Aim.SIZES, str(dimension), turn) for dimension in inputs.dimensions)
            yield from (Goal(Aim.COUNTS, name, turn) for name in inputs.counting)
            yield Goal(Aim.SIZES, "all dimensions", turn)
        yield from (Goal(Aim.FILTER, name) for name in self.filled)
        yield from (goal for goal, *_ in self._choices)

    @cached_property
    def _choices(self) -> list[tuple[Goal, Region, list[tuple[int, NodeProto]]]]:
        switches = {key[:2] for _, edges in self.sweeps for each in edges.values() for key in each.switching}
        found = ((region, chosen_by_sizes(region, switches)) for region in self.changed if switches)
        return [(Goal(Aim.BRANCHES, region.cuts[0].before), region, nodes) for region, nodes in found if nodes]

    def goals_of(self, region: Region) -> list[Goal]:
        place = region.cuts[0].before
        starts = self.starts(region) if self.thorough else []
        return [Goal(Aim.AGREEMENT, place, 0, region.cuts), *(Goal(Aim.VALUES, place, n, region.cuts) for n in starts)]

    def starts(self, region: Region) -> list[int]:
        """A traced feed for each way that sizes send the region's decisions, and for each way through its branches."""
        own = [{first_result(node) for node in side.nodes} for side in (region.before, region.after)]
        found: dict[object, int] = {frozenset(): self.start}
        for number, ways in self.classes:
            found.setdefault(frozenset(each for each in ways.items() if each[0].tensor in own[each[0].side]), number)
        if any(any(subgraphs(node)) for side in (region.before, region.after) for node in side.nodes):
            for number, path in self.paths.items():
                found.setdefault(
                    frozenset(each for each in path.items() if each[0] in {*own[0], *region.inputs}), number
                )
        shapes = self.regions.cut_points.traces.shapes[self.start]
        is_starved = self.filled and any(0 in shapes.get(name, ()) for name in region.inputs)
        sources = region.before.index.sources(region.inputs) | set(region.inputs) if is_starved else set()
        filled = (number for name, number in self.filled.items() if name in sources and number is not None)
        loops = any("Loop" in side.operators for side in (region.before, region.after))
        counting = (number for number, name in self.counts.items() if loops or name in region.inputs)
        hiding = self.hiding.get(region.cuts, self.start)
        starts = [*list(found.values())[:MOST_CLASSES], *filled, *counting, hiding]
        starts += widening(region, starts, self.ordinary)
        return list(dict.fromkeys([*starts, *opening(region, starts)]))

    def own_results(self) -> Iterator[tuple[Goal, Result]]:
        """Of the goals that its choice of feeds settles."""
        for goal, region, nodes in self._choices:
            reason = unexplored(region, nodes, self.starts(region))
            yield goal, Incomplete(reason) if reason else Done()
        for name, number in self.filled.items():
            empty = Incomplete(f"{name!r} was empty on every input; give --inputs for which it is not")
            yield Goal(Aim.FILTER, name), empty if number is None else Done()


def planned(regions: Regions, request: Request, parts: Sequence[Model]) -> Plan:
    """With sizes, if there are `parts`. Feeds at derived sizes are traced, so regions are compared on them too."""
    plan, cut_points = Plan(regions, request.budget.in_detail, parts), regions.cut_points
    if not parts:
        return plan
    traces, old, sides = cut_points.traces, cut_points.old, (cut_points.old, cut_points.new)

    def traced(feed: Feed, most_work: float = math.inf) -> int | None:
        with suppress(EvaluationError, TooLong):
            traces.add(feed, most_work)
            return len(traces.feeds) - 1
        return None

    changed = plan.changed
    if plan.thorough:
        ends = (name for region in changed for name in (*region.inputs, *(cut.before for cut in region.cuts)))
        plan.filled = {name: fullest(traces, name) for name in filters(old, ends)}
        compared = [int(x) for x in numbers_of(parts, THRESHOLDS) if x == int(x) > 1]
        trace_few(traces, plan.filled, compared[:MOST_SWEEPS])
        trace_apart(traces, [*plan.filled])
        loops = any("Loop" in model.operators for model in parts)
        read = old.model.inputs if loops else {name for region in changed for name in region.inputs}
        others = with_other_counts(old.model, traces.feeds[0], read, compared, loops)
        counting = ((name, traced(constrained(feed, request.assumptions(old.model)))) for name, feed in others)
        plan.counts = {number: name for name, number in counting if number is not None}
    nodes = [{first_result(node) for r in changed for node in (r.before, r.after)[side].nodes} for side in (0, 1)]
    nodes[0] |= _empty_before(changed, traces)
    models = [side.model for side in sides]
    derivation = Derivation(models, nodes, [*map(behind_filters, sides)], traces.definitions)
    sweep = partial(Sweep, old.model, dims=request.dims, assumptions=request.assumptions(old.model))
    ordinary = sweep(traces.feeds[0])
    if plan.thorough:
        deciding = conditions(traces, cut_points.changed_outputs())
        for feed in with_other_flags(old.model, traces.feeds[0], old.sources(deciding) | {*deciding}):
            traced(feed)
        plan.paths = other_paths(traces, deciding)
    touched = nodes[0].union(*(region.inputs for region in changed))
    turned = [sweep(traces.feeds[number]) for number in _to_be_swept(plan.paths, touched)]
    filled = [sweep(traces.feeds[n]) for n in islice(dict.fromkeys(filter(None, plan.filled.values())), MOST_SWEEPS)]
    for inputs in ordinary, *turned, *filled:
        edges = derivation.edges(inputs) if changed else {}
        if inputs not in filled or any(each.owed or each.tables for each in edges.values()):
            plan.sweeps.append((inputs, edges))
        distinct = {frozenset(ways.items()): (feed, ways) for each in edges.values() for feed, ways in each.classes}
        plan.classes += [(n, ways) for feed, ways in distinct.values() if (n := traced(feed)) is not None]
    plan.classes.sort(key=lambda each: max(each[1].values()) >= FURTHER)
    small, first = ordinary.small(), traces.feeds[0]
    if 4 * sum(x.size for x in small.values()) < sum(x.size for x in first.values()):
        plan.start = traced(small) or 0
    if plan.thorough:
        sizes = {each: FRAMES * own.hops[0] for each, own in plan.sweeps[0][1].items() if own.hops}
        wider = [ordinary.at(sizes, 2, "none") if sizes else None, small if _is_wider(small, first) else None]
        most = max(WIDENING_WORK, 3 * traces.work / len(traces.feeds))
        plan.ordinary = [*range(regions.feeds), *(n for feed in wider if feed and (n := traced(feed, most)))]
        _fill_empty_tensors(plan, lambda number: traced(ordinary.filled(traces.feeds[number], "none")))
    return plan


def _is_wider(a: Feed, b: Feed) -> bool:
    return any(old <= 1 < new for name, x in a.items() for new, old in zip(x.shape, b[name].shape, strict=False))


def _fill_empty_tensors(plan: Plan, traced_like: Callable[[int], int | None]) -> None:
    """One that no feed fills stays open, if a decision on the way to it has an edge that no feed has passed."""
    traces = plan.regions.cut_points.traces
    sources = traces.index.sources(cut.before for region in plan.changed for cut in region.cuts)
    moved = {key for _, edges in plan.sweeps for each in edges.values() for key in each.moved if not key.side}
    unpassed = {key.tensor for key in moved.difference(*(ways for _, ways in plan.classes))}
    unpassed &= _empty_before(plan.changed, traces)
    found = filling(traces, plan.start, sources - plan.filled.keys(), traced_like)
    plan.filled |= {name: number for name, number in found if number is not None or name in unpassed}


def _to_be_swept(paths: Mapping[int, Path], changed: Set[str]) -> list[int]:
    """The few that turn least, and one for each further turn that a changed region makes."""
    ordered = sorted(paths, key=lambda number: len(paths[number]))
    first = {turn: number for number in reversed(ordered) for turn in paths[number].items() if turn[0] in changed}
    return [number for place, number in enumerate(ordered) if place < MOST_SWEEPS or number in first.values()]


def _empty_before(changed: Sequence[Region], traces: Traces) -> set[str]:
    """The nodes that left an input of these empty on every feed. The sizes at which they give anything are owed."""
    index = traces.index

    def was_filled(name: str) -> bool:
        return not all(0 in shapes.get(name, ()) for shapes in traces.shapes)

    empty = [name for region in changed for name in region.inputs if not was_filled(name)]
    return {first_result(index.nodes[place]) for place in index.cone(empty, was_filled)[0]}
