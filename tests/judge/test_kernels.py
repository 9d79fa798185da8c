"""The reference's definition of each operator that optimizers emit, against real kernels."""

import numpy as np
import onnx
import pytest

from fusecheck.verification.judge.pair import Pair
from fusecheck.verification.judge.run.compare import device
from fusecheck.verification.judge.run.compare.equivalence import compare
from fusecheck.verification.model.model import Model
from kernel_forms import FORMS, IN, OUT, RANDOM, WEIGHT, f, node, u8
from support import kinds, model, runtime, verdict

GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1"
ONLY_ON_DIRECTML = {"multi-head, packed", "multi-head, packed keys"}
WRONG_ON_DIRECTML = {
    "attention, bias and mask": "scales the attention bias",
    "multi-head, bias and mask": "scales the attention bias",
    "multi-head, causal": "ignores unidirectional",
    "grouped, past": "does not read its past",
    "grouped, window": "ignores",
    "grouped, softcap": "ignores",
    "grouped, interleaved": "ignores",
    "skip norm, shared skip": "does not broadcast",
    "skip rms norm, shared skip": "does not broadcast",
    "skip rms norm, bias": "adds its bias after",
    "4 bits, float zero points": "misreads",
}


def measured(name, single, feed):
    pair = Pair(single, single, [feed])
    meaning = compare(pair)
    meaning.by_itself = True
    assert not meaning.unjudged
    return device.measure(runtime(name), [(pair, meaning)])[0]


def assert_agrees(found):
    assert (found.finding, found.not_run, found.masked) == (None, "", 0)


@pytest.mark.parametrize("form", sorted(FORMS.keys() - ONLY_ON_DIRECTML))
def test_on_the_cpu(form):
    assert_agrees(measured("cpu", *FORMS[form]))


@pytest.mark.parametrize(
    "form",
    ["attention, mask", "multi-head, past", "grouped", "rotary", "embedding", "4 bits", *sorted(ONLY_ON_DIRECTML)],
)
def test_on_directml(form, directml):
    assert_agrees(measured(directml, *FORMS[form]))


@pytest.mark.parametrize(("form", "cause"), WRONG_ON_DIRECTML.items())
def test_a_form_that_directml_gets_wrong_is_known_and_not_run(form, cause, directml):
    found = measured(directml, *FORMS[form])
    assert found.finding.known and cause in found.finding.message
    assert found.not_run or found.masked > 0.3


def full(*shape):
    return RANDOM.normal(0, 40, shape).clip(-127, 127).astype("i1")


@pytest.mark.parametrize(
    "form",
    [
        node("MatMulInteger", u8(16, 64), full(64, 32), IN[1]),
        node(".DynamicQuantizeMatMul", f(16, 64), full(64, 32), WEIGHT[0], stored=[1]),
        node("QLinearConv", u8(1, 3, 9, 9), *IN, full(8, 3, 3, 3), *WEIGHT, *OUT, pads=[1] * 4, stored=range(1, 8)),
        node(
            "QLinearConv",
            u8(1, 16, 9, 9),
            *IN,
            full(16, 8, 3, 3),
            *WEIGHT,
            np.float32(1),
            OUT[1],
            group=2,
            stored=range(1, 8),
        ),
    ],
)
def test_products_that_saturate_on_some_processors_are_known_there(form):
    found = measured("cpu", *form)
    assert (not found.finding or found.finding.known) and not found.not_run


@pytest.mark.parametrize(
    ("signature", "fused", "spelt"),
    [
        (
            "(float[2, 8] x, float[8, 4] w, float[4] b) => (float[2, 4] y)",
            "y = com.microsoft.GemmFastGelu(x, w, b)",
            "t = MatMul(x, w) y = com.microsoft.FastGelu(t, b)",
        ),
        (
            "(float[1, 5, 6, 3] x, float[4, 2, 3, 3] w, float[4] b) => (float[1, 4, 4, 4] y)",
            "y = com.microsoft.NhwcConv(x, w, b)",
            "i = Transpose<perm = [0, 3, 1, 2]>(x) k = Transpose<perm = [0, 3, 1, 2]>(w) c = Conv(i, k, b) "
            "y = Transpose<perm = [0, 2, 3, 1]>(c)",
        ),
        (
            "(float[2, 3, 3, 8] x, float[2, 1, 1, 8] s, float[8] g, float[8] b) => (float[2, 3, 3, 8] y)",
            "y = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(x, g, b, s, b)",
            "t = Add(x, s) u = Add(t, b) y = com.microsoft.GroupNorm<groups = 2, activation = 1>(u, g, b)",
        ),
        (
            "(float[1, 2, 8] x, float[8] g) => (float[1, 2, 8] y) <int32[1] n = {1}, int32 t = {2}>",
            f'y, k, v = {GROUPED}, qk_norm_epsilon = 0.5>(x, x, x, "", "", n, t, "", "", "", "", "", "", "", g, g)',
            f'q = SimplifiedLayerNormalization<epsilon = 0.5>(x, g) y, k, v = {GROUPED}>(q, q, x, "", "", n, t)',
        ),
    ],
    ids=["GemmFastGelu", "NhwcConv", "SkipGroupNorm", "GroupQueryAttention with norms"],
)
def test_an_operator_that_has_kernels_only_for_other_devices_equals_its_parts(signature, fused, spelt):
    judgement = verdict(model(spelt, signature), model(fused, signature))
    assert (judgement.findings, judgement.unjudged) == ([], "")


