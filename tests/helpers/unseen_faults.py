"""Wrong rewrites whose fault lies in a part of the model that ordinary runs never read."""

import numpy as np
from onnx import helper, numpy_helper

from hidden_faults import BOTH_LARGE, CENTRE, NEAR, SIZE, TABLE, VECTOR, W, changed, either, pair
from rewrite_pairs import OPEN, XZ, spelt

RANDOM = np.random.default_rng(1)


def quick_gelu_beside_its_function(alpha):
    """The function's body is x·σ(x), and the kernel's x·σ(αx)."""
    body = '<domain: "com.microsoft", opset_import: ["" : 17]> QuickGelu (a) => (b) {s = Sigmoid(a) b = Mul(a, s)}'
    return spelt("s = Sigmoid(x) y = Mul(x, s)"), spelt(
        f"y = com.microsoft.QuickGelu<alpha = {alpha}>(x)", functions=body
    )


def with_sparse_default(models):
    for each in models:
        values, places = numpy_helper.from_array(np.float32([1]), "z"), numpy_helper.from_array(np.int64([0]))
        each.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 8]))
    return models


GRID, HEADS = (
    RANDOM.normal(0, 1, (90, 90)).astype("f4"),
    "com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>",
)
STEP = (
    "(float[2, 1, 16] q, float[2, 1, 8, 16] k, float[2, 1, 8, 16] v, int32[2] n, int32 t) => "
    "(float[2, 1, 16] y, float[2, 1, a, 16] K, float[2, 1, a, 16] V)"
)
CACHES = "u = Unsqueeze(x, [1]) a = Concat<axis = 2>(p, u) b = Concat<axis = 2>(q, u) "
CACHES += "n = Size({}) f = Cast<to = 1>(n) y = Div(x, f)"
TRIPS = (
    "k = Equal(n, n) {} = Loop({}, k, x)<body = b (int64 i, bool c, float[4] s) => (bool d, {}) {{d = Identity(c) {}}}>"
)
LATE = "l = Greater(i, ten) m = {} o = Where(l, m, s)"
FEW = "m = Greater(x, 0.5) k = Compress(x, m) n = Shape(k) c = {}(n, 20) a = ReduceSum(k) y = Where(c, 0., a)"


def annotated(proto, *names):
    proto.graph.value_info.extend(helper.make_tensor_value_info(name, 1, [8]) for name in names)
    return proto


