"""The right values where `onnx.reference` or a kernel goes against an operator's text. All are worked out by hand."""

import numpy as np
import pytest

from fusecheck.fusions import fuse
from fusecheck.fusions.respell import SPELLINGS, respell
from fusecheck.verification.audit import session
from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference import evaluator
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError
from fusecheck.verification.reference.modes import ErrorBounded
from fusecheck.verification.reference.operation import CannotJudge
from kernel_forms import f, node, u8
from support import checked, kinds, model, operators, runtime

ROW = np.float32([[[[1, 2, 3, 4]]]])
VALUES = np.float32([[[[3], [6], [12]]]])
LAST_IN_PADDING = {"kernel_shape": [1, 2], "strides": [1, 2], "pads": [0, 0, 0, 1], "ceil_mode": 1}
DILATED = {"kernel_shape": [1, 2], "dilations": [1, 2], "auto_pad": "SAME_UPPER"}
VALID = {"kernel_shape": [1, 3], "strides": [1, 2], "auto_pad": "VALID", "ceil_mode": 1}
POOLS = [
    ("LpPool", 18, LAST_IN_PADDING | {"p": 1}, [3, 7, 0]),
    ("LpPool", 22, LAST_IN_PADDING | {"p": 1}, [3, 7]),
    ("AveragePool", 19, LAST_IN_PADDING | {"count_include_pad": 1}, [1.5, 3.5, 0]),
    ("AveragePool", 22, LAST_IN_PADDING, [1.5, 3.5]),
    ("MaxPool", 22, LAST_IN_PADDING, [2, 4]),
    ("MaxPool", 19, DILATED, [2, 3, 4, 3]),
    ("MaxPool", 19, VALID, [3]),
]


def truth(form, name="y0"):
    run = Evaluation(*form, ErrorBounded())
    assert not run.unknown
    return run.outputs[name]


def numbers(form):
    return pytest.approx(truth(form).value.ravel().tolist(), 1e-6)


def audited(form, name):
    return audit(form[0], Request([runtime(name)], inputs=[("given", form[1])]), advise=False)


def attention(*mask, **options):
    """Its scores are equal, so it gives the mean of the values that it sees."""
    return node("Attention", np.ones((1, 1, 1, 1), "f4"), 1 + 0 * VALUES, VALUES, *mask, **options)


@pytest.mark.parametrize("dtype", ["f4", "bool"])
@pytest.mark.parametrize(("version", "columns", "right"), [(23, 1, 7), (24, 1, 3), (24, 2, 4.5), (24, 3, 7)])
def test_a_mask_broadcasts_at_opset_23_and_is_padded_from_24(version, columns, right, dtype):
    assert numbers(attention(np.ones((1, columns), dtype), version=version)) == [right]


def test_a_short_mask_is_invalid_at_opset_23():
    with pytest.raises(EvaluationError):
        truth(attention(f(1, 2), version=23))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    ("version", "declared", "columns", "right"),
    [(23, "L", 1, 7), (23, 1, 1, 7), (24, "L", 1, 3), (24, 1, 1, 3), (24, "L", 2, 4.5), (24, "L", 0, 0)],
)
def test_a_fused_mask_keeps_its_meaning(version, declared, columns, right, causal, any_runtime):
    inputs = f"float[1, 1, 3, 1] q, float[1, 1, S, 1] k, float[1, 1, S, 1] v, float[3, {declared}] m"
    site = model(f"y = Attention<is_causal = {causal}>(q, k, v, m)", f"({inputs}) => (float[1, 1, 3, 1] y)", version)
    result = fuse(site, target="directml").model
    feed = {"q": 0 * VALUES, "k": VALUES, "v": VALUES, "m": np.zeros((3, columns), "f4")}
    [outputs] = session.run(runtime(any_runtime), Model(result), [feed]).outputs
    assert "MultiHeadAttention" in operators(result)
    assert outputs["y"].flat[-1] == pytest.approx(right, 1e-5)


