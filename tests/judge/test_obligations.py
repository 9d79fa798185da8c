"""A pass must be earned. Each rewrite here differs only where a search has to go, or only seems to differ."""

import numpy as np
import onnx
import pytest
from planting import planted

from fusecheck.verification.judge.prepare.inputs.roles import Role, uses_of
from fusecheck.verification.model.model import Model
from fusecheck.verification.testing import assert_equivalent
from rewrite_pairs import BIAS, MASKED, OPEN, X, having, spelt
from support import checked, fusecheck, model, reported

RANDOM = np.random.default_rng(0)
LENGTH = "s = Shape(x) n = Gather(s, 1) "
TOKENS = "(int64[1, s] i) => (float[1, s, 2] y)"
TABLE = RANDOM.normal(0, 1, (20000, 2)).astype("f4")
WIDE = "(float[b, 64] x) => (float[b, m] y)"
HIDDEN = {"g": np.ones(64, "f4"), "w": RANDOM.normal(0, 0.125, (64, 4)).astype("f4")}
PROJECTED = "h = LayerNormalization(x, g) p = MatMul(h, w) "


def pair(before, after, signature=X, **arrays):
    return having(before, signature, **arrays), having(after, signature, **arrays)


def doubled_if(condition):
    return f"{condition} f = Where(c, 2., 1.) y = Mul(x, f)"


def with_row_changed(row):
    table = 2 * TABLE
    table[row] = 0
    return having("e = Gather(t, i) y = Mul(e, 2.)", TOKENS, t=TABLE), having("y = Gather(t, i)", TOKENS, t=table)


def classical(body, signature):
    proto = model(f"y = ai.onnx.ml.{body}(x)", signature)
    proto.opset_import.add(domain="ai.onnx.ml", version=2)
    return proto


def encoder(last):
    keys, values = ", ".join(f'"key {n}"' for n in range(500)), ", ".join(map(str, [*range(499), last]))
    return classical(
        f"LabelEncoder<keys_strings = [{keys}], values_int64s = [{values}]>", "(string[2] x) => (int64[2] y)"
    )


def tree(leaf):
    """The leaf is for the numbers between 17.3 and 17.31."""
    nodes = "nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [0, 0, 0, 0, 0]"
    tests = (
        'nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [17.3, 0., 17.31, 0., 0.]'
    )
    links = "nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0], n_targets = 1"
    leaves = "target_treeids = [0, 0, 0], target_nodeids = [1, 3, 4], target_ids = [0, 0, 0]"
    body = f"TreeEnsembleRegressor<{nodes}, {tests}, {links}, {leaves}, target_weights = [1., {leaf}, 3.]>"
    return classical(body, "(float[n, 1] x) => (float[n, 1] y)")


def row(width, result="float[1, 1]"):
    return f"(float[1, {width}] x) => ({result} y)"


def suppressions(*overlaps):
    signature = "(float[1, 6, 4] b, float[1, 1, 6] s) => (int64[k, 3] y)"
    return tuple(having("y = NonMaxSuppression(b, s, [6], t)", signature, t=np.float32([t])) for t in overlaps)


def with_one_weight_moved(classes, random=RANDOM):
    weights = random.normal(0, 1, (64, classes)).astype("f4")
    moved = weights.copy()
    moved[7, 3] += 0.02
    return tuple(
        having("m = MatMul(x, w) y = ArgMax<axis = 1>(m)", row(64, "int64[1, 1]"), w=w) for w in (weights, moved)
    )


