"""Feeds batches of cases to a crew, and turns what comes back into tallies, findings and reproducers."""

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

from ..findings import Fault, Kind
from ..runtimes.process import Died
from . import reproducer
from .crew import Crew, Lane, lanes
from .ledger import Finding, Ledger
from .settings import Settings
from .tally import Tally
from .trial import Evidence, Outcome, shrink, try_case, try_recipes

FORMAT = 1
BATCHES_PER_WORKER = 2
T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """`fixed` cases are the same in every run. Only `counted` ones add to the number of cases."""

    pattern: str
    recipes: Sequence[Recipe]
    fixed: bool = False
    counted: bool = True


class Lost(Exception):
    """No worker with a lane's devices is left."""


class Run:
    """Results are taken in the order in which they were asked for, so that findings do not depend on timing."""

    def __init__(
        self, settings: Settings, crew: Crew, out: Path, watch: Callable[["Run"], None] = lambda _: None
    ) -> None:
        self.settings, self.crew, self.out, self.watch = settings, crew, out, watch
        self.started = time.monotonic()
        surveys = crew.surveys(settings)
        self.lanes, self.absent = lanes(surveys, settings.runtimes)
        self.subject = next(iter(surveys.values()))
        self.runtimes = list(dict.fromkeys(name for lane in self.lanes for name in lane.devices))
        self.tallies = {name: Tally(settings.pattern(name)) for name in settings.patterns}
        self.ledger = Ledger()
        self.lost: list[str] = []  # the devices whose workers all went away
        self.done = self.total = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def work(self, plans: dict[Lane, Iterator[Batch]], observe: Callable[[Batch, Outcome], None] | None = None) -> None:
        pending: deque[tuple[Lane, Batch, Future[list[Outcome]]]] = deque()
        while True:
            for lane, plan in plans.items():
                room = BATCHES_PER_WORKER * len(lane.workers) + 1 - sum(entry[0] is lane for entry in pending)
                for _, batch in zip(range(room), plan, strict=False):
                    pending.append((lane, batch, self._submit(lane, try_recipes, batch.pattern, batch.recipes)))
            if not pending:
                return
            lane, batch, future = pending.popleft()
            try:
                for outcome in sorted(self._outcomes(lane, batch, future), key=lambda outcome: len(outcome.traits)):
                    self._absorb(lane, batch, outcome)
                    if observe:
                        observe(batch, outcome)
            except Lost:
                if plans.pop(lane, None):
                    self.lost += [f"{name} on {device}" for name, (device, _) in lane.devices.items()]
            self.done += len(batch.recipes)
            self.watch(self)

    def replay(self, saved: reproducer.Reproducer) -> list[Finding]:
        """What the subject makes of a saved case now."""
        found = []
        for lane in self.lanes:
            outcome, after = self._wait(lane, self._submit(lane, try_case, saved.case))
            for fault in outcome.verdict.faults:
                why = saved.cause if fault.kind == saved.kind and not fault.known else ""
                found.append(self._enter(lane, Evidence(saved.case, after, fault), why))
                found[-1].cases += 1
        return found

    def _submit(self, lane: Lane, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.crew.submit(
            lane.workers, function, replace(self.settings, runtimes=tuple(lane.devices)), *arguments
        )

    def _wait(self, lane: Lane, future: Future[T]) -> T:
        while True:
            try:
                return future.result(0.5)
            except (TimeoutError, CancelledError) as error:
                if future.cancelled() or not self.crew.has_any(lane.workers):
                    future.cancel()
                    raise Lost from error
                self.watch(self)

    def _outcomes(self, lane: Lane, batch: Batch, future: Future[list[Outcome]]) -> list[Outcome]:
        """A result can be malformed enough to bring down the checker, and the worker with it."""
        try:
            return self._wait(lane, future)
        except Died as death:
            if len(batch.recipes) > 1:
                singles = [replace(batch, recipes=[recipe]) for recipe in batch.recipes]
                futures = [self._submit(lane, try_recipes, batch.pattern, single.recipes) for single in singles]
                return [
                    outcome for pair in zip(singles, futures, strict=True) for outcome in self._outcomes(lane, *pair)
                ]
            if case := batch.recipes[0].case(self.settings.pattern(batch.pattern)):
                fault = Fault(Kind.CRASH, f"While the result was judged, {death}", "the judge died")
                self._enter(lane, Evidence(case, None, fault)).cases += 1
            return []

    def _absorb(self, lane: Lane, batch: Batch, outcome: Outcome) -> None:
        tally = self.tallies[batch.pattern]
        tally.add_runs(outcome, lane.devices, batch.fixed)
        if batch.counted:
            tally.add_case(outcome, batch.fixed)
        for fault in outcome.verdict.faults:
            found = self.ledger.explaining(batch.pattern, fault, outcome.traits)
            if not found:
                found = self._enter(lane, self._wait(lane, self._submit(lane, shrink, batch.pattern, outcome, fault)))
            found.cases += batch.counted or bool(fault.runtime)
            found.fixed_cases += batch.fixed and not fault.runtime and batch.counted
            _label(found, lane, fault)

    def _enter(self, lane: Lane, evidence: Evidence, why: str = "") -> Finding:
        found, is_new = self.ledger.add(evidence.case.pattern, evidence.fault, evidence.case.traits, why)
        _label(found, lane, evidence.fault)
        if is_new:
            found.seconds = round(self.seconds, 1)
            found.reproducer = str(reproducer.save(self.out, found, evidence, self.provenance(), self.settings))
        return found

    def provenance(self) -> dict[str, Any]:
        devices = [(name, *device) for lane in self.lanes for name, device in lane.devices.items()]
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "subject": {"name": self.settings.subject_name, "version": self.subject.subject_version},
            "versions": {name: version(name) for name in ("fusecheck", "onnx", "numpy")}
            | {"python": platform.python_version(), "system": platform.system()},
            "devices": [dict(zip(("runtime", "device", "onnxruntime"), entry, strict=True)) for entry in devices],
        }

    def report(self, command: str, **details: Any) -> dict[str, Any]:
        findings = sorted(self.ledger.findings.values(), key=lambda found: (found.known, found.key))
        return {
            "format": FORMAT,
            "command": command,
            **self.provenance(),
            **details,
            "seconds": round(self.seconds, 1),
            "unavailable": self.absent,
            "lost": self.lost,
            "patterns": {name: tally.summary(self.runtimes) for name, tally in self.tallies.items()},
            "findings": [found.summary() for found in findings],
            "regressions": [],
            "notes": [],
        }


def _label(found: Finding, lane: Lane, fault: Fault) -> None:
    if fault.runtime in lane.devices and lane.devices[fault.runtime][0] not in found.devices:
        found.devices.append(lane.devices[fault.runtime][0])


def exit_status(report: dict[str, Any]) -> int:
    if report["regressions"] or any(not found["known"] for found in report["findings"]):
        return 1
    return 3 if report["lost"] else 0
