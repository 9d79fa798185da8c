"""Gives a region inputs that its model did not produce. A difference there is only a note."""

from contextlib import suppress

from ..compare.equivalence import compare
from ..compare.pair import Pair
from ..compare.tolerance import largest_gap
from ..inputs import probes
from ..model.model import Feed
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import ValuesOnly
from .regions import Region

MOST_WORK = 1 << 20  # elements
NOTEWORTHY = 1e-6  # of a result's largest value


def note_on(region: Region) -> str:
    """Where the region would differ, if anywhere.

    It is not tried if only one side reads some tensor, which may depend on the others and cannot be changed alone.
    """
    cut_points, feed = region.regions.cut_points, region.feed(0)
    lone = {cut_points.first[number] for number in region.before.read ^ region.after.read}
    work = sum(array.size for array in feed.values()) + region.models[0].weight_count // 16
    if lone - cut_points.old.model.required.keys() or work > MOST_WORK:
        return ""
    for what, stressed in probes.stressing(feed, probes.masks(cut_points.old.model) & feed.keys()):
        pair = Pair(*region.models, [], region.regions.terms, [stressed])
        if _plainly_differ(pair, stressed) and (finding := compare(pair).finding):
            return f"{region.kind} would differ with {what}. {region.located(finding).message}"
    return ""


def _plainly_differ(pair: Pair, feed: Feed) -> bool:
    """Whether the values differ visibly. Without bounds, that is several times quicker to see."""
    with suppress(EvaluationError, CannotJudge):
        old, new = (
            Evaluation(model, feed, ValuesOnly(), pair.terms.definitions).outputs for model in (pair.before, pair.after)
        )
        return any(largest_gap(x.value, new[name].value) > NOTEWORTHY * x.peak for name, x in old.items())
    return False
