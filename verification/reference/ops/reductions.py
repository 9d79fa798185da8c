"""The standard operators that reduce or normalize along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...model.model import Array
from ..bounded_tensor import EXACT, Tensor
from ..kinds import Curve, Extent, declare, extreme, kinks, ranked, smooth
from ..operation import Definitions, Operation, require
from .activations import FLAT_EXP, TRANSCENDENTAL_ULPS, exp, may_swap, sqrt

LEAST_ROUNDING = 2.0**-26  # of a stored number; half an ulp of float32 is more, and float64's noise far less


def reduced_axes(op: Operation, x: Tensor, operand: Tensor | None) -> list[int]:
    """One that is named twice counts once, as in ONNX's shape inference."""
    rank = len(x.shape)
    axes = list({axis + rank * (axis < 0): axis for axis in op.integers("axes", operand) or ()}.values())
    return axes or ([] if op.get("noop_with_empty_axes") else list(range(rank)))


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def run(op: Operation, x: Tensor, operand: Tensor | None = None) -> Tensor:
        axes = reduced_axes(op, x, operand)
        y = function(x, axes)
        return y if op.get("keepdims", 1) else y.moved(lambda array: np.squeeze(array, tuple(axes)))

    return run


def softmax(x: Tensor, axes: list[int]) -> Tensor:
    """A masked score has a large error and no weight, so errors are weighted by the result."""
    assert x.unit
    if not x.value.size:
        return x
    shifted = x.value - x.value.max(tuple(axes), keepdims=True)
    declare(Curve(x.like(shifted), FLAT_EXP, np.inf))
    value = np.exp(shifted)
    value /= value.sum(tuple(axes), keepdims=True)
    if x.unit is EXACT and x.is_exact:
        return x.like(value)
    count = math.prod(x.shape[axis] for axis in axes)
    relative = x.variance + np.square(shifted * x.unit.eps) + (x.unit.eps**2 * 4 + x.unit.accumulating**2 * count / 16)
    squares = np.square(value)
    weighted = np.where(value > 0, relative * squares, 0)
    return x.rounded(value, weighted * np.square(1 - value) + squares * weighted.sum(tuple(axes), keepdims=True))


def softmax_axes(rank: int, axis: int | None, opset: int) -> list[int]:
    """Before opset 13 it is over all axes from that one on."""
    return [-1 if axis is None else axis] if opset >= 13 else list(range((1 if axis is None else axis) % rank, rank))


def lowest(x: Tensor) -> Any:
    return -np.inf if x.unit else False if x.dtype == bool else np.iinfo(x.dtype).min


def _highest(x: Tensor) -> Any:
    return np.inf if x.unit else True if x.dtype == bool else np.iinfo(x.dtype).max


def _largest(x: Tensor, axes: list[int]) -> Tensor:
    return x.select(lambda array: array.max(tuple(axes), keepdims=True, initial=lowest(x)), extreme(axes, 1))


def _smallest(x: Tensor, axes: list[int]) -> Tensor:
    return x.select(lambda array: array.min(tuple(axes), keepdims=True, initial=_highest(x)), extreme(axes, -1))


def _log(x: Tensor) -> Tensor:
    return x.apply(np.log, smooth, TRANSCENDENTAL_ULPS)


def _peak(x: Tensor, axes: list[int]) -> Tensor:
    """Any shift gives the same result, so this one has no error."""
    return x.like(np.nan_to_num(x.value.max(tuple(axes), keepdims=True, initial=-np.inf), posinf=0, neginf=0))


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    if x.unit is None:
        raise NotImplementedError
    peak = _peak(x, axes)
    return _log(exp(x - peak).sum(axes)) + peak


def _log_softmax(op: Operation, x: Tensor) -> Tensor:
    axes = softmax_axes(len(x.shape), op.get("axis"), op.opset)
    shifted = x - _peak(x, axes)
    return shifted - _log(exp(shifted).sum(axes))


def _position(sign: int, op: Operation, x: Tensor) -> Tensor:
    """Its variance covers the whole axis where rounding may pick another element."""
    axis, keep = op.get("axis", 0), bool(op.get("keepdims", 1))
    x = ranked(x, axis, sign, takes_last=(last := bool(op.get("select_last_index"))))
    size, find = x.shape[axis], np.argmax if sign > 0 else np.argmin
    index: Array = find(np.flip(x.value, axis) if last else x.value, axis, keepdims=True)
    index = size - 1 - index if last else index
    doubt: Any = 0.0
    if not x.is_exact:
        best = x.moved(lambda array: np.take_along_axis(array, index, axis))
        rivals = may_swap(best.value, x.value, best.error + x.error)
        if op.mode.keeps_ties:
            rivals &= ~_are_tied_constants(best, x)
        np.put_along_axis(rivals, index, False, axis)
        doubt = rivals.any(axis, keepdims=True) * float(size) ** 2
    y = Tensor(index.astype(np.int64), np.dtype(np.int64), None, doubt)
    return y if keep else y.moved(lambda array: array.squeeze(axis))


