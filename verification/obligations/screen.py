"""Runs both whole models on many sizes and counts. The CPU provider is quick, and only suspects go to float64."""

import time
from bisect import insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType

import numpy as np

from ..compare.interface import misdeclared
from ..compare.tolerance import loss, relative_gap
from ..inputs import sweep
from ..inputs.dictionary import THRESHOLDS, WINDOWS, numbers_of
from ..inputs.sweep import Dimension, Sweep
from ..model import traverse
from ..model.index import MEASURING
from ..model.model import Feed, Model
from ..reference.evaluator import Evaluation, EvaluationError
from ..reference.modes import ValuesOnly
from ..reference.operation import CannotJudge, Definitions
from ..reference.ops.control import TooLong
from ..regions.traces import Traces
from ..runtimes.runtime import Job, Runtime

Runner = Callable[
    [int, Feed], Feed | None
]  # the outputs of the original (0) or the result (1), unless it rejects the feed
SUSPECT, NOISIER = 1e-4, 8  # a gap beyond this share of an output, and this many times that on the first feed
CLEARLY = 0.25  # of an output's size; no rounding explains that on ordinary values
MOST_SUSPECTS = 6
FEWEST = 3  # up to this size, each is tried however slow the model is
FEW = 8  # up to this size, the other dimensions are tried at 2 as well as at 1
MOST_WEIGHTS = 1 << 29  # of both models; more are not held in memory together
SECONDS_FOR_A_WINDOW = 20.0  # for one run at a size that a constant asks for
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
    seconds: float,
) -> Screening:
    """`changed` are the parts of both models whose constants say which sizes matter. Other sizes get `seconds`."""
    numbers = [int(abs(x)) for x in numbers_of(changed) if x == int(x) and 1 < abs(x) < LARGEST_WINDOW]
    old, new = (_windows(model) for model in changed)
    old &= new | _windows(changed[0], traces.shapes[0])
    by_reference = partial(_by_reference, models, traces.definitions)
    with _runner(models, inputs.first, cpu, by_reference) as run:
        search = _Search(models, run, by_reference, inputs.first, seconds)
        for dimension in inputs.dimensions:
            search.sweep(inputs, dimension, sizes := sweep.sizes([*numbers, *old, *new]), old ^ new)
            # A fault in arithmetic may show at any size. That is worth trying only where runs are quick.
            if old ^ new and len(search.result.sizes[str(dimension)]) >= len(sweep.SMALL_SIZES):
                search.sweep(inputs, dimension, sorted(DENSE_SIZES - set(sizes)), set())
        deadline = time.monotonic() + seconds
        for feed in inputs.counts(numbers):
            if time.monotonic() < deadline:
                search.compare(feed, "another count")
    # The sizes are reported. One that only a constant of the model suggested would give that constant away.
    public = {*sweep.sizes([*old, *new]), *DENSE_SIZES}
    search.result.sizes = {name: [n for n in ran if n in public] for name, ran in search.result.sizes.items()}
    return search.result


def _windows(model: Model, shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})) -> set[int]:
    """The integers that meet a size: in its arithmetic, as the ends of a Slice, or as the rows of a sliced table.

    An end that lies within a tensor of these `shapes` is left out, since it has been seen to cut.
    """
    constants, sizes, numbers = model.small_constants, set[str](), list[int]()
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
    def __init__(self, models: Sequence[Model], run: Runner, by_reference: Runner, first: Feed, seconds: float) -> None:
        self.by_reference = by_reference
        self.models, self.is_misdeclared = models, False
        self.run, self.seconds, self.result, self.limit, self.largest = run, seconds, Screening(), np.inf, 0.0
        self.result.gap = self.compare(first, "the first input") or 0
        self.limit = max(SUSPECT, NOISIER * self.result.gap)

    def compare(self, feed: Feed, what: str) -> float | None:
        """The gap between the two. None if the original rejects the feed, or gives nothing."""
        old = self.run(0, feed)
        if not old or not all(isinstance(y, np.ndarray) for y in old.values()) or not any(y.size for y in old.values()):
            return None
        new = self.run(1, feed)
        # The CPU is not the standard. Where it gets the original wrong, the result is held against the truth.
        if new and _any_differ(old, new) and (truth := self.by_reference(0, feed)) and _any_differ(truth, old):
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

    def sweep(self, inputs: Sweep, dimension: Dimension, sizes: list[int], windows: set[int]) -> None:
        """Go up through the sizes while time lasts. Those at a window are tried whatever they cost, within a limit."""
        owed = {size for window in windows for size in (window - 1, window, window + 1, window + 2)}
        deadline = time.monotonic() + (self.seconds if dimension.is_length else self.seconds / 4)
        ran, (seconds, timed, tried) = self.result.sizes.setdefault(str(dimension), []), (0.0, 1, 0)
        for size in sizes:
            # A model that has rejected everything for two doublings has an end.
            goes_on = bool(ran) and tried < 4 * max(*ran, sweep.SMALL_SIZES.stop) and not self.result.unmet
            leads_to_window = size in owed or (size in sweep.POWERS and size < max(owed, default=0))
            is_owed = leads_to_window and dimension.is_length and goes_on
            expected = seconds * max(size / timed, 1) ** 2  # as attention grows, or an image
            if expected > (SECONDS_FOR_A_WINDOW if is_owed or size <= FEWEST else deadline - time.monotonic()):
                if is_owed and size in owed:
                    self._out_of_reach(dimension, size)
                continue
            start = time.monotonic()
            accepted = self._at(inputs, dimension, size)
            tried = size
            if accepted or not ran:  # a rejection is quick, and says nothing of what the next size costs
                seconds, timed = time.monotonic() - start, max(size, sweep.SMALL_SIZES.stop)
            if accepted:
                insort(ran, size)
            elif accepted is None and is_owed and size in owed:
                self._out_of_reach(dimension, size)

    def _at(self, inputs: Sweep, dimension: Dimension, size: int) -> bool | None:
        """Whether the original takes this size beside some others. None if the input would be too large."""
        accepted = False
        for others in (1, 2, 0):
            if (feed := inputs.resized(dimension, size, others)) is None:
                return accepted or (None if others == 1 else False)
            accepted |= self.compare(feed, f"{dimension} = {size}") is not None
            if accepted and (others == 2 or size > FEW):
                break
        return accepted

    def _out_of_reach(self, dimension: Dimension, size: int) -> None:
        longest = self.result.sizes[str(dimension)][-1]
        self.result.unmet.append(
            f"a constant bears on sizes near {size}, and {dimension} was tried only up to {longest}; fix it with --dim"
        )


def _any_differ(a: Feed, b: Feed) -> bool:
    return any(_clearly_differ(y, b[name]) for name, y in a.items() if name in b)


def _clearly_differ(a: np.ndarray, b: np.ndarray) -> bool:
    """A few integers may differ for a tie, and a few floats may all be rounding."""
    return a.shape != b.shape or (
        a.size >= 16 and np.abs(a).max() > 1e-3 and loss(a, b) > CLEARLY if a.dtype.kind in "fiu" else False
    )
