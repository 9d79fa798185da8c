"""Runs both whole models on many sizes and counts. The CPU provider is quick, and only suspects go to float64.

Some sizes are *owed*: a fixed few, and those at a window that only one model has. If one of them takes too much work,
the verdict is "not verified". The others are tried in rising order, as far as their estimated work allows.
"""

from bisect import insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from types import MappingProxyType

import numpy as np

from ...model import traverse
from ...model.index import MEASURING
from ...model.model import Feed, Model
from ...reference.evaluator import Evaluation, EvaluationError
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge, Definitions
from ...reference.ops.control import TooLong
from ...runtimes.runtime import Job, Runtime
from ..cut.traces import Traces
from ..plan import dimensions as sweep
from ..plan.costs import WORK_OF_A_PORT, Costs
from ..plan.dimensions import Dimension, Sweep
from ..prepare.inputs.constants import folded
from ..prepare.inputs.dictionary import THRESHOLDS, WINDOWS, numbers_of
from ..prepare.interface import misdeclared
from .compare.tolerance import loss, relative_gap

Runner = Callable[
    [int, Feed], Feed | None
]  # the outputs of the original (0) or the result (1), unless it rejects the feed
SUSPECT, NOISIER = 1e-4, 8  # a gap beyond this share of an output, and this many times that on the first feed
CLEARLY = 0.25  # of an output's size; no rounding explains that on ordinary values
MOST_SUSPECTS = 6
OWED_SIZES, OWED_LENGTHS = (0, 1, 2, 3), (9, 17)
OWED_COUNTS = 4  # of each input
FEW = 8  # up to this size, the other dimensions are tried at 2 as well as at 1
MOST_WEIGHTS = 1 << 29  # of both models; more are not held in memory together
MOST_WORK = 3e9  # at one size that is owed, unless the first feed takes nearly as much
LONG = 256  # beyond this size it is worth finding out whether the work grows only linearly
MOST_SHARED = 4  # windows that both models have, and that are tried out of turn
DENSE_SIZES = frozenset(range(600))
LARGEST_WINDOW = 1 << 24  # larger numbers stand for "to the end"


@dataclass
class Screening:
    """`sizes` are those at which both models ran, for each open dimension. `gap` is theirs on the first feed."""

    gap: float = 0.0
    suspects: list[Feed] = field(default_factory=list)
    sizes: dict[str, list[int]] = field(default_factory=dict)
    unmet: list[str] = field(default_factory=list)


def _by_reference(models: Sequence[Model], definitions: Definitions, side: int, feed: Feed) -> Feed | None:
    with suppress(EvaluationError, CannotJudge, TooLong):
        run = Evaluation(models[side], feed, ValuesOnly(), definitions)
        return None if run.unknown else {name: tensor.value for name, tensor in run.outputs.items()}
    return None


@contextmanager
def _runner(models: Sequence[Model], first: Feed, cpu: Runtime | None, by_reference: Runner) -> Iterator[Runner]:
    """The CPU provider if it runs both, or else the reference."""
    if cpu and sum(model.weight_count for model in models) <= MOST_WEIGHTS:
        with cpu.holding([Job(model, []) for model in models]) as run:
            if not (run(0, first).failure or run(1, first).failure):
                yield lambda side, feed: next(iter(run(side, feed).outputs), None)
                return
    yield by_reference


def moves_thresholds(changed: Sequence[Model]) -> bool:
    """Whether the result has a window that the original lacks, or other thresholds."""
    old, new = ({*numbers_of([model], THRESHOLDS)} - {0, 1} for model in changed)
    return old != new or not _windows(changed[1]) <= _windows(changed[0])


