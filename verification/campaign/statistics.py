"""What a run has seen of one pattern. Its size does not grow with the number of cases."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from fusecheck.generators import Pattern
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.graph.values import EVERY_FLOAT16
from fusecheck.generators.recipes import applicable_near_misses, single_traits

from ..compare.device import NO_KERNEL, Measurement
from ..compare.finding import symptom
from .report import FLOAT64, Device, DeviceSummary, Mutants, PatternSummary
from .trial import TrialResult
from .workers.worker_state import Traits

BINS_PER_DECADE = 4
SMALLEST_RATIO, LARGEST_RATIO = 1e-3, 1e2


def described(traits: Mapping[str, str]) -> str:
    return " ".join(f"{name}={option}" for name, option in sorted(traits.items())) or "plain"


def _brief(reason: str) -> str:
    return reason if len(reason) < 80 else symptom(reason)


@dataclass
class Cell:
    """One device and one type. `bins` counts ratios by the quarter decade."""

    executed: int = 0
    worst: float = 0.0
    worst_fixed: float = 0.0  # among the cases that every run holds, which can be compared between runs
    masked: float = 0.0
    deviating: int = 0  # held against a known deviation instead of the truth
    every_float16: int = 0
    not_run: Counter[str] = field(default_factory=Counter)
    bins: Counter[int] = field(default_factory=Counter)

    def add(self, measurement: Measurement, traits: Traits, fixed: bool) -> None:
        if measurement.not_run:
            self.not_run[_brief(measurement.not_run)] += 1
            return
        self.executed += 1
        self.masked += measurement.masked
        self.deviating += bool(measurement.fault and measurement.fault.known)
        self.every_float16 += traits.get("values") == EVERY_FLOAT16
        self.worst = max(self.worst, measurement.ratio)
        if fixed and not (measurement.fault and not measurement.fault.known):
            self.worst_fixed = max(self.worst_fixed, measurement.ratio)
        clamped = min(max(measurement.ratio, SMALLEST_RATIO), LARGEST_RATIO)
        self.bins[math.ceil(math.log10(clamped) * BINS_PER_DECADE)] += 1


class PatternStatistics:
    def __init__(self, pattern: Pattern) -> None:
        self.counts: Counter[str] = Counter()
        self.unjudged: Counter[str] = Counter()
        self.unverified: dict[str, set[str]] = defaultdict(set)
        self.cells: dict[tuple[str, str, str], Cell] = defaultdict(Cell)
        self.fused_variants: dict[str, bool] = {}
        self.mutated, self.seen = bool(pattern.mutable_graph), dict[tuple[str, str], int]()
        if not self.mutated:  # the options of mutants become known as they come
            options = [item for pins in single_traits(pattern) for item in pins.items()]
            self.seen = dict.fromkeys([*options, *((NEAR_MISS, name) for name in applicable_near_misses(pattern))], 0)

    def add_case(self, outcome: TrialResult, fixed: bool) -> None:
        answers = outcome.answers
        if outcome.invalid:
            self.counts["invalid"] += 1
            return
        for name, options in outcome.offered.items():
            self.seen |= {(name, option): 0 for option in options[1:] if (name, option) not in self.seen}
        self.counts.update(
            cases=1,
            near_misses=outcome.fused is None,
            variants=outcome.fused is not None,
            fused=bool(outcome.fused),
            unchanged=outcome.unchanged,
            without_kernel=answers.lacks_kernels and not answers.unjudged,
            elements=answers.elements,
        )
        if answers.unjudged and not answers.faults:
            self.unjudged[answers.unjudged[:120]] += 1
            if fixed or answers.undefined:  # other reasons depend on the inputs, which each seed draws anew
                self._note_unverified(f"{FLOAT64}: {answers.unjudged[:120]}", outcome, fixed)
        if fixed and outcome.fused is not None and not self.mutated:
            self.fused_variants[described(outcome.traits)] = outcome.fused
        for item in outcome.traits.items() & self.seen.keys():
            self.seen[item] += 1

    def add_runs(self, outcome: TrialResult, devices: dict[str, Device], fixed: bool) -> None:
        for name, measurement in outcome.answers.measurements.items():
            self.cells[name, devices[name].device, outcome.dtype].add(measurement, outcome.traits, fixed)
            if measurement.unsupported and (fixed or measurement.not_run.startswith(NO_KERNEL)):
                reason = NO_KERNEL if measurement.not_run.startswith(NO_KERNEL) else "fell back to the CPU"
                self._note_unverified(f"{name}: {reason}", outcome, fixed)

    def _note_unverified(self, reason: str, outcome: TrialResult, fixed: bool) -> None:
        self.unverified[reason].update([described(outcome.recipe.pins)] if fixed else [])

    def summary(self, runtimes: list[str]) -> PatternSummary:
        cells = sorted(self.cells.items(), key=lambda item: (runtimes.index(item[0][0]), *item[0][1:]))
        counts = ("cases", "variants", "fused", "near_misses", "unchanged", "without_kernel", "elements")
        return PatternSummary(
            **{name: int(self.counts[name]) for name in counts},  # type: ignore[arg-type]
            executed={name: sum(cell.executed for key, cell in cells if key[0] == name) for name in runtimes},
            could_not_judge=dict(self.unjudged),
            unverified={reason: sorted(names) for reason, names in sorted(self.unverified.items())},
            runs=[
                DeviceSummary(
                    *key,
                    cell.executed,
                    cell.worst,
                    cell.worst_fixed,
                    cell.masked / max(cell.executed, 1),
                    cell.deviating,
                    cell.every_float16,
                    dict(cell.not_run),
                    [(10 ** (top / BINS_PER_DECADE), count) for top, count in sorted(cell.bins.items())],
                )
                for key, cell in cells
            ],
            coverage={f"{name}={option}": count for (name, option), count in self.seen.items()},
            fixed_variants=self.fused_variants,
            mutants=Mutants(self.counts["cases"] + self.counts["invalid"], self.counts["cases"], self.counts["fused"])
            if self.mutated
            else None,
        )
