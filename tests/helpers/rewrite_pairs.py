"""Small rewrites with their right verdicts. Each wrong one differs only on inputs that have to be sought."""

import re

import numpy as np
from onnx import numpy_helper

from support import GELU, model

X = "(float[2, 8] x) => (float[2, 8] y)"
XZ = "(float[2, 8] x, float[2, 8] z) => (float[2, 8] y)"
HALF = "(float16[2, 8] x) => (float16[2, 8] y)"
INT = "(int64[2, 8] x) => (int64[2, 8] y)"
BYTE = "(uint8[2, 8] x) => (uint8[2, 8] y)"
MASKED = "(float[2, 8] x, int64[2, 8] m) => (float[2, 8] y)"
OPEN = "(float[n, s] x) => (float[a, b] y)"
IMAGE = "(float[1, 2, 5, 5] x) => (float[1, 2, h, w] y)"
LOOKUP = "(int64[6] x) => (float[6] y) <float[5] t = {1, 2, 3, 4, 5}>"
BIAS = "k = Cast<to = 1>(m) d = Sub(1., k) b = Mul(d, -10000.) s = Add(x, b) y = Softmax(s)"
BRANCH = """@ = Tanh(x) # = ReduceSum<keepdims = 0>(@) c = Less(#, 0.) y = If(c)<
    then_branch = a () => (float[2, 8] p) {p = Neg(@)}, else_branch = b () => (float[2, 8] q) {q = Abs(@)}>"""
POOL = "MaxPool<kernel_shape = [3, 3]"


def spelt(body, signature=X, **options):
    """Operands may be literals: 1. is a float, 1h a float16, 1 an int64, and [1, 2] a list of them."""
    constants = []

    def stored(found):
        text = found[0]
        type_ = (
            f"int64[{text.count(',') + 1}]"
            if text[0] == "["
            else "float16"
            if "h" in text
            else "float"
            if "." in text
            else "int64"
        )
        number = np.float16(text[:-1]).view("u2") if "h" in text else text.strip("[]")
        constants.append(f"literal{len(constants)} = Constant<value = {type_} {{{number}}}>()")
        return f"literal{len(constants) - 1}"

    literal = r"\[[-\d, ]+]|(?<![\w.])-?\d[\d.e+-]*h?"
    body = re.sub(r"(?<=[\w>])\([^()]*\)", lambda call: re.sub(literal, stored, call[0]), body)
    return model(" ".join([*constants, body]), signature, **options)


def having(body, signature=X, **arrays):
    proto = spelt(body, signature)
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


