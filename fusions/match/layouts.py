"""The form in which all chains of Reshape, Transpose, Split and Slice that move elements alike are equal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.constant_folding import constant, integers
from ..ir.graph import Node, Value
from ..ir.shape_rules import ENDLESS, slice_bounds
from ..ir.symbolic_dims import Dim, Shape, product, quotient

RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
CUTS = frozenset({"Gather", "Slice", "Split"})
MOVES = RESHAPES | CUTS | {"Transpose"}
LONGEST_CHAIN = 12
Runs = tuple[tuple[Dim, Dim], ...]  # a size and a stride for each, outermost first


@dataclass(frozen=True)
class Layout:
    """Where each axis of a tensor runs through the elements of its source, from `offset` on."""

    axes: tuple[Runs, ...]
    offset: int = 0

    @staticmethod
    def of(shape: Shape) -> Layout:
        return Layout(tuple(_merged([(size, product(*shape[axis + 1 :]))]) for axis, size in enumerate(shape)))

    @property
    def shape(self) -> Shape:
        return tuple(product(*(size for size, _ in runs)) for runs in self.axes)

    @property
    def order(self) -> tuple[Runs, int]:
        """What a Reshape leaves as it is."""
        return _merged(run for runs in self.axes for run in runs), self.offset

    def transposed(self, *perm: int) -> Layout:
        return Layout(tuple(self.axes[axis] for axis in perm), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """None where the new axes do not line up with the runs."""
        left, axes = list(self.order[0]), list[Runs]()
        for wanted in reversed(shape):
            runs: Runs = ()
            while wanted != 1:
                size, stride = left.pop() if left else (0, 0)
                if rest := quotient(size, wanted):
                    if rest != 1:
                        left.append((rest, product(stride, wanted)))
                    size = wanted
                if not (rest := quotient(wanted, size)):
                    return None
                runs, wanted = ((size, stride), *runs), rest
            axes.insert(0, runs)
        return None if left else Layout(tuple(axes), self.offset)

    def sliced(self, axis: int, taken: range) -> Layout | None:
        match self.axes[axis]:
            case () if len(taken) == 1:
                return self
            case ((_, int(stride)),) if taken:
                runs = _merged([(len(taken), stride * taken.step)])
                return Layout((*self.axes[:axis], runs, *self.axes[axis + 1 :]), self.offset + stride * taken.start)
        return None

    def after(self, value: Value) -> Layout | None:
        """The layout of `value`, if its node moves a tensor that has this one."""
        node, shape = value.producer, value.shape
        assert node
        if node.op == "Transpose":
            return self.transposed(*node.attribute("perm", reversed(range(len(self.axes)))))
        layout: Layout | None = self
        if shape is None or (cuts := taken(value) if node.op in CUTS else {}) is None:
            return None
        for axis, positions in cuts.items():
            layout = layout and layout.sliced(axis, positions)
        return layout and layout.reshaped(shape)


def _merged(runs: Iterable[tuple[Dim, Dim]]) -> Runs:
    merged: list[tuple[Dim, Dim]] = []
    for size, stride in runs:
        if size != 1:
            follows = merged and merged[-1][1] == product(size, stride)
            merged.append((product(merged.pop()[0], size) if follows else size, stride))
    return tuple(merged)


def taken(part: Value) -> dict[int, range] | None:
    """The positions that a Slice, a Split or a Gather of one index takes, on each axis that it cuts."""
    node = part.producer
    assert node
    shape = node.inputs[0].shape or ()
    bounds = slice_bounds(node) if node.op == "Slice" else _single_cut(node, part, shape) if shape else None
    found = {}
    for axis, (start, end, step) in (bounds or {}).items():
        match shape[axis], start, end, step:
            case int(size), int(), int(), int() if step:
                found[axis] = range(size)[slice(start, end, step)]
            case size, 0, _, 1 if end == size or (isinstance(end, int) and end >= ENDLESS):
                continue
            case _:
                return None
    return None if bounds is None else {axis: part for axis, part in found.items() if part != range(int(shape[axis]))}


def _single_cut(node: Node, part: Value, shape: Shape) -> dict[int, tuple[Dim, Dim, Dim]] | None:
    axis, operand = node.attribute("axis", 0) % len(shape), node.optional_input(1)
    listed = integers(operand) if operand else node.attribute("split", [])
    if listed is None or not isinstance(size := shape[axis], int) or not size:
        return None
    if node.op == "Gather":
        return {axis: (listed[0] % size, listed[0] % size + 1, 1)} if len(listed) == 1 else None
    sizes, index = listed or [-(-size // len(node.outputs))] * len(node.outputs), node.outputs.index(part)
    return {axis: (sum(sizes[:index]), sum(sizes[: index + 1]), 1)}


class View(NamedTuple):
    """`nodes` give the elements of `source` in `layout`, times `factor`."""

    source: Value
    layout: Layout
    nodes: tuple[Node, ...]
    factor: float = 1.0


def scaling(node: Node) -> tuple[Value, float] | None:
    """The tensor that a node multiplies by a constant, and that factor."""
    for slot in {"Mul": (1, 0), "Div": (1,)}.get(node.op, ()):
        if (number := scalar(node.inputs[slot])) is not None and (number or node.op == "Mul"):
            return node.inputs[1 - slot], number if node.op == "Mul" else 1 / number
    return None


def scalar(value: Value) -> float | None:
    small = value.initializer is None or set(value.initializer.dims) <= {1}
    array = constant(value) if small else None
    return float(array.item()) if array is not None and array.size == 1 else None


def views(value: Value, scaled: bool = False) -> Iterator[View]:
    """`value` in terms of itself, and of each tensor that it is moved from, or `scaled` from as well."""
    chain: list[Value] = []
    source, factor = value, 1.0
    while source.shape is not None and len(chain) < LONGEST_CHAIN:
        if layout := _replayed(Layout.of(source.shape), chain):
            yield View(source, layout, tuple(step.producer for step in chain if step.producer), factor)
        node = source.producer
        if node is None or node.scope is not value.scope:
            return
        if not (step := (node.inputs[0], 1.0) if node.op in MOVES else scaling(node) if scaled else None):
            return
        chain.insert(0, source)
        source, factor = step[0], factor * step[1]


def _replayed(start: Layout, chain: Sequence[Value]) -> Layout | None:
    layout: Layout | None = start
    for value in chain:
        layout = layout and layout.after(value)
    return layout


def onward(view: View, value: Value) -> Iterator[tuple[Value, View]]:
    """`value`, which is `view`, and all that Reshapes and Transposes make of it."""
    yield value, view
    if len(view.nodes) < LONGEST_CHAIN:
        for node in list(value.uses):
            moves = node.op in MOVES - CUTS and node.inputs[0] is value and node.scope is value.scope
            if moves and (layout := view.layout.after(node.output)):
                yield from onward(View(view.source, layout, (*view.nodes, node)), node.output)
