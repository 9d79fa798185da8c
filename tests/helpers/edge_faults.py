"""Wrong rewrites that differ only exactly on an edge, or on values that a guess about their use would rule out."""

import numpy as np

from hidden_faults import SIZE, TABLE, VECTOR, W, changed, pair

RANDOM = np.random.default_rng(2)
EDGES, SCALES = np.sort(RANDOM.normal(0, 1, 15)).astype("f4"), np.float32([11, 13, 17, 19] * 2) / 1024
IDS = "(int64[1, 4] i) => (float[1, 4, 2] y)"
TAIL = np.concatenate([TABLE[:9800], changed(np.tile(TABLE[9800], (200, 1)), 117, 3)])
RATIO = "m = MatMul(x, w) d = Add(m, b) q = Div(z, d) "
SIGNS = RANDOM.permutation(np.float32([[1], [-1]] * 32))
# Its mean is 0, unless nearly all of the input has those signs.
BALANCED = "n# = Neg(x#) j# = Concat<axis = 1>(x#, n#) t# = Tanh(x#) d# = MatMul(t#, s) "
BALANCED += "e# = Sub(d#, 50.) r# = Relu(e#) p# = Add(j#, r#)"
IN_ONE_CHANNEL = {"a": 3, "b": 0, "mean": 4.5e4, "v": 1}
STORES = "(float[4000] x, int32[1] i, int64[1] j, float[1] u, float[1] v) => (float[4000] y) <float[4000] t>"


def both(text, before, after, *signature, **arrays):
    return pair(text.format(before), text.format(after), *signature, **arrays)


