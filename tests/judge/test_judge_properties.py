"""What must hold for the judge on any pair: generated cases and mutants, rewritten rightly or with a fault."""

import copy

from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from fusecheck import generators
from fusecheck.generators.families import FAMILIES
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import random_recipes
from fusecheck.verification.campaign.search.mutant_filter import valid_case
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_case
from fusecheck.verification.judge.finding import Kind
from fusecheck.verification.subjects.subject import Subject
from fusecheck.verification.testing import assert_equivalent, assert_sound
from support import WORKER_STATE, checked, fused

FEW = settings(max_examples=15, phases=[Phase.generate])
LOOK_ALIKES = {"Add": "Sub", "Mul": "Add", "Gelu": "FastGelu", "Erf": "Tanh", "Relu": "Abs", "Sigmoid": "Tanh"}
TYPES = TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL


@st.composite
def mutants(draw):
    pattern, seed = FAMILIES[draw(st.sampled_from(sorted(FAMILIES)))], draw(st.integers(0, 999))
    try:
        case = valid_case(WORKER_STATE, pattern, next(iter(random_recipes(pattern, 1, seed, seed))))
    except InvalidGraph:
        case = None
    assume(case)
    return case


@st.composite
def pairs(draw):
    """A case, and its model fused. Half of the time an operator is then swapped for a look-alike."""
    patterns = st.sampled_from(["gelu", "quick-gelu", "layer-norm", "rms-norm", "cleanup"])
    case = draw(patterns.flatmap(generators.cases) | mutants())
    assume(case.dtype in ("float32", "float16") and case.traits.get("values") != "every-float16")
    after = fused(case.model, "cpu")
    if (swappable := [node for node in after.graph.node if node.op_type in LOOK_ALIKES]) and draw(st.booleans()):
        node = draw(st.sampled_from(swappable))
        node.op_type = LOOK_ALIKES[node.op_type]
    return case, after


def failed(before, after):
    return {str(finding.kind) for finding in checked(before, after).new_findings}


def raises(assertion, *arguments):
    try:
        assertion(*arguments)
    except AssertionError as error:
        return str(error).endswith("Failed.")
    return False


@FEW
@given(pairs())
def test_all_entry_points_agree(pair):
    case, after = pair
    result = try_case(WORKER_STATE, Settings(Subject("", lambda _: after), {}, ("cpu",)), case)
    in_a_campaign = any(finding.kind != Kind.MISSED for finding in result.judgement.new_findings)
    asserted = raises(assert_sound, case, after), raises(assert_equivalent, case.model, after)
    assert {in_a_campaign, *asserted} == {bool(failed(case.model, after))}


def with_bystander(model, operator, code):
    """The model with one more input, node and output, which have nothing to do with the others."""
    model = copy.deepcopy(model)
    model.graph.node.append(helper.make_node(operator, ["by"], ["stander"]))
    model.graph.input.append(helper.make_tensor_value_info("by", code, [2, 3]))
    model.graph.output.append(helper.make_tensor_value_info("stander", code, [2, 3]))
    return model


@FEW
@given(pairs(), st.sampled_from([*(("Identity", code) for code in TYPES), ("Softmax", 1), ("Exp", 10)]))
def test_an_unrelated_part_changes_no_verdict(pair, bystander):
    models = pair[0].model, pair[1]
    assert failed(*(with_bystander(model, *bystander) for model in models)) == failed(*models)


def shuffled(model, random):
    """The same model, with other names for its inner tensors and its nodes in another valid order."""
    model = copy.deepcopy(model)
    graph = model.graph
    assume(not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute))
    kept = {"", *(entry.name for entry in (*graph.input, *graph.output))}
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [name if name in kept else f"other {name}" for name in names]
    for entry in (entry for entry in (*graph.initializer, *graph.value_info) if entry.name not in kept):
        entry.name = f"other {entry.name}"
    waiting = [*map(copy.deepcopy, graph.node)]
    del graph.node[:]
    while waiting:
        later = {name for node in waiting for name in node.output} - {""}
        graph.node.append(node := random.choice([node for node in waiting if later.isdisjoint(node.input)]))
        waiting.remove(node)
    return model


@FEW
@given(pairs(), st.randoms(use_true_random=False))
def test_names_and_order_change_no_verdict(pair, random):
    case, after = pair
    assume(not case.model.graph.sparse_initializer)
    assert failed(case.model, shuffled(after, random)) == failed(case.model, after)


@FEW
@given(pairs(), st.randoms(use_true_random=False))
def test_a_model_equals_itself(pair, random):
    model = pair[0].model
    assume(not model.graph.sparse_initializer)
    assert failed(model, copy.deepcopy(model)) == failed(model, shuffled(model, random)) == set()
