"""What a run has seen of each operator, and which of its gaps keep it from passing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...judge.decide.verdict import Unverified
from ...judge.run.compare.device import NO_KERNEL
from ...kernels.trial import RAN, Outcome
from ...reproducers.formats import Device
from ..report import PatternSummary, Report
from ..statistics import PatternStatistics
from ..trial import TrialResult
from .tasks import ASSUMED, IMPRECISE, NOT_AGAIN, KernelResult

NOT_JUDGED = "no graph could be built and judged"
NOT_REACHED = "no graph was tried"


class KernelStatistics(PatternStatistics):
    """By runtime, it also counts the outcomes, and keeps the worst error over its bound that is no fault."""

    def __init__(self, options: Iterable[tuple[str, str]]) -> None:
        super().__init__(options)
        self.outcomes: dict[str, Counter[Outcome]] = defaultdict(Counter)
        self.imprecise: dict[str, float] = {}

    def add_runs(self, result: TrialResult, devices: dict[str, Device], fixed: bool) -> None:
        """A baseline lists each fixed case that gave no verdict, so that none can slip out of the gate."""
        assert isinstance(result, KernelResult)
        super().add_runs(result, devices, fixed)
        for runtime, outcome in result.outcomes.items():
            self.outcomes[runtime][outcome] += 1
        for runtime, measured in result.judgement.measurements.items():
            if measured.not_run == IMPRECISE:
                self.imprecise[runtime] = max(self.imprecise.get(runtime, 0), measured.ratio)
            if measured.not_run not in ("", ASSUMED) and (fixed or measured.not_run in (IMPRECISE, NOT_AGAIN)):
                self._note_unverified(f"{runtime}: {measured.not_run}", result, fixed)


@dataclass
class KernelReport(Report):
    """`outcomes` and `imprecise` are by runtime and operator."""

    outcomes: dict[str, dict[str, Counter[Outcome]]] = field(default_factory=dict)
    imprecise: dict[str, dict[str, float]] = field(default_factory=dict)

    def having(self, runtime: str, *outcomes: Outcome) -> list[str]:
        return [name for name, counts in self.outcomes[runtime].items() if any(counts[each] for each in outcomes)]

    def graphs(self, runtime: str) -> int:
        return sum(counts[each] for counts in self.outcomes[runtime].values() for each in RAN)

    def why_never_ran(self, runtime: str, pattern: str) -> str:
        counts = self.outcomes[runtime][pattern]
        if any(counts[each] for each in RAN):
            return ""
        return NO_KERNEL if counts[Outcome.ELSEWHERE] else NOT_JUDGED if counts.total() else NOT_REACHED

    def never_ran(self, runtime: str, why: str) -> list[str]:
        return [name for name in self.patterns if self.why_never_ran(runtime, name) == why]

    @property
    def skipped(self) -> list[str]:
        return []

    @property
    def left_out(self) -> list[str]:
        return []

    def _may_lack(self, runtime: str, pattern: str) -> bool:
        """A device need not have every operator. Of a name that the user gave, it needs one domain's."""
        name = pattern.rpartition(".")[2]
        others = self.patterns if self.default_patterns else (p for p in self.patterns if p.rpartition(".")[2] == name)
        return any(not self.why_never_ran(runtime, other) for other in others)

    def _not_run(self, pattern: str, summary: PatternSummary) -> Iterator[Unverified]:
        for runtime in self.outcomes:
            own = [reason for reason in summary.unverified if reason.startswith(f"{runtime}: ")]
            why = self.why_never_ran(runtime, pattern)
            if why and not (why == NO_KERNEL and self._may_lack(runtime, pattern)):
                accepted = bool(own) and {*own} <= {*summary.accepted}
                yield Unverified(f"on {runtime}, {why}", runtime=runtime, accepted=accepted)
            for why in IMPRECISE, NOT_AGAIN:
                if (reason := f"{runtime}: {why}") in own:
                    yield Unverified(f"on {runtime}, {why}", runtime=runtime, accepted=reason in summary.accepted)