def test_a_scale_of_0_gives_uniform_weights_in_the_standard_alone():
    q, k = f(1, 1, 1, 1), f(1, 1, 3, 1)
    assert numbers(node("Attention", q, k, VALUES, scale=0.0)) == [7]
    signature = "(float[1, 3, 4] x) => (float[1, 3, 4] y)"
    for call, found in (
        ("Attention<q_num_heads = 1, kv_num_heads = 1", ["wrong"]),
        ("com.microsoft.MultiHeadAttention<num_heads = 1", []),
    ):
        assert (
            kinds(*(model(f"y = {call}{scale}>(x, x, x)", signature, 23) for scale in ("", ", scale = 0.0"))) == found
        )


@pytest.mark.parametrize(("operator", "version", "attributes", "right"), POOLS)
def test_the_windows_of_a_pool(operator, version, attributes, right):
    single, feed = node(operator, ROW, version=version, **attributes)
    assert numbers((single, feed)) == right
    single.proto.graph.output[0].type.tensor_type.elem_type = 1
    for name in "explicit-pads", "taps":
        done = respell(single.proto, SPELLINGS[name], ["y0"])
        [outputs] = session.run(runtime("cpu"), Model(done.model), [feed]).outputs
        assert done.nodes and outputs["y0"].ravel().tolist() == pytest.approx(right)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_a_window_of_padding_alone_has_no_value(operator):
    form = node(operator, ROW, version=19, **LAST_IN_PADDING)
    assert np.isinf(truth(form).error).ravel().tolist() == [False, False, True]
    assert not respell(form[0].proto, SPELLINGS["explicit-pads"], ["y0"]).nodes


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_such_a_window_hides_no_fault_behind_it(operator):
    def scaled(factor):
        pool = f"p = {operator}<kernel_shape = [2], strides = [2], pads = [0, 1], ceil_mode = 1>(x)"
        signature = f"(float[1, 2, 4] x) => (float[1, 2, 1] y) <float k = {{{factor}}}>"
        return model(f"{pool} g = GlobalAveragePool(p) y = Mul(g, k)", signature)

    assert [finding.kind for finding in checked(scaled(2), scaled(2.1)).findings] == ["wrong"]


def test_a_rewrite_that_follows_the_text_passes_although_the_cpu_gets_the_original_wrong():
    pool = "LpPool<kernel_shape = [2], strides = [2]"
    signature = "(float[1, 1, 4] x) => (float[1, 1, 3] y) <int64[6] p = {0, 0, 0, 0, 0, 2}>"
    bodies = f"y = {pool}, pads = [0, 1], ceil_mode = 1>(x)", f"w = Pad(x, p) y = {pool}>(w)"
    assert checked(*(model(body, signature, 18) for body in bodies)).verdict.passed


def aligned(mode, version=16):
    """The samples of this box lie at 1 and 2 in the row, or at 1.5 and 2.5 where it is not shifted."""
    box, image = np.float32([[1, 0, 3, 1]]), np.int64([0])
    return node("RoiAlign", ROW * ROW, box, image, stored=(1, 2), mode=mode, sampling_ratio=2, version=version)


@pytest.mark.parametrize(("mode", "version", "right"), [("max", 16, 9), ("avg", 16, 6.5), ("max", 10, 12.5)])
def test_roi_align_interpolates_and_then_pools(mode, version, right):
    assert numbers(aligned(mode, version)) == [right]


AGAINST_THE_CPU = {
    "LpPool": node("LpPool", ROW, version=18, **LAST_IN_PADDING),
    "AveragePool": node("AveragePool", ROW, version=19, **DILATED),
    "MaxPool": node("MaxPool", ROW, version=19, **LAST_IN_PADDING),
    "RoiAlign": node(
        "RoiAlign", f(1, 1, 4, 4), np.float32([[0.8, 0.8, 2.9, 3.1]]), [0], stored=(1, 2), mode="max", version=16
    ),
}


@pytest.mark.parametrize("operator", AGAINST_THE_CPU)
def test_the_cpu_does_not_pass_against_the_text(operator):
    assert [finding.operators for finding in audited(AGAINST_THE_CPU[operator], "cpu").findings] == [[operator]]


