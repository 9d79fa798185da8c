"""Runs both whole models on many sizes and counts. The CPU provider is quick, and only suspects go to float64.

Some sizes are *owed*: a fixed few, and those at the edges that the plan derived. If one of them takes too much work,
its goal is incomplete. The others are tried in rising order, as far as their estimated work allows.
"""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import combinations, count, islice, product

import numpy as np

from ...model.model import Feed, Model
from ...reference.evaluator import Evaluation, EvaluationError, rejection
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge, Definitions, EmptyImage
from ...reference.ops.control import TooLong
from ...runtimes.runtime import Job, Runtime
from ..cut.twins import longest_new_axis
from ..cut.work import Cautious
from ..plan.costs import WORK_OF_A_PORT, Costs
from ..plan.dimensions import POWERS, SMALL_SIZES, Dimension, Sweep, sizes_around
from ..plan.goals import Plan
from ..plan.ledger import Aim, Done, Goal, Incomplete, Result
from ..plan.rows import reading_outliers
from ..plan.sizes import EVERY, FARTHEST_EDGE, Edges
from ..prepare.inputs.decoder import newly_grouped
from ..prepare.inputs.dictionary import THRESHOLDS, numbers_of
from ..prepare.inputs.roles import Role
from ..prepare.interface import misdeclared
from ..prepare.narrowing.assumptions import constrained
from ..request import Progress
from .compare.gaps import loss, relative_gap
from .swept_models import CUT, with_transposed_products

# The outputs of the original and then of the result, up to the first that rejects the feed.
Runner = Callable[[Feed], Iterator[Feed]]
SUSPECT, NOISIER = 1e-4, 8  # a gap beyond this share of an output, and this many times that on the first feed
CLEARLY = 0.25  # of an output's size; no rounding explains that on ordinary values
MOST_SUSPECTS = 6
OWED_SIZES, OWED_LENGTHS = (0, 1, 2, 3), (9, 17)
OWED_FRAMES, FRAMES, MOST_HOPS = (1, 2, 3, 4), range(1, 10), 3  # sizes behind strides
FAR_LENGTH = 2049  # it is tried out of turn, with work of its own
TOGETHER = 7, 33, 129, 513  # sizes that all dimensions have at once
MOST_EMPTY = 3  # dimensions, of which every mixture of 0 and 1 is tried
MOST_PAIRS = 32  # of sizes, for two dimensions
BEYOND_A_BYTE, MOST_FILLS = 300, 6
REMAINDERS = 8  # sizes in a row
OWED_COUNTS = 4  # of each input
SMALL = 8  # up to this size, the other dimensions are tried at 2 as well as at 1
MOST_WEIGHTS = 1 << 29  # of both models; more are not held in memory together
MOST_WORK = 3e9  # at one size that is owed, unless the first feed takes nearly as much
TABLE_WORK = 8e8  # at the size that reads all of a new table. Beyond that, the verdict states how far it got
LONG = 256  # beyond this size it is worth finding out whether the work grows only linearly
MOST_SHARED = 4  # edges that both models have, and that are tried out of turn
DENSE_SIZES = frozenset(range(600))


@dataclass
class Swept:
    """`sizes` are those at which both models ran, for each open dimension. `gap` is theirs on the first feed."""

    gap: float = 0.0
    suspects: list[Feed] = field(default_factory=list)
    refused: Feed | None = None  # the first valid one that the original takes, and the result does not
    sizes: dict[str, list[int]] = field(default_factory=dict)
    results: dict[Goal, Result] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)


