"""Runs a model as an application does, and measures how far its outputs are from the truth."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from ..base.dtypes import is_float
from ..model.model import Array, Feed, Model
from ..reference.bounded_tensor import Tensor, precision
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import Mode, RoundedPerNode, ValuesOnly
from ..reference.operation import Definitions
from ..regions.witness import largest_gap
from ..runtimes.runtime import Execution, Job, Optimizing, Runtime

Values = Sequence[Mapping[str, Array]]  # the outputs for each input
AS_IT_COMES = Optimizing()


def run(
    runtime: Runtime,
    model: Model,
    feeds: Sequence[Feed],
    compiled: bool = True,
    optimizing: Optimizing | None = AS_IT_COMES,
) -> Execution:
    return runtime.run([Job(model, [*map(model.accepted, feeds)], runtime.modes[-1 if compiled else 0], optimizing)])[0]


def evaluated(model: Model, feeds: Sequence[Feed], definitions: Definitions, mode: Mode | None = None) -> Values:
    try:
        runs = (Evaluation(model, feed, mode or ValuesOnly(), definitions).outputs for feed in feeds)
        return [{name: tensor.value for name, tensor in outputs.items()} for outputs in runs]
    except (EvaluationError, CannotJudge):
        return [{} for _ in feeds]


def errors(truths: Values, found: Values) -> dict[str, float]:
    pairs = list(zip(truths, found, strict=True))
    return {
        name: max(largest_gap(a[name], np.asarray(b[name])) for a, b in pairs) for name in truths[0] if name in found[0]
    }


class ErrorUnit:
    """A bound through a deep model allows anything, so a whole model is measured by what ideal kernels would lose."""

    def __init__(self, model: Model, feeds: Sequence[Feed], truths: Values, definitions: Definitions) -> None:
        self.truths, self.ideal = truths, errors(truths, evaluated(model, feeds, definitions, RoundedPerNode()))
        narrowest = max((precision(dtype).eps for dtype in _float_types(model)), default=2.0**-23)
        peaks = {
            name: max(Tensor(t[name], t[name].dtype).peak for t in truths)
            for name in self.ideal
            if truths[0][name].dtype.kind == "f"
        }
        self.units = {name: self.ideal[name] + narrowest * peak for name, peak in peaks.items()}

    def __call__(self, execution: Execution) -> float:
        """The worst output's error, in those units. Integers are left to the kernels, since one tie may change them."""
        found = errors(self.truths, execution.outputs)
        return max((found[name] / unit for name, unit in self.units.items() if 0 < unit < np.inf), default=0)


def _float_types(model: Model) -> set[np.dtype[Any]]:
    codes = (entry.type.tensor_type.elem_type for entry in model.proto.graph.output)
    return {dtype for code in codes if code and is_float(dtype := helper.tensor_dtype_to_np_dtype(code))}
