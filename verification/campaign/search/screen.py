"""A quick look at a rewrite, by one run of each model on the CPU provider. It only picks cases for the judge."""

from typing import Any

import numpy as np
from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.graph.builder import InvalidGraph

from ...judge.prepare.validity import checked
from ...model.model import Model
from ...runtimes.runtime import Execution, Job, Runtime

ULPS = 16  # of the largest result, beyond which a difference is worth judging


def looks_right(cpu: Runtime, case: Case, rewritten: ModelProto) -> bool:
    """Raises InvalidGraph if the original does not run."""
    before, after = Model(case.model), Model(rewritten)
    if (before.inputs, before.outputs) != (after.inputs, after.outputs) or checked(after):
        return False

    jobs = [Job(model, [*map(model.accepted, case.feeds)]) for model in (before, after)]
    if (together := _agree(*cpu.run(jobs))) is not None:
        return together
    if case.feeds[1:]:  # these try sizes and overrides that may not fit
        with cpu.holding(jobs) as run:
            if (first := _agree(*run(case.feeds[0]))) is not None:
                return first and all(_agree(*run(feed)) is not False for feed in case.feeds[1:])
    raise InvalidGraph("it does not run on the CPU provider")


def _agree(old: Execution | None = None, new: Execution | None = None) -> bool | None:
    """None if the original does not run."""
    if not old or old.failure:
        return None
    if not new or new.failure:
        return False
    return all(_are_close(a[name], b[name]) for a, b in zip(old.outputs, new.outputs, strict=True) for name in a)


def _are_close(a: Any, b: Any) -> bool:
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and (a.shape, a.dtype) == (b.shape, b.dtype)):
        return False
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    largest = float(np.abs(a).max(initial=0, where=np.isfinite(a)))
    with np.errstate(all="ignore"):
        return np.allclose(a, b, 0, ULPS * float(np.finfo(a.dtype).eps) * largest, equal_nan=True)
