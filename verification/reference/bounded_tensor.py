"""A float64 value that carries how far a device, working in the tensor's own type, may stray from it.

The bound is kept as a variance. Each operation passes on its operands' variances, scaled by its derivatives, and adds
the square of one unit in the last place of its result. So errors add in squares, like independent ones: worst-case sums
would grow without use through a deep model. Where errors are known not to be independent, as in a sum of equal terms,
the operation adds more.

`value` is always the exact result, and never rounded to the declared type, unless the model rounds on purpose. A
variance of 0.0, as a plain float, means that a device computes the tensor exactly. An infinite one means that nothing
can be said of the element, which is then masked on a device.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..model.model import Array
from .kinds import Kind, Staircase, declare, declare_wrap, is_watched

Variance = Array | float
FLOAT64_NOISE = 512 * 2.0**-52  # what two ways of computing one formula in float64 may differ by, per operation
FEW = 1 << 12  # elements, which are filled sooner than a view is made
PIECE = 1 << 16  # elements, whose temporaries stay in the cache
MASKING, APART = 9e3, 100  # masks add 10,000 or more, which lies this many times beyond what they are added to
NO_TYPES = frozenset[Any]()
FEW_TERMS = 16  # the sum of so few stays within its bounds however they round


@dataclass(frozen=True)
class Precision:
    eps: float
    tiny: float
    largest: float

    @property
    def accumulating(self) -> float:
        """Sums of narrower types are kept in float32."""
        return min(self.eps, 2.0**-23)


NOISE = Precision(FLOAT64_NOISE, 1e-150, math.inf)  # the square of its `tiny` is still a number
EXACT = Precision(0.0, 0.0, math.inf)  # for values alone, at a fraction of the cost


@cache
def precision(dtype: np.dtype[Any]) -> Precision:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    # Devices may flush float32 denormals to zero; narrower types must keep theirs.
    tiny = info.smallest_subnormal if dtype.itemsize < 4 else info.smallest_normal
    return Precision(float(info.eps), float(tiny), float(info.max))


class Tensor:
    """`dtype` is the type that the graph declares. Integers and booleans have no `unit`, and keep their type."""

    __slots__ = (
        "dtype",
        "fixed",
        "foldable",
        "merges",
        "narrowest",
        "offset",
        "stored",
        "unit",
        "value",
        "variance",
        "widened_from",
    )

    def __init__(self, value: Any, dtype: np.dtype[Any], unit: Precision | None = None, variance: Variance = 0.0):
        self.value: Array = np.asarray(value)
        self.dtype, self.unit, self.variance = dtype, unit, variance
        self.stored: Array | None = None  # the bytes in the model, if this is a constant
        self.offset = 0.0  # the constant that was just added to it, or that it is
        self.merges = 0  # the constant factors that it was just multiplied by, and that a rewrite has merged
        self.fixed = False  # it follows from constants and sizes alone
        self.foldable = False  # it follows from constants and integers alone
        self.narrowest: np.dtype[Any] | None = None  # its type before it was widened, if nothing was computed since
        self.widened_from: frozenset[np.dtype[Any]] = NO_TYPES  # such types of all that it was computed from

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def is_exact(self) -> bool:
        return type(self.variance) is float and not self.variance

    @property
    def variances(self) -> Array:
        variance, shape = self.variance, self.shape
        if type(variance) is np.ndarray and variance.shape == shape:
            return variance
        return np.full(shape, variance) if math.prod(shape) < FEW else np.broadcast_to(variance, shape)

    @property
    def error(self) -> Array:
        """Infinite where the computation overflows its type."""
        return np.zeros(self.shape) if self.is_exact else np.asarray(np.fmin(np.sqrt(self.variances), np.inf))

    @property
    def drift(self) -> Array:
        """The one-sided part of the error: truncation loses half of the unit that each operation is charged."""
        return np.asarray(np.sign(self.value) * self.error / 2)

    @property
    def min_abs(self) -> Array:
        """How far it is sure to stay from zero. Without any, dividing by it has no bound."""
        return self.value if self.is_exact else np.maximum(np.abs(self.value) - self.error, 0)

    @property
    def largest(self) -> float:
        """The largest finite magnitude."""
        return self._largest_below(np.inf)

    @property
    def peak(self) -> float:
        """The size of its ordinary numbers. A mask's huge ones stand apart, and must not excuse the others."""
        largest = self.largest
        while largest >= MASKING and 0 < (rest := self._largest_below(0.9 * largest)) < largest / APART:
            largest = rest
        return largest

    def _largest_below(self, limit: float) -> float:
        largest = 0.0
        for _, (piece,) in in_pieces(self.value):
            size = np.abs(piece, dtype=np.float64)
            most = size[size.argmax()]  # sooner than `max`
            largest = max(largest, float(most if most < limit else size.max(initial=0, where=size < limit)))
        return largest

    def like(self, value: Any, variance: Variance = 0.0) -> Tensor:
        result = Tensor(value, self.dtype, self.unit, variance)
        result.widened_from = self.widened_from
        return result

    def rounded(self, value: Array, variance: Variance, floor: float = 0.0) -> Tensor:
        """The result of an operation on this tensor. `floor` is an absolute error, in units of eps."""
        if self.unit is None:
            return self.like(np.asarray(value).astype(self.dtype), variance)
        if self.unit is EXACT:
            return self.like(value, variance)
        own = np.abs(value)
        in_range = np.count_nonzero(own <= self.unit.largest) == own.size
        own *= self.unit.eps
        own += self.unit.tiny + floor * self.unit.eps
        own *= own
        own += variance
        return self.like(value, own if in_range else np.where(np.abs(value) <= self.unit.largest, own, np.inf))

    def _with(self, other: Tensor | float) -> Tensor:
        if not isinstance(other, Tensor):
            return self.like(other)
        if other.dtype != self.dtype:
            raise ValueError(f"its operands are {self.dtype} and {other.dtype}")
        return other

    def _repeats(self, other: Tensor) -> bool:
        """Whether the other is one row that all of these meet, and bounds make it worth going row by row."""
        is_row = other.value.size <= PIECE and self.shape[len(self.shape) - other.value.ndim :] == other.shape
        return is_row and self.unit not in (None, EXACT) and not is_watched()

    def _result(self, other: Tensor, value: Array, variance: Variance) -> Tensor:
        result = self.rounded(value, variance)
        if other.widened_from:
            result.widened_from |= other.widened_from
        return result

    def __add__(self, other: Tensor | float) -> Tensor:
        other = self._with(other)
        if self.value.size > 2 * PIECE and self._repeats(other):
            result = by_rows(lambda rows: rows + other, self, other.value.ndim)
        else:
            if self.unit is None:
                declare_wrap(np.add, self, other)
            result = self._result(other, self.value + other.value, self.variance + other.variance)
        if other.offset and (other.value == other.offset).all():  # as an operator's bias may be
            result.offset = other.offset
        return result

    def __sub__(self, other: Tensor | float) -> Tensor:
        other = self._with(other)
        if self.unit is None:
            declare_wrap(np.subtract, self, other)
        return self._result(other, self.value - other.value, self.variance + other.variance)

    def __mul__(self, other: Tensor | float) -> Tensor:
        other = self._with(other)
        if self.value.size > 2 * PIECE and self._repeats(other):
            return by_rows(lambda rows: rows * other, self, other.value.ndim)
        if self.unit is None:
            declare_wrap(np.multiply, self, other)
        variance = self.scaled(other.value) + other.scaled(self.value)
        if not (self.is_exact or other.is_exact):  # it decides where both factors are zero
            variance = variance + self.variance * other.variance
        return self._result(other, self.value * other.value, variance)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        other = self._with(other)
        if self.unit is None:
            if is_watched():
                if not other.value.all():
                    raise ValueError("it divides by 0")
                declare(Staircase(self.like(self.value / other.value)))
            return self.like((self.value - np.fmod(self.value, other.value)) // other.value)
        value = self.value / other.value
        if self.is_exact and other.is_exact:
            return self._result(other, value, 0.0)
        return self._result(other, value, (self.variance + other.scaled(value)) / other.min_abs**2)

    __radd__, __rmul__ = __add__, __mul__

    def scaled(self, factor: Array) -> Variance:
        return 0.0 if self.is_exact else self.variance * np.square(factor, dtype=np.float64)

    def spread(self, function: Callable[[Array], Array], value: Array) -> Variance:
        """The variance of `function`, by finite differences, which also see its kinks and steps."""
        if self.is_exact:
            return 0.0
        step = np.sqrt(self.variance)
        above, below = (
            np.subtract(function(x), value, dtype=np.float64) for x in (self.value + step, self.value - step)
        )
        variance = np.fmax(above * above, below * below)
        return variance if np.shape(value) != self.shape else np.where(np.isfinite(step), variance, np.inf)

    def apply(self, function: Callable[[Array], Array], kind: Kind, floor: float = 0.0) -> Tensor:
        if is_watched():
            declare(*kind(self))
        value = function(self.value)
        return self.rounded(value, self.spread(function, value), floor)

    def select(self, function: Callable[[Array], Array], kind: Kind) -> Tensor:
        """For a function that rounds nothing, such as Relu."""
        value = function(self.value)
        if is_watched() and (other := declare(*kind(self))) is not None:
            return self.like(other.reshape(np.shape(value)).astype(self.value.dtype))
        return self.like(value, self.spread(function, value))

    def moved(self, function: Callable[[Array], Array]) -> Tensor:
        result = self.like(function(self.value), 0.0 if self.is_exact else function(self.variances))
        result.narrowest, result.offset = self.narrowest, self.offset
        return result

    def reshaped(self, *shape: int) -> Tensor:
        return self.moved(lambda array: array.reshape(shape))

    def transposed(self, *axes: int) -> Tensor:
        return self.moved(lambda array: array.transpose(axes))

    def __getitem__(self, index: Any) -> Tensor:
        return self.moved(lambda array: array[index])

    def sum(self, axes: Sequence[int], mean: bool = False) -> Tensor:
        def total(array: Array) -> Any:
            return np.add.reduce(array, tuple(axes), keepdims=True)

        count = math.prod(self.shape[axis] for axis in axes)
        divisor = count if mean else 1
        if self.unit is None:
            declare_wrap(lambda array: total(array) / divisor, self)
            return self.like((total(self.value) / divisor if mean else total(self.value)).astype(self.dtype))
        if self.unit is EXACT and self.is_exact:
            return self.like(total(self.value) / divisor)
        # Equal terms round the same way each time, so for a constant input two bounds reach the worst case, count/4.
        roundings = 1 + count / 16 + (_equal_pairs(self.value, axes) / 64 if count > FEW_TERMS else 0)
        variance = np.square(total(np.abs(self.value))) * (self.unit.accumulating**2 * roundings)
        if not self.is_exact:
            # Terms that share an ancestor err together, so their errors cancel only in part.
            variance = variance + total(self.variances) * math.sqrt(count)
        return self.rounded(total(self.value) / divisor, variance / divisor**2 if divisor else variance)

    def mean(self, axes: Sequence[int]) -> Tensor:
        return self.sum(axes, mean=True)


def in_pieces(*arrays: Array) -> Iterator[tuple[int, list[Array]]]:
    """Flat parts of arrays of one shape, each with the place where it starts."""
    flat = [array.reshape(-1) for array in arrays]
    if 0 < arrays[0].size <= PIECE:
        return iter([(0, flat)])
    return ((start, [array[start : start + PIECE] for array in flat]) for start in range(0, arrays[0].size, PIECE))


def tensors_in_pieces(*tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    for start, parts in in_pieces(*(array for tensor in tensors for array in (tensor.value, tensor.variances))):
        variances = (0.0 if tensor.is_exact else part for tensor, part in zip(tensors, parts[1::2], strict=True))
        yield start, [*map(Tensor.like, tensors, parts[::2], variances)]


def by_rows(function: Callable[[Tensor], Tensor], x: Tensor, kept: int = 0, piece: int = PIECE) -> Tensor:
    """The same as a function of each element, or of each block of the last `kept` axes, with less memory and time."""
    leading, block = x.shape[: len(x.shape) - kept], x.shape[len(x.shape) - kept :]
    if math.prod(x.shape) <= 2 * piece or is_watched():
        return function(x)
    rows, count, step = x.reshaped(-1, *block), math.prod(leading), max(piece // math.prod(block), 1)
    for start in range(0, count, step):
        y = function(rows[start : start + step])
        if not start:
            whole = y.like(np.empty((count, *y.shape[1:]), y.value.dtype))
        whole.value[start : start + step] = y.value
        if not y.is_exact:
            whole.variance = variance = np.zeros(whole.shape) if whole.is_exact else whole.variances
            variance[start : start + step] = y.variance
    return whole.reshaped(*leading, *whole.shape[1:])


def _equal_pairs(value: Array, axes: Sequence[int]) -> Array:
    """For each sum over `axes`, the ordered pairs of its terms that are equal. Adding zero rounds nothing."""
    moved = np.moveaxis(value, axes, range(-len(axes), 0))
    kept, summed = moved.shape[: -len(axes)], moved.shape[-len(axes) :]
    terms, index = np.sort(moved.reshape(*kept, math.prod(summed))), np.arange(1, math.prod(summed))
    starts_run = (terms[..., 1:] != terms[..., :-1]) | (terms[..., 1:] == 0)
    earlier_equals = index - np.maximum.accumulate(index * starts_run, -1)
    return np.expand_dims(2 * earlier_equals.sum(-1), tuple(axes))


def joined(pieces: Sequence[Tensor], axis: int) -> Tensor:
    value, exact = np.concatenate([piece.value for piece in pieces], axis), all(piece.is_exact for piece in pieces)
    return pieces[0].like(value, 0.0 if exact else np.concatenate([piece.variances for piece in pieces], axis))
