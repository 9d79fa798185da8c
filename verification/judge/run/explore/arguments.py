"""What a changed region owes before it passes: to agree on every value that can reach it, and to take every branch.

A region is first explored on free values. If it differs there, or a branch stays untaken, there are four ways on:

1. Intervals from the model's inputs show that such values cannot arrive, perhaps only under the user's assumptions.
2. Its inputs depend on each other. A region that reaches further back then agrees, and takes every branch. That is
   not accepted for a difference that only rare floats show, which the wider region may merely have missed.
3. A climb over the model's inputs brings them there. That input is a probe, and the region is judged on it.
4. None of these. The obligation is unmet, and the verdict "not verified".
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from ....base.dtypes import is_float
from ....model.extract import Link, Port, cut_out
from ....model.model import Feed, Model
from ....reference.evaluator import EvaluationError
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...cut.regions import Region, Regions
from ...cut.twins import structure
from ...cut.work import Allowance, Meter, Metered
from ...finding import Finding
from ...prepare.inputs.dictionary import float_range
from ...prepare.inputs.filler import Filler
from ...prepare.inputs.roles import Role
from ...prepare.narrowing.assumptions import Assumption, constrained
from ...prepare.narrowing.ranges import Within
from ...propose.climb import Climb, Goal
from ..refine import RegionVerdict, judged_again
from .branches import Branch, Scores
from .exploration import Exploration
from .intervals import Interval, Intervals
from .recording import Screened

CLIMBING_WORK, ALL_CLIMBING_WORK = 4e8, 12e8  # over the model's inputs: for one region, and for all
STEPS_BACK = 4
DIFFERENCE = Branch(-1, "", "", 0, True)  # a goal too: the gap between the two sides


@dataclass
class Outcome:
    finding: Finding | None = None
    unmet: str = ""
    assumed: list[Assumption] = field(default_factory=list)


class Obligations:
    """Explorations start from the traced feed `number`. Regions of one structure share theirs."""

    def __init__(self, regions: Regions, number: int, assumptions: Sequence[Assumption]) -> None:
        self.regions, self.number, self.assumptions = regions, number, assumptions
        self.old, self.traces = regions.cut_points.old, regions.cut_points.traces
        reach, feed = float_range([self.old.model, regions.cut_points.new.model]), self.traces.feeds[number]
        self.ranges = {each.name: (each.low, each.high) for each in assumptions if isinstance(each, Within)}
        # How far each float input goes if nothing is assumed. That includes its range, wherever it lies.
        self.reach = {
            name: max([reach, *map(abs, self.ranges.get(name, ()))])
            for name in self.old.model.required
            if is_float(feed[name].dtype)
        }
        self._met: dict[Hashable, Outcome] = {}
        self._intervals: dict[bool, dict[str, Interval]] = {}
        self._climbed = Meter()

    def meet(self, judged: RegionVerdict) -> Outcome:
        """Where a size decides which way an If goes, the region is explored at a size for each way that is known."""
        outcome = self._meet(judged)
        for number in self._along_other_paths(judged.region):
            if outcome.finding or outcome.unmet:
                break
            other = Obligations(self.regions, number, self.assumptions)._meet(judged)
            outcome = replace(other, assumed=list(dict.fromkeys(outcome.assumed + other.assumed)))
        return outcome

    def _along_other_paths(self, region: Region) -> Iterator[int]:
        """The smallest traced feed for each way through its Ifs that the first does not take."""
        if not any("If" in model.operators for model in region.models):
            return
        screened = Screened(region, region.feed(self.number))
        shapes = {self._shapes(region, self.number): self.number}
        for number in range(len(self.traces.feeds)):
            if all(self.traces.has(number, name) for name in region.inputs):
                shapes.setdefault(self._shapes(region, number), number)
        for sizes in sorted(shapes, key=lambda sizes: sum(map(math.prod, sizes))):
            paths = {path for run in screened.runs(region.feed(shapes[sizes])) for path in run.paths}
            if not paths <= screened.paths and all(map(math.prod, sizes)):
                screened.paths |= paths
                yield shapes[sizes]

    def _shapes(self, region: Region, number: int) -> tuple[tuple[int, ...], ...]:
        return tuple(self.traces.shapes[number].get(name, ()) for name in region.inputs)

    def _meet(self, judged: RegionVerdict) -> Outcome:
        region = judged.region
        if judged.equivalence.excused:  # it differs, so all that lies behind it must be shown to hide that
            return self._in_context(region)
        key = structure(region, self.number)
        if key in self._met:
            return self._met[key]
        found = Exploration(region, self.number, {}, ())
        forms = [
            each
            for each in self._bearing_on(region.inputs)
            if each.name in region.inputs and not isinstance(each, Within)
        ]
        if found.is_clean or (forms and (found := Exploration(region, self.number, {}, forms)).is_clean):
            outcome = Outcome(assumed=list(found.assumptions))
            return outcome if found.hides_weights or outcome.assumed else self._met.setdefault(key, outcome)
        found, bounded = self._bounded(region)
        if bounded:
            return bounded
        if finding := self._judged_on(region, self._substituted(found)):
            return Outcome(finding)
        wider = list[Exploration]()
        if (met := self._further_back(region, wider)) and not found.differs_rarely():
            return met
        feeds = [feed for each in wider for feed in self._substituted(each)]
        finding = self._judged_on(region, feeds) or self._judged_on(region, self._climbed_to(region))
        return Outcome(finding) if finding else Outcome(unmet=_unmet(found))

    def glance(self, judged: RegionVerdict) -> Outcome:
        """Free values alone, which can only add a finding."""
        if (key := structure(judged.region, self.number)) in self._met:
            return Outcome()
        found = Exploration(judged.region, self.number, {}, (), thorough=False)
        if found.is_clean and not found.hides_weights:
            self._met[key] = Outcome()
        return Outcome(self._judged_on(judged.region, self._substituted(found)))

    def _bearing_on(self, tensors: Sequence[str]) -> list[Assumption]:
        sources = self.old.sources(tensors) | set(tensors)
        return [each for each in self.assumptions if each.name in sources]

    def _bounded(self, region: Region) -> tuple[Exploration, Outcome | None]:
        """Explore it within its intervals: first for any input, and then for those that are assumed."""
        bearing = self._bearing_on(region.inputs)
        for assumptions in [[], bearing][: 1 + bool(bearing)]:
            known = self._bounds(bool(assumptions))
            found = Exploration(
                region, self.number, {name: known[name] for name in region.inputs if name in known}, assumptions
            )
            if found.is_clean:
                return found, Outcome(assumed=assumptions)
        return found, None

    def _bounds(self, assuming: bool) -> dict[str, Interval]:
        if assuming not in self._intervals:
            feed = self.traces.feeds[self.number]
            ranges = {name: (-reach, reach) for name, reach in self.reach.items()}
            if assuming:
                ranges |= self.ranges
            given = {
                name: (np.full(feed[name].shape, float(low)), np.full(feed[name].shape, float(high)))
                for name, (low, high) in ranges.items()
            }
            cuts = {self.regions.cut_points.first.get(cut.number, "") for cut in self.regions.cut_points.cuts}
            self._intervals[assuming] = Intervals(self.old, self.traces.definitions, feed, self.traces.resized).of(
                given, cuts
            )
        return self._intervals[assuming]

    def _further_back(self, region: Region, failed: list[Exploration]) -> Outcome | None:
        wider, opened = region, set[int]()
        for _ in range(STEPS_BACK):
            inner = [name for name in wider.inputs if name in self.old.producers]
            opened |= {self.regions.cut_points.numbers[name] for name in inner}
            if not inner or not (wider := self.regions.region(region.cuts, opened)).has_inputs:
                return None
            found, outcome = self._bounded(wider)
            if outcome:
                return outcome
            failed.append(found)
        return None

    def _in_context(self, region: Region) -> Outcome:
        """Explore each output as one region, from the model's inputs."""
        everything = {cut.number for cut in self.regions.cut_points.cuts if cut.before in self.old.producers}
        assumed: list[Assumption] = []
        for cuts in self.regions.ends:
            if any(cut.after == cut.before in self.old.model.outputs for cut in cuts):
                found, outcome = self._bounded(self.regions.region(cuts, everything))
                if finding := self._judged_on(region, self._substituted(found)):
                    return Outcome(finding)
                if not outcome:
                    return Outcome(unmet=f"it differs, and {_unmet(found)}")
                assumed += outcome.assumed
        return Outcome(assumed=assumed)

    def _substituted(self, found: Exploration) -> list[Feed]:
        """Inputs of the model with the values that made a region differ, if it reads any of them itself."""
        base = self.traces.feeds[self.number]
        own = {name: array for name, array in (found.differing or {}).items() if name in base}
        batched = {name for name in own if own[name].shape != base[name].shape}
        copies = max((len(own[name]) // len(base[name]) for name in batched), default=1)
        # A batch is taken apart again, since the model may declare its size.
        pieces = {n: np.split(x, copies) if n in batched else [x] * copies for n, x in own.items()}
        parts = ({name: each[part] for name, each in pieces.items()} for part in range(copies))
        differing = (part for part in parts if part and (copies == 1 or found.differs(found.base | part)))
        return [self._allowed(base | part) for part in islice(differing, 1)]

    def _allowed(self, feed: Feed) -> Feed:
        with np.errstate(over="ignore"):
            limited = {name: np.clip(feed[name], -reach, reach) for name, reach in self.reach.items()}
            return constrained(self.old.model.accepted(feed | limited), self.assumptions)

    def _climbed_to(self, region: Region) -> list[Feed]:
        """An input of the model on which the region differs, if one is found. The obligation is unmet either way."""
        if self._climbed.work > ALL_CLIMBING_WORK:
            return []
        base, screened, reached = (
            self.traces.feeds[self.number],
            Screened(region, region.feed(self.number), self._climbed),
            list[Feed](),
        )
        leading = self._leading_to(region.inputs)

        def evaluate(feed: Feed) -> Scores:
            with suppress(EvaluationError, CannotJudge, TooLong):
                outputs = Metered(leading, feed, self.traces.definitions, self._climbed).outputs
                values = {name: tensor.value for name, tensor in zip(region.inputs, outputs.values(), strict=True)}
                scores = screened(region.feed(self.number) | values)
                if screened.differing is not None and not reached:
                    reached.append(feed)
                return scores | {DIFFERENCE: np.array([math.log(screened.gap + 1e-300) - 100])}
            return {}

        def goals() -> list[Goal]:
            return [] if reached else [*screened.coverage.untaken({}), (DIFFERENCE, 0)]

        uses = self._filler.uses
        free = [name for name in uses if uses[name].role == Role.FREE]
        shapes = {
            n: list(base[n].shape)
            for n in uses
            if uses[n].role in (Role.FREE, Role.INDEX) and not is_float(base[n].dtype)
        }

        def integers() -> Feed:
            return self._filler.feed(shapes, self._filler.ordinary(2))

        evaluate(self._allowed(base | {name: -base[name] for name in free if is_float(base[name].dtype)} | integers()))
        Climb(evaluate, self._allowed, free, integers, Allowance(self._climbed, CLIMBING_WORK)).towards(base, goals)
        return reached

    @cached_property
    def _filler(self) -> Filler:
        return Filler(self.old.model)

    def _leading_to(self, tensors: Sequence[str]) -> Model:
        ports = {
            name: Port(name, dtype, None)
            for name, dtype in self.old.model.input_types.items()
            if name in self.old.model.required
        }
        results = [(name, Link(Port(f"{name} (reached)", None, None))) for name in tensors]
        places = self.old.cone(tensors, lambda _: False)[0]
        return cut_out(self.old, places, ports.values(), {name: Link(port) for name, port in ports.items()}, results)

    def _judged_on(self, region: Region, feeds: Sequence[Feed]) -> Finding | None:
        for feed in feeds:
            with suppress(EvaluationError, TooLong):
                self.traces.add(feed)
        return judged_again(region).finding if feeds else None


def _unmet(found: Exploration) -> str:
    if found.differing is not None:
        what = f"it differs on values of {', '.join(map(repr, found.free))} that no input was found to cause"
    elif found.screened.opaque:
        return found.screened.opaque
    else:
        what = found.unread or str(found.untaken[0][0])
    return f"{what}; give --inputs that lead there, or a --range that rules it out"
