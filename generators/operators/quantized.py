"""The forms of the operators on quantized tensors."""

from typing import Any

import numpy as np

from ..graph.values import Shape
from .arithmetic import matrices, partner
from .call import Call, Operand, Operands, forms
from .images import filters, image, window


def _bytes(c: Call, shape: Shape, dtype: Any) -> Operand:
    """Within seven bits, so that no processor saturates the sum of two products."""
    low = -64 if np.dtype(dtype).kind == "i" else 0
    return Operand(np.asarray(c.random.integers(low, low + 128, shape), dtype))


def _stored(c: Call, shape: Shape, dtype: Any) -> Operand:
    return c.parameter(_bytes(c, shape, dtype).array)


def _scale(c: Call, shape: Shape = (), size: float = 0.03, dtype: Any = np.float32) -> Operand:
    return c.parameter(size * c.random.uniform(0.5, 1.5, shape), dtype)


def _grid(c: Call, dtype: Any, size: float = 0.03) -> list[Operand]:
    return [_scale(c, size=size), _stored(c, (), dtype)]


def _linear(c: Call) -> Operands:
    shape, quantizes = c.shape(3, 1, 2, 4), c.schema.name == "QuantizeLinear"
    kinds = ("tensor", "axis", "blocks")[: 1 + ("axis" in c.schema.attributes) + ("block_size" in c.schema.attributes)]
    kind = c.pick("scales", *kinds)
    c.put(axis=None, block_size=2 if kind == "blocks" else None, output_dtype=None, saturate=None, precision=None)
    axis = 0 if kind == "tensor" else c.axis(len(shape))
    blocks = (*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :])
    each = {"tensor": (), "axis": shape[axis : axis + 1], "blocks": blocks}[kind]
    if quantizes:
        scale = _scale(c, each, dtype=c.dtype if c.dtype.kind == "f" else np.float32)
        return [c.data(shape), scale, c.maybe(2, lambda: _stored(c, each, c.type_of(2)))]
    zero = None if c.dtype == np.int32 else c.maybe(2, lambda: _stored(c, each, c.dtype))
    return [_bytes(c, shape, c.dtype), _scale(c, each, dtype=c.type_of(1)), zero]


def _product(c: Call) -> Operands:
    name = c.schema.name
    if "Conv" in name:
        left, right, channels = filters(c)
    else:
        left, right = matrices(c)
        channels = right[-1] if len(right) == 2 else 0
    each = (channels,) if channels and c.pick("scales", "tensor", "channels") == "channels" else ()
    slot = 3 if name.startswith("QLinear") else 1
    x, weights = c.data(left) if c.dtype.kind == "f" else _bytes(c, left, c.dtype), _stored(c, right, c.type_of(slot))

    def zero(at: int) -> Operand | None:
        return c.maybe(at, lambda: _stored(c, each, c.type_of(slot)))

    def own(at: int) -> Operand | None:
        return c.maybe(at, lambda: _stored(c, (), c.dtype))

    def bias(at: int, dtype: Any) -> Operand | None:
        return c.maybe(at, lambda: _stored(c, (channels,), dtype)) if channels else None

    if name.startswith("QLinear"):
        return [x, *_grid(c, c.dtype), weights, _scale(c, each), zero(5), *_grid(c, c.dtype, 0.3), bias(8, np.int32)]
    if name == "DynamicQuantizeMatMul":
        return [x, weights, _scale(c, each), zero(3), bias(4, np.float32)]
    if name == "MatMulIntegerToFloat":
        scales = [_scale(c, dtype=c.type_of(2)), _scale(c, each, dtype=c.type_of(2))]
        swapped = each and c.pick("scales first", False, True)
        return [
            x,
            weights,
            *scales[:: -1 if swapped else 1],
            own(4),
            None if swapped else zero(5),
            bias(6, c.type_of(2)),
        ]
    return [x, weights, own(2), zero(3)]


def _elementwise(c: Call) -> Operands:
    shape = c.shape()
    shapes = [shape, partner(c, shape)] if len(c.schema.inputs) > 5 else [shape]
    c.put(opset=13)
    return [*(x for each in shapes for x in (_bytes(c, each, c.dtype), *_grid(c, c.dtype))), *_grid(c, c.dtype)]