def _top(op: Operation, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    """Of equals, the first comes first. An index is in doubt where rounding may put another element in its place."""
    axis, sign = op.get("axis", -1), 1 if op.get("largest", 1) else -1
    count, size = op.get("k") if k is None else int(k.value.item()), x.shape[axis]
    if not op.get("sorted", 1) or (x.value != x.value).any():
        raise NotImplementedError("an order that the standard leaves open")
    require(0 <= count <= size, f"it takes {count} of {size} elements")
    declare(Extent(size - count))
    rows = ranked(x, axis, sign, count).moved(lambda array: np.moveaxis(array, axis, -1))
    order = np.argsort(rows.value[..., ::-sign], kind="stable")
    order = size - 1 - order[..., ::-1] if sign > 0 else order
    rows = rows.moved(lambda array: np.take_along_axis(array, order, -1))
    doubt: Any = 0.0
    if not rows.is_exact and size:
        most, least = (sign * rows.value + side * 4 * rows.error for side in (1, -1))
        # Between two neighbours, something behind may pass something in front.
        passes = np.maximum.accumulate(most[..., :0:-1], -1)[..., ::-1] > np.minimum.accumulate(least[..., :-1], -1)
        if op.mode.keeps_ties:
            passes &= ~_are_tied_constants(rows[..., :-1], rows[..., 1:])
        edge = np.zeros((*rows.shape[:-1], 1), bool)
        doubt = (np.concatenate([edge, passes], -1) | np.concatenate([passes, edge], -1)) * float(size) ** 2
        rows = rows.like(rows.value, np.where(doubt, rows.variances.max(-1, keepdims=True), rows.variances))
    results = rows, Tensor(order.astype(np.int64), np.dtype(np.int64), None, doubt)
    return [y.moved(lambda array: np.moveaxis(array[..., :count], -1, axis)) for y in results]


def _are_tied_constants(a: Tensor, b: Tensor) -> Array:
    """Whether both are one rounded constant. A tie of float64's own making, as where a Sigmoid saturates, is none."""
    is_a_constants = (a.value != 0) & (a.error > LEAST_ROUNDING * np.abs(a.value))
    return np.asarray(is_a_constants & (a.value == b.value) & (a.error == b.error))


def _hardmax(op: Operation, x: Tensor) -> Tensor:
    axis, shape = softmax_axes(len(x.shape), op.get("axis"), op.opset)[0], x.shape
    x = x if op.opset >= 13 else x.reshaped(*shape[:axis], -1)
    index, y = _position(1, op.having(axis=axis), x), np.zeros(x.shape)
    np.put_along_axis(y, index.value, 1, axis)
    return x.like(y, np.minimum(index.variances, 1) + 0 * y).reshaped(*shape)


def _standardized(op: Operation, x: Tensor) -> Tensor:
    """`onnx.reference` subtracts two large squares, and loses the variance even in float64."""
    axes = tuple(op.get("axes", (0, 2, 3)))
    centred = x - x.mean(axes)
    return centred / (sqrt((centred * centred).mean(axes)) + 1e-9)


DEFINITIONS: Definitions = {
    "MeanVarianceNormalization": _standardized,
    "Hardmax": _hardmax,
    "ReduceMean": _reduction(Tensor.mean),
    "ReduceSum": _reduction(Tensor.sum),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).sum(axes)),
    "ReduceL1": _reduction(lambda x, axes: x.select(np.abs, kinks(0)).sum(axes)),
    "ReduceL2": _reduction(lambda x, axes: sqrt((x * x).sum(axes))),
    "ReduceLogSum": _reduction(lambda x, axes: _log(x.sum(axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(_largest),
    "ReduceMin": _reduction(_smallest),
    "ArgMax": partial(_position, 1),
    "ArgMin": partial(_position, -1),
    "TopK": _top,
    "Softmax": lambda op, x: softmax(x, softmax_axes(len(x.shape), op.get("axis"), op.opset)),
    "LogSoftmax": _log_softmax,
}
