"""An onnxscript rule, and the one line that certifies it. docs/tutorial.md walks through it.

Run it with `pytest examples/gemm_rule.py`.
"""

from onnxscript.rewriter import pattern

from fusecheck.verification.testing import certification


class TransposeIntoGemm(pattern.RewriteRuleClassBase):
    """Gemm(a, Transpose(b), c) -> Gemm(a, b, c) with transB flipped."""

    def pattern(self, op, a, b, c):
        return op.Gemm(a, op.Transpose(b, perm=[1, 0]), c, _outputs=["y"])

    def rewrite(self, op, a, b, c, y):
        attributes = y.producer().attributes
        flipped = 1 - attributes.get_int("transB", 0)
        return op.Gemm(a, b, c, **{**attributes, "transB": flipped})


RULE = TransposeIntoGemm.rule()
test_rule = certification(RULE)
