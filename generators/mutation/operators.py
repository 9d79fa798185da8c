"""The other operators and element types that a node may have, by its schema."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs

from ..graph.values import TensorRef
from .seed_graph import schema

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


def takes(found: defs.OpSchema, slot: int, dtype: np.dtype[Any]) -> bool:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    ports = found.inputs or found.outputs  # one without operands has the type that it gives
    return f"tensor({name})" in ports[min(slot, len(ports) - 1)].types


def siblings(op: str, opset: int, operands: Sequence[TensorRef]) -> list[str]:
    def fits(other: str) -> bool:
        found = schema(other, opset)
        matrices = other != "Gemm" or {len(x.shape) for x in operands} == {2}
        counted = found is not None and found.min_input <= len(operands) <= found.max_input
        return bool(found and counted and matrices and takes(found, 0, operands[0].dtype))

    return [
        other for group in map(str.split, SIBLINGS) if op in group for other in group if other != op and fits(other)
    ]
