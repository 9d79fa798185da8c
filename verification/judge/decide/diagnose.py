"""Finds the cause of a fault by trying. An edit of the region names the cause only if the difference is then gone."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

import numpy as np
from onnx import NodeProto

from ...model import traverse
from ...model.index import Index, Numbering
from ...model.model import Array, Feed, Model
from ...reference.bounded_tensor import Tensor, precision
from ...reference.evaluator import Evaluation, EvaluationError, why_unknown
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge, Operation
from ...reference.ops.control import TooLong
from ...reference.registry import OPERATORS
from ...reference.weights import Weights
from ..cut.regions import MOST_LISTED
from ..cut.work import EXACT_COMPARISON, Meter, Metered
from ..finding import Diagnosis, Finding
from ..pair import Pair, Terms
from ..prepare.validity import invalid
from ..run.compare.equivalence import compare
from .edits import Change, Edit, Edits, Number
from .mishaps import mishaps, scalings

MOST_WORK = 4e8  # on the edits of one region
SECANT_STEPS, DIGITS = 8, 8
FACTORS = 1, 2, 1 / 2, 4, 1 / 4, 16, 1 / 16


def diagnosed(finding: Finding, terms: Terms, others: Callable[[], Iterable[Feed]] = tuple) -> Finding:
    """The finding with its cause, if one is found. That also narrows a large region, or a subgraph, to one node.

    A cause must remove the difference on the region's `others` inputs too.
    """
    if not (example := finding.counterexample) or not example.after:
        return finding
    trial = _Trial(Pair(example.before, example.after, list(example.feeds), terms), others)
    if finding.difference and finding.difference.in_own_types:
        return replace(finding, diagnosis=trial.overflow())
    edits = Edits(example.before, example.after)
    numbers, factors = (
        chain.from_iterable(map(trial.solved, takewhile(lambda _: not trial.is_spent, each)))
        for each in (edits.numbers(), edits.factors())
    )
    of_the_original = mishaps(example.before, example.after), scalings(example.before)
    for side, each in (
        (1, edits.discrete()),
        (0, of_the_original[0]),
        (1, numbers),
        (0, of_the_original[1]),
        (1, factors),
    ):
        edit = next(
            (edit for edit in takewhile(lambda _: not trial.is_spent, each) if trial.undoes(edit.change, side)), None
        )
        if edit:
            model = (example.before, example.after)[side]
            nodes = list(traverse.all_nodes(model.proto))
            finding = replace(finding, diagnosis=_diagnosis(edit, nodes[edit.place]))
            if side and (len(nodes) > len(model.proto.graph.node) or len(finding.replacement) == MOST_LISTED):
                return _narrowed(finding, nodes[edit.place], example.before)
            break
    return finding


def why_invalid(pair: Pair) -> Diagnosis | None:
    """For a region that the checker rejects."""
    for edit in Edits(pair.before, pair.after).retyped():
        edit.change(proto := copy.deepcopy(pair.after.proto))
        changed = replace(pair, after=pair.after.derived(proto), probes=())
        if not invalid(changed) and not ((found := compare(changed)).finding or found.unjudged):
            return _diagnosis(edit, list(traverse.all_nodes(pair.after.proto))[edit.place])
    return None


def why_missing(old: Index, after: Model) -> Diagnosis | None:
    """For a tensor that nothing computes, as the result has kept only another that is the same."""
    numbering, there = Numbering(old, {}), traverse.defined(after.proto.graph)
    for node in old.nodes:
        numbering.number(node)
    for name in (name for name in traverse.undefined(after.proto.graph) if name in old.producers):
        if twin := next(
            (n for n, number in numbering.numbers.items() if number == numbering.numbers[name] and n in there), ""
        ):
            words = f"{name!r} was merged with {twin!r}, which is the same, and nothing computes it any more"
            return Diagnosis(words, traverse.label(old.nodes[old.producers[name]]), ("merged", ""))
    return None


def _diagnosis(edit: Edit, node: NodeProto) -> Diagnosis:
    """A region marks the names that it needs for its own ports."""
    named = NodeProto(op_type=node.op_type, name=node.name, output=[name.rstrip("'") for name in node.output])
    return Diagnosis(edit.words, traverse.label(named), (node.op_type, edit.kind or edit.words))


def _narrowed(finding: Finding, node: NodeProto, before: Model) -> Finding:
    """To this node, and the original's nodes that have a name in common with it."""
    names = {*node.input, *node.output} - {""}
    twins = [
        traverse.label(old) for old in traverse.all_nodes(before.proto) if names.intersection([*old.input, *old.output])
    ]
    return replace(
        finding,
        operators=[node.op_type],
        replacement=[traverse.label(node)],
        nodes=twins[:MOST_LISTED] or finding.nodes,
    )


def _evaluation(model: Model, pair: Pair, meter: Meter) -> Evaluation | None:
    with suppress(EvaluationError, CannotJudge, TooLong, MemoryError):  # an edit may make nonsense
        return _Edited(model, pair.feeds[0], pair.terms.definitions, meter)
    return None


class _Edited(Metered):
    """An edit that leaves a node undefined explains nothing, so no time is spent on a stand-in for its weights."""

    def _stand_in(self, op: Operation, operands: list[Any]) -> list[Tensor]:
        if isinstance(next((x for x in operands if isinstance(x, Tensor) and x.unit), None), Weights):
            raise CannotJudge(why_unknown(op.node))
        return super()._stand_in(op, operands)


