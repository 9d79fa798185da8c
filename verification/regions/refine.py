"""Question 4 for a whole model: judges each region, and finds out what a difference in one amounts to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from ..compare.equivalence import Meaning, compare
from ..compare.finding import Kind
from ..compare.pair import Pair
from ..model.model import Feed
from .cut_points import Cut
from .regions import Region, Regions
from .witness import Witnessing

WIDENINGS = 3


@dataclass
class Settled:
    """A fault in `meaning` has a `witness`, an input of the whole model. `effect` is what it does to an output."""

    region: Region
    pair: Pair | None
    meaning: Meaning
    witness: Feed | None = None
    effect: str = ""


@dataclass
class Widening:
    """The wider regions in which a difference is gone, and the cuts that they pass through."""

    regions: list[Settled]
    opened: list[tuple[Cut, ...]]

    @property
    def ends(self) -> list[tuple[Cut, ...]]:
        return [*self.opened, *(settled.region.cuts for settled in self.regions)]


def settle(regions: Regions) -> Iterator[Settled]:
    """Ends with the first fault, since the cuts behind it may be misled."""
    absorbed: set[tuple[Cut, ...]] = set()
    whole = cache(partial(_as_one_region, regions))
    for cuts in (cuts for cuts in regions.changed() if cuts not in absorbed):
        if not (judged := _judged(regions.region(cuts))).meaning.fault:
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


def _witnessed(differing: Settled, whole: Callable[[], Meaning], widens: bool) -> Settled:
    """The region again, where only a difference that reaches an output counts."""
    region = differing.region
    judged = _judged(region, witnessing := Witnessing(region))
    meaning = judged.meaning
    if witnessing.number is not None:
        return replace(
            judged, witness=region.regions.matching.traces.feeds[witnessing.number], effect=witnessing.effect
        )
    if witnessing.in_doubt and not widens:
        if fault := whole().fault:
            return replace(differing, witness=whole().feed, effect=fault.message)
        meaning.unjudged = meaning.unjudged or whole().unjudged
    if meaning.excused and meaning.excused.kind != Kind.WRONG:
        meaning.unjudged = f"it cannot run by itself. {meaning.excused.message}"
    elif witnessing.unknown:
        meaning.unjudged = f"it differs, but {witnessing.unknown}"
    return judged


def _judged(region: Region, witnessing: Witnessing | None = None) -> Settled:
    if not region.has_inputs:
        return Settled(region, None, Meaning(unjudged=region.regions.matching.traces.absence or "it reads a sequence"))
    pair = region.pair()
    return Settled(region, pair, compare(pair, witnessing) if witnessing else compare(pair))


def _differs(regions: Regions, cuts: tuple[Cut, ...]) -> bool:
    """By itself, on the original's values."""
    return not all(cut.unchanged for cut in cuts) and bool(_judged(regions.region(cuts)).meaning.fault)


def _widened(region: Region) -> Widening | None:
    regions, outputs = region.regions, set(region.after.index.model.outputs)
    differing, opened = [region.cuts], list[tuple[Cut, ...]]()
    agreeing: dict[tuple[Cut, ...], Settled] = {}
    for _ in range(WIDENINGS):
        cuts = [cut for end in differing for cut in end]
        if any(cut.after in outputs for cut in cuts):
            return None
        opened, differing = opened + differing, []
        for end in (end for end in regions.readers(cuts) if end not in opened):
            agreeing[end] = judged = _judged(regions.region(end, {cut.number for each in opened for cut in each}))
            if judged.meaning.fault or judged.meaning.unjudged:
                differing.append(agreeing.pop(end).region.cuts)
        if not differing:
            return Widening(list(agreeing.values()), opened) if agreeing else None
    return None


def _as_one_region(regions: Regions) -> Meaning:
    matching, feeds = regions.matching, regions.matching.traces.feeds
    pair = Pair(
        matching.old.model,
        matching.new.model,
        feeds[: regions.feeds],
        probes=feeds[regions.feeds :],
        most_loss=regions.most_loss,
    )
    return replace(compare(replace(pair, lossy=matching.lossy, definitions=matching.traces.definitions)), truths=[])
