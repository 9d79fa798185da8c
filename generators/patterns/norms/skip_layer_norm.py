"""LayerNormalization(x + skip), whose sum a pre-norm transformer reads again."""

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
    with b.context():  # a pre-norm transformer reads the sum again
        read = b.pick("sum", "read-once", "read-before", "output", "residual")
        if read in ("read-before", "output"):
            b.body.escaping.append(total if read == "output" else b.op("Neg", total))
    spelled = b.pick("form", "operator", "spelled") == "spelled"
    y = layer_norm(b, total, (-1,), x.shape[-1:]) if spelled else _operator(b, x, total)
    with b.context():
        return b.op("Add", total, b.op("Softsign", y)) if read == "residual" else y


def _operator(b: Builder, x: TensorRef, total: TensorRef) -> TensorRef:
    b.require_opset(17)
    axis = -2 if b.misses("two-axes") else -1
    weights = [
        weight(b, x.shape[-1:], x, centre) for centre in (1, 0)[: 2 if b.pick("bias", "yes", "no") == "yes" else 1]
    ]
    if b.pick("axes", "negative", "positive") == "positive":
        axis += len(x.shape)
    epsilon = b.pick("epsilon", *EPSILONS)
    epsilon = -epsilon if b.misses("negative-epsilon") else epsilon
    return b.op("LayerNormalization", total, *weights, shape=total.shape, axis=axis, epsilon=epsilon)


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
        "negative-epsilon": NearMiss(
            "The norm's epsilon is negative", {**_STATIC, "form": "operator", "values": "ordinary"}
        ),
    },
)
