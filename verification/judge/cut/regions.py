"""What lies between cuts, as small pairs of models."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import NodeProto

from ...base.dtypes import is_float
from ...model.extract import Link, Port, cut_out
from ...model.index import Index
from ...model.model import FEW_NUMBERS, Feed, Model, Shapes
from ...model.traverse import label, tensors
from ...reference.modes import PARTIAL
from ...reference.ops import arithmetic
from ...reference.ops.movement import MOVES
from ..finding import Finding
from ..pair import Pair, Terms
from ..prepare.inputs.constants import folded
from ..prepare.inputs.roles import MOVING, NORMS, TABLES, Role, Use, uses_of
from ..run.compare.device import ADAPTERS
from .cut_points import Cut, CutPoints

MOST_ADDED = 64  # nodes, so that both sides start from the same tensors
MOST_LISTED, MOST_KINDS = 12, 6
GUARDING, POSITIVE = ("Add", "Clip", "Max"), ("Exp", "Sigmoid", "Softmax", "Softplus")
CASTS = "Cast", "CastLike"
KEEPING_SIGNS = MOVING | {"Pow", "ReduceMean", "ReduceSum", "Sqrt"}
KEEPING_COUNTS = {*MOVES, *arithmetic.DEFINITIONS, *CASTS, "Trilu"}  # of distinct values, or about


@dataclass(frozen=True)
class Side:
    """The nodes of one model, the cut at each tensor where they begin, and the cuts whose values they read."""

    index: Index
    places: list[int]
    sources: dict[str, Cut]
    read: set[int]
    is_edge: Callable[[str], bool]

    @cached_property
    def nodes(self) -> list[NodeProto]:
        return [node for place in self.places if (node := self.index.nodes[place]).op_type != "Constant"]

    @cached_property
    def operators(self) -> Counter[str]:
        return Counter(node.op_type for node in self.nodes)

    @cached_property
    def own(self) -> list[NodeProto]:
        """The nodes that compute, but for one that ends an earlier region and is here only for a further result."""
        computing = (node for node in self.nodes if self.index.is_computing(node))
        return [node for node in computing if not any(map(self.is_edge, node.output))]

    def listed(self, other: "Side") -> list[NodeProto]:
        """Its nodes, for a report. Of too many, those are kept that compute and that the other side lacks."""
        gained = self.operators - other.operators

        def rank(node: NodeProto) -> tuple[bool, bool, bool]:
            return not self.index.is_computing(node), node.op_type in ADAPTERS, node.op_type not in gained

        kept = {id(node) for node in sorted(self.nodes, key=rank)[:MOST_LISTED]}
        return [node for node in self.nodes if id(node) in kept]


class Regions:
    """A region ends in the cuts of one node of the result, and begins at earlier cuts, unless they are `opened`."""

    def __init__(self, cut_points: CutPoints, feeds: int, terms: Terms) -> None:
        """The first `feeds` of the traced inputs are run on devices too, and the others are probes."""
        self.cut_points, self.feeds, self.terms = cut_points, feeds, terms
        self.dropped: set[int] = set()  # the cuts that were found not to hold
        self.has_fault = False
        self.compared: dict[Hashable, int] = {}  # for each region, the number of traced feeds on which it agrees
        self.gaps: dict[tuple[object, ...], dict[str, float]] = {}  # of a whole model's outputs, by what was run
        ends: dict[object, list[Cut]] = defaultdict(list)
        self._turn = {cut: turn for turn, cut in reversed(list(enumerate(cut_points.cuts)))}
        self._after = {cut.after: cut for cut in reversed(cut_points.cuts) if cut.before in cut_points.old.data}
        self._before = {cut.number: cut for cut in reversed(cut_points.cuts) if cut.before in cut_points.old.data}
        for cut in cut_points.cuts:
            ends[cut_points.new.producers.get(cut.after, cut.after)].append(cut)
        self.ends = [tuple(cuts) for cuts in ends.values()]

    @cached_property
    def uses(self) -> dict[str, Use]:
        """What the original does with each of its inputs. A region sees too little to tell."""
        return uses_of(self.cut_points.old.model)

    @cached_property
    def undefined(self) -> set[str]:
        """The tensors that a function beyond its domain may fill with NaN. A norm's statistics are taken to be safe."""
        old, traces, found = self.cut_points.old, self.cut_points.traces, set[str]()
        sizes = {name: math.prod(shape) for name, shape in traces.shapes[0].items() if is_float(traces.dtypes[name])}
        spreading, inverses = set[str](), set[str]()  # what is no such statistic, and what a product divides by
        for node, reads in zip(old.nodes, old.reads, strict=True):
            is_root = node.op_type in PARTIAL or (node.op_type == "Pow" and not self._is_whole(node.input[1]))
            is_partial = is_root or (node.op_type in ("Div", "Reciprocal") and self._may_be_zero(node.input[-1]))
            is_partial |= node.op_type == "Mul" and not inverses.isdisjoint(reads)
            inverses.update(node.output if is_partial and node.op_type == "Reciprocal" else ())
            largest = math.inf if is_partial else max((sizes[x] for x in reads if x in found), default=0)
            if not spreading.isdisjoint(reads) or (is_root and self._may_be_negative(node.input[0])):
                largest = math.inf
                spreading.update(name for name in node.output if name in sizes)
            found.update(name for name in node.output if 0 < sizes.get(name, 0) <= largest)
        return found

    def _is_whole(self, name: str) -> bool:
        constants = folded(self.cut_points.old.model)
        return name in constants and bool((constants[name] % 1 == 0).all())

    def _may_be_negative(self, name: str) -> bool:
        """Unless it is a statistic of what is never negative, or has just been kept positive."""
        old = self.cut_points.old
        if name not in old.data or name not in old.producers:
            return name in old.data
        node = old.nodes[old.producers[name]]
        if node.op_type in MOVING:
            return self._may_be_negative(node.input[0])
        if node.op_type == "Add":
            return any(map(self._was_negative, node.input))
        if node.op_type.startswith("Reduce"):
            return node.op_type not in NORMS and (self._was_negative(node.input[0]) or self._was_negative(name))
        return node.op_type not in (*GUARDING, *POSITIVE)

    def _may_be_zero(self, name: str) -> bool:
        """Unless it is a constant, or a constant or an exponential has just kept it from that."""
        old = self.cut_points.old
        while name in old.data and name in old.producers:
            node = old.nodes[old.producers[name]]
            varying = [each for each in node.input if each in old.data]
            if node.op_type in POSITIVE:
                return False
            if node.op_type in GUARDING and len(varying) < len([*filter(None, node.input)]):
                if node.op_type == "Add":
                    return self._was_negative(varying[0])
                floor = (
                    node.input[1] if node.op_type == "Clip" else next(filter(lambda x: x not in old.data, node.input))
                )
                return not floor or not np.all(folded(old.model).get(floor, 1) > np.zeros(()))
            if node.op_type not in KEEPING_SIGNS:
                return True
            name = node.input[0]
        return name in old.data

    def _was_negative(self, name: str) -> bool:
        traces = self.cut_points.traces
        return any((samples[name] < 0).any() for samples in traces.samples if name in samples)

    def is_derived_mask(self, name: str) -> bool:
        """Whether the original makes it from integers, without a table, and it took just two values."""
        old = self.cut_points.old
        if not self.cut_points.traces.is_mask(name) or self.depends_on_floats(name):
            return False
        sources, traces = old.sources([name]) & old.data, self.cut_points.traces
        # Unless it follows from masks, a part of it that never moved may yet give it a third value.
        if any(self.uses[each].role != Role.MASK for each in sources & self.uses.keys()) and any(
            traces.has(0, each) and traces.values_of(each).size == 1 for each in sources
        ):
            return False
        nodes = [node for place in old.cone([name], lambda _: False)[0] if old.is_computing(node := old.nodes[place])]
        looks_up = any(node.op_type in TABLES and node.input[0] not in old.data for node in nodes)
        return not (looks_up or self._is_count(name))

    def _is_count(self, name: str) -> bool:
        """Whether it adds up several answers, which may hold together however seldom they were seen to."""
        old = self.cut_points.old
        while name in old.producers and self.cut_points.traces.dtypes[name].kind != "b":
            node = old.nodes[old.producers[name]]
            if len(varying := [each for each in node.input if each in old.data]) != 1:
                return node.op_type in ("Add", "Sub", "Sum")
            if node.op_type not in KEEPING_COUNTS:
                return True
            name = varying[0]
        return False

    def depends_on_floats(self, name: str) -> bool:
        """Whether the tensor is computed from a float input of the model."""
        old, types = self.cut_points.old, self.cut_points.traces.dtypes
        return any(is_float(types[each]) for each in old.sources([name]) & old.model.required.keys())

    def changed(self) -> list[tuple[Cut, ...]]:
        return [cuts for cuts in self.ends if not all(cut.unchanged for cut in cuts)]

    def untraced(self) -> set[int]:
        """The cuts that hold no tensor, such as sequences. No region can begin at them."""
        traces, feeds = self.cut_points.traces, range(self.feeds)
        return {number for number, cut in self._before.items() if not all(traces.has(n, cut.before) for n in feeds)}

    def readers(self, cuts: Sequence[Cut]) -> list[tuple[Cut, ...]]:
        return list(dict.fromkeys(reader for cut in cuts for reader in self._readers.get(cut.number, ())))

    @cached_property
    def _readers(self) -> dict[int, list[tuple[Cut, ...]]]:
        readers = defaultdict(list)
        for cuts in self.ends:
            for number in set().union(*(side.read for side in self._sides(cuts, set()))):
                readers[number].append(cuts)
        return readers

    def region(self, cuts: tuple[Cut, ...], opened: Set[int] = frozenset()) -> "Region":
        """The region that ends in `cuts`, and reaches back through those `opened`.

        A cut that only one side reads is opened too, if that soon leads to tensors that both read. So is a Cast
        that the region undoes, since only then does it show that its own Cast may be taken in.
        """
        cut_points, opened = self.cut_points, self.dropped | set(opened)
        sides = first = self._sides(cuts, opened)
        most = MOST_ADDED + sum(len(side.places) for side in first)
        while sum(len(side.places) for side in sides) <= most:
            lone = [self._before[number] for number in sides[0].read ^ sides[1].read]
            if not (inner := [cut for cut in lone if cut.before in cut_points.old.producers] or self._undone(sides[0])):
                return Region(self, cuts, *sides)
            opened.add(max(inner, key=self._turn.__getitem__).number)
            sides = self._sides(cuts, opened)
        return Region(self, cuts, *first)

    def _undone(self, side: Side) -> list[Cut]:
        """The cuts that it reads, and that were widened from a type to which it casts."""
        old, types = self.cut_points.old, self.cut_points.traces.dtypes
        targets = {types.get(node.output[0]) for node in side.nodes if node.op_type in CASTS}
        makers = ((cut, old.nodes[old.producers[name]]) for name, cut in side.sources.items() if name in old.producers)
        casts = ((cut, types.get(node.input[0])) for cut, node in makers if targets and node.op_type in CASTS)
        return [
            cut
            for cut, narrow in casts
            if narrow is not None
            and narrow in targets
            and narrow.itemsize == 2
            and is_float(narrow)
            and cut.number in side.read
        ]

    def from_the_inputs(self, cuts: tuple[Cut, ...]) -> "Region":
        old = self.cut_points.old
        return self.region(cuts, {cut.number for cut in self.cut_points.cuts if cut.before in old.producers})

    def _sides(self, cuts: Sequence[Cut], opened: Set[int]) -> tuple[Side, Side]:
        cut_points, turn, opened = self.cut_points, self._turn[cuts[0]], frozenset(opened)

        def side(index: Index, roots: list[str], cut_at: Callable[[str], Cut | None]) -> Side:
            def is_edge(name: str) -> bool:
                return bool((cut := cut_at(name)) and self._turn[cut] < turn and cut.number not in opened)

            places, edge = index.cone(roots, is_edge)
            edge |= {name: True for name in roots if name not in index.producers}
            sources = {name: cut for name in edge if name in index.data and (cut := cut_at(name))}
            return Side(index, places, sources, {cut.number for name, cut in sources.items() if edge[name]}, is_edge)

        return (
            side(
                cut_points.old,
                [cut.before for cut in cuts],
                lambda name: self._before.get(cut_points.numbers.get(name, -1)),
            ),
            side(cut_points.new, [cut.after for cut in cuts], self._after.get),
        )


