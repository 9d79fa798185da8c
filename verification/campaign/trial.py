"""The work of a campaign: give cases to the subject, judge what comes back, and shrink what fails."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import Recipe

from ..compare.device import shows
from ..compare.finding import Finding, Kind
from ..compare.pair import Pair
from ..judge.questions import Answers, judge
from ..model.model import Model
from ..runtimes.kernel_fallback import with_kernels
from .expected_fusion import unmatched
from .search.mutant_filter import valid_case
from .search.shrink import culprit, plainest_case
from .settings import Settings
from .workers.worker_state import Traits, WorkerState

BLOCKED_LAYOUT = "com.microsoft.nchwc::"  # what these operators mean depends on the processor


@dataclass
class TrialResult:
    """`fused` is None for a near miss, and for a mutant whether it was rewritten. An `invalid` one was not tried.

    A model that comes back unchanged needs no judging.
    """

    traits: Traits
    dtype: str
    recipe: Recipe = field(default_factory=Recipe)
    answers: Answers = field(default_factory=Answers)
    fused: bool | None = None
    unchanged: bool = False
    invalid: bool = False
    offered: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the further mutations of a mutant
    rewrite: object = None  # equal for mutants that were rewritten in the same way


@dataclass
class Evidence:
    case: Case
    after: ModelProto | None
    fault: Finding
    culprit: str = ""  # the pass without which it is gone


def try_recipes(state: WorkerState, settings: Settings, pattern: str, recipes: Sequence[Recipe]) -> list[TrialResult]:
    found, invalid = settings.pattern(pattern), []

    def results() -> Iterator[tuple[Recipe, Case, ModelProto | Finding]]:
        for recipe in recipes:
            try:
                case = valid_case(state, found, recipe)
            except InvalidGraph:
                invalid.append(TrialResult({}, "", recipe, invalid=True))
                continue
            if case:
                yield recipe, case, _unless_known_crash(state, settings, recipe, case)

    return _judged(state, settings, results()) + invalid


def try_case(
    state: WorkerState, settings: Settings, case: Case, without: Sequence[str] = ()
) -> tuple[TrialResult, ModelProto | None]:
    """`without` are passes of the subject to switch off."""
    result = state.subject(settings).rewrite(case.model, without)
    return _judged(state, settings, [(Recipe(), case, result)])[0], None if isinstance(result, Finding) else result


def _unless_known_crash(state: WorkerState, settings: Settings, recipe: Recipe, case: Case) -> ModelProto | Finding:
    subject, known = state.subject(settings), state.fatal[settings.subject_name, case.pattern]
    for traits, fault in known:
        if traits.items() <= case.traits.items():
            return replace(fault, assumed=True)
    result = subject.rewrite(case.model)
    if isinstance(result, Finding) and result.fatal:
        plainest = plainest_case(state, settings, recipe, case, lambda other: subject.rewrite(other.model) == result)
        known.append((plainest.traits, result))
    return result


def _judged(
    state: WorkerState, settings: Settings, results: Iterable[tuple[Recipe, Case, ModelProto | Finding]]
) -> list[TrialResult]:
    subject, changed = state.subject(settings), list[TrialResult]()
    tried: list[tuple[Case, TrialResult, Finding | None]] = []

    def pairs() -> Iterator[Pair]:
        for recipe, case, result in results:
            outcome = TrialResult(
                case.traits, case.dtype, recipe, fused=None if case.near_miss and not case.is_mutant else False
            )
            outcome.offered = case.offered if case.is_mutant else {}
            if isinstance(result, Finding):
                outcome.answers.faults.append(result)
                tried.append((case, outcome, None))
                continue
            after, outcome.unchanged = Model(result), result == case.model
            if case.is_mutant:
                outcome.fused, outcome.rewrite = _rewrite_of(case, after)
            tried.append((case, outcome, None if case.is_mutant else unmatched(case, after)))
            if not outcome.unchanged:
                changed.append(outcome)
                pair = Pair(Model(case.model), after, case.feeds, case.irrationals, subject.target)
                if any(name.startswith(BLOCKED_LAYOUT) for name in after.operators):
                    pair.definitions = with_kernels([state.runtimes.get("cpu")])
                yield pair

    answered = judge(pairs(), [*map(state.runtimes.get, settings.runtimes)])
    for outcome, answers in zip(changed, answered, strict=True):
        outcome.answers = answers
    for case, outcome, missed in tried:
        if case.is_mutant or any(not fault.runtime for fault in outcome.answers.faults):
            continue
        if not case.near_miss:
            outcome.fused = missed is None
        if missed and (missed.kind != Kind.MISSED or case.pattern in settings.claims | subject.claims):
            outcome.answers.faults.append(missed)
    return [outcome for _, outcome, _ in tried]


def _rewrite_of(case: Case, after: Model) -> tuple[bool, object]:
    """A tool that saves a model anew has not rewritten it, nor has one that turns its Constants into initializers."""
    old, new = (
        Counter({op: n for op, n in m.operators.items() if op != "Constant"}) for m in (Model(case.model), after)
    )
    return old != new, (tuple(sorted(old - new)), tuple(sorted(new - old)), case.dtype)


def known_faults(state: WorkerState, settings: Settings, operators: set[str]) -> list[tuple[Finding, bool]]:
    """Each documented fault of the runtimes' kernels for these operators, and whether it is still there."""
    return [
        (
            Finding(
                Kind.KERNEL,
                f"On {runtime.name} {runtime.version}, {known.cause}.",
                known.cause,
                runtime.name,
                known.operator,
            ),
            shows(runtime, known),
        )
        for runtime in map(state.runtimes.get, settings.runtimes)
        for known in runtime.known_faults
        if known.operator in operators
    ]


def shrink(state: WorkerState, settings: Settings, pattern: str, outcome: TrialResult, fault: Finding) -> Evidence:
    """The plainest case that fails in the same way."""
    case = outcome.recipe.case(settings.pattern(pattern))
    assert case
    if fault.fatal:
        for traits, known in state.fatal[settings.subject_name, pattern]:
            if known == replace(fault, assumed=False) and traits.items() <= case.traits.items():
                case = (
                    replace(outcome.recipe, pins=traits, wildness=0, derived=True).case(settings.pattern(pattern))
                    or case
                )
                return Evidence(case, None, fault)
    narrow = replace(settings, runtimes=(fault.runtime,) if fault.runtime else ())
    best = Evidence(case, None, fault)

    def fails(candidate: Case, without: Sequence[str] = ()) -> bool:
        result, after = try_case(state, narrow, candidate, without)
        for other in result.answers.faults:
            if (other.kind, other.symptom, other.origin) == (fault.kind, fault.symptom, fault.origin):
                if not without:
                    best.case, best.after, best.fault = candidate, after, other
                return True
        return False

    if not fails(case):
        return Evidence(case, None, replace(fault, message=f"{fault.message} It did not happen on a second try."))
    plainest_case(state, settings, outcome.recipe, case, fails)
    # No pass is to blame for what only DirectML gets wrong, and each try there may cost a restart.
    if fault.kind not in (Kind.MISSED, Kind.INTERFACE) and not fault.known and fault.runtime != "directml":
        best.culprit = culprit(state.subject(settings).passes, lambda without: fails(best.case, without))
    return best
