"""Convolutions and pools, with what optimizers fold into them."""

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, stored, tensor

x = tensor("x", 2, 4, 4, 4)
wide = tensor("wide", 1, 16, 3, 3)  # processors lay out channels in blocks of 8 or 16
conv = node("Conv", x, stored(4, 4, 2, 2))
biased = node("Conv", x, stored(4, 4, 2, 2), stored(4))
transposed = node("ConvTranspose", x, stored(4, 4, 2, 2), stored(4))
padded = node("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], 0.0)


def normalized(y: Term) -> Term:
    return node("BatchNormalization", y, stored(4) + 1, stored(4), stored(4)[::-1] * 2, stored(4, positive=True))


FORMS = {
    "pad-conv": node("Conv", padded, stored(4, 4, 2, 2), stored(4)),
    "pad-pool": node("MaxPool", padded, kernel_shape=[2, 2]),
    "pad-average": node("AveragePool", padded, kernel_shape=[2, 2]),
    "pad-transposed": node("ConvTranspose", padded, stored(4, 2, 2, 2)),
    "conv-norm": normalized(biased),
    "grouped-norm": normalized(node("Conv", x, stored(4, 2, 2, 2), group=2)),
    "transposed-norm": normalized(transposed),
    "grouped-transposed-norm": normalized(node("ConvTranspose", x, stored(4, 2, 2, 2), group=2)),
    "norm-conv": node("Conv", normalized(x), stored(4, 4, 2, 2)),
    "conv-shift": node("Add", conv, stored(4, 1, 1)),
    "conv-scale": node("Mul", biased, stored(1, 4, 1, 1)),
    "transposed-affine": node("Add", node("Mul", transposed, stored(1, 4, 1, 1)), stored(4, 1, 1)),
    "affine-conv": node("Conv", x * 2.0 + 0.5, stored(4, 4, 1, 1), stored(4)),
    "conv-clip": node("Clip", biased, 0.0, 6.0),
    "conv-activation": node("LeakyRelu", biased, alpha=0.25),
    "line-norm": normalized(node("Conv", tensor("line", 2, 4, 5), stored(4, 4, 2))),
    "norm-affine": node("Add", node("Mul", normalized(x), stored(4, 1, 1)), stored(4, 1, 1)),
    "conv-conv": node("Conv", biased, stored(4, 4, 1, 1), stored(4)),
    "blocked": node("Relu", node("Conv", wide, stored(16, 16, 1, 1), stored(16)) + wide),
    "blocked-pool": node("AveragePool", node("Conv", wide, stored(16, 16, 1, 1)), kernel_shape=[2, 2]),
    "blocked-resize": node("Resize", node("Conv", wide, stored(16, 16, 1, 1)), None, np.array([1, 1, 2, 2], "f4")),
    "conv-residual": node("Relu", node("Conv", x, stored(4, 4, 1, 1), stored(4)) + tensor("skip", 2, 4, 4, 4)),
}
