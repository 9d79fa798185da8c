"""The range of one input: which values of its type lie in it, and how to draw them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import ml_dtypes
import numpy as np

from ....base.dtypes import is_float
from ....base.errors import BadInput
from ....model.model import Array, Model
from ....privacy.quotes import coarse

Ranges = Mapping[str, tuple[float, float]]
Shape = tuple[int, ...]
ORDINARY_WIDTH = 4  # most of a standard normal distribution
DECADES = 12  # over which the distance from an end varies


@dataclass(frozen=True)
class Within:
    """`low` and `high` are values of the input's type. `stated` has the ends as the user wrote them, if they did."""

    name: str
    low: float
    high: float
    stated: tuple[float, float] | None = None

    def __str__(self) -> str:
        ends = (coarse(end) if isinstance(end, float) else end for end in (self.low, self.high))
        low, high = map(_text, self.stated or ends)
        return f"{self.name} lies between {low} and {high}"

    @property
    def nearest_zero(self) -> float:
        return min(max(0, self.low), self.high)

    def imposed(self, x: Array) -> Array:
        """The nearest values in the range."""
        if x.dtype.kind in "iu":  # float64 would round them
            return np.asarray(np.clip(x, int(self.low), int(self.high)), x.dtype)
        return np.asarray(np.clip(np.nan_to_num(x.astype(np.float64)), self.low, self.high), x.dtype)

    def placed(self, x: Array, random: np.random.Generator) -> Array:
        """Values outside the range change their sign, or are drawn anew near the end that is closest to zero.

        Clipping would make them all equal, and a constant tensor hides most faults.
        """
        start = self.nearest_zero
        width = max(abs(start), ORDINARY_WIDTH)
        near = Within(self.name, max(self.low, start - width), min(self.high, start + width))
        values = near.uniform(random, x.shape, x.dtype)
        if x.dtype.kind in "iu":  # it may be a divisor
            values[values == 0] = near.high or near.low
        for kept in [-x, x] if x.dtype.kind == "i" or is_float(x.dtype) else [x]:
            values = np.where(self.imposed(kept) == kept, kept, values)
        return np.asarray(values, x.dtype)

    def uniform(self, random: np.random.Generator, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if not is_float(dtype):
            wide = np.uint64 if self.high >= 2**63 else np.int64
            return np.asarray(random.integers(int(self.low), int(self.high), shape, wide, endpoint=True), dtype)
        return self._typed(between(self.low, self.high, random.random(shape)), dtype)

    def draws(
        self, random: np.random.Generator, shape: Shape, dtype: np.dtype[Any], numbers: Sequence[float]
    ) -> Iterator[Callable[[], Array]]:
        """Ways to fill a tensor that together cover the range, the most telling first. `numbers` are the graphs'."""
        anywhere, ends = partial(self.uniform, random, shape, dtype), (self.low, self.high)

        def among(pool: Sequence[float]) -> Array:
            return np.asarray(np.array(pool, dtype)[random.integers(0, len(pool), shape)])

        def around(centre: float) -> Array:
            """At every scale of distance from it."""
            shares = 10 ** random.uniform(-DECADES, 0, shape)
            return self._typed(between(centre, random.choice(np.array(ends, float), shape), shares), dtype)

        def every_magnitude() -> Array:
            largest = math.log10(max(abs(self.low), abs(self.high), 1))
            values = random.choice([-1, 1], shape) * 10 ** random.uniform(-6, largest - 1e-9, shape)
            return self._typed(np.where((self.low <= values) & (values <= self.high), values, -values), dtype)

        yield from (anywhere, partial(among, ends), every_magnitude, anywhere)
        for end in ends:
            yield from (partial(among, [end]), partial(around, end))
        for number in (number for number in numbers if self.low < number < self.high):
            yield partial(around, number)
        yield from [anywhere] * 8

    def _typed(self, values: Array, dtype: np.dtype[Any]) -> Array:
        values = np.clip(values if is_float(dtype) else np.rint(values), float(self.low), float(self.high))
        with np.errstate(invalid="ignore"):  # the largest integer is rounded to a float beyond its type
            return self.imposed(np.asarray(values).astype(dtype))


def between(start: Any, end: Any, shares: Array) -> Array:
    """The points at these shares of the way. The difference of the two could overflow."""
    return np.asarray(start * (1 - shares) + end * shares)


def stated_ranges(model: Model, ranges: Ranges) -> list[Within]:
    """Raises BadInput for a range that makes no sense."""
    if unknown := [name for name in ranges if name not in model.required]:
        raise BadInput(f"{model.name} has no input {unknown[0]!r}; it has {', '.join(map(repr, model.required))}")
    return [_stated(name, ends, model.input_types[name]) for name, ends in ranges.items()]


def _stated(name: str, ends: Any, dtype: np.dtype[Any] | None) -> Within:
    numbers = np.asarray(ends, object).tolist() if np.iterable(ends) else []
    numbers = [each.item() if isinstance(each, np.generic) else each for each in numbers]
    if len(numbers) != 2 or not all(isinstance(each, Real) for each in numbers):
        raise BadInput(f"the range of {name!r} must be two numbers, and not {ends!r}")
    low, high = numbers
    if not all(abs(end) <= float(np.finfo(float).max) for end in numbers):
        raise BadInput(f"the range of {name!r} must have finite ends, since it is searched up to them")
    what = f"the range {_text(low)}:{_text(high)} of {name!r}"
    if low > high:
        raise BadInput(f"{what} is reversed; give the lower end first")
    if dtype is None or dtype.kind in "Oc":
        raise BadInput(f"{what} cannot hold, as that input is no tensor of real numbers")
    first, last = (_floats if is_float(dtype) else _integers)(low, high, dtype)
    if first > last:
        raise BadInput(f"{what} holds no value of its type, {dtype}")
    return Within(name, first, last, (low, high))


def _integers(low: float, high: float, dtype: np.dtype[Any]) -> tuple[float, float]:
    least, most = integer_limits(dtype)
    return max(math.ceil(low), least), min(math.floor(high), most)


def integer_limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype.kind in "bO":
        return 0, 1
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def _floats(low: float, high: float, dtype: np.dtype[Any]) -> tuple[float, float]:
    """The first and the last value of the type in the range. An end such as 0.1 means the value that is printed so."""
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    least, most = float(limits.min), float(limits.max)
    if low > most or high < least:
        return math.inf, -math.inf

    def inward(end: float, towards: float) -> float:
        nearest = dtype.type(end)
        is_outside = float(nearest) < end < towards or towards < end < float(nearest)
        if is_outside and float(str(nearest)) != end:
            nearest = np.nextafter(nearest, dtype.type(towards))
        return float(nearest)

    return inward(float(max(low, least)), most), inward(float(min(high, most)), least)


def _text(number: float) -> str:
    return str(number).removesuffix(".0")
