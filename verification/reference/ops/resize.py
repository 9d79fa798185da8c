"""Resize in its usual forms: nearest, and linear on floats. Any other form is left to `onnx.reference`.

So is a form whose result depends on the type in which a kernel computes its coordinates.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from onnx import helper

from ...model.model import Array, Feed
from ..bounded_tensor import Tensor
from ..fallback import observed
from ..kinds import is_watched
from ..operation import Definitions, Operation, filled
from .declared import declare_resize

TRANSFORMATIONS = b"align_corners", b"asymmetric", b"half_pixel", b"pytorch_half_pixel"
ROUNDINGS: dict[bytes, Any] = {
    b"round_prefer_floor": lambda places: np.ceil(places - 0.5),
    b"round_prefer_ceil": lambda places: np.floor(places + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}
NEAR_A_TIE = 1e-4  # of a pixel. Kernels round such a place either way


def _resize(op: Operation, x: Tensor, *operands: Tensor | None) -> Any:
    mode, transformation = op.get("mode", b"nearest"), op.get("coordinate_transformation_mode", b"half_pixel")
    rounding = op.get("nearest_mode", b"round_prefer_floor")
    is_usual = mode == b"nearest" or (mode == b"linear" and x.unit)
    if op.opset < 11 or not (is_usual and rounding in ROUNDINGS and transformation in TRANSFORMATIONS and x.value.size):
        raise NotImplementedError
    for unused in "cubic_coeff_a", "extrapolation_value":
        op.get(unused)
    _, scales, sizes = filled(operands, 3)
    given = [each for each in (scales, sizes) if each and each.value.size]
    if len(given) != 1 or given[0].shape != (len(x.shape),) or "axes" in op.attributes:
        raise NotImplementedError
    targets = _targets(x.shape, tuple(given[0].value.tolist()), given[0] is sizes)
    if is_watched():
        declare_resize(op, x, *operands)
    if mode == b"linear":
        places = {axis: _places(transformation, x.shape[axis], new, np.float64(scale)) for axis, scale, new in targets}
        [y] = _linear(op, x, places)
        if scales and scales.value.size and not scales.is_exact:  # a rounded scale moves each place
            off = scales.value + scales.error
            moved = {axis: _places(transformation, x.shape[axis], y.shape[axis], off[axis]) for axis in places}
            y.variance = y.variance + np.square(_linear(op, x.like(x.value), moved)[0].value - y.value)
        return y
    for axis, scale, new in targets:
        nearest = _nearest(transformation, rounding, x.shape[axis], new, scale)
        x = x.moved(partial(np.take, indices=nearest, axis=axis, mode="clip"))
    return x.like(x.value, x.variance)


@lru_cache(maxsize=256)
def _targets(shape: tuple[int, ...], numbers: tuple[float, ...], are_sizes: bool) -> list[tuple[int, float, int]]:
    """Each axis that is scaled, with its scale and its new size."""
    if are_sizes:
        lengths = np.array(numbers)
        factors = lengths / shape
    else:
        factors = np.array(numbers, np.float32)
        lengths = np.floor(factors.astype(np.float64) * shape)
        if not np.array_equal(lengths, np.floor(factors * np.array(shape, np.float32))):
            raise NotImplementedError
    if not (np.isfinite(lengths) & (lengths > 0)).all() or ((lengths == shape) & (factors != 1)).any():
        raise NotImplementedError
    return [(int(axis), float(factors[axis]), int(lengths[axis])) for axis in np.flatnonzero(factors != 1)]


@lru_cache(maxsize=32)
def _nearest(transformation: bytes, rounding: bytes, old: int, new: int, scale: float) -> Array:
    """The pixel that each one of the result copies."""
    exact, narrow = (_places(transformation, old, new, kind(scale)) for kind in (np.float64, np.float32))
    rounded = ROUNDINGS[rounding]
    is_near_a_tie = rounded(exact - NEAR_A_TIE) != rounded(exact + NEAR_A_TIE)
    if (is_near_a_tie & ((exact != narrow) | (2 * exact % 1 != 0))).any():
        raise NotImplementedError
    return np.asarray(rounded(exact), np.intp)


def _places(transformation: bytes, old: int, new: int, scale: np.floating[Any]) -> Array:
    """Where each pixel of the result lies in the operand, in the type of `scale`."""
    pixels = np.arange(new, dtype=scale.dtype)
    if transformation == b"align_corners":
        return pixels * (old - 1) / max(new - 1, 1)
    if transformation == b"asymmetric" or (transformation == b"pytorch_half_pixel" and new == 1):
        return pixels / scale
    return np.asarray((pixels + 0.5) / scale - 0.5)


def _linear(op: Operation, x: Tensor, places: dict[int, Array]) -> list[Any]:
    def interpolated(feed: Feed) -> list[Array]:
        [y] = feed.values()
        for axis, unclipped in places.items():
            left, share = np.divmod(np.clip(unclipped, 0, y.shape[axis] - 1), 1)
            low, high = (y.take(left.astype(np.intp) + step, axis, mode="clip") for step in (0, 1))
            share = share.reshape(-1, *[1] * (y.ndim - axis - 1))
            y = low * (1 - share) + high * share
        return [y]

    return observed(op, [x], lambda feeds: [*map(interpolated, feeds)], [helper.np_dtype_to_tensor_dtype(x.dtype)])


DEFINITIONS: Definitions = {"Resize": _resize}
