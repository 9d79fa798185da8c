"""Functions of each element, with their bounds."""

from collections.abc import Callable

import numpy as np
import scipy  # it loads `special` on first use, which many of our processes are thereby spared

from ...model.model import Array
from ..bounded_tensor import PIECE, Tensor, tensors_in_pieces

TRANSCENDENTAL_ULPS = 2


def piecewise(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The same as a function of each element, with less memory and time."""
    if x.value.size <= 2 * PIECE:
        return function(x)
    value, variance = np.empty(x.value.size), None
    for start, (piece,) in tensors_in_pieces(x):
        y = function(piece)
        value[start : start + PIECE] = y.value
        if not y.is_exact:
            variance = np.zeros(x.value.size) if variance is None else variance
            variance[start : start + PIECE] = y.variance
    return y.like(value.reshape(x.shape), 0.0 if variance is None else variance.reshape(x.shape))


def may_swap(a: Array, b: Array, error: Array) -> Array:
    """Whether rounding may change their order."""
    return np.asarray((np.abs(a - b.astype(np.float64)) < 4 * error) | np.isinf(error))


def sqrt(x: Tensor) -> Tensor:
    return x.apply(np.sqrt)


def erf(x: Tensor) -> Tensor:
    return piecewise(lambda piece: piece.apply(scipy.special.erf, TRANSCENDENTAL_ULPS), x)


def tanh(x: Tensor) -> Tensor:
    return piecewise(lambda piece: piece.apply(np.tanh, TRANSCENDENTAL_ULPS), x)


def sigmoid(x: Tensor) -> Tensor:
    return piecewise(lambda piece: piece.apply(scipy.special.expit, TRANSCENDENTAL_ULPS), x)


def exp(x: Tensor) -> Tensor:
    """Devices compute 2^(x·log₂e), which rounds the exponent."""
    return (x * 1.0).apply(np.exp)