RECURRENT_OPTIONS = [
    {},
    {"clip": 0.3},
    {"direction": "reverse"},
    {"direction": "bidirectional"},
    {"activations": ["HardSigmoid", "Softsign", "Relu"], "activation_alpha": [0.3], "activation_beta": [0.4]},
    {"input_forget": 1},
    {"linear_before_reset": 1},
]


@pytest.mark.parametrize("optional", [0, 5])
@pytest.mark.parametrize(("operator", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_each_attribute_and_input_of_the_recurrent_operators(operator, gates, functions, optional):
    known = onnx.defs.get_schema(operator).attributes.keys()
    assert known - {name for options in RECURRENT_OPTIONS for name in options} == {"hidden_size", "layout"}
    for options in (dict(options) for options in RECURRENT_OPTIONS if options.keys() <= known):
        if "activations" in options:
            options["activations"] = options["activations"][:functions]
        sides = 2 if options.get("direction") == "bidirectional" else 1
        rest = [f(sides, 8 * gates), np.int32([5, 2]), f(sides, 2, 4), f(sides, 2, 4), f(sides, 12)]
        operands = (
            f(5, 2, 3),
            f(sides, 4 * gates, 3),
            f(sides, 4 * gates, 4),
            *rest[: min(optional, 5 if gates == 4 else 3)],
        )
        single, feed = node(operator, *operands, outputs=3 if gates == 4 else 2, hidden_size=4, version=17, **options)
        found = measured("cpu", single, feed)
        assert (found.finding, found.not_run) == (None, ""), options


@pytest.mark.parametrize(
    "form",
    [
        node("Hardmax", f(2, 3, 4), axis=1, version=11),
        node("Hardmax", f(2, 3, 4), axis=1, version=13),
        node("LRN", f(2, 6, 3, 3), size=3, alpha=0.5, beta=0.6, bias=2.0),
        node("Clip", np.float32([-np.inf, 1, np.inf])),
        node("BatchNormalization", f(2, 3, 2), f(3, 2), f(3, 2), f(3, 2), abs(f(3, 2)), spatial=0, version=8),
        node(".FusedGemm", f(3, 4), f(4, 5), activation="Selu", activation_alpha=1.2, activation_gamma=2.0),
    ],
    ids=["Hardmax-11", "Hardmax-13", "LRN", "Clip", "BatchNormalization", "FusedGemm"],
)
def test_older_opsets_and_rare_attributes(form):
    assert_agrees(measured("cpu", *form))


def test_an_attribute_that_a_definition_does_not_read_stops_it():
    plain, unread = (model(f"y = com.microsoft.Gelu{attribute}(x)") for attribute in ("", "<sharpness = 2>"))
    assert "does not know" in compare(Pair(Model(plain), Model(unread), [{"x": f(2, 8)}])).unjudged


def test_the_kernel_stands_in_where_onnx_reference_gives_an_old_opset_a_new_meaning():
    def aligned(opset):
        stored = "<float[1, 4] boxes = {0.5, 0.5, 4, 3}, int64[1] images = {0}>"
        return model(
            "y = RoiAlign(x, boxes, images)", f"(float[1, 1, 6, 6] x) => (float[1, 1, 1, 1] y) {stored}", opset
        )

    assert kinds(aligned(10), aligned(16), "cpu") == ["wrong"]


@pytest.mark.parametrize(("alpha", "found"), [(0.3, []), (0.01, ["wrong"])])
def test_a_functions_default_attribute_counts(alpha, found):
    function = '<domain: "custom", opset_import: ["" : 17]> F <a: float = 0.3> (p) => (q) '
    function += "{q = LeakyRelu<alpha: float = @a>(p)}"
    assert kinds(model("y = custom.F(x)", functions=function), model(f"y = LeakyRelu<alpha = {alpha}>(x)")) == found
