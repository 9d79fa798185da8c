"""The forms of the operators that only move elements, or make them from sizes."""

import math

import numpy as np
from onnx import helper, numpy_helper

from ..graph.values import Array, Shape
from .call import Call, Operand, Operands, forms, integers
from .schemas import types_of

RANKS = 3, 1, 2, 4, 5, 6


def _tensor(c: Call, *ranks: int) -> Operand:
    return c.data(c.shape(*ranks or RANKS))


def _indices(c: Call, indices: Array, sizes: int | Array, slot: int = 1) -> Operand:
    backwards = c.pick("indices", "positive", "negative") == "negative"
    return c.parameter(indices - sizes if backwards else indices, c.type_of(slot))


def _reshape(c: Call) -> Operands:
    x = _tensor(c)
    targets = {"flat": [x.array.size], "inferred": [-1, x.shape[-1]], "copied": [0, -1], "padded": [1, *x.shape[::-1]]}
    target = targets[c.pick("target", *targets)]
    c.vary("allowzero", *[None, 1][: 1 + (0 not in target)])
    return [x, integers(target)]


def _transpose(c: Call) -> Operands:
    x = _tensor(c, *RANKS, 0)
    axes = list(range(len(x.shape)))
    orders = {"absent": None, "same": axes, "left": axes[1:] + axes[:1], "right": axes[-1:] + axes[:-1]}
    orders |= {"last two": axes[:-2] + axes[:-3:-1], "channels last": axes[:1] + axes[2:] + axes[1:2]}
    c.put(perm=orders[c.pick("perm", *orders)] or None)
    return [x]


def _squeeze(c: Call) -> Operands:
    return [c.data((1, *c.shape(2, 0, 3), 1)), *c.listed("axes", c.pick("axes", (0,), (-1,), (-1, 0), None))]


def _unsqueeze(c: Call) -> Operands:
    return [_tensor(c), *c.listed("axes", c.pick("axes", (0,), (-1,), (2, 0), (-1, -3)))]


def _expand(c: Call) -> Operands:
    shape = c.shape(*RANKS)
    sources = {"last": (*shape[:-1], 1), "first": (1, *shape[1:]), "scalar": (), "same": shape}
    source = sources[c.pick("source", *sources)]
    targets = {"whole": shape, "higher": (2, *shape), "lower": shape[-1:], "ones": (1,) * len(shape)}
    return [c.data(source), integers(targets[c.pick("target", *targets)])]


def _tile(c: Call) -> Operands:
    x = _tensor(c)
    return [x, integers(c.pick("repeats", (1, 1, 1, 1, 1, 2), (2, 1, 2, 1, 3, 1), (1,) * 6)[-len(x.shape) :])]


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _concat(c: Call) -> Operands:
    x = _tensor(c)
    axis, sizes = c.axis(len(x.shape)), c.pick("others", (2,), (), (1, 4), (0, 3), (1,) * 9)
    return [x, *(c.data(_resized(x.shape, axis, size)) for size in sizes)]


def _split(c: Call) -> Operands:
    shape = c.shape(*RANKS)
    axis, parts = c.axis(len(shape), 0), c.pick("parts", (2, 2), (4, 4, 4), (1, 3, 2), (3, 3, 1), (2, 0, 2), (4,))
    counted = "num_outputs" in c.schema.attributes
    even = len(set(parts)) == 1 or (counted and parts == (3, 3, 1))
    listed = not even or c.pick("split", "absent", "present") == "present"
    c.results = len(parts)
    c.put(num_outputs=None if listed else len(parts))
    return [c.data(_resized(shape, axis, sum(parts))), *c.listed("split", parts if listed else None)]


def _slice(c: Call) -> Operands:
    x, far = _tensor(c), 2**31 - 1
    ranges = (
        (1, far, 1),
        (0, -1, 1),
        (-2, far, 1),
        (0, far, 2),
        (-1, -far, -1),
        (far, 0, -2),
        (-far, 2, 3),
        (-2, -far, -3),
    )
    start, end, step = c.pick("range", *ranges)
    axes = list({axis % len(x.shape): axis for axis in c.pick("axes", (-1,), (0,), (-1, 0))}.values())
    if "starts" in c.schema.attributes:
        c.put(starts=[start] * len(axes), ends=[end] * len(axes), axes=[axis % len(x.shape) for axis in axes])
        return [x]
    lists = [start] * len(axes), [end] * len(axes), axes, [step] * len(axes)
    return [x, *(c.parameter(entries, c.type_of(1)) for entries in lists[: 3 + (step != 1)])]


