"""Feeds batches of cases to the workers, and turns what comes back into tallies, findings and reproducers."""

import platform
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fusecheck.generators.recipes import Recipe

from ..compare.finding import Finding
from ..judge.questions import Answers
from ..reproducers import case_folder
from ..runtimes.process import Died
from .report import Bucket, Provenance, Report, Tested
from .search.dedup import Buckets
from .settings import Settings
from .statistics import PatternStatistics, described
from .trial import Evidence, TrialResult, shrink, try_case, try_recipes
from .workers.devices import Capabilities, DeviceGroup, capabilities, grouped
from .workers.local import Workers

BATCHES_PER_WORKER = 2
T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """`fixed` cases are the same in every run. Only `counted` ones add to the number of cases."""

    pattern: str
    recipes: Sequence[Recipe]
    fixed: bool = False
    counted: bool = True
    runtimes: tuple[str, ...] = ()  # the others then run only the results that these have no kernels for


class Lost(Exception):
    """No worker with a group's devices is left."""


class Campaign:
    """Results are taken in the order in which they were asked for, so that findings do not depend on timing."""

    def __init__(
        self,
        settings: Settings,
        workers: Workers,
        out: Path,
        watch: Callable[["Campaign"], None] = lambda _: None,
        sources: Sequence[Path] = (),
    ) -> None:
        """`sources` are the user's models that cases are made from."""
        self.sources = sources
        self.settings, self.workers, self.out, self.watch = settings, workers, out, watch
        self.started = time.monotonic()
        self.groups: list[DeviceGroup] = []
        self.absent: dict[str, str] = {}
        self.subject = Capabilities()
        self.statistics: dict[str, PatternStatistics] = {}
        self.buckets = Buckets()
        self.lost: list[str] = []  # the devices whose workers all went away
        self.done = self.total = 0

    def start(self) -> None:
        """Raises BadInput if the subject, a pattern or a required runtime cannot be had."""
        found = self.workers.on_each(capabilities, self.settings)
        self.groups, self.absent = grouped(found, bool(self.settings.runtimes) or self.settings.strict)
        self.subject = next(iter(found.values()))
        self.statistics = {name: PatternStatistics(self.settings.pattern(name)) for name in self.settings.patterns}

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.devices))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def work(
        self, plans: dict[DeviceGroup, Iterator[Batch]], observe: Callable[[Batch, TrialResult], None] | None = None
    ) -> None:
        pending: deque[tuple[DeviceGroup, Batch, Future[list[TrialResult]]]] = deque()
        while True:
            for group, plan in plans.items():
                room = BATCHES_PER_WORKER * len(group.workers) + 1 - sum(entry[0] is group for entry in pending)
                for _, batch in zip(range(room), plan, strict=False):
                    pending.append((group, batch, self._try(group, batch)))
            if not pending:
                return
            group, batch, future = pending.popleft()
            try:
                for outcome in sorted(self._outcomes(group, batch, future), key=lambda outcome: len(outcome.traits)):
                    self._absorb(group, batch, outcome)
                    if observe:
                        observe(batch, outcome)
            except Lost:
                if plans.pop(group, None):
                    self.lost += [f"{name} on {device.device}" for name, device in group.devices.items()]
            self.done += len(batch.recipes)
            self.watch(self)

    def replay(self, saved: case_folder.Reproducer) -> list[Bucket]:
        """What the subject makes of a saved case now."""
        found = []
        for group in self.groups:
            outcome, after = self.ask(group, try_case, saved.case)
            for fault in outcome.answers.faults:
                why = saved.cause if fault.kind == saved.kind and not (fault.known or fault.origin) else ""
                found.append(self._enter(group, Evidence(saved.case, after, fault), why))
                found[-1].cases += 1
        return found

    def ask(self, group: DeviceGroup, task: Callable[..., T], *arguments: Any) -> T:
        settings = replace(self.settings, runtimes=tuple(group.devices))
        return self._wait(group, self.workers.submit(group.workers, task, settings, *arguments))

    def _try(self, group: DeviceGroup, batch: Batch) -> Future[list[TrialResult]]:
        settings = replace(self.settings, runtimes=batch.runtimes or tuple(group.devices))
        return self.workers.submit(group.workers, try_recipes, settings, batch.pattern, batch.recipes)

    def _wait(self, group: DeviceGroup, future: Future[T]) -> T:
        while True:
            try:
                return future.result(0.5)
            except (TimeoutError, CancelledError) as error:
                if future.cancelled() or not self.workers.has_any(group.workers):
                    future.cancel()
                    raise Lost from error
                self.watch(self)

    def _outcomes(self, group: DeviceGroup, batch: Batch, future: Future[list[TrialResult]]) -> list[TrialResult]:
        """A result can be malformed enough to bring down the checker, and the worker with it. That is no verdict."""
        try:
            outcomes = self._wait(group, future)
        except Died as death:
            if len(batch.recipes) > 1:
                singles = [replace(batch, recipes=[recipe]) for recipe in batch.recipes]
                futures = [self._try(group, single) for single in singles]
                return [
                    outcome for pair in zip(singles, futures, strict=True) for outcome in self._outcomes(group, *pair)
                ]
            case = batch.recipes[0].case(self.settings.pattern(batch.pattern))
            answers = Answers(unjudged=f"while the result was judged, {str(death).partition(':')[0]}", undefined=True)
            return [TrialResult(case.traits, case.dtype, batch.recipes[0], answers)] if case else []
        lacking = [o for o in outcomes if any(m.unsupported for m in o.answers.measurements.values())]
        if not (batch.runtimes and lacking):
            return outcomes
        again = replace(batch, recipes=[outcome.recipe for outcome in lacking], runtimes=())
        return [o for o in outcomes if o not in lacking] + self._outcomes(group, again, self._try(group, again))

    def _absorb(self, group: DeviceGroup, batch: Batch, outcome: TrialResult) -> None:
        tally = self.statistics[batch.pattern]
        tally.add_runs(outcome, group.devices, batch.fixed)
        if batch.counted:
            tally.add_case(outcome, batch.fixed)
        for fault in outcome.answers.faults:
            found = self.buckets.explaining(batch.pattern, fault, outcome.traits)
            if not found:
                found = self._enter(group, self.ask(group, shrink, batch.pattern, outcome, fault))
            found.cases += batch.counted or bool(fault.runtime)
            if batch.fixed and not fault.known:
                name = described(outcome.recipe.pins)
                found.shown_in[name] = found.shown_in.get(name) or not fault.assumed
                found.fixed_cases = len(found.shown_in)
            _label(found, group, fault)

    def _enter(self, group: DeviceGroup, evidence: Evidence, why: str = "") -> Bucket:
        found, is_new = self.buckets.add(
            evidence.case.pattern, evidence.fault, evidence.case.traits, why, evidence.culprit
        )
        _label(found, group, evidence.fault)
        if is_new:
            found.seconds = round(self.seconds, 1)
            found.reproducer = str(case_folder.save(self.out, found, evidence, self.provenance(), self.settings))
        return found

    def provenance(self) -> Provenance:
        versions = {name: version(name) for name in ("fusecheck", "onnx", "numpy")}
        return Provenance(
            datetime.now(UTC).isoformat(timespec="seconds"),
            Tested(self.settings.subject_name, self.subject.subject_version),
            versions | {"python": platform.python_version(), "system": platform.system()},
            [device for group in self.groups for device in group.devices.values()],
        )

    def report(self, command: str, seed: int) -> Report:
        return Report(
            command,
            self.provenance(),
            seed,
            round(self.seconds, 1),
            list(self.settings.runtimes),
            self.subject.target,
            self.absent,
            self.lost,
            {name: tally.summary(self.runtimes) for name, tally in self.statistics.items()},
            sorted(self.buckets.findings.values(), key=lambda found: (found.known, found.key)),
            claimed=sorted(self.settings.claims | self.subject.claims),
            default_patterns=self.settings.default_patterns,
        )


def _label(found: Bucket, group: DeviceGroup, fault: Finding) -> None:
    if fault.runtime in group.devices and group.devices[fault.runtime].device not in found.devices:
        found.devices.append(group.devices[fault.runtime].device)