def screen(
    models: Sequence[Model],
    changed: Sequence[Model],
    inputs: Sweep,
    cpu: Runtime | None,
    traces: Traces,
    work: float,
    thorough: bool,
) -> Screening:
    """`changed` are the parts of both models whose constants say which sizes matter.

    Each dimension gets `work` for sizes that are not owed. Unless it is `thorough`, the fixed lengths are among those.
    """
    numbers = [int(abs(x)) for x in numbers_of(changed) if x == int(x) and 1 < abs(x) < LARGEST_WINDOW]
    old, new = (_windows(model) for model in changed)
    old &= new | _windows(changed[0], traces.shapes[0])
    by_reference = partial(_by_reference, models, traces.definitions)
    with _runner(models, inputs.first, cpu, by_reference) as run:
        search = _Search(models, run, by_reference, Costs(models, traces, run is not by_reference), work, thorough)
        for dimension in inputs.dimensions:
            if dimension.is_apart and not search.takes(inputs.resized(dimension, 3, 2), f"{dimension} = 3"):
                continue
            search.sweep(inputs, dimension, sizes := sweep.sizes([*numbers, *old, *new]), old ^ new, old & new)
            # A fault in arithmetic may show at any size. That is worth trying only where runs are quick.
            if old ^ new and len(search.result.sizes[str(dimension)]) >= len(sweep.SMALL_SIZES):
                search.sweep(inputs, dimension, sorted(DENSE_SIZES - set(sizes)), set(), set())
        for name in inputs.counting:
            search.count(inputs.counts(name, numbers), work / len(inputs.counting))
    # The sizes are reported. One that only a constant of the model suggested would give that constant away.
    public = {*sweep.sizes([*old, *new]), *DENSE_SIZES}
    search.result.sizes = {name: [n for n in ran if n in public] for name, ran in search.result.sizes.items()}
    return search.result


def _windows(model: Model, shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})) -> set[int]:
    """The integers that meet a size: in its arithmetic, as the ends of a Slice, or as the rows of a sliced table.

    An end that lies within a tensor of these `shapes` is left out, since it has been seen to cut.
    """
    constants, sizes, numbers = folded(model), set[str](), list[int]()
    rows = {name: tensor.dims[0] for name, tensor in traverse.named_tensors(model.proto) if tensor.dims}
    for node in traverse.all_nodes(model.proto):
        operands = {name for name in node.input if name and name not in constants}
        if node.op_type in MEASURING or (operands and operands <= sizes):
            sizes.update(node.output)
        cuts = node.op_type in ("Slice", "Trilu")
        if (node.input[0] not in sizes) if cuts else (node.op_type in WINDOWS and operands & sizes):
            integers = (constants[n] for n in node.input if n in constants and constants[n].dtype.kind in "iu")
            axes = constants.get(node.input[3], ()) if node.op_type == "Slice" and node.input[3:] else ()
            length = min((shapes[node.input[0]][axis] for axis in axes if node.input[0] in shapes), default=0)
            numbers += [x for array in integers for x in array.ravel().tolist() if abs(x) > length]
        numbers += [a.i for a in node.attribute if "window" in a.name]
        if node.op_type == "Slice" and node.input[0] in rows and operands & sizes:
            numbers.append(rows[node.input[0]] - 1)
    return {abs(n) for n in numbers if 1 < abs(n) < LARGEST_WINDOW}


