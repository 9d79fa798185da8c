"""Other spellings of the operators that only move elements."""

import itertools
from typing import Any

import numpy as np

from .spelling import spelling
from .terms import END, Call, Term


def _counted_forwards(c: Call, x: Term, indices: Term, *others: Term) -> list[Term]:
    if "ND" in c.node.op:
        first = c.get("batch_dims", 0)
        sizes = c.sizes(*map(x.size, range(first, first + indices.fixed(-1))))
    else:
        sizes = x.size(c.get("axis", 0)).reshaped()
    return c.again(x, (indices < 0).where(indices + sizes.cast(indices.dtype), indices), *others)


def _split(c: Call, x: Term, split: Term | None = None) -> list[Term]:
    axis, count = c.get("axis", 0), len(c.node.outputs)
    if parts := split.array.tolist() if split else c.get("split"):
        ends: list[Any] = [0, *itertools.accumulate(parts)]
    else:
        part = -(-size // count) if isinstance(size := x.shape[axis], int) else (x.size(axis) + (count - 1)) / count
        ends = [0, *(part * turn for turn in range(1, count)), END]
    # A session would make a Split of Slices that read one tensor.
    return [(x.fenced() if turn else x).sliced(axis, *part) for turn, part in enumerate(itertools.pairwise(ends))]


def _cropping_pad(c: Call, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None) -> list[Term]:
    """In the other modes it is not said whether what is cut off is still mirrored."""
    front, back = pads.array.reshape(2, -1)
    c.require((pads.array < 0).any() and c.get("mode", "constant") == "constant")
    padded = c.again(x, c.term(np.maximum(pads.array, 0)), fill, axes)[0].fenced()
    listed = axes.array.tolist() if axes else list(range(len(front)))
    return [padded.op("Slice", np.maximum(-front, 0).tolist(), np.where(back < 0, back, END).tolist(), listed)]


def _gather_from_part(c: Call, x: Term, indices: Term) -> list[Term]:
    """Along its other axes, only as much of the data is read as the indices are long."""
    others = [
        axis for axis in range(x.rank) if axis != c.get("axis", 0) % x.rank and x.shape[axis] != indices.shape[axis]
    ]
    c.require(others)
    return c.again(x.op("Slice", [0] * len(others), c.sizes(*map(indices.size, others)), others), indices)


def _slice_by_gather(
    c: Call, x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None
) -> Term:
    """A Slice of the positions says which ones to gather. A session computes that ahead, or on the CPU."""
    count = starts.fixed(0)
    for slot, axis in enumerate(axes.array.tolist() if axes else range(count)):
        places = c.op("Range", c.term(0), x.op("Shape").op("Gather", c.term(axis)), 1)
        start, end, step = (
            each.cast(places.dtype).sliced(0, slot, slot + 1) if each else [1] for each in (starts, ends, steps)
        )
        x = x.op("Gather", places.op("Slice", start, end, [0], step), axis=axis)
    return x


def _reverse_by_gather(c: Call, x: Term, lengths: Term) -> Term:
    time = c.get("time_axis", 0)
    steps, ends = (
        each.reshaped(*(-1 if axis == own else 1 for axis in range(x.rank)))
        for each, own in ((c.op("Range", c.term(0), x.size(time).reshaped(), 1), time), (lengths, 1 - time))
    )
    return x.op("GatherElements", (steps < ends).where(ends - 1 - steps, steps).op("Expand", x.op("Shape")), axis=time)


def _pad_by_gather(c: Call, x: Term, pads: Term, _: Term | None = None, axes: Term | None = None) -> Term:
    """A reflection or a wrap repeats where the padding is wider than the tensor."""
    mode, y = c.get("mode", "constant"), x
    c.require(mode != "constant" and (pads.array >= 0).all() and pads.array.any())
    widths = pads.array.reshape(2, -1).T.tolist()
    for axis, (front, back) in zip(axes.array.tolist() if axes else range(x.rank), widths, strict=True):
        if not (front or back):
            continue
        last = x.size(axis).reshaped() - 1
        places = c.op("Range", c.term(-front), last + (back + 1), 1)
        if mode == "wrap":
            places = places.op("Mod", last + 1)
        elif mode == "reflect":
            places = last - (places.op("Mod", (last > 0).where(2 * last, 1)) - last).op("Abs")
        else:
            places = (places < 0).where(0, (places > last).where(last, places))
        y = y.op("Gather", places, axis=axis)
    return y


positive_indices = spelling(
    "positive-indices",
    "with its indices counted from the front",
    {"Gather GatherElements GatherND ScatterElements ScatterND": _counted_forwards},
)
slices = spelling("slices", "with Slices", {"Split": _split, "Pad": _cropping_pad, "GatherElements": _gather_from_part})
gathers = spelling(
    "gathers", "as Gathers", {"Slice": _slice_by_gather, "ReverseSequence": _reverse_by_gather, "Pad": _pad_by_gather}
)
