"""The standard operators that compute."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.special
from onnx import helper

from ..model.model import Array
from ..model.numbers import is_float
from .operation import Definitions, Operation, require
from .tensor import TRANSCENDENTAL_ULPS, Tensor, bilinear, erf, exp, precision, sigmoid, sqrt, tanh

SINE_ULPS = 8  # Direct3D asks far less of sin and cos than of other functions
WHOLE_IN_EVERY_TYPE = 256  # bfloat16 holds every integer up to this


def _exact_if_whole(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Nothing rounds in 1 − mask, and the least error there would be multiplied by the lowest float."""
    if a.is_exact and b.is_exact and np.array_equal(y.value, np.rint(y.value)):
        return y.like(y.value) if (np.abs(y.value) <= WHOLE_IN_EVERY_TYPE).all() else y
    return y


def _softplus(x: Tensor) -> Tensor:
    return x.apply(lambda v: np.logaddexp(v, 0), TRANSCENDENTAL_ULPS)


def _hard(x: Tensor) -> Tensor:
    return x.select(lambda v: np.clip(v, 0, 1))


def _extreme(choose: Callable[[Array, Array], Array], a: Tensor, b: Tensor) -> Tensor:
    value = choose(a.value, b.value)
    return a.like(value, a.spread(lambda v: choose(v, b.value), value) + b.spread(partial(choose, a.value), value))


def _clip(op: Operation, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    for bound, name, choose in (low, "min", np.maximum), (high, "max", np.minimum):
        if bound is not None or name in op.attributes:
            x = _extreme(choose, x, bound or x.like(op.get(name)))
    return x


def _dequantize(op: Operation, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    def aligned(array: Array) -> Array:
        if block := op.get("block_size", 0):
            return np.repeat(array, block, axis).take(range(x.shape[axis]), axis)
        return array.reshape(() if array.size == 1 else (-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape))))

    if op.get("output_dtype"):
        raise NotImplementedError
    axis = op.get("axis", 1)
    steps = x.value.astype(np.float64) - (0.0 if zero is None else aligned(zero.value.astype(np.float64)))
    return scale.like(steps, x.variance) * scale.moved(aligned)


def _pow(_: Operation, x: Tensor, exponent: Tensor) -> Tensor:
    if x.unit is None:
        return x.like(np.power(x.value.astype(np.float64), exponent.value).astype(x.dtype))
    y = x.apply(lambda v: np.power(v, exponent.value))
    # Devices compute 2^(exponent·log₂x), whose rounding the power magnifies.
    logarithm = np.log(np.where(y.value == 0, 1, np.abs(y.value)))
    own = np.square(y.value * logarithm * x.unit.accumulating)
    y.variance = y.variance + own + exponent.scaled(y.value * logarithm / np.where(exponent.value, exponent.value, 1))
    if (exponent.value < 0).any():
        y.variance = np.where((exponent.value < 0) & (x.clearance == 0), np.inf, y.variance)
    return y


def _comparison(test: Callable[[Array, Array], Array]) -> Callable[..., Tensor]:
    """Its variance is 1 where rounding may turn the answer."""

    def compare(_: Operation, a: Tensor, b: Tensor) -> Tensor:
        doubt: Any = 0.0
        if not (a.is_exact and b.is_exact):
            doubt = (np.abs(a.value - b.value.astype(np.float64)) <= 4 * (a.error + b.error)).astype(np.float64)
        return Tensor(test(a.value, b.value), np.dtype(bool), None, doubt)

    return compare