class _Search:
    def __init__(
        self, models: Sequence[Model], run: Runner, by_reference: Runner, costs: Costs, work: float, thorough: bool
    ) -> None:
        self.models, self.run, self.by_reference = models, run, by_reference
        self.costs, self.work, self.thorough = costs, work, thorough
        self.result, self.limit, self.largest, self.is_misdeclared = Screening(), np.inf, 0.0, False
        self.most_work = max(MOST_WORK, 4 * costs.of(costs.first))
        self.gives_nothing = False  # the original has given only empty outputs for inputs that were not empty
        self.unforeseen = 0.0  # the work of asking the reference, so far
        self.elements = 0  # of the original's outputs, so far
        self.result.gap = self.compare(costs.first, "the first input") or 0
        self.limit = max(SUSPECT, NOISIER * self.result.gap)

    def compare(self, feed: Feed, what: str) -> float | None:
        """The gap between the two. None if the original rejects the feed, or gives nothing."""
        old = self.run(0, feed)
        if not old or not all(isinstance(y, np.ndarray) for y in old.values()):
            return None
        if not any(y.size for y in old.values()):
            self.gives_nothing |= all(x.size for x in feed.values())
            return None
        new = self.run(1, feed)
        self.elements += sum(y.size for y in old.values())
        # The CPU is not the standard. Where it gets the original wrong, the result is held against the truth.
        if new and _any_differ(old, new):
            self.unforeseen += self.costs.by_reference
            if (truth := self.by_reference(0, feed)) and _any_differ(truth, old):
                old = truth
        pairs = [(y, new[name]) for name, y in old.items() if name in new] if new else []
        gap = max((relative_gap(*pair) for pair in pairs), default=np.inf)
        if gap > self.limit and (len(self.result.suspects) < MOST_SUSPECTS or gap > 2 * self.largest):
            self.result.suspects.append(feed)
            self.largest = max(self.largest, gap)
        shapes = {name: array.shape for name, array in (feed | old).items()}
        if not self.is_misdeclared and misdeclared(self.models[0], self.models[1], shapes):
            self.result.suspects.append(feed)
            self.is_misdeclared = True
        # Few kernels take an empty tensor, and float64 says whether the operator does.
        fails = not pairs and all(x.size for x in feed.values())
        if gap > CLEARLY and (fails or any(_clearly_differ(*pair) for pair in pairs)):
            how = "clearly differ" if pairs else "differ, as the result does not run"
            self.result.unmet.append(f"the two models {how} with {what}; fix a size with --dim if that cannot occur")
        return gap

    def takes(self, feed: Feed | None, what: str) -> bool:
        return feed is not None and self.compare(feed, what) is not None

    def count(self, feeds: Iterator[Feed], work: float) -> None:
        """A count may decide how large the outputs are, so those are counted too."""
        each, start = self.costs.of(self.costs.first), self.elements
        for done, feed in enumerate(feeds):
            if done >= OWED_COUNTS and done * each + WORK_OF_A_PORT * (self.elements - start) > work:
                break
            self.compare(feed, "another count")

    def sweep(self, inputs: Sweep, dimension: Dimension, sizes: list[int], windows: set[int], shared: set[int]) -> None:
        """Go up through the sizes. Beyond the first that is too much work, only those at a window are left.

        The `windows` of one model are owed. One that is `shared` may lead to a changed path, and is tried if it can be.
        """
        ran, tried = self.result.sizes.setdefault(str(dimension), []), 0
        near = {window + step for window in windows for step in (-1, 0, 1, 2) if dimension.is_length}
        fixed = (*OWED_SIZES, *(OWED_LENGTHS if dimension.is_length and self.thorough else ()))
        left = self.work if dimension.is_length else self.work / 4
        beyond = {window + 1 for window in sorted(shared)[-MOST_SHARED:] if dimension.is_length and self.thorough}
        is_linear = cache(lambda: self.costs.grows_linearly(inputs, dimension, ran))
        for size in sizes:
            # A model that has rejected everything for two doublings has an end.
            goes_on = bool(ran) and tried < 4 * max(*ran, sweep.SMALL_SIZES.stop) and not self.result.unmet
            is_owed = size in fixed or (size in near and goes_on)
            is_due = is_owed or (goes_on and size in sweep.POWERS and size < max(near, default=0))
            most = self.most_work if is_due else self.work if size in beyond else left
            if most <= 0:
                continue
            accepted = False
            for others in (1, 2, 0):
                feed = inputs.resized(dimension, size, others)
                work = self.costs.of(feed) if feed else np.inf
                if feed and work <= most and not (size > LONG and is_linear()):
                    work = self.costs.of(feed, size)
                if not feed or work > most:
                    if others == 1 and is_owed:
                        self._out_of_reach(dimension, size, size in near)
                    left = 0 if others == 1 else left
                    break
                start, gap, tried = self.unforeseen, self.compare(feed, f"{dimension} = {size}"), size
                left -= (self.costs.fixed if gap is None else work) + self.unforeseen - start  # a rejection is quick
                accepted |= gap is not None
                if accepted and (others == 2 or size > FEW):
                    break
            if accepted:
                insort(ran, size)
        if near and not ran and self.gives_nothing:
            self.result.unmet.append(
                f"a constant bears on sizes near {min(near)}, but the outputs were empty at every size of {dimension}; "
                "give --inputs for which they are not"
            )

    def _out_of_reach(self, dimension: Dimension, size: int, is_at_window: bool) -> None:
        if ran := self.result.sizes[str(dimension)]:
            why = f"a constant bears on sizes near {size}" if is_at_window else f"a size of {size} is too much work"
            self.result.unmet.append(f"{why}, and {dimension} was tried only up to {ran[-1]}; fix it with --dim")
        else:
            self.result.unmet.append(f"every size of {dimension} is too much work; fix it with --dim")


def _any_differ(a: Feed, b: Feed) -> bool:
    return any(_clearly_differ(y, b[name]) for name, y in a.items() if name in b)


def _clearly_differ(a: np.ndarray, b: np.ndarray) -> bool:
    """A few integers may differ for a tie, and a few floats may all be rounding."""
    return a.shape != b.shape or (
        a.size >= 16 and np.abs(a).max() > 1e-3 and loss(a, b) > CLEARLY if a.dtype.kind in "fiu" else False
    )
