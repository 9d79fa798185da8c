"""The other legal values of an attribute, by its schema and the node's first operand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import defs, helper

from ..graph.values import TensorRef
from .operands import other_axes
from .operators import TYPES

LEFT_OUT = "left out"
LISTED = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "coordinate_transformation_mode": ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    "direction": ("forward", "reverse"),
    "padding_mode": ("zeros", "border", "reflection"),
    "sampling_ratio": (0, 2),
    "epsilon": (0.25,),
    "nearest_mode": ("round_prefer_floor", "floor", "ceil"),
    "p": (1, 2),
    "reduction": ("none", "add", "mul", "max", "min"),
    ("Pad", "mode"): ("constant", "reflect", "edge"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("GridSample", "mode"): ("nearest", "linear", "bilinear", "cubic", "bicubic"),  # renamed at opset 20
    ("RoiAlign", "mode"): ("avg", "max"),
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RNN", "activations"): (["Relu"], ["Sigmoid"]),
    ("GRU", "activations"): (["Sigmoid", "Relu"], ["HardSigmoid", "Tanh"]),
    ("LSTM", "activations"): (["Sigmoid", "Relu", "Tanh"], ["HardSigmoid", "Tanh", "Tanh"]),
}
FLAGS = (
    *("allowzero", "ceil_mode", "count_include_pad", "exclusive", "fmod", "interleaved", "is_causal", "keepdims"),
    *("largest", "noop_with_empty_axes", "reverse", "select_last_index", "transA", "transB", "upper"),
    *("align_corners", "antialias", "exclude_outside", "input_forget", "linear_before_reset", "new_axis"),
)
RIVALS = {"auto_pad": "pads", "pads": "auto_pad"}  # a node has at most one of them


def changed(attributes: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    kept = {other: attributes[other] for other in attributes if other not in (name, RIVALS.get(name))}
    return kept if value is None else kept | {name: value}


def other_values(found: defs.OpSchema, name: str, given: dict[str, Any], x: TensorRef) -> dict[str, Any]:
    """By the name of each. None leaves the attribute out."""
    declared = found.attributes[name]
    default = helper.get_attribute_value(declared.default_value) if declared.default_value.type else None
    now = given.get(name, default)
    now = now.decode() if isinstance(now, bytes) else now
    others = {
        helper.tensor_dtype_to_np_dtype(value).name if name == "to" else str(value): value
        for value in _legal(found, name, now, x)
        if value != now
    }
    # Tools assume a default, and some the wrong one.
    return others | ({LEFT_OUT: None} if name in given and not declared.required else {})


def _legal(found: defs.OpSchema, name: str, now: Any, x: TensorRef) -> Sequence[Any]:
    rank, space = len(x.shape), max(len(x.shape) - 2, 0)
    match name:
        case "pads" if "auto_pad" in found.attributes:
            return [0] * 2 * space, [1] * 2 * space, [1] * space + [0] * space, [0] * space + [1] * space
        case "strides" | "dilations":
            return [2] * space, [1] * (space - 1) + [2]
        case "kernel_shape" if found.name.endswith("Pool"):
            return [1] * space, [3] * space
        case "axis" if isinstance(now, int) and rank:
            return now - rank if now >= 0 else now + rank, 0, -1, 1 % rank
        case "axes" if now:
            return other_axes(found.name, now, rank)
        case "perm" if rank > 1:
            axes = list(range(rank))
            return axes, axes[::-1], [*axes[1:], 0], [*axes[:-2], rank - 1, rank - 2], [1, 0, *axes[2:]]
        case "to":
            return [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES]
        case "start" | "end":
            return 1, -1, -rank - 1, rank + 1
    usual = (0.0, 1.0, -1.0, 0.5) if found.attributes[name].type == defs.OpSchema.AttrType.FLOAT else ()
    return (0, 1) if name in FLAGS else LISTED.get((found.name, name), LISTED.get(name, usual))
