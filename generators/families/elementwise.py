"""Casts, bounds, selections and neutral elements."""

import numpy as np
from onnx import TensorProto

from ..mutation.seed_graph import node, tensor

x, other = tensor("x", 3, 4), tensor("other", 3, 4)
less = node("Less", x, other)

FORMS = {
    "relu-clip": node("Clip", node("Relu", x), -2.0, 2.0),
    "clip-relu": node("Relu", node("Clip", x, -2.0, 2.0)),
    "clips": node("Clip", node("Clip", x, -1.0, 3.0), 0.0, 2.0),
    "relus": node("Relu", node("Relu", x)),
    "min-max": node("Max", node("Min", x, 2.0), -1.0),
    "max-min": node("Min", node("Max", x, -1.0), 2.0),
    "mins": node("Min", node("Min", x, 2.0), 1.0),
    "casts": node("Cast", node("Cast", x, to=TensorProto.DOUBLE), to=TensorProto.FLOAT),
    "cast-compare": node("Less", node("Cast", x, to=TensorProto.FLOAT), node("Cast", other, to=TensorProto.FLOAT)),
    "where-not": node("Where", node("Not", less), x, other),
    "where-constant": node("Where", less, x, 0.0),
    "plus-zero": node("Abs", x + 0.0),
    "minus-zero": node("Abs", x - 0.0),
    "times-one": node("Abs", x * 1.0),
    "over-one": node("Abs", x / 1.0),
    "power-one": node("Abs", node("Pow", x, 1.0)),
    "one-over": 1.0 / (node("Abs", x) + 1.0) * other,
    "twins": node("LeakyRelu", x, alpha=0.5) - node("LeakyRelu", x, alpha=0.25),
    "hard-swish": x * node("Clip", x + 3.0, 0.0, 6.0) / 6.0,
    "log-softmax": node("Log", node("Softmax", x, axis=1)),
    "whole-cast": node("Cast", node("Cast", x, to=TensorProto.INT32), to=TensorProto.FLOAT),
    "maxes": node("Max", node("Max", x, -1.0), 1.0),
    "not-less": node("Not", less),
    "and-true": node("Where", node("And", less, np.array(True)), x, other),
    "where-where": node("Where", less, node("Where", less, x, 1.0), other),
    "where-fixed": node("Where", np.ones((3, 4), bool), x, other),
    "times-zero": node("Abs", x * 0.0 + other),
    "shifts": (x + 1.0 - 3.0) * 2.0 / 4.0,
    "remainder": node("Mod", node("Cast", x, to=TensorProto.INT64), np.array(3)),
    "swish": x * node("Sigmoid", x),
    "gated": x * node("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "expanded": node("Expand", tensor("row", 1, 4), [3, 4]) + x,
    "dropout": node("Neg", node("Dropout", x)),
}
