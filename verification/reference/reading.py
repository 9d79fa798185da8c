"""How stored numbers and Casts enter an evaluation."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from ..model.model import Array
from ..model.numbers import is_float
from .tensor import NOISE, Precision, Tensor, Variance, precision

TYPED = 2e-5  # how far off a constant is when people type it: 1.4142, 0.7071, 0.79788
GELU_CONSTANTS = (math.sqrt(2), math.sqrt(2 / math.pi), 0.044715, 0.044715 * math.sqrt(2 / math.pi))
FOLDED_TENSOR_ULPS = 2


class Reading:
    """Takes each rounded or typed irrational constant for the number it stands for, and bounds a device's error."""

    def __init__(self, irrationals: Iterable[float] = ()) -> None:
        self.irrationals = (*GELU_CONSTANTS, *irrationals)
        self.constants: list[Array] = []
        self.coarsest = float(np.finfo(np.float64).eps)

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        self.coarsest = max(self.coarsest, precision(dtype).eps)
        return precision(dtype)

    def given(self, array: Array) -> Tensor:
        if not is_float(array.dtype):
            return Tensor(array, array.dtype)
        return Tensor(array.astype(np.float64), array.dtype, self.unit(array.dtype))

    def constant(self, array: Array) -> Tensor:
        tensor = self.given(array)
        if tensor.unit and array.size:
            tensor.stored = array
            self.constants.append(array)
            self._interpret(tensor, array)
        return tensor

    def attribute(self, array: Array) -> Tensor:
        coarsest, tensor = self.coarsest, self.constant(array)
        self.coarsest = coarsest
        return tensor

    def rounds(self, x: Tensor, to: np.dtype[Any]) -> bool:
        """Whether a narrowing Cast changes the value."""
        return True

    def cast_variance(self, y: Tensor) -> Variance:
        """A device may as well keep the wider value, as the CPU provider does for float16."""
        return y.rounded(y.value, 0.0).variance

    def intended(self, array: Array) -> float | None:
        first = float(array.flat[0])
        if array.size > 1 and not (array == array.flat[0]).all():
            return None
        return _intended(first, array.dtype, self.irrationals)

    def _interpret(self, tensor: Tensor, array: Array) -> None:
        if (true := self.intended(array)) is not None:
            tensor.variance = (true - float(array.flat[0])) ** 2
            tensor.value = np.full(array.shape, true)


class Forgiving(Reading):
    """Its error is what the rewrite may have changed by rounding constants alone.

    `other` has read the other model of the pair, whose constants need no forgiving where they are kept.
    `literal` takes irrational constants as stored, for a rewrite that computed with them.
    `absorbed` leaves out the rounding of Casts that return a widened value to its type.
    """

    def __init__(self, plain: Reading, other: Reading, rewritten: bool, absorbed: bool, literal: bool) -> None:
        super().__init__(plain.irrationals[len(GELU_CONSTANTS) :])
        self.others = {_identity(array) for array in other.constants} if rewritten else set()
        self.rewritten, self.absorbed, self.literal = rewritten, absorbed, literal

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        return NOISE

    def rounds(self, x: Tensor, to: np.dtype[Any]) -> bool:
        return not (self.absorbed and to in x.widened_from)

    def _interpret(self, tensor: Tensor, array: Array) -> None:
        first, true = float(array.flat[0]), self.intended(array)
        if true is not None and not self.literal:
            tensor.value = np.full(array.shape, true)
        elif true is not None:
            # One site may keep a constant that the next has lost, so this holds wherever it occurs.
            tensor.variance = (true - first) ** 2
        elif self.rewritten and _identity(array) not in self.others:
            unit, uniform = precision(array.dtype), bool((array == array.flat[0]).all())
            if not (uniform and (math.frexp(first)[0] * 16).is_integer()):  # 0.5, 1 and 3 are exact
                ulp = np.ldexp(unit.eps, np.frexp(tensor.value)[1] - 1) + unit.tiny
                tensor.variance = np.square(np.where(np.isfinite(tensor.value), ulp, 0))
                tensor.variance *= 0.25 if uniform else FOLDED_TENSOR_ULPS**2


def _identity(array: Array) -> int:
    """The same for any arrangement, repetition or widening of the same numbers."""
    return hash(np.unique(array.astype(np.float64)).tobytes())


@lru_cache(maxsize=4096)
def _intended(number: float, dtype: np.dtype[Any], irrationals: tuple[float, ...]) -> float | None:
    if not math.isfinite(number) or (math.frexp(number)[0] * 16).is_integer():
        return None
    for base in _with_ratios(irrationals):
        for true in base, 2 * base, base / 2:
            true = math.copysign(true, number)
            if abs(number / true - 1) <= TYPED or float(dtype.type(true)) == number:
                return true
    return None


@lru_cache(maxsize=64)
def _with_ratios(irrationals: tuple[float, ...]) -> list[float]:
    own = irrationals[len(GELU_CONSTANTS) :]
    return [*irrationals, *(1 / number for number in irrationals), *(a / b for a, b in permutations(own, 2))]
