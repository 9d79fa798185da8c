"""Rotary embedding: each pair (a, b) of channels becomes (a·cos − b·sin, b·cos + a·sin).

The pairs are the two halves, or neighbours, of the first channels. Each channel of a result is read as a polynomial in
the channels of the input and the columns of tables, so it does not matter how they are cut and joined.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add, mul, neg, sub
from typing import Any

import numpy as np

from ..guards import Guard, Refused, mismatch
from ..ir.graph import Array, Node, Value
from ..ir.symbolic_dims import Shape
from ..match.channels import DEEPEST, MOVES, Columns, entries, moved, trailing
from ..match.layouts import scalar
from ..match.polynomial import Expr, atom
from ..match.scalar_matcher import Site
from ..rewrite.rule import Operand, Replacement, Rule
from ..rewrite.weights import known_shape

ARITHMETIC: dict[str, Any] = {"Add": add, "Sub": sub, "Mul": mul, "Neg": neg}
ROTATES_PAIRS = Guard("rotates-pairs", "the channels of {} are mixed with other signs than a rotation has")
PAIRS_SHARE_ANGLE = Guard("pairs-share-angle", "the two channels of a pair are not known to get the same entry of {}")
HEADS_SHARE_ANGLES = Guard("heads-share-angles", "{} differs from head to head")
Column = tuple[Value, int]


@dataclass(frozen=True, kw_only=True)
class Rotation(Site):
    """`tables` are the cosines and the sines, each with its column for each pair."""

    tables: tuple[tuple[Value, list[int]], ...]
    interleaved: bool
    bypassed: frozenset[Node] = frozenset()
    standard: Node | None = None


def _find(anchor: Node) -> Iterator[Rotation | Refused]:
    if anchor.op == "RotaryEmbedding":
        yield _standard(anchor)
    elif all(value.made_by("Mul") for value in anchor.inputs):
        for x in reversed(_sources(anchor)):
            for root in _results(anchor.output):
                if x.shape == root.shape and len(x.shape or ()) in (3, 4):
                    try:
                        yield from _rotation(x, root)
                    except Refused as refusal:
                        yield refusal


def _sources(anchor: Node) -> list[Value]:
    """What both products have a part of, nearest first."""
    sides = []
    for value in anchor.inputs:
        found = list(value.producer.inputs if value.producer else ())
        for operand in found:
            if len(found) < 2 * DEEPEST and (node := operand.made_by("Mul", "Neg", *MOVES)):
                found += [other for other in node.inputs if other not in found and other.dtype == operand.dtype]
        sides.append(found)
    return [value for value in sides[0] if value in sides[1]]


def _results(value: Value) -> list[Value]:
    found = [value]
    for result in found:
        if len(found) < DEEPEST:
            found += [node.output for node in result.uses if node.op in MOVES and node.scope is value.scope]
    return found


class _Channels:
    def __init__(self, x: Value, root: Value) -> None:
        self.x, self.scope, self.lead = x, root.scope, len(known_shape(x)) - 1
        self.nodes: set[Node] = set()
        width = (trailing(x, self.lead) or (0,))[0]
        self.known: dict[Value, Array | None] = {x: entries(width, atom) if width else None}

    def of(self, value: Value, depth: int = 0) -> Array | None:
        """None if it does not depend on `x` through moves and arithmetic alone."""
        if value not in self.known:
            node, found = value.producer, None
            if node and node.scope is self.scope and depth < DEEPEST:
                if node.op in ARITHMETIC:
                    found = self._computed(node, depth + 1)
                else:
                    found = moved(value, self.lead, lambda operand: self.of(operand, depth + 1))
                self.nodes.update([] if found is None else [node])
            self.known[value] = found
        return self.known[value]

    def _computed(self, node: Node, depth: int) -> Array | None:
        operands: list[Any] = [self.of(value, depth) for value in node.inputs]
        unrelated = [slot for slot, operand in enumerate(operands) if operand is None]
        if len(unrelated) != (node.op == "Mul") or (node.output.shape or ())[: self.lead] != known_shape(self.x)[:-1]:
            return None
        for slot in unrelated:
            table, shape = node.inputs[slot], node.inputs[slot].shape
            if (number := scalar(table)) is not None:
                operands[slot] = number
            elif shape and isinstance(width := shape[-1], int) and len(known_shape(node.output)) == self.lead + 1:
                operands[slot] = entries(width, lambda column, table=table: atom((table, column)))  # type: ignore[misc]
            else:
                return None
        return np.asarray(ARITHMETIC[node.op](*operands))


def _rotation(x: Value, root: Value) -> Iterator[Rotation]:
    channels = _Channels(x, root)
    if (result := channels.of(root)) is None:
        return
    turned = max((j + 1 for j, channel in enumerate(result) if channel != atom(j)), default=0)
    factors = [_factors(channel) for channel in result[:turned]]
    if turned and turned % 2 == 0:
        for interleaved in (False, True):
            pairs = (np.arange(turned).reshape(-1, 2) if interleaved else np.arange(turned).reshape(2, -1).T).tolist()
            if not all(factors[a].keys() == factors[b].keys() == {a, b} for a, b in pairs):
                continue
            corners = [(factors[a][a], factors[b][b], factors[a][b], factors[b][a]) for a, b in pairs]
            ROTATES_PAIRS.require(all([sign for sign, _ in corner] == [1, 1, -1, 1] for corner in corners), x)
            columns, tables = Columns(), []
            for first in 0, 2:
                own, twins = ([corner[slot][1] for corner in corners] for slot in (first, first + 1))
                table, same = own[0][0], [columns.name(*a) == columns.name(*b) for a, b in zip(own, twins, strict=True)]
                PAIRS_SHARE_ANGLE.require(all(same) and all(other is table for other, _ in own), table)
                tables.append((table, [column for _, column in own]))
            nodes, bypassed = frozenset(channels.nodes), frozenset(columns.nodes)
            yield Rotation(x, root, nodes, tables=tuple(tables), interleaved=interleaved, bypassed=bypassed)
            return


def _factors(channel: Expr) -> dict[int, tuple[float, Column]]:
    """For each channel of the input in it, the number and the column that it is multiplied by."""
    found = {}
    for monomial, coefficient in channel.terms.items():
        match sorted(monomial, key=lambda factor: isinstance(factor[0], tuple)):
            case [(int(index), 1), ((Value() as table, int(column)), 1)] if index not in found:
                found[index] = coefficient, (table, column)
            case _:
                return {}
    return found


def _standard(node: Node) -> Rotation:
    if not isinstance(pairs := known_shape(node.inputs[1])[-1], int):
        raise mismatch(f"the width of {node.inputs[1]} is not known")
    pairs = node.attribute("rotary_embedding_dim", 0) // 2 or pairs
    tables = tuple((table, list(range(pairs))) for table in node.inputs[1:3])
    interleaved = bool(node.attribute("interleaved", 0))
    return Rotation(
        node.inputs[0], node.output, frozenset([node]), tables=tables, interleaved=interleaved, standard=node
    )


def _emit(site: Rotation, new: Replacement) -> Operand:
    shape, pairs = known_shape(site.x), len(site.tables[0][1])
    new.through.update(site.bypassed)
    new.free_axes = []
    tables = [_columns(new, table, columns) for table, columns in site.tables]
    head_axis, positions = _head_axis(site, shape), site.standard and site.standard.optional_input(3)
    heads = shape[head_axis] if head_axis else site.standard.attribute("num_heads", 1) if site.standard else 1
    if not (isinstance(heads, int) and isinstance(shape[-1], int)):
        raise mismatch("the number of heads or their width is not known")
    x = new.reshape(site.x, [0, 0, heads * shape[3]]) if head_axis == 2 else site.x  # type: ignore[list-item]
    if positions:
        new.equal += zip(known_shape(positions), (shape[0], shape[-2]), strict=False)
        operands = [positions, *tables]
    else:
        operands = _by_token(site, new, tables, head_axis)
    width = shape[-1] if head_axis else shape[-1] // heads
    partial = {"rotary_embedding_dim": 2 * pairs} if 2 * pairs < width else {}
    y = new.fused(x, *operands, interleaved=int(site.interleaved), num_heads=heads, **partial)
    return new.reshape(y, [0, 0, heads, width]) if head_axis == 2 else y


def _columns(new: Replacement, table: Value, columns: list[int]) -> Operand:
    if known_shape(table)[-1] == len(columns) and columns == list(range(len(columns))):
        return table
    return new.op("Gather", table, np.array(columns, np.int64), axis=-1)


def _aligned(site: Rotation, table: Value) -> Shape:
    """Its sizes along the leading axes of the input."""
    rank, shape = len(known_shape(site.x)), known_shape(table)[:-1]
    if site.standard and rank == 4 and len(shape) == 2:
        return shape[0], 1, shape[1]
    return (1,) * (rank - 1 - len(shape)) + shape


def _head_axis(site: Rotation, shape: Shape) -> int:
    """0 if there is none."""
    if len(shape) == 3 or site.standard:
        return len(shape) - 3
    shared = [axis for axis in (1, 2) if all(_aligned(site, table)[axis] == 1 for table, _ in site.tables)]
    HEADS_SHARE_ANGLES.require(shared, site.tables[0][0])
    return min(shared or [1], key=lambda axis: isinstance(shape[axis], str))


def _by_token(site: Rotation, new: Replacement, tables: list[Operand], head_axis: int) -> list[Operand]:
    """The operands for tables that have a row for each token. ONNX Runtime's operator looks the rows up."""
    shape, pairs, contrib = known_shape(site.x), len(site.tables[0][1]), bool(new.kernel.domain)
    token_axis, leading = 2 if head_axis == 1 else 1, [_aligned(site, table) for table, _ in site.tables]
    new.equal += [pair for sizes in leading for pair in zip(sizes, shape, strict=False) if pair[0] != 1]
    shared = contrib and all(sizes[0] == 1 for sizes in leading)
    batch, tokens = 1 if shared else shape[0], shape[token_axis]

    def extents() -> tuple[Operand, Operand]:
        return new.extent(site.x, 0, batch), new.extent(site.x, token_axis, tokens)

    operands: list[Operand] = []
    for table, sizes in zip(tables, leading, strict=True):
        if (sizes[0], sizes[token_axis]) != (batch, tokens):
            whole = dict(zip((0, token_axis), extents(), strict=True))
            axes = [axis for axis in range(len(shape)) if not (site.standard and head_axis and axis == head_axis)]
            table = new.op("Expand", table, new.sizes(*(whole.get(axis, 1) for axis in axes)))
        operands.append(new.op("Reshape", table, new.sizes(-1, pairs) if contrib else new.sizes(*extents(), pairs)))
    if not contrib:
        return operands
    if shared:
        return [np.zeros(1, np.int64), *operands]
    if isinstance(batch, int) and isinstance(tokens, int):
        return [np.arange(batch * tokens, dtype=np.int64).reshape(batch, tokens), *operands]
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    samples, places = (new.op("Range", zero, new.along("Squeeze", size, 0), one) for size in extents())
    rows = new.op("Add", new.op("Mul", new.along("Unsqueeze", samples, 1), extents()[1]), places)
    if not isinstance(batch, int):  # the CPU kernel wants a row for each token, even in an empty batch
        operands = [
            new.op("Pad", table, new.sizes(0, 0, new.extent(site.x, token_axis, tokens), 0)) for table in operands
        ]
    return [rows, *operands]


rotary = Rule("rotary", frozenset(["Add", "RotaryEmbedding"]), _find, _emit)
