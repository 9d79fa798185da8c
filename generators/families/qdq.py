"""Operators between QuantizeLinear and DequantizeLinear."""

from typing import Any

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, stored, tensor

x, image = tensor("x", 4, 4), tensor("image", 1, 2, 4, 4)


def rounded(y: Term, scale: float = 0.0625, zero: int = 128, dtype: Any = np.uint8) -> Term:
    step = np.array(scale, np.float32), np.array(zero, dtype)
    return node("DequantizeLinear", node("QuantizeLinear", y, *step), *step)


def weights(*shape: int) -> Term:
    steps = (stored(*shape) * 16).astype(np.int8)
    return node("DequantizeLinear", steps, np.array(0.03125, np.float32), np.array(0, np.int8))


def by_channel(*shape: int) -> Term:
    steps, scales = (stored(*shape) * 16).astype(np.int8), np.arange(1, 1 + shape[1], dtype=np.float32) / 64
    return node("DequantizeLinear", steps, scales, np.zeros(shape[1], np.int8), axis=1)


def bias(size: int) -> Term:
    """In steps of the input's times the weights'."""
    return node("DequantizeLinear", (stored(size) * 512).astype(np.int32), np.array(0.0625 * 0.03125, np.float32))


FORMS = {
    "twice": rounded(rounded(x)),
    "twice-signed": rounded(rounded(x, 0.0625, 0, np.int8), 0.125, 3, np.int8),
    "relu": rounded(node("Relu", x), zero=0),
    "clip": rounded(node("Clip", x, 0.0, 6.0), 6 / 255, 0),
    "activation": rounded(node("Sigmoid", rounded(x))),
    "softmax": rounded(node("Softmax", rounded(x), axis=1), 1 / 256, 0),
    "sum": rounded(rounded(x) + rounded(tensor("other", 4, 4), 0.125), 0.125),
    "product": rounded(rounded(x) @ weights(4, 4), 0.125),
    "gemm": rounded(node("Gemm", rounded(x), weights(4, 4)), 0.125),
    "conv": rounded(node("Conv", rounded(image), weights(2, 2, 2, 2)), 0.125),
    "channel-product": rounded(rounded(x) @ by_channel(4, 4), 0.125),
    "biased-gemm": rounded(node("Gemm", rounded(x), weights(4, 4), bias(4)), 0.125),
    "biased-conv": rounded(node("Conv", rounded(image), weights(2, 2, 2, 2), bias(2)), 0.125),
    "float-product": x @ weights(4, 4),
    "times": rounded(rounded(x) * rounded(tensor("other", 4, 4), 0.125), 0.125),
    "leaky": rounded(node("LeakyRelu", rounded(x), alpha=0.25)),
    "average": rounded(node("AveragePool", rounded(image), kernel_shape=[2, 2])),
    "slice": rounded(node("Slice", rounded(x), [1], [3], [1])),
    "pool": rounded(node("MaxPool", rounded(image), kernel_shape=[2, 2])),
    "transpose": rounded(node("Transpose", rounded(x), perm=[1, 0])),
    "concat": rounded(node("Concat", rounded(x), rounded(tensor("other", 4, 4), 0.125), axis=0)),
}
