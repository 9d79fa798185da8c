"""The reference against the node tests that ship with the installed onnx package."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from fusecheck.verification.base.dtypes import is_float
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError
from fusecheck.verification.reference.modes import ErrorBounded
from fusecheck.verification.reference.operation import CannotJudge

# Its numbers count what a last window has beyond the padding. The CPU's kernel does not, and is taken instead.
OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# Its numbers are the largest weighted corners, where the text interpolates each sample first.
AGAINST_THE_TEXT = {"test_roialign_mode_max": "disagrees"}


def arrays(values):
    converted = [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]
    return [*map(np.asarray, converted)] if all(isinstance(v, np.ndarray | np.generic) for v in converted) else None


def outcome(case):
    model = Model(case.model)
    inputs, expected = map(arrays, case.data_sets[0])
    if inputs is None or expected is None:
        return "unknown"
    feed = {
        e.name: a.astype(object) if a.dtype.kind == "U" else a
        for e, a in zip(case.model.graph.input, inputs, strict=False)
    }
    if case.name == OVERHANG:
        expected = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feed)
    try:
        evaluation = Evaluation(model, feed, ErrorBounded())
    except CannotJudge:
        return "unknown"
    except EvaluationError as error:
        return f"rejected: {error}"
    if evaluation.unknown:
        return "unknown"
    for found, right in zip(evaluation.outputs.values(), expected, strict=True):
        if found.shape != right.shape or (found.dtype != right.dtype and right.dtype.kind not in "OU"):
            return f"gives {found.dtype}{found.shape}, not {right.dtype}{right.shape}"
        close = (found.value == right) | np.isinf(found.variances)
        if is_float(right.dtype):
            rounded, right = found.value.astype(right.dtype).astype("f8"), right.astype("f8")
            # The expected numbers were computed in their own type, so they carry its error.
            allowed = case.atol + 4 * np.nan_to_num(found.error, posinf=0)
            close = np.isinf(found.variances) & np.isfinite(right) & np.isfinite(rounded) | np.isclose(
                rounded, right, case.rtol, allowed, equal_nan=True
            )
        elif right.dtype.kind in "iu":
            close |= np.abs(found.value - right.astype("f8")) <= found.error
        if not close.all():
            return "disagrees"
    return "agrees"


@pytest.mark.filterwarnings("ignore")
def test_no_disagreement_and_no_false_rejection():
    outcomes = {case.name: outcome(case) for case in collect_testcases()}
    assert {name: found for name, found in outcomes.items() if found not in ("agrees", "unknown")} == AGAINST_THE_TEXT
    assert list(outcomes.values()).count("agrees") > 0.95 * len(outcomes)
