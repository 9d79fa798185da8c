"""Two builds of one decoder: one from the standard's operators, and one for the CPU provider."""

import numpy as np
import onnx
import pytest

from fusecheck.verification.testing import assert_equivalent
from hidden_faults import pair
from rewrite_pairs import having
from support import checked, fusecheck

RANDOM = np.random.default_rng(0)
ANGLES = np.arange(256)[:, None] / 100 ** np.linspace(0, 1, 8)
WEIGHTS = {"e": RANDOM.normal(0, 1, (20, 16)), "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
PAST = "int64[b, total] mask, float[b, 1, p, 16] past_key, float[b, 1, p, 16] past_value"
OUTPUTS = "(float[b, s, 16] y, float[b, 1, total, 16] key, float[b, 1, total, 16] value)"
STANDARD = """x = Gather(e, ids) r = RotaryEmbedding<num_heads = 1>(x, cos, sin, positions)
    u = Unsqueeze(mask, [1, 2]) c = Cast<to = 9>(u) n = Shape<start = 1>(ids) t = Shape<start = 1>(mask)
    z = Concat<axis = 0>([1, 1], n, t) m = Expand(c, z)
    y, key, value = Attention<q_num_heads = 1, kv_num_heads = 1, is_causal = 1>(r, r, x, m, past_key, past_value)"""
GROUPED = """x = Gather(e, ids) n = ReduceSum<keepdims = 0>(mask, [1]) l = Sub(n, 1) last = Cast<to = 6>(l)
    z = Shape(mask) g = Gather(z, 1) t = Cast<to = 6>(g)
    y, key, value = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1, do_rotary = 1 %s>(
        x, x, x, past_key, past_value, last, t, cos, sin)"""
FULL = {"mask": (1, 1)}


def build(body, inputs=""):
    arrays = {name: x.astype("f4") for name, x in WEIGHTS.items()}
    model = having(body, f"(int64[b, s] ids, {inputs}{PAST}) => {OUTPUTS}", **arrays)
    model.opset_import[0].version = 23
    return model


def builds(attributes=""):
    return build(STANDARD, "int64[b, s] positions, "), build(GROUPED % attributes)


def test_the_positions_are_those_that_the_other_build_implies(tmp_path, capsys):
    for name, model in zip(paths := [tmp_path / "a.onnx", tmp_path / "b.onnx"], builds(), strict=True):
        onnx.save(model, name)
    options = "--range", "mask=1:1", "--runtime", "cpu"
    assert fusecheck("check", *paths, "--dropped", "positions", *options) == 0
    assert "assuming that positions counts on from the length of the past" in " ".join(capsys.readouterr().out.split())
    assert fusecheck("check", *paths, *options) == 1
    assert [fusecheck("check", *paths, "--dropped", name, *options) for name in ("mask", "nothing")] == [2, 2]


def test_a_window_in_one_build_is_found():
    with pytest.raises(AssertionError, match="wrong"):
        assert_equivalent(*builds(", local_window_size = 200"), ranges=FULL, dropped=["positions"])


def test_an_input_of_zeros_and_an_output_may_be_dropped():
    signature = "(float[n, 8] x%s) => (float[n, 8] y%s)"
    before = having("a = Add(x, k) y = Tanh(a) z = Neg(y)", signature % (", float[n, 8] k", ", float[n, 8] z"))
    with pytest.warns(UserWarning, match="k holds zeros|the output z is not needed"):
        assert_equivalent(before, having("y = Tanh(x)", signature % ("", "")), dropped=["k", "z"])
    with pytest.raises(AssertionError, match="wrong"):
        assert_equivalent(before, having("y = Sigmoid(x)", signature % ("", "")), dropped=["k", "z"])


def test_a_known_refusal_of_a_kernel_is_no_new_finding(directml):
    lengths = {"n": np.int32([1]), "t": np.int32(2)}
    body = 'y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1%s>(x, "", "", "", "", n, t)'
    models = pair(body % "", body % ", scale = 0.25", "(float[1, 2, 48] x) => (float[1, 2, 16] y)", **lengths)
    assert [finding.known for finding in checked(*models, directml).findings] == [True]


@pytest.mark.parametrize("source", [7, 6])
def test_an_expert_that_is_seldom_chosen_must_be_right(source):
    random, router = np.random.default_rng(0), "r = Gemm(x, g, b) "
    shapes = {"g": (16, 8), "up": (8, 32, 16), "down": (8, 16, 32)}
    arrays = {name: random.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    arrays["b"] = np.float32([0] * 7 + [-12])
    spelt = """p = Softmax(r) w, i = TopK(p, [2]) u = Gather(up, i) d = Gather(down, i)
        h = Einsum<equation = "nkhc,nc->nkh">(u, x) a = Relu(h) y = Einsum<equation = "nkch,nkh,nk->nc">(d, a, w)"""
    fused = 'y = com.microsoft.MoE<k = 2, activation_type = "relu">(x, r, up, "", down)'
    signature, chosen = "(float[n, 16] x) => (float[n, 16] y)", [*range(7), source]
    after = having(router + fused, signature, **arrays | {"down": arrays["down"][chosen]})
    verdict = checked(having(router + spelt, signature, **arrays), after).verdict
    assert verdict.status == ("passed" if source == 7 else "failed"), verdict
