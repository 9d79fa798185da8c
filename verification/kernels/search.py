"""Searches a runtime's kernels for a given time. Each operator gets a share of it that follows its number of forms."""

import itertools
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, given, seed, settings

from fusecheck.generators.operators import OperatorGraph, built, operator_graphs, operators

from ..base.errors import BadInput
from ..judge.decide.verdict import Unverified, Verdict, decide
from ..judge.finding import gist
from ..runtimes.pool import Runtimes
from ..runtimes.runtime import Runtime
from ..triage.buckets import Bucket
from .faults import Faults, by_itself, confirmed, shrunk
from .trial import Outcome, Trial, tried

FIRST_BATCH, LARGEST_BATCH = 5, 80  # graphs that Hypothesis draws at once
GIVE_UP_AFTER = (
    5  # graphs of an operator, none of which the device ran. One that it is known to have gets four times that
)
MOST_NAMED = 12
FAILURES_SHARE = 0.2  # of the time, for shrinking graphs that fail, where each try may cost a process
RAN = Outcome.RIGHT, Outcome.IMPRECISE, Outcome.WRONG, Outcome.FAILS


@dataclass
class Coverage:
    """What came of one runtime's graphs, by operator."""

    device: str
    version: str
    outcomes: dict[str, Counter[Outcome]]
    imprecise: dict[str, float] = field(default_factory=dict)  # the worst error over its bound
    unconfirmed: set[str] = field(default_factory=set)

    def having(self, *outcomes: Outcome) -> list[str]:
        return [name for name, counts in self.outcomes.items() if any(counts[each] for each in outcomes)]

    @property
    def graphs(self) -> int:
        return sum(counts[each] for counts in self.outcomes.values() for each in RAN)

    @property
    def elsewhere(self) -> list[str]:
        """The operators for which the device has no kernel."""
        return sorted({*self.having(Outcome.ELSEWHERE)} - {*self.having(*RAN)})

    @property
    def not_built(self) -> list[str]:
        return sorted({*self.having(*Outcome)} - {*self.having(*RAN, Outcome.ELSEWHERE)})

    @property
    def not_reached(self) -> list[str]:
        return [name for name, counts in self.outcomes.items() if not counts]


@dataclass
class KernelReport:
    seed: int
    runtimes: dict[str, Coverage] = field(default_factory=dict)
    causes: Faults = field(default_factory=Faults)
    elements: int = 0
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def faults(self) -> list[Bucket]:
        return [*self.causes.by_key.values()]

    @property
    def verdict(self) -> Verdict:
        gaps = [
            Unverified(f"on {name}, {what}: {_some(listed)}", runtime=name)
            for name, found in self.runtimes.items()
            for what, listed in (
                ("no graph could be built and judged for", found.not_built),
                ("the time did not reach", found.not_reached),
                ("these are beyond their bound, but by too little to call it a fault", sorted(found.imprecise)),
                ("a fault did not show again in", sorted(found.unconfirmed)),
                ("the device has no kernel for", [] if found.graphs else found.elsewhere),
            )
            if listed
        ]
        if self.interrupted:
            gaps.insert(0, Unverified("the run was interrupted"))
        return decide(sum(not fault.finding.known for fault in self.faults), gaps, self.runtimes, self.elements)


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + (f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else "")


def named_operators(names: Sequence[str]) -> list[str]:
    found = [[each for each in operators() if name in (each, each.rpartition("::")[2])] for name in names]
    if not all(found):
        raise BadInput(f"with --kernels a pattern is an operator, and there is no {names[found.index([])]!r}")
    return list(dict.fromkeys(name for listed in found for name in listed))


def fuzz_kernels(
    report: KernelReport,
    runtimes: Sequence[Runtime],
    names: Sequence[str],
    seconds: float,
    workers: int,
    stopped: Callable[[], bool],
    found: Callable[[Bucket, Runtime], None],
) -> None:
    """The runtimes take turns. Each worker has a process of its own, and its own operators."""
    start = time.monotonic()
    for turn, runtime in enumerate(runtimes, 1):
        listed = list(names) or [name for name in operators() if name in runtime.operators or not runtime.operators]
        random.Random(report.seed).shuffle(listed)
        coverage = Coverage(runtime.device, runtime.version, {name: Counter() for name in sorted(listed)})
        report.runtimes[runtime.name], end = coverage, start + seconds * turn / len(runtimes)
        search = _Search(report, runtime.name, lambda end=end: stopped() or time.monotonic() > end, found)  # type: ignore[misc]
        with ThreadPoolExecutor(workers) as pool:
            futures = [pool.submit(search.run, listed[offset::workers]) for offset in range(min(workers, len(listed)))]
            while wait(futures, 0.2).not_done:  # a wait without a limit may keep a signal's handler from running
                pass
            for future in futures:
                future.result()
    report.seconds, report.interrupted = time.monotonic() - start, stopped()


