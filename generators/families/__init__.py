"""Families of graphs that optimizers rewrite. We fuse none of them; they are stock for mutation."""

from ..mutation.mutator import mutable
from ..mutation.seeds import SEEDS
from . import conv, elementwise, gemm, qdq, shapes

FAMILIES = {
    name: mutable(name, {form: [y] for form, y in module.FORMS.items()})
    for name, module in {"conv": conv, "gemm": gemm, "shapes": shapes, "elementwise": elementwise, "qdq": qdq}.items()
}
MUTATED = FAMILIES | {SEEDS: mutable(SEEDS, {})}  # the last has no graph of its own: each recipe brings a seed
