"""The forms of elementwise operators, reductions and matrix products."""

from functools import partial

import numpy as np
from onnx import helper

from ..graph.values import Shape
from .call import Call, Form, Operand, Operands, forms, integers
from .schemas import types_of


def alike(c: Call) -> Operands:
    """For an operator without a form of its own: all that it requires has one shape."""
    shape = c.shape()
    return [c.data(shape, c.type_of(slot)) for slot in range(c.schema.min_input)]


def _within(low: float, high: float) -> Form:
    def form(c: Call) -> Operands:
        x = c.data(c.shape()).array
        inside = np.abs(x) + low if np.isinf(high) else np.tanh(x.astype(np.float64)) * high
        return [Operand(np.asarray(inside, x.dtype))]

    return form


def _shrink(c: Call) -> Operands:
    """Below 0, both of the standard's conditions would hold at once."""
    c.vary("lambd", None, 2.0, 0.0)
    return alike(c)


def _special(c: Call) -> Operands:
    shape = c.shape()
    return [Operand(np.asarray(c.random.choice([np.nan, np.inf, -np.inf, 0, 1.5], shape), c.dtype))]


def partner(c: Call, shape: Shape) -> Shape:
    """A shape that broadcasts with it."""
    match c.pick("broadcast", "none", "scalar", "last", "all but last", "alternate", "higher"):
        case "scalar":
            return ()
        case "last":
            return shape[-1:]
        case "all but last":
            return (*shape[:-1], 1)
        case "alternate":
            return tuple(size if axis % 2 else 1 for axis, size in enumerate(shape))
        case "higher":
            return (2, *[1] * len(shape))
    return shape


def _pair(c: Call, tame: bool = False) -> list[Operand]:
    shape = c.shape()
    shapes = (shape, partner(c, shape))[:: c.pick("order", 1, -1)]
    first, second = (c.data(each, tame=tame) for each in shapes)
    return [first, c.parameter(second.array)]


def _difference(c: Call) -> Operands:
    a, b = _pair(c)
    return [Operand(np.asarray(a.array + b.array.max())) if c.dtype.kind == "u" else a, b]


def _quotient(c: Call) -> Operands:
    a, b = _pair(c)
    c.vary("fmod", *[None, 1][c.dtype.kind == "f" :])
    return [a, c.parameter(np.where(b.array == 0, 3, b.array), c.dtype)]


def _power(c: Call) -> Operands:
    x, exponent = c.data(c.shape(), tame=True), c.pick("exponent", 2, 3, 0, 1, 0.5, -1, -2.5, "tensor")
    if exponent == "tensor":
        return [x, c.parameter(c.random.integers(0, 4, partner(c, x.shape)), c.type_of(1))]
    whole = c.dtype.kind != "f" or c.type_of(1).kind != "f"
    base = x if whole or exponent in (0, 1, 2, 3) else Operand(np.asarray(np.abs(x.array) + 0.5, c.dtype))
    return [base, c.parameter(abs(int(str(exponent).partition(".")[0])) if whole else exponent, c.type_of(1))]


def _shift(c: Call) -> Operands:
    x = c.data(c.shape())
    c.any_legal("direction")
    return [x, c.parameter(c.random.integers(0, 8 * c.dtype.itemsize, partner(c, x.shape)), c.dtype)]


def _several(c: Call) -> Operands:
    count, pair = c.pick("operands", 2, 1, 3), _pair(c)
    return [*pair, c.data(pair[0].shape)][:count]


def _where(c: Call) -> Operands:
    shape = c.shape()
    other, odd = partner(c, shape), c.pick("broadcast operand", 1, 0, 2)
    return [c.data(other if slot == odd else shape, c.type_of(slot)) for slot in range(3)]


def _clip(c: Call) -> Operands:
    low, high = c.pick("bounds", (0, 2), (1, 1), (2, 1), (-1.5, 0.5))
    bounds = np.abs([low, high]) if c.dtype.kind == "u" else (low, high)
    given = (c.maybe(slot, partial(c.parameter, x, c.dtype)) for slot, x in enumerate(bounds, 1))
    return [c.data(c.shape()), *given]


def _cast(c: Call) -> Operands:
    to, x = c.pick("to", *types_of(c.schema, c.schema.outputs[0])), c.data(c.shape())
    c.put(to=helper.np_dtype_to_tensor_dtype(to), saturate=None, round_mode=None)
    if to.kind != "b" and x.array.dtype.kind != "b":  # the standard leaves open what does not fit
        limits = np.iinfo(to) if to.kind != "f" else np.finfo(to)
        x = Operand(np.asarray(np.clip(x.array.astype(np.float64), limits.min, limits.max), x.array.dtype))
    return [x, Operand(np.zeros(1, to))][: c.schema.min_input]


def _slope(c: Call) -> Operands:
    x = c.data(c.shape(), tame=True)
    shape = partner(c, x.shape)
    return [x, c.weight(shape if len(shape) <= len(x.shape) else ())]


def _summand(c: Call, *ranks: int) -> Operand:
    """Narrow integers would overflow in a long sum."""
    x = c.data(c.shape(*ranks), tame=c.dtype.itemsize < 8 or "Sum" not in c.schema.name or "Square" in c.schema.name)
    return Operand(x.array % 2) if c.dtype.kind in "iu" and x.array.size > 1000 else x


def _reduction(c: Call) -> Operands:
    name = c.schema.name
    x = c.data(c.shape()) if name in ("ReduceMax", "ReduceMin") else _summand(c)
    if name == "ReduceProd":
        x = Operand(np.asarray(1 + np.tanh(x.array) * min(1, 8 / x.array.size), c.dtype))
    if name == "ReduceLogSum":
        x = Operand(np.asarray(np.abs(x.array) + 1))
    rank, axes = len(x.shape), c.pick("axes", (-1,), None, (0,), (1,), (0, -1), (-1, 0), (1, 2), (-2,), ())
    kept = axes and list({axis % rank: axis for axis in axes if -rank <= axis < rank}.values())
    return [x, *c.listed("axes", None if not kept and "axes" in c.schema.attributes else kept)]


