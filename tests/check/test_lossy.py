"""Float16 and quantized models as they are shipped. A loss must be one that the format explains."""

import numpy as np
import onnx
import pytest

from fusecheck.verification.reports import check as reports
from fusecheck.verification.subjects.optimizers import ort_int8
from rewrite_pairs import having, spelt
from support import checked, operators

RANDOM = np.random.default_rng(0)
DEPTH, WIDTH, BLOCK = 128, 48, 32
WEIGHTS, BIAS = RANDOM.normal(0, DEPTH**-0.5, (WIDTH, DEPTH)), RANDOM.normal(0, 0.15, WIDTH).astype("f4")
MIXING = RANDOM.normal(0, 1, (8, DEPTH))
SAMPLES = RANDOM.normal(0, 1, (512, 8)) @ MIXING / 3 + RANDOM.normal(0, 0.3, (512, DEPTH))  # correlated, as real ones
SIGNATURE = f"(float[n, {DEPTH}] x) => (float[n, {WIDTH}] y)"


def quantized(weights, calibrated=False):
    """Four bits in blocks. Calibration hands each error on to the later weights, as GPTQ does."""
    left, steps = weights.copy(), np.zeros(weights.shape, np.uint8)
    scales = np.abs(weights).reshape(WIDTH, -1, BLOCK).max(2) / 7
    hessian = SAMPLES.T @ SAMPLES
    factor = np.linalg.cholesky(np.linalg.inv(hessian + 0.01 * hessian.diagonal().mean() * np.eye(DEPTH))).T
    for k in range(DEPTH):
        rounded = np.clip(np.rint(left[:, k] / scales[:, k // BLOCK]), -8, 7)
        steps[:, k], error = rounded + 8, left[:, k] - rounded * scales[:, k // BLOCK]
        if calibrated:
            left[:, k:] -= np.outer(error / factor[k, k], factor[k, k:])
    return (steps[:, ::2] | steps[:, 1::2] << 4).reshape(WIDTH, -1, BLOCK // 2), scales.astype("f4")


def four_bits(weights=WEIGHTS, calibrated=False, bias=BIAS, gain=1.0, level=0, norm=None):
    packed, scales = quantized(weights, calibrated)
    scales[5] *= gain
    sizes = f"K = {DEPTH}, N = {WIDTH}, bits = 4, block_size = {BLOCK}, accuracy_level = {level}"
    body = f'h = LayerNormalization(x, g) y = com.microsoft.MatMulNBits<{sizes}>(h, w, s, "", "", b)'
    return having(
        body, SIGNATURE, w=packed, s=scales, b=bias, g=np.ones(DEPTH, "f4") if norm is None else norm.astype("f4")
    )


ORIGINAL = having(
    "h = LayerNormalization(x, g) p = MatMul(h, w) y = Add(p, b)",
    SIGNATURE,
    w=WEIGHTS.T.astype("f4"),
    b=BIAS,
    g=np.ones(DEPTH, "f4"),
)
SALIENCE = 2 ** RANDOM.uniform(-1, 1, DEPTH)


@pytest.mark.parametrize(
    "result",
    [four_bits(), four_bits(level=4), four_bits(calibrated=True), four_bits(WEIGHTS * SALIENCE, norm=1 / SALIENCE)],
    ids=["rounded", "in 8 bits", "GPTQ", "AWQ"],
)
@pytest.mark.parametrize("feeds", [(), [{"x": SAMPLES[:16].astype("f4")}]], ids=["made up", "given"])
def test_what_the_format_explains_passes(result, feeds):
    judgement = checked(ORIGINAL, result, max_loss=0.5, feeds=feeds)
    assert (judgement.findings, judgement.verdict.unverified) == ([], ())
    assert 0.01 < judgement.losses["y"].relative < 0.5


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (four_bits(gain=1.3), "in channel 5"),
        (four_bits(gain=0.7), "in channel 5"),
        (four_bits(WEIGHTS * SALIENCE), "its quantization explains"),
        (four_bits(bias=0 * BIAS), "is shifted by"),
        (four_bits(bias=BIAS * (np.arange(WIDTH) != np.abs(BIAS).argmax())), "is shifted by"),
    ],
)
def test_what_it_does_not_explain_fails_however_much_may_be_lost(result, words):
    [finding] = checked(ORIGINAL, result, max_loss=5).findings
    assert words in finding.message


def test_an_accuracy_level_is_a_loss():
    exact, quick = four_bits(), four_bits(level=4)
    assert checked(exact, quick).verdict.status == "failed"
    assert 0.001 < checked(exact, quick, max_loss=0.1).losses["y"].relative < 0.02


def test_scores_beside_boxes_have_their_own_loss():
    signature, parts = "(float[1, 16, 5] x) => (float[1, 16, 5] y)", "s = Sigmoid(x) "
    sizes, scale = np.float32([640] * 4 + [1]), np.float32(640 / 255)
    rounded = parts + "t = Mul(s, f) q = QuantizeLinear(t, c) y = DequantizeLinear(q, c)"
    judgement = checked(
        having(parts + "y = Mul(s, f)", signature, f=sizes), having(rounded, signature, f=sizes, c=scale), max_loss=0.1
    )
    assert judgement.losses["y"].relative < 0.01
    assert "loses 100.0% of its size in the channels [4]" in judgement.findings[0].message


def test_logits_say_how_often_the_choice_changes():
    judgement = checked(
        ORIGINAL, four_bits(), max_loss=0.5, feeds=[{"x": RANDOM.normal(0, 1, (200, DEPTH)).astype("f4")}]
    )
    loss = judgement.losses["y"]
    assert 0.03 < loss.top_changed < 0.4
    assert loss.kl == pytest.approx(loss.relative**2 / 2, rel=0.3)
    assert "The top choice changes in" in "".join(reports.losses(judgement))


@pytest.mark.parametrize(("operator", "status"), [("Tanh", "passed"), ("Sigmoid", "failed")])
def test_float16_inputs_and_outputs_are_judged(operator, status):
    narrow = spelt(f"y = {operator}(x)", "(float16[n, 8] x) => (float16[n, 8] y)")
    wide = spelt("y = Tanh(x)", "(float[n, 8] x) => (float[n, 8] y)")
    assert checked(wide, narrow, max_loss=0.1).verdict.status == status
    assert checked(wide, narrow).findings[0].kind == "interface"


def test_made_up_floats_are_gentle_only_for_a_fixed_scale():
    signature, scaled = "(float[4, 8] x) => (float[4, 8] y)", "t = Mul(x, 8000.) "
    wide = spelt(scaled + "y = Neg(t)", signature)
    halved = spelt(scaled + "h = Cast<to = 10>(t) n = Neg(h) y = Cast<to = 1>(n)", signature)
    assert "overflows" in checked(wide, halved, max_loss=0.1).findings[0].message
    fixed = having(
        scaled + "q = QuantizeLinear(t, c, z) d = DequantizeLinear(q, c, z) y = Neg(d)",
        signature,
        c=np.float32(250),
        z=np.int8(0),
    )
    assert checked(wide, fixed, max_loss=0.1).verdict.passed


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (2, "failed")])
def test_a_quantized_lstm_is_judged(factor, status):
    weights = {
        name: RANDOM.normal(0, 0.2, shape).astype("f4") for name, shape in (("w", (1, 64, 8)), ("r", (1, 64, 16)))
    }
    body, signature = "y = LSTM<hidden_size = 16>(x, w, r)", "(float[4, 2, 8] x) => (float[4, 1, 2, 16] y)"
    after = ort_int8(having(body, signature, w=weights["w"] * factor, r=weights["r"]))
    assert "DynamicQuantizeLSTM" in operators(after)
    assert checked(having(body, signature, **weights), after, max_loss=0.1).verdict.status == status


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (0.125, "failed")])
def test_a_calibrated_range_is_an_assumption_and_a_wrong_one_gets_its_cause(factor, status):
    signature, x = "(float[n, 64] x) => (float[n, 8] y)", RANDOM.normal(0, 1, (32, 64)).astype("f4")
    w, scale = np.abs(RANDOM.normal(0, 0.2, (64, 8))).astype("f4"), np.float32(factor * x.max() / 255)
    after = having(
        "r = Relu(x) q = QuantizeLinear(r, c) d = DequantizeLinear(q, c) y = MatMul(d, w)", signature, w=w, c=scale
    )
    judgement = checked(having("r = Relu(x) y = MatMul(r, w)", signature, w=w), after, max_loss=0.1, feeds=[{"x": x}])
    assert judgement.verdict.status == status
    assert "calibrated range" in judgement.assumptions[0] if factor == 1 else judgement.findings[0].diagnosis


def test_stale_annotations_are_a_finding_beside_the_loss():
    stale = four_bits()
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("h", onnx.TensorProto.FLOAT, [1, 2, 3]))
    judgement = checked(ORIGINAL, stale, max_loss=0.5)
    assert "annotations are stale" in judgement.findings[0].message
    assert judgement.losses["y"].relative > 0
