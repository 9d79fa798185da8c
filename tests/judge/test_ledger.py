"""An omission can only give "not verified". These are properties of the judge, on listed and on generated pairs."""

import copy
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from degenerate_faults import DEGENERATE
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from onnx import helper
from unseen_faults import quick_gelu_beside_its_function

from fusecheck.verification.judge import judge, judgement
from fusecheck.verification.judge.finding import Finding, Kind
from fusecheck.verification.judge.plan import goals, sizes
from fusecheck.verification.judge.plan.free import values
from fusecheck.verification.judge.plan.ledger import Aim, Done, Goal, Incomplete, Ledger, Witness
from fusecheck.verification.judge.propose import climb, inside, witnesses
from fusecheck.verification.judge.run import search, sweep
from fusecheck.verification.judge.run.explore import branches, exploration, observer
from generated_pairs import pairs
from hidden_faults import DECISIONS, RIGHT, SIZES, WRONG, beside, pair
from rewrite_pairs import OPEN
from support import checked, fused

FEW = settings(max_examples=12, phases=[Phase.generate])
LISTED = WRONG | RIGHT


def status(before, after):
    return checked(before, after).verdict.status


@cache
def usual(name):
    return status(*LISTED[name])


def nothing(*_):
    return ()


def broken(*_):
    raise TypeError("a bug")


OMISSIONS = {
    "no proposer in regions": patch.object(witnesses.Witnesses, "inside", nothing),
    "no substitutes": patch.object(witnesses.Witnesses, "substituted", nothing),
    "no climb in the model": patch.object(witnesses.Witnesses, "climbed", nothing),
    "few runs to climb": patch.object(climb, "MOST_RUNS", 3),
    "no work to climb": patch.object(inside, "CLIMBING_WORK", 0),
    "no work for sizes": patch.object(sweep, "MOST_WORK", 0),
    "no exploration": patch.object(search.RegionSearch, "settle", nothing),
    "no sweep": patch.object(search, "swept", lambda *_: sweep.Swept()),
    "no agreement": patch.object(judge, "judge_regions", nothing),
    "an exception in a hook": patch.object(branches.Scorer, "scores", broken),
}
omissions = st.lists(st.sampled_from(sorted(OMISSIONS)), min_size=1, max_size=3, unique=True)


def status_without(names, before, after):
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(OMISSIONS[name])
        return status(before, after)


@settings(FEW, max_examples=40)
@given(st.sampled_from(sorted(WRONG)), omissions)
def test_no_omission_lets_a_wrong_rewrite_pass(name, omitted):
    assert status_without(omitted, *WRONG[name]) != "passed"


@FEW
@given(pairs(), omissions)
def test_no_omission_turns_a_generated_pair_into_a_pass(generated, omitted):
    case, after = generated
    assert status_without(omitted, case.model, after) != "passed" or status(case.model, after) == "passed"


def in_a_function(model):
    model, graph = copy.deepcopy(model), model.graph
    made = {name for node in graph.node for name in node.output}
    given = [name for name in dict.fromkeys(e.name for e in (*graph.input, *graph.initializer)) if name not in made]
    results = [entry.name for entry in graph.output]
    assume(made.issuperset(results) and not graph.sparse_initializer)
    model.functions.append(helper.make_function("local", "All", given, results, graph.node, model.opset_import))
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.append(helper.make_node("All", given, results, domain="local"))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.ir_version = max(model.ir_version, 8)
    return model


def behind_identities(model):
    model = copy.deepcopy(model)
    graph, inputs = model.graph, {entry.name for entry in model.graph.input}
    nodes = [*map(copy.deepcopy, graph.node)]
    del graph.node[:]
    for tensor in (tensor for tensor in graph.initializer if tensor.name not in inputs):
        graph.node.append(helper.make_node("Identity", [f"{tensor.name} stored"], [tensor.name]))
        tensor.name += " stored"
    graph.node.extend(nodes)
    return model


respellings = st.sampled_from([in_a_function, behind_identities, lambda model: fused(model, "cpu")])


def assert_no_flip(first, second):
    assert {first, second} != {"passed", "failed"}


@settings(FEW, max_examples=30)
@given(st.sampled_from(sorted(LISTED)), respellings, st.sampled_from([0, 1]))
def test_respelling_a_side_flips_no_verdict(name, respell, side):
    models = list(LISTED[name])
    models[side] = respell(models[side])
    assert_no_flip(usual(name), status(*models))


@FEW
@given(pairs(), st.sampled_from([in_a_function, behind_identities]))
def test_respelling_a_generated_original_flips_no_verdict(generated, respell):
    case, after = generated
    assume(case.model.ir_version >= 8 and not case.model.functions)
    assert_no_flip(status(case.model, after), status(respell(case.model), after))


@settings(FEW, max_examples=20)
@given(st.sampled_from(sorted(WRONG)), st.sampled_from(sorted(RIGHT)))
def test_a_right_rewrite_elsewhere_lets_no_wrong_one_pass(wrong, right):
    assert status(*map(beside, RIGHT[right], WRONG[wrong])) != "passed"


