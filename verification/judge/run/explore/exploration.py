"""Runs a region on values that its model did not happen to produce, until every branch is taken and every row read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed
from ....reference.bounded_tensor import Tensor
from ...cut.regions import Region
from ...cut.traces import Traces
from ...cut.work import Allowance
from ...plan import probes
from ...plan.integers import Rows
from ...prepare.inputs.dictionary import THRESHOLDS, numbers_of, telling_numbers
from ...prepare.inputs.filler import Filler
from ...prepare.inputs.roles import Role
from ...prepare.narrowing.assumptions import Assumption, constrained
from ...prepare.narrowing.ranges import between
from ...propose.climb import Climb, Goal, spikes
from .blend import Blend
from .branches import Scores
from .edges import Sample, approach_an_edge, has_unreached_edges
from .intervals import Interval, Intervals
from .recording import Screened

WIDER = 16  # than the activations that were seen, unless a threshold lies further out
SCALES = 1, 1e2, 1e4, 1e8, 1e12  # for channels that hardly answer their input
FEWEST_DRAWS, MOST_DRAWS, DRAWING_WORK = 3, 24, 1e6  # elements
CLIMBING_WORK = 8e7  # towards the branches of one region. Those that are then left stay open
FEWEST_EDGES, MOST_EDGES, EDGE_WORK = 4, 64, 3.5e7  # a large region is halved at fewer edges


class Exploration:
    """One region, with its inputs within `bounds` and `assumptions`. It starts from the traced feed `number`.

    Unless it is `thorough`, it only draws values, and so can find a difference but not rule one out.
    """

    def __init__(
        self,
        region: Region,
        number: int,
        bounds: Mapping[str, Interval],
        assumptions: Sequence[Assumption],
        thorough: bool = True,
    ) -> None:
        self.region, self.bounds, self.assumptions = region, bounds, assumptions
        self.base, self.filler = region.feed(number), Filler(region.models[0], daring=True)
        self.filler.uses |= {name: use for name, use in region.regions.uses.items() if name in self.filler.uses}
        self.screened, self.unread = Screened(region, self.base), ""
        self.free = [name for name in self.filler.uses if name in self.base and self._is_free(name)]
        self._run(thorough)

    @property
    def differing(self) -> Feed | None:
        return self.screened.differing

    @property
    def untaken(self) -> list[Goal]:
        left = self.screened.coverage.untaken({})
        return left and self.screened.coverage.untaken(self._reachable)

    @property
    def is_clean(self) -> bool:
        return self.differing is None and not (self.untaken or self.unread or self.screened.opaque)

    @property
    def hides_weights(self) -> bool:
        """Whether ordinary inputs may leave some of its weights unread: rows of a table, or a channel behind a Relu."""
        looks_up = any(self.filler.uses[name].role == Role.INDEX for name in self.free)
        return looks_up or any(moves.size > 1 for moves in self.screened.coverage.moves.values())

    def _is_free(self, name: str) -> bool:
        """Not a mask or a size that the model derives, nor a tensor on which one depends that only one side reads."""
        region, role = self.region, self.filler.uses[name].role
        cut_points, array = region.regions.cut_points, self.base[name]
        old = cut_points.old
        lone = {cut_points.first[number] for number in region.before.read ^ region.after.read} & old.producers.keys()
        if name in lone or (lone and name in old.sources(lone)):
            return False
        if name in old.model.required:
            return role in (Role.FREE, Role.INDEX, Role.MASK, Role.POSITION, Role.DIVISOR)
        from_floats = any(
            is_float(cut_points.traces.dtypes[each]) for each in old.sources([name]) & old.model.required.keys()
        )
        if is_float(array.dtype):
            return from_floats or not is_mask(cut_points.traces, name)
        return role in (Role.FREE, Role.INDEX) and (from_floats or array.dtype != bool or array.size == 1)

    def allowed(self, feed: Feed) -> Feed:
        feed = constrained(feed, self.assumptions)
        for name, (low, high) in self.bounds.items():
            if name in self.free and feed[name].dtype.kind != "O":
                if feed[name].shape != low.shape:
                    low, high = low.min(initial=0), high.max(initial=0)
                outside = (feed[name] < low) | (feed[name] > high)
                feed = feed | {
                    name: np.where(outside, np.clip(feed[name], low, high).astype(feed[name].dtype), feed[name])
                }
        return feed

    def _run(self, thorough: bool) -> None:
        if self.free:
            self._on_free_values(thorough)
        if thorough and self.differing is None and self.screened.coverage.stands_still:
            self._stir_masks()

    def _stir_masks(self) -> None:
        """A branch that free values do not move may follow a mask that the model derives. It is owed all the same."""
        traces, random = self.region.regions.cut_points.traces, self.filler.random
        derived = (name for name in self.region.inputs if name not in self.free and is_mask(traces, name))
        if masks := [name for name in derived if self.base[name].ndim]:
            for run in self.screened.runs(self.base | {name: random.permuted(self.base[name]) for name in masks}):
                self.screened.coverage.stir(run.scores)

    def _on_free_values(self, thorough: bool) -> None:
        for feed in self._draws():
            self.screened(self.allowed(feed))
            if self.differing is not None:
                return
        self.unread = Rows(self.region, self.base, self.free, self.filler, self.bounds).read(self.differs)
        if thorough and self.screened.coverage.selections:
            allowance = Allowance(self.screened.meter, CLIMBING_WORK)
            for feed in self._for_selections():
                if self.differing is not None or allowance.is_spent:
                    break
                self.screened(self.allowed(feed))
        for feed in self._larger():
            if self.differing is not None or not self.untaken:
                break
            self.screened(self.allowed(feed))
        if not thorough:
            return
        allowance = Allowance(self.screened.meter, CLIMBING_WORK)
        climb = Climb(self.screened, self.allowed, self.free, self.integers, allowance)
        climb.towards(self.base, lambda: self.untaken if self.differing is None else [])
        if not self.region.regions.terms.lossy:
            self._at_edges()

    def _at_edges(self) -> None:
        """If the rewrite changed what goes into a step, the spikes and the first edges are tried whatever they cost."""

        def run(feed: Feed) -> Sample | None:
            if self.differing is not None or (allowance.is_spent and not is_owed):
                return None
            self.screened(self.allowed(feed))
            return self.screened.samples[-1]

        samples, allowance = self.screened.samples[:], Allowance(self.screened.meter, EDGE_WORK)
        is_owed = is_changed = any(each.is_changed for each in samples)
        if any(each.gap for each in samples):
            for _ in self._spikes(lambda feed: found.gap if (found := run(feed)) else 0):
                if self.differing is not None:
                    break
        for number in range(MOST_EDGES if samples[1:] else 0):
            is_owed = is_changed and number < FEWEST_EDGES
            approach_an_edge(samples, run, self.filler.random)
        if has_unreached_edges(samples):
            self.unread = self.unread or "it changes what goes into a step, whose edge was not reached"

    def _for_selections(self) -> Iterator[Feed]:
        """Feeds on which more candidates win. None are needed if the blends agree, which a loss keeps them from."""
        coverage, terms = self.screened.coverage, self.region.regions.terms
        sizes, blend = coverage.selections, Blend(self.region.models, terms.definitions)
        old, new = (sorted(size for each, size in sizes.items() if each.model == side) for side in (0, 1))
        feeds = [*map(self.allowed, [self.base, *self._noise(0.25)])]
        if self._peaks.keys() < set(self.free):
            feeds += [self.allowed(self.base | self.integers()) for _ in range(MOST_DRAWS)]
        if (terms.lossy and old == new) or blend.agrees(feeds, max(sizes.values())):
            coverage.waived |= sizes.keys()
            return
        yield from self._spikes(blend.gap)
        while self._peaks and any(branch in sizes for branch, _ in self.untaken):
            yield from self._noise(1)

    def _spikes(self, gap: Callable[[Feed], float]) -> Iterator[Feed]:
        for name, sign in product(self._peaks, (1, -1)):
            yield from spikes(self.base, name, 4 * sign * self._peaks[name], gap)

    def differs(self, feed: Feed) -> bool:
        earlier, self.screened.differing = self.differing, None
        self.screened(self.allowed(feed))
        found, self.screened.differing = self.differing is not None, earlier or self.differing
        return found

    def differs_rarely(self) -> bool:
        """Whether it differs on some floats, but not on its own activations in another order."""
        if self.differing is None or not self._peaks:
            return False
        shuffled = {name: self.filler.random.permuted(self.base[name]) for name in self.free if self.base[name].ndim}
        return not self.differs(self.base | shuffled)

    @cached_property
    def _peaks(self) -> dict[str, float]:
        floats = (name for name in self.free if is_float(self.base[name].dtype))
        return {name: Tensor(self.base[name], self.base[name].dtype).peak or 1.0 for name in floats}

    def _draws(self) -> Iterator[Feed]:
        models, shapes = self.region.models, {name: list(self.base[name].shape) for name in self.free}
        work = (
            sum(array.size for array in self.base.values())
            + models[0].weight_count / 16
            + 1000 * len(self.region.before.nodes)
        )
        count = int(np.clip(DRAWING_WORK / work, FEWEST_DRAWS, MOST_DRAWS))
        reach = max(
            [WIDER * max(self._peaks.values(), default=1), *(4 * abs(x) for x in numbers_of(models, THRESHOLDS))]
        )
        yield from self._within_bounds(count // 3)
        yield from islice(self._larger(), 2)
        yield self.base | {name: 0 * np.nan_to_num(self.base[name]) for name in self._peaks}
        draws = probes.draws(self.filler.random, telling_numbers(models), reach)
        for number, draw in enumerate(islice(draws, count - 2)):
            with np.errstate(over="ignore"):
                drawn = self.filler.feed(shapes, draw, probes.PADDINGS[number % len(probes.PADDINGS)])
            yield self.base | {name: _finite(array) for name, array in drawn.items()}

    def _within_bounds(self, count: int) -> Iterator[Feed]:
        """Uniform over the intervals. Other draws are clipped to them, which leaves only the ends of a narrow one."""
        random = np.random.default_rng(0)
        bounds = {
            name: (low, high)
            for name, (low, high) in self.bounds.items()
            if name in self._peaks and low.shape == self.base[name].shape and np.isfinite([low, high]).all()
        }
        for _ in range(count if bounds else 0):
            yield self.base | {name: between(*ends, random.random(ends[0].shape)) for name, ends in bounds.items()}

    def _larger(self) -> Iterator[Feed]:
        for scale in (scale for scale in SCALES for _ in range(2) if self._peaks):
            yield from self._noise(scale * WIDER / 4)

    def _noise(self, peaks: float) -> Iterator[Feed]:
        """With a deviation of so many peaks, and then its negative, so that a linear function takes both signs."""
        noise = {n: self.filler.random.normal(0, peaks * peak, self.base[n].shape) for n, peak in self._peaks.items()}
        return (self.base | {name: sign * array for name, array in noise.items()} for sign in (1, -1))

    def integers(self) -> Feed:
        shapes = {name: list(self.base[name].shape) for name in self.free if name not in self._peaks}
        return self.filler.feed(shapes, self.filler.ordinary(2), "holes")

    @cached_property
    def _reachable(self) -> Scores:
        scores, traces = Scores(), self.region.regions.cut_points.traces
        varies = (len({shapes.get(name) for shapes in traces.shapes}) > 1 for name in self.region.inputs)
        resized = bool(traces.resized) or any(varies)
        for side, index in enumerate(self.screened.indexes):
            intervals = Intervals(
                index, self.region.regions.terms.definitions, self.base, self.region.inputs if resized else ()
            )
            intervals.of(self.bounds, model=side)
            scores |= intervals.scores
        return scores


def is_mask(traces: Traces, name: str) -> bool:
    """Whether the tensor took only two values, on all traced inputs."""
    if traces.dtypes[name].kind == "O":
        return False
    seen = np.concatenate(
        [traces.value(n, name).ravel()[:4096] for n in range(len(traces.feeds)) if traces.has(n, name)]
    )
    return seen.size > 8 and np.unique(seen).size <= 2


def _finite(array: Array) -> Array:
    return np.nan_to_num(array) if array.dtype.kind == "f" else array
