"""The forms of attention and of rotary embedding."""

import numpy as np

from ..graph.values import Shape
from .call import Call, Operand, Operands, forms


def _sizes(c: Call) -> tuple[int, int, int, int]:
    """Batch, tokens, heads and the width of a head."""
    return c.pick("batch", 2, 1), c.pick("tokens", 4, 1, 37), c.pick("heads", 2, 1, 4), c.pick("width", 16, 32)


def _only(c: Call, *varied: str) -> None:
    """The other attributes need operands that no form here makes."""
    c.put(**dict.fromkeys(c.schema.attributes.keys() - {*varied, *c.attributes}))
    c.vary("scale", None, 0.1, 0.0)


def _mask(c: Call, batch: int, queries: int, keys: int) -> Operand:
    """Every query sees the first key, since kernels differ on a row that sees none."""
    form, seen = c.pick("mask", "keys", "lengths", "pairs"), c.random.random((batch, queries, keys)) < 0.7
    seen[..., 0] = True
    masks = {"keys": seen[:, 0], "lengths": np.maximum(keys - np.arange(1, batch + 1), 1), "pairs": seen}
    return Operand(masks[form].astype(np.int32))


def _bias(c: Call, shape: tuple[int, ...], dtype: object = None) -> Operand:
    ones = {"neither": (), "batch": (0,), "heads": (1,), "both": (0, 1)}[
        c.pick("bias shared by", "neither", "batch", "heads", "both")
    ]
    return c.weight(tuple(1 if axis in ones else size for axis, size in enumerate(shape)), dtype, spread=2)


def _projected(c: Call) -> Operands:
    batch, tokens, heads, width = _sizes(c)
    widths = c.vary("qkv_hidden_sizes", None, [16 * heads, 16 * heads, 8 * heads]) or [heads * width] * 3
    past = c.maybe(4, lambda: c.data((2, batch, heads, 3, width))) if len(set(widths)) == 1 else None
    c.put(num_heads=heads)
    _only(c, "unidirectional")
    c.results, keys = 1 + bool(past), tokens + 3 * bool(past)
    return [
        c.data((batch, tokens, 8)),
        c.weight((8, sum(widths)), spread=0.1),
        c.weight((sum(widths),)),
        c.maybe(3, lambda: _mask(c, batch, tokens, keys)),
        past,
        c.maybe(5, lambda: _bias(c, (batch, heads, tokens, keys))),
    ]


def _multi_head(c: Call) -> Operands:
    batch, tokens, heads, width = _sizes(c)
    c.put(num_heads=heads)
    _only(c, "unidirectional")
    layout, keys = c.pick("keys", "own", "others", "with heads", "packed", "all packed"), tokens
    keys = tokens if layout in ("own", "all packed") else 5
    plain, apart = (batch, keys, heads * width), (batch, heads, keys, width)
    layouts: dict[str, list[Shape]] = {"with heads": [apart] * 2, "packed": [(batch, keys, heads, 2, width)]}
    shapes = [] if layout == "all packed" else layouts.get(layout, [plain] * 2)
    query = c.data((batch, tokens, heads * width) if shapes else (batch, tokens, heads, 3, width))
    past = [c.maybe(6, lambda: c.data((batch, heads, 3, width))) if layout == "own" else None for _ in "kv"]
    c.results, keys = 3 if past[0] else 1, keys + 3 * bool(past[0])
    return [
        *[query, *map(c.data, shapes), None, None][:3],
        c.maybe(3, lambda: c.weight((3 * heads * width,))) if plain in shapes else None,
        c.maybe(4, lambda: _mask(c, batch, tokens, keys)),
        c.maybe(5, lambda: _bias(c, (batch, heads, tokens, keys))),
        *past,
    ]


def _angles(c: Call, shape: tuple[int, ...]) -> list[Operand]:
    angles = c.random.uniform(-3, 3, shape)
    return [c.parameter(function(angles), c.dtype) for function in (np.cos, np.sin)]


def _grouped(c: Call) -> Operands:
    batch, tokens, shared, width = _sizes(c)
    heads, earlier = shared * c.pick("group", 2, 1), c.pick("past", 0, 3)
    batch = 1 if earlier and tokens > 1 else batch
    c.put(num_heads=heads, kv_num_heads=shared)
    c.vary("softcap", None, 1.5)
    c.vary("local_window_size", None, 2)
    rotates = c.vary("do_rotary", None, 1)
    _only(c, "smooth_softmax", *["rotary_interleaved"] * bool(rotates))
    counts = [heads + 2 * shared] if c.pick("packed", False, True) else [heads, shared, shared]
    total, c.results = earlier + tokens, 3
    return [
        *[*(c.data((batch, tokens, count * width)) for count in counts), None, None][:3],
        *(c.data((batch, shared, earlier, width)) if earlier else None for _ in "kv"),
        Operand(np.full(batch, total - 1, np.int32)),
        Operand(np.array(total, np.int32)),
        *(_angles(c, (64, width // 2)) if rotates else [None] * 2),
        None,
        c.maybe(10, lambda: _bias(c, (batch, heads, tokens, total))),
        c.maybe(11, lambda: c.weight((heads,))),
    ]


def _standard(c: Call) -> Operands:
    batch, tokens, shared, width = _sizes(c)
    heads, keys, flat = shared * c.pick("group", 1, 2), c.pick("keys", tokens, 5), c.pick("rank", 4, 3) == 3
    c.put(q_num_heads=heads if flat else None, kv_num_heads=shared if flat else None)
    c.vary("softcap", None, 1.5)
    _only(c, "is_causal")
    c.vary("scale", None, 0.1)
    past = [c.maybe(4, lambda: c.data((batch, shared, 3, width))) for _ in "kv"]
    c.results, total = 3 if past[0] else 1, keys + 3 * bool(past[0])
    masks = {"added": c.weight((tokens, total), spread=2), "boolean": Operand(np.tri(tokens, total, 1, bool))}
    sizes = (heads, tokens), (shared, keys), (shared, keys)
    return [
        *(c.data((batch, length, count * width) if flat else (batch, count, length, width)) for count, length in sizes),
        c.maybe(3, lambda: masks[c.pick("mask", *masks)]),
        *past,
    ]


def _rotary(c: Call) -> Operands:
    batch, tokens, heads, width = _sizes(c)
    flat, turned = c.pick("rank", 3, 4) == 3, c.vary("rotary_embedding_dim", None, 8)
    c.put(num_heads=heads if turned or (flat and not c.schema.domain) else None, scale=None, is_packed_batching=None)
    x = c.data((batch, tokens, heads * width) if flat else (batch, heads, tokens, width))
    positions, angles = Operand(c.random.integers(0, 64, (batch, tokens))), _angles(c, (64, (turned or width) // 2))
    if not c.schema.domain:
        return [x, *angles, positions]
    return [x, positions if c.pick("positions", "each", "first") == "each" else Operand(np.array([3])), *angles]


FORMS = forms(
    {
        ".Attention": _projected,
        ".MultiHeadAttention": _multi_head,
        ".GroupQueryAttention": _grouped,
        "Attention": _standard,
        "RotaryEmbedding .RotaryEmbedding": _rotary,
    }
)
