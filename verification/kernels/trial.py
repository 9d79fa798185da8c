"""One generated graph on one runtime: whether it is valid, and whether a session gives its true results."""

import copy
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from onnx import helper

from fusecheck.generators.operators import OperatorGraph

from ..audit import session
from ..audit.per_node import representable
from ..judge.run.compare.device import MAX_MASKED_SHARE
from ..judge.run.compare.device_bound import Accuracy, compare_to_bound
from ..judge.run.compare.tolerance import Outputs
from ..model.model import Feed, Model
from ..reference.evaluator import Evaluation, EvaluationError
from ..reference.modes import NoOverflow
from ..reference.operation import CannotJudge
from ..reference.registry import OPERATORS
from ..runtimes.runtime import Execution, Failure, Runtime
from .known import documented_in

# Times the bound. Shader languages allow a few bits more in a function than the bound does, but no fault is that small.
GROSS = 32
# Nor is one within so many ulps of the largest result. A kernel that sums in its own type is off by that much.
FEW_ULPS = 16
WHOLLY_DEFINED = OPERATORS.keys() - {"Resize", "ScatterND"}  # which leave some or all to `onnx.reference`


class Outcome(StrEnum):
    INVALID = "invalid"
    UNDEFINED = "the reference has no result"
    DISPUTED = "the reference and the CPU disagree"
    ELSEWHERE = "not on the device"
    RIGHT = "right"
    IMPRECISE = "imprecise"
    WRONG = "wrong"
    FAILS = "fails"


RAN = Outcome.RIGHT, Outcome.IMPRECISE, Outcome.WRONG, Outcome.FAILS


@dataclass
class Trial:
    """`model` has its outputs declared. Without the CPU's word for it, a graph is not `vouched` to be valid."""

    graph: OperatorGraph
    outcome: Outcome
    model: Model
    truth: Outputs = field(default_factory=dict)
    vouched: bool = False
    run: Execution = field(default_factory=Execution)
    accuracy: Accuracy = field(default_factory=Accuracy)
    is_retried: bool = False  # on a new device

    @property
    def traits(self) -> dict[str, str]:
        return self.graph.traits

    @property
    def feed(self) -> Feed:
        return self.graph.feed


def vetted(graph: OperatorGraph, cpu: Runtime) -> Trial:
    """It is right if the reference and the CPU's kernel agree. Our own definitions do without, where there is none."""
    trial = Trial(graph, Outcome.INVALID, Model(graph.model))
    trial.run = run = session.run(cpu, trial.model, [graph.feed], optimizing=None)
    if run.failure and not (run.failure == Failure.NO_KERNEL and graph.operator in WHOLLY_DEFINED):
        return trial
    try:
        evaluation = Evaluation(trial.model, graph.feed, NoOverflow())
    except (EvaluationError, CannotJudge):
        evaluation = None
    if not evaluation or evaluation.unknown or evaluation.outputs.keys() != set(trial.model.outputs):
        trial.outcome = Outcome.INVALID if run.failure else Outcome.UNDEFINED
        return trial
    trial.truth, trial.vouched = {name: representable(y) for name, y in evaluation.outputs.items()}, not run.failure
    trial.accuracy = compare_to_bound([(trial.truth, None)], run.outputs) if trial.vouched else Accuracy()
    trial.outcome = Outcome.DISPUTED if trial.accuracy.difference else Outcome.RIGHT
    trial.model = _declared(trial)
    return trial


def _declared(trial: Trial) -> Model:
    proto = copy.deepcopy(trial.graph.model)
    for entry in proto.graph.output:
        truth = trial.truth[entry.name]
        dtype = np.asarray(trial.run.outputs[0][entry.name]).dtype if trial.vouched else truth.dtype
        entry.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), [None] * len(truth.shape))
        )
    return Model(proto)


def tried(graph: OperatorGraph, runtime: Runtime) -> Trial:
    """The CPU is no second opinion on itself, so there only our own definitions count, which are tested.

    So they do where a fault is documented, which the CPU may share.
    """
    trial = vetted(graph, runtime.arbiter() or runtime)
    needs_no_vote = not runtime.arbiter() or documented_in(graph, runtime.name, fails=False)
    is_own = needs_no_vote and trial.outcome == Outcome.DISPUTED and graph.operator in WHOLLY_DEFINED
    if trial.outcome != Outcome.RIGHT and not is_own:
        return trial
    trial.run = run = session.run(runtime, trial.model, [graph.feed])
    operator = graph.operator.rpartition("::")[2]
    strayed = any(node.operator == operator and not node.on_device for node in run.placement)
    if run.failure in (Failure.NO_KERNEL, Failure.NO_OPERATOR) or strayed:
        trial.outcome = Outcome.ELSEWHERE
    elif run.failure:
        trial.outcome = Outcome.FAILS if trial.vouched else Outcome.INVALID
    elif not any(node.on_device for node in run.placement):
        trial.outcome = Outcome.ELSEWHERE
    else:
        trial.accuracy = found = compare_to_bound([(trial.truth, None)], run.outputs)
        right = Outcome.UNDEFINED if found.masked > MAX_MASKED_SHARE else Outcome.RIGHT
        trial.outcome = right if not found.difference else Outcome.WRONG if _is_gross(trial) else Outcome.IMPRECISE
    return trial


def _is_gross(trial: Trial) -> bool:
    difference = trial.accuracy.difference
    assert difference
    truth = trial.truth[difference.tensor]
    return trial.accuracy.ratio > GROSS and not (
        truth.unit and difference.error <= FEW_ULPS * truth.unit.eps * truth.peak
    )
