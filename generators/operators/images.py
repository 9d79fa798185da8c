"""The forms of convolutions, pools and resampling."""

import math

import numpy as np

from ..graph.values import Shape
from .call import Call, Operand, Operands, forms, integers

EXTENTS = {"odd": (7, 6, 9), "even": (4, 8, 8), "narrow": (5, 9, 3), "large": (4, 18, 34)}
# For the last three axes.
STEPS = None, (2, 2, 2), (1, 3, 2), (3, 3, 3)
PADS = {"absent": (0, 0), "both": (1, 1), "front": (1, 0), "back": (0, 1), "wide": (2, 2), "uneven": (1, 2)}


def image(c: Call, *ranks: int, channels: int = 0) -> Shape:
    rank, extents = c.pick("axes", *ranks or (2, 1, 3)), EXTENTS[c.pick("sizes", *EXTENTS)]
    return (c.pick("batch", 1, 2), channels or c.pick("channels", 4, 1, 3), *extents[-rank:])


def _last(c: Call, name: str, rank: int, *options: tuple[int, ...] | None) -> tuple[int, ...]:
    entries = c.vary(name, *options)
    c.put(**{name: entries and entries[-rank:]})
    return (entries or (1,) * rank)[-rank:]


def window(c: Call, rank: int) -> Shape:
    """Set the attributes of a sliding window, and return its kernel. A pool's pads must be smaller than that."""
    kernel = c.pick("kernel", (3, 3, 3), (2, 2, 2), (1, 1, 1), (2, 1, 3), (1, 4, 2))[-rank:]
    _last(c, "strides", rank, *STEPS)
    _last(c, "dilations", rank, *STEPS[:3])
    widths = (0, 0) if c.any_legal("auto_pad") else PADS[c.pick("pads", *PADS)]
    pads = [min(width, size - 1) if "Pool" in c.schema.name else width for width in widths for size in kernel]
    c.put(kernel_shape=kernel, pads=pads if any(pads) else None)
    return kernel


def filters(c: Call, transposed: bool = False) -> tuple[Shape, Shape, int]:
    """The shapes of the image and of the weights, and the number of resulting channels."""
    groups = c.vary("group", None, 2, 4) or 1
    inward, outward = c.pick("channels", (4, 4), (1, 1), (3, 2), (1, 2), (40, 8))
    shape = image(c, channels=groups * inward)
    kernel = window(c, len(shape) - 2)
    return (
        shape,
        (*((groups * inward, outward) if transposed else (groups * outward, inward)), *kernel),
        groups * outward,
    )


