"""Operators as their formulas, in forms that no optimizer fuses back and that overflow nowhere on the way."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from .layouts import reduced_axes
from .spelling import Writer, spelling
from .terms import END, Call, Term

HALVES = TensorProto.FLOAT16, TensorProto.BFLOAT16


def in_float32(writer: Writer) -> Writer:
    """A kernel for float16 mostly computes in float32, and so must its formula."""

    @functools.wraps(writer)
    def write(c: Call, *operands: Term | None) -> Any:
        narrow = next((x.dtype for x in operands if x and x.dtype in HALVES), 0)
        written = writer(c, *(x.cast(TensorProto.FLOAT) if x and x.dtype in HALVES else x for x in operands))
        results = [written] if isinstance(written, Term) else list(written)
        for slot, (y, old) in enumerate(zip(results, c.node.outputs, strict=False)):
            is_statistic = "LayerNormalization" in c.node.op and slot in (1, 2)  # these stay float32
            if y and y.is_float and narrow and not (old.dtype or is_statistic):
                results[slot] = y.cast(narrow)
        return results

    return write


def plus(x: Term, bias: Term | None) -> Term:
    return (x + bias).like(x) if bias else x


def _gelu(c: Call, x: Term, bias: Term | None = None) -> Term:
    x = plus(x, bias)
    if c.node.op.endswith("FastGelu") or c.get("approximate") == "tanh":  # (1 + tanh u)/2 = σ(2u)
        return x * (x * (1 + 0.044715 * (x * x)) * (2 * math.sqrt(2 / math.pi))).op("Sigmoid").fenced()
    half = 0.5 * x
    return half + half * (x * math.sqrt(0.5)).op("Erf")


def _split_gelu(c: Call, x: Term, bias: Term) -> Term:
    whole, half = x + bias, x.fixed(-1) // 2
    return whole.sliced(-1, 0, half) * _gelu(c, whole.fenced().sliced(-1, half, 2 * half))


def _softplus(_: Call, x: Term) -> Term:
    """log(1 + u) is u·log(w)/(w − 1) for the rounded w = 1 + u, which stays exact where u is tiny."""
    u = (-x.op("Abs")).op("Exp")
    w = (1 + u).fenced()
    return x.op("Relu") + (w > 1).where(u * w.op("Log") / (w - 1), u)


def _exp_minus_one(x: Term) -> Term:
    """Near 0, where the difference cancels, by its series."""
    terms = 11 if x.dtype == TensorProto.DOUBLE else 7
    series = x * (1 / math.factorial(terms))
    for power in range(terms - 1, 0, -1):
        series = x * (series + 1 / math.factorial(power))
    return (x.op("Abs") < 0.1).where(series, x.op("Exp") - 1)


def _elu(c: Call, x: Term) -> Term:
    if c.node.op == "Celu":
        return (x > 0).where(x, _exp_minus_one(x / c.get("alpha", 1.0)) * c.get("alpha", 1.0))
    alpha, gamma = (1.0, 1.0) if c.node.op == "Elu" else (1.67326319217681884765625, 1.05070102214813232421875)
    return (x > 0).where(x, _exp_minus_one(x) * c.get("alpha", alpha)) * float(c.get("gamma", gamma))


def _clamped(x: Term, low: Any, high: Any) -> Term:
    x = x if low is None else (x < low).where(low, x)
    return x if high is None else (x > high).where(high, x)


def _clip(c: Call, x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    c.require(c.opset >= 11)
    return _clamped(x, low, high)


def _shrink(c: Call, x: Term) -> Term:
    bias, limit = float(c.get("bias", 0)), float(c.get("lambd", 0.5))
    c.require(x.is_float)
    return (x < -limit).where(x + bias, (x > limit).where(x - bias, 0))


def _mean(x: Term, axes: Sequence[int]) -> Term:
    return x.op("ReduceMean", axes=list(axes))


def normalized(x: Term, axes: Sequence[int], epsilon: float, centre: bool = True) -> tuple[Term, Term, Term]:
    """The result, the mean, and the inverse of the deviation. A second pass takes out what the first mean is off by."""
    mean = _mean(x, axes)
    centred = (x - mean) - _mean(x - mean, axes) if centre else x
    inverse = 1 / (_mean(centred * centred, axes) + epsilon).op("Sqrt")
    return centred * inverse.fenced(), mean, inverse


def _layer_norm(c: Call, x: Term, gamma: Term, beta: Term | None = None) -> list[Term]:
    centre, axis = c.node.op == "LayerNormalization", c.get("axis", -1)
    y, mean, inverse = normalized(x, range(axis if axis < 0 else axis - x.rank, 0), c.get("epsilon", 1e-5), centre)
    return [plus(y * gamma.cast(y.dtype), beta), *[mean] * centre, inverse]


def _skip_norm(c: Call, x: Term, skip: Term, gamma: Term, *optional: Term | None) -> list[Term]:
    centre = "Simplified" not in c.node.op
    beta, bias = (*[None] * (not centre), *optional, None, None)[:2]
    total = plus(x + skip, bias)
    y, mean, inverse = normalized(total, [-1], c.get("epsilon", 1e-12), centre)
    return [plus(y * gamma, beta), mean, inverse, total]


def _along_channels(x: Term, *weights: Term) -> list[Term]:
    return [each.cast(x.dtype).reshaped(-1, *[1] * (x.rank - 2)) for each in weights]


def _group_norm(c: Call, x: Term, gamma: Term, beta: Term) -> Term:
    c.require(c.node.op != "GroupNormalization" or c.opset >= 21)
    last = c.node.op.startswith("com.") and c.get("channels_last", 1)
    x = x.transposed(0, 3, 1, 2) if last else x
    count = c.get("groups") or c.get("num_groups") or 0  # without one, each channel is a group
    length: Term | int = -1
    if c.may_be_empty:  # where a -1 could stand for any size
        length = x.op("Shape").sliced(0, 1 if count else 2, END).op("ReduceProd") / (count or 1)
    groups = x.reshaped(0, count, length)
    scale, shift = _along_channels(x, gamma, beta)
    y = normalized(groups, [2], c.get("epsilon", 1e-5))[0].reshaped(x.op("Shape")) * scale + shift
    y = y * y.op("Sigmoid") if c.get("activation") else y
    return y.transposed(0, 2, 3, 1) if last else y


def _batch_norm(c: Call, x: Term, *weights: Term) -> Term:
    c.require(c.get("spatial", 1) and not c.get("training_mode") and len(c.node.outputs) == 1)
    gamma, beta, mean, variance = _along_channels(x, *weights)
    return (x - mean) * (gamma / (variance + float(c.get("epsilon", 1e-5))).op("Sqrt")) + beta


def _lp_norm(c: Call, x: Term) -> Term:
    axes = [c.get("axis", -1)]
    norm = (
        x.op("Abs").op("ReduceSum", axes=axes) if c.get("p", 2) == 1 else (x * x).op("ReduceSum", axes=axes).op("Sqrt")
    )
    return x / (norm > 0).where(norm, 1)


def _global_pool(c: Call, x: Term) -> Term:
    axes, p = list(range(2, x.rank)), c.get("p", 2)
    if c.node.op == "GlobalLpPool":
        return x.op("Abs").op("Pow", p).op("ReduceSum", axes=axes).op("Pow", 1 / p)
    return x.op("ReduceMax" if c.node.op == "GlobalMaxPool" else "ReduceMean", axes=axes)


def _softmax(c: Call, x: Term) -> Term:
    axis = c.get("axis", -1 if c.opset >= 13 else 1)
    axes = [axis] if c.opset >= 13 else list(range(axis % x.rank, x.rank))
    shifted = x - x.op("ReduceMax", axes=axes)
    total = (powers := shifted.op("Exp")).op("ReduceSum", axes=axes)
    return powers / total if c.node.op == "Softmax" else shifted - total.op("Log")


def _reduction(c: Call, x: Term, axes: Term | None = None) -> Term:
    c.require(x.is_float or c.node.op in ("ReduceL1", "ReduceSumSquare"))
    over, kept = reduced_axes(c, x, axes), c.get("keepdims", 1)

    def total(terms: Term) -> Term:
        return terms.op("ReduceSum", axes=over, keepdims=kept)

    match c.node.op.removeprefix("Reduce"):
        case "L1":
            return total(x.op("Abs"))
        case "L2":
            return total(x * x).op("Sqrt")
        case "SumSquare":
            return total(x * x)
        case "LogSum":
            return total(x).op("Log")
        case "Mean":
            return total(x) / c.sizes(*map(x.size, over)).op("ReduceProd", keepdims=0).cast(x.dtype)
    largest = x.op("ReduceMax", axes=over)
    largest = (largest.op("Abs") < math.inf).where(largest, 0)
    return total((x - largest).op("Exp")).op("Log") + total(largest)


def _extreme(c: Call, x: Term, axes: Term | None = None) -> Term:
    """A device's maximum may pass over a NaN."""
    c.require(x.is_float)
    over, kept = reduced_axes(c, x, axes), c.get("keepdims", 1)
    has_nan = x.op("IsNaN").cast(TensorProto.FLOAT).op("ReduceMax", axes=over, keepdims=kept) > 0
    return has_nan.where(math.nan, x.op(c.node.op, axes=over, keepdims=kept))


