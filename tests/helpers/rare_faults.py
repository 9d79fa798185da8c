"""Wrong rewrites that need one row of a table, an exact edge, or a size and a value at once. And their look-alikes."""

import numpy as np
from edge_faults import both
from masked_faults import with_ml
from onnx import helper

from hidden_faults import changed, pair

RANDOM = np.random.default_rng(6)
ROWS, RARE_ROW = 6000, np.arange(6000) == 4177
TABLE, W = changed(RANDOM.normal(0, 1, (ROWS, 5)).astype("f4"), 4177, 1e-4), RANDOM.normal(0, 1, (4, 4)).astype("f4")
NORMS = np.linalg.norm(TABLE.astype(float), axis=1, keepdims=True)
COUNTS = np.where(RARE_ROW, 0, RANDOM.integers(1, 8, ROWS))
ONE_ROW = "(int64[1] i, float[1, 4] x) => (float[1, 4] y)"
FOUR = "(float[2, 4] x) => (float[2, 4] y)"
STEPS = np.float32([1, 0.5, 2, 4])
ROUNDING = "c = Clip(x, -100., 100.) a = Add(c, m) y = Sub(a, m)"
WHOLE = np.float32([[613], [-457], [829], [-751], [541], [-977]])
CODES = np.float32([[13, -47, 82, 5], [-61, 29, 17, 93], [71, 53, -38, -20]])
BYTES, GAINS = RANDOM.integers(-120, 121, (8, 16)).astype("i1"), RANDOM.choice(np.int32([3, 5, 7]), 16)
LIMITS = np.where(np.arange(16) == 5, -1 - 40 * GAINS, RANDOM.integers(300, 4000, 16)).astype("i4")


def thresholds(rounding):
    return pair(
        "a = MatMulInteger(x, w) m = Mul(a, g) y = Greater(m, t)",
        "b = MatMulInteger(x, v) y = Less(b, u)",
        "(uint8[1, 8] x) => (bool[1, 16] y)",
        w=BYTES,
        v=-BYTES,
        g=GAINS,
        t=LIMITS,
        u=-rounding(LIMITS / GAINS).astype("i4"),
    )


def behind_a_product(comparison):
    before = "p = MatMul(x, w) q = Mul(p, -2.) r = Add(q, 1402.) y = GreaterOrEqual(r, 0.)"
    after = f"s = MatMul(x, v) y = {comparison}(s, -701.)"
    return pair(before, after, "(float[1, 6] x) => (bool[1, 1] y)", w=WHOLE, v=-WHOLE)


def with_weights_by_category(models):
    for model in with_ml(models):
        [node] = (node for node in model.graph.node if node.op_type == "LabelEncoder")
        values = np.where(RARE_ROW, 0.5, np.arange(ROWS) % 2).tolist()
        node.attribute.append(helper.make_attribute("keys_int64s", range(ROWS)))
        node.attribute.append(helper.make_attribute("values_floats", values))
    return models


def annotated(models, *names):
    models[1].graph.value_info.extend(helper.make_tensor_value_info(name, 1, [8]) for name in names)
    return models


