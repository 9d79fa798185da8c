import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusecheck.verification.model.model_files import load
from fusecheck.verification.testing import assert_equivalent
from rewrite_pairs import spelt
from support import GELU, case, fusecheck, fused, model, operators, reported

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
    assert (status, report["passed"], report["could_not_judge"]) == (4, False, "")
    assert "Not verified: no finding, but not run on cpu: no kernel" in capsys.readouterr().out


def test_a_pass_says_where(capsys):
    assert check(model(GELU), fused(model(GELU)), "--strict")[0] == 0
    assert capsys.readouterr().out.endswith("Passed in float64 and on cpu.\n")


def test_a_run_that_fails_for_both_models_is_not_verified():
    unloadable = "t = com.microsoft.Gelu<unheard_of = 1>(x) y = {}(t)"
    status, report = check(model(unloadable.format("Identity")), model(unloadable.format("Dropout")), "--strict")
    assert (status, report["findings"]) == (4, [])


def test_empty_inputs_verify_nothing():
    np.savez("in.npz", x=np.ones((0, 8)))
    bodies = "t = Abs(x)", "n = Neg(x) t = Abs(n)", "t = Neg(x)"
    before, *results = (model(f"{body} y = ReduceSum(t)", "(float[n, 8] x) => (float[1, 1] y)") for body in bodies)
    assert [check(before, after, "--inputs", "in.npz", "--runtime", "cpu")[0] for after in results] == [4, 1]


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
    assert (status, report["passed"]) == (4, False)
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
    np.savez("in.npz", x=np.eye(2, 8))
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


TWO = "(float[n, 4] a, float[n, 4] b) => (float[n, 4] y)"


def subtractions():
    """They agree only where b is negative and a is not, so a pass shows that each array reached its input."""
    return model("y = Sub(a, b)", TWO), model("p = Abs(a) q = Abs(b) y = Add(p, q)", TWO)


def test_inputs_in_every_form():
    a, b = 5 + np.eye(3, 4), -4 - np.eye(3, 4)
    np.savez("named.npz", b=b, a=a)
    np.savez("positional.npz", a, b)
    for name, array in ("a", a), ("b", b), ("first", a), ("second", b):
        np.save(f"{name}.npy", array)
    for number in 0, 1:
        Path(folder := f"case/test_data_set_{number}").mkdir(parents=True)
        for slot, array in enumerate((a, b)):
            onnx.save_tensor(onnx.numpy_helper.from_array(array.astype("f4")), f"{folder}/input_{slot}.pb")
    forms = ["named.npz"], ["positional.npz"], ["b.npy", "a.npy"], ["first.npy", "second.npy"], [folder], ["case"]
    results = [check(*subtractions(), *(f"--inputs={path}" for path in paths)) for paths in forms]
    assert [(report["passed"], len(report["feeds"])) for _, report in results] == [(True, 1)] * 5 + [(True, 2)]
    np.savez("swapped.npz", b, a)
    assert check(*subtractions(), "--inputs", "named.npz", "--inputs", "swapped.npz")[0] == 1


