"""No output of any command holds a user's data. Every private number here has the digits of MARK."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fusecheck.verification.model import traverse
from fusecheck.verification.model.model import Model
from fusecheck.verification.privacy.outline import outlines
from fusecheck.verification.privacy.quotes import without_values, words_only
from fusecheck.verification.reproducers.stand_ins import with_stand_ins
from fusecheck.verification.testing import assert_equivalent
from support import GELU, ROOT, campaign, fusecheck, model

pytestmark = pytest.mark.usefixtures("folder")
MARK = "73195"
CPU = "--runtime", "cpu"
PAGES = "--json", "said.json", "--html", "said.html"
ROW = "(float[1, 8] x) => (float[1, 8] y)"
FLOATS = np.array([float(f"0.{MARK}{n}") for n in range(10, 42, 4)], np.float32)
SPREAD = FLOATS[None] * np.float32([1, 1, 1, 1, 10, 10, 10, 10])
INTEGERS = np.array([int(f"{MARK}{n}") for n in range(8)])
BITS = np.random.default_rng(0).integers(0, 2, (8, 8)).astype(np.float32)
LISTED, WHOLE = (", ".join(map(str, numbers)) for numbers in (FLOATS, INTEGERS))
ROW_OF = f"float[8] {{{LISTED}}}"

# The ways to keep a `w`: nodes that make it, initializers, and functions.
PLACES = {
    "initializer": ("", f"float[8] w = {{{LISTED}}}", ""),
    "single number": ("", f"float w = {{{FLOATS[0]}}}", ""),
    "uniform": ("", f"float[8] w = {{{', '.join([str(FLOATS[0])] * 8)}}}", ""),
    "large integers": ("w = Cast<to = 1>(n)", f"int64[8] n = {{{WHOLE}}}", ""),
    "constant": (f"w = Constant<value = {ROW_OF}>()", "", ""),
    "value_float": (f"w = Constant<value_float = {FLOATS[0]}>()", "", ""),
    "value_floats": (f"w = Constant<value_floats = [{LISTED}]>()", "", ""),
    "value_int": (f"n = Constant<value_int = {INTEGERS[0]}>() w = Cast<to = 1>(n)", "", ""),
    "value_ints": (f"n = Constant<value_ints = [{WHOLE}]>() w = Cast<to = 1>(n)", "", ""),
    "strings": (f'n = Constant<value_strings = ["0.{MARK}"]>() w = Cast<to = 1>(n)', "", ""),
    "fill": (f"s = Shape(x) w = ConstantOfShape<value = float[1] {{{FLOATS[0]}}}>(s)", "", ""),
    "list attribute": (f"w = ai.onnx.ml.Scaler<offset = [{LISTED}], scale = [{LISTED}]>(x)", "", ""),
    "folded scale": (f"w = com.microsoft.QuickGelu<alpha = {FLOATS[0]}>(x)", "", ""),
    "branch": (
        "t = ReduceSum<keepdims = 0>(x) u = ReduceMax<keepdims = 0>(x) c = Less(u, t)"
        f"w = If(c) <then_branch = a () => (float[8] p) <float[8] k = {{{LISTED}}}> {{p = Neg(k)}},"
        f"else_branch = b () => (float[8] q) {{q = Constant<value = {ROW_OF}>()}}>",
        "",
        "",
    ),
    "function": ("w = custom.F(x)", "", f"F (a) => (b) {{k = Constant<value = {ROW_OF}>() b = Add(a, k)}}"),
    "argument": (
        f"w = custom.F<k = [{LISTED}]>(x)",
        "",
        "F <k> (a) => (b) {c = Constant<value_floats: floats = @k>() b = Add(a, c)}",
    ),
    "default": (
        "w = custom.F(x)",
        "",
        f"F <k: floats = [{LISTED}]> (a) => (b) {{c = Constant<value_floats: floats = @k>() b = Add(a, c)}}",
    ),
    "sparse initializer": ("", "", ""),
    "sparse constant": ("w = Constant()", "", ""),
}


def keeping(place, body):
    nodes, stored, function = PLACES[place]
    function = function and f'<domain: "custom", opset_import: ["" : 17]> {function}'
    proto = model(f"{nodes} {body}", f"{ROW} <{stored}>", functions=function)
    proto.opset_import.add(domain="ai.onnx.ml", version=3)
    proto.doc_string = proto.graph.node[-1].doc_string = MARK
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(FLOATS, "w"), numpy_helper.from_array(np.arange(8)), [8])
    if place == "sparse initializer":
        proto.graph.sparse_initializer.append(sparse)
    if place == "sparse constant":
        proto.graph.node[0].attribute.append(helper.make_attribute("sparse_value", sparse))
    return proto


def marked(text):
    """Wherever the decimal point is, and however the last digit was rounded."""
    return re.findall(rf".{{0,60}}(?<![\w.])(?:0\.0*)?{'[.,]?'.join(MARK)}.{{0,20}}", text)


def holds_marks(path):
    if path.suffix == ".npz":
        arrays = np.load(path).values()
    elif path.suffix == ".onnx":
        proto = onnx.load(path)
        arrays = [*map(numpy_helper.to_array, traverse.tensors(proto))]
        if marked(str(proto)):
            return True
    else:
        return bool(marked(path.read_text("utf-8")))
    return any(np.isin(array, [*FLOATS, *SPREAD[0], *INTEGERS]).any() for array in arrays if array.dtype.kind in "fi")


def assert_nothing_leaks(capfd):
    """Returns what was printed. Only a reproducer's own models and arrays may hold the marks."""
    printed = "".join(capfd.readouterr())
    assert marked(printed) == []
    texts = (path for path in Path().rglob("*") if path.suffix in (".json", ".html", ".xml", ".md", ".toml"))
    scripts = Path().rglob("reproduce.py")
    assert [line for path in (*texts, *scripts) for line in marked(path.read_text("utf-8"))] == []
    assert [path for path in Path().glob("**/share/*") if holds_marks(path)] == []
    return printed


