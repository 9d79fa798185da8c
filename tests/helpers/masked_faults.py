"""Wrong rewrites whose difference a later node hides, or that an earlier node moves away from the usual values."""

import numpy as np
from edge_faults import both

from hidden_faults import changed, pair

RANDOM = np.random.default_rng(5)


def normal(*shape):
    return RANDOM.normal(0, 1, shape).astype("f4")


ROW, SINGLE = "(float[1, 16] x) => (float[1, 16] y)", "(float[1, 16] x) => (float[1, 1] y)"
CENTRE, BIAS = {"c": normal(1, 16)}, {"b": np.float32([RANDOM.permutation(16) * 17 + 1]) / 1024}
NEAR = "d = Sub(x, c) a = Abs(d) e = Sub(a, 0.125) "
CLEANING = "m = Greater(l, 0.) y = Where(m, l, 0.)", "y = Relu(l)"
TAPS, TABLE, POSITIONS = 0.5 + np.abs(normal(1, 1, 8)), normal(300, 300), normal(512, 4)
EDGES = np.float32([RANDOM.permutation(512) * 3 - 700]) / 128
SCALES = changed(np.float32([RANDOM.choice([2, 4], 512)]), (0, 317), -1)
BEYOND = (
    "s{0} = Shape<start = {0}, end = {1}>(x) d{0} = Squeeze(s{0}) r{0} = Range(0, d{0}, 1) b{0} = Greater(r{0}, {2}) "
)
STAGES = "".join(f"a{n} = Add(h{n}, {n}.5) h{n + 1} = Where(f{n}, a{n}, h{n}) " for n in range(9))
TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0, 0, 0],
    nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [0, 0, 0, 0, 0],
    nodes_values = [37.0, 37.01, 0.0, 0.0, 0.0], nodes_truenodeids = [1, 2, 0, 0, 0],
    nodes_modes = ["BRANCH_GT", "BRANCH_LEQ", "LEAF", "LEAF", "LEAF"], nodes_falsenodeids = [3, 4, 0, 0, 0],
    target_treeids = [0, 0, 0], target_nodeids = [2, 3, 4], target_ids = [0, 0, 0], target_weights = [9.0, 1.0, 1.0]>"""
ODD = np.arange(TABLE.size).reshape(TABLE.shape) == 211 * 300 + 173
CELL = "(int64[1] i, int64[1] j) => (float[1, 1] y)"


def with_ml(models):
    for model in models:
        model.opset_import.add(domain="ai.onnx.ml", version=3)
    return models


MASKED = {
    "a tap that counts from a length on, for one speaker": both(
        "c = Conv<pads = [{} g = Gather(gain, i) p = Mul(c, g) y = Add(x, p)",
        "7, 0]>(x, w)",
        "6, 0]>(x, v)",
        "(float[1, 1, n] x, int64[1] i) => (float[1, 1, n] y)",
        w=TAPS,
        v=TAPS[..., 1:],
        gain=np.float32(np.arange(5000) == 4321),
    ),
    "a count that is capped, behind a hinge": both(
        "{} s = ReduceSum(v, [1]) d = Sub(s, 100.) y = Relu(d)",
        "v, at = TopK(x, k)",
        "t, at = TopK(x, [4]) v = Slice(t, [0], k, [1])",
        "(float[2, 16] x, int64[1] k) => (float[2, 1] y)",
    ),
    "positions that are cut short, behind a threshold": both(
        "s = Shape<end = 1>(x) n = Squeeze(s) r = Range(0, n, 1) {} a = Add(x, e) y = ThresholdedRelu<alpha = 20.0>(a)",
        "o = OneHot(r, 512, on) e = MatMul(o, full)",
        "o = OneHot(r, 400, on) e = MatMul(o, short)",
        "(float[n, 4] x) => (float[n, 4] y)",
        on=np.float32([0, 1]),
        full=POSITIONS,
        short=POSITIONS[:400],
    ),
    "a length down the path of the tenth flag": both(
        f"h0 = Tanh(x) {STAGES} y = If<then_branch = t () => (float[n, 1] u) {{{{u = ReduceSum(h9, [1])}}}}, "
        "else_branch = e () => (float[n, 1] v) {{ {} v = ReduceMean<axes = [1]>(c) }}>(f9)",
        "c = Identity(h9)",
        "c = Slice(h9, [0], [512], [1])",
        f"(float[n, m] x, {', '.join(f'bool f{n}' for n in range(10))}) => (float[n, 1] y)",
    ),
    "the corner of three sizes": pair(
        "".join(BEYOND.format(axis, axis + 1, edge) for axis, edge in enumerate((11, 39, 299)))
        + "p = Reshape(b0, [-1, 1, 1]) q = Reshape(b1, [-1, 1]) u = And(p, q) m = And(u, b2) t = Tanh(x) "
        "y = Where(m, 0., t)",
        "y = Tanh(x)",
        "(float[a, b, c] x) => (float[a, b, c] y)",
    ),
    "one row of noise for all": both(
        "n = RandomNormal<shape = [{}, 4099], seed = 1.0>() y = Add(x, n)",
        2,
        1,
        "(float[2, 4099] x) => (float[2, 4099] y)",
    ),
    "a tie behind a bias": both(
        "s = Add(x, b) y = ArgMax<axis = 1, select_last_index = {}>(s)",
        1,
        0,
        "(float[1, 16] x) => (int64[1, 1] y)",
        **BIAS,
    ),
    "a norm of 0 behind a shift": pair(
        "d = Sub(x, c) y = LpNormalization<axis = 1>(d)",
        "e = Sub(c, x) n = ReduceL2<axes = [1]>(e) m = Neg(n) y = Div(e, m)",
        ROW,
        **CENTRE,
    ),
    "a tie in one of many channels": pair(
        "m = Mul(x, scale) a = Add(m, shift) y = Greater(a, 0.)",
        "m = Mul(x, 8.) d = Sub(m, edge) g = Greater(d, 0.) y = Xor(g, flip)",
        "(float[1, 512] x) => (bool[1, 512] y)",
        scale=SCALES,
        shift=-SCALES * EDGES,
        edge=8 * EDGES,
        flip=SCALES < 0,
    ),
    "NaN from the logarithm of a sum": both(NEAR + "l = ReduceLogSum<axes = [1]>(e) {}", *CLEANING, SINGLE, **CENTRE),
    "NaN from the root of a mean": both(
        NEAR + "v = ReduceMean<axes = [1]>(e) r = Sqrt(v) l = Mul(x, r) {}", *CLEANING, ROW, **CENTRE
    ),
    "an infinity that a Relu clips": both(
        "d = Sub(x, c) a = Abs(d) l = Log(a) {}",
        "y = Relu(l)",
        "b = Abs(l) s = Add(l, b) y = Mul(s, 0.5)",
        ROW,
        **CENTRE,
    ),
    "a key that is a count too": with_ml(
        both(
            "g = ai.onnx.ml.LabelEncoder<keys_int64s = [1, 2, 100], values_floats = [1.5, 2.5, {}], "
            "default_float = 1.0>(n) t = Tile(x, n) y = Mul(t, g)",
            4.5,
            2.5,
            "(float[2] x, int64[1] n) => (float[m] y)",
        )
    ),
}

WELL_MASKED = {
    "repeated values behind a bias": both(
        "s = Add(x, b) {} y = ReduceSum(u)",
        "u = Unique(s)",
        "u = Identity(s)",
        "(float[16] x) => (float[1] y)",
        b=BIAS["b"][0],
    ),
    "two rare masks of one input": both(
        "k = Mod(i, 997) m = Equal(k, 5) j = Mod(i, 991) n = Equal(j, 700) {}",
        "t = Where(n, b, x) y = Where(m, a, t)",
        "u = Where(m, a, x) y = Where(n, b, u)",
        "(int64[1, 16] i, float[1, 16] x, float[1, 16] a, float[1, 16] b) => (float[1, 16] y)",
    ),
    "a cell that missed a shift": pair(
        "r = Gather(t, i) c = Gather<axis = 1>(r, j) y = Add(c, 1.5)",
        "q = Gather(u, i) y = Gather<axis = 1>(q, j)",
        CELL,
        t=TABLE,
        u=np.where(ODD, TABLE, TABLE + 1.5),
    ),
    "a cell that missed its column's scale": pair(
        "r = Gather(t, i) c = Gather<axis = 1>(r, j) f = Gather(s, j) y = Mul(c, f)",
        "q = Gather(u, i) y = Gather<axis = 1>(q, j)",
        CELL,
        t=TABLE,
        s=TABLE[0] + 5,
        u=np.where(ODD, TABLE, TABLE * (TABLE[0] + 5)),
    ),
    "a cell of a table that gained an axis": pair(
        "r = Gather(t, i) y = Gather<axis = 1>(r, j)",
        "q = Gather<axis = 1>(u, i) c = Gather<axis = 2>(q, j) y = Squeeze(c, [0])",
        CELL,
        t=TABLE,
        u=changed(TABLE, (211, 173), 9)[None],
    ),
    "a cell of a bias that shuts a Relu": both(
        "h = MatMul(x, w) a = Add(h, {}) y = Relu(a)",
        "b",
        "c",
        "(float[1, 8, 32] x) => (float[1, 8, 8] y)",
        w=np.float32([RANDOM.permutation([1, -1] * 16) for _ in range(8)]).T,
        b=(SHUT := np.where(np.arange(64).reshape(8, 8) == 29, -2.6e5, normal(8, 8))),
        c=changed(SHUT, (3, 5), 0.9),
    ),
    "one tree's results on two inputs": with_ml(
        both(
            f"y = If<then_branch = t () => (float[1, 1] u) {{{{p = {TREE}(a) q = {TREE}(b) {{}} }}}}, "
            "else_branch = e () => (float[1, 1] v) {{v = Add(a, b)}}>(f)",
            "s = Add(p, p) u = Add(s, q)",
            "s = Add(q, q) u = Add(s, p)",
            "(float[1, 1] a, float[1, 1] b, bool f) => (float[1, 1] y)",
        )
    ),
}
