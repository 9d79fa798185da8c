"""The standard operators that make, move or measure tensors without rounding anything."""

import math

import numpy as np
from onnx import SparseTensorProto, helper

from .reading import Reading
from .registry import OPERATORS, Call, operator, require
from .tensor import Array, Tensor

INT64 = np.dtype(np.int64)

OPERATORS.update(
    Identity=lambda _, x: x,
    Size=lambda _, x: Tensor(np.int64(x.value.size), INT64),
    Shape=lambda call, x: Tensor(np.array(x.shape[call.get("start", 0) : call.get("end")], np.int64), INT64),
    Transpose=lambda call, x: x.moved(lambda array: array.transpose(call.get("perm"))),
    Gather=lambda call, x, index: x.moved(lambda array: array.take(index.value, call.get("axis", 0))),
    Tile=lambda _, x, repeats: x.moved(lambda array: np.tile(array, repeats.value)),
    Expand=lambda _, x, shape: x.moved(lambda a: np.broadcast_to(a, np.broadcast_shapes(a.shape, tuple(shape.value)))),
)


@operator("Constant")
def _constant(call: Call) -> Tensor:
    [(name, value)] = call.attributes.items()
    if name == "value":
        return call.reading.constant(call.reading.array(value))
    if name == "sparse_value":
        return call.reading.constant(dense(value, call.reading))
    return call.reading.constant(np.array(value, np.float32 if "float" in name else INT64 if "int" in name else object))


def dense(sparse: SparseTensorProto, reading: Reading) -> Array:
    values, indices = reading.array(sparse.values), reading.array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array


@operator("ConstantOfShape")
def _constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    fill = call.reading.array(call.get("value") or helper.make_tensor("", 1, [1], [0]))
    return call.reading.constant(np.full(tuple(shape.value), fill.reshape(())))


@operator("Range")
def _range(_: Call, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return start.like(np.arange(start.value.item(), limit.value.item(), step.value.item(), dtype=start.value.dtype))


@operator("Dropout")
def _dropout(_: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Tensor]:
    if training and training.value and (ratio is None or ratio.value):
        raise NotImplementedError("Dropout in training mode")
    return [x, Tensor(np.ones(x.shape, bool), np.dtype(bool))]


@operator("Reshape")
def _reshape(call: Call, x: Tensor, shape: Tensor | None = None) -> Tensor:
    sizes = call.integers("shape", shape)
    if not call.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.moved(lambda array: array.reshape(sizes))


@operator("Flatten")
def _flatten(call: Call, x: Tensor) -> Tensor:
    axis = call.get("axis", 1)
    return x.moved(lambda array: array.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Unsqueeze")
def _unsqueeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return x.moved(lambda array: np.expand_dims(array, tuple(call.integers("axes", axes))))


@operator("Squeeze")
def _squeeze(call: Call, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return x.moved(lambda array: np.squeeze(array, tuple(call.integers("axes", axes) or ()) or None))


@operator("Concat")
def _concat(call: Call, *pieces: Tensor) -> Tensor:
    axis, exact = call.get("axis", 1), all(piece.is_exact for piece in pieces)
    value = np.concatenate([piece.value for piece in pieces], axis)
    return pieces[0].like(value, 0.0 if exact else np.concatenate([piece.variances for piece in pieces], axis))


@operator("Slice")
def _slice(call: Call, x: Tensor, *operands: Tensor | None) -> Tensor:
    starts, ends, axes, steps = map(call.integers, ("starts", "ends", "axes", "steps"), (*operands, *[None] * 4))
    index = [slice(None)] * len(x.shape)
    for entry, axis in enumerate(axes or range(len(starts))):
        # ONNX clamps a start before the beginning to 0, whatever the direction.
        index[axis] = slice(max(starts[entry], -x.shape[axis]), ends[entry], steps[entry] if steps else 1)
    return x.moved(lambda array: array[tuple(index)])


@operator("Split")
def _split(call: Call, x: Tensor, operand: Tensor | None = None) -> list[Tensor]:
    axis, parts = call.get("axis", 0), len(call.node.output)
    sizes = call.integers("split", operand)
    require(not sizes or sum(sizes) == x.shape[axis], f"the parts {sizes} do not add up to {x.shape[axis]}")
    cuts = np.cumsum(sizes or [-(-x.shape[axis] // parts)] * parts)[:-1]
    values, variances = np.split(x.value, cuts, axis), np.split(x.variances, cuts, axis)
    return [x.like(value, 0.0 if x.is_exact else v) for value, v in zip(values, variances, strict=True)]