def test_a_dimension_can_be_fixed():
    sliced = spelt("y = Slice(a, [0], [6], [0])", TWO), model("y = Identity(a)", TWO)
    status, report = check(*sliced, "--dim", "n=6", "--strict")
    assert (status, {tuple(feed["a"]) for feed in report["feeds"]}) == (0, {(6, 4)})
    assert check(*sliced)[0] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--dim", "m=3"], "have no dimension 'm'; they have 'n'"),
        (["--inputs", "a.npy"], "lacks the input 'b', of float32[n, 4]"),
        (["--inputs", "uneven.npz"], "'b' has n = 2, and 'a' has 3"),
        (["--inputs", "a.npy", "--inputs", "b.npy", "--dim", "n=5"], "'a' has n = 3, and --dim says 5"),
        (["--inputs", "."], "has no input_0.pb"),
        (["--inputs", "cut.npy"], "cannot read the inputs cut.npy"),
    ],
)
def test_a_mismatch_says_what_was_expected(options, cause, capsys):
    onnx.save(subtractions()[0], "model.onnx")
    for name in "ab":
        np.save(f"{name}.npy", np.ones((3, 4)))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-9])
    np.savez("uneven.npz", a=np.ones((3, 4)), b=np.ones((2, 4)))
    assert fusecheck("check", "model.onnx", "model.onnx", "--runtime", "cpu", *options) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_stay_on_disk_and_a_damaged_file_is_refused(external, capsys):
    signature = "(float[2, 300] x) => (float[2, 300] y)"
    weights = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    changed = weights + (np.arange(300 * 300).reshape(300, 300) == 777)
    for name, body, array in ("a", "MatMul", weights), ("b", "Gemm", weights), ("c", "MatMul", changed):
        proto = model(f"y = {body}(x, w)", signature)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, "w"))
        Path(name).mkdir()
        onnx.save(proto, f"{name}/m.onnx", save_as_external_data=external, location="w.bin")
    assert load(Path("a/m.onnx"), lean=True).proto.ByteSize() < 1000
    assert [fusecheck("check", "a/m.onnx", f"{n}/m.onnx", "--runtime", "cpu", "--strict") for n in "bc"] == [0, 1]
    damaged = Path("b/w.bin" if external else "b/m.onnx")
    damaged.write_bytes(damaged.read_bytes()[:200_000])
    assert fusecheck("check", "a/m.onnx", "b/m.onnx", "--runtime", "cpu") == 2
    assert "truncated" in capsys.readouterr().err


def test_a_fault_is_saved_as_a_region_with_its_witness():
    body = "a = Exp(file) b = Min(a, {}) y = Neg(b)"
    pair = [spelt(body.format(limit), "(float[2, 8] file) => (float[2, 8] y)") for limit in ("1000.", "2000.")]
    pair[1].graph.node[-2].name = "<script>"
    status, report = check(*pair, "--out", "out", "--html", "page.html")
    saved = Path(report["reproducer"])
    assert (status, operators(onnx.load(saved / "after.onnx"))) == (1, ["Min"])
    script = subprocess.run([sys.executable, saved / "reproduce.py"], capture_output=True, text=True)
    assert (script.returncode, script.stderr[:16]) == (1, "FAULT: b differs")
    assert check(*pair, "--inputs", saved / "witness.npz")[0] == fusecheck("replay", saved) == 1
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 2 and "<script>" not in page
    assert "Min" in (saved / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("step", [0.5, 1.5])
def test_a_loss_has_a_limit(step):
    """The larger step loses more than half, which the region itself objects to."""
    before, after = (
        spelt("y = Tanh(x)"),
        spelt(f"t = Tanh(x) q = QuantizeLinear(t, {step}, z) y = DequantizeLinear(q, {step}, z)"),
    )
    after.graph.initializer.append(onnx.numpy_helper.from_array(np.int8(0), "z"))
    status, report = check(before, after, "--allow-lossy")
    assert status == 1
    assert re.search(r"loses \d\d\.\d% of its size.*--max-loss", report["findings"][0]["message"])
    assert check(before, after, "--allow-lossy", "--max-loss", "100%")[0] == 0
    with pytest.raises(AssertionError, match=r"loses \d\d\.\d% of its size.*max_loss="):
        assert_equivalent(before, after, allow_lossy=True)
    assert_equivalent(before, after, allow_lossy=True, max_loss=1)


def test_assert_equivalent():
    right, wrong = fused(model(GELU)), model("y = com.microsoft.FastGelu(x)")
    onnx.save(right, "right.onnx")
    assert_equivalent(model(GELU), "right.onnx")
    with pytest.raises(AssertionError, match="FastGelu 'y'"):
        assert_equivalent(model(GELU), wrong)
    with pytest.raises(AssertionError, match="does not know custom::Gelu"):
        assert_equivalent(model(GELU), model("y = custom.Gelu(x)"))
    with pytest.raises(AssertionError, match="cannot read"):
        assert_equivalent(model(GELU), "absent.onnx")
    with pytest.raises(ValueError, match="same object"):
        assert_equivalent(right, right)
    with pytest.warns(UserWarning, match="x lies between 0 and 1"):
        assert_equivalent(model("y = Abs(x)"), model("y = Relu(x)"), inputs=[{"x": np.eye(2, 8)}])
