"""A step that only one side has, as it is, may put its very edge on the other side. So inputs must land exactly there.

Between two feeds on either side of an edge, halving finds one element that decides, and secants then move that one.
Behind a sum that may miss. An edge that is known to part the two sides then stays open.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, permutations

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import EvaluationError
from ....reference.kinds import Decision, Ranking, Staircase, Threshold
from ....reference.operation import CannotJudge, Definitions
from ....reference.ops.control import TooLong
from ...cut.watching import Place, Watched
from ...cut.work import Allowance, Meter
from ...plan.free.domain import Domain
from ...prepare.inputs.dictionary import LARGEST
from ..compare.gaps import alike
from .branches import as_they_are, leads

FEWEST_TIES, MOST_TIES, TIE_WORK = 2, 12, 1e7
SECANTS = 3
EXACTLY = 1e-12  # of a margin's size. A rounded constant moves it by far more


@dataclass(frozen=True)
class _Step:
    """Its edge lies at a margin of 0, or at every whole one if its `kind` is the offset of a staircase."""

    kind: str | float
    margins: Array

    @property
    def levels(self) -> Array:
        return np.asarray(np.where(self.margins >= 0, 0, -1) if isinstance(self.kind, str) else np.floor(self.margins))

    def is_above(self, margins: Array) -> Array:
        return np.asarray(margins >= 0 if self.kind == "above" else margins > 0)

    def is_twin(self, other: "_Step") -> bool:
        return self.kind == other.kind and np.array_equal(self.margins, other.margins, equal_nan=True)


class _Stepping(Watched):
    def __init__(self, model: Model, feed: Feed, definitions: Definitions, meter: Meter) -> None:
        self.steps = dict[Place, _Step]()
        self.last_ties = list[bool]()  # for each ranking that takes the last of equals, whether it had to
        with suppress(EvaluationError, CannotJudge, TooLong):
            super().__init__(model, feed, definitions, meter)

    def note(self, place: Place, decision: Decision) -> None:
        match decision:
            case Threshold(x, at, tie) if decision.is_step:
                margins = np.subtract(x.value, at.value if isinstance(at, Tensor) else at, dtype=np.float64)
                self.steps[place] = _Step(tie, margins.ravel())
            case Staircase(x, offset):
                self.steps[place] = _Step(offset, np.subtract(x.value, offset, dtype=np.float64).ravel())
            case Ranking(x, takes_last=True):
                self.last_ties.append(bool((leads(decision, *as_they_are(x)).max(1, initial=-np.inf) < 0).any()))


class Steps:
    """What both sides of a region decide on the feeds that it `starts` from."""

    def __init__(self, domain: Domain, starts: Iterable[Feed], meter: Meter) -> None:
        self.domain, self.meter, self.allowance = domain, meter, Allowance(meter, TIE_WORK)
        self.feeds = [*self.usual(starts)]
        self.seen = [[self.on(side, feed) for feed in self.feeds] for side in (0, 1)]

    def usual(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        """Those with the first one's shapes, in the inputs' own types."""
        base, model = self.domain.base, self.domain.region.models[0]
        for feed in feeds:
            if all(feed[name].shape == x.shape for name, x in base.items()):
                with np.errstate(invalid="ignore"):
                    own = model.accepted({name: feed[name] for name in self.domain.free})
                yield base | own

    def on(self, side: int, feed: Feed) -> _Stepping:
        region = self.domain.region
        return _Stepping(region.models[side], feed, region.regions.terms.definitions, self.meter)

    def margin(self, side: int, place: Place, target: int, edge: float, feed: Feed) -> float:
        step = self.on(side, feed).steps.get(place)
        return float(step.margins[target]) - edge if step and target < step.margins.size else np.nan

    def comparisons(self, side: int) -> dict[Place, _Step]:
        """Each with a row of margins for every feed."""
        first, *others = (each.steps for each in self.seen[side])
        return {
            place: _Step(step.kind, np.array([step.margins, *(each[place].margins for each in others)]))
            for place, step in first.items()
            if isinstance(step.kind, str)
            and all(place in each and each[place].margins.shape == step.margins.shape for each in others)
        }


def ties(steps: Steps) -> Iterator[Feed]:
    """Feeds on such edges. An integer's neighbours count too."""
    seen, random = [[each.steps for each in side] for side in steps.seen], np.random.default_rng(0)
    lone = dict.fromkeys(
        (side, place)
        for side in (0, 1)
        for own, others in zip(seen[side], seen[1 - side], strict=True)
        for place, step in own.items()
        if not any(map(step.is_twin, others.values()))
    )
    for done, (side, place) in enumerate(islice(cycle(lone), MOST_TIES)):
        ends = [(feed, each[place]) for feed, each in zip(steps.feeds, seen[side], strict=True) if place in each]
        if done < len(lone) and ends[1:]:
            yield from _all_at_once(ends[0], ends[1], steps.domain.peaks)
        if (done >= FEWEST_TIES and steps.allowance.is_spent) or not (chosen := _apart(ends, random)):
            continue
        yield from _landed(*chosen[:2], partial(steps.margin, side, place, *chosen[2:]))


