"""softmax(scale·Q·Kᵀ + bias)·V, on heads.

q ─ moves ─┐
k ─ moves ─┴ MatMul ─ scales, Adds, Wheres ─ Softmax ─ NaN to 0 ─┐
v ─ moves ───────────────────────────────────────────────────────┴ MatMul ─ moves ─ y

The moves are compared as layouts, and all masks become one bias. The projections stay as they are.
"""

from ...rewriting import Rule
from .emitting import emit
from .finding import find

attention = Rule("attention", frozenset(["Softmax", "Attention"]), find, emit)
