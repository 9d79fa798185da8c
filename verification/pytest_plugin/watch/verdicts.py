"""Judges what a watch saw. A test's graph may be faulty itself, and then nothing is held against the function."""

import re
from collections.abc import Sequence
from functools import partial

from onnx import ModelProto

from ...base.errors import BadInput
from ...compare import validity
from ...inputs.made_up import made_up
from ...judge.request import Request, Rewrite
from ...judge.verdict import Status
from ...model import traverse
from ...model.adapters import with_tensors_only
from ...model.model import Model
from ...model.toposort import Malformed, put_in_order
from ...runtimes.kernel_fallback import with_kernels
from ...runtimes.runtime import Failure, Job
from ..pairs import explanation, judged, opened, worker_state
from .calls import Seen
from .tally import Outcome

NUMBER_TYPE = re.compile(r"(fp|b?f|b?float|u?int)(4|8|16|32|64)|half", re.IGNORECASE)


def verdict_on(seen: Seen, runtimes: Sequence[str]) -> tuple[Outcome, str]:
    """The outcome, with the findings or the reason."""
    if seen.problem:
        return Outcome.NOT_VERIFIED, seen.problem
    if seen.before == seen.after:
        return Outcome.UNCHANGED, ""
    try:
        before, after = (opened(ModelProto.FromString(content)) for content in (seen.before, seen.after))
        if flaw := _flaw(opened(before.proto)):
            return Outcome.NOT_VERIFIED, f"the original {flaw}"
        judgement = judged(Rewrite(before, after), runtimes, Request(()))
        if judgement.verdict.status == Status.FAILED:
            if option := next(filter(partial(_asks_for_a_change, before, after), seen.options), ""):
                return Outcome.NOT_VERIFIED, f"the call asks for another model, with {option!r}"
            return Outcome.WRONG, explanation(judgement)
    except BadInput as error:
        return Outcome.NOT_VERIFIED, f"could not judge: {error}"
    except Exception as error:
        return Outcome.NOT_VERIFIED, f"could not judge: fusecheck raised {type(error).__name__}: {error}"
    if not judgement.verdict.passed:
        return Outcome.NOT_VERIFIED, "; ".join(map(str, judgement.verdict.unverified))
    return Outcome.PASSED, "; ".join(judgement.assumptions)


def _flaw(model: Model) -> str:
    """Why the model is invalid or cannot run. That the CPU lacks a kernel is no flaw of the model's."""
    try:
        put_in_order(model)
    except Malformed as error:
        return f"is invalid: {error}"
    if complaint := validity.checked(model):
        return f"is invalid: {complaint}"
    cpu, plain = worker_state().runtimes.get("cpu"), with_tensors_only(model)
    feeds = made_up(plain, with_kernels([cpu], vetting=True), rounds=1)
    [run] = cpu.run([Job(plain, [plain.accepted(feeds[0])], cpu.modes[-1])])
    return f"{run.failure}: {run.reason}" if run.failure not in (None, Failure.NO_KERNEL) else ""


def _asks_for_a_change(before: Model, after: Model, option: str) -> bool:
    """Whether an argument names a type that the result gained, or an input or output that it has otherwise.

    Optimizers also convert, resize and cut models on request, as with "fp16" or "x:1,3,224,224".
    """
    if NUMBER_TYPE.fullmatch(option):
        return bool(_types(after) - _types(before))
    old, new = ({e.name: e.type for e in (*m.proto.graph.input, *m.proto.graph.output)} for m in (before, after))
    changed = (name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return any(option == name or option.startswith(f"{name}:") for name in changed)


def _types(model: Model) -> set[int]:
    graph = model.proto.graph
    declared = {entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)}
    casts = (a.i for node in traverse.all_nodes(model.proto) for a in node.attribute if a.name == "to")
    return {*declared, *casts, *(tensor.data_type for tensor in traverse.tensors(model.proto))}
