"""Each kind of neighbour shows the fault that it is there for, and leaves a right subject alone."""

import copy
import random
from collections import Counter

import onnx
import pytest

from fusecheck.generators.bystanders import BYSTANDERS
from fusecheck.generators.examples.onnxscript_rules import applied, rules_in
from fusecheck.generators.examples.search import examples_of
from fusecheck.generators.mutation.seeds import SEEDS, seed_of_model
from fusecheck.generators.neighbours import recipe_of
from fusecheck.verification.campaign.neighbourhood.examples import _with_names
from fusecheck.verification.campaign.neighbourhood.plan import Neighbourhood
from fusecheck.verification.campaign.search.mutant_filter import valid_case
from fusecheck.verification.campaign.search.shrink import plainest_case
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import TrialResult, try_recipes
from fusecheck.verification.subjects import host
from fusecheck.verification.subjects.subject import Inspector, Subject, _crash
from support import ROOT, WORKER_STATE, kinds, model, operators

pytest.importorskip("onnxscript")
RULES = ROOT / "tests" / "helpers" / "draft_rules.py"
VECTOR = "(float[4] x) => (float[4] y)"
RELU = seed_of_model(model("t = Relu(x) y = Neg(t)", VECTOR, opset=18))
BRANCHES = "then_branch = a () => (float[4] p) {p = Tanh(x)}, else_branch = b () => (float[4] q) {q = Neg(x)}"
IF = model(f"y = If(c) <{BRANCHES}>", f"{VECTOR} <bool c = {{1}}>")


def renamed(proto):
    result = copy.deepcopy(proto)
    result.graph.name = "another"
    return result


def tried(subject, seed, *pins, screening=False):
    subject = subject if isinstance(subject, Subject) else Subject("mine", subject)
    settings, recipes = Settings(subject, {SEEDS: SEEDS}, ("cpu",)), [recipe_of(seed, each) for each in pins]
    return try_recipes(WORKER_STATE, settings, SEEDS, recipes, screening)


def faults(results):
    return [str(finding.kind) for result in results for finding in result.judgement.findings]


def hosted(rule):
    """The rule as a subject in this process, and its first example."""
    name, inspector = f"{RULES}:{rule}", Inspector()

    def rewrite(proto):
        result, inspector.trace = host.rewrite(name, proto.SerializeToString(), [])
        return onnx.load_from_string(result) if isinstance(result, bytes) else _crash(*result)

    return Subject(name, rewrite, inspector=inspector), host.examples(name, host.version(name)[1][0])[0]


@pytest.mark.parametrize("name", ["CONSTANT_FIRST", "COMPUTED_NUMBERS", "EQUAL_CONSTANTS"])
def test_an_example_gets_the_constants_that_a_check_asks_for(name):
    import draft_rules

    [rule], fired = rules_in(getattr(draft_rules, name)), Counter()
    example = onnx.load_from_string(examples_of(rule, name)[0].model)
    applied([rule], example, fired)
    assert (fired[rule], len(example.graph.input)) == (1, 1)


def test_an_operand_that_is_read_twice_is_held_only_against_a_rule_that_fetched_it():
    assert faults(tried(*hosted("FORWARDS_ITS_OWN_RESULT"), {}, {"Concat#2: one operand": "twice"})) == ["crash"]
    [result] = tried(*hosted("FREE_VARIABLE"), {"Mul: one operand": "twice"})
    assert (result.invalid, result.trace.excused, faults([result])) == (True, True, [])


def test_only_comparisons_get_nan():
    assert faults(tried(*hosted("NOT_LESS"), {}, {"x: source": "computed, with NaN"})) == ["wrong"]
    assert "NaN" not in str(recipe_of(RELU, {}).case(RELU.pattern).offered)


def test_every_bystander_can_be_judged():
    results = tried(renamed, RELU, *({"bystander": name} for name in BYSTANDERS))
    assert [(each.invalid, each.judgement.unjudged) for each in results] == [(False, "")] * len(BYSTANDERS)
    assert faults(results) == []


def test_twins_show_a_merge_that_overlooks_their_difference():
    def merged(proto):
        result, first = copy.deepcopy(proto), {}
        for node in result.graph.node:
            twin = first.setdefault((node.op_type, *node.input, str(node.attribute)), node)
            if twin is not node:
                node.CopyFrom(onnx.helper.make_node("Identity", twin.output[:1], node.output[:1]))
        return result

    names = "twin outputs", "twin draws", "twins with other results"
    assert [bool(faults(tried(merged, RELU, {"bystander": name}))) for name in names] == [False, True, True]


