"""An ordinary value for an operand or an attribute of which nothing is known but its place."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ..graph.builder import InvalidGraph
from ..graph.choices import Choices
from ..graph.values import Array, Shape
from ..operators.graphs import called
from ..operators.schemas import operators
from .fitting import CHANNEL_NORMS, LAYER_NORMS, PRODUCTS, Draft, fitted_shape

PARTNERS = ("vector", "scalar", "channel", "full")


class Blank(NamedTuple):
    """Blanks of another `number` get other values. `partner` is the shape of one that broadcasts.

    A Slice takes the `part` that is given as its place and the number of parts.
    """

    number: int = 0
    partner: str = PARTNERS[0]
    part: tuple[int, int] = (0, 1)


def blank_operand(d: Draft, slot: int, blank: Blank) -> Array:
    """It has yet to be fitted."""
    role = d.role(slot)
    if d.found.is_sizing(slot) and (entries := _entries(d, role, blank)) is not None:
        return np.array(entries, np.float32 if role in ("roi", "scales") else np.int64)
    if role.endswith("zero_point"):
        return np.array(3, np.uint8)
    if d.op == "Dropout":
        return np.array(False) if role == "training_mode" else np.array(0.25, np.float32)
    if role.endswith("_scale"):
        return np.array(0.0625 * (1 + blank.number % 3), np.float32)
    if (shape := _shape(d, slot, blank)) is None:
        arrays = formed(d.op, role)[0]
        if slot >= len(arrays) or (array := arrays[slot]) is None:
            raise InvalidGraph(f"no value is known for {role} of {d.op}")
        return array
    if not shape:  # a later one is larger, as the upper of two bounds is
        return np.array((-2.5 if role == "min" else 0.75) + 0.25 * blank.number, np.float32)
    shape = fitted_shape(d, slot, shape)
    random = np.random.default_rng([blank.number, *shape])
    signs = 1 if role.endswith("var") else random.choice([-1, 1], shape)
    return np.asarray(signs * random.integers(30, 200, shape) / 100, np.float32)


def _shape(d: Draft, slot: int, blank: Blank) -> Shape | None:
    role, shape = d.role(slot), d.x.shape if d.x else ()
    is_square = len(set(shape)) == 1 < len(shape)
    if d.found.broadcasts:
        channel = (*shape[1:2], *[1] * (len(shape) - 2))
        return {"vector": shape[-1:], "scalar": (), "channel": channel, "full": shape}[blank.partner]
    if d.op in PRODUCTS:
        width, batches = shape[-1] if is_square else 3, shape[:-2] if blank.partner == "full" else ()
        return (width,) if role == "C" else (*batches, width, width)
    if "Conv" in d.op and role in ("W", "w"):  # in a square graph, the result has as many channels as columns
        channels = shape[-1] + (1 if "Transpose" in d.op else -1) if is_square else 2
        return (channels, channels, *[2] * (len(shape) - 2))
    if d.op in LAYER_NORMS:
        return shape[d.get("axis") :]
    if "Conv" in d.op or d.op in CHANNEL_NORMS or role in ("beta", "gamma", "updates") or "Gelu" in d.op:
        return shape[-1:]
    if d.found.formal(slot).variadic and d.op != "Einsum":
        return shape
    return () if role in ("constant_value", "max", "min", "target_type") else None


def _entries(d: Draft, role: str, blank: Blank) -> Any:
    shape, rank = d.shape, len(d.shape)
    match role:
        case "axes" if d.op == "Pad":
            return np.roll(np.arange(rank), 1)
        case "axes" if d.op == "Squeeze":
            return [shape.index(1) if 1 in shape else 0]
        case "axes":
            return [min(rank, 1) if d.op == "Unsqueeze" else rank - 1]
        case "pads" if d.op == "Pad":
            return [int(axis >= min(2, rank - 1)) for axis in range(rank)] * 2
        case "shape" if d.op == "Expand":
            return [3 if size == 1 else size for size in shape]
        case "shape" if d.op == "Reshape":
            return [*shape[:-2], math.prod(shape[-2:])] if rank > 2 else [*shape, 1][:: -1 if rank == 1 else 1]
        case "repeats":
            return [*[1] * (rank - 1), 2]
        case "scales":
            return [1 + (axis >= min(2, rank - 1)) for axis in range(rank)]
        case "sizes":
            return [size * (1 + (axis >= min(2, rank - 1))) for axis, size in enumerate(shape)]
        case "roi":
            return []
        case "starts" | "ends":
            axis = int(d.values["axes"].flat[0]) if "axes" in d.values and d.values["axes"].size else 0
            size, (place, parts) = shape[axis] if -rank <= axis < rank else 1, blank.part
            return [size * (place + (role == "ends")) // parts if parts > 1 else size if role == "ends" else 1]
        case "steps":
            return [1]
        case "split":
            return [d.size_along_axis() // blank.part[1]] * blank.part[1]
        case "indices" if "ND" in d.op:
            return [[1], [0]]
        case "indices" if "Elements" in d.op:
            return np.indices(shape)[d.get("axis") % rank] + 1 if rank else 0
        case "indices":
            return [1, 0, 3]
        case "axis" | "k" | "position":
            return 1
        case "K":
            return [2]
        case "start" | "limit" | "delta":
            return {"start": 0, "limit": 4, "delta": 1}[role]
        case "input" if d.op == "ConstantOfShape":
            return [2, 3]
    return None


def blank_attribute(d: Draft, name: str) -> Any:
    rank, declared = len(d.shape), d.found.attributes[name]
    if name == "perm":  # it is not its own inverse
        return [*range(1, rank), 0]
    if name in ("axis", "axes"):
        return rank - 1 if name == "axis" else [max(rank - 1, 0)]
    if name == "to":
        return TensorProto.FLOAT16 if d.x and d.x.dtype == np.float32 else TensorProto.FLOAT
    usual = {"dilations": [1], "kernel_shape": [2] * (rank - 2), "pads": [1, 1], "strides": [1]}.get(name)
    for value in usual, formed(d.op)[1].get(name), declared.default, *declared.legal:
        if value is not None:
            return value
    raise InvalidGraph(f"no value is known for {name} of {d.op}")


@cache
def formed(op: str, *present: str) -> tuple[list[Array | None], dict[str, Any]]:
    """The operands and attributes of the operator's plainest node, with these optional operands."""
    name = next((each for each in (op, f"com.microsoft::{op}") if each in operators()), None)
    if not name:
        return [], {}
    c, operands = called(name, next(iter(operators()[name])), Choices(dict.fromkeys(present, "present")))
    return [each.array if each else None for each in operands], c.attributes
