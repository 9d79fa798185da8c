"""What an operator's definition receives, and the table of definitions."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from onnx import NodeProto

from .reading import Reading
from .tensor import Tensor

OPERATORS: dict[str, Callable[..., Any]] = {}
F = TypeVar("F", bound=Callable[..., Any])


class Call:
    """A node, with its attributes resolved."""

    def __init__(self, node: NodeProto, attributes: dict[str, Any], opset: int, reading: Reading) -> None:
        self.node, self.attributes, self.opset, self.reading = node, attributes, opset, reading
        self.get = attributes.get

    def integers(self, name: str, operand: Tensor | None) -> Any:
        """A list that moved from an attribute to an input in some opset."""
        return self.get(name) if operand is None else operand.value.ravel().tolist()

    def number(self, name: str, default: float, like: Tensor) -> Tensor:
        """A float attribute of a fused operator. ONNX stores it as float32."""
        number = self.reading.attribute(np.array(self.get(name, default), np.float32))
        return like.like(number.value, number.variance)


def operator(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: object, broken_contract: str) -> None:
    if not condition:
        raise ValueError(broken_contract)
