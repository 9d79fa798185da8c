"""The reference against ONNX Runtime's CPU kernels, which share no code with it."""

import numpy as np
import onnx
import pytest

from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import random_recipes
from fusecheck.verification.judge.run.compare.tolerance import BOUNDS
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation
from fusecheck.verification.reference.modes import ErrorBounded
from fusecheck.verification.reference.nn.fused import normalized
from fusecheck.verification.runtimes.runtime import Job
from support import ROOT, made_up, model, runtime


def worst_ratio(proto, feeds, irrationals=()):
    [run] = runtime("cpu").run([Job(Model(proto), feeds)])
    assert run.reason == ""
    ratios = [0.0]
    for feed, outputs in zip(feeds, run.outputs, strict=True):
        for name, truth in Evaluation(Model(proto), feed, ErrorBounded(irrationals)).outputs.items():
            assert outputs[name].shape == truth.shape
            differing = (outputs[name] != truth.value) & ~(np.isnan(outputs[name]) & np.isnan(truth.value))
            gap = np.abs(outputs[name][differing] - truth.value[differing].astype(np.float64))
            ratios += list(gap / truth.error[differing])
    return np.max(ratios)  # NaN on one side makes it NaN, which is below no limit


@pytest.mark.parametrize("name", PATTERNS)
def test_generated_graphs_stay_within_their_bounds(name):
    cases = (recipe.case(PATTERNS[name]) for recipe in random_recipes(PATTERNS[name], 40, 2, 2))
    variants = [case for case in cases if case and case.dtype == "float32" and not case.near_miss]
    assert max(worst_ratio(case.model, case.feeds, case.irrationals) for case in variants) < BOUNDS


def test_a_real_export_stays_within_its_bound_and_the_bound_is_tight():
    export = onnx.load(ROOT / "examples" / "unet_block.onnx")
    assert 0.003 < worst_ratio(export, made_up(export)) < BOUNDS


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "y = LogSoftmax(x)",
        "t = Transpose(x) s = MatMul(t, x) y = Gemm<alpha = 0.5, transB = 1>(x, s)",
        "y = LeakyRelu<alpha = 0.2>(x)",
        "y = HardSwish(x)",
        "y = Softplus(x)",
        "y = Elu(x)",
        "m = ReduceMax<axes = [1]>(x) y = Sub(x, m)",
        "n = Neg(x) c = Less(x, n) y = Where(c, n, x)",
        "k = Constant<value = int64 {1}>() y = CumSum(x, k)",
        "y = Trilu<upper = 0>(x)",
        "q = Constant<value = int8[2, 1] {-3, 9}>() s = Constant<value = float[2] {0.1, 7}>()"
        "z = Constant<value = int8[2] {1, -2}>() w = DequantizeLinear<axis = 0>(q, s, z) y = Mul(x, w)",
        "y = com.microsoft.FastGelu(x)",
        "y = com.microsoft.QuickGelu(x)",
    ],
)
def test_single_operators(body):
    proto = model(body)
    assert worst_ratio(proto, made_up(proto)) < BOUNDS


def test_errors_that_lean_one_way_reach_every_element_of_a_norm():
    """As after an earlier norm, whose mean is off for all elements but one with a tiny scale."""
    values, error = np.random.default_rng(0).normal(0, 1, 96), np.r_[0, np.full(95, 1e-4)]
    given, epsilon = (ErrorBounded().given(np.asarray(array, "f4")) for array in (values, 1e-5))
    truth = normalized(given.like(values, error**2), [0], epsilon)[0]
    assert (np.abs(normalized(given.like(values + error), [0], epsilon)[0].value - truth.value) <= truth.error).all()
