"""What a campaign yields. Every output, and the exit status, is made from this one value."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..base.errors import Unavailable
from ..base.text import counted
from ..judge.decide.verdict import Unverified, Verdict, decide
from ..reproducers.formats import Device, Tested
from ..triage.buckets import Bucket
from .neighbourhood.reach import Reached

FORMAT = 1
FLOAT64 = "float64"  # stands for the questions that need no runtime
NOTHING_REWRITTEN = "nothing was rewritten, so nothing was verified"
NEVER_FIRED = "the rule never fired; give a model that it rewrites, with --from or seeds="


@dataclass(frozen=True)
class Provenance:
    created: str
    subject: Tested
    versions: dict[str, str]
    devices: list[Device]


@dataclass(frozen=True)
class Regression:
    pattern: str
    runtime: str
    message: str


@dataclass
class Replay:
    """What came of a saved reproducer."""

    folder: str
    key: str
    fails: bool = False
    gap: str = ""  # what was not verified, as in "cpu: no kernel"
    accepted: bool = False  # that gap, by a baseline
    needs: str = ""  # the runtime that saw its fault, if the run is without it

    @property
    def is_gone(self) -> bool:
        return not (self.fails or self.gap or self.needs)


@dataclass(frozen=True)
class DeviceSummary:
    """One device and one type."""

    runtime: str
    device: str
    type: str
    executed: int
    worst_ratio: float
    worst_fixed_ratio: float  # among the cases that every run holds, which can be compared between runs
    masked_share: float
    known_deviation: int  # cases that were held against it instead of the truth
    every_float16: int
    not_run: dict[str, int]
    ratios: list[tuple[float, int]]


@dataclass(frozen=True)
class Mutants:
    drawn: int
    valid: int
    rewritten: int


@dataclass
class PatternSummary:
    """`unverified` maps a place and a reason, as in "cpu: no kernel", to the fixed cases that it holds for."""

    cases: int
    variants: int
    fused: int
    near_misses: int
    unchanged: int
    without_kernel: int  # on every runtime
    elements: int
    executed: dict[str, int]
    could_not_judge: dict[str, int]
    unverified: dict[str, list[str]]
    runs: list[DeviceSummary]
    coverage: dict[str, int]
    fixed_variants: dict[str, bool]
    fixed_cases: list[str] = field(default_factory=list)
    examples: int = 0
    mutants: Mutants | None = None
    accepted: list[str] = field(default_factory=list)  # the reasons in `unverified` that a baseline accepts
    kernel_sizes: dict[str, list[int]] = field(default_factory=dict)  # at which new kernels ran, by runtime

    @property
    def left_alone(self) -> bool:
        return 0 < self.cases == self.unchanged

    def why_not_run(self, runtime: str) -> str:
        if self.executed.get(runtime):
            return ""
        reasons = dict.fromkeys(why for run in self.runs if run.runtime == runtime for why in run.not_run)
        return "; ".join(reasons) or NOTHING_REWRITTEN


@dataclass
class Report:
    """`required` runtimes were asked for by name. `lost` are the devices whose workers all went away."""

    command: str
    provenance: Provenance
    seed: int
    seconds: float
    required: list[str]
    target: str
    unavailable: dict[str, str]
    lost: list[str]
    patterns: dict[str, PatternSummary]
    findings: list[Bucket]
    graph_seed: int = 0
    examples: int = 0
    failures_replayed: int = 0
    replays: list[Replay] = field(default_factory=list)
    rules: list[Reached] = field(default_factory=list)
    seeds: list[Reached] = field(default_factory=list)  # the user's examples
    interrupted: bool = False
    regressions: list[Regression] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    claimed: list[str] = field(default_factory=list)
    default_patterns: bool = False  # the user named none

    @property
    def skipped(self) -> list[str]:
        """The patterns that the subject leaves alone and does not claim, provided that it rewrites another."""
        if all(summary.cases == summary.unchanged for summary in self.patterns.values()):
            return []
        owed = {*self.claimed, *(rule.pattern for rule in self.rules)}
        return [name for name, summary in self.patterns.items() if summary.left_alone and name not in owed]

    @property
    def left_out(self) -> list[str]:
        """The patterns that nobody named, and whose results only an absent runtime could run."""
        if not (self.default_patterns and self.unavailable):
            return []
        lacking = [name for name, s in self.patterns.items() if s.without_kernel]
        return lacking if self.patterns.keys() - {*lacking, *self.skipped} else []

    @property
    def new_findings(self) -> list[Bucket]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def incomplete(self) -> bool:
        return bool(self.lost) or self.interrupted

    @property
    def verdict(self) -> Verdict:
        summaries = self.patterns.values()
        ran = dict.fromkeys(name for summary in summaries for name, count in summary.executed.items() if count)
        failures = len(self.new_findings) + len(self.regressions)
        return decide(failures, self._unverified(), ran, sum(summary.elements for summary in summaries))

    def _unverified(self) -> Iterator[Unverified]:
        for device in self.lost:
            yield Unverified(f"every worker with {device} was lost", "", device.split()[0], Unavailable.exit_status)
        if self.interrupted:
            yield Unverified("the run was interrupted")
            return
        yield from self.unverified_replays()
        idle = [rule.pattern for rule in self.rules if not rule.fired]
        yield from (Unverified(NEVER_FIRED, pattern) for pattern in idle)
        excused = {*self.skipped, *self.left_out, *idle}
        for name, summary in self.patterns.items():
            unverified = [*_unjudged(summary), *([] if name in excused else self._not_run(name, summary))]
            yield from (replace(each, pattern=name) for each in unverified)

    def unverified_replays(self) -> Iterator[Unverified]:
        """Runtimes that are named leave out the others on purpose."""
        for each in (each for each in self.replays if not each.fails):
            if each.gap:
                yield Unverified(f"the reproducer {each.folder} was not verified ({each.gap})", accepted=each.accepted)
            if each.needs and not self.required:
                yield Unverified(f"the reproducer {each.folder} needs {each.needs}, which this run is without")

    def _not_run(self, pattern: str, summary: PatternSummary) -> Iterator[Unverified]:
        if summary.cases == summary.unchanged:
            yield Unverified(NOTHING_REWRITTEN if summary.cases else "no case was tried")
            return
        accepted = {reason.partition(":")[0] for reason in summary.accepted}
        if not any(summary.executed.values()):
            owed = list(summary.executed)
        else:
            # What was made for one runtime need not have kernels on another.
            owed = [] if summary.executed.get(self.target) else self.required
            if summary.without_kernel:
                reason = f"no runtime has the kernels for {counted(summary.without_kernel, 'result')}"
                yield Unverified(reason, accepted=accepted >= summary.executed.keys())
        for name in owed:
            if why := summary.why_not_run(name):
                yield Unverified(f"not run on {name}: {why}", runtime=name, accepted=name in accepted)


def _unjudged(summary: PatternSummary) -> Iterator[Unverified]:
    for why, count in summary.could_not_judge.items():
        reason = f"could not judge the meaning of {counted(count, 'case')}: {why}"
        yield Unverified(reason, accepted=f"{FLOAT64}: {why}" in summary.accepted)
