"""Runs a model as an application does, and measures how far its outputs are from the truth."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto, helper

from ..judge.run.compare.gaps import largest_gap
from ..model.model import Array, Feed, Model
from ..reference.bounded_tensor import Tensor, precision
from ..reference.evaluator import Evaluation, EvaluationError
from ..reference.modes import Mode, RoundedPerNode, ValuesOnly, WhereSpecified
from ..reference.operation import CannotJudge, Definitions
from ..runtimes.runtime import Execution, Failure, Job, Optimizing, Runtime

Values = Sequence[Mapping[str, Array]]  # the outputs for each input
AS_IT_COMES = Optimizing()
MAX_ERROR_UNITS = 32  # real kernels round several times in a node and add in any order, which costs a few units


def run(
    runtime: Runtime,
    model: Model,
    feeds: Sequence[Feed],
    compiled: bool = True,
    optimizing: Optimizing | None = AS_IT_COMES,
) -> Execution:
    return runtime.run([Job(model, [*map(model.accepted, feeds)], runtime.modes[-1 if compiled else 0], optimizing)])[0]


def first_failing(runtime: Runtime, model: Model, feeds: Sequence[Feed], failed: Execution) -> int:
    """The number of the first input that a session rejects, where it `failed` on them all in turn."""
    if failed.failure not in (Failure.RUN, Failure.CRASH):
        return 0
    return next((n for n, feed in enumerate(feeds[:-1]) if run(runtime, model, [feed]).failure), len(feeds) - 1)


def evaluated(model: Model, feeds: Sequence[Feed], definitions: Definitions, mode: Mode | None = None) -> Values:
    try:
        runs = (Evaluation(model, feed, mode or ValuesOnly(), definitions).outputs for feed in feeds)
        return [{name: tensor.value for name, tensor in outputs.items()} for outputs in runs]
    except (EvaluationError, CannotJudge):
        return [{} for _ in feeds]


def where_specified(model: Model, feeds: Sequence[Feed], found: Execution, definitions: Definitions) -> Execution:
    """The outputs, with the truth in place of the elements that the standard leaves open."""
    outputs = [dict(each) for each in found.outputs]
    for feed, values in zip(feeds, outputs, strict=True):
        for name, truth in Evaluation(model, feed, WhereSpecified(), definitions).outputs.items():
            if np.shape(values[name]) == truth.shape:
                values[name] = np.where(np.isinf(truth.error), truth.value, values[name])
    return Execution(outputs=outputs)


def errors(truths: Values, found: Values) -> dict[str, float]:
    pairs = list(zip(truths, found, strict=True))
    return {
        name: max(largest_gap(a[name], np.asarray(b[name])) for a, b in pairs) for name in truths[0] if name in found[0]
    }


class ErrorUnit:
    """Measures a whole model's error in units of what ideal kernels would lose, plus one ulp of each output.

    The error bound is of no use here, as it allows anything by the end of a deep model.
    """

    def __init__(self, model: Model, feeds: Sequence[Feed], truths: Values, definitions: Definitions) -> None:
        self.truths, self.ideal = truths, errors(truths, evaluated(model, feeds, definitions, RoundedPerNode()))
        types = {entry.name: entry.type.tensor_type.elem_type for entry in model.proto.graph.output}
        self.units, self.peaks = {}, {}
        for name in (name for name in self.ideal if truths[0][name].dtype.kind == "f"):
            eps = precision(helper.tensor_dtype_to_np_dtype(types[name] or TensorProto.FLOAT)).eps
            self.peaks[name] = max(Tensor(t[name], t[name].dtype).largest for t in truths)
            self.units[name] = self.ideal[name] + eps * self.peaks[name]

    def __call__(self, execution: Execution) -> float:
        """The worst output's error, in those units. Integers are left to the kernels, since one tie may change them."""
        found = errors(self.truths, execution.outputs)
        return max((found[name] / unit for name, unit in self.units.items() if 0 < unit < np.inf), default=0)
