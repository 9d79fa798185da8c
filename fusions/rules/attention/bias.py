"""Merges all masks and biases into one bias, the only form that DirectML's kernel gets right beside any other."""

import math

import numpy as np
from onnx import TensorProto

from ...guards import Guard, mismatch
from ...ir.constant_folding import constant
from ...ir.graph import Node, Value
from ...ir.symbolic_dims import Dim, Shape, broadcast
from ...match.layouts import scalar, scaling
from ...rewrite.rule import Operand, Replacement
from ...rewrite.weights import known_shape
from .heads import with_four_axes
from .match import Attending, split

ABSORBING = -1e30  # adding a score to this leaves it as it is, even in float64
LOWEST_FLOAT16 = -65504.0
PADS_MASKS = 24  # the opset from which the standard operator pads a short mask. Before, it broadcasts
FILL_ABSORBS = Guard("fill-absorbs", "{} puts a number in place of scores that is too high to act as if added")


class Bias:
    """`operand` has four axes, or is None if nothing is added. `scale` is what the products are multiplied by.

    `replaces_scores` tells that a Where may hide a key from every query. What that key holds then counts for nothing.
    `blind_rows` are those that see no key and then weigh all alike, which they do if their query is zero.
    """

    def __init__(self, site: Attending, new: Replacement) -> None:
        self.site, self.new, self.scale = site, new, site.scale
        self.operand: Operand | None = None
        self.shapes: list[Shape] = []  # of its terms
        self.is_finite = True
        self.blind_rows: Operand | None = None
        fills, mends_rows = dict[Node, float](), False
        for node, scores in site.steps:
            others = [value for value in node.inputs if value is not scores]
            if scaled := scaling(node):
                self.scale *= scaled[1]
                fills = {where: fill * scaled[1] for where, fill in fills.items()}
                if self.operand is not None:
                    self.operand, self.is_finite = new.op("Mul", self.operand, new.number(scaled[1])), False
            elif node.op == "Add" and others:
                self._add(self._term(others[0], node.output), _is_finite(others[0]))
            elif node.op == "Where" and len(others) == 2 and (fill := scalar(others[1])) is not None:
                # No score lies below it without having overflowed, so beside any other it weighs nothing.
                is_lowest = fill == LOWEST_FLOAT16 and scores.dtype == TensorProto.FLOAT16 and _is_only_mask(site)
                fill = -math.inf if is_lowest else fill
                self._fill(self._term(others[0], node.output), fill, keeps=node.inputs[1] is scores)
                mends_rows = is_lowest
                fills[node] = fill
            elif node.op in ("Add", "Where"):
                raise mismatch(f"{node.label} is no mask and no bias")
        for node, fill in fills.items():
            FILL_ABSORBS.require(fill <= ABSORBING, node.label)
        self.has_fills = bool(fills)
        self.replaces_scores = bool(fills) and not (len(self.shapes) == 1 and _shows_every_key(next(iter(fills))))
        self._hiding = self.operand
        if mends_rows and self.operand is not None:
            self.is_finite = True
            if not _shows_every_key(next(iter(fills)), axis=-1):
                self.blind_rows = self.empty_rows()
                self.operand = new.op("Where", self.blind_rows, new.number(0), self.operand)
        self.may_be_short = False
        if site.standard and (mask := site.standard.optional_input(3)):
            self.may_be_short = new.graph.opset >= PADS_MASKS and bool(known_shape(mask))
            term = self._term(mask, None)
            self._fill(term, -math.inf) if mask.dtype == TensorProto.BOOL else self._add(term, _is_finite(mask))

    @property
    def shape(self) -> Shape:
        return broadcast((1, 1, 1, 1), *self.shapes)

    def pad_to(self, count: Operand, keys: Dim) -> None:
        """Hide the keys beyond the end of the standard operator's mask, of which there are `count` in all."""
        assert self.operand is not None
        new, own = self.new, self.shape[3]
        length = new.extent(self.operand, 3, own)
        missing = keys - own if isinstance(keys, int) and isinstance(own, int) else new.op("Sub", count, length)
        self.operand = new.op("Pad", self.operand, new.sizes(*[0] * 7, missing), new.number(-math.inf))
        self.shapes = [(*self.shape[:3], keys)]
        self.is_finite &= isinstance(own, int) and own > 0

    def make_causal(self, queries: Operand, keys: Operand, past: Operand | None, shape: Shape) -> None:
        """DirectML ignores the attribute that says this."""
        new, zero, one = self.new, np.array(0, np.int64), np.array(1, np.int64)
        rows, columns = (new.op("Range", zero, new.along("Squeeze", size, 0), one) for size in (queries, keys))
        rows = rows if past is None else new.op("Add", rows, past)
        ahead = new.op("Greater", new.reshape(columns, [1, 1, 1, -1]), new.reshape(rows, [1, 1, -1, 1]))
        self.shapes.append(shape)
        sees_a_key = self.operand is None
        self._fill(ahead, -math.inf, keeps=False)
        self.is_finite = sees_a_key

    def empty_rows(self) -> Operand:
        """Whether each query sees no key, as [batch, head, query, 1]."""
        assert self.operand is not None
        return self.new.op("Equal", self.new.along("ReduceMax", self.operand, 3), self.new.number(-math.inf))

    def seen_keys(self, heads: int) -> Operand:
        """Whether any query sees each key of so many `heads`, as [batch, key, head, 1]."""
        assert self._hiding is not None
        new = self.new
        with np.errstate(over="ignore"):
            hidden = new.number(ABSORBING)
        seen = new.op("Transpose", new.along("ReduceMax", self._hiding, 2), perm=[0, 3, 1, 2])
        if (own := self.shape[1]) not in (1, heads):
            seen = new.along("ReduceMax", new.reshape(seen, [0, 0, heads, int(own) // heads]), 3)
        return new.op("Greater", seen, hidden)

    def _term(self, value: Value, scores: Value | None) -> Operand:
        if value.dtype not in (TensorProto.BOOL, self.new.dtype):
            raise mismatch(f"{value} is added in a wider type than the operator takes")
        shape = split(value, scores, int(self.site.y.shape[1])) if scores else known_shape(value)
        self.shapes.append(shape := (1,) * (4 - len(shape)) + shape)
        return with_four_axes(self.new, value, shape)

    def _add(self, term: Operand, is_finite: bool) -> None:
        self.is_finite = is_finite and self.operand is None
        self.operand = term if self.operand is None else self.new.op("Add", self.operand, term)

    def _fill(self, condition: Operand, fill: float, keeps: bool = True) -> None:
        with np.errstate(over="ignore"):
            filled = self.new.number(fill)
        self.is_finite &= bool(np.isfinite(filled))
        branches = [self.new.number(0) if self.operand is None else self.operand, filled]
        self.operand = self.new.op("Where", condition, *branches[:: 1 if keeps else -1])


def _is_only_mask(site: Attending) -> bool:
    return sum(node.op in ("Add", "Where") for node, _ in site.steps) == 1


def _shows_every_key(where: Node, axis: int = -2) -> bool:
    """Whether its condition is a constant that lets some query see each key, as a causal mask does.

    Along the last `axis`, it is whether each query sees some key.
    """
    if (condition := constant(where.inputs[0])) is None:
        return False
    visible = np.atleast_2d(condition if scalar(where.inputs[1]) is None else ~condition)
    return bool(visible.any(axis).all())


def _is_finite(value: Value) -> bool:
    if where := value.made_by("Where"):
        return all((array := constant(x)) is not None and bool(np.isfinite(array).all()) for x in where.inputs[1:])
    return (array := constant(value)) is not None and bool(np.isfinite(array).all())
