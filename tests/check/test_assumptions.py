"""What --inputs, --range and --dim do to the search, and what the verdict says of it."""

import warnings

import numpy as np
import onnx
import pytest

from fusecheck.verification.judge.prepare.narrowing.assumptions import assumed
from fusecheck.verification.model.model import Model
from fusecheck.verification.testing import assert_equivalent
from rewrite_pairs import MASKED, having, spelt
from support import GELU, case, checked, fusecheck, fused, model, reported

pytestmark = pytest.mark.usefixtures("folder")
RANDOM = np.random.default_rng(0)
W = RANDOM.normal(0, 1, (8, 8)).astype("f4")
NORMAL = RANDOM.normal(0, 1, (2, 8)).astype("f4")
ZEROS = np.zeros((2, 8), "f4")
DUMMIES = {
    "zeros": [ZEROS],
    "ones": [ZEROS + 1],
    "constant in each set": [ZEROS, ZEROS + 1],
    "noise on zeros": [NORMAL * 1e-20],
    "noise on ones": [1 + NORMAL * 1e-7],
    "zeros and NaN": [np.where(NORMAL > 2, np.nan, ZEROS)],
    "all masked": [ZEROS - 1e4],
}


def square(type_):
    return f"({type_}[4, 4] x) => ({type_}[4, 4] y)"


def check(before, after, *options):
    onnx.save(before, "a.onnx")
    onnx.save(after, "b.onnx")
    return reported("check", "a.onnx", "b.onnx", "--runtime", "cpu", *options)


@pytest.mark.parametrize("name", DUMMIES)
def test_dummy_inputs_assume_nothing(name):
    """The fault lies behind other nodes, and shows only for negative inputs."""
    body = "n = Neg(x) r = Relu(n) p = MatMul(r, w) y = Tanh(p)"
    found = checked(having(body, w=W), having(body, w=W.T), feeds=[{"x": x} for x in DUMMIES[name]])
    assert (found.verdict.status, found.assumptions) == ("failed", [])


def test_a_right_rewrite_passes_on_dummies_without_a_warning():
    with warnings.catch_warnings(action="error"):
        assert_equivalent(model(GELU), fused(model(GELU)), inputs=[{"x": ZEROS}])


def test_dummy_positions_are_no_false_alarm():
    rotary = case("rotary")
    zeros = {name: 0 * x for name, x in rotary.feeds[0].items()}
    assert checked(rotary.model, fused(rotary.model, "cpu"), feeds=[zeros]).verdict.passed


def test_one_number_gives_no_range():
    signature = "(float[2, 8] x, float t) => (float[2, 8] y)"
    before, after = spelt("y = Mul(x, t)", signature), spelt("a = Abs(t) y = Mul(x, a)", signature)
    assert checked(before, after, feeds=[{"x": NORMAL, "t": np.array(3, "f4")}]).verdict.status == "failed"


def test_a_loss_is_not_measured_on_dummies():
    coarse = spelt("t = Tanh(x) q = QuantizeLinear(t, 1., z) y = DequantizeLinear(q, 1., z)")
    coarse.graph.initializer.append(onnx.numpy_helper.from_array(np.int8(0), "z"))
    assert checked(spelt("y = Tanh(x)"), coarse, feeds=[{"x": ZEROS}], max_loss=0.1).verdict.status == "failed"


def test_a_mask_without_padding_is_no_false_alarm():
    before = spelt("k = Cast<to = 1>(m) d = Sub(1., k) b = Mul(d, -3.4e38) s = Add(x, b) y = Softmax(s)", MASKED)
    narrow = "h = Cast<to = 10>(x) k = Cast<to = 10>(m) d = Sub(1h, k) b = Mul(d, -65504h) s = Add(h, b)"
    after = spelt(f"{narrow} p = Softmax(s) y = Cast<to = 1>(p)", MASKED)
    assert checked(before, after, feeds=[{"x": NORMAL, "m": np.ones((2, 8), np.int64)}], max_loss=0.1).verdict.passed


def test_a_float_mask_is_searched_on_both_of_its_numbers():
    symmetric = np.where(np.eye(4), 0, -1e4).astype("f4")
    before, after = (spelt(f"y = {op}(x)", square("float")) for op in ("Transpose", "Identity"))
    assert [*map(str, assumed(Model(before), [{"x": symmetric}], {}))] == ["x holds only 0 and -10000"]
    assert checked(before, after, feeds=[{"x": symmetric}]).verdict.status == "failed"


