"""Sizes that depend on the data, as behind NonZero. Each owes nothing, one element and many."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, product

import numpy as np

from ...model.index import Index
from ...model.model import Feed
from ...reference.evaluator import EvaluationError
from ...reference.ops.control import TooLong
from ...reference.ops.declared import has_size_from_data
from ..cut.traces import Traces

HALVINGS, HALVING_WORK = 12, 1e7  # for each filter, and for all
MOST_APART = 8


def filters(index: Index, tensors: Iterable[str]) -> list[str]:
    """The results with such a size, from which these tensors are computed."""
    nodes = (index.nodes[place] for place in index.cone(tensors, lambda _: False)[0])
    return [node.output[0] for node in nodes if has_size_from_data(node) and index.is_computing(node)]


def behind_filters(index: Index, with_cuts: bool = False) -> set[str]:
    """`with_cuts`, a Slice or a Range whose ends follow from the data is one too."""
    behind = set[str]()
    for node, reads in zip(index.nodes, index.reads, strict=True):
        is_cut = (
            with_cuts
            and node.op_type in ("Range", "Slice")
            and not index.data.isdisjoint(node.input[node.op_type == "Slice" :])
        )
        if is_cut or has_size_from_data(node) or not behind.isdisjoint(reads):
            behind.update(node.output)
    return behind


def fullest(traces: Traces, name: str) -> int | None:
    """The traced feed on which most gets through, if anything ever does. The first is preferred if it has half."""
    counts = _counts(traces, name)
    most = max(traces.like_the_first(), key=counts.__getitem__)
    if not counts[most]:
        return int(np.argmax(counts)) if any(counts) else None
    return 0 if 2 * counts[0] > counts[most] else most


def trace_few(traces: Traces, names: Iterable[str], compared: Sequence[int]) -> None:
    """Trace feeds between the emptiest and the fullest, towards one element and each number that is `compared`."""
    end = traces.work + HALVING_WORK
    for target, name in product([0, *(x + step for x in compared for step in (-1, 0))], names):
        counts, alike = _lengths(traces, name), traces.like_the_first()
        least, most = min(alike, key=counts.__getitem__), max(alike, key=counts.__getitem__)
        low, high, target = 0.0, 1.0, target or counts[least]
        for _ in range(HALVINGS if counts[most] > target >= counts[least] else 0):
            if traces.work * (1 + 1 / len(traces.feeds)) > end:
                return
            with suppress(EvaluationError, TooLong):
                traces.add(_mixed(traces.feeds[least], traces.feeds[most], middle := (low + high) / 2))
            low, high = (middle, high) if _lengths(traces, name)[-1] <= target else (low, middle)


def trace_apart(traces: Traces, names: Sequence[str]) -> None:
    """Trace the fullest feed of each filter with one input at a time from its emptiest, so that they empty apart."""
    if len(names) < 2 or len(traces.feeds[0]) < 2:
        return
    alike, counts = traces.like_the_first(), [_counts(traces, name) for name in names]
    ends = dict.fromkeys((min(alike, key=each.__getitem__), max(alike, key=each.__getitem__)) for each in counts)
    mixed = ((least, most, name) for least, most in ends if least != most for name in traces.index.model.required)
    for least, most, name in islice(mixed, MOST_APART):
        with suppress(EvaluationError, TooLong):
            traces.add(traces.feeds[most] | {name: traces.feeds[least][name]})


def _lengths(traces: Traces, name: str) -> list[int]:
    """Along the axes that the data decide."""
    shapes = [each[name] for number in traces.like_the_first() if name in (each := traces.shapes[number])]
    fixed = math.prod(sizes[0] for sizes in zip(*shapes, strict=False) if len(set(sizes)) == 1)
    return [count // max(fixed, 1) for count in _counts(traces, name)]


def _counts(traces: Traces, name: str) -> list[int]:
    return [math.prod(shapes.get(name, (0,))) for shapes in traces.shapes]


def _mixed(a: Feed, b: Feed, share: float) -> Feed:
    """The first `share` of each input's elements are those of `b`."""
    return {name: np.where(np.arange(x.size).reshape(x.shape) < share * x.size, b[name], x) for name, x in a.items()}
