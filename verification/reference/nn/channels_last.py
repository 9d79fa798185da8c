"""The standard's image operators with their channels last, as a session writes them for a provider that wants that."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..operation import Operation

DOMAIN = "com.ms.internal.nhwc"


def evaluated(op: Operation, operands: list[Any], opset: int, call: Callable[[Operation, list[Any]], Any]) -> Any:
    """`call` evaluates an operator of the standard's `opset`. Only the image and the result have another layout."""
    node = copy.copy(op.node)
    node.domain = ""
    if "activation" in op.attributes and node.op_type == "Conv":
        node.domain, node.op_type = "com.microsoft", "FusedConv"
    plain = Operation(node, dict(op.attributes), 1 if node.domain else opset, op.mode, op.model)
    if node.op_type == "Resize":  # its scales are in the image's own order
        return call(plain, operands)
    results = call(plain, [operands[0].moved(lambda array: np.moveaxis(array, -1, 1)), *operands[1:]])
    listed = results if isinstance(results, list) else [results]
    return [y.moved(lambda array: np.moveaxis(array, 1, -1)) if y and len(y.shape) > 2 else y for y in listed]
