"""Evaluation modes: how stored numbers, Casts and results enter an evaluation, and so what its error stands for."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..base.dtypes import is_float
from ..model.model import Array
from .bounded_tensor import EXACT, Precision, Tensor, Variance, precision
from .weights import LARGE, Weights, off_by

LITERAL_RTOL = 2e-5  # how far off a constant is when people type it: 1.4142, 0.7071, 0.79788
WIDEST_HEAD = 512
LEAST_OFFSET = 32  # a smaller one rounds in no type
# They give NaN for some ordinary numbers.
PARTIAL = frozenset({"Acos", "Acosh", "Asin", "Atanh", "Log", "Log1p", "ReduceLogSum", "Sqrt"})
POLES = PARTIAL | {"Div", "Mod", "Pow", "Reciprocal"}


class Mode:
    """The hooks that the evaluator calls, and their defaults, which are those of `ErrorBounded`."""

    unspecified = math.inf  # the variance of what an operator leaves open
    approximation_weight = 1.0  # how much of the error counts that an operator may have by approximating
    approximates = False  # whether it does so wherever it may
    keeps_ties = False  # whether equal numbers with equal errors are off alike, as those are that one bound has clipped

    def __init__(self, irrationals: Iterable[float] = ()) -> None:
        self.irrationals = tuple(irrationals)
        self.constants: list[Array] = []
        self.coarsest = sys.float_info.epsilon

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        if (unit := precision(dtype)).eps > self.coarsest:
            self.coarsest = unit.eps
        return unit

    def given(self, array: Array, dtype: np.dtype[Any] | None = None) -> Tensor:
        """An activation may be given in float64. A device then gets it rounded to `dtype`."""
        if not is_float(array.dtype):
            return Tensor(array, array.dtype)
        dtype = array.dtype if dtype is None else dtype
        tensor = Tensor(np.asarray(array, np.float64), dtype, self.unit(dtype))
        is_rounded = tensor.unit is not EXACT and dtype != array.dtype and tensor.unit is precision(dtype)
        if is_rounded and np.count_nonzero((rounded := array.astype(dtype)) != array):
            tensor.variance = np.fmax(np.square(array - rounded), 0)  # this passes over a NaN
        return tensor

    def constant(self, array: Array) -> Tensor:
        if not (is_float(array.dtype) and array.size):
            tensor = self.given(array)
        elif array.size >= LARGE and (array.flat[:64] != array.flat[0]).any():
            tensor = Weights(array, self.unit(array.dtype), self.ulps(array))
        else:
            tensor = Tensor(array.astype(np.float64), array.dtype, self.unit(array.dtype))
            self.interpret(tensor, array)
            tensor.offset = first if abs(first := tensor.value.item(0)) > LEAST_OFFSET and is_uniform(array) else 0.0
        tensor.stored, tensor.fixed, tensor.foldable = array, True, True
        if tensor.unit and tensor.unit is not EXACT and array.size:
            self.constants.append(array)
        return tensor

    def attribute(self, array: Array) -> Tensor:
        coarsest, tensor = self.coarsest, self.constant(array)
        self.coarsest = coarsest
        return tensor

    def ulps(self, array: Array) -> float:
        """How far the numbers of a constant may be off."""
        return 0.0

    def threshold_ulps(self, array: Array) -> float:
        """The same, for one that is compared with."""
        return 0.0

    def interpret(self, tensor: Tensor, array: Array) -> None:
        if (true := self.intended(array)) is None:
            tensor.variance = off_by(self.ulps(array), array)
        else:
            tensor.variance = (true - float(array.flat[0])) ** 2
            tensor.value = np.full(array.shape, true)

    def intended(self, array: Array) -> float | None:
        true = _intended(float(array.item(0)), array.dtype, self.irrationals)
        return true if true is not None and is_uniform(array) else None

    def rounds(self, x: Tensor, to: np.dtype[Any]) -> bool:
        """Whether a narrowing Cast changes the value."""
        return True

    def quantization_variance(self, may_be_calibrated: bool) -> float:
        """In steps, of quantized weights."""
        return 0.0

    def loss_variance(self, quantized: Array, steps: Tensor) -> Variance:
        """In steps, of a quantized activation."""
        return 0.0

    def taken(self, operator: str, operands: list[Any]) -> list[Any]:
        """What a node computes with."""
        return operands

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        """What a node hands on."""
        return result


class ErrorBounded(Mode):
    """Bounds a device's error, and takes each rounded or truncated irrational for the number that it stands for."""


