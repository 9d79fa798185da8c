"""Hypothesis strategies for variants and near misses, and the API for declaring a pattern. See docs/generators.md."""

from .case import Case
from .from_formula import pattern
from .graph.terms import Term, call, erf, mean, rearrange, sigmoid, split, sqrt, tanh
from .spec import Pattern
from .strategies import cases, near_miss_kinds, near_misses, variants

__all__ = [
    "Case",
    "Pattern",
    "Term",
    "call",
    "cases",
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
