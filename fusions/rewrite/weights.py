"""Turns a matched scale or bias into the vector that a fused operator takes."""

import math
from collections.abc import Sequence

import numpy as np

from ..guards import Guard, mismatch
from ..ir.constant_folding import constant
from ..ir.graph import Scope, Value
from ..ir.symbolic_dims import Derived, Dim, Shape
from ..match.scalar_matcher import Weight
from .rule import Operand, Replacement

WEIGHT_AXES = Guard("weight-axes", "{} of shape {} varies along other axes than the operator's weights do")
WEIGHT_FITS = Guard("weight-fits", "{} of shape {} could widen an input of shape {}")


def weight_shape(weight: Weight) -> Shape:
    if not isinstance(weight, Value):
        return ()
    if weight.is_static:
        return known_shape(weight)
    if (array := constant(weight)) is not None:
        return array.shape
    if weight.shape is None:
        raise mismatch(f"the shape of {weight} is not known")
    return weight.shape


def channel_sizes(new: Replacement, shape: Shape, axes: Sequence[int], *weights: Weight) -> tuple[int, ...]:
    """The sizes of `axes` of `shape`, counted from the end, once each weight is known to vary along them alone.

    A size that inference has lost is taken from the weights: were it 1 at run time, the fused operator would fail
    loudly. One that the caller chooses may well be 1.
    """
    sizes = {axis: shape[axis] for axis in axes}
    for weight in weights:
        dims = weight_shape(weight)
        WEIGHT_FITS.require(len(dims) <= len(shape), weight, list(dims), list(shape))
        for axis in range(-len(dims), 0):
            size = dims[axis]
            if size != 1:
                WEIGHT_AXES.require(axis in sizes and isinstance(size, int), weight, list(dims))
                may_be_1 = sizes.get(axis) == 1 or _is_callers(sizes.get(axis), new.site.root.scope)
                WEIGHT_FITS.require(not may_be_1, weight, list(dims), list(shape))
                if isinstance(sizes.get(axis), str):
                    new.equal.append((sizes[axis], size))
                    sizes[axis] = size
    if not all(isinstance(size, int) for size in sizes.values()):
        raise mismatch("the number of channels is not known")
    return tuple(int(size) for size in sizes.values())


def _is_callers(size: Dim | None, scope: Scope | None) -> bool:
    if isinstance(size, Derived):
        return any(_is_callers(part, scope) for part in size.parts)
    if scope is None or not isinstance(size, str):
        return False
    inputs = (scope.values[entry if isinstance(entry, str) else entry.name] for entry in scope.proto.input)
    return any(size in (value.shape or ()) for value in inputs) or _is_callers(size, scope.parent)


def spread(
    new: Replacement, weight: Weight, axes: Sequence[int], sizes: tuple[int, ...], shape: tuple[int, ...]
) -> Operand:
    """`weight`, with one entry for each position along `axes`, in `shape`."""
    root, dims = new.site.root, weight_shape(weight)
    if not root.dtype:
        raise mismatch(f"the type of {root} is not known")
    if not isinstance(weight, Value):
        return np.full(shape, weight, root.numpy_type)
    if dims == shape and (weight.producer is None or constant(weight) is None):
        return new.typed(weight)
    along = [int(dims[axis]) if -axis <= len(dims) else 1 for axis in axes]
    if (array := constant(weight)) is not None:
        return np.broadcast_to(array.reshape(along), sizes).reshape(shape).astype(root.numpy_type)
    operand = new.typed(weight)
    if math.prod(along) != math.prod(sizes):
        operand = new.op("Expand", new.reshape(operand, along), np.array(sizes, np.int64))
    return new.reshape(operand, shape)


def known_shape(value: Value) -> Shape:
    if (shape := value.shape) is None:
        raise mismatch(f"the rank of {value} is not known")
    return shape
