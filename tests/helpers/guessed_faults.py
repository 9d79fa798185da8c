"""Wrong rewrites that differ on values which a tensor's use, or a short cut of the search, would leave out."""

import numpy as np
from edge_faults import both

from hidden_faults import changed, either, pair

RANDOM = np.random.default_rng(4)


def normal(*shape, spread=1.0):
    return RANDOM.normal(0, spread, shape).astype("f4")


def reciprocal(divisors, bits=26):
    """A product with it, shifted by so many bits, is the quotient of nearly every number."""
    return -(-(2**bits) // np.asarray(divisors, np.int64))


def missing_once(values, bits=26):
    """The first divisor whose reciprocal is wrong for one number alone."""
    values = np.unique(values)
    return next(d for d in range(200, 3000) if (values * reciprocal(d, bits) >> bits != values // d).sum() == 1)


GATE = {"w": normal(32, 32, spread=0.18), "bias": np.float32([0.1, -0.1] * 16)}
HEAD = {"w": changed(normal(64, 1000, spread=0.125), (..., [0, 999]), 0.8), "bias": np.float32([0, 0.1, 0.2, 0] * 250)}
CHOICE = "l = Gemm(h, w, bias) p = ArgMax<axis = 1, keepdims = 0>(l) "
ID, BYTES = missing_once(np.arange(50000)), missing_once(np.outer(*[np.arange(256)] * 2), 23)
DIVISORS = np.where(np.arange(16) == 9, missing_once(np.arange(65536)), 512)
ROWS, CELLS = normal(50000, 2), changed(RANDOM.integers(100, 250, (300, 300), np.int32), (173, 211), 3)
LIMITS, MEANS = np.float32([3e38, *RANDOM.uniform(5, 50, 255)]), np.full(256, 0.02, "f4")
SMALL, FREQUENCIES = RANDOM.integers(-7, 8, (128, 4)), np.float32(1e4 ** -(np.arange(16) / 16))
SCALED = "w = Cast<to = 7>(x) p = Mul(w, m) y = Div(p, 67108864)"

GUESSED = {
    "one token, in a number that is an index too": both(
        "i = Cast<to = 7>(x) e = Gather(t, i) {}",
        f"y = Div(i, {ID})",
        SCALED,
        "(uint16[1, 2] x) => (int64[1, 2] y, float[1, 2, 2] e)",
        t=ROWS,
        m=reciprocal(ID),
    ),
    "one divisor": pair(
        "w = Cast<to = 7>(d) n = Add(w, 96000) m = Mul(w, 2) y = Div(n, m)",
        "f = Cast<to = 1>(d) q = Div(48000., f) r = Round(q) y = Cast<to = 7>(r)",
        "(uint16[1] d) => (int64[1] y)",
    ),
    "one product of two bytes, beside a third": both(
        "u = Cast<to = 7>(a) v = Cast<to = 7>(b) w = Cast<to = 7>(c) p = Mul(u, v) {} y = Add(q, w)",
        f"q = Div(p, {BYTES})",
        f"t = Mul(p, {reciprocal(BYTES, 23)}) q = Div(t, 8388608)",
        "(uint8[1] a, uint8[1] b, uint8[1] c) => (int64[1] y)",
    ),
    "one value in one channel": pair(
        "w = Cast<to = 7>(x) y = Div(w, d)",
        SCALED,
        "(uint16[1, 16] x) => (int64[1, 16] y)",
        d=DIVISORS,
        m=reciprocal(DIVISORS),
    ),
    "tables that are nearly equal, and swapped": pair(
        "p = Gather(t, a) q = Gather(u, b) y = Concat<axis = -1>(p, q)",
        "j = Reshape(b, [-1]) q = Gather(t, j) i = Reshape(a, [-1]) p = Gather(u, i) "
        "c = Concat<axis = -1>(p, q) y = Reshape(c, [1, 2, 4])",
        "(int64[1, 2] a, int64[1, 2] b) => (float[1, 2, 4] y)",
        t=ROWS,
        u=changed(ROWS, 31001),
    ),
    "a threshold beside a vast one": pair(
        "c = Sub(x, m) y = Greater(c, t)",
        "y = Greater(x, u)",
        "(float[1, 256] x) => (bool[1, 256] y)",
        m=MEANS,
        t=LIMITS,
        u=np.append((LIMITS + MEANS)[:-1], LIMITS[-1]),
    ),
    "a sum in a type that the original has elsewhere": pair(
        "a = Cast<to = 5>(x) b = Sub(a, z) c = Cast<to = 1>(b) y = MatMul(c, f)",
        "s = MatMulInteger(x, w, u) n = Cast<to = 5>(s) y = Cast<to = 1>(n)",
        "(uint8[1, 128] x) => (float[1, 4] y)",
        f=SMALL.astype("f4"),
        w=SMALL.astype("i1"),
        z=np.int16(128),
        u=np.uint8(128),
    ),
    "an infinity that is no longer made NaN": both(
        "r = Div(x, z) {} n = IsNaN(s) y = Where(n, 0., s)",
        "i = IsInf(r) c = Where(i, nan, r) s = Mul(c, 3.)",
        "s = Mul(r, 3.)",
        "(float[1, 8] x, float[1, 8] z) => (float[1, 8] y)",
        nan=np.float32(np.nan),
    ),
    "a bump that is spelt as a power": pair(
        "d = Sub(x, c) q = Mul(d, d) s = ReduceSum(q) t = Mul(s, -0.25) y = Pow(2., t)",
        "d = Sub(c, x) s = ReduceSumSquare(d) t = Mul(s, 0.25) k = Pow(0.5, t) y = Neg(k)",
        "(float[1, 16] x) => (float[1, 1] y)",
        c=50 + normal(1, 16, spread=20),
    ),
    "a frequency that is cut short like a Gelu's constant": pair(
        *(
            either("", f"d = Div(x, 1.4142) e = Erf(d) p = Mul(x, {root}) s = Sin(p) u = Add(e, s)")
            for root in ("1.4142135", "1.4142")
        ),
        "(float[1, 8] x, bool k) => (float[1, 8] y)",
    ),
}
COMPUTED = {
    "an index of -1": both(
        CHOICE + "i = Sub(p, 1) {}",
        "y = Gather(x, i)",
        "j = Add(i, 1) f = Pad(x, [1, 0]) y = Gather(f, j)",
        "(float[1000] x, float[1, 64] h) => (float[1] y)",
        **HEAD,
    ),
    "the last position": both(
        CHOICE + "{}",
        "f = Cast<to = 1>(p) a = Mul(f, k) s = Sin(a) y = Unsqueeze(s, [0])",
        "c = Min(p, 998) y = Gather(t, c)",
        "(float[1, 64] h) => (float[1, 16] y)",
        **HEAD,
        k=FREQUENCIES,
        t=np.sin(np.arange(999.0)[:, None] * FREQUENCIES).astype("f4"),
    ),
    "a mask that hides everything": both(
        "l = Gemm(h, w, bias) k = Greater(l, 0.) m = Where(k, s, {}) y = Softmax(m)",
        "low",
        "lowest",
        "(float[1, 32] h, float[1, 32] s) => (float[1, 32] y)",
        **GATE,
        low=np.float32(-1e9),
        lowest=np.float32(-np.inf),
    ),
    "the maximum of an empty Slice": both(
        CHOICE + "c = Sigmoid(x) s = Slice(c, [0], p) m = ReduceMax(s) g = {} y = Mul(g, 100.)",
        "Max(m, 0.)",
        "Identity(m)",
        "(float[1000] x, float[1, 64] h) => (float[1] y)",
        **HEAD,
    ),
    "a sum of clipped values that is 0": both(
        "l = Gemm(x, w, bias) a = Clip(l, 0., 6.) s = ReduceSum(a) p = Div(a, s) c = Greater(p, 0.05) {}",
        "y = Where(c, p, 0.)",
        "m = Cast<to = 1>(c) y = Mul(p, m)",
        "(float[1, 32] x) => (float[1, 32] y)",
        **GATE,
    ),
    "an infinity in a later column": both(
        "f = Cast<to = 1>(b) d = Sub(f, c) r = Div(1., d) {}",
        "i = IsInf(r) y = Where(i, fill, r)",
        "m = Abs(r) e = Equal(m, huge) y = Where(e, 1., r)",
        "(int32[1, 32] b) => (float[1, 32] y)",
        c=np.arange(1500, 1532, dtype="f4"),
        fill=np.arange(1, 33, dtype="f4"),
        huge=np.float32(np.inf),
    ),
    "a cell behind two lookups": both(
        "r = Gather({}, i) c = Gather<axis = 1>(r, j) y = Cast<to = 1>(c)",
        "t",
        "u",
        "(int64[1] i, int64[1] j) => (float[1, 1] y)",
        t=CELLS,
        u=CELLS.astype("u1"),
    ),
    "a remainder behind an answer of yes or no": both(
        "t = Transpose(x) u = Unsqueeze(t, [0]) c = Conv<strides = [4], pads = [0, {}]>(u, k) "
        "m = ReduceMean<axes = [1, 2]>(c) y = Greater(m, 1000.)",
        3,
        4,
        "(float[n, 8] x) => (bool[1, 1, 1] y)",
        k=normal(6, 8, 4),
    ),
}