@pytest.mark.parametrize("operator", AGAINST_THE_CPU)
def test_the_device_that_follows_the_text_passes(operator, directml):
    assert audited(AGAINST_THE_CPU[operator], directml).verdict.passed


def test_nobody_is_cleared_or_blamed_where_onnx_reference_and_the_kernel_disagree(monkeypatch, any_runtime):
    borrowed = evaluator.by_onnx_reference
    monkeypatch.setattr(evaluator, "by_onnx_reference", lambda *call: [y * 2.0 for y in borrowed(*call)])
    report = audited(node("Cosh", ROW, version=17), any_runtime)
    assert report.findings == []
    assert "does not know Cosh in this form" in str(report.unverified[0])


def test_an_interpolated_integer_may_round_either_way():
    assert audited(
        node("Resize", u8(1, 1, 4, 4), None, np.float32([1, 1, 2, 2]), mode="linear", stored=[2], version=18), "cpu"
    ).verdict.passed


def rnn(x, *optional, **attributes):
    """It gives the activation of its input."""
    x, w = np.float32(x).reshape(1, -1, 1), np.ones((1, 1, 1), "f4")
    return node("RNN", x, w, 0 * w, *optional, outputs=2, hidden_size=1, version=20, **attributes)


@pytest.mark.parametrize(
    ("name", "parameters", "right"),
    [
        ("ScaledTanh", {"activation_alpha": [2.0], "activation_beta": [0.5]}, 2 * np.tanh([-1, 0.25])),
        ("Affine", {"activation_alpha": [2.0], "activation_beta": [0.5]}, [-3.5, 1.5]),
        ("LeakyRelu", {}, [-0.02, 0.5]),
        ("HardSigmoid", {}, [0.1, 0.6]),
        ("ThresholdedRelu", {}, [0, 0]),
        ("relu", {}, [0, 0.5]),
    ],
)
def test_each_activation_of_a_recurrence(name, parameters, right):
    assert numbers(rnn([-2, 0.5], activations=[name], **parameters)) == list(right)


def test_onnx_reference_does_not_stand_in_for_an_activation_without_defaults():
    with pytest.raises(CannotJudge):
        truth(rnn([1], activations=["ScaledTanh"]))


def test_a_sequence_may_have_no_step():
    form = rnn([1, 2], None, np.int32([0, 1]), np.ones((1, 2, 1), "f4"))
    assert numbers(form) == [0, np.tanh(2)]
    assert np.isinf(truth(form, "y1").error).ravel().tolist() == [True, False]
    assert audited(form, "cpu").verdict.passed


@pytest.mark.parametrize("bias", [None, np.float32([1, 2, 3])])
def test_an_omitted_projection_gives_its_bias(bias):
    form = node(".MatMulNBits", f(1, 32), u8(0, 2, 8), f(0, 2), None, None, bias, K=32, N=3, block_size=16, bits=4)
    assert numbers(form) == ([0, 0, 0] if bias is None else [1, 2, 3])


def test_blocks_of_8_bit_experts_have_8_bit_activations():
    def error(bits, level):
        weights = np.full((2, 32, 4 * bits), 3, "u1"), np.ones((2, 32, 2), "f4")
        options = {"expert_weight_bits": bits, "accuracy_level": level, "block_size": 16, "k": 2}
        options |= {"activation_type": "identity", "normalize_routing_weights": 1}
        x, scores = np.linspace(1, 2, 32, dtype="f4")[None], np.float32([[0, 1]])
        y = truth(node(".QMoE", x, scores, *weights, None, *weights, **options))
        return y.error.max() / y.largest

    assert error(8, 0) == error(8, 4) > 20 * error(4, 0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_middle_of_a_resized_row_is_its_middle_pixel(mode):
    """`onnx.reference` takes the pixel before it, since its coordinate falls short by one ulp."""
    row = np.arange(7, dtype=np.float32)[None]
    form = node("Resize", row, None, None, np.int64([1, 17]), mode=mode, stored=[3], version=18)
    assert truth(form).value[0, 8] == pytest.approx(3)
    assert audited(form, "cpu").verdict.passed
