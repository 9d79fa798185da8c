"""What an operator's definition receives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from ..model.model import Model
from .bounded_tensor import Tensor
from .modes import Mode

Definition = Callable[..., Any]  # from an Operation and its operands to one Tensor or a list
Definitions = Mapping[str, Definition]


class Operation:
    """A node, with its attributes resolved."""

    def __init__(self, node: NodeProto, attributes: dict[str, Any], opset: int, mode: Mode, model: Model) -> None:
        self.node, self.attributes, self.opset, self.mode, self.model = node, attributes, opset, mode, model
        self.get = attributes.get

    def integers(self, name: str, operand: Tensor | None) -> Any:
        """A list that moved from an attribute to an input in some opset."""
        return self.get(name) if operand is None else operand.value.ravel().tolist()

    def number(self, name: str, default: float, like: Tensor) -> Tensor:
        """A float attribute of a fused operator. ONNX stores it as float32."""
        number = self.mode.attribute(np.array(self.get(name, default), np.float32))
        return like.like(number.value, number.variance)

    def wants(self, slot: int) -> bool:
        return any(self.node.output[slot : slot + 1])

    def having(self, **attributes: Any) -> "Operation":
        return Operation(self.node, self.attributes | attributes, self.opset, self.mode, self.model)


def require(condition: object, broken_contract: str) -> None:
    if not condition:
        raise ValueError(broken_contract)


def filled(operands: Sequence[Tensor | None], count: int) -> list[Any]:
    """The first `count`, with None for those that are left out."""
    return [*operands, *[None] * count][:count]
