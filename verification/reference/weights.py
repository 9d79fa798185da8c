"""A large constant, which stays in its own type, or on disk, until something computes with it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..model.model import Array
from .bounded_tensor import Precision, Tensor, Variance, precision

LARGE = 1 << 16
EXPONENT = np.uint32(0x7F800000)  # of a float32


class Weights(Tensor):
    """Each of its numbers may be off by `ulps`. Looking up a few rows of a table converts only those."""

    def __init__(self, stored: Array, unit: Precision, ulps: float) -> None:
        self.dtype, self.unit, self.ulps, self.stored = stored.dtype, unit, ulps, stored
        self.array, self.narrowest, self.widened_from = stored, None, frozenset()
        self.fixed, self.foldable, self.offset, self.merges = True, True, 0.0, 0

    @cached_property
    def value(self) -> Array:  # type: ignore[override]
        return np.asarray(self.array, np.float64)

    @cached_property
    def variance(self) -> Variance:  # type: ignore[override]
        return off_by(self.ulps, self.array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def is_exact(self) -> bool:
        return not self.ulps

    def moved(self, function: Callable[[Array], Array]) -> Tensor:
        assert self.unit
        return Weights(np.asarray(function(self.array)), self.unit, self.ulps)


def off_by(ulps: float, stored: Array) -> Variance:
    if not ulps:
        return 0.0
    unit = precision(stored.dtype)
    if stored.dtype == np.float32 and stored.size >= LARGE and np.isfinite(stored).all():  # the same, but quickly
        ulp = (stored.view(np.uint32) & EXPONENT).view(np.float32).astype(np.float64)
        ulp *= unit.eps * ulps
        ulp += unit.tiny * ulps
        return np.square(ulp, ulp)
    value = stored.astype(np.float64)
    ulp = np.ldexp(unit.eps * ulps, np.frexp(value)[1] - 1) + unit.tiny * ulps
    return np.square(np.where(np.isfinite(value) & (value != 0), ulp, unit.tiny * ulps))