def _pad(c: Call) -> Operands:
    x = _tensor(c)
    mode = c.any_legal("mode")
    front, back = c.pick("pads", (1, 1), (0, 2), (2, 0), (-1, 2), (1, -1), (7, 6))
    axes = list({axis % len(x.shape): axis for axis in c.pick("along", (-1,), (0,), (-1, -2), (0, -1))}.values())
    room = min(x.shape[axis % len(x.shape)] for axis in axes) - 1
    front, back = (max(width, -room if not mode else 0) for width in (front, back))
    front, back = (min(width, room) if mode == "reflect" else width for width in (front, back))
    named = c.maybe(3, lambda: integers(axes, c.type_of(3)))
    hit = [1] * len(axes) if named else [axis in np.mod(axes, len(x.shape)) for axis in range(len(x.shape))]
    pads = [width * each for width in (front, back) for each in hit]
    return [x, *c.listed("pads", pads), c.maybe(2, lambda: c.parameter(3, c.dtype)), named]


def _gather(c: Call) -> Operands:
    x = _tensor(c)
    size = x.shape[c.axis(len(x.shape), 0)]
    return [x, _indices(c, c.random.integers(0, size, c.pick("index shape", (4,), (), (2, 3), (1,))), size)]


def _elements(c: Call) -> Operands:
    x = _tensor(c)
    axis, scatters = c.axis(len(x.shape), 0), c.schema.min_input == 3
    reduction = c.any_legal("reduction") if scatters else None
    smaller = c.pick("index shape", "same", "smaller") == "smaller"
    shape = tuple(max(size - smaller, 1) for size in x.shape)
    # Without a reduction, the standard leaves open which of two updates wins.
    distinct = c.random.random(_resized(shape, axis, x.shape[axis])).argsort(axis).take(range(shape[axis]), axis)
    indices = distinct if scatters and not reduction else c.random.integers(0, x.shape[axis], shape)
    operands = [x, _indices(c, indices, x.shape[axis]), c.data(shape, tame=True)]
    return operands[: c.schema.min_input] if reduction != "mul" else [c.data(x.shape, tame=True), *operands[1:]]


def _gather_nd(c: Call) -> Operands:
    x = _tensor(c, 3, 2, 4, 5)
    batch = min(c.vary("batch_dims", None, 1, 2) or 0, len(x.shape) - 1)
    sizes = np.array(x.shape[batch : batch + c.pick("depth", 1, 2, 9)])
    c.put(batch_dims=batch or None)
    shape = (*x.shape[:batch], *c.pick("index shape", (2,), (), (2, 3)), len(sizes))
    return [x, _indices(c, c.random.integers(0, sizes, shape), sizes)]


def _scatter_nd(c: Call) -> Operands:
    x, reduction = c.data(c.shape(*RANKS), tame=True), c.any_legal("reduction")
    sizes = x.shape[: c.pick("depth", 1, 2, 9)]
    flat = c.random.choice(math.prod(sizes), 4 if reduction else min(math.prod(sizes), 2), bool(reduction))
    indices = np.stack(np.unravel_index(flat, sizes), -1)
    return [x, _indices(c, indices, np.array(sizes)), c.data((len(flat), *x.shape[len(sizes) :]), tame=True)]


def _one_hot(c: Call) -> Operands:
    shape, depth = c.shape(2, 1, 3), c.pick("depth", 4, 1, 9)
    c.axis(len(shape) + 1, -1)
    low, high = c.pick("indices", (0, depth), (-depth, depth), (-2 * depth, 2 * depth))
    low = 0 if c.dtype.kind == "u" or c.schema.since_version < 11 else low
    indices = Operand(c.random.integers(low, high, shape).astype(c.dtype))
    return [indices, integers(depth, c.dtype), c.parameter(c.pick("values", (0, 1), (3, 2)), c.type_of(2))]


