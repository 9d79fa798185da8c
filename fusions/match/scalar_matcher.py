"""Finds the sites at which a graph computes a formula."""

import inspect
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Self

from ..guards import Guard, Refused
from ..ir.constant_folding import constant
from ..ir.graph import Node, Value
from .match_cache import precedent
from .polynomial import Call, Expr, Solution, X, atom, solve
from .to_polynomial import ARITHMETIC, INPUT, Expansion, Numbers, data_inputs

MOST_CANDIDATES = 16

CONSTANT_VALUE = Guard("constant-value", "a coefficient is {} than the formula's {:.7g}")
CONSTANT_RANK = Guard("constant-rank", "the constant {} has a higher rank than the input is known to have")

Weight = Value | float


@dataclass(frozen=True)
class Site:
    """`nodes` compute `root` from `x`. `error` is the largest relative error of their irrational constants."""

    x: Value
    root: Value
    nodes: frozenset[Node]
    weights: dict[str, Weight] = field(default_factory=dict)
    axes: tuple[int, ...] = ()  # of its means, counted from the end
    error: float = 0.0
    extras: tuple[Value, ...] = ()  # further results, which the new nodes make too

    def then(self, tail: "Site") -> Self:
        """This site, continued by one that starts at its root."""
        return replace(self, root=tail.root, nodes=self.nodes | tail.nodes, weights=self.weights | tail.weights)


def single(node: Node, **weights: Weight) -> Site:
    return Site(node.inputs[0], node.output, frozenset([node]), weights)


class Formula:
    """A function of `x`. Its other parameters are weights, each of which matches a number or a tensor."""

    def __init__(self, function: Callable[..., Expr]) -> None:
        _, *self.weights = inspect.signature(function).parameters
        self.expression = function(atom(X), *map(atom, self.weights))
        calls = list(self.expression.calls())
        # The call that nests deepest is the rarest thing in the pattern, and so the place to start.
        self.core = max(calls, key=lambda call: len(list(call.argument.calls())), default=None)
        self.ops = ARITHMETIC | {call.function for call in calls}
        self.irrationals = irrationals_of(self.expression)

    def around(self, anchor: Node) -> Iterator[Site | Refused]:
        """The sites whose core is `anchor`, best first, among the reasons against other candidates."""
        assert self.core, "a formula needs a function call to anchor it"
        earlier = anchor.scope.graph.precedents
        if last := earlier.get(self):
            yield from (Site(x, root, nodes, error=last.error) for x, root, nodes in last.repeated(anchor))
        for site in self._searched(anchor):
            if isinstance(site, Site) and not self.weights:  # with weights, a longer site may be there
                earlier[self] = precedent(site.x, site.root, site.nodes, anchor, site.error)
            yield site

    def _searched(self, anchor: Node) -> Iterator[Site | Refused]:
        doubtful = []  # the core has other coefficients, so these are worth their cost only as reasons
        for x in ancestors(anchor.inputs[:1], self.ops):
            expansion = Expansion({x: INPUT}, anchor, self.ops, self.irrationals)
            try:
                found = expansion.of(anchor.output)
            except Refused as refusal:
                yield refusal
                continue
            if not found or not (core := expansion.memo(_solve_core, self.core, found)):
                continue
            if core.differences:
                doubtful.append(expansion)
            else:
                yield from self._sites(expansion, anchor.output, ARITHMETIC)
        for expansion in doubtful:
            yield from self._sites(expansion, anchor.output, ARITHMETIC)

    def after(self, x: Value) -> Iterator[Site]:
        """The sites whose input is `x`, best first."""
        assert x.producer
        sites = self._sites(Expansion({x: INPUT}, x.producer, self.ops, self.irrationals), x, self.ops)
        return (site for site in sites if isinstance(site, Site))

    def _sites(self, expansion: Expansion, start: Value, ops: frozenset[str]) -> Iterator[Site | Refused]:
        attempts = (self._site(expansion, root) for root in _descendants(start, ops))
        found = (attempt for attempt in attempts if attempt)
        # With weights, each shorter site matches too, as the case in which a weight is 1 or 0.
        return reversed(list(found)) if self.weights else found

    def _site(self, expansion: Expansion, root: Value) -> Site | Refused | None:
        try:
            found = expansion.of(root)
            if not found or not (solution := expansion.memo(solve, self.expression, found)):
                return None
            return checked(expansion, root, solution)
        except Refused as refusal:
            return refusal


def irrationals_of(expression: Expr) -> Numbers:
    parts = [expression, *(call.argument for call in expression.calls())]
    inexact = {abs(c) for part in parts for c in part.terms.values() if not (c * 1024).is_integer()}
    return *inexact, *(a / b for a, b in permutations([1.0, *inexact], 2))


def checked(expansion: Expansion, root: Value, solution: Solution) -> Site:
    """The site, if its constants are the formula's."""
    for found, right in solution.differences[:1]:  # a reason is logged, so it does not give the model's own number
        CONSTANT_VALUE.require(False, "higher" if found > right else "lower", right)
    nodes = expansion.nodes_up_to(root)
    scalars = [value for node in nodes for value in node.inputs if value in expansion.errors]
    for scalar in scalars:
        if (array := constant(scalar)) is not None and array.ndim:
            CONSTANT_RANK.require(any(array.ndim <= len(x.shape or ()) for x in expansion.given), scalar)
    weights = {name: _weight(meaning) for name, meaning in solution.weights.items()}
    error = max((expansion.errors[scalar] for scalar in scalars), default=0.0)
    return Site(expansion.x, root, frozenset(nodes), weights, expansion.axes or (), error)


def _solve_core(core: Call, found: Expr) -> Solution | None:
    wanted = atom(core)
    return solve(wanted, found) or solve(wanted, -found) or solve(wanted**-1, found)


def _weight(meaning: Hashable) -> Weight:
    assert isinstance(meaning, Value | float)
    return meaning


def ancestors(values: list[Value], ops: frozenset[str], with_constants: bool = False) -> Iterator[Value]:
    found = list(dict.fromkeys(values))
    for value in found:
        if with_constants or (value.initializer is None and not value.made_by("Constant")):
            yield value
            if value.producer and value.producer.op in ops and len(found) < 2 * MOST_CANDIDATES:
                found += [operand for operand in data_inputs(value.producer) if operand not in found]


def _descendants(start: Value, ops: frozenset[str]) -> Iterator[Value]:
    found = [start]
    for value in found:
        for node in list(value.uses):
            if node.op in ops and node.output not in found and len(found) <= MOST_CANDIDATES:
                found.append(node.output)
                yield node.output
