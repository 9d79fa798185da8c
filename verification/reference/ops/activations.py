"""Functions of each element, with their bounds."""

import math
from collections.abc import Callable

import numpy as np
import scipy  # it loads `special` on first use, which many of our processes are thereby spared

from ...model.model import Array
from ..bounded_tensor import PIECE, Tensor, precision, tensors_in_pieces
from ..kinds import Curve, Decision, Overflow, is_watched, saturates, smooth

TRANSCENDENTAL_ULPS = 2
# Beyond these arguments, a curve is within about 10⁻⁵ of its limit.
FLAT_ERF, FLAT_TANH, FLAT_EXP = 3.0, 6.0, -12.0


def piecewise(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The same as a function of each element, with less memory and time."""
    if x.value.size <= 2 * PIECE or is_watched():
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
    return x.apply(np.sqrt, smooth)


def erf(x: Tensor) -> Tensor:
    return piecewise(
        lambda piece: piece.apply(scipy.special.erf, saturates(-FLAT_ERF, FLAT_ERF), TRANSCENDENTAL_ULPS), x
    )


def tanh(x: Tensor) -> Tensor:
    return piecewise(lambda piece: piece.apply(np.tanh, saturates(-FLAT_TANH, FLAT_TANH), TRANSCENDENTAL_ULPS), x)


def sigmoid(x: Tensor) -> Tensor:
    return piecewise(
        lambda piece: piece.apply(scipy.special.expit, saturates(FLAT_EXP, -FLAT_EXP), TRANSCENDENTAL_ULPS), x
    )


def exp(x: Tensor) -> Tensor:
    """Devices compute 2^(x·log₂e), which rounds the exponent."""

    def kind(_: Tensor) -> list[Decision]:
        return [Curve(x, FLAT_EXP, np.inf), Overflow(x, math.log(precision(x.dtype).largest))]

    return (x * 1.0).apply(np.exp, kind)