RANGES = [
    ("float", 200000, 300000),
    ("float", -3e30, -2e30),
    ("float", 1e-30, 2e-30),
    ("float", 1000, 1000.01),
    ("float", 20000, 1e300),
    ("double", -1e308, -1e6),
    ("double", 1e308, 1.5e308),
    ("float16", 30000, 60000),
    ("float16", 100, 100.2),
    ("int32", 200000, 300000),
    ("int64", 2**62, 2**62 + 3),
    ("uint8", 199.5, 1000),
]


@pytest.mark.parametrize(("type_", "low", "high"), RANGES)
def test_a_range_is_searched_where_it_lies(type_, low, high):
    ranges, before = {"x": (low, high)}, spelt("y = Transpose(x)", square(type_))
    [finding] = checked(before, spelt("y = Identity(x)", square(type_)), ranges=ranges).findings
    assert all(low <= value <= high for value in finding.counterexample.witness["x"].ravel().tolist())
    right = spelt("t = Transpose(x) u = Transpose(t) y = Transpose(u)", square(type_))
    assert checked(before, right, ranges=ranges).verdict.passed


@pytest.mark.parametrize("feeds", [[], [{"x": NORMAL}], [{"x": ZEROS}]])
def test_a_range_is_searched_to_its_ends(feeds):
    after = spelt("d = Div(x, 2.e7) p = Pow(d, 8.) y = Add(x, p)")
    assert checked(spelt("y = Identity(x)"), after, feeds=feeds, ranges={"x": (0, 1e8)}).verdict.status == "failed"


def test_intervals_start_from_a_far_range():
    """Within ±10⁴ the Clip could do nothing. Only few values of the range reach it."""
    before, after = (spelt(f"s = Mul(x, 0.00001) {end}") for end in ("y = Min(s, 2.9999)", "y = Identity(s)"))
    statuses = [checked(before, after, ranges={"x": (2e5, high)}).verdict.status for high in (2.9e5, 3e5)]
    assert statuses == ["passed", "failed"]


def test_a_range_of_indices_ends_with_the_table():
    signature, table = "(int64[6] x) => (float[6] y)", np.arange(100, dtype="f4")
    before, after = (having("y = Gather(t, x)", signature, t=t) for t in (table, np.where(table == 95, 0, table)))
    statuses = [checked(before, after, ranges={"x": (low, 10**6)}).verdict.status for low in (90, 96)]
    assert statuses == ["failed", "passed"]


def test_a_range_gives_no_divisor_of_zero():
    signature = "(int64[4, 8] x, int64[4, 8] d) => (int64[4, 8] y)"
    before, after = spelt("y = Div(x, d)", signature), spelt("n = Neg(x) q = Div(n, d) y = Neg(q)", signature)
    assert checked(before, after, ranges={"x": (-99, 99), "d": (-5, 5)}).verdict.passed


OPEN = "(float[n, 8] x) => (float[n, 8] y)"
NARROWED = "--dim", "n=2", "--range", "x=-1:200000.5"
STATED = ["the dimension n is 2", "x lies between -1 and 200000.5"]


@pytest.mark.parametrize(
    ("body", "status"),
    [("r = Reshape(x, [2, 8]) y = Neg(r)", 0), ("y = Neg(x)", 0), ("y = Abs(x)", 1), ("y = custom.Neg(x)", 4)],
)
def test_what_narrows_the_search_is_stated_whatever_the_verdict(body, status, capsys):
    found, report = check(spelt("y = Neg(x)", OPEN), spelt(body, OPEN), *NARROWED)
    assert (found, report["assumptions"]) == (status, STATED)
    assert f"assuming that {' and that '.join(STATED)}" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("high", "status"), [(1, 0), (200, 4)])
def test_an_audit_runs_the_whole_range_and_states_it(high, status, capsys):
    """Exp overflows beyond 88."""
    onnx.save(spelt("e = Exp(x) s = Add(e, 1.) y = Div(e, s)", OPEN), "a.onnx")
    found, report = reported("audit", "a.onnx", "--runtime", "cpu", "--dim", "n=2", "--range", f"x=0:{high}")
    stated = ["the dimension n is 2", f"x lies between 0 and {high}"]
    assert (found, report["assumptions"]) == (status, stated)
    assert f"assuming that {' and that '.join(stated)}" in " ".join(capsys.readouterr().out.split())


