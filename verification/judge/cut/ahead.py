"""Works on the next few regions in other threads. On large tensors NumPy lets go of the interpreter's lock."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from typing import Generic, TypeVar

from threadpoolctl import ThreadpoolController

from ...base.cores import usable_cores
from .cut_points import Cut
from .regions import Region, Regions

FEWEST_ELEMENTS = 1 << 16  # in a region's largest tensor. With fewer, threads would mostly wait for each other
MOST_ELEMENTS = 1 << 20  # for each core, in those of all regions that are under way. This bounds the memory
WEIGHTS_IN_AN_ELEMENT = 16  # by their memory, as an element has a bound and many temporaries
T = TypeVar("T")


class Ahead(Generic[T]):
    """`work` must depend on its region alone. The regions that have these `ends` are asked for in their order."""

    def __init__(self, regions: Regions, ends: Sequence[tuple[Cut, ...]], work: Callable[[Region], T]) -> None:
        self.regions, self.ends, self.work, self.cores = regions, ends, work, usable_cores()
        shapes = regions.cut_points.traces.shapes[0].values()
        self._may_pay = len(ends) > 1 and max(map(math.prod, shapes), default=0) >= FEWEST_ELEMENTS
        self._places = {cuts: place for place, cuts in enumerate(ends)}
        self._next, self._started = dict[int, Region](), dict[int, Future[T]]()
        self._threads, self._dropped = ThreadPoolExecutor(self.cores), 0
        self._one_thread_each = ExitStack()  # for products, while regions have the cores

    def __getitem__(self, cuts: tuple[Cut, ...]) -> T:
        if not self._may_pay:
            return self.work(self.regions.region(cuts))
        if self._dropped != len(self.regions.dropped):  # the regions behind a dropped cut now begin elsewhere
            self._next, self._started, self._dropped = {}, {}, len(self.regions.dropped)
        place = self._places[cuts]
        window = range(place, min(place + self.cores, len(self.ends)))
        self._next = {n: self._next.get(n) or self.regions.region(self.ends[n]) for n in window}
        for n, held in zip(window, accumulate(_memory(self._next[n]) for n in window), strict=True):
            is_worth_it = n > place and n not in self._started and _largest(self._next[n]) >= FEWEST_ELEMENTS
            if is_worth_it and held <= self.cores * MOST_ELEMENTS:
                if not self._started:
                    self._one_thread_each.enter_context(_pools().limit(limits=1, user_api="blas"))
                self._started[n] = self._threads.submit(self.work, self._next[n])
        if not self._started:
            self._one_thread_each.close()
        started = self._started.pop(place, None)
        return started.result() if started else self.work(self._next[place])

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._one_thread_each.close()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def _memory(region: Region) -> int:
    """In elements."""
    stored = region.before.index.stored
    weights = sum(math.prod(stored[name].dims) for node in region.before.nodes for name in node.input if name in stored)
    return _largest(region) + weights // WEIGHTS_IN_AN_ELEMENT


def _largest(region: Region) -> int:
    shapes = region.regions.cut_points.traces.shapes[0]
    return max((math.prod(shapes.get(name, ())) for node in region.before.nodes for name in node.output), default=0)
