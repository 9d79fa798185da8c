"""The standard operators that compute each element by itself."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy

from ...model.model import Array
from ..bounded_tensor import EXACT, Tensor, precision
from ..kinds import (
    Band,
    Curve,
    Decision,
    Equality,
    Logic,
    Overflow,
    Ranking,
    Staircase,
    Threshold,
    along,
    declare,
    from_zero,
    is_watched,
    jump,
    kinks,
    saturates,
    smooth,
    steps,
)
from ..operation import Definitions, Operation, require
from ..weights import LARGE, off_by
from .activations import FLAT_ERF, FLAT_EXP, TRANSCENDENTAL_ULPS, erf, exp, may_swap, sigmoid, tanh
from .casts import rounded_to, to_integer

SINE_ULPS = 8  # Direct3D asks far less of sin and cos than of other functions
SELU = 1.6732632, 1.050701  # its alpha and gamma
ROUNDED_DIGITS = 0.75  # an offset that pushes out this share of a type's digits is there to round
SHORT_BITS = 16  # a number that needs no more was not rounded
WHOLE_IN_EVERY_TYPE = 256  # bfloat16 holds every integer up to this


def _exact_if_whole(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Nothing rounds in 1 − mask, and the least error there would be multiplied by the lowest float."""
    if a.is_exact and b.is_exact and not y.is_exact and not np.count_nonzero(y.value != np.rint(y.value)):
        return y.like(y.value) if (np.abs(y.value) <= WHOLE_IN_EVERY_TYPE).all() else y
    return y


def _shifted(a: Tensor, b: Tensor, sign: int) -> Tensor:
    """a ± b. Adding a large constant and taking it away again is a way to round, so it rounds here, like a Cast."""
    x, constant, offset = (b, a, 1) if sign > 0 and _is_offset(a) and not _is_offset(b) else (a, b, sign)
    offset *= constant.value.flat[np.abs(constant.value).argmax()] if x.unit and _is_offset(constant) else 0
    narrow = [
        dtype
        for dtype in (x.dtype, *x.widened_from)
        if offset and abs(offset) >= precision(dtype).eps ** -ROUNDED_DIGITS
    ]
    if narrow and x.offset == -offset:
        convert = partial(rounded_to, to=narrow[0])
        x = x.like(value := convert(x.value), x.spread(convert, value) + x.rounded(value, 0.0).variance)
        return x + constant if sign > 0 else x - constant
    y = _exact_if_whole(a + b if sign > 0 else a - b, a, b)
    y.offset = offset
    return y


def _is_offset(x: Tensor) -> bool:
    """Each channel may have its own, and the largest then stands for all."""
    return x.stored is not None and 0 < x.stored.size < LARGE


def _softplus(x: Tensor) -> Tensor:
    return x.apply(lambda v: np.logaddexp(v, 0), saturates(FLAT_EXP), TRANSCENDENTAL_ULPS)


def _hard(x: Tensor, slope: Tensor, shift: Tensor) -> Tensor:
    """Its kinks are declared on `x` itself, whose interval may rule them out."""
    ends = [float((end - shift.value) / (slope.value or 1)) for end in (0, 1)]
    return (x * slope + shift).select(lambda v: np.clip(v, 0, 1), lambda _: kinks(*ends)(x))


def _elu(op: Operation, x: Tensor, default: float = 1.0) -> Tensor:
    alpha = float(np.float32(op.get("alpha", default)))
    return x.apply(
        lambda v: np.where(v < 0, alpha * np.expm1(v), v), kinks(0), TRANSCENDENTAL_ULPS * max(abs(alpha), 1)
    )


def _thresholded(op: Operation, x: Tensor) -> Tensor:
    alpha = op.get("alpha", 1.0)
    return x.select(lambda v: np.where(v > alpha, v, 0), jump(alpha))


def _leaky(x: Tensor, slope: Tensor) -> Tensor:
    y = x.apply(lambda v: np.where(v < 0, v * slope.value, v), kinks(0))
    return y.like(y.value, y.variance + slope.scaled(np.minimum(x.value, 0)))


def _extreme(choose: Callable[[Array, Array], Array], a: Tensor, b: Tensor) -> Tensor:
    value = choose(a.value, b.value)
    return a.like(value, a.spread(lambda v: choose(v, b.value), value) + b.spread(partial(choose, a.value), value))


def _extreme_of(sign: int, _: Operation, *tensors: Tensor) -> Tensor:
    distinct = list({id(x): x for x in tensors}.values())
    if len(distinct) == 2:
        declare(Threshold(distinct[0], distinct[1]))
    elif is_watched():
        stacked = np.stack(np.broadcast_arrays(*(x.value for x in distinct)), -1)
        if (other := declare(Ranking(tensors[0].like(stacked), along([-1]), sign))) is not None:
            return tensors[0].like(other.reshape(stacked.shape[:-1]).astype(stacked.dtype))
    return reduce(partial(_extreme, np.maximum if sign > 0 else np.minimum), tensors)


