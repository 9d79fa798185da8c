"""Operators that sample an image at other places, whose defaults and meanings changed between opsets."""

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, stored, tensor

x, grid = tensor("x", 1, 2, 4, 4), np.tanh(stored(1, 3, 3, 2))
boxes, images = np.array([[0, 0.5, 3, 2.5], [1, 1, 2, 3]], np.float32), np.zeros(2, np.int64)


def scaled(y: Term, *scales: float, **attributes: str) -> Term:
    return node("Resize", y, None, np.array(scales, np.float32), **attributes)


FORMS = {
    "larger": node("Neg", scaled(x, 1, 1, 2, 2)),
    "smaller": node("Neg", scaled(x, 1, 1, 0.75, 0.5, mode="linear")),
    "same-scale": node("Neg", scaled(x, 1, 1, 1, 1)),
    "same-size": node("Neg", node("Resize", x, None, None, [1, 2, 4, 4], mode="linear")),
    "twice": scaled(scaled(x, 1, 1, 2, 2), 1, 1, 1.5, 1.5),
    "computed-size": node("Resize", x, None, None, node("Shape", x) * np.array([1, 1, 2, 2])),
    "activation": scaled(node("Relu", x), 1, 1, 2, 2, mode="linear"),
    "transposed": node("Transpose", scaled(node("Transpose", x, perm=[0, 2, 3, 1]), 1, 2, 2, 1), perm=[0, 3, 1, 2]),
    "grid": node("Neg", node("GridSample", x, grid)),
    "regions": node("Neg", node("RoiAlign", x, boxes, images, output_height=2, output_width=2)),
    "depth": node("DepthToSpace", node("SpaceToDepth", x, blocksize=2), blocksize=2),
}
