"""Resize, RoiAlign, GridSample and DFT are linear in their data, so each result is a weighted sum of its elements."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import add, mul
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..ir.constant_folding import dimensions
from ..ir.graph import Array, Value
from .formulas import in_float32
from .spelling import spelling
from .terms import Call, Term

# Places and weights are arrays where the sizes are fixed, and float64 terms where they are open.
Numbers = Any
MOST_TAPS = 64
LARGEST_BASIS = 2**22  # elements of the matrix that stands for a DFT
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Max": np.maximum,
    "Min": np.minimum,
}


def _of(function: str, x: Numbers, *others: Numbers) -> Numbers:
    if not (term := next((each for each in (x, *others) if isinstance(each, Term)), None)):
        return FUNCTIONS[function](x, *others)
    return term.call.op(function, x, *others)


def _clipped(x: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return _of("Min", _of("Max", x, low), high)


def _as_number(condition: Numbers) -> Numbers:
    return condition.cast(TensorProto.DOUBLE) if isinstance(condition, Term) else condition * 1.0


def _as_term(c: Call, numbers: Numbers, dtype: int) -> Term:
    if isinstance(numbers, Term):
        return numbers.cast(dtype)
    return c.term(np.asarray(numbers, helper.tensor_dtype_to_np_dtype(dtype)))


def _length(x: Term, axis: int) -> Numbers:
    size = x.shape[axis]
    return float(size) if isinstance(size, int) else x.size(axis).reshaped().cast(TensorProto.DOUBLE)


def _targets(c: Call, x: Term, scales: Term | None, sizes: Term | None) -> Iterator[tuple[int, Numbers, Numbers]]:
    """Each of the node's axes, with its scale and its new length."""
    axes = [axis % x.rank for axis in c.get("axes") or range(x.rank)]
    if scales and scales.shape != (0,):
        for axis, scale in zip(axes, scales.array.tolist(), strict=True):
            yield axis, scale, _of("Floor", _length(x, axis) * scale)
        return
    c.require(sizes and isinstance(sizes.operand, Value))
    assert sizes and isinstance(sizes.operand, Value)
    known: Sequence[int | str | None] = dimensions(sizes.operand) or [None] * len(axes)
    lengths: list[Numbers] = []
    for slot, size in enumerate(known):
        entry = size if isinstance(size, int) else sizes.op("Gather", c.term(slot)).cast(TensorProto.DOUBLE)
        lengths.append(entry if isinstance(entry, Term) else float(entry))
    ratios = [new / _length(x, axis) for axis, new in zip(axes, lengths, strict=True)]
    if policy := {"not_larger": "Min", "not_smaller": "Max"}.get(c.get("keep_aspect_ratio_policy", "stretch")):
        scale = reduce(lambda a, b: _of(policy, a, b), ratios)
        yield from ((axis, scale, _of("Floor", scale * _length(x, axis) + 0.5)) for axis in axes)
        return
    for axis, size, ratio, new in zip(axes, known, ratios, lengths, strict=True):
        yield axis, 1.0 if size is not None and size == x.shape[axis] else ratio, new


def _places(c: Call, old: Numbers, new: Numbers, scale: Numbers, box: list[float]) -> Numbers:
    """Where each pixel of the result lies in the operand."""
    pixels: Numbers = np.arange(new) if not isinstance(new, Term) else c.op("Range", 0.0, new, 1.0)
    if isinstance(old, Term) or isinstance(scale, Term):
        pixels = _as_term(c, pixels, TensorProto.DOUBLE)
    steps, several = _of("Max", new - 1, 1.0), _of("Min", new - 1, 1.0)
    steps, several = (each if isinstance(each, Term) else float(each) for each in (steps, several))
    match mode := c.get("coordinate_transformation_mode", "half_pixel"):
        case "asymmetric":
            return pixels / scale
        case "align_corners":
            return pixels * (old - 1) / steps
        case "tf_crop_and_resize":
            return (pixels + 0.5 * (1 - several)) * (box[1] - box[0]) * (old - 1) / steps + (old - 1) * box[0]
    centred = (pixels + 0.5) / scale - 0.5
    if mode == "half_pixel_symmetric":
        return centred + old / 2 * (1 - new / (old * scale))
    c.require(mode in ("half_pixel", "pytorch_half_pixel"))
    return centred if mode == "half_pixel" else centred * several


