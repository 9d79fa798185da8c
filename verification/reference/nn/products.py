"""Matrix products and their like, with their bounds."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import accumulate

import numpy as np

from ...model.model import Array
from ..bounded_tensor import EXACT, Tensor, by_rows, joined
from ..kinds import declare_wrap, is_watched

MANY_TERMS = 256
MOST_AT_ONCE = 1 << 20  # weights in one product


def bilinear(product: Callable[[Array, Array], Array], a: Tensor, b: Tensor, terms: int) -> Tensor:
    """A MatMul or its like, each of whose results sums `terms` products."""
    value = product(a.value, a._with(b).value)
    declare_wrap(product, a, b)
    if a.unit is None or (a.unit is EXACT and a.is_exact and b.is_exact):
        return a.like(value)
    # Each addition loses up to half a unit of a partial sum, which can be as large as the terms or the total.
    squares, growth = np.square(a.value), a.unit.accumulating**2 * terms / 4
    variance = product(squares * (a.unit.eps**2 + growth) + a.variance, np.square(b.value)) + growth * value**2
    if not b.is_exact:
        variance = variance + product(squares, b.variances)
    if a.unit.eps > a.unit.accumulating:
        # DirectML rounds float16 towards zero. That shrinks all terms alike, and does not cancel in their sum.
        drift_a = 0.0 if a.is_exact else product(a.drift, b.value)
        drift_b = 0.0 if b.is_exact else product(a.value, b.drift)
        variance = np.fmax(variance, np.square(drift_a + drift_b))
    return a._result(b, value, variance)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if len(b.shape) == 2 and b.shape[1] > 1 and math.prod(b.shape) > MOST_AT_ONCE:  # only these columns are converted
        step = max(MOST_AT_ONCE // b.shape[0], 1)
        return joined([matmul(a, b[:, start : start + step]) for start in range(0, b.shape[1], step)], -1)

    if len(b.shape) == 2 and math.prod(a.shape) > 2 * MOST_AT_ONCE > 4 * a.shape[-1] and not is_watched():
        return by_rows(lambda rows: matmul(rows, b), a, 1, MOST_AT_ONCE)

    def product(left: Array, right: Array) -> Array:
        if right.ndim == 2 and left.ndim > 2 and left.size:  # one large product is faster than many small ones
            return (left.reshape(-1, left.shape[-1]) @ right).reshape(*left.shape[:-1], right.shape[1])
        return np.asarray(left @ right)

    y, terms = bilinear(product, a, b, a.shape[-1]), a.shape[-1]
    if terms >= MANY_TERMS and len(b.shape) > 1 and a.unit and a.unit is not EXACT and not b.foldable:
        # Along a sequence, neighbouring terms are alike, so a sum can rise far beyond its terms before it cancels.
        parts = (slice(terms * n // 4, terms * (n + 1) // 4) for n in range(3))
        partial_sums = accumulate(product(a.value[..., part], b.value[..., part, :]) for part in parts)
        y.variance = y.variance + reduce(np.fmax, map(np.square, partial_sums)) * (a.unit.accumulating**2 * terms / 4)
    return y
