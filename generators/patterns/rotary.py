"""Rotary embedding: each pair (a, b) of channels becomes (a·cos − b·sin, b·cos + a·sin)."""

import numpy as np

from ..graph.builder import Builder
from ..graph.constants import integers
from ..graph.layout_ops import joined, parts, reshaped, sizes, sliced, unsqueezed
from ..graph.terms import spell, term
from ..graph.values import Shape, TensorRef
from ..spec import NearMiss, Pattern

FORMS = ("rotate-half", "two-halves", "every-other", "pairs", "standard")
LAYOUTS = {"heads-first": (0, 1, 2), "tokens-first": (0, 2, 1), "no-heads": (0, 2)}
SIZES = {"small": (2, 2, 3, 8), "square": (4, 4, 4, 4), "one-token": (1, 3, 1, 12)}
ANGLES = ("computed", "looked-up", "given", "gathered")
POSITIONS = 16


def _layout(b: Builder) -> tuple[int, ...]:
    layout = b.pick("layout", *LAYOUTS)
    return LAYOUTS["heads-first" if layout == "tokens-first" and b.pick("form", *FORMS) == "standard" else layout]


def _shape(b: Builder) -> Shape:
    batch, heads, tokens, width = SIZES[b.pick("sizes", *SIZES)]
    leading = b.free(batch, "batch", named=True), heads, b.free(tokens, "length", named=True)
    return (*(leading[axis] for axis in _layout(b)), width)


def _stacked(b: Builder, pieces: list[TensorRef]) -> TensorRef:
    """They take turns along the last axis."""
    stack = joined(b, [unsqueezed(b, piece, -1) for piece in pieces])
    return reshaped(b, stack, (*stack.shape[:-2], stack.shape[-2] * len(pieces)))


def _widened(b: Builder, table: TensorRef, form: str) -> TensorRef:
    """With a column for each channel, for the forms that need it."""
    if form not in ("rotate-half", "every-other"):
        return table
    return (
        joined(b, [table, table]) if (form == "rotate-half") != b.misses("other-pairs") else _stacked(b, [table, table])
    )


def _positions(b: Builder, shape: Shape) -> TensorRef:
    return b.given(shape, lambda shape: np.random.default_rng(b.seed).integers(0, POSITIONS, shape))


def _caches(b: Builder, pairs: int, form: str, like: TensorRef) -> list[TensorRef]:
    angles = np.arange(POSITIONS)[:, None] * 100.0 ** -(np.arange(pairs) / pairs)
    if form in ("rotate-half", "every-other"):
        angles = np.tile(angles, 2) if form == "rotate-half" else angles.repeat(2, 1)
    return [b.initializer(function(angles).astype(like.dtype)) for function in (np.cos, np.sin)]


def _gathered(b: Builder, positions: TensorRef, pairs: int, like: TensorRef) -> list[TensorRef]:
    """As in GPT-J: one table of both is tiled over the batch, and the positions over its columns."""
    batch, columns = positions.shape[0], 2 * pairs
    table = unsqueezed(b, joined(b, _caches(b, pairs, "standard", like)), 0)
    tables = b.op("Tile", table, sizes(b, (batch, 1, 1), positions), shape=(batch, POSITIONS, columns))
    shape = (*positions.shape, columns)
    places = b.op("Tile", unsqueezed(b, positions, -1), integers(b, [1, 1, columns]), shape=shape)
    return parts(b, b.op("GatherElements", tables, places, shape=shape, axis=1), [pairs, pairs])