def _filter(c: Call, distance: Numbers) -> Numbers:
    if c.get("mode") == "linear":
        return _of("Max", 1 - distance, 0.0)
    a, near, far = c.get("cubic_coeff_a", -0.75), _of("Min", distance, 1.0), _clipped(distance, 1.0, 2.0)
    return ((a + 2) * near - (a + 3)) * near * near + 1 + a * (far - 1) * (far - 2) * (far - 2)  # each is 0 at 1


def _taps(c: Call, places: Numbers, old: Numbers, scale: Numbers) -> list[tuple[Numbers, Numbers]]:
    """The pixels that count at each place, and their weights."""
    c.require(not (c.get("antialias") and isinstance(scale, Term)))
    squeeze = min(scale, 1.0) if c.get("antialias") else 1.0
    reach, below = math.ceil((1 if c.get("mode") == "linear" else 2) / squeeze), _of("Floor", places)
    c.require(2 * reach <= MOST_TAPS)
    pixels = [below + step for step in range(1 - reach, reach + 1)]
    inside = [_clipped(pixel, 0.0, old - 1) for pixel in pixels]
    weights = [_filter(c, _of("Abs", places - pixel) * squeeze) for pixel in pixels]
    if c.get("exclude_outside"):
        weights = [w * _as_number(_of("Abs", a - b) < 0.5) for w, a, b in zip(weights, pixels, inside, strict=True)]
    total = reduce(add, weights)
    return [(pixel, weight / total) for pixel, weight in zip(inside, weights, strict=True)]


def _nearest(c: Call, places: Numbers) -> Numbers:
    roundings = {"round_prefer_floor": ("Ceil", -0.5), "round_prefer_ceil": ("Floor", 0.5)}
    function, shift = roundings.get(mode := c.get("nearest_mode", "round_prefer_floor"), (mode.capitalize(), 0.0))
    return _of(function, places + shift)


def _resize(c: Call, x: Term, roi: Term | None = None, scales: Term | None = None, sizes: Term | None = None) -> Term:
    """One axis after the other."""
    is_nearest = c.get("mode", "nearest") == "nearest"
    c.require(c.opset >= 11 and (is_nearest or x.is_float))
    crops, y = c.get("coordinate_transformation_mode") == "tf_crop_and_resize", x
    targets = [*_targets(c, x, scales, sizes)]
    boxes = roi.array.reshape(2, -1).T.tolist() if roi and crops else [[0, 1]] * len(targets)
    outside = []
    for (axis, scale, new), box in zip(targets, boxes, strict=True):
        if scale == 1 and box == [0, 1]:
            continue
        old = _length(x, axis)
        places = _places(c, old, new if isinstance(new, Term) else float(new), scale, box)

        def along(numbers: Numbers, dtype: int, axis: int = axis) -> Term:
            return _as_term(c, numbers, dtype).reshaped(-1, *[1] * (x.rank - axis - 1))

        def gathered(y: Term, pixels: Numbers, axis: int = axis) -> Term:
            return y.op("Gather", _as_term(c, pixels, TensorProto.INT64), axis=axis)

        if is_nearest:
            y = gathered(y, _clipped(_nearest(c, places), 0.0, old - 1))
        else:
            y = reduce(add, (gathered(y, at) * along(weight, x.dtype) for at, weight in _taps(c, places, old, scale)))
        if crops:
            outside.append(along(_of("Abs", _clipped(places, 0.0, old - 1) - places) > 0, TensorProto.BOOL))
    for mask in outside:
        y = mask.where(c.get("extrapolation_value", 0.0), y)
    return y


