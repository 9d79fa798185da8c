"""What a run has seen of one pattern. Its size does not grow with the number of cases."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from fusecheck.generators import Pattern
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.graph.values import EVERY_FLOAT16
from fusecheck.generators.recipes import applicable_near_misses, described, single_traits

from ..judge.finding import gist
from ..judge.run.compare.device import NO_KERNEL, Measurement
from ..reproducers.formats import Device
from ..triage.shrinking import Traits
from .report import FLOAT64, DeviceSummary, Mutants, PatternSummary
from .trial import TrialResult

BINS_PER_DECADE = 4
SMALLEST_RATIO, LARGEST_RATIO = 1e-3, 1e2


def _brief(reason: str) -> str:
    return reason if len(reason) < 80 else gist(reason)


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

    def add(self, measured: Measurement, traits: Traits, fixed: bool) -> None:
        if measured.not_run:
            self.not_run[_brief(measured.not_run)] += 1
            return
        self.executed += 1
        self.masked += measured.masked
        self.deviating += bool(measured.finding and measured.finding.known)
        self.every_float16 += traits.get("values") == EVERY_FLOAT16
        self.worst = max(self.worst, measured.ratio)
        if fixed and not measured.is_faulty:
            self.worst_fixed = max(self.worst_fixed, measured.ratio)
        clamped = min(max(measured.ratio, SMALLEST_RATIO), LARGEST_RATIO)
        self.bins[math.ceil(math.log10(clamped) * BINS_PER_DECADE)] += 1


class PatternStatistics:
    def __init__(self, options: Iterable[tuple[str, str]], mutated: bool = False) -> None:
        self.counts: Counter[str] = Counter()
        self.unjudged: Counter[str] = Counter()
        self.unverified: dict[str, set[str]] = defaultdict(set)
        self.cells: dict[tuple[str, str, str], Cell] = defaultdict(Cell)
        self.fused_variants: dict[str, bool] = {}
        self.kernel_sizes: dict[str, set[int]] = defaultdict(set)
        self.mutated, self.seen = mutated, dict.fromkeys(options, 0)

    @classmethod
    def of(cls, pattern: Pattern) -> Self:
        if pattern.mutable_graph:  # the options of mutants become known as they come
            return cls((), mutated=True)
        options = [item for pins in single_traits(pattern) for item in pins.items()]
        return cls([*options, *((NEAR_MISS, name) for name in applicable_near_misses(pattern))])

    def add_case(self, result: TrialResult, fixed: bool) -> None:
        judgement = result.judgement
        if result.invalid:
            self.counts["invalid"] += 1
            return
        for name, options in result.offered.items() if self.mutated else ():
            self.seen |= {(name, option): 0 for option in options[1:] if (name, option) not in self.seen}
        is_variant = result.fused is not None and (self.mutated or not result.recipe.source)
        self.counts.update(
            cases=1,
            near_misses=not is_variant,
            variants=is_variant,
            fused=is_variant and bool(result.fused),
            unchanged=result.unchanged,
            without_kernel=judgement.lacks_kernels and not judgement.unjudged,
            elements=judgement.elements,
        )
        if (gap := judgement.gap[:120]) and not judgement.findings:
            self.unjudged[gap] += 1
            # Other reasons depend on the inputs, which each seed draws anew.
            if fixed or judgement.undefined or not judgement.unjudged:
                self._note_unverified(f"{FLOAT64}: {gap}", result, fixed)
        if fixed and is_variant and not self.mutated:
            self.fused_variants[described(result.traits)] = bool(result.fused)
        for item in result.traits.items() & self.seen.keys():
            self.seen[item] += 1

    def add_runs(self, result: TrialResult, devices: dict[str, Device], fixed: bool) -> None:
        for name, measured in result.judgement.measurements.items():
            if result.invalid or name not in devices:  # the CPU also searches a neighbourhood for another runtime
                continue
            self.cells[name, devices[name].device, result.dtype].add(measured, result.traits, fixed)
            for sizes in result.judgement.kernel_sizes.get(name, {}).values():
                self.kernel_sizes[name].update(sizes.ran)
            if measured.no_kernel or (fixed and measured.fell_back):
                reason = NO_KERNEL if measured.no_kernel else "fell back to the CPU"
                self._note_unverified(f"{name}: {reason}", result, fixed)

    def _note_unverified(self, reason: str, result: TrialResult, fixed: bool) -> None:
        self.unverified[reason].update([described(result.recipe.pins)] if fixed else [])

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
            kernel_sizes={name: sorted(sizes) for name, sizes in self.kernel_sizes.items()},
            mutants=Mutants(self.counts["cases"] + self.counts["invalid"], self.counts["cases"], self.counts["fused"])
            if self.mutated
            else None,
        )
