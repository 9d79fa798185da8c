"""A clock, an exception of ours, a shared result or a guess about an input must not turn into a pass."""

import itertools
import time

import numpy as np
import pytest
from onnx import helper

from fusecheck.verification.judge.cut.twins import _moves
from fusecheck.verification.judge.cut.watching import Place
from fusecheck.verification.judge.plan import sizes
from fusecheck.verification.judge.prepare.inputs.roles import Role, uses_of
from fusecheck.verification.judge.propose import inside
from fusecheck.verification.judge.run import sweep
from fusecheck.verification.judge.run.explore import exploration
from fusecheck.verification.judge.run.explore.branches import Scorer, Way, as_they_are
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.bounded_tensor import Tensor
from fusecheck.verification.reference.kinds import Threshold
from fusecheck.verification.reference.registry import OPERATORS
from fusecheck.verification.runtimes import kernel_fallback
from hidden_faults import LIST, RIGHT, WRONG, beside, either
from rewrite_pairs import BIAS, MASKED, OPEN, X, having, spelt
from support import checked, model, verdict

RANDOM = np.random.default_rng(0)
TOKENS = "(int64[2, 4] i) => (float[2, 4, 8] y)"
EMBEDDING = {"t": RANDOM.normal(0, 1, (20, 8)).astype("f4"), "g": np.ones(8, "f4")}


def pair(before, after, signature=X, **arrays):
    return having(before, signature, **arrays), having(after, signature, **arrays)


def status(*models, **options):
    return checked(*models, **options).verdict.status


def test_the_speed_of_the_clock_changes_neither_the_verdict_nor_the_sizes(monkeypatch):
    at_23 = "s = Shape(x) n = Gather(s, 1) m = Mul(n, n) c = Equal(m, 529) f = Where(c, 2., 1.) y = Mul(x, f)"
    models = pair("y = Identity(x)", at_23, OPEN)
    monkeypatch.setattr(sweep, "DENSE_SIZES", frozenset(range(41)))
    quiet, real, start = checked(*models), time.monotonic, time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: start + 20 * (real() - start))
    busy = checked(*models)
    assert (busy.verdict.status, busy.sizes) == ("failed", quiet.sizes)


def test_a_size_that_is_owed_and_too_much_work_is_not_verified(monkeypatch):
    models = pair("y = Mul(x, 2.)", "y = Add(x, x)", OPEN)
    monkeypatch.setattr(sweep.Costs, "of", lambda _, feed, *__: 1e12 if feed["x"].shape[1] == 17 else 1e7)
    judgement = checked(*models)
    assert (judgement.verdict.status, "a size of 17 is too much work" in judgement.unmet[0]) == ("not verified", True)


def test_sizes_are_swept_by_the_reference_where_the_cpu_loads_neither_model():
    signature = "(int16[n, s] x) => (int16[a, b] y)"  # it has no Relu for this type
    judgement = checked(*pair("y = Relu(x)", "r = Relu(x) y = Relu(r)", signature))
    assert {1, 2, 3, 9, 17} <= {*judgement.sizes["s"]}


def test_a_sweep_that_ran_nothing_is_not_done(monkeypatch):
    monkeypatch.setattr(sweep, "_by_reference", lambda *_: iter(()))
    judgement = checked(*pair("y = Relu(x)", "r = Relu(x) y = Relu(r)", "(int16[n, s] x) => (int16[a, b] y)"))
    assert any("no other size was tried" in reason for reason in judgement.unmet)


def test_a_climb_without_work_leaves_its_branch_open(monkeypatch):
    near = "a = Sub(x, 1.5) b = Mul(a, a) s = ReduceSum(b) d = Sub(1., s) y = Relu(d)"
    spelt_otherwise = "a = Sub(x, 1.5) b = Mul(a, a) s = ReduceSum(b) n = Sub(s, 1.) m = Min(n, 0.) y = Neg(m)"
    models = pair(near, spelt_otherwise, "(float[8] x) => (float[1] y)")
    monkeypatch.setattr(inside, "SCALES", ())
    monkeypatch.setattr(exploration, "owed_values", lambda domain, _: [{n: 1.1 * x for n, x in domain.base.items()}])
    assert status(*models) == "passed"
    monkeypatch.setattr(inside, "CLIMBING_WORK", 0)
    assert status(*models) == "not verified"