SLICED = "(float[2, 8] x, int64[1] n) => (float[2, m] y)"
WRONG = {
    "a tie behind a scale and a shift": (
        X,
        "s = Mul(x, 3.) t = Add(s, 7.) c = Equal(t, 100.) y = Where(c, 0., x)",
        "y = Identity(x)",
    ),
    "a guard against NaN by Equal": (X, "c = Equal(x, x) y = Where(c, x, 0.)", "y = Identity(x)"),
    "a guard against an empty row": (MASKED, BIAS.replace("y =", "p =") + " y = Mul(p, k)", BIAS),
    "a detour through int16": (X, "i = Cast<to = 7>(x) y = Cast<to = 1>(i)", "i = Cast<to = 5>(x) y = Cast<to = 1>(i)"),
    "an end from the back": (SLICED, "y = Slice(x, [0], n, [1])", "k = Max(n, 0) y = Slice(x, [0], k, [1])"),
    "a tie behind a shift": (
        X,
        "s = Add(x, 0.25) c = Less(s, 3.) y = Cast<to = 1>(c)",
        "s = Add(x, 0.25) c = LessOrEqual(s, 3.) y = Cast<to = 1>(c)",
    ),
    "a tie at an inexact threshold": (
        X,
        "c = Greater(x, 0.1) y = Where(c, x, 7.)",
        "c = Less(x, 0.1) y = Where(c, 7., x)",
    ),
    "a tie between inputs": (
        XZ,
        "c = Less(x, z) y = Cast<to = 1>(c)",
        "c = Greater(x, z) n = Not(c) y = Cast<to = 1>(n)",
    ),
    "a tie in ArgMax": (
        "(float[2, 8] x) => (int64[2, 1] y)",
        "y = ArgMax<axis = 1>(x)",
        "y = ArgMax<axis = 1, select_last_index = 1>(x)",
    ),
    "halves that round up": (X, "y = Round(x)", "s = Add(x, 0.5) y = Floor(s)"),
    "the sign of zero": (X, "y = Sign(x)", "c = Less(x, 0.) y = Where(c, -1., 1.)"),
    "zero over zero": (X, "y = Sign(x)", "a = Abs(x) y = Div(x, a)"),
    "a far threshold": (X, "y = Min(x, 1000000.)", "y = Identity(x)"),
    "a threshold that moved a little": (
        X,
        "c = Greater(x, 40.) y = Where(c, 0., x)",
        "c = Greater(x, 40.01) y = Where(c, 0., x)",
    ),
    "a threshold on a sum": (X, "s = ReduceSum(x) c = Greater(s, 5000.) y = Where(c, 0., x)", "y = Identity(x)"),
    "one special value": (X, "c = Equal(x, 17.5) y = Where(c, 0., x)", "y = Identity(x)"),
    "a guard against zero": (X, "a = Abs(x) m = Max(a, 1.e-12) y = Div(x, m)", "a = Abs(x) y = Div(x, a)"),
    "a guard against infinity": (X, "c = IsInf(x) y = Where(c, 0., x)", "y = Identity(x)"),
    "softplus spelt out": (X, "y = Softplus(x)", "e = Exp(x) s = Add(e, 1.) y = Log(s)"),
    "sigmoid as a quotient": (X, "y = Sigmoid(x)", "e = Exp(x) s = Add(e, 1.) y = Div(e, s)"),
    "a scale after the product": (HALF, "s = Mul(x, 0.001h) y = Mul(s, x)", "s = Mul(x, x) y = Mul(s, 0.001h)"),
    "a variance that cancels": (
        "(float[2, 8] x) => (float[2, 1] y)",
        "m = ReduceMean<axes = [1]>(x) d = Sub(x, m) q = Mul(d, d) y = ReduceMean<axes = [1]>(q)",
        "m = ReduceMean<axes = [1]>(x) q = Mul(x, x) a = ReduceMean<axes = [1]>(q) b = Mul(m, m) y = Sub(a, b)",
    ),
    "a large offset that cancels": (X, "y = Tanh(x)", "t = Tanh(x) s = Add(t, 1048576.) y = Sub(s, 1048576.)"),
    "a root of a square": (X, "q = Mul(x, x) y = Sqrt(q)", "y = Identity(x)"),
    "a square of a root": (X, "r = Sqrt(x) y = Mul(r, r)", "y = Identity(x)"),
    "a negative scale across Relu": (X, "r = Relu(x) y = Mul(r, -2.)", "s = Mul(x, -2.) y = Relu(s)"),
    "a detour through int32": (INT, "y = Neg(x)", "n = Cast<to = 6>(x) m = Neg(n) y = Cast<to = 7>(m)"),
    "a detour through float": (INT, "y = Identity(x)", "n = Cast<to = 1>(x) y = Cast<to = 7>(n)"),
    "a detour through double": (INT, "y = Identity(x)", "n = Cast<to = 11>(x) y = Cast<to = 7>(n)"),
    "a detour through bool": (INT, "b = Cast<to = 9>(x) y = Cast<to = 7>(b)", "y = Identity(x)"),
    "the sign of a remainder": (INT, "y = Mod(x, 5)", "y = Mod<fmod = 1>(x, 5)"),
    "bytes that wrap": (
        BYTE,
        "w = Cast<to = 7>(x) s = Add(w, w) h = Div(s, 2) y = Cast<to = 2>(h)",
        "s = Add(x, x) w = Cast<to = 7>(s) h = Div(w, 2) y = Cast<to = 2>(h)",
    ),
    "an index from the end": (LOOKUP, "y = Gather(t, x)", "i = Max(x, 0) y = Gather(t, i)"),
    "a mask taken for a length": (
        MASKED,
        BIAS,
        "n = ReduceSum(m, [1]) c = Less([0, 1, 2, 3, 4, 5, 6, 7], n) " + BIAS.replace("(m)", "(c)"),
    ),
    "a mask without holes": (
        MASKED,
        BIAS,
        "a = CumSum(m, 1) z = CumSum<reverse = 1>(m, 1) p = Mul(a, z) c = Greater(p, 0) " + BIAS.replace("(m)", "(c)"),
    ),
    "zeros folded into MaxPool": (
        IMAGE,
        f"p = Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]) y = {POOL}>(p)",
        f"y = {POOL}, pads = [1, 1, 1, 1]>(x)",
    ),
    "the same, before Abs": (
        IMAGE,
        f"s = Add(x, 9.) p = Pad(s, [0, 0, 1, 1, 0, 0, 1, 1]) y = {POOL}>(p)",
        f"s = Add(x, 9.) y = {POOL}, pads = [1, 1, 1, 1]>(s)",
    ),
    "a window of 1000": (OPEN, "y = Slice(x, [0], [1000], [1])", "y = Identity(x)"),
    "a length of one": (
        OPEN,
        "u = Unsqueeze(x, [0]) t = Squeeze(u, [0]) y = Neg(t)",
        "u = Unsqueeze(x, [0]) t = Squeeze(u) y = Neg(t)",
    ),
    "a flag": ("(float[2, 8] x, bool c) => (float[2, 8] y)", "y = Where(c, x, 0.)", "y = Identity(x)"),
    "a small fault before a squashing layer": (
        X,
        "s = Mul(x, 1.5) t = Tanh(s) y = Mul(t, 0.001)",
        "s = Mul(x, 1.50001) t = Tanh(s) y = Mul(t, 0.001)",
    ),
    "a transposed square": (
        "(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y)",
        "r = Relu(x) y = Softmax(r)",
        "t = Transpose<perm = [0, 2, 3, 1]>(x) r = Relu(t) y = Softmax(r)",
    ),
}
RIGHT = {
    "Gelu spelt out with a typed constant": (X, "y = com.microsoft.Gelu(x)", GELU.replace("1.4142135", "1.4142")),
    "a guard that moved": (
        X,
        "n = IsNaN(x) w = Where(n, 0., x) y = Tanh(w)",
        "t = Tanh(x) n = IsNaN(x) y = Where(n, 0., t)",
    ),
    "float16 left as it is": (HALF, "w = Cast<to = 1>(x) s = Softmax(w) y = Cast<to = 10>(s)", "y = Softmax(x)"),
    "a Relu after a Sigmoid": (X, "s = Sigmoid(x) r = Relu(s) y = Exp(r)", "s = Sigmoid(x) y = Exp(s)"),
    "a scale across a product": (
        X,
        "t = Transpose(x) p = MatMul(t, x) s = Mul(p, 0.3) y = MatMul(x, s)",
        "t = Transpose(x) s = Mul(t, 0.3) p = MatMul(s, x) y = MatMul(x, p)",
    ),
    "a tiny scale across a Relu": (
        X,
        "s = Mul(x, 1.00001) r = Relu(s) n = Neg(r) y = Mul(n, 3.)",
        "r = Relu(x) n = Neg(r) y = Mul(n, 3.00003)",
    ),
    "a shift that Softmax ignores": (
        X,
        "a = Abs(x) s = Add(a, 1.e-8) y = Softmax(s)",
        "a = Abs(x) s = Add(a, 1.1e-8) y = Softmax(s)",
    ),
    "a mask as a condition": (
        MASKED,
        "c = Equal(m, 0) s = Where(c, -1.e9, x) y = Softmax(s)",
        "c = Cast<to = 9>(m) s = Where(c, x, -1.e9) y = Softmax(s)",
    ),
    "a mask folded": (
        MASKED,
        BIAS,
        "k = Cast<to = 1>(m) d = Mul(k, 10000.) b = Sub(d, 10000.) s = Add(x, b) y = Softmax(s)",
    ),
    "HardSwish": (X, "s = Add(x, 3.) c = Clip(s, 0., 6.) p = Mul(x, c) y = Mul(p, 0.16666667)", "y = HardSwish(x)"),
    "HardSwish from HardSigmoid": (X, "h = HardSigmoid<alpha = 0.16666667>(x) y = Mul(x, h)", "y = HardSwish(x)"),
    "a shift and a scale": (X, "s = Sub(x, 1000.1) y = Mul(s, 0.3)", "s = Mul(x, 0.3) y = Sub(s, 300.03)"),
    "a division as a product": (X, "y = Div(x, 3.)", "y = Mul(x, 0.33333334)"),
    "a power as a product": (X, "y = Pow(x, 2.)", "y = Mul(x, x)"),
    "softplus taken in": (X, "e = Exp(x) s = Add(e, 1.) y = Log(s)", "y = Softplus(x)"),
    "softmax taken in": (X, "e = Exp(x) s = ReduceSum(e, [1]) y = Div(e, s)", "y = Softmax(x)"),
    "LogSoftmax": (X, "s = Softmax(x) y = Log(s)", "y = LogSoftmax(x)"),
    "a comparison turned round": (X, "c = Greater(x, 0.5) y = Cast<to = 1>(c)", "c = Less(0.5, x) y = Cast<to = 1>(c)"),
    "a comparison negated": (
        X,
        "c = Less(x, 0.5) n = Not(c) y = Cast<to = 1>(n)",
        "c = GreaterOrEqual(x, 0.5) y = Cast<to = 1>(c)",
    ),
    "a threshold with its scale": (
        X,
        "s = Mul(x, 0.1) c = Greater(s, 0.7) y = Where(c, x, s)",
        "s = Mul(x, 0.1) c = Less(0.7, s) y = Where(c, x, s)",
    ),
    "Max as Relu": (X, "y = Max(x, 0.)", "y = Relu(x)"),
    "LeakyRelu": (X, "s = Mul(x, 0.2) y = Max(x, s)", "y = LeakyRelu<alpha = 0.2>(x)"),
    "a product with zero": (XZ, "p = Mul(z, 0.) y = Add(x, p)", "y = Identity(x)"),
    "a sum reordered": (XZ, "s = Add(x, z) y = Add(s, 0.3)", "s = Add(z, 0.3) y = Add(s, x)"),
    "float16 computed wider": (
        HALF,
        "s = Mul(x, x) y = Sqrt(s)",
        "w = Cast<to = 1>(x) s = Mul(w, w) r = Sqrt(s) y = Cast<to = 10>(r)",
    ),
    "integers merged": (INT, "s = Add(x, 3) y = Add(s, 4)", "y = Add(x, 7)"),
    "ArgMax of a function that saturates": (
        "(float[2, 8] x) => (int64[2, 1] y)",
        "m = Mul(x, 1.3) e = Sigmoid(m) y = ArgMax<axis = 1>(e)",
        "y = ArgMax<axis = 1>(x)",
    ),
    "ArgMax of a monotone function": (
        "(float[2, 8] x) => (int64[2, 1] y)",
        "e = Exp(x) y = ArgMax<axis = 1>(e)",
        "y = ArgMax<axis = 1>(x)",
    ),
    "zeros folded into MaxPool after Relu": (
        IMAGE,
        f"r = Relu(x) p = Pad(r, [0, 0, 1, 1, 0, 0, 1, 1]) y = {POOL}>(p)",
        f"r = Relu(x) y = {POOL}, pads = [1, 1, 1, 1]>(r)",
    ),
    "slices merged": (
        OPEN,
        "s = Slice(x, [0], [100], [1]) y = Slice(s, [0], [50], [1])",
        "y = Slice(x, [0], [50], [1])",
    ),
    "a lookup folded": (LOOKUP, "g = Gather(t, x) y = Neg(g)", "n = Neg(t) y = Gather(n, x)"),
    "a logarithm that is mostly NaN": (X, "s = Sub(x, 100.) y = Log(s)", "s = Add(x, -100.) y = Log(s)"),
    "channels last": (
        "(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y)",
        "r = Relu(x) y = Exp(r)",
        "t = Transpose<perm = [0, 2, 3, 1]>(x) r = Relu(t) e = Exp(r) y = Transpose<perm = [0, 3, 1, 2]>(e)",
    ),
    "a name that is reused": (X, "a = Tanh(x) b = Neg(a) y = Exp(b)", "b = Neg(x) a = Tanh(b) y = Exp(a)"),
    "a branch that reads a cut": (
        X,
        BRANCH.replace("@", "t").replace("#", "s"),
        BRANCH.replace("@", "u").replace("#", "t"),
    ),
}