def check(before, after, *options):
    for name, proto in ("a.onnx", before), ("b.onnx", after):
        onnx.save(proto, name)
    return fusecheck("check", "a.onnx", "b.onnx", *CPU, *PAGES, "--out", "out", *options)


@pytest.mark.parametrize("place", PLACES)
def test_neither_an_outline_nor_a_stand_in_holds_data_wherever_it_is_kept(place):
    proto = keeping(place, "y = Mul(x, w)")
    onnx.save(proto, "real.onnx")
    assert holds_marks(Path("real.onnx"))
    for outline in outlines(proto, proto):
        onnx.save(outline.proto, "outline.onnx")
        assert (marked(outline.text + str(outline.proto)), "Mul" in outline.text) == ([], True)
        assert FLOATS.tobytes() not in Path("outline.onnx").read_bytes()
    made = with_stand_ins(Model(proto), Model(proto), np.random.default_rng(0))
    assert (made is None) == (place.startswith("sparse") or place == "list attribute")
    if made:
        onnx.save(made[0].proto, "made.onnx")
        assert not holds_marks(Path("made.onnx"))
        assert made[0].proto == made[1].proto


@pytest.mark.parametrize("place", ["initializer", "single number", "value_ints", "branch", "function"])
def test_check_and_its_replay_give_no_weight_and_no_input(place, capfd):
    np.savez("in.npz", x=SPREAD)
    before, after = keeping(place, "y = Mul(x, w)"), keeping(place, "y = Add(x, w)")
    if place in ("branch", "function"):  # the fault must lie inside, or the region begins after it
        after = keeping(place, "y = Mul(x, w)")
        for node in traverse.all_nodes(after):
            node.op_type = {"Neg": "Abs", "Add": "Sub"}.get(node.op_type, node.op_type)
    assert check(before, after, "--inputs", "in.npz") == 1
    [saved] = Path("out").iterdir()
    assert fusecheck("replay", saved) == 1
    assert_nothing_leaks(capfd)
    assert (saved / "share").exists() and holds_marks(saved / "witness.npz")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = Add(x, w)", "y = Identity(x)"),  # the error is a weight
        ("y = Mul(x, w)", "n = Neg(w) y = Mul(x, n)"),
        ("y = Mul(x, w)", "y = Mul(x, w, w)"),
        ("y = Mul(x, w)", f"y = LeakyRelu<alpha = {FLOATS[0]}>(x)"),  # it has become an attribute
        ("y = PRelu(x, w)", "y = LeakyRelu<alpha = 0.5>(x)"),  # and here it is what would be right
        ("y = Mul(x, w)", "k = Constant<value = float {0.5}>() y = Mul(x, k)"),
    ],
)
def test_no_message_cause_or_measurement_gives_a_number(before, after, capfd):
    assert check(keeping("single number", before), keeping("single number", after), "--repair", "fixed.onnx") == 1
    assert_nothing_leaks(capfd)


def test_an_element_that_became_infinite_is_not_given(capfd):
    assert check(keeping("uniform", "y = Max(x, w)"), keeping("uniform", "z = Sub(x, x) y = Div(w, z)")) == 1
    assert re.search(r"is inf at \[\d, \d], not a finite number", assert_nothing_leaks(capfd))


