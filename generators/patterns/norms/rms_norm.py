"""RMSNorm over the trailing axes."""

import numpy as np

from ...graph.builder import Builder
from ...graph.constants import weight
from ...graph.terms import Setting, call, mean, spell, sqrt, term
from ...graph.values import Shape, TensorRef
from ...spec import Pattern, any_shape
from ..activations.bias_gelu import narrowed
from .layer_norm import EPSILONS, NORM_NEAR_MISSES, axes_and_weights


def _site(b: Builder, x: TensorRef) -> TensorRef:
    axes, shape = axes_and_weights(b, x)
    return rms_norm(b, x, axes, shape, b.pick("form", "divided", "inverse-root", "llama", "dynamo"))


def rms_norm(b: Builder, x: TensorRef, axes: tuple[int, ...], shape: Shape, form: str) -> TensorRef:
    if form == "dynamo":
        b.require_opset(18)
    wide = b.cast(x, np.float32) if form == "llama" and x.dtype == np.float16 else x
    v = term(wide)
    root = sqrt(mean(v**2, axes) + Setting(b.pick("epsilon", *EPSILONS)))
    y = v / root if form == "divided" else v * (call("Reciprocal", root) if form == "dynamo" else 1 / root)
    scaled = b.pick("affine", "both", "none") == "both"
    if wide is not x:
        y = term(b.cast(spell(b, y), x.dtype))
        # The norm is to stay in float32, where its squares cannot overflow, so the scale may stay outside it.
        if scaled:
            b.may_remain.update(["Mul", "ConstantOfShape"])
    return spell(b, term(weight(b, shape, x, 1.0)) * y if scaled else y)


RMS_NORM = Pattern(
    "rms-norm",
    _site,
    frozenset(["SimplifiedLayerNormalization", "RMSNormalization"]),
    lambda b: narrowed(b, any_shape(b)),
    NORM_NEAR_MISSES,
)
