"""What a node's operands may become."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs

from ..graph.values import Array, TensorRef
from .operators import ARITHMETIC
from .seed_graph import stored

BOUNDING = ("Clip", "Max", "Min", "Pad", "Where")  # in which an infinite constant is an ordinary one
DOUBLING = (*ARITHMETIC, "Concat", "Equal", "Gemm", "Greater", "Less", "MatMul", "Sum")  # may take one tensor twice
LAST = 2**63 - 1


def swapped(found: defs.OpSchema, operands: list[TensorRef]) -> list[TensorRef] | None:
    first = int(found.name == "Where")
    if len(operands) < first + 2:
        return None
    before, (a, b), after = operands[:first], operands[first : first + 2], operands[first + 2 :]
    alike = len(a.shape) == len(b.shape) and (found.name not in ("MatMul", "Gemm") or a.shape == b.shape)
    fits = a.dtype == b.dtype and a.name != b.name and (alike or found.name in (*ARITHMETIC, "Where"))
    return [*before, b, a, *after] if fits else None


def further(found: defs.OpSchema, operands: list[TensorRef], attributes: dict[str, Any]) -> Array | None:
    """A constant that the node could take after its last operand."""
    if not operands or len(operands) >= found.max_input:
        return None
    x, last = operands[0], operands[-1]
    match found.name, found.inputs[min(len(operands), len(found.inputs) - 1)].name:
        case "Conv", "B":
            return stored(last.shape[0]).astype(x.dtype)
        case "ConvTranspose", "B":
            return stored(last.shape[1] * attributes.get("group", 1)).astype(x.dtype)
        case "Gemm", "C":
            return stored(last.shape[0 if attributes.get("transB") else -1]).astype(x.dtype)
        case "LayerNormalization", "B":
            return stored(*last.shape).astype(x.dtype)
        case (_, "constant_value" | "min" | "max") | ("Min" | "Max" | "Sum", _):
            return np.ones((), x.dtype)
        case "Concat", _:
            return stored(*x.shape).astype(x.dtype)
        case "Pad", "axes":
            return np.roll(np.arange(len(x.shape), dtype=np.int64), 1)
        case "Slice", "steps":
            return np.full(last.shape, 2, np.int64)
        case "Trilu", "k":
            return np.ones((), np.int64)
    return None


def with_weights(op: str, given: list[Any], attributes: dict[str, Any]) -> dict[str, tuple[int, Array]]:
    """The attributes whose other value needs other weights, each with both."""
    if len(given) < 2 or not isinstance(weights := given[1], np.ndarray):
        return {}
    if op == "Gemm" and len(set(weights.shape)) > 1:
        return {"transB": (1 - attributes.get("transB", 0), weights.T)}
    groups = 2 * attributes.get("group", 1)
    if op in ("Conv", "ConvTranspose") and weights.shape[0] % groups == weights.shape[1] % 2 == 0:
        return {"group": (groups, weights[:, ::2])}
    return {}


def as_type(zero_point: Array, dtype: np.dtype[Any]) -> Array:
    """At the same distance from the lowest number."""
    shifted = zero_point.astype(np.int64) - np.iinfo(zero_point.dtype).min + np.iinfo(dtype).min
    return np.asarray(np.minimum(shifted, np.iinfo(dtype).max), dtype)


def other_axes(op: str, axes: list[int], rank: int) -> list[list[int]]:
    size = rank + len(axes) * (op == "Unsqueeze")
    return [[n - size if n >= 0 else n + size for n in axes], axes[::-1], *([[0], [-1]] if len(axes) == 1 else [])]


def constants(op: str, role: str, array: Array, x: TensorRef | None) -> dict[str, Array]:
    """What a constant may become, by name. `role` is its name in the schema, and `x` the node's first operand."""
    sizing = array.dtype == np.int64 and x is not None and role not in ("A", "B", "X", "Y", "data", "data_0", "inputs")
    found = _integers(op, role, array, x.shape) if sizing and x else _numbers(op, role, array)
    distinct = {(array.shape, array.tobytes()): "", **{(a.shape, a.tobytes()): n for n, a in reversed(found.items())}}
    return {name: a for name, a in found.items() if name in distinct.values() and not np.array_equal(a, array)}


def _numbers(op: str, role: str, array: Array) -> dict[str, Array]:
    def filled(number: float) -> Array:
        return np.full(array.shape, number, array.dtype)

    must_be_positive = role.endswith(("_scale", "scales", "var"))
    found = {"ones": filled(1)}
    if array.dtype.kind != "b":
        found["larger"] = filled(3) if array.size == 1 else (array * 2).astype(array.dtype)
    if array.dtype.kind == "f" and role != "scales":
        found["tiny"] = filled(1e-4)
    if not must_be_positive and (op, role) != ("Div", "B"):
        found["zeros"] = filled(0)
        if array.size > 1:
            found["zeros but for the last"] = np.where(np.arange(array.size) == array.size - 1, array.flat[-1], 0)
            found["zeros but for the last"] = found["zeros but for the last"].reshape(array.shape).astype(array.dtype)
    if not must_be_positive and array.dtype.kind in "fi":
        found["negative"] = np.asarray(np.minimum(array, -1 - array))
    if array.dtype.kind == "b":
        found["inverted"] = np.asarray(~array)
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
            options = other_axes(op, entries, rank)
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
            options = [entries[::-1]] if array.ndim else [[1], [2]]
        case "position":
            options = [[0], [-1], [-2]]
    arrays = (np.array(option, np.int64) for option in options)
    found = (new.reshape(array.shape) if new.size == array.size else new for new in arrays)
    named = {str(new.ravel().tolist()[:8]).replace(str(LAST), "last"): new for new in found}
    if op == "Gather" and array.size == 1:
        named["a scalar" if array.ndim else "a list"] = array.reshape(() if array.ndim else 1)
    return named
