"""Casts, bounds, selections and neutral elements."""

from onnx import TensorProto

from ..mutating.graphs import node, tensor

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
    "dropout": node("Neg", node("Dropout", x)),
}
