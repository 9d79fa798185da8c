"""`check` on deep models: it is as sharp in the last layer as in the first, and says where a fault lies."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rewrite_pairs import spelt
from support import GELU, checked, model

LAYERS, WIDTH = 24, 16
SIGNATURE = (
    f"(float[batch, length, {WIDTH}] x0, int64[batch, length] mask) => (float[batch, length, {WIDTH}] x{LAYERS})"
)
FEED = {
    "x0": np.random.default_rng(1).standard_normal((2, 6, WIDTH), np.float32),
    "mask": np.int64([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]]),
}
SPELT = """
    p# = MatMul(x#, w#) b# = Add(p#, c#) q#, k#, v# = Split<axis = 2>(b#) t# = Transpose<perm = [0, 2, 1]>(k#)
    s# = MatMul(q#, t#) z# = Mul(s#, 0.25) m# = Add(z#, bias) a# = Softmax(m#) o# = MatMul(a#, v#)
    r# = Add(o#, x#) x@ = LayerNormalization(r#, g#)"""
FUSED = """
    h# = com.microsoft.Attention<num_heads = 1{}>(x#, w#, c#, ints)
    x@ = com.microsoft.SkipLayerNormalization<epsilon = {}>(h#, x#, g#)"""


def network(start, layer, change=lambda name, array: array):
    proto = spelt(
        start + "".join(layer(n).replace("#", str(n)).replace("@", str(n + 1)) for n in range(LAYERS)), SIGNATURE
    )
    random = np.random.default_rng(0)
    for n in range(LAYERS):
        for name, shape, mean in ("w", (WIDTH, 3 * WIDTH), 0), ("c", 3 * WIDTH, 0), ("g", WIDTH, 1):
            array = random.normal(mean, 0.25, shape).astype("f4")
            array[..., 2 * WIDTH :] /= 4  # larger values would make all tokens alike within a few layers
            array = change(f"{name}{n}", array)
            proto.graph.initializer.append(numpy_helper.from_array(array, f"{name}{n}"))
    return proto


def original():
    return network(
        "f = Cast<to = 1>(mask) u = Unsqueeze(f, [1]) d = Sub(1., u) bias = Mul(d, -10000.)", lambda _: SPELT
    )


def optimized(last=("", 1e-5), **options):
    return network(
        "ints = Cast<to = 6>(mask)", lambda n: FUSED.format(*last if n == LAYERS - 1 else ("", 1e-5)), **options
    )


def swapped(name, array):
    return array[:, np.r_[WIDTH : 2 * WIDTH, :WIDTH, 2 * WIDTH : 3 * WIDTH]] if name == "w13" else array


def halved(proto):
    """With the Attention's weights in float16, and all else as it is."""
    for tensor in (tensor for tensor in proto.graph.initializer if tensor.name[0] == "w"):
        name = tensor.name
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f2"), f"{name} half"))
        proto.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=1))
    return proto


def blamed(report):
    assert [str(fault.kind) for fault in report.findings] == ["wrong"]
    [finding] = report.findings
    operators = [label.split()[0] for label in finding.replacement if not label.startswith("Cast")]
    return operators, finding.difference.tensor


def test_a_right_rewrite_is_verified_by_kind(any_runtime):
    report = checked(original(), optimized(), any_runtime, feeds=[FEED], requested=True)
    assert report.verdict.passed
    assert [region.kind for region in report.regions] == ["Attention", "SkipLayerNormalization"] * LAYERS
    assert report.measurements[any_runtime].masked == 0


@pytest.mark.parametrize(
    ("options", "found"),
    [
        ({"last": (", scale = 0.2501", 1e-5)}, (["Attention"], "o23")),
        ({"last": ("", 2e-5)}, (["SkipLayerNormalization"], "x24")),
        ({"change": swapped}, (["Attention", "SkipLayerNormalization"], "x14")),
    ],
    ids=["scale", "epsilon", "weights"],
)
def test_a_fault_is_located_at_any_depth(options, found):
    assert blamed(checked(original(), optimized(**options), feeds=[FEED])) == found


def test_a_loss_must_be_allowed_and_hides_no_fault():
    assert blamed(checked(original(), halved(optimized()), feeds=[FEED])) == (["Attention"], "o0")
    report = checked(original(), halved(optimized()), feeds=[FEED], max_loss=0.1)
    assert report.verdict.passed
    assert 1e-5 < report.losses["x24"].relative < 0.05
    for options, tensor in ({"change": swapped}, "x14"), ({"last": ("", 1e-3)}, "x24"):
        assert blamed(checked(original(), halved(optimized(**options)), feeds=[FEED], max_loss=0.1))[1] == tensor


def quantized(scale=0.01, zero=0, step=0.04):
    weights = np.random.default_rng(0).integers(-63, 64, (8, 8)).astype("i1")
    body = f"q = QuantizeLinear(x, {step}, z) d = DequantizeLinear(q, {step}, z) "
    body += f"v = DequantizeLinear(w, {scale}, o) y = MatMul(d, v)"
    before, after = spelt("y = MatMul(x, w)"), spelt(body)
    before.graph.initializer.append(numpy_helper.from_array(np.float32(weights * 0.01 + 0.003), "w"))
    after.graph.initializer.extend(map(numpy_helper.from_array, (weights, np.int8(0), np.int8(zero)), "wzo"))
    return checked(before, after, max_loss=0.1).verdict.status


def test_quantization_may_lose_a_step_and_no_more():
    found = [quantized(), quantized(scale=0.015), quantized(zero=20), quantized(step=50.0)]
    assert found == ["passed", "failed", "failed", "failed"]


def test_an_operator_without_a_definition_rests_on_its_kernel():
    upper = model("y = Trilu(x)")
    report = checked(upper, model("y = com.microsoft.Trilu(x)"))
    assert (report.verdict.passed, report.regions[0].rests_on) == (True, ["com.microsoft::Trilu"])
    assert checked(upper, model("y = com.microsoft.Trilu<upper = 0>(x)")).verdict.status == "failed"


def test_what_nothing_can_run_leaves_only_its_region_unverified():
    before = model(f"a = Tanh(x) {GELU}".replace("(x, ", "(a, "))
    after = model("a = custom.Tanh(x) y = com.microsoft.Gelu(a)")
    assert [str(region.status) for region in checked(before, after).regions] == ["not verified", "equivalent"]
    assert blamed(checked(before, model("a = custom.Tanh(x) y = com.microsoft.FastGelu(a)"))) == (["FastGelu"], "y")


def test_an_output_that_is_never_a_number_is_not_verified():
    body = "a = Abs(x) s = Sub(-1., a) y = {}(s)"
    assert "only NaN" in checked(spelt(body.format("Log")), spelt(body.format("Sqrt"))).unjudged


@pytest.mark.parametrize("total", ["total", "past_length + length", "other"])
def test_a_mask_covers_the_past_and_the_present(total):
    signature = "(float[b, length, 4] x, int64[b, T] m, float[b, 1, past_length, 4] past) => (float[b, s, t] y)"
    body = "p = Squeeze(past, [1]) k = Concat<axis = 1>(p, x) t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(x, t) "
    proto = spelt(body + "u = Unsqueeze(m, [1]) c = Cast<to = 9>(u) w = Where(c, s, -1.e9) y = Softmax(w)", signature)
    proto.graph.input[1].type.tensor_type.shape.dim[1].dim_param = total
    report = checked(proto, proto)
    assert report.verdict.passed
    assert [feed["m"][1] - feed["x"][1] - feed["past"][2] for feed in report.feeds] == [0] * 3
