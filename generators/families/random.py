"""Random operators, which an optimizer may neither fold nor merge."""

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, stored, tensor

x = tensor("x", 3, 4)


def dropped(y: Term) -> Term:
    return node("Dropout", y, np.array(0.5, np.float32), np.array(True))


FORMS = {
    "normal": x + node("RandomNormal", shape=[3, 4]),
    "uniform": x * node("RandomUniform", shape=[3, 4]),
    "scaled": x + node("RandomNormal", shape=[3, 4]) * 0.5,
    "like-constant": x + node("RandomNormalLike", stored(3, 4)),
    "like-filled": x + node("RandomUniformLike", node("ConstantOfShape", node("Shape", x))),
    "twins": x + node("RandomNormal", shape=[3, 4]) - node("RandomNormal", shape=[3, 4]),
    "like-twins": node("RandomUniformLike", x) - node("RandomUniformLike", x),
    "dropout": node("Neg", dropped(x)),
    "dropout-twins": dropped(x) - dropped(x),
    "constant-dropout": x + dropped(node("Neg", stored(3, 4))),
}
