"""QuickGelu, which with α = 1 is SiLU, or Swish."""

from ..algebra import Expr, sigmoid
from ..declaring import rule


@rule("quick-gelu")
def quick_gelu(x: Expr, alpha: Expr) -> Expr:
    return x * sigmoid(alpha * x)
