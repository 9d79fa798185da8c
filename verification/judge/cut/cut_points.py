"""Finds the cut points: the tensors of the result that correspond to tensors of the original.

The result is walked node by node. Each tensor has a value number, and equal numbers mean the same function of the
inputs. A tensor whose number the original has too is an *unchanged* cut, and is not computed. Any other is computed
on the first feeds, and becomes a cut if its values match one of the original's, or, where nothing can compute it, its
name. It then takes that tensor's number and values, so that a change does not spread to the nodes behind it.

Two things hold throughout. Each of the original's tensors is taken by at most one cut that is found by value, and every
output is a cut. Nothing here needs to be right: a cut is only a guess at where to divide the work, and the regions on
both sides of it are judged on all inputs. So none of the thresholds below can pass a fault.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

import numpy as np
from onnx import NodeProto

from ...base.dtypes import is_float
from ...model.index import Index, Numbering
from ...model.model import Array
from ...model.traverse import subgraphs
from ...reference.bounded_tensor import MASKING, Tensor, in_pieces, precision
from ...reference.evaluator import EvaluationError, Evaluator, Scope
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ..run.compare.gaps import alike
from .traces import SAMPLED_FEEDS, Traces, sampled

CLOSE, NEAR = 1e-4, 0.25  # distances: what rounded constants can do, and what a fault or a loss may leave
RIVALS = 4  # candidates that are compared in full, after their samples
NEIGHBOURS = 64  # candidates whose samples are compared
CHANNELS_LAST = 0, 2, 3, 1


@dataclass(frozen=True)
class Cut:
    """The result's tensor `after` stands for `before`, perhaps in another `dtype` and with its axes in `order`.

    `number` is what they share from here on. A cut that is `unchanged` needs no judging.
    """

    after: str
    before: str
    number: int
    unchanged: bool
    dtype: np.dtype[Any] | None = None
    order: tuple[int, ...] = ()
    distance: float = 0.0


class _Candidates:
    """The original's tensors of one shape. Holding each tensor of the result against all would take quadratic time."""

    def __init__(self, names: list[str], old: Index, traces: Traces, feeds: range) -> None:
        self.names, self.places = names, [old.producers.get(name, -1) for name in names]
        self.samples = {name: np.array([traces.samples[feed][name] for feed in feeds]) for name in names}

    @cached_property
    def by_digest(self) -> list[tuple[float, str]]:
        return sorted((_digest(samples), name) for name, samples in self.samples.items())

    def likely(self, name: str, samples: Array, latest: int) -> list[str]:
        """The namesake, those with the nearest digests, and those that are computed next after the node `latest`."""
        if len(self.names) <= 2 * NEIGHBOURS:
            return self.names
        middle, following = bisect(self.by_digest, (_digest(samples), "")), bisect(self.places, latest)
        near = (other for _, other in self.by_digest[max(middle - NEIGHBOURS // 2, 0) : middle + NEIGHBOURS // 2])
        namesake = [name] if name in self.samples else []
        return list(dict.fromkeys([*namesake, *self.names[following : following + NEIGHBOURS], *near]))


def _digest(samples: Array) -> float:
    """One number that is close for close tensors, whatever huge numbers they hold."""
    return float(np.arcsinh(np.nan_to_num(samples)).sum())


def _origins(index: Index, inputs: Set[str]) -> defaultdict[str, int]:
    """For each tensor, a bit for each input that it follows from."""
    bits = defaultdict(int, {name: 1 << place for place, name in enumerate(sorted(inputs))})
    for node, reads in zip(index.nodes, index.reads, strict=True):
        bits.update(dict.fromkeys(node.output, reduce(or_, (bits[name] for name in reads), 0)))
    return bits


class CutPoints:
    """`cuts` are in the result's order. `numbers` are the original's, and `first` names a tensor for each of them."""

    def __init__(self, old: Index, new: Index, traces: Traces, feeds: int, lossy: bool) -> None:
        self.old, self.new, self.traces, self.lossy = old, new, traces, lossy
        self.feeds, known = range(min(feeds, SAMPLED_FEEDS)), dict[Hashable, int]()
        numbering, self._numbering = Numbering(old, known), Numbering(new, known)
        for node in old.nodes:
            numbering.number(node)
        self.numbers, self.new_numbers = numbering.numbers, self._numbering.numbers
        computed = [name for name in (*old.model.required, *old.producers) if name in old.data]
        self.first = {self.numbers[name]: name for name in reversed(computed)}
        by_shape: dict[Hashable, list[str]] = defaultdict(list)
        quotients = set() if lossy else traces.quotients.before_steps
        for name in computed:
            if self._is_traced(name) and self.first[self.numbers[name]] == name and name not in quotients:
                by_shape[self._shapes(name)].append(name)
        self._by_shape = {shapes: _Candidates(names, old, traces, self.feeds) for shapes, names in by_shape.items()}
        self._origins = [_origins(index, old.model.inputs) for index in (old, new)]
        self._branching = {name for node in old.nodes if any(subgraphs(node)) for name in node.output}
        # At a cut −0 equals 0, which a division tells apart.
        self._divisors = {node.input[-1] for node in new.nodes if node.op_type in ("Div", "Reciprocal") and node.input}
        self.cuts = self._walk(new.data if lossy else set())
        if not lossy and (lost := self._lost()):
            self.cuts = self._walk(lost)

    def changed_outputs(self) -> list[str]:
        """The outputs that are, or are computed from, a cut that has changed."""
        changed = {cut.after for cut in self.cuts if not cut.unchanged}
        for node, reads in zip(self.new.nodes, self.new.reads, strict=True):
            if not changed.isdisjoint(reads):
                changed.update(node.output)
        return [name for name in self.new.model.outputs if name in changed]

    def _is_traced(self, name: str) -> bool:
        return name in self.numbers and all(self.traces.has(feed, name) for feed in self.feeds)

    def _shapes(self, name: str) -> tuple[tuple[int, ...], ...]:
        return tuple(self.traces.shapes[feed][name] for feed in self.feeds)

    def _lost(self) -> set[str]:
        """The tensors of large regions that end in a poor match. Looser cuts there narrow a fault down."""
        lost, ends = set[str](), {cut.after for cut in self.cuts}
        for cut in self.cuts:
            if cut.distance > _close(cut.dtype) / 16:
                nodes = [self.new.nodes[place] for place in self.new.cone([cut.after], ends.__contains__)[0]]
                lost.update(name for node in nodes for name in node.output if name in self.new.data)
                lost.discard(cut.after)
        return lost

    def _walk(self, loose: Set[str]) -> list[Cut]:
        model, numbers = self.new.model, self._numbering.numbers
        evaluator = Evaluator(model, ValuesOnly(), self.traces.definitions)
        scopes = [evaluator.scope(self.traces.feeds[feed]) for feed in self.feeds]
        cuts = [Cut(name, name, self.numbers[name], True) for name in model.required if name in self.old.data]
        taken, outputs = {cut.number for cut in cuts}, set(model.outputs) & set(self.old.model.outputs)
        read = {name for names in self.new.reads for name in names}
        reached = dict.fromkeys(model.required, -1)  # the place of the original's last node that a tensor builds on
        for (node, finished), reads in zip(model.schedule, self.new.reads, strict=True):
            self._numbering.number(node)
            # A result that nothing reads would match another tensor only by chance.
            names = [name for name in node.output if (name in self.new.data and name in read) or name in outputs]
            found = {name: self._unchanged(name, numbers[name], outputs) for name in names}
            if not (names and all(found.values())):
                _compute(evaluator, node, reads, scopes)
            latest = max((reached.get(name, -1) for name in reads), default=-1) if self.new.is_computing(node) else -1
            for name in names:
                tensors = [evaluator.read(name, scope) for scope in scopes if not found[name] and name in scope]
                # A copy of a cut would match another tensor only by chance, and take it from its true counterpart.
                is_copy = node.op_type == "Identity" and numbers[reads[0]] in taken and name not in outputs
                cut = found[name] or (
                    None if is_copy else self._match(name, tensors, name in outputs, name in loose, taken, latest)
                )
                reached[name] = self.old.producers.get(cut.before, -1) if cut else latest
                if cut:
                    cuts.append(cut)
                    taken.add(cut.number)
                    # The same node on another type or layout is another node.
                    if not cut.order and (cut.dtype is None or cut.dtype == self.traces.dtypes.get(cut.before)):
                        numbers[name] = cut.number
                    self._go_on_from(cut, scopes)
            for scope in scopes:
                for name in finished:
                    scope.pop(name, None)
        for name in (name for name in model.outputs if name in outputs and name not in self.new.producers):
            cuts.append(Cut(name, name, self.numbers[name], numbers.get(name) == self.numbers[name]))
        return cuts

    def _unchanged(self, name: str, number: int, outputs: set[str]) -> Cut | None:
        if name in outputs:
            return Cut(name, name, number, True) if number == self.numbers[name] else None
        return Cut(name, self.first[number], number, True) if number in self.first else None

    def _go_on_from(self, cut: Cut, scopes: list[Scope]) -> None:
        def load(feed: int) -> Tensor:
            value = self.traces.value(feed, cut.before)
            dtype = self.traces.dtypes[cut.before] if cut.dtype is None else cut.dtype
            return ValuesOnly().given(value.transpose(cut.order) if cut.order else value, dtype)

        for feed, scope in enumerate(scopes):
            if self.traces.has(feed, cut.before):
                scope[cut.after] = partial(load, feed)

    def _match(
        self, name: str, tensors: list[Any], output: bool, loose: bool, taken: set[int], latest: int
    ) -> Cut | None:
        def cut(other: str, distance: float, order: tuple[int, ...] = ()) -> Cut:
            return Cut(name, other, self.numbers[other], False, tensors[0].dtype if known else None, order, distance)

        known = len(tensors) == len(self.feeds) and all(isinstance(tensor, Tensor) for tensor in tensors)
        values = [tensor.value for tensor in tensors] if known else []
        twin = known and self._is_traced(name) and self._shapes(name) == tuple(value.shape for value in values)
        if output:
            return cut(name, self._distance(name, values) if twin else 1)
        free = name in self.old.data and name in self.numbers and self.numbers[name] not in taken
        if not known:
            return cut(name, 0) if free and not tensors and self._is_traced(name) else None
        if tensors[0].dtype.kind == "O" or all(not v.size or alike(v, v.flat[0]).all() for v in values):
            return None
        if name in self._divisors and tensors[0].unit and not self.lossy:
            return None
        # The original computes it twice, and the result still does. Another tensor would be equal only by chance.
        earlier = self.first.get(self.numbers[name], name) if twin and self.numbers[name] in taken else name
        if earlier != name and self._distance(name, values) <= _close(tensors[0].dtype):
            return None
        loose = loose and max(tensor.largest for tensor in tensors) < MASKING  # converters replace such numbers
        for distance, other, order in self._nearest(name, tensors[0].dtype, values, loose, taken, latest):
            # An inlined branch ends in the namesake of its If. What comes before may equal that by chance.
            if other != name and other in self.new.producers and other in self._branching:
                continue
            if distance <= _close(tensors[0].dtype):
                return cut(other, distance, order)
            if (
                loose
                and distance < NEAR
                and self.old.producers[other] > latest
                and (other == name or other not in self.new.producers)
            ):
                return cut(other, distance, order)
        if (
            loose
            and free
            and twin
            and self._is_kin(name, tensors[0].dtype, loose)
            and self.old.producers[name] > latest
        ):
            return cut(name, 1)
        return None

    def _is_kin(self, name: str, dtype: np.dtype[Any], loose: bool) -> bool:
        other = self.traces.dtypes[name]
        return other == dtype or (loose and is_float(other) and is_float(dtype))

    def _nearest(
        self, name: str, dtype: np.dtype[Any], values: list[Array], loose: bool, taken: set[int], latest: int
    ) -> Iterator[tuple[float, str, tuple[int, ...]]]:
        """For each layout the nearest tensor, unless that is a cut already. Of equals, the namesake, then the first."""
        orders = ((), CHANNELS_LAST) if values[0].ndim == 4 else ((),)
        for order in orders:
            arranged = [value.transpose(np.argsort(order)) if order else value for value in values]
            shaped, own = (
                self._by_shape.get(tuple(value.shape for value in arranged)),
                np.array([*map(sampled, arranged)]),
            )
            likely = shaped.likely(name, own, latest) if shaped else []
            # What follows from other inputs is equal only by chance, as two masks may be.
            likely = [other for other in likely if self._origins[0][other] & self._origins[1][name]]
            if not (shaped and (others := [other for other in likely if self._is_kin(other, dtype, loose)])):
                continue
            rough = _distances(np.array([shaped.samples[other] for other in others]), own).mean((1, 2))
            limit = min(4 * rough.min() + 1e-12, 2 * NEAR if loose else 16 * _close(dtype))
            ranked = sorted(np.flatnonzero(rough <= limit), key=lambda i: (others[i] != name, rough[i]))
            rivals = {others[i]: self._distance(others[i], arranged) for i in ranked[:RIVALS]}
            best = min(rivals.values(), default=1)
            equals = [o for o, d in rivals.items() if d <= best * 1.001 + 1e-15 and self.numbers[o] not in taken]
            if equals:
                yield best, min(equals, key=lambda other: (other != name, self.old.producers[other])), order

    def _distance(self, other: str, values: list[Array]) -> float:
        pairs = ((self.traces.value(feed, other), value) for feed, value in enumerate(values))
        return max(
            sum(float(_distances(*both).sum()) for _, both in in_pieces(a, b)) / max(a.size, 1) for a, b in pairs
        )


def _compute(evaluator: Evaluator, node: NodeProto, reads: list[str], scopes: list[Scope]) -> None:
    """Run the node in each scope. What cannot be computed stays absent, and its region says why."""
    for scope in scopes:
        with suppress(EvaluationError, CannotJudge, TooLong):
            if all(name in scope for name in reads):
                evaluator.step(node, scope)
        if evaluator.unknown:
            evaluator.unknown.clear()
            for name in node.output:
                scope.pop(name, None)


def _close(dtype: np.dtype[Any] | None) -> float:
    return max(CLOSE, 8 * precision(dtype).eps) if dtype is not None and is_float(dtype) else CLOSE


def _distances(a: Array, b: Array) -> Array:
    """Each element's distance, from 0 to 1 whatever its size, so that a mask's huge numbers do not hide the rest."""
    if "O" in (a.dtype.kind, b.dtype.kind):
        return np.asarray(a != b, np.float64)
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    with np.errstate(all="ignore"):
        distances = np.abs(a - b) / (np.abs(a) + np.abs(b) + 1e-12)
    return np.where(np.isnan(distances), ~alike(a, b), distances) if np.isnan(distances).any() else distances