ON_EDGES = {
    "the other side of a list of boundaries": both(
        "y = {}(x, e)", "GreaterOrEqual", "Greater", "(float[4, 1] x) => (bool[4, 15] y)", e=EDGES
    ),
    "halves that are rounded up": pair(
        "y = QuantizeLinear(x, s, n)",
        "d = Div(x, s) p = Add(d, 0.5) r = Floor(p) c = Clip(r, -128., 127.) y = Cast<to = 3>(c)",
        "(float[2, 8] x) => (int8[2, 8] y)",
        s=SCALES,
        n=np.zeros(8, "i1"),
    ),
    "a reciprocal that fails at the 31st multiple": both(
        "q = {} y = Ceil(q)", "Div(x, 195.)", "Mul(x, r)", r=np.float32(1 / 195)
    ),
    "a window between indices that is one short": both(
        "a = Gather(t, i) b = Gather(t, j) s = Mul(a, b) {} y = Where(k, s, 0.)",
        "d = Sub(i, j) k = Less(d, 128)",
        "d = Sub(i, 127) k = Less(d, j)",
        "(int64[1, 1] i, int64[1, 4] j) => (float[1, 4] y)",
        t=TABLE[:, 0],
    ),
    "a division of positions by multiplying": both(
        "f = Cast<to = 1>(i) z = Sin(f) {}",
        "y = Div(i, 1100)",
        "p = Mul(i, 30505) y = Div(p, 33554432)",
        "(int64[1, 4] i) => (int64[1, 4] y, float[1, 4] z)",
    ),
    "a test for a blank row that has lost its axis": both(
        "p = MatMul(x, w) {} e = Equal(n, 0.) y = Where(e, b, p)",
        "m = Abs(x) n = ReduceSum(m, [1])",
        "n = ReduceL1(x)",
        "(float[4, 64] x) => (float[4, 8] y)",
        w=np.tile(W, (8, 1)),
        b=W[0],
    ),
    "two stores to indices of different types": pair(
        "t = ScatterElements(x, i, u) y = ScatterElements(t, j, v)",
        "t = ScatterElements(x, j, v) y = ScatterElements(t, i, u)",
        STORES,
    ),
    "tokens that are also counted": both(
        "g = Greater(i, 0) c = Cast<to = 7>(g) n = ReduceSum<keepdims = 0>(c) z = Range(0, n, 1) {}",
        "p = Equal(i, 128001) q = Equal(i, 128009) y = Or(p, q)",
        "p = Greater(i, 128000) q = Less(i, 128010) y = And(p, q)",
        "(int64[1, 8] i) => (bool[1, 8] y, int64[k] z)",
    ),
    "an index that also reaches a small table": both(
        "r = Mod(i, 8) h = Gather(small, r) {} e = Gather(t, j) y = Add(e, h)",
        "j = Identity(i)",
        "s = Cast<to = 3>(i) j = Cast<to = 6>(s)",
        IDS,
        t=TABLE[:200],
        small=W[:, :2],
    ),
    "a tail of a table that is taken for equal rows": both(
        "j = Max(i, 0) {}",
        "e = Gather(t, j) y = Mul(e, 4.)",
        "k = Min(j, 9800) y = Gather(short, k)",
        IDS,
        t=TAIL,
        short=4 * TAIL[:9801],
    ),
    "a Squeeze that meets a length of 1": both(
        "t = Slice(x, [50], [-70], [1]) s = Squeeze({}) r = ReduceSum<keepdims = 0>(s, [0]) y = Add(r, b)",
        "t, [0]",
        "t",
        "(float[1, n, 8] x) => (float[8] y)",
        b=W[0],
    ),
    "the maximum of nothing": both(
        "p = Sigmoid(x) m = ReduceMax<axes = [0], keepdims = 0>(p) t = Max(m, z) c = {} y = Mul(c, 0.5)",
        "Max(t, -50.)",
        "Identity(t)",
        "(float[n, 4] x, float[4] z) => (float[4] y)",
    ),
    "the ends of uniform noise": both(
        "u = RandomUniformLike<seed = 7.>(x) c = {} a = Log(c) y = Sub(x, a)", "Max(u, 0.000001)", "Identity(u)"
    ),
    "an index of -1 as the start of a Slice": pair(
        "y = Gather(x, k)",
        "s = Unsqueeze(k, [0]) e = Add(s, [1]) t = Slice(x, s, e) y = Squeeze(t, [0])",
        "(float[100, 4] x, int64 k) => (float[4] y)",
    ),
    "two Slices that are merged without their clamp": both(
        "e = Equal(i, 0) o = Not(e) c = Cast<to = 7>(o) n = ReduceSum(c) {}",
        "t = Slice(x, [0], n) y = Slice(t, [-4], [1000])",
        "s = Sub(n, [4]) y = Slice(x, s, n)",
        "(float[64, 3] x, int64[64] i) => (float[m, 3] y)",
    ),
    "two remainders of a size as one": both(
        SIZE + "{} h = Mul(x, 0.5) y = Where(k, x, h)",
        "a = Mod(n, 160) b = Mod(n, 256) c = Add(a, b) k = Equal(c, 0)",
        "c = Mod(n, 40960) k = Equal(c, 0)",
        VECTOR,
    ),
    "a division of a size by multiplying": both(
        "n = Shape(x) {} y = Slice(x, [0], m)", "m = Div(n, [160])", "p = Mul(n, [26215]) m = Div(p, [4194304])", VECTOR
    ),
    "a mode that matters to two large elements": both(
        'r = Resize<mode = "linear", coordinate_transformation_mode = "{}">(x, , s) d = Sub(r, 50.) y = Relu(d)',
        "pytorch_half_pixel",
        "half_pixel",
        "(float[1, 2, n] x) => (float[1, 2, m] y)",
        s=np.float32([1, 1, 0.5]),
    ),
    "a second layer whose columns do not sum to 0": pair(
        *(
            " ".join(f"{BALANCED} {side} y# = MatMul(c#, w#)".replace("#", n) for n in "01")
            for side in ("m# = ReduceMean<axes = [1]>(p#) c# = Sub(p#, m#)", "c# = Identity(p#)")
        ),
        "(float[1, 64] x0, float[1, 64] x1) => (float[1, 8] y0, float[1, 8] y1)",
        s=SIGNS,
        w0=np.tile(SIGNS, (2, 8)),
        w1=np.tile(SIGNS, (2, 8)) + 0.5,
    ),
    "a scale and a variance that have changed places": both(
        "m = MatMul(x, w) n = BatchNormalization(m, {}) y = Relu(n)",
        "a, b, mean, v",
        "v, b, mean, a",
        "(float[1, 256] x) => (float[1, 12] y)",
        w=RANDOM.choice([-0.025, 0.025], (256, 12)).astype("f4"),
        **{name: np.float32(1 + times * np.eye(12)[1]) for name, times in IN_ONE_CHANNEL.items()},
    ),
    "a quantization that no longer saturates": both(
        "m = MatMul(x, w) {}",
        "q = QuantizeLinear(m, 1., n) y = DequantizeLinear(q, 1., n)",
        "y = Round(m)",
        "(float[1, 256] x) => (float[1, 1] y)",
        21,
        w=0.025 * np.tile(SIGNS, (4, 1)),
        n=np.int16(0),
    ),
    "a height that stands for the shorter side": both(
        "s = Shape(x) f = Cast<to = 1>(s) h = Gather(f, 2) w = Gather(f, 3) m = Min(h, w) "
        "k = Greater(m, 64.) d = Div(64., {}) t = Where(k, d, 1.) y = Mul(x, t)",
        "m",
        "h",
        "(float[1, 1, H, W] x) => (float[1, 1, H, W] y)",
    ),
    "a Pad of zeros behind negative samples": both(
        "f = Cast<to = 1>(x) {}",
        "p = Pad(f, [0, 0, 0, 0, 0, 1]) y = MaxPool<kernel_shape = [4], strides = [4]>(p)",
        "y = MaxPool<kernel_shape = [4], strides = [4], pads = [0, 1]>(f)",
        "(int16[1, 1, n] x) => (float[1, 1, m] y)",
    ),
}
BEHIND_EDGES = {
    "lengths that each batch of values makes invalid": both(
        "{} y = ReverseSequence(x, m)",
        "m = Identity(n)",
        "s = Cast<to = 3>(n) m = Cast<to = 7>(s)",
        "(float[200, 208] x, int64[208] n) => (float[200, 208] y)",
    ),
    "a count that was only seen as 0 or 1": both(
        "e = Equal(i, 7) c = Cast<to = 1>(e) n = ReduceSum(c, [1]) g = Gather(t, i) {} y = Mul(g, f)",
        "b = Cast<to = 9>(n) f = Cast<to = 1>(b)",
        "f = Identity(n)",
        "(int64[4, 6] i) => (float[4, 6] y)",
        t=TABLE[:300, 0],
    ),
    "a root that is spelt as a power": both(
        "t = Tanh(x) m = MatMul(t, w) a = Add(m, 40.) r = Pow(a, 0.5) {}",
        "c = Less(r, 6.) y = Not(c)",
        "y = GreaterOrEqual(r, 6.)",
        "(float[2, 48] x) => (bool[2, 1] y)",
        w=np.float32([[1], [-1]] * 24),
    ),
    "a shifted divisor that may be zero": both(
        RATIO + "{}",
        "c = Less(q, 0.5) y = Not(c)",
        "y = GreaterOrEqual(q, 0.5)",
        "(float[1, 8] x, float[1, 8] z) => (bool[1, 8] y)",
        w=W,
        b=W[0],
    ),
    "a bound that only keeps infinities out": both(
        RATIO + "c = {} y = Mul(c, g)",
        "Min(q, top)",
        "Identity(q)",
        "(float[1, 8] x, float[1, 8] z, float[1, 8] g) => (float[1, 8] y)",
        w=W,
        b=W[0],
        top=np.finfo("f4").max,
    ),
    "a cap on what gets through a filter": both(
        "s = MatMul(x, w) m = Greater(s, 0.) k = Compress(s, m) c = {} y = ReduceSum(c)",
        "Slice(k, [0], [100])",
        "Identity(k)",
        "(float[128] x) => (float[1] y)",
        w=np.linalg.qr(RANDOM.normal(size=(128, 128)))[0].astype("f4"),
    ),
}
