"""Graph fusions, and the API for writing more. See docs/fusions.md and docs/new-patterns.md."""

from .algebra import Expr, erf, mean, sigmoid, sqrt, tanh
from .declaring import rule
from .driver import Fusion, Refusal, Result, fuse
from .targets import contrib, standard
from .tensors import call, rearrange, split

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
    "rearrange",
    "rule",
    "sigmoid",
    "split",
    "sqrt",
    "standard",
    "tanh",
]
