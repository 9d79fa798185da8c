"""Wrong rewrites that need two things at once, such as a size and a sign, or that a wide tolerance would excuse."""

import numpy as np
from edge_faults import both

from hidden_faults import changed, pair

RANDOM = np.random.default_rng(3)


def signs(rows, columns):
    """Each column has as many of either sign, so that its sum with ordinary values stays small."""
    return np.stack([RANDOM.permutation(np.resize(np.float32([1, -1]), rows)) for _ in range(columns)], 1)


def weak_pair_swapped():
    weights, bias = RANDOM.normal(0, 0.09, (128, 256)).astype("f4"), RANDOM.normal(0, 0.1, 256).astype("f4")
    weights[:, 40:42] /= 2
    bias[40:42] = -0.5, -3
    swapped = weights[:, [*range(40), 41, 40, *range(42, 256)]]
    text, signature = "s = Gemm(x, {}, b) y = ReduceMax<axes = [1]>(s)", "(float[1, 128] x) => (float[1, 1] y)"
    return both(text, "w", "v", signature, w=weights, v=swapped, b=bias)


def steep_channel():
    weights, bias = RANDOM.normal(0, 0.25, (16, 512)).astype("f4"), np.zeros(512, "f4")
    weights[:, 201], bias[201] = 80 * weights[:, 201], -16000
    return pair(
        "s = Gemm(x, w, b) y = Clip(s, 0., 1.)",
        "s = Gemm(x, v, c) k = Clip(s, 0., 2.) y = Mul(k, 0.5)",
        "(float[1, 16] x) => (float[1, 512] y)",
        w=weights,
        b=bias,
        v=2 * changed(weights, (..., 201), 0.5),
        c=2 * changed(bias, 201, 0.5),
    )


ATTENDING = " t = Transpose(e) q = MatMul(e, t) p = Softmax(q) y = MatMul(p, e)"
LIMITS = (RANDOM.integers(-9000, 9000, 512) + np.where(np.arange(512) == 77, 0, 0.5)).astype("f4")
CELLS = changed(RANDOM.integers(100, 256, (500, 500), np.int32), (317, 142), 3)
SCALES = np.where(np.arange(128)[:, None] == 70, 2**-5, 1).astype("f4")
WIDE, QUIET = signs(64, 12) / 8, np.float32([0] * 5 + [-6.5] + [0] * 6)
ROWS, PAIRED = "(float[n, 2] x) => (float[m, 2] y)", 5 * signs(64, 4).astype("i1")