def _running(c: Call) -> Operands:
    x = _summand(c, 3, 1, 2, 4, 5)
    return [x, integers(c.pick("axis", -1, *range(len(x.shape))), c.type_of(1))]


def _along(c: Call) -> Operands:
    return [c.data(c.shape(3, 1, 2, 4, 5))]


def _top(c: Call) -> Operands:
    x = c.data(c.shape(3, 1, 2, 4))
    k = min(c.pick("k", 2, 1, 1000), x.shape[c.axis(len(x.shape), -1)])
    c.put(k=k, sorted=None)  # unsorted, any order is right
    c.results = 2
    return [x, integers([k])][: c.schema.min_input]


def matrices(c: Call) -> tuple[Shape, Shape]:
    rows, depth, columns = c.pick("sizes", (3, 5, 2), (4, 8, 4), (1, 7, 1), (2, 1, 3), (2, 4099, 3), (33, 64, 35))
    batches = (), ((2,), (2,)), ((2,), ()), ((), (2,)), ((2, 1), (1, 3)), ((2, 3), (3,)), ((2, 1, 2), (2, 3, 1))
    left, right = c.pick("batches", *batches) or ((), ())
    vector = c.pick("vector", "neither", "left", "right")
    return (depth,) if vector == "left" else (*left, rows, depth), (depth,) if vector == "right" else (
        *right,
        depth,
        columns,
    )


def _matmul(c: Call) -> Operands:
    shapes = list(matrices(c))
    for slot, side in enumerate("AB"):
        shape = shapes[slot]
        if c.vary(f"trans{side}", None, 1) and len(shape) > 1:
            shape = (*shape[:-2], shape[-1], shape[-2])
        batched = c.vary(f"transBatch{side}", None, 1) if len(shapes[0]) == len(shapes[1]) > 2 else None
        if batched:
            shape = (shape[-2], *shape[:-2], shape[-1])
        c.attributes.setdefault(f"transBatch{side}", None)
        shapes[slot] = shape
    return [c.data(shapes[0], tame=True), c.weight(shapes[1])]


def _gemm(c: Call) -> Operands:
    rows, depth, columns = c.pick("sizes", (3, 5, 2), (4, 8, 4), (1, 7, 1), (2, 4099, 3), (33, 64, 35))
    a = (depth, rows) if c.vary("transA", None, 1) else (rows, depth)
    b = (columns, depth) if c.vary("transB", None, 1) else (depth, columns)
    c.vary("activation", "Relu", "Tanh")
    biases = {"row": (columns,), "full": (rows, columns), "column": (rows, 1), "scalar": (), "one": (1, 1)}
    return [c.data(a, tame=True), c.weight(b), c.maybe(2, lambda: c.weight(biases[c.pick("bias", *biases)]))]


def _einsum(c: Call) -> Operands:
    equations = "ij,jk->ik ij->ji ii->i ii-> ij-> i,j->ij i,i bij,bjk->bik bij,bkj->bik ij,ij->ij ij,kj ji,jk->ki"
    equations += " ijk->kj ijk,kl->lij ij,j->i bhij,bhkj->bhki ...ij,...jk->...ik ij,jk,kl->il iij->j ijk,ikl->l kj,ji"
    equations += " bhlij,bhlkj->bhlik"
    equation = c.vary("equation", *equations.split()) or ""
    sizes = dict(zip("bhijkl", c.pick("sizes", (2, 3, 2, 5, 3, 4), (4,) * 6, (1, 2, 1, 3, 1, 2)), strict=True))
    terms = equation.partition("->")[0].replace("...", "bh").split(",")
    return [c.data(tuple(sizes[letter] for letter in term), tame=True) for term in terms]


def _with_bias(c: Call) -> Operands:
    x = c.data(c.shape(3, 1, 2, 4))
    return [x, c.maybe(1, lambda: c.weight(x.shape[-1:]))]


def _dropout(c: Call) -> Operands:
    c.put(seed=None, ratio=None)
    return [c.data(c.shape()), c.maybe(1, lambda: c.parameter(0.3, c.type_of(1)))]


FORMS = forms(
    {
        "Log Sqrt Reciprocal": _within(0.01, np.inf),
        "Acosh": _within(1.01, np.inf),
        "Acos Asin Atanh": _within(-0.99, 0.99),
        "IsNaN IsInf": _special,
        "Add And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual BitwiseAnd BitwiseOr BitwiseXor": _pair,
        "Mul": lambda c: _pair(c, tame=True),
        "Sub": _difference,
        "Div Mod": _quotient,
        "Pow": _power,
        "BitShift": _shift,
        "Max Min Sum Mean": _several,
        "Where": _where,
        "Clip": _clip,
        "Cast CastLike": _cast,
        "PRelu": _slope,
        "Shrink": _shrink,
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd": _reduction,
        "ReduceSum ReduceSumSquare": _reduction,
        "CumSum": _running,
        "ArgMax ArgMin Softmax LogSoftmax Hardmax": _along,
        "TopK": _top,
        "MatMul .FusedMatMul .TransposeMatMul": _matmul,
        "Gemm .FusedGemm": _gemm,
        "Einsum": _einsum,
        ".BiasGelu .FastGelu": _with_bias,
        "Dropout": _dropout,
        "Det": lambda c: [c.data(c.pick("sizes", (3, 3), (2, 2, 2), (1, 1)))],
    }
)
