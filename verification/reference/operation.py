"""What an operator's definition receives."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from ..model.model import Model
from .bounded_tensor import Tensor
from .modes import Mode

Definition = Callable[..., Any]  # from an Operation and its operands to one Tensor or a list
Definitions = Mapping[str, Definition]


class CannotJudge(Exception):
    """The reference cannot evaluate this model."""


class InvalidInput(ValueError):
    """A definition declares that its operands or attributes break the operator's contract."""


class EmptyImage(InvalidInput):
    """A window meets a spatial axis of length 0, for which the standard says nothing."""


# The definitions read these wherever they matter: `beta` needs a bias, and a Conv's weights give its `kernel_shape`.
READ_WHERE_RELEVANT = frozenset(
    {
        *("beta", "broadcast", "consumed_inputs", "is_test", "kernel_shape", "mask_filter_value", "momentum"),
        *("activation_alpha", "activation_beta", "dtype", "num_outputs", "qk_norm_epsilon", "ratio", "swiglu_limit"),
        *("rotary_embedding_dim", "rotary_interleaved", "round_mode", "saturate", "seed", "storage_order"),
    }
)


# Of any other number than 0 and 1 in these, some kernels make true and some false.
FLAGS = frozenset(
    {
        *(
            "ceil_mode",
            "count_include_pad",
            "do_rotary",
            "interleaved",
            "is_causal",
            "keepdims",
            "noop_with_empty_axes",
        ),
        *("normalize_routing_weights", "rotary_interleaved", "saturate", "training_mode", "unidirectional"),
        *("largest", "sorted"),
    }
)


class _Attributes(dict[str, Any]):
    """Notes the names that are asked for."""

    __slots__ = ("read",)
    read: set[str]

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)


class Operation:
    """A node, with its attributes resolved."""

    def __init__(self, node: NodeProto, attributes: dict[str, Any], opset: int, mode: Mode, model: Model) -> None:
        self.node, self.opset, self.mode, self.model = node, opset, mode, model
        self.attributes = _Attributes(attributes)
        self.attributes.read = set()
        self.get = self.attributes.get

    def require_all_read(self) -> None:
        """A definition that overlooked an attribute has computed another operator, unless that has its default."""
        for name, value in self.attributes.items():
            is_read = name in self.attributes.read or name in READ_WHERE_RELEVANT
            if not is_read and value != _default(self.node.op_type, self.node.domain, self.opset, name):
                raise NotImplementedError(f"the attribute {name}")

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
        other = Operation(self.node, self.attributes | attributes, self.opset, self.mode, self.model)
        other.attributes.read = self.attributes.read
        return other


@cache
def _default(operator: str, domain: str, opset: int, name: str) -> Any:
    if not onnx.defs.has(operator, opset, domain):
        return 0
    attribute = onnx.defs.get_schema(operator, opset, domain).attributes.get(name)
    return helper.get_attribute_value(attribute.default_value) if attribute else None


def require(condition: object, broken_contract: str) -> None:
    if not condition:
        raise InvalidInput(broken_contract)


def filled(operands: Sequence[Tensor | None], count: int) -> list[Any]:
    """The first `count`, with None for those that are left out. A further one would go unread."""
    if any(operands[count:]):
        raise NotImplementedError("a further input")
    return [*operands, *[None] * count][:count]