DISTINCT = "u = Unique(x) a = Tanh(u) b = Softmax(a) s = ReduceMax(b) c = Mul(x, s) d = Softmax(c) y = ReduceMax(d)"
SPARSE = np.where(np.arange(5000)[:, None] == 1234, TABLE[:5000], 0)
BLOCK = '<domain: "custom", opset_import: ["" : 17]> Block (a) => (b) {{{} b = Tanh(a)}}'
UNSEEN = {
    "a dead node in a function": tuple(
        spelt("y = custom.Block(x)", VECTOR, functions=BLOCK.format(dead))
        for dead in ("", "k = Constant<value_ints = [-1, 2]>() d = Reshape(a, k)")
    ),
    "two dimensions that are declared as one": tuple(
        spelt(
            "p = Tanh(x) q = Softmax(p) r = ReduceMax<axes = [0]>(q) s = Mul(z, r) t = Softmax(s) u = Softmax(t) "
            "y = ReduceMax<axes = [0]>(u)",
            f"(float[n, 8] x, float[{rows}, 8] z) => (float[1, 8] y)",
        )
        for rows in "mn"
    ),
    "a sparse table that is dropped beside one that changed": pair(
        "k = Gather(t, j) d = Gather(s, i) a = Add(k, d) y = Add(a, 1.5)",
        "y = Gather(u, j)",
        "(int64[4] i, int64[4] j) => (float[4, 2] y)",
        t=TABLE[:2],
        u=TABLE[:2] + 1.5,
        s=SPARSE,
    ),
    "one flag among many": pair(
        *(f"c = Cast<to = 6>(x) g = Gather(c, {places}) y = ReduceMin(g)" for places in "pq"),
        "(bool[48] x) => (int32[1] y)",
        p=np.arange(40),
        q=np.delete(np.arange(40), 23),
    ),
    "a branch that two large sizes choose": pair(
        *(either(BOTH_LARGE, u, "v = Tanh(x)") for u in ("u = Clip(x, -50., 50.)", "u = Identity(x)")), OPEN
    ),
    "a clamp on the late trips of a Loop": pair(
        *(TRIPS.format("y", "n", "float[4] o", LATE.format(m)) for m in ("Min(s, cap)", "Identity(s)")),
        "(int64 n, float[4] x) => (float[4] y)",
        ten=np.int64(10),
        cap=np.float32(30),
    ),
    "a Loop that always takes a trip": pair(
        *(
            f"m = {m} " + TRIPS.format("e, y", "m", "float[4] o, float[4] r", "o = Tanh(s) r = Identity(o)")
            for m in ("Identity(n)", "Max(n, 1)")
        ),
        "(int64 n, float[4] x) => (float[t, 4] y)",
    ),
    "a count of detections that is off by one": pair(
        *map(FEW.format, ("Less", "LessOrEqual")), "(float[1000] x) => (float[1] y)"
    ),
    "the tails of a small draw": pair(
        *(f"z = RandomNormalLike(x) t = {t} y = Add(x, t)" for t in ("Clip(z, -3.5, 3.5)", "Identity(z)"))
    ),
    "one cell of a table whose columns have an index each": pair(
        "y = GatherElements(t, i)",
        "y = GatherElements(u, i)",
        "(int64[1, 16] i) => (float[1, 16] y)",
        t=TABLE.reshape(-1, 16),
        u=changed(TABLE.reshape(-1, 16), (1123, 7)),
    ),
    "a dead lookup that rejects far positions": pair(
        *(f"{dead} f = Cast<to = 1>(p) y = Sin(f)" for dead in ("", "d = Gather(t, p)")),
        "(int64[4] p) => (float[4] y)",
        t=TABLE[:512],
    ),
    "an annotation with a size that the data decide": (
        spelt(DISTINCT, "(float[8] x) => (float[1] y)"),
        annotated(spelt(DISTINCT, "(float[8] x) => (float[1] y)"), *"uabcd"),
    ),
    "a dead node that rejects odd sizes": pair("y = Relu(x)", "d = Reshape(x, [-1, 2]) y = Relu(x)", VECTOR),
    "a function that the runtime replaces by its kernel": quick_gelu_beside_its_function(1.702),
    "a constant that is merged into an overridable one": pair(
        "y = Mul(x, 2) z = Add(x, k)",
        "y = Mul(x, k) z = Add(x, k)",
        "(int64[4] x, int64 k) => (int64[4] y, int64[4] z)",
        k=np.int64(2),
    ),
    "a sparse default that is folded": with_sparse_default(
        pair("d = Mul(z, 0.03125) y = Add(x, d)", "y = Add(x, e)", XZ, e=np.eye(1, 16, dtype="f4").reshape(2, 8) / 32)
    ),
    "a vector of which one element is a count": pair(
        *(
            f"h = Slice(p, [0], [1]) n = Cast<to = 7>(h) y = Tile(x, n) r = {op}(p) z = Tanh(r)"
            for op in ("Relu", "Identity")
        ),
        "(float[6] p, float[3] x) => (float[m] y, float[6] z)",
    ),
    "a matrix of which one column is an index": pair(
        *(f"c = Slice(x, [0], [1], [1]) y = Gather(t, c) n = Cast<to = {to}>(x) z = Cast<to = 1>(n)" for to in (7, 3)),
        "(int64[4, 3] x) => (float[4, 1, 2] y, float[4, 3] z)",
        t=TABLE[:10],
    ),
    "one length for all rows of a cache": pair(
        f"y, K, V = {HEADS}(q, q, q, k, v, n, t)", f"m = Gather(n, [0, 0]) y, K, V = {HEADS}(q, q, q, k, v, m, t)", STEP
    ),
    "one length for two caches": pair(
        *map(CACHES.format, "ba"),
        "(float[B, S, 4] x, float[B, 1, P, 4] p, float[B, 1, Q, 4] q) => "
        "(float[B, S, 4] y, float[B, 1, c, 4] a, float[B, 1, d, 4] b)",
    ),
    "a text in an attribute": pair(
        *(f'c = Constant<value_string = "{text}">() y = Equal(x, c)' for text in ("<PAD>", "<pad>")),
        "(string[4] x) => (bool[4] y)",
        19,
    ),
    "a row of a table that an input scales": pair(
        *(f"w = Mul({table}, g) y = Gather(w, i)" for table in "tu"),
        "(int64[2] i, float[2] g) => (float[2, 2] y)",
        t=TABLE[:5000],
        u=changed(TABLE[:5000], 1234),
    ),
    "one cell of a table with two indices": pair(
        "y = GatherND(t, i)", "y = GatherND(u, i)", "(int64[2, 2] i) => (float[2] y)", t=GRID, u=changed(GRID, (71, 37))
    ),
    "a filter that lets just one element through": pair(
        "m = Greater(x, 0.) y = Compress(x, m)",
        "r = Relu(x) n = NonZero(r) i = Squeeze(n) y = Gather(x, i)",
        "(float[64] x) => (float[m] y)",
    ),
}
PEAK, SCORED = "p = ArgMax(z) ", "(float[2000] z, float[2000, 4] x) => (float[m] y)"
PHRASE = "e = Equal(i, [11, 523, 97, 4001, 35, 260]) f = Cast<to = 1>(e) h = ReduceMin(f) "
DECODING = "k = Equal(i, i) e, y = Loop({}, k, i, 0.)<body = b "
DECODING += "(int64 n, bool c, int64 t, float s) => (bool d, int64 u, float o)"
DECODING += " {{u = Gather(following, t) g = Cast<to = 9>(u) {} o = Add(m, step)}}>"


