"""Whether two models compute the same in float64, on every one of their inputs."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from tempfile import TemporaryFile

import numpy as np

from ....model.model import Array, Feed
from ....reference.evaluator import Evaluation, EvaluationError, why_unknown
from ....reference.modes import ErrorBounded
from ....reference.nn.products import sharing_products
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...finding import Finding, Kind, differing, gist
from ...pair import Pair
from .tolerance import Comparison, Outputs
from .unexplained_loss import unexplained_loss

MOST_BYTES = 32 << 20  # of a result that stays in memory
Counts = Callable[[int, Finding], bool]  # whether what was found on the input of this index counts


@dataclass
class Equivalence:
    """`truths` holds, for each feed, the original's outputs and, where they could be computed, the result's."""

    finding: Finding | None = None
    feed: Feed = field(default_factory=dict)  # the one that shows the finding
    excused: Finding | None = None  # one that did not count
    unjudged: str = ""  # why there is no answer, if there is none
    undefined: bool = False  # `unjudged` is for want of an operator's definition, and so holds for any input
    unprobed: str = ""  # why the two could not be compared on some probe that the original takes
    truths: list[tuple[Outputs, Outputs | None]] = field(default_factory=list)
    elements: int = 0  # that were compared
    by_itself: bool = False  # the two may differ, so a device's result is compared with its own truth
    rests_on: set[str] = field(default_factory=set)  # the operators for which a runtime's kernel stood in
    loss: float = 0.0


@sharing_products()
def compare(pair: Pair, counts: Counts = lambda *_: True) -> Equivalence:
    """Compare on each feed and each probe, up to the first finding that `counts`."""
    result, numbers = Equivalence(by_itself=pair.terms.lossy), Counter[str]()
    for index, feed in enumerate(chain(pair.feeds, pair.probes)):
        is_feed = index < len(pair.feeds)
        try:
            before = Evaluation(pair.before, feed, ErrorBounded(pair.irrationals), pair.terms.definitions)
        except (EvaluationError, CannotJudge) as error:
            if is_feed:
                return Equivalence(unjudged=f"the original cannot be evaluated: {error}")
            # A probe for which nothing could compute a region's inputs lacks them, and that is no rejection.
            if isinstance(error, CannotJudge) or not pair.before.required.keys() <= feed.keys():
                result.unprobed = f"the original cannot be evaluated on some probe: {error}"
            continue
        finding = _on_one_input(pair, feed, before, result, not is_feed)
        if pair.terms.lossy and is_feed and not (index or finding):
            finding = _hidden_in_loss(pair, result)
        if finding and counts(index, finding):
            return Equivalence(finding, feed, rests_on=result.rests_on)
        if finding:
            result.excused = result.excused or finding
            result.by_itself |= is_feed
        numbers.update(_numbers(before.outputs, pair.terms.empty))
        del before  # or two inputs' tensors would be held at once
    result.elements = sum(numbers.values())
    if not result.elements:
        result.unjudged = "the original gives only NaN, or nothing, on these inputs"
    elif never := [name for name, count in numbers.items() if not count]:
        result.unjudged = f"the original gives only NaN for {never[0]!r} on these inputs"
    if result.by_itself:
        result.truths = [(after, after) for _, after in result.truths if after]
    return result


def _numbers(outputs: Outputs, may_be_empty: bool) -> dict[str, int]:
    """How many elements of each are not NaN. One that is empty counts only if it may be."""
    values = ((name, y.value) for name, y in outputs.items())
    return {name: int(np.count_nonzero(x == x)) if x.size else 1 for name, x in values if x.size or may_be_empty}


def _set_aside(outputs: Outputs) -> None:
    """Truths wait for the devices while the probes are compared, so large ones wait in a file."""
    for y in (y for y in outputs.values() if y.unit and y.value.nbytes > MOST_BYTES):
        y.value, y.variance = _on_disk(y.value), 0.0 if y.is_exact else _on_disk(y.variances)


def _on_disk(array: Array) -> Array:
    with suppress(OSError), TemporaryFile() as file:
        array.tofile(file)
        return np.asarray(np.memmap(file, array.dtype, "c", shape=array.shape))
    return array


def _hidden_in_loss(pair: Pair, result: Equivalence) -> Finding | None:
    try:
        hidden = unexplained_loss(pair)
    except (EvaluationError, CannotJudge) as error:
        result.unjudged = result.unjudged or f"its loss cannot be told from a shift or a gain, as {error}"
        return None
    return differing(hidden) if hidden else None


def _on_one_input(pair: Pair, feed: Feed, before: Evaluation, overall: Equivalence, is_probe: bool) -> Finding | None:
    """The finding, if there is one. All else that a feed shows is added to `overall`.

    A probe may be so extreme that rounding explains any result. It is left open only if a side has no result at all.
    """
    finding, after, comparison = None, None, None
    result = Equivalence() if is_probe else overall
    try:
        comparison = Comparison(pair, feed, before, is_probe)
        result.rests_on |= before.borrowed | comparison.after.borrowed
        if unknown := [*comparison.after.unknown, *before.unknown]:
            result.unjudged, result.undefined = why_unknown(unknown[0]), True
        after = None if comparison.after.unknown else comparison.after.outputs
        if difference := comparison.difference():
            finding = differing(difference)
        result.loss = max(result.loss, comparison.loss)
    except CannotJudge as error:
        result.unjudged = str(error)
    except TooLong as error:
        if pair.after.folder:  # the user can raise the limit for a file
            raise
        finding = Finding(Kind.TIMEOUT, "endless Loop", f"In the result, {error}.")
    except EvaluationError as error:
        finding = None if before.unknown else Finding(Kind.INVALID, gist(str(error)), f"In the result, {error}.")
    if is_probe and result.unjudged and (result.undefined or not comparison):
        overall.unprobed = f"the two cannot be compared on some probe: {result.unjudged}"
    for outputs in () if is_probe else (before.outputs, after or {}):
        _set_aside(outputs)
    if not before.unknown:
        result.truths.append((before.outputs, after))
    return finding
