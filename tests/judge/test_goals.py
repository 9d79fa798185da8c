"""Each kind of goal finds the faults that it is there for, and lets right rewrites pass."""

import re
from contextlib import suppress

import numpy as np
import pytest
from crossed_faults import CROSSED, FAR_IN, TOO_LONG
from degenerate_faults import DEGENERATE, SOUND_AT_ALL_SIZES
from edge_faults import BEHIND_EDGES, ON_EDGES
from guessed_faults import COMPUTED, GUESSED
from masked_faults import MASKED, WELL_MASKED
from onnx import numpy_helper
from rare_faults import AS_ON_A_RUNTIME, CANCELLED, CODED, RARE, UNMET
from unseen_faults import OUT_OF_REACH, UNSEEN

from fusecheck.generators.operators import built, operators
from fusecheck.verification.judge.cut.traces import Traces
from fusecheck.verification.judge.cut.watching import Watched
from fusecheck.verification.judge.cut.work import Meter
from fusecheck.verification.judge.run import sweep
from fusecheck.verification.judge.run.explore.edges import Sample
from fusecheck.verification.model.index import Index
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError, rejection
from fusecheck.verification.reference.kinds import Extent, Lookup
from fusecheck.verification.reference.modes import POLES, ValuesOnly
from fusecheck.verification.reference.operation import CannotJudge
from fusecheck.verification.reference.ops import declared
from fusecheck.verification.reference.ops.control import TooLong
from fusecheck.verification.reference.registry import OPERATORS
from hidden_faults import RIGHT, WRONG, pair
from rewrite_pairs import OPEN
from support import checked

FOUND = WRONG | UNSEEN | ON_EDGES | CROSSED | GUESSED | MASKED | RARE | DEGENERATE
HARD_TO_FIND = OUT_OF_REACH | BEHIND_EDGES | FAR_IN | COMPUTED | WELL_MASKED | UNMET


@pytest.mark.parametrize("name", FOUND)
def test_a_hidden_fault_is_found(name):
    assert [str(finding.kind) for finding in checked(*FOUND[name]).findings] in (["wrong"], ["invalid"])


@pytest.mark.parametrize("name", HARD_TO_FIND)
def test_a_fault_whose_witness_is_hard_to_find_does_not_pass(name):
    judgement = checked(*HARD_TO_FIND[name])
    assert [str(each.kind) for each in judgement.findings] in (["wrong"], [])
    assert judgement.findings or re.search(
        "differs on|clearly differ|not explored|never|cannot follow", judgement.unmet[0]
    )


@pytest.mark.parametrize("name", AS_ON_A_RUNTIME)
def test_what_no_runtime_can_tell_apart_passes(name):
    assert checked(*AS_ON_A_RUNTIME[name]).verdict.passed


def test_a_rounding_by_an_offset_in_each_channel_is_no_identity():
    assert not checked(*CANCELLED).verdict.passed


@pytest.mark.parametrize("name", SOUND_AT_ALL_SIZES)
def test_further_starts_raise_no_false_alarm(name):
    assert checked(*SOUND_AT_ALL_SIZES[name]).verdict.passed


def test_a_pass_says_that_it_never_got_beyond_a_window():
    mask = "s = Shape(x) n = Gather(s, 1) r = Range(0, n, 1) c = Unsqueeze(r, [1]) d = Sub(c, r) near = Less(d, 60000)"
    after = (
        f"{mask} b = Where(near, 0., {fill}) m = ReduceMin<axes = [0]>(b) y = Add(x, m)" for fill in ("-9.", "-1.")
    )
    result = checked(*pair(*after, "(float[1, n] x) => (float[1, n] y)"))
    assert re.search(r"the dimension n is at most \d{4}\b", " ".join(map(str, result.assumptions)))


def test_a_proposed_input_whose_scores_would_not_fit_in_memory_is_refused():
    square = pair("t = Transpose(x) y = MatMul(x, t)", "y = Identity(x)", "(float[n, 1] x) => (float[n, m] y)")[0]
    traces = Traces(Index(Model(square)), OPERATORS)
    traces.add({"x": np.ones((2, 1), np.float32)})
    with pytest.raises(TooLong):
        traces.add({"x": np.ones((1 << 20, 1), np.float32)}, 2e8)


@pytest.mark.parametrize("name", CODED)
def test_what_cannot_arrive_is_not_owed(name):
    assert checked(*CODED[name]).verdict.passed