def _pixels(x: Term, images: Term, places: Iterable[Term]) -> Term:
    """The channels of these images at these whole places. The channels become the last axis."""
    rank = x.rank
    if not all(isinstance(size, int) for size in x.shape[2:]):  # an empty image gets a pixel of 0 to read
        x, places = x.op("Pad", [0] * (rank + 2) + [1] * (rank - 2)), (at.op("Max", 0) for at in places)
    table = x.transposed(0, *range(2, rank), 1).op("Flatten", axis=rank - 1)
    for axis, at in enumerate(places, 2):
        images = images * x.size(axis) + at.cast(TensorProto.INT64)
    return table.op("Gather", images)


def _samples(c: Call, start: Term, length: Term, bins: int, size: Term) -> list[tuple[Term, Term]]:
    """Along one axis: the two pixels beside each sample with their weights, as [box, bin, sample].

    Where the boxes decide the number of samples, all get the most that any has. The spare ones repeat the last, and
    have no weight in an average. Samples are then over half a pixel apart, so a box far beyond the image needs only
    those that begin just before it.
    """
    step, floats = length / bins, start.dtype
    starts = start + _as_term(c, np.arange(bins)[:, None], floats) * step
    if ratio := c.get("sampling_ratio", 0):
        turns, count = _as_term(c, np.arange(ratio), floats), _as_term(c, ratio, floats)
    else:
        count = step.op("Ceil")
        most = c.op("Concat", count.reshaped(-1), _as_term(c, [1], floats), axis=0).op("ReduceMax", keepdims=0)
        most = most.op("Min", 2 * size.reshaped() + 12).cast(TensorProto.INT64)
        skipped = ((-2 - starts) / (step / count.op("Max", 1)).op("Max", 0.5) - 0.5).op("Floor").op("Max", 0)
        turns = skipped + c.op("Range", c.term(0), most, 1).cast(floats)
    places = starts + (turns.op("Min", count - 1) + 0.5) * step / count.op("Max", 1)
    counted = (count > 0).cast(floats) if c.get("mode") == "max" else (turns < count).cast(floats) / count.op("Max", 1)
    weight = (places < -1).where(0, (places > size).where(0, counted))  # a sample that is over a pixel outside is 0
    places = _clipped(places, 0, size - 1)
    below = places.op("Floor")
    return [(below, (below + 1 - places) * weight), ((below + 1).op("Min", size - 1), (places - below) * weight)]


def _roi_align(c: Call, x: Term, boxes: Term, images: Term) -> Term:
    """The samples lie along the axes [box, row, sample, column, sample, channel]."""
    shifts = c.opset >= 16 and c.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    corners, axes = boxes * c.get("spatial_scale", 1.0) - 0.5 * shifts, []
    for axis, name in (2, "output_height"), (3, "output_width"):
        start, end = (corners.sliced(1, at, at + 1).op("Unsqueeze", axes=[2]) for at in (3 - axis, 5 - axis))
        length = end - start if shifts else (end - start).op("Max", 1)
        samples = _samples(c, start, length, c.get(name, 1), x.size(axis).cast(boxes.dtype))
        others = [3, 4] if axis == 2 else [1, 2]
        axes.append([[each.op("Unsqueeze", axes=others) for each in sample] for sample in samples])
    images = images.op("Unsqueeze", axes=[1, 2, 3, 4])
    terms = (
        _pixels(x, images, [row, column]) * (high * wide).op("Unsqueeze", axes=[5])
        for (row, high), (column, wide) in product(*axes)
    )
    pool = "ReduceMax" if c.get("mode") == "max" else "ReduceSum"
    return reduce(add, terms).op(pool, axes=[2, 4], keepdims=0).transposed(0, 3, 1, 2)


