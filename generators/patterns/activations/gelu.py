"""Gelu, in its exact form."""

import math
from collections.abc import Callable

from ...graph.builder import Builder
from ...graph.terms import Term, erf, spell, term
from ...graph.values import TensorRef
from ...spec import Pattern

ROOT_2 = math.sqrt(2)
FORMS: dict[str, Callable[[Term], Term]] = {
    "half-last": lambda x: x * (erf(x / ROOT_2) + 1) * 0.5,
    "half-first": lambda x: x * 0.5 * (erf(x / ROOT_2) + 1),
    "half-inside": lambda x: x * (0.5 * (erf(x / ROOT_2) + 1)),
    "multiplied": lambda x: x * (0.5 * (1 + erf(x * (1 / ROOT_2)))),
    "complement": lambda x: 0.5 * x * (1 - erf(-x * (1 / ROOT_2))),
}


def gelu(b: Builder, x: TensorRef, form: str) -> TensorRef:
    if form == "contrib":
        return b.op("com.microsoft::Gelu", x)
    if form == "standard":
        b.require_opset(20)
        return b.op("Gelu", x, approximate="tanh" if b.misses("tanh-gate") else "none")
    return spell(b, FORMS[form](term(x)))


GELU = Pattern(
    "gelu",
    lambda b, x: gelu(b, x, b.pick("form", *FORMS, "standard")),
    frozenset(["com.microsoft::Gelu", "com.microsoft::BiasGelu", "Gelu"]),
    elementwise=True,
)
