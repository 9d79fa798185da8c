"""Gives a region inputs that its model did not produce. A difference there is only a note."""

from contextlib import suppress

from ..compare.equivalence import compare
from ..compare.pair import Pair
from ..inputs import probes
from ..model.model import Feed
from ..reference.evaluator import Broken, Evaluation, Unknown
from ..reference.modes import Bare
from .regions import Region
from .witness import largest_gap

MOST_WORK = 1 << 20  # elements
NOTEWORTHY = 1e-6  # of a result's largest value


def note_on(region: Region) -> str:
    """Tensors that only one side reads may depend on each other, so that they cannot be changed one by one."""
    matching, feed = region.regions.matching, region.feed(0)
    lone = {matching.first[number] for number in region.before.read ^ region.after.read}
    work = sum(array.size for array in feed.values()) + region.models[0].weight_count // 16
    if lone - matching.old.model.required.keys() or work > MOST_WORK:
        return ""
    for what, sharper in probes.sharpened(feed, probes.masks(matching.old.model) & feed.keys()):
        pair = Pair(*region.models, [], probes=[sharper], definitions=matching.traces.definitions)
        if _plainly_differ(pair, sharper) and (fault := compare(pair).fault):
            return f"{region.kind} would differ with {what}. {region.worded(fault.message)}"
    return ""


def _plainly_differ(pair: Pair, feed: Feed) -> bool:
    """By values alone, which is several times quicker."""
    with suppress(Broken, Unknown):
        old, new = (Evaluation(model, feed, Bare(), pair.definitions).outputs for model in (pair.before, pair.after))
        return any(largest_gap(x.value, new[name].value) > NOTEWORTHY * x.peak for name, x in old.items())
    return False