def _blocks(c: Call) -> Operands:
    size = c.vary("blocksize", 2, 3, 1) or 1
    c.any_legal("mode")
    batch, channels, height, width = c.pick("sizes", (1, 2, 2, 3), (2, 1, 1, 1), (2, 4, 4, 4))
    deep, flat = (batch, channels * size**2, height, width), (batch, channels, height * size, width * size)
    return [c.data(deep if c.schema.name == "DepthToSpace" else flat)]


def _triangle(c: Call) -> Operands:
    return [_tensor(c, 2, 3, 4, 5), c.maybe(1, lambda: c.parameter(c.pick("diagonal", 1, -1, 0, 9, -9), np.int64))]


def _eye(c: Call) -> Operands:
    c.vary("k", None, 1, -1, 9)
    c.vary("dtype", None, *map(helper.np_dtype_to_tensor_dtype, types_of(c.schema, c.schema.outputs[0])))
    return [c.data(c.pick("sizes", (3, 3), (2, 5), (5, 2)))]


def _range(c: Call) -> Operands:
    ends = c.pick("range", (0, 7, 1), (9, -4, -3), (2, 3, 5), (-2.5, 4, 0.25), (0, 20000, 1), (2**33, 2**33 + 9, 2))
    fits = (c.dtype.kind == "f" or ends[2] != 0.25) and (c.dtype == np.int64 or ends[0] < 2**31)
    return [c.parameter(end, c.dtype) for end in (ends if fits else (0, 7, 1))]


def _filled(c: Call) -> Operands:
    dtype = c.pick("value type", *types_of(c.schema, c.schema.outputs[0]))
    c.put(value=numpy_helper.from_array(c.data((1,), dtype).array))
    return [Operand(np.array(c.shape(), np.int64))]


def _shape(c: Call) -> Operands:
    c.vary("start", None, 1, -1, -9)
    c.vary("end", None, 2, -1, 9)
    return [_tensor(c)]


def _flatten(c: Call) -> Operands:
    x = _tensor(c)
    c.vary("axis", None, 0, len(x.shape), *[-1] * (c.schema.since_version >= 11))
    return [x]


def _reverse(c: Call) -> Operands:
    x, time = _tensor(c, 3, 2, 4), c.vary("time_axis", 0, 1) or 0
    c.put(batch_axis=1 - time)
    return [x, c.parameter(c.random.integers(1, x.shape[time] + 1, x.shape[1 - time]), np.int64)]


def _compress(c: Call) -> Operands:
    x = _tensor(c)
    return [x, c.data((x.shape[c.axis(len(x.shape))],), bool)]


def _crop_or_pad(c: Call) -> Operands:
    x = _tensor(c, 3, 2)
    return [x, integers(np.maximum(np.add(x.shape, c.pick("change", 1, -1, 2, -3)), 1), c.type_of(1))]


def _sequence(c: Call) -> Operands:
    x = c.data((3, *c.shape(2, 1, 3)), c.pick("type", "float32", "float16", "int64"))
    c.vary("new_axis", None, 1)
    if "axis" in c.schema.attributes:
        c.axis(len(x.shape) - 1)
    inserted = [c.data(x.shape[1:], x.array.dtype)] * (c.schema.name == "SequenceInsert")
    position = c.maybe(1 + len(inserted), lambda: c.parameter(c.pick("place", 1, 0, -1), np.int64))
    return [x._replace(is_sequence=True), *inserted, position]


FORMS = forms(
    {
        "Reshape": _reshape,
        "Transpose": _transpose,
        "Squeeze": _squeeze,
        "Unsqueeze": _unsqueeze,
        "Expand": _expand,
        "Tile": _tile,
        "Concat": _concat,
        "Split": _split,
        "Slice": _slice,
        "Pad": _pad,
        "Gather": _gather,
        "GatherElements ScatterElements Scatter": _elements,
        "GatherND": _gather_nd,
        "ScatterND": _scatter_nd,
        "OneHot": _one_hot,
        "DepthToSpace SpaceToDepth": _blocks,
        "Trilu .Trilu": _triangle,
        "EyeLike": _eye,
        "Range": _range,
        "ConstantOfShape": _filled,
        "Shape": _shape,
        "Flatten": _flatten,
        "ReverseSequence": _reverse,
        "Compress": _compress,
        "SequenceAt SequenceInsert SequenceErase SequenceLength ConcatFromSequence": _sequence,
        "CenterCropPad": _crop_or_pad,
    }
)