LARGEST, ALL_BUT_ONE = "y = ReduceMax<axes = [1]>({})", np.delete(np.arange(5000), 3211)
ANY = "s = ReduceSum({}, [1]) y = Greater(s, 0.)"
NOISES = "a = RandomNormalLike(x) b = RandomNormalLike(x) "
WRONG = {
    "one size": pair("y = Mul(x, 1.)", doubled_if(LENGTH + "c = Equal(n, 777)"), OPEN),
    "a remainder beyond a size": pair(
        "y = Mul(x, 1.)", doubled_if(LENGTH + "r = Mod(n, 37) e = Equal(r, 9) l = Greater(n, 100) c = And(e, l)"), OPEN
    ),
    "a long window": pair(
        "t = Slice(x, [-3000], [99999999], [1]) y = ReduceMean<axes = [1]>(t)", "y = ReduceMean<axes = [1]>(x)", OPEN
    ),
    "one row": with_row_changed(12345),
    "one key": (encoder(499), encoder(0)),
    "one key that is a number": tuple(
        classical(f"LabelEncoder<keys_int64s = [{keys}], values_int64s = [{keys}]>", "(int64[2] x) => (int64[2] y)")
        for keys in ("1, 987654", "1")
    ),
    "one candidate of a maximum": pair(
        LARGEST.format("x"), "g = Gather<axis = 1>(x, k) " + LARGEST.format("g"), row(5000), k=ALL_BUT_ONE
    ),
    "one term before a step": pair(
        "r = Relu(x) " + ANY.format("r"),
        "r = Relu(x) g = Gather<axis = 1>(r, k) " + ANY.format("g"),
        row(5000, "bool[1, 1]"),
        k=ALL_BUT_ONE,
    ),
    "one weight before a ranking": with_one_weight_moved(10),
    "a threshold that moved a little": pair(
        "m = ReduceL2<axes = [1]>(x) y = Greater(m, 8.)",
        "m = ReduceSumSquare<axes = [1]>(x) y = Greater(m, 64.1)",
        row(64, "bool[1, 1]"),
    ),
    "a scale before a rounding": pair(
        *(f"t = Tanh(x) m = Mul(t, {scale}) y = Round(m)" for scale in (3.3, 3.3003)), row(1)
    ),
    "ties that a Clip makes": pair(
        "c = Clip(x, -300., 300.) y = ArgMax<axis = 1>(c)", "y = ArgMax<axis = 1>(x)", row(50, "int64[1, 1]")
    ),
    "one value of 16 bits": pair(
        "y = Cast<to = 1>(x)",
        "f = Cast<to = 1>(x) a = Mul(f, 0.37) b = Sub(a, 4567.65) d = Abs(b) c = Less(d, 0.1) y = Where(c, 0., f)",
        "(int16[4] x) => (float[4] y)",
    ),
    "a Clip behind a norm": pair(PROJECTED + "y = Clip(p, -6., 6.)", PROJECTED + "y = Identity(p)", WIDE, **HIDDEN),
    "two conditions at once": pair(
        PROJECTED + "y = Neg(p)",
        PROJECTED + "u = Gather<axis = 1>(p, [0]) v = Gather<axis = 1>(p, [1]) a = Greater(u, 3.5) b = Greater(v, 3.5) "
        "c = And(a, b) n = Neg(p) y = Where(c, p, n)",
        WIDE,
        **HIDDEN,
    ),
    "beside a huge number": pair(
        "t = Tanh(x) y = Add(t, m)", "t = Softsign(x) y = Add(t, m)", m=np.float32([-3e38, *[0] * 7])
    ),
    "twin overrides": tuple(
        model(
            f"s = Mul(x, a) y = Add(s, {b})",
            "(float[2] x, float[2] a, float[2] b) => (float[2] y) <float[2] a = {1, 2}, float[2] b = {1, 2}>",
        )
        for b in "ba"
    ),
    "merged draws": pair(NOISES + "y = Sub(a, b)", "a = RandomNormalLike(x) y = Sub(a, a)"),
    "another distribution": pair("y = RandomUniformLike(x)", "y = RandomUniformLike<high = 1.01>(x)"),
    "a dropped Dropout": pair("d = Dropout(x, 0.5, on) y = Neg(d)", "y = Neg(x)", on=np.array(True)),
    "Gelu's constant without a Gelu": pair("y = Mul(x, 1.41419)", "y = Mul(x, 1.41424)"),
    "weights that moved although nothing was folded": tuple(
        having("y = Mul(x, w)", w=(np.linspace(1.1, 1.9, 8, dtype="f4").view("i4") + ulps).view("f4"))
        for ulps in (0, 3)
    ),
}
RIGHT = {
    "a Clip that cannot bind": pair(
        PROJECTED + "y = Clip(p, -90., 90.)", PROJECTED + "y = Identity(p)", WIDE, **HIDDEN
    ),
    "a wide maximum in two parts": pair(
        LARGEST.format("x"),
        "r = Reshape(x, [1, 2500, 2]) m = ReduceMax<axes = [2], keepdims = 0>(r) " + LARGEST.format("m"),
        row(5000),
    ),
    "a wide ranking without its LogSoftmax": pair(
        "s = LogSoftmax(x) y = ArgMax<axis = 1>(s)", "y = ArgMax<axis = 1>(x)", row(5000, "int64[1, 1]")
    ),
    "a shift by a wide maximum": pair(
        "m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, [1]) y = Div(e, s)",
        "y = Softmax(x)",
        row(1000, "float[1, 1000]"),
    ),
    "a step that is restated": pair(
        "m = ReduceL2<axes = [1]>(x) y = Greater(m, 8.)",
        "m = ReduceSumSquare<axes = [1]>(x) y = Greater(m, 64.)",
        row(64, "bool[1, 1]"),
    ),
    "an Abs behind a Relu": pair("r = Relu(x) a = Abs(r) y = Sqrt(a)", "r = Relu(x) y = Sqrt(r)"),
    "a scale folded into a table": with_row_changed([]),
    "draws in another order": pair(
        NOISES + "y = Sub(a, b)", "b = RandomNormalLike(x) a = RandomNormalLike(x) y = Sub(a, b)"
    ),
    "a scale moved into a draw": pair("a = RandomNormalLike(x) y = Mul(a, 2.)", "y = RandomNormalLike<scale = 2.0>(x)"),
}


