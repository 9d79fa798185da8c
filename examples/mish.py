"""A new pattern, and a fusion for it, in one file. docs/testing.md explains it.

Run it with `pytest examples/mish.py`.
"""

from onnx import ModelProto

from fusecheck import fusions, generators
from fusecheck.verification.testing import certification

MISH = generators.pattern(
    "mish",
    lambda x: x * generators.tanh(generators.call("Softplus", x)),
    fused_as="Mish",
    opset=18,
)


@fusions.rule("mish", emits=fusions.standard("Mish", since=18))
def mish(x: fusions.Expr) -> fusions.Expr:
    return x * fusions.tanh(fusions.call("Softplus", x))


def optimize(model: ModelProto) -> ModelProto:
    return fusions.fuse(model, rules=[mish]).model


test_mish = certification(optimize, [MISH])
