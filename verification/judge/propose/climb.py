"""Moves an input towards a branch that nothing has taken: floats along an estimated slope, and integers by mutation."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from ...base.dtypes import is_float
from ...model.model import Array, Feed
from ..cut.work import Allowance
from ..run.explore.branches import Branch, Scores
from ..run.explore.coverage import Target

DIRECTIONS = 64
FEW_ELEMENTS = 288  # up to so many, a second round moves each by itself, which gives the exact slope
NUDGE = 1e-3
PATIENCE = 3  # rounds without gain, after which a target is given up
STEPS = 0.03, 0.1, 0.3, 1, 4, 16, 256  # in units of the input's own size
MUTATIONS = 256
MOST_RUNS, MOST_TARGETS = 2500, 16


class Climb:
    """`evaluate` gives the scores of a feed, and `allowed` the nearest feed that may occur.

    `integers` draws other values for the inputs that are not floats. Only the floats in `free` are moved.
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

    def towards(
        self, start: Feed, targets: Callable[[], list[Target]], nearest: Mapping[Branch, Feed] = MappingProxyType({})
    ) -> None:
        """Go on while some of the `targets` are left. Each keeps the best feed that was found for it.

        One that lies on another path than the `start` takes begins at the `nearest` feed that has met it.
        """
        best: dict[Target, Feed] = {}
        setbacks, met = Counter[Target](), self.evaluate(start) if nearest and targets() else {}
        while (left := [each for each in targets() if setbacks[each] < PATIENCE][:MOST_TARGETS]) and not self.is_spent:
            if left[0] not in best and left[0][0] in nearest and left[0][0] not in met:
                best[left[0]] = nearest[left[0][0]]
            feed = best.get(left[0], start)
            together = [target for target in left if best.get(target, start) is feed]
            scores = self._scores(feed, together)
            moved = self._along_slopes(feed, together, scores, exactly=left[0] in best)
            for target, score in zip(together, scores, strict=True):
                better, reached = moved.get(target, (feed, score))
                if target == left[0]:
                    better, reached = self._mutated(better, target, reached)
                    if not reached > 0.99 * score:
                        setbacks[target] += 1
                best[target] = better

    def _scores(self, feed: Feed, targets: Sequence[Target]) -> Array:
        self.runs += 1
        scores = self.evaluate(feed)
        return np.array([scores[b][n] if b in scores and n < scores[b].size else -np.inf for b, n in targets])

    def _shifted(self, feed: Feed, direction: Mapping[str, Array], step: float) -> Feed:
        moved = {name: feed[name] + step * (np.abs(feed[name]).mean() or 1) * direction[name] for name in direction}
        return self.allowed(feed | {name: np.asarray(x) for name, x in moved.items()})

    def _directions(self, shapes: Mapping[str, tuple[int, ...]], exactly: bool) -> Iterator[dict[str, Array]]:
        sizes = [int(np.prod(shape)) for shape in shapes.values()]
        if sum(sizes) <= (FEW_ELEMENTS if exactly else DIRECTIONS):
            flat = iter(np.eye(sum(sizes)) * self.random.choice([-1, 1], sum(sizes)))
        else:
            flat = (self.random.standard_normal(sum(sizes)) for _ in range(DIRECTIONS))
        for direction in flat:
            parts = np.split(direction, np.cumsum(sizes)[:-1])
            yield {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    def _along_slopes(
        self, feed: Feed, targets: list[Target], scores: Array, exactly: bool
    ) -> dict[Target, tuple[Feed, float]]:
        if not (names := [name for name in self.free if is_float(feed[name].dtype) and feed[name].size]):
            return {}
        feed = feed | {name: feed[name].astype(np.float64) for name in names}
        slopes = [{name: np.zeros(feed[name].shape) for name in names} for _ in targets]
        for direction in self._directions({name: feed[name].shape for name in names}, exactly):
            if self.is_spent:
                break
            with np.errstate(invalid="ignore"):
                gains = self._scores(self._shifted(feed, direction, NUDGE), targets) - scores
            for slope, gain in zip(slopes, np.nan_to_num(gains, posinf=0, neginf=0), strict=True):
                for name in names:
                    slope[name] += gain * direction[name]
        found = {}
        for target, slope, score in zip(targets, slopes, scores, strict=True):
            if size := max(np.abs(part).mean() for part in slope.values()):
                found[target] = self._along(feed, {name: x / size for name, x in slope.items()}, target, score)
        return found

    def _along(self, feed: Feed, slope: Mapping[str, Array], target: Target, score: float) -> tuple[Feed, float]:
        """The best of a few steps. Newton's meet a narrow target, and one by signs alone suits inputs that saturate."""
        steps = list[float](STEPS)
        if (rate := (self._scores(self._shifted(feed, slope, NUDGE), [target])[0] - score) / NUDGE) > 0:
            steps[:0] = [(1 - score) / rate, -1.01 * score / rate]
        signs, best = {name: np.sign(x) for name, x in slope.items()}, (feed, score)
        for direction, step in *((slope, step) for step in steps), (signs, STEPS[-2]):
            if not self.is_spent and np.isfinite(step):
                moved = self._shifted(feed, direction, step)
                best = max(best, (moved, self._scores(moved, [target])[0]), key=lambda each: each[1])
        return best

    def _mutated(self, feed: Feed, target: Target, score: float) -> tuple[Feed, float]:
        for _ in range(MUTATIONS):
            if score >= 0 or self.is_spent or not (others := self.integers()):
                break
            name = self.random.choice(list(others))
            others[name] = np.resize(others[name], feed[name].shape)  # the feed may be a batch
            if (dtype := feed[name].dtype).kind in "iu" and dtype.itemsize <= 2 and self.random.random() < 1 / 2:
                others[name] = self.random.choice(
                    np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), feed[name].shape
                )
            changed = self.random.random(feed[name].shape) < 1.5 / max(min(feed[name].size, 16), 1)
            mutant = self.allowed(feed | {name: np.where(changed, others[name], feed[name])})
            if (reached := self._scores(mutant, [target])[0]) >= score:
                feed, score = mutant, reached
        return feed, score
