"""The work of a campaign: give cases to the subject, and have what comes back judged."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import Recipe

from ..judge.finding import Counterexample, Finding, Kind
from ..judge.judge import judge
from ..judge.judgement import Judgement
from ..judge.request import MANY_CASES, ONE_CASE, Budget, Request, Rewrite
from ..judge.run.compare.device import NO_KERNEL
from ..judge.run.compare.known_deviations import shows
from ..model.model import Model
from ..model.traverse import opset
from ..privacy.data import is_private
from ..runtimes.runtime import Failure
from ..subjects.branches import Trace
from ..subjects.subject import Subject
from ..triage.shrinking import Traits
from .expected_fusion import missed
from .search.mutant_filter import runnable, well_formed
from .search.screen import looks_right
from .search.shrink import plainest_case
from .search.structure import structure
from .settings import Settings
from .workers.worker_state import WorkerState

KERNEL_WORK = 2e7  # for the kernels of a case, at other sizes


@dataclass
class Attempt:
    """What the subject made of a case."""

    case: Case
    result: ModelProto | Finding
    trace: Trace = field(default_factory=Trace)
    recipe: Recipe = field(default_factory=Recipe)

    @cached_property
    def fired(self) -> bool:
        """Whether it rewrote anything, or failed at it. Saving a model anew, or storing its Constants, is none."""
        if isinstance(self.result, Finding) or self.trace.fired:
            return True
        before, after = self.case.model, self.result
        return before != after and (opset(before) != opset(after) or structure(before) != structure(after))


@dataclass
class TrialResult:
    """`fused` is None for a near miss, and for a mutant whether it was rewritten. An `invalid` one was not tried.

    A model that comes back unchanged needs no judging. One that was only `screened` is no evidence, and does not count.
    """

    traits: Traits
    dtype: str
    recipe: Recipe = field(default_factory=Recipe)
    judgement: Judgement = field(default_factory=Judgement)
    fused: bool | None = None
    unchanged: bool = False
    invalid: bool = False
    screened: bool = False
    offered: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the further mutations of a mutant
    rewrite: object = None  # equal for mutants that were rewritten in the same way
    trace: Trace = field(default_factory=Trace)


def try_recipes(
    state: WorkerState, settings: Settings, pattern: str, recipes: Sequence[Recipe], screening: bool = False
) -> list[TrialResult]:
    """Try many cases. Their findings come without counterexamples, since only the first of each is shrunk.

    In `screening`, only those are judged that look wrong, and only those count that have a finding.
    """
    found, unjudged = settings.pattern(pattern), []

    def attempts() -> Iterator[Attempt]:
        for recipe in recipes:
            case, trace = None, Trace()
            try:
                if not (case := well_formed(found, recipe)):
                    continue
                attempt = _attempt(state, settings, recipe, case)
                if recipe.source and attempt.trace.excused and case.traits.keys() != {"seed"}:
                    trace = Trace(excused=True)
                    raise InvalidGraph("onnxscript raises for any rule")
                if screening and _looks_right(state, attempt):
                    result = TrialResult(case.traits, case.dtype, recipe, fused=attempt.fired, offered=case.offered)
                    unjudged.append(replace(result, trace=attempt.trace))
                elif recipe.source and attempt.result != case.model:  # most neighbours are left alone, and need no run
                    yield replace(attempt, case=runnable(state, case))
                else:
                    yield attempt
            except InvalidGraph:
                offered = case.offered if case else {}
                unjudged.append(TrialResult({}, "", recipe, invalid=True, offered=offered, trace=trace))

    results = _judged(state, settings, attempts(), MANY_CASES) + unjudged
    for result in results:
        if pattern in settings.rule_names:  # another rule of the set may have fired in its place
            result.fused = bool(result.fused) and pattern in result.trace.fired
        judgement = result.judgement
        judgement.findings = [replace(finding, counterexample=None) for finding in judgement.findings]
        judgement.regions = []
        result.screened = screening and not judgement.findings
    return results


def _looks_right(state: WorkerState, attempt: Attempt) -> bool:
    case, result = attempt.case, attempt.result
    if isinstance(result, Finding):
        return False
    return result == case.model or looks_right(state.runtimes.get("cpu"), case, result)


def try_case(
    state: WorkerState, settings: Settings, case: Case, without: Sequence[str] = (), budget: Budget = ONE_CASE
) -> TrialResult:
    """Try one case, `without` these passes of the subject. Its counterexamples are the whole case."""
    attempt = rewritten_by(state.subject(settings), case, without)
    [result] = _judged(state, settings, [attempt], budget)
    result.judgement.findings = [on_whole_case(finding, case, attempt.result) for finding in result.judgement.findings]
    return result


def try_where_it_runs(state: WorkerState, settings: Settings, case: Case) -> TrialResult:
    """Try it on the runtimes that are named, or else on the CPU, and on the default ones if the CPU has no kernel."""
    result = try_case(state, replace(settings, runtimes=settings.runtimes or ("cpu",)), case)
    if settings.runtimes or not result.judgement.lacks_kernels:
        return result
    return try_case(state, replace(settings, runtimes=tuple(each.name for each in state.runtimes.select(())[0])), case)


def on_whole_case(finding: Finding, case: Case, rewritten: object = None) -> Finding:
    """The finding with the case as its counterexample, and with the probe that shows it among the feeds."""
    witness = finding.counterexample and finding.counterexample.witness
    is_probe = witness and not any(all(feed.get(name) is x for name, x in witness.items()) for feed in case.feeds)
    after = Model(rewritten) if isinstance(rewritten, ModelProto) else None
    feeds = [*case.feeds, witness] if witness and is_probe else case.feeds
    return replace(finding, counterexample=Counterexample(Model(case.model), after, feeds))


def rewritten_by(subject: Subject, case: Case, without: Sequence[str] = ()) -> Attempt:
    without = [*without, *subject.inspector.rivals(case.pattern)]
    result = subject.rewrite(case.model, without, is_private(case))
    attempt = Attempt(case, result, subject.inspector.trace)
    # Where no rule fired, onnxscript has only saved the model anew.
    return replace(attempt, result=case.model) if subject.inspector.rules and not attempt.fired else attempt


def _attempt(state: WorkerState, settings: Settings, recipe: Recipe, case: Case) -> Attempt:
    """Raises InvalidGraph for a mutant that does not count."""
    subject, known = state.subject(settings), state.fatal[settings.subject_name, case.pattern]
    if case.is_mutant and not recipe.source:
        case = runnable(state, case)
    assumed = next((finding for traits, finding in known if traits.items() <= case.traits.items()), None)
    attempt = Attempt(case, replace(assumed, assumed=True)) if assumed else rewritten_by(subject, case)
    if isinstance(result := attempt.result, Finding) and result.fatal and not assumed:
        case = runnable(state, case) if recipe.source else case
        plainest = plainest_case(
            state, settings, recipe, case, lambda other: rewritten_by(subject, other).result == result
        )
        known.append((plainest.traits, result))
    return replace(attempt, recipe=recipe)


def _judged(state: WorkerState, settings: Settings, attempts: Iterable[Attempt], budget: Budget) -> list[TrialResult]:
    subject, changed = state.subject(settings), list[tuple[Attempt, TrialResult]]()
    tried: list[tuple[Case, TrialResult, Finding | None]] = []

    def rewrites() -> Iterator[Rewrite]:
        for attempt in attempts:
            case, rewritten = attempt.case, attempt.result
            result = TrialResult(case.traits, case.dtype, attempt.recipe, trace=attempt.trace)
            result.fused = None if case.near_miss and not case.is_mutant else False
            result.offered = case.offered if case.is_mutant else {}
            if isinstance(rewritten, Finding):
                result.judgement.findings.append(rewritten)
                tried.append((case, result, None))
                continue
            after, result.unchanged = Model(rewritten), rewritten == case.model
            if case.is_mutant or not (case.expects_fusion or case.near_miss):
                result.fused, result.rewrite = attempt.fired, _rewrite_of(case, after)
            tried.append((case, result, missed(case, after) if case.expects_fusion else None))
            if not result.unchanged:
                changed.append((attempt, result))
                rewrite = Rewrite(
                    Model(case.model), after, case.feeds, case.irrationals, subject.target, generated=True
                )
                yield replace(rewrite, kernel_work=KERNEL_WORK if _is_plain_and_open(case) else 0)

    runtimes = [*map(state.runtimes.get, settings.runtimes)]
    max_loss = math.inf if subject.lossy else None  # how much a made-up graph loses says nothing of the subject
    request = Request(runtimes, max_loss=max_loss, budget=budget, kernels=[state.runtimes.get("cpu")])
    judgements = judge(rewrites(), request)
    for (attempt, result), judgement in zip(changed, judgements, strict=True):
        result.judgement = judgement
        if "seed" in attempt.case.traits and not subject.target and (lost := _lost_kernel(state, attempt, judgement)):
            judgement.findings.append(lost)
        # With nothing to compare, it could show a fault but cannot count as a case that passed.
        result.invalid = attempt.case.has_empty_tensor and bool(judgement.unjudged) and not judgement.findings
    for case, result, miss in tried:
        if not case.expects_fusion or any(not finding.runtime for finding in result.judgement.findings):
            continue
        result.fused = miss is None
        if miss and case.pattern in settings.claims | subject.claims:
            result.judgement.findings.append(miss)
    return [result for _, result, _ in tried]


def _is_plain_and_open(case: Case) -> bool:
    """Other variants bring in the same kernels, so only these are run at many sizes."""
    return case.traits.get("dimensions") == "symbolic" and case.traits.keys() <= {"dimensions", "type"}


def _lost_kernel(state: WorkerState, attempt: Attempt, judgement: Judgement) -> Finding | None:
    """The CPU provider ran the original, and has the result's operators, but not for their types or their opset."""
    measured = judgement.measurements.get("cpu")
    if not (measured and measured.no_kernel and isinstance(attempt.result, ModelProto)):
        return None
    gained = Model(attempt.result).operators.keys() - Model(attempt.case.model).operators.keys() - {"Constant"}
    if not gained <= state.runtimes.get("cpu").operators:
        return None
    measured.no_kernel = False
    statement = f"The original runs on cpu, but the result does not: {measured.not_run} in this type and opset."
    return Finding(Kind.INVALID, NO_KERNEL, statement, operators=sorted(gained), runtime="cpu", failure=Failure.LOAD)


def _rewrite_of(case: Case, after: Model) -> object:
    """Which operators went, and which came."""
    old, new = Model(case.model).operators, after.operators
    return *(tuple(sorted(change.keys() - {"Constant"})) for change in (old - new, new - old)), case.dtype


def known_faults(state: WorkerState, settings: Settings, operators: set[str]) -> list[tuple[Finding, bool]]:
    """Each documented fault of the runtimes' kernels for these operators, and whether it is still there."""
    return [
        (Finding(Kind.KERNEL, known.cause, runtime=runtime.name, known_in=known.operator), shows(runtime, known))
        for runtime in map(state.runtimes.get, settings.runtimes)
        for known in runtime.known_faults
        if known.operator in operators
    ]
