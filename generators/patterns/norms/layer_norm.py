"""LayerNormalization over the trailing axes."""

from ...generic_near_misses import SQUARE
from ...graph.builder import Builder
from ...graph.constants import weight
from ...graph.terms import Setting, Term, call, mean, spell, sqrt, term
from ...graph.values import Free, Shape, TensorRef
from ...spec import NearMiss, Pattern, any_shape
from ..activations.bias_gelu import narrowed

EPSILONS = (1e-5, 1e-6, 1e-3)
NORM_NEAR_MISSES = {
    "leading-axis": NearMiss("The means are not over the last axis", SQUARE),
    "weights-column": NearMiss("The weights run along another axis", SQUARE | {"affine": "both"}),
    "weights-raise-rank": NearMiss("The weights' rank raises the result's", {"affine": "both"}),
    "scale-widens": NearMiss(
        "The scale is wider than the input", {"sites": "one", "affine": "both", "normalized-axes": "1"}
    ),
}


def standardized(
    b: Builder, x: Term, axes: tuple[int, ...], epsilon: float, gamma: Term | None = None, beta: Term | None = None
) -> Term:
    moments, centre = b.pick("moments", "centred", "recentred", "raw", "folded"), mean(x, axes)
    centred = x - centre
    if moments == "raw":  # Flax
        variance = call("Max", 0.5 if b.misses("variance-floor") else 0.0, mean(x * x, axes) - centre * centre)
    else:
        variance = mean((x - centre if moments == "recentred" else centred) ** 2, axes)
    if moments == "folded" and gamma and beta:  # Keras
        scale = 1 / sqrt(variance + Setting(epsilon)) * gamma
        return x * scale + (beta - centre * scale)
    y = centred / sqrt(variance + Setting(epsilon))
    y = y * gamma if gamma else y
    return y + beta if beta else y


def axes_and_weights(b: Builder, x: TensorRef) -> tuple[tuple[int, ...], Shape]:
    """The normalized axes, and the shape of a weight."""
    count = b.pick("normalized-axes", 1, 2)
    count = 1 if len(x.shape) < 2 or isinstance(x.shape[-2], Free) else count
    shape = x.shape[-count:]
    if b.misses("weights-column"):
        shape = (x.shape[-2], 1)
    elif b.misses("weights-raise-rank"):
        shape = (1,) * (len(x.shape) + 1 - count) + shape
    elif b.misses("scale-widens"):
        shape = (2,)
    return (-2,) if b.misses("leading-axis") else tuple(range(-count, 0)), shape


def layer_norm(b: Builder, x: TensorRef, axes: tuple[int, ...], shape: Shape) -> TensorRef:
    affine = b.pick("affine", "both", "scale-only", "none")
    gamma = term(weight(b, shape, x, 1.0)) if affine != "none" else None
    beta = term(weight(b, shape, x)) if affine == "both" else None
    return spell(b, standardized(b, term(x), axes, b.pick("epsilon", *EPSILONS), gamma, beta))


LAYER_NORM = Pattern(
    "layer-norm",
    lambda b, x: layer_norm(b, x, *axes_and_weights(b, x)),
    frozenset(["LayerNormalization", "com.microsoft::SkipLayerNormalization"]),
    lambda b: narrowed(b, any_shape(b)),
    {
        **NORM_NEAR_MISSES,
        "variance-floor": NearMiss("The variance has a floor above zero", {"moments": "raw", "values": "low-variance"}),
    },
    ("moments",),
)
