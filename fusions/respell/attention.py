"""ONNX Runtime's attention operators as products and a Softmax. Heads are [batch, head, token, width]."""

import math

from onnx import TensorProto

from .formulas import in_float32, plus
from .spelling import spelling
from .terms import END, Call, Term

INT64 = TensorProto.INT64


def _length(x: Term) -> Term:
    return x.op("Shape").op("Gather", [2])


def _heads(x: Term, count: int) -> Term:
    """Here and in `_merged` the size is named, since a -1 means nothing in a tensor without elements."""
    return x.reshaped(0, 0, count, (_length(x) / count).never_zero()).transposed(0, 2, 1, 3)


def _merged(x: Term) -> Term:
    return x.reshaped(0, 0, x.op("Shape").sliced(0, 2, END).op("ReduceProd").never_zero())


def _places(c: Call, count: Term) -> Term:
    return c.op("Range", c.term(0), count.reshaped(), 1)


def _appended(c: Call, past: Term | None, x: Term) -> Term:
    return c.op("Concat", past, x, axis=2) if past else x


def _scores(c: Call, q: Term, k: Term) -> Term:
    scale = c.get("scale") or 1 / q.op("Shape").op("Gather", [3]).cast(q.dtype).op("Sqrt")
    return (q @ k.transposed(0, 1, 3, 2)).fenced() * scale


def _mixed(weights: Term, v: Term) -> Term:
    return _merged((weights @ v).transposed(0, 2, 1, 3))


def _attended(c: Call, q: Term, k: Term, v: Term, mask: Term | None, bias: Term | None) -> Term:
    scores, keys = plus(_scores(c, q, k), bias), _places(c, _length(k))
    if mask:
        c.require(mask.rank in (2, 3) or (mask.rank == 1 and c.operands[0] and mask.shape[0] == c.operands[0].shape[0]))
        seen = keys < mask.cast(INT64).reshaped(-1, 1) if mask.rank == 1 else mask > 0
        fills = (c.term(fill, q.dtype) for fill in (0, c.get("mask_filter_value", -10000.0)))
        scores = scores + seen.where(*fills).op("Unsqueeze", axes=[1] if mask.rank == 3 else [1, 2])
    if c.get("unidirectional"):
        own = _places(c, _length(q)).reshaped(-1, 1) + (_length(k) - _length(q))
        scores = (keys > own).where(-math.inf, scores)
    return _mixed(scores.op("Softmax", axis=3), v)


