"""QuickGelu, which with α = 1 is SiLU."""

from typing import Any

from ...from_formula import declared
from ...graph.terms import Term, sigmoid


def scaled(x: Term, alpha: Any = (1.702, 1.5, -0.25)) -> Term:
    return x * sigmoid(x * alpha)


def silu(x: Term) -> Term:
    return x * sigmoid(x)


QUICK_GELU = declared("quick-gelu", [scaled, silu], ["com.microsoft::QuickGelu", "Swish"])
