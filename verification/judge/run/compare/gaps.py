"""Measures of how far two arrays lie apart."""

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array
from ....reference.bounded_tensor import MASKING, Tensor, in_pieces

FAR_SHARE = 1 / 8  # of the largest value. No rounding is believed to explain so much in one element
GROSS_LOSS = 0.5  # a region that loses more could hide any fault, unless the user allows an output that much


def alike(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def gross_loss(max_loss: float | None) -> float:
    return max(GROSS_LOSS, max_loss or 0)


def loss(truth: Array, found: Array) -> float:
    """The root mean square of the difference, over that of the truth. Infinite where a number was lost.

    Integers may be labels, whose size means nothing, so they lose no more than the share of them that changed.
    """
    changed = np.inf if truth.dtype.kind == "f" else np.count_nonzero(truth != found) / max(truth.size, 1)
    if truth.dtype.kind in "OU":
        return changed
    squares, peak = np.zeros(2), Tensor(truth, truth.dtype).peak
    with np.errstate(all="ignore"):
        for _, pieces in in_pieces(truth, found):
            a, b = (piece[np.isfinite(pieces[0])].astype(np.float64) for piece in pieces)
            weight = np.minimum(1, peak / np.abs(a)) if peak else 1  # a mask's huge numbers count as ordinary ones
            squares += np.square(a * weight).sum(), np.square((b - a) * weight).sum()
    lost = float(np.sqrt(squares[1] / (squares[0] or 1))) if np.isfinite(squares[1]) else np.inf
    return min(lost, changed)


def largest_gap(truth: Array, found: Array) -> float:
    """Infinite for another shape, other strings, or a number on one side alone."""
    if truth.shape != found.shape:
        return np.inf
    if (same := alike(truth, found)).all() or truth.dtype.kind == "O":
        return 0 if same.all() else np.inf
    with np.errstate(all="ignore"):
        gaps = np.abs(np.asarray(truth, np.float64)[~same] - np.asarray(found, np.float64)[~same])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max()) or np.inf  # 0 is between large integers


@np.errstate(all="ignore")
def relative_gap(truth: Array, found: Array) -> float:
    """The largest gap, as a share of the truth's ordinary size, or of the element itself if that is larger."""
    if truth.shape != found.shape or not is_float(truth.dtype):
        return largest_gap(truth, found)
    if not np.count_nonzero(truth != found):
        return 0.0
    widest = _extent(np.subtract(truth, found, dtype=np.float64 if truth.itemsize < 4 else None))
    if widest < np.inf and (largest := _extent(truth)) < MASKING:  # all are numbers, and none stands apart
        return widest / largest if largest else np.inf
    gaps, peak = np.abs(np.subtract(truth, found, dtype=np.float64)), Tensor(truth, truth.dtype).peak
    gaps = np.where(alike(truth, found), 0, gaps / np.maximum(peak, np.abs(truth), dtype=np.float64))
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())


def _extent(array: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    return max(float(array.max()), -float(array.min()))
