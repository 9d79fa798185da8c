"""Judges each changed region in float64, and finds out what a difference in one amounts to.

A cut is a guess, so a region that differs may only have been cut too early: one region scales a tensor, and the next
undoes it. Such a region is *widened*: its cuts are opened, and the regions that read them are judged again from its
start. That is repeated for those that still differ. Widening succeeds when all of them agree, and fails at an output.

A wider region has a wider tolerance, which could hide a lone fault. So it is accepted outright only if a second
difference in it cancels the first. Otherwise a witness is sought first, and the wider region stands only if none is
found. Its inner cuts are then dropped for good, so that every node of the result stays in some region that was judged.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial

from ...model.model import Feed
from ..cut.ahead import Ahead
from ..cut.cut_points import Cut
from ..cut.regions import Region, Regions
from ..finding import Counterexample, Finding, Kind
from ..pair import Pair
from .compare.equivalence import Equivalence, compare
from .witness import WitnessSearch

CLEARLY_MORE = 1.2  # times the loss, as where AWQ has moved a scale from a norm into the weights behind it
LAYER = 8  # nodes. Regions of fewer may change alike by chance
WIDENINGS = 3  # a budget: a difference that is not cancelled by then needs a witness all the same


@dataclass
class RegionVerdict:
    """`finding` is set if the region is faulty. It is located, and its counterexample has the witness."""

    region: Region
    pair: Pair | None
    equivalence: Equivalence
    finding: Finding | None = None
    absorbed: Sequence[tuple[Cut, ...]] = ()  # the ends of the regions that it was widened over
    narrower: Region | None = None  # the first of those, which differs


@dataclass
class Widening:
    """The wider regions in which a difference is gone, and the cuts that they pass through."""

    regions: list[RegionVerdict]
    opened: list[tuple[Cut, ...]]

    @property
    def ends(self) -> list[tuple[Cut, ...]]:
        return [*self.opened, *(judged.region.cuts for judged in self.regions)]


def judge_regions(regions: Regions) -> Iterator[RegionVerdict]:
    """A verdict on each region. Each begins at the original's values, so one fault does not hide the next."""
    with closing(Ahead(regions, regions.changed(), _judged)) as first_verdicts:
        yield from _refined(regions, first_verdicts)


def _refined(regions: Regions, first_verdicts: Ahead[RegionVerdict]) -> Iterator[RegionVerdict]:
    absorbed, hopeless = set[tuple[Cut, ...]](), set[str]()
    whole = cache(partial(_as_one_region, regions))
    for cuts in (cuts for cuts in first_verdicts.ends if cuts not in absorbed):
        judged = first_verdicts[cuts]
        if judged.pair is None and not regions.cut_points.traces.absence:  # it begins at a sequence
            judged = _judged(regions.region(cuts, regions.untraced()))
        if not judged.equivalence.finding:
            yield judged
            continue
        # The verdict stands once a region is faulty, and a layer like that one still needs a witness of its own.
        wider = None if judged.region.change in hopeless else _widened(judged.region)
        if not (wider and any(_differs(regions, end, wider) for end in wider.ends if end != cuts)):
            judged = _witnessed(judged, whole, bool(wider))
            if judged.finding:
                regions.has_fault = True
                hopeless.update([] if wider or len(judged.region.before.own) < LAYER else [judged.region.change])
                yield judged
                continue
        if wider:
            absorbed.update(wider.ends)
            regions.dropped.update(cut.number for end in wider.opened for cut in end)
            yield from (replace(each, absorbed=wider.opened, narrower=judged.region) for each in wider.regions)
        else:
            yield judged


def judged_again(region: Region) -> RegionVerdict:
    """Judge it with the probes that were traced since. If it agrees on those, the earlier ones have no more to show."""
    if (start := region.regions.compared.get(region.identity)) is not None:
        count = len(region.regions.cut_points.traces.feeds)
        pair = Pair(*region.models, [], region.regions.terms, map(region.feed, range(start, count)))
        if not (found := compare(pair)).finding:
            region.regions.compared[region.identity] = count
            return RegionVerdict(region, pair, found)
    judged = _judged(region)
    if judged.equivalence.finding:
        judged = _witnessed(judged, partial(_as_one_region, region.regions), False)
        region.regions.has_fault |= bool(judged.finding)
    return judged