def break_reference(monkeypatch, name, definition):
    monkeypatch.setattr(kernel_fallback, "OPERATORS", {**OPERATORS, name: definition})


@pytest.mark.parametrize("error", [TypeError, ValueError, RuntimeError])
@pytest.mark.parametrize("side", ["Sqrt", "Identity"])
def test_an_exception_of_ours_is_neither_a_pass_nor_a_finding(monkeypatch, error, side):
    definition = OPERATORS[side]

    def faulty(op, x):
        if np.abs(x.value).max() > 5000:
            raise error("a bug")
        return definition(op, x)

    break_reference(monkeypatch, side, faulty)
    judgement = checked(*pair("s = Mul(x, x) y = Sqrt(s)", "a = Identity(x) y = Abs(a)"))
    assert (judgement.verdict.status, judgement.findings) == ("not verified", [])
    assert f"raised {error.__name__}" in judgement.unmet[0]


def test_a_campaign_notes_an_exception_of_ours_too(monkeypatch):
    definition, calls = OPERATORS["Sqrt"], itertools.count()
    break_reference(monkeypatch, "Sqrt", lambda op, x: x.lacking if next(calls) == 20 else definition(op, x))
    assert verdict(*pair("s = Mul(x, x) y = Sqrt(s)", "y = Abs(x)"), "cpu").verdict.status == "not verified"


def test_an_input_that_the_kernel_rejects_too_is_dropped():
    signature = "(float[n, s] x, float[n, t] z) => (float[a, b] y)"
    assert status(*pair("y = Sub(x, z)", "m = Neg(z) y = Add(x, m)", signature)) == "passed"


def test_a_region_of_another_type_is_no_twin():
    def through(narrow):
        middle = "p = Cast<to = 5>(a) q = Cast<to = 5>(b) " if narrow else "p = Identity(a) q = Identity(b) "
        body = middle + "y = Cast<to = 7>(p) z = Cast<to = 7>(q)"
        return spelt(body, "(int8[4] a, int32[4] b) => (int64[4] y, int64[4] z)")

    assert (
        status(through(True), through(False), feeds=[{"a": np.int8([1, 2, 3, 4]), "b": np.int32([1, 2, 3, 4])}])
        == "failed"
    )


def test_weights_are_moved_only_if_each_lands_whole():
    q, k = RANDOM.normal(0, 1, (2, 4, 4))
    packed, swapped = np.hstack([q.T, k]), np.hstack([q.T, k[[1, 0, 2, 3]]])
    assert _moves([packed], [q, k]) not in (None, _moves([np.hstack([k, q.T])], [q, k]))
    assert _moves([swapped], [q, k]) is None


GUESSED = {
    "a token from the end": pair(
        "e = Gather(t, i) y = LayerNormalization(e, g)",
        "j = Abs(i) e = Gather(t, j) y = LayerNormalization(e, g)",
        TOKENS,
        **EMBEDDING,
    ),
    "a negative exponent": pair(
        "y = Pow(x, p)", "q = Abs(p) y = Pow(x, q)", "(float[6] x, int64[6] p) => (float[6] y)"
    ),
    "a scale that is not whole": pair(
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", s)',
        'y = Resize(x, "", s)',
        "(float[6, 6] x, float[2] s) => (float[a, b] y)",
    ),
}


@pytest.mark.parametrize("name", GUESSED)
def test_a_guess_does_not_hide_what_the_original_takes(name):
    assert status(*GUESSED[name]) == "failed"


def test_given_inputs_do_not_switch_probes_off():
    assert status(*GUESSED["a token from the end"], feeds=[{"i": np.arange(8).reshape(2, 4)[:, ::-1]}]) == "failed"


def test_the_guess_of_a_mask_is_stated():
    judgement = checked(*pair(BIAS, BIAS.replace("Sub(1., k)", "Sub(k, 1.)").replace("-10000.", "10000."), MASKED))
    assert judgement.verdict.passed
    assert judgement.assumptions == ["m holds only 0 and 1", "m masks no whole row"]


