"""softmax(scale·Q·Kᵀ + bias)·V, on heads.

q ─ moves ─┐
k ─ moves ─┴ MatMul ─ scales, Adds, Wheres ─ Softmax ─ NaN to 0 ─┐
v ─ moves ───────────────────────────────────────────────────────┴ MatMul ─ moves ─ y

The moves are compared as layouts, and all masks become one bias.
"""

from ...rewrite.rule import Rule
from .emit import emit
from .match import find

attention = Rule("attention", frozenset(["Softmax", "Attention"]), find, emit)