def swept(models: Sequence[Model], plan: Plan, cpu: Runtime | None, work: float, progress: Progress) -> Swept:
    """Each dimension gets `work` for sizes that are not owed. In a quick plan, the fixed lengths are among those."""
    numbers = [int(abs(x)) for x in numbers_of(plan.parts) if x == int(x) and 1 < abs(x) < FARTHEST_EDGE]
    traces, public = plan.regions.cut_points.traces, {*sizes_around([]), *DENSE_SIZES}
    telling = (
        list(dict.fromkeys(numbers_of(plan.parts, THRESHOLDS)))[:MOST_FILLS]
        if plan.thorough and not plan.regions.terms.lossy
        else None
    )
    by_reference = partial(_by_reference, models, traces.definitions)
    steps, total = count(), sum(len(inputs.dimensions) + 1 for inputs, _ in plan.sweeps)
    progress("Sweeping sizes")
    with _runner(models, traces.feeds[0], cpu, by_reference) as run:
        search = _Sweeper(models, run, by_reference, Costs(models, traces, run is not by_reference), work, plan)
        search.begin()
        for turn, (inputs, edges) in enumerate(plan.sweeps):
            for dimension in inputs.dimensions:
                progress("Sweeping sizes", next(steps), total, dimension.in_words)
                own = edges.get(dimension, Edges())
                public.update(sizes_around([*own.sizes]), _behind_strides(own))
                search.along(inputs, dimension, numbers, own)
                search.on_other_values(inputs, dimension, telling, own)
                search.close(Goal(Aim.SIZES, str(dimension), turn))
            progress("Sweeping sizes", next(steps), total, "all dimensions together")
            for name in inputs.counting:
                search.count(inputs, name, numbers, edges, work / len(inputs.counting))
                search.close(Goal(Aim.COUNTS, name, turn))
            search.together(inputs, edges)
            search.coupled(inputs, numbers)
            if plan.thorough:
                search.beyond_the_guess(inputs, numbers, traces.definitions)
            for feed in inputs.corners() if plan.thorough else ():
                search.compare(feed, "")
            for feed in reading_outliers(inputs) if plan.thorough and not turn else ():
                search.compare(feed, "a row that stands out in its table")
            search.close(Goal(Aim.SIZES, "all dimensions", turn), varies=False)
            search.assume_full(inputs)
    # The sizes are reported. One that only a constant of the model suggested would give that constant away.
    search.result.sizes = {name: [n for n in ran if n in public] for name, ran in search.result.sizes.items()}
    return search.result


def _by_reference(models: Sequence[Model], definitions: Definitions, feed: Feed) -> Iterator[Feed]:
    with suppress(EvaluationError, CannotJudge, TooLong):
        for model in models:
            if (run := Evaluation(model, feed, ValuesOnly(), definitions)).unknown:
                return
            yield {name: tensor.value for name, tensor in run.outputs.items()}


@contextmanager
def _runner(models: Sequence[Model], first: Feed, cpu: Runtime | None, by_reference: Runner) -> Iterator[Runner]:
    """The CPU provider if it runs both, or else the reference."""
    quicker = tuple(map(with_transposed_products, models))
    fits = sum(model.weight_count for model in models) <= MOST_WEIGHTS
    for held in dict.fromkeys([quicker, tuple(models)]) if cpu and fits else ():
        assert cpu
        with cpu.holding([Job(model, [], in_place=model not in models) for model in held]) as run:
            if sum(len(each.outputs) for each in run(first)) == len(models):
                yield lambda feed: (outputs for each in run(feed) for outputs in each.outputs)
                return
    yield by_reference


