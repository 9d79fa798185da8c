"""The operators on quantized numbers. Each is its float operator, between a dequantization and a quantization."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from ...base.dtypes import is_float
from ...model.model import Array
from ..bounded_tensor import EXACT, Tensor, joined, precision
from ..kinds import Saturation, Staircase, declare, is_watched, smooth
from ..operation import Definition, Definitions, Operation, filled, require
from ..ops import arithmetic
from ..ops.casts import rounded_to
from ..ops.movement import looks_up
from ..ops.reductions import softmax, softmax_axes
from .attention import projected_attention
from .conv_pool import average_pool, channels_last, conv, global_average_pool
from .linear import gemm
from .products import MOST_AT_ONCE, matmul
from .recurrent import lstm

FLOAT, INT32, UINT8 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.uint8)


def _aligned(parameter: Tensor, x: Tensor, axis: int | None, block: int = 0) -> Tensor:
    """A scale or zero point, ready to broadcast: one for the tensor, for each index of `axis`, or for each block."""
    if block and axis is not None:
        return parameter.moved(lambda array: np.repeat(array, block, axis).take(range(x.shape[axis]), axis))
    if parameter.value.size == 1:
        return parameter.reshaped()
    if len(parameter.shape) > 1 or axis is None:
        return parameter
    require(parameter.shape[0] == x.shape[axis], f"{parameter.shape[0]} scales do not fit axis {axis} of {x.shape}")
    return parameter.reshaped(-1, *[1] * (len(x.shape) - 1 - axis % len(x.shape)))


def _steps(op: Operation, x: Tensor, zero: Tensor | None, axis: int | None = None, block: int = 0) -> Tensor:
    variance = x.variance + (op.mode.quantization_variance(x.dtype.kind == "V") if x.foldable else 0.0)
    steps = Tensor(x.value.astype(np.float64), FLOAT, EXACT, variance)
    if zero is not None:
        steps = steps - _aligned(steps.like(zero.value.astype(np.float64), zero.variance), x, axis, block)
    return steps


def dequantized(
    op: Operation, x: Tensor, scale: Tensor, zero: Tensor | None, axis: int | None = None, block: int = 0
) -> Tensor:
    steps = _steps(op, x, zero, axis, block)
    return scale.like(steps.value, steps.variance) * _aligned(scale, x, axis, block)


def quantized(op: Operation, steps: Tensor, zero: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    """Its variance is one step where rounding may tip the result."""
    shift = 0.0 if zero is None else zero.value.astype(np.float64)

    def convert(array: Array) -> Array:
        if is_float(dtype):
            return rounded_to(array + shift, dtype, op.get("saturate", 1))
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return np.asarray(np.clip(np.rint(array) + shift, int(limits.min), int(limits.max)))

    if not is_float(dtype):
        declare(Staircase(steps, 0.5))
    value = convert(steps.value)
    variance = steps.like(steps.value, steps.variance * 4**2).spread(convert, value)
    variance = variance + op.mode.loss_variance(value - shift, steps) + (0.0 if zero is None else zero.variance)
    if is_float(dtype):
        return Tensor(value, dtype, op.mode.unit(dtype), variance)
    return Tensor(value.astype(np.int64).astype(dtype), dtype, None, variance)


def _saturates(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: np.dtype[Any]) -> None:
    if is_watched() and not is_float(dtype):
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        shift = zero.value.astype(np.float64) if zero else np.zeros(())
        declare(Saturation(x, scale.value, int(limits.min) - shift, int(limits.max) - shift))


def _requantized(op: Operation, y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    _saturates(y, scale, zero, (zero or like).dtype)
    return quantized(op, y / y.like(scale.value.reshape(()), scale.variance), zero, (zero or like).dtype)


def _quantize(op: Operation, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    layout = x, op.get("axis", 1), op.get("block_size", 0)
    dtype = zero.dtype if zero else helper.tensor_dtype_to_np_dtype(op.get("output_dtype") or 2)
    steps = scale.like(x.value.astype(np.float64), x.variance) / _aligned(scale, *layout)
    if (division := op.get("precision")) and (narrow := helper.tensor_dtype_to_np_dtype(division)).itemsize < 4:
        top, bottom = (rounded_to(each.value, narrow) for each in (x, _aligned(scale, *layout)))
        steps = steps.like(rounded_to(top / bottom, narrow), steps.variance)
    zero = zero and _aligned(zero, *layout)
    _saturates(x, _aligned(scale, *layout), zero, dtype)
    return quantized(op, steps, zero, dtype)


def _dequantize(op: Operation, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if op.get("output_dtype"):
        dtype = helper.tensor_dtype_to_np_dtype(op.attributes["output_dtype"])
        scale = Tensor(scale.value, dtype, op.mode.unit(dtype), scale.variance)
    return dequantized(op, x, scale, zero, op.get("axis", 1), op.get("block_size", 0))


def _dynamic(op: Operation, x: Tensor) -> list[Tensor]:
    # These hide no element, since each goes into the result by itself too.
    low, high = (x.select(partial(end, initial=0), smooth) for end in (np.min, np.max))
    scale = (high - low) / 255 if high.value > low.value else x.like(1.0)
    zero = quantized(op, low * -1.0 / scale, None, UINT8)
    # Another zero point shifts every value alike, and is subtracted again.
    return [quantized(op, x / scale, zero.like(zero.value), UINT8), scale, zero.like(zero.value)]


def _counted(y: Tensor) -> Tensor:
    return Tensor(y.value.astype(np.int64).astype(INT32), INT32, None, y.variance)


def _matmul_integer(op: Operation, a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    return _counted(matmul(_steps(op, a, a_zero, -2), _steps(op, b, b_zero)))


def _conv_integer(op: Operation, x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None) -> Tensor:
    return _counted(conv(op, _steps(op, x, x_zero), _steps(op, w, w_zero, 0)))


def _matmul_to_float(op: Operation, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *optional: Any) -> Tensor:
    a_zero, b_zero, bias = filled(optional, 3)
    if b_scale.value.size == 1 < a_scale.value.size:  # the kernel takes them in either order
        a_scale, b_scale = b_scale, a_scale
    y = matmul(dequantized(op, a, a_scale, a_zero, -2), dequantized(op, b, b_scale, b_zero))
    return y if bias is None else y + bias


def _dynamic_matmul(op: Operation, x: Tensor, b: Tensor, b_scale: Tensor, *optional: Any) -> Tensor:
    a, a_scale, a_zero = _dynamic(op, x)
    return _matmul_to_float(op, a, b, a_scale, b_scale, a_zero, *optional)


def _linear_matmul(op: Operation, *operands: Any) -> Tensor:
    y = matmul(dequantized(op, *operands[:3], axis=-2), dequantized(op, *operands[3:6]))  # type: ignore[misc]
    return _requantized(op, y, operands[6], operands[7], operands[0])


def _linear_conv(op: Operation, *operands: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = filled(operands, 9)
    weights, offset = dequantized(op, w, w_scale, w_zero, 0), bias and dequantized(op, bias, x_scale * w_scale, None, 0)
    y = _in_layout(lambda _, image: conv(op, image, weights, offset))(op, dequantized(op, x, x_scale, x_zero))
    return _requantized(op, y, y_scale, y_zero, x)


def _gemm(op: Operation, *operands: Any) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = filled(operands, 9)
    if bool(y_scale) != bool(y_zero):
        raise NotImplementedError("QGemm with only a scale, or only a zero point, for its result")
    offset = c and dequantized(op, c, a_scale * b_scale, None)
    factors = dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero, 0 if op.get("transB") else 1)
    y = gemm(op.having(beta=op.get("alpha", 1.0)), *factors, offset)
    return y if y_scale is None else _requantized(op, y, y_scale, y_zero, a)


def _attention(op: Operation, x: Tensor, weights: Tensor, bias: Tensor, *operands: Any) -> list[Tensor]:
    x_scale, w_scale, mask, x_zero, w_zero, past = filled(operands, 6)
    qkv = _matmul_to_float(op, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    return projected_attention(op, qkv, mask, past, None)


def _in_layout(function: Definition) -> Definition:
    return lambda op, x: (
        channels_last(lambda image: function(op, image), x) if op.get("channels_last") else function(op, x)
    )


def _linear(function: Definition, arity: int = 1) -> Definition:
    """Each operand comes with its scale and zero point, and those of the result come last."""

    def run(op: Operation, *operands: Any) -> Tensor:
        reals = [dequantized(op, *operands[start : start + 3]) for start in range(0, 3 * arity, 3)]
        scale, zero = filled(operands[3 * arity :], 2)
        return _requantized(op, function(op, *reals), scale, zero, operands[0])

    return run


def _concat(op: Operation, scale: Tensor, zero: Tensor, *operands: Any) -> Tensor:
    reals = [dequantized(op, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return _requantized(op, joined(reals, op.attributes["axis"]), scale, zero, zero)


def _where(op: Operation, condition: Tensor, *operands: Any) -> Any:
    return _linear(lambda _, a, b: arithmetic.DEFINITIONS["Where"](op, condition, a, b), 2)(op, *operands)


def _softmax(op: Operation, x: Tensor) -> Tensor:
    return softmax(x, softmax_axes(len(x.shape), op.get("axis", -1), op.attributes["opset"]))


def _fields(packed: Array, bits: int) -> Array:
    """The numbers in each byte of the last axis, the lowest bits first."""
    count = 8 // bits
    fields = np.empty((*packed.shape[:-1], packed.shape[-1] * count), np.uint8)
    for place in range(count):
        fields[..., place::count] = packed >> (place * bits) & (2**bits - 1)
    return fields


def unpacked_weights(
    op: Operation,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bits: int,
    depth: int,
    block: int,
    groups: Any = None,
) -> Tensor:
    """As [column, depth]. `groups` names the block of each weight of a column, where they do not follow in order."""
    columns = packed.shape[0]
    scales, numbers = scales.reshaped(columns, -1), _fields(packed.value.reshape(columns, -1), bits)[:, :depth]
    middles = np.full(scales.shape, 2 ** (bits - 1)) if zeros is None else zeros.value.reshape(columns, -1)
    middles = _fields(middles, bits) if middles.dtype == UINT8 else middles

    def spread(array: Array) -> Array:
        return np.repeat(array, block, 1)[:, :depth] if groups is None else array[:, groups[:depth]]

    value = spread(middles.astype(np.float64))
    np.subtract(numbers, value, value)
    value *= spread(scales.value)
    steps = op.mode.quantization_variance(may_be_calibrated=True)
    variance = spread(steps * np.square(scales.value)) if steps else 0.0
    if not scales.is_exact and not steps:
        variance = np.square(value) * spread(np.nan_to_num(scales.variances / np.square(scales.value)))
    # In float32 a product is charged more than its rounding adds.
    return scales.rounded(value, variance) if scales.dtype.itemsize < 4 else scales.like(value, variance)


def narrowed_input(op: Operation, a: Tensor, block: int, level: int) -> Tensor:
    """At an accuracy `level` above 1 a kernel may narrow its input: to float16, bfloat16, or 8 bits in each block."""
    if level < 2 or not a.value.size:
        return a
    if level < 4:
        dtype = np.dtype(np.float16 if level == 2 else ml_dtypes.bfloat16)
        value, step = rounded_to(a.value, dtype), np.abs(a.value) * precision(dtype).eps
    else:
        largest = np.maximum.reduceat(np.abs(a.value), np.arange(0, a.shape[-1], block), -1)
        step = np.repeat(largest, block, -1)[..., : a.shape[-1]] / 127
        value = np.rint(a.value / np.where(step, step, 1)) * step
    return _approximated(op, a, value, step)


def _approximated(op: Operation, a: Tensor, value: Array, step: Any) -> Tensor:
    """For what a kernel rounds on the inside, to about this `value`. No graph says just how."""
    if op.mode.approximates:
        return a.like(value, a.variance)
    return a.like(a.value, a.variance + np.square(step / 2)) if op.mode.approximation_weight else a


def _dynamic_lstm(op: Operation, x: Tensor, w: Tensor, r: Tensor, *operands: Any) -> list[Tensor]:
    """Its weights are transposed, with a scale for each direction, or for each column of each."""

    def real(steps: Tensor, *parameters: Tensor) -> Tensor:
        scale, zero = (each.reshaped(steps.shape[0], 1, -1) for each in parameters)
        return dequantized(op, steps, scale, zero).transposed(0, 2, 1)

    def in_bytes(a: Tensor) -> Tensor:
        step = (a.value.max(initial=0) - a.value.min(initial=0)) / 255
        return _approximated(op, a, np.rint(a.value / (step or 1)) * step, step)

    return lstm(op, x, real(w, *operands[5:7]), real(r, *operands[7:]), *operands[:5], read=in_bytes)


def _matmul_n_bits(op: Operation, a: Tensor, packed: Tensor, scales: Tensor, *optional: Any) -> Tensor:
    zeros, groups, bias = filled(optional, 3)
    depth, columns, bits, block = op.attributes["K"], op.attributes["N"], op.get("bits", 4), op.attributes["block_size"]
    level = op.get("accuracy_level", 0)
    if op.get("weight_prepacked") or 8 % bits:
        raise NotImplementedError("MatMulNBits with prepacked weights")
    if not packed.value.size:  # the projection is omitted
        require(a.shape[-1] == depth, f"its input {a.shape} does not have {depth} channels")
        y = a.like(np.zeros((*a.shape[:-1], columns)))
        return y if bias is None else y + bias
    a, (packed, scales, zeros) = (
        narrowed_input(op, a, block, level),
        (x and x.reshaped(columns, -1) for x in (packed, scales, zeros)),
    )
    parts = (slice(start, start + MOST_AT_ONCE // depth + 1) for start in range(0, columns, MOST_AT_ONCE // depth + 1))
    layout = bits, depth, block, groups and groups.value
    weights = (unpacked_weights(op, packed[part], scales[part], zeros and zeros[part], *layout) for part in parts)
    y = joined([matmul(a, each.transposed(1, 0)) for each in weights], -1)
    return y if bias is None else y + bias


def _gather_blocks(op: Operation, data: Tensor, index: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    """Only the rows that are looked up are unpacked. An index beyond the table gives zeros."""
    rank, bits, block = len(data.shape), op.get("bits", 4), op.get("block_size", 128)
    axis, along = op.get("gather_axis", 0) % rank, op.get("quantize_axis", 1) % rank
    if axis == along or is_float(data.dtype) or any(scales.shape[n] != data.shape[n] for n in {axis} - {rank - 1}):
        raise NotImplementedError("blocks along the axis that is looked up, or of floats")
    looks_up(data, index, axis)
    looks_up(scales, index, axis)
    is_inside = ((-data.shape[axis] <= index.value) & (index.value < data.shape[axis])).ravel()
    rows = (slice(None),) * axis + (index.value.ravel() * is_inside,)
    numbers, scales, zeros = data.value[rows], scales[rows], zeros and zeros[rows]
    if data.dtype == UINT8:
        middle = data.like(np.full(scales.shape, 2 ** (bits - 1)))
        numbers, zeros = _fields(numbers, bits), zeros.moved(lambda array: _fields(array, bits)) if zeros else middle
    y = dequantized(op, op.mode.constant(numbers), scales, zeros, along, block)
    y = y.moved(lambda array: np.where(is_inside.reshape(-1, *[1] * (rank - axis - 1)), array, 0))
    return y.reshaped(*y.shape[:axis], *index.shape, *y.shape[axis + 1 :])


_CONTRIB: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "MatMulIntegerToFloat": _matmul_to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "MatMulNBits": _matmul_n_bits,
    "GatherBlockQuantized": _gather_blocks,
    "QAttention": _attention,
    "QGemm": _gemm,
    "QLinearConv": _linear_conv,
    "QLinearAdd": _linear(arithmetic.DEFINITIONS["Add"], 2),
    "QLinearMul": _linear(arithmetic.DEFINITIONS["Mul"], 2),
    "QLinearSigmoid": _linear(arithmetic.DEFINITIONS["Sigmoid"]),
    "QLinearLeakyRelu": _linear(arithmetic.DEFINITIONS["LeakyRelu"]),
    "QLinearSoftmax": _linear(_softmax),
    "QLinearAveragePool": _linear(_in_layout(average_pool)),
    "QLinearGlobalAveragePool": _linear(_in_layout(global_average_pool)),
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
}
DEFINITIONS: Definitions = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic,
    "MatMulInteger": _matmul_integer,
    "ConvInteger": _conv_integer,
    "QLinearMatMul": _linear_matmul,
    "QLinearConv": _linear_conv,
    **{f"com.microsoft::{name}": definition for name, definition in _CONTRIB.items()},
}
