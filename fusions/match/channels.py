"""Follows each position of the trailing axes through the nodes that move it. The leading axes must stay as they are."""

from collections.abc import Callable, Hashable

import numpy as np

from ..ir.constant_folding import constant, integers
from ..ir.graph import Array, Node, Value
from ..ir.shape_rules import slice_bounds
from .layouts import CUTS, RESHAPES, scaling, taken

MOST_CHANNELS = 4096
DEEPEST = 16
MOVES = RESHAPES | CUTS | {"Concat", "Expand", "Tile"}


def trailing(value: Value, lead: int) -> tuple[int, ...] | None:
    """Its sizes after the first `lead`, if they are known and few."""
    shape = (value.shape or ())[lead:]
    sizes = tuple(size for size in shape if isinstance(size, int))
    return sizes if shape and sizes == shape and 0 < np.prod(sizes) <= MOST_CHANNELS else None


def entries(count: int, entry: Callable[[int], object]) -> Array:
    return np.fromiter(map(entry, range(count)), object, count)


def moved(value: Value, lead: int, of: Callable[[Value], Array | None]) -> Array | None:
    """The entries of `value`, from those that `of` gives for the operands of its node."""
    node, sizes = value.made_by(*MOVES), trailing(value, lead)
    if not (node and sizes):
        return None
    operands = node.inputs if node.op == "Concat" else node.inputs[:1]
    if any((operand.shape or ())[:lead] != (value.shape or ())[:lead] for operand in operands):
        return None
    arrays = [array for operand in operands if (array := of(operand)) is not None]
    if len(arrays) < len(operands):
        return None
    array, axis = arrays[0], node.attribute("axis", 0) % (lead + arrays[0].ndim) - lead
    if node.op == "Concat":
        return np.concatenate(arrays, axis) if axis >= 0 else None
    if node.op in ("Expand", "Tile"):
        return np.tile(array, np.floor_divide(sizes, array.shape)) if array.ndim == len(sizes) else None
    if node.op == "Gather":
        indices = integers(node.inputs[1])
        return array.take(indices, axis, mode="wrap").reshape(sizes) if indices and axis >= 0 else None
    if (cuts := taken(value) if node.op in CUTS else {}) is None or min(cuts, default=lead) < lead:
        return None
    for axis, positions in cuts.items():
        array = array.take(positions, axis - lead)
    return array.reshape(sizes)


class Columns:
    """Names the columns of a table, so that those with equal names are equal. `nodes` are those that show it."""

    def __init__(self) -> None:
        self.nodes: set[Node] = set()
        self._known: dict[tuple[Value, int], Array | None] = {}

    def name(self, table: Value, column: int) -> Hashable:
        names = self._of(table, len(table.shape or ()) - 1, 0)
        return (table, column) if names is None else names[column]

    def _of(self, value: Value, lead: int, depth: int) -> Array | None:
        if (value, lead) not in self._known:
            sizes, names = trailing(value, lead), None
            if sizes:
                if (array := constant(value)) is not None:
                    columns = array.reshape(-1, np.prod(sizes)).T
                    names = entries(len(columns), lambda k: (array.shape[:lead], columns[k].tobytes()))
                elif value.producer and depth < DEEPEST and (names := self._made(value, lead, depth + 1)) is not None:
                    self.nodes.add(value.producer)
                else:
                    names = entries(int(np.prod(sizes)), lambda k: (value, k))
            self._known[value, lead] = None if names is None else names.reshape(sizes)
        return self._known[value, lead]

    def _made(self, value: Value, lead: int, depth: int) -> Array | None:
        node = value.producer
        assert node
        if (names := moved(value, lead, lambda operand: self._of(operand, lead, depth))) is not None:
            return names
        source = scaled[0] if (scaled := scaling(node)) else node.inputs[0] if node.inputs else value
        shape, before = value.shape or (), source.shape or ()
        if lead != len(shape) - 1 or shape[-1:] != before[-1:] or not (scaled or _keeps_columns(node, len(before))):
            return None
        names, by = self._of(source, len(before) - 1, depth), node.op if node.op in ("Cos", "Sin") else node
        return None if names is None else entries(len(names), lambda k: (by, names[k]))


def _keeps_columns(node: Node, rank: int) -> bool:
    """Whether it treats all columns alike, given that their number stays."""
    match node.op:
        case "Gather":
            return bool(node.attribute("axis", 0) % rank < rank - 1)
        case "Slice":
            return rank - 1 not in (slice_bounds(node) or [rank - 1])
        case "Transpose":
            return bool(node.attribute("perm", [0])[-1] == rank - 1)
    return node.op in ("Cast", "Cos", "Expand", "Sin", *RESHAPES)