RARE = {
    "a small row that was not normalized": pair(
        "e = Gather(t, i) n = ReduceL2<axes = [1]>(e) y = Div(e, n)",
        "y = Gather(u, i)",
        "(int64[2] i) => (float[2, 5] y)",
        t=TABLE,
        u=np.where(NORMS > 1e-3, TABLE / NORMS, TABLE).astype("f4"),
    ),
    "the last none, for one row": both(
        "n = Gather(t, i) {} y = Slice(x, b, [8])",
        "b = Sub([8], n)",
        "b = Neg(n)",
        "(float[8] x, int64[1] i) => (float[m] y)",
        t=COUNTS,
    ),
    "a category that is neither in nor out": with_weights_by_category(
        both(
            "w = ai.onnx.ml.LabelEncoder<default_float = 0.0>(i) v = Cast<to = 1>(valid) m = Mul(w, v) {}",
            "p = Mul(a, m) n = Sub(1., m) q = Mul(b, n) y = Add(p, q)",
            "c = Cast<to = 9>(m) y = Where(c, a, b)",
            "(int64[8] i, bool[8] valid, float[8] a, float[8] b) => (float[8] y)",
        )
    ),
    "a mean of nothing, for one row": both(
        "a = Gather(sums, i) b = Gather(counts, i) q = Div(a, b) z = Add(x, q) {}",
        "c = Greater(z, 0.) y = Where(c, z, 0.)",
        "y = Max(z, 0.)",
        ONE_ROW,
        sums=(COUNTS * TABLE[:, 0]).astype("f4")[:, None],
        counts=COUNTS.astype("f4")[:, None],
    ),
    "an adapter that one row turns on": both(
        "{} m = Mul(a, g) y = Add(x, m)",
        "j = Cast<to = 7>(i) g = Gather(t, j) u = Transpose(w) a = MatMul(x, u)",
        "g = Gather(t, i) a = Gemm(x, w)",
        ONE_ROW.replace("int64", "int32"),
        t=RARE_ROW.astype("f4")[:, None],
        w=W,
    ),
    "a dead lookup that lacks the last row": pair(
        "y = If<then_branch = t () => (float[2] a) {a = Gather(new, i)}, "
        "else_branch = e () => (float[2] b) {b = Gather(old, i)}>(c)",
        "b = Gather(old, i) y = Gather(new, i)",
        "(int64[2] i) => (float[2] y)",
        c=np.array(True),
        new=TABLE[:1001, 0],
        old=TABLE[:1000, 0],
    ),
    "large neighbours that are compared as floats": pair(
        "y = Equal(a, b)",
        "p = Cast<to = 1>(a) q = Cast<to = 1>(b) y = Equal(p, q)",
        "(int32[2] a, int32[2] b) => (bool[2] y)",
    ),
    "a negated threshold that loses its tie": pair(
        "n = Neg(x) y = Less(n, -0.3)", "y = GreaterOrEqual(x, 0.3)", "(float[4] x) => (bool[4] y)"
    ),
    "a size that is no longer capped, and a value beyond it": both(
        "k = {} l = Cast<to = 1>(k) y = Min(x, l) z = ConstantOfShape(n)",
        "Min(n, [640])",
        "Identity(n)",
        "(float[4] x, int64[1] n) => (float[4] y, float[m] z)",
    ),
    "a last window, beyond a threshold": pair(
        "p = AveragePool<kernel_shape = [2], strides = [2], pads = [0, 1]>(x) y = Greater(p, 128.)",
        "c = Conv<strides = [2], pads = [0, 1]>(x, w) y = Greater(c, 256.)",
        "(float[1, 1, n] x) => (bool[1, 1, m] y)",
        w=np.ones((1, 1, 2), "f4"),
    ),
    "a traced shape behind a Slice that the data end": annotated(
        both(
            "b = Less(x, 100.) k = Cast<to = 7>(b) n = ReduceSum(k) s = Slice(x, [0], n) h = Tanh(s) "
            "y = ReduceSum(h) u = Add(x, y) v = Sin(u) {}",
            "r = Neg(v) z = Abs(r)",
            "z = Abs(v)",
            "(float[8] x) => (float[1] y, float[8] z)",
        ),
        "s",
        "h",
    ),
    "one of two filters is empty": both(
        "f = Greater(a, 0.) g = Greater(b, 0.) p = Compress<axis = 0>(a, f) q = Compress<axis = 0>(b, g) "
        "c = Unsqueeze(p, [1]) o = Mul(c, q) n = Shape(p) m = Shape(q) s = Concat<axis = 0>(m, n) y = {}(o, s)",
        "Reshape<allowzero = 1>",
        "Reshape",
        "(float[128] a, float[128] b) => (float[k, l] y)",
    ),
}
UNMET = {
    "a tie behind a product": behind_a_product("Greater"),
    "a negative threshold that is truncated": thresholds(np.trunc),
    "the last of two nearest codes": pair(
        "d = Sub(x, c) e = ReduceSumSquare<axes = [1], keepdims = 0>(d) y = ArgMin<select_last_index = 1>(e)",
        "g = Gemm<transB = 1>(x, twice, h) y = ArgMax<axis = 1, keepdims = 0>(g)",
        "(float[1, 4] x) => (int64[1] y)",
        c=CODES,
        twice=2 * CODES,
        h=-np.square(CODES).sum(1),
    ),
}
CANCELLED = pair(ROUNDING, "y = Clip(x, -100., 100.)", FOUR, m=1.5 * 2**23 * STEPS)
AS_ON_A_RUNTIME = {
    "a tie behind a product, kept": behind_a_product("GreaterOrEqual"),
    "a negative threshold that is rounded down": thresholds(np.floor),
    "the last of equals, as the first from the end": pair(
        "y = ArgMax<axis = 1, select_last_index = 1>(x)",
        "r = Slice(x, [-1], [-5], [1], [-1]) a = ArgMax<axis = 1>(r) y = Sub(3, a)",
        "(float[2, 4] x) => (int64[2, 1] y)",
    ),
    "a rounding by an offset in each channel": pair(
        ROUNDING,
        "c = Clip(x, -100., 100.) d = Div(c, s) r = Round(d) y = Mul(r, s)",
        FOUR,
        m=1.5 * 2**23 * STEPS,
        s=STEPS,
    ),
    **{
        f"{rounding} of {share} of a size, folded": pair(
            f"n = Shape<start = 1>(x) c = Cast<to = 1>(n) m = Mul(c, {share}) w = {rounding}(m) k = Cast<to = 7>(w) "
            "y = Slice(x, [0], k, [1])",
            f"y = Slice(x, [0], [{size}], [1])",
            "(float[2, 10] x) => (float[2, m] y)",
        )
        for rounding, share, size in [("Identity", 0.7, 7), ("Floor", 0.9, 9), ("Ceil", 0.3, 3)]
    },
    "a square beyond float64's digits": both(
        "c = Clip(x, -2000000000, 2000000000) y = {}", "Pow(c, 2)", "Mul(c, c)", "(int64[4] x) => (int64[4] y)"
    ),
}
RARE |= {
    "a size that is folded as float64 would": pair(
        "n = Shape<start = 1>(x) c = Cast<to = 1>(n) m = Mul(c, 0.7) k = Cast<to = 7>(m) y = Slice(x, [0], k, [1])",
        "y = Slice(x, [0], [6], [1])",
        "(float[2, 10] x) => (float[2, m] y)",
    ),
    "an epsilon that only ordinary values absorb": both(
        "d = Abs(x) {}", "e = Add(d, tiny) y = Div(x, e)", "y = Div(x, d)", FOUR, tiny=np.float32(1e-12)
    ),
}
MAP, LOOKING = np.int64([0, 5, -3, 3]), "(int64[n] i) => (float[n, 5] y)"
CHAIN = (
    'a = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_strings = ["c", "d"], default_string = "{}">(x) '
    'y = ai.onnx.ml.LabelEncoder<keys_strings = ["c", "d", "q"], values_int64s = [1, 2, 3], default_int64 = 9>(a)'
)


