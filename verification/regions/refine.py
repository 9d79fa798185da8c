"""Question 4 for a whole model: judges each region, and finds out what a difference in one amounts to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from ..compare.equivalence import Equivalence, compare
from ..compare.finding import Kind
from ..compare.pair import Pair
from ..model.model import Feed
from .cut_points import Cut
from .regions import Region, Regions
from .witness import WitnessSearch

WIDENINGS = 3


@dataclass
class RegionVerdict:
    """A fault in `equivalence` has a `witness`, an input of the whole model. `effect` is what it does to an output."""

    region: Region
    pair: Pair | None
    equivalence: Equivalence
    witness: Feed | None = None
    effect: str = ""


@dataclass
class Widening:
    """The wider regions in which a difference is gone, and the cuts that they pass through."""

    regions: list[RegionVerdict]
    opened: list[tuple[Cut, ...]]

    @property
    def ends(self) -> list[tuple[Cut, ...]]:
        return [*self.opened, *(settled.region.cuts for settled in self.regions)]


def judge_regions(regions: Regions) -> Iterator[RegionVerdict]:
    """Ends with the first fault, since the cuts behind it may be misled."""
    absorbed: set[tuple[Cut, ...]] = set()
    whole = cache(partial(_as_one_region, regions))
    for cuts in (cuts for cuts in regions.changed() if cuts not in absorbed):
        if not (judged := _judged(regions.region(cuts))).equivalence.fault:
            yield judged
            continue
        wider = _widened(judged.region)
        # Two differences may cancel. One alone can vanish only into a wider bound, which must not excuse it.
        if not (wider and any(_differs(regions, end) for end in wider.ends if end != cuts)):
            judged = _witnessed(judged, whole, bool(wider))
            if judged.witness is not None:
                yield judged
                return
        if wider:
            absorbed.update(wider.ends)
            regions.dropped.update(cut.number for end in wider.opened for cut in end)
        yield from wider.regions if wider else [judged]


def _witnessed(differing: RegionVerdict, whole: Callable[[], Equivalence], widens: bool) -> RegionVerdict:
    """The region again, where only a difference that reaches an output counts."""
    region = differing.region
    judged = _judged(region, witnessing := WitnessSearch(region))
    equivalence = judged.equivalence
    if witnessing.number is not None:
        return replace(
            judged, witness=region.regions.cut_points.traces.feeds[witnessing.number], effect=witnessing.effect
        )
    if witnessing.in_doubt and not widens:
        if fault := whole().fault:
            return replace(differing, witness=whole().feed, effect=fault.message)
        equivalence.unjudged = equivalence.unjudged or whole().unjudged
    if equivalence.excused and equivalence.excused.kind != Kind.WRONG:
        equivalence.unjudged = f"it cannot run by itself. {equivalence.excused.message}"
    elif witnessing.unknown:
        equivalence.unjudged = f"it differs, but {witnessing.unknown}"
    return judged


def _judged(region: Region, witnessing: WitnessSearch | None = None) -> RegionVerdict:
    if not region.has_inputs:
        return RegionVerdict(
            region, None, Equivalence(unjudged=region.regions.cut_points.traces.absence or "it reads a sequence")
        )
    pair = region.pair()
    return RegionVerdict(region, pair, compare(pair, witnessing) if witnessing else compare(pair))


def _differs(regions: Regions, cuts: tuple[Cut, ...]) -> bool:
    """By itself, on the original's values."""
    return not all(cut.unchanged for cut in cuts) and bool(_judged(regions.region(cuts)).equivalence.fault)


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
            if judged.equivalence.fault or judged.equivalence.unjudged:
                differing.append(agreeing.pop(end).region.cuts)
        if not differing:
            return Widening(list(agreeing.values()), opened) if agreeing else None
    return None


def _as_one_region(regions: Regions) -> Equivalence:
    cut_points, feeds = regions.cut_points, regions.cut_points.traces.feeds
    pair = Pair(
        cut_points.old.model,
        cut_points.new.model,
        feeds[: regions.feeds],
        probes=feeds[regions.feeds :],
        most_loss=regions.most_loss,
    )
    return replace(compare(replace(pair, lossy=cut_points.lossy, definitions=cut_points.traces.definitions)), truths=[])
