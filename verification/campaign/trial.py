"""The work of a campaign: give cases to the subject, judge what comes back, and shrink what fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.assembly import NEAR_MISS
from fusecheck.generators.recipes import Recipe

from ..judge.device import shows
from ..judge.faults import Fault, Kind
from ..judge.kernels import with_kernels
from ..judge.matched import unmatched
from ..judge.pair import Pair
from ..judge.questions import Answers, judge
from ..model.model import Model
from .settings import Settings
from .workspace import Traits, Workspace

BLOCKED_LAYOUT = "com.microsoft.nchwc::"  # what these operators mean depends on the processor


@dataclass
class Outcome:
    """`fused` is None for a near miss. A model that comes back unchanged needs no judging."""

    traits: Traits
    dtype: str
    recipe: Recipe = field(default_factory=Recipe)
    answers: Answers = field(default_factory=Answers)
    fused: bool | None = None
    unchanged: bool = False


@dataclass
class Evidence:
    case: Case
    after: ModelProto | None
    fault: Fault


def try_recipes(workspace: Workspace, settings: Settings, pattern: str, recipes: Sequence[Recipe]) -> list[Outcome]:
    found = settings.pattern(pattern)
    built = ((recipe, case) for recipe in recipes if (case := recipe.case(found)))
    return _judged(workspace, settings, ((r, case, _sparing(workspace, settings, r, case)) for r, case in built))


def try_case(workspace: Workspace, settings: Settings, case: Case) -> tuple[Outcome, ModelProto | None]:
    result = workspace.subject(settings).rewrite(case.model)
    return _judged(workspace, settings, [(Recipe(), case, result)])[0], None if isinstance(result, Fault) else result


def _sparing(workspace: Workspace, settings: Settings, recipe: Recipe, case: Case) -> ModelProto | Fault:
    subject, known = workspace.subject(settings), workspace.fatal[settings.subject_name, case.pattern]
    for traits, fault in known:
        if traits.items() <= case.traits.items():
            return replace(fault, assumed=True)
    result = subject.rewrite(case.model)
    if isinstance(result, Fault) and result.fatal:
        plainest = _ablate(settings, recipe, case, lambda other: subject.rewrite(other.model) == result)
        known.append((plainest.traits, result))
    return result


def _judged(
    workspace: Workspace, settings: Settings, results: Iterable[tuple[Recipe, Case, ModelProto | Fault]]
) -> list[Outcome]:
    subject, changed = workspace.subject(settings), list[Outcome]()
    tried: list[tuple[Case, Outcome, Fault | None]] = []

    def pairs() -> Iterator[Pair]:
        for recipe, case, result in results:
            outcome = Outcome(case.traits, case.dtype, recipe, fused=None if case.near_miss else False)
            if isinstance(result, Fault):
                outcome.answers.faults.append(result)
                tried.append((case, outcome, None))
                continue
            after, outcome.unchanged = Model(result), result == case.model
            tried.append((case, outcome, unmatched(case, after)))
            if not outcome.unchanged:
                changed.append(outcome)
                pair = Pair(Model(case.model), after, case.feeds, case.irrationals, subject.target)
                if any(name.startswith(BLOCKED_LAYOUT) for name in after.operators):
                    pair.definitions = with_kernels([workspace.runtimes.get("cpu")])
                yield pair

    answered = judge(pairs(), [*map(workspace.runtimes.get, settings.runtimes)])
    for outcome, answers in zip(changed, answered, strict=True):
        outcome.answers = answers
    for case, outcome, missed in tried:
        if any(not fault.runtime for fault in outcome.answers.faults):
            continue
        if not case.near_miss:
            outcome.fused = missed is None
        if missed and (missed.kind != Kind.MISSED or case.pattern in settings.claims | subject.claims):
            outcome.answers.faults.append(missed)
    return [outcome for _, outcome, _ in tried]


def known_faults(workspace: Workspace, settings: Settings) -> list[tuple[Fault, bool]]:
    """Each documented fault of the runtimes, and whether it is still there."""
    return [
        (
            Fault(
                Kind.KERNEL,
                f"On {runtime.name} {runtime.version}, {known.cause}.",
                known.cause,
                runtime.name,
                known.operator,
            ),
            shows(runtime, known),
        )
        for runtime in map(workspace.runtimes.get, settings.runtimes)
        for known in runtime.known_faults
    ]


def shrink(workspace: Workspace, settings: Settings, pattern: str, outcome: Outcome, fault: Fault) -> Evidence:
    """The plainest case that fails in the same way."""
    case = outcome.recipe.case(settings.pattern(pattern))
    assert case
    if fault.fatal:
        for traits, known in workspace.fatal[settings.subject_name, pattern]:
            if known == replace(fault, assumed=False) and traits.items() <= case.traits.items():
                case = (
                    replace(outcome.recipe, pins=traits, wildness=0, derived=True).case(settings.pattern(pattern))
                    or case
                )
                return Evidence(case, None, fault)
    narrow = replace(settings, runtimes=(fault.runtime,) if fault.runtime else ())
    best = Evidence(case, None, fault)

    def fails(candidate: Case) -> bool:
        result, after = try_case(workspace, narrow, candidate)
        for other in result.answers.faults:
            if (other.kind, other.symptom, other.origin) == (fault.kind, fault.symptom, fault.origin):
                best.case, best.after, best.fault = candidate, after, other
                return True
        return False

    if fails(case):
        _ablate(settings, outcome.recipe, case, fails)
    else:
        best.fault = replace(fault, message=f"{fault.message} It did not happen on a second try.")
    return best


def _ablate(settings: Settings, recipe: Recipe, case: Case, fails: Callable[[Case], bool]) -> Case:
    """Drop traits while the failure stays: all of them at once if that works, or else one at a time."""
    pattern, tried = settings.pattern(case.pattern), [case.traits]
    while True:
        essential = {
            name: case.traits[name] for name in (NEAR_MISS, "position", *pattern.spellings) if name in case.traits
        }
        fewer = [{n: option for n, option in case.traits.items() if n != name} for name in reversed(case.traits)]
        for pins in [{}, essential, *fewer]:
            candidate = replace(recipe, pins=pins, wildness=0, derived=True).case(pattern)
            if candidate and len(candidate.traits) < len(case.traits) and candidate.traits not in tried:
                tried.append(candidate.traits)
                if fails(candidate):
                    case = candidate
                    break
        else:
            return case
