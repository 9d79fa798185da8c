"""Wrong rewrites that small sizes hide: behind an empty tensor, a single frame, a shut gate or a mask's corner."""

import numpy as np
from edge_faults import both

from hidden_faults import pair

RANDOM = np.random.default_rng(7)
W, TABLE = (RANDOM.normal(0, 1, (rows, 4)).astype("f4") for rows in (4, 1000))
TOKENS = "(float[1, n, 4] x) => (float[1, m, 4] y)"
WITH_INTEGERS = "(float[1, n, 4] x, int64[1, n] i) => (float[1, n, 4] y)"
SCORES = "q = MatMul(x, w) k = Transpose<perm = [0, 2, 1]>(x) z = MatMul(q, k) {} p = Softmax(m) y = MatMul(p, x)"
DISTANCES = "a = Unsqueeze(i, [2]) b = Unsqueeze(i, [1]) d = Sub(a, b) past = GreaterOrEqual(d, 0)"
FRAMES = "f = MaxPool<ceil_mode = 1, kernel_shape = [16], strides = [16]>(x) {}"
SQUARE = (
    "s = Shape(x) h = Gather(s, 0) w = Gather(s, 1) e = Equal(h, w) y = If(e) <"
    "then_branch = g () => (float[h, w] t) {{ {} }}, else_branch = g () => (float[h, w] u) {{ u = Neg(x) }}>"
)


def with_tail(start, after):
    parts = f"h = Slice(x, [0], [{start}], [1]) t = Slice(x, [{start}], [1000000000000], [1]) {{}}"
    return both(parts, "c = Concat<axis = 1>(h, t) y = Clip(c, -40., 40.)", after, TOKENS)


def with_head(text, signature):
    return both(text, "h = Identity(x)", "h = Slice(x, [0], [64], [1])", signature)


def if_square(after):
    return both(SQUARE, "r = Relu(x) t = Min(r, 6.)", after, "(float[h, w] x) => (float[h, w] y)")


DEGENERATE = {
    **{
        f"a limit that misses the part from {start} on": with_tail(
            start, "a = Clip(h, -40., 40.) y = Concat<axis = 1>(a, t)"
        )
        for start in (16, 3000)
    },
    "a wide window whose mask is added": both(
        "s = Shape(x) n = Gather(s, 1) r = Range(0, n, 1) c = Unsqueeze(r, [1]) d = Sub(c, r) a = Abs(d) "
        f"far = Greater(a, 400) {SCORES}",
        "m = Where(far, low, z)",
        "b = Where(far, -10000., 0.) m = Add(z, b)",
        TOKENS,
        w=W,
        low=np.float32(-np.inf),
    ),
    "a limit that moves behind a mean of frames": both(
        FRAMES,
        "c = Clip(f, -30., 30.) y = ReduceMean<axes = [2]>(c)",
        "m = ReduceMean<axes = [2]>(f) y = Clip(m, -30., 30.)",
        "(float[1, 2, n] x) => (float[1, 2, 1] y)",
    ),
    "a scale from the first block alone": with_head(
        "{} a = Abs(h) m = ReduceMax<axes = [1]>(a) s = Max(m, 30.) y = Div(x, s)", "(float[1, n] x) => (float[1, n] y)"
    ),
    "a flag from the first block alone": with_head(
        "{} m = ReduceMax<axes = [1]>(h) g = Greater(m, 30.) y = Cast<to = 7>(g)", "(float[1, n] x) => (int64[1, 1] y)"
    ),
    "a floor behind one token": both(
        "e = Equal(i, 713) u = Unsqueeze(e, [2]) m = {} g = Gather(t, i) y = Where(u, m, g)",
        "Max(x, -30.)",
        "Identity(x)",
        WITH_INTEGERS,
        t=TABLE,
    ),
    "a window of positions that is dropped": both(
        f"{DISTANCES} {SCORES}",
        "near = Less(d, 64) o = And(past, near) m = Where(o, z, -1000000000.)",
        "m = Where(past, z, -1000000000.)",
        WITH_INTEGERS,
        w=W,
    ),
    "a column of lengths that is read as flags": both(
        "r = Range(0, 8, 1) l = {} o = Less(r, l) m = Where(o, x, -1000000000.) y = Softmax(m)",
        "Identity(n)",
        "Min(n, 1)",
        "(float[b, 8] x, int64[b, 1] n) => (float[b, 8] y)",
    ),
    "segments that are read as a mask": both(
        f"a = Unsqueeze(i, [2]) b = Unsqueeze(i, [1]) real = Greater(b, 0) {SCORES}",
        "same = Equal(a, b) o = And(same, real) m = Where(o, z, -1000.)",
        "both = Greater(a, 0) o = And(both, real) m = Where(o, z, -1000.)",
        WITH_INTEGERS,
        w=W,
    ),
    "a vector of floats that also makes a mask": both(
        "e = Equal(t, 0.) u = {} s = Add(x, u) m = Where(e, -1000., s) y = Softmax(m)",
        "Identity(t)",
        "Abs(t)",
        "(float[2, 8] x, float[8] t) => (float[2, 8] y)",
    ),
    "a limit that only a square image loses": if_square("t = Clip(x, 0., 60.)"),
}
SOUND_AT_ALL_SIZES = {
    "a limit that goes to both parts": with_tail(
        16, "a = Clip(h, -40., 40.) b = Clip(t, -40., 40.) y = Concat<axis = 1>(a, b)"
    ),
    "a limit of a square image": if_square("t = Clip(x, 0., 6.)"),
    "a window of positions in another spelling": both(
        f"{DISTANCES} {SCORES}",
        "near = Less(d, 64) o = And(past, near) m = Where(o, z, -1000000000.)",
        "near = LessOrEqual(d, 63) o = And(past, near) m = Where(o, z, -1000000000.)",
        WITH_INTEGERS,
        w=W,
    ),
    "a stem that needs hundreds of samples": both(
        "b = Conv<strides = [100]>(x, k) c = Conv(b, j) y = {}",
        "Max(c, 0.)",
        "Relu(c)",
        "(float[1, 1, n] x) => (float[1, 2, m] y)",
        k=TABLE[:80].reshape(2, 1, 160),
        j=W.reshape(2, 2, 4),
    ),
    "a mask whose scale is multiplied out": both(
        f"c = Cast<to = 1>(i) s = Mul(c, 10000.) b = Sub(s, 10000.) e = Equal(i, 0) {SCORES}",
        "m = Add(z, b)",
        "f = Where(e, -10000., 0.) m = Add(z, f)",
        WITH_INTEGERS,
        w=W,
    ),
    "an empty part that is left out": pair(
        "e = Slice(x, [5], [5], [1]) c = Concat<axis = 1>(x, e) y = Relu(c)", "y = Relu(x)", TOKENS
    ),
}
