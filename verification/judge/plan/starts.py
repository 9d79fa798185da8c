"""Free values say nothing where a start is degenerate: an empty tensor, a single frame, a gate that stays shut.

So a region is also explored from a traced feed that is less so.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np

from ..cut.regions import Region
from ..cut.traces import Traces

SEVERAL = 2


def filling(
    traces: Traces, start: int, names: Container[str], traced_like: Callable[[int], int | None]
) -> Iterator[tuple[str, int | None]]:
    """For each of these tensors that is empty at the start, a feed that fills it, with ordinary values if it can."""
    chosen = list[int]()

    def fills(name: str, number: int | None) -> bool:
        return number is not None and all(traces.shapes[number].get(name, [0]))

    for name in (name for name, shape in traces.shapes[start].items() if 0 in shape and name in names):
        numbers = [number for number in range(len(traces.feeds)) if fills(name, number)]
        if numbers and not any(fills(name, number) for number in chosen):
            like = traced_like(least := min(numbers, key=lambda number: _size(traces, number)))
            chosen.append(like if like is not None and fills(name, like) else least)
        yield name, next((number for number in chosen if fills(name, number)), None)


def widening(region: Region, starts: Sequence[int], ordinary: Sequence[int]) -> list[int]:
    """The smallest of the `ordinary` feeds in which most axes of its inputs have several elements, if no start has."""
    traces = region.regions.cut_points.traces

    def breadth(number: int) -> int:
        return sum(min(size, SEVERAL) for name in region.inputs for size in traces.shapes[number].get(name, ()))

    widest = max(map(breadth, (*starts, *ordinary)))
    if widest in map(breadth, starts):
        return []
    return [min((number for number in ordinary if breadth(number) == widest), key=lambda n: _size(traces, n))]


def opening(region: Region, starts: Sequence[int]) -> Iterator[int]:
    """For each derived mask that has one value in all of the starts, the feed in which most of it has the other."""
    traces = region.regions.cut_points.traces
    for name in (name for name in region.inputs if name in traces.index.producers and name not in region.measured):
        if not (all(traces.has(number, name) for number in starts) and region.regions.is_derived_mask(name)):
            continue
        if (seen := np.unique(np.concatenate([traces.value(n, name).ravel() for n in starts]))).size == 1:
            masks = ((n, traces.value(n, name)) for n in range(len(traces.feeds)) if traces.has(n, name))
            shares = {number: np.mean(mask != seen) for number, mask in masks if mask.size}
            yield max(shares, key=lambda number: (min(shares[number], 1 / 4), -_size(traces, number)))


def _size(traces: Traces, number: int) -> int:
    return sum(map(math.prod, traces.shapes[number].values()))