def _conv(c: Call) -> Operands:
    shape, weights, channels = filters(c)
    if activation := c.vary("activation", "Relu", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid"):
        c.put(activation_params={"LeakyRelu": [0.2], "Clip": [-1.0, 0.5], "HardSigmoid": [0.3, 0.4]}.get(activation))
    operands = [c.data(shape), c.weight(weights)]
    if c.schema.name == "NhwcConv":
        operands = [each._replace(array=np.moveaxis(each.array, 1, -1).copy()) for each in operands]
    return [*operands, c.maybe(2, lambda: c.weight((channels,)))]


def _transposed(c: Call) -> Operands:
    shape, weights, channels = filters(c, transposed=True)
    strides, dilations = (np.array(c.attributes[name] or [1] * len(shape[2:])) for name in ("strides", "dilations"))
    match c.pick("output", "plain", "output_padding", "output_shape", "smaller output_shape"):
        case "output_padding":
            c.put(output_padding=(strides - 1).tolist())
        case "output_shape" | "smaller output_shape" as how:
            whole = (np.array(shape[2:]) - 1) * strides + (np.array(weights[2:]) - 1) * dilations + 1
            c.put(output_shape=(whole - (how != "output_shape")).tolist(), pads=None)
    operands = [c.data(shape), c.weight(weights)]
    if "pads" not in c.schema.attributes:
        operands.append(integers([1, 0] * len(shape[2:])))
    return [*operands, c.maybe(len(operands), lambda: c.weight((channels,)))]


def _pool(c: Call) -> Operands:
    shape = image(c)
    if "kernel_shape" in c.schema.attributes:
        window(c, len(shape) - 2)
    c.any_legal("p")
    return [c.data(shape)]


def _unpool(c: Call) -> Operands:
    shape = image(c)
    c.put(kernel_shape=[2] * len(shape[2:]), strides=[2] * len(shape[2:]))
    places = np.arange(math.prod(shape) * 2 ** len(shape[2:])).reshape(*shape[:2], *(2 * size for size in shape[2:]))
    chosen = places[:, :, *[slice(c.pick("corner", 0, 1), None, 2)] * len(shape[2:])]
    return [c.data(shape), Operand(chosen.copy()), c.maybe(2, lambda: integers(places.shape))]


def _resize(c: Call) -> Operands:
    shape, version = image(c, 2, 1, 3), c.schema.since_version
    mode = c.any_legal("mode")
    crops = c.any_legal("coordinate_transformation_mode") == "tf_crop_and_resize"
    c.put(nearest_mode=None, cubic_coeff_a=None, exclude_outside=None, extrapolation_value=None, antialias=None)
    c.put(keep_aspect_ratio_policy=None)
    c.any_legal("antialias" if mode else "nearest_mode")
    if mode == "cubic":
        c.vary("cubic_coeff_a", None, -0.5)
        c.vary("exclude_outside", None, 1)
    if crops:
        c.vary("extrapolation_value", None, 7.0)
    rank, factors = len(shape) - 2, ((2, 2, 2), (0.5, 0.5, 0.5), (1, 1.7, 2.3), (1, 0.6, 1.3), (1, 1, 0.34), (3, 3, 3))
    scales = np.array([1, 1, *c.pick("scales", *factors[:: 5 if c.schema.name == "Upsample" else 1])[-rank:]], "f4")
    if "scales" in c.schema.attributes:
        c.put(scales=scales.tolist())
        return [c.data(shape)]
    if version < 11:
        return [c.data(shape), integers(scales, "f4")]
    axes = {"all": slice(None), "last": slice(2, None), "reversed": slice(None, 1, -1)}
    kept = axes[c.pick("resized axes", *axes)] if version >= 18 else axes["all"]
    c.put(axes=None if kept == axes["all"] else list(range(len(shape))[kept]))
    box = np.array([[0, 0, *[0.2] * rank], [1, 1, *[1.1] * rank]], "f4")[:, kept].ravel()
    nothing = integers([], "f4") if version < 13 else None
    roi = integers(box, "f4") if crops else nothing
    if c.pick("given", "scales", "sizes") == "scales":
        return [c.data(shape), roi, integers(scales[kept], "f4")]
    if kept != axes["all"]:
        c.vary("keep_aspect_ratio_policy", None, "not_larger", "not_smaller")
    return [c.data(shape), roi, nothing, integers(np.maximum(scales * shape, 1)[kept])]


def _grid_sample(c: Call) -> Operands:
    old = c.schema.since_version < 20
    shape = image(c, *(2, 3)[: 2 - old])
    c.any_legal("mode")
    c.any_legal("padding_mode")
    reach, rank = c.pick("reach", 0.9, 1.3, 4.0), len(shape) - 2
    return [
        c.data(shape),
        Operand(c.random.uniform(-reach, reach, (shape[0], *(3, 4, 2)[:rank], rank)).astype(c.dtype)),
    ]


def _affine_grid(c: Call) -> Operands:
    shape = image(c, 2, 3)
    return [c.data((shape[0], len(shape) - 2, len(shape) - 1)), integers(shape)]


def _regions(c: Call) -> Operands:
    shape, aligns = image(c, 2), c.schema.name == "RoiAlign"
    for name in "mode", "coordinate_transformation_mode", "sampling_ratio":
        c.any_legal(name)
    c.vary("spatial_scale", None, 0.5)
    c.put(output_height=2, output_width=3, pooled_shape=[2, 3])
    boxes = {"inside": [0.3, 1.2, 2.1, 4.4], "outside": [-3, -2, 90, 5], "tiny": [1.2, 1.2, 1.4, 1.3]}
    rows, samples = np.array([boxes[c.pick("boxes", *boxes)], [0, 0, 2, 3]]), np.array([shape[0] - 1, 0])
    if aligns:
        return [c.data(shape), Operand(rows.astype(c.dtype)), Operand(samples)]
    return [c.data(shape), Operand(np.column_stack([samples, rows]).astype(c.dtype))]


def _columns(c: Call) -> Operands:
    shape = image(c, 2, 3)
    rank, pad = len(shape) - 2, c.pick("pads", 0, 1)
    strides, dilations = (np.array(_last(c, name, rank, *STEPS[:2])) for name in ("strides", "dilations"))
    c.put(pads=[pad] * 2 * rank)
    count = math.prod((np.array(shape[2:]) + 2 * pad - dilations - 1) // strides + 1)
    return [c.data((shape[0], shape[1] * 2**rank, count), tame=True), integers(shape[2:]), integers([2] * rank)]


def _deformed(c: Call) -> Operands:
    shape = image(c, 2)
    c.put(group=None, offset_group=None)
    places = shape[0], 4, shape[2] - 1, shape[3] - 1
    operands = [c.data(shape), c.weight((3, shape[1], 2, 2)), c.weight((shape[0], 8, *places[2:]))]
    return [*operands, c.maybe(3, lambda: c.weight((3,))), c.maybe(4, lambda: c.weight(places))]


FORMS = forms(
    {
        "Conv .FusedConv .NhwcConv": _conv,
        "ConvTranspose .ConvTransposeWithDynamicPads": _transposed,
        "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool": _pool,
        "MaxUnpool": _unpool,
        "Resize Upsample": _resize,
        "GridSample .GridSample": _grid_sample,
        "AffineGrid": _affine_grid,
        "RoiAlign MaxRoiPool": _regions,
        "Col2Im": _columns,
        "DeformConv": _deformed,
    }
)
