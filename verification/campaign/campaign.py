"""Feeds batches of cases to the workers, and turns what comes back into statistics, buckets and reproducers."""

import platform
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fusecheck.generators import Case
from fusecheck.generators.recipes import Recipe, described

from ..base.files import write
from ..judge.finding import Finding
from ..judge.judgement import Judgement
from ..privacy.data import is_private
from ..reproducers.folders import saving
from ..reproducers.formats import Tested
from ..reproducers.writer import Private
from ..runtimes.process import Died
from ..triage.buckets import Bucket
from . import reproducing
from .neighbourhood import pasting
from .neighbourhood.reach import Reach, reached_code
from .report import Provenance, Report
from .search.dedup import Buckets
from .settings import Settings, anchored
from .statistics import PatternStatistics
from .trial import TrialResult, try_recipes
from .workers.devices import Capabilities, DeviceGroup, capabilities, grouped
from .workers.local import Workers

BATCHES_PER_WORKER = 2
EXCUSED = (
    "onnxscript raises where a variable of {} matches one of the pattern's own nodes, as in t + t. "
    "It does so for any rule that does not check for it, so those cases do not count."
)
T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """`fixed` cases are the same in every run. Only `counted` ones add to the number of cases."""

    pattern: str
    recipes: Sequence[Recipe]
    fixed: bool = False
    counted: bool = True
    runtimes: tuple[str, ...] = ()  # the others then run only the results that these have no kernels for
    screening: bool = False

    def split(self, size: int) -> list["Batch"]:
        return [replace(self, recipes=self.recipes[n : n + size]) for n in range(0, len(self.recipes), size)]


