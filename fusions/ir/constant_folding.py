"""The values of constants and of shape arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..guards import Guard
from .external_data import loaded
from .graph import Array, Node, Value
from .symbolic_dims import Dim, product, quotient, total

LARGEST_CONSTANT = 1 << 20
DEEPEST_CHAIN = 32
NOT_A_SIZE = "?"  # ends the symbol of an entry that may as well be 0 or -1

NOT_OVERRIDABLE = Guard("not-overridable", "{} is also a graph input, so a caller may override it")


class _Varies(Exception):
    """The value is not known before the model runs."""


def constant(value: Value) -> Array | None:
    """The numbers in `value`, if no input of the model can change them."""
    folded = _try_fold(value)
    return None if folded is None or folded.dtype == object else folded


def required_constant(value: Value) -> Array | None:
    """Like `constant`, for where a pattern needs one: an overridable initializer is refused by name."""
    if value.default is not None and math.prod(value.default.dims) <= LARGEST_CONSTANT:
        NOT_OVERRIDABLE.require(False, value)
        return _read(value.default, value)
    return constant(value)


def integers(value: Value) -> list[int] | None:
    folded = required_constant(value)
    return None if folded is None else [int(entry) for entry in folded.ravel()]


def dimensions(value: Value) -> list[Dim] | None:
    """The entries of a vector of sizes, with symbols for those that are not known."""
    if (folded := _try_fold(value)) is not None:
        return list(folded.ravel().tolist())
    if concat := value.made_by("Concat"):
        pieces = [dimensions(piece) for piece in concat.inputs]
        if None not in pieces:
            return [dim for piece in pieces for dim in piece or ()]
    match value.shape:
        case (int(length),) if length <= DEEPEST_CHAIN:
            return [f"{value.unknown(index)}{NOT_A_SIZE}" for index in range(length)]
    return None


def _try_fold(value: Value) -> Array | None:
    if value.folded is not None or value.varies:
        return value.folded
    try:
        return _fold(value, 0)
    except (_Varies, ArithmeticError, IndexError, TypeError, ValueError):
        value.varies = True
        return None


def _fold(value: Value, depth: int) -> Array:
    if value.folded is not None:
        return value.folded
    node = value.producer
    if value.initializer is not None:
        folded = _read(value.initializer, value)
    elif node is None or node.op not in _FOLDERS or value.varies or depth > DEEPEST_CHAIN:
        raise _Varies
    else:
        # Shape and CastLike look at the type of their last input, not at its numbers.
        operands = node.inputs[:-1] if node.op in ("Shape", "CastLike") else node.inputs
        try:
            arrays = [_fold(operand, depth + 1) if operand.name else None for operand in operands]
        except _Varies:
            value.varies = depth < DEEPEST_CHAIN // 2
            raise
        with np.errstate(all="ignore"):
            folded = np.asarray(_FOLDERS[node.op](node, *arrays))
        if folded.dtype.kind in "OU":
            folded = _sizes(folded.ravel().tolist()).reshape(folded.shape)
    value.folded = folded
    return folded


def _read(tensor: TensorProto, value: Value) -> Array:
    if not tensor.dims and (content := tensor.raw_data):
        return value.scope.graph.memo(_scalar, tensor.data_type, content)
    if math.prod(tensor.dims) > LARGEST_CONSTANT or tensor.data_type == TensorProto.STRING:
        raise _Varies
    if tensor.data_location == TensorProto.EXTERNAL and not value.scope.graph.folder:
        raise _Varies
    return numpy_helper.to_array(loaded(tensor, value.scope.graph.folder))


def _scalar(dtype: int, content: bytes) -> Array:
    return numpy_helper.to_array(TensorProto(data_type=dtype, raw_data=content))


def _sizes(dims: list[Dim]) -> Array:
    return np.array(dims, dtype=object if any(isinstance(dim, str) for dim in dims) else np.int64)


def _constant_node(node: Node) -> Any:
    name = node.proto.attribute[0].name
    if name == "value":
        return _read(node.attribute(name), node.output)
    if name.startswith(("value_float", "value_int")):
        return np.array(node.attribute(name), np.float32 if "float" in name else np.int64)
    raise _Varies


def _shape(node: Node) -> Array:
    if (shape := node.inputs[0].shape) is None:
        raise _Varies
    return _sizes(list(shape[node.attribute("start", 0) : node.attribute("end")]))


def _cast(array: Array, dtype: int) -> Array:
    if array.dtype == object and dtype in (TensorProto.INT32, TensorProto.INT64):
        return array
    if array.dtype == object or not dtype:
        raise _Varies
    return array.astype(helper.tensor_dtype_to_np_dtype(dtype))


def _arithmetic(function: Callable[..., Any], of_sizes: Callable[..., Dim | None] = lambda *_: None) -> Any:
    def entry(*dims: Dim) -> Dim:
        if any(isinstance(dim, int) and dim < 0 for dim in dims) or (result := of_sizes(*dims)) is None:
            raise _Varies
        return result

    def fold(_: Node, *arrays: Array) -> Any:
        if any(array.dtype == object for array in arrays):
            return np.array(np.frompyfunc(entry, len(arrays), 1)(*arrays), object)
        return np.asarray(function(*_small(*arrays))).astype(arrays[0].dtype)

    return fold


def _small(*arrays: Array) -> tuple[Array, ...]:
    if np.broadcast(*arrays).size > LARGEST_CONSTANT:
        raise _Varies
    return arrays


def _equal(_: Node, a: Array, b: Array) -> Any:
    """Exporters ask whether a size is -1."""
    if object in (a.dtype, b.dtype) and any(entry != -1 for entry in b.flat):
        raise _Varies
    return np.equal(*_small(a, b))


def _filled(array: Array, shape: Array) -> Array:
    sizes = np.broadcast_shapes(array.shape, tuple(shape.tolist()))
    if math.prod(sizes) > LARGEST_CONSTANT:
        raise _Varies
    return np.broadcast_to(array, sizes)


def _constant_of_shape(node: Node, shape: Array) -> Array:
    fill = node.attribute("value")
    return _filled(np.zeros((), np.float32) if fill is None else _read(fill, node.output).reshape(()), shape)


def _axes(node: Node, axes: Array | None) -> Any:
    listed = node.attribute("axes") if axes is None else axes.ravel().tolist()
    return None if listed is None else tuple(listed)


def _reshape(node: Node, array: Array, shape: Array) -> Array:
    return array.reshape([size or array.shape[axis] for axis, size in enumerate(shape.tolist())])


def _slice(_: Node, array: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    if array.ndim != 1 or (steps is not None and steps.item() != 1):
        raise _Varies
    return array[starts.item() : ends.item()]


def _range(_: Node, start: Array, limit: Array, step: Array) -> Array:
    if (limit.item() - start.item()) / step.item() > LARGEST_CONSTANT:
        raise _Varies
    return np.arange(start.item(), limit.item(), step.item(), dtype=start.dtype)


_FOLDERS: dict[str, Callable[..., Any]] = {
    "Constant": _constant_node,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Identity": lambda _, array: array,
    "Cast": lambda node, array: _cast(array, node.attribute("to")),
    "CastLike": lambda node, array: _cast(array, node.inputs[1].dtype),
    "Add": _arithmetic(np.add, total),
    "Sub": _arithmetic(np.subtract),
    "Mul": _arithmetic(np.multiply, product),
    "Div": _arithmetic(np.divide, quotient),
    "Neg": _arithmetic(np.negative),
    "Sqrt": _arithmetic(np.sqrt),
    "Reciprocal": _arithmetic(np.reciprocal),
    "Equal": _equal,
    "Where": lambda _, *arrays: np.where(*_small(*arrays)),
    "Range": _range,
    "Expand": lambda _, array, shape: _filled(array, shape),
    "Reshape": _reshape,
    "Unsqueeze": lambda node, array, axes=None: np.expand_dims(array, _axes(node, axes)),
    "Squeeze": lambda node, array, axes=None: np.squeeze(array, _axes(node, axes)),
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attribute("axis")),
    "Gather": lambda node, array, index: np.array(array.take(index, node.attribute("axis", 0)), array.dtype),
    "Slice": _slice,
}
