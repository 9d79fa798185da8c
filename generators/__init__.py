"""Hypothesis strategies for variants, near misses and neighbours, and declaring a pattern. See docs/testing.md."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .case import Case
from .from_formula import pattern
from .graph.terms import Term, call, erf, mean, rearrange, sigmoid, split, sqrt, tanh
from .spec import Pattern

if TYPE_CHECKING:
    from .strategies import cases, cases_near, near_miss_kinds, near_misses, variants

# ONNX Runtime sends telemetry unless this is set before it is imported. Every process that we start inherits it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Case",
    "Pattern",
    "Term",
    "call",
    "cases",
    "cases_near",
    "erf",
    "mean",
    "near_miss_kinds",
    "near_misses",
    "pattern",
    "rearrange",
    "sigmoid",
    "split",
    "sqrt",
    "tanh",
    "variants",
]


def __getattr__(name: str) -> Any:
    """The strategies are imported when they are asked for, since Hypothesis takes long to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".strategies", __name__), name)