Observe = Callable[[Batch, TrialResult], None]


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
    ) -> None:
        self.settings, self.workers, self.out, self.watch = settings, workers, out, watch
        self.started = time.monotonic()
        self.groups: list[DeviceGroup] = []
        self.absent: dict[str, str] = {}
        self.subject = Capabilities()
        self.statistics: dict[str, PatternStatistics] = {}
        self.buckets, self.reach = Buckets(), Reach()
        self.lost: list[str] = []  # the devices whose workers all went away
        self.notes: list[str] = []
        self.done = self.total = 0

    def start(self) -> None:
        """Raises BadInput if the subject, a pattern or a required runtime cannot be had."""
        if not self.groups:
            found = self.workers.on_each(capabilities, self.settings)
            self.groups, self.absent = grouped(found, bool(self.settings.runtimes) or self.settings.strict)
            self.subject = next(iter(found.values()))
        self.settings = self.settings.with_rules(self.subject.rules)
        self.statistics = {name: self._new_statistics(name) for name in self.settings.patterns}

    def _new_statistics(self, pattern: str) -> PatternStatistics:
        return PatternStatistics.of(self.settings.pattern(pattern))

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.devices))

    @property
    def claims(self) -> frozenset[str]:
        return self.settings.claims | self.subject.claims

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def work(self, plans: dict[DeviceGroup, Iterator[Batch]], observe: Observe | None = None) -> None:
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
                for result in sorted(self._results(group, batch, future), key=lambda result: len(result.traits)):
                    self._absorb(group, batch, result)
                    if observe:
                        observe(batch, result)
            except Lost:
                if plans.pop(group, None):
                    self.lost += [f"{name} on {device.device}" for name, device in group.devices.items()]
            self.done += len(batch.recipes)
            self.watch(self)

    def work_everywhere(self, batches: Sequence[Batch], observe: Observe | None = None) -> None:
        """Every device gets every case."""
        groups = [group for group in self.groups if self.workers.has_any(group.workers)] if self.lost else self.groups
        self.total += len(groups) * sum(len(batch.recipes) for batch in batches)
        plans = {g: iter([replace(b, counted=b.counted and g is groups[0]) for b in batches]) for g in groups}
        self.work(plans, observe)

    def enter_saved(self, group: DeviceGroup, saved: reproducing.SavedCase, findings: Sequence[Finding]) -> None:
        """Enter what the subject makes of a saved case now. The fault that it was saved for keeps its key."""
        for finding in findings:
            pattern, why = saved.case.pattern, ""
            if saved.manifest and finding.kind == saved.manifest.kind and not (finding.known or finding.origin):
                pattern, why = saved.manifest.pattern, saved.manifest.cause
            self._enter(group, pattern, saved.case, finding, why, saved).cases += 1

    def ask(self, group: DeviceGroup, task: Callable[..., T], *arguments: Any) -> T:
        return self.wait(group, self.submit(group, task, *arguments))

    def submit(self, group: DeviceGroup, task: Callable[..., T], *arguments: Any) -> Future[T]:
        settings = replace(self.settings, runtimes=tuple(group.devices))
        return self.workers.submit(group.workers, task, settings, *arguments)

    def _try(self, group: DeviceGroup, batch: Batch) -> Future[list[TrialResult]]:
        runtimes = tuple(name for name in batch.runtimes if name == "cpu" or name in group.devices)
        settings = replace(self.settings, runtimes=runtimes or tuple(group.devices))
        return self.workers.submit(group.workers, try_recipes, settings, batch.pattern, batch.recipes, batch.screening)

    def wait(self, group: DeviceGroup, future: Future[T]) -> T:
        while True:
            try:
                return future.result(0.5)
            except (TimeoutError, CancelledError) as error:
                if future.cancelled() or not self.workers.has_any(group.workers):
                    future.cancel()
                    raise Lost from error
                self.watch(self)

    def _results(self, group: DeviceGroup, batch: Batch, future: Future[list[TrialResult]]) -> list[TrialResult]:
        """The batch's results. A model may be malformed enough to bring down the worker, and is then not verified."""
        try:
            results = self.wait(group, future)
        except Died as death:
            if len(batch.recipes) > 1:
                singles = batch.split(1)
                futures = [self._try(group, single) for single in singles]
                return [result for pair in zip(singles, futures, strict=True) for result in self._results(group, *pair)]
            judgement = Judgement(
                unjudged=f"while the result was judged, {str(death).partition(':')[0]}", undefined=True
            )
            return self._unjudged(batch.pattern, batch.recipes[0], judgement)
        lacking = [o for o in results if any(m.unsupported for m in o.judgement.measurements.values())]
        if not (batch.runtimes and batch.counted and lacking):
            return results
        again = replace(batch, recipes=[result.recipe for result in lacking], runtimes=())
        return [o for o in results if o not in lacking] + self._results(group, again, self._try(group, again))

    def _unjudged(self, pattern: str, recipe: Recipe, judgement: Judgement) -> list[TrialResult]:
        case = recipe.case(self.settings.pattern(pattern))
        return [TrialResult(case.traits, case.dtype, recipe, judgement)] if case else []

    def _absorb(self, group: DeviceGroup, batch: Batch, result: TrialResult) -> None:
        statistics = self.statistics[batch.pattern]
        if result.trace.excused and result.invalid and (note := EXCUSED.format(batch.pattern)) not in self.notes:
            self.notes.append(note)
        if result.screened:
            return
        found = self._buckets_of(group, batch.pattern, result)
        statistics.add_runs(result, group.devices, batch.fixed)
        if batch.counted:
            statistics.add_case(result, batch.fixed)
            self.reach.add(batch.pattern, result)
        for finding, bucket in found:
            bucket.cases += batch.counted or bool(finding.runtime)
            if batch.fixed and self._is_listed(bucket, batch.pattern, finding):
                name = described(result.recipe.pins)
                bucket.shown_in[name] = bucket.shown_in.get(name) or not finding.assumed
            _label(bucket, group, finding)

    def _buckets_of(self, group: DeviceGroup, pattern: str, result: TrialResult) -> list[tuple[Finding, Bucket]]:
        """Each of a case's findings, with the bucket of its cause. One that no bucket explains is shrunk and saved."""
        found = []
        for finding in result.judgement.findings:
            if not (bucket := self.buckets.explaining(pattern, finding, result.traits)):
                bucket = self._enter(group, pattern, *self.ask(group, reproducing.shrink, pattern, result, finding))
            found.append((finding, bucket))
        return found

    def _is_listed(self, bucket: Bucket, pattern: str, finding: Finding) -> bool:
        """Whether a baseline lists the fixed case that shows this."""
        return not finding.known

    def _enter(
        self,
        group: DeviceGroup,
        pattern: str,
        case: Case,
        finding: Finding,
        why: str = "",
        saved: reproducing.SavedCase | None = None,
    ) -> Bucket:
        bucket, is_new = self.buckets.add(pattern, finding, case.traits, why, finding.blamed_pass in self.subject.rules)
        _label(bucket, group, finding)
        if not is_new:
            return bucket
        bucket.seconds, private = round(self.seconds, 1), None
        if saved and (saved.key, saved.subject) == (bucket.key, anchored(self.settings.subject_name)):
            bucket.reproducer = str(saved.folder)  # it may be committed, so it stays as it is
            bucket.test = pasting.pasted_test(bucket, self.settings.subject_name, case)
            return bucket
        if is_private(case):
            sources = [*saved.folder.glob("*.onnx")] if saved else [*self.settings.sources.values()]
            private = Private(self.ask(group, reproducing.on_stand_ins, case, finding), sources)
        with saving(self.notes.append):
            bucket.reproducer = str(reproducing.save(self.out, bucket, case, self.provenance(), self.settings, private))
            bucket.test = pasting.pasted_test(bucket, self.settings.subject_name, case)
            if bucket.test:
                write(Path(bucket.reproducer, pasting.FILE), bucket.test)
        return bucket

    def provenance(self) -> Provenance:
        versions = {name: version(name) for name in ("fusecheck", "onnx", "numpy")}
        return Provenance(
            datetime.now(UTC).isoformat(timespec="seconds"),
            Tested(self.settings.subject_name, self.subject.subject_version),
            versions | {"python": platform.python_version(), "system": platform.system()},
            [device for group in self.groups for device in group.devices.values()],
        )

    def report(self, command: str, seed: int, interrupted: bool = False) -> Report:
        rules, seeds = self.reach.summary(self.settings)
        if self.groups and not interrupted:
            with suppress(Died, Lost):
                for each in *rules, *seeds:
                    each.code = self.ask(self.groups[0], reached_code, each.pattern, self.reach.arcs_of(each))
        return Report(
            command,
            self.provenance(),
            seed,
            round(self.seconds, 1),
            list(self.settings.runtimes),
            self.subject.target,
            self.absent,
            self.lost,
            {name: statistics.summary(self.runtimes) for name, statistics in self.statistics.items()},
            sorted(self.buckets.by_key.values(), key=lambda found: (found.known, found.key)),
            notes=[*self.notes],
            claimed=sorted(self.claims),
            interrupted=interrupted,
            rules=rules,
            seeds=seeds,
            default_patterns=self.settings.default_patterns,
        )


def _label(found: Bucket, group: DeviceGroup, finding: Finding) -> None:
    if finding.runtime in group.devices and group.devices[finding.runtime].device not in found.devices:
        found.devices.append(group.devices[finding.runtime].device)
