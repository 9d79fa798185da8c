"""The legal values of attributes, as far as they do not depend on a node's operands."""

import re
from typing import Any

from onnx import AttributeProto

# By name, or by operator and name. The default comes first.
LISTED: dict[str | tuple[str, str], tuple[Any, ...]] = {
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"),
    "direction": ("forward", "reverse", "bidirectional"),
    "epsilon": (1e-5, 0.25, 1e-12),
    "nearest_mode": ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"),
    "p": (2, 1, 3),
    "padding_mode": ("zeros", "border", "reflection"),
    "reduction": ("none", "add", "mul", "max", "min"),
    "sampling_ratio": (0, 1, 2),
    "stash_type": (1,),
    ("BitShift", "direction"): ("RIGHT", "LEFT"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("GridSample", "mode"): ("linear", "bilinear", "nearest", "cubic", "bicubic"),
    ("LpNormalization", "p"): (2, 1),
    ("NegativeLogLikelihoodLoss", "reduction"): ("mean", "none", "sum"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap"),
    ("Resize", "coordinate_transformation_mode"): (
        *("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"),
        *("half_pixel_symmetric", "tf_half_pixel_for_nn"),
    ),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("SoftmaxCrossEntropyLoss", "reduction"): ("mean", "none", "sum"),
    ("Upsample", "mode"): ("nearest", "linear"),
}
# The versions of an operator that have a value, where not all do.
VERSIONS = {
    ("GridSample", "bicubic"): range(20),
    ("GridSample", "bilinear"): range(20),
    ("GridSample", "cubic"): range(20, 99),
    ("GridSample", "linear"): range(20, 99),
    ("Pad", "wrap"): range(19, 99),
    ("Resize", "cubic"): range(11, 99),
    ("Resize", "half_pixel_symmetric"): range(19, 99),
    ("Resize", "tf_half_pixel_for_nn"): range(11, 13),
    **{(op, value): range(18, 99) for op in ("ScatterElements", "ScatterND") for value in ("max", "min")},
}
NUMBERS: dict[int, tuple[Any, ...]] = {AttributeProto.INT: (0, 1), AttributeProto.FLOAT: (0.5, 2.0, -1.0, 0.0, 1.0)}


def legal_values(schema: Any, name: str) -> tuple[Any, ...]:
    """`schema` is ONNX's or ONNX Runtime's. A text that is not listed takes the words that its description quotes."""
    if listed := LISTED.get((schema.name, name), LISTED.get(name)):
        return tuple(value for value in listed if exists(schema, value))
    attribute = schema.attributes[name]
    if int(attribute.type) == AttributeProto.STRING:
        return tuple(dict.fromkeys(re.findall(r"""["'`](\w+)["'`]""", attribute.description)))
    return NUMBERS.get(int(attribute.type), ())


def exists(schema: Any, value: object) -> bool:
    return schema.since_version in VERSIONS.get((schema.name, str(value)), range(99))
