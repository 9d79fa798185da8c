"""QuickGelu, which with α = 1 is SiLU, or Swish."""

from ...declare import rule
from ...match.polynomial import Expr, sigmoid


@rule("quick-gelu")
def quick_gelu(x: Expr, alpha: Expr) -> Expr:
    return x * sigmoid(alpha * x)
