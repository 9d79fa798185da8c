"""Operators that move elements, and the arithmetic on shapes and constants that optimizers fold."""

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, results, stored, tensor

x, thin, flat = tensor("x", 2, 3, 4), tensor("thin", 1, 3, 1, 4), tensor("flat", 3, 4)
sizes = node("Shape", x)
left, right = results(node("Split", x, [2, 2], axis=2), 2)
rows = np.arange(3, dtype=np.int64)
turned = node("Transpose", x, perm=[2, 0, 1])


def turned_back(y: Term) -> Term:
    return node("Transpose", y, perm=[1, 2, 0])


FORMS = {
    "reshapes": node("Reshape", node("Reshape", x, [6, 4]), [6, 2, 2]),
    "same-reshape": node("Neg", node("Reshape", x, [2, 3, 4])),
    "flatten": node("Flatten", node("Reshape", x, [2, 3, 2, 2]), axis=1),
    "squeezes": node("Squeeze", node("Squeeze", thin, [0]), [1]),
    "unsqueezes": node("Unsqueeze", node("Unsqueeze", flat, [0]), [2]),
    "squeeze-unsqueeze": node("Unsqueeze", node("Squeeze", thin, [2]), [2]),
    "reduce-unsqueeze": node("Unsqueeze", node("ReduceSum", x, [1], keepdims=0), [1]),
    "transposes": node("Transpose", node("Relu", node("Transpose", x, perm=[1, 0, 2])), perm=[1, 0, 2]),
    "transposed-reduce": node("ReduceMean", node("Transpose", x, perm=[2, 0, 1]), [1]),
    "slices": node("Slice", node("Slice", x, [1], [3], [1], [1]), [0], [3], [2], [1]),
    "whole-slice": node("Neg", node("Slice", x, [0], [4], [2], [1])),
    "halves": node("Concat", node("Slice", x, [0], [2], [2]), node("Slice", x, [2], [4], [2]), axis=2),
    "split-concat": node("Concat", left, right, axis=2),
    "concats": node(
        "Concat", node("Concat", x, tensor("other", 2, 3, 4), axis=1), node("Concat", x, x, axis=1), axis=1
    ),
    "gathers": node("Gather", flat, np.array(0), axis=0) + node("Gather", flat, np.array(1), axis=0),
    "gather-range": node("Neg", node("Gather", x, rows, axis=1)),
    "scatter": node("ScatterND", flat, rows[:, None], tensor("updates", 3, 4)),
    "scatter-elements": node("ScatterElements", flat, np.array([[1, 0, 2, 1]]), tensor("row", 1, 4)),
    "expand": node("Neg", node("Expand", flat, [3, 4])),
    "tile": node("Neg", node("Tile", flat, [1, 1])),
    "empty-pad": node("Neg", node("Pad", flat, [0, 0, 0, 0])),
    "computed-target": node("Reshape", x, node("Concat", node("Gather", sizes, [0]), [-1], axis=0)),
    "sliced-shape": node("Expand", tensor("one", 1), node("Slice", sizes, [1], [3], [0], [1])),
    "shape-gather": node("Gather", node("Shape", node("Transpose", x, perm=[1, 2, 0])), np.array(1)),
    "folded": flat + node("Transpose", node("Reshape", stored(12), [4, 3]), perm=[1, 0]),
    "squeeze-reshape": node("Reshape", node("Squeeze", thin, [0]), [-1]),
    "expands": node("Expand", node("Expand", thin, [2, 3, 1, 4]), [2, 3, 2, 4]),
    "pads": node("Pad", node("Pad", flat, [0, 1, 0, 1], 0.0), [1, 0, 1, 0], 0.0),
    "same-slices": node("Slice", node("Slice", x, [1], [4], [2], [1]), [0], [2], [2], [1]),
    "same-gather": node("Gather", node("Gather", flat, [2, 0], axis=0), np.array(1), axis=0),
    "gathered-concat": node("Gather", node("Concat", flat, tensor("more", 3, 4), axis=0), [4], axis=0),
    "transposed-pad": turned_back(node("Pad", turned, [0, 1, 2, 1, 0, 0], 0.0)),
    "transposed-slice": turned_back(node("Slice", turned, [1], [3], [0], [1])),
    "transposed-tile": turned_back(node("Tile", turned, [1, 2, 1])),
    "transposed-softmax": turned_back(node("Softmax", turned, axis=1)),
    "transposed-sum": turned_back(node("Add", turned, stored(2, 3))),
    "transposed-gather": turned_back(node("Gather", turned, [1, 0], axis=1)),
    "transposed-largest": turned_back(node("ArgMax", turned, axis=1)),
    "transposed-reshape": node("Reshape", node("Transpose", thin, perm=[0, 2, 1, 3]), [1, 3, 1, 4]),
    "own-shape": node("Reshape", node("Neg", x), sizes),
    "size": node("Size", node("Neg", x)) + node("Gather", sizes, np.array(1)),
    "filled": x + node("ConstantOfShape", sizes),
    "range": node("Gather", x, node("Range", np.array(0), node("Gather", sizes, np.array(1)), np.array(1)), axis=1),
    "largest": node("ArgMax", node("Softmax", x, axis=2), axis=2),
}