@dataclass(frozen=True)
class Region:
    regions: Regions
    cuts: tuple[Cut, ...]
    before: Side
    after: Side

    @property
    def identity(self) -> Hashable:
        return self.cuts, tuple(self.before.places), tuple(self.after.places)

    @cached_property
    def has_weights(self) -> bool:
        """Without any, a twin is the very same pair of models."""
        return any(math.prod(tensor.dims) > FEW_NUMBERS for model in self.models for tensor in tensors(model.proto))

    @cached_property
    def kind(self) -> str:
        """A name for it, from the operators that the rewrite put there."""
        gained = self.after.operators - self.before.operators
        computing = [node.op_type for node in self.after.own]
        working = [name for name in computing if name not in ADAPTERS]
        names = [*dict.fromkeys([name for name in working if name in gained] or working or computing)]
        return " + ".join([*names[:3], "others"] if len(names) > 3 else names) or "a constant"

    @cached_property
    def change(self) -> str:
        """What the rewrite does here, in words."""
        old, new = self.before.operators, self.after.operators
        parts = [
            f"{word} {', '.join(name if n == 1 else f'{n} {name}' for name, n in counts.most_common(MOST_KINDS))}"
            + (" and others" if len(counts) > MOST_KINDS else "")
            for word, counts in (("removes", old - new), ("adds", new - old))
            if counts
        ]
        settings = [
            {
                (node.op_type, a.name, a.SerializeToString())
                for node in side.nodes
                for a in node.attribute
                if node.op_type in old & new
            }
            for side in (self.before, self.after)
        ]
        if names := sorted({f"{name} of {operator}" for operator, name, _ in settings[0] ^ settings[1]}):
            parts.append(f"changes {', '.join(names[:MOST_KINDS])}")
        return "; ".join(parts) or "changes constants or operands"

    @cached_property
    def inputs(self) -> list[str]:
        """The tensors where it begins, by their names in the original."""
        first = self.regions.cut_points.first
        return list(
            dict.fromkeys(first[cut.number] for side in (self.before, self.after) for cut in side.sources.values())
        )

    @cached_property
    def measured(self) -> set[str]:
        """The inputs of which both sides read only the shape."""
        read = {self.regions.cut_points.first[number] for number in self.before.read | self.after.read}
        return set(self.inputs) - read

    @cached_property
    def outputs(self) -> dict[str, Cut]:
        taken, outputs = set(self.inputs), {}
        for cut in self.cuts:
            name = cut.before
            while name in taken or name in outputs:
                name += "'"
            outputs[name] = cut
        return outputs

    def fixed_sizes(self, side: Side) -> Shapes:
        """Those of the side's tensors that no input can change. The others are 0."""
        old = self.before.index.fixed_sizes
        return side.index.fixed_sizes | {name: old.get(name, []) for name in self.inputs}

    def located(self, finding: Finding) -> Finding:
        """The finding, with this region's nodes. An output of a region is mostly no output of its model."""
        difference = finding.difference
        if difference and difference.tensor not in self.before.index.model.outputs:
            difference = replace(difference, is_output=False)
        old, new = self.before.listed(self.after), self.after.listed(self.before)
        operators = finding.operators or list(dict.fromkeys(node.op_type for node in (*new, *old)))
        nodes, replacement = [*map(label, old)], [*map(label, new)]
        finding = replace(finding, difference=difference, operators=operators, change=self.change)
        return replace(finding, nodes=nodes, replacement=replacement)

    @property
    def is_whole(self) -> bool:
        """Whether it leads from the model's inputs to outputs."""
        old = self.before.index
        return old.producers.keys().isdisjoint(self.inputs) and all(
            cut.after == cut.before in old.model.outputs for cut in self.cuts
        )

    @property
    def has_inputs(self) -> bool:
        traces = self.regions.cut_points.traces
        return all(traces.has(number, name) for number in range(self.regions.feeds) for name in self.inputs)

    @cached_property
    def models(self) -> tuple[Model, Model]:
        first, inputs = self.regions.cut_points.first, {name: self._port(name, name) for name in self.inputs}
        results = [(self._port(name, cut.before), cut) for name, cut in self.outputs.items()]
        old = {name: Link(inputs[first[cut.number]]) for name, cut in self.before.sources.items()}
        new = {name: Link(inputs[first[cut.number]], cut.dtype, cut.order) for name, cut in self.after.sources.items()}
        return (
            cut_out(
                self.before.index, self.before.places, inputs.values(), old, [(c.before, Link(p)) for p, c in results]
            ),
            cut_out(
                self.after.index,
                self.after.places,
                inputs.values(),
                new,
                [(c.after, Link(p, c.dtype, c.order)) for p, c in results],
            ),
        )

    def _port(self, name: str, tensor: str) -> Port:
        traces = self.regions.cut_points.traces
        shapes = [shapes[tensor] for shapes in traces.shapes[: self.regions.feeds] if tensor in shapes]
        if len(set(map(len, shapes))) != 1:
            return Port(name, traces.dtypes.get(tensor), None)
        sizes = (
            sizes[0] if len(set(sizes)) == 1 and name in self.inputs else None for sizes in zip(*shapes, strict=True)
        )
        return Port(name, traces.dtypes[tensor], tuple(sizes))

    def feed(self, number: int) -> Feed:
        traces = self.regions.cut_points.traces
        overridable = (name for model in self.models for name in model.overridable)
        overrides = {name: traces.feeds[number][name] for name in overridable if name in traces.feeds[number]}
        return overrides | {name: traces.value(number, name) for name in self.inputs if traces.has(number, name)}

    def every_feed(self) -> Iterator[Feed]:
        return map(self.feed, range(len(self.regions.cut_points.traces.feeds)))

    def pair(self) -> Pair:
        cut_points, feeds = self.regions.cut_points, self.regions.feeds
        probes: Iterator[Feed] = map(self.feed, range(feeds, len(cut_points.traces.feeds)))
        return Pair(*self.models, [*map(self.feed, range(feeds))], self.regions.terms, probes)
