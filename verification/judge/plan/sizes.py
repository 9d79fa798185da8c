"""Derives the sizes at which a changed region decides otherwise: a clamp, a comparison, a remainder, a window.

Both models are evaluated at a few small sizes, and each decision in a changed region gives its margin. One whose margin
does not depend on the values follows from the sizes. The size at which it crosses 0 is an *edge*. It is extrapolated,
and then narrowed down by evaluating there, as long as that is cheap.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...model.model import Array, Feed, Model
from ...reference.bounded_tensor import Tensor
from ...reference.evaluator import Decoded, EvaluationError, signature
from ...reference.kinds import (
    NO_CAP,
    Cap,
    Decision,
    Equality,
    Extent,
    Lookup,
    Overflow,
    Staircase,
    Stride,
    Threshold,
    Wrap,
)
from ...reference.operation import CannotJudge, Definitions, Operation
from ...reference.ops.control import TooLong
from ...reference.weights import Weights
from ..cut.watching import Place, Watched, first_result
from ..cut.work import Allowance, Meter
from .dimensions import EVERY_DIMENSION, Dimension, Sweep

FIRST_SIZE, SECOND_SIZE, THIRD_SIZE = 2, 17, 129  # the third shows a slope behind strides
FARTHEST_EDGE = 1 << 20  # that is tried
NO_EDGE = 1 << 30  # larger numbers stand for "to the end"
CHEAP, SEEKING_WORK = 3e7, 2e8  # for one more size, and for all of one dimension
CORNER_ELEMENTS = 1 << 18
MOST_SIZES = 48  # of one dimension
LEAP = 8  # times the largest size so far, so that the work of the next can be foreseen
FEW_ROWS = 256
WIDE_WINDOW, MOST_WINDOWS = 10, 2
FURTHER = 2  # ways from this on are none that a margin gives, and mark a further class of sizes
FLATTENING = 0.7  # of an earlier slope
LARGEST_HOP = 1 << 14
EVERY = Dimension(EVERY_DIMENSION, is_length=False)


class Key(NamedTuple):
    """The least (0) or the greatest (1) margin of a decision, in or beneath the node that makes `tensor`."""

    side: int
    tensor: str
    place: Place
    end: int


class Margin(NamedTuple):
    """A `switch` compares single numbers, and so may choose between two paths."""

    value: float
    kind: type
    switch: bool = False
    table: Array | None = None
    part: tuple[str, int] = "", 0  # of its node: the operator, and the decision's turn

    @property
    def way(self) -> int:
        return int(np.sign(self.value)) if self.kind is Equality or self.switch else int(self.value > 0)


Margins = dict[Key, Margin]


@dataclass
class Edges:
    """Of one dimension. An edge that is `shared` is the same in both models, and switches no path.

    `classes` are cheap feeds beyond the edges, each with how the decisions that differ from the first size went.
    """

    owed: set[int] = field(default_factory=set)
    shared: set[int] = field(default_factory=set)
    tables: set[int] = field(default_factory=set)  # the sizes at which a changed table is read to its end
    classes: list[tuple[Feed, dict[Key, int]]] = field(default_factory=list)
    switches: set[int] = field(default_factory=set)  # those of the owed ones at which a path may change
    past_windows: set[int] = field(default_factory=set)  # over twice a window's width, so that it hides each key once
    windows: set[int] = field(default_factory=set)  # those of the shared ones at which a mask starts to hide
    moved: set[Key] = field(default_factory=set)  # the decisions that have an edge
    switching: set[Key] = field(default_factory=set)  # those of them that may choose a path
    goes_further: bool = False  # one model has an edge beyond the farthest
    is_guessed: bool = False  # one model has an edge that may lie beyond where it was foreseen
    has_new_arithmetic: bool = False  # some decision on sizes is in one model only
    hops: Sequence[int] = ()  # what strides have divided it by on the way to changed nodes, the largest first

    @property
    def sizes(self) -> set[int]:
        return self.owed | self.shared | self.tables

    def beyond(self, edges: Iterable[int]) -> set[int]:
        """Behind strides a margin goes in steps, so the other side of an edge may lie a frame or two away."""
        return {edge + step for edge in edges for step in self.in_frames((1, 2))}

    def in_frames(self, counts: Iterable[int], hops: int = 1) -> list[int]:
        """The sizes at which what lies behind the largest so many `hops` has about these."""
        return [count * hop for count in counts for hop in self.hops[:hops]]


@dataclass
class Derivation:
    """`changed` has each side's nodes in changed regions, by their first results. Those `behind_filters` are noisy."""

    models: Sequence[Model]
    changed: Sequence[Container[str]]
    behind_filters: Sequence[Container[str]]
    definitions: Definitions
    meter: Meter = field(default_factory=Meter)
    _at_first: Container[Key] = ()  # the decisions at the first sizes, and the work of that run
    _first_work: float = 0.0
    _hops: set[int] = field(default_factory=set)

    def edges(self, inputs: Sweep) -> dict[Dimension, Edges]:
        edges = self._edges(inputs)
        for dimension in inputs.dimensions:
            if hops := self._hops_of(dimension):
                edges.setdefault(dimension, Edges()).hops = hops
        return edges

    def _hops_of(self, dimension: Dimension) -> list[int]:
        hops = (hop for hop in self._hops if 1 < hop <= LARGEST_HOP and (dimension.is_length or dimension.is_several))
        return sorted(hops, reverse=True)

    def _edges(self, inputs: Sweep) -> dict[Dimension, Edges]:
        dimensions = inputs.dimensions
        for others in (FIRST_SIZE, 0) if dimensions else ():
            feed, work = inputs.at({}, others, "none"), self.meter.work
            if feed and (margins := self._margins(feed)) is not None:
                self._at_first, self._first_work = margins.keys(), self.meter.work - work
                if not margins or (self._first_work > SEEKING_WORK / 2 and self._are_shared(margins, inputs, others)):
                    return {}
                first = {key: margins[key] for key in self._from_sizes(margins, inputs, feed)}
                edges = {dimension: self._along(inputs, dimension, others, first) for dimension in dimensions}
                # A decision that no dimension turns alone may follow the least of them.
                settled = _shared(_series({0: first})).union(*(each.moved for each in edges.values()))
                left = {key: margin for key, margin in first.items() if key not in settled}
                if left and others and dimensions[1:]:
                    edges[EVERY] = self._along(inputs, EVERY, others, left)
                self._add_corners(inputs, edges, others, first)
                # Sizes are equal here, and may be in no other class, nor where the exploration starts.
                if equal := [key for key, m in first.items() if m.switch and m.kind is Equality and not m.value]:
                    edges[dimensions[0]].classes.append((feed, dict.fromkeys(equal, FURTHER)))
                return edges
        return {}

    def _add_corners(self, inputs: Sweep, edges: dict[Dimension, Edges], others: int, first: Margins) -> None:
        """A path may need several dimensions at their switches, or beyond them."""
        corner = {each: max(own.switches) for each, own in edges.items() if own.switches and not each.is_several}
        for step in (0, 1) if len(corner) > 1 else ():
            blank = inputs.blank({each: size + step for each, size in corner.items()}, others)
            if blank and sum(x.size for x in blank.values()) <= CORNER_ELEMENTS:
                margins = self._margins(feed := inputs.filled(blank, "none")) or {}
                if ways := {key: m.way for key, m in margins.items() if key in first and m.way != first[key].way}:
                    edges[next(iter(corner))].classes.append((feed, ways))

    def _are_shared(self, margins: Margins, inputs: Sweep, others: int) -> bool:
        """Whether both models have every margin that moves as all sizes grow, and none is a switch.

        Their edges would not be owed, so a large model is spared the search for them.
        """
        larger = {
            each: (others or inputs.first_size(each)) + (3 if each.is_length else 1) for each in inputs.dimensions
        }
        feed = inputs.at(larger, others, "none")
        if not (found := feed and self._margins(feed)):
            return False
        series = _series({0: margins, 1: found})
        moving = (key for key, each in series.items() if each[0][1].value != each[-1][1].value)
        return _shared(series).issuperset(moving)

    def _margins(self, feed: Feed) -> Margins | None:
        """None if the original rejects the feed. If the result does, the sweep will show that."""
        found: Margins | None = None
        with suppress(EvaluationError, CannotJudge, TooLong):
            for side, model in enumerate(self.models):
                run = _Listening(side, self.changed[side], model, feed, self)
                found = (found or {}) | run.margins
                if not self._at_first:
                    self._hops.update(round(hop) for name, hop in run.hops.items() if name in run.changed_tensors)
        return found

    def _from_sizes(self, margins: Margins, inputs: Sweep, feed: Feed) -> list[Key]:
        """Those that stay as they are on other values."""
        other = self._margins(inputs.other_values(feed)) or margins
        return [
            key
            for key, margin in margins.items()
            if (key in other and other[key].value == margin.value) or self._is_counted(key, margin)
        ]

    def _is_counted(self, key: Key, margin: Margin) -> bool:
        return key.tensor in self.behind_filters[key.side] and (margin.kind is Extent or margin.switch)

    def _along(self, inputs: Sweep, dimension: Dimension, others: int, first: Margins) -> Edges:
        start = others or inputs.first_size(dimension)
        seen: dict[int, Margins | None] = {start: first}
        feeds, works, allowance = dict[int, Feed](), {start: self._first_work}, Allowance(self.meter, SEEKING_WORK)

        def visit(size: int, is_owed: bool = False) -> bool:
            if not is_owed:
                size = min(size, LEAP * max(seen))
                if len(seen) >= MOST_SIZES or allowance.is_spent or _foreseen(works, size) > CHEAP:
                    return False
            if size in seen or not (feed := inputs.at({dimension: size}, others, "none")):
                return False
            spent, found = self.meter.work, self._margins(feed)
            if found is not None:
                feeds[size], works[size] = feed, self.meter.work - spent
                # A decision that is new lies in a branch that the first size does not take.
                new = (k for k, m in found.items() if k not in self._at_first and (m.switch or m.kind is Extent))
                found = {key: found[key] for key in (*first, *new) if key in found}
            seen[size] = found
            return True

        if not first:
            return Edges()
        for size in (
            (SECOND_SIZE if dimension.is_length else 5, 2 * start) if others else (2 * start, start // 2, start + 1)
        ):
            if size and visit(size, is_owed=True) and seen[size] is not None:
                break
        if not any(len({margin.value for _, margin in series}) > 1 for series in _series(seen).values()):
            visit(THIRD_SIZE)
        for size in (frames * hop + 1 for hop in self._hops_of(dimension)[:1] if hop >= LEAP for frames in (3, 9)):
            visit(size, is_owed=size <= LEAP * max(seen) or _foreseen(works, size) <= SEEKING_WORK or len(works) < 2)
        while sum(map(visit, _next_sizes(seen, start))):
            pass
        edges = _found(seen)
        for size in sorted(edges.sizes):
            visit(size + 1)
        for size, margins in sorted(seen.items(), key=lambda each: each[0], reverse=True):
            ways = {k: m.way for k, m in (margins or {}).items() if k in first and m.way != first[k].way}
            if ways and size in feeds and works[size] <= CHEAP:
                edges.classes.insert(0, (feeds[size], ways))
        # Just beyond its edge, a mask hides or a Slice drops a corner alone, which free values would hardly meet.
        for size, keys in _well_beyond(seen, edges.owed):
            if (visit(size) or size in seen) and size in feeds:
                edges.classes.append((feeds[size], dict.fromkeys(keys, FURTHER + size)))
                edges.past_windows.add(size * 3 // 2)
        return edges


def _well_beyond(seen: Mapping[int, Margins | None], owed: Container[int]) -> list[tuple[int, list[Key]]]:
    """Half as much again as the first few wide edges of masks and of changed Slices, each with their decisions."""
    found = defaultdict[int, list[Key]](list)
    for key, series in _series(seen).items():
        kind, is_switch = series[0][1].kind, series[0][1].switch
        for edge in {round(root) for root, *_ in _roots(series) if WIDE_WINDOW < root < FARTHEST_EDGE}:
            if not is_switch and (kind in (Threshold, Equality) or (kind is Extent and edge in owed)):
                found[edge * 3 // 2].append(key)
    return sorted(found.items())[:MOST_WINDOWS]


def _foreseen(works: Mapping[int, float], size: int) -> float:
    """The work at this size, if it goes on growing by the same power."""
    *_, smaller, largest = [0, *sorted(works)]
    if size <= largest:
        return works[min(each for each in works if each >= size)]
    power = math.log(works[largest] / works[smaller], largest / smaller) if smaller else 2
    return float(works[largest] * (size / largest) ** min(max(power, 1), 3))


def _series(seen: Mapping[int, Margins | None]) -> dict[Key, list[tuple[int, Margin]]]:
    series: dict[Key, list[tuple[int, Margin]]] = {}
    for size in sorted(seen):
        for key, margin in (seen[size] or {}).items():
            if math.isfinite(margin.value):
                series.setdefault(key, []).append((size, margin))
    return series


def _roots(series: Sequence[tuple[int, Margin]]) -> Iterator[tuple[float, int, float]]:
    """Where the margin crosses 0, or would if it went on as at either end, with the sizes between which that is."""
    points = [(size, margin.value) for size, margin in series]
    while points[2:] and points[-1][1] == points[-2][1] and points[-1][0] - points[-2][0] <= 2:
        points.pop()  # a margin that goes in steps has not come to rest just because neighbours are level
    for place, ((a, at_a), (b, at_b)) in enumerate(pairwise(points)):
        if at_a != at_b:
            root = a + (b - a) * at_a / (at_a - at_b)
            if a <= root <= b:
                yield root, a, b
            elif b < root < NO_EDGE and place == len(points) - 2:
                yield root, b, math.inf
            elif 1 <= root < a and place == 0:
                yield root, 0, a


def _next_sizes(seen: Mapping[int, Margins | None], start: int) -> list[int]:
    """Each root, and the middle of a wide bracket too, towards which a curved margin would only creep."""
    sizes, shared = set[int](), _shared(every := _series(seen))
    for series in (series for key, series in every.items() if key not in shared or series[0][1].kind is not Lookup):
        for root, low, high in _roots(series):
            if root < FARTHEST_EDGE and (root > start or series[0][1].kind is not Extent):
                middle = [(low + high) / 2] if 16 < high - low < math.inf and root != round(root) else []
                sizes |= {size for size in map(round, (root, root + 1, *middle)) if low < size < high}
    return sorted(sizes)


def _found(seen: Mapping[int, Margins | None]) -> Edges:
    edges, shared = Edges(), _shared(every := _series(seen))
    for key, series in every.items():
        margin, roots = series[0][1], {round(root) for root, *_ in _roots(series) if root > 1}
        far = {root for root in roots if root >= FARTHEST_EDGE}
        edges.goes_further |= bool(far) and key not in shared and (margin.switch or margin.kind is Extent)
        if roots := roots - far:
            edges.moved.add(key)
        if margin.switch:
            edges.switches |= roots
            edges.switching.update([key] if roots else ())
        if key in shared:
            edges.shared |= roots if margin.table is None or len(margin.table) > 1 else set()
            edges.windows |= roots if margin.kind in (Threshold, Equality) else set()
            continue
        edges.is_guessed |= _is_guessed(series)
        (edges.owed if margin.table is None else edges.tables).update(roots)
        moves = len({each.value for _, each in series}) > 1
        edges.has_new_arithmetic |= moves and margin.kind not in (Extent, Lookup)
    edges.shared -= edges.owed
    return edges


def _is_guessed(series: Sequence[tuple[int, Margin]]) -> bool:
    """Whether a root lies beyond the sizes that were seen, on a margin that flattens out, and so lies further still."""
    if not (roots := [root for root, _, high in _roots(series) if high == math.inf and root < FARTHEST_EDGE]):
        return False
    if len(series) < 3:  # nothing shows its curve, but a straight one mostly ends at a whole size
        return series[0][1].kind is not Extent and abs(roots[0] - round(roots[0])) > 1e-3
    (a, at_a), (b, at_b), (c, at_c) = (
        (size, margin.value) for size, margin in (series[0], series[len(series) // 2], series[-1])
    )
    return abs(at_c - at_b) / (c - b) < FLATTENING * abs(at_b - at_a) / (b - a)


def _shared(every: Mapping[Key, Sequence[tuple[int, Margin]]]) -> set[Key]:
    """Those that are no switch, and whose margins some decision of the other model has too, on the same table."""
    spellings: dict[tuple[int, object], list[Margin]] = {}
    for key, series in every.items():
        spellings.setdefault((key.side, _course(series)), []).append(series[0][1])
    return {
        key
        for key, series in every.items()
        if not series[0][1].switch
        and any(_are_alike(series[0][1], other) for other in spellings.get((1 - key.side, _course(series)), ()))
    }


def _course(series: Sequence[tuple[int, Margin]]) -> object:
    return tuple((size, abs(margin.value)) for size, margin in series)


def _are_alike(a: Margin, b: Margin) -> bool:
    """The start of a Slice and its end may turn at one size, and do other things beyond it."""
    if a.part[0] == b.part[0] == "Slice" and (a.part[1] - b.part[1]) % 2:
        return False
    return a.table is b.table or (a.table is not None and b.table is not None and np.array_equal(a.table, b.table))


class _Listening(Watched):
    """Only sizes matter here, so the layers of a model share the results of their large products."""

    def __init__(self, side: int, changed: Container[str], model: Model, feed: Feed, owner: Derivation) -> None:
        self.side, self.changed, self.margins = side, changed, Margins()
        self._products, self._heard = dict[object, Any](), 0
        self.hops, self._stride = dict[str, float](), 1.0  # the product of the strides on the way to each tensor
        self.changed_tensors = set[str]()
        super().__init__(model, feed, owner.definitions, owner.meter)

    def note(self, place: Place, decision: Decision) -> None:
        if isinstance(decision, Stride):
            self._stride = decision.step
            return
        self._heard += 1
        if (tensor := first_result(self.path[0])) in self.changed:
            for end, margin in enumerate(_margins(decision)):
                part = self.path[-1].op_type, place.turn
                self.margins[Key(self.side, tensor, place, end)] = margin._replace(part=part)

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        self._stride = 1.0
        results = self._shared_call(op, operands, *context, **named)
        if self.hops or self._stride != 1:
            fields = self.model.decoded(op.node, Decoded)
            hop = max((self.hops.get(name, 1) for name in fields.reads), default=1)
            if first_result(op.node) in self.changed:
                self.changed_tensors.update(fields.reads, fields.outputs)
            self.hops.update(dict.fromkeys(fields.outputs, hop * self._stride))
        return results

    def _shared_call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        if not any(isinstance(x, Weights) for x in operands[1:]):
            return super().call(op, operands, *context, **named)
        key = signature(op.node), *((x.shape, x.dtype) for x in operands if isinstance(x, Tensor))
        if key in self._products:
            results, self._stride = self._products[key]
            return results
        heard, results = self._heard, super().call(op, operands, *context, **named)
        if heard == self._heard:
            self._products[key] = results, self._stride
        return results


def _margins(decision: Decision) -> list[Margin]:
    match decision:
        case Extent(margin, table, switches):
            return [Margin(float(margin), Extent, switches, table)]
        case Lookup(index, keys, table) if table is not None and index.value.size:
            # A single index reads each row at another size.
            rows = range(len(keys)) if index.value.size == 1 and len(keys) <= FEW_ROWS else [len(keys) - 1]
            return [
                Margin(float(index.value.max()) - row, Lookup, table=table[row : row + 1] if rows[1:] else table)
                for row in rows
            ]
        case Cap(done, most) if done < most < NO_CAP:
            return [Margin(done - most, Extent)]
        case Overflow(x, at) if x.value.size:
            return [Margin(float(x.value.max()) - at, Extent)]
        case Wrap(exact) if exact.size:
            return [Margin(float(decision.margin.max()), Extent)]
        case Staircase(x, offset) if x.value.size:
            # Its first steps. Rounding goes to the even side, so it shares no edge with any other step.
            levels, scale = ((0.5, 1.5, 2.5), 2) if offset else ((1, 2), 1)
            return [Margin(scale * (float(np.abs(x.value).max()) - level), Staircase) for level in levels]
        case Threshold(a, b) | Equality(a, b):
            gaps = np.subtract(a.value, b.value if isinstance(b, Tensor) else b, dtype=np.float64)
            is_switch = gaps.size == 1 and decision.answer is not None
            ends = [] if not gaps.size else [gaps.min()] if gaps.size == 1 else [gaps.min(), gaps.max()]
            return [Margin(float(end), type(decision), is_switch) for end in ends]
    return []
