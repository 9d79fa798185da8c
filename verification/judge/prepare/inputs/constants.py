"""A model's small constants, however they are spelt. What is guessed from them then cannot depend on the spelling."""

from contextlib import suppress

import numpy as np
from onnx import NodeProto

from ....model import traverse
from ....model.model import FEW_NUMBERS, Array, Model, once_per_model
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import EvaluationError, Evaluator
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge
from ....reference.registry import OPERATORS

GROWING = "ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile"  # small operands, and any result


@once_per_model
def folded(model: Model) -> dict[str, Array]:
    """Those that are stored, and those that nodes compute from them alone."""
    constants, evaluator = dict(model.small_constants), Evaluator(model, ValuesOnly())
    for node in traverse.all_nodes(model.proto):
        if node.op_type in ("Identity", "CastLike") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.input and all(name in constants for name in node.input if name):
            constants |= _results(node, constants, evaluator)
    return constants


def _results(node: NodeProto, constants: dict[str, Array], evaluator: Evaluator) -> dict[str, Array]:
    if traverse.qualified(node) not in OPERATORS or node.op_type in GROWING:
        return {}
    scope = {name: evaluator.mode.given(constants[name]) for name in node.input if name}
    with suppress(EvaluationError, CannotJudge), np.errstate(all="ignore"):  # the model's own evaluation reports that
        evaluator.unknown.clear()
        evaluator.step(node, scope)
        results = {name: y for name in node.output if isinstance(y := scope.get(name), Tensor)}
        small = {name: y for name, y in results.items() if y.value.size <= FEW_NUMBERS and y.dtype.kind != "O"}
        return {} if evaluator.unknown else {name: np.asarray(y.value).astype(y.dtype) for name, y in small.items()}
    return {}