@pytest.mark.parametrize(
    ("before", "after", "signature"),
    [
        ("ReduceMean<axes = [2]>(x)", "GlobalAveragePool(x)", "(float[b, t, 4] x) => (float[b, t, 1] y)"),
        ("ReduceMax<axes = [2]>(x)", "GlobalMaxPool(x)", "(float[2, 4, t] x) => (float[2, 4, 1] y)"),
        (
            "LogSoftmax(x) z = NegativeLogLikelihoodLoss(y, i)",
            "Identity(x) z = SoftmaxCrossEntropyLoss(x, i)",
            "(float[t, 4] x, int64[t] i) => (float z)",
        ),
        ("MatMul(w, x)", "Conv(x, k)", "(float[2, 4, t] x) => (float[2, 4, t] y)"),
    ],
)
def test_a_pass_says_that_a_new_kernel_refuses_an_empty_input(before, after, signature):
    w = np.linspace(-1, 2, 16, dtype=np.float32).reshape(4, 4)
    result = checked(*pair(f"y = {before}", f"y = {after}", signature, w=w, k=w[..., None]))
    assert (result.verdict.passed, [*map(str, result.assumptions)]) == (True, ["the dimension t is not 0"])


@pytest.mark.parametrize("name", TOO_LONG)
def test_an_edge_that_is_too_much_work_stays_open(name, monkeypatch):
    monkeypatch.setattr(sweep, "MOST_WORK", 1e7)
    assert "a decision turns at sizes near 70" in checked(*TOO_LONG[name]).unmet[0].replace("69999", "70000")


@pytest.mark.parametrize(
    ("sides", "halving", "passes"), [("Sigmoid", 2, True), ("Sigmoid", 2.001, False), ("Tanh", 2, False)]
)
def test_boxes_are_the_same_by_their_centres_as_by_their_corners(sides, halving, passes):
    corners = f"h = Div(w, {halving:.3f}) p = Sub(c, h) q = Add(c, h) b = Concat<axis = 2>(p, q) y = NonMaxSuppression"
    centres = "b = Concat<axis = 2>(c, w) y = NonMaxSuppression<center_point_box = 1>"
    signature = "(float[1, 6, 2] c, float[1, 6, 2] l, float[1, 1, 6] s) => (int64[k, 3] y)"
    bodies = (f"w = {sides}(l) {each}(b, s, [4], t)" for each in (corners, centres))
    assert checked(*pair(*bodies, signature, t=np.float32([0.5]))).verdict.passed == passes


def test_tokens_that_make_a_mask_are_said_to_hide_no_whole_row():
    attending = "s = Gather(t, i) p = Equal(i, 0) m = Where(p, {}, s) y = Softmax(m)"
    fills = {"t": np.arange(100, dtype="f4"), "low": np.float32(-1e9), "lowest": np.float32(-np.inf)}
    models = pair(*map(attending.format, ("low", "lowest")), "(int64[6, 6] i) => (float[6, 6] y)", **fills)
    assert "i masks no whole row" in checked(*models).assumptions


def test_infinite_margins_hide_no_edge_that_has_moved():
    old, new = (np.array([np.inf, np.inf, np.inf, margin]) for margin in (1.0, 1.01))
    assert Sample({}, old, new).is_changed


def test_a_text_in_an_attribute_is_the_same_as_in_a_tensor():
    constants = (f"c = Constant<{value}>() y = Equal(x, c)" for value in ('value_string = "é"', 'value = string {"é"}'))
    assert checked(*pair(*constants, "(string[4] x) => (bool[4] y)", 19)).verdict.passed


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_rewrite_meets_all_its_goals(name):
    judgement = checked(*RIGHT[name])
    assert (judgement.verdict.status, judgement.ledger.done) == ("passed", len(judgement.ledger.results))


def test_an_operator_that_declares_nothing_is_opaque(monkeypatch):
    models = pair("n = Neg(x) y = Atan(n)", "a = Atan(x) y = Neg(a)")
    assert checked(*models).verdict.passed
    monkeypatch.delitem(declared.KINDS, "Atan")
    assert "cannot follow its decisions" in checked(*models).unmet[0]


def test_a_length_beyond_2048_is_tried():
    assert 2049 in checked(*pair("y = Mul(x, 2.)", "y = Add(x, x)", OPEN)).sizes["s"]