def unmet_tie(steps: Steps, tried: Iterable[Feed]) -> str:
    """Says so, if the two sides decide some margin otherwise, and none of the feeds that were `tried` had it."""
    old, new = (steps.comparisons(side) for side in (0, 1))
    lone = [a for a in old.values() if not any(map(a.is_twin, new.values()))]
    parting = [(place, _parting(a, b)) for place, b in new.items() for a in lone if len(b.margins) > 2]
    parting = [(place, margins) for place, margins in parting if not np.isnan(margins).all()]
    takes_last = [any(each.last_ties for each in side) for side in steps.seen]
    if not parting and takes_last[0] == takes_last[1]:
        return ""
    feeds = [*steps.feeds, *steps.usual(tried)]
    if takes_last[0] != takes_last[1] and not any(any(steps.on(takes_last[1], feed).last_ties) for feed in feeds):
        return "a ranking takes another of equal candidates, and never had any"
    runs = [steps.on(1, feed).steps for feed in feeds if parting]
    for place, wanted in parting:
        gaps = np.array([run[place].margins - wanted for run in runs if _has(run, place, wanted.shape)])
        if ((gaps < 0).any(0) & (gaps > 0).any(0)).any() and not (gaps == 0).any():
            return "a comparison decides otherwise exactly at its edge, which was never met"
    return ""


def _has(steps: dict[Place, _Step], place: Place, shape: tuple[int, ...]) -> bool:
    return place in steps and steps[place].margins.shape == shape


@np.errstate(all="ignore")
def _parting(old: _Step, new: _Step) -> Array:
    """For each element of the new comparison, a margin that the old one decides otherwise, or else NaN.

    That is known where the old margin is a straight line in the new one. Of floats only a tie is looked for.
    """
    if old.margins.shape != new.margins.shape:
        return np.array(np.nan)
    a, b = old.margins, new.margins
    slope = ((a - a[0]) * (b - b[0])).sum(0) / np.square(b - b[0]).sum(0)
    shift, noise = a[0] - slope * b[0], EXACTLY * np.abs(a).max(0)
    has_three_points = np.count_nonzero(np.diff(np.sort(b, 0), axis=0), 0) > 1
    is_line = has_three_points & (np.abs(slope * b + shift - a) <= noise).all(0)
    is_whole = ((b % 1 == 0) & (np.abs(b) < 2**53)).all()
    spacing = np.gcd.reduce((b - b[0]).astype(np.int64), None) if is_whole else 0
    found = np.full(slope.shape, np.nan)
    for margin in (b[0] % spacing + n * spacing for n in (-1, 0, 1)) if spacing else [np.zeros(slope.shape)]:
        other = np.where(np.abs(other := slope * margin + shift) <= noise, 0, other)
        parts = old.is_above(other) ^ (slope < 0) ^ new.is_above(margin)
        found = np.where(is_line & (slope != 0) & parts & (bool(spacing) | (other == 0)), margin, found)
    return found


def _all_at_once(a: tuple[Feed, _Step], b: tuple[Feed, _Step], names: Iterable[str]) -> Iterator[Feed]:
    """If each margin is a straight line in one element, a single secant puts every channel on its own edge."""
    (start, first), (end, second) = a, b
    for name in islice((n for n in names if start[n].size == first.margins.size == second.margins.size > 1), 2):
        x, y = (feed[name].astype(np.float64).ravel() for feed in (start, end))
        with np.errstate(all="ignore"):
            gaps = first.margins - (0 if isinstance(first.kind, str) else np.floor(first.margins))
            landed = x + (y - x) * gaps / (first.margins - second.margins)
        yield _with(start, name, at := np.flatnonzero(np.abs(landed) <= LARGEST), landed[at])


def _apart(ends: list[tuple[Feed, _Step]], random: np.random.Generator) -> tuple[Feed, Feed, int, float] | None:
    """A feed below some edge and one that is not, with the place of that margin and the edge."""
    pairs = [(a, b) for a, b in permutations(ends, 2) if a[1].margins.shape == b[1].margins.shape]
    for (low, below), (high, above) in (pairs[n] for n in random.permutation(len(pairs))):
        if (rising := np.flatnonzero((below.levels < above.levels) & np.isfinite(above.margins - below.margins))).size:
            target = int(random.choice(rising))
            return low, high, target, float(np.ceil(random.uniform(below.levels[target], above.levels[target])))
    return None


def _landed(low: Feed, high: Feed, margin: Callable[[Feed], float]) -> Iterator[Feed]:
    """The `margin` is negative on `low` alone."""
    while sum(map(len, (places := _differences(low, high)).values())) > 1:
        name, at = next(iter(places.items()))
        half = at if len(places) > 1 else at[: len(at) // 2]
        middle = _with(low, name, half, high[name].flat[half])
        low, high = (middle, high) if margin(middle) < 0 else (low, middle)
    for name, at in places.items():
        if low[name].dtype.kind not in "iuf":
            return
        ends = [(float(feed[name].flat[at[0]]), margin(feed)) for feed in (low, high)]
        for _ in range(SECANTS):
            (a, at_a), (b, at_b) = ends
            if not (at_a < 0 <= at_b < np.inf and np.isfinite(x := a + (b - a) * at_a / (at_a - at_b))):
                return
            if not is_float(low[name].dtype):
                yield from (_with(low, name, at, sorted((a, round(x) + step, b))[1]) for step in (-1, 0, 1))
                x = round(x)
            if (found := margin(feed := _with(low, name, at, x))) == 0:
                yield feed
                return
            ends[int(found > 0)] = float(feed[name].flat[at[0]]), found


def _differences(a: Feed, b: Feed) -> dict[str, Array]:
    return {name: at for name, x in a.items() if (at := np.flatnonzero(~alike(x, b[name]))).size}


def _with(feed: Feed, name: str, places: Array, values: Array | float) -> Feed:
    array = np.array(feed[name])
    with np.errstate(invalid="ignore"):
        array.flat[places] = np.asarray(values).astype(array.dtype)
    return feed | {name: array}