class _Sweeper:
    def __init__(
        self, models: Sequence[Model], run: Runner, by_reference: Runner, costs: Costs, work: float, plan: Plan
    ) -> None:
        self.models, self.run, self.by_reference = models, run, by_reference
        self.costs, self.work, self.thorough, self.lossy = costs, work, plan.thorough, plan.regions.terms.lossy
        self.result, self.suspected = Swept(), defaultdict[bool, list[float]](list)  # gaps, by whether shapes fit
        self.may_be_misdeclared = models[0].proto.graph.output != models[1].proto.graph.output
        self.limits: dict[str, float] | None = None  # of each output's gap, once the first feed has shown its noise
        self.cut_limits = dict[str, float]()
        self.most_work = max(MOST_WORK, 6 * costs.of(costs.first))
        self.grouped = newly_grouped(*models) if plan.thorough else None
        self.has_integers = any(dtype.kind in "iu" for dtype in costs.traces.dtypes.values())
        self.cutting = [each for each in plan.changed if "Slice" in each.after.operators] if plan.thorough else []
        self.reasons: list[str] = []  # why the present goal is incomplete
        self.largest_tried = 0  # of the present dimension
        self.unforeseen = 0.0  # the work of asking the reference, so far
        self.elements = 0  # of the original's outputs, so far
        self.has_run = False
        self.refused_empty = list[Feed]()  # empty inputs that the original takes, and on which the result did not run
        self.confirmed, self.confirming = 0, work  # further suspects, and the work that is left for them

    def begin(self) -> None:
        self.result.gap = self.compare(self.costs.first, "the first input") or 0
        self.limits = self.limits or {}

    def close(self, goal: Goal, varies: bool = True) -> None:
        if varies and not self.has_run:
            self.reasons.append("neither the CPU nor the reference runs the whole original, so no other size was tried")
        self.result.results[goal] = Incomplete(self.reasons[0]) if self.reasons else Done()
        self.reasons = []

    def compare(self, feed: Feed, what: str) -> float | None:
        """The gap between the two. None if the original rejects the feed, or gives nothing.

        Unless the feed is described as `what`, a gap only makes it a suspect.
        """
        if self.grouped and self.grouped.continues_a_batch(feed):  # the verdict states that
            return None
        old = next(sides := self.run(feed), None)
        if not old or not all(isinstance(y, np.ndarray) for y in old.values()):
            return None
        self.has_run, new = True, next(sides, None) if self.thorough or any(y.size for y in old.values()) else old
        is_full = all(x.size for x in feed.values())
        if self.thorough and not (is_full or new) and self._is_undefined_when_empty(feed):
            return None
        cuts, old = ({name: y for name, y in old.items() if name.startswith(CUT) == is_cut} for is_cut in (True, False))
        if not any(y.size for y in old.values()):
            self._compare_empty(feed, old, new)
            return None
        self.elements += sum(y.size for y in old.values())
        self._compare_cuts(feed, cuts, new)
        # The CPU is not the standard. Where it gets the original wrong, the result is held against the truth.
        pairs, gaps = _paired(old, new)
        gap = max(gaps.values(), default=np.inf)
        if new and _may_clearly_differ(pairs, gap) and _any_differ(old, new):
            self.unforeseen += self.costs.by_reference
            if (truth := next(self.by_reference(feed), None)) and _any_differ(truth, old):
                pairs, gaps = _paired(old := truth, new)
                gap = max(gaps.values(), default=np.inf)
        if self.limits is None:
            self.limits = {name: NOISIER * each for name, each in gaps.items()}
        elif self._is_apart(gaps):
            self._suspect(feed, gap, bool(pairs) and all(a.shape == b.shape for a, b in pairs))
        if self.may_be_misdeclared and misdeclared(
            self.models[0], self.models[1], {n: x.shape for n, x in (feed | old).items()}
        ):
            self.result.suspects.append(feed)
            self.may_be_misdeclared = False
        # A loss has its own limit, by which the suspects are judged.
        differing = (a.shape != b.shape if self.lossy else _clearly_differ(a, b) for a, b in pairs)
        # Few kernels take an empty tensor, and some then leave their results unwritten. So float64 has the say there.
        if what and gap > CLEARLY and is_full and (any(differing) or (not pairs and self._is_valid(feed))):
            self.result.refused = self.result.refused or (None if pairs else feed)
            how = "clearly differ" if pairs else "differ, as the result does not run"
            self.reasons.append(f"the two models {how} with {what}; fix a size with --dim if that cannot occur")
        return gap

    def _suspect(self, feed: Feed, gap: float, fits: bool) -> None:
        """Only suspects of its own kind can crowd one out."""
        earlier = self.suspected[fits]
        if len(earlier) < MOST_SUSPECTS or gap > 2 * max(earlier) or self._is_confirmed(feed):
            earlier.append(gap)
            self.result.suspects.append(feed)

    def _is_undefined_when_empty(self, feed: Feed) -> bool:
        """Whether the standard gives the result no value there. The refusal is noted, unless it breaks a contract."""
        try:
            is_undefined = bool(Evaluation(self.models[1], feed, ValuesOnly(), self.costs.traces.definitions).unknown)
        except (CannotJudge, TooLong):
            is_undefined = False
        except EvaluationError as error:
            if not (is_undefined := isinstance(error.__cause__, EmptyImage)):
                return False
        self.refused_empty.append(feed)
        return is_undefined

    def assume_full(self, inputs: Sweep) -> None:
        """Float64 may find the result right on an empty input, and a kernel still has its limit."""
        refused, self.refused_empty, assumed = self.refused_empty, [], list[Dimension]()
        empty = ([each for each in inputs.dimensions if not inputs.size_in(feed, each)] for feed in refused)
        for dimensions in sorted(empty, key=len):
            assumed += dimensions if set(dimensions).isdisjoint(assumed) else []
        stated = (f"{each.in_words} is not 0" for each in assumed)
        self.result.assumptions += [each for each in stated if each not in self.result.assumptions]

    def _compare_cuts(self, feed: Feed, old: Feed, new: Feed | None) -> None:
        """A cut is a guess, so its gap only makes a suspect. To crowd out no other, it must then grow to make more."""
        gaps = {name: gap for name, gap in _paired(old, new)[1].items() if gap > self.cut_limits.get(name, SUSPECT)}
        if gaps and all(x.size for x in feed.values()):
            self.cut_limits |= {name: NOISIER * gap for name, gap in gaps.items()}
            self.result.suspects += [feed] if self.limits is not None else []

    def _is_apart(self, gaps: Mapping[str, float]) -> bool:
        """One output's noise excuses nothing in another."""
        return not gaps or any(gap > max(SUSPECT, (self.limits or {}).get(name, 0)) for name, gap in gaps.items())

    def _is_confirmed(self, feed: Feed) -> bool:
        """Whether the reference sees a gap too. The first suspects may all be the CPU's own doing."""
        growth = self.costs.of(feed) / self.costs.of(self.costs.first)
        if self.confirmed >= MOST_SUSPECTS or (work := 2 * self.costs.by_reference * growth) > self.confirming:
            return False
        self.confirming -= work
        old = next(sides := self.by_reference(feed), None)
        self.confirmed += (is_apart := bool(old and self._is_apart(_paired(old, next(sides, None))[1])))
        return is_apart

    def _compare_empty(self, feed: Feed, old: Feed, new: Feed | None) -> None:
        """The result must run on an empty batch too, and give nothing in the same shapes."""
        if not new or any(np.shape(new.get(name, y)) != y.shape for name, y in old.items()):
            self.result.suspects.append(feed)

    def _is_valid(self, feed: Feed) -> bool:
        """Whether the original takes it by the standard too. Kernels let some shapes pass that do not fit."""
        return self.costs.of(feed) > self.work or not rejection(self.models[0], feed)

    def count(
        self, inputs: Sweep, name: str, numbers: Sequence[int], edges: Mapping[Dimension, Edges], work: float
    ) -> None:
        """At the first feed's sizes, at larger ones, which may take larger counts, and beyond the last edges."""
        blanks = [self._longest(inputs, work / 64)] if inputs.dimensions else []
        blanks += [inputs.blank({each: 0}, 2) for each in inputs.dimensions[:1] if self.thorough]
        last = {each: max(own.sizes) for each, own in edges.items() if max(own.sizes, default=0) >= BEYOND_A_BYTE}
        far = (inputs.blank({each: size + size // 8}, 2) for each, size in last.items())
        blanks += [blank for blank in far if blank and self.costs.of(blank) <= work]
        self._read_rows(inputs, name)
        for feed in [inputs.first, *map(inputs.filled, filter(None, blanks))]:
            each, start = self.costs.of(feed), self.elements
            for done, other in enumerate(inputs.counts(name, numbers, feed)):
                # A count may decide how large the outputs are, so those are counted too.
                if done >= OWED_COUNTS and done * each + WORK_OF_A_PORT * (self.elements - start) > work:
                    break
                self.compare(other, "another count")

    def _read_rows(self, inputs: Sweep, name: str) -> None:
        """A single integer may say where a new table is cut, as a decoder's step does."""
        given = inputs.first[name]
        if given.size == 1 and given.dtype.kind in "iu" and inputs.filler.uses[name].role == Role.BOUND:
            rows = max(map(longest_new_axis, self.cutting), default=0)
            rows = min(rows, np.iinfo(given.dtype).max, int(TABLE_WORK / self.costs.of(inputs.first)))
            for row in range(SMALL_SIZES.stop, rows):
                self.compare(constrained(inputs.first | {name: np.full_like(given, row)}, inputs.assumptions), "")

    def beyond_the_guess(self, inputs: Sweep, numbers: Sequence[int], definitions: Definitions) -> None:
        """As far as the work allows. Only the reference can stop short of a vast result."""
        most = int(self.work / self.costs.by_reference / 2)
        for feed in islice(inputs.beyond_the_guess(numbers), most):
            old, new = None, None
            try:
                old = Cautious(self.models[0], feed, ValuesOnly(), definitions).outputs
                new = Cautious(self.models[1], feed, ValuesOnly(), definitions).outputs
            except (CannotJudge, TooLong):
                continue
            except EvaluationError:
                if old is None:
                    continue
            if not new or self._is_apart({n: relative_gap(y.value, new[n].value) for n, y in old.items() if n in new}):
                self.result.suspects.append(feed)
                if not new or any(y.shape != new.get(name, y).shape for name, y in old.items()):
                    self.reasons.append("the two models give other shapes with some count")
                    break

    def _longest(self, inputs: Sweep, work: float, dimensions: Sequence[Dimension] = ()) -> Feed | None:
        """A blank feed that is longer than a byte can count, if it takes no more work."""
        lengths = dimensions or [each for each in inputs.dimensions if each.is_length] or inputs.dimensions
        blank = inputs.blank(dict.fromkeys(lengths, BEYOND_A_BYTE), 2)
        return blank if blank and self.costs.of(blank) <= work else None

    def together(self, inputs: Sweep, edges: Mapping[Dimension, Edges]) -> None:
        """Two dimensions at their edges, or in either order, and all at one size. Two switches at once are owed.

        So is the corner beyond all edges.
        """
        dimensions, points = inputs.dimensions, list[tuple[dict[Dimension, int], bool]]()
        for pair in combinations(dimensions, 2):
            a, b = found = [edges.get(dimension, Edges()) for dimension in pair]
            sizes = ({4, 7, *(size for n in each.sizes for size in (n, n + 1, 2 * n))} for each in found)
            owed = {(m + 1, n + 1) for m, n in product(a.switches, b.switches)}
            if (a.hops or b.hops) and self.thorough and not any(each.is_several for each in pair):
                owed.add((max([2, *a.in_frames([2])]), max([3, *b.in_frames([3])])))
            chosen = {*sorted(product(*sizes), key=np.prod)[:MOST_PAIRS], *owed}
            points += [(dict(zip(pair, each, strict=True)), each in owed) for each in sorted(chosen)]
        points += [({EVERY: size}, False) for size in TOGETHER if dimensions[1:]]
        points += [({EVERY: size + step}, True) for size in edges.get(EVERY, Edges()).owed for step in (0, 1)]
        single = [each for each in dimensions if not each.is_several]
        for several, own in edges.items():  # the least of them may be any
            sizes_apart = product(own.owed if several.is_several else (), single)
            points += [({several: size + 1, each: 2 * size + 1}, False) for size, each in sizes_apart]
        if len(corner := {each: max(own.tables) for each, own in edges.items() if own.tables and each != EVERY}) > 2:
            blank = inputs.blank(corner, 2)  # it reads the far corner of a new table
            points.append((corner, bool(blank and self.costs.of(blank) <= TABLE_WORK)))
        if len(corner := {each: max(own.owed) + 1 for each, own in edges.items() if own.owed and each in single}) > 2:
            points.append((corner, self.thorough))
        if 1 < len(single) <= MOST_EMPTY and self.thorough:
            points += [(dict(zip(single, sizes, strict=True)), False) for sizes in product((0, 1), repeat=len(single))]
        left = self.work / (2 if any(each.has_new_arithmetic for each in edges.values()) else 8)
        for point, is_owed in sorted(points, key=lambda each: max(each[0].values())):
            what, blank = " and ".join(f"{name} = {size}" for name, size in point.items()), inputs.blank(point, 2)
            work = self.costs.of(blank, 0 if self.costs.may_be_linear else max(point.values())) if blank else np.inf
            if blank and work <= (self.most_work if is_owed else left):
                left -= 0 if is_owed else work
                self.compare(inputs.filled(blank), what)
            elif is_owed and not self.reasons:
                self.reasons.append(f"a decision turns at {what}, which is too much work; fix a size with --dim")

    def coupled(self, inputs: Sweep, numbers: Sequence[int]) -> None:
        """Dimensions of which none could grow alone may have to stay equal, or in proportion."""
        groups = defaultdict[int, list[Dimension]](list)
        for each in (each for each in inputs.dimensions if not (each.is_several or each.is_apart)):
            if max(self.result.sizes.get(str(each), ()), default=0) <= max(inputs.first_size(each), OWED_SIZES[-1]):
                groups[inputs.first_size(each)].append(each)
        stuck = [each for first, group in groups.items() for each in group if first]
        for group in dict.fromkeys(tuple(each) for each in (*groups.values(), stuck) if each[1:] and self.thorough):
            first, left = {each: inputs.first_size(each) or 1 for each in group}, self.work
            unit = math.gcd(*first.values())
            for size in (size for size in sizes_around(numbers) if size > unit):
                point = {each: own // unit * size for each, own in first.items()}
                blank, length = inputs.blank(point, 0), 0 if self.costs.may_be_linear else max(point.values())
                if not blank or (left := left - self.costs.of(blank, length)) < 0:
                    break
                self.compare(inputs.filled(blank), " and ".join(f"{name} = {n}" for name, n in point.items()))

    def along(self, inputs: Sweep, dimension: Dimension, numbers: Sequence[int], edges: Edges) -> None:
        apart = inputs.at({dimension: 3}, 2) if dimension.is_apart else None
        if apart and self.compare(apart, f"{dimension} = 3") is None:
            for own, others in (1, 3), (3, 1):  # it may still be broadcast
                self.compare(inputs.at({dimension: own}, others) or inputs.first, f"{dimension} apart from the others")
            return
        self.largest_tried = 0
        sizes = sorted({*sizes_around([*numbers, *edges.sizes]), *_behind_strides(edges)})
        self._through(inputs, dimension, sizes, edges)
        self._through(inputs, dimension, self._shortest(inputs, dimension, edges), Edges(), owed=True)
        # A fault in arithmetic may show at any size. That is worth trying only where runs are quick.
        ran = self.result.sizes[str(dimension)]
        if edges.has_new_arithmetic and (len(ran) >= len(SMALL_SIZES) or max(ran, default=0) >= FAR_LENGTH * 2):
            self._through(inputs, dimension, sorted(DENSE_SIZES - set(sizes)), Edges())
            self._through(inputs, dimension, sorted(_multiples(numbers) - DENSE_SIZES), Edges())
        last = max(ran, default=0)
        if (
            last
            and self.thorough
            and (edges.is_guessed or self.largest_tried < max(edges.tables | edges.windows, default=0))
        ):
            self.result.assumptions.append(f"{dimension.in_words} is at most {last}")
        elif edges.goes_further and self.thorough:
            self.result.assumptions.append(f"{dimension.in_words} is at most {FARTHEST_EDGE}")

    def _shortest(self, inputs: Sweep, dimension: Dimension, edges: Edges) -> list[int]:
        """The first sizes that fill the model's windows, if they lie between those tried. Axes of 1 arise there."""
        ran = self.result.sizes[str(dimension)]
        if not (self.thorough and ran and ran[0] > OWED_SIZES[-1] and math.gcd(*ran) == 1 and not self.reasons):
            return []

        def is_taken(size: int) -> bool:
            feeds = (inputs.at({dimension: size}, others) for others in (1, 0))
            return any(feed and any(y.size for y in next(self.run(feed), {}).values()) for feed in feeds)

        first = bisect_left(range(ran[0]), True, key=is_taken)
        return sorted({first + step for step in (0, 1, 2, *edges.in_frames((1, 2)))} - set(ran))

    def on_other_values(
        self, inputs: Sweep, dimension: Dimension, numbers: Sequence[float] | None, edges: Edges
    ) -> None:
        """A long input with unusual values. Those may overflow on the CPU, so they are only suspects."""
        if numbers is not None and (blank := self._longest(inputs, self.work / 64, [dimension])):
            for feed in inputs.unusual(blank, numbers):
                self.compare(feed, "")
        remainders = min(max([REMAINDERS, *edges.hops]), SMALL_SIZES.stop)
        # What a window or a tile does with a remainder, or a short input, may show only on one side of a threshold.
        small = self.result.sizes.get(str(dimension), [])[: len(OWED_SIZES) + remainders]
        # So may what a mask does, well beyond its edge.
        for size, share in (
            [*product(small, [1 / 64]), *product(edges.past_windows, [1])] if numbers is not None else ()
        ):
            blank = inputs.blank({dimension: size}, 2 if share < 1 else 1)
            for feed in inputs.far_off(blank) if blank and self.costs.of(blank) <= share * self.work else ():
                self.compare(feed, "")
        # Integers may wrap around only where both the size and the values are large.
        last = max(self.result.sizes.get(str(dimension), ()), default=0)
        if numbers is not None and self.has_integers and last > BEYOND_A_BYTE:
            blank = inputs.blank({dimension: last}, 1)
            for feed in inputs.extreme(blank) if blank else ():
                self.compare(feed, "")

    def _through(self, inputs: Sweep, dimension: Dimension, sizes: list[int], edges: Edges, owed: bool = False) -> None:
        """Go up through the sizes. Beyond the first that is too much work, only those at an edge are left."""
        ran, tried = self.result.sizes.setdefault(str(dimension), []), 0
        near = {edge + step for edge in edges.owed for step in (-1, 0, 1, 2)} | edges.beyond(edges.owed)
        is_long = dimension.is_length and self.thorough
        fixed = (*OWED_SIZES, *(OWED_LENGTHS if is_long else ()), *edges.in_frames(OWED_FRAMES * self.thorough))
        left = self.work if dimension.is_length else self.work / 4
        beyond = {FAR_LENGTH, *(edge + 1 for edge in sorted(edges.shared)[-MOST_SHARED:])}
        ends = {edge + step for edge in edges.tables for step in (0, 1)}
        is_linear = cache(lambda: self.costs.grows_linearly(inputs, dimension, ran))
        step = 1  # of which the model takes only multiples
        for wanted in sizes:
            if len(ran) > 1 and tried >= SMALL_SIZES[-1]:
                step = math.gcd(*ran)
            if (size := -(-wanted // step) * step) in ran and step > 1:
                continue
            if self.reasons and self.result.suspects and size > SMALL_SIZES.stop:
                break  # it will not pass, and a small witness is the better one
            # A model that has rejected everything for two doublings has an end.
            goes_on = bool(ran) and tried < 4 * max(*ran, SMALL_SIZES.stop) and not self.reasons
            is_owed = owed or wanted in fixed or (wanted in near and (goes_on or not ran))
            is_due = is_owed or (goes_on and wanted in POWERS and size < max(near, default=0))
            most = self.most_work if is_due else self.work if is_long and wanted in beyond else left
            most = max(most, TABLE_WORK if wanted in ends and self.thorough else 0)
            if most <= 0:
                continue
            accepted = False
            for others in (1, 2, 0):
                feed = inputs.blank({dimension: size}, others)
                work = self.costs.of(feed) if feed else np.inf
                if feed and work <= most and not (size > LONG and is_linear()):
                    work = self.costs.of(feed, size)
                if not feed or work > most:
                    if others == 1 and is_owed:
                        self._out_of_reach(dimension, size, wanted in near)
                    left = 0 if others == 1 else left
                    break
                start, gap, tried = self.unforeseen, self.compare(inputs.filled(feed), f"{dimension} = {size}"), size
                left -= (self.costs.fixed if gap is None else work) + self.unforeseen - start  # a rejection is quick
                accepted, self.largest_tried = accepted or gap is not None, max(self.largest_tried, size)
                if accepted and (others == 2 or size > SMALL):
                    break
            if accepted and size not in ran:
                insort(ran, size)

    def _out_of_reach(self, dimension: Dimension, size: int, is_at_edge: bool) -> None:
        if ran := self.result.sizes[str(dimension)]:
            why = f"a decision turns at sizes near {size}" if is_at_edge else f"a size of {size} is too much work"
            self.reasons.append(f"{why}, and {dimension} was tried only up to {ran[-1]}; fix it with --dim")
        else:
            self.reasons.append(f"every size of {dimension} is too much work; fix it with --dim")


def _multiples(numbers: Sequence[int]) -> set[int]:
    """Where two remainders vanish together, and the last multiple of each number, where a quotient is furthest off."""
    few = [n for n in dict.fromkeys(numbers) if n < POWERS[-1]][:MOST_FILLS]
    multiples = {*(math.lcm(*pair) for pair in combinations(few, 2)), *(POWERS[-1] // n * n for n in few)}
    return {size + step for size in multiples for step in (-1, 0) if size <= POWERS[-1]}


def _behind_strides(edges: Edges) -> set[int]:
    return {*edges.in_frames(FRAMES, MOST_HOPS), *edges.beyond(edges.sizes)}


def _paired(old: Feed, new: Feed | None) -> tuple[list[tuple[np.ndarray, np.ndarray]], dict[str, float]]:
    """The outputs that both have, and their gaps."""
    pairs = {name: (y, new[name]) for name, y in old.items() if name in new} if new else {}
    return [*pairs.values()], {name: relative_gap(*pair) for name, pair in pairs.items()}


def _may_clearly_differ(pairs: Sequence[tuple[np.ndarray, np.ndarray]], gap: float) -> bool:
    """The loss of n elements is at most √n times their largest gap."""
    return any(gap * math.sqrt(max(y.size, 1)) > CLEARLY for y, _ in pairs)


def _any_differ(a: Feed, b: Feed) -> bool:
    return any(_clearly_differ(y, b[name]) for name, y in a.items() if name in b)


def _clearly_differ(a: np.ndarray, b: np.ndarray) -> bool:
    """A few integers may differ for a tie, and a few floats may all be rounding."""
    return a.shape != b.shape or (
        a.size >= 16 and np.abs(a).max() > 1e-3 and loss(a, b) > CLEARLY if a.dtype.kind in "fiu" else False
    )