def _abs(_: Operation, x: Tensor) -> Tensor:
    declare(Threshold(x, 0))
    return x.like(np.abs(x.value), x.variance)


def _logic(join: Callable[..., Array], function: Callable[..., Array]) -> Callable[..., Tensor]:
    def run(_: Operation, *parts: Tensor) -> Tensor:
        answer = parts[0].like(function(*(x.value for x in parts)), sum(x.variance for x in parts))
        declare(Logic(parts, join, answer))
        return answer

    return run


def _clip(op: Operation, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A bound that is left out is the end of the type's range, which only an infinity exceeds."""
    given, ends = x, (low or op.get("min"), high or op.get("max"))
    if None not in ends:
        declare(Band(x, *ends))
    for bound, name, choose, sign in (low, "min", np.maximum, -1), (high, "max", np.minimum, 1):
        if bound is not None or name in op.attributes:
            declare(Threshold(given, bound or op.get(name)))
            x = _extreme(choose, x, bound or op.number(name, 0, x))
        elif x.unit:
            x = x.like(np.where(x.value == sign * np.inf, sign * precision(x.dtype).largest, x.value), x.variance)
    return x


def _integer_power(x: Tensor, exponent: Array) -> Tensor:
    """A whole one that the type holds has all its digits, also those beyond float64's."""
    y = to_integer(Tensor(np.power(x.value.astype(np.float64), exponent), np.dtype(float), EXACT), x.dtype)
    is_whole = (exponent >= 0) & (exponent < 64) & (exponent % 1 == 0) & np.isfinite(y.variances)
    exact = np.power(x.value, np.where(is_whole, exponent, 0).astype(x.dtype))
    return y.like(np.where(is_whole, exact, y.value), y.variance)


def _pow(_: Operation, x: Tensor, exponent: Tensor) -> Tensor:
    if x.unit is None:
        return _integer_power(x, exponent.value)
    if is_watched() and exponent.value.size > 1:  # a power of a decay leaves its type, one way or the other
        logarithm = np.abs(exponent.value * np.log(np.abs(np.where(x.value, x.value, 1))))
        declare(Overflow(x.like(logarithm), np.log(precision(x.dtype).largest)))
    if is_watched() and x.fixed and not exponent.fixed:  # it is an exponential
        declare(Curve(x.like(exponent.value * np.log(np.abs(x.value))), FLAT_EXP, np.inf))
    whole = exponent.value.item() if exponent.shape == () and exponent.value in (2, 3) else 0  # many times faster
    y = x.apply(lambda v: (v * v if whole == 2 else v * v * v) if whole else np.power(v, exponent.value), smooth)
    if x.unit is EXACT and exponent.is_exact:
        return y
    # Devices compute 2^(exponent·log₂x), whose rounding the power magnifies.
    logarithm = np.log(np.where(y.value == 0, 1, np.abs(y.value)))
    own = np.square(y.value * logarithm * x.unit.accumulating)
    y.variance = y.variance + own + exponent.scaled(y.value * logarithm / np.where(exponent.value, exponent.value, 1))
    if (exponent.value < 0).any():
        y.variance = np.where((exponent.value < 0) & (x.min_abs == 0), np.inf, y.variance)
    return y


def _remainder(op: Operation, x: Tensor, divisor: Tensor) -> Tensor:
    """Of exact integers. `onnx.reference` has the rest."""
    if x.dtype.kind not in "iu" or x.dtype != divisor.dtype or not (x.is_exact and divisor.is_exact):
        raise NotImplementedError
    require(divisor.value.all(), "it divides by 0")
    if is_watched():
        declare(Staircase(x.like(x.value / divisor.value)))
    return x.like((np.fmod if op.get("fmod") else np.mod)(x.value, divisor.value))


def _as_threshold(op: Operation, x: Tensor) -> Tensor:
    """A stored one means what it says, unless it was rounded to a narrow type, or is new and fills all its digits."""
    if not x.unit or x.stored is None or x.dtype.itemsize <= 2:
        return x
    value = x.stored.astype(np.float64)
    if not (ulps := op.mode.threshold_ulps(x.stored)):
        return x.like(value)
    is_short = (np.frexp(value)[0] * 2**SHORT_BITS % 1 == 0) | (value % 1 == 0)
    return x.like(value, np.where(is_short, 0, off_by(ulps, x.stored)))


def _comparison(
    test: Callable[[Array, Array], Array], kind: Callable[[Tensor, Tensor, Tensor], Decision]
) -> Callable[..., Tensor]:
    """Its variance is 1 where rounding may turn the answer."""

    def compare(op: Operation, left: Tensor, right: Tensor) -> Tensor:
        doubt: Any = 0.0
        a, b = _as_threshold(op, left), _as_threshold(op, right)
        if not (a.is_exact and b.is_exact):
            doubt = may_swap(a.value, b.value, a.error + b.error).astype(np.float64)
        answer = Tensor(test(a.value, b.value), np.dtype(bool), None, doubt)
        if left.dtype.kind != "O":
            declare(kind(left, right, answer))
        return answer

    return compare


def _where(_: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    variance: Any = 0.0 if a.is_exact and b.is_exact else np.where(condition.value, a.variance, b.variance)
    if not condition.is_exact:
        variance = variance + np.where(condition.variance, np.square(a.value - b.value.astype(np.float64)), 0)
    return a.like(np.where(condition.value, a.value, b.value), variance)


def _is_inf(op: Operation, x: Tensor) -> Tensor:
    signs = np.where(x.value > 0, op.get("detect_positive", 1), op.get("detect_negative", 1))
    held = precision(x.dtype)  # it also finds what float64 holds, and the tensor's own type does not
    return Tensor((np.abs(x.value) / (1 + held.eps / 4) > held.largest) & (signs != 0), np.dtype(bool))


DEFINITIONS: Definitions = {
    "Add": lambda _, a, b: _shifted(a, b, 1),
    "Sub": lambda _, a, b: _shifted(a, b, -1),
    "Mul": lambda _, a, b: _exact_if_whole(a * b, a, b),
    "Div": lambda _, a, b: a / b,
    "Mod": _remainder,
    "Mean": lambda _, *terms: reduce(Tensor.__add__, terms) / len(terms),
    "Sum": lambda _, *terms: reduce(Tensor.__add__, terms),
    "Neg": lambda _, x: x.like(-x.value, x.variance),
    "Abs": _abs,
    "Reciprocal": lambda _, x: x.like(1.0) / x,
    "Sqrt": lambda _, x: x.apply(np.sqrt, from_zero),
    "Exp": lambda _, x: exp(x),
    "Erf": lambda _, x: erf(x),
    # This is no ONNX operator, but tf2onnx writes it.
    "Erfc": lambda _, x: x.apply(scipy.special.erfc, saturates(-FLAT_ERF, FLAT_ERF), TRANSCENDENTAL_ULPS),
    "Tanh": lambda _, x: tanh(x),
    "Sigmoid": lambda _, x: sigmoid(x),
    "Log": lambda _, x: x.apply(np.log, from_zero, TRANSCENDENTAL_ULPS),
    "Sin": lambda _, x: (x * 1.0).apply(np.sin, smooth, SINE_ULPS),
    "Cos": lambda _, x: (x * 1.0).apply(np.cos, smooth, SINE_ULPS),
    "Softplus": lambda _, x: _softplus(x),
    "Softsign": lambda _, x: x / (1 + x.select(np.abs, kinks(0))),
    "Mish": lambda _, x: x * tanh(_softplus(x)),
    "Elu": _elu,
    "Selu": lambda op, x: _elu(op, x, SELU[0]) * op.number("gamma", SELU[1], x),
    "ThresholdedRelu": _thresholded,
    "Relu": lambda _, x: x.select(lambda v: np.maximum(v, 0), kinks(0)),
    "LeakyRelu": lambda op, x: _leaky(x, op.number("alpha", 0.01, x)),
    "PRelu": lambda _, x, slope: _leaky(x, slope),
    "HardSigmoid": lambda op, x: _hard(x, op.number("alpha", 0.2, x), op.number("beta", 0.5, x)),
    "HardSwish": lambda _, x: x * _hard(x, x.like(1 / 6), x.like(0.5)),
    "Floor": lambda _, x: x.select(np.floor, steps()),
    "Ceil": lambda _, x: x.select(np.ceil, steps()),
    "Round": lambda _, x: x.select(np.rint, steps(0.5)),
    "Sign": lambda _, x: x.select(np.sign, jump(0)),
    "Max": partial(_extreme_of, 1),
    "Min": partial(_extreme_of, -1),
    "Equal": _comparison(np.equal, Equality),
    "Less": _comparison(np.less, lambda a, b, y: Threshold(b, a, "below", y)),
    "LessOrEqual": _comparison(np.less_equal, lambda a, b, y: Threshold(b, a, "above", y)),
    "Greater": _comparison(np.greater, lambda a, b, y: Threshold(a, b, "below", y)),
    "GreaterOrEqual": _comparison(np.greater_equal, lambda a, b, y: Threshold(a, b, "above", y)),
    "And": _logic(np.minimum, np.logical_and),
    "Or": _logic(np.maximum, np.logical_or),
    "Not": _logic(np.negative, np.logical_not),
    "IsNaN": lambda _, x: Tensor(np.isnan(x.value), np.dtype(bool)),
    "IsInf": _is_inf,
    "Clip": _clip,
    "Pow": _pow,
    "Where": _where,
}
