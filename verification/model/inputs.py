"""Inputs for a user's model: made up, or read from a file."""

import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, helper

from . import walking
from .errors import BadInput
from .model import Array, Feed, Model
from .numbers import is_float
from .text import type_text

SPREADS = (1.0, 0.01, 6.0)  # the second shows a wrong ε, and the third the tails of an activation
MOST_ELEMENTS = 1 << 26
GROWTH = 32  # a further shape is not worth more than this many times the work of the first
SMALL_INTEGERS = 4
SAME_KINDS = {"i": "iu", "u": "iu", "O": "U"}
Shapes = dict[str, list[int]]
Objection = Callable[[Model, Feed], str]  # why the model cannot take these inputs
Sizer = Callable[[str, int, int], int]  # from a symbol, its axis and the rank


def made_up(model: Model, objection: Objection, rounds: int = len(SPREADS)) -> list[Feed]:
    """One feed for each spread, in as many shapes as the model accepts, and one that overrides initializers."""
    required, optional = model.required, model.overridable
    random, limits = np.random.default_rng(0), _index_limits(model)
    shapes = _accepted_shapes(model, objection, lambda shapes: _feed(required, shapes, limits, random, 0), rounds)
    feeds = [_feed(required, shapes[index % len(shapes)], limits, random, index) for index in range(rounds)]
    stored = (tensor for tensor in model.proto.graph.initializer if tensor.name in optional)
    defaults = {tensor.name: model.array(tensor) for tensor in stored}
    overrides = {
        name: _overridden(array) for name, array in defaults.items() if is_float(array.dtype) or array.dtype == bool
    }
    return [*feeds, feeds[0] | overrides] if overrides else feeds


def _overridden(array: Array) -> Array:
    return np.asarray(~array if array.dtype == bool else np.where(array, array * 1.25, 0.125), array.dtype)


def _accepted_shapes(model: Model, objection: Objection, feed: Callable[[Shapes], Feed], most: int) -> list[Shapes]:
    required = model.required
    accepted: list[Shapes] = []
    tried, limit, problem = [], MOST_ELEMENTS, ""
    for rank, size in _sizers(model):
        shapes = {name: _shape(model, name, type_, rank, size) for name, type_ in required.items()}
        elements = max(map(math.prod, shapes.values()), default=0)
        if shapes in tried or len(accepted) == most:
            continue
        tried.append(shapes)
        if elements > limit:
            problem = problem or f"an input has more than the limit of {MOST_ELEMENTS:,} elements"
        elif failure := objection(model, feed(shapes)):
            problem = problem or failure
        else:
            accepted.append(shapes)
            limit = min(limit, GROWTH * max(elements, 1024))
    if not accepted:
        raise BadInput(
            f"cannot make inputs that {model.path or 'the site'} accepts ({problem}); give some with --inputs"
        )
    return accepted


def _sizers(model: Model) -> Iterator[tuple[int, Sizer]]:
    """Sizes for open dimensions, each with a rank for inputs that declare none. Small and varied ones come first."""
    distinct: dict[str, int] = defaultdict(lambda: (4, 12, 8, 16)[len(distinct) % 4])
    yield 3, lambda symbol, axis, _: distinct[symbol] if axis else 2
    for batch, other in (1, 7), (3, 8), (1, 16), (2, 2), (1, 1), (1, 32), (1, 64), (1, 224):
        yield 3, _sizer(batch, other)
    # An open dimension may in truth be fixed by the weights.
    widths = dict.fromkeys(size for tensor in walking.tensors(model.proto) for size in tensor.dims if size > 1)
    for width in list(widths)[:6]:
        for rank, channel_axis in (3, -1), (4, 1), (2, -1), (4, -1), (3, 1):
            yield rank, _sizer(2, 8, width, channel_axis)


def _sizer(batch: int, other: int, width: int = 0, channel_axis: int = 0) -> Sizer:
    return lambda _, axis, rank: width if width and axis == channel_axis % rank else other if axis else batch


