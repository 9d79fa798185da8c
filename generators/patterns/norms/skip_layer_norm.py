"""LayerNormalization(x + skip)."""

from ...graph.builder import Builder
from ...graph.constants import weight
from ...graph.terms import spell, term
from ...graph.values import Free, Shape, TensorRef
from ...spec import NearMiss, Pattern, any_shape
from .layer_norm import EPSILONS, layer_norm


def _shape(b: Builder) -> Shape:
    return any_shape(b, 4) if b.near_miss == "other-rank" else any_shape(b, 3, 2)


def _skip(b: Builder, x: TensorRef) -> TensorRef:
    if b.misses("skip-broadcasts"):
        return b.input((*x.shape[:-2], 1, x.shape[-1]), x.dtype)
    # Two inputs whose sizes have no names are not known to agree.
    unnamed = any(isinstance(size, Free) and not size.symbol for size in x.shape)
    if b.pick("skip", "input", "computed") == "input" and not unnamed:
        return b.input(x.shape, x.dtype)
    with b.context():
        return b.op("Softsign", x)


def _site(b: Builder, x: TensorRef) -> TensorRef:
    total = spell(b, term(x) + _skip(b, x))
    if b.pick("form", "operator", "spelled") == "spelled":
        return layer_norm(b, total, (-1,), x.shape[-1:])
    b.require_opset(17)
    axis = -2 if b.misses("two-axes") else -1
    weights = [
        weight(b, x.shape[-1:], x, centre) for centre in (1, 0)[: 2 if b.pick("bias", "yes", "no") == "yes" else 1]
    ]
    axis += len(x.shape) * (b.pick("axes", "negative", "positive") == "positive")
    return b.op(
        "LayerNormalization", total, *weights, shape=total.shape, axis=axis, epsilon=b.pick("epsilon", *EPSILONS)
    )


_STATIC = {"dimensions": "static", "rank": "3", "sizes": "small"}
SKIP_LAYER_NORM = Pattern(
    "skip-layer-norm",
    _site,
    frozenset(["com.microsoft::SkipLayerNormalization"]),
    _shape,
    {
        "skip-broadcasts": NearMiss("The skip is broadcast", _STATIC),
        "other-rank": NearMiss("The input has a rank that the operator does not take"),
        "two-axes": NearMiss("The norm is over two axes", {**_STATIC, "form": "operator"}),
    },
)
