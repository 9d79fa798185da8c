"""What counts as a fault at many sizes. It takes more than on a model's own inputs, as bounds are no worst cases.

Among millions of elements some pass their bound by chance, most of all where a kernel sums in float16. And a float32
sum of n terms, or a position among n pixels, may be off by n ulps. A wrong shader is off by far more than either.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from onnx import NodeProto

from ....reference.bounded_tensor import Tensor
from ..compare.tolerance import BOUNDS
from .effort import Shape

TIMES = 8  # the bound
ULPS = 16  # of the largest result, in its own type
ULPS_OF_A_PLACE = 2  # in float32, for each place on the longest axis


def with_margin(truth: Tensor, operands: Iterable[Shape]) -> Tensor:
    """The same values, with the wider bound. Integers stay as exact as they were."""
    if not truth.unit or truth.is_exact:
        return truth
    longest = max((size for shape in (truth.shape, *operands) for size in shape), default=1)
    share = ULPS * truth.unit.eps + ULPS_OF_A_PLACE * longest * truth.unit.accumulating
    error = np.maximum(TIMES * truth.error, share * truth.peak / BOUNDS)
    may_overflow = np.abs(truth.value) + BOUNDS * error > truth.unit.largest
    return truth.like(truth.value, np.where(may_overflow, np.inf, np.square(error)))


def may_pick_either_pixel(node: NodeProto, shapes: Mapping[str, Shape]) -> bool:
    """Whether it takes the nearest pixel to places that float32 rounds, so that no margin would cover a tie."""
    mode = next((attribute.s for attribute in node.attribute if attribute.name == "mode"), None)
    if node.op_type == "GridSample":
        return mode == b"nearest"
    if node.op_type not in ("Resize", "Upsample") or mode not in (None, b"nearest"):
        return False
    sizes = zip(shapes.get(node.input[0], ()), shapes.get(node.output[0], ()), strict=False)
    return any(old and new and new % old and (old % new or (old // new).bit_count() > 1) for old, new in sizes)


def normalizes_one_element(node: NodeProto, shapes: Mapping[str, Shape]) -> bool:
    """Whether an image has shrunk to one number in each group. It has no variance then, and frameworks refuse it."""
    if node.op_type not in ("InstanceNormalization", "GroupNormalization", "GroupNorm"):
        return False
    if len(shape := shapes.get(node.input[0], ())) < 2:
        return False
    groups = next((each.i for each in node.attribute if each.name in ("groups", "num_groups")), shape[1])
    return math.prod(shape[1:]) == groups
