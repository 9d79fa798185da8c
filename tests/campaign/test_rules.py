"""Rules and examples as subjects: nothing is written but the rule."""

import copy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import find, given, settings

from fusecheck import generators
from fusecheck.generators.examples.onnxscript_rules import Either, Node, Variable, applied, rules_in
from fusecheck.generators.examples.search import examples_of
from fusecheck.generators.mutation.seeds import seed_of_model
from fusecheck.generators.neighbours import moves_of, recipe_of
from fusecheck.generators.recipes import core, described
from fusecheck.verification.campaign.search.mutant_filter import valid_case
from fusecheck.verification.campaign.settings import Settings, named_patterns
from fusecheck.verification.judge.request import NO_PROBES
from fusecheck.verification.testing import assert_sound, certification
from support import ROOT, WORKER_STATE, fusecheck, kinds, model, operators, reported, verdict

pattern = pytest.importorskip("onnxscript.rewriter.pattern")
pytestmark = pytest.mark.usefixtures("folder")
RULES = ROOT / "tests" / "helpers" / "draft_rules.py"
QUICK = "--runtime", "cpu", "--workers", 1, "--examples", 0
NEGATIONS = model("t = Neg(x) y = Neg(t)", "(float[3] x) => (float[3] y)")
CONV = model(
    "t = Pad(x, p) y = Conv(t, w)",
    "(float[1, 4, 5] x) => (float[1, 2, 7] y)"
    "<int64[6] p = {0, 0, 1, 0, 0, 1}, float[2, 4, 1] w = {1, 2, 3, 4, 5, 6, 7, 8}>",
    opset=18,
)
BY_HAND = """
def optimize(model):
    nodes = model.graph.node
    if [node.op_type for node in nodes[:2]] == ["Neg", "Neg"] and nodes[1].input == nodes[0].output:
        nodes[1].op_type, nodes[1].input[0] = "Identity", nodes[0].input[0]
        del nodes[0]
    return model
"""


def certified(name, *options):
    return reported("certify", "--subject", f"{RULES}:{name}", *QUICK, *options)


def test_a_right_rule_passes_its_gate_and_the_page_marks_what_no_case_reached():
    status, report = certified("RIGHT", "--baseline", "gate.toml", "--update-baseline", "--html", "page.html")
    [rule], unreached = report["rules"], "return False  # no case has so many axes"
    assert (status, report["passed"], rule["name"], rule["fired"] > 100) == (0, True, "TwoNegations", True)
    [line] = rule["code"][0]["missed"]
    assert (RULES.read_text().splitlines()[line - 1].strip(), rule["code"][0]["partial"]) == (unreached, [line - 1])
    assert f'<span class="missed">{line:4} ✗         {unreached}' in Path("page.html").read_text(encoding="utf-8")
    status, again = certified("RIGHT", "--baseline", "gate.toml", "--seed", 7)
    assert (status, again["regressions"], again["rules"][0]["fired"]) == (0, [], rule["fired"])


def test_a_rule_that_never_fired_is_not_verified_beside_one_that_did():
    status, report = certified("MIXED")
    assert (status, [(rule["name"], rule["fired"] > 0) for rule in report["rules"]]) == (
        4,
        [("TwoNegations", True), ("Never", False)],
    )
    [gap] = report["not_verified"]
    assert gap.startswith("Never: the rule never fired") and "--from" in gap


def test_one_fault_is_one_finding_with_a_test_to_paste_and_a_reproducer():
    status, report = certified("FORGETS_THE_AXIS")
    [finding] = report["findings"]
    assert (status, finding["pattern"], finding["cause"]) == (1, "AbsOfSoftmax", "Softmax: axis")
    assert finding["cases"] > 1 and "parse_model" in finding["test"]
    pasted = {}
    exec(finding["test"], pasted)
    with pytest.raises(AssertionError, match="differs"):
        pasted["test_absofsoftmax_softmax_axis"]()
    script = subprocess.run([sys.executable, Path(finding["reproducer"], "reproduce.py")], capture_output=True)
    assert (script.returncode, b"FAULT" in script.stderr) == (1, True)
    assert fusecheck("replay", finding["reproducer"], "--subject", f"{RULES}:FORGETS_THE_AXIS") == 1
    assert fusecheck("replay", finding["reproducer"], "--subject", f"{RULES}:RIGHT") == 0


