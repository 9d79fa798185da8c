"""RMSNorm over the trailing axes."""

from ..algebra import Expr, mean, sqrt
from ..matching import Formula
from ..rewriting import Rule
from .layer_norm import emit_norm


@Formula
def SCALED(x: Expr, gamma: Expr, epsilon: Expr) -> Expr:
    return x / sqrt(mean(x**2) + epsilon) * gamma


rms_norm = Rule("rms-norm", frozenset(["Sqrt"]), SCALED.around, emit_norm)