CROSSED = {
    "dimensions that grow only in proportion": both(
        "r = Reshape(b, [1, -1, 3]) c = Concat<axis = 2>(a, r) y = Slice(c, [1], [{}], [1])",
        "9000000000",
        "50",
        "(float[1, frames, 1] a, float[1, samples] b) => (float[1, n, 4] y)",
    ),
    "a cap on the sum of any number of winners": both(
        "l = Sub(x, 8.) p = Sigmoid(l) v, at = TopK(p, k) t = ReduceSum(v) c = {} y = Mul(c, 0.25)",
        "Min(t, 5.)",
        "Identity(t)",
        "(float[32] x, int64[1] k) => (float[1] y)",
    ),
    "a row without padding, in a mask that marks the padding": both(
        "m = Where(pad, -10000., s) p = Softmax(m) {}",
        "w = Where(pad, places, 8) y = ReduceMin<axes = [1], keepdims = 0>(w)",
        "i = Cast<to = 6>(pad) y = ArgMax<axis = 1, keepdims = 0>(i)",
        "(float[4, 8] s, bool[4, 8] pad) => (float[4, 8] p, int64[4] y)",
        places=np.arange(8),
    ),
    "another rate for a draw of one number": both(
        "u = RandomUniform<shape = [1], seed = 3.0>() k = Less(u, {}) y = Where(k, x, 0.)", "0.5", "0.625"
    ),
    "a reciprocal before a rounding": both("q = {} y = Round(q)", "Div(x, 82.)", "Mul(x, r)", r=np.float32(1 / 82)),
    "a slope between two kinks that lie close": steep_channel(),
    "a tie with one channel's threshold": pair(
        "f = Cast<to = 1>(x) y = Greater(f, t)",
        "i = Cast<to = 6>(x) y = GreaterOrEqual(i, up)",
        "(int16[1, 512] x) => (bool[1, 512] y)",
        t=LIMITS,
        up=np.ceil(LIMITS).astype("i4"),
    ),
    "columns that move without their biases": weak_pair_swapped(),
    "a sum that passes through int16": pair(
        "y = MatMulInteger(x, w)",
        "t = Transpose(x) s = MatMulInteger(v, t) h = Cast<to = 5>(s) u = Transpose(h) y = Cast<to = 6>(u)",
        "(int8[1, 64] x) => (int32[1, 4] y)",
        w=PAIRED,
        v=PAIRED.T,
    ),
    "NaN where the original has a pole, and survives it": both(
        "{} y = Mul(x, s)",
        "n = ReduceL2<axes = [1]>(x) r = Div(2., n) s = Min(r, 1.)",
        "q = ReduceSumSquare<axes = [1]>(x) m = Min(q, 4.) r = Div(m, q) s = Sqrt(r)",
    ),
    "channels that are as many as an open size": both(
        "a = Tanh(x) m = MatMul(a, {}) p = Add(m, b) y = Relu(p)",
        "w",
        "v",
        "(float[1, H, W, 64] x) => (float[1, H, W, 12] y)",
        w=WIDE,
        v=changed(WIDE, (..., 5), 0),
        b=QUIET,
    ),
    "the other of two equal inputs, behind a curve": pair(
        "l = LogSoftmax(x) y = ArgMax<axis = 1, keepdims = 0>(l)",
        "y = ArgMax<axis = 1, keepdims = 0, select_last_index = 1>(x)",
        "(float[2, 10] x) => (int64[2] y)",
    ),
    "a small scale beside indices that are in doubt": pair(
        "m = Mul(x, s) p = Mul(places, third) f = Floor(p) i = Cast<to = 7>(f) e = Expand(i, [1, 128, 24]) "
        "y = GatherElements<axis = 2>(m, e)",
        "g = Gather<axis = 2>(x, folded) y = Mul(g, t)",
        "(float[1, 128, 8] x) => (float[1, 128, 24] y)",
        s=SCALES,
        t=changed(SCALES, 70, 2),
        places=np.arange(24, dtype="f4"),
        third=np.float32(1 / 3),
        folded=np.arange(24) // 3,
    ),
}
TOO_LONG = {
    "the wrong end of a long input": both(
        "e = Slice(x, {}, [0])" + ATTENDING, "[-70000], [9000000000]", "[0], [70000]", ROWS
    ),
    "a tail that short inputs lack": both(
        "r = Slice(x, [70000], [9000000000], [0]) s = {} e = Concat<axis = 0>(x, s)" + ATTENDING,
        "Neg(r)",
        "Identity(r)",
        ROWS,
    ),
}
FAR_IN = {
    "a count that outgrows a table": both(
        "l = MatMul(x, w) k = Greater(l, 0.) i = Cast<to = 7>(k) n = ReduceSum<keepdims = 0>(i) {}",
        "y = Range(0, n, 1)",
        "e = Unsqueeze(n, [0]) y = Slice(t, [0], e)",
        "(float[1, 64] x) => (int64[m] y)",
        w=np.linalg.qr(RANDOM.normal(size=(64, 64)))[0].astype("f4"),
        t=np.arange(56),
    ),
    "a cell of integers that wraps around": pair(
        "i = Concat<axis = 1>(a, b) y = GatherND(t, i)",
        "j = Concat<axis = 1>(b, a) g = GatherND(u, j) y = Cast<to = 6>(g)",
        "(int64[2, 1] a, int64[2, 1] b) => (int32[2] y)",
        t=CELLS,
        u=CELLS.T.astype("u1"),
    ),
    "the root of a shifted sum, spread over a row": both(
        "a = Tanh(x) m = MatMul(a, w) s = Add(m, 6.5) r = Sqrt(s) z = Mul(r, v) {}",
        "l = Less(z, 0.5) y = Not(l)",
        "y = GreaterOrEqual(z, 0.5)",
        "(float[1, 64] x, float[1, 8] v) => (bool[1, 8] y)",
        w=WIDE[:, :1],
    ),
    "padding that wins at odd lengths": both(
        "a = Tanh(x) c = Conv(a, w, b) {}",
        "y = MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(c)",
        "p = Pad(c, [0, 0, 0, 0, 0, 1]) y = MaxPool<kernel_shape = [2], strides = [2]>(p)",
        "(float[1, 64, n] x) => (float[1, 4, m] y)",
        w=WIDE.T[:4, :, None],
        b=np.full(4, 6.5, "f4"),
    ),
}