@pytest.mark.parametrize(("name", "choice"), [("ANY_ZERO_POINT", "zero_point: type"), ("ONE_NAME", "second site")])
def test_a_dropped_guard_is_found_from_the_pattern_alone(name, choice):
    status, report = certified(name)
    assert (status, [choice in finding["cause"] for finding in report["findings"]]) == (1, [True])


def test_a_rule_behind_another_that_takes_its_sites_is_tried_without_it():
    status, report = certified("IN_ORDER")
    assert (status, [finding["pattern"] for finding in report["findings"]]) == (1, ["Shadowed"])
    assert any("Shadowed run without TwoNegations" in note for note in report["notes"])
    [finding] = report["findings"]
    assert "without=[0]" in finding["test"]
    assert (
        subprocess.run([sys.executable, Path(finding["reproducer"], "reproduce.py")], capture_output=True).returncode
        == 1
    )


def test_a_function_needs_one_example():
    Path("mine.py").write_text(BY_HAND)
    onnx.save(NEGATIONS, "example.onnx")
    status, report = reported("certify", "--subject", "mine.py:optimize", "--from", "example.onnx", *QUICK)
    assert (status, list(report["patterns"]), report["seeds"][0]["name"]) == (1, ["seeds"], "example")
    assert {finding["cause"] for finding in report["findings"]} >= {"result", "foreign-domain"}


@pytest.mark.parametrize(
    ("subject", "options", "words"),
    [
        (f"{RULES}:NO_RULE", [], "neither a function nor an onnxscript rule"),
        (f"{RULES}:ABSENT", [], "ABSENT"),
        ("broken.py:RULES", [], "ZeroDivisionError"),
        (f"{RULES}:NEVER", ["--from", "example.onnx"], "rewrites nothing in"),
        ("copy:deepcopy", ["--from", "example.onnx"], "example.onnx"),
    ],
)
def test_bad_input_gets_one_message(subject, options, words, capsys):
    Path("broken.py").write_text("RULES = 1 / 0")
    onnx.save(NEGATIONS, "example.onnx")
    assert fusecheck("certify", "--subject", subject, *options, *QUICK) == 2
    assert words in (error := capsys.readouterr().err.splitlines()[-1]) and "Traceback" not in error


def test_one_line_of_test_takes_a_rule_without_a_name_and_seeds_without_a_file(pytester):
    pytester.makepyfile(
        mine=BY_HAND,
        test_mine=f"""
import onnx
from onnxscript.rewriter import pattern
from fusecheck.verification.testing import certification
from mine import optimize

test_rule = certification([pattern.RewriteRule(lambda op, x: op.Abs(op.Abs(x)), lambda op, x: op.Abs(x), name="Twice")])
test_function = certification(optimize, seeds=[onnx.load_from_string({NEGATIONS.SerializeToString()!r})])
""",
    )
    result = pytester.runpytest_subprocess("--fusecheck-runtime=cpu")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*Neg: result = also an output*", "*def test_seeds_result():", "Twice fired in *"])
    with pytest.raises(TypeError, match="neither a function nor"):
        certification(3)


def test_onnxscript_still_keeps_a_pattern_where_we_read_it():
    """If this fails, a release of onnxscript has changed its private attributes: see onnxscript_rules.py."""

    def target(op, x, axis):
        return op.Softmax(pattern.OrValue([op.Mul(x, 2.0), x]), axis=axis, _allow_other_inputs=True)

    [rule] = rules_in(pattern.RewriteRule(target, lambda op, x, axis: x, lambda *_, **__: True))
    [result] = rule.pattern
    [either] = result.node.operands
    product, x = either.alternatives
    assert [type(part) for part in (result.node, either, x)] == [Node, Either, Variable]
    assert (result.node.attributes, result.node.takes_more, product.node.operands) == ({"axis": None}, True, (x, 2.0))
    assert (rule.operators, len(rule.functions)) == ({"Softmax"}, 2)