def test_a_table_that_is_too_long_to_read_is_an_assumption(monkeypatch):
    count = "s = Shape(x) n = Gather(s, 1) r = Range(0, n, 1) "
    before, after = pair(count + "f = Cast<to = 1>(r) y = Add(x, f)", count + "f = Gather(t, r) y = Add(x, f)", OPEN)
    after.graph.initializer.append(numpy_helper.from_array(np.arange(10**5, dtype="f4"), "t"))
    monkeypatch.setattr(sweep, "TABLE_WORK", 0)
    monkeypatch.setattr(sweep.Costs, "of", lambda _, feed, *__: 1e3 * feed["x"].size)
    judgement = checked(before, after)
    assert judgement.assumptions == [f"the dimension s is at most {judgement.sizes['s'][-1]}"]


class Listening(Watched):
    def __init__(self, model, feed):
        self.heard = []
        super().__init__(model, feed, OPERATORS, Meter())

    def note(self, place, decision):
        self.heard += [] if isinstance(decision, Extent | Lookup) else [decision]


def test_every_operator_that_makes_nan_of_numbers_owes_it():
    found = set()
    for name in operators():
        graph = built(name, {"type": "float32"})
        model, first = Model(graph.model), next(iter(graph.feed), None)
        if first and graph.feed[first].dtype.kind == "f" and model.operators.keys() - {"Constant"} == {name}:
            feed = graph.feed | {first: -3 - np.abs(graph.feed[first])}
            with suppress(CannotJudge, EvaluationError):
                outputs = Evaluation(model, feed, ValuesOnly(), OPERATORS).outputs.values()
                found.update(name for y in outputs if y.unit and np.isnan(y.value).any())
    assert {"Acos", "ReduceLogSum", "Sqrt"} <= found <= POLES


def test_a_definition_that_declares_nothing_is_smooth():
    """Along a line, a kink or a step shows as one second difference that is far larger than its neighbours."""
    rough, smooth = [], 0
    for name in sorted(OPERATORS.keys() & operators().keys()):
        graph = built(name, {"type": "float32"})
        model, random = Model(graph.model), np.random.default_rng(0)
        first = next((key for key, x in graph.feed.items() if x.dtype.kind == "f"), None)
        if not first or name.endswith("QMoE") or rejection(model, graph.feed) or Listening(model, graph.feed).heard:
            continue
        start, step = random.normal(0, 1, (2, *graph.feed[first].shape))
        line = [Listening(model, graph.feed | {first: start + t * step}).outputs for t in np.linspace(-1, 1, 33)]
        values = np.array([next(iter(y.values())).value.ravel() for y in line], float)
        if np.isfinite(values).all():
            bends = np.abs(np.diff(values, 2, 0))
            smooth += 1
            rough += [name] * bool(((bends.max(0) > 1e-6) & (np.median(bends, 0) < 1e-12)).any())
    assert (rough, smooth > 40) == ([], True)


@pytest.mark.parametrize(
    ("after", "signature", "ranges"),
    [
        ("m = Mul(t, 203613265) s = Div(m, 17592186044416) y = Identity(s)", "(int64[4] t)", {"t": (0, 2e9)}),
        ("f = Cast<to = 1>(t) d = Div(f, 86400.) y = Cast<to = 7>(d)", "(int64[4] t)", {"t": (1.7e9, 1.8e9)}),
    ],
)
def test_the_edges_of_steps_are_sought_between_wide_integers(after, signature, ranges):
    models = pair("y = Div(t, 86400)", after, signature + " => (int64[4] y)")
    assert checked(*models, ranges=ranges).verdict.status == "failed"


def test_a_nan_that_the_original_gets_from_its_own_overflow_accuses_nobody():
    odd = np.arange(8, dtype="f4") % 2
    cast = "b = Mul(x, 30.) h = Cast<to = 10>(b) f = Cast<to = 1>(h) "
    models = pair(cast + "m = Mul(f, k) y = Tanh(m)", cast + "m = Where(c, f, 0.) y = Tanh(m)", k=odd, c=odd > 0)
    assert not checked(*models).findings


def test_a_result_that_is_left_out_does_not_become_an_operand():
    between = 'n, "", r = LayerNormalization(x, w) c = {} y, "", s = LayerNormalization(c, w)'
    models = pair(between.format('Clip(n, "", 1.)'), between.format("Min(n, 1.)"), w=np.ones(8, "f4"))
    feed = {"x": np.arange(16, dtype="f4").reshape(2, 8)}
    old, new = (Evaluation(Model(each), feed, ValuesOnly()).outputs["y"].value for each in models)
    assert np.array_equal(old, new)
