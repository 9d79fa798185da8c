"""How far a device's results may be from the float64 truth.

An element is allowed

    2·|device(before) − truth| + BOUNDS·bound + |truth(after) − truth|

The first term is what the device does to the original anyway, and the last is what float64 has already tolerated. The
bound is the smaller of the original's and the result's, so that a result gains nothing by computing badly. An element
is *masked* where that proves nothing: the original is itself off, or the allowance exceeds the largest value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....model.model import Array, Feed
from ....reference.bounded_tensor import Tensor, in_pieces, tensors_in_pieces
from ...finding import Difference, Measure
from .gaps import alike
from .tolerance import BOUNDS, Outputs

LARGEST_RATIO = 1e30  # stands for infinity, which JSON lacks
Truths = Sequence[tuple[Outputs, Outputs | None]]  # for each feed, the original's outputs and the result's


@dataclass
class Accuracy:
    """`ratio` is the worst error over its allowance, on the feed of `feed_index`. Above 1 there is a `difference`."""

    ratio: float = 0.0
    feed_index: int = 0
    masked: float = 0.0  # a share of the elements
    difference: Difference | None = None


def compare_to_bound(truths: Truths, found: Sequence[Feed], originals: Sequence[Feed] = ()) -> Accuracy:
    """Measure a device's outputs for the result. Those for the original, if it ran, can only widen the allowance."""
    worst, masked, total = Accuracy(), 0, 0
    for index, (before, after) in enumerate(truths):
        for name in before.keys() & found[index].keys():
            truth, values = before[name], np.asarray(found[index][name])
            original = originals[index].get(name) if originals else None
            if original is not None and original.shape == values.shape != truth.shape:  # the original is itself off
                masked, total = masked + truth.value.size, total + truth.value.size
                continue
            if values.shape != truth.shape:
                difference = Difference(name, Measure.SHAPE, found=values.shape, expected=truth.shape)
                return Accuracy(LARGEST_RATIO, index, difference=difference)
            if values.dtype.kind in "OUS":
                if (values != truth.value).any():
                    return Accuracy(LARGEST_RATIO, index, difference=Difference(name, Measure.TEXT))
                continue
            runs = [values, original] if original is not None and original.shape == truth.shape else [values]
            peak, other = truth.peak, after[name] if after else truth
            for (start, tensors), (_, arrays) in zip(tensors_in_pieces(truth, other), in_pieces(*runs), strict=True):
                gap, allowed, mask = _errors(tensors[0], tensors[1], peak, *arrays)
                with np.errstate(all="ignore"):
                    ratios = np.where(mask | (gap == 0), 0, gap / allowed)
                masked, total = masked + int(mask.sum()), total + mask.size
                if (ratio := min(float(ratios[at := ratios.argmax()]), LARGEST_RATIO)) > worst.ratio:
                    place = tuple(map(int, np.unravel_index(start + at, truth.shape)))
                    elements = float(values[place]), float(truth.value[place])
                    difference = Difference(name, Measure.ELEMENT, float(gap[at]), float(allowed[at]), place, *elements)
                    worst = Accuracy(ratio, index, difference=difference if ratio > 1 else None)
    worst.masked = masked / total if total else 0.0
    return worst


def _errors(
    truth: Tensor, other: Tensor, peak: float, found: Array, original: Array | None = None
) -> tuple[Array, Array, Array]:
    """For each element: its error, its allowance, and whether it is masked."""

    def distance(array: Array) -> Array:
        gap = np.abs(array.astype(np.float64) - truth.value)
        return np.where(alike(array, truth.value), 0, np.where(np.isnan(gap), np.inf, gap))

    with np.errstate(all="ignore"):
        bound, own = truth.error, np.zeros(truth.shape)
        if original is not None:
            own = distance(original)
            # An overflow does no harm where a function saturates, as the tanh of a huge cube does.
            bound = np.where(np.isinf(bound) & (own == 0), truth.rounded(truth.value, 0.0).error, bound)
            bound = np.where((own == 0) & np.isinf(truth.value), 0, bound)
        tolerated = np.nan_to_num(np.abs(other.value.astype(np.float64) - truth.value), posinf=0)
        # Another formula may cancel where the original does not, as HardSwish does near −3.
        floor = peak * truth.unit.eps if truth.unit else 0
        allowed = 2 * own + BOUNDS * np.minimum(np.maximum(bound, floor), other.error) + tolerated
        gap, off = distance(found), np.isinf(bound) | np.isnan(truth.value) | (own > BOUNDS * bound)
        drowned = (allowed > np.maximum(peak or np.inf, np.abs(truth.value))) & (gap <= allowed)
        return gap, allowed, off | drowned
