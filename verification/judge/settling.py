"""Question 4 for a whole model: judges each region, and finds out what a difference in one amounts to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..model.model import Feed
from .cuts import Cut
from .faults import Kind
from .meaning import Meaning, compare
from .pair import Pair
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


def settle(regions: Regions) -> Iterator[Settled]:
    """Ends with the first fault, since the cuts behind it may be misled."""
    absorbed: set[tuple[Cut, ...]] = set()
    whole = None
    for cuts in regions.changed():
        if cuts in absorbed:
            continue
        judged = _judged(regions.region(cuts))
        if not judged.meaning.fault:
            yield judged
            continue
        region, wider = judged.region, _widened(judged.region)
        witnessing = Witnessing(region)
        if not (wider and any(_differs(regions, each.region.cuts) for each in wider[0] + wider[1])):
            judged = _judged(region, witnessing)
        if witnessing.number is not None:
            yield replace(judged, witness=regions.matching.traces.feeds[witnessing.number], effect=witnessing.effect)
            return
        if wider:
            absorbed.update(each.region.cuts for each in wider[0] + wider[1])
            yield from wider[0]
            continue
        if (excused := judged.meaning.excused) and excused.kind != Kind.WRONG:
            judged.meaning.unjudged = f"it cannot run by itself. {excused.message}"
        elif witnessing.unknown:
            judged.meaning.unjudged = f"it differs, and the effect is unknown, as {witnessing.unknown}"
        elif witnessing.in_doubt:
            whole = whole or _as_one_region(regions)
            judged.meaning.unjudged = judged.meaning.unjudged or whole.unjudged
            if whole.fault:
                judged.meaning.fault, judged.meaning.feed = judged.meaning.excused, region.feed(0)
                yield replace(judged, witness=whole.feed, effect=whole.fault.message)
                return
        yield judged


def _judged(region: Region, witnessing: Witnessing | None = None) -> Settled:
    if not region.has_inputs:
        return Settled(region, None, Meaning(unjudged=region.regions.matching.traces.absence or "it reads a sequence"))
    pair = region.pair()
    return Settled(region, pair, compare(pair, witnessing) if witnessing else compare(pair))


def _differs(regions: Regions, cuts: tuple[Cut, ...]) -> bool:
    """By itself, on the original's values."""
    return not all(cut.unchanged for cut in cuts) and bool(_judged(regions.region(cuts)).meaning.fault)


def _widened(region: Region) -> tuple[list[Settled], list[Settled]] | None:
    """The wider regions in which the difference is gone, if there are such, and those that they took in on the way."""
    regions, outputs = region.regions, set(region.after.index.model.outputs)
    differing, opened = list(region.cuts), set[int]()
    agreeing: dict[tuple[Cut, ...], Settled] = {}
    taken_in: list[Settled] = []
    for _ in range(WIDENINGS):
        if any(cut.after in outputs for cut in differing):
            return None
        opened.update(cut.number for cut in differing)
        readers, differing = regions.readers(differing), []
        for cuts in (cuts for cuts in readers if not opened.issuperset(cut.number for cut in cuts)):
            judged = _judged(regions.region(cuts, opened))
            if judged.meaning.fault or judged.meaning.unjudged:
                agreeing.pop(cuts, None)
                differing += cuts
                taken_in.append(judged)
            else:
                agreeing[cuts] = judged
        if not differing:
            return (list(agreeing.values()), taken_in) if agreeing else None
    return None


def _as_one_region(regions: Regions) -> Meaning:
    matching, feeds = regions.matching, regions.matching.traces.feeds
    pair = Pair(matching.old.model, matching.new.model, feeds[: regions.feeds], probes=feeds[regions.feeds :])
    return replace(compare(replace(pair, lossy=matching.lossy, definitions=matching.traces.definitions)), truths=[])
