"""Graphs of one to three nodes around any operator, for testing kernels and respellings. See docs/kernels.md."""

from .graphs import OperatorGraph, built
from .schemas import operators

__all__ = ["OperatorGraph", "built", "operators"]
