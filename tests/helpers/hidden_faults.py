"""Wrong rewrites that agree on ordinary inputs, each under the goal that finds it, and right ones that look alike."""

import copy

import numpy as np
from onnx import compose

from rewrite_pairs import OPEN, XZ, X, having

RANDOM = np.random.default_rng(0)
VECTOR, TOKENS = "(float[n] x) => (float[m] y)", "(int64[1, 4] i) => (float[1, 4, 2] y)"
SIZE = "s = Shape(x) n = Gather(s, 0) "
TWO_SIZES = SIZE + "w = Gather(s, 1) "
# It is positive only within 1 of the point c.
NEAR = "d = Sub(x, c) q = Mul(d, d) t = ReduceSum(q) near = Sub(1., t) "
SMOOTH = "e = Div(z, 300.) p = Pow(e, 16.) u = Add(z, p)"
CENTRE = {"c": RANDOM.normal(0, 2, (2, 8)).astype("f4")}
W, TABLE = (RANDOM.normal(0, 1, shape).astype("f4") for shape in ((8, 8), (20000, 2)))
QUIET = np.float32([0, 0, 0, -3e5, 0, 0, 0, 0])
KNOTS, HAT = np.float32([[*range(9), 37.25, 37.2578125, 37.265625]]), np.float32([[1]] * 9 + [[8e3], [-16e3], [8e3]])


def pair(before, after, signature=X, opset=17, **arrays):
    models = having(before, signature, **arrays), having(after, signature, **arrays)
    for each in models:
        each.opset_import[0].version = opset
    return models


