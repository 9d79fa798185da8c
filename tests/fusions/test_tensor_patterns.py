"""Patterns over several tensors, declared and fused as a user would."""

import inspect

import pytest

from fusecheck import fusions, generators
from fusecheck.generators.recipes import Recipe, core, random_recipes
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_case
from fusecheck.verification.judge.request import MANY_CASES
from fusecheck.verification.subjects.subject import Subject
from fusecheck.verification.testing import certification
from rewrite_pairs import spelt
from support import WORKER_STATE, checked, model, operators

APART = "batch length (heads width) -> batch heads length width"
TURNED = "batch length (heads width) -> batch heads width length"
JOINED = "batch heads length width -> batch length (heads width)"


def attention(api, packed, scale):
    q, k, v = api.split(packed, 3)
    scores = api.rearrange(q, APART, heads=2) @ api.rearrange(k, TURNED, heads=2) * scale
    return api.rearrange(api.call("Softmax", scores, axis=-1) @ api.rearrange(v, APART, heads=2), JOINED)


def multi_head(op, packed, scale, three):
    q, k, v = op("Split", packed, [three // 3] * 3, axis=-1, outputs=3)
    return op("com.microsoft::MultiHeadAttention", q, k, v, num_heads=2, scale=scale)


def pre_norm(api, x, skip, gamma):
    total = x + skip
    return api.call("LayerNormalization", total, gamma, epsilon=0.01), total


def skip_norm(op, x, skip, gamma):
    y, _, _, total = op("com.microsoft::SkipLayerNormalization", x, skip, gamma, epsilon=0.01, outputs=4)
    return y, total


def packed_attention():
    pattern = generators.pattern(
        "packed",
        lambda packed, scale=(0.5, 0.125): attention(generators, packed, scale),
        inputs={"packed": "batch length three"},
        sizes={"three": (24, 12)},
        fused_as="com.microsoft::MultiHeadAttention",
        beside=["Split"],
    )
    rule = fusions.rule("packed", inputs={"packed": "batch length three"}, emits=multi_head)
    return pattern, rule(lambda packed, scale: attention(fusions, packed, scale))


def two_results():
    tensors = {"x": "batch length hidden", "skip": "batch length hidden"}
    pattern = generators.pattern(
        "pre-norm",
        lambda x, skip, gamma: pre_norm(generators, x, skip, gamma),
        inputs=tensors,
        weights={"gamma": "hidden"},
        fused_as="com.microsoft::SkipLayerNormalization",
    )
    rule = fusions.rule("pre-norm", inputs=tensors | {"gamma": "hidden"}, emits=skip_norm)
    return pattern, rule(lambda x, skip, gamma: pre_norm(fusions, x, skip, gamma))


def faults(pattern, rule, recipes):
    subject = Subject("own", lambda proto: fusions.fuse(proto, rules=[rule]).model, claims=frozenset([pattern.name]))
    cases = filter(None, (recipe.case(pattern) for recipe in recipes))
    outcomes = [try_case(WORKER_STATE, Settings(subject, {}, ("cpu",)), case, budget=MANY_CASES) for case in cases]
    assert len(outcomes) > 50
    return [(outcome.traits, fault.message) for outcome in outcomes for fault in outcome.judgement.findings]


@pytest.mark.parametrize("declared", [packed_attention, two_results])
def test_every_variant_is_fused_and_no_near_miss_is_harmed(declared):
    pattern, rule = declared()
    recipes = [*(Recipe(pins, derived=True) for pins in core(pattern)), *random_recipes(pattern, 40, 0, 0)]
    assert faults(pattern, rule, recipes) == []


def test_a_rule_that_emits_its_operands_in_the_wrong_order_is_caught():
    def swapped(op, packed, scale, three):
        k, q, v = op("Split", packed, [three // 3] * 3, axis=-1, outputs=3)
        return op("com.microsoft::MultiHeadAttention", q, k, v, num_heads=2, scale=scale)

    rule = fusions.rule("packed", inputs={"packed": "batch length three"}, emits=swapped)
    pattern, wrong = packed_attention()[0], rule(lambda packed, scale: attention(fusions, packed, scale))
    assert "differs by" in faults(pattern, wrong, map(Recipe, core(pattern, False)))[0][1]


@pytest.mark.parametrize(
    ("body", "matches"),
    [
        ("t = Transpose<perm = [0, 2, 1]>(x) y = Softmax<axis = 2>(t)", True),
        ("u = Transpose<perm = [2, 0, 1]>(x) t = Transpose<perm = [1, 0, 2]>(u) y = Softmax(t)", True),
        ("t = Transpose<perm = [1, 0, 2]>(x) y = Softmax(t)", False),
        ("t = Transpose<perm = [0, 2, 1]>(x) y = Softmax<axis = 1>(t)", False),
    ],
)
def test_layouts_and_attributes_count_where_sizes_coincide(body, matches):
    @fusions.rule("turned", inputs={"x": "a b c"}, emits=fusions.contrib("Turned"))
    def turned(x):
        return fusions.call("Softmax", fusions.rearrange(x, "a b c -> a c b"), axis=-1)

    result = fusions.fuse(model(body, "(float[4, 4, 4] x) => (float[4, 4, 4] y)"), rules=[turned]).model
    assert (operators(result) == ["Turned"]) == matches


HERE = inspect.currentframe().f_lineno
MISTAKES = [
    (lambda x, w: w @ x, "cannot be multiplied"),
    (lambda x, w: x + w, "cannot broadcast"),
    (lambda x, w: generators.call("MatMull", x, w), "no operator MatMull"),
    (lambda x, w: generators.call("Softmax", x @ w, axes=1), "Softmax does not take"),
    (lambda x, w: generators.rearrange(x @ w, "a b (c d) -> a b c d"), "size of c"),
    (lambda x, w: generators.split(x @ w, 5)[0], "parts"),
]


@pytest.mark.parametrize("index", range(len(MISTAKES)))
def test_a_mistake_is_an_error_at_its_line(index):
    formula, words = MISTAKES[index]
    with pytest.raises(ValueError, match=f"test_tensor_patterns.py, line {HERE + 2 + index}: .*{words}"):
        generators.pattern("mine", formula, inputs={"x": "a b h"}, weights={"w": "h f"}, fused_as="Mine")


HARD_SWISH = generators.pattern(
    "hard-swish", lambda x: x * generators.call("Clip", x + 3, 0.0, 6) / 6, fused_as="HardSwish", opset=14
)


@fusions.rule("hard-swish", emits=fusions.standard("HardSwish", since=14))
def hard_swish(x):
    return x * fusions.call("Clip", x + 3, 0.0, 6) / 6


def with_hard_swish(model):
    return fusions.fuse(model, rules=[hard_swish]).model


test_a_formula_with_integers_and_scalar_operands = certification(with_hard_swish, [HARD_SWISH], runtimes=["cpu"])


def test_a_parameter_may_be_an_operand():
    capped = fusions.rule("capped", emits=lambda op, x, top: op("Min", op("Relu", x), top))(
        lambda x, top: fusions.call("Clip", x, 0, top)
    )
    before = spelt("y = Clip(x, 0., 2.5)")
    after = fusions.fuse(before, rules=[capped]).model
    assert (operators(after), checked(before, after).verdict.passed) == (["Relu", "Min"], True)


def test_mistakes_outside_the_formula():
    with pytest.raises(ValueError, match="MatMul does not take"):
        generators.pattern("mine", lambda x, w: generators.call("MatMul", x, x * w, w), fused_as="Mine")
    with pytest.raises(ValueError, match="v is no parameter"):
        generators.pattern("mine", lambda x, w: x @ w, inputs={"x": "a h"}, weights={"v": "h f"}, fused_as="Mine")
    with pytest.raises(ValueError, match="needs inputs="):
        fusions.rule("mine")(lambda x, w: fusions.tanh(x @ w))
    with pytest.raises(ValueError, match="'heads', which is no parameter"):
        fusions.rule("mine", inputs={"x": "a b"}, emits=lambda op, x, heads: x)(lambda x: fusions.tanh(x))


def test_a_pattern_of_ones_own_may_have_a_familys_name():
    own = generators.pattern("gemm", lambda x: x * generators.tanh(x), fused_as="Mine")
    settings = Settings.of(Subject("idle", lambda proto: proto), {"gemm": own}, None)
    outcome = try_case(WORKER_STATE, settings, Recipe().case(own))
    assert [fault.kind for fault in outcome.judgement.findings] == ["missed"]
