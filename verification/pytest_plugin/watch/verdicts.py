"""Judges what a watch saw. A rewrite is wrong only if the function is to blame."""

import re
from collections.abc import Sequence
from functools import partial

import pytest
from onnx import ModelProto

from ...base.errors import BadInput
from ...judge.decide.verdict import Status
from ...judge.finding import Finding, Kind
from ...judge.prepare import validity
from ...judge.prepare.inputs.made_up import REMEDY
from ...judge.request import Request, Rewrite
from ...model import traverse
from ...model.model import Model
from ..pairs import explanation, judged, opened, worker_state
from . import originals
from .calls import Seen
from .tally import Outcome

NUMBER_TYPE = re.compile(r"(fp|b?f|b?float|u?int)(4|8|16|32|64)|half", re.IGNORECASE)


def verdict_on(seen: Seen, runtimes: Sequence[str]) -> tuple[Outcome, str]:
    """The outcome, with the findings, the reason or the assumptions."""
    if seen.problem:
        return Outcome.NOT_VERIFIED, seen.problem
    if seen.before == seen.after:
        return Outcome.UNCHANGED, ""
    try:
        return _verdict(seen, runtimes)
    except BadInput as error:  # a watch has neither of the options that the remedy names
        return Outcome.NOT_VERIFIED, f"could not judge: {str(error).removesuffix(f'; {REMEDY}')}"
    except (Exception, pytest.fail.Exception) as error:  # the latter is how pytest-timeout interrupts
        worker_state().close()  # a runtime may still owe an answer, which the next pair would get
        return Outcome.NOT_VERIFIED, f"could not judge: the judge stopped with {type(error).__name__}: {error}"


def _verdict(seen: Seen, runtimes: Sequence[str]) -> tuple[Outcome, str]:
    before, after = (opened(ModelProto.FromString(content)) for content in (seen.before, seen.after))
    if not before.proto.graph.name:  # onnx-ir gives it none, and only the checker minds
        before.proto.graph.name = after.proto.graph.name = "main"
    is_rewired = _wiring(before) != _wiring(after)
    if flaw := originals.flaw(opened(before.proto)):  # it sorts its copy, and the judge must see the order as it was
        return Outcome.NOT_VERIFIED, f"the original {flaw}"
    judgement = judged(Rewrite(before, after), runtimes, Request(()))
    if judgement.verdict.status == Status.NOT_VERIFIED:
        return Outcome.NOT_VERIFIED, str(judgement.verdict.unverified[0])
    if judgement.verdict.passed:
        if not (judgement.regions or is_rewired):  # it was only serialized anew, or annotated
            return Outcome.UNCHANGED, ""
        return Outcome.PASSED, "; ".join(judgement.assumptions)
    if excuse := _excuse(before, after, judgement.new_findings, seen.options):
        return Outcome.NOT_VERIFIED, excuse
    return Outcome.WRONG, explanation(judgement)


def _excuse(before: Model, after: Model, findings: Sequence[Finding], options: Sequence[str]) -> str:
    """Why the findings may be the test's doing. Nothing excuses a result that the checker rejects."""
    option = next(filter(partial(_asks_for_a_change, before, after), options), "")
    if option and not any(finding.kind == Kind.INVALID for finding in findings):
        return f"the call asks for another model, with {option!r}"
    if not validity.checked(after) and all(promises := [originals.broken_promise(before, each) for each in findings]):
        return f"they differ on an input that the original rules out: it {promises[0]}"
    return ""


def _wiring(model: Model) -> list[object]:
    nodes = [(node.op_type, [*node.input], [*node.output]) for node in traverse.all_nodes(model.proto)]
    return [traverse.opset(model.proto), nodes, {tensor.name for tensor in model.proto.graph.initializer}]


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