@pytest.mark.parametrize(
    "name", ["fuse_batchnorm_into_conv_rule", "fuse_pad_into_conv_rule", "static_scatter_nd", "transpose_ab"]
)
def test_examples_are_found_through_a_rules_checks(name):
    from onnxscript.rewriter.rules import common

    names = {
        "static_scatter_nd": "no_op_static_scatter_nd_rule",
        "transpose_ab": "transpose_ab_matmul_add_to_gemm_rule",
    }
    [rule] = rules_in(getattr(common, names.get(name, name)))
    seed, fired = examples_of(rule, name)[0], Counter()
    applied([rule], valid_case(WORKER_STATE, seed.pattern, recipe_of(seed, {})).model, fired)
    assert fired[rule] == 1


@pytest.mark.parametrize(
    ("pins", "written"),
    [
        ({"Conv: group": "4"}, "float[4,1,1]"),
        ({"x: shape": "one more axis"}, "int64[8]"),
        ({"opset": "10"}, "Pad <pads: ints = [0, 0, 1, 0, 0, 1]>"),
        ({"Conv: further operand": "an empty name"}, ', "")'),
        ({"Pad: has axes": "yes"}, '"", c_'),
        ({"Pad: pads: source": "overridable"}, "int64[6] c_1) => (float[unk__"),
        ({"size 5": "open"}, "float[1,4,size5] x"),
        ({"size 5": "open and unnamed"}, "float[1,4,?] x"),
        ({"size 5": "open and named as size 4"}, "float[1,size4,size4] x"),
        ({"size 1": "0"}, "float[0,4,5] x"),
        ({"Pad: result": "also an output"}, "t2, float[1,4,7] t1)"),
        ({"second site": "sharing Conv: W"}, "Conv (t3, c_2)"),
        ({"value-info": "absent"}, "}>\n{"),
    ],
)
def test_a_neighbour_is_valid_since_its_operands_are_fitted(pins, written):
    seed = seed_of_model(CONV)
    plain = recipe_of(seed, {}).case(seed.pattern)
    assert pins.items() <= set(moves_of(seed, plain.offered, {}, False))
    assert written in onnx.printer.to_text(valid_case(WORKER_STATE, seed.pattern, recipe_of(seed, pins)).model)


def test_an_open_size_and_an_override_each_get_feeds_that_differ():
    seed = seed_of_model(CONV)
    opened, overridden = (
        valid_case(WORKER_STATE, seed.pattern, recipe_of(seed, pins)).feeds
        for pins in ({"size 5": "open"}, {"Pad: pads: source": "overridable"})
    )
    assert {feed["x"].shape[-1] for feed in opened} == {1, 5, 7}
    assert any(feed.get("c_1", np.zeros(1)).any() and feed["c_1"].tolist() != [0, 0, 1, 0, 0, 1] for feed in overridden)


def test_no_choice_is_named_after_a_users_indices():
    table = "int64[3] rows = {731, 951, 7}"
    seed = seed_of_model(model("y = Gather(x, rows)", f"(float[1000] x) => (float[3] y) <{table}>"))
    offered = recipe_of(seed, {}).case(seed.pattern).offered
    assert "reversed" in offered["Gather: indices"] and not any(mark in str(offered) for mark in ("731", "951"))


@settings(max_examples=15)
@given(generators.cases_near(CONV))
def test_cases_near_a_model_can_be_judged(case):
    renamed = copy.deepcopy(case.model)
    renamed.graph.name = "another"
    assert_sound(case, renamed)


def test_cases_near_a_rule_shrink_to_the_one_choice():
    import draft_rules

    def has_axis(case):
        return any(node.attribute for node in case.model.graph.node if node.op_type == "Softmax")

    found = find(generators.cases_near(draft_rules.FORGETS_THE_AXIS), has_axis, settings=settings(max_examples=500))
    assert [name for name in found.traits if name != "seed"] == ["Softmax: axis"]


def test_a_declared_pattern_takes_any_operator_typed_constants_and_an_old_opset():
    def formula(x):
        return generators.call("QuantizeLinear", generators.call("Relu", x), np.float32(0.1), np.int8(-128))

    declared = generators.pattern("relu-quantized", formula, opset=11)
    [seed] = generators.from_formula.examples_of(declared)
    example = onnx.load_from_string(seed.model)
    assert (operators(example), example.opset_import[0].version) == (["Relu", "QuantizeLinear"], 11)
    assert "opset=21" in map(described, core(declared, False))
    assert Settings.of("builtin", named_patterns([declared]), None).claims == set()