class _Search:
    def __init__(
        self, report: KernelReport, name: str, is_over: Callable[[], bool], found: Callable[[Bucket, Runtime], None]
    ) -> None:
        self.report, self.name, self.is_over, self.found = report, name, is_over, found
        self.coverage, self.start, self.on_failures = report.runtimes[name], time.monotonic(), 0.0
        self._drawing = threading.Lock()  # Hypothesis runs one test at a time

    def run(self, names: list[str]) -> None:
        graphs, spent = {name: self._graphs(name) for name in names}, dict.fromkeys(names, 0.0)
        shares = {name: len(built(name, {}).offered) ** 2 + 1 for name in names}
        unshrunk: dict[tuple[str, str], Trial] = {}  # the plainest that fails with each message
        with closing(Runtimes()) as pool:
            runtime = pool.get(self.name)
            patience = GIVE_UP_AFTER * (4 if runtime.operators else 1)
            while spent and not self.is_over():
                name, began = min(spent, key=spent.__getitem__), time.monotonic()
                self._try(next(graphs[name]), runtime, unshrunk)
                spent[name] += (time.monotonic() - began + 1e-3) / shares[name]
                if (counts := self.coverage.outcomes[name]).total() >= patience and not any(map(counts.get, RAN)):
                    del spent[name]
            for trial in unshrunk.values():
                self._enter(trial, runtime, is_shrunk=False)

    def _graphs(self, name: str) -> Iterator[OperatorGraph]:
        """The plainest comes first."""
        drawn: list[OperatorGraph] = []
        chance = random.Random(f"{self.report.seed} {name}")
        limits = settings(
            database=None, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
        )
        yield built(name, {})
        for turn in itertools.count():

            @seed(chance.getrandbits(32))
            @settings(limits, max_examples=min(FIRST_BATCH << turn, LARGEST_BATCH), derandomize=False)
            @given(operator_graphs([name]))
            def collect(graph: OperatorGraph) -> None:
                drawn.append(graph)

            with self._drawing:
                collect()
            yield from drawn[1:] or drawn
            drawn.clear()

    def _try(self, graph: OperatorGraph, runtime: Runtime, unshrunk: dict[tuple[str, str], Trial]) -> None:
        if self.report.causes.foretell(self.name, graph):
            return
        trial, coverage = tried(graph, runtime), self.coverage
        coverage.outcomes[graph.operator][trial.outcome] += 1
        self.report.elements += sum(y.value.size for y in trial.truth.values()) * (trial.outcome in RAN)
        if trial.outcome == Outcome.IMPRECISE:
            coverage.imprecise[graph.operator] = max(coverage.imprecise.get(graph.operator, 0), trial.accuracy.ratio)
        elif trial.outcome == Outcome.WRONG:
            self._enter(by_itself(shrunk(trial, runtime), runtime), runtime)
        elif trial.outcome == Outcome.FAILS:
            key, began = (graph.operator, gist(trial.run.reason)), time.monotonic()
            trial = min(unshrunk.pop(key, trial), trial, key=lambda each: len(each.graph.traits))
            if self.on_failures > FAILURES_SHARE * (began - self.start):
                unshrunk[key] = trial
            else:
                self._enter(shrunk(trial, runtime), runtime)
                self.on_failures += time.monotonic() - began

    def _enter(self, trial: Trial, runtime: Runtime, is_shrunk: bool = True) -> None:
        if same := self.report.causes.explaining(self.name, trial):
            same.cases += 1
        elif fault := confirmed(trial, runtime, is_shrunk):
            self.report.causes.add(fault)
            self.found(fault, runtime)
        else:
            self.coverage.unconfirmed.add(trial.graph.operator)
