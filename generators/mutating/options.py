"""What each part of a node may become, by its schema and the types and shapes of its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs, helper

from ..values import Array, TensorRef
from .graphs import schema

TYPES = ("float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max")
SIBLINGS = (
    " ".join(ARITHMETIC),
    "Relu Abs Neg Sigmoid Tanh LeakyRelu HardSigmoid Elu Softplus Identity Floor Exp",
    "MaxPool AveragePool LpPool",
    "GlobalAveragePool GlobalMaxPool",
    "ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2 ReduceProd",
    "ArgMax ArgMin",
    "Softmax LogSoftmax",
    "Less LessOrEqual Greater GreaterOrEqual Equal",
    "And Or Xor",
    "Gemm MatMul",
)
WORDS = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "reduction": ("none", "add", "mul", "max", "min"),
    ("Pad", "mode"): ("constant", "reflect", "edge"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("Resize", "mode"): ("nearest", "linear"),
}
FLAGS = (
    *("allowzero", "ceil_mode", "count_include_pad", "exclusive", "fmod", "interleaved", "is_causal", "keepdims"),
    *("largest", "noop_with_empty_axes", "reverse", "select_last_index", "transA", "transB", "upper"),
)
BOUNDING = ("Clip", "Max", "Min", "Pad", "Where")  # in which an infinite constant is an ordinary one
LAST = 2**63 - 1


def takes(found: defs.OpSchema, slot: int, dtype: np.dtype[Any]) -> bool:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return bool(found.inputs) and f"tensor({name})" in found.inputs[min(slot, len(found.inputs) - 1)].types


def siblings(op: str, opset: int, operands: Sequence[TensorRef]) -> list[str]:
    def fits(other: str) -> bool:
        found = schema(other, opset)
        matrices = other != "Gemm" or {len(x.shape) for x in operands} == {2}
        counted = found is not None and found.min_input <= len(operands) <= found.max_input
        return bool(found and counted and matrices and takes(found, 0, operands[0].dtype))

    return [
        other for group in map(str.split, SIBLINGS) if op in group for other in group if other != op and fits(other)
    ]


def attribute_values(found: defs.OpSchema, name: str, given: dict[str, Any], x: TensorRef) -> list[Any]:
    """Other legal values than the one that the node has."""
    declared, rank = found.attributes[name], len(x.shape)
    default = helper.get_attribute_value(declared.default_value) if declared.default_value.type else None
    now, space = given.get(name, default), max(rank - 2, 0)
    now = now.decode() if isinstance(now, bytes) else now
    options: Sequence[Any] = ()
    match name:
        case "auto_pad" | "pads" if "auto_pad" in found.attributes and {"auto_pad", "pads"} & given.keys() - {name}:
            pass  # they exclude each other
        case "pads" if "auto_pad" in found.attributes:
            options = [0] * 2 * space, [1] * 2 * space, [1] * space + [0] * space, [0] * space + [1] * space
        case "strides" | "dilations":
            options = [2] * space, [1] * (space - 1) + [2]
        case "axis" if isinstance(now, int) and rank:
            options = now - rank if now >= 0 else now + rank, 0, -1, 1 % rank
        case "perm":
            options = (
                list(range(rank)),
                list(range(rank))[::-1],
                [*range(1, rank), 0],
                [*range(rank - 2), rank - 1, rank - 2],
            )
            options = options if rank > 1 else ()
        case "to":
            options = [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES]
        case "start" | "end":
            options = 1, -1, -rank - 1, rank + 1
        case "epsilon":
            options = (0.25,)
        case _ if declared.type == defs.OpSchema.AttrType.FLOAT:
            options = 0.0, 1.0, -1.0, 0.5
        case _:
            options = (0, 1) if name in FLAGS else WORDS.get((found.name, name), WORDS.get(name, ()))
    return [option for index, option in enumerate(options) if option != now and option not in options[:index]]


def constants(op: str, role: str, array: Array, x: TensorRef | None) -> dict[str, Array]:
    """What a constant may become, by name. `role` is its name in the schema, and `x` the node's first operand."""
    sizing = array.dtype == np.int64 and x is not None and role not in ("A", "B", "X", "Y", "data", "data_0", "inputs")
    found = _integers(op, role, array, x.shape) if sizing and x else _numbers(op, role, array)
    distinct = {(array.shape, array.tobytes()): "", **{(a.shape, a.tobytes()): n for n, a in reversed(found.items())}}
    return {name: a for name, a in found.items() if name in distinct.values() and not np.array_equal(a, array)}


