"""First guesses at a rule's example: its pattern as a graph, with blanks for all that it leaves unsaid."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from ..graph.builder import OPSETS
from ..graph.terms import Term
from ..graph.values import Shape
from ..mutation.blanks import PARTNERS, Blank, formed
from ..mutation.operators import OPAQUE, Signature, signature
from ..mutation.seed_graph import INPUT, Stock, constant, results, stored, tensor
from .onnxscript_rules import Either, Node, Result, Variable

# Sizes that differ show a mix-up of axes. Equal ones let a rule fire although it has mixed them up.
DISTINCT = (2, 4, 6), (4, 6), (2, 4, 3, 6), (6,)
SQUARE = (4, 4, 4), (4, 4), (4, 4, 4, 4)
INPUTS = "inputs"  # in place of a partner: what is not the first operand is an input too
TYPES = "float32", "int64", "bool", "uint8"
PREFERRED_OPSETS = (21, *range(22, max(OPSETS)), *range(20, 6, -1))  # DirectML has few kernels beyond 21


class Guess(NamedTuple):
    """`turns` picks among the alternatives of the pattern, in the order in which they are met."""

    turns: tuple[int, ...]
    shape: Shape
    partner: str
    dtype: str
    backwards: bool = False  # its outputs are written last first, since onnxscript takes the first nodes that match
    constants: frozenset[Variable] = frozenset()  # that would otherwise be inputs
    alike: bool = False  # constants in like places are equal
    hints: tuple[Any, ...] = ()  # further values to offer


def walk(values: Sequence[Any]) -> Iterator[Node | Either]:
    """Each of the pattern's nodes and alternatives, once."""
    seen, pending = set[object](), list(reversed(values))
    while pending:
        part = value.node if isinstance(value := pending.pop(), Result) else value
        if isinstance(part, Node | Either) and part not in seen:
            seen.add(part)
            yield part
            pending += reversed(part.operands if isinstance(part, Node) else part.alternatives)


def spellings(pattern: Sequence[Any]) -> list[tuple[int, ...]]:
    """The last alternatives, which are the shortest as a rule; the first; and each other one alone."""
    counts = [len(part.alternatives) for part in walk(pattern) if isinstance(part, Either)]
    last = tuple(count - 1 for count in counts)
    alone = ((*last[:place], turn, *last[place + 1 :]) for place, count in enumerate(counts) for turn in range(count))
    return list(dict.fromkeys([last, (0,) * len(counts), *alone]))


def opset_for(pattern: Sequence[Any]) -> int:
    """One at which the pattern's nodes can be written as they are."""

    def holds(node: Node, opset: int) -> bool:
        found = signature(node.op, opset)
        counted = (
            found
            and len(node.operands) <= found.max_input
            and (node.takes_more or found.min_input <= len(node.operands))
        )
        return bool(found and counted and node.attributes.keys() <= found.attributes.keys())

    nodes = [part for part in walk(pattern) if isinstance(part, Node)]
    return max(PREFERRED_OPSETS, key=lambda opset: sum(holds(node, opset) for node in nodes))


def guesses(pattern: Sequence[Any], turns: tuple[int, ...], opset: int) -> Iterator[Guess]:
    """The likeliest first."""
    nodes = [(part, signature(part.op, opset)) for part in walk(pattern) if isinstance(part, Node)]
    own = (formed(found.name)[0][:1] for _, found in nodes if found)
    shapes = dict.fromkeys([*DISTINCT, *SQUARE, *(x.shape for arrays in own for x in arrays if x is not None)])
    taken = {name: sum(found.takes(0, np.dtype(name)) for _, found in nodes if found) for name in TYPES}
    for dtype in dict.fromkeys([max(TYPES, key=taken.__getitem__), TYPES[0]]):
        for partner, shape, backwards in product((*PARTNERS, INPUTS), shapes, [False, True][: len(pattern)]):
            yield Guess(turns, shape, partner, dtype, backwards)


