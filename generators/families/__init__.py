"""Families of graphs that optimizers rewrite. We fuse none of them; they are stock for mutation."""

from ..mutation.mutator import mutable
from ..mutation.seed_graph import Stock
from ..mutation.seeds import SEEDS
from . import conv, elementwise, gemm, qdq, random, recurrent, resampling, sequence, shapes

MODULES = conv, gemm, shapes, elementwise, qdq, random, recurrent, sequence, resampling
FORMS = {module.__name__.rpartition(".")[2]: module.FORMS for module in MODULES}
FAMILIES = {
    name: mutable(name, {form: Stock.of([y], rereads=True) for form, y in forms.items()})
    for name, forms in FORMS.items()
}
MUTATED = FAMILIES | {SEEDS: mutable(SEEDS, {})}  # the last has no graph of its own: each recipe brings a seed
