"""GroupNorm, with and without Swish."""

import numpy as np

from ...generic_near_misses import overridable
from ...graph.builder import Builder
from ...graph.constants import fixed, integers, weight
from ...graph.terms import Term, sigmoid, spell, term
from ...graph.values import Free, Shape, TensorRef, merged
from ...spec import NearMiss, Pattern
from .layer_norm import EPSILONS, standardized

FORMS = ("instance-norm", "moments", "standard", "standard-per-group")
GROUPS = {"2-of-4": (2, 4), "1-of-3": (1, 3), "3-of-3": (3, 3), "4-of-12": (4, 12), "32-of-64": (32, 64)}


def _groups(b: Builder) -> tuple[int, int]:
    return (4, 6) if b.near_miss == "groups-do-not-divide" else GROUPS[b.pick("groups", *GROUPS)]


def _shape(b: Builder) -> Shape:
    rank, channels = b.pick("rank", 4, 3, 5), _groups(b)[1]
    batch, *space = {"small": (2, 2, 3, 2), "single": (1, 5, 2, 1), "square": (4, 4, 4, 4)}[
        b.pick("sizes", "small", "single", "square")
    ]
    batch, space = b.free(batch, "batch"), list(map(b.free, space[: rank - 2], ("height", "width", "depth")))
    return (batch, *space, channels) if b.pick("form", *FORMS) == "moments" else (batch, channels, *space)


def _reshape(b: Builder, x: TensorRef, target: list[int], shape: Shape) -> TensorRef:
    return b.op("Reshape", x, integers(b, target), shape=shape)


def _restored(b: Builder, y: TensorRef, x: TensorRef) -> TensorRef:
    if b.misses("other-shape"):
        swapped = (*x.shape[:-2], x.shape[-1], x.shape[-2])
        return _reshape(b, y, list(swapped), swapped)
    if b.pick("reshape-back", "by-shape", "by-constant") == "by-constant" and not isinstance(x.shape[0], Free):
        return _reshape(b, y, list(x.shape), x.shape)
    return b.op("Reshape", y, b.op("Shape", x, shape=(len(x.shape),), dtype=np.int64), shape=x.shape)


def _instance_norm(b: Builder, x: TensorRef, epsilon: float) -> TensorRef:
    groups, batch = _groups(b)[0], x.shape[0]
    shape = (batch, groups, merged(x.shape[1:], groups))
    spelled = b.pick("reshape-into", "copied-batch", "constant") == "constant" and not isinstance(batch, Free)
    if b.misses("mixes-batches"):
        shape, spelled = (1, groups, merged(x.shape, groups)), True
    grouped = _reshape(b, x, list(shape) if spelled else [0, groups, -1], shape)
    ones, zeros = fixed(b, np.ones(groups), x), fixed(b, np.zeros(groups), x)
    return _restored(b, b.op("InstanceNormalization", grouped, ones, zeros, shape=shape, epsilon=epsilon), x)