def test_an_audit_goes_beyond_dummies():
    onnx.save(spelt("m = Mul(x, 200.) e = Exp(m) s = Add(e, 1.) y = Div(e, s)"), "a.onnx")
    np.save("zeros.npy", ZEROS)
    status, report = reported("audit", "a.onnx", "--runtime", "cpu", "--inputs", "zeros.npy")
    assert (status, report["assumptions"]) == (4, [])


def test_a_failed_assertion_states_its_assumptions():
    with pytest.raises(AssertionError, match="Failed, assuming that x lies between"):
        assert_equivalent(spelt("y = Neg(x)"), spelt("y = Abs(x)"), inputs=[{"x": NORMAL}])


@pytest.mark.parametrize(
    ("type_", "low", "high", "cause"),
    [
        ("float", 1, 0, "reversed"),
        ("float", 0, np.inf, "finite"),
        ("float", np.nan, 1, "finite"),
        ("float", 1e39, 1e40, "no value"),
        ("float16", 1e5, 2e5, "no value"),
        ("float16", 1e-10, 2e-10, "no value"),
        ("float16", 1.0001, 1.0002, "no value"),
        ("bfloat16", 257, 257.5, "no value"),
        ("int64", 0.2, 0.8, "no value"),
        ("uint8", -5, -1, "no value"),
        ("bool", 2, 3, "no value"),
        ("string", 0, 1, "no tensor of real numbers"),
    ],
)
def test_a_senseless_range_is_refused(type_, low, high, cause, capsys):
    onnx.save(spelt("y = Identity(x)", square(type_)), "a.onnx")
    for command in ["check", "a.onnx"], ["audit"]:
        assert fusecheck(*command, "a.onnx", "--range", f"x={low}:{high}") == 2
        assert cause in capsys.readouterr().err
    with pytest.raises(ValueError, match=cause):
        assert_equivalent("a.onnx", "a.onnx", ranges={"x": (low, high)})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--range x=0:1 --range x=2:3", "twice"),
        ("--dim n=1 --dim n=2", "twice"),
        ("--allow-lossy --max-loss 5", "0.05 for 5%"),
        ("--allow-lossy --max-loss 150%", "up to 1"),
        ("--max-loss 0.1", "needs --allow-lossy"),
    ],
)
def test_senseless_options_are_refused(options, cause, capsys):
    onnx.save(spelt("y = Neg(x)", OPEN), "a.onnx")
    assert fusecheck("check", "a.onnx", "a.onnx", *options.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [{"max_loss": 0.1}, {"max_loss": 5, "allow_lossy": True}, {"ranges": {"x": 1}}, {"ranges": {"x": "01"}}],
)
def test_senseless_arguments_raise(arguments):
    with pytest.raises(ValueError, match=r"max_loss|two numbers"):
        assert_equivalent(spelt("y = Neg(x)"), spelt("y = Neg(x)"), **arguments)


def with_metadata(proto, **entries):
    onnx.helper.set_model_props(proto, entries)
    return proto


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.mark.parametrize(
    ("entries", "kinds"),
    [
        ({}, ["interface"]),
        ({"rate": "16000"}, ["interface"]),
        ({"rate": "8000", "empty": ""}, ["interface"]),
        ({"by": "a tool", "empty": "", "rate": "16000"}, []),
    ],
)
def test_lost_metadata_is_an_interface_finding(entries, kinds):
    before, after = with_metadata(model(GELU), rate="16000", empty=""), with_metadata(model(GELU), **entries)
    assert [finding.kind for finding in checked(before, after).findings] == kinds


def test_fuse_keeps_metadata():
    onnx.save(with_metadata(model(GELU), rate="16000"), "a.onnx")
    assert fusecheck("fuse", "a.onnx", "-o", "b.onnx") == 0
    assert metadata("b.onnx") == {"rate": "16000"}


@pytest.mark.parametrize(("body", "rate"), [("y = Neg(x)", "8000"), ("y = Abs(x)", "8000"), ("y = Abs(x)", "16000")])
def test_a_repair_has_the_metadata_of_both(body, rate):
    before, after = with_metadata(model("y = Neg(x)"), rate="16000"), with_metadata(model(body), rate=rate, by="a tool")
    assert check(before, after, "--repair", "out.onnx")[0] == 1
    assert metadata("out.onnx") == {"rate": "16000", "by": "a tool"}