def _where(_: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    variance: Any = 0.0 if a.is_exact and b.is_exact else np.where(condition.value, a.variance, b.variance)
    if not condition.is_exact:
        variance = variance + np.where(condition.variance, np.square(a.value - b.value.astype(np.float64)), 0)
    return a.like(np.where(condition.value, a.value, b.value), variance)


def _cast(op: Operation, x: Tensor, like: Tensor | None = None) -> Tensor:
    to = like.dtype if like else helper.tensor_dtype_to_np_dtype(op.get("to", 0))
    if to == x.dtype:
        return x
    if "O" in (to.kind, x.dtype.kind) or (is_float(to) and to.itemsize < 2):
        raise NotImplementedError(f"Cast from {x.dtype} to {to}")

    def convert(array: Array) -> Array:
        return array.astype(to).astype(np.float64) if is_float(to) else array.astype(to)

    if not is_float(to):
        return Tensor(convert(x.value), to, None, x.spread(convert, convert(x.value)))
    if x.unit is None:
        return Tensor(convert(x.value), to, op.reading.unit(to), x.variance)
    y = Tensor(x.value, to, op.reading.unit(to), x.variance)
    source = x.dtype if x.narrowest is None else x.narrowest
    y.widened_from = frozenset(dtype for dtype in (*x.widened_from, source) if dtype.itemsize < to.itemsize)
    if precision(to).eps <= precision(source).eps and precision(to).largest >= precision(source).largest:
        y.narrowest, y.stored = source, x.stored
    elif x.stored is not None:
        return op.reading.constant(x.stored.astype(to))
    elif op.reading.rounds(x, to):
        y.value = convert(x.value)
        y.variance = x.spread(convert, y.value) + op.reading.cast_variance(y)
    return y


def _axes(op: Operation, x: Tensor, operand: Tensor | None) -> list[int]:
    axes: list[int] = op.integers("axes", operand)
    return axes or ([] if op.get("noop_with_empty_axes") else list(range(len(x.shape))))


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def run(op: Operation, x: Tensor, operand: Tensor | None = None) -> Tensor:
        axes = _axes(op, x, operand)
        y = function(x, axes)
        return y if op.get("keepdims", 1) else y.moved(lambda array: np.squeeze(array, tuple(axes)))

    return run


def softmax(x: Tensor, axes: list[int]) -> Tensor:
    """A masked score has a large error and no weight, so errors are weighted by the result."""
    assert x.unit
    shifted = x.value - x.value.max(tuple(axes), keepdims=True)
    value = scipy.special.softmax(x.value, tuple(axes))
    count = math.prod(x.shape[axis] for axis in axes)
    relative = x.variance + np.square(shifted * x.unit.eps) + x.unit.eps**2 * 4 + x.unit.accumulating**2 * count / 16
    weighted = np.where(value > 0, relative * value**2, 0)
    return x.rounded(value, weighted * (1 - value) ** 2 + value**2 * weighted.sum(tuple(axes), keepdims=True))


def _softmax(op: Operation, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return softmax(x, [op.get("axis", -1)] if op.opset >= 13 else list(range(op.get("axis", 1) % rank, rank)))


def _gemm(op: Operation, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if op.get("transBatchA") or op.get("transBatchB"):
        raise NotImplementedError("FusedMatMul with transposed batches")
    require(op.node.domain or len(a.shape) == len(b.shape) == 2, "it needs two matrices")
    a, b = (t.moved(lambda m: m.swapaxes(-1, -2)) if op.get(f"trans{n}") else t for t, n in ((a, "A"), (b, "B")))
    y = bilinear(np.matmul, a, b, a.shape[-1]) * op.number("alpha", 1.0, a)
    return y if c is None else y + c * op.number("beta", 1.0, a)


def _einsum(op: Operation, *operands: Tensor) -> Tensor:
    product = partial(np.einsum, op.get("equation", b"").decode(), optimize=True)
    if len(operands) > 2:
        raise NotImplementedError("Einsum of more than two operands")
    if len(operands) == 1:
        return operands[0].rounded(product(operands[0].value), product(operands[0].variances))
    return bilinear(product, operands[0], operands[1], max(operands[0].shape, default=1))


def _conv(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    kernel, groups = weight.shape[2:], op.get("group", 1)
    rank = len(kernel)
    strides, dilations = op.get("strides", [1] * rank), op.get("dilations", [1] * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads, mode = op.get("pads", [0] * 2 * rank), op.get("auto_pad", b"")
    if mode.startswith(b"SAME"):
        totals = [max(0, (-(-n // s) - 1) * s + k - n) for n, s, k in zip(x.shape[2:], strides, spans, strict=True)]
        fronts = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
        pads = [*fronts, *(total - front for total, front in zip(totals, fronts, strict=True))]
    require(x.shape[1] == weight.shape[1] * groups, f"weights {weight.shape} do not fit an input of shape {x.shape}")

    def product(image: Array, filters: Array) -> Array:
        padded = np.pad(image, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
        sizes = [(n - span) // stride + 1 for n, span, stride in zip(padded.shape[2:], spans, strides, strict=True)]
        total: Any = 0
        for tap in np.ndindex(*kernel):
            window = (slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, sizes, strides, strict=True))
            patch = padded[:, :, *window].reshape(len(image), groups, weight.shape[1], math.prod(sizes))
            total += np.ascontiguousarray(filters[:, :, *tap]).reshape(groups, -1, weight.shape[1]) @ patch
        return np.reshape(total, (len(image), len(filters), *sizes))

    y = bilinear(product, x, weight, math.prod(weight.shape[1:]))
    return y if bias is None else y + bias.moved(lambda array: array.reshape(-1, *[1] * rank))


def _batch_norm(op: Operation, x: Tensor, *weights: Tensor) -> Tensor:
    if len(op.node.output) > 1:
        raise NotImplementedError("BatchNormalization in training mode")
    shape = (-1, *[1] * (len(x.shape) - 2))
    gamma, beta, mean, variance = (x.like(w.value, w.variance).moved(lambda a: a.reshape(shape)) for w in weights)
    scale = gamma / sqrt(variance + op.number("epsilon", 1e-5, x))
    return x * scale + (beta - mean * scale)


DEFINITIONS: Definitions = {
    "Add": lambda _, a, b: _exact_if_whole(a + b, a, b),
    "Sub": lambda _, a, b: _exact_if_whole(a - b, a, b),
    "Mul": lambda _, a, b: _exact_if_whole(a * b, a, b),
    "Div": lambda _, a, b: a / b,
    "Sum": lambda _, *terms: reduce(Tensor.__add__, terms),
    "Neg": lambda _, x: x.like(-x.value, x.variance),
    "Abs": lambda _, x: x.like(np.abs(x.value), x.variance),
    "Reciprocal": lambda _, x: x.like(1.0) / x,
    "Sqrt": lambda _, x: sqrt(x),
    "Exp": lambda _, x: exp(x),
    "Erf": lambda _, x: erf(x),
    "Erfc": lambda _, x: x.apply(scipy.special.erfc, TRANSCENDENTAL_ULPS),  # no ONNX operator, but tf2onnx writes it
    "Tanh": lambda _, x: tanh(x),
    "Sigmoid": lambda _, x: sigmoid(x),
    "Log": lambda _, x: x.apply(np.log, TRANSCENDENTAL_ULPS),
    "Sin": lambda _, x: (x * 1.0).apply(np.sin, SINE_ULPS),
    "Cos": lambda _, x: (x * 1.0).apply(np.cos, SINE_ULPS),
    "Softplus": lambda _, x: _softplus(x),
    "Softsign": lambda _, x: x / (1 + x.select(np.abs)),
    "Mish": lambda _, x: x * tanh(_softplus(x)),
    "Elu": lambda op, x: x.apply(lambda v: np.where(v < 0, op.get("alpha", 1.0) * np.expm1(v), v), TRANSCENDENTAL_ULPS),
    "Relu": lambda _, x: x.select(lambda v: np.maximum(v, 0)),
    "LeakyRelu": lambda op, x: x.apply(lambda v: np.where(v < 0, v * op.get("alpha", float(np.float32(0.01))), v)),
    "HardSigmoid": lambda op, x: _hard(x * op.number("alpha", 0.2, x) + op.number("beta", 0.5, x)),
    "HardSwish": lambda _, x: x * _hard(x / 6 + 0.5),
    "Floor": lambda _, x: x.select(np.floor),
    "Ceil": lambda _, x: x.select(np.ceil),
    "Round": lambda _, x: x.select(np.rint),
    "Sign": lambda _, x: x.select(np.sign),
    "Max": lambda _, *tensors: reduce(partial(_extreme, np.maximum), tensors),
    "Min": lambda _, *tensors: reduce(partial(_extreme, np.minimum), tensors),
    "MatMul": lambda _, a, b: bilinear(np.matmul, a, b, a.shape[-1]),
    "GlobalAveragePool": lambda _, x: x.mean(range(2, len(x.shape))),
    "Equal": _comparison(np.equal),
    "Less": _comparison(np.less),
    "LessOrEqual": _comparison(np.less_equal),
    "Greater": _comparison(np.greater),
    "GreaterOrEqual": _comparison(np.greater_equal),
    "And": lambda _, a, b: a.like(a.value & b.value, a.variance + b.variance),
    "Or": lambda _, a, b: a.like(a.value | b.value, a.variance + b.variance),
    "Not": lambda _, x: x.like(~x.value, x.variance),
    "IsNaN": lambda _, x: Tensor(np.isnan(x.value), np.dtype(bool)),
    "ReduceMean": _reduction(Tensor.mean),
    "ReduceSum": _reduction(Tensor.sum),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).sum(axes)),
    "ReduceL2": _reduction(lambda x, axes: sqrt((x * x).sum(axes))),
    "ReduceMax": _reduction(lambda x, axes: x.moved(lambda array: array.max(tuple(axes), keepdims=True))),
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Pow": _pow,
    "Where": _where,
    "Cast": _cast,
    "CastLike": _cast,
    "Softmax": _softmax,
    "Gemm": _gemm,
    "com.microsoft::FusedMatMul": _gemm,
    "Einsum": _einsum,
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
}
