"""Repairs a rewrite: its faulty regions are put back, and of a lossy one also those that lose most."""

import copy
from bisect import bisect_left
from contextlib import closing, suppress
from dataclasses import dataclass, field

from onnx import helper

from ..judge.cut.traces import Traces
from ..judge.finding import Kind
from ..judge.judge import judge
from ..judge.judgement import Judgement, RegionStatus, Span
from ..judge.prepare.interface import lost_metadata
from ..judge.request import Request, Rewrite
from ..judge.run.losses import beyond_limit, measure_losses
from ..model.adapters import with_floats_of
from ..model.index import Index
from ..model.model import Model
from ..model.toposort import Malformed
from ..reference.evaluator import EvaluationError
from ..reference.operation import CannotJudge
from ..runtimes.kernel_fallback import with_kernels
from .splice import Spliced, completed, spliced

ROUNDS = 4  # a fault may hide behind another


@dataclass
class Repair:
    """`model` is None unless the judge passed it, and `obstacle` then says why. `judgement` is the last one."""

    judgement: Judgement
    model: Model | None = None
    obstacle: str = ""
    restored: list[str] = field(default_factory=list)  # the original's nodes, by name
    metadata: list[str] = field(default_factory=list)  # the keys that were put back


def repair(before: Model, after: Model, judgement: Judgement, request: Request) -> Repair:
    """`judgement` is that of the two."""
    if judgement.verdict.passed:
        return Repair(judgement, obstacle="there is nothing to repair")
    old, restored = Index(before), list[str]()
    if lost := lost_metadata(before, after):
        after = _with_metadata(after, lost)
    if filled := completed(old, after):
        after, restored = filled.model, filled.restored
    if lost or filled:
        [judgement] = judge([Rewrite(before, after)], request)
        if judgement.verdict.passed:
            return Repair(judgement, after, restored=restored, metadata=list(lost))
    for _ in range(ROUNDS):
        if any(finding.kind == Kind.INTERFACE for finding in judgement.findings):
            return Repair(judgement, obstacle="putting regions back cannot mend an interface")
        request.progress("Putting regions back", 0, 0)
        try:
            result = _mended(old, Index(after), judgement, request)
        except Malformed as error:
            return Repair(judgement, obstacle=f"the regions do not fit back in: {error}")
        if not result:
            break
        after, restored = result.model, list(dict.fromkeys([*restored, *result.restored]))
        [judgement] = judge([Rewrite(before, after)], request)
        if judgement.verdict.passed:
            return Repair(judgement, after, restored=restored, metadata=list(lost))
    left = [finding.message for finding in judgement.new_findings] or [*map(str, judgement.verdict.unverified)]
    return Repair(judgement, obstacle=f"no region is left to put back, and the result does not pass. {left[0]}")


def _with_metadata(model: Model, entries: dict[str, str]) -> Model:
    proto = copy.deepcopy(model.proto)
    helper.set_model_props(proto, {entry.key: entry.value for entry in proto.metadata_props} | entries)
    return model.derived(proto)


def _mended(old: Index, new: Index, judgement: Judgement, request: Request) -> Spliced | None:
    regions = sorted(zip(judgement.regions, judgement.spans, strict=True), key=lambda entry: -(entry[0].loss or 0))
    failing = RegionStatus.FAULTY, RegionStatus.NOT_VERIFIED
    spans = [span for region, span in regions if region.status in failing]
    losing = [span for region, span in regions if region.status not in failing and region.loss]
    if request.max_loss is not None and losing:
        spans += losing[: _fewest(old, new, judgement, request, spans, losing)]
    return spliced(old, new, judgement.cuts, judgement.types, spans) if spans else None


def _fewest(
    old: Index, new: Index, judgement: Judgement, request: Request, spans: list[Span], losing: list[Span]
) -> int:
    """How many of the `losing` regions must be put back with the `spans`, for every output to keep the limit."""
    with closing(Traces(old, with_kernels([*request.runtimes, *request.kernels]))) as traces:
        for feed in judgement.inputs:
            traces.add(feed)

        def is_enough(count: int) -> bool:
            chosen = [*spans, *losing[:count]]
            model = spliced(old, new, judgement.cuts, judgement.types, chosen).model if chosen else new.model
            with suppress(EvaluationError, CannotJudge):
                losses = measure_losses(with_floats_of(old.model, model), traces, len(traces.feeds))
                return not any(beyond_limit(losses, request.max_loss or 0))
            return False

        return 0 if is_enough(0) else bisect_left(range(len(losing)), True, 1, key=is_enough)
