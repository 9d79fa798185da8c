"""Conversions between element types."""

from typing import Any

import ml_dtypes
import numpy as np
from onnx import helper

from ...base.dtypes import is_float
from ...model.model import Array
from ..bounded_tensor import Tensor, precision
from ..kinds import Equality, Extent, Staircase, Wrap, declare, is_watched
from ..operation import Definitions, Operation


def rounded_to(array: Array, to: np.dtype[Any], saturate: bool = True) -> Array:
    """The nearest numbers of a float type, in float64. Types of one byte stop at their largest, unless told not to."""
    if to.itemsize == 1 and saturate:
        array = np.clip(array.astype(np.float64), -precision(to).largest, precision(to).largest)
    return array.astype(to).astype(np.float64)


def _declare(x: Tensor, to: np.dtype[Any]) -> None:
    """A narrow type holds the integers, and so the sizes, only up to some number."""
    if to.kind == "b":
        declare(Equality(x, 0))
    elif x.unit and not is_float(to):
        declare(Staircase(x))
    is_narrow = to.itemsize <= 2 or (to.kind in "iu" and to.itemsize < x.dtype.itemsize)
    if to.kind != "b" and is_narrow and (x.dtype.kind in "iu" or (x.unit and to.kind in "iu")):
        last = 2 / precision(to).eps if is_float(to) else ml_dtypes.iinfo(to).max  # type: ignore[no-untyped-call]
        declare(Extent(float(x.value.max(initial=0)) - last))
        if x.dtype.kind in "iu" and to.kind in "iu" and to.itemsize < x.dtype.itemsize:
            declare(Wrap(x.value.astype(np.float64), to, is_cast=True))


def _cast(op: Operation, x: Tensor, like: Tensor | None = None) -> Tensor:
    to = like.dtype if like else helper.tensor_dtype_to_np_dtype(op.get("to", 0))
    if to == x.dtype:
        return x
    if "O" in (to.kind, x.dtype.kind) or to == ml_dtypes.float8_e8m0fnu:
        raise NotImplementedError(f"Cast from {x.dtype} to {to}")

    def convert(array: Array) -> Array:
        return rounded_to(array, to, op.get("saturate", 1))

    if is_watched():
        _declare(x, to)
    if not is_float(to):
        return to_integer(x, to)
    if x.unit is None:
        return Tensor(convert(x.value), to, op.mode.unit(to), x.variance)
    source = x.dtype if x.narrowest is None else x.narrowest
    widens = precision(to).eps <= precision(source).eps and precision(to).largest >= precision(source).largest
    if x.stored is not None and not widens:
        return op.mode.constant(convert(x.stored).astype(to))
    y = Tensor(x.value, to, op.mode.unit(to), x.variance)
    y.offset = x.offset
    y.widened_from = frozenset(dtype for dtype in (*x.widened_from, source) if dtype.itemsize < to.itemsize)
    if widens and to.itemsize > 1:
        y.narrowest, y.stored = source, x.stored
    elif op.mode.rounds(x, to):
        y.value = convert(x.value)
        # A device may as well keep the wider value, as the CPU provider does for float16.
        y.variance = x.spread(convert, y.value) + y.rounded(y.value, 0.0).variance
    return y


def to_integer(x: Tensor, to: np.dtype[Any]) -> Tensor:
    def convert(array: Array) -> Array:
        return (array.astype(np.int64) if to.kind == "V" else array).astype(to)

    value = convert(x.value)
    variance = x.spread(convert, value)
    if x.unit and to.kind != "b":
        limits = ml_dtypes.iinfo(to)  # type: ignore[no-untyped-call]
        if (undefined := ~((x.value > limits.min - 1.0) & (x.value < limits.max + 1.0))).any():
            variance = np.where(undefined, np.inf, variance)
    return Tensor(value, to, None, variance)


DEFINITIONS: Definitions = {"Cast": _cast, "CastLike": _cast}