class Sketch:
    def __init__(self, pattern: Sequence[Any], guess: Guess, opset: int) -> None:
        self.pattern, self.guess, self.opset = pattern, guess, opset
        parts = list(walk(pattern))
        self.turns = dict(zip((part for part in parts if isinstance(part, Either)), guess.turns, strict=True))
        self.slices = [part for part in parts if isinstance(part, Node) and part.op == "Slice"]
        self.terms: dict[object, Any] = {}

    def stock(self) -> Stock:
        return Stock.of(
            [self._term(output, OPAQUE, 0, None) for output in self.pattern[:: -1 if self.guess.backwards else 1]]
        )

    def alternatives(self) -> Iterator[Guess]:
        """Each input as a constant, and equal constants."""
        self.stock()
        inputs = (x for x, term in self.terms.items() if isinstance(x, Variable) and x.name and term.op == INPUT)
        yield from (self.guess._replace(constants=self.guess.constants | {x}) for x in inputs)
        yield self.guess._replace(alike=not self.guess.alike)

    def _chosen(self, value: Any) -> Any:
        return self._chosen(value.alternatives[self.turns[value]]) if isinstance(value, Either) else value

    def _term(self, value: Any, found: Signature, slot: int, reader: Node | None) -> Any:
        value = self._chosen(value)
        if isinstance(value, Result):
            if value.node not in self.terms:
                self.terms[value.node] = results(self._node(value.node), value.node.results)
            return self.terms[value.node][value.slot]
        if isinstance(value, Variable) and value not in self.terms:
            assert reader
            self.terms[value] = self._leaf(value, found, slot, reader)
        return self.terms[value] if isinstance(value, Variable) else value

    def _node(self, node: Node) -> Term:
        found, operands = signature(node.op, self.opset) or OPAQUE, list(node.operands)
        if node.takes_more:
            wanted = max(found.min_input, 2 * found.formal(0).variadic, len(formed(found.name)[0]))
            operands += [Variable() for _ in range(len(operands), min(wanted, found.max_input))]
        terms: dict[int, Any] = {}
        for slot in sorted(range(len(operands)), key=lambda slot: isinstance(self._chosen(operands[slot]), Variable)):
            terms[slot] = self._term(operands[slot], found, slot, node)
        attributes = {name: Blank() for name, declared in found.attributes.items() if declared.required}
        for name, value in node.attributes.items():
            kind = found.attributes[name].type if name in found.attributes else None
            written: dict[Any, Any] = {AttributeProto.FLOAT: float, AttributeProto.INT: int, AttributeProto.INTS: list}
            attributes[name] = Blank() if value is None else written.get(kind, lambda x: x)(value)
        return Term(node.op, tuple(terms[slot] for slot in sorted(terms)), details=attributes)

    def _leaf(self, variable: Variable, found: Signature, slot: int, reader: Node) -> Term:
        """An input where a node would otherwise have only constants, since rules fold weights more often than data."""
        number, guess = len(self.terms), self.guess
        has_data = any(self._is_data(x) for place, x in enumerate(reader.operands) if place != slot)
        is_peer = found.broadcasts or found.name in ("Concat", "FusedMatMul", "MatMul")
        is_data = found.formal(slot).role in ("key", "value", "skip") or (guess.partner == INPUTS and is_peer)
        is_input = (is_data or not (has_data if is_peer else slot)) and not found.is_sizing(slot)
        if not is_input or (variable in guess.constants and (slot or found.broadcasts)):
            partner = PARTNERS[-1] if guess.partner == INPUTS else guess.partner
            return constant(Blank(0 if guess.alike else number, partner, self._part(reader)))
        shape = guess.shape
        if reader.op in ("Expand", "Squeeze"):
            shape = (*shape[:1], 1, *shape[2:])[-len(shape) :]
        if variable in guess.constants:
            is_float = found.takes(slot, np.dtype(np.float32))
            return constant(stored(*shape) if is_float else (9 * stored(*shape)).astype(np.int8))
        dtype = next((each for each in (guess.dtype, *TYPES) if found.takes(slot, np.dtype(each))), guess.dtype)
        return tensor(f"input {number}", *shape, dtype=dtype)

    def _is_data(self, value: Any) -> bool:
        """Whether it is written already, and depends on an input."""
        value = self._chosen(value)
        if isinstance(value, Result):
            return any(map(self._is_data, value.node.operands))
        return isinstance(value, Variable) and value in self.terms and self.terms[value].op == INPUT

    def _part(self, node: Node) -> tuple[int, int]:
        """Slices of one tensor take its parts, in the order in which the rule names their bounds."""
        if node.op != "Slice":
            return 0, node.results
        peers = sorted((each for each in self.slices if each.operands[0] == node.operands[0]), key=_bounds)
        return peers.index(node), len(peers)


def _bounds(node: Node) -> list[str]:
    return [x.name for x in node.operands[1:3] if isinstance(x, Variable)]
