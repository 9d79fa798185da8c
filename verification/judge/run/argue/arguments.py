"""Settles what a changed region owes: to agree on every value that can reach it, and to take every branch.

Unless its nodes have only moved, it is explored on free values. If it differs there, or a branch stays untaken, there
are four ways on:

1. Intervals from the model's inputs show that such values cannot arrive, perhaps only under the user's assumptions.
2. Its inputs depend on each other. A region that reaches further back then agrees, and takes every branch. That is
   not accepted for a difference that only rare values show, which the wider region may merely have missed.
3. An input of the model is proposed that leads there. It becomes a probe, and the region is judged on it.
4. None of these. The goal is incomplete, and the verdict "not verified".
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ....model.model import Feed
from ....reference.evaluator import EvaluationError
from ....reference.ops.control import TooLong
from ...cut.regions import Region, Regions
from ...cut.twins import structure
from ...plan.free.domain import Domain, Interval
from ...plan.free.values import WIDER
from ...plan.ledger import Done, Incomplete, Result, Witness
from ...prepare.inputs.roles import Role
from ...prepare.narrowing.assumptions import Assumption
from ...prepare.narrowing.ranges import Within
from ..explore.exploration import Exploration, explored
from ..refine import judged_again
from .intervals import Intervals
from .sameness import has_only_moved

STEPS_BACK, MOST_STEPS, MOST_ADDED = 4, 16, 128  # further steps follow only guilty inputs, and add so many nodes
EARLY = 8  # the first of so many parts of a model
MOST_TRACING = 2e8  # for a proposed input, unless the model takes nearly as much for any


class Proposer(Protocol):
    """It suggests inputs, and can close no goal. `number` is that of the traced feed from which it starts."""

    def inside(self, found: Exploration, thorough: bool) -> None:
        """Try values of a region's own inputs that may take the branches that are left."""

    def substituted(self, found: Exploration, number: int) -> Iterable[Feed]:
        """Inputs of the model with the values on which a region differs, if it reads any of them itself."""

    def climbed(self, failed: Sequence[Exploration], number: int) -> Iterable[Feed]:
        """Inputs of the model that lead to what was left open in a region, and in ever wider ones."""


class _Known(NamedTuple):
    """What intervals show of the cuts. Those that are `tainted` may also be NaN."""

    bounds: dict[str, Interval]
    tainted: set[str]


@dataclass
class _Way:
    """How a region was widened until it agreed: the places of the inputs that each step `opened`, and its `key`."""

    opened: list[list[int]]
    key: Hashable = None


