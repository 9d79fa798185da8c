"""The work of a campaign: give cases to the subject, and have what comes back judged."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import Recipe

from ..compare.finding import Counterexample, Finding, Kind
from ..compare.known_deviations import shows
from ..judge.judge import judge
from ..judge.judgement import Judgement
from ..judge.request import MANY_CASES, ONE_CASE, Budget, Request, Rewrite
from ..model.model import Model
from ..model.traverse import opset
from ..privacy.data import is_private
from .expected_fusion import missed
from .search.mutant_filter import valid_case
from .search.shrink import plainest_case
from .settings import Settings
from .workers.worker_state import Traits, WorkerState

Attempt = tuple[Recipe, Case, ModelProto | Finding]  # with what the subject made of the case


@dataclass
class TrialResult:
    """`fused` is None for a near miss, and for a mutant whether it was rewritten. An `invalid` one was not tried.

    A model that comes back unchanged needs no judging.
    """

    traits: Traits
    dtype: str
    recipe: Recipe = field(default_factory=Recipe)
    judgement: Judgement = field(default_factory=Judgement)
    fused: bool | None = None
    unchanged: bool = False
    invalid: bool = False
    offered: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the further mutations of a mutant
    rewrite: object = None  # equal for mutants that were rewritten in the same way


def try_recipes(state: WorkerState, settings: Settings, pattern: str, recipes: Sequence[Recipe]) -> list[TrialResult]:
    """Try many cases. Their findings come without counterexamples, since only the first of each is shrunk."""
    found, invalid = settings.pattern(pattern), []

    def attempts() -> Iterator[Attempt]:
        for recipe in recipes:
            try:
                case = valid_case(state, found, recipe)
            except InvalidGraph:
                invalid.append(TrialResult({}, "", recipe, invalid=True))
                continue
            if case:
                yield recipe, case, _unless_known_crash(state, settings, recipe, case)

    results = _judged(state, settings, attempts(), MANY_CASES)
    for judgement in (result.judgement for result in results):
        judgement.findings = [replace(finding, counterexample=None) for finding in judgement.findings]
        judgement.regions = []
    return results + invalid


def try_case(
    state: WorkerState, settings: Settings, case: Case, without: Sequence[str] = (), budget: Budget = ONE_CASE
) -> TrialResult:
    """Try one case, `without` these passes of the subject. Its counterexamples are the whole case."""
    rewritten = state.subject(settings).rewrite(case.model, without, is_private(case))
    [result] = _judged(state, settings, [(Recipe(), case, rewritten)], budget)
    result.judgement.findings = [on_whole_case(finding, case, rewritten) for finding in result.judgement.findings]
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


def _unless_known_crash(state: WorkerState, settings: Settings, recipe: Recipe, case: Case) -> ModelProto | Finding:
    subject, known = state.subject(settings), state.fatal[settings.subject_name, case.pattern]
    for traits, finding in known:
        if traits.items() <= case.traits.items():
            return replace(finding, assumed=True)
    rewrite = partial(subject.rewrite, private=is_private(case))
    result = rewrite(case.model)
    if isinstance(result, Finding) and result.fatal:
        plainest = plainest_case(state, settings, recipe, case, lambda other: rewrite(other.model) == result)
        known.append((plainest.traits, result))
    return result


def _judged(state: WorkerState, settings: Settings, attempts: Iterable[Attempt], budget: Budget) -> list[TrialResult]:
    subject, changed = state.subject(settings), list[TrialResult]()
    tried: list[tuple[Case, TrialResult, Finding | None]] = []

    def rewrites() -> Iterator[Rewrite]:
        for recipe, case, rewritten in attempts:
            result = TrialResult(case.traits, case.dtype, recipe, offered=case.offered if case.is_mutant else {})
            result.fused = None if case.near_miss and not case.is_mutant else False
            if isinstance(rewritten, Finding):
                result.judgement.findings.append(rewritten)
                tried.append((case, result, None))
                continue
            after, result.unchanged = Model(rewritten), rewritten == case.model
            if case.is_mutant:
                result.fused, result.rewrite = _rewrite_of(case, after)
            tried.append((case, result, None if case.is_mutant or case.near_miss else missed(case, after)))
            if not result.unchanged:
                changed.append(result)
                yield Rewrite(Model(case.model), after, case.feeds, case.irrationals, subject.target, generated=True)

    runtimes = [*map(state.runtimes.get, settings.runtimes)]
    max_loss = math.inf if subject.lossy else None  # how much a made-up graph loses says nothing of the subject
    request = Request(runtimes, max_loss=max_loss, budget=budget, kernels=[state.runtimes.get("cpu")])
    judgements = judge(rewrites(), request)
    for result, judgement in zip(changed, judgements, strict=True):
        result.judgement = judgement
    for case, result, miss in tried:
        if case.is_mutant or case.near_miss or any(not finding.runtime for finding in result.judgement.findings):
            continue
        result.fused = miss is None
        if miss and case.pattern in settings.claims | subject.claims:
            result.judgement.findings.append(miss)
    return [result for _, result, _ in tried]


def _rewrite_of(case: Case, after: Model) -> tuple[bool, object]:
    """Whether the operators or their opset changed, and how. Saving a model anew, or storing its Constants, is none."""
    old, new = (
        Counter({op: n for op, n in m.operators.items() if op != "Constant"}) for m in (Model(case.model), after)
    )
    return old != new or opset(case.model) != opset(after.proto), (
        tuple(sorted(old - new)),
        tuple(sorted(new - old)),
        case.dtype,
    )


def known_faults(state: WorkerState, settings: Settings, operators: set[str]) -> list[tuple[Finding, bool]]:
    """Each documented fault of the runtimes' kernels for these operators, and whether it is still there."""
    return [
        (Finding(Kind.KERNEL, known.cause, runtime=runtime.name, known_in=known.operator), shows(runtime, known))
        for runtime in map(state.runtimes.get, settings.runtimes)
        for known in runtime.known_faults
        if known.operator in operators
    ]
