"""Gelu, in its tanh approximation."""

import math

from ...declare import rule
from ...ir.graph import Node
from ...match.polynomial import Expr, tanh
from ...match.scalar_matcher import Site, single


def _standard(node: Node) -> Site | None:
    return single(node) if node.attribute("approximate") == b"tanh" else None


@rule("fast-gelu", native={"Gelu": _standard})
def fast_gelu(x: Expr) -> Expr:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