def test_a_name_that_the_subject_makes_up_is_taken_unless_it_follows_from_the_models_own():
    def with_results(proto):
        result = copy.deepcopy(proto)
        names = "made_0", f"{proto.graph.output[0].name}_made"
        result.graph.node.extend(onnx.helper.make_node("Abs", [proto.graph.input[0].name], [name]) for name in names)
        return result

    seed = _with_names(Subject("mine", with_results), RELU)
    results = tried(with_results, seed, {}, {"bystander": "results named as the subject's"})
    assert (seed.names, faults(results)) == (("made_0",), ["invalid"])


def test_a_seed_keeps_what_nothing_reads():
    seed = seed_of_model(model("d = Abs(x) y = Neg(x)", f"{VECTOR} <float c = {{1}}>"))
    plain = recipe_of(seed, {}).case(seed.pattern).model
    assert (sorted(operators(plain)), len(plain.graph.initializer)) == (["Abs", "Neg"], 1)


@pytest.mark.parametrize(
    ("example", "pins", "written"),
    [
        (
            model("y = Dropout(x)", VECTOR),
            {"Dropout: has training_mode": "yes", "Dropout: training_mode": "ones"},
            "{1}",
        ),
        (IF, {"If: subgraphs": "with weights"}, "own weights"),
        (IF, {"If: subgraphs": "reading directly"}, "Tanh (x)"),
        (IF, {"If: subgraphs": "with the same names", "second site": "apart"}, '"inner/p" = Tanh'),
        (
            model("y, z = Split(x, s)", "(float[4] x) => (float[2] y, float[2] z) <int64[2] s = {2, 2}>"),
            {"Split: further result": "unused"},
            "{2,1,1}",
        ),
        (
            model("y = Reshape(x, s)", "(float[2, 3] x) => (float[3, 2] y) <int64[2] s = {3, 2}>"),
            {"size 3": "0"},
            "allowzero: int = 1",
        ),
    ],
)
def test_a_further_neighbour_is_valid(example, pins, written):
    seed = seed_of_model(example)
    assert written in onnx.printer.to_text(valid_case(WORKER_STATE, seed.pattern, recipe_of(seed, pins)).model)


def test_screening_counts_only_what_the_judge_finds_wrong():
    def without_relu(proto):
        result = copy.deepcopy(proto)
        result.graph.node[0].op_type = "Identity"
        return result

    [right], [wrong] = (tried(subject, RELU, {}, screening=True) for subject in (renamed, without_relu))
    assert (right.screened, right.judgement.measurements) == (True, {})
    assert (wrong.screened, faults([wrong])) == (False, ["wrong"])


def test_choices_that_each_stop_a_subject_are_taken_together():
    seed = seed_of_model(model("t = Softmax(x) y = LogSoftmax(t)", "(float[2, 3] x) => (float[2, 3] y)"))
    plan, offered = Neighbourhood([seed], 0, random.Random(0), 0, True), recipe_of(seed, {}).case(seed.pattern).offered
    for step in plan.rounds():
        if not step.fixed:
            break
        for recipe in step.recipes:
            plan.observe(TrialResult({}, "", recipe, fused="axis" not in str([*recipe.pins]), offered=offered))
    assert {"seed": seed.name, "Softmax: axis": "0", "LogSoftmax: axis": "0"} in [each.pins for each in step.recipes]


def test_shrinking_leaves_no_choice_that_changes_nothing():
    seed = seed_of_model(model("y = Clip(x, c)", f"{VECTOR} <float c = {{1}}>"))
    recipe = recipe_of(seed, {"Clip: last operand": "left out", "Clip: further operand": "a constant", "opset": "13"})

    def fails(case):
        return case.model.opset_import[0].version == 13 and case.model.graph.node[0].input[1:]

    settings = Settings("builtin", {SEEDS: SEEDS})
    assert plainest_case(WORKER_STATE, settings, recipe, recipe.case(seed.pattern), fails).traits.keys() == {
        "seed",
        "opset",
    }


def test_updates_that_do_not_fit_are_no_input_even_where_there_are_no_indices():
    signature = "(float[0, N] x, float[0, M] u) => (float[0, N] y) <int64[0, 1] i = {}>"
    assert kinds(model("y = ScatterND(x, i, u)", signature), model("y = Identity(u)", signature)) == []