def decoding(*forms, following):
    """Only the token 3001 goes on for long."""
    numbers = {"step": np.float32(0.75), "low": np.float32(-20), "high": np.float32(20)}
    numbers |= {
        "few": np.int64(50),
        "many": np.int64(100),
        "following": np.where(np.arange(5000) == 3001, 3001, following),
    }
    return pair(*(DECODING.format(*each) for each in forms), "(int64 i) => (float y)", **numbers)


# No search is sure to find their witnesses, but none of them may pass.
OUT_OF_REACH = {
    "a limit in the condition of a Loop that hardly runs": decoding(
        *(('""', f"l = Less(n, {most}) d = And(g, l) m = Identity(s)") for most in ("many", "few")), following=0
    ),
    "a Clip that only late trips reach": decoding(
        *(("many", f"d = Identity(g) m = {m}") for m in ("Clip(s, low, high)", "Identity(s)")),
        following=np.maximum(np.arange(5000) % 4 - 1, 0),
    ),
    "a block of a table that is cropped": pair(
        *(f"e = Add(p, 4) c = Slice({table}, p, e) y = Add(x, c)" for table in "tu"),
        "(int64[2] p, float[4, 4] x) => (float[4, 4] y)",
        t=GRID,
        u=changed(GRID, (slice(50, 54), slice(70, 74))),
    ),
    "one cell behind two lookups": pair(
        "r = Gather(t, i) y = Gather(r, j)",
        "r = Gather(u, j) y = Gather(r, i)",
        "(int64 i, int64 j) => (float y)",
        t=GRID,
        u=changed(GRID.T, (71, 37)),
    ),
    "two rare masks in another order": pair(
        *(
            f"m = Equal(i, 32000) n = Equal(j, 77) t = Where({first}, x) y = Where({second}, t)"
            for first, second in (("m, 5.", "n, -3."), ("n, -3.", "m, 5."))
        ),
        "(int64[8] i, int64[8] j, float[8] x) => (float[8] y)",
    ),
    "counts in a narrower type": pair(
        *(f'h = ScatterElements<reduction = "add">({z}, i, {o}) y = Cast<to = 7>(h)' for z, o in ("zo", "ZO")),
        "(int64[12] i) => (int64[256] y)",
        z=np.zeros(256, "i4"),
        o=np.full(12, 3000, "i4"),
        Z=np.zeros(256, "i2"),
        O=np.full(12, 3000, "i2"),
    ),
    "a branch for sizes that are too much work": pair(
        *(
            either(SIZE + "k = Greater(n, 900000) m = MatMul(x, w)", u, "v = Tanh(m)")
            for u in ("u = Clip(m, 0., 60.)", "u = Relu(m)")
        ),
        "(float[n, 8] x) => (float[n, 8] y)",
        w=W,
    ),
    "a sum that was wide behind narrow products": pair(
        "a = Cast<to = 6>(x) p = Mul(a, w) q = Cast<to = 7>(p) y = ReduceSum(q, [1])",
        "a = Cast<to = 6>(x) m = MatMul(a, v) y = Cast<to = 7>(m)",
        "(int16[1, 256] x) => (int64[1, 1] y)",
        w=np.resize(np.int32([400, -400, -400]), (1, 256)),
        v=np.resize(np.int32([400, -400, -400]), (256, 1)),
    ),
    "a NaN that is broadcast": pair(
        *(
            f"{NEAR} n = Neg(near) u = Sqrt(n) v = Mul(u, c) {test}"
            for test in ("l = Less(v, 12.) y = Not(l)", "y = GreaterOrEqual(v, 12.)")
        ),
        "(float[2, 8] x) => (bool[2, 8] y)",
        **CENTRE,
    ),
    "a TopK that need not sort": pair(
        *(f"n = Shape(x) d = Div(n, 32) k = Add(d, 1) y, i = TopK<sorted = {flag}>(x, k)" for flag in (1, 0)), VECTOR
    ),
    "a clamp on a start that follows from the data": pair(
        *(
            PEAK + f"s = {s} e = Add(s, 2) c = Slice(x, s, e) y = Reshape(c, [-1])"
            for s in ("Min(p, 1998)", "Identity(p)")
        ),
        SCORED,
    ),
    "a Slice whose length follows from the data": pair(
        *(
            PEAK + f"s = Slice(x, p, [2000]) q = {op}(s) r = ReduceMean<axes = [0]>(q) y = Reshape(r, [-1])"
            for op in ("Identity", "Squeeze")
        ),
        SCORED,
    ),
    "a factor that looks like a mask": pair(
        *(
            PHRASE + f"g = Greater(i, 0) k = Cast<to = 1>(g) w = Add(k, h) u = {u} y = Mul(u, w)"
            for u in ("Mul(x, w)", "Identity(x)")
        ),
        "(int64[6] i, float[6] x) => (float[6] y)",
    ),
    "a twin that NaN can reach": pair(
        *(
            f"m = ReduceSum(x) {test('y', 'm')} {NEAR} n = Neg(near) u = Log(n) {test('z', 'u')}"
            for test in ("{0}l = Less({1}, 6.) {0} = Not({0}l)".format, "{} = GreaterOrEqual({}, 6.)".format)
        ),
        "(float[2, 8] x) => (bool[1, 1] y, bool[1, 1] z)",
        **CENTRE,
    ),
    "a size in a branch that no probe takes": pair(
        *(
            either(
                PHRASE + "k = Cast<to = 9>(h)",
                f"s = Squeeze({operands}) p = Softmax<axis = 0>(s) u = Reshape(p, [-1])",
                "v = Reshape(x, [-1])",
            )
            for operands in ("x, [1]", "x")
        ),
        "(int64[6] i, float[n, 1, 4] x) => (float[m] y)",
    ),
}