BITS = "c = Cast<to = 1>(x) s = ReduceSum(c) "
UNREACHED = {
    "a leaf of a tree": (tree(2.0), tree(2.5)),
    "a candidate of a wide ranking": with_one_weight_moved(2000),
    "an edge that leaves the order as it is": with_one_weight_moved(200, np.random.default_rng(2)),
    "one pattern of a mask": pair(
        BITS + "y = Neg(s)",
        BITS + "d = Mul(c, p) t = ReduceSum(d) e = Equal(t, 1234567.) n = Neg(s) y = Where(e, s, n)",
        "(bool[24] x) => (float[1] y)",
        p=2 ** np.arange(24, dtype="f4"),
    ),
}


@pytest.mark.parametrize("name", UNREACHED)
def test_a_fault_that_no_search_may_reach_is_no_pass(name):
    assert checked(*UNREACHED[name]).verdict.status != "passed"


def test_a_decision_that_cannot_be_followed_is_named():
    [reason] = checked(*suppressions(0.5, 0.5001)).unmet
    assert "cannot follow its decisions" in reason


@pytest.mark.parametrize("name", WRONG)
def test_the_search_finds_a_witness(name):
    assert [str(finding.kind) for finding in checked(*WRONG[name]).findings] == ["wrong"]


@pytest.mark.parametrize("name", RIGHT)
def test_what_cannot_differ_passes(name):
    judgement = checked(*RIGHT[name])
    assert (judgement.findings, judgement.verdict.unverified, judgement.assumptions) == ([], (), [])


def test_what_is_neither_reached_nor_ruled_out_is_not_verified():
    """The projection stays below 10, but intervals allow 50."""
    judgement = checked(*pair(PROJECTED + "y = Clip(p, -20., 20.)", PROJECTED + "y = Identity(p)", WIDE, **HIDDEN))
    assert (judgement.findings, judgement.verdict.status) == ([], "not verified")
    assert "differs on values of 'p'" in judgement.unmet[0]


def test_a_window_beyond_the_longest_length_is_not_silent():
    signature = "(float[n, s, 64] x) => (float[n, 1, 64] y)"
    mean = "y = ReduceMean<axes = [1]>({})"
    judgement = checked(
        *pair("t = Slice(x, [-4000000], [99999999], [1]) " + mean.format("t"), mean.format("x"), signature)
    )
    assert judgement.assumptions == ["the dimension s is at most 1048576"]


def test_given_tokens_do_not_narrow_the_rows():
    assert checked(*with_row_changed(777), feeds=[{"i": np.arange(6)[None]}]).verdict.status == "failed"


def test_given_floats_become_an_assumption():
    clipped = pair("t = Add(x, 1.) y = Clip(t, 0., 6.)", "t = Add(x, 1.) y = Relu(t)")
    given = {"x": np.linspace(-2, 3, 16, dtype="f4").reshape(2, 8)}
    with pytest.warns(UserWarning, match="only if x lies between -2 and 3"):
        assert_equivalent(*clipped, inputs=[given])
    assert [checked(*clipped, ranges={"x": (-9, high)}).verdict.status for high in (5, 5.1)] == ["passed", "failed"]


def test_the_form_of_a_given_mask_is_stated(folder, capsys):
    by_length = "n = ReduceSum(m, [1]) c = Less([0, 1, 2, 3, 4, 5, 6, 7], n) " + BIAS.replace("(m)", "(c)")
    for name, body in ("a.onnx", BIAS), ("b.onnx", by_length):
        onnx.save(spelt(body, MASKED), name)
    np.savez("in.npz", x=RANDOM.normal(0, 1, (2, 8)), m=np.tri(2, 8, 4, np.int64))
    status, report = reported("check", "a.onnx", "b.onnx", "--inputs", "in.npz", "--runtime", "cpu")
    assert (status, report["assumptions"][0]) == (0, "m is padded on the right")
    assert "on cpu, assuming that m is padded on the right and that x lies between" in capsys.readouterr().out
    assert fusecheck("check", "a.onnx", "b.onnx", "--range", "z=0:1") == 2


@pytest.mark.parametrize("one", ["Sub(1., f)", "Sub(k, f)"])
def test_a_mask_is_known_however_its_constant_is_written(one):
    body = f"f = Cast<to = 1>(m) k = CastLike(1., x) d = {one} b = Mul(d, -1000.) s = Add(x, b) y = Softmax(s)"
    assert uses_of(Model(spelt(body, MASKED)))["m"].role == Role.MASK


def test_no_planted_fault_passes():
    small = having(PROJECTED + "r = Sigmoid(p) y = Mul(r, p)", WIDE, **HIDDEN)
    tokens = having("e = Gather(t, i) a = Mul(e, 0.3) y = Sigmoid(a)", TOKENS, t=TABLE)
    faults = [(each, *fault) for each in (small, tokens) for fault in planted(each, 0, 13)]
    statuses = [(kind, checked(each, faulty).verdict.status) for each, kind, faulty in faults]
    assert len({kind for kind, _ in statuses}) == 13
    assert [entry for entry in statuses if entry[1] == "passed"] == []
