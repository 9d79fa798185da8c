"""Gelu, in its exact form."""

import math

from ...declare import rule
from ...ir.graph import Node
from ...match.polynomial import Expr, erf
from ...match.scalar_matcher import Site, single


def _standard(node: Node) -> Site | None:
    return single(node) if node.attribute("approximate", b"none") == b"none" else None


@rule("gelu", native={"Gelu": _standard})
def gelu(x: Expr) -> Expr:
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))
