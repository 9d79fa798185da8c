"""The spellings that give a kernel its operands in a plainer shape."""

from typing import Any

import numpy as np

from .spelling import spelling
from .terms import Call, Term

REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
REDUCTIONS += " ReduceSumSquare"
BROADCASTING = "Add Sub Mul Div Mod Pow Max Min Sum Mean Where PRelu And Or Xor Equal Greater GreaterOrEqual Less"
BROADCASTING += " LessOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor"


def _broadcast(c: Call, *operands: Term) -> list[Term]:
    c.require(len({x.shape for x in operands}) > 1)

    def whole(x: Term) -> Term:
        for other in (other for other in operands if other.shape != x.shape):
            x = Term(c, x.op("Expand", other.op("Shape")).operand, x.dtype, x.shape)
        return x.fenced()

    return c.again(*map(whole, operands))


def _broadcast_to_first(*slots: int) -> Any:
    def write(c: Call, x: Term, *others: Term | None) -> list[Term]:
        small = [each for slot, each in enumerate(others, 1) if slot in slots and each and each.shape != x.shape]
        c.require(small)
        return c.again(x, *(each.op("Expand", x.op("Shape")) if each in small and each else each for each in others))

    return write


def _broadcast_weights(c: Call, x: Term, *weights: Term | None) -> list[Term]:
    sizes = x.shape[c.get("axis", -1) :]
    c.require(any(each and each.shape != sizes and each.rank <= len(sizes) for each in weights))
    c.require(all(each.rank <= len(sizes) for each in weights if each))
    whole = c.sizes(*(x.size(axis) for axis in range(-len(sizes), 0)))
    return c.again(x, *(each and each.op("Expand", whole) for each in weights))


def _broadcast_bias(c: Call, x: Term, *others: Term | None) -> list[Term]:
    """The attention bias is the sixth operand of both."""
    bias = (*others, *[None] * 5)[4]
    c.require(bias and bias.shape[:2] != (x.shape[0], c.get("num_heads")))
    return c.again(
        x,
        *(
            each.op("Expand", c.sizes(x.size(0), c.get("num_heads"), 1, 1)) if each and each is bias else each
            for each in others
        ),
    )


def _matrices(c: Call, a: Term, b: Term) -> Term:
    """A vector becomes a matrix, and all batches one."""
    c.require(not 2 <= a.rank == b.rank <= 3)
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    rank, rows, columns = max(a.rank, b.rank, 2), a.size(-2) if a.rank > 1 else 1, b.size(-1) if b.rank > 1 else 1
    left, right = (x.op("Unsqueeze", axes=[slot]) if x.rank == 1 else x for slot, x in enumerate((a, b)))
    if rank > 2:
        corners = (x.sliced(-1, 0, 1).sliced(-2, 0, 1) for x in (left, right))
        batches = c.op("Expand", next(corners), next(corners).op("Shape")).op("Shape").sliced(0, 0, -2)
        count = batches.op("ReduceProd")
        left, right = (x.op("Expand", c.sizes(batches, 1, 1)) for x in (left, right))
        y = left.reshaped(count, rows, a.size(-1)).fenced() @ right.reshaped(count, a.size(-1), columns)
        y = y.reshaped(batches, rows, columns)
    else:
        y = left @ right
    return y.op("Squeeze", axes=[axis % rank for axis in vectors]) if vectors else y


def _column(c: Call, *operands: Term | None) -> Term:
    """A vector on the right becomes a matrix of one column."""
    a, b = operands[0], operands[slot := 3 if c.node.op == "QLinearMatMul" else 1]
    assert a and b
    c.require(b.rank == 1)
    [y] = c.again(*operands[:slot], b.op("Unsqueeze", axes=[1]), *operands[slot + 1 :])
    return y.op("Squeeze", axes=[a.rank - 1])


def _one_batch(c: Call, x: Term, diagonal: Term | None = None) -> Term:
    c.require(x.rank > 3)
    batch = x.op("Shape").sliced(0, 0, -2).op("ReduceProd")
    return c.again(x.reshaped(batch, x.size(-2), x.size(-1)), diagonal)[0].reshaped(x.op("Shape"))


def _flat(c: Call, x: Term) -> list[Term]:
    c.require(x.rank != 1)
    y, *others = c.again(x.reshaped(-1).fenced())
    return [y.reshaped(x.op("Shape")), *others]


def _moved_last(c: Call, x: Term, *others: Term) -> list[Term]:
    name = c.node.op
    c.require("max" not in name or c.opset >= 13)  # earlier, these flatten from their axis on
    axis = int(others[0].array.item()) if name == "CumSum" else c.get("axis", 0 if name.startswith("Arg") else -1)
    c.require((axis := axis % x.rank) != x.rank - 1)
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    moved = x.transposed(*order).fenced()
    results = c.again(moved, c.term(x.rank - 1)) if name == "CumSum" else c.again(moved, *others, axis=x.rank - 1)
    kept = c.get("keepdims", 1)
    return [y.fenced().transposed(*np.argsort(order).tolist()) if kept else y for y in results]


def reduced_axes(c: Call, x: Term, axes: Term | None) -> list[int]:
    listed = axes.array.ravel().tolist() if axes else c.get("axes")
    c.require(x.rank and (listed or not c.get("noop_with_empty_axes")))
    return sorted({axis % x.rank for axis in listed or range(x.rank)})


def _reduced_last(c: Call, x: Term, axes: Term | None = None) -> Term:
    reduced = reduced_axes(c, x, axes)
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    c.require(x.rank > 2 or reduced != [1])
    rows, length = (c.sizes(1, *map(x.size, each)).op("ReduceProd") for each in (kept, reduced))
    y = x.transposed(*kept, *reduced).reshaped(rows, length).fenced().op(c.node.op, axes=[1])
    return y.reshaped(
        *(1 if axis in reduced else x.size(axis) for axis in (range(x.rank) if c.get("keepdims", 1) else kept))
    )


explicit_broadcast = spelling(
    "explicit-broadcast",
    "with its operands expanded",
    {
        BROADCASTING: _broadcast,
        ".SkipLayerNormalization .SkipSimplifiedLayerNormalization": _broadcast_to_first(1),
        "LayerNormalization SimplifiedLayerNormalization RMSNormalization": _broadcast_weights,
        ".Attention .MultiHeadAttention": _broadcast_bias,
    },
)
another_rank = spelling(
    "another-rank",
    "on tensors of another rank",
    {
        "MatMul": _matrices,
        "MatMulInteger QLinearMatMul .MatMulIntegerToFloat .DynamicQuantizeMatMul": _column,
        "Trilu": _one_batch,
        "Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Erf Cast Not Sign Floor Ceil Round DynamicQuantizeLinear": _flat,
    },
)
last_axis = spelling(
    "last-axis",
    "along the last axis",
    {"Softmax LogSoftmax Hardmax ArgMax ArgMin TopK CumSum LpNormalization": _moved_last, REDUCTIONS: _reduced_last},
)
