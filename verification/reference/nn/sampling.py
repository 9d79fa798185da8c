"""The operators that sample an image between its pixels: RoiAlign and GridSample.

In RoiAlign's `max` mode, `onnx.reference` and the CPU take the largest weighted corner, against the text.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from onnx import helper

from ...model.model import Array, Feed
from ..bounded_tensor import Tensor
from ..fallback import observed
from ..kinds import Opaque, Staircase, declare
from ..operation import Definitions, Operation, require
from ..ops.declared import declare_samples


def _interpolation(start: float, length: float, bins: int, ratio: int, size: int, averaged: bool) -> Array:
    """The weight of each pixel of one axis in each sample, as [bin, sample, pixel]. Or in their average, as one."""
    samples = ratio or max(math.ceil(length / bins), 0)
    kept = ratio or min(samples, 2 * size + 8)  # a box far beyond the image has millions, but few of them touch it
    step, count = length / bins, float(max(samples, 1))
    edges = start + np.arange(bins)[:, None] * step
    first = np.clip((-1 - edges) // (step / count) - 2, 0, count - kept) if kept < samples else 0
    places = edges + (first + np.arange(kept) + 0.5) * step / count
    weights = np.maximum(1 - np.abs(np.clip(places, 0, size - 1)[..., None] - np.arange(size)), 0)
    # The text leaves the border open. As in Mask R-CNN, a sample that is over a pixel outside is 0.
    weights *= ((places >= -1) & (places <= size))[..., None]
    return np.asarray(weights.sum(1, keepdims=True) / count if averaged else weights)


def _roi_align(op: Operation, x: Tensor, boxes: Tensor, images: Tensor) -> list[Any]:
    """Each sample is interpolated, and then those of a bin are pooled."""
    require(len(x.shape) == 4 and len(images.shape) == 1, f"it needs ranks 4 and 1, not {x.shape} and {images.shape}")
    require(boxes.shape == (*images.shape, 4), f"the boxes {boxes.shape} do not fit the indices {images.shape}")
    require(((images.value >= 0) & (images.value < x.shape[0])).all(), f"an index is beyond a batch of {x.shape[0]}")
    bins, samples = (op.get("output_height", 1), op.get("output_width", 1)), op.get("sampling_ratio", 0)
    scale, takes_largest = op.get("spatial_scale", 1.0), op.get("mode", b"avg") == b"max"
    shifts = op.opset >= 16 and op.get("coordinate_transformation_mode", b"half_pixel") == b"half_pixel"

    if takes_largest:
        declare(Opaque([x, boxes, images]))
    elif not samples:  # a bin gets a sample for each pixel that it has begun
        declare(Staircase(boxes.like((boxes.value[:, [3, 2]] - boxes.value[:, [1, 0]]) * scale / bins)))

    def aligned(feed: Feed) -> list[Array]:
        features, corners, indices = feed.values()
        y = np.zeros((len(indices), x.shape[1], *bins))
        for number, (box, index) in enumerate(zip(corners * scale - 0.5 * shifts, indices, strict=True)):
            starts, lengths = box[[1, 0]], np.maximum(box[[3, 2]] - box[[1, 0]], -np.inf if shifts else 1)
            rows, columns = (
                _interpolation(starts[axis], lengths[axis], bins[axis], samples, x.shape[2 + axis], not takes_largest)
                for axis in (0, 1)
            )
            if rows.size and columns.size:
                high, wide = rows.any((0, 1)), columns.any((0, 1))  # the pixels that the box touches
                part = features[index][:, high][:, :, wide]
                sampled = np.einsum("chw,ijh,klw->cikjl", part, rows[..., high], columns[..., wide], optimize=True)
                y[number] = sampled.max((3, 4))
        return [y]

    types = [helper.np_dtype_to_tensor_dtype(x.dtype)]
    return observed(op, [x, boxes, images], lambda feeds: [*map(aligned, feeds)], types)


def _places(op: Operation, grid: Array, size: int) -> Array:
    """In pixels, along an axis of this size."""
    margin = 0.0 if op.get("align_corners") else 0.5
    width, padding = size - 1 + 2 * margin, op.get("padding_mode", b"zeros")
    places = (grid + 1) / 2 * width - margin
    if padding == b"reflection" and width:
        places = width - np.abs((places + margin) % (2 * width) - width) - margin
    return np.asarray(np.clip(places, *((-2, size + 1) if padding == b"zeros" else (0, size - 1))))


def _grid_sample(op: Operation, x: Tensor, grid: Tensor) -> list[Any]:
    sizes, mode = x.shape[2:], op.get("mode", b"linear")
    if b"cubic" in mode or not (x.unit and x.value.size and np.isfinite(grid.value).all()):
        raise NotImplementedError("a cubic GridSample, or one of integers or at no place")
    fits = len(grid.shape) == len(x.shape) and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(sizes))
    require(fits, f"a grid of {grid.shape} does not fit {x.shape}")
    declare_samples(op, x, grid)

    def sampled(feed: Feed) -> list[Array]:
        image, points = feed.values()
        taps = []
        for axis, size in enumerate(sizes):
            places = _places(op, np.nan_to_num(points[..., -1 - axis]), size)
            below = np.floor(places)
            pairs = (
                [(np.rint(places), 1)]
                if mode == b"nearest"
                else [(below, below + 1 - places), (below + 1, places - below)]
            )
            taps.append(
                [(at.clip(0, size - 1).astype(int), weight * ((at >= 0) & (at < size))) for at, weight in pairs]
            )
        batch = np.arange(len(image)).reshape(-1, *[1] * len(sizes))
        terms = (
            np.moveaxis(image, 1, -1)[batch, *(at for at, _ in corner)]
            * np.prod([weight for _, weight in corner], 0)[..., None]
            for corner in product(*taps)
        )
        return [np.moveaxis(np.asarray(sum(terms)), -1, 1)]

    return observed(op, [x, grid], lambda feeds: [*map(sampled, feeds)], [helper.np_dtype_to_tensor_dtype(x.dtype)])


DEFINITIONS: Definitions = {"RoiAlign": _roi_align, "GridSample": _grid_sample}