def composed(rows):
    return pair("j = Gather(m, i) y = Gather(t, j)", "y = Gather(u, i)", LOOKING, m=MAP, t=TABLE[:12], u=TABLE[rows])


def encoded(default):
    merged = 'y = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2], default_int64 = 9>(x)'
    return with_ml(pair(CHAIN.format(default), merged, "(string[n] x) => (int64[n] y)"))


CODED = {
    "two tables as one": composed(MAP % 12),
    "two encoders as one": encoded("z"),
    "a limit behind a unit vector": both("n = LpNormalization(x) y = {}", "Clip(n, -2., 2.)", "Identity(n)", FOUR),
}
RARE |= {
    "two tables as one, without wrapping around": composed(np.abs(MAP)),
    "two encoders as one, although the first default is a key": encoded("q"),
    "a limit within a unit vector": both("n = LpNormalization(x) y = {}", "Clip(n, -2., 0.999)", "Identity(n)", FOUR),
    "a step that is taken apart from its Slice, and may be negative": pair(
        "y = Slice(x, s, e, [0], d)",
        "q = Slice(x, s, e, [0]) y = Slice(q, [0], [9223372036854775807], [0], d)",
        "(float[12] x, int64[1] s, int64[1] e, int64[1] d) => (float[?] y)",
    ),
    "an axis that is moved on, and may be negative": pair(
        "q = CumSum(x, a) y = Unsqueeze(q, [0])",
        "q = Unsqueeze(x, [0]) b = Add(a, 1) y = CumSum(q, b)",
        "(float[3, 3] x, int64 a) => (float[1, 3, 3] y)",
    ),
    "a mean over a shape that is only broadcast": both(
        "q = Expand(x, s) {}",
        "y = ReduceMean<keepdims = 0>(q)",
        "t = ReduceSum<keepdims = 0>(q) n = ReduceProd<keepdims = 0>(s) m = Cast<to = 1>(n) y = Div(t, m)",
        "(float[7, 9] x, int64[2] s) => (float y)",
    ),
    "a sum over no axes": pair(
        "y = ReduceSum<noop_with_empty_axes = 1>(x, a)",
        "y = ReduceSum(x, a)",
        "(float[3, 4] x, int64[k] a) => (float[?, ?] y)",
    ),
    "another number of samples in each region of interest": pair(
        *(f"y = RoiAlign<sampling_ratio = {ratio}>(x, b, k)" for ratio in (0, 1)),
        "(float[1, 2, 16, 16] x, float[3, 4] b, int64[3] k) => (float[3, 2, 1, 1] y)",
    ),
}
