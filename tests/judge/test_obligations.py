"""A pass must be earned. Each rewrite here differs only where a search has to go, or only seems to differ."""

import numpy as np
import onnx
import pytest
from planting import planted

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


def encoder(last):
    keys, values = ", ".join(f'"key {n}"' for n in range(500)), ", ".join(map(str, [*range(499), last]))
    body = f"y = ai.onnx.ml.LabelEncoder<keys_strings = [{keys}], values_int64s = [{values}]>(x)"
    proto = model(body, "(string[2] x) => (int64[2] y)")
    proto.opset_import.add(domain="ai.onnx.ml", version=2)
    return proto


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
    "an Abs behind a Relu": pair("r = Relu(x) a = Abs(r) y = Sqrt(a)", "r = Relu(x) y = Sqrt(r)"),
    "a scale folded into a table": with_row_changed([]),
    "draws in another order": pair(
        NOISES + "y = Sub(a, b)", "b = RandomNormalLike(x) a = RandomNormalLike(x) y = Sub(a, b)"
    ),
    "a scale moved into a draw": pair("a = RandomNormalLike(x) y = Mul(a, 2.)", "y = RandomNormalLike<scale = 2.0>(x)"),
}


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
    assert (judgement.verdict.status, "sizes near 3999999" in judgement.unmet[0]) == ("not verified", True)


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
    assert (status, report["assumptions"]) == (0, ["m is padded on the right"])
    assert "on cpu, assuming that m is padded on the right." in capsys.readouterr().out
    assert fusecheck("check", "a.onnx", "b.onnx", "--range", "z=0:1") == 2


def test_no_planted_fault_passes():
    small = having(PROJECTED + "r = Sigmoid(p) y = Mul(r, p)", WIDE, **HIDDEN)
    tokens = having("e = Gather(t, i) a = Mul(e, 0.3) y = Sigmoid(a)", TOKENS, t=TABLE)
    faults = [(each, *fault) for each in (small, tokens) for fault in planted(each, 0, 13)]
    statuses = [(kind, checked(each, faulty).verdict.status) for each, kind, faulty in faults]
    assert len({kind for kind, _ in statuses}) == 13
    assert [entry for entry in statuses if entry[1] == "passed"] == []
