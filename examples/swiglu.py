"""A pattern over several tensors, and a fusion for it, in one file. docs/testing.md explains it.

Run it with `pytest examples/swiglu.py`.
"""

from fusecheck import fusions, generators
from fusecheck.verification.testing import certification


def formula(x, gate, up):
    gated = x @ gate
    return gated * generators.sigmoid(gated) * (x @ up)


SWIGLU = generators.pattern(
    "swiglu",
    formula,
    inputs={"x": "batch length hidden"},
    weights={"gate": "hidden inner", "up": "hidden inner"},
    fused_as="com.microsoft::QuickGelu",
    beside=["Concat", "MatMul", "Split", "Mul"],
)


def one_product(op, x, gate, up, inner):
    both = op("MatMul", x, op("Concat", gate, up, axis=1))
    gated, raised = op("Split", both, [inner, inner], axis=-1, outputs=2)
    return op("Mul", op("com.microsoft::QuickGelu", gated, alpha=1.0), raised)


@fusions.rule("swiglu", inputs={"x": "... hidden", "gate": "hidden inner", "up": "hidden inner"}, emits=one_product)
def swiglu(x, gate, up):
    return (x @ gate) * fusions.sigmoid(x @ gate) * (x @ up)


def optimize(model):
    return fusions.fuse(model, rules=[swiglu]).model


test_swiglu = certification(optimize, [SWIGLU])
