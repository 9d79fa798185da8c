"""The standard operators that make, move or measure tensors without rounding anything."""

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from ...model.model import Array, Model
from ..bounded_tensor import Tensor, joined
from ..kinds import Extent, Lookup, Stride, declare, is_watched
from ..modes import Mode
from ..operation import Definitions, Operation, filled, require

INT64 = np.dtype(np.int64)
ZERO = helper.make_tensor("", 1, [1], [0])


def _constant(op: Operation) -> Tensor:
    [name] = op.attributes
    value = op.attributes[name]
    if name in ("value", "sparse_value"):
        return stored(op.model, op.mode, value)
    if "string" in name:
        return op.mode.constant(
            np.array(value.decode() if name == "value_string" else [*map(bytes.decode, value)], object)
        )
    return op.mode.constant(np.array(value, np.float32 if "float" in name else INT64))


def stored(model: Model, mode: Mode, tensor: TensorProto | SparseTensorProto) -> Tensor:
    return mode.constant(model.shared_array(tensor) if isinstance(tensor, TensorProto) else dense(tensor, model))


def dense(sparse: SparseTensorProto, model: Model) -> Array:
    values, indices = model.array(sparse.values), model.array(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
    return array


def _constant_of_shape(op: Operation, shape: Tensor) -> Tensor:
    fill = op.model.shared_array(op.get("value") or ZERO)
    return op.mode.constant(np.full(tuple(shape.value), fill.reshape(())))


def _range(_: Operation, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return start.like(np.arange(start.value.item(), limit.value.item(), step.value.item(), dtype=start.value.dtype))


def _dropout(op: Operation, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Tensor]:
    if training and training.value and (ratio is None or ratio.value):
        raise NotImplementedError("Dropout in training mode")
    # Before opset 12 the standard does not say what the mask holds outside training, and the CPU's kernel clears it.
    return [x, Tensor(np.ones(x.shape, bool), np.dtype(bool), None, 0.0 if op.opset >= 12 else op.mode.unspecified)]


def _reshape(op: Operation, x: Tensor, shape: Tensor | None = None) -> Tensor:
    sizes = op.integers("shape", shape)
    if not op.get("allowzero"):
        require(all(sizes[len(x.shape) :]), "a size of 0 would copy an axis that its input lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.moved(lambda array: array.reshape(sizes))


def _flatten(op: Operation, x: Tensor) -> Tensor:
    axis = op.get("axis", 1)
    return x.moved(lambda array: array.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _unsqueeze(op: Operation, x: Tensor, axes: Tensor | None = None) -> Tensor:
    added, sizes = op.integers("axes", axes), list(x.shape)
    places = range(len(sizes) + len(added))
    require(len(ordered := sorted({places[axis] for axis in added})) == len(added), "it names an axis twice")
    for axis in ordered:
        sizes.insert(axis, 1)
    return x.reshaped(*sizes)


def _squeeze(op: Operation, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if not (named := op.integers("axes", axes)):
        declare(*(Extent(size - 1) for size in x.shape))
    return x.moved(lambda array: np.squeeze(array, tuple(named) if named else None))


def _concat(op: Operation, *pieces: Tensor) -> Tensor:
    return joined(pieces, op.get("axis", 1))


def _slice(op: Operation, x: Tensor, *operands: Tensor | None) -> Tensor:
    starts, ends, axes, steps = map(op.integers, ("starts", "ends", "axes", "steps"), filled(operands, 4))
    index = [slice(None)] * len(x.shape)
    for entry, axis in enumerate(axes or range(len(starts))):
        if is_watched():
            declare(*(Extent(x.shape[axis] - abs(end[entry]), constant_value(x)) for end in (starts, ends)))
        if steps and abs(steps[entry]) > 1:
            declare(Extent(x.shape[axis] - abs(steps[entry])), Stride(abs(steps[entry])))
        # ONNX clamps a start before the beginning to 0, whatever the direction.
        index[axis] = slice(max(starts[entry], -x.shape[axis]), ends[entry], steps[entry] if steps else 1)
    return x.moved(lambda array: array[tuple(index)])


def _split(op: Operation, x: Tensor, operand: Tensor | None = None) -> list[Tensor]:
    axis, parts = op.get("axis", 0), len(op.node.output)
    sizes = op.integers("split", operand)
    require(not sizes or sum(sizes) == x.shape[axis], f"the parts {sizes} do not add up to {x.shape[axis]}")
    if sizes and is_watched() and (table := constant_value(x)) is not None:
        declare(Extent(x.shape[axis] - sizes[0], table))
    cuts = np.cumsum(sizes or [-(-x.shape[axis] // parts)] * parts)[:-1]
    values, variances = np.split(x.value, cuts, axis), np.split(x.variances, cuts, axis)
    return [x.like(value, 0.0 if x.is_exact else v) for value, v in zip(values, variances, strict=True)]


def looks_up(x: Tensor, index: Tensor, axis: int) -> None:
    """Declare that the index picks along this axis."""
    if is_watched():
        table = constant_value(x)
        declare(Lookup(index, range(x.shape[axis]), None if table is None else np.moveaxis(table, axis, 0)))


def constant_value(x: Tensor) -> Array | None:
    """If it is stored, or a watcher has seen it computed from what is stored."""
    return x.stored if x.stored is not None else x.value if x.fixed and is_watched() else None


def _gather(op: Operation, x: Tensor, index: Tensor) -> Tensor:
    """An index that rounding may change leaves no bound."""
    axis = range(len(x.shape))[op.get("axis", 0)]
    y = x[(slice(None),) * axis + (index.value,)]
    looks_up(x, index, axis)
    if index.is_exact or not index.variances.any():
        return y
    doubt = index.variances.reshape(*index.shape, *[1] * (len(x.shape) - axis - 1))
    return y.like(y.value, np.where(doubt, np.inf, y.variances))


def _pad(op: Operation, x: Tensor, *operands: Tensor | None) -> Tensor:
    amounts, fill, axes = filled(operands, 3)
    pads, mode = op.integers("pads", amounts) or op.get("paddings", []), op.get("mode", b"constant").decode()
    padded = op.integers("axes", axes) or range(len(x.shape))
    require(len(pads) == 2 * len(padded), f"it has {len(pads)} pads for {len(padded)} axes")
    widths = np.zeros((len(x.shape), 2), int)
    widths[list(padded)] = np.reshape(pads, (2, -1)).T
    require((widths.sum(1) + x.shape >= 0).all(), f"the pads {pads} remove more than {x.shape} holds")
    if is_watched() and (table := constant_value(x)) is not None:  # it may be cut to a length
        declare(*(Extent(-float(back), table) for back in widths[:, 1]))
    kept, widths = tuple(slice(max(-front, 0), min(back, 0) or None) for front, back in widths), np.maximum(widths, 0)
    if mode != "constant":
        return x[kept].moved(lambda array: np.pad(array, widths, mode))
    number = op.get("value", 0) if fill is None or not fill.value.size else fill.value.item()
    return x.like(np.pad(x.value, widths, constant_values=number), 0.0 if x.is_exact else np.pad(x.variances, widths))[
        kept
    ]


def _reverse_sequence(op: Operation, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch, ends = op.get("time_axis", 0), op.get("batch_axis", 1), lengths.value
    require({time, batch} == {0, 1} and ends.shape == (x.shape[batch],), f"the lengths do not fit {x.shape}")
    require(((ends >= 0) & (ends <= x.shape[time])).all(), f"a length is beyond {x.shape[time]} steps")
    steps, samples = np.arange(x.shape[time])[:, None], np.arange(len(ends))
    source = np.where(steps < ends, ends - 1 - steps, steps)
    return x.moved(lambda array: array.swapaxes(0, time)[source, samples].swapaxes(0, time))


# No element of a float operand bears on anything but its own copies.
MOVES: Definitions = {
    "ReverseSequence": _reverse_sequence,
    "Identity": lambda _, x: x,
    "Size": lambda _, x: Tensor(np.int64(math.prod(x.shape)), INT64),
    "Shape": lambda op, x: Tensor(np.array(x.shape[op.get("start", 0) : op.get("end")], np.int64), INT64),
    "Transpose": lambda op, x: x.moved(lambda array: array.transpose(op.get("perm"))),
    "Gather": _gather,
    "Tile": lambda _, x, repeats: x.moved(lambda array: np.tile(array, repeats.value)),
    "Expand": lambda _, x, shape: x.moved(
        lambda a: np.broadcast_to(a, np.broadcast_shapes(a.shape, tuple(shape.value)))
    ),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Unsqueeze": _unsqueeze,
    "Squeeze": _squeeze,
    "Concat": _concat,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
}
DEFINITIONS: Definitions = {
    **MOVES,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Dropout": _dropout,
}
