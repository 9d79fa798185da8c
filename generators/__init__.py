"""Hypothesis strategies for variants and near misses, and the API for declaring a pattern. See docs/generators.md."""

from .assembly import Case
from .declaration import Pattern
from .formulas import pattern
from .strategies import cases, near_miss_kinds, near_misses, variants
from .terms import Term, call, erf, mean, rearrange, sigmoid, split, sqrt, tanh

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
