"""What must hold for the judge on any pair: generated cases and mutants, rewritten rightly or with a fault."""

import copy

from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_case
from fusecheck.verification.judge.finding import Kind
from fusecheck.verification.subjects.subject import Subject
from fusecheck.verification.testing import assert_equivalent, assert_sound
from generated_pairs import pairs
from support import WORKER_STATE, checked

FEW = settings(max_examples=15, phases=[Phase.generate])
TYPES = TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL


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
