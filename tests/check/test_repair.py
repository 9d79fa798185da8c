"""All faults in one run, the cause of each, and the repaired model."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from rewrite_pairs import having
from support import checked, fusecheck, fused, operators, reported

pytestmark = pytest.mark.usefixtures("folder")
RANDOM = np.random.default_rng(0)
ROWS = "(float[n, 8] x) => (float[n, 8] y)"
STORED = {"w": RANDOM.normal(0, 0.4, (8, 8)).astype("f4"), "g": RANDOM.normal(1, 0.1, 8).astype("f4")}
BRANCHES = """c = Greater(z, 0.) y = If<then_branch = a () => (float[n, 8] p) {{t = Tanh(x) p = {}}},
    else_branch = b () => (float[n, 8] q) {{q = Neg(x)}}>(c)"""
CPU = "--runtime", "cpu"


def with_row(number):
    return STORED | {"w": STORED["w"] + (np.arange(8) == number)[:, None].astype("f4")}


def layers(*epsilons, **stored):
    layer = "m{0} = MatMul(x{0}, w) t{0} = Tanh(m{0}) x{1} = LayerNormalization<epsilon = {2}>(t{0}, g)"
    body = " ".join(layer.format(n, n + 1, epsilon) for n, epsilon in enumerate(epsilons))
    return having(f"x0 = Neg(x) {body} y = MatMul(x{len(epsilons)}, v)", ROWS, **STORED, v=stored.get("w", STORED["w"]))


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (
            "y = LayerNormalization<epsilon = 1e-12>(x, g)",
            "y = LayerNormalization(x, g)",
            "epsilon is not set, and 1e-12 would be right",
        ),
        ("y = Softmax(x)", "y = Softmax<axis = 0>(x)", "axis is 0, and 1 would be right"),
        ("t = Tanh(x) y = Sub(t, x)", "t = Tanh(x) y = Sub(x, t)", "the first two operands are swapped"),
        ("y = com.microsoft.Gelu(x)", "y = com.microsoft.FastGelu(x)", "this computes the tanh form"),
        ("y = Div(x, 4.)", "y = Mul(x, 0.3)", "the constant of Mul is 20% too large"),
        ("y = Add(x, g)", "y = Sub(x, g)", "this is Sub, and Add would be right"),
        ("y = Tanh(x)", "s = Sin(x) y = Mul(s, x)", None),
    ],
)
def test_a_cause_is_given_only_if_undoing_it_helps(before, after, cause):
    [finding] = checked(having(before, ROWS, **STORED), having(after, ROWS, **STORED)).findings
    assert (finding.diagnosis and finding.diagnosis.words) == cause


def test_each_fault_has_its_own_effect_and_the_same_one_is_counted(capsys):
    onnx.save(layers(1e-12, 1e-12, 1e-12), "a.onnx")
    onnx.save(layers(1e-5, 1e-12, 1e-5, **with_row(5)), "b.onnx")
    np.save("x.npy", RANDOM.normal(0, 1, (4, 8)))
    status, report = reported("check", "a.onnx", "b.onnx", *CPU, "--inputs", "x.npy", "--html", "page.html")
    small, large = report["findings"]
    assert (status, small["cause"], small["count"]) == (1, "epsilon is 1e-5, and 1e-12 would be right", 2)
    assert (large["cause"], large["count"]) == ("row 5 of 'v' differs", 1)
    assert small["moves"]["y"] < 1e-3 < 0.1 < large["moves"]["y"]
    assert "wrong  (2 times)" in capsys.readouterr().out
    assert "LayerNormalization epsilon=1e-05" in Path("page.html").read_text("utf-8")


def test_a_fault_in_a_branch_is_located_within_it():
    signature = "(float[n, 8] x, float z) => (float[n, 8] y)"
    before, after = (having(BRANCHES.format(last), signature) for last in ("Sub(t, x)", "Sub(x, t)"))
    assert checked(before, after).findings[0].replacement == ["Sub 'p'"]


@pytest.mark.parametrize("external", [False, True])
def test_a_repair_keeps_the_other_fusions_and_stands_alone(external, folder):
    gelu = (
        "d{0} = Div({1}, 1.4142135) e{0} = Erf(d{0}) s{0} = Add(e{0}, 1.) h{0} = Mul({1}, s{0}) {2} = Mul(h{0}, 0.5) "
    )
    table = RANDOM.normal(0, 0.01, (8, 8000)).astype("f4")
    body = gelu.format(1, "x", "a") + "u = MatMul(a, w) b = MatMul(u, v) " + gelu.format(2, "b", "y")
    original = having(body, ROWS, w=table, v=table.T.copy())
    result = fused(original, "cpu")
    result.graph.node[0].op_type, result.doc_string = "FastGelu", "notes"
    (folder / "in").mkdir()
    onnx.save(original, "in/a.onnx", save_as_external_data=external, location="a.data")
    onnx.save(result, "in/b.onnx", save_as_external_data=external, location="b.data")
    status, report = reported("check", "in/a.onnx", "in/b.onnx", *CPU, "--repair", "out.onnx")
    assert (status, report["repair"]["written"]) == (1, "out.onnx")
    assert fusecheck("check", "in/a.onnx", "out.onnx", *CPU) == 0
    (folder / "in").rename("gone")
    repaired = onnx.load("out.onnx")
    assert (operators(repaired), repaired.doc_string) == (
        ["Div", "Erf", "Add", "Mul", "Mul", "MatMul", "MatMul", "Gelu"],
        "notes",
    )


@pytest.mark.parametrize(
    ("after", "status", "words"), [("y = Mul(x, -1.)", 0, "nothing to repair"), ("z = Neg(x)", 1, "interface")]
)
def test_nothing_is_written_without_a_repair(after, status, words, folder, capsys):
    onnx.save(having("y = Neg(x)", ROWS), "a.onnx")
    onnx.save(having(after, ROWS.replace("y)", f"{after[0]})")), "b.onnx")
    assert fusecheck("check", "a.onnx", "b.onnx", *CPU, "--repair", "out.onnx") == status
    assert (words in capsys.readouterr().out, (folder / "out.onnx").exists()) == (True, False)
    assert fusecheck("check", "a.onnx", "b.onnx", *CPU, "--repair", "b.onnx") == 2


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_an_overflow_is_widened_and_the_converter_takes_the_list(keep_io_types):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    norm = "p = Pow(h, 2.) m = ReduceMean<axes = [1]>(p) r = Sqrt(m) n = Div(h, r)"
    original = having(f"h = MatMul(x, big) {norm} y = MatMul(n, w)", ROWS, big=300 * STORED["w"], w=STORED["w"])
    for node in original.graph.node:
        node.name = f"node {node.output[0]}"
    onnx.save(original, "a.onnx")
    onnx.save(convert_float_to_float16(onnx.load("a.onnx"), keep_io_types=keep_io_types), "b.onnx")
    np.save("x.npy", x := np.random.default_rng(1).normal(0, 1, (4, 8)).astype("f4"))
    options = *CPU, "--allow-lossy", "--inputs", "x.npy"
    status, report = reported("check", "a.onnx", "b.onnx", *options, "--repair", "out.onnx")
    assert (status, report["findings"][0]["cause"].startswith("this overflows float16 at ")) == (1, True)
    wide = report["repair"]["restored"]
    assert sorted(wide) == ["node m", "node p", "node r"]
    weights = [tensor.data_type for tensor in onnx.load("out.onnx").graph.initializer if tensor.dims]
    assert weights == [onnx.TensorProto.FLOAT16] * 2
    [found] = onnxruntime.InferenceSession("out.onnx").run(None, {"x": x if keep_io_types else x.astype("f2")})
    assert np.isfinite(found).all()
    (mixed := OnnxModel(onnx.load("a.onnx"))).convert_float_to_float16(False, keep_io_types=True, node_block_list=wide)
    mixed.save_model_to_file("c.onnx")
    assert fusecheck("check", "a.onnx", "c.onnx", *options) == 0


def test_the_regions_that_lose_most_are_put_back_until_the_limit_holds():
    def rounded(name, source, scale):
        return f"q{name} = QuantizeLinear({source}, {scale}, zero) {name} = DequantizeLinear(q{name}, {scale}, zero) "

    zero = np.int8(0)
    onnx.save(having("a = Tanh(x) c = Sin(a) b = MatMul(c, w) y = Sin(b)", ROWS, **STORED), "a.onnx")
    body = (
        "t = Tanh(x) "
        + rounded("a", "t", 0.008)
        + "c = Sin(a) m = MatMul(c, w) "
        + rounded("b", "m", 0.2)
        + "y = Sin(b)"
    )
    onnx.save(having(body, ROWS, **STORED, zero=zero), "b.onnx")
    assert (
        fusecheck("check", "a.onnx", "b.onnx", *CPU, "--allow-lossy", "--max-loss", "2%", "--repair", "out.onnx") == 1
    )
    assert operators(onnx.load("out.onnx")).count("QuantizeLinear") == 1