class NoOverflow(Mode):
    """Bounds a kernel's error as if types had no largest number.

    A kernel has no excuse for overflowing on the way to a result that its type can hold.
    """

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        return replace(precision(dtype), largest=math.inf)


class ValuesOnly(Mode):
    """Values alone, with every constant as it is stored."""

    unspecified = approximation_weight = 0.0

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        return EXACT

    def intended(self, array: Array) -> None:
        return None


class WhereSpecified(ValuesOnly):
    """Values alone, with an infinite error in those that follow from what an operator leaves open."""

    unspecified = math.inf


class WhereExact(WhereSpecified):
    """Values alone, with an infinite error in those that follow from anything that its own type must round."""

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        if result.unit is None or result.stored is not None:
            return result
        # Float64 holds whatever is computed here, so only what fits a narrower type is known to be exact.
        rounded = result.value.astype(result.dtype if result.dtype.itemsize < 8 else np.float32)
        return result.like(result.value, np.where(rounded == result.value, result.variance, np.inf))


class RoundedPerNode(ValuesOnly):
    """Rounds each node's exact result to its type, as ideal kernels would. This shows overflow and cancellation."""

    approximates = True

    def given(self, array: Array, dtype: np.dtype[Any] | None = None) -> Tensor:
        return self.settled("", (), super().given(array, dtype))

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        if result.unit is None or result.stored is not None:
            return result
        rounded = result.like(result.value.astype(result.dtype).astype(np.float64))
        rounded.offset = result.offset
        return rounded


class Perturbed(ValuesOnly):
    """Carries one ulp of error in every input and constant. Any way to compute the model may be off by that much."""

    def given(self, array: Array, dtype: np.dtype[Any] | None = None) -> Tensor:
        tensor = super().given(array, dtype)
        return tensor.like(tensor.value, off_by(1, array.astype(tensor.dtype))) if tensor.unit else tensor

    def ulps(self, array: Array) -> float:
        return 0.0 if is_round(array) else 1.0


class OverflowDetector(Mode):
    """Notes the `operators` whose result leaves its type's range, so that a NaN is an accident and not the meaning."""

    def __init__(self, irrationals: Iterable[float] = ()) -> None:
        super().__init__(irrationals)
        self.operators: set[str] = set()

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        floats = [operand for operand in operands if operand.unit]
        if result.unit and floats and all(np.isfinite(operand.value).all() for operand in floats):
            size = np.abs(result.value)
            if operator in POLES and not np.isfinite(size).all():
                leaves_range = any(((x.min_abs == 0) & (x.error > 0)).any() for x in floats)
            else:
                leaves_range = not (size <= result.unit.largest).all()
            if leaves_range:
                self.operators.add(operator)
        return result


def is_round(array: Array) -> bool:
    """Whether it is one number that nobody would have rounded, such as 0.5, 1 or 3."""
    return (math.frexp(float(array.flat[0]))[0] * 16).is_integer() and is_uniform(array)


def is_uniform(array: Array) -> bool:
    return array.size == 1 or (array.item(0) == array.item(-1) and bool((array == array.flat[0]).all()))


@lru_cache(maxsize=4096)
def _intended(number: float, dtype: np.dtype[Any], irrationals: tuple[float, ...]) -> float | None:
    if not math.isfinite(number) or (math.frexp(number)[0] * 16).is_integer():
        return None
    for base in irrationals:
        for true in base, 2 * base, base / 2:
            true = math.copysign(true, number)
            if abs(number / true - 1) <= LITERAL_RTOL or float(dtype.type(true)) == number:
                return true
    # Attention scales by a root of its head's width. Narrower types have too few numbers to tell these from others.
    if dtype == np.float32 and 1e-3 < number < 1e3:
        for power in (2, -2, -4):
            width = round(number**power)
            if 1 < width <= WIDEST_HEAD and float(dtype.type(true := math.pow(width, 1 / power))) == number != true:
                return true
    return None
