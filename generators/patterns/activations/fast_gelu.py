"""Gelu, in its tanh approximation."""

import math
from collections.abc import Callable

from ...graph.builder import Builder
from ...graph.terms import Term, spell, tanh, term
from ...graph.values import TensorRef
from ...spec import Pattern

A, B = 0.044715, math.sqrt(2 / math.pi)
FORMS: dict[str, Callable[[Term], Term]] = {
    "cube": lambda x: x * 0.5 * (tanh((x + x**3 * A) * B) + 1),
    "cube-half-inside": lambda x: x * (0.5 * (tanh(B * (x + A * x**3)) + 1)),
    "product": lambda x: x * (0.5 * (1 + tanh(B * (x + A * (x * (x * x)))))),
    "factored": lambda x: x * 0.5 * (tanh(x * B * (x * A * x + 1)) + 1),
    "expanded": lambda x: 0.5 * x * (1 + tanh(x * (B + A * B * (x * x)))),
}


def _site(b: Builder, x: TensorRef) -> TensorRef:
    if (form := b.pick("form", *FORMS, "standard")) == "standard":
        b.require_opset(20)
        return b.op("Gelu", x, approximate="tanh")
    return spell(b, FORMS[form](term(x)))


FAST_GELU = Pattern("fast-gelu", _site, frozenset(["com.microsoft::FastGelu", "Gelu"]), elementwise=True)
