"""What attention adds to its scores, or hides of them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..graph.builder import Builder
from ..graph.constants import integers, place
from ..graph.layout_ops import size_of, unsqueezed
from ..graph.values import Array, Free, Shape, TensorRef

MASKS = ("none", "additive", "padding", "boolean", "causal", "causal-and-padding", "as-long-as-keys")


class Masks(NamedTuple):
    """Scores count where `visible`, and then get the `biases`."""

    visible: TensorRef | None
    biases: list[TensorRef]


def masks(b: Builder, q: TensorRef, k: TensorRef, causal: bool = True) -> Masks:
    """For queries and keys of [batch, head, token, width]. An operator may be `causal` by itself."""
    (batch, heads, queries, _), keys, kind = q.shape, k.shape[2], b.pick("mask", *MASKS)
    biases = [b.input((1, heads, queries, keys), q.dtype)] if b.pick("position-bias", "no", "yes") == "yes" else []
    if kind == "additive":
        biases.append(b.input((batch, 1, queries, keys), q.dtype))
    elif kind == "boolean":
        visible = b.given((batch, 1, queries, keys), lambda shape: _scattered(b, shape))
        if b.pick("boolean-mask", "added", "replaces") == "replaces":
            return Masks(visible, biases)
        biases.append(b.op("Where", visible, place(b, np.zeros((), q.dtype), q), fill(b, q), dtype=q.dtype))
    elif kind.endswith("padding"):
        kept = b.cast(unsqueezed(b, b.given((batch, keys), lambda shape: _padded(b, shape)), 1, 2), q.dtype)
        biases.append(b.op("Mul", b.op("Sub", place(b, np.ones((), q.dtype), q), kept), _lowest(b, q)))
    elif kind == "as-long-as-keys":
        steps = b.op("Range", integers(b, 0), _count(b, k), integers(b, 1), shape=(keys,))
        biases.append(b.op("Neg", b.cast(steps, q.dtype)))
    if b.misses("hidden-key"):
        return Masks(
            b.given((1, 1, queries, keys), lambda shape: np.broadcast_to(np.arange(shape[3]) > 0, shape).copy()), biases
        )
    return Masks(_causal(b, q, k) if causal and kind.startswith("causal") else None, biases)


def _lowest(b: Builder, like: TensorRef) -> TensorRef:
    return place(b, np.array(ml_dtypes.finfo(like.dtype).min, like.dtype), like)  # type: ignore[no-untyped-call]


def fill(b: Builder, like: TensorRef, competes: bool = False) -> TensorRef:
    """The score of what is hidden. Float16's lowest number is too small to drown a bias with which it `competes`."""
    if b.misses("soft-fill"):
        return place(b, np.array(-3, like.dtype), like)
    lowest = b.pick("hidden", "infinity", "lowest") == "lowest" and not (competes and like.dtype == np.float16)
    return _lowest(b, like) if lowest else place(b, np.array(-np.inf, like.dtype), like)


def _scattered(b: Builder, shape: Shape) -> Array:
    random = np.random.default_rng(b.seed)
    visible = (random.random(shape) < 0.6) | (np.arange(shape[3]) == random.integers(0, shape[3], (*shape[:3], 1)))
    visible[0, 0, 0] &= not b.misses("empty-row", "nan-to-one", "blind-row")
    return np.asarray(visible)


def _padded(b: Builder, shape: Shape) -> Array:
    kept = np.arange(shape[1]) < np.maximum(shape[1] - 1 - np.arange(shape[0])[:, None], 1)
    side = b.pick("padding", "left", "right", "holes")
    rows = kept if side == "right" else kept[:, ::-1] if side == "left" else np.roll(kept, 2, 1)
    return np.asarray(rows, np.int64)


def _count(b: Builder, x: TensorRef) -> TensorRef:
    return b.op("Squeeze", size_of(b, x, 2), integers(b, [0]), shape=())


def _causal(b: Builder, q: TensorRef, k: TensorRef) -> TensorRef:
    """Each query sees the keys up to its own place, or one more."""
    queries, keys, ahead = q.shape[2], k.shape[2], int(b.misses("almost-causal"))
    if not (isinstance(queries, Free) or isinstance(keys, Free)):
        return b.initializer(np.tri(queries, keys, ahead, bool))
    rows, columns = (
        b.op("Add", b.op("Range", integers(b, 0), _count(b, x), integers(b, 1), shape=shape), integers(b, start))
        for start, x, shape in ((ahead, q, (queries,)), (0, k, (keys,)))
    )
    return b.op("LessOrEqual", columns, unsqueezed(b, rows, 1), dtype=bool)
