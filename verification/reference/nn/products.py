"""Matrix products and their like, with their bounds."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from ...model.model import Array
from ..bounded_tensor import EXACT, Tensor, by_rows, joined
from ..kinds import declare_wrap, is_watched
from ..weights import Weights

MANY_TERMS = 256
MOST_AT_ONCE = 1 << 20  # weights in one product
MOST_SHARED = 4
_PRODUCTS = ContextVar[deque[tuple[Tensor, Tensor, Tensor]] | None]("products", default=None)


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


@contextmanager
def sharing_products() -> Iterator[None]:
    """For both sides of a region on one input. They mostly multiply the same activations by the same weights."""
    token = _PRODUCTS.set(deque(maxlen=MOST_SHARED))
    try:
        yield
    finally:
        _PRODUCTS.reset(token)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    done = _PRODUCTS.get()
    if done is None or not isinstance(b, Weights) or len(b.shape) != 2 or len(a.shape) < 2:
        return _matmul(a, b)
    rows = a.reshaped(math.prod(a.shape[:-1]), a.shape[-1])
    y = next((y for x, weights, y in done if _are_same(x, rows) and _are_same_weights(weights, b, rows.shape[0])), None)
    if y is None:
        done.append((rows, b.moved(np.asarray), y := _matmul(rows, b)))
    return y.reshaped(*a.shape[:-1], b.shape[1])


def _are_same(a: Tensor, b: Tensor) -> bool:
    alike = (a.shape, a.dtype, a.unit, a.widened_from) == (b.shape, b.dtype, b.unit, b.widened_from)
    return alike and np.array_equal(a.value, b.value) and np.array_equal(a.variance, b.variance)


def _are_same_weights(a: Any, b: Weights, rows: int) -> bool:
    """Comparing with a transposed matrix takes as long as multiplying some rows by it."""
    is_worth_it = a.array.strides == b.array.strides or rows >= MANY_TERMS
    alike = (a.shape, a.dtype, a.ulps) == (b.shape, b.dtype, b.ulps)
    return is_worth_it and alike and np.array_equal(a.array[:1], b.array[:1]) and np.array_equal(a.array, b.array)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if len(b.shape) == 2 and b.shape[1] > 1 and math.prod(b.shape) > MOST_AT_ONCE:  # only these columns are converted
        step = max(MOST_AT_ONCE // b.shape[0], 1)
        return joined([_matmul(a, b[:, start : start + step]) for start in range(0, b.shape[1], step)], -1)

    if len(b.shape) == 2 and math.prod(a.shape) > 2 * MOST_AT_ONCE > 4 * a.shape[-1] and not is_watched():
        return by_rows(lambda rows: _matmul(rows, b), a, 1, MOST_AT_ONCE)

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