def _grid_taps(c: Call, coordinates: Term, size: Term) -> list[tuple[Term, Term]]:
    """Along one axis: the pixels that count at each point, and their weights. Those outside have none."""
    margin, padding = 0.0 if c.get("align_corners") else 0.5, c.get("padding_mode", "zeros")
    width = size - (1 - 2 * margin)
    places = (coordinates + 1) * 0.5 * width
    if padding == "reflection":
        period = (2 * width).op("Max", 1)
        places = (places - (places / period).op("Round") * period).op("Abs")
    places = _clipped(places - margin, *((-2, size + 1) if padding == "zeros" else (0, size - 1)))
    below = places.op("Floor")
    is_nearest = c.get("mode") == "nearest"
    taps = [(places.op("Round"), 1)] if is_nearest else [(below, below + 1 - places), (below + 1, places - below)]
    return [
        (_clipped(at, 0, size - 1), (at > -1).cast(size.dtype) * (at < size).cast(size.dtype) * w) for at, w in taps
    ]


def _grid_sample(c: Call, x: Term, grid: Term) -> Term:
    """Kernels disagree on how a cubic one meets the border."""
    c.require(x.is_float and "cubic" not in c.get("mode", ""))
    count = x.rank - 2
    axes = [
        _grid_taps(c, grid.op("Gather", c.term(count - 1 - axis), axis=-1), x.size(2 + axis).cast(grid.dtype))
        for axis in range(count)
    ]
    images = c.op("Range", c.term(0), x.size(0).reshaped(), 1).op("Unsqueeze", axes=range(1, count + 1))
    terms = []
    for corner in product(*axes):
        weight = reduce(mul, (weight for _, weight in corner)).cast(x.dtype).op("Unsqueeze", axes=[count + 1])
        terms.append((weight > 0).where(_pixels(x, images, (at for at, _ in corner)) * weight, 0))
    return reduce(add, terms).transposed(0, count + 1, *range(1, count + 1))


def _fourier_basis(c: Call, given: int, parts: int, length: int | None) -> Array:
    """What each element of a signal adds to each of the result, as [element, part, element, part]."""
    inverse, onesided = c.get("inverse"), c.get("onesided")
    length = length or (2 * (given - 1) if inverse and onesided else given)
    half = length // 2 + 1
    c.require(length and 4 * given * length <= LARGEST_BASIS)
    old, new = np.arange(given)[:, None], np.arange(half if onesided and not inverse else length)
    waves = np.exp((2j if inverse else -2j) * np.pi * (old * new % length) / length) / (length if inverse else 1)
    if inverse and onesided:  # an element also stands for its mirror image, unless it is its own
        waves *= (old < half) * np.where(2 * old % length, 2, 1)
    waves = np.stack([waves, 1j * waves][:parts], 1) * (old < length)[:, None]
    return np.stack([waves.real] if inverse and onesided else [waves.real, waves.imag], -1)


def _fourier(c: Call, x: Term, length: Term | None = None, along: Term | None = None) -> Term:
    axis = (int(along.array.item()) if along else c.get("axis", 1 if c.opset < 20 else -2)) % x.rank
    basis = _fourier_basis(c, x.fixed(axis), x.fixed(-1), int(length.array.item()) if length else None)
    others = [other for other in range(x.rank - 1) if other != axis]
    rows = x.transposed(*others, axis, x.rank - 1).op("Flatten", axis=len(others))
    y = rows @ _as_term(c, basis.reshape(math.prod(basis.shape[:2]), -1), x.dtype)
    y = y.reshaped(*map(x.size, others), *basis.shape[2:])
    return y.transposed(*np.argsort([*others, axis, x.rank - 1]).tolist())


weighted_sums = spelling(
    "weighted-sums",
    "as weighted sums of its elements",
    {
        "Resize": in_float32(_resize),
        "RoiAlign": in_float32(_roi_align),
        "GridSample .GridSample": in_float32(_grid_sample),
        "DFT": in_float32(_fourier),
    },
)
