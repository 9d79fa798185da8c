"""Ordinary faults get a true cause, and every fault a repair."""

import numpy as np
import pytest

from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from fusecheck.verification.repair.restoring import repair
from fusecheck.verification.reports import check as reports
from hidden_faults import SIZE, VECTOR, W, pair
from rewrite_pairs import OPEN
from support import checked, runtime

B = W[0]
CAUSES = {
    "'c' was truncated to an integer": pair(
        "s = Shape(x) f = Cast<to = 1>(s) d = Div(f, c) e = Cast<to = 7>(d) y = Slice(x, [0], e)",
        "s = Shape(x) e = Div(s, [2]) y = Slice(x, [0], e)",
        VECTOR,
        c=np.float32([2.05]),
    ),
    "'e' was truncated to int32, and wrapped around": pair(
        "y = Slice(x, [1], e)", "y = Slice(x, f, g)", VECTOR, e=np.int64([2**63 - 1]), f=np.int32([1]), g=np.int32([-1])
    ),
    "'c' was saturated to the range of int8": pair(
        "y = Mul(x, c)", "f = Cast<to = 1>(q) y = Mul(x, f)", c=np.float32(300), q=np.int8(127)
    ),
    "epsilon 'e' is lost": pair(
        "p = Mul(x, x) m = ReduceMean<axes = [1]>(p) a = Add(m, e) r = Sqrt(a) d = Div(x, r) y = Mul(d, b)",
        "d = LpNormalization<axis = 1>(x) y = Mul(d, c)",
        e=np.float32(1e-5),
        b=B,
        c=B * np.float32(8**0.5),
    ),
    "'b' is in effect multiplied by alpha of Gemm": pair(
        "y = Gemm<alpha = 3.>(x, w, b)", "m = MatMul(x, w) g = Add(m, b) y = Mul(g, 3.)", w=W, b=B
    ),
    "'c' is 7 times what would be right": pair("a = Mul(x, 2.) y = Mul(a, b)", "y = Mul(x, c)", b=B, c=14 * B),
    "'v' was merged with": pair(
        "a = MatMul(x, w) t = Tanh(a) m = MatMul(x, v) y = Mul(t, m)",
        "a = MatMul(x, w) t = Tanh(a) y = Mul(t, a)",
        w=W,
        v=W.T,
    ),
    "the second operand belongs in the third place": pair('y = Clip(x, "", c)', "y = Clip(x, c)", c=np.float32(0.5)),
    "'y' was merged with 'z'": pair(
        "y = Tanh(x) z = Tanh(x)", "z = Tanh(x)", "(float[2, 8] x) => (float[2, 8] y, float[2, 8] z)"
    ),
    "'h' is float16, and float32 would be right": pair(
        *(f'r = Resize(x, "", {scales}) y = Neg(r)' for scales in "sh"),
        "(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y)",
        s=np.float32([1, 1, 2, 2]),
        h=np.float16([1, 1, 2, 2]),
    ),
}
AT_ONE_LENGTH = pair("y = Tanh(x)", SIZE + "t = Tanh(x) m = Neg(t) k = Equal(n, 37) y = Where(k, m, t)", OPEN)


def repaired(before, after, judgement):
    return repair(Model(before), Model(after), judgement, Request([runtime("cpu")])).model


@pytest.mark.parametrize("words", CAUSES)
def test_the_cause_is_named_and_the_fault_repaired(words):
    judgement = checked(*CAUSES[words])
    [finding] = judgement.findings
    assert words in finding.diagnosis.words
    assert repaired(*CAUSES[words], judgement)


def test_an_edit_that_mends_only_the_witness_is_no_cause():
    judgement = checked(*AT_ONE_LENGTH)
    assert "No cause was found. The rewrite adds Shape, Neg, Gather, Equal, Where." in "".join(
        reports.findings(judgement)
    )


def test_a_tensor_that_was_removed_too_early_is_put_back():
    models = pair("a = Add(x, b) t = Tanh(a) y = Mul(t, a)", "t = Tanh(a) y = Mul(t, a)", b=B)
    assert repaired(*models, checked(*models))


def test_a_pass_says_what_changed():
    judgement = checked(*pair("n = Neg(x) y = Softmax<axis = 1>(n)", "n = Mul(x, -1.) y = Softmax<axis = -1>(n)"))
    assert [region.change for region in judgement.regions] == ["removes Neg; adds Mul", "changes axis of Softmax"]