def _numbers(op: str, role: str, array: Array) -> dict[str, Array]:
    def filled(number: float) -> Array:
        return np.full(array.shape, number, array.dtype)

    must_be_positive = role.endswith(("_scale", "var"))
    found = {"ones": filled(1)}
    if array.dtype.kind != "b":
        found["larger"] = filled(3) if array.size == 1 else (array * 2).astype(array.dtype)
    if array.dtype.kind == "f":
        found["tiny"] = filled(1e-4)
    if not must_be_positive and (op, role) != ("Div", "B"):
        found["zeros"] = filled(0)
        if array.size > 1:
            found["zeros but for the last"] = np.where(np.arange(array.size) == array.size - 1, array.flat[-1], 0)
            found["zeros but for the last"] = found["zeros but for the last"].reshape(array.shape).astype(array.dtype)
    if not must_be_positive and array.dtype.kind in "fi":
        found["negative"] = (-np.abs(array) - 1).astype(array.dtype)
    if op in BOUNDING and array.dtype.kind == "f" and array.size == 1:
        found |= {"infinite": filled(np.inf), "minus infinite": filled(-np.inf)}
    if array.size and (op in (*ARITHMETIC, "Pow", "Where") or (op, role) == ("Gemm", "C")):  # these broadcast
        found |= {"one number": np.asarray(array.flat[0], array.dtype), "of one more axis": array[None]}
        found["of five axes"] = array.reshape((1,) * (5 - array.ndim) + array.shape) if op != "Gemm" else array
        found["along the last axis"] = np.moveaxis(array, np.argmax(array.shape), -1) if array.ndim else array
    return found


def _integers(op: str, role: str, array: Array, shape: Sequence[int]) -> dict[str, Array]:
    entries, rank = array.ravel().tolist(), len(shape)
    options: list[list[int]] = []
    match role:
        case "axes" if entries:
            size = rank + len(entries) * (op == "Unsqueeze")
            options = [[n - size if n >= 0 else n + size for n in entries], entries[::-1]]
            options += [[0], [-1]] if len(entries) == 1 else []
        case "pads" if entries:
            options = [[0] * len(entries), [n + (n > 0) for n in entries], [*entries[:-1], -1], [1, *entries[1:]]]
            options += [[0] * (len(entries) - 1) + [1]]
        case "shape" if entries and op == "Reshape":
            options = [[*entries[:-1], -1], [-1, *entries[1:]]] if -1 not in entries else []
            options += [[0, *entries[1:]]] if shape and entries[0] in (shape[0], -1) else []
            options += [entries[::-1], [1, *entries]] if 0 not in entries else []
        case "shape" | "repeats":
            options = [[1] * len(entries), *([[2, *entries]] if role == "shape" else [])]
        case "starts" | "ends":
            options = [
                [n] * len(entries) for n in ((0, 1, -1, -2, -LAST) if role == "starts" else (LAST, -1, 1, 2, -LAST))
            ]
        case "steps":
            options = [[2] * len(entries), [-1] * len(entries)]
        case "indices" if entries:
            options = [entries[::-1], [*entries[:-1], -1], [-n - 1 for n in entries]]
        case "split":
            options = [entries[::-1]]
    arrays = (np.array(option, np.int64) for option in options)
    found = (new.reshape(array.shape) if new.size == array.size else new for new in arrays)
    return {str(new.ravel().tolist()[:8]).replace(str(LAST), "last"): new for new in found}
