"""Holds each kernel against float64, on the very inputs that it got on the device, so that no error adds up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from onnx import ModelProto

from ..judge.finding import Counterexample, Difference, Finding, Kind, Measure, Stage, differing, gist
from ..judge.pair import Pair, Terms
from ..judge.request import Progress
from ..judge.run.compare import device
from ..judge.run.compare.device_bound import compare_to_bound
from ..judge.run.compare.equivalence import compare
from ..judge.run.kernels.margin import with_margin
from ..model.model import Array, Feed, Model
from ..model.traverse import label
from ..reference.bounded_tensor import Tensor, precision
from ..reference.evaluator import Evaluation, EvaluationError, signature, why_unknown
from ..reference.modes import NoOverflow, ValuesOnly
from ..reference.operation import CannotJudge
from ..runtimes.runtime import Execution, Job, Placement, Runtime
from .bisect import Piece, Pieces, results
from .report import NodeResult
from .session import errors, first_failing

MOST_EXPOSED = 1 << 25  # elements in one session
MOST_KEPT = 1 << 21  # errors of kernels that are right


@dataclass
class _Miss:
    place: int
    difference: Difference
    ratio: float
    number: int  # of the input


class NodeAudit:
    """Many nodes share a session in which every tensor is an output. A failure costs only the node that causes it."""

    def __init__(
        self, runtime: Runtime, pieces: Pieces, meant: Callable[[Model], Model], at_many_sizes: bool = False
    ) -> None:
        """`meant` gives the model whose float64 results are the truth for a piece.

        A finding shows the input with the worst ratio. `at_many_sizes` it shows the first, which is the smallest, and
        must lie beyond the margin.
        """
        self.runtime, self.pieces, self.meant, self.at_many_sizes = runtime, pieces, meant, at_many_sizes
        self.left_to_cpu: set[int] = set()  # these run there, as a provider would take them once they are cut out
        self.wrong_on: dict[int, set[int]] = defaultdict(set)  # for each node, the numbers of the inputs
        self._telling: dict[int, set[int]] = defaultdict(set)  # likewise, where enough was not masked
        self.results = {place: NodeResult(label(node := pieces.node(place)), node.op_type) for place in pieces.places}
        self.elements = 0
        self.failures: dict[bytes, tuple[int, Execution]] = {}  # the first for each operator with its attributes
        self._misses: dict[int, _Miss] = {}
        self._lost: dict[int, _Miss] = {}  # the nodes that gave a number in place of a NaN or an infinity
        self._session_of: dict[int, Sequence[int]] = {}  # the nodes that each one ran with
        self._errors: dict[tuple[int, str], Any] = {}  # what a kernel added to a tensor, on each input
        self._numbers: dict[tuple[int, str], Array] = {}  # the results of those that lost a NaN or an infinity

    @property
    def kept_all_errors(self) -> bool:
        return self.elements <= MOST_KEPT

    def follow(self, placement: Iterable[Placement]) -> None:
        """A session leaves a node to the CPU if it reads what a Loop left there, which a repair makes use of."""
        on_cpu, index = {each.node for each in placement if each.node and not each.on_device}, self.pieces.index
        looped = {name for node in index.nodes if node.op_type == "Loop" for name in node.output if name}
        nodes = ((place, self.pieces.node(place)) for place in self.pieces.places)
        self.left_to_cpu = {place for place, node in nodes if node.name in on_cpu and looped.intersection(node.input)}

    def run(self, progress: Progress) -> None:
        for done, places in self._batches():
            progress("Running the kernels", done, len(self.results))
            self._run(places)
        # Such a provider may compute a tensor twice, so that a node read other numbers than those that were exposed.
        for place in list(self._misses) if self.runtime.always_compiles else ():
            del self._misses[place]
            self.results[place].ratio = None
            self._run([place])

    def findings(self) -> Iterator[Finding]:
        """One for each operator whose numbers are off."""
        by_operator: dict[str, list[_Miss]] = defaultdict(list)
        for miss in self._misses.values():
            by_operator[self.pieces.node(miss.place).op_type].append(miss)
        for operator, misses in by_operator.items():
            worst = max(misses, key=lambda miss: miss.ratio)
            company = self._company(worst.place)
            example = self._example(worst.place, worst.number, company)
            finding = replace(
                differing(replace(worst.difference, is_output=False), Kind.KERNEL),
                stage=Stage.KERNEL,
                operators=[operator],
                nodes=[self.results[miss.place].node for miss in misses],
                ratio=worst.ratio,
                effect=self.moves(miss.place for miss in misses),
                counterexample=example,
                sites=tuple(results(self.pieces.index, [miss.place]) for miss in (worst, *misses)),
            )
            if company:
                others = self.results[company[0]].node + (f" and {len(company) - 1} more nodes" if company[1:] else "")
                finding = replace(finding, statement=f"It is right alone, and wrong in one session with {others}.")
            known = self._known(example)
            yield replace(finding, cause=known.cause, known_in=known.known_in) if known else finding

    def losing_nans(self) -> Iterator[Finding]:
        """One for each operator that gives a number for a NaN or an infinity, if an output then changes."""
        by_operator: dict[str, list[int]] = defaultdict(list)
        for place in self._lost:
            by_operator[self.pieces.node(place).op_type].append(place)
        for operator, places in by_operator.items():
            if np.inf in (effect := self.moves(places)).values():
                first = self._lost[places[0]]
                yield Finding(
                    Kind.KERNEL,
                    "a lost NaN or infinity",
                    "It hides a NaN or an infinity. If no input can lead to one, say so with --range.",
                    replace(first.difference, is_output=False),
                    effect,
                    self._example(first.place, first.number),
                    operators=[operator],
                    nodes=[self.results[place].node for place in places],
                    stage=Stage.KERNEL,
                    sites=tuple(results(self.pieces.index, [place]) for place in places),
                )

    def failing(self) -> Iterator[Finding]:
        """One for each operator, with its attributes, that does not load or run."""
        for place, run in self.failures.values():
            node, statement = self.pieces.node(place), f"It {run.failure}: {run.reason}"
            finding = Finding(Kind.KERNEL, gist(run.reason), statement, stage=Stage.KERNEL, failure=run.failure)
            alike = (other for other in self.results if signature(self.pieces.node(other)) == signature(node))
            sites = tuple(results(self.pieces.index, [each]) for each in (place, *alike))
            finding = replace(finding, operators=[node.op_type], nodes=[label(node)], sites=sites)
            piece = self.pieces.cut([place], exposed=True)
            number = first_failing(self.runtime, piece.model, piece.feeds, run)
            yield replace(finding, counterexample=self._example(place, number))

    def _company(self, place: int) -> list[int]:
        """Few other nodes beside which this one is wrong, if it is right alone. It may get another's shader."""

        def shows(others: list[int]) -> bool:
            trial = NodeAudit(self.runtime, self.pieces, self.meant, self.at_many_sizes)
            trial._run(sorted([place, *others]))
            return place in trial._misses

        others = [other for other in self._session_of[place] if other != place]
        if not others or shows([]):
            return []
        while others[1:] and (half := next(filter(shows, (others[::2], others[1::2])), None)):
            others = half
        return others

    def _example(self, place: int, number: int, company: Sequence[int] = ()) -> Counterexample:
        piece = self.pieces.cut(sorted([place, *company]), exposed=True)
        return Counterexample(piece.model, None, piece.feeds[: number + 1], self.pieces.traces.feeds[number])

    def _batches(self) -> Iterator[tuple[int, list[int]]]:
        pieces, batch, elements = self.pieces, list[int](), 0
        for done, place in enumerate(pieces.places):
            size = sum(
                math.prod(pieces.traces.shapes[n][name]) for n in pieces.numbers for name in pieces.results(place)
            )
            if batch and elements + size > MOST_EXPOSED:
                yield done - len(batch), batch
                batch, elements = [], 0
            batch.append(place)
            elements += size
        yield len(pieces.places) - len(batch), batch

    def _run(self, places: Sequence[int]) -> None:
        """Run and measure these nodes. A failure costs a new process, so those just like one that failed are spared."""
        pieces = self.pieces
        for place in places:
            if failure := self.failures.get(signature(pieces.node(place))):
                self.results[place].reason = f"it is like {self.results[failure[0]].node}, which {failure[1].failure}"
        if not (places := [place for place in places if not self.results[place].reason]):
            return
        left = [place for place in places if place in self.left_to_cpu]
        if 0 < len(left) < len(places):
            self._run(left)
            self._run([place for place in places if place not in left])
            return
        piece, runtime = pieces.cut(places, exposed=True), (left and self.runtime.arbiter()) or self.runtime
        [run] = runtime.run([Job(piece.model, piece.feeds, runtime.modes[0])])
        if not run.failure:
            self._session_of |= dict.fromkeys(places, places)
            self._judge(places, piece, run.outputs)
        elif len(places) == 1:
            self.failures[signature(pieces.node(places[0]))] = places[0], run
            self.results[places[0]].reason = f"it {run.failure}"
        elif first := suspects(self.runtime, pieces, places, run)[:1]:
            self._run(first)
            self._run([place for place in places if place not in first])
        else:
            self._run(places[: len(places) // 2])
            self._run(places[len(places) // 2 :])

    def _judge(self, places: Sequence[int], piece: Piece, outputs: list[Feed]) -> None:
        producers, masked = self.pieces.index.producers, defaultdict[int, list[float]](list)
        meant = self.meant(piece.model)
        for number, (feed, found) in enumerate(zip(piece.feeds, outputs, strict=True)):
            mode = NoOverflow()

            def observe(name: str, truth: Tensor, number: int = number, found: Feed = found) -> Tensor:
                if name not in found:
                    return truth
                values = np.asarray(found.pop(name))
                masked[producers[name]].append(self._measure(producers[name], name, number, truth, values))
                if masked[producers[name]][-1] <= device.MAX_MASKED_SHARE:
                    self._telling[producers[name]].add(number)
                return NoOverflow().given(values) if values.shape == truth.shape else truth

            with suppress(EvaluationError, CannotJudge):  # a faulty kernel may have given an index that is none
                evaluation = Evaluation(meant, feed, mode, self.pieces.traces.definitions, observe)
                for node in evaluation.unknown:
                    # One in a subgraph, or among the constants, has no entry. What it feeds then has no truth.
                    maker = producers.get(node.output[0])
                    affected = [maker] if maker in self.results else places
                    for place in affected:
                        self.results[place].reason = why_unknown(node)
        for place in places:
            result, shares = self.results[place], masked[place]
            result.masked = min(shares, default=0)
            if len(shares) < len(outputs) or result.masked > device.MAX_MASKED_SHARE:
                result.reason = result.reason or ("nearly all is masked" if shares else "it could not be evaluated")
            if result.reason:
                result.ratio = None
                self._misses.pop(place, None)

    def _measure(self, place: int, name: str, number: int, truth: Tensor, values: Array) -> float:
        """Measure one result of a node, and return its masked share."""
        truth = representable(truth)
        found, result = compare_to_bound([({name: truth}, None)], [{name: values}]), self.results[place]
        self.elements += values.size
        if found.difference and not (self.at_many_sizes and self._is_within_margin(place, number, truth, values)):
            self.wrong_on[place].add(number)
            if place not in self._misses or (self._misses[place].ratio < found.ratio and not self.at_many_sizes):
                self._misses[place] = _Miss(place, found.difference, found.ratio, number)
        if truth.unit and values.shape == truth.shape:
            if found.difference or (self.kept_all_errors and not self.at_many_sizes):
                with np.errstate(all="ignore"):
                    self._errors[number, name] = np.float32(np.where(np.isfinite(truth.value), values - truth.value, 0))
            if not found.difference and (lost := np.isfinite(values) & ~np.isfinite(truth.value)).any():
                at = tuple(map(int, np.unravel_index(lost.argmax(), lost.shape)))
                difference = Difference(name, Measure.ELEMENT, index=at, expected=float(truth.value[at]))
                self._lost.setdefault(place, _Miss(place, difference, np.inf, number))
                self._numbers[number, name] = values
        result.ratio = max(result.ratio or 0, found.ratio)
        return (
            float((np.isinf(truth.error) & (values != truth.value)).mean())
            if values.shape == truth.shape and values.size
            else 0.0
        )

    def _is_within_margin(self, place: int, number: int, truth: Tensor, values: Array) -> bool:
        shapes = self.pieces.traces.shapes[number]
        wider = with_margin(truth, (shapes.get(name, ()) for name in self.pieces.node(place).input))
        return not compare_to_bound([({"": wider}, None)], [{"": values}]).difference

    def _known(self, example: Counterexample) -> Finding | None:
        """The runtime's documented fault that explains this node's result, if one does."""
        if not any(known.operator in example.before.operators for known in self.runtime.known_faults):
            return None
        pair = Pair(example.before, example.before, list(example.feeds), Terms(self.pieces.traces.definitions))
        [found] = device.measure(self.runtime, [(pair, replace(compare(pair), by_itself=True))])
        return found.finding if found.finding and found.finding.known else None

    def measured_on(self, place: int) -> set[int]:
        """The numbers of the inputs on which the node was held against float64."""
        return set() if self.results[place].reason else self._telling[place]

    def largest_error(self, place: int) -> float:
        kept = (error for (_, name), error in self._errors.items() if name in self.pieces.results(place))
        return max((float(np.abs(error).max(initial=0)) for error in kept), default=0)

    def moves(self, places: Iterable[int]) -> dict[str, float]:
        """How far each output moves with these kernels' errors alone, added in float64."""
        traces, names = self.pieces.traces, {name for place in places for name in self.pieces.results(place)}

        def add(number: int, name: str, tensor: Tensor) -> Tensor:
            if name not in names:
                return tensor
            if (number, name) in self._numbers:
                return tensor.like(np.where(np.isfinite(tensor.value), tensor.value, self._numbers[number, name]))
            error = self._errors.get((number, name))
            return tensor if error is None else tensor.like(tensor.value + error)

        numbers = sorted({number for number, name in (*self._errors, *self._numbers) if name in names})
        numbers = [number for number in numbers if traces.outputs(number)]
        with suppress(EvaluationError, CannotJudge):
            model, definitions = traces.index.model, traces.definitions
            runs = (
                Evaluation(model, traces.feeds[n], ValuesOnly(), definitions, partial(add, n)).outputs for n in numbers
            )
            found = [{name: tensor.value for name, tensor in outputs.items()} for outputs in runs]
            return errors([*map(traces.outputs, numbers)], found) if numbers else {}
        return {}


def representable(truth: Tensor) -> Tensor:
    """With the elements masked that its type cannot hold."""
    if not truth.unit or truth.largest <= (largest := precision(truth.dtype).largest):
        return truth
    return truth.like(truth.value, np.where(np.abs(truth.value) > largest, np.inf, truth.variances))


def suspects(runtime: Runtime, pieces: Pieces, places: Sequence[int], failure: Execution) -> list[int]:
    """The node that the error names, and the first that the runtime is likely to reject."""
    named = [place for place in places if (name := pieces.node(place).name) and f"Name:'{name}'" in failure.reason]
    likely = (place for place in places if runtime.rejects(Model(ModelProto(graph={"node": [pieces.node(place)]}))))
    return [*named, *islice(likely, 0 if named else 1)]
