"""Finds the sites of a formula over several tensors, by giving each of its leaves a value of the graph."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import onnx

from ..guards import Refused
from ..ir import symbolic_dims
from ..ir.constant_folding import integers
from ..ir.graph import Node, Value
from ..ir.symbolic_dims import Dim, Shape
from .layouts import MOVES, Layout, scalar, views
from .polynomial import Applied, Expr, Leaf, atom, solve
from .scalar_matcher import MOST_CANDIDATES, Site, Weight, ancestors, checked, irrationals_of
from .tensor_formula import Groups, Moved, Named, Part, Rearranged, groups, only_leaf
from .to_polynomial import ARITHMETIC, Expansion


@dataclass(frozen=True)
class Binding:
    """What is settled so far: the values of leaves, the sizes of named axes, the scalars, and the nodes passed."""

    values: Mapping[Hashable, Value] = field(default_factory=dict)
    sizes: Mapping[str, Dim | Shape] = field(default_factory=dict)
    numbers: Mapping[str, Weight] = field(default_factory=dict)
    nodes: frozenset[Node] = frozenset()

    def passing(self, nodes: Iterable[Node]) -> Self:
        return replace(self, nodes=self.nodes.union(nodes))


@dataclass(frozen=True, kw_only=True)
class Unified(Site):
    results: tuple[Value, ...]  # in the formula's order
    sizes: Mapping[str, Dim | Shape]


class TensorFormula:
    """`inputs` gives the axes of each tensor. Any other parameter matches a constant scalar."""

    def __init__(self, function: Callable[..., Expr | Sequence[Expr]], inputs: Mapping[str, str]) -> None:
        self.parameters = list(inspect.signature(function).parameters)
        if unknown := inputs.keys() - self.parameters or not inputs:
            raise ValueError(f"inputs must name parameters of {function.__name__}, not {unknown}")
        self.axes = {name: groups(inputs[name]) for name in self.parameters if name in inputs}
        results = function(*(atom(Named(name) if name in inputs else name) for name in self.parameters))
        self.results = [results] if isinstance(results, Expr) else list(results)
        leaf = only_leaf(self.results[0])
        self.anchors = frozenset([leaf.op]) if isinstance(leaf, Applied) else MOVES if leaf else _ops(self.results[0])

    def at(self, anchor: Node) -> Iterator[Unified | Refused]:
        """The sites whose first result `anchor` makes."""
        refusals: list[Refused] = []
        matcher = _Matcher(self.axes, anchor, refusals)
        for first in anchor.outputs:
            for binding in matcher.expression(self.results[0], first, Binding()):
                for whole, results in self._further(matcher, binding, (first,)):
                    tensors = {name: whole.values[Named(name)] for name in self.axes if Named(name) in whole.values}
                    *extras, root = sorted(results, key=lambda value: value.producer.order if value.producer else 0)
                    x, weights = next(iter(tensors.values())), {**whole.numbers, **tensors}
                    yield Unified(
                        x, root, whole.nodes, weights, extras=tuple(extras), results=results, sizes=whole.sizes
                    )
        yield from refusals

    def _further(
        self, matcher: "_Matcher", binding: Binding, found: tuple[Value, ...]
    ) -> Iterator[tuple[Binding, tuple[Value, ...]]]:
        if len(found) == len(self.results):
            yield binding, found
            return
        near = list(dict.fromkeys(binding.values.values()))
        for value in near:
            if len(near) < 4 * MOST_CANDIDATES:
                near += [out for node in value.uses for out in node.outputs if out not in near]
        for value in (value for value in near if value not in found and matcher.maker(value)):
            for further in matcher.expression(self.results[len(found)], value, binding):
                yield from self._further(matcher, further, (*found, value))


def _parameter(expression: Expr) -> str:
    """Its name, if it is one scalar parameter and nothing else."""
    names = [part for monomial in expression.terms for part, _ in monomial if isinstance(part, str)]
    return names[0] if names and expression == atom(names[0]) else ""


def _ops(expression: Expr) -> frozenset[str]:
    return ARITHMETIC | {call.function for call in expression.calls()}


class _Matcher:
    def __init__(self, axes: Mapping[str, Groups], anchor: Node, refusals: list[Refused]) -> None:
        self.axes, self.anchor, self.refusals = axes, anchor, refusals

    def maker(self, value: Value) -> Node | None:
        return value.producer if value.producer and value.producer.scope is self.anchor.scope else None

    def expression(self, wanted: Expr | tuple[int, ...], value: Value, binding: Binding) -> Iterator[Binding]:
        if isinstance(wanted, tuple):
            if integers(value) == list(wanted):
                yield binding
        elif wanted.number is not None:
            if scalar(value) == wanted.number:
                yield binding
        elif name := _parameter(wanted):  # a scalar that is an operand by itself, such as a bound of Clip
            if (number := scalar(value)) is not None and binding.numbers.get(name, number) == number:
                yield replace(binding, numbers={**binding.numbers, name: number})
        elif isinstance(leaf := only_leaf(wanted), Leaf):
            yield from self._leaf(leaf, value, binding)
        elif (node := self.maker(value)) and node.op in (ops := _ops(wanted)):
            for placed in self._placed(
                wanted.leaves(), list(ancestors(node.inputs, ops, with_constants=True)), binding
            ):
                yield from self._arithmetic(wanted, value, placed)

    def _placed(self, leaves: list[Leaf], candidates: list[Value], binding: Binding) -> Iterator[Binding]:
        if not leaves:
            yield binding
        else:
            for value in candidates:
                for further in self._leaf(leaves[0], value, binding):
                    yield from self._placed(leaves[1:], [other for other in candidates if other is not value], further)

    def _arithmetic(self, wanted: Expr, root: Value, binding: Binding) -> Iterator[Binding]:
        given = {binding.values[leaf]: atom(leaf) for leaf in wanted.leaves()}
        expansion = Expansion(given, self.anchor, _ops(wanted), irrationals_of(wanted))
        try:
            if (found := expansion.of(root)) and (solution := solve(wanted, found)):
                site = checked(expansion, root, solution)
                agrees = all(binding.numbers.get(name, weight) == weight for name, weight in site.weights.items())
                if agrees and site.axes in ((), (-1,)):
                    yield replace(binding.passing(site.nodes), numbers={**binding.numbers, **site.weights})
        except Refused as refusal:
            if refusal.guard != "structure":
                self.refusals.append(refusal)

    def _leaf(self, leaf: Leaf, value: Value, binding: Binding) -> Iterator[Binding]:
        if leaf in binding.values:
            if binding.values[leaf] is value:
                yield binding
            return
        binding, node = replace(binding, values={**binding.values, leaf: value}), self.maker(value)
        if isinstance(leaf, Named) and value.shape is not None:
            for known in _fitting(self.axes[leaf.name], value.shape, binding.sizes):
                yield replace(binding, sizes=known)
        elif isinstance(leaf, Applied) and node and node.op == leaf.op and value is node.output:
            given = [operand for operand in node.inputs if operand.name]
            if len(given) == len(leaf.operands) and _has_attributes(node, dict(leaf.attributes)):
                yield from self._operands(list(zip(leaf.operands, given, strict=True)), binding.passing([node]))
        elif isinstance(leaf, Moved) and node:
            for view in views(value):
                for further in self.expression(leaf.source, view.source, binding.passing(view.nodes)):
                    found = _moves(leaf.moves, Layout.of(view.source.shape or ()), further.sizes, view.layout)
                    yield from (replace(further, sizes=known) for known in found)

    def _operands(self, pairs: list[tuple[Expr | tuple[int, ...], Value]], binding: Binding) -> Iterator[Binding]:
        if not pairs:
            yield binding
        else:
            for further in self.expression(*pairs[0], binding):
                yield from self._operands(pairs[1:], further)


Known = Mapping[str, Dim | Shape]


def _fitting(axes: Groups, shape: Shape, known: Known, hints: Iterable[Dim] = ()) -> Iterator[Known]:
    """The ways in which `shape` has these axes. What a group leaves open is tried with `hints`, if there are any."""
    if axes[:1] == (("...",),):
        leading = max(len(shape) - len(axes) + 1, 0)
        if known.get("...", shape[:leading]) == shape[:leading]:
            yield from _fitting(axes[1:], shape[leading:], {**known, "...": shape[:leading]}, hints)
    elif not (axes and shape):
        if len(axes) == len(shape):
            yield known
    else:
        whole = " ".join(axes[0])
        known = {**known, **{name: int(name) for name in axes[0] if name.isdecimal()}}
        *guessed, last = [name for name in axes[0] if name not in known] or [""]
        if known.get(whole, shape[0]) != shape[0]:
            return
        if guessed and not hints:
            yield from _fitting(axes[1:], shape[1:], {**known, whole: shape[0]})
        for guess in product(hints, repeat=len(guessed)):
            trial = {**known, **dict(zip(guessed, guess, strict=True))}
            rest = symbolic_dims.quotient(
                shape[0], symbolic_dims.product(*(_size(trial, name) for name in axes[0] if name != last))
            )
            if rest and (last or rest == 1):
                yield from _fitting(axes[1:], shape[1:], {**trial, last: rest} if last else trial, hints)


def _size(known: Known, name: str) -> Dim:
    size = known[name]
    assert not isinstance(size, tuple)
    return size


def _moves(moves: Sequence[Rearranged | Part], layout: Layout | None, known: Known, found: Layout) -> Iterator[Known]:
    """The sizes with which `moves` turn `layout` into the one that was found."""
    match moves[0] if moves and layout else None, layout:
        case None, _ if layout == found:
            yield known
        case Part(axis, index, count), Layout(shape=shape) if -len(shape) <= axis < len(shape):
            if isinstance(size := shape[axis], int) and size % count == 0 and layout:
                part = layout.sliced(axis % len(shape), range(index * size // count, (index + 1) * size // count))
                yield from _moves(moves[1:], part, known, found)
        case Rearranged(before, after, given), Layout(shape=shape) if layout:
            hints = list(dict.fromkeys([*found.shape, *(size for runs in found.axes for size, _ in runs), 1]))
            agrees = all(known.get(name, size) == size for name, size in given)
            if agrees:
                for fitted in _fitting(before, shape, {**known, **dict(given)}, hints):
                    names = sum(before, ())
                    apart = layout.reshaped(tuple(_size(fitted, name) for name in names))
                    turned = apart and apart.transposed(*map(names.index, sum(after, ())))
                    merged = tuple(symbolic_dims.product(*(_size(fitted, name) for name in group)) for group in after)
                    yield from _moves(moves[1:], turned and turned.reshaped(merged), fitted, found)


def _has_attributes(node: Node, wanted: dict[str, Any]) -> bool:
    """Those that either side leaves out have their defaults."""
    opset, rank = node.scope.graph.opset, len(node.inputs[0].shape or ())
    declared = onnx.defs.get_schema(node.op, opset).attributes if onnx.defs.has(node.op, opset) else {}
    for name in wanted.keys() | {attribute.name for attribute in node.proto.attribute}:
        stored = declared[name].default_value if name in declared else None
        default = onnx.helper.get_attribute_value(stored) if stored and stored.type else None
        a, b = (_plain(value) for value in (wanted.get(name, default), node.attribute(name, default)))
        if name == "axis" and rank and None not in (a, b):
            a, b = a % rank, b % rank
        if a != b and not (isinstance(a, float) and isinstance(b, float) and math.isclose(a, b, rel_tol=1e-7)):
            return False
    return True


def _plain(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value
