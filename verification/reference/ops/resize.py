"""Resize in its usual forms: nearest, and linear on floats. Any other form is left to `onnx.reference`.

So is a form whose result depends on the type in which a kernel computes its coordinates.
"""

from functools import partial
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
    rounding = ROUNDINGS.get(op.get("nearest_mode", b"round_prefer_floor"))
    is_usual = mode == b"nearest" or (mode == b"linear" and x.unit)
    if op.opset < 11 or not (is_usual and rounding and transformation in TRANSFORMATIONS and x.value.size):
        raise NotImplementedError
    for unused in "cubic_coeff_a", "extrapolation_value":
        op.get(unused)
    places = {
        axis: [_places(transformation, x.shape[axis], size, kind(scale)) for kind in (np.float64, np.float32)]
        for axis, (scale, size) in enumerate(_targets(op, x, *filled(operands, 3)[1:]))
        if scale != 1
    }
    if is_watched():
        declare_resize(op, x, *operands)
    if mode == b"linear":
        [y], scales = _linear(op, x, {axis: exact for axis, (exact, _) in places.items()}), filled(operands, 3)[1]
        if scales and scales.value.size and not scales.is_exact:  # a rounded scale moves each place
            off = scales.value + scales.error
            moved = {axis: _places(transformation, x.shape[axis], y.shape[axis], off[axis]) for axis in places}
            y.variance = y.variance + np.square(_linear(op, x.like(x.value), moved)[0].value - y.value)
        return y
    for axis, (exact, narrow) in places.items():
        is_near_a_tie = rounding(exact - NEAR_A_TIE) != rounding(exact + NEAR_A_TIE)
        if (is_near_a_tie & ((exact != narrow) | (2 * exact % 1 != 0))).any():
            raise NotImplementedError
        x = x.moved(partial(np.take, indices=rounding(exact).astype(np.intp), axis=axis, mode="clip"))
    return x.like(x.value, x.variance)


def _targets(op: Operation, x: Tensor, scales: Tensor | None, sizes: Tensor | None) -> list[tuple[float, int]]:
    """The scale and the new size of each axis."""
    given = [each for each in (scales, sizes) if each and each.value.size]
    if len(given) != 1 or given[0].shape != (len(x.shape),) or "axes" in op.attributes:
        raise NotImplementedError
    if given[0] is sizes:
        lengths = given[0].value
        factors = lengths / x.shape
    else:
        factors = given[0].value.astype(np.float32)
        lengths = np.floor(factors.astype(np.float64) * x.shape)
        if not np.array_equal(lengths, np.floor(factors * np.array(x.shape, np.float32))):
            raise NotImplementedError
    if not (np.isfinite(lengths) & (lengths > 0)).all() or ((lengths == x.shape) & (factors != 1)).any():
        raise NotImplementedError
    return [*zip(map(float, factors), map(int, lengths), strict=True)]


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
