"""RMSNorm(x + skip), whose sum a pre-norm transformer reads again."""

from ...graph.builder import Builder
from ...graph.constants import weight
from ...graph.terms import spell, term
from ...graph.values import Free, Shape, TensorRef
from ...spec import NearMiss, Pattern, any_shape
from .layer_norm import EPSILONS
from .rms_norm import rms_norm


def _shape(b: Builder) -> Shape:
    return any_shape(b, 4) if b.near_miss == "other-rank" else any_shape(b, 3, 2)


def _skip(b: Builder, x: TensorRef) -> TensorRef:
    if b.misses("both-broadcast"):
        return b.input((1, 3, x.shape[-1]), x.dtype)
    # Two inputs whose sizes have no names are not known to agree.
    unnamed = any(isinstance(size, Free) and not size.symbol for size in x.shape)
    skip = b.pick("skip", "input", "computed", "one-sample")
    if skip == "computed" or unnamed:
        with b.context():
            return b.op("Softsign", x)
    return b.input((1, *x.shape[1:]) if skip == "one-sample" else x.shape, x.dtype)


def _site(b: Builder, x: TensorRef) -> TensorRef:
    total = spell(b, term(x) + _skip(b, x))
    with b.context():
        read = b.pick("sum", "read-once", "read-before", "output", "residual")
        if read in ("read-before", "output"):
            b.body.escaping.append(total if read == "output" else b.op("Neg", total))
    if (form := b.pick("form", "divided", "dynamo", "standard")) == "standard":
        b.require_opset(23)
        axis, epsilon = -2 if b.misses("two-axes") else -1, b.pick("epsilon", *EPSILONS)
        epsilon = -epsilon if b.misses("negative-epsilon") else epsilon
        gamma = weight(b, x.shape[-1:], x, 1.0)
        y = b.op("RMSNormalization", total, gamma, shape=total.shape, axis=axis, epsilon=epsilon)
    else:
        y = rms_norm(b, total, (-1,), x.shape[-1:], form)
    with b.context():
        return b.op("Add", total, b.op("Softsign", y)) if read == "residual" else y


_STATIC = {"dimensions": "static", "rank": "3", "sites": "one"}
SKIP_RMS_NORM = Pattern(
    "skip-rms-norm",
    _site,
    frozenset(["com.microsoft::SkipSimplifiedLayerNormalization"]),
    lambda b: (2, 1, 8) if b.near_miss == "both-broadcast" else _shape(b),
    {
        "both-broadcast": NearMiss("The input is broadcast along one axis, and the skip along another", _STATIC),
        "negative-epsilon": NearMiss("The norm's epsilon is negative", {**_STATIC, "form": "standard"}),
        "other-rank": NearMiss("The input has a rank that the operator does not take"),
        "two-axes": NearMiss("The norm is over two axes", {**_STATIC, "form": "standard"}),
    },
)