def _pool(c: Call) -> Operands:
    shape = image(c)
    if "kernel_shape" in c.schema.attributes:
        window(c, len(shape) - 2)
    shape = (shape[0], *shape[2:], shape[1]) if c.vary("channels_last", None, 1) else shape
    return [_bytes(c, shape, c.dtype), *_grid(c, c.dtype), *_grid(c, c.dtype)]


def _concat(c: Call) -> Operands:
    shape, dtype = c.shape(3, 1, 2, 4), c.type_of(1)
    c.axis(len(shape))
    return [*_grid(c, dtype), *(x for _ in range(2) for x in (_bytes(c, shape, dtype), *_grid(c, dtype)))]


def _packed(c: Call, *shape: int) -> Operand:
    return Operand(c.random.integers(0, 256, shape).astype(np.uint8), True)


def _n_bits(c: Call) -> Operands:
    rows, depth, columns = c.pick("sizes", (3, 64, 8), (1, 128, 4), (2, 80, 3), (40, 256, 16))
    bits, block = c.vary("bits", 4, 8, 2) or 4, c.vary("block_size", 32, 16, 128) or 32
    c.vary("accuracy_level", None, 1, 4)
    c.put(K=depth, N=columns, **dict.fromkeys(c.schema.attributes.keys() - {*c.attributes, "K", "N"}))
    blocks, zeros = -(-depth // block), c.pick("zero points", "absent", "packed", "floats")
    points = {"packed": _packed(c, columns, -(-blocks * bits // 8)), "floats": c.weight((columns, blocks), centre=2)}
    return [
        c.data((*c.pick("batches", (), (2,)), rows, depth)),
        _packed(c, columns, blocks, block * bits // 8),
        _scale(c, (columns, blocks), dtype=c.dtype),
        points.get(zeros),
        None,
        c.maybe(5, lambda: c.weight((columns,))),
    ]


def _looked_up(c: Call) -> Operands:
    bits, block = c.vary("bits", 4, 8) or 4, c.vary("block_size", 32, 16) or 32
    c.put(gather_axis=None, quantize_axis=None)
    blocks, low = c.pick("blocks", 2, 1, 3), c.pick("lowest index", 0, -9)
    indices = Operand(c.random.integers(low, 9, (2, 3)).astype(c.type_of(1)))
    zeros = c.maybe(3, lambda: _packed(c, 9, -(-blocks * bits // 8)))
    return [_packed(c, 9, blocks * block * bits // 8), indices, _scale(c, (9, blocks), dtype=c.type_of(2)), zeros]


def _attention(c: Call) -> Operands:
    c.put(num_heads=2, **dict.fromkeys(c.schema.attributes.keys() - {"num_heads", "unidirectional"}))
    dtype, mask = c.type_of(2), Operand(np.array([[1, 0, 1, 1], [1, 1, 0, 0]], np.int32))
    operands = [_bytes(c, (2, 4, 8), c.dtype), _stored(c, (8, 48), c.type_of(1)), c.weight((48,), dtype)]
    zeros = [c.maybe(6 + slot, lambda slot=slot: _stored(c, (), c.type_of(slot))) for slot in (0, 1)]  # type: ignore[misc]
    c.results = 1
    return [*operands, _scale(c, dtype=dtype), _scale(c, size=0.003, dtype=dtype), c.maybe(5, lambda: mask), *zeros]


FORMS = forms(
    {
        "QuantizeLinear DequantizeLinear .QuantizeLinear .DequantizeLinear": _linear,
        "ConvInteger MatMulInteger QLinearConv QLinearMatMul .DynamicQuantizeMatMul .MatMulIntegerToFloat": _product,
        ".QLinearAdd .QLinearMul .QLinearSigmoid .QLinearLeakyRelu .QLinearSoftmax": _elementwise,
        ".QLinearAveragePool .QLinearGlobalAveragePool": _pool,
        ".QLinearConcat": _concat,
        ".MatMulNBits": _n_bits,
        ".GatherBlockQuantized": _looked_up,
        ".QAttention": _attention,
    }
)
