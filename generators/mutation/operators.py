"""What an operator's schema says of its operands and attributes, and the operators that could take its place."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, defs, helper

from ..graph.terms import BROADCASTING, COMPARING
from ..graph.values import TensorRef
from ..operators.attributes import legal_values
from ..operators.schemas import operators

INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
TYPES = ("float32", "float16", "float64", *INTEGERS, "bool")
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max")
SIBLINGS = (
    " ".join(ARITHMETIC),
    "Relu Abs Neg Sigmoid Tanh LeakyRelu HardSigmoid Elu Softplus Identity Floor Exp",
    "MaxPool AveragePool LpPool",
    "GlobalAveragePool GlobalMaxPool",
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2 ReduceProd",
    "ArgMax ArgMin",
    "Softmax LogSoftmax Hardmax",
    "Less LessOrEqual Greater GreaterOrEqual Equal",
    "And Or Xor",
    "Gemm MatMul",
    "RandomNormalLike RandomUniformLike",
)


class Formal(NamedTuple):
    """An operand or a result. Those with one `constraint` have one type; it is empty where a list may mix them."""

    role: str
    constraint: str
    types: tuple[str, ...]
    optional: bool
    variadic: bool


class Attribute(NamedTuple):
    type: int
    required: bool
    default: Any
    legal: tuple[Any, ...]


@dataclass(frozen=True)
class Signature:
    """One version of an operator."""

    name: str
    inputs: list[Formal]
    outputs: list[Formal]
    attributes: dict[str, Attribute]
    min_input: int
    max_input: int

    @property
    def broadcasts(self) -> bool:
        return self.name in (*BROADCASTING, *COMPARING, "And", "BitShift", "Mod", "Or", "Xor") or "Bitwise" in self.name

    def formal(self, slot: int) -> Formal:
        ports = self.inputs or self.outputs  # one without operands has the type that it gives
        return ports[slot if slot < len(ports) else -1]

    def takes(self, slot: int, dtype: np.dtype[Any]) -> bool:
        return type_name(dtype) in self.formal(slot).types

    def is_sizing(self, slot: int) -> bool:
        """Whether the operand holds sizes, axes or indices, and so cannot take just any numbers."""
        formal = self.formal(slot)
        if formal.role in ("scales", "roi", "depth") or self.name == "Range":
            return True
        return "int64" in formal.types and {*formal.types} <= {"int32", "int64"}


OPAQUE = Signature("", [Formal("operand", "", TYPES, False, False)], [], {}, 0, 0)  # for an operator without a schema


@cache
def signature(op: str, opset: int) -> Signature | None:
    """By ONNX's schema, or by ONNX Runtime's for its own operators."""
    versions = {} if defs.has(op) else operators().get(op, {})
    if not (versions or defs.has(op, opset)):
        return None
    schema = next(iter(versions.values())) if versions else defs.get_schema(op, opset)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

    def formal(port: Any) -> Formal:
        constraint, alike = (port.typeStr, port.isHomogeneous) if versions else (port.type_str, port.is_homogeneous)
        spelt = {"float32": "float", "float64": "double"}
        types = tuple(
            name for name in TYPES if f"tensor({spelt.get(name, name)})" in allowed.get(constraint, constraint)
        )
        option = str(port.option)
        return Formal(port.name, constraint if alike else "", types, "Optional" in option, "Variadic" in option)

    def attribute(name: str, declared: Any) -> Attribute:
        stored = AttributeProto.FromString(declared._default_value)
        default = helper.get_attribute_value(stored) if stored.type else None
        return Attribute(int(declared.type), declared.required, as_text(default), legal_values(schema, name))

    return Signature(
        schema.name,
        [*map(formal, schema.inputs)],
        [*map(formal, schema.outputs)],
        {name: attribute(name, declared) for name, declared in sorted(schema.attributes.items())},
        schema.min_input,
        schema.max_input,
    )


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time."""
    return dtype.name


def as_text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def siblings(op: str, opset: int, operands: Sequence[TensorRef]) -> list[str]:
    def fits(other: str) -> bool:
        found = signature(other, opset)
        matrices = other != "Gemm" or {len(x.shape) for x in operands} == {2}
        counted = found is not None and found.min_input <= len(operands) <= found.max_input
        return bool(found and counted and matrices and found.takes(0, operands[0].dtype))

    return [
        other for group in map(str.split, SIBLINGS) if op in group for other in group if other != op and fits(other)
    ]
