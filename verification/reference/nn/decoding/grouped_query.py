"""GroupQueryAttention, whose cache may be a longer buffer, a sliding window, or quantized."""

from typing import Any

import ml_dtypes
import numpy as np

from ....model.model import Array
from ...bounded_tensor import Tensor, joined
from ...operation import Definitions, Operation, filled, require
from ...ops.movement import looks_up
from ...ops.reductions import softmax
from ..attention import (
    appended,
    biased,
    capped,
    declare_window,
    distances_of,
    merged,
    mixed,
    only,
    rotated,
    scaled_scores,
    split_heads,
    with_rounded_scale,
)
from ..fused import normalized
from ..quantized import dequantized, quantized

INT4 = np.dtype(ml_dtypes.int4)


def _cached(past: Tensor | None, x: Tensor, starts: Array, length: int) -> Tensor:
    """Each sample's new tokens follow its own past. What the rest of the buffer holds is unspecified."""
    room = 0 if past is None else past.shape[2]
    place, start = np.arange(max(length, room)), starts[:, None]
    source = np.where(place < start, place, np.minimum(place - start, x.shape[2]) + room)[:, None, :, None]
    require((starts >= 0).all() and (starts <= room).all(), f"the lengths do not fit a past of {room} tokens")
    padded = joined([appended(past, x), x.like(np.zeros((*x.shape[:2], 1, x.shape[3])))], 2)
    return padded.moved(lambda array: np.take_along_axis(array, source, 2))


def _unspecified(op: Operation, x: Tensor, lengths: Array) -> Tensor:
    beyond = (np.arange(x.shape[2]) >= lengths[:, None])[:, None, :, None]
    return x.like(x.value, np.where(beyond, op.mode.unspecified, x.variances)) if beyond.any() else x


