"""Moves an input towards a branch that nothing has taken: floats along an estimated slope, and integers by mutation."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...base.dtypes import is_float
from ...model.model import Array, Feed
from ..cut.work import Allowance
from ..run.explore.branches import Branch, Scores

DIRECTIONS = 64
PATIENCE = 3  # rounds without gain, after which a goal is given up
STEPS = 0.03, 0.1, 0.3, 1, 4, 16, 256  # in units of the input's own size
MUTATIONS = 256
MOST_RUNS, MOST_GOALS = 1500, 16
Goal = tuple[Branch, int]


def spikes(feed: Feed, name: str, height: float, gap: Callable[[Feed], float]) -> Iterator[Feed]:
    """Feeds in which ever fewer elements of one input have the sign of `height`: the quarter with the widest gap.

    That ends at an element which only one side reads, and leaves it alone to decide a maximum or a sum.
    """

    def spiked(places: Array) -> Feed:
        values = -np.sign(height) * np.abs(feed[name], dtype=np.float64)
        values.flat[places] += height
        return feed | {name: values}

    places = np.arange(feed[name].size)
    while len(places) > 1:
        places = max(np.array_split(places, min(4, len(places))), key=lambda part: gap(spiked(part)))
        yield spiked(places)


class Climb:
    """`evaluate` gives the scores of a feed, and `allowed` the nearest feed that may occur.

    `integers` draws other values for the inputs that are not floats. Only the floats in `free` are moved.
    It only proposes inputs: a goal that is left when the `allowance` is spent stays open.
    """

    def __init__(
        self,
        evaluate: Callable[[Feed], Scores],
        allowed: Callable[[Feed], Feed],
        free: Sequence[str],
        integers: Callable[[], Feed],
        allowance: Allowance,
    ) -> None:
        self.evaluate, self.allowed, self.free, self.integers = evaluate, allowed, free, integers
        self.random, self.runs, self.allowance = np.random.default_rng(0), 0, allowance

    @property
    def is_spent(self) -> bool:
        return self.runs >= MOST_RUNS or self.allowance.is_spent

    def towards(self, start: Feed, goals: Callable[[], list[Goal]]) -> None:
        """Go on while some of the `goals` are left. Each keeps the best feed that was found for it."""
        best: dict[Goal, Feed] = {}
        setbacks = Counter[Goal]()
        while (left := [goal for goal in goals() if setbacks[goal] < PATIENCE][:MOST_GOALS]) and not self.is_spent:
            feed = best.get(left[0], start)
            together = [goal for goal in left if best.get(goal, start) is feed]
            scores = self._scores(feed, together)
            moved = self._along_slopes(feed, together, scores)
            for goal, score in zip(together, scores, strict=True):
                better, reached = moved.get(goal, (feed, score))
                if goal == left[0]:
                    better, reached = self._mutated(better, goal, reached)
                    if not reached > score + 1e-3 * abs(score):
                        setbacks[goal] += 1
                best[goal] = better

    def _scores(self, feed: Feed, goals: Sequence[Goal]) -> Array:
        self.runs += 1
        scores = self.evaluate(feed)
        return np.array(
            [scores[b][channel] if b in scores and channel < scores[b].size else -np.inf for b, channel in goals]
        )

    def _shifted(self, feed: Feed, direction: Mapping[str, Array], step: float) -> Feed:
        return feed | {
            name: feed[name] + step * (np.abs(feed[name]).mean() or 1) * direction[name] for name in direction
        }

    def _along_slopes(self, feed: Feed, goals: list[Goal], scores: Array) -> dict[Goal, tuple[Feed, float]]:
        if not (names := [name for name in self.free if is_float(feed[name].dtype) and feed[name].size]):
            return {}
        feed = feed | {name: feed[name].astype(np.float64) for name in names}
        slopes = [{name: np.zeros(feed[name].shape) for name in names} for _ in goals]
        for _ in range(min(DIRECTIONS, 2 + sum(feed[name].size for name in names))):
            if self.is_spent:
                break
            direction = {name: self.random.standard_normal(feed[name].shape) for name in names}
            with np.errstate(invalid="ignore"):
                gains = np.nan_to_num(
                    self._scores(self.allowed(self._shifted(feed, direction, 1e-3)), goals) - scores, posinf=0, neginf=0
                )
            for slope, gain in zip(slopes, gains, strict=True):
                for name in names:
                    slope[name] += gain * direction[name]
        found = {}
        for goal, slope, score in zip(goals, slopes, scores, strict=True):
            if size := max(np.abs(part).mean() for part in slope.values()):
                tried = [self.allowed(self._shifted(feed, slope, step / size)) for step in STEPS if not self.is_spent]
                reached = [score, *(self._scores(each, [goal])[0] for each in tried)]
                found[goal] = [feed, *tried][int(np.argmax(reached))], max(reached)
        return found

    def _mutated(self, feed: Feed, goal: Goal, score: float) -> tuple[Feed, float]:
        for _ in range(MUTATIONS):
            if score > 0 or self.is_spent or not (others := self.integers()):
                break
            name = self.random.choice(list(others))
            changed = self.random.random(feed[name].shape) < 1.5 / max(min(feed[name].size, 16), 1)
            mutant = self.allowed(feed | {name: np.where(changed, others[name], feed[name])})
            if (reached := self._scores(mutant, [goal])[0]) >= score:
                feed, score = mutant, reached
        return feed, score
