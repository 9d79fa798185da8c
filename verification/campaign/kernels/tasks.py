"""The workers' part: run an operator's graphs on each runtime, and shrink those that go wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fusecheck.generators.operators import built
from fusecheck.generators.recipes import Recipe

from ...judge.finding import Finding
from ...judge.run.compare.device import NO_KERNEL, Measurement
from ...kernels import faults
from ...kernels.cases import NEIGHBOURS, operator_of, settings_of
from ...kernels.trial import RAN, Outcome, Trial, tried
from ...runtimes.runtime import Runtime
from ...triage.buckets import Bucket
from ...triage.shrinking import Traits, without
from ..settings import Settings
from ..trial import TrialResult
from ..workers.worker_state import WorkerState

IMPRECISE = "beyond its bound, but by too little to call it a fault"
NOT_AGAIN = "a fault did not show again"
# One reason for a baseline, since it says nothing of the device whether the CPU or the reference gave up first.
NO_TRUTH = "the graph is invalid, or its result is not agreed on"
ASSUMED = "a plainer graph fails"


@dataclass
class KernelResult(TrialResult):
    """By runtime: what came of the graph, and its traits there."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    traits_on: dict[str, Traits] = field(default_factory=dict)


def try_graphs(state: WorkerState, settings: Settings, pattern: str, recipes: Sequence[Recipe]) -> list[TrialResult]:
    results = [KernelResult(dict(recipe.pins), recipe.pins.get("type", "plainest"), recipe) for recipe in recipes]
    for runtime in map(state.runtimes.get, settings.runtimes):
        if (key := (runtime.name, pattern)) not in state.homes:
            state.homes[key] = _home(operator_of(pattern), runtime)
        _try_on(runtime, operator_of(pattern), state.homes[key], results)
    return [*results]


def _home(operator: str, runtime: Runtime) -> Traits | None:
    """The plainest setting in which the device runs the operator, such as an older opset. The cases start from there.

    None if there is none, and the provider lists its operators without this one.
    """
    found = (traits for traits in settings_of(operator) if tried(built(operator, traits), runtime).outcome in RAN)
    return next(found, None if runtime.operators and operator not in runtime.operators else {})


def _try_on(runtime: Runtime, operator: str, home: Traits | None, results: list[KernelResult]) -> None:
    """A failure may cost a process, so a graph that adds choices to one that failed is taken to fail too.

    Where the plainest fails, that would leave the operator untried. So only other values and neighbours are skipped.
    """
    failed, is_fresh = list[tuple[Traits, Finding]](), True
    for result in results:
        pins = {**(home or {}), **result.recipe.pins}
        result.traits_on[runtime.name], judgement = pins, result.judgement
        if home is None:
            result.outcomes[runtime.name] = Outcome.ELSEWHERE
            judgement.measurements[runtime.name] = Measurement(NO_KERNEL)
        elif earlier := next((found for traits, found in failed if _adds_to(traits, pins, home)), None):
            judgement.measurements[runtime.name] = Measurement(ASSUMED)
            judgement.findings.append(replace(earlier, assumed=True))
        else:
            if is_fresh and runtime.isolated() is not runtime:  # so that a shader which it shares shows in every run
                tried(built(operator, home), runtime)
            trial = faults.by_itself(tried(built(operator, pins, result.recipe.data), runtime), runtime)
            is_fresh = trial.is_retried or trial.outcome == Outcome.FAILS
            _record(result, trial, runtime)
            if trial.outcome == Outcome.FAILS:
                failed.append((pins, judgement.findings[-1]))


def _adds_to(failed: Traits, traits: Traits, home: Traits) -> bool:
    if failed == home:
        return without(traits, [*NEIGHBOURS, "values"]) == home
    return failed.items() <= traits.items()


def _record(result: KernelResult, trial: Trial, runtime: Runtime) -> None:
    name, judgement = runtime.name, result.judgement
    result.outcomes[name], result.traits_on[name] = trial.outcome, trial.traits
    reasons = {Outcome.ELSEWHERE: NO_KERNEL, Outcome.IMPRECISE: IMPRECISE}
    measured = judgement.measurements[name] = Measurement(ratio=trial.accuracy.ratio, masked=trial.accuracy.masked)
    if trial.outcome in (Outcome.WRONG, Outcome.FAILS):
        judgement.findings.append(finding := faults.finding_of(trial, runtime))
        measured.finding = replace(finding, known_in="")  # no fault counts towards the accuracy of the rest
        measured.ratio *= trial.outcome == Outcome.WRONG
    elif trial.outcome != Outcome.RIGHT:
        measured.not_run = reasons.get(trial.outcome, NO_TRUTH)
    if trial.outcome in RAN:
        judgement.elements += sum(y.value.size for y in trial.truth.values())


def fault_behind(
    state: WorkerState, _: Settings, pattern: str, traits: Traits, data: int, finding: Finding, shrinks: bool
) -> Bucket | None:
    """The bucket of the plainest graph that goes wrong as this one did. None if it does not do so again."""
    return faults.fault_behind(built(operator_of(pattern), traits, data), state.runtimes.get(finding.runtime), shrinks)
