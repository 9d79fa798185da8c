"""Which branches a region's runs have taken so far."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from ....model.model import Array, Feed
from .branches import FEW_CHOICES, Branch, Scores, Way

MOST_CHANNELS = 256  # of one branch that are listed as untaken at a time
FEW_SIGHTINGS = 16
ALONG_WEIGHTS = Way.ABOVE, Way.BELOW, Way.LIVE, Way.STEPS  # their channels are those of weights
RARE = Way.NARROWS, Way.OVERFLOWS, Way.READS, Way.SATURATES  # and no gates
ALIKE, SAME = 1e-4, 1e-6  # of a score. Folded weights move it by less, and a single rounded constant
Target = tuple[Branch, int]  # with its channel


class Coverage:
    """The best score of each branch, and whether it ever changed. One that never does is not the inputs' to take.

    Unless it goes `by_channel`, one channel of a threshold or a curve stands for all, but for those in which weights
    have moved to another place. The `idle` ways are not owed.
    """

    def __init__(self, by_channel: bool, has_weights: bool, idle: Collection[Way]) -> None:
        self.by_channel, self.has_weights, self.idle = by_channel, has_weights, idle
        self.best, self.moves = Scores(), Scores()
        self.may_go_on = False  # some Loop has stopped by itself
        self.waived: set[Branch] = set()
        self.runs, self.sightings, self.takings = 0, Counter[Branch](), Counter[Branch]()
        self.nearest: dict[Branch, Feed] = {}  # the last feed that improved on a score that had not been reached

    @property
    def rankings(self) -> dict[Branch, int]:
        """How many candidates each has. A ranking of few is left out, since each may lead down its own path."""
        fewest = {Way.WINS: 1, Way.RANKS: FEW_CHOICES}
        return {each: score.size for each, score in self.best.items() if score.size > fewest.get(each.way, np.inf)}

    @property
    def stands_still(self) -> bool:
        """Whether some branch is untaken, and its score has never changed. A row that is so follows the sizes."""
        owed = (branch for branch in self.best if branch.way not in (*RARE, *self.idle))
        return any(((self.best[branch] < 0) & ~self.moves[branch]).any() for branch in owed)

    def rare_feeds(self) -> list[Feed]:
        """Those that opened a gate which hardly any other feed did."""
        gates = (each for each in self.nearest if each.way not in (*RARE, *self.idle))
        feeds = (self.nearest[each] for each in gates if 0 < self.takings[each] <= max(self.runs / 8, 1))
        return list({id(feed): feed for feed in feeds}.values())

    def stir(self, scores: Scores) -> None:
        """Note what changed on values that cannot occur, or that showed nothing, and so take no branch."""
        for branch, score in scores.items():
            if branch not in self.best:
                self.best[branch], self.moves[branch] = np.minimum(score, -1), score >= 0
            elif score.shape == self.best[branch].shape:
                self.moves[branch] |= score != self.best[branch]

    def add(self, scores: Scores, feed: Feed) -> None:
        self.runs += 1
        for branch, score in scores.items():
            self.sightings[branch] += 1
            self.takings[branch] += bool((score >= 0).any())
            if (best := self.best.get(branch)) is None or (
                best.shape == score.shape and (score > best)[best < 0].any()
            ):
                self.nearest[branch] = feed
            if branch not in self.best:
                self.best[branch], self.moves[branch] = score, np.zeros(score.shape, bool)
            elif score.shape == self.best[branch].shape:
                self.moves[branch] |= score != self.best[branch]
                self.best[branch] = np.maximum(self.best[branch], score)
            else:  # its length follows from the data, so that axis holds no channels
                most = max(each.max(initial=-np.inf) for each in (score, self.best[branch]))
                self.best[branch], self.moves[branch] = np.array([most]), np.array([True])

    def untaken(self, reachable: Scores) -> list[Target]:
        """The branches and channels that are left, nearest first, but for those that are shown to be out of reach."""
        left = []
        for branch, score in self.best.items():
            # Little is known of what moves a branch that lies on a path which few runs took.
            is_rare = self.sightings[branch] < min(self.runs / 2, FEW_SIGHTINGS)
            is_open = (score < 0) & (self.moves[branch] | (is_rare or self._awaits_more_trips(branch)))
            if branch in self.waived or branch.way in self.idle or not is_open.any():
                continue
            if not self.by_channel and branch.way in ALONG_WEIGHTS and (score >= 0).any():
                is_open &= self.has_weights and ~self._has_counterparts(branch)
            if self._is_later_trip(branch):
                continue
            twins = self._twins(branch) if branch.way != Way.WRAPS else [branch]
            if branch.way in (Way.OVERFLOWS, Way.NARROWS) and not all(
                twin.model for twin in twins
            ):  # only a new one is owed
                continue
            if branch.way == Way.SATURATES:
                is_open &= ~self._has_counterparts(branch)
            for twin in twins:
                if twin in reachable and reachable[twin].shape == score.shape:
                    is_open &= reachable[twin] >= 0
            channels = np.flatnonzero(is_open)
            nearest = channels[np.argsort(-score[channels])[:MOST_CHANNELS]]
            left += [(score[channel], branch, int(channel)) for channel in nearest]
        return [(branch, channel) for _, branch, channel in sorted(left, key=lambda each: -each[0])]

    def _is_later_trip(self, branch: Branch) -> bool:
        """Whether only some runs got so far in a Loop, and an earlier trip took the branch. Some trip is the last."""
        seen, earlier = self.sightings[branch], (_on_trip(branch, trip) for trip in range(branch.place.trip))
        return any(self.sightings[each] > seen and (self.best[each] >= 0).all() for each in earlier)

    def _awaits_more_trips(self, branch: Branch) -> bool:
        """Whether it is the last of a Loop that could go on, in which it has come nearer and was never taken."""
        if not (self.may_go_on and branch.place.trip) or _on_trip(branch, branch.place.trip + 1) in self.best:
            return False
        scores = [
            self.best[each].max() for n in range(branch.place.trip + 1) if (each := _on_trip(branch, n)) in self.best
        ]
        return bool(scores[0] < scores[-1] and max(scores) < 0 and not self._twins(branch)[1:])

    def _has_counterparts(self, branch: Branch) -> Array:
        """For each channel, whether one of the other side has had the same margins, wherever it lies."""
        others = (score for each, score in self.best.items() if each.way == branch.way and each.model != branch.model)
        known, score = np.sort(np.concatenate([[np.inf], *others])), self.best[branch]
        with np.errstate(invalid="ignore"):
            nearest = known[np.searchsorted(known, score - SAME * np.abs(score)).clip(0, len(known) - 1)]
        return np.asarray(np.isclose(nearest, score, 2 * SAME, 0))

    def _twins(self, branch: Branch) -> list[Branch]:
        """Itself, and the same decision in another spelling, which has had the same margins."""
        score = self.best[branch]
        others = (each for each in self.best if each.way == branch.way and each.model != branch.model)
        return [branch, *(each for each in others if _are_alike(score, self.best[each]))]


def _on_trip(branch: Branch, trip: int) -> Branch:
    return branch._replace(place=branch.place._replace(trip=trip))


def _are_alike(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.allclose(a, b, ALIKE, 0))
