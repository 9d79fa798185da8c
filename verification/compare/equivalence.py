"""Question 4: do both models compute the same, in float64?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from ..model.model import Feed
from ..reference.evaluator import Broken, Evaluation, Unknown, why_unknown
from ..reference.modes import Reading
from ..reference.ops.control import TooLong
from .finding import Fault, Kind, symptom
from .pair import Pair
from .tolerance import Comparison, Outputs

Counts = Callable[[int, bool], bool]  # whether a fault counts, from its input's number and whether it is in the types


@dataclass
class Meaning:
    """`truths` holds, for each feed, the original's outputs and, where they could be computed, the result's."""

    fault: Fault | None = None
    unjudged: str = ""
    truths: list[tuple[Outputs, Outputs | None]] = field(default_factory=list)
    elements: int = 0  # that were compared
    undefined: bool = False  # whether `unjudged` is for want of an operator's definition, and so holds for any input
    feed: Feed = field(default_factory=dict)  # the one that shows the fault
    excused: Fault | None = None  # one that did not count
    by_itself: bool = False  # the two may differ, so a device holds the result against its own truth
    rests_on: set[str] = field(default_factory=set)  # the operators for which a runtime's kernel stood in
    loss: float = 0.0


def compare(pair: Pair, counts: Counts = lambda *_: True) -> Meaning:
    meaning, numbers = Meaning(by_itself=pair.lossy), dict.fromkeys(pair.before.outputs, 0)
    for index, feed in enumerate(chain(pair.feeds, pair.probes)):
        # What a probe leaves open, the feeds have answered.
        answer = meaning if (is_feed := index < len(pair.feeds)) else Meaning()
        try:
            before = Evaluation(pair.before, feed, Reading(pair.irrationals), pair.definitions)
        except (Broken, Unknown) as error:
            if is_feed:
                return Meaning(unjudged=f"the original cannot be evaluated: {error}")
            continue
        fault, typed = _on(pair, feed, before, answer)
        if fault and counts(index, typed):
            return Meaning(fault, feed=feed, rests_on=meaning.rests_on)
        if fault:
            meaning.excused = meaning.excused or fault
            meaning.by_itself |= is_feed
        for name, tensor in before.outputs.items():
            numbers[name] += int((tensor.value == tensor.value).sum())
        never = [name for name, count in numbers.items() if not count and before.outputs[name].value.size]
        meaning.elements = sum(numbers.values())
    if not meaning.elements:
        meaning.unjudged = "the original gives only NaN, or nothing, on these inputs"
    elif never:
        meaning.unjudged = f"the original gives only NaN for {never[0]!r} on these inputs"
    if meaning.by_itself:
        meaning.truths = [(after, after) for _, after in meaning.truths if after]
    return meaning


def _on(pair: Pair, feed: Feed, before: Evaluation, meaning: Meaning) -> tuple[Fault | None, bool]:
    """The fault on one input, and whether it is in the types. All else is added to `meaning`."""
    fault, typed, found = None, False, None
    try:
        comparison = Comparison(pair, feed, before)
        meaning.rests_on |= before.borrowed | comparison.after.borrowed
        if unknown := [*comparison.after.unknown, *before.unknown]:
            meaning.unjudged, meaning.undefined = why_unknown(unknown[0]), True
        found = None if comparison.after.unknown else comparison.after.outputs
        fault, typed = comparison.fault(), comparison.typed
        meaning.loss = max(meaning.loss, comparison.loss)
    except Unknown as error:
        meaning.unjudged = str(error)
    except TooLong as error:
        if pair.after.folder:
            raise
        fault = Fault(Kind.TIMEOUT, f"In the result, {error}.", "endless Loop")
    except Broken as error:
        fault = None if before.unknown else Fault(Kind.INVALID, f"In the result, {error}.", symptom(str(error)))
    if not before.unknown:
        meaning.truths.append((before.outputs, found))
    return fault, typed