def test_a_declared_pattern_gets_its_neighbourhood_and_owes_no_fusion_without_a_claim():
    Path("mine.py").write_text(
        "from fusecheck import generators as g\n"
        "P = g.pattern('abs-softmax', lambda x: g.call('Abs', g.call('Softmax', x, axis=-1)))\n"
        "FUSED = g.pattern('fused', lambda x: g.call('Abs', x), fused_as='Abs')\n"
        "def optimize(model):\n"
        "    for node in model.graph.node:\n"
        "        if node.op_type == 'Softmax' and model.opset_import[0].version >= 13:\n"
        "            del node.attribute[:]\n"
        "    return model\n"
    )
    status, report = reported("certify", "--subject", "mine.py:optimize", "--pattern", "mine.py:P", *QUICK)
    assert (status, [finding["cause"] for finding in report["findings"]]) == (1, ["Softmax: axis"])
    patterns = named_patterns(["mine.py:FUSED"])
    assert [Settings.of("", patterns, claims).claims for claims in (None, [])] == [{"fused"}, set()]


def test_a_shift_that_is_folded_through_weights_may_round_but_not_be_off():
    def folded(bias):
        weights = "float[2, 1, 4] w = {1.53, -0.57, 1.66, 0.51, 0.55, -0.85, -1.23, 1.09}"
        return f"(float[1, 1, 9] x) => (float[1, 2, 6] y) <{weights}, float c = {{1.5}}, float[2] b = {{{bias}}}>"

    before = model("t = Add(x, c) y = Conv(t, w, b)", folded("0.5, 0.5"))
    assert kinds(before, model("y = Conv(x, w, b)", folded("5.195, -0.16000009"))) == []
    assert kinds(before, model("y = Conv(x, w, b)", folded("5.195, -0.16001"))) == ["wrong"]


def test_a_fused_norm_may_stay_wide_up_to_its_narrow_result():
    signature = "(float[2, 6] x) => (float16[2, 6] y) <float16[6] w = {47534, 16364, 48527, 48876, 16271, 49101}"
    norm = "s = Mul(x, x) m = ReduceMean<axes = [-1]>(s) a = Add(m, e) r = Sqrt(a) n = Div(x, r) h = Cast<to = 10>(n)"
    before = model(f"{norm} y = Mul(h, w)", f"{signature}, float e = {{0.5}}>")
    fused = (model(f"y = SimplifiedLayerNormalization<epsilon = {e}>(x, w)", f"{signature}>") for e in (0.5, 0.501))
    assert [kinds(before, after) for after in fused] == [[], ["wrong"]]


def test_an_overflow_in_front_of_a_fused_norm_is_not_held_against_it():
    signature = "(float[2, 6] x, float[6] v) => (float16[2, 6] y)"
    norm = "s = Mul(x, x) m = ReduceMean<axes = [-1]>(s) a = Add(m, e) r = Sqrt(a) n = Div(x, r) h = Cast<to = 10>(n)"
    before = model(f"w = Cast<to = 10>(v) {norm} y = Mul(h, w)", f"{signature} <float e = {{3}}>")
    after = model("w = Cast<to = 10>(v) y = SimplifiedLayerNormalization<epsilon = 3.0>(x, w)", signature)
    feed = {"x": np.tile(np.float32([1e-9, 1]), (2, 3)), "v": np.float32([1e6, 1] * 3)}
    assert kinds(before, after, feeds=[feed], budget=NO_PROBES) == []


def test_a_default_that_is_written_out_in_a_float64_model_is_verified():
    constants = "double[1] s = {1.7}, double[1] b = {0.3}, double[1] m = {0.2}, double[1] v = {0.9}"
    signature, factor = "(double[4, 1] x) => (double[4, 1] y)", 1.7 / (0.9 + 1e-5) ** 0.5
    before = model("y = BatchNormalization(x, s, b, m, v)", f"{signature} <{constants}>")
    after = model(
        "t = Mul(x, f) y = Add(t, c)", f"{signature} <double f = {{{factor}}}, double c = {{{0.3 - 0.2 * factor}}}>"
    )
    assert verdict(before, after, "cpu").verdict.passed