def test_what_a_pass_covers_gives_no_threshold(capfd):
    signature = f"(float[n] x) => (float[n] y) <float w = {{{INTEGERS[0] / 4}}}, int64 k = {{{MARK}}}>"
    rest = "f = Cast<to = 1>(k) y = Add(m, f)"
    assert check(model(f"m = Min(x, w) {rest}", signature), model(f"m = Min(w, x) {rest}", signature)) == 0
    assert "floats within ±731000" in assert_nothing_leaks(capfd)


def test_a_cause_says_where_a_short_weight_differs(capfd):
    before, after = (keeping("initializer", "y = Mul(x, w)") for _ in range(2))
    after.graph.initializer[0].float_data[3] *= -1
    assert check(before, after) == 1
    assert "element [3] of 'w' differs" in assert_nothing_leaks(capfd)


def test_an_assertion_gives_no_weight_and_an_assumption_no_input():
    before, inputs = keeping("initializer", "y = Mul(x, w)"), [{"x": SPREAD}]
    with pytest.raises(AssertionError, match="differs") as failure:
        assert_equivalent(before, keeping("initializer", "y = Add(x, w)"), inputs=inputs)
    with pytest.warns(UserWarning, match="x lies between") as warnings:
        assert_equivalent(before, keeping("initializer", "r = Relu(x) y = Mul(r, w)"), inputs=inputs)
    assert marked(f"{failure.value} {warnings[0].message}") == []


@pytest.mark.parametrize("weights", [BITS, BITS.astype(bool), INTEGERS.reshape(2, 4) * [1, 3, 9, 27]])
def test_no_matrix_is_kept_for_its_values(weights):
    proto = model("f = Cast<to = 1>(w) y = MatMul(x, f)")
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    made, _ = with_stand_ins(Model(proto), None, np.random.default_rng(1))
    found = numpy_helper.to_array(made.proto.graph.initializer[0])
    assert (found == weights).mean() < 0.7
    assert "w =  {...}" in outlines(proto)[0].text


@pytest.mark.parametrize(
    ("body", "is_kept"),
    [
        ("y = Reshape(x, n)", True),
        ("s = Shape(x) c = Concat<axis = 0>(s, n) m = Mul(c, c) y = Expand(x, m)", True),
        ("y = custom.F(x, n)", True),
        ("y = custom.F(n, x)", False),
        ("r = Reshape(x, n) f = Cast<to = 1>(n) y = Mul(r, f)", False),
        ("y = Gather(x, n)", False),
        ("y = custom.Reshape(x, n)", False),
        ("y = Neg(x)", False),
        (
            "r = Reshape(x, n) y = If(x) <then_branch = a () => (float[] p) {p = Cast<to = 1>(n)},"
            "else_branch = b () => (float[] q) {q = Neg(r)}>",
            False,
        ),
    ],
)
def test_a_tensor_is_kept_only_if_every_use_is_as_structure(body, is_kept):
    function = '<domain: "custom", opset_import: ["" : 17]> F (a, s) => (b) {b = Reshape(a, s)}'
    proto = model(body, f"{ROW} <int64[2] n = {{{MARK}, 4}}>", functions=function)
    made, _ = with_stand_ins(Model(proto), None, np.random.default_rng(0))
    assert [MARK in outlines(proto)[0].text, MARK in str(made.proto)] == [is_kept, is_kept]


def test_a_formula_keeps_its_form_in_its_stand_in():
    """Otherwise no fuser would touch it, and no fault of one could be confirmed."""
    proto = model(GELU)
    made, _ = with_stand_ins(Model(proto), None, np.random.default_rng(0))
    assert made.small_constants == Model(proto).small_constants


def test_a_rewrites_own_zeros_need_no_stand_in():
    before, after = (keeping("initializer", f"y = LayerNormalization(x, {operands})") for operands in ("w", "w, b"))
    after.graph.initializer.append(numpy_helper.from_array(np.zeros(8, np.float32), "b"))
    _, made = with_stand_ins(Model(before), Model(after), np.random.default_rng(0))
    assert (made.small_constants["b"].any(), np.isin(made.small_constants["w"], FLOATS).any()) == (False, False)


def test_audit_gives_no_weight(capfd):
    body = "m = Mul(x, w) d = Dropout(m) o = Constant<value = float {1}>() u = Div(o, o) y = Mul(d, u)"
    onnx.save(keeping("initializer", body), "m.onnx")
    np.savez("in.npz", x=SPREAD)
    assert fusecheck("audit", "m.onnx", *CPU, *PAGES, "--out", "out", "--inputs", "in.npz") == 1
    assert_nothing_leaks(capfd)