def _tables(b: Builder, x: TensorRef, pairs: int, form: str) -> list[TensorRef]:
    """Cosines and sines, as [batch, token, column]."""
    shared = b.pick("positions", "of-each-sample", "shared") == "shared" and form != "standard"
    rows, source = (
        (1 if shared else x.shape[0], x.shape[_layout(b).index(2)]),
        b.pick("angles", *ANGLES),
    )
    if b.misses("unpaired-angles", "angles-by-head"):
        shape = (*rows, 2 * pairs) if b.misses("unpaired-angles") else (*x.shape[:-1], pairs)
        return [b.input(shape, x.dtype) for _ in range(2)]
    if source == "given":
        return [_widened(b, b.input((*rows, pairs), x.dtype), form) for _ in range(2)]
    positions = _positions(b, rows)
    if source == "gathered":
        return [_widened(b, table, form) for table in _gathered(b, positions, pairs, x)]
    if source == "looked-up":
        caches = _caches(b, pairs, form, x)
        return [b.op("Gather", cache, positions, shape=(*rows, cache.shape[1]), axis=0) for cache in caches]
    frequencies = b.initializer((100.0 ** -(np.arange(pairs) / pairs)).astype(np.float32))
    angles = _widened(b, b.op("Mul", b.cast(unsqueezed(b, positions, -1), np.float32), frequencies), form)
    tables = [b.op(function, angles) for function in ("Cos", "Sin")]
    return tables if x.dtype == np.float32 else [b.cast(table, x.dtype) for table in tables]


def _pairs(b: Builder, x: TensorRef, form: str) -> list[TensorRef]:
    half = x.shape[-1] // 2
    if form == "every-other":
        return [sliced(b, x, start, step=2) for start in (0, 1)]
    if form != "pairs":
        return parts(b, x, [half, half])
    apart = reshaped(b, x, (*x.shape[:-1], half, 2))
    return [b.op("Gather", apart, integers(b, index), shape=apart.shape[:-1], axis=-1) for index in (0, 1)]


def _rotated(b: Builder, x: TensorRef, cos: TensorRef, sin: TensorRef, form: str) -> TensorRef:
    first, second = _pairs(b, x, form)
    join = joined if form in ("rotate-half", "two-halves") else _stacked
    if form in ("two-halves", "pairs"):
        p, q = term(first), term(second)
        upper = p * cos + q * sin if b.misses("no-minus") else p * cos - q * sin
        return join(b, [spell(b, upper), spell(b, q * cos + p * sin)])
    turned = join(b, [second if b.misses("no-minus") else b.op("Neg", second), first])
    return spell(b, term(x) * cos + term(turned) * sin)


def _standard(b: Builder, x: TensorRef, turned: int) -> TensorRef:
    b.require_opset(23)
    with b.context():
        if b.pick("angles", *ANGLES) == "looked-up":
            operands = [*_caches(b, turned // 2, "standard", x), _positions(b, (x.shape[0], x.shape[-2]))]
        else:
            operands = _tables(b, x, turned // 2, "standard")
    attributes = {"interleaved": b.pick("interleaved", 0, 1), "num_heads": x.shape[1] if len(x.shape) == 4 else 1}
    attributes |= {"rotary_embedding_dim": turned} if turned < x.shape[-1] else {}
    return b.op("RotaryEmbedding", x, *operands, shape=x.shape, **attributes)


def _site(b: Builder, x: TensorRef) -> TensorRef:
    width, form = x.shape[-1], b.pick("form", *FORMS)
    turned = width if b.pick("extent", "full", "partial") == "full" else max(width // 4 * 2, 2)
    if form == "standard" and x.dtype == np.float64:  # which the operator does not take
        form = "two-halves"
    if form == "standard":
        return _standard(b, x, turned)
    with b.context():
        tables = _tables(b, x, turned // 2, form)
        if len(tables[0].shape) < len(x.shape):
            tables = [unsqueezed(b, table, _layout(b).index(1)) for table in tables]
    if turned == width:
        return _rotated(b, x, tables[0], tables[1], form)
    rotating, passing = parts(b, x, [turned, width - turned])
    return joined(b, [_rotated(b, rotating, tables[0], tables[1], form), passing])


ROTARY = Pattern(
    "rotary",
    _site,
    frozenset(["com.microsoft::RotaryEmbedding", "RotaryEmbedding"]),
    _shape,
    {
        "no-minus": NearMiss("Both sines are added", {"form": "rotate-half"}),
        "unpaired-angles": NearMiss("The tables are inputs, with a column for each channel", {"form": "rotate-half"}),
        "other-pairs": NearMiss(
            "The tables pair neighbours, and the input halves",
            {"form": "rotate-half", "angles": "computed", "sizes": "small"},
        ),
        "angles-by-head": NearMiss("Each head has its own angles", {"form": "two-halves", "layout": "heads-first"}),
    },
    beside=frozenset(["Add", "Concat", "Gather", "Mul", "Pad", "Range", "Squeeze"]),
)