def beside(first, second):
    model = copy.deepcopy(second)
    other = compose.add_prefix(first, "other ")
    nodes = [*other.graph.node, *map(copy.deepcopy, model.graph.node)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for part in "input", "output", "initializer":
        getattr(model.graph, part).extend(getattr(other.graph, part))
    return model


def changed(array, place, factor=1.5):
    other = array.copy()
    other[place] *= factor
    return other


def either(condition, then, otherwise="v = Identity(x)"):
    branches = f"then_branch = a () => (float[] u) {{{then}}}, else_branch = b () => (float[] v) {{{otherwise}}}"
    return f"{condition} y = If(k)<{branches}>"


def doubled_if(condition, signature=OPEN):
    return pair(f"{condition} f = Where(k, 2., 1.) y = Mul(x, f)", "y = Identity(x)", signature)


def floored(divisor):
    floor, signature = "f = Cast<to = 1>(i) q = {} y = Floor(q)", "(int64[6] i) => (float[6] y)"
    return pair(floor.format(f"Div(f, {divisor}.)"), floor.format("Mul(f, r)"), signature, r=np.float32(1 / divisor))


DECISIONS = {
    "a reciprocal whose product with 41 is below 1": floored(41),
    "such a reciprocal before a Transpose and a comparison": pair(
        *(
            f"f = Cast<to = 1>(i) q = {scaling} t = Transpose(q) y = GreaterOrEqual(t, 1.)"
            for scaling in ("Div(f, 41.)", "Mul(f, r)")
        ),
        "(uint8[2, 8] i) => (bool[8, 2] y)",
        r=np.float32(1 / 41),
    ),
    "such a reciprocal before a shift and a comparison": pair(
        *(
            f"f = Cast<to = 1>(i) q = {scaling} d = Sub(q, 1.) e = Mul(d, 3.) y = GreaterOrEqual(e, 0.)"
            for scaling in ("Div(f, 41.)", "Mul(f, r)")
        ),
        "(uint8[2, 8] i) => (bool[2, 8] y)",
        r=np.float32(1 / 41),
    ),
    "such a reciprocal in the place of a mean": pair(
        *(
            f"f = Cast<to = 1>(i) {mean} d = Sub(q, 1.) y = GreaterOrEqual(d, 0.)"
            for mean in ("q = ReduceMean<axes = [1]>(f)", "s = ReduceSum(f, [1]) q = Mul(s, r)")
        ),
        "(bool[2, 41] i) => (bool[2, 1] y)",
        r=np.float32(1 / 41),
    ),
    "a Relu inside a FusedGemm": pair(
        "g = Gemm(x, w, b) y = Relu(g)",
        'y = com.microsoft.FusedGemm<activation = "Relu">(x, v, b)',
        w=100 * W,
        v=100 * changed(W, (..., 3)),
        b=QUIET,
    ),
    "a guard against an overflow": pair(
        *(
            f"c = Clip(x, -100., 100.) e = Exp(c) {w} y = Min(w, 50.)"
            for w in ("i = IsInf(e) w = Where(i, 0., e)", "w = Identity(e)")
        )
    ),
    "a quiet neuron before a Gelu": pair(
        "g = Gemm(x, w, b) h = com.microsoft.Gelu(g) y = MatMul(h, w)",
        "g = Gemm(x, w, b) h = com.microsoft.Gelu(g) y = MatMul(h, v)",
        w=W,
        v=changed(W, 3, 0),
        b=QUIET / 10,
    ),
    "a gate that is a rounding": pair(
        NEAR + "e = Sub(2., near) r = Reciprocal(e) g = Round(r) y = Add(x, g)", "y = Identity(x)", **CENTRE
    ),
    "a Clip on a rare path": pair(
        *(either(NEAR + "k = Greater(near, 0.)", u) for u in ("u = Clip(z, -9., 9.)", "u = Identity(z)")),
        "(float[2, 8] x, float[2, 8] z) => (float[2, 8] y)",
        **CENTRE,
    ),
    "a smooth term on a rare path": pair(
        *(either(NEAR + "k = Greater(near, 0.)", u) for u in (SMOOTH, "u = Identity(z)")),
        "(float[2, 8] x, float[2, 8] z) => (float[2, 8] y)",
        **CENTRE,
    ),
    "a smooth term for one key": pair(
        either("k = Equal(i, 77777)", SMOOTH),
        either("k = Equal(77777, i)", "u = Identity(z)"),
        "(float[2, 8] x, float[2, 8] z, int64 i) => (float[2, 8] y)",
    ),
    "a Clip that a Where hides": pair(
        *(
            NEAR + f"{gate} y = Where(k, u, x)"
            for gate in ("k = Greater(near, 0.) u = Clip(z, -9., 9.)", "k = Less(0., near) u = Identity(z)")
        ),
        "(float[2, 8] x, float[2, 8] z) => (float[2, 8] y)",
        **CENTRE,
    ),
    "kinks that cancel but for a narrow hat": pair(
        "z = Sub(x, k) h = Relu(z) y = MatMul(h, w)",
        "z = Sub(x, l) h = Relu(z) y = MatMul(h, v)",
        "(float[1, 1] x) => (float[1, 1] y)",
        k=KNOTS,
        w=HAT,
        l=KNOTS[:, :9],
        v=HAT[:9],
    ),
    "a guard against a root of less than 0": pair(
        NEAR + "n = Neg(near) r = Sqrt(n) k = IsNaN(r) f = Where(k, 0., r) y = Add(x, f)",
        NEAR + "n = Neg(near) r = Sqrt(n) y = Add(x, r)",
        **CENTRE,
    ),
    "a NaN some way behind its root": pair(
        *(
            NEAR + f"n = Neg(near) r = Sqrt(n) u = Mul(r, 2.) {f} y = Add(x, f)"
            for f in ("k = Greater(u, 4.) f = Where(k, u, 4.)", "f = Max(u, 4.)")
        ),
        **CENTRE,
    ),
    "the sign of a zero that divides": pair(
        *(f"{d} q = Div(3., d) y = Atan(q)" for d in ("d = Sub(0., x)", "d = Neg(x)"))
    ),
    "an exponential that overflows for a good match": pair(
        "n = LpNormalization(x) m = MatMul(n, w) y = Softmax(m)",
        "n = LpNormalization(x) m = MatMul(n, w) e = Exp(m) s = ReduceSum(e, [1]) y = Div(e, s)",
        "(float[2, 64] x) => (float[2, 3] y)",
        w=np.float32(12.5 * RANDOM.choice([-1, 1], (64, 3))),
    ),
    "a scale of QuantizeLinear that is nearly right": pair(
        *(f"q = QuantizeLinear(x, {scale}) y = Cast<to = 1>(q)" for scale in ("0.03", "0.030003")),
        "(float[2] x) => (float[2] y)",
    ),
    "one update of many under a maximum": pair(
        'y = ScatterElements<reduction = "max">(z, i, x)',
        'u = Slice(x, [0], [199]) y = ScatterElements<reduction = "max">(z, j, u)',
        "(float[200] x) => (float[1] y)",
        opset=18,
        z=np.float32([0]),
        i=np.zeros(200, int),
        j=np.zeros(199, int),
    ),
    "one factor of a product that underflows": pair(
        "s = Sigmoid(x) y = ReduceProd(s)",
        "s = Sigmoid(x) u = Slice(s, [0], [399]) y = ReduceProd(u)",
        "(float[400] x) => (float[1] y)",
    ),
    "a sum of squares in a narrower type": pair(
        "c = Cast<to = 7>(x) q = Mul(c, c) y = ReduceSum(q)",
        "c = Cast<to = 6>(x) q = Mul(c, c) s = ReduceSum(q) y = Cast<to = 7>(s)",
        "(uint8[h, w] x) => (int64[1, 1] y)",
    ),
    "a quotient of integers by way of floats": pair(
        "c = Cast<to = 6>(a) d = Cast<to = 6>(b) e = Add(d, one) y = Div(c, e)",
        "c = Cast<to = 1>(a) d = Cast<to = 1>(b) e = Add(d, 1.) r = Reciprocal(e) f = Mul(c, r) y = Cast<to = 6>(f)",
        "(uint8[16] a, uint8[1] b) => (int32[16] y)",
        one=np.int32(1),
    ),
    "one key of a list": pair(
        *(f"u = Unsqueeze(i, [2]) e = Equal(u, {keys}) f = Cast<to = 1>(e) y = ReduceSum(f, [2])" for keys in "kl"),
        "(int64[1, 4] i) => (float[1, 4, 1] y)",
        k=1000 + 37 * np.arange(100),
        l=1000 + 37 * np.arange(99),
    ),
    "a row of a table behind a Transpose": pair(
        *(f"t = Transpose({name}) y = Gather(t, i)" for name in "ef"), TOKENS, e=TABLE.T, f=changed(TABLE, 12345).T
    ),
}
STEM = "a = AveragePool<kernel_shape = [16], strides = [16]>(x) h = AveragePool<kernel_shape = [8], strides = [8]>(a) "
AUDIO = "(float[1, 1, n] x) => (float[1, 1, m] y)"
SIZES = {
    "an odd number of frames": pair(
        *(
            STEM + f'y = MaxPool<kernel_shape = [2], strides = [2], auto_pad = "SAME_{end}">(h)'
            for end in ("UPPER", "LOWER")
        ),
        AUDIO,
    ),
    "the one size that leaves an axis of 1": pair(
        *(f"h = AveragePool<kernel_shape = [50]>(x) q = Squeeze(h{axes}) y = Softmax(q)" for axes in (", [0]", "")),
        "(float[1, 2, n] x) => (float[2, m] y)",
    ),
    "a remainder and a sign": pair(
        "a = Add(x, 100.) p = Pad(a, [0, 0, 0, 0, 0, 1]) y = MaxPool<kernel_shape = [4], strides = [4]>(p)",
        "a = Add(x, 100.) y = MaxPool<kernel_shape = [4], strides = [4], pads = [0, 1]>(a)",
        AUDIO,
    ),
    "two sizes that must be equal": pair(
        *(f"c = Concat<axis = 1>(a, b) m = MatMul(c, w) y = {y}" for y in ("Slice(m, [0], [100])", "Identity(m)")),
        "(float[n, k] a, float[l, 8] b) => (float[m, 8] y)",
        w=np.vstack([W, W]),
    ),
    "a cap behind strides": pair(STEM + "y = Slice(h, [0], [700], [2])", STEM + "y = Identity(h)", AUDIO),
    "a size in a nested branch": pair(
        *(
            either("k = Equal(8, 8)", f"m = ReduceMax<keepdims = 0>(x) g = Greater(m, 100.) u = If(g)<{branches}>")
            for branches in (
                f"then_branch = c () => (float[] p) {{{p}}}, else_branch = d () => (float[] q) {{q = Neg(x)}}"
                for p in ("p = Slice(x, [0], [512])", "p = Identity(x)")
            )
        ),
        VECTOR,
    ),
    "a remainder": doubled_if(SIZE + "r = Mod(n, 1000) k = Equal(r, 777)"),
    "a square": doubled_if(SIZE + "q = Mul(n, n) k = Equal(q, 549081)"),
    "two sizes at once": doubled_if(TWO_SIZES + "a = Greater(n, 700) b = Greater(w, 900) k = And(a, b)"),
    "the lesser of two sizes": doubled_if(TWO_SIZES + "l = Min(n, w) k = Greater(l, 800)"),
    "a cap on the lesser of two sizes": pair(
        *(f"s = Shape(x) l = ReduceMin(s) {c} y = Slice(x, [0], c)" for c in ("c = Min(l, 600)", "c = Identity(l)")),
        OPEN,
    ),
    "offsets that leave 32 bits": pair(
        SIZE + "r = Range(0, n, 1) y = Mul(r, 30000)",
        SIZE + "r = Range(0, n, 1) c = Cast<to = 6>(r) p = Mul(c, k) y = Cast<to = 7>(p)",
        "(uint8[n] x) => (int64[n] y)",
        k=np.int32(30000),
    ),
    "a step over frames": pair(
        *(f"r = Reshape(x, [-1, 7]) y = Slice(r, [0], [9999999], [0], [{step}])" for step in (128, 100)),
        "(float[1, n] x) => (float[m, 7] y)",
    ),
    "a late maximum": pair(
        "y = ArgMax(x)", "a = ArgMax(x) h = Cast<to = 5>(a) y = Cast<to = 7>(h)", "(float[n] x) => (int64[1] y)"
    ),
    "a long sum of large bytes": pair(
        "p = Cast<to = 7>(a) q = Cast<to = 7>(b) y = MatMul(p, q)",
        "m = MatMulInteger(a, b) y = Cast<to = 7>(m)",
        "(uint8[1, k] a, uint8[k, 1] b) => (int64[1, 1] y)",
    ),
    "a negative count beyond an edge": pair(
        "a = Slice(x, [0], [1500]) y = Slice(a, s, [1500])",
        "y = Slice(x, s, [1500])",
        "(float[n] x, int64[1] s) => (float[m] y)",
    ),
    "a size and a value": pair(
        *(either(SIZE + "q = Mul(n, 3) k = Greater(q, 1500)", u) for u in ("u = Clip(x, -9., 9.)", "u = Identity(x)")),
        VECTOR,
    ),
    "a size and a flag": pair(
        *(either("", "u = Neg(x)", v) for v in ("v = Identity(x)", "v = Slice(x, [0], [128])")),
        "(float[n] x, bool k) => (float[m] y)",
    ),
    "a size behind a count": pair(
        *(
            either("k = Greater(step, 1000)", u, "v = Neg(x)")
            for u in ("u = Slice(x, [-512], [9223372036854775807])", "u = Identity(x)")
        ),
        "(float[n] x, int64 step) => (float[m] y)",
    ),
    "a power that leaves its type at some length": pair(
        "y = Identity(x)",
        SIZE + "r = Range(0, n, 1) f = Cast<to = 1>(r) p = Pow(0.99, f) q = Div(x, p) y = Mul(q, p)",
        VECTOR,
    ),
    "two counts at once": pair(
        "a = Mul(h, w) y = Range(0, a, 1)",
        "d = Mul(h, w) a = Min(d, 250000) y = Range(0, a, 1)",
        "(int64 h, int64 w) => (int64[m] y)",
    ),
    "an empty batch": pair("y = Flatten(x)", "y = Reshape(x, [0, -1])", "(float[n, 3, 4] x) => (float[n, 12] y)"),
    "a row for one length": pair(
        *(SIZE + f"b = Div(n, 100) f = Gather({name}, b) y = Mul(x, f)" for name in "tu"),
        VECTOR,
        t=np.arange(64, dtype="f4"),
        u=changed(np.arange(64, dtype="f4"), 14),
    ),
    "a cap behind a filter": pair(
        *(f"g = Greater(x, 3.) k = Compress(x, g) {y}" for y in ("y = Slice(k, [0], [300])", "y = Identity(k)")), VECTOR
    ),
    "a count beyond a byte": pair(
        "r = Range(0, n, 1) y = Cast<to = 1>(r)",
        "r = Range(0, n, 1) b = Cast<to = 2>(r) y = Cast<to = 1>(b)",
        "(int64 n) => (float[m] y)",
    ),
}
GUESSES = {
    "an index behind a division": pair(
        "b = Div(i, 16) y = Gather(t, b)",
        "c = Cast<to = 3>(i) j = Cast<to = 7>(c) b = Div(j, 16) y = Gather(t, b)",
        TOKENS,
        t=TABLE[:32],
    ),
    "a divisor of 0 that is then raised": pair(
        *(f"d = Add(n, 1) q = Div(9, d) {k} y = Where(k, 0, q)" for k in ("k = LessOrEqual(n, 0)", "k = Less(n, 0)")),
        "(int64[1] n) => (int64[1] y)",
    ),
    "an index on the path that does not read it": pair(
        either("", "g = Gather(t, i) u = Add(x, g)"),
        "g = Gather(t, i) u = Add(x, g) y = Where(k, u, x)",
        "(float[8] x, int64 i, bool k) => (float[8] y)",
        t=W,
    ),
    "an index into an input": pair(
        "y = Gather(x, i)",
        "c = Cast<to = 3>(i) j = Cast<to = 7>(c) y = Gather(x, j)",
        "(float[n] x, int64[9] i) => (float[9] y)",
    ),
    "a distance from 1 that is no mask": pair(
        "d = Sub(1., x) a = Abs(d) t = Mul(a, -4.) y = Softmax(t)", "t = Mul(x, 4.) y = Softmax(t)"
    ),
    "a mask whose last axis is 1": pair(
        "f = Where(m, x, -1000000.) y = Softmax<axis = 1>(f)",
        "y = Softmax<axis = 1>(x)",
        "(float[2, 8, 1] x, bool[2, 8, 1] m) => (float[2, 8, 1] y)",
    ),
    "an override that counts from the end": pair(
        "y = Gather(x, k)",
        "e = Add(k, 1) y = Slice(x, k, e)",
        "(float[8] x, int64[1] k) => (float[m] y)",
        k=np.int64([2]),
    ),
    "an override that is not uniform": pair(
        "g = Mul(x, s) y = MatMul(g, w)",
        "g = MatMul(x, w) y = Mul(g, s)",
        "(float[2, 8] x, float[8] s) => (float[2, 8] y)",
        s=np.ones(8, "f4"),
        w=W,
    ),
    "a row behind OneHot": pair(
        *(f"o = OneHot(i, 1500, v) y = MatMul(o, {table})" for table in "tu"),
        TOKENS,
        v=np.float32([0, 1]),
        t=TABLE[:1500],
        u=changed(TABLE[:1500], 1103),
    ),
    "a row that a step cuts out": pair(
        *(f"e = Add(p, 1) y = Slice({table}, p, e)" for table in "tu"),
        "(int64[1] p) => (float[m, 2] y)",
        t=TABLE[:500],
        u=changed(TABLE[:500], 333),
    ),
    "the last factor of a product": pair(
        *(f"k = Cast<to = 7>(x) t = Slice(k, [0], [{n}]) y = ReduceProd(t)" for n in (97, 96)),
        "(bool[97] x) => (int64[1] y)",
    ),
    "a float that counts": pair(
        "y = Range(0., x, 1.)", "c = Min(x, 512.) y = Range(0., c, 1.)", "(float x) => (float[m] y)"
    ),
    "an override far from its default": pair(
        "y = PRelu(x, a)",
        "m = Mul(x, a) y = Max(x, m)",
        "(float[2, 8] x, float[1] a) => (float[2, 8] y)",
        a=np.float32([0.005]),
    ),
    "an override on another path": pair(
        *(either("", "u = Neg(x)", v) for v in ("v = Mul(x, g)", "v = Identity(x)")),
        "(float[2, 8] x, bool k, float g) => (float[2, 8] y)",
        g=np.float32(1),
    ),
    "an override of an empty default": pair(
        "y = Concat<axis = 0>(p, x)", "y = Identity(x)", "(float[8] x, float[n] p) => (float[m] y)", p=np.float32([])
    ),
    "an override at a threshold": pair(
        *(f"{k} y = Where(k, x, 0.)" for k in ("l = Less(n, 500) k = Not(l)", "k = Greater(n, 500)")),
        "(float[2, 8] x, int64 n) => (float[2, 8] y)",
        n=np.int64(0),
    ),
    "two overrides of one default": pair(
        *(f"n = Neg(x) a = Where(p, x, n) t = Tanh(a) y = Where({flag}, a, t)" for flag in "qp"),
        "(float[2, 8] x, bool p, bool q) => (float[2, 8] y)",
        p=np.bool_(True),
        q=np.bool_(True),
    ),
    "an override beyond a cap": pair(
        "c = Min(k, 64) y = Slice(x, [0], c)",
        "y = Slice(x, [0], k)",
        "(float[100] x, int64[1] k) => (float[m] y)",
        k=np.int64([8]),
    ),
    "a coordinate with a longer axis": pair(
        "y = GatherND(x, i)",
        "b = Cast<to = 3>(i) w = Cast<to = 7>(b) y = GatherND(x, w)",
        "(float[2, 300] x, int64[5, 2] i) => (float[5] y)",
    ),
    "a count that stands for no limit": pair(
        "c = Clip(k, 1, 12) y, j = TopK(x, c)",
        "h = Cast<to = 6>(k) w = Cast<to = 7>(h) c = Clip(w, 1, 12) y, j = TopK(x, c)",
        "(float[12] x, int64[1] k) => (float[m] y)",
    ),
    "two counts that are both negative": pair(
        "c = Max(b, 0) y = Range(a, c, 1)", "y = Range(a, b, 1)", "(int64 a, int64 b) => (int64[m] y)"
    ),
    "an override of another size": pair(
        "m = ReduceMean(p) y = Add(x, m)",
        "s = ReduceSum(p) m = Div(s, 2.) y = Add(x, m)",
        "(float[2, 8] x, float[k] p) => (float[2, 8] y)",
        p=np.float32([1, 2]),
    ),
    "an override of the other sign": pair(
        "a = Abs(g) y = Mul(x, a)", "y = Mul(x, g)", "(float[2, 8] x, float g) => (float[2, 8] y)", g=np.float32(2)
    ),
}
LIST = "(seq(float[?]) s) => (float[?] y)"
ENDS = "a = SequenceAt(s, 0) b = SequenceAt(s, -1) m = Shape(a) n = Shape(b) "
PADDED = " d = Sub(l, n) p = Concat<axis = 0>([0], d) y = Pad(b, p)"
SCAN = "y = Scan<num_scan_inputs = 1, body = b (float[3] h, float[3] v) => (float[3] o) {{{}}}>(z, x)"
STAMPS = "n = Size(x) k = Range(0, n, 1) t = Mul(k, 100000) "
INSIDE = {
    "a long element of a sequence": pair("e = SequenceAt(s, 0) y = Slice(e, [0], [16])", "y = SequenceAt(s, 0)", LIST),
    "a sequence that is not sorted by length": pair(
        ENDS + "l = Max(m, n)" + PADDED, ENDS + "l = Abs(m)" + PADDED, LIST
    ),
    "a guard against NaN in a Scan": pair(
        SCAN.format("n = IsNaN(v) w = Where(n, h, v) o = Add(h, w)"),
        SCAN.format("o = Add(h, v)"),
        "(float[5, 3] x) => (float[3] y)",
        z=np.zeros(3, "f4"),
    ),
    "a multiple of a size that passes through int32": pair(
        STAMPS + "f = Cast<to = 1>(t) y = Mul(f, x)",
        STAMPS + "i = Cast<to = 6>(t) f = Cast<to = 1>(i) y = Mul(f, x)",
        VECTOR,
    ),
    "a product of flags that skips one": pair(
        "k = Cast<to = 7>(x) y = ReduceProd(k)",
        "a = Slice(x, [0], [63]) b = Slice(x, [64], [128]) c = Concat<axis = 0>(a, b) "
        "k = Cast<to = 7>(c) y = ReduceProd(k)",
        "(bool[128] x) => (int64[1] y)",
    ),
    "a tie at a folded threshold that is whole": pair(
        "s = Add(x, 1.) y = Greater(s, 101.)", "y = GreaterOrEqual(x, 100.)", "(float[8] x) => (bool[8] y)"
    ),
}
PLACES = "n = Size(x) p = Range(0, n, 1) "
STEPPED = "n = Shape(x) f = Cast<to = 1>(n) q = Div(f, 1280.) a = Add(q, 1.) {} k = Cast<to = 7>(r) y = Expand(1., k)"
CUT = "n = Shape(x) r = Sub([3000], n) s = Concat<axis = 0>(n, r) h, rest = Split({}, s) y = Add(x, h)"
SCORES = "s = Add(x, z) p = Softmax(s) "
GUARDS = {
    "a guard against NaN behind a product": pair(
        "h = MatMul(x, w) n = IsNaN(h) y = Where(n, 0., h)", "y = MatMul(x, w)", w=W
    ),
    "a guard against a row of -inf": pair(SCORES + "n = IsNaN(p) y = Where(n, 0., p)", SCORES + "y = Identity(p)", XZ),
    "a floor that keeps -inf from a Softmax": pair(
        "s = Add(x, z) m = Max(s, low) y = Softmax(m)", "s = Add(x, z) y = Softmax(s)", XZ, low=np.finfo("f4").min
    ),
    "a shift of positions that is 0 for short inputs": pair(
        PLACES + 'u = Cast<to = 13>(p) b = BitShift<direction = "RIGHT">(u, k) f = Cast<to = 1>(b) y = Add(x, f)',
        "y = Identity(x)",
        VECTOR,
        k=np.uint64(17),
    ),
    "a size that is rounded up at ties": pair(
        STEPPED.format("r = Round(a)"), STEPPED.format("b = Add(a, 0.5) r = Floor(b)"), VECTOR
    ),
    "the last row of a table that is split": pair(
        CUT.format("t"), CUT.format("u"), VECTOR, t=TABLE[:3000, 0], u=changed(TABLE[:3000, 0], 2999)
    ),
    "a softer threshold in a Softplus": pair(
        "c = Greater(x, 10.) s = Softplus(x) y = Where(c, x, s)", "y = Softplus(x)"
    ),
}
WRONG = DECISIONS | SIZES | GUESSES | INSIDE | GUARDS
BOTH_LARGE = TWO_SIZES + "a = Greater(n, 70) b = Greater(w, 50) k = And(a, b)"
HALVING = "y = Loop(200, k, {})<body = b (int64 i, bool c, float[] v) => (bool d, float[] o) "
HALVING += "{{o = Mul(v, 0.5) {} d = Greater(q, 4.)}}>"
TOO_LARGE = "a = Abs(x) m = ReduceMax<keepdims = 0>(a) k = Greater(m, 4.) "
UNTIL = "t = Size(i) k = Equal(t, t) y = Loop(t, k, 0.)<body = b (int64 n, bool c, float a) => (bool d, float o) "
UNTIL += "{j = Gather(i, n) e = Equal(j, 50256) d = Not(e) v = Gather(x, n) o = Add(a, v)}>"
COUNTING = "n = Size(x) k = Equal(n, n) y = Loop(n, k, x)<body = b (int64 i, bool c, float[] s) => (bool d, float[] o) "
COUNTING += "{{o = Tanh(s) j = Add(i, 1) d = {}}}>"
FLOOR = np.triu(np.full((8, 8), -np.inf, "f4"), 1)
RIGHT = {
    "a Softmax that moves behind a TopK, and had underflowed before it": pair(
        "l = MatMul(x, w) p = Softmax(l) v, i = TopK(p, [2]) s = ReduceSum(v, [1]) y = Div(v, s)",
        "l = MatMul(x, w) v, i = TopK(l, [2]) y = Softmax(v)",
        "(float[3, 8] x) => (float[3, 2] y, int64[3, 2] i)",
        w=W,
    ),
    "a condition that only repeats the limit of its Loop": pair(
        *map(COUNTING.format, ("Less(j, n)", "Identity(c)")), "(float[4] x) => (float[4] y)"
    ),
    "the lowest number for the -inf of a table": pair(
        *(f"s = Add(x, {table}) y = Softmax(s)" for table in "tu"),
        "(float[8, 8] x) => (float[8, 8] y)",
        t=W + FLOOR,
        u=np.nan_to_num(W + FLOOR),
    ),
    "an index in the first column of floats that are scaled": pair(
        "s = Mul(x, 0.5) c = Slice(s, [0], [1], [1]) i = Cast<to = 7>(c) y = Gather(t, i)",
        "s = Slice(x, [0], [1], [1]) c = Mul(s, 0.5) i = Cast<to = 7>(c) y = Gather(t, i)",
        "(float[8, 5] x) => (float[8, 1, 2] y)",
        t=TABLE[:2],
    ),
    "a scale that goes into some rows of a table": pair(
        "s = Mul(t, k) c = Slice(s, [0], [2]) y = Add(x, c)",
        "c = Slice(u, [0], [2]) y = Add(x, c)",
        t=W,
        k=changed(np.ones((8, 1), "f4"), 1),
        u=changed(W, 1),
    ),
    "another spelling in a branch that two large sizes choose": pair(
        *(either(BOTH_LARGE, u, "v = Tanh(x)") for u in ("u = Clip(x, 0., 50.)", "r = Relu(x) u = Min(r, 50.)")), OPEN
    ),
    "a zero point as a correction of the product": pair(
        "y = MatMulInteger(x, w, o, z)",
        "m = MatMulInteger(x, w) c = Cast<to = 6>(x) s = ReduceSum(c, [1]) t = Mul(s, k) y = Sub(m, t)",
        "(uint8[2, 8] x) => (int32[2, 8] y)",
        w=(40 * np.abs(W)).astype("u1"),
        o=np.uint8(0),
        z=np.uint8(3),
        k=np.int32(3),
    ),
    "a Loop up to the first end token, as a mask": pair(
        UNTIL,
        "e = Equal(i, 50256) f = Cast<to = 7>(e) c = CumSum<exclusive = 1>(f, 0) k = Equal(c, 0) v = Where(k, x, 0.) "
        "y = ReduceSum<keepdims = 0>(v)",
        "(int64[6] i, float[6] x) => (float y)",
    ),
    "a Loop that halves a factor in place of its tensor": pair(
        TOO_LARGE + HALVING.format("x", "p = Abs(o) q = ReduceMax<keepdims = 0>(p)"),
        TOO_LARGE + HALVING.format("1.", "q = Mul(m, o)").replace("y =", "g =", 1) + " y = Mul(x, g)",
    ),
    "indices from the end, by a remainder": pair(
        "y = Gather(t, i)", "j = Mod(i, 30) y = Gather(t, j)", TOKENS, t=TABLE[:30]
    ),
    "a reciprocal whose product with each multiple of 7 is whole": floored(7),
    "a Softplus without PyTorch's threshold": pair(
        "c = Greater(x, 20.) s = Softplus(x) y = Where(c, x, s)", "y = Softplus(x)"
    ),
    "a Clip where a Tanh is flat": pair("c = Clip(x, -10., 10.) y = Tanh(c)", "y = Tanh(x)"),
    "sizes of a Resize as rounded scales": pair(
        'y = Resize<mode = "linear">(x, "", "", [2, 7])',
        'y = Resize<mode = "linear">(x, "", s)',
        "(float[2, 6] x) => (float[2, 7] y)",
        s=np.float32([1, 1.1666667]),
    ),
    "a threshold that is moved through a Sigmoid": pair(
        "s = Sigmoid(x) y = Greater(s, 0.7)", "y = Greater(x, 0.84729785)", "(float[32] x) => (bool[32] y)"
    ),
    "a Relu behind a fraction": pair("f = Floor(x) d = Sub(x, f) y = Relu(d)", "f = Floor(x) y = Sub(x, f)"),
    "a product of flags in two parts": pair(
        "k = Cast<to = 7>(x) y = ReduceProd(k)",
        "k = Cast<to = 7>(x) a, b = Split(k) p = ReduceProd(a) q = ReduceProd(b) y = Mul(p, q)",
        "(bool[64] x) => (int64[1] y)",
    ),
    "a Relu that is fused": pair(
        "g = Gemm(x, w, b) y = Relu(g)", 'y = com.microsoft.FusedGemm<activation = "Relu">(x, w, b)', w=W, b=QUIET
    ),
    "a branch that is inlined, with a decision that nothing turns": pair(
        either("k = Equal(8, 8)", "s = Atan(x) u = Min(s, 2.)"),
        "s = Atan(x) y = Min(s, 2.)",
    ),
    "tables that are merged": pair(
        "j = Mod(i, 100) y = Gather(t, j)",
        "j = Mod(i, 100) k = Add(j, 50) y = Gather(u, k)",
        TOKENS,
        t=TABLE[50:150],
        u=TABLE[:150],
    ),
    "a Reshape whose shape is an input": pair(
        "r = Reshape(x, s) y = Reshape(r, [16])", "y = Reshape(x, [16])", "(float[2, 8] x, int64[3] s) => (float[16] y)"
    ),
    "inputs that are declared empty": pair(
        "y = Concat<axis = 1>(x, z)", "y = Identity(x)", "(float[n, 0] x, float[n, 0] z) => (float[n, 0] y)"
    ),
    "a narrower sum over a fixed axis": pair(
        "c = Cast<to = 7>(x) q = Mul(c, c) y = ReduceSum(q, [1])",
        "c = Cast<to = 6>(x) q = Mul(c, c) s = ReduceSum(q, [1]) y = Cast<to = 7>(s)",
        "(uint8[n, 256] x) => (int64[n, 1] y)",
    ),
    "a Clip behind a remainder": pair(
        "r = Mod(i, 100) y = Clip(r, 0, 99)", "y = Mod(i, 100)", "(int64[4] i) => (int64[4] y)"
    ),
}