def test_audit_gives_no_weight_of_a_node_that_a_device_gets_wrong(directml, capfd):
    onnx.save(keeping("initializer", "y = com.microsoft.FastGelu(x, w)"), "m.onnx")
    assert fusecheck("audit", "m.onnx", *PAGES, "--out", "out") == 1
    assert_nothing_leaks(capfd)
    assert "{...}" in Path("said.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("body", "said"),
    [("m = Mul(x, w) s = Sigmoid(m) y = Mul(x, s)", "QuickGelu"), (GELU.replace("x, root", "x, w"), "coefficient")],
)
def test_fuse_gives_no_constant(body, said, capfd):
    onnx.save(keeping("single number", body), "m.onnx")
    assert fusecheck("fuse", "m.onnx", "-o", "f.onnx", "--json", "said.json") == 0
    assert said in assert_nothing_leaks(capfd)


SUBJECTS = """
def wrong(model):
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Mul", "Add")
    return model

def raising(model):
    from onnx import numpy_helper
    raise ValueError(f"cannot fold {[numpy_helper.to_array(t) for t in model.graph.initializer]} in {model.graph}")
"""


@pytest.mark.parametrize("subject", ["mine.py:wrong", "mine.py:raising"])
def test_fuzzing_from_a_model_and_its_replay_give_no_weight(subject, capfd):
    Path("mine.py").write_text(SUBJECTS)
    onnx.save(keeping("initializer", "y = Mul(x, w)"), "m.onnx")
    options = *CPU, *PAGES, "--junit", "said.xml", "--markdown", "said.md", "--workers", 1, "--out", "out"
    assert fusecheck("fuzz", "--from", "m.onnx", "--subject", subject, "--time", "1s", *options) == 1
    saved = [path.parent for path in Path("out").glob("*/before.onnx") if holds_marks(path)]
    assert fusecheck("replay", saved[0], "--subject", subject) == 1
    assert "Mul" in assert_nothing_leaks(capfd)
    assert any((folder / "share").exists() for folder in saved)  # a faster machine gets to further findings


def test_a_generated_case_still_shows_its_numbers(capfd):
    assert campaign("tanh_for_erf")[0] == 1
    assert "{0.5}" in capfd.readouterr().out


def test_an_error_gives_no_index_and_no_line_of_a_model(capfd):
    lookup = keeping("initializer", "y = Gather(w, x)")
    lookup.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(lookup, "m.onnx")
    np.savez("in.npz", x=INTEGERS[None])
    for command in ("check", "m.onnx", "m.onnx"), ("audit", "m.onnx"):
        assert fusecheck(*command, *CPU, "--inputs", "in.npz") == 2
    for name in "m.onnxtxt", "m.textproto", "m.json":
        onnx.save(lookup, name)
        Path(name).write_text(Path(name).read_text().replace(f"0.{MARK}", f"0.{MARK}!"))
        assert fusecheck("fuse", name, "-o", "f.onnx") == 2
        Path(name).unlink()
    assert_nothing_leaks(capfd)


def test_a_quoted_error_keeps_what_helps():
    said = "Name:'/layers.0/Gather_12345' gather.cc:64 of 1.32.0: idx=-523, Got: 1024, shape {2,3}, 0.25 and 80070057"
    assert without_values(said) == said.replace("-523", "...").replace("0.25", "...")
    assert without_values("bad [[0 1]\n [1 0]], [3 1] and array([2, 5]) in [2, 5]") == "bad ..., ... and ... in [2, 5]"
    said = """ValueError: can't fold float32 0.5, 1e-3, -7 of b'\\x01' and "two words" in [[0 1] [1"""
    assert words_only(said) == "ValueError: can't fold float32 ... of ... and ... in ..."


def test_only_an_outline_prints_a_model():
    files = (path for folder in ("fusions", "verification") for path in (ROOT / folder).rglob("*.*"))
    printing = r"\.printer\b|printable_(graph|node|attribute)|MessageTo(String|Json|Dict)"
    found = {
        path.name for path in files if path.suffix in (".py", ".jinja") and re.search(printing, path.read_text("utf-8"))
    }
    assert found == {"outline.py"}


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_a_script_turns_telemetry_off_before_it_imports_the_runtime(given, expected):
    """A module of that name stands in for the runtime, so that no telemetry can run."""
    assert check(model("y = Neg(x)"), model("y = Abs(x)")) == 1
    [script] = Path("out").glob("*/reproduce.py")
    script.with_name("onnxruntime.py").write_text(
        "import os; print(os.environ['ORT_DISABLE_TELEMETRY']); raise SystemExit"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | given
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == expected
