"""Graph fusions, and the API for writing more. See docs/fusions.md and docs/new-patterns.md."""

from .algebra import Expr, call, erf, mean, sigmoid, sqrt, tanh
from .driver import Fusion, Refusal, Result, fuse
from .rewriting import rule
from .targets import contrib, standard

__all__ = [
    "Expr",
    "Fusion",
    "Refusal",
    "Result",
    "call",
    "contrib",
    "erf",
    "fuse",
    "mean",
    "rule",
    "sigmoid",
    "sqrt",
    "standard",
    "tanh",
]
