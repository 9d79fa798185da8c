"""Proposes values of a region's own inputs, for the branches that the owed values left untaken."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, takewhile

import numpy as np

from ...model.model import Feed
from ..cut.work import Allowance
from ..plan.free.integers import in_batches, most_runs
from ..plan.free.values import WIDER
from ..prepare.inputs.roles import Role
from ..run.explore.blend import blended_gap
from ..run.explore.branches import Way
from ..run.explore.edges import spikes
from ..run.explore.exploration import Exploration
from .climb import Climb

SCALES = 1, 1e2, 1e4, 1e8, 1e12  # for channels that hardly answer their input
CLIMBING_WORK = 8e7  # towards the branches of one region. Those that are then left stay open


def towards_branches(found: Exploration, thorough: bool) -> None:
    domain, meter = found.domain, found.observer.meter
    larger = (feed for scale in SCALES for _ in range(2) for feed in domain.noise(scale * WIDER / 4))
    feeds = chain(_other_indices(found), _for_rankings(found), larger) if thorough else larger
    while found.differing is None and found.untaken and (feed := next(feeds, None)):
        found.tried(feed)
    if thorough:
        climb = Climb(found.observer, domain.allowed, domain.free, domain.integers, Allowance(meter, CLIMBING_WORK))
        climb.towards(
            domain.base, lambda: found.untaken if found.differing is None else [], found.observer.coverage.nearest
        )


def _other_indices(found: Exploration) -> Iterator[Feed]:
    """Indices from the end, and then all of them, since arithmetic may lie between an input and its table."""
    domain = found.domain
    for name in (name for name in domain.free if domain.filler.uses[name].role == Role.INDEX):
        given, limit = domain.base[name], domain.filler.uses[name].limit
        if given.dtype.kind == "i" and any(branch.way in (Way.BELOW, Way.STEPS) for branch, _ in found.untaken):
            yield domain.base | {name: np.asarray(~given)}
        if given.dtype.kind in "iu" and given.size and any(branch.way == Way.READS for branch, _ in found.untaken):
            yield from islice(in_batches(domain, name, np.arange(limit)), most_runs(domain))


def _for_rankings(found: Exploration) -> Iterator[Feed]:
    """Feeds on which more candidates win."""
    domain, region = found.domain, found.domain.region
    allowance, rankings = Allowance(found.observer.meter, CLIMBING_WORK), found.observer.coverage.rankings

    def is_due() -> bool:
        return not allowance.is_spent and any(each in rankings or each.way == Way.LEADS for each, _ in found.untaken)

    if is_due():
        yield from spikes(domain, partial(blended_gap, region.models, region.regions.terms.definitions))
    for name in (name for name in domain.free if domain.base[name].dtype.kind in "biu"):
        for place in takewhile(lambda _: is_due(), range(domain.base[name].size)):
            for is_one in False, True:
                lone = np.arange(domain.base[name].size).reshape(domain.base[name].shape) == place
                yield domain.base | {name: np.asarray(lone == is_one, domain.base[name].dtype)}
    while domain.peaks and is_due():
        yield from domain.noise(1)
