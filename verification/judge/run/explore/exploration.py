"""Explores one region: on the values that it owes, and then on whatever is proposed, until every branch is taken."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, islice, tee

import numpy as np

from ....model.model import Array, Feed
from ...cut.work import Allowance, Meter
from ...plan.free.domain import Domain
from ...plan.free.integers import every_position, in_batches, most_runs, owed_integers, wide_integers
from ...plan.free.values import MOST_DRAWS, around, owed_values, with_remainders
from ...prepare.inputs.roles import Role
from ..argue.intervals import Intervals
from ..argue.sameness import agree_behind_twins
from .blend import blends_agree
from .branches import Scores, Way
from .coverage import Target
from .edges import Sample, approach_an_edge, has_unreached_edges, spikes, visit_lone_kinks
from .observer import Observer
from .odd_cells import unread_cells
from .ties import Steps, ties, unmet_tie

FEWEST_EDGES, MOST_EDGES, EDGE_WORK = 4, 64, 3.5e7  # a large region is halved at fewer edges
MOST_KINKS, KINK_WORK = 24, 5e6
MOST_GATES = 4


class Exploration:
    """What is known of a region within its domain. A proposer can add to that only by having feeds `tried`."""

    def __init__(self, domain: Domain, meter: Meter | None = None) -> None:
        self.domain, self.observer = domain, Observer(domain, meter)
        self.shortfall = "it was not explored"  # what it owes, apart from its branches, and has not had

    @property
    def differing(self) -> Feed | None:
        return self.observer.differing

    @property
    def untaken(self) -> list[Target]:
        coverage = self.observer.coverage
        return coverage.untaken({}) and coverage.untaken(self._reachable)

    @property
    def is_clean(self) -> bool:
        return self.differing is None and not (self.shortfall or self.observer.obstacle or self.untaken)

    @property
    def rests_on_weights(self) -> bool:
        """Whether other weights would need another search: for rows, channels, or branches that these rule out."""
        if not self.domain.region.has_weights:
            return False
        if self.observer.coverage.untaken({}):
            return True
        looks_up = any(self.domain.filler.uses[name].role == Role.INDEX for name in self.domain.free)
        return looks_up or any(moves.size > 1 for moves in self.observer.coverage.moves.values())

    def tried(self, feed: Feed) -> Scores:
        return self.observer(self.domain.allowed(feed))

    def differs(self, feed: Feed) -> bool:
        earlier, self.observer.differing = self.differing, None
        self.tried(feed)
        found, self.observer.differing = self.differing is not None, earlier or self.differing
        return found

    def guilty_inputs(self) -> list[str]:
        """Those whose other values it needs in order to differ."""
        base, feed = self.domain.base, self.differing
        if feed is None:
            return []
        if alone := [name for name in self.domain.free if self.differs(base | {name: feed[name]})]:
            return alone
        return [name for name in self.domain.free if not self.differs(feed | {name: base[name]})]

    def differs_rarely(self) -> bool:
        """Whether it differs, but not on its own activations in other arrangements. Distinct floats stay so."""
        base, random = self.domain.base, self.domain.random
        names = [name for name in self.domain.free if base[name].ndim and base[name].size]
        shuffled = [{name: random.permuted(base[name]) for name in names}]

        def drawn(name: str) -> Array:
            x = random.choice(base[name].ravel(), base[name].shape)
            has_ties = name not in self.domain.peaks or np.unique(base[name]).size < x.size
            return x if has_ties else x * random.uniform(0.999, 1, x.shape)

        shuffled += [{name: drawn(name) for name in names} for _ in range(4)]
        return self.differing is not None and not any(self.differs(base | feed) for feed in shuffled)

    @cached_property
    def _reachable(self) -> Scores:
        region, scores = self.domain.region, Scores()
        traces = region.regions.cut_points.traces
        varies = (len({shapes.get(name) for shapes in traces.shapes}) > 1 for name in region.inputs)
        resized = region.inputs if traces.resized or any(varies) else ()
        for scorer, index, side in zip(
            self.observer.scorers, self.observer.indexes, (region.before, region.after), strict=True
        ):
            sizes = partial(region.fixed_sizes, side)
            intervals = Intervals(index, region.regions.terms.definitions, self.domain.base, resized, sizes)
            scores |= intervals.scores(self.domain.bounds, scorer, self.observer.rows)
        return scores


def explored(domain: Domain, propose: Callable[[Exploration], None], thorough: bool = True) -> Exploration:
    """Unless it is `thorough`, it can find a difference but not rule one out."""
    found = Exploration(domain)
    found.observer.start(domain.base)
    for feed in owed_values(domain, thorough):
        found.tried(feed)
        if found.differing is not None:
            return found
    shortfall = owed_integers(domain, found.observer.keys, found.differs)
    if thorough and found.observer.has_strides and found.differing is None:
        any(map(found.differs, with_remainders(domain)))
    if thorough and found.differing is None:
        _blend(found)
        _stir_masks(found)
        shortfall = _every_row(found) or shortfall
    if found.differing is None and domain.free:
        propose(found)
    if thorough and found.differing is None:
        _behind_rare_gates(found)
    if thorough and found.differing is None and not domain.region.regions.terms.lossy:
        shortfall = _at_edges(found) or shortfall
        _at_kinks(found)
        shortfall = _at_ties(found) or shortfall
        shortfall = _behind_opaque_nodes(found) or shortfall
        if found.observer.coverage.by_channel and found.differing is None:
            feeds = chain(
                domain.region.every_feed(), map(domain.allowed, owed_values(domain, True)), found.observer.reading
            )
            shortfall = unread_cells(domain.region, feeds, bool(found.observer.reading)) or shortfall
    if found.observer.compared <= 1 and domain.free and found.differing is None:
        shortfall = "the original takes no other values"
    found.shortfall = shortfall or found.observer.trips.shortfall
    return found


def _blend(found: Exploration) -> None:
    """Not every candidate needs to win if the blends agree, which a loss keeps them from."""
    domain, coverage = found.domain, found.observer.coverage
    sizes, terms = coverage.rankings, domain.region.regions.terms
    if not any(branch in sizes for branch, _ in coverage.untaken({})):
        return
    old, new = (sorted(size for each, size in sizes.items() if each.model == side) for side in (0, 1))
    feeds = [domain.base, *domain.noise(0.25)]
    if domain.peaks.keys() < set(domain.free):
        feeds += [domain.base | domain.integers() for _ in range(MOST_DRAWS)]
    feeds = [*map(domain.allowed, feeds)]
    if (terms.lossy and old == new) or blends_agree(
        domain.region.models, terms.definitions, feeds, max(sizes.values())
    ):
        coverage.waived |= sizes.keys()


def _stir_masks(found: Exploration) -> None:
    """A branch that free values do not move may follow a mask that the model derives. It is owed all the same."""
    domain, observer = found.domain, found.observer
    if not observer.coverage.stands_still:
        return
    traces, base = domain.region.regions.cut_points.traces, domain.base
    derived = (name for name in domain.region.inputs if name not in domain.free and traces.is_mask(name))
    if masks := [name for name in derived if base[name].ndim]:
        stirred = {name: domain.random.choice(traces.values_of(name), base[name].shape) for name in masks}
        for run in observer.runs(base | stirred):
            observer.coverage.stir(run.scores)


def _behind_rare_gates(found: Exploration) -> None:
    """What a gate lets through has counted only while it was open. So values vary again around such a feed."""
    for feed in found.observer.coverage.rare_feeds()[:MOST_GATES]:
        for other in around(found.domain, feed):
            if found.differing is None:
                found.tried(other)


def _behind_opaque_nodes(found: Exploration) -> str:
    region = found.domain.region
    for node, feed in found.observer.through_opaque.items():
        if not agree_behind_twins(region.models, feed, region.regions.terms.definitions):
            return f"it differs on results of {node} that no input was found to cause"
    return ""


def _at_kinks(found: Exploration) -> None:
    allowance, samples = Allowance(found.observer.meter, KINK_WORK), found.observer.kinks.kept[:]

    def run(feed: Feed) -> Sample | None:
        if found.differing is not None or allowance.is_spent:
            return None
        found.tried(feed)
        return found.observer.kinks.latest

    if samples[1:]:
        visit_lone_kinks(samples, run, MOST_KINKS)


def _at_ties(found: Exploration) -> str:
    domain, observer = found.domain, found.observer
    if not observer.has_steps or found.differing is not None:
        return ""
    turning = (feed for branch, feed in observer.coverage.nearest.items() if branch.way in (Way.ABOVE, Way.BELOW))
    drawn = (domain.allowed(feed | domain.integers()) for feed in domain.noise(1) or [domain.base] * 4)
    steps = Steps(domain, [domain.base, *drawn, *islice(turning, MOST_GATES)], observer.meter)
    aimed, kept = tee(ties(steps))
    if any(map(found.differs, chain(aimed, every_position(domain)))):
        return ""
    owed = map(domain.allowed, chain(kept, owed_values(domain, True)))
    return unmet_tie(steps, (feed for feed in owed if not found.differs(feed)))


def _every_row(found: Exploration) -> str:
    """A branch that no index has moved may follow a rare row of a table, even of one that has not changed."""
    domain, observer = found.domain, found.observer
    for name in (name for name in domain.free if domain.filler.uses[name].limit in observer.tables):
        if domain.base[name].dtype.kind in "iu" and domain.base[name].size and observer.coverage.stands_still:
            feeds = in_batches(domain, name, np.arange(domain.filler.uses[name].limit))
            if not any(map(found.differs, islice(feeds, most_runs(domain)))) and next(feeds, None):
                return f"a branch may follow a row that {name!r} never read"
    return ""


def _at_edges(found: Exploration) -> str:
    """If the rewrite changed what goes into a step, the spikes and the first edges are tried whatever they cost."""
    domain, observer = found.domain, found.observer
    samples, allowance, is_owed = observer.steps.kept[:], Allowance(observer.meter, EDGE_WORK), True
    integers = wide_integers(domain)  # between them, any gap may turn a step
    if len(samples) < 2 or not any(each.is_changed or (integers and each.gap) for each in samples):
        return ""

    def run(feed: Feed) -> Sample | None:
        if found.differing is not None or (allowance.is_spent and not is_owed):
            return None
        found.tried(feed)
        return observer.steps.latest

    if any(each.gap for each in samples):
        for _ in spikes(domain, lambda feed: sample.gap if (sample := run(feed)) else 0):
            if found.differing is not None:
                break
    for number in range(MOST_EDGES):
        is_owed = number < FEWEST_EDGES
        approach_an_edge(samples, integers, run, np.random.default_rng(number))
    return "it changes what goes into a step, whose edge was not reached" if has_unreached_edges(samples) else ""
