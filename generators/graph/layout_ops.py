"""Nodes that change a layout or multiply matrices, in the ways that exporters write them."""

from collections.abc import Sequence

import numpy as np

from .builder import Builder, InvalidGraph
from .constants import integers
from .values import Free, Shape, TensorRef, both, broadcast, merged

LAST = 2**63 - 1


def size_of(b: Builder, x: TensorRef, axis: int) -> TensorRef:
    """As a vector of one entry."""
    sizes = b.op("Shape", x, shape=(len(x.shape),), dtype=np.int64)
    return b.op("Gather", sizes, integers(b, [axis]), shape=(1,), axis=0)


def sizes(b: Builder, shape: Shape, *like: TensorRef) -> TensorRef:
    """An open size is read from the first tensor that has it, and is otherwise -1."""
    if not any(isinstance(size, Free) for size in shape):
        return integers(b, shape)
    entries = []
    for size in shape:
        holders = [(x, axis) for x in like for axis, own in enumerate(x.shape) if own is size and isinstance(own, Free)]
        entries.append(size_of(b, *holders[0]) if holders else integers(b, [-1 if isinstance(size, Free) else size]))
    return b.op("Concat", *entries, shape=(len(shape),), axis=0)


def reshaped(b: Builder, x: TensorRef, shape: Shape, *like: TensorRef) -> TensorRef:
    if both(merged(x.shape)) != both(merged(shape)):
        raise InvalidGraph(f"{list(x.shape)} cannot be reshaped to {list(shape)}")
    own = [*x.shape, *[None] * len(shape)]
    target = [size if not isinstance(size, Free) else 0 if own[i] is size else -1 for i, size in enumerate(shape)]
    computed = b.pick("reshape-target", "constant", "computed") == "computed" or target.count(-1) > 1
    return b.op("Reshape", x, sizes(b, shape, x, *like) if computed else integers(b, target), shape=shape)


def transposed(b: Builder, x: TensorRef, *perm: int) -> TensorRef:
    if len(perm) != len(x.shape):
        raise InvalidGraph(f"{list(x.shape)} does not have {len(perm)} axes")
    steps = [list(perm)]
    if b.pick("transposes", "one", "two") == "two":
        first = [*range(1, len(perm)), 0]
        steps = [first, [first.index(axis) for axis in perm]]
    for step in steps:
        x = b.op("Transpose", x, shape=tuple(x.shape[axis] for axis in step), perm=step)
    return x


def unsqueezed(b: Builder, x: TensorRef, *axes: int) -> TensorRef:
    shape = list(x.shape)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.op("Unsqueeze", x, integers(b, axes), shape=tuple(shape))


def _resized(x: TensorRef, axis: int, size: int) -> Shape:
    return tuple(size if index == axis % len(x.shape) else own for index, own in enumerate(x.shape))


def _spelled(b: Builder, x: TensorRef, axis: int) -> int:
    return axis % len(x.shape) - len(x.shape) * (b.pick("axes", "negative", "positive") == "negative")


def sliced(b: Builder, x: TensorRef, start: int, end: int = LAST, step: int = 1, axis: int = -1) -> TensorRef:
    bounds = (integers(b, [number]) for number in (start, end, _spelled(b, x, axis), step))
    return b.op("Slice", x, *bounds, shape=_resized(x, axis, len(range(x.shape[axis])[start:end:step])))


def parts(b: Builder, x: TensorRef, widths: Sequence[int], axis: int = -1) -> list[TensorRef]:
    if isinstance(x.shape[axis], Free) or sum(widths) != x.shape[axis]:
        raise InvalidGraph(f"the axis {axis} of {list(x.shape)} is open, or is not made of the parts {list(widths)}")
    if b.pick("cut", "split", "slices") == "slices":
        starts = [sum(widths[:index]) for index in range(len(widths) + 1)]
        return [sliced(b, x, starts[index], starts[index + 1], 1, axis) for index in range(len(widths))]
    results = [TensorRef("", x.dtype, _resized(x, axis, width)) for width in widths]
    return b.node("Split", [x, integers(b, widths)], results, axis=_spelled(b, x, axis))


def joined(b: Builder, pieces: Sequence[TensorRef], axis: int = -1) -> TensorRef:
    if len({tuple(map(both, _resized(piece, axis, 0))) for piece in pieces}) > 1:
        raise InvalidGraph(f"{[list(piece.shape) for piece in pieces]} cannot be joined")
    first, other = map(sum, zip(*(both(piece.shape[axis]) for piece in pieces), strict=True))
    size = Free(first, None, other) if any(isinstance(piece.shape[axis], Free) for piece in pieces) else first
    return b.op("Concat", *pieces, shape=_resized(pieces[-1], axis, size), axis=_spelled(b, pieces[0], axis))


def matmul(b: Builder, left: TensorRef, right: TensorRef) -> TensorRef:
    if min(len(left.shape), len(right.shape)) < 2 or both(left.shape[-1]) != both(right.shape[-2]):
        raise InvalidGraph(f"{list(left.shape)} and {list(right.shape)} cannot be multiplied as matrices")
    shape = (*broadcast([left.shape[:-2], right.shape[:-2]]), left.shape[-2], right.shape[-1])
    return b.op("MatMul", left, right, shape=shape)
