"""Question 4: do both models compute the same, in float64?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from ..model.model import Feed
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError, why_unknown
from ..reference.modes import ErrorBounded
from ..reference.ops.control import TooLong
from .finding import Finding, Kind, symptom
from .pair import Pair
from .tolerance import Comparison, Outputs

Counts = Callable[[int, bool], bool]  # whether a fault counts, from its input's number and whether it is in the types


@dataclass
class Equivalence:
    """`truths` holds, for each feed, the original's outputs and, where they could be computed, the result's."""

    fault: Finding | None = None
    unjudged: str = ""
    truths: list[tuple[Outputs, Outputs | None]] = field(default_factory=list)
    elements: int = 0  # that were compared
    undefined: bool = False  # whether `unjudged` is for want of an operator's definition, and so holds for any input
    feed: Feed = field(default_factory=dict)  # the one that shows the fault
    excused: Finding | None = None  # one that did not count
    by_itself: bool = False  # the two may differ, so a device holds the result against its own truth
    rests_on: set[str] = field(default_factory=set)  # the operators for which a runtime's kernel stood in
    loss: float = 0.0


def compare(pair: Pair, counts: Counts = lambda *_: True) -> Equivalence:
    equivalence, numbers = Equivalence(by_itself=pair.lossy), dict.fromkeys(pair.before.outputs, 0)
    for index, feed in enumerate(chain(pair.feeds, pair.probes)):
        # What a probe leaves open, the feeds have answered.
        answer = equivalence if (is_feed := index < len(pair.feeds)) else Equivalence()
        try:
            before = Evaluation(pair.before, feed, ErrorBounded(pair.irrationals), pair.definitions)
        except (EvaluationError, CannotJudge) as error:
            if is_feed:
                return Equivalence(unjudged=f"the original cannot be evaluated: {error}")
            continue
        fault, typed = _on(pair, feed, before, answer)
        if fault and counts(index, typed):
            return Equivalence(fault, feed=feed, rests_on=equivalence.rests_on)
        if fault:
            equivalence.excused = equivalence.excused or fault
            equivalence.by_itself |= is_feed
        for name, tensor in before.outputs.items():
            numbers[name] += int((tensor.value == tensor.value).sum())
        never = [name for name, count in numbers.items() if not count and before.outputs[name].value.size]
        equivalence.elements = sum(numbers.values())
    if not equivalence.elements:
        equivalence.unjudged = "the original gives only NaN, or nothing, on these inputs"
    elif never:
        equivalence.unjudged = f"the original gives only NaN for {never[0]!r} on these inputs"
    if equivalence.by_itself:
        equivalence.truths = [(after, after) for _, after in equivalence.truths if after]
    return equivalence


def _on(pair: Pair, feed: Feed, before: Evaluation, equivalence: Equivalence) -> tuple[Finding | None, bool]:
    """The fault on one input, and whether it is in the types. All else is added to `equivalence`."""
    fault, typed, found = None, False, None
    try:
        comparison = Comparison(pair, feed, before)
        equivalence.rests_on |= before.borrowed | comparison.after.borrowed
        if unknown := [*comparison.after.unknown, *before.unknown]:
            equivalence.unjudged, equivalence.undefined = why_unknown(unknown[0]), True
        found = None if comparison.after.unknown else comparison.after.outputs
        fault, typed = comparison.fault(), comparison.typed
        equivalence.loss = max(equivalence.loss, comparison.loss)
    except CannotJudge as error:
        equivalence.unjudged = str(error)
    except TooLong as error:
        if pair.after.folder:
            raise
        fault = Finding(Kind.TIMEOUT, f"In the result, {error}.", "endless Loop")
    except EvaluationError as error:
        fault = None if before.unknown else Finding(Kind.INVALID, f"In the result, {error}.", symptom(str(error)))
    if not before.unknown:
        equivalence.truths.append((before.outputs, found))
    return fault, typed