class Arguments:
    """Explorations start from the traced feed `number`. Regions of one structure share theirs.

    `reach` is how far each float input goes if nothing is assumed.
    """

    def __init__(
        self,
        regions: Regions,
        number: int,
        assumptions: Sequence[Assumption],
        reach: Mapping[str, float],
        proposer: Proposer,
    ) -> None:
        self.regions, self.number, self.assumptions = regions, number, assumptions
        self.reach, self.proposer = reach, proposer
        self.old, self.traces = regions.cut_points.old, regions.cut_points.traces
        self._done: dict[Hashable, Done] = {}
        self._ways: dict[Hashable, _Way | None] = {}  # None if it serves no twin
        self._searched: set[Hashable] = set()  # quickly
        self._intervals: dict[tuple[bool, int], _Known] = {}

    def settle(self, region: Region, differs: bool) -> Result:
        """If it `differs`, and no output was seen to, all that lies behind it must be shown to hide that."""
        if differs:
            return self._in_context(region)
        domain, direct = Domain(region, self.number, {}, ()), self._direct(region)
        if done := self._like_a_twin(domain, key := self._key(domain)) or self._like_a_wider_twin(region, key):
            return done
        if has_only_moved(region.models, region.feed(self.number), self.traces.definitions):
            return Done()
        found = explored(domain, lambda each: self.proposer.inside(each, True))
        if not found.is_clean and direct:
            found = self._explored(region, None, direct)
        if found.is_clean:
            result = Done(tuple(found.domain.assumptions))
            return result if found.rests_on_weights else self._done.setdefault(key, result)
        found, done = self._bounded(region)
        if settled := done or self._judged_on(region, self.proposer.substituted(found, self.number)):
            return settled
        failed, way = [found], _Way([])
        if (done := self._further_back(failed, way)) and not any(each.differs_rarely() for each in failed):
            self._ways.setdefault(key, way)
            return done
        feeds = [feed for each in failed[1:] for feed in self.proposer.substituted(each, self.number)]
        witness = self._judged_on(region, feeds) or self._judged_on(region, self.proposer.climbed(failed, self.number))
        return witness or Incomplete(_left_open(found))

    def witness(self, region: Region) -> Witness | None:
        """A quick search on free values, which can only add a finding."""
        if (key := structure(region, self.number)) in self._searched:
            return None
        domain = Domain(region, self.number, {}, ())
        found = explored(domain, lambda each: self.proposer.inside(each, False), thorough=False)
        if found.is_clean and not found.rests_on_weights:
            self._searched.add(key)
        return self._judged_on(region, self.proposer.substituted(found, self.number))

    def _direct(self, region: Region) -> list[Assumption]:
        return [each for each in self.assumptions if each.name in region.inputs and not isinstance(each, Within)]

    def _key(self, domain: Domain) -> Hashable:
        region = domain.region
        places = ((region.inputs.index(each.name), each.name) for each in self._direct(region))
        owed = ((name in domain.free, name in domain.undefined, name in domain.screened) for name in region.inputs)
        return structure(region, self.number), *owed, *places

    def _like_a_twin(self, domain: Domain, key: Hashable) -> Done | None:
        """A rule may hold for one layer's weights alone, so other weights must agree on some free values too."""
        if (done := self._done.get(key)) and domain.region.has_weights:
            found = Exploration(Domain(domain.region, self.number, {}, done.assuming))
            found.observer.start(found.domain.base)
            noise = found.domain.noise(WIDER / 4)
            if any(map(found.differs, noise)) or found.observer.obstacle or found.observer.compared <= len(noise):
                return None
        return done

    def _like_a_wider_twin(self, region: Region, key: Hashable) -> Done | None:
        """Go back the way that a twin did. The wider region must then agree without intervals, once for all twins."""
        if not (way := self._ways.get(key)):
            return None
        opened = set[int]()
        for places in way.opened:
            opened |= {self.regions.cut_points.numbers[name] for n, name in enumerate(region.inputs) if n in places}
            region = self.regions.region(region.cuts, opened)
        if not region.has_inputs or self._key(domain := Domain(region, self.number, {}, ())) != way.key:
            return None
        if way.key not in self._done:
            found = explored(domain, lambda each: self.proposer.inside(each, True))
            if found.is_clean and not found.rests_on_weights:
                self._done[way.key] = Done()
            else:
                self._ways[key] = None
        return self._like_a_twin(domain, way.key)

    def _explored(
        self, region: Region, known: _Known | None = None, assumptions: Sequence[Assumption] = ()
    ) -> Exploration:
        bounds = {name: known.bounds[name] for name in region.inputs if name in known.bounds} if known else {}
        domain = Domain(region, self.number, bounds, assumptions, bounds.keys() - (known.tainted if known else ()))
        return explored(domain, lambda each: self.proposer.inside(each, True))

    def _bounded(self, region: Region) -> tuple[Exploration, Done | None]:
        """Explore it within its intervals: first for any input, and then for those that are assumed."""
        sources = self.old.sources(region.inputs) | set(region.inputs)
        relevant = [each for each in self.assumptions if each.name in sources]
        for assumptions in ([], relevant) if relevant else ([],):
            found = self._explored(region, self._known(region, bool(assumptions)), assumptions)
            if found.is_clean:
                return found, Done(tuple(assumptions))
        return found, None

    def _known(self, region: Region, assuming: bool) -> _Known:
        """Those of a model's first nodes are computed apart, as twins mostly spare the later layers theirs."""
        last = max((self.old.producers.get(name, 0) for name in region.inputs), default=0)
        end = len(self.old.nodes) // (EARLY if last < len(self.old.nodes) // EARLY else 1)
        if (assuming, end) not in self._intervals:
            feed = self.traces.feeds[self.number]
            ranges = {name: (-reach, reach) for name, reach in self.reach.items()}
            ranges |= {name: (0, 1) for name, use in self.regions.uses.items() if use.role == Role.MASK}  # as is stated
            if assuming:
                ranges |= {each.name: (each.low, each.high) for each in self.assumptions if isinstance(each, Within)}
            given = {
                name: (np.full(feed[name].shape, float(low)), np.full(feed[name].shape, float(high)))
                for name, (low, high) in ranges.items()
            }
            cuts = {self.regions.cut_points.first.get(cut.number, "") for cut in self.regions.cut_points.cuts}
            intervals = Intervals(
                self.old, self.traces.definitions, feed, self.traces.resized, lambda: self.old.fixed_sizes
            )
            self._intervals[assuming, end] = _Known(intervals.of(given, cuts, end=end), intervals.tainted)
        return self._intervals[assuming, end]

    def _further_back(self, failed: list[Exploration], way: _Way) -> Done | None:
        """Open the inputs on whose values the last of the `failed` explorations differs, or else all of them."""
        opened, first = set[int](), failed[0].domain.region
        for step in range(MOST_STEPS):
            region, guilty = failed[-1].domain.region, failed[-1].guilty_inputs()
            inner = [name for name in region.inputs if name in self.old.producers]
            inner = [name for name in inner if name in guilty] or (inner if step < STEPS_BACK else [])
            opened |= {self.regions.cut_points.numbers[name] for name in inner}
            way.opened.append([*map(region.inputs.index, inner)])
            if not inner or not (wider := self.regions.region(region.cuts, opened)).has_inputs:
                return None
            if step >= STEPS_BACK and len(wider.before.nodes) > len(first.before.nodes) + MOST_ADDED:
                return None
            found, done = self._bounded(wider)
            if done:
                way.key = self._key(Domain(wider, self.number, {}, ()))
                return done
            failed.append(found)
        return None

    def _in_context(self, region: Region) -> Result:
        """Explore each output as one region, from the model's inputs."""
        assumed: list[Assumption] = []
        for cuts in self.regions.ends:
            if any(cut.after == cut.before in self.old.model.outputs for cut in cuts):
                found, done = self._bounded(self.regions.from_the_inputs(cuts))
                if witness := self._judged_on(region, self.proposer.substituted(found, self.number)):
                    return witness
                if not done:
                    return Incomplete(f"it differs, and {_left_open(found)}")
                assumed += done.assuming
        return Done(tuple(assumed))

    def _judged_on(self, region: Region, feeds: Iterable[Feed]) -> Witness | None:
        for feed in feeds:
            with suppress(EvaluationError, TooLong):
                self.traces.add(feed, max(MOST_TRACING, 8 * self.traces.work / len(self.traces.feeds)))
            if finding := judged_again(region).finding:
                return Witness(finding)
        return None


def _left_open(found: Exploration) -> str:
    if found.differing is not None:
        what = f"it differs on values of {', '.join(map(repr, found.domain.free))} that no input was found to cause"
    elif found.observer.obstacle:
        return found.observer.obstacle
    else:
        what = found.shortfall or str(found.untaken[0][0])
    return f"{what}; give --inputs that lead there, or a --range that rules it out"