@pytest.mark.parametrize(
    "flipped",
    [
        "k = Identity(1.) d = Sub(k, f)",
        "h = Add(0.5, 0.5) k = Unsqueeze(h, [0]) d = Sub(k, f)",
        "n = Shape(f) k = ConstantOfShape<value = float[1] {1}>(n) d = Sub(k, f)",
        "n = Shape(f) k = Expand(1., n) d = Sub(k, f)",
        "n = Neg(f) d = Add(n, 1.)",
        "n = Add(f, -1.) d = Neg(n)",
    ],
)
def test_a_mask_is_known_in_any_spelling(flipped):
    body = f"f = Cast<to = 1>(m) {flipped} b = Mul(d, -1000.) s = Add(x, b) y = Softmax(s)"
    assert uses_of(Model(spelt(body, MASKED)))["m"].role == Role.MASK


def branching(condition, first, signature, **arrays):
    branches = "then_branch = a () => (float[] u) {{{}}}, else_branch = b () => (float[] v) {{v = Identity(x)}}"
    return [having(f"{condition} y = If(c)<{branches.format(each)}>", signature, **arrays) for each in first]


LIMITS = {"lo": np.float32(-8), "hi": np.float32(8)}
WIDENED = "u = Cast<to = 7>(a) "
FILTERED = "c = Greater(x, 50.) k = NonZero(c) "
GATED = "g = Add(x, 3000.) r = Relu(g) s = ReduceSum(r, [1]) q = Div(r, s) c = Greater(s, 0.) "
HASHED = "o = Add(i, [0, 1117, 2311, 3571]) h = Mul(o, 31) k = Mod(h, 4099) "
RARE = {
    "a mask that is multiplied with 0 / 0": pair(
        GATED + "y = Where(c, q, 0.)", GATED + "f = Cast<to = 1>(c) y = Mul(f, q)"
    ),
    "updates that seldom meet": pair(
        HASHED + 'y = ScatterElements<reduction = "add">(z, k, v)',
        HASHED + "y = ScatterElements(z, k, v)",
        "(int64[4] i, float[4] v) => (float[4099] y)",
        z=np.zeros(4099, "f4"),
    ),
    "a value on the path for long inputs": branching(
        "s = Shape(x) n = Gather(s, 1) c = Greater(n, 32)", ["u = Clip(x, lo, hi)", "u = Identity(x)"], OPEN, **LIMITS
    ),
    "the path for one row of a table": branching(
        "e = Gather(t, i) m = ReduceMax<keepdims = 0>(e) c = Cast<to = 9>(m)",
        ["u = Neg(x)", "u = Abs(x)"],
        "(float[2, 8] x, int64[4] i) => (float[2, 8] y)",
        t=(np.arange(50000) == 31337).astype(np.int64),
    ),
    "a few values of 16 bits behind a Cast": pair(
        WIDENED + "y = Div(u, 1502)",
        WIDENED + "t = Mul(u, 44679) s = Add(t, 29786) y = Div(s, 67108864)",
        "(uint16[2] a) => (int64[2] y)",
    ),
    "a few pairs of bytes": pair(
        WIDENED + "v = Cast<to = 7>(b) m = Mul(u, v) s = Add(m, 127) y = Div(s, 255)",
        WIDENED + "v = Cast<to = 7>(b) m = Mul(u, v) t = Mul(m, 257) s = Add(t, 32768) y = Div(s, 65536)",
        "(uint8[1] a, uint8[1] b) => (int64[1] y)",
    ),
    "a cap behind a filter that lets nothing through": pair(
        FILTERED + "y = Slice(k, [0], [300], [1])", FILTERED + "y = Identity(k)", "(float[n] x) => (int64[1, m] y)"
    ),
    "unnamed lengths that differ": pair(
        "n = Shape<start = 1>(b) c = Slice(a, [0], n, [1]) e = Gather(t, c) y = ReduceSum(e, [1])",
        "e = Gather(t, a) y = ReduceSum(e, [1])",
        "(int64[1, ?] a, int64[1, ?] b) => (float[1, 1, 8] y)",
        t=EMBEDDING["t"],
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_what_ordinary_inputs_do_not_reach_is_no_pass(name):
    assert status(*RARE[name]) != "passed"


def test_what_follows_an_opaque_node_must_agree_on_any_result_of_it():
    def matched(rest):
        body = either("", f'm = RegexFullMatch<pattern = "[a-z]+@[a-z]+">(s) f = Cast<to = 1>(m) {rest}', "v = Neg(x)")
        return model(body, "(string[4] s, float[4] x, bool k) => (float[4] y)", 20)

    assert status(matched("u = Add(f, f)"), matched("u = Mul(f, f)")) == "not verified"
    assert status(matched("u = Add(f, f)"), matched("u = Sum(f, f)")) == "passed"


def test_a_limit_that_a_loop_never_reaches_must_be_kept():
    def halving(most, step, test):
        body = f"(int64 i, bool c, float h) => (bool d, float g) {{g = {step} d = {test}}}"
        constants = "<int64 few = {3}, float two = {2}, float half = {0.5}, bool go = {1}, int64 most = {%d}>"
        return model(f"y = Loop(most, go, x)<body = b {body}>", f"(float x) => (float y) {constants % most}")

    uncapped = checked(*(halving(most, "Div(h, two)", "Greater(g, two)") for most in (100, 2**40)))
    assert "Loop 'y' never ran to its limit" in uncapped.unmet[0]
    assert status(*(halving(100, step, "Less(i, few)") for step in ("Div(h, two)", "Mul(h, half)"))) == "passed"


def test_the_rank_of_a_sequence_and_unsigned_positions_are_stated():
    listed = pair("e = SequenceAt(s, 0) y = Add(e, e)", "e = SequenceAt(s, 0) y = Mul(e, 2.)", LIST)
    for each in listed:
        each.graph.input[0].type.sequence_type.elem_type.tensor_type.ClearField("shape")
        each.graph.node[-1].output[0] = "twice"
        each.graph.node.extend([helper.make_node("Constant", [], ["flat"], value_ints=[-1])])
        each.graph.node.extend([helper.make_node("Reshape", ["twice", "flat"], ["y"])])
    assert checked(*listed).assumptions == ["the tensors in s have one shape, of rank 2"]
    sine = "f = Cast<to = 1>(p) y = Sin(f)"
    narrowed = pair(sine, "p2 = Cast<to = 4>(p) " + sine.replace("(p)", "(p2)"), "(uint32[8] p) => (float[8] y)")
    assert checked(*narrowed).assumptions == ["p lies between 0 and 32768"]


def test_an_edge_on_a_curve_is_reached_or_stated(monkeypatch):
    monkeypatch.setattr(sizes, "CHEAP", 1e5)
    grown = "s = Shape(x) n = Gather(s, 1) f = Cast<to = 1>(n) l = Log(f) m = Max(l, 12.) d = Div(m, 12.) y = Mul(x, d)"
    judgement = checked(*pair(grown, "y = Identity(x)", OPEN))
    assert judgement.findings or judgement.assumptions == [f"the dimension s is at most {judgement.sizes['s'][-1]}"]


def test_a_count_that_cannot_grow_keeps_no_others_from_it():
    models = map(beside, RIGHT["a Reshape whose shape is an input"], WRONG["two counts at once"])
    assert status(*models) == "failed"


def test_a_tie_takes_neither_side_of_a_kink():
    kink = Threshold(Tensor([[-1.0], [0.0]], np.dtype(float)), 0)
    scores = Scorer(0, Model(spelt("y = Relu(x)", X)), (), False, False).scores(
        "Relu", Place("y", 0, 1), kink, as_they_are
    )
    assert {branch.way: bool(score >= 0) for branch, [score] in scores.items()} == {Way.BELOW: True, Way.ABOVE: False}


@pytest.mark.parametrize(
    ("after", "expected"),
    [("y = Slice(x, [0], [4], [1])", "passed"), ("y = Gather<axis = 1>(x, [0, 1, 3, 2])", "failed")],
)
def test_moves_alone_are_settled_by_a_few_distinct_values(monkeypatch, after, expected):
    owed, counts = exploration.owed_values, []
    monkeypatch.setattr(exploration, "owed_values", lambda *each: counts.append(len(found := [*owed(*each)])) or found)
    signature = "(float[2, 8] x) => (float[2, 4] y)"
    assert status(*pair("y = Gather<axis = 1>(x, [0, 1, 2, 3])", after, signature)) == expected
    assert counts == [5] * (expected == "passed")
