"""Attention and rotary embedding, in the standard's and ONNX Runtime's forms. Heads are [batch, head, token, width]."""

import math
from typing import Any

import numpy as np

from ...model.model import Array
from ..bounded_tensor import NOISE, Tensor, joined
from ..kinds import Extent, declare
from ..operation import CannotJudge, Definition, Definitions, Operation, filled, require
from ..ops.activations import tanh
from ..ops.movement import looks_up
from ..ops.reductions import softmax
from .products import matmul

MASK_FILTER_VALUE = -10000.0
NUDGE = 2.0**-14  # a step that float32 can take, and that is still small


def split_heads(x: Tensor, count: int) -> Tensor:
    """A tensor of rank 4 has its heads already."""
    if len(x.shape) == 4:
        return x
    require(len(x.shape) == 3 and count > 0 and x.shape[2] % count == 0, f"{x.shape} does not hold {count} heads")
    return x.reshaped(*x.shape[:2], count, x.shape[2] // count).transposed(0, 2, 1, 3)


def merged(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return x.transposed(0, 2, 1, 3).reshaped(batch, tokens, heads * width)


def shared_by(x: Tensor, heads: int) -> Tensor:
    require(heads % x.shape[1] == 0, f"{x.shape[1]} key heads do not divide {heads} query heads")
    return x if x.shape[1] == heads else x.moved(lambda array: array.repeat(heads // x.shape[1], 1))


def scaled_scores(op: Operation, q: Tensor, k: Tensor) -> Tensor:
    require(q.shape[3], "its heads have no width")
    products = matmul(q, shared_by(k, q.shape[1]).transposed(0, 1, 3, 2))
    # Only ONNX Runtime's own operators take a scale of 0 for their default.
    if op.get("scale") is None or (op.get("scale") == 0 and op.node.domain == "com.microsoft"):
        return products * (1 / math.sqrt(q.shape[3]))
    scale = op.number("scale", 0, q)
    # One rounding of it moves the scores of all keys, so their errors add up, where a bound takes them as independent.
    return products * scale.like(scale.value, scale.variance * k.shape[2])


def capped(op: Operation, scores: Tensor) -> Tensor:
    if not op.get("softcap"):
        return scores
    cap = op.number("softcap", 0, scores)
    return tanh(scores / cap) * cap


def biased(scores: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return scores
    require(np.broadcast_shapes(scores.shape, bias.shape) == scores.shape, f"a bias {bias.shape} on {scores.shape}")
    return scores + scores.like(bias.value.astype(np.float64), bias.variance)


def only(scores: Tensor, allowed: Any) -> Tensor:
    variance = 0.0 if scores.is_exact else np.where(allowed, scores.variances, 0)
    return scores.like(np.where(allowed, scores.value, -np.inf), variance)


def distances_of(scores: Tensor, offset: Any) -> Array:
    """How far each key lies behind its query, where `offset` keys of each sample precede the first query."""
    queries, keys = np.ogrid[: scores.shape[2], : scores.shape[3]]
    return np.asarray(queries + np.reshape(offset, (-1, 1, 1, 1)) - keys)


def declare_window(distances: Array, window: int) -> None:
    if window > 0:
        declare(Extent(float(distances.max(initial=0)) - window))


def mixed(weights: Tensor, v: Tensor) -> Tensor:
    return matmul(weights, shared_by(weights.like(v.value, v.variance), weights.shape[1]))


def appended(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else joined([past, x], 2)


def _standard(op: Operation, query: Tensor, key: Tensor, value: Tensor, *optional: Tensor | None) -> list[Tensor]:
    mask, past_key, past_value, lengths = filled(optional, 4)
    q, shared = split_heads(query, op.get("q_num_heads", 0)), op.get("kv_num_heads", 0)
    k, v = appended(past_key, split_heads(key, shared)), appended(past_value, split_heads(value, shared))
    if op.get("softmax_precision") in (10, 16) and q.dtype.itemsize > 2:
        raise NotImplementedError("Attention with a narrower Softmax")
    stages = [scaled_scores(op, q, k)]
    stages.append(scores := capped(op, stages[0]))
    if mask is not None:
        bias = mask if mask.dtype != bool else q.like(np.where(mask.value, 0, -np.inf))
        if op.opset >= 24 and mask.shape:  # a short mask is padded, even one of a single column. Earlier it broadcasts
            missing = q.like(np.full((*mask.shape[:-1], k.shape[2] - mask.shape[-1]), -np.inf))
            bias = joined([missing.like(bias.value, bias.variance), missing], -1)
        scores = biased(scores, bias)
    offset = past_key.shape[2] if past_key else 0 if lengths is None else lengths.value - q.shape[2]
    behind, left, right = distances_of(scores, offset), op.get("left_window_size", -1), op.get("right_window_size", -1)
    right = 0 if op.get("is_causal") else right
    declare_window(behind, left)
    declare_window(-behind, right)
    allowed = ((left < 0) | (behind <= left)) & ((right < 0) | (behind >= -right))
    if lengths is not None:
        allowed = allowed & (np.arange(k.shape[2]) < lengths.value.reshape(-1, 1, 1, 1))
    stages.append(scores := only(scores, allowed))
    weights, sees = softmax(scores, [3]), ~np.isneginf(scores.value).all(3, keepdims=True)
    variance = 0.0 if weights.is_exact else np.where(sees, weights.variances, 0)
    stages.append(weights := weights.like(np.where(sees, weights.value, 0), variance))
    y = mixed(weights, v)
    return [y if len(query.shape) == 4 else merged(y), k, v, stages[op.get("qk_matmul_output_mode", 0)]]


def _padding(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Which keys count, from any of ONNX Runtime's forms of a mask. Rank 1 holds ends, and maybe starts."""
    if mask.ndim == 1:
        require(len(mask) in (batch, 2 * batch, 3 * batch + 2), f"{len(mask)} lengths do not fit a batch of {batch}")
        starts = mask[batch:, None] if len(mask) == 2 * batch else 0
        mask = (np.arange(keys) < mask[:batch, None]) & (np.arange(keys) >= starts)
    if mask.ndim == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0


def _contrib(op: Operation, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    scores = biased(scaled_scores(op, q, k), bias)
    if mask is not None:
        counts = _padding(mask.value, q.shape[0], q.shape[2], k.shape[2])
        scores = biased(scores, q.like(np.where(counts, 0, op.get("mask_filter_value", MASK_FILTER_VALUE))))
    if op.get("unidirectional"):
        scores = only(scores, distances_of(scores, k.shape[2] - q.shape[2]) >= 0)
    return merged(mixed(softmax(scores, [3]), v))


def projected_attention(op: Operation, qkv: Tensor, mask: Any, past: Any, bias: Any) -> list[Tensor]:
    if op.get("do_rotary") or op.get("past_present_share_buffer"):
        raise NotImplementedError("Attention with rotary embedding or a shared buffer")
    ends = np.cumsum([0, *op.get("qkv_hidden_sizes", [qkv.shape[-1] // 3] * 3)])
    require(ends[-1] == qkv.shape[-1], f"its weights have {qkv.shape[-1]} columns, not {ends[-1]}")
    q, k, v = (split_heads(qkv[..., part], op.get("num_heads", 0)) for part in map(slice, ends[:-1], ends[1:]))
    k, v = (k, v) if past is None else (appended(past[0], k), appended(past[1], v))
    return [_contrib(op, q, k, v, mask, bias), *([joined([k[None], v[None]], 0)] if op.wants(1) else [])]


def _attention(op: Operation, x: Tensor, weights: Tensor, *optional: Tensor | None) -> list[Tensor]:
    bias, mask, past, attention_bias = filled(optional, 4)
    require(len(x.shape) == 3, f"it needs rank 3, not {x.shape}")
    return projected_attention(op, biased(matmul(x, weights), bias), mask, past, attention_bias)


def _multi_head(op: Operation, query: Tensor, *optional: Any) -> list[Tensor]:
    key, value, bias, mask, attention_bias, past_key, past_value, *cache = filled(optional, 9)
    if any(cache) or op.wants(3):
        raise NotImplementedError("MultiHeadAttention with a shared buffer")
    if key is None or value is None:  # packed, as [batch, token, head, part, width]
        packed = key or query
        require(len(packed.shape) == 5, f"packed inputs need rank 5, not {packed.shape}")
        parts = [packed[:, :, :, part].reshaped(*packed.shape[:2], -1) for part in range(packed.shape[3])]
        query, key, value = [query, *parts][-3:]
    if bias is not None:
        width = query.shape[2]
        query = query + bias[:width]
        if len(key.shape) == 3:
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    q, k, v = (split_heads(x, op.get("num_heads", 0)) for x in (query, key, value))
    if op.get("unidirectional") and q.shape[2] != k.shape[2]:
        raise CannotJudge("kernels disagree on which keys are causal where their number is not that of the queries")
    k, v = appended(past_key, k), appended(past_value, v)
    return [_contrib(op, q, k, v, mask, attention_bias), k, v]


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """The angles are [batch, token, pair]. Channels beyond their pairs stay as they are."""
    pairs = cos.shape[-1]
    require(2 * pairs <= x.shape[3], f"{pairs} angles do not fit heads of width {x.shape[3]}")
    halves = np.arange(2 * pairs).reshape(-1, 2).T if interleaved else np.arange(2 * pairs).reshape(2, -1)
    a, b, cos, sin = x[..., halves[0]], x[..., halves[1]], cos[:, None], sin[:, None]
    turned = joined([a * cos - b * sin, a * sin + b * cos], 3)[..., np.argsort(halves.ravel())]
    return joined([turned, x[..., 2 * pairs :]], 3)


def _standard_rotary(op: Operation, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    heads = split_heads(x, op.get("num_heads", 0))
    pairs = (op.get("rotary_embedding_dim") or heads.shape[3]) // 2
    require(positions is None or (positions.value >= 0).all(), "it takes no negative position")
    if positions:
        looks_up(cos, positions, 0)
        looks_up(sin, positions, 0)
    cos, sin = (cache if positions is None else cache[positions.value] for cache in (cos, sin))
    require(len(cos.shape) == 3 and cos.shape[2] >= pairs, f"angles {cos.shape} do not fit {pairs} pairs")
    y = rotated(heads, cos[..., :pairs], sin[..., :pairs], op.get("interleaved", 0))
    return y if len(x.shape) == 4 else merged(y)


def _rotary(op: Operation, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """A single position is that of the first token."""
    if op.get("is_packed_batching"):
        raise NotImplementedError("RotaryEmbedding of packed batches")
    if len(positions.shape) < 2:
        positions = positions.like(positions.value.item() + np.arange(x.shape[-2])[None])
    heads = op.get("num_heads") or x.shape[-1] // (2 * cos.shape[-1])
    return _standard_rotary(op.having(num_heads=heads), x, cos, sin, positions)


def with_rounded_scale(definition: Definition) -> Definition:
    """Where a rewrite may have rounded the scale, add what that moves the result by, with all scores at once."""

    def run(op: Operation, *operands: Any) -> list[Tensor]:
        y, *others = definition(op, *operands)
        if y.unit is NOISE and op.get("scale") and not (scale := op.number("scale", 0, y)).is_exact:
            moved = definition(op.having(scale=op.get("scale") * (1 + NUDGE)), *operands)[0].value - y.value
            y = y.like(y.value, y.variance + np.nan_to_num(np.square(moved / (scale.value * NUDGE)) * scale.variance))
        return [y, *others]

    return run


DEFINITIONS: Definitions = {
    "Attention": with_rounded_scale(_standard),
    "RotaryEmbedding": _standard_rotary,
    "com.microsoft::Attention": with_rounded_scale(_attention),
    "com.microsoft::MultiHeadAttention": with_rounded_scale(_multi_head),
    "com.microsoft::RotaryEmbedding": _rotary,
}
