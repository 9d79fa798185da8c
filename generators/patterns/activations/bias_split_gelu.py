"""GEGLU: the left half of x + bias, times the Gelu of its right half."""

import numpy as np

from ...graph.builder import Builder
from ...graph.constants import integers
from ...graph.terms import spell, term
from ...graph.values import Shape, TensorRef
from ...spec import NearMiss, Pattern, any_shape
from .bias_gelu import BIAS_NEAR_MISSES, biased, narrowed
from .gelu import gelu

LAST = 2**63 - 1


def _shape(b: Builder) -> Shape:
    if b.near_miss == "other-rank":
        return any_shape(b, 4)[-int(b.pick("how", "2", "4")) :]
    shape = any_shape(b, 3)
    if b.near_miss == "gather-index":  # the bounds come from an axis of size 2, and the halves still broadcast
        return (2, 3, 4)
    return (*shape[:-1], 3) if b.near_miss == "odd-width" else narrowed(b, shape)


def _part(b: Builder, whole: TensorRef, axis: int, size: int, *bounds: TensorRef) -> TensorRef:
    shape = list(whole.shape)
    shape[axis] = size
    return b.op("Slice", whole, *bounds[:2], integers(b, [axis]), *bounds[2:], shape=tuple(shape))


def _computed(b: Builder, whole: TensorRef, axis: int) -> list[TensorRef]:
    """As PyTorch exports `chunk`."""
    measured = 0 if b.misses("gather-index") else axis
    half = (whole.shape[measured] + 1) // 2
    sizes = b.op("Shape", whole, shape=(len(whole.shape),), dtype=np.int64)
    size = b.op("Gather", sizes, integers(b, [measured]), shape=(1,), axis=0)
    step = b.op("Div", b.op("Add", size, integers(b, [1])), integers(b, [2]))
    middle = b.op("Mul", step, integers(b, [1])) if b.pick("times-one", "present", "absent") == "present" else step
    end = b.op("Mul", step, integers(b, [2]))
    start = 1 if b.misses("slice-start") else 0
    left = _part(b, whole, axis, half - start, integers(b, [start]), middle)
    return [left, _part(b, whole, axis, min(half, whole.shape[axis] - half), middle, end)]


def _halves(b: Builder, whole: TensorRef) -> list[TensorRef]:
    axis = len(whole.shape) - 1 if b.pick("axes", "negative", "positive") == "positive" else -1
    axis = 1 if b.misses("other-axis") else axis
    width, cut = whole.shape[axis], b.pick("cut", "computed-slices", "constant-slices", "split")
    half = (width + 1) // 2
    if cut == "computed-slices":
        return _computed(b, whole, axis)
    if cut == "split":
        sizes = [width - 1, 1] if b.misses("uneven") else [half, width - half]
        position = axis % len(whole.shape)
        parts = [TensorRef("", whole.dtype, (*whole.shape[:position], n, *whole.shape[position + 1 :])) for n in sizes]
        if b.pick("split-sizes", "listed", "equal") == "listed" or sizes[0] != sizes[1]:
            return b.node("Split", [whole, integers(b, sizes)], parts, axis=axis)
        return b.node("Split", [whole], parts, axis=axis, **({"num_outputs": 2} if b.opset >= 18 else {}))
    end = LAST if b.pick("slice-end", "width", "largest") == "largest" else width
    bounds = [(0, end, 2), (1, end, 2)] if b.misses("slice-step") else [(0, half, 1), (half, end, 1)]
    return [
        _part(b, whole, axis, len(range(width)[slice(*part)]), *(integers(b, [n]) for n in part)) for part in bounds
    ]


def _site(b: Builder, x: TensorRef) -> TensorRef:
    left, right = _halves(b, biased(b, x))
    if b.misses("swapped-halves"):
        left, right = right, left
    return spell(b, term(left) * gelu(b, right, b.pick("form", "half-last", "contrib", "standard")))


_SQUARE = {"sizes": "square", "dimensions": "static", "sites": "one"}
BIAS_SPLIT_GELU = Pattern(
    "bias-split-gelu",
    _site,
    frozenset(["com.microsoft::BiasSplitGelu"]),
    _shape,
    {
        **BIAS_NEAR_MISSES,
        "tanh-gate": NearMiss("The Gelu is the tanh approximation", {"form": "standard"}),
        "gather-index": NearMiss(
            "The bounds come from the size of another axis", {"cut": "computed-slices", "sites": "one"}
        ),
        "slice-start": NearMiss("The left Slice starts at 1", {"cut": "computed-slices", **_SQUARE}),
        "slice-step": NearMiss("The Slices take every other column", {"cut": "constant-slices"}),
        "uneven": NearMiss("The Split is uneven", {"cut": "split"}),
        "other-axis": NearMiss("The halves are taken along another axis", _SQUARE),
        "swapped-halves": NearMiss("The Gelu is on the left half"),
        "odd-width": NearMiss("The width is odd"),
        "other-rank": NearMiss("The input has a rank that the operator does not take"),
    },
    ("form", "cut"),
)
