"""Whether a mutant counts: it is valid, it runs, and the standard says what it computes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fusecheck.generators import Case, Pattern
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import Recipe

from ...judge.prepare.validity import checked
from ...judge.run.compare.device_bound import compare_to_bound
from ...judge.run.compare.tolerance import Outputs
from ...model.adapters import with_tensors_only
from ...model.model import Feed, Model
from ...model.noise import without_chance
from ...reference.bounded_tensor import Tensor
from ...reference.evaluator import Evaluation, EvaluationError
from ...reference.modes import ErrorBounded
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ...runtimes.runtime import Job
from ..workers.worker_state import WorkerState


def valid_case(state: WorkerState, pattern: Pattern, recipe: Recipe) -> Case | None:
    """The recipe's case, or None if there is none. Raises InvalidGraph for a mutant that does not count."""
    case = well_formed(pattern, recipe)
    return runnable(state, case) if case and case.is_mutant else case


def well_formed(pattern: Pattern, recipe: Recipe) -> Case | None:
    """The cheap half of `valid_case`."""
    if not (pattern.mutable_graph or recipe.source):
        return recipe.case(pattern)
    if (case := recipe.attempt(pattern)) and (problem := checked(Model(case.model))):
        raise InvalidGraph(f"the checker rejects it: {problem}")
    return case


def as_judged(model: Model) -> Model:
    """With tensors for its sequences, and fixed noise for its random operators."""
    plain = with_tensors_only(model)
    return (without_chance(plain, plain) or [plain])[0]


def runnable(state: WorkerState, case: Case) -> Case:
    """The mutant with the feeds that count. The first must. Others try sizes and overrides that may not fit."""
    model = as_judged(Model(case.model))
    truths = [(case.feeds[0], _truth(model, case.feeds[0]))]
    for feed in case.feeds[1:]:
        with suppress(InvalidGraph):
            outputs = _truth(model, feed)
            if all(y.value.size for y in outputs.values()):
                truths.append((feed, outputs))
    if _disagreement(state, model, truths):
        if problem := _disagreement(state, model, truths[:1]):
            raise InvalidGraph(problem)
        truths[1:] = [each for each in truths[1:] if not _disagreement(state, model, [each])]
    feeds = [feed for feed, _ in truths]
    arrays = (*feeds[0].values(), *(y.value for y in truths[0][1].values()))
    return replace(case, feeds=feeds, has_empty_tensor=not all(array.size for array in arrays))


def _truth(model: Model, feed: Feed) -> Outputs:
    """Its outputs. A rewrite may trust the shapes that are declared, so they must be true."""
    graph, sizes = model.proto.graph, dict[str, int]()
    declared = {entry.name: entry.type.tensor_type.shape for entry in (*graph.input, *graph.value_info, *graph.output)}

    def require(name: str, shape: tuple[int, ...]) -> None:
        dims = declared[name].dim
        promised = (
            dim.dim_value if dim.HasField("dim_value") else sizes.setdefault(dim.dim_param, n) if dim.dim_param else n
            for dim, n in zip(dims, shape, strict=False)
        )
        if dims and (len(dims) != len(shape) or tuple(promised) != shape):
            raise InvalidGraph(f"{name} does not have the shape that is declared")

    def observed(name: str, tensor: Tensor) -> Tensor:
        if name in declared:
            require(name, tensor.shape)
        return tensor

    for name in declared.keys() & feed.keys():
        require(name, feed[name].shape)
    try:
        evaluation = Evaluation(model, feed, ErrorBounded(), observer=observed)
    except (EvaluationError, TooLong, CannotJudge) as error:
        raise InvalidGraph(f"it cannot be evaluated: {error}") from None
    if evaluation.unknown:
        raise InvalidGraph(f"the reference does not know {evaluation.unknown[0].op_type}")
    if any(y.value.size and not np.any(y.value == y.value) for y in evaluation.outputs.values()):
        raise InvalidGraph("an output is only NaN")
    return evaluation.outputs


def _disagreement(state: WorkerState, model: Model, truths: list[tuple[Feed, Outputs]]) -> str:
    """Where the CPU and the reference disagree, nobody can be blamed."""
    [run] = state.runtimes.get("cpu").run([Job(model, [model.accepted(feed) for feed, _ in truths])])
    if run.failure:
        return f"it {run.failure} on the CPU provider: {run.reason}"
    difference = compare_to_bound([(outputs, None) for _, outputs in truths], run.outputs).difference
    return f"the CPU provider does not agree with the reference. {difference}" if difference else ""
