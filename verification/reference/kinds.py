"""What an operation decides, as its definition declares it while it is evaluated.

A smooth function shows a fault on nearly any input. One with a kink, a step or a flat part can hide it, so the judge
must know where those are. They are declared where they are computed: a Relu inside a FusedGemm owes what a Relu does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from ..model.model import Array

if TYPE_CHECKING:
    from .bounded_tensor import Tensor

NO_CAP = 2**31 - 1  # so many trips stand for any number


@dataclass(frozen=True)
class Threshold:
    """`x` lies above or below `at`. The two sides of a kink meet at a `tie`, which then belongs to neither."""

    x: Tensor
    at: Tensor | float
    tie: Literal["above", "below", "neither"] = "neither"
    answer: Tensor | None = None  # of a comparison, which is true above

    @property
    def is_step(self) -> bool:
        return self.tie != "neither"


@dataclass(frozen=True)
class Equality:
    a: Tensor
    b: Tensor | float
    answer: Tensor | None = None


@dataclass(frozen=True)
class Logic:
    """Conditions that must also hold together. `join` gives the margin of the answer from theirs."""

    parts: Sequence[Tensor]
    join: Callable[..., Array]
    answer: Tensor


@dataclass(frozen=True)
class Curve:
    """A function that is flat to the last digits unless `x` lies between these two. The middle third is steepest."""

    x: Tensor
    low: float
    high: float


@dataclass(frozen=True)
class Band:
    """Only between its two kinks does the function follow `x`. Each kink may be passed without ever landing there."""

    x: Tensor
    low: Tensor | float
    high: Tensor | float


@dataclass(frozen=True)
class Overflow:
    """The result leaves its type once `x` exceeds `at`."""

    x: Tensor
    at: float


@dataclass(frozen=True)
class Saturation:
    """The result stays at `low` or `high` once `x` has so many times the `step`."""

    x: Tensor
    step: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Wrap:
    """Arithmetic in a narrow integer type wraps around where its `exact` result lies beyond that type."""

    exact: Array
    dtype: np.dtype[Any]
    is_cast: bool = False

    @property
    def margin(self) -> Array:
        limits = np.iinfo(self.dtype)
        return np.asarray(np.maximum(self.exact - limits.max, limits.min - self.exact) - 1)


@dataclass(frozen=True)
class Undefined:
    """The result is NaN where `x` is negative."""

    x: Tensor


@dataclass(frozen=True)
class Staircase:
    """A step at every whole number plus `offset`."""

    x: Tensor
    offset: float = 0.0


@dataclass(frozen=True)
class Ranking:
    """The `count` largest, or with a `sign` of −1 the smallest, of each row of candidates that `rows` makes of `x`."""

    x: Tensor
    rows: Callable[[Array], Array]
    sign: int = 1
    count: int = 1
    axis: int | None = None  # along which their places are read. Without one, only the winner's value is
    takes_last: bool = False  # of equals


@dataclass(frozen=True)
class Race:
    """Candidates in groups of any size. Each has won if it is not `behind` the best of its group."""

    behind: Array


@dataclass(frozen=True)
class Lookup:
    """`index` picks among `keys`, each of which has its entry along the first axis of `table`, if that is stored."""

    index: Tensor
    keys: Array | range  # an index into a range may count from its end
    table: Array | None = None
    grid: tuple[int, ...] = ()  # the sizes of the axes that the keys run through, if there are several


@dataclass(frozen=True)
class Extent:
    """Something changes at the size at which `margin` is 0, such as whether an end of a Slice lies in its `table`."""

    margin: float
    table: Array | None = None
    switches: bool = False  # to another formula


@dataclass(frozen=True)
class Stride:
    """The result has one element for so many of the operand's, along some axis."""

    step: float


@dataclass(frozen=True)
class Cap:
    """A Loop has `done` so many of at `most` so many trips. Unless that limit `has_stopped` it, it stopped itself."""

    done: int
    most: int
    has_stopped: bool


@dataclass(frozen=True)
class Opaque:
    """Nothing is known of how the operation decides."""

    operands: Sequence[Any]


Decision = (
    Threshold
    | Equality
    | Logic
    | Curve
    | Band
    | Overflow
    | Saturation
    | Wrap
    | Undefined
    | Staircase
    | Ranking
    | Race
    | Lookup
    | Extent
    | Stride
    | Cap
    | Opaque
)
Kind = Callable[["Tensor"], Sequence[Decision]]  # of a function: what it decides about its argument


class Watcher(Protocol):
    section: int

    def __call__(self, decision: Decision) -> Array | None:
        """It may answer a Ranking with other values: for its operand if places are read, or else for its result."""


class StepListener:
    """Notes whether any result jumps."""

    section, has_heard = 0, False

    def __call__(self, decision: Decision) -> None:
        is_step = isinstance(decision, Threshold) and decision.is_step
        self.has_heard |= is_step or isinstance(decision, Equality | Staircase)


_WATCHER = ContextVar[Watcher | None]("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def is_watched() -> bool:
    return _WATCHER.get() is not None


def declare(*decisions: Decision) -> Array | None:
    """The watcher's answer to the last of them. Without a watcher nothing happens."""
    watcher, answer = _WATCHER.get(), None
    for decision in decisions:
        answer = watcher(decision) if watcher else None
    return answer


def declare_wrap(function: Callable[..., Array], *operands: Tensor) -> None:
    """For a function that computes in the type of its operands."""
    if (dtype := operands[0].dtype).kind in "iu" and dtype.itemsize < 8 and is_watched():
        declare(Wrap(np.asarray(function(*(x.value.astype(np.float64) for x in operands))), dtype))


def begin_section(number: int) -> None:
    """The node's next decisions are those of its part `number`, such as an expert that not every input reaches."""
    if watcher := _WATCHER.get():
        watcher.section = number + 1


def smooth(_: Tensor) -> Sequence[Decision]:
    return ()


def from_zero(x: Tensor) -> Sequence[Decision]:
    return [Undefined(x)]


def kinks(*places: float) -> Kind:
    return lambda x: [*(Threshold(x, at) for at in places), *(Band(x, *ends) for ends in pairwise(sorted(places)))]


def jump(at: float) -> Kind:
    return lambda x: [Threshold(x, at, "below")]


def saturates(low: float, high: float = np.inf) -> Kind:
    return lambda x: [Curve(x, low, high)]


def steps(offset: float = 0.0) -> Kind:
    return lambda x: [Staircase(x, offset)]


def extreme(axes: Sequence[int], sign: int) -> Kind:
    """The largest, or the smallest, over these axes."""
    return lambda x: [Ranking(x, along(axes), sign)]


def along(axes: Sequence[int]) -> Callable[[Array], Array]:
    def rows(array: Array) -> Array:
        width = int(np.prod([array.shape[axis] for axis in axes]))
        return np.moveaxis(array, axes, range(-len(axes), 0)).reshape(array.size // max(width, 1), width)

    return rows


def ranked(x: Tensor, axis: int, sign: int = 1, count: int = 1, takes_last: bool = False) -> Tensor:
    """The tensor to rank, for an operation that reads the places of its largest elements."""
    other = declare(Ranking(x, along([axis]), sign, count, axis, takes_last))
    return x if other is None else x.like(other)
