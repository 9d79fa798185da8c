"""The branches of a graph: each way that each of its decisions can go, channel by channel.

A decision has a *margin*, such as the difference of a threshold's two operands. A branch's *score* is its best margin
so far, and it is taken at a score of 0 or more. The two sides of a kink meet at a tie, which so shows nothing of
either, and scores just below 0.
"""

import math
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....model import traverse
from ....model.model import Array, Model
from ....reference.bounded_tensor import MASKING, Tensor
from ....reference.kinds import (
    Band,
    Curve,
    Decision,
    Equality,
    Lookup,
    Overflow,
    Race,
    Ranking,
    Saturation,
    Staircase,
    Threshold,
    Undefined,
    Wrap,
)
from ...cut.watching import Place

TIE = 1e-300
NO_THRESHOLD = 1e30  # a bound this large only keeps infinities out
FEW_CHOICES = 64  # a ranking of more picks a token, and not a path
Ends = Callable[[Tensor | float], tuple[Array, Array]]  # the least and the greatest values of an operand


class Way(StrEnum):
    """Each value says that it was never taken."""

    ABOVE = "never went above its threshold"
    BELOW = "never went below its threshold"
    EQUAL = "never found its operands equal"
    UNEQUAL = "never found its operands unequal"
    LIVE = "never left the flat part of its curve"
    STEPS = "never left its step"
    UNDEFINED = "may give NaN, and never did"
    OVERFLOWS = "may overflow, and never did"
    SATURATES = "never reached an end of its type, which the other side puts elsewhere"
    WRAPS = "may wrap around in its narrower type, and never did"
    NARROWS = "may be given more than its type holds, and never was"
    WINS = "never picked some of its candidates"
    RANKS = "never ranked some of its candidates first"
    LEADS = "never let some of its updates or factors decide"
    READS = "never read some of its changed rows or keys"


class Branch(NamedTuple):
    """One way of one decision, in the original (0) or the result (1). Its channels lie along `axis`, if it has any."""

    model: int
    node: str
    place: Place
    way: Way
    axis: int | None = None

    def __str__(self) -> str:
        return f"{self.node} {self.way}"


Scores = dict[Branch, Array]  # with an entry for each channel