class _Cache:
    """That of the keys or of the values. A quantized one also rounds the new tokens before they are read."""

    def __init__(self, op: Operation, part: str, past: Tensor | None, scale: Tensor | None) -> None:
        self.op, self.past, self.scale = op, past, scale
        is_quantized = op.get(f"{part}_quant_type", b"NONE") != b"NONE"
        require(is_quantized == (scale is not None), "a quantized cache, and no other, needs a scale")
        self.is_packed = op.get("kv_cache_bit_width") == 4 and is_quantized
        if is_quantized and past is None:
            raise NotImplementedError("a quantized cache of no known type")

    def extended(self, x: Tensor, starts: Array, lengths: Array, total: int) -> tuple[Tensor, Tensor]:
        """All tokens as attention reads them, and the present."""
        op, past, scale, new = self.op, self.past, self.scale, x
        if past and scale:
            scale = scale.reshaped(1, x.shape[1], 1, -1) if scale.value.size > 1 else scale.reshaped()
            scale, past = x.like(scale.value, scale.variance), _unpacked(past) if self.is_packed else past
            new = quantized(op, x / scale, None, past.dtype)
        if past and op.get("sliding_window_cache"):
            capacity = past.shape[2]
            evicted, then_evicted = (self._evicted(count, capacity) for count in (starts, lengths))
            every = _cached(_rows(past, np.arange(starts.max()) - evicted[:, None]), new, starts, total)
            present, held = _rows(every, np.arange(capacity) + then_evicted[:, None]), lengths - then_evicted
        else:
            every = present = _cached(past, new, starts, total)
            held = lengths
        present = _unspecified(op, _packed(present) if self.is_packed else present, held)
        return dequantized(op, every, scale, None) if scale else every, present

    def _evicted(self, tokens: Array, capacity: int) -> Array:
        """A full cache drops as many at once as it has room for beyond the window, and one more."""
        window = self.op.get("local_window_size", -1)
        require(0 < window <= capacity, f"a cache of {capacity} tokens cannot hold a window of {window}")
        step = capacity - window + 1
        return np.asarray(step * -(-np.maximum(tokens - capacity, 0) // step))


def _rows(x: Tensor, places: Array) -> Tensor:
    """Each sample's own. Those that it lacks lie outside the window, and are never read."""
    return x.moved(lambda array: np.take_along_axis(array, places.clip(0, x.shape[2] - 1)[:, None, :, None], 2))


def _unpacked(x: Tensor) -> Tensor:
    """Each byte holds two numbers, the first in its lower half, and each 8 too high."""
    halves = np.stack([x.value & 15, x.value >> 4], -1).reshape(*x.shape[:3], 2 * x.shape[3])
    return Tensor((halves.astype(np.int8) - 8).astype(INT4), INT4)


def _packed(x: Tensor) -> Tensor:
    halves, variances = (x.value.astype(np.int8) + 8).astype(np.uint8), x.variances
    value = halves[..., ::2] | halves[..., 1::2] << 4
    return Tensor(value, value.dtype, None, variances[..., ::2] + 16**2 * variances[..., 1::2])


def _rms_normalized(op: Operation, part: str, x: Tensor) -> Tensor:
    name = f"{part}_norm_epsilon" if f"{part}_norm_epsilon" in op.attributes else "qk_norm_epsilon"
    return normalized(x, [3], op.number(name, 1e-6, x), centre=False)[0]


def _grouped_query(op: Operation, query: Tensor, *optional: Any) -> list[Tensor]:
    key, value, past_key, past_value, last, total, cos, sin, positions, bias, sink, *rest = filled(optional, 20)
    k_scale, v_scale, q_weight, k_weight, counts = filled(rest, 5)
    if op.wants(3):
        raise NotImplementedError("the scores of GroupQueryAttention")
    heads, shared, tokens = op.get("num_heads", 0), op.get("kv_num_heads", 0), query.shape[1]
    if key is None:
        packed = split_heads(query, heads + 2 * shared)
        q, k, v = packed[:, :heads], packed[:, heads:-shared], packed[:, -shared:]
    else:
        q, k, v = split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)
    lengths = last.value.ravel() + 1
    require(((lengths > 0) & (lengths <= total.value.item())).all(), "a length lies outside the total length")
    starts = (lengths - tokens) * (tokens != total.value.item())  # a first prompt is padded on the right
    if counts:  # so is any chunk whose tokens are counted
        starts = lengths - counts.value.ravel()
    if q_weight and k_weight:
        q, k = _rms_normalized(op, "q", q) * q_weight, _rms_normalized(op, "k", k) * k_weight
    if op.get("do_rotary"):
        places = starts[:, None] + np.arange(tokens) if positions is None else positions.value
        require((places >= 0).all(), "it takes no negative position")
        if tokens == total.value.item():  # of a first prompt's positions, the kernel reads only the first
            places = places.flat[0] + np.arange(tokens)[None]
        looks_up(cos, last.like(places), 0)
        looks_up(sin, last.like(places), 0)
        q, k = (rotated(x, cos[places], sin[places], op.get("rotary_interleaved", 0)) for x in (q, k))
    filled_to = starts if k.shape[2] else lengths  # a step may bring no new keys, and only read the cache
    keys = total.value.item()
    k, present_key = _Cache(op, "k", past_key, k_scale).extended(k, filled_to, lengths, keys)
    v, present_value = _Cache(op, "v", past_value, v_scale).extended(v, filled_to, lengths, keys)
    scores = biased(capped(op, scaled_scores(op, q, k[:, :, :keys])), bias and bias[..., :keys])
    behind, window = distances_of(scores, starts), op.get("local_window_size", -1)
    declare_window(behind, window)
    seen = behind >= 0 if op.get("causal", 1) else np.arange(keys) < lengths.reshape(-1, 1, 1, 1)
    scores = only(scores, seen & ((window < 0) | (behind < window)))
    if sink is not None or op.get("smooth_softmax", -1) == 1:  # one more score, which belongs to no value
        extra = q.like(np.zeros(heads)) if sink is None else sink
        scores = joined([scores, extra.moved(lambda a: np.broadcast_to(a[:, None, None], (*q.shape[:3], 1)))], 3)
    y = _unspecified(op, mixed(softmax(scores, [3])[..., :keys], v[:, :, :keys]), lengths - starts)
    return [merged(y), present_key, present_value]


DEFINITIONS: Definitions = {"com.microsoft::GroupQueryAttention": with_rounded_scale(_grouped_query)}