def _moments(b: Builder, x: TensorRef, epsilon: float) -> TensorRef:
    """Channels last, as Keras and Flax write it."""
    (groups, channels), rank = _groups(b), len(x.shape) + 1
    shape = (*x.shape[:-1], groups, channels // groups)
    target = [0 if isinstance(size, Free) else size for size in shape]
    if b.misses("regroups-space"):
        target = [shape[0] // 2, shape[1] * 2, *shape[2:]]
        shape = tuple(target)
    axes = (*range(1 - rank, -2), -1)
    if b.misses("mean-over-batch"):
        axes = (-rank, *axes)
    grouped = _reshape(b, x, target, shape)
    if b.pick("weights-applied", "after-reshape", "before-reshape") == "before-reshape":
        gamma, beta = (term(weight(b, shape[-2:], x, centre)) for centre in (1, 0))
        return _restored(b, spell(b, standardized(b, term(grouped), axes, epsilon, gamma, beta)), x)
    return _affine(b, _restored(b, spell(b, standardized(b, term(grouped), axes, epsilon)), x), (channels,))


def _affine(b: Builder, y: TensorRef, shape: Shape) -> TensorRef:
    affine = b.pick("affine", "both", "scale-only", "bias-only", "none", "single-element")
    if affine == "single-element":
        shape = (1,) * len(shape)
    if b.pick("weight-rank", "least", "full") == "full":
        shape = (1,) * (len(y.shape) - len(shape)) + shape
    if b.misses("weights-along-space"):
        shape = y.shape[-1:]
    elif b.misses("weights-raise-rank"):
        shape = (1,) * (len(y.shape) + 1 - len(shape)) + shape
    result = term(y)
    if affine not in ("none", "bias-only"):
        result *= weight(b, shape, y, 1.0)
    if affine not in ("none", "scale-only"):
        result += _overridable(b, shape, y) if b.misses("bias-overridable") else weight(b, shape, y)
    return spell(b, result)


def _overridable(b: Builder, shape: Shape, like: TensorRef) -> TensorRef:
    default, override = (b.numbers.normal(0, 1, shape).astype(like.dtype) for _ in range(2))
    return overridable(b, default, override)


def _site(b: Builder, x: TensorRef) -> TensorRef:
    form, epsilon, (groups, channels) = b.pick("form", *FORMS), b.pick("epsilon", *EPSILONS), _groups(b)
    if form == "moments":
        y = _moments(b, x, epsilon)
    elif form == "instance-norm":
        y = _affine(b, _instance_norm(b, x, epsilon), (channels, *[1] * (len(x.shape) - 2)))
    else:
        b.require_opset(*((21,) if form == "standard" else (18, 20)))
        weights = (weight(b, (channels if form == "standard" else groups,), x, centre) for centre in (1, 0))
        y = b.op("GroupNormalization", x, *weights, shape=x.shape, num_groups=groups, epsilon=epsilon)
    if b.misses("conv-before-swish"):
        kernel = b.initializer(b.numbers.normal(0, 1, (channels, channels, 1, 1)).astype(x.dtype))
        y = b.op("Conv", y, kernel, shape=y.shape)
    return spell(b, _swish(term(y))) if b.pick("swish", "no", "yes") == "yes" else y


def _swish(y: Term) -> Term:
    return y * sigmoid(y)


_PLAIN = {"dimensions": "static", "rank": "4", "sizes": "small", "sites": "one"}
_INSTANCE, _MOMENTS = {"form": "instance-norm", **_PLAIN}, {"form": "moments", **_PLAIN}
GROUP_NORM = Pattern(
    "group-norm",
    _site,
    frozenset(["com.microsoft::GroupNorm", "GroupNormalization"]),
    _shape,
    {
        "conv-before-swish": NearMiss("A Conv sits between the norm and the Swish", {**_INSTANCE, "swish": "yes"}),
        "mixes-batches": NearMiss("The first Reshape mixes the samples of a batch", _INSTANCE),
        "other-shape": NearMiss("A Reshape gives another shape than the input's", _INSTANCE),
        "groups-do-not-divide": NearMiss("The groups do not divide the channels", _INSTANCE),
        "weights-along-space": NearMiss(
            "The scale and bias run along the width",
            {**_INSTANCE, "sizes": "square", "groups": "2-of-4", "affine": "both"},
        ),
        "weights-raise-rank": NearMiss("The weights' rank raises the result's", {**_INSTANCE, "affine": "both"}),
        "bias-overridable": NearMiss(
            "A caller may override the bias, and the input's sizes are open",
            {**_INSTANCE, "dimensions": "unknown", "affine": "both", "scope": "main"},
        ),
        "regroups-space": NearMiss("The first Reshape also merges samples", _MOMENTS),
        "mean-over-batch": NearMiss("The mean takes in the batch axis", _MOMENTS),
    },
    ("form", "swish"),
    beside=frozenset(["Concat", "Gather", "ReduceProd"]),  # for the size of an image with open axes
)
