"""A step that only one side has, as it is, may put its very edge on the other side. So inputs must land exactly there.

Between two feeds on either side of an edge, halving finds one element that decides, and secants then move that one.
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
from ....reference.kinds import Decision, Staircase, Threshold
from ....reference.operation import CannotJudge, Definitions
from ....reference.ops.control import TooLong
from ...cut.watching import Place, Watched
from ...cut.work import Allowance, Meter
from ...plan.free.domain import Domain
from ...prepare.inputs.dictionary import LARGEST
from ..compare.gaps import alike

FEWEST_TIES, MOST_TIES, TIE_WORK = 2, 12, 1e7
SECANTS = 3


@dataclass(frozen=True)
class _Step:
    """Its edge lies at a margin of 0, or at every whole one if its `kind` is the offset of a staircase."""

    kind: str | float
    margins: Array

    @property
    def levels(self) -> Array:
        return np.asarray(np.where(self.margins >= 0, 0, -1) if isinstance(self.kind, str) else np.floor(self.margins))

    def is_twin(self, other: "_Step") -> bool:
        return self.kind == other.kind and np.array_equal(self.margins, other.margins, equal_nan=True)


class _Stepping(Watched):
    def __init__(self, model: Model, feed: Feed, definitions: Definitions, meter: Meter) -> None:
        self.steps = dict[Place, _Step]()
        with suppress(EvaluationError, CannotJudge, TooLong):
            super().__init__(model, feed, definitions, meter)

    def note(self, place: Place, decision: Decision) -> None:
        match decision:
            case Threshold(x, at, tie) if decision.is_step:
                margins = np.subtract(x.value, at.value if isinstance(at, Tensor) else at, dtype=np.float64)
                self.steps[place] = _Step(tie, margins.ravel())
            case Staircase(x, offset):
                self.steps[place] = _Step(offset, np.subtract(x.value, offset, dtype=np.float64).ravel())


def ties(domain: Domain, starts: Iterable[Feed], meter: Meter) -> Iterator[Feed]:
    """Feeds on such edges, between those that it `starts` from. An integer's neighbours count too."""
    models, random, allowance = domain.region.models, np.random.default_rng(0), Allowance(meter, TIE_WORK)
    usual = (feed for feed in starts if all(feed[name].shape == x.shape for name, x in domain.base.items()))
    with np.errstate(over="ignore", invalid="ignore"):
        feeds = [domain.base | models[0].accepted({n: feed[n] for n in domain.free}) for feed in usual]

    def steps(side: int, feed: Feed) -> dict[Place, _Step]:
        return _Stepping(models[side], feed, domain.region.regions.terms.definitions, meter).steps

    def margin(side: int, place: Place, target: int, edge: float, feed: Feed) -> float:
        step = steps(side, feed).get(place)
        return float(step.margins[target]) - edge if step and target < step.margins.size else np.nan

    seen = [[steps(side, feed) for feed in feeds] for side in (0, 1)]
    lone = dict.fromkeys(
        (side, place)
        for side in (0, 1)
        for own, others in zip(seen[side], seen[1 - side], strict=True)
        for place, step in own.items()
        if not any(map(step.is_twin, others.values()))
    )
    for done, (side, place) in enumerate(islice(cycle(lone), MOST_TIES)):
        ends = [(feed, each[place]) for feed, each in zip(feeds, seen[side], strict=True) if place in each]
        if done < len(lone) and ends[1:]:
            yield from _all_at_once(ends[0], ends[1], domain.peaks)
        if (done >= FEWEST_TIES and allowance.is_spent) or not (chosen := _apart(ends, random)):
            continue
        yield from _landed(*chosen[:2], partial(margin, side, place, *chosen[2:]))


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
