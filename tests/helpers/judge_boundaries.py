"""Claims that hold the judge on both sides of each limit: what is just inside passes, and what is just beyond fails."""

import inspect
from unittest.mock import patch

import numpy as np

from fusecheck.verification.judge.judge import judge
from fusecheck.verification.judge.pair import Pair, Terms
from fusecheck.verification.judge.request import ONE_CASE, Request, Rewrite
from fusecheck.verification.judge.run import refine
from fusecheck.verification.judge.run.compare.equivalence import Equivalence, compare
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.runtime import Execution, Placement
from rewrite_pairs import RIGHT, WRONG, spelt
from support import GELU, checked, kinds, made_up, model

ULP = 2.0**-23
ROW = "(float[16] x) => (float[16] y)"
ONES = {"x": np.ones(16, np.float32)}


def weighted(body, **weights):
    stored = (f"float[{np.size(w)}] {name} = {{{', '.join(map(str, np.ravel(w)))}}}" for name, w in weights.items())
    return model(body, f"{ROW} <{', '.join(stored)}>")


def moved(numbers, ulps):
    return (np.float32(numbers).view(np.int32) + ulps).view(np.float32)


def differ(before, after):
    """As one region, on ordinary inputs alone."""
    return bool(compare(Pair(Model(before), Model(after), made_up(before))).finding)


def validity_interface_and_equivalence_are_checked():
    negated, spare = model("y = Neg(x)"), "(float[2, 8] x) => (float[2, 8] y, float[2, 8] z)"
    results = model("y = Neg<unheard_of = 1>(x)"), model("y = Neg(x) z = Neg(x)", spare), model("y = Abs(x)")
    return [kinds(negated, result) for result in results] == [["invalid"], ["interface"], ["wrong"]]


def every_feed_counts():
    feeds = [ONES, {"x": -ONES["x"]}]
    return kinds(model("y = Abs(x)", ROW), model("y = Relu(x)", ROW), feeds=feeds) == ["wrong"]


def a_typed_constant_has_five_digits():
    gelu = model("y = com.microsoft.Gelu(x)")
    return [kinds(model(GELU.replace("1.4142135", root)), gelu) for root in ("1.4142", "1.4143")] == [[], ["wrong"]]


def a_folded_tensor_is_off_by_a_few_ulps():
    w = np.linspace(1.1, 1.9, 16)
    before = weighted("s = Add(x, x) y = Mul(s, w)", w=w)
    found = [kinds(before, weighted("y = Mul(x, v)", v=moved(2 * w, ulps))) for ulps in (2, 9)]
    return found == [[], ["wrong"]]


def a_folded_scalar_is_only_rounded():
    before = weighted("s = Mul(x, a) y = Div(s, b)", a=5, b=3)
    return [kinds(before, weighted("y = Mul(x, c)", c=moved(5 / 3, ulps))) for ulps in (0, 3)] == [[], ["wrong"]]


def kept_and_exact_constants_forgive_nothing():
    def shifted(factor):
        before = weighted("y = Mul(x, a)", a=factor)
        return kinds(before, weighted("s = Mul(x, a) y = Add(s, b)", a=factor, b=2.0**-27), feeds=[ONES])

    doubled = weighted("s = Mul(x, a) y = Add(s, b)", a=2, b=2.0**-27)
    return shifted(1.1) == kinds(model("y = Add(x, x)", ROW), doubled, feeds=[ONES]) == ["wrong"]


def float64_noise_is_tiny():
    after = weighted("s = Add(x, b) y = Div(s, x)", b=2.0**-37)
    return kinds(model("y = Div(x, x)", ROW), after, feeds=[ONES]) == ["wrong"]


def a_cast_is_forgiven_only_if_it_returns_a_widened_value_and_was_taken_in():
    half = "(float16[64] x) => (float16[64] y)"
    twice = "w = Cast<to = 1>(x) t = Tanh(w) n = Cast<to = 10>(t) v = Cast<to = 1>(n) e = Exp(v) y = Cast<to = 10>(e)"
    once = "w = Cast<to = 1>(x) t = Tanh(w) e = Exp(t) y = Cast<to = 10>(e)"
    lossy = model("n = Cast<to = 10>(x) y = Cast<to = 1>(n)")
    return differ(model(twice, half), model(once, half)) and differ(lossy, model("v = Cast<to = 1>(x) y = Identity(v)"))


def a_moved_cast_rounds_no_more_than_the_original():
    signature = "(float16[64] x) => (float[64] y) <float k = {100}>"
    before = model("w = Cast<to = 1>(x) t = Tanh(w) y = Add(t, k)", signature)
    after = model("w = Cast<to = 1>(x) t = Tanh(w) n = Cast<to = 10>(t) v = Cast<to = 1>(n) y = Add(v, k)", signature)
    return differ(before, after)


def rounding_does_not_explain_a_gross_difference():
    big = np.linspace(1e15, 2e15, 16)
    cancelled = "s = Add(x, b) n = Neg(b) d = Add(s, n)"
    before, after = (weighted(f"{cancelled} y = {last}(d)", b=big) for last in ("Identity", "Neg"))
    return "far apart" in compare(Pair(Model(before), Model(after), [ONES])).unjudged


