"""When one region's exploration holds for another, as in the layers of a transformer.

The two must have the same nodes, types, shapes and small constants. Their weights may differ only if the rewrite has
merely moved them, and in the same way in both.
"""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ...base.dtypes import is_float
from ...model import traverse
from ...model.model import FEW_NUMBERS, Array, Model
from .regions import Region

Layout = tuple[tuple[int, bool, int | None], ...]  # each piece's place, whether it is transposed, and the axis


def structure(region: Region, number: int) -> Hashable:
    """A key that only such twins share. They are explored from the traced feed `number`."""
    (old, old_weights), (new, new_weights) = map(_outline, region.models)
    moves = _moves(old_weights, new_weights), _moves(new_weights, old_weights)
    traces, uses = region.regions.cut_points.traces, region.regions.uses
    # Equal weights may lie differently, so the feeds must have read them all. A zero reads none.
    read = (name for name in region.inputs if name not in region.measured and traces.has(number, name))
    floats = (traces.value(number, name) for name in read if is_float(traces.dtypes[name]))
    if moves == (None, None) or (old_weights and not all(x.any(tuple(range(x.ndim - 1))).all() for x in floats)):
        return region.cuts
    first = region.regions.cut_points.first
    lone = {first[cut] for cut in region.before.read ^ region.after.read}
    inputs = [
        (traces.shapes[number].get(name), name in lone, uses.get(name) or region.regions.is_derived_mask(name))
        for name in region.inputs
    ]
    return old, new, moves, *inputs


def changes_weights(region: Region) -> bool:
    """Whether any list of numbers has done more than move. If none has, no channel can hide what others do not show."""
    old, new = (
        [x for t in traverse.tensors(model.proto) if _may_be_weights(x := model.array(t))] for model in region.models
    )
    lists = (a.floats for model in region.models for node in traverse.all_nodes(model.proto) for a in node.attribute)
    is_opaque = any(len(each) > 2 for each in lists) or any(
        model.proto.graph.sparse_initializer for model in region.models
    )
    return is_opaque or (_moves(old, new), _moves(new, old)) == (None, None)


def longest_new_axis(region: Region) -> int:
    """Of the result's weights, if any has done more than move."""
    sizes = [size for tensor in traverse.tensors(region.models[1].proto) for size in tensor.dims]
    return max(sizes) if sizes and changes_weights(region) else 0


def _may_be_weights(array: Array) -> bool:
    """A few wide integers are axes or sizes."""
    return array.size > (FEW_NUMBERS if array.dtype.kind == "i" and array.itemsize > 2 else 1)


def _outline(model: Model) -> tuple[Hashable, list[Array]]:
    """All of a model but its names and its weights, and those weights in the order of their first use."""
    graph, stored = model.proto.graph, dict(traverse.named_tensors(model.proto))
    numbers = {entry.name: place for place, entry in enumerate(graph.input)}
    parts: list[Hashable] = [entry.type.SerializeToString() for entry in graph.input]
    parts += [each.SerializeToString() for each in (*model.proto.opset_import, *model.proto.functions)]
    parts += [sparse.SerializeToString() for sparse in graph.sparse_initializer]
    weights, seen = list[Array](), set[str]()

    def numbered(name: str) -> int | None:
        if name in stored and name not in seen:
            seen.add(name)
            array = model.array(stored[name])
            parts.append((array.dtype, array.shape))
            if array.dtype.kind == "O":
                parts.append(tuple(stored[name].string_data))
            elif array.size <= (FEW_NUMBERS if is_float(array.dtype) or array.itemsize == 1 else math.inf):
                parts.append(array.tobytes())  # wide integers are indices and sizes, and bytes are quantized weights
            else:
                weights.append(array)
        return numbers.setdefault(name, len(numbers)) if name else None

    for node in traverse.all_nodes(model.proto):
        is_stored = node.op_type == "Constant" and node.output[0] in stored
        attributes = [] if is_stored else [a.SerializeToString() for a in node.attribute]
        wiring = (tuple(map(numbered, names)) for names in (node.input, node.output))
        parts.append((node.domain, node.op_type, node.overload, *attributes, *wiring))
    outputs = [numbered(entry.name) for entry in graph.output]
    return (*parts, *outputs), weights


def _moves(wholes: Sequence[Array], pieces: Sequence[Array]) -> Hashable | None:
    """How each of the `wholes` is made of `pieces`, if they all are and no piece is left over."""
    ways = [next(filter(None, (_laid_out(whole, pieces, axis) for axis in (None, 0, -1))), None) for whole in wholes]
    used = {place for way in ways for place, *_ in way or ()}
    return tuple(ways) if all(ways) and len(used) == len(pieces) else None


def _laid_out(whole: Array, pieces: Sequence[Array], axis: int | None) -> Layout | None:
    """The pieces that lie side by side along the axis, each perhaps transposed. Without one, a reshaped piece."""

    def candidates(rest: Array) -> Iterator[tuple[int, bool, Array, Array]]:
        for place, piece in enumerate(pieces):
            for transposed in (False, True)[: 1 + (piece.ndim == 2)]:
                block = piece.T if transposed else piece
                if axis is None and block.size == rest.size and not (transposed and block.shape != rest.shape):
                    yield place, transposed, block.reshape(rest.shape), rest
                elif axis is not None and block.ndim == rest.ndim:
                    block = np.moveaxis(block, axis, 0)
                    yield place, transposed, block, rest[: len(block)]

    layout, rest = list[tuple[int, bool, int | None]](), whole if axis is None else np.moveaxis(whole, axis, 0)
    while len(rest):
        # Equal pieces, such as biases of zero, are taken in turn.
        fitting = sorted(candidates(rest), key=lambda each: any(each[0] == place for place, *_ in layout))
        if not (found := next((each for each in fitting if _are_equal(*each[2:])), None)):
            return None
        layout.append((*found[:2], axis))
        rest = rest[len(found[2]) :]
    return tuple(layout)


def _are_equal(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.array_equal(a[:1], b[:1]) and np.array_equal(a, b)