def where_it_differs(judged: RegionVerdict, start: int) -> int:
    """A traced feed with the difference that no output has shown, if there is one: `start`, or else the smallest."""
    if not (region := judged.narrower or (judged.region if judged.equivalence.excused else None)):
        return start
    feeds = region.regions.cut_points.traces.feeds
    filled = (number for number, feed in enumerate(feeds) if all(x.size for x in feed.values()))
    order = [start, *sorted(filled, key=lambda number: sum(x.size for x in feeds[number].values()))]
    pairs = ((number, Pair(*region.models, [], region.regions.terms, [region.feed(number)])) for number in order)
    return next((number for number, pair in pairs if compare(pair).finding), start)


def _witnessed(differing: RegionVerdict, whole: Callable[[], Equivalence], widens: bool) -> RegionVerdict:
    """Judge the region again, counting only a difference that reaches an output."""
    region = differing.region
    judged = _judged(region, search := WitnessSearch(region))
    result = judged.equivalence
    if search.feed_index is not None:
        return _faulty(judged, region.regions.cut_points.traces.feeds[search.feed_index], dict(search.effect))
    if search.in_doubt and not widens and not region.regions.has_fault:  # the whole would differ for that one
        if overall := whole().finding:
            difference = overall.difference
            return _faulty(differing, whole().feed, {difference.tensor: difference.error} if difference else {})
        result.unjudged = result.unjudged or whole().unjudged
    if result.excused and result.excused.kind != Kind.WRONG:
        result.unjudged = f"it cannot run by itself. {result.excused.message}"
    elif search.undecided:
        result.unjudged = f"it differs, but {search.undecided}"
    return judged


def _faulty(judged: RegionVerdict, witness: Feed, effect: dict[str, float]) -> RegionVerdict:
    assert judged.equivalence.finding
    example = Counterexample(*judged.region.models, [judged.equivalence.feed], witness)
    finding = replace(judged.region.located(judged.equivalence.finding), effect=effect, counterexample=example)
    return replace(judged, finding=finding)


def _judged(region: Region, search: WitnessSearch | None = None) -> RegionVerdict:
    if not region.has_inputs:
        absence = region.regions.cut_points.traces.absence
        return RegionVerdict(region, None, Equivalence(unjudged=absence or "it reads a sequence", undefined=True))
    pair, invented = region.pair(), region.regions.cut_points.traces.invented
    found = compare(pair, search) if search else compare(pair)
    if not (found.finding or found.excused):
        region.regions.compared[region.identity] = len(region.regions.cut_points.traces.feeds)
    if not found.finding and (why := next(filter(None, map(invented.get, region.inputs)), "")):
        found = Equivalence(unjudged=why, undefined=True)  # it agrees, but on activations that the model never has
    return RegionVerdict(region, pair, found)


def _differs(regions: Regions, cuts: tuple[Cut, ...], wider: Widening) -> bool:
    """Whether this region differs by itself, on the original's values, or loses clearly more than the wider one."""
    if all(cut.unchanged for cut in cuts):
        return False
    alone = _judged(regions.region(cuts)).equivalence
    losses = (judged.equivalence.loss for judged in wider.regions if judged.region.cuts == cuts)
    return bool(alone.finding) or any(alone.loss > CLEARLY_MORE * loss for loss in losses)


def _widened(region: Region) -> Widening | None:
    regions, outputs = region.regions, set(region.after.index.model.outputs)
    differing, opened = [region.cuts], list[tuple[Cut, ...]]()
    agreeing: dict[tuple[Cut, ...], RegionVerdict] = {}
    for _ in range(WIDENINGS):
        cuts = [cut for end in differing for cut in end]
        if any(cut.after in outputs for cut in cuts):
            return None
        opened, differing = opened + differing, []
        for end in (end for end in regions.readers(cuts) if end not in opened):
            agreeing[end] = judged = _judged(regions.region(end, {cut.number for each in opened for cut in each}))
            if judged.equivalence.finding or judged.equivalence.unjudged:
                differing.append(agreeing.pop(end).region.cuts)
        if not differing:
            return Widening(list(agreeing.values()), opened) if agreeing else None
    return None


def _as_one_region(regions: Regions) -> Equivalence:
    cut_points, feeds, count = regions.cut_points, regions.cut_points.traces.feeds, regions.feeds
    pair = Pair(cut_points.old.model, cut_points.new.model, feeds[:count], regions.terms, feeds[count:])
    return replace(compare(pair), truths=[])
