"""Judges a pair of models from a user's test, for `assert_equivalent` and for a watch alike."""

import atexit
import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from onnx import ModelProto
from onnx.external_data_helper import uses_external_data

from fusecheck.fusions.ir.inlined_size import beyond_limits

from ..base.errors import BadInput
from ..base.text import printable
from ..campaign.workers.worker_state import WorkerState
from ..judge.judge import judge
from ..judge.judgement import Judgement
from ..judge.request import Request, Rewrite
from ..model import traverse
from ..model.model import Model
from ..model.model_files import load
from ..reports import check as reports


@cache
def worker_state() -> WorkerState:
    """An assertion is given no context, and starting a runtime for each would take a hundred times as long."""
    state = WorkerState()
    atexit.register(state.close)
    return state


def opened(given: ModelProto | str | Path) -> Model:
    """A model that the judge may edit. Raises BadInput."""
    if not isinstance(given, ModelProto):
        return load(Path(given), lean=True)
    if any(map(uses_external_data, traverse.tensors(given))):
        raise BadInput("the model's weights are in another file; give its path, or load it with its external data")
    if excess := beyond_limits(given):
        raise BadInput(f"the model {excess}")
    return Model(copy.deepcopy(given))


def judged(pair: Rewrite, runtimes: Sequence[str], conditions: Request) -> Judgement:
    """Named `runtimes` must all run it. Without any, the CPU does, and DirectML where the CPU has no kernel."""

    def judged_on(names: Sequence[str]) -> Judgement:
        usable, absent = worker_state().runtimes.select(names)
        return judge([pair], replace(conditions, runtimes=usable, requested=bool(runtimes), unavailable=absent))[0]

    judgement = judged_on(runtimes or ["cpu"])
    if not (runtimes or judgement.new_findings) and any(each.runtime for each in judgement.verdict.unverified):
        return judged_on([])
    return judgement


def explanation(judgement: Judgement) -> str:
    return printable("\n".join([*reports.findings(judgement), reports.headline(judgement)]))
