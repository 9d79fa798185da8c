"""Whether a mutant counts: it is valid, it runs, and the standard says what it computes."""

import numpy as np

from fusecheck.generators import Case, Pattern
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import Recipe

from ...compare.device_bound import compare_to_bound
from ...compare.validity import checked
from ...model.adapters import with_tensors_only
from ...model.model import Model
from ...model.noise import without_chance
from ...reference.evaluator import Evaluation, EvaluationError
from ...reference.modes import ErrorBounded
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ...runtimes.runtime import Job
from ..workers.worker_state import WorkerState


def valid_case(state: WorkerState, pattern: Pattern, recipe: Recipe) -> Case | None:
    """The recipe's case, or None if there is none. Raises InvalidGraph for a mutant that does not count."""
    if not pattern.mutable_graph:
        return recipe.case(pattern)
    if (case := recipe.attempt(pattern)) and (problem := rejection_of(state, case)):
        raise InvalidGraph(problem)
    return case


def as_judged(model: Model) -> Model:
    """With tensors for its sequences, and fixed noise for its random operators."""
    plain = with_tensors_only(model)
    return (without_chance(plain, plain) or [plain])[0]


def rejection_of(state: WorkerState, case: Case) -> str:
    """Why the mutant does not count, if it does not. Where the CPU and the reference disagree, nobody can be blamed."""
    model = Model(case.model)
    if problem := checked(model):
        return f"the checker rejects it: {problem}"
    model = as_judged(model)
    try:
        evaluations = [Evaluation(model, feed, ErrorBounded()) for feed in case.feeds]
    except (EvaluationError, TooLong, CannotJudge) as error:
        return f"it cannot be evaluated: {error}"
    if evaluations[0].unknown:
        return f"the reference does not know {evaluations[0].unknown[0].op_type}"
    if not all(np.any(y.value == y.value) for evaluation in evaluations for y in evaluation.outputs.values()):
        return "an output is empty, or only NaN"
    [run] = state.runtimes.get("cpu").run([Job(model, [*map(model.accepted, case.feeds)])])
    if run.failure:
        return f"it {run.failure} on the CPU provider: {run.reason}"
    difference = compare_to_bound([(evaluation.outputs, None) for evaluation in evaluations], run.outputs).difference
    return f"the CPU provider does not agree with the reference. {difference}" if difference else ""