class _Trial:
    """`errors` are the region's, on the input that shows the fault."""

    def __init__(self, pair: Pair, others: Callable[[], Iterable[Feed]]) -> None:
        self.meter, self.others = Meter(), others
        runs = [_evaluation(model, pair, self.meter) for model in (pair.before, pair.after)]
        self.work_of_both = self.meter.work
        if not any(run and run.borrowed for run in runs):  # a kernel would be asked about each edit that makes nonsense
            pair = replace(pair, terms=replace(pair.terms, definitions=OPERATORS))
        self.pair = pair
        self.truth = self._values(pair.before)
        self.errors = self._errors(pair.after)

    @property
    def is_spent(self) -> bool:
        return self.meter.work > MOST_WORK

    def _values(self, model: Model) -> list[Array]:
        run = _evaluation(model, self.pair, self.meter)
        return [tensor.value for tensor in run.outputs.values()] if run else []

    def _errors(self, model: Model, original: Model | None = None) -> Array:
        found, truth = self._values(model), self._values(original) if original else self.truth
        if not found or [(x.shape, x.dtype == object) for x in found] != [(x.shape, x.dtype == object) for x in truth]:
            return np.array([np.inf])
        with np.errstate(all="ignore"):
            pairs = zip(truth, found, strict=True)
            gaps = (
                a != b if a.dtype.kind in "bO" else np.where(a == b, 0, b.real.astype(np.float64) - a) for a, b in pairs
            )
            return np.nan_to_num(np.concatenate([np.ravel(gap).real for gap in gaps], dtype=np.float64), posinf=np.inf)

    def _changed(self, change: Change, side: int = 1) -> Model:
        self.meter.work += self.work_of_both / 2  # for the copy
        model = self.pair.after if side else self.pair.before
        change(proto := copy.deepcopy(model.proto))
        return model.derived(proto)

    def undoes(self, change: Change, side: int) -> bool:
        """It must be far nearer than before, and not just within what rounding or a loss allows."""
        changed = self._changed(change, side)
        before, after = (self.pair.before, changed) if side else (changed, self.pair.after)
        with np.errstate(over="ignore"):
            gain = 2 if self.pair.terms.lossy else 16
            if not gain * np.linalg.norm(self._errors(after, None if side else before)) < np.linalg.norm(self.errors):
                return False
        self.meter.work += EXACT_COMPARISON * self.work_of_both
        result = compare(replace(self.pair, before=before, after=after, probes=chain(self._turned(), self.others())))
        return not (result.finding or result.unjudged)

    def _turned(self) -> Iterator[Feed]:
        """The witness with its sizes on other axes, since an edit may only move a fault to one of those."""
        feed = self.pair.feeds[0]
        for step in range(1, max((x.ndim for x in feed.values()), default=0)):
            yield {name: np.resize(x, np.roll(x.shape, step)) if x.ndim else x for name, x in feed.items()}

    def solved(self, number: Number) -> Iterator[Edit]:
        """The value that the secant method finds for it, with as few digits as will do.

        It starts from the best power of two times the present value. Beside a loss, that is as near as it gets.
        """
        if not np.isfinite(self.errors).all():
            return

        def edit(value: float) -> Edit:
            return Edit(_wrong(number, value), number.place, number.change(value))

        starts = [(number.value or 1e-2) * factor for factor in FACTORS]
        with np.errstate(all="ignore"):
            start = min(starts, key=lambda x: float(np.linalg.norm(self._errors(self._changed(number.change(x))))))
        if (self.pair.terms.lossy or number.value == 1) and start != starts[0]:
            yield edit(start)
        points = [start, 1.01 * start]
        worst, errors = int(np.abs(self.errors).argmax()), list[float]()
        for step in range(SECANT_STEPS):
            with np.errstate(all="ignore"):
                found = self._errors(self._changed(number.change(points[step])))
            if found.shape != self.errors.shape or not np.isfinite(found[worst]):
                return
            errors.append(float(found[worst]))
            if step and errors[-1] == errors[-2]:
                break
            if step:
                points.append(points[-1] - errors[-1] * (points[-1] - points[-2]) / (errors[-1] - errors[-2]))
        if min(map(abs, errors)) < abs(self.errors[worst]) / 2:
            best = points[int(np.argmin(np.abs(errors)))]
            yield from map(edit, dict.fromkeys(float(f"{best:.{digits}g}") for digits in range(1, DIGITS + 1)))

    def overflow(self) -> Diagnosis | None:
        """The first tensor that its type cannot hold. In float64, which has room for it, the two agreed."""
        found, makers = (
            list[Diagnosis](),
            {name: node for node in self.pair.after.proto.graph.node for name in node.output},
        )

        def observe(name: str, x: Tensor) -> Tensor:
            if not found and x.unit and x.largest > precision(x.dtype).largest:
                words = f"this overflows {x.dtype} at {x.largest:.2g}"
                found.append(Diagnosis(words, traverse.label(makers[name]), ("overflow", str(x.dtype))))
            return x

        with suppress(EvaluationError, CannotJudge, TooLong):
            Evaluation(self.pair.after, self.pair.feeds[0], ValuesOnly(), self.pair.terms.definitions, observe)
        return next(iter(found), None)


def _wrong(number: Number, right: float) -> str:
    if not number.is_data:
        now = "not set" if number.value is None else _short(number.value)
        return f"{number.name} is {now}, and {_short(right)} would be right"
    if number.value is None:
        return f"{number.name} is not set, and its default is wrong"
    if not (number.value and right):
        return f"{number.name} is too {'high' if number.value > right else 'low'}"
    factor = number.value / right
    if 0.5 < factor < 2:
        return f"{number.name} is {float(f'{abs(factor - 1) * 100:.2g}'):g}% too {'large' if factor > 1 else 'small'}"
    return f"{number.name} is {factor:.2g} times what would be right"


def _short(number: float) -> str:
    """As people write a float32: 1e-5, and not 9.9999997e-06."""
    return str(np.float32(number)).replace("e-0", "e-").removesuffix(".0")