def _projected(
    c: Call,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
) -> list[Term]:
    c.require(not c.get("do_rotary") and not c.get("past_present_share_buffer"))
    first, second, _ = c.get("qkv_hidden_sizes") or [weights.fixed(1) // 3] * 3
    ends, qkv = (0, first, first + second, END), plus(x @ weights, bias)
    q, k, v = (_heads(qkv.sliced(2, *ends[part : part + 2]), c.get("num_heads")) for part in range(3))
    k, v = (_appended(c, past and past.op("Gather", c.term(part)), each) for part, each in enumerate((k, v)))
    present = c.op("Concat", *(each.op("Unsqueeze", axes=[0]) for each in (k, v)), axis=0)
    return [_attended(c, q, k, v, mask, attention_bias), present]


def _multi_head(c: Call, query: Term, *optional: Term | None) -> list[Term]:
    c.require(len(optional) <= 7)
    key, value, bias, mask, attention_bias, past_key, past_value = (*optional, *[None] * 7)[:7]
    count, own = c.get("num_heads"), [each for each in (query, key, value) if each]
    # Kernels disagree on which keys are causal where their number is not that of the queries.
    c.require(not (c.get("unidirectional") and key) or (key and key.shape[-2 if key.rank < 5 else 1] == query.shape[1]))
    if not value:  # packed, as [batch, token, head, part, width]
        packed = own.pop()
        parts = (_merged(packed.op("Gather", c.term(part), axis=3)) for part in range(3 - len(own)))
        own += [Term(c, each.operand, each.dtype, (0, 0, 0)) for each in parts]
    if bias:
        width = own[0].fixed(2) if value or key else bias.fixed(0) // 3
        biases = bias.sliced(0, 0, width), bias.sliced(0, width, 2 * width), bias.sliced(0, 2 * width, END)
        own = [each if each.rank == 4 else plus(each, part) for each, part in zip(own, biases, strict=True)]
    q, k, v = (each if each.rank == 4 else _heads(each, count) for each in own)
    k, v = _appended(c, past_key, k), _appended(c, past_value, v)
    return [_attended(c, q, k, v, mask, attention_bias), k, v]


def _rotated(c: Call, x: Term, cos: Term, sin: Term, places: Term, width: int) -> Term:
    """`places` are [batch, token]. Channels beyond the angles' pairs stay as they are."""
    pairs, interleaved = cos.fixed(-1), c.get("rotary_interleaved")
    cos, sin = (each.op("Gather", places).op("Unsqueeze", axes=[1]) for each in (cos, sin))
    a, b = (
        x.sliced(3, half, 2 * pairs, 2) if interleaved else x.sliced(3, half * pairs, (half + 1) * pairs)
        for half in (0, 1)
    )
    halves = [each.op("Unsqueeze", axes=[4 if interleaved else 3]) for each in (a * cos - b * sin, a * sin + b * cos)]
    turned = c.op("Concat", *halves, axis=4 if interleaved else 3).reshaped(0, 0, 0, 2 * pairs)
    # An empty tensor spoils the results of DirectML's next kernels.
    return turned if width == 2 * pairs else c.op("Concat", turned, x.sliced(3, 2 * pairs, END), axis=3)


def _cached(c: Call, past: Term | None, x: Term, starts: Term, total: Term) -> Term:
    """Each sample's new tokens follow its own past, and zeros follow them."""
    room = _length(past) if past else c.term([0])
    place = _places(c, (room > total).where(room, total)).reshaped(1, 1, -1, 1)
    offset, count = place - starts, _length(x)
    new = (offset < count).where(offset, count)
    source = (offset < 0).where(place, new + room if past else new)
    padded = _appended(c, past, x).op("Pad", [0, 0, 0, 0, 0, 0, 1, 0])
    shape = x.op("Shape")
    return padded.op(
        "GatherElements", source.op("Expand", c.sizes(shape.sliced(0, 0, 2), 1, shape.sliced(0, 3, 4))), axis=2
    )


def _grouped(c: Call, query: Term, *optional: Term | None) -> list[Term]:
    c.require(len(optional) <= 11 and c.get("causal", 1) and not c.get("sliding_window_cache"))
    key, value, past_key, past_value, last, total, cos, sin, positions, bias, sink = (*optional, *[None] * 11)[:11]
    assert last and total
    heads, shared, tokens = c.get("num_heads"), c.get("kv_num_heads"), query.size(1)
    if key and value:
        q, k, v = _heads(query, heads), _heads(key, shared), _heads(value, shared)
    else:
        packed, ends = _heads(query, heads + 2 * shared), (0, heads, heads + shared, END)
        q, k, v = (packed.sliced(1, *ends[part : part + 2]) for part in range(3))
    total = total.cast(INT64).reshaped(1)
    is_first = total.op("Equal", tokens)  # a first prompt is padded on the right
    starts = is_first.where(0, last.cast(INT64).reshaped(-1, 1) + 1 - tokens)
    places = starts + _places(c, tokens)
    if c.get("do_rotary") and cos and sin:
        given = positions and is_first.where(positions.reshaped(-1).sliced(0, 0, 1) + places, positions)
        hidden, count = query.shape[2], heads if key else heads + 2 * shared
        width = hidden // count if isinstance(hidden, int) else 0
        q, k = (_rotated(c, each, cos, sin, given or places, width) for each in (q, k))
    presents = [
        _cached(c, past, each, starts.reshaped(-1, 1, 1, 1), total) for past, each in ((past_key, k), (past_value, v))
    ]
    k, v = (
        each.sliced(2, 0, total).op("Gather", [head * shared // heads for head in range(heads)], axis=1)
        for each in presents
    )
    scores = _scores(c, q, k)
    if cap := c.get("softcap"):
        scores = (scores / cap).op("Tanh") * cap
    scores, behind = (
        plus(scores, bias and bias.sliced(3, 0, total)),
        places.op("Unsqueeze", axes=[1, 3]) - _places(c, total),
    )
    scores = (behind < 0).where(-math.inf, scores)
    if (window := c.get("local_window_size", -1)) >= 0:
        scores = (behind < window).where(scores, -math.inf)
    if sink or c.get("smooth_softmax") == 1:  # one more score, which belongs to no value
        extra = sink.reshaped(-1, 1, 1) if sink else c.term(0, q.dtype)
        scores = c.op("Concat", scores, extra.op("Expand", scores.sliced(3, 0, 1).op("Shape")), axis=3)
    return [_mixed(scores.op("Softmax", axis=3).sliced(3, 0, total), v), *presents]


unfused_attention = spelling(
    "unfused-attention",
    "as products and a Softmax",
    {
        ".Attention": in_float32(_projected),
        ".MultiHeadAttention": in_float32(_multi_head),
        ".GroupQueryAttention": in_float32(_grouped),
    },
)
