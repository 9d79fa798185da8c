"""softmax(scale·Q·Kᵀ + masks)·V, on heads."""

from typing import Any

import numpy as np

from ..graph.builder import ABSENT, Builder
from ..graph.constants import integers, place, weight
from ..graph.layout_ops import joined, matmul, parts, reshaped, size_of, sizes, transposed, unsqueezed
from ..graph.terms import spell, term
from ..graph.values import Array, Shape, TensorRef, merged
from ..spec import NearMiss, Pattern
from .masks import MASKS, Masks, fill, masks

FORMS = ("eager", "torchscript", "dynamo", "merged-heads", "standard")
SCALES = ("on-scores", "divides-scores", "on-queries", "on-keys", "on-both", "before-heads", "none")
# Batch, tokens, heads and their width.
SIZES = {"small": (2, 3, 2, 8), "square": (2, 4, 4, 4), "one-token": (1, 1, 6, 5), "one-head": (1, 5, 1, 40)}
SIZES["long"] = 1, 33, 2, 8  # kernels have other code for a prompt


def _free(b: Builder, size: int, symbol: str) -> int:
    """Where heads are merged and parted again, a mask must be known not to widen the scores."""
    return b.free(size, symbol, named=b.pick("form", *FORMS) == "merged-heads")


def _shape(b: Builder) -> Shape:
    batch, tokens, heads, width = SIZES[b.pick("sizes", *SIZES)]
    return _free(b, batch, "batch"), _free(b, tokens, "length"), heads * width


def _projected(b: Builder, x: TensorRef, widths: list[int]) -> list[TensorRef]:
    """They are no part of the site."""

    def linear(source: TensorRef, width: int) -> TensorRef:
        matrix = b.numbers.normal(0, 0.5 * source.shape[-1] ** -0.5, (source.shape[-1], width))
        y = matmul(b, source, b.initializer(matrix.astype(x.dtype)))
        return b.op("Add", weight(b, (width,), y), y) if b.pick("projection-bias", "yes", "no") == "yes" else y

    kind = b.pick("projections", "separate", "packed", "cross")
    with b.context():
        if kind == "packed":
            return parts(b, linear(x, sum(widths)), widths)
        memory = b.input((x.shape[0], _free(b, 5, "memory"), 6), x.dtype) if kind == "cross" else x
        return [linear(source, width) for source, width in zip((x, memory, memory), widths, strict=True)]


