"""Gelu(x + bias)."""

from ...graph.builder import Builder
from ...graph.constants import weight
from ...graph.terms import spell, term
from ...graph.values import Shape, TensorRef
from ...spec import NearMiss, Pattern, any_shape
from .gelu import gelu

BIAS_NEAR_MISSES = {
    "bias-matrix": NearMiss("The bias has two axes", {"rank": "3", "dimensions": "static", "sizes": "small"}),
    "bias-column": NearMiss(
        "The bias runs along another axis", {"rank": "3", "dimensions": "static", "sizes": "square"}
    ),
    "bias-single": NearMiss("The bias is a single element"),
    "bias-widens": NearMiss("The bias is wider than the input", {"sites": "one"}),
}


def biased(b: Builder, x: TensorRef) -> TensorRef:
    shape = x.shape[-1:]
    if b.misses("bias-matrix"):
        shape = x.shape[-2:]
    elif b.misses("bias-column"):
        shape = (x.shape[-2], 1)
    elif b.misses("bias-single"):
        shape = (1,)
    elif b.misses("bias-widens"):
        shape = (8,)
    return spell(b, term(x) + weight(b, shape, x))


def narrowed(b: Builder, shape: Shape) -> Shape:
    return (*shape[:-1], 1) if b.near_miss.endswith("-widens") else shape


BIAS_GELU = Pattern(
    "bias-gelu",
    lambda b, x: gelu(b, biased(b, x), b.pick("form", "half-last", "half-first", "contrib", "standard")),
    frozenset(["com.microsoft::BiasGelu"]),
    lambda b: narrowed(b, any_shape(b, 3, 2, 4)),
    {**BIAS_NEAR_MISSES, "tanh-gate": NearMiss("The Gelu is the tanh approximation", {"form": "standard"})},
)
