"""Graph fusions, and the API for writing more. See docs/fusions.md."""

import os

from .declare import rule
from .driver import Fusion, Refusal, Result, fuse
from .match.polynomial import Expr, erf, mean, sigmoid, sqrt, tanh
from .match.tensor_formula import call, rearrange, split
from .targets import contrib, standard

# ONNX Runtime sends telemetry unless this is set before it is imported. Every process that we start inherits it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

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