def _labels(c: Call, operands: Sequence[Term]) -> tuple[list[str], str]:
    """A label for each axis of an Einsum's operands, and of its result. Digits take the place of an ellipsis."""
    left, arrow, right = c.get("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    spare = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    shared = string.digits[: max(spare)]
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = [term.replace("...", shared[len(shared) - count :]) for term, count in zip(terms, spare, strict=True)]
    return terms, right.replace("...", shared)


def _arranged(x: Term, labels: str, order: str) -> Term:
    """With its axes in that order, and summed over those that the order lacks."""
    if summed := [axis for axis, label in enumerate(labels) if label not in order]:
        x = x.op("ReduceSum", axes=summed, keepdims=0)
    kept = [label for label in labels if label in order]
    return x if kept == [*order] else x.op("Transpose", perm=[*map(kept.index, order)]).fenced()


def _einsum(c: Call, *operands: Term) -> Term:
    """One product of matrices for each further operand."""
    terms, result = _labels(c, operands)
    c.require(all(len({*term}) == len(term) for term in terms))  # no diagonal
    y, own = operands[0], terms[0]
    for number, (x, other) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = "".join([*terms[number:], result])
        batch, inner = ("".join(n for n in own if n in other and (n in later) == is_kept) for is_kept in (True, False))
        rows, columns = ("".join(n for n in a if n in later and n not in b) for a, b in ((own, other), (other, own)))
        left, right = _arranged(y, own, batch + rows + inner), _arranged(x, other, batch + inner + columns)
        if inner:  # a product broadcasts only its batch
            left = left.op("Expand", right.op("Shape").sliced(0, len(batch), len(batch + inner)))
            right = right.op("Expand", c.sizes(left.op("Shape").sliced(0, -len(inner), END), *[1] * len(columns)))
        row_sizes = left.op("Shape").sliced(0, len(batch), len(batch + rows))
        column_sizes = right.op("Shape").sliced(0, len(batch + inner), END)
        y = _as_matrices(left, len(batch), len(rows)) @ _as_matrices(right, len(batch), len(inner))
        y, own = y.reshaped(y.op("Shape").sliced(0, 0, len(batch)), row_sizes, column_sizes), batch + rows + columns
    return _arranged(y, own, result)


def _as_matrices(x: Term, batch: int, rows: int) -> Term:
    """Behind its `batch` axes, so many axes become the rows, and the rest the columns."""
    shape = x.op("Shape")
    parts = shape.sliced(0, batch, batch + rows), shape.sliced(0, batch + rows, END)
    return x.reshaped(shape.sliced(0, 0, batch), *(x.call.sizes(1, part).op("ReduceProd") for part in parts))


def _gemm(c: Call, a: Term, b: Term, bias: Term | None = None) -> Term:
    c.require(a.is_float and not any(c.get(f"transBatch{side}") for side in "AB"))

    def oriented(x: Term, side: str) -> Term:
        turned = c.get(f"trans{side}") and x.rank > 1
        return x.transposed(*range(x.rank - 2), x.rank - 1, x.rank - 2).fenced() if turned else x

    y = (oriented(a, "A") @ oriented(b, "B")).fenced()
    y = y if c.get("alpha", 1) == 1 else y * c.get("alpha")
    return y + bias * c.get("beta", 1.0) if bias and c.get("beta", 1) else y


def _is_nonzero(c: Call, x: Term, like: Term | None = None) -> Term:
    c.require((like.dtype if like else c.get("to")) == TensorProto.BOOL and x.dtype != TensorProto.BOOL)
    return x.op("Equal", 0).op("Not")


def _standardized(c: Call, x: Term) -> Term:
    axes = c.get("axes") or [0, 2, 3]
    centred = (x - _mean(x, axes)) - _mean(x - _mean(x, axes), axes)
    return centred / (_mean(centred * centred, axes).op("Sqrt") + 1e-9)


def _remainder(c: Call, a: Term, b: Term) -> Term:
    c.require(not a.is_float)
    rest = a - a / b * b
    return rest if c.get("fmod") else (rest * b.op("Sign") < 0).where(rest + b, rest)


formula = spelling(
    "formula",
    "as its formula",
    {
        names: in_float32(writer)
        for names, writer in dict[str, Writer](
            {
                "Gelu .Gelu .FastGelu .BiasGelu": _gelu,
                ".BiasSplitGelu": _split_gelu,
                ".BiasAdd": lambda _, x, bias, skip: x + bias + skip,
                ".QuickGelu": lambda c, x: x * (x * c.get("alpha", 1.702)).op("Sigmoid").fenced(),
                "Softplus": _softplus,
                "Mish": lambda c, x: x * _softplus(c, x).op("Tanh"),
                "Softsign": lambda _, x: x / (1 + x.op("Abs")),
                "Elu Selu Celu": _elu,
                "Sinh": lambda _, x: 0.5 * (_exp_minus_one(x) - _exp_minus_one(-x)),
                "Cos": lambda _, x: 1 - 2 * (0.5 * x).op("Sin").op("Pow", 2),
                "LeakyRelu": lambda c, x: (x < 0).where(x * c.get("alpha", 0.01), x),
                "PRelu": lambda _, x, slope: (x < 0).where(x * slope, x),
                "ThresholdedRelu": lambda c, x: (x > c.get("alpha", 1.0)).where(x, 0),
                "HardSigmoid": lambda c, x: _clamped(x * c.get("alpha", 0.2) + c.get("beta", 0.5), 0, 1),
                "HardSwish": lambda _, x: x * _clamped(x / 6 + 0.5, 0, 1),
                "Clip": _clip,
                "Shrink": _shrink,
                "Mod": _remainder,
                "LayerNormalization SimplifiedLayerNormalization RMSNormalization": _layer_norm,
                ".SkipLayerNormalization .SkipSimplifiedLayerNormalization": _skip_norm,
                "InstanceNormalization GroupNormalization .GroupNorm": _group_norm,
                "BatchNormalization": _batch_norm,
                "LpNormalization": _lp_norm,
                "GlobalAveragePool GlobalMaxPool GlobalLpPool": _global_pool,
                "Softmax LogSoftmax": _softmax,
                "ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp ReduceMean": _reduction,
                "ReduceMax ReduceMin": _extreme,
                "Gemm .FusedMatMul": _gemm,
                "Einsum": _einsum,
                "MeanVarianceNormalization": _standardized,
                "Cast CastLike": _is_nonzero,
                "Asinh": lambda _, x: x.op("Sign") * x.op("Abs").op("Asinh"),
            }
        ).items()
    },
)
