"""The generators, held against formulas that are written out here once more."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import find, given, settings
from scipy.special import erf, expit, softmax

from fusecheck.generators import cases, near_miss_kinds, near_misses, variants
from fusecheck.generators.generic_near_misses import GENERIC_NEAR_MISSES
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe, core, near_miss_pins, random_recipes, single_traits, spellings
from fusecheck.verification.judge.prepare.validity import checked
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation
from fusecheck.verification.reference.modes import ErrorBounded
from support import operators


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def affine(y, weights, shape):
    gamma, beta = weights
    return y * gamma.reshape(shape) + beta.reshape(shape)


def geglu(x, bias):
    left, right = np.split(x + bias, 2, axis=-1)
    return left * gelu(right)


def group_norm(traits, x, *weights):
    last = traits.get("form") == "moments"
    x = np.moveaxis(x, -1, 1) if last else x
    y = standardized(x.reshape(len(x), 2, -1), 2, 1e-5).reshape(x.shape)
    y = affine(y, [np.repeat(w.ravel(), 4 // w.size) for w in weights], (4, 1, 1))
    y = y * expit(y) if "swish" in traits else y
    return np.moveaxis(y, 1, -1) if last else y


def attention(traits, x, *biases, matrices):
    q, k, v = ((x @ w + bias).reshape(2, 3, 2, 8) for w, bias in zip(matrices, biases, strict=True))
    weights = softmax(np.einsum("bshd,blhd->bhsl", q, k) / np.sqrt(8), -1)
    return np.einsum("bhsl,blhd->bshd", weights, v).reshape(x.shape)


def rotary(traits, x, positions):
    """As a product of complex numbers."""
    neighbours = traits.get("form") in ("every-other", "pairs")
    a, b = (x[..., ::2], x[..., 1::2]) if neighbours else np.split(x, 2, -1)
    frequencies = (100.0 ** -(np.arange(4) / 4)).astype(np.float32)
    turned = (a + 1j * b) * np.exp(1j * positions[:, None, :, None] * frequencies)
    return (np.stack if neighbours else np.concatenate)([turned.real, turned.imag], -1).reshape(x.shape)


def projections(traits, x, *given, matrices):
    biases = {"none": [0, 0, 0], "some": [0, *given, 0]}.get(traits.get("biases"), given)
    return np.concatenate([x / (1 + abs(x)) @ w + bias for w, bias in zip(matrices, biases, strict=True)], -1)


FORMULAS = {
    "packed-qkv": projections,
    "gelu": lambda _, x: gelu(x),
    "fast-gelu": lambda _, x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "bias-split-gelu": lambda _, x, bias: geglu(x, bias),
    "group-norm": group_norm,
    "cleanup": lambda traits, x: -abs(x).reshape((-1, 2, 1) if traits.get("form") == "allowzero" else x.shape),
    "quick-gelu": lambda traits, x: x * expit(x * (1 if "form" in traits else 1.702)),
    "bias-gelu": lambda _, x, bias: gelu(x + bias),
    "layer-norm": lambda _, x, *weights: affine(standardized(x, -1, 1e-5), weights, -1),
    "rms-norm": lambda _, x, gamma: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gamma,
    "skip-layer-norm": lambda _, x, skip, *weights: affine(standardized(x + skip, -1, 1e-5), weights, -1),
    "skip-rms-norm": lambda traits, x, skip, gamma: FORMULAS["rms-norm"](traits, x + skip, gamma),
    "attention": attention,
    "rotary": rotary,
}
# These choices change how a site is written, and not what it computes.
RESPELLINGS = (
    *("order", "scaling", "power", "division", "axes", "digits", "constants", "constant-shape", "integers"),
    *("moments", "cut", "split-sizes", "slice-end", "times-one", "reshape-back", "reshape-into", "weight-rank"),
    *("reshape-target", "transposes", "weights-applied", "opset", "node-order", "value-info", "names", "node-names"),
)
every_pattern = pytest.mark.parametrize("name", PATTERNS)


def results(case):
    evaluations = (Evaluation(Model(case.model), feed, ErrorBounded(case.irrationals)) for feed in case.feeds)
    return [next(iter(evaluation.outputs.values())).value for evaluation in evaluations]


@every_pattern
def test_every_case_is_a_valid_model_that_can_be_evaluated(name):
    pattern = PATTERNS[name]
    for recipe in [*map(Recipe, core(pattern)), *random_recipes(pattern, 60, 1, 1)]:
        if case := recipe.case(pattern):
            assert checked(Model(case.model)) == "", case
            assert len(results(case)) == len(case.feeds)


@pytest.mark.parametrize("near_miss", ["constant-rank", "constant-vector"])
def test_a_single_groups_scale_is_not_taken_for_a_scalar(near_miss):
    """InstanceNormalization does not broadcast it, so that any other shape makes the model invalid."""
    pins = {"near-miss": near_miss, "form": "instance-norm", "groups": "1-of-3", "swish": "no"}
    assert Recipe(pins).case(PATTERNS["group-norm"]) is None


@every_pattern
def test_every_spelling_equals_the_formula(name):
    pattern, compared = PATTERNS[name], 0
    respelt = [pins for pins in single_traits(pattern) if pins.keys() <= {*RESPELLINGS, *pattern.spellings}]
    for pins in (one | other for one in spellings(pattern) for other in respelt):
        case = Recipe(pins | {"weights": "inputs"}, derived=True).case(pattern)
        arguments = [array.astype(np.float64) for array in case.feeds[0].values()]
        stored = [onnx.numpy_helper.to_array(tensor) for tensor in case.model.graph.initializer]
        projects = name in ("attention", "packed-qkv")
        matrices = {"matrices": [array for array in stored if array.ndim == 2]} if projects else {}
        expected = FORMULAS[name](case.traits, *arguments, **matrices)
        np.testing.assert_allclose(results(case)[0], expected, 1e-6, 1e-6, err_msg=repr(case))
        compared += 1
    assert compared > 30


@every_pattern
def test_every_numerical_near_miss_differs_from_the_variant_it_is_made_of(name):
    pattern = PATTERNS[name]
    for kind in (
        kind for kind in near_miss_kinds(name) if kind in GENERIC_NEAR_MISSES and GENERIC_NEAR_MISSES[kind].numerical
    ):
        differing = []
        for pins in near_miss_pins(pattern, kind):
            miss = Recipe(pins).case(pattern)
            twin = Recipe(miss.traits | {"near-miss": ""}).case(pattern)
            feeds = [twin.feeds[0] | feed for feed in miss.feeds]
            expected = results(replace(twin, feeds=feeds))
            differing.append(not all(map(np.array_equal, results(miss), expected)))
        assert all(differing), (kind, differing)


@every_pattern
def test_every_run_holds_every_near_miss(name):
    for thorough in False, True:
        assert {pins.get("near-miss") for pins in core(PATTERNS[name], thorough)} == {None, *near_miss_kinds(name)}


@every_pattern
def test_the_strategies_give_valid_models(name):
    @settings(max_examples=25)
    @given(cases(name))
    def valid(case):
        assert case.pattern == name
        assert checked(Model(case.model)) == ""

    valid()


def test_a_variant_shrinks_to_the_plainest_that_fails():
    case = find(variants("gelu"), lambda case: "Loop" in operators(case.model))
    assert case.traits == {"scope": "loop"}
    assert onnx.printer.to_text(case.model) in repr(case)


def test_a_near_miss_can_be_asked_for_by_kind():
    case = find(near_misses("group-norm", "conv-before-swish"), lambda _: True)
    assert operators(case.model)[-3:] == ["Conv", "Sigmoid", "Mul"]
    with pytest.raises(ValueError, match="no near miss 'typo'"):
        near_misses("gelu", "typo")


@pytest.mark.parametrize(
    ("pins", "words"),
    [({"scoep": "if"}, "no choice 'scoep'"), ({"scope": "lop"}, "no option 'lop'"), ({"near-miss": "of"}, "no option")],
)
def test_a_misspelt_pin_is_an_error(pins, words):
    with pytest.raises(ValueError, match=words):
        Recipe(pins).case(PATTERNS["gelu"])
