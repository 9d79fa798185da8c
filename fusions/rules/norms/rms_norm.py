"""RMSNorm over the trailing axes."""

from functools import partial

from ...match.polynomial import Expr, mean, sqrt
from ...match.scalar_matcher import Formula
from ...rewrite.rule import Rule
from .layer_norm import ROOTS, around_root, emit_norm


@Formula
def SCALED(x: Expr, gamma: Expr, epsilon: Expr) -> Expr:
    return x / sqrt(mean(x**2) + epsilon) * gamma


rms_norm = Rule("rms-norm", ROOTS, partial(around_root, SCALED), emit_norm)
