"""The formulas of the operators on quantized numbers."""

import numpy as np
from onnx import TensorProto, helper

from .formulas import in_float32, plus
from .spelling import spelling
from .terms import Call, Term

BYTES = TensorProto.INT8, TensorProto.UINT8


def _along_axis(c: Call, x: Term, scale: Term, zero: Term | None) -> tuple[Term, Term | None]:
    """One scale and zero point for the tensor, or for each index of an axis."""
    c.require(not c.get("block_size") and scale.dtype == TensorProto.FLOAT and scale.rank < 2)
    ones = [1] * (x.rank - 1 - c.get("axis", 1) % x.rank) if scale.shape not in ((), (1,)) else None
    shape = [] if ones is None else [-1, *ones]
    return scale.reshaped(*shape), zero and zero.cast(scale.dtype).reshaped(*shape)


def _as_float(x: Term) -> Term:
    """An int32 is cast in two parts, each of which a float32 holds exactly."""
    if x.dtype != TensorProto.INT32:
        return x.cast(TensorProto.FLOAT)
    high = x / 2**12 * 2**12
    return high.cast(TensorProto.FLOAT) + (x - high).cast(TensorProto.FLOAT)


def _dequantize(c: Call, x: Term, scale: Term, zero: Term | None = None) -> Term:
    c.require(x.dtype in BYTES or (x.dtype == TensorProto.INT32 and not zero))  # large ones would cancel as floats
    step, shift = _along_axis(c, x, scale, zero)
    return (_as_float(x) - shift if shift else _as_float(x)) * step


def _quantize(c: Call, x: Term, scale: Term, zero: Term | None = None) -> Term:
    dtype = zero.dtype if zero else c.get("output_dtype") or TensorProto.UINT8
    c.require(dtype in BYTES and x.dtype == TensorProto.FLOAT and not c.get("precision"))
    step, shift = _along_axis(c, x, scale, zero)
    limits = np.iinfo(helper.tensor_dtype_to_np_dtype(dtype))
    return plus((x / step).op("Round"), shift).op("Clip", int(limits.min), int(limits.max)).cast(dtype)


def _n_bits(
    c: Call, x: Term, packed: Term, scales: Term, zeros: Term | None = None, _: None = None, bias: Term | None = None
) -> Term:
    """For float zero points: (w − z)·s is (w − 2ᵇ⁻¹)·s + (2ᵇ⁻¹ − z)·s, and the last is one number a block."""
    if not (zeros and zeros.is_float):
        c.require(bias)
        return plus(c.again(x, packed, scales, zeros, _)[0].fenced(), bias)
    c.require(_ is None and c.get("accuracy_level", 0) < 2)  # the two parts would round their input differently
    depth, block, columns = c.get("K"), c.get("block_size"), c.get("N")
    shifts = (2 ** (c.get("bits", 4) - 1) - zeros).reshaped(columns, -1) * scales.reshaped(columns, -1)
    blocks = np.arange(depth)[:, None] // block == np.arange(-(-depth // block))
    return plus(c.again(x, packed, scales)[0] + (x @ c.term(blocks).cast(x.dtype)) @ shifts.transposed(1, 0), bias)


def _integer_product(c: Call, a: Term, b: Term, first: Term, second: Term, *optional: Term | None) -> Term:
    *zeros, bias = (*optional, None, None, None)[:3]
    # A session would fuse these back, with the scales as it found them.
    product = Term(c, a.op("MatMulInteger", b, *zeros).operand, TensorProto.INT32)
    return plus(_as_float(product).fenced() * (first * second), bias)


arithmetic = spelling(
    "quantized-formula",
    "as its formula",
    {
        "QuantizeLinear .QuantizeLinear": _quantize,
        "DequantizeLinear .DequantizeLinear": _dequantize,
        ".MatMulNBits": in_float32(_n_bits),
        ".MatMulIntegerToFloat": in_float32(_integer_product),
    },
)
