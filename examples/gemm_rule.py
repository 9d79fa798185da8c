"""An onnxscript rule, and the one line that certifies it. docs/tutorial.md walks through it.

Run it with `pytest examples/gemm_rule.py`.
"""

from onnxscript.rewriter import pattern

from fusecheck.verification.testing import certification


def target(op, a, b, c):
    return op.Gemm(a, op.Transpose(b, perm=[1, 0]), c, _outputs=["y"])


def fused(op, a, b, c, y):
    attributes = y.producer().attributes
    return op.Gemm(a, b, c, **{**attributes, "transB": 1 - attributes.get_int("transB", 0)})


RULE = pattern.RewriteRule(target, fused, name="TransposeIntoGemm")
test_rule = certification(RULE)