def _shape(model: Model, name: str, type_: TypeProto, rank: int, size: Sizer) -> list[int]:
    tensor = type_.tensor_type
    if not tensor.elem_type:
        raise BadInput(f"the input {name!r} of {model.path} is not a tensor, and only tensors are supported")
    if not tensor.HasField("shape"):
        return [size(str(axis), axis, rank) for axis in range(rank)]

    def of(symbol: str, axis: int) -> int:
        """A decoder's mask covers its past and its present, which exporters write as a sum or call the total."""
        terms = re.split(r"\s*\+\s*", symbol.replace("total_sequence_length", "past_sequence_length + sequence_length"))
        return sum(
            int(term) if term.isdecimal() else size(term or str(axis), axis, len(tensor.shape.dim)) for term in terms
        )

    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else of(d.dim_param, i)
        for i, d in enumerate(tensor.shape.dim)
    ]


def _feed(
    required: dict[str, TypeProto], shapes: Shapes, limits: dict[str, int], random: np.random.Generator, index: int
) -> Feed:
    feed = {}
    for position, (name, type_) in enumerate(required.items()):
        dtype, shape = helper.tensor_dtype_to_np_dtype(type_.tensor_type.elem_type), shapes[name]
        values: Any
        if "mask" in name.lower() and shape and shape[-1] > 1:  # the last sample is padded
            values = np.ones(shape)
            values.flat[-1:] = 0
        elif is_float(dtype):
            values = random.normal(0, SPREADS[index], shape)
        elif dtype.kind == "b" and math.prod(shape) == 1:
            values = np.full(shape, index == 0 or (index == 2 and position % 2))
        else:
            values = random.integers(0, 2 if dtype.kind == "b" else limits.get(name, SMALL_INTEGERS), shape)
        feed[name] = np.asarray(values).astype(str).astype(object) if dtype.kind == "O" else np.asarray(values, dtype)
    return feed


def _index_limits(model: Model) -> dict[str, int]:
    """For each input that is looked up in stored tables, the size of the smallest."""
    graph = model.proto.graph
    dims = {tensor.name: tensor.dims for tensor in graph.initializer}
    origin = {name: name for name in model.inputs}
    limits: dict[str, int] = {}
    nodes: Iterator[NodeProto] = walking.nested(graph.node)
    for node in nodes:
        if node.op_type in ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
            if node.input[0] in origin:
                origin[node.output[0]] = origin[node.input[0]]
        elif node.op_type.startswith("Gather") and node.input[1] in origin:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            size, name = dims[node.input[0]][axis] if node.input[0] in dims else 2, origin[node.input[1]]
            limits[name] = min(size, limits.get(name, size))
    return limits


def from_file(path: Path, model: Model, objection: Objection) -> list[Feed]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive")
        with np.load(path) as archive:
            given = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"cannot read the inputs {path}: {getattr(error, 'strerror', None) or error}") from error
    required, optional = model.required, model.overridable
    declared, misfit = required | optional, f"{path} does not fit {model.path}"
    if missing := [name for name in required if name not in given]:
        raise BadInput(f"{misfit}: it lacks the input {missing[0]!r}, and has {', '.join(map(repr, given)) or 'none'}")
    if declared and not given:
        raise BadInput(f"{misfit}: it holds no arrays")
    if extra := [name for name in given if name not in declared]:
        raise BadInput(f"{misfit}: the model has no input {extra[0]!r}")
    feed = {name: _fitted(np.asarray(array), declared[name], f"{misfit}: {name!r}") for name, array in given.items()}
    if problem := objection(model, feed):
        raise BadInput(f"{misfit}: {problem}")
    return [feed]


def _fitted(array: Array, type_: TypeProto, what: str) -> Array:
    """NumPy saves float64 and int64 unless told otherwise, so a wider type of the same kind is converted."""
    tensor = type_.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    shape_fits = len(sizes) == array.ndim and all(size in (None, n) for size, n in zip(sizes, array.shape, strict=True))
    kinds = "" if dtype is None else "f" if is_float(dtype) else SAME_KINDS.get(dtype.kind, dtype.kind)
    if dtype is None or array.dtype.kind not in kinds or (tensor.HasField("shape") and not shape_fits):
        raise BadInput(f"{what} is {array.dtype}{list(array.shape)}, and the model takes {type_text(type_)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if (np.isinf(converted) != np.isinf(array) if kinds == "f" else converted != array).any():
        raise BadInput(f"{what} holds values beyond the range of {dtype}")
    return converted