def _apart(b: Builder, x: TensorRef, count: int) -> TensorRef:
    return reshaped(b, x, (*x.shape[-3:-1], count, x.shape[-1] // count))


def _heads(b: Builder, x: TensorRef, count: int) -> TensorRef:
    if b.misses("heads-not-moved"):
        return reshaped(b, x, (x.shape[0], count, x.shape[1], x.shape[2] // count))
    return transposed(b, _apart(b, x, count), 0, 2, 1, 3)


def _cached(b: Builder, x: TensorRef, length: int, first_is_nan: bool = False) -> TensorRef:
    def with_nan(shape: Shape) -> Array:
        past = np.random.default_rng(b.seed).normal(0, 1, shape).astype(x.dtype)
        past[:, :, 0] = np.nan
        return past

    shape = (*x.shape[:2], length, x.shape[3])
    past = b.given(shape, with_nan) if first_is_nan else b.input(shape, x.dtype)
    b.body.escaping.append(present := joined(b, [past, x], 2))
    return present


def _repeated(b: Builder, x: TensorRef, heads: int) -> TensorRef:
    batch, count, *rest = x.shape
    if count == heads or b.pick("key-heads", "all", "grouped", "broadcast") == "broadcast":
        return x
    spaced, shape = unsqueezed(b, x, 2), (batch, count, heads // count, *rest)
    if b.misses("groups-take-turns"):
        spaced, shape = unsqueezed(b, x, 1), (batch, heads // count, count, *rest)
    return reshaped(b, b.op("Expand", spaced, sizes(b, shape, spaced), shape=shape), (batch, heads, *rest))


def _merged(b: Builder, x: TensorRef, heads: int) -> TensorRef:
    """With the heads in the batch, for a product of three axes."""
    if len(x.shape) == 4 and x.shape[1] != heads:
        x = b.op("Expand", x, integers(b, [heads, 1, 1]), shape=(x.shape[0], heads, *x.shape[2:]))
    return reshaped(b, x, (merged(x.shape[:-2]), *x.shape[-2:]))


def _turned(b: Builder, k: TensorRef, form: str) -> TensorRef:
    if b.misses("keys-not-turned"):
        return k
    if form == "dynamo":
        turned = transposed(b, _merged(b, k, k.shape[1]), 0, 2, 1)
        return reshaped(b, turned, (*k.shape[:-2], k.shape[-1], k.shape[-2]), k)
    return transposed(b, k, *range(len(k.shape) - 2), len(k.shape) - 1, len(k.shape) - 2)


def _scaled(b: Builder, x: TensorRef, width: int, *places: str) -> TensorRef:
    place_ = b.pick("scale", *SCALES)
    if place_ not in places:
        return x
    if b.misses("zero-scale"):
        return b.op("Mul", x, place(b, np.zeros((), x.dtype), x))
    if place_ == "divides-scores":
        return spell(b, term(x) / width**0.5)
    return spell(b, term(x) * width ** (-0.25 if place_ == "on-both" else -0.5))


def _root_of_scale(b: Builder, q: TensorRef) -> TensorRef:
    """TorchScript computes it from the queries' shape."""
    root = b.op("Sqrt", b.cast(size_of(b, q, -1), np.float32))._replace(is_constant=True)
    return b.cast(b.op("Sqrt", b.op("Div", b.initializer(np.ones(1, np.float32)), root)), q.dtype)


def _weights(b: Builder, scores: TensorRef, hiding: Masks, dtype: Any) -> TensorRef:
    """`dtype` is that of the values."""
    if hiding.visible:
        hidden = fill(b, scores, competes=bool(hiding.biases) and not b.misses("lowest-beside-padding"))
        scores = b.op("Where", hiding.visible, scores, hidden, dtype=scores.dtype)
    for bias in hiding.biases:
        scores = spell(b, term(scores) + bias)
    shape = scores.shape
    if b.misses("regroups-rows"):
        scores = reshaped(b, scores, (*shape[:2], shape[3], shape[2]))
    if scores.dtype == np.float16 and b.pick("softmax-type", "same", "float32") == "float32":
        scores = b.cast(scores, np.float32)
    axis = (
        -2
        if b.misses("softmax-axis")
        else len(shape) - 1
        if b.pick("axes", "negative", "positive") == "positive"
        else -1
    )
    weights = b.op("Softmax", scores, axis=axis)
    weights = weights if weights.dtype == dtype else b.cast(weights, dtype)
    weights = reshaped(b, weights, shape) if b.misses("regroups-rows") else weights
    if b.pick("nan-guard", "no", "yes") == "yes":
        zero = place(b, np.array(b.misses("nan-to-one"), dtype), weights)
        weights = b.op("Where", b.op("IsNaN", weights, dtype=bool), zero, weights, dtype=dtype)
    return weights


def _spelled(b: Builder, q: TensorRef, k: TensorRef, v: TensorRef, form: str) -> TensorRef:
    batch, heads, _, width = q.shape
    with b.context():
        if q.dtype == np.float16 and b.pick("score-type", "same", "float32") == "float32":
            q, k = b.cast(q, np.float32), b.cast(k, np.float32)
        hiding, like = masks(b, q, k), (q, k)
    k, v = _repeated(b, k, heads), _repeated(b, v, heads)
    if form == "merged-heads":
        q, k, v = (_merged(b, x, heads) for x in (q, k, v))
    k = _turned(b, k, form)
    if form == "torchscript":
        with b.context():
            root = _root_of_scale(b, q)
        q, k = spell(b, term(q) * root), spell(b, term(k) * root)
    scores = matmul(b, _scaled(b, q, width, "on-queries", "on-both"), _scaled(b, k, width, "on-keys", "on-both"))
    scores = scores if form == "torchscript" else _scaled(b, scores, width, "on-scores", "divides-scores")
    if form != "merged-heads":
        return matmul(b, _weights(b, scores, hiding, v.dtype), v)
    weights = _weights(b, reshaped(b, scores, (batch, heads, *scores.shape[-2:]), *like), hiding, v.dtype)
    y = matmul(b, _merged(b, weights, heads), v)
    return reshaped(b, y, (batch, heads, *y.shape[-2:]), *like)


def _standard(b: Builder, q: TensorRef, k: TensorRef, v: TensorRef, past: int) -> TensorRef:
    b.require_opset(23)
    by_attribute = not b.misses("almost-causal") and b.pick("causal", "attribute", "mask") == "attribute"
    pasts = [b.input((*x.shape[:2], past, x.shape[3]), x.dtype) for x in (k, v) if past]
    with b.context():
        whole = joined(b, [pasts[0], k], 2) if past else k
        visible, biases = masks(b, q, whole, causal=not by_attribute)
        if visible and biases:
            biases.append(b.op("Where", visible, place(b, np.zeros((), q.dtype), q), fill(b, q), dtype=q.dtype))
        mask = biases[0] if biases else visible
        for bias in biases[1:]:
            mask = b.op("Add", bias, mask or bias)
        if mask:  # ONNX Runtime's kernel broadcasts only the batch and the heads
            mask = b.op(
                "Expand",
                mask,
                sizes(b, shape := (q.shape[2], whole.shape[2]), q, whole),
                shape=(*mask.shape[:-2], *shape),
            )
        if past:
            b.body.escaping.append(b.op("Neg", whole))
    results = [TensorRef("", q.dtype, (*q.shape[:3], v.shape[3]))]
    results += [TensorRef("", q.dtype, (*whole.shape[:3], x.shape[3])) for x in pasts]
    attributes = {
        "is_causal": int(by_attribute and b.pick("mask", *MASKS).startswith("causal")),
        **({"softcap": 2.0} if b.misses("capped") else {}),
    }
    attributes |= {"scale": 0.3} if b.pick("scale", *SCALES) != SCALES[0] else {}
    operands = [q, k, v, mask or ABSENT, *pasts][: None if mask or past else 3]
    y, *presents = b.node("Attention", operands, results, **attributes)
    b.body.escaping += presents
    return y


def _site(b: Builder, x: TensorRef) -> TensorRef:
    heads, width = SIZES[b.pick("sizes", *SIZES)][2:]
    shared = {"all": heads, "grouped": -(-heads // 2), "broadcast": 1}[
        b.pick("key-heads", "all", "grouped", "broadcast")
    ]
    value_width = width if b.pick("value-width", "same", "other") == "same" else 2
    q, k, v = _projected(b, x, [heads * width, shared * width, shared * value_width])
    if b.misses("keys-overflow"):
        with b.context():
            stretched = b.cast(b.op("Mul", k, place(b, np.array(2**14, k.dtype), k)), np.float16)
            k = b.op("Div", b.cast(stretched, k.dtype), place(b, np.array(2**14, k.dtype), k))
    q, k, v = _heads(b, _scaled(b, q, width, "before-heads"), heads), _heads(b, k, shared), _heads(b, v, shared)
    past = b.free(2, "past", named=True) if b.pick("cache", "none", "past") == "past" else 0
    if (form := b.pick("form", *FORMS)) == "standard":
        y = _standard(b, q, k, v, past)
    else:
        if past:
            k, v = _cached(b, k, past, b.misses("hidden-key")), _cached(b, v, past)
        y = _spelled(b, q, k, v, form)
    masked = b.pick("mask", *MASKS) != "none" or b.pick("position-bias", "no", "yes") == "yes"
    widened = q.dtype == np.float16 and form != "standard" and b.pick("score-type", "same", "float32") == "float32"
    if (masked or widened or form == "merged-heads") and b.pick("scale", *SCALES) == "before-heads":
        # A mask, or the Reshape that parts the heads again, reads the scaled queries for their sizes or type.
        # Casts come before the site, and so does a scale in front of them.
        b.may_remain.update(["ConstantOfShape", "Div", "Reciprocal", "Sqrt"])
    if b.pick("result", "by-token", "by-head") == "by-head":
        return y
    y = transposed(b, y, 0, 2, 1, 3)
    return reshaped(b, y, (*y.shape[:2], heads * value_width))


_PLAIN = {"dimensions": "static", "projections": "separate", "cache": "none", "key-heads": "all"}
_EAGER = {**_PLAIN, "form": "eager", "sizes": "small"}
ATTENTION = Pattern(
    "attention",
    _site,
    frozenset(["Attention", *(f"com.microsoft::{kind}Attention" for kind in ("", "MultiHead", "GroupQuery"))]),
    _shape,
    {
        "softmax-axis": NearMiss("The Softmax is over the queries", _EAGER),
        "keys-not-turned": NearMiss(
            "The keys fit without a Transpose, as sizes coincide", {**_EAGER, "sizes": "square"}
        ),
        "heads-not-moved": NearMiss("A Reshape alone puts the heads before the tokens", _PLAIN),
        "regroups-rows": NearMiss("The Softmax is over other rows", {**_EAGER, "projections": "cross"}),
        "almost-causal": NearMiss("Each query sees one key ahead", {"mask": "causal"}),
        "empty-row": NearMiss("A query sees no key", {"mask": "boolean"}),
        "soft-fill": NearMiss("What is hidden gets a score that still counts", {**_EAGER, "mask": "causal"}),
        "nan-to-one": NearMiss("NaN weights become 1", {**_EAGER, "mask": "boolean", "nan-guard": "yes"}),
        "keys-overflow": NearMiss(
            "Some keys overflow float16, and a Where hides them from the earlier queries",
            {**_EAGER, "type": "float32", "mask": "causal", "nan-guard": "yes"},
        ),
        "zero-scale": NearMiss("The scale is 0, which stands for the default in the operators", _EAGER),
        "mask-from-present": NearMiss(
            "The mask is computed from the keys that the cache returns",
            {**_EAGER, "cache": "past", "mask": "as-long-as-keys"},
        ),
        "groups-take-turns": NearMiss(
            "The key heads are tiled, and not each repeated",
            {**_EAGER, "sizes": "square", "key-heads": "grouped", "cache": "past"},
        ),
        "lowest-beside-padding": NearMiss(
            "Float16's lowest number replaces some scores, and is added to others",
            {**_EAGER, "type": "float16", "mask": "causal-and-padding", "hidden": "lowest"},
        ),
        "blind-row": NearMiss(
            "Float16's lowest number replaces all scores of a query",
            {**_EAGER, "type": "float16", "mask": "boolean", "boolean-mask": "replaces", "hidden": "lowest"},
        ),
        "capped": NearMiss("The scores are capped", {"form": "standard"}),
        "hidden-key": NearMiss("A cached key that no query sees is NaN", {**_EAGER, "cache": "past", "mask": "none"}),
    },
    beside=frozenset(
        [
            "Add",
            "Concat",
            "Equal",
            "Gather",
            "Greater",
            "IsNaN",
            "Mul",
            *("Pad", "Sub"),  # from opset 24, a mask that may be short is padded to the keys
            "ReduceSum",
            "Range",
            "ReduceMax",
            "Split",
            "Squeeze",
            "Tile",
            "Where",
        ]
    ),
)
