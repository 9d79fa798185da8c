from pathlib import Path

import numpy as np
import onnx
import pytest

from support import GELU, case, fusecheck, fused, model, reported

pytestmark = pytest.mark.usefixtures("folder")


def check(before, after, *options):
    onnx.save(before, "before.onnx")
    onnx.save(after, "after.onnx")
    return reported("check", "before.onnx", "after.onnx", "--runtime", "cpu", *options)


def test_it_names_the_first_tensor_that_diverges():
    body = "a = Abs(x) b = {}(a) c = Neg(b) y = Exp(c)"
    status, report = check(model(body.format("Erf")), model(body.format("Tanh")))
    found = report["divergence"]
    assert (status, found["tensor"], found["before"], found["after"]) == (1, "b", ["Erf 'b'"], ["Tanh 'b'"])


def test_a_result_without_a_kernel_is_not_verified(capsys):
    original = case("group-norm").model
    status, report = check(original, fused(original))
    assert (status, report["passed"], report["could_not_judge"]) == (0, False, "")
    assert "Not verified: no finding, but not run on cpu: no kernel" in capsys.readouterr().out
    assert check(original, fused(original), "--strict")[0] == 4


def test_a_pass_says_where(capsys):
    assert check(model(GELU), fused(model(GELU)), "--strict")[0] == 0
    assert capsys.readouterr().out.endswith("Passed in float64 and on cpu.\n")


def test_a_run_that_fails_for_both_models_is_not_verified():
    unloadable = "t = com.microsoft.Gelu<unheard_of = 1>(x) y = {}(t)"
    status, report = check(model(unloadable.format("Identity")), model(unloadable.format("Dropout")), "--strict")
    assert (status, report["findings"]) == (4, [])


def test_empty_inputs_verify_nothing():
    np.savez("in.npz", x=np.ones((0, 8)))
    before, after = (
        model(f"t = {op}(x) y = ReduceSum(t)", "(float[n, 8] x) => (float[1, 1] y)") for op in ("Abs", "Neg")
    )
    assert check(before, after, "--inputs", "in.npz", "--strict")[0] == 4


def test_control_characters_stay_text(capsys):
    before, after = model("y = Abs(x)"), model("y = Neg(x)")
    for proto in before, after:
        proto.graph.node[0].name = proto.graph.node[0].output[0] = proto.graph.output[0].name = "\x1b[2J\x9b\r"
    assert check(before, after)[0] == 1
    after.graph.node[0].op_type = "\x1b[2J"
    assert check(before, after)[0] == 1
    assert set(capsys.readouterr().out).isdisjoint("\x1b\x9b\r")


def test_what_cannot_be_judged_is_not_called_a_pass(capsys):
    status, report = check(model(GELU), model("y = custom.Gelu(x)"))
    assert (status, report["passed"]) == (0, False)
    assert "Not verified" in capsys.readouterr().out


def test_open_dimensions_take_several_sizes():
    signature = "(float[batch, 8] x) => (float[batch, 8] y)"
    status, report = check(model("y = Relu(x)", signature), model("y = Relu(x)", signature))
    assert (status, len({tuple(feed["x"]) for feed in report["feeds"]})) == (0, 3)
    frozen = model("s = Constant<value = int64[2] {2, 8}>() t = Reshape(x, s) y = Relu(t)", signature)
    assert check(model("y = Relu(x)", signature), frozen)[0] == 1


def test_many_open_dimensions_do_not_make_huge_inputs():
    signature = "(float[n, 6, d, h, w] x) => (float[n, 6, d, h, w] y)"
    assert check(model("y = Relu(x)", signature), model("y = Relu(x)", signature))[1]["passed"]


def test_integer_inputs_are_valid_indices():
    lookup = model("y = Gather(table, ids)", "(int64[50] ids) => (float[50] y) <float[3] table = {1, 2, 3}>")
    assert check(lookup, lookup)[1]["passed"]


def test_an_initializer_is_overridden():
    signature = "(float[4] x, float scale = {2}) => (float[4] y)"
    status, report = check(model("y = Mul(x, scale)", signature), model("y = Add(x, x)", signature))
    assert (status, report["findings"][0]["kind"]) == (1, "wrong")


def test_a_faulty_after_is_a_finding_and_not_bad_input():
    status, report = check(model(GELU), model("t = Add(x, y) y = Neg(t)"))
    assert (status, report["findings"][0]["kind"]) == (1, "invalid")


def test_given_inputs_are_the_ones_used():
    np.savez("in.npz", x=np.ones((2, 8)))
    assert check(model("y = Abs(x)"), model("y = Relu(x)"), "--inputs", "in.npz")[0] == 0
    assert check(model("y = Abs(x)"), model("y = Relu(x)"))[0] == 1


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"z": np.ones((2, 8))}, "lacks the input 'x'"),
        ({"x": np.ones((2, 8)), "z": np.ones(1)}, "has no input 'z'"),
        ({"x": np.ones((2, 9))}, "the model takes float32[2, 8]"),
        ({"x": np.ones((2, 8), int)}, "the model takes float32[2, 8]"),
        (None, "not an .npz archive"),
    ],
)
def test_inputs_that_do_not_fit(arrays, cause, capsys):
    onnx.save(model(GELU), "model.onnx")
    np.savez("in.npz", **arrays) if arrays else Path("in.npz").write_bytes(b"x,y")
    assert fusecheck("check", "model.onnx", "model.onnx", "--inputs", "in.npz", "--runtime", "cpu") == 2
    [message] = capsys.readouterr().err.splitlines()
    assert "in.npz" in message
    assert cause in message