@dataclass
class Scorer:
    """For one side of a region. `open_sizes` are those of its open dimensions, along which all places are alike.

    If it `has_masks`, what lies as far out as a mask's huge numbers is taken to be masked. If it `has_integers`
    that are too wide to be tried in full, their comparisons are steps like those of floats.
    """

    side: int
    model: Model
    open_sizes: Container[int]
    has_masks: bool
    has_integers: bool
    levels: dict[Place, Array] = field(default_factory=dict)  # the step on which each element was first seen

    def scores(self, node: str, place: Place, decision: Decision, ends: Ends) -> Scores:
        found = Scores()
        for way, margin in self._margins(place, decision, ends):
            margin = np.asarray(margin)
            if (unknown := np.isnan(margin)).any():
                margin = np.where(unknown, -np.inf if ends is as_they_are else np.inf, margin)
            axes: Sequence[int | None] = self._channels(decision, way, margin.shape)
            for axis in axes or [None]:
                others = tuple(other for other in range(margin.ndim) if other != axis)
                found[Branch(self.side, node, place, way, axis)] = np.atleast_1d(margin.max(others, initial=-np.inf))
        return found

    def _margins(self, place: Place, decision: Decision, ends: Ends) -> Iterator[tuple[Way, Array]]:
        """The most by which each element can take each way."""
        match decision:
            case Threshold(x, at, tie):
                (low, high), (least, most) = ends(x), ends(at)
                if not (np.all(np.abs(least) >= NO_THRESHOLD) and np.array_equal(least, most)):
                    yield Way.ABOVE, high - least - TIE * (tie != "above")
                    yield Way.BELOW, most - low - TIE * (tie != "below")
            case Equality(a, b):
                (low, high), (least, most) = ends(a), ends(b)
                if not (np.all(np.abs(least) >= NO_THRESHOLD) and np.array_equal(least, most)):
                    yield Way.EQUAL, np.minimum(np.minimum(high - least, most - low), 0)
                    yield Way.UNEQUAL, np.maximum(high - least, most - low) - TIE
            case Curve(x, first, last):
                low, high = ends(x)
                margin = np.minimum(high - first, last - low if last < np.inf else np.inf)
                yield Way.LIVE, np.maximum(margin, -MASKING / 2) if self.has_masks else margin
                # A gate must also open and close, since what follows may swallow the little that it lets through.
                if last < np.inf:
                    yield Way.BELOW, (first + 2 * last) / 3 - low
                yield Way.ABOVE, high - ((2 * first + last) / 3 if last < np.inf else -1)
            case Band(x, first, last):
                (low, high), least, most = ends(x), ends(first)[0], ends(last)[1]
                yield Way.LIVE, np.where(least < most, np.minimum(high - least, most - low) - TIE, 0)
            case Staircase(x, offset):
                low, high = (end - offset for end in ends(x))
                level = self.levels.setdefault(place, np.floor(low))
                if level.shape == low.shape:
                    yield Way.STEPS, np.maximum(high - level - 1, level - low - TIE)
            case Undefined(x):
                yield Way.UNDEFINED, -ends(x)[0] - TIE
            case Overflow(x, at):
                yield Way.OVERFLOWS, ends(x)[1] - at - TIE
            case Saturation(x, step, least, most):
                steps = [end / step for end in ends(x)]
                yield Way.SATURATES, np.stack([np.maximum(*steps) - most, least - np.minimum(*steps)]) + 0.5
            case Wrap() if ends is as_they_are:
                yield Way.NARROWS if decision.is_cast else Way.WRAPS, decision.margin
            case Ranking(x):
                yield Way.WINS if decision.axis is None else Way.RANKS, leads(decision, *ends(x))
            case Race(behind) if ends is as_they_are:
                yield Way.LEADS, behind.ravel()

    def _channels(self, decision: Decision, way: Way, shape: tuple[int, ...]) -> list[int]:
        """The axes along which weights may vary. Integers mostly run along positions, which no input can each turn."""
        if isinstance(decision, Equality):  # each of a list of keys
            keys = (x.shape for x in (decision.a, decision.b) if isinstance(x, Tensor) and x.fixed and way == Way.EQUAL)
            return [len(shape) - n for each in keys for n in range(1, len(each) + 1) if each[-n] == math.prod(each) > 1]
        if isinstance(decision, Race | Saturation):
            return [0]
        x = getattr(decision, "x", None)
        if isinstance(decision, Curve) and way == Way.ABOVE and decision.high == np.inf:
            return []
        if isinstance(decision, Ranking):
            return [1] if decision.x.unit or decision.x.value.size > FEW_CHOICES else []
        if isinstance(decision, Overflow | Undefined) or not (isinstance(x, Tensor) and x.unit):
            return []
        usual = 1 if len(shape) > 3 or (self._has_images and len(shape) == 3) else len(shape) - 1
        is_kink = isinstance(decision, Band) or (isinstance(decision, Threshold) and not decision.is_step)
        return [
            axis
            for axis, size in enumerate(shape)
            if (axis == usual and is_kink)
            or (size > 1 and (axis == usual or size not in self.open_sizes) and self._is_width(size))
            or (axis == len(shape) - 1 and size in self.widths)  # channels may be last, and as many as an open size
        ]

    @cached_property
    def behind_sums(self) -> set[str]:
        found = set[str]()
        for node in traverse.all_nodes(self.model.proto):
            if re.search("MatMul|Conv|Gemm|Einsum|Sum", node.op_type) or not found.isdisjoint(node.input):
                found.update(node.output)
        return found

    @cached_property
    def _has_images(self) -> bool:
        return any("Conv" in name for name in self.model.operators)

    @cached_property
    def widths(self) -> set[int]:
        return {size for tensor in traverse.tensors(self.model.proto) for size in tensor.dims if size > 1}

    def _is_width(self, size: int) -> bool:
        """Whether a constant may vary along such an axis. Its channels may have been split, as into heads."""
        return any(width % size == 0 for width in self.widths)


def as_they_are(x: Tensor | float) -> tuple[Array, Array]:
    value = np.asarray(x.value if isinstance(x, Tensor) else x, np.float64)
    return value, value


def leads(ranking: Ranking, low: Array, high: Array) -> Array:
    """The most by which each candidate is ahead of its rival, with a row for each pick. A tie is no win."""
    best = ranking.rows(high if ranking.sign > 0 else -low)
    worst, count = best if low is high else ranking.rows(low if ranking.sign > 0 else -high), ranking.count
    if not 0 < count < worst.shape[1]:
        return np.zeros(best.shape)
    first_left, last_picked = np.partition(worst, (-count - 1, -count)).T[[-count - 1, -count], :, None]
    return np.asarray(np.where(best > first_left, best - first_left, best - last_picked - TIE))


def nearness(lookup: Lookup, keys: Array, ends: Ends) -> Array:
    """For each of these keys, minus its distance from the nearest index."""
    low, high = ends(lookup.index)
    if not low.size:
        return np.full(keys.shape, -np.inf)
    size = len(lookup.keys) if isinstance(lookup.keys, range) else 0
    if low is not high:
        return np.asarray(
            np.minimum(np.maximum(*(np.minimum(k - low.min(), high.max() - k) for k in (keys, keys - size))), 0)
        )
    read = np.unique(np.where(low < 0, low + size, low))
    above = np.searchsorted(read, keys).clip(0, len(read) - 1)
    return np.asarray(-np.fmin(np.abs(read[above] - keys), np.abs(read[(above - 1).clip(0)] - keys)))