EVERYTHING = pair(
    "g = Greater(x, 0.) k = Compress(x, g) a = Mul(k, 2.) y = Tile(a, r)",
    "g = Greater(x, 0.) k = Compress(x, g) a = Add(k, k) y = Tile(a, r)",
    "(float[n] x, int64[1] r) => (float[m] y)",
)
OVERRIDDEN = pair("y = Mul(x, g)", "y = Mul(g, x)", "(float[4] x, float g) => (float[4] y)", g=np.float32(2))
OWING = {
    Aim.OVERRIDES: OVERRIDDEN,
    Aim.KERNELS: quick_gelu_beside_its_function(1.0),
    Aim.BRANCHES: RIGHT["another spelling in a branch that two large sizes choose"],
}


@pytest.mark.parametrize("aim", Aim)
def test_a_goal_that_nobody_records_is_not_verified(aim, monkeypatch):
    record, options = Ledger.record, {"max_loss": 0.1} if aim == Aim.LOSS else {}
    models = OWING.get(aim, EVERYTHING)
    assert checked(*models, **options).verdict.passed
    monkeypatch.setattr(Ledger, "record", lambda self, goal, result: goal.aim == aim or record(self, goal, result))
    verdict = checked(*models, **options).verdict
    assert (verdict.status, "nothing has settled" in verdict.unverified[0].reason) == ("not verified", True)


@pytest.mark.parametrize("worse", [Incomplete("it ran out"), Witness(Finding(Kind.WRONG))])
def test_a_later_search_cannot_improve_on_an_earlier(worse):
    ledger, goal = Ledger(), Goal(Aim.VALUES, "y", 0, "a region")
    ledger.add([goal])
    ledger.record(goal, worse)
    ledger.record(goal, Done())
    ledger.redraw(["a region"], [])
    assert not judgement.Judgement(ledger=ledger, elements=1).verdict.passed


# Each takes one part from the plan, or from what closes a goal. The pair beside it must then be missed.
MUTANTS = {
    "derived sizes": (patch.object(sizes.Derivation, "edges", lambda *_: {}), SIZES["a square"]),
    "values at those sizes": (patch.object(goals, "MOST_CLASSES", 1), SIZES["a size and a value"]),
    "frames": (
        patch.object(goals, "widening", lambda *_: []),
        DEGENERATE["a limit that moves behind a mean of frames"],
    ),
    "open gates": (patch.object(goals, "opening", lambda *_: ()), DEGENERATE["a floor behind one token"]),
    "windows": (patch.object(sizes, "MOST_WINDOWS", 0), DEGENERATE["a scale from the first block alone"]),
    "two sizes": (patch.object(sweep._Sweeper, "together", nothing), SIZES["two sizes at once"]),
    "paths": (patch.object(goals, "other_paths", lambda *_: {}), SIZES["a size behind a count"]),
    "empty results": (patch.object(sweep._Sweeper, "_compare_empty", nothing), SIZES["an empty batch"]),
    "flags": (patch.object(goals, "_to_be_swept", lambda *_: []), SIZES["a size and a flag"]),
    "counts": (patch.multiple(sweep._Sweeper, count=nothing, beyond_the_guess=nothing), SIZES["a count beyond a byte"]),
    "branches": (patch.object(branches.Scorer, "scores", lambda *_: {}), DECISIONS["a gate that is a rounding"]),
    "gates": (patch.object(exploration, "MOST_GATES", 0), DECISIONS["a smooth term for one key"]),
    "kinks": (patch.object(exploration, "MOST_KINKS", 0), DECISIONS["kinks that cancel but for a narrow hat"]),
    "rows": (
        patch.object(observer.Observer, "_lookups", lambda *_: {}),
        DECISIONS["a row of a table behind a Transpose"],
    ),
    "integers": (patch.object(exploration, "owed_integers", lambda *_: ""), DECISIONS["one key of a list"]),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_each_part_of_the_plan_is_needed_by_a_test(name, monkeypatch):
    mutant, models = MUTANTS[name]
    # These would find some of the faults by another way.
    monkeypatch.setattr(witnesses, "owed_integers", nothing)
    monkeypatch.setattr(values, "_behind_shifts", lambda _: ())
    if name == "values at those sizes":
        monkeypatch.setattr(sizes, "MOST_WINDOWS", 0)
    if name in ("gates", "kinks"):
        monkeypatch.setattr(judge, "trace_probes", nothing)
        monkeypatch.setattr(values, "telling_numbers", lambda _: [1.0])
    assert status(*models) == "failed"
    with mutant:
        assert status(*models) != "failed"


def test_the_plan_follows_from_the_models_alone():
    models = pair("y = Slice(x, [0], [70], [1])", "u = Slice(x, [0], [90], [1]) y = Slice(u, [0], [70], [1])", OPEN)
    first, second = (checked(*models) for _ in range(2))
    assert (first.ledger.results, first.sizes) == (second.ledger.results, second.sizes)
