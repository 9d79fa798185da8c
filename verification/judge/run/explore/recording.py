"""Runs one side of a region by value, and notes what it decided on the way."""

import numpy as np

from ....model.index import Index
from ....model.model import Array, Feed
from ....model.traverse import label
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import Scope
from ....reference.kinds import (
    Cap,
    Decision,
    Equality,
    Extent,
    Logic,
    Lookup,
    Opaque,
    Ranking,
    Staircase,
    Stride,
    Threshold,
    Wrap,
)
from ...cut.watching import Place, Watched, first_result
from ...cut.work import WORK_OF_A_NODE, Meter
from ...pair import Terms
from ..argue.sameness import Call, settings_of
from .branches import TIE, Branch, Scorer, Scores, Way, as_they_are, leads

SCORING = 6  # times the work of the node itself


class Recording(Watched):
    """It notes only what depends on the inputs' values. Of a lossy rewrite's opaque nodes it notes stored operands.

    Integer arithmetic owes a wrap only in a type that is narrower than `judged_width`, which is the original's widest.
    So does a new Cast behind a sum, which the ends of the inputs' types need not drive far.
    """

    def __init__(
        self, scorer: Scorer, index: Index, feed: Feed, terms: Terms, meter: Meter, kept: Scope, judged_width: int
    ) -> None:
        self.judged_width, self.narrowest = judged_width, 8  # in bytes, of its integer arithmetic
        self.scorer, self.index, self.lossy = scorer, index, terms.lossy
        self.scores, self.opaque = Scores(), list[Call]()
        self.caps: list[tuple[str, Cap]] = []
        self.lookups: list[tuple[Branch, Lookup]] = []
        self.steps = [np.zeros(0)]  # the margins of the steps that floats go into
        self.kinks = [np.zeros(0)]
        self.has_steps = False  # of floats or of integers
        self.has_strides = False
        self._truths: dict[int, tuple[Tensor, Array]] = {}  # by its id, each condition and its margin
        super().__init__(index.model, feed, terms.definitions, meter, kept)

    def note(self, place: Place, decision: Decision) -> None:
        self.has_strides |= isinstance(decision, Stride) and decision.step != 1
        if isinstance(decision, Extent | Stride) or first_result(self.path[0]) not in self.index.data:
            return
        node = self.path[-1]
        match decision:
            case Opaque(operands):
                varying = self.index.data if self.lossy else ()
                given = (x for name, x in zip(node.input, operands, strict=False) if name not in varying)
                arrays = [x.value for x in given if isinstance(x, Tensor)]
                self.opaque.append(Call(node, settings_of(node, self.model), arrays))
            case Cap():
                self.caps.append((label(node), decision))
            case Lookup():
                self.lookups.append(
                    (Branch(self.scorer.side, label(node), place._replace(trip=0), Way.READS), decision)
                )
            case Wrap(_, dtype, is_cast=True):
                if node.input[0] in self.scorer.behind_sums:
                    self._score(place, decision)
            case Wrap(_, dtype):
                self.narrowest = min(self.narrowest, dtype.itemsize)
                if dtype.itemsize < self.judged_width:
                    self._score(place, decision)
            case Staircase(x, offset):
                if not self.lossy:
                    self._score(place, decision)
                    self.has_steps = True
                    self.steps.append(np.sin(np.pi * (np.ravel(x.value) - offset)))
            case Logic(parts, join, answer):
                margins = (self._truths.get(id(x), (x, x.value - 0.5))[1] for x in parts)
                self._truths[id(answer)] = answer, (margin := join(*margins))
                if len(parts) > 1:  # conditions must also hold together, and their margins give that a slope
                    self._score(place, Threshold(Tensor(margin, np.dtype(float)), 0))
            case _:
                self._score(place, decision)
                self._note_steps(decision)

    def _score(self, place: Place, decision: Decision) -> None:
        for branch, score in self.scorer.scores(label(self.path[-1]), place, decision, as_they_are).items():
            earlier = self.scores.get(branch, score)  # in a long Loop
            self.scores[branch] = np.maximum(earlier, score) if earlier.shape == score.shape else score
        operands = (x for x in vars(decision).values() if isinstance(x, Tensor))
        self.meter.work += SCORING * (WORK_OF_A_NODE + max((x.value.size for x in operands), default=0))

    def _note_steps(self, decision: Decision) -> None:
        match decision:
            case Threshold(a, b, answer=answer) | Equality(a, b, answer):
                self.has_steps |= isinstance(decision, Threshold) and decision.is_step
                if a.unit or answer:
                    margin = as_they_are(a)[0] - as_they_are(b)[0]
                    if a.unit and isinstance(decision, Threshold):
                        (self.steps if decision.is_step else self.kinks).append(np.ravel(margin))
                    elif self.scorer.has_integers and isinstance(decision, Threshold):
                        self.steps.append(np.ravel(margin) + (0.5 if decision.tie == "above" else -0.5))
                    if answer:
                        gap = np.maximum(np.abs(margin), TIE)
                        self._truths[id(answer)] = answer, np.where(answer.value, gap, -gap)
            case Ranking(x) if x.unit and decision.axis is not None:
                self.has_steps |= decision.takes_last
                self.steps.append(leads(decision, *as_they_are(x)).ravel())
