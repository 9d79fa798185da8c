"""One certification test: a pattern on a runtime, after its saved reproducers."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import onnx
import pytest
from onnx import ModelProto

from ..base.errors import BadInput, Unavailable
from ..base.scratch import scratch_folder
from ..base.text import counted, printable
from ..campaign.campaign import Campaign
from ..campaign.gate.gate import gated
from ..campaign.gate.loading import opened
from ..campaign.gate.update import update
from ..campaign.gate.validate import check_fit
from ..campaign.report import PatternSummary, Report
from ..campaign.reproducing import SavedCase
from ..campaign.settings import Settings
from ..campaign.workers.local import ThisProcess
from ..campaign.workers.worker_state import WorkerState
from ..judge.decide.verdict import Status
from ..reports import reach, wording
from ..reproducers.folders import check_out
from ..runtimes.pool import DEFAULT_RUNTIMES, canonical
from ..subjects.loading import reference_to
from ..subjects.subject import Limits, is_ours, start
from .options import PROFILES, PROPERTY
from .saved import out_folder, saved_in

OTHERS = "saved-reproducers"


def runtimes_of(config: pytest.Config, named: Sequence[str]) -> list[str]:
    try:
        return list(dict.fromkeys(map(canonical, config.option.fusecheck_runtime or named or DEFAULT_RUNTIMES)))
    except BadInput as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


@dataclass
class Certification:
    """`settings` hold what the user named, for all tests. `rules` are those of a subject that is an object."""

    settings: Settings
    baseline: Path | None
    seeds: Sequence[ModelProto | str | Path] = ()
    rules: dict[str, str] = field(default_factory=dict)
    is_named: bool = False  # the subject was given by its name
    _glances: dict[str, PatternSummary] = field(default_factory=dict)

    def locate(self, metafunc: pytest.Metafunc) -> None:
        """Complete the settings with what follows from the test's place, which only pytest knows."""
        settings, test, config = self.settings, metafunc.definition, metafunc.config
        if settings.sources or settings.rule_names:
            return
        if self.rules:
            name = ".".join([*([metafunc.cls.__qualname__] if metafunc.cls else []), test.name, "rules"])
            settings = replace(settings, subject=reference_to(metafunc.module, name))
        try:
            named_rules = _rules_of(settings.subject_name) if self.is_named else {}
            paths = [_seed_file(config, test.path.parent, seed, n) for n, seed in enumerate(self.seeds, 1)]
            self.settings = settings.with_sources(paths).with_rules(self.rules or named_rules)
        except BadInput as error:
            fail(str(error))

    def tests(self, config: pytest.Config) -> list[str]:
        """The patterns. One more test replays the reproducers that belong to none of them, if there are any."""
        has_others = saved_in(config).problems or self._saved_for(config, OTHERS)
        return [*self.settings.patterns, *([OTHERS] if has_others else [])]

    def _saved_for(self, config: pytest.Config, pattern: str) -> list[SavedCase]:
        own = self.settings.patterns
        cases = saved_in(config).cases
        return [each for each in cases if pattern == (each.case.pattern if each.case.pattern in own else OTHERS)]

    def _path(self, request: pytest.FixtureRequest) -> Path | None:
        return request.path.parent / self.baseline if self.baseline else None

    def run(self, request: pytest.FixtureRequest, state: WorkerState, pattern: str, runtime: str) -> None:
        """Pass, fail, or skip where other tests answer for this one."""

        def note(line: str) -> None:
            request.node.user_properties.append((PROPERTY, printable(line)))

        def skip(reason: str) -> NoReturn:
            note(f"{pattern} on {runtime}: {reason}")
            pytest.skip(printable(reason))

        options = request.config.option
        named, updating = options.fusecheck_runtime or self.settings.runtimes, options.fusecheck_update_baseline
        try:
            report = self._certify(request, state, pattern, (runtime,))
            for line in [*report.notes, *(f"known finding {f.key}: {f.cause}" for f in report.findings if f.known)]:
                note(line)
            failure, excuse = self._outcome(request, state, report, named)
            if updating and (path := self._path(request)):
                note(update(path, report, not (failure and report.verdict.exit_status())))
            if failure:
                fail(failure)
            if excuse:
                skip(excuse)
        except Unavailable as error:
            if named or options.fusecheck_strict or runtime == "cpu":
                fail(f"{wording.not_certified(runtime)} {error}")
            skip(f"{wording.not_certified(runtime)} {error}")
        except BadInput as error:
            fail(str(error))
        if report.replays:
            note(f"{pattern} on {runtime}: {counted(len(report.replays), 'reproducer')} replayed")
        if not report.patterns:
            return
        for line in reach.sentences(report) if named or runtime == "cpu" else ():
            note(line)
        summary, [device] = report.patterns[pattern], report.provenance.devices
        fused = "" if summary.mutants else f"{summary.fused}/{summary.variants} variants fused, "
        counts = f"{fused}{summary.executed[runtime]} cases run"
        worst = wording.ratio(max(run.worst_ratio for run in summary.runs))
        note(f"{pattern} on {runtime} ({device.device}): {counts}, worst error {worst} of its bound")

    def _outcome(
        self, request: pytest.FixtureRequest, state: WorkerState, report: Report, named: Sequence[str]
    ) -> tuple[str, str]:
        """Why the test fails, and why it is skipped. It passes if both are empty."""
        if report.verdict.status == Status.FAILED:
            return "\n\n".join(wording.failures(report)), ""
        strict, [runtime] = request.config.option.fusecheck_strict, report.required
        gaps = [*report.unverified_replays()]
        if not named and any(each.needs for each in report.replays):  # only a default runtime has a test of its own
            present = {each.name for each in state.runtimes.select(())[0]}
            orphans = [each for each in report.replays if each.needs and each.needs not in present]
            gaps += replace(report, required=[], replays=orphans).unverified_replays()
        if failing := [each.reason for each in gaps if strict or not each.accepted]:
            return f"Not verified on {runtime}: {'; '.join(failing)}", ""
        if not report.patterns:
            return "", "; ".join(f"as the baseline accepts, {each}" for each in gaps)
        if report.verdict.passed:
            return "", ""
        if any(not rule.fired for rule in report.rules):
            return f"Not verified: {'; '.join(map(str, report.verdict.unverified))}", ""
        unverified = "; ".join(each.reason for each in report.verdict.unverified)
        if excuse := self._excuse(request, state, report, named):
            return "", f"{excuse}: {unverified}"
        return f"Not verified on {runtime}: {unverified}", ""

    def _excuse(self, request: pytest.FixtureRequest, state: WorkerState, report: Report, named: Sequence[str]) -> str:
        """Why `certify` would not fail for this test's gaps, if it would not. It sees all patterns and runtimes."""
        [(pattern, summary)], strict = report.patterns.items(), request.config.option.fusecheck_strict
        others = (self._glance(state, name) for name in self.settings.patterns if name != pattern)
        if not report.verdict.exit_status(strict):
            return "not verified, as the baseline accepts"
        if summary.left_alone:
            skipped = pattern not in report.claimed and any(not other.left_alone for other in others)
            return "the subject leaves this pattern alone" if skipped else ""
        if summary.could_not_judge or len(runtimes_of(request.config, named)) == 1:
            return ""
        together = self._certify(request, state, pattern, tuple(map(canonical, named)))
        if not replace(together, required=[], replays=[]).verdict.exit_status(strict):
            return "another runtime ran its results"
        lacks_runtime = self.settings.default_patterns and together.unavailable and not strict
        if lacks_runtime and summary.without_kernel and any(not (o.left_alone or o.without_kernel) for o in others):
            return "left out, as no runtime here can run it"
        return ""

    def _glance(self, state: WorkerState, pattern: str) -> PatternSummary:
        """What the subject makes of another pattern's fixed cases. Its own tests may run in another process."""
        if pattern not in self._glances:
            with closing(ThisProcess(state)) as workers, scratch_folder() as out:
                report = gated(Campaign(self._narrowed([pattern], ("cpu",)), workers, out), 0, 0, None, None)
            if report.interrupted:
                raise KeyboardInterrupt
            self._glances[pattern] = report.patterns[pattern]
        return self._glances[pattern]

    def _narrowed(self, patterns: Sequence[str], runtimes: tuple[str, ...], samples_devices: bool = False) -> Settings:
        chosen = {name: self.settings.patterns[name] for name in patterns}
        return replace(self.settings, patterns=chosen, runtimes=runtimes, samples_devices=samples_devices)

    def _certify(
        self, request: pytest.FixtureRequest, state: WorkerState, pattern: str, runtimes: tuple[str, ...]
    ) -> Report:
        """With `--fusecheck-update-baseline` the run is held against the updated baseline, but that is not written."""
        config, path = request.config, self._path(request)
        options, saved = config.option, self._saved_for(config, pattern)
        updating, patterns = options.fusecheck_update_baseline, [] if pattern == OTHERS else [pattern]
        if pattern == OTHERS and (problems := saved_in(config).problems):
            raise BadInput("\n".join(problems))
        if baseline := opened(path, updating, self.settings):
            check_fit(baseline, self.settings, runtimes_of(config, self.settings.runtimes), updating)
            listed = {*baseline.patterns, *self.settings.claims}
            if self.settings.default_patterns and not updating and pattern not in listed:
                patterns = []  # a pattern of a later release must not break the gate
        if not (patterns or saved):
            pytest.skip(f"the baseline does not name {pattern}")
        examples = PROFILES.get(options.fusecheck_profile, None if baseline else PROFILES["quick"])
        check_out(out := out_folder(config))
        with closing(ThisProcess(state)) as workers:
            unnamed = not (options.fusecheck_runtime or self.settings.runtimes)
            campaign = Campaign(self._narrowed(patterns, runtimes, unnamed), workers, out)
            try:
                report = gated(campaign, examples, options.fusecheck_seed, baseline, path if updating else None, saved)
            except Unavailable as error:
                record = baseline.patterns.get(pattern) if baseline and not updating else None
                if record and any(map(record.runs.get, runtimes)):
                    raise BadInput(
                        f"The baseline {path} covers {runtimes[0]}, which no longer runs: {error}"
                    ) from error
                raise
        if report.interrupted:
            raise KeyboardInterrupt
        return report


def _seed_file(config: pytest.Config, folder: Path, seed: ModelProto | str | Path, number: int) -> Path:
    if not isinstance(seed, ModelProto):
        return folder / seed if (folder / seed).exists() or not Path(seed).exists() else Path(seed)
    config.add_cleanup((resources := ExitStack()).close)
    onnx.save(seed, path := resources.enter_context(scratch_folder()) / f"model-{number}.onnx")
    return path


def _rules_of(name: str) -> dict[str, str]:
    """Only its own process can tell whether a name stands for rules. If it cannot be loaded, the tests say so."""
    if is_ours(name) or "{input}" in name:
        return {}
    with suppress(BadInput), closing(start(name, Limits())) as subject:
        return subject.inspector.rules
    return {}


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(printable(message), pytrace=False) from None
