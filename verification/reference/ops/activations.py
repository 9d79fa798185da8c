"""Functions of each element, with their bounds."""

import math

import numpy as np
import scipy  # it loads `special` on first use, which many of our processes are thereby spared

from ...model.model import Array
from ..bounded_tensor import Tensor, by_rows, precision
from ..kinds import Curve, Decision, Overflow, saturates, smooth

TRANSCENDENTAL_ULPS = 2
# Beyond these arguments, a curve is within about 10⁻⁵ of its limit.
FLAT_ERF, FLAT_TANH, FLAT_EXP = 3.0, 6.0, -12.0


def may_swap(a: Array, b: Array, error: Array) -> Array:
    """Whether rounding may change their order."""
    return np.asarray((np.abs(a - b.astype(np.float64)) < 4 * error) | np.isinf(error))


def sqrt(x: Tensor) -> Tensor:
    return x.apply(np.sqrt, smooth)


def erf(x: Tensor) -> Tensor:
    return by_rows(lambda piece: piece.apply(scipy.special.erf, saturates(-FLAT_ERF, FLAT_ERF), TRANSCENDENTAL_ULPS), x)


def tanh(x: Tensor) -> Tensor:
    return by_rows(lambda piece: piece.apply(np.tanh, saturates(-FLAT_TANH, FLAT_TANH), TRANSCENDENTAL_ULPS), x)


def sigmoid(x: Tensor) -> Tensor:
    return by_rows(
        lambda piece: piece.apply(scipy.special.expit, saturates(FLAT_EXP, -FLAT_EXP), TRANSCENDENTAL_ULPS), x
    )


def exp(x: Tensor) -> Tensor:
    """Devices compute 2^(x·log₂e), which rounds the exponent."""

    def kind(_: Tensor) -> list[Decision]:
        return [Curve(x, FLAT_EXP, np.inf), Overflow(x, math.log(precision(x.dtype).largest))]

    return (x * 1.0).apply(np.exp, kind)
