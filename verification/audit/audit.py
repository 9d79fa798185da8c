"""Audits one model as an application runs it: the session's rewrite, each kernel, and the compiled whole."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..base.dtypes import is_float
from ..base.scratch import scratch_folder
from ..compare import device
from ..compare.device import Measurement
from ..judge.request import Request
from ..judge.verdict import Unverified
from ..model.index import Index
from ..model.model import Model
from ..model.toposort import put_in_order
from ..model.traverse import label
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import NoOverflow
from ..regions.cut_points import CutPoints
from ..regions.refine import RegionVerdict, judge_regions
from ..regions.regions import MOST_LISTED, Regions
from ..regions.traces import Traces
from ..runtimes.kernel_fallback import with_kernels
from ..runtimes.runtime import Execution, Runtime
from ..runtimes.session_graph import optimized
from . import session
from .bisect import Piece, Pieces
from .per_node import NodeAudit, suspects
from .report import AuditReport, Culprit, Defect, Sample, SessionResult
from .session import ErrorUnit
from .workarounds import MAX_ERROR_UNITS, remedy

WORSE = 8  # times the error of the same graph, not compiled
UNEXPLAINED = 8 * MAX_ERROR_UNITS


def audit(model: Model, request: Request) -> AuditReport:
    put_in_order(model)
    # An application runs with the stored weights, unless the user's inputs say otherwise.
    feeds = [feed for feed in request.feeds(model) if request.inputs or feed.keys() <= model.required.keys()]
    report = AuditReport(str(model.path), [{name: list(array.shape) for name, array in feed.items()} for feed in feeds])
    for runtime in request.runtimes:
        with (
            scratch_folder() as folder,
            closing(Traces(Index(model), with_kernels([runtime]))) as traces,
        ):
            request.trace(model, feeds, traces)
            _Auditing(model, runtime, request, traces, report).run(folder)
    return report


class _Auditing:
    def __init__(self, model: Model, runtime: Runtime, request: Request, traces: Traces, report: AuditReport) -> None:
        self.model, self.runtime, self.request, self.traces, self.report = model, runtime, request, traces, report
        self.feeds = list(traces.feeds)
        self.pieces = Pieces(traces, range(len(self.feeds)))
        self.result = report.sessions[runtime.name] = SessionResult(runtime.device, runtime.version)
        request.progress(f"Running a default session on {runtime.name}", 0, 0)
        self.usual = session.run(runtime, model, self.feeds)

    @cached_property
    def unit(self) -> ErrorUnit:
        return ErrorUnit(
            self.model, self.feeds, [*map(self.traces.outputs, self.pieces.numbers)], self.traces.definitions
        )

    def run(self, folder: Path) -> None:
        placement = self.usual.placement
        self.result.on_cpu = [f"{node.operator} {node.node!r}" for node in placement if not node.on_device]
        if self.traces.invented:
            self._gap(f"the outputs have no reference, as {self.traces.invented}")
        if placement and not any(node.on_device for node in placement):
            self._gap("every node fell back to the CPU")
        defects = [self._failure()] if self.usual.failure else []
        self.request.progress("Judging the session's rewrite", 0, 0)
        if isinstance(rewritten := optimized(self.runtime, self.model, folder), Model):
            defects += self._rewrite(rewritten)
        else:
            self._gap(f"its rewrite was not seen, as the session {rewritten.failure}")
        defects += self._kernels(rewritten if isinstance(rewritten, Model) else self.model, defects)
        if not (self.usual.failure or self.traces.invented):
            self.result.errors = session.errors(self.unit.truths, self.usual.outputs)
            defects += self._whole(bool(defects))
        for defect in defects:
            self.request.progress("Trying remedies", 0, 0)
            defect.remedy = self._remedy(defect)
            defect.sample = replace(
                defect.sample, model=Model(defect.sample.model.with_weights())
            )  # the folder will go
        self.report.findings += defects

    def _gap(self, reason: str) -> None:
        self.report.gaps.append(Unverified(f"on {self.runtime.name}, {reason}", runtime=self.runtime.name))

    def _defect(self, culprit: Culprit, places: list[int], message: str, piece: Piece, number: int = 0) -> Defect:
        nodes = [self.pieces.node(place) for place in places][-MOST_LISTED:]
        operators, sample = (
            list(dict.fromkeys(node.op_type for node in nodes)),
            Sample(piece.model, piece.feeds[number]),
        )
        return Defect(culprit, self.runtime.name, operators, [*map(label, nodes)], message, sample, number=number)

    def _failure(self) -> Defect:
        runtime, pieces = self.runtime, self.pieces
        self.request.progress("Narrowing down why it fails", 0, 0)

        def fails(piece: Piece, **options: Any) -> bool:
            return bool(session.run(runtime, piece.model, piece.feeds, **options).failure)

        places = pieces.narrowed(fails, suspects(runtime, pieces, pieces.places, self.usual))
        piece, culprit = pieces.cut(places) if places else Piece(self.model, self.feeds), Culprit.KERNEL
        if len(runtime.modes) > 1 and not fails(piece, compiled=False):
            culprit = Culprit.COMPILED
        elif not fails(piece, compiled=False, optimizing=None):
            culprit = Culprit.REWRITE
        known = runtime.rejects(piece.model) or runtime.known_failure(self.model)
        message = f"The model {self.usual.failure}: {self.usual.reason}" + f" It is a known fault: {known}." * bool(
            known
        )
        defect = replace(self._defect(culprit, places, message, piece), fails=True)
        if not places:  # the cause lies in no node that an output needs
            dead = [
                node for node in self.model.proto.graph.node if pieces.index.producers.keys().isdisjoint(node.output)
            ]
            defect.operators, defect.nodes = sorted({node.op_type for node in dead}), [*map(label, dead)]
        return defect

    def _rewrite(self, rewritten: Model) -> Iterator[Defect]:
        """A session may compute float16 in float32, and that is no defect."""
        lossy = any(is_float(dtype) and dtype.itemsize < 4 for dtype in self.traces.dtypes.values())
        replace(self.request, lossy=lossy).probe(self.model, rewritten, self.traces)
        cut_points, kinds = (
            CutPoints(self.traces.index, Index(rewritten), self.traces, len(self.feeds), lossy),
            Counter[str](),
        )
        for settled in judge_regions(Regions(cut_points, len(self.feeds))):
            kinds[settled.region.kind] += 1
            if settled.equivalence.fault:
                yield self._rewrite_defect(settled)
            elif settled.equivalence.unjudged:
                self._gap(f"the rewrite into {settled.region.kind} could not be judged: {settled.equivalence.unjudged}")
        self.result.rewrites = dict(kinds)

    def _rewrite_defect(self, settled: RegionVerdict) -> Defect:
        region, fault = settled.region, settled.equivalence.fault
        assert fault
        old, new = region.before.listed(region.after), region.after.listed(region.before)
        operators = list(dict.fromkeys(node.partition(" ")[0] for node in [*new, *old]))
        message = (
            f"The session turns {', '.join(old)} into {', '.join(new) or 'nothing'}. {region.worded(fault.message)}"
        )
        sample = Sample(region.models[0], region.models[0].accepted(settled.equivalence.feed))
        defect = Defect(Culprit.REWRITE, self.runtime.name, operators, old, message, sample)
        defect.number = next(number for number, feed in enumerate(self.traces.feeds) if feed is settled.witness)
        found = session.evaluated(region.after.index.model, [self.traces.feeds[defect.number]], self.traces.definitions)
        defect.moves = session.errors([self.traces.outputs(defect.number)], found)
        defect.ratio = self._held(Piece(sample.model, [sample.feed]))[0].ratio or None
        return defect

    def _kernels(self, model: Model, known: list[Defect]) -> list[Defect]:
        with closing(Traces(Index(model), self.traces.definitions)) as traces:
            try:
                for feed in self.feeds:
                    traces.add(feed)
            except EvaluationError as error:
                self._gap(f"its kernels were not run, as in the rewritten model {error}")
                return []
            nodes = NodeAudit(self.runtime, pieces := Pieces(traces, self.pieces.numbers))
            nodes.run(self.request.progress)
            self.result.nodes = list(nodes.results.values())
            self.report.elements += nodes.elements
            for result in (result for result in self.result.nodes if result.reason):
                count = sum(bool(other.reason) for other in self.result.nodes)
                self._gap(
                    f"{result.node} was not verified, as {result.reason}" + f" ({count} nodes in all)" * (count > 1)
                )
                break
            defects = list(nodes.defects())
            for place, run in nodes.failures.values() if self.usual.failure else ():
                node, piece = pieces.node(place), pieces.cut([place])
                if all(node.op_type not in defect.operators for defect in (*known, *defects)):
                    sample, message = Sample(piece.model, piece.feeds[0], False), f"It {run.failure}: {run.reason}"
                    defects.append(
                        Defect(Culprit.KERNEL, self.runtime.name, [node.op_type], [label(node)], message, sample, True)
                    )
            return defects

    def _whole(self, explained: bool) -> Iterator[Defect]:
        """Exposing a tensor changes what is fused and compiled, so the unmodified session is measured too."""
        runtime, definitions = self.runtime, self.traces.definitions
        if lost := [name for name, error in self.unit.ideal.items() if error == np.inf and name in self.unit.units]:
            self._gap(f"the model overflows its own types, so that no kernel could give {lost[0]!r}")

        def is_off(piece: Piece, unit: ErrorUnit | None = None, usual: Execution | None = None) -> bool:
            truths = () if unit else session.evaluated(piece.model, piece.feeds, definitions)
            unit = unit or ErrorUnit(piece.model, piece.feeds, truths, definitions)
            if (usual := usual or session.run(runtime, piece.model, piece.feeds)).failure or unit(
                usual
            ) <= MAX_ERROR_UNITS:
                return False
            plain = session.run(runtime, piece.model, piece.feeds, compiled=False) if explained else None
            return not plain or bool(plain.failure) or unit(usual) > WORSE * unit(plain)

        if not is_off(Piece(self.model, self.feeds), self.unit, self.usual):
            return
        self.request.progress("Narrowing down why the whole is off", 0, 0)
        found, problem = self._held(
            piece := self.pieces.cut(places := self.pieces.narrowed(is_off) or self.pieces.places)
        )
        if problem:
            culprit = Culprit.KERNEL if self._held(piece, compiled=False)[1] else Culprit.COMPILED
            defect = self._defect(culprit, places, problem.replace("Output ", "The tensor ", 1), piece, found.feed)
            yield replace(defect, ratio=found.ratio, moves=self.result.errors)
        elif self.unit(self.usual) > UNEXPLAINED:
            self._gap(f"the outputs are off by {max(self.result.errors.values()):.2g}, and no node explains it")

    def _held(self, piece: Piece, compiled: bool = True) -> tuple[Measurement, str]:
        """A default session, against the bound."""
        found, run = Measurement(), session.run(self.runtime, piece.model, piece.feeds, compiled)
        try:
            truths = [
                (Evaluation(piece.model, f, NoOverflow(), self.traces.definitions).outputs, None) for f in piece.feeds
            ]
        except (EvaluationError, CannotJudge):
            return found, ""
        return found, "" if run.failure else device.compare_to_bound(found, truths, [], run.outputs)

    def _remedy(self, defect: Defect) -> str:
        if defect.number < len(self.feeds):
            return remedy(self.runtime, self.model, self.feeds, self.unit, defect, self.usual)
        feeds = [self.traces.feeds[defect.number]]
        unit = ErrorUnit(self.model, feeds, [self.traces.outputs(defect.number)], self.traces.definitions)
        return remedy(self.runtime, self.model, feeds, unit, defect, session.run(self.runtime, self.model, feeds))
