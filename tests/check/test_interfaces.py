"""Sequences and optionals as inputs and outputs, and what outputs are declared to be."""

import onnx
import pytest

from rewrite_pairs import spelt
from support import checked, fusecheck

TO_SEQUENCE = "(float[n, 7] x) => (seq(float[n, ?]) y)"
FROM_SEQUENCE = "(seq(float[?, 4]) x) => (float[?, 4] y)"
OPTIONAL = "(optional(float[4]) x, float[4] d) => (float[4] y)"
GIVEN = """g = OptionalHasElement(x) y = If<then_branch = a () => (float[4] p) {{o = OptionalGetElement(x) p = {}}},
    else_branch = b () => (float[4] q) {{q = {}}}>(g)"""
TO_OPTIONAL = "(float[4] x) => (optional(float[4]) y)"
PAIRS = {
    "sequence out": (
        TO_SEQUENCE,
        "y = SplitToSequence<axis = 1>(x, 5)",
        "a, b = Split<axis = 1>(x, [5, 2]) y = SequenceConstruct(a, b)",
        "a, b = Split<axis = 1>(x, [4, 3]) y = SequenceConstruct(a, b)",
    ),
    "sequence in": (
        FROM_SEQUENCE,
        "c = ConcatFromSequence<axis = 0>(x) y = Neg(c)",
        "c = ConcatFromSequence<axis = 0>(x) y = Mul(c, -1.)",
        "c = SequenceAt(x, 0) y = Neg(c)",
    ),
    "optional in": (
        OPTIONAL,
        GIVEN.format("Neg(o)", "Neg(d)"),
        GIVEN.format("Mul(o, -1.)", "Neg(d)"),
        GIVEN.format("Neg(o)", "Abs(d)"),
    ),
    "optional out": (
        TO_OPTIONAL,
        "n = Neg(x) y = Optional(n)",
        "n = Mul(x, -1.) y = Optional(n)",
        "y = Optional<type = float[4]>()",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_containers_are_judged(name):
    signature, *bodies = PAIRS[name]
    original, right, wrong = (spelt(body, signature) for body in bodies)
    assert checked(original, right).verdict.passed
    assert {str(finding.kind) for finding in checked(original, wrong).findings} == {"wrong"}


def test_a_model_with_a_sequence_is_audited(folder):
    onnx.save(spelt(PAIRS["sequence out"][1], TO_SEQUENCE), "m.onnx")
    assert fusecheck("audit", "m.onnx", "--runtime", "cpu") == 0


@pytest.mark.parametrize(("declared", "found"), [("?", []), ("2", ["interface"]), ("n", ["interface"])])
def test_a_declared_shape_must_hold_at_every_size(declared, found):
    body, signature = (
        "s = Shape(x) n = Gather(s, [0]) e = Min(n, [2]) y = Slice(x, [0], e)",
        "(float[n] x) => (float[{}] y)",
    )
    judgement = checked(spelt(body, signature.format("?")), spelt(body, signature.format(declared)))
    assert [str(finding.kind) for finding in judgement.findings] == found


def test_a_model_against_itself_does_not_vouch_for_a_default_session(folder, capsys):
    onnx.save(spelt("y = Neg(x)"), "m.onnx")
    assert fusecheck("check", "m.onnx", "m.onnx", "--runtime", "cpu") == 0
    assert capsys.readouterr().out.endswith("it runs on cpu. To judge its kernels in a default session, use audit.\n")