def a_gross_gap_is_a_witness_although_later_nodes_cancel_most_of_it():
    """It must be found without comparing the two as a whole, which says nothing in a deep model."""
    before = spelt("u = Tanh(x) t = Exp(u) y = Identity(t)")
    after = spelt("u = Tanh(x) c = Greater(x, 1000.) w = Where(c, 14., u) t = Exp(w) y = Min(t, 5.)")
    with patch.object(refine, "_as_one_region", lambda _: Equivalence(unjudged="it is too deep")):
        return kinds(before, after) == ["wrong"]


def a_region_may_not_lose_more_than_half():
    def is_lost(step):
        after = spelt(f"q = QuantizeLinear(x, {step}) y = DequantizeLinear(q, {step})")
        feeds = [{"x": np.linspace(0, 1, 16, dtype="f4").reshape(2, 8)}]
        return bool(compare(Pair(Model(spelt("y = Identity(x)")), Model(after), feeds, Terms(max_loss=0.1))).finding)

    return [is_lost(0.7), is_lost(1.5)] == [False, True]


def status(name):
    signature, *bodies = (RIGHT | WRONG)[name]
    return checked(*(spelt(body, signature) for body in bodies)).verdict.status


def probes_count_and_their_faults_reach_the_output():
    return status("a tie behind a shift") == status("a small fault before a squashing layer") == "failed"


def a_result_cannot_widen_its_bound_in_float64():
    cancelling = spelt("t = Sin(x) k = Sub(1234568.1, 1234567.) y = Mul(t, k)")
    return kinds(spelt("y = Sin(x)"), cancelling) == ["wrong"] and status("a large offset that cancels") == "failed"


def an_overflow_in_the_results_own_types_is_a_difference():
    return status("a scale after the product") == "failed"


def a_nan_on_one_side_is_a_difference():
    return status("a square of a root") == status("zero over zero") == "failed"


def a_node_on_another_layout_is_another_node():
    return status("a transposed square") == "failed"


def a_difference_needs_a_witness():
    return status("a shift that Softmax ignores") == status("a tiny scale across a Relu") == "passed"


def a_wider_bound_does_not_excuse_one_difference():
    before = spelt("s = Mul(x, 1.5) a = Add(s, 1000.1) y = Add(a, 0.3)")
    after = spelt("s = Mul(x, 1.500002) y = Add(s, 1000.4)")
    return (
        checked(before, after, feeds=[{"x": np.linspace(1, 2, 16, dtype="f4").reshape(2, 8)}]).verdict.status
        == "failed"
    )


def a_loss_is_as_large_as_its_type_makes_it():
    def scaled(factor):
        after = spelt(f"n = Cast<to = 10>(x) s = Mul(n, {factor}h) y = Cast<to = 1>(s)")
        return checked(spelt("y = Mul(x, 1.3)"), after, max_loss=0.1).verdict.status

    return [scaled(1.3), scaled(1.303)] == ["passed", "failed"]


class Scripted:
    """Not a runtime: it answers with the numbers that it is given, to find where the device's check draws its lines."""

    name = device = version = "scripted"
    modes, shares_sessions, known_faults, fallback_faults = ("first", "second"), False, (), ()

    def __init__(self, original, result, on_device=True):
        self.original, self.result, self.on_device = original, result, on_device

    def run(self, jobs):
        outputs = self.original, self.result if jobs[0].mode == "second" else self.original
        outputs = outputs[-len(jobs) :]
        placement = [Placement(self.on_device, "", "Mul")]
        return [Execution(outputs=[{"y": np.float64(y) + np.zeros(16)}], placement=placement) for y in outputs]

    def isolated(self):
        return self

    def arbiter(self):
        return None

    def rejects(self, model):
        return ""

    def ignored_inputs(self, job, execution):
        return set()


def measured(original, result, before="y = Div(x, x)", after="y = Div(x, x)", feed=ONES, **options):
    """The truth is 1, and the bound one ulp."""
    rewrite = Rewrite(*(Model(weighted(body, big=2.0**24 + 2 * np.arange(16))) for body in (before, after)))
    request = Request([Scripted(original, result, **options)], inputs=[("given", feed)], budget=ONE_CASE)
    [judgement] = judge([rewrite], request)
    return "fault" if judgement.findings else "not run" if judgement.measurements["scripted"].not_run else "passed"


def a_device_is_allowed_four_bounds_and_twice_the_error_of_the_original():
    ulps = (0, 3.9), (0, 4.1), (3, 9.9), (3, 10.1)
    return [measured(1 + own * ULP, 1 + error * ULP) for own, error in ulps] == ["passed", "fault"] * 2


def a_result_cannot_widen_its_bound_on_the_device():
    return measured(1, 1 + 5 * ULP, after="a = Div(x, x) b = Div(a, x) c = Div(b, x) y = Div(c, x)") == "fault"


def nan_from_a_device_is_a_fault():
    return measured(1, np.nan) == "fault"


def a_vast_bound_masks_only_what_it_explains():
    cancelling = "s = Add(x, big) y = Sub(s, big)"
    return [measured(1, result, cancelling, cancelling) for result in (2, 1e6)] == ["not run", "fault"]


def a_run_counts_unless_nearly_all_is_masked():
    originals = [np.where(np.arange(16) < off, 2, 1) for off in (14, 15)]
    return [measured(original, 1) for original in originals] == ["passed", "not run"]


def a_fallback_to_the_cpu_is_not_a_run():
    return measured(1, 1, on_device=False) == "not run"


CLAIMS = [
    function
    for function in globals().copy().values()
    if inspect.isfunction(function) and function.__module__ == __name__ and not function.__code__.co_argcount
]
