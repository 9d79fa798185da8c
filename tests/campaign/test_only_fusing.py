"""A site counts as fused only if the subject did away with its nodes."""

import copy

import pytest

from fusecheck import fusions, generators
from fusecheck.generators import call
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe, single_traits
from fusecheck.verification.campaign.expected_fusion import missed
from fusecheck.verification.model.model import Model

CUBE = {"x": "a b c"}
FUSIONS = {
    "transposes": lambda api, x: api.call(
        "Transpose", api.call("Softmax", api.call("Transpose", x, perm=[0, 2, 1]), axis=-1), perm=[0, 2, 1]
    ),
    "signs": lambda api, x: api.call("Sign", api.call("Softsign", x)),
}


def softmax(**options):
    return generators.pattern(
        "own", lambda x: FUSIONS["transposes"](generators, x), fused_as="Softmax", inputs=CUBE, **options
    )


def sign():
    return generators.pattern("own", lambda x: FUSIONS["signs"](generators, x), fused_as="Sign", inputs=CUBE)


def transposed_weight():
    tensors = {"inputs": {"x": "a h"}, "weights": {"w": "f h"}}
    return generators.pattern("own", lambda x, w: x @ call("Transpose", w), fused_as="MatMul", **tensors)


def variants(pattern):
    cases = [*filter(None, (Recipe(pins, derived=True).case(pattern) for pins in single_traits(pattern)))]
    assert len(cases) > 15
    return cases


def renamed(proto):
    result = copy.deepcopy(proto)
    for number, node in enumerate(result.graph.node):
        node.name = f"renamed_{number}"
    return Model(result)


@pytest.mark.parametrize(
    "declared",
    [
        softmax,
        lambda: softmax(beside=["Transpose"]),
        lambda: generators.pattern("own", lambda x: call("Relu", call("Relu", x)), fused_as="Relu"),
        lambda: generators.pattern("own", lambda x, w: x * w * w, fused_as="Mul"),
        transposed_weight,
        lambda: generators.pattern("own", lambda x: call("Transpose", call("Transpose", x)), fused_as="Transpose"),
    ],
)
def test_renaming_fuses_nothing(declared):
    assert [case.traits for case in variants(declared()) if not missed(case, renamed(case.model))] == []


@pytest.mark.parametrize(
    ("declared", "name", "emits"),
    [
        (softmax, "transposes", lambda op, x: op("Softmax", x, axis=1)),
        (sign, "signs", lambda op, x: op("Sign", x)),
    ],
)
def test_a_fusion_into_an_operator_that_was_there_counts(declared, name, emits):
    rule = fusions.rule("own", inputs=CUBE, emits=emits)(lambda x: FUSIONS[name](fusions, x))
    results = [(case, Model(fusions.fuse(case.model, "cpu", rules=[rule]).model)) for case in variants(declared())]
    assert [(case.traits, miss.message) for case, after in results if (miss := missed(case, after))] == []


def test_a_site_that_is_its_operator_already_leaves_nothing_to_miss():
    for name in "gelu", "attention", "rotary":
        standard = Recipe({"form": "standard"}).case(PATTERNS[name])
        assert missed(standard, renamed(standard.model)) is None
    case = Recipe().case(transposed_weight())
    after = copy.deepcopy(case.model)
    [transpose] = [node for node in after.graph.node if node.op_type == "Transpose"]
    transpose.op_type = "Identity"  # as if the weight had been transposed beforehand
    assert missed(case, Model(after)) is None


def test_each_site_must_be_fused():
    case = Recipe({"sites": "side-by-side"}).case(softmax())
    after = copy.deepcopy(case.model)
    for node in [node for node in after.graph.node if node.op_type == "Transpose"][:2]:
        node.op_type = "Identity"
    assert "Transpose" in missed(case, Model(after)).message


def test_what_computes_a_constant_for_a_remaining_node_is_not_left_of_the_site():
    pins = {"widths": "single", "weights": "inputs", "constants": "constant-of-shape"}
    case = Recipe(pins).case(PATTERNS["packed-qkv"])
    after = fusions.fuse(case.model).model
    assert "ConstantOfShape" in Model(after).operators
    assert missed(case, Model(after)) is None
    after.graph.node.add().CopyFrom(next(node for node in after.graph.node if node.op_type == "ConstantOfShape"))
    after.graph.node[-1].output[0] = after.graph.node[-1].name = "spare"
    assert "Nothing reads" in missed(case, Model(after)).message
