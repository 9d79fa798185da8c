"""Finds what is to blame in one session: its rewrite, a kernel, or the compiled whole."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from ..judge.cut.regions import MOST_LISTED
from ..judge.cut.traces import Traces
from ..judge.decide.verdict import Unverified
from ..judge.finding import Counterexample, Finding, Kind, Stage, differing, gist
from ..judge.judge import judge
from ..judge.judgement import RegionStatus
from ..judge.request import Request, Rewrite
from ..judge.run.compare.device_bound import Accuracy, compare_to_bound
from ..judge.run.kernels.points import Points
from ..model.index import Index
from ..model.model import Feed, Model
from ..model.noise import without_chance
from ..model.traverse import label
from ..reference.evaluator import Evaluation, EvaluationError, signature
from ..reference.modes import NoOverflow, RoundedPerNode, ValuesOnly
from ..reference.operation import CannotJudge
from ..runtimes.runtime import Execution, Failure, Runtime
from ..runtimes.session_graph import optimized
from . import session
from .bisect import Origins, Piece, Pieces, results
from .draws import wrong_draws
from .explain.accuracy import ChosenLevel
from .explain.rounding import why_lawful
from .explain.workarounds import remedy
from .per_node import NodeAudit, suspects
from .refused import sizes_of
from .report import AuditReport, SessionResult
from .session import MAX_ERROR_UNITS, ErrorUnit
from .sizes import SizeAudit

# Where another finding already makes the outputs wrong, compiling is blamed too only if it is this many times worse.
WORSE = 8
# Units of error. A model can amplify errors that are each within their bound, but beyond this that is not believed.
UNEXPLAINED = 8 * MAX_ERROR_UNITS


def failing(runtime: Runtime, piece: Piece, run: Execution, staged: bool = True) -> Finding:
    """For nodes that a default session does not load or run. Finding the stage without which they do takes two more."""

    def fails(**options: Any) -> bool:
        return not staged or bool(session.run(runtime, piece.model, piece.feeds, compiled=False, **options).failure)

    stage = Stage.KERNEL
    if runtime.uncompiled and not fails():
        stage = Stage.COMPILED
    elif not fails(optimizing=None):
        stage = Stage.REWRITE
    kind, statement = Kind.INVALID if stage == Stage.REWRITE else Kind.KERNEL, f"The model {run.failure}: {run.reason}"
    finding = Finding(kind, gist(run.reason), statement, failure=run.failure, stage=stage)
    return replace(finding, cause=known, known_in="a session") if (known := runtime.rejects(piece.model)) else finding


class SessionAudit:
    """One model on one runtime. `usual` is what a default session makes of it."""

    def __init__(
        self, model: Model, runtime: Runtime, request: Request, traces: Traces, report: AuditReport, usual: Execution
    ) -> None:
        self.model, self.runtime, self.request, self.traces, self.report = model, runtime, request, traces, report
        self.feeds, self.usual = traces.feeds, usual
        self.pieces = Pieces(traces, range(len(self.feeds)))
        self.result = report.sessions[runtime.name] = SessionResult(runtime.device, runtime.version)
        self.level = ChosenLevel(model, model)
        self.as_called: Callable[[Feed], Feed] = lambda feed: feed
        self.sized: SizeAudit | None = None
        self.ideal = model  # whose rounding is the unit of error

    @cached_property
    def unit(self) -> ErrorUnit:
        truths = [*map(self.traces.outputs, self.pieces.numbers)]
        return ErrorUnit(self.ideal, self.feeds, truths, self.traces.definitions)

    def run(self, folder: Path, real: Model, feeds: list[Feed], advise: bool) -> None:
        """The rewrite that is judged is that of the `real` model, which draws its noise, on pasts without room."""
        placement = self.usual.placement
        self.result.on_cpu = [f"{node.operator} {node.node!r}" for node in placement if not node.on_device]
        if why := next(iter(self.traces.invented.values()), self.traces.absence):
            self.unverified(f"the outputs have no reference, as {why}")
        if placement and not any(node.on_device for node in placement):
            self.unverified("every node fell back to the CPU")
        findings = [self._failure()] if self.usual.failure else []
        self.request.progress("Judging the session's rewrite", 0, 0)
        rewritten, graph = optimized(self.runtime, real, folder), self.model
        if isinstance(rewritten, Model):
            graph, _ = without_chance(rewritten, rewritten) or (rewritten, None)
            if self.request.max_loss is None:
                self.level = ChosenLevel(Index(real).model, rewritten)
            else:
                self.ideal = graph
            findings += self._rewrite(real, self.level.undone(rewritten), feeds)
        if not (self.usual.failure or why):
            self.result.errors = session.errors(self.unit.truths, self.usual.outputs)
        with closing(Traces(Index(graph), self.traces.definitions)) as traces:
            nodes = self._run_kernels(traces)
            findings += self._kernels(nodes, findings, not isinstance(rewritten, Model)) if nodes else []
            if not isinstance(rewritten, Model):
                if any(finding.failure for finding in findings):
                    self.result.notes.append(f"Its rewrite was not seen, as the session {rewritten.failure}")
                else:
                    self.unverified(f"its rewrite was not seen, as the session {rewritten.failure}")
            if not (self.usual.failure or why):
                findings += self._whole(bool(findings))
            if nodes:
                findings += self._at_other_sizes(nodes, feeds, findings)
            if not (findings or any(gap.runtime == self.runtime.name for gap in self.report.unverified)):
                self.result.lawful = why_lawful(self.result, self.unit, nodes)
                if self.level.level:
                    self.result.notes.append(f"{self.level.words}. This device does not")
        if real is not self.model:
            self.report.findings += wrong_draws(self.runtime, real)
            if not self.usual.failure and (run := session.run(self.runtime, real, self.feeds[:1])).failure:
                self.unverified(f"with its random operators the model {run.failure}: {run.reason}")
        for finding in findings:
            self.request.progress("Trying remedies", 0, 0)
            assert finding.counterexample
            # Its weights may lie in the folder, which will go.
            example = replace(finding.counterexample, before=Model(finding.counterexample.before.with_weights()))
            finding = self._with_fewest_calls(replace(finding, runtime=self.runtime.name, counterexample=example))
            self.report.findings.append(replace(finding, remedy=self._remedy(finding) if advise else ""))
            index = self.pieces.index
            for name in (name for site in finding.sites for name in site if name in index.producers):
                self.report.makers[name] = label(index.nodes[index.producers[name]])

    def unverified(self, reason: str) -> None:
        self.report.unverified.append(Unverified(f"on {self.runtime.name}, {reason}", runtime=self.runtime.name))

    def _with_fewest_calls(self, finding: Finding) -> Finding:
        """A counterexample has all calls up to the one that went wrong. Mostly that one is enough."""
        example = finding.counterexample
        assert example
        last, compiled = Piece(example.before, list(example.feeds[-1:])), finding.stage == Stage.COMPILED
        if not example.feeds[1:]:
            return finding
        if finding.failure and not session.run(self.runtime, last.model, last.feeds, not finding.session_mode).failure:
            return finding
        if (
            self._accuracy(last, compiled).difference
            or not self._accuracy(Piece(last.model, [*example.feeds]), compiled).difference
        ):
            return replace(finding, counterexample=replace(example, feeds=last.feeds))
        return replace(finding, statement="It shows only when the session is reused.")

    def _located(self, finding: Finding, nodes: Sequence[NodeProto], piece: Piece, index: int = 0) -> Finding:
        graph = self.pieces.index
        sites = [frozenset(name for node in nodes for name in node.output if name in graph.producers)]
        if finding.failure and len(nodes) == 1:  # those just like it would fail next
            alike = (place for place in self.pieces.places if signature(graph.nodes[place]) == signature(nodes[0]))
            sites += (results(graph, [place]) for place in alike)
        finding, nodes = replace(finding, sites=tuple(filter(None, dict.fromkeys(sites)))), nodes[-MOST_LISTED:]
        operators = list(dict.fromkeys(node.op_type for node in nodes))
        example = Counterexample(piece.model, None, piece.feeds[: index + 1], self.feeds[index], optimized=True)
        return replace(finding, operators=operators, nodes=[*map(label, nodes)], counterexample=example)

    def _failure(self) -> Finding:
        """Narrow a model that does not load or run to a few nodes, and find the stage without which they do."""
        runtime, pieces, usual = self.runtime, self.pieces, self.usual
        self.request.progress("Narrowing down why it fails", 0, 0)

        def fails(piece: Piece) -> bool:
            return bool(session.run(runtime, piece.model, piece.feeds).failure)

        places = pieces.narrowed(fails, suspects(runtime, pieces, pieces.places, usual))
        finding = failing(runtime, piece := pieces.cut(places) if places else Piece(self.model, self.feeds), usual)
        if known := runtime.known_failure(self.model) if not finding.known else "":
            finding = replace(finding, cause=known, known_in="a session")
        # Without any places, the cause lies in the nodes that no output needs.
        dead = [node for node in self.model.proto.graph.node if pieces.index.producers.keys().isdisjoint(node.output)]
        number = session.first_failing(runtime, piece.model, piece.feeds, usual)
        if usual.failure == Failure.RUN and (sizes := sizes_of(self.model, self.feeds[number])):
            finding = replace(finding, statement=f"The interface allows {sizes}. {finding.statement}")
        return self._located(finding, [*map(pieces.node, places)] or dead, piece, number)

    def _rewrite(self, real: Model, rewritten: Model, feeds: list[Feed]) -> Iterator[Finding]:
        """Judge the session's graph as `check` would. Its kernels are measured apart, so it is not run here."""
        request = replace(self.request, runtimes=(), kernels=[self.runtime])
        [judgement] = judge([Rewrite(real, rewritten, feeds, internal=True)], request)
        self.result.rewrites = dict(Counter(region.kind for region in judgement.regions))
        self.report.assumptions += [each for each in judgement.assumptions if each not in self.report.assumptions]
        for reason in judgement.unmet[:1]:
            self.unverified(f"the session's rewrite was not shown to be right: {reason}")
        for region in judgement.regions:
            if region.status == RegionStatus.NOT_VERIFIED and judgement.unjudged:
                self.unverified(f"the rewrite into {region.kind} could not be judged: {region.reason}")
        for finding in judgement.findings:
            example = finding.counterexample
            assert example and example.witness is not None
            piece = Piece(example.before, [*map(example.before.accepted, example.feeds)])
            models = without_chance(real, rewritten) or (real, rewritten)
            mode = RoundedPerNode if finding.difference and finding.difference.in_own_types else ValuesOnly
            old, new = (
                session.evaluated(model, [example.witness], self.traces.definitions, mode()) for model in models
            )
            change = f"The session turns {', '.join(finding.nodes)} into {', '.join(finding.replacement) or 'nothing'}."
            places = {*example.before.outputs, *finding.also_at}
            sites = [span.inner for span in judgement.spans if any(cut.before in places for cut in span.ends)]
            own = frozenset(name for node in example.before.proto.graph.node for name in node.output)
            yield replace(
                finding,
                sites=tuple(filter(None, sites)) or (own,),
                statement=f"{change} {finding.statement}".rstrip(),
                stage=Stage.REWRITE,
                effect=session.errors(old, new),
                ratio=self._accuracy(piece).ratio or None,
                counterexample=Counterexample(piece.model, None, piece.feeds, example.witness, optimized=True),
            )

    def _run_kernels(self, traces: Traces) -> NodeAudit | None:
        try:
            for feed in self.feeds:
                traces.add(feed)
        except EvaluationError as error:
            self.unverified(f"its kernels were not run, as in the rewritten model {error}")
            return None
        nodes = NodeAudit(self.runtime, Pieces(traces, self.pieces.numbers), self.level.undone)
        nodes.follow(self.usual.placement)
        nodes.run(self.request.progress)
        self.result.nodes = list(nodes.results.values())
        self.report.elements += nodes.elements
        return nodes

    def _kernels(self, nodes: NodeAudit, earlier: list[Finding], fails_uncompiled: bool) -> list[Finding]:
        findings = list(nodes.findings())
        if np.inf in self.result.errors.values():
            findings += nodes.losing_nans()
        for each in nodes.failing():
            # Otherwise a node may fail only because its result was exposed.
            is_fault = self.usual.failure or fails_uncompiled or each.failure == Failure.CRASH
            if is_fault and all(each.operators[0] not in other.operators for other in (*earlier, *findings)):
                findings.append(self._with_its_mode(each))
        failing = {name for each in (*earlier, *findings) if each.failure for name in each.operators}
        unmeasured = (result for result in self.result.nodes if result.reason)
        if skipped := [result for result in unmeasured if result.operator not in failing]:
            more = f" ({len(skipped)} nodes in all)" if len(skipped) > 1 else ""
            self.unverified(f"{skipped[0].node} was not verified, as {skipped[0].reason}{more}")
        return self._in_the_model(findings, nodes)

    def _at_other_sizes(self, nodes: NodeAudit, feeds: list[Feed], earlier: list[Finding]) -> list[Finding]:
        """An operator gets no second finding of one sort."""
        points = Points(self.model, feeds, nodes.pieces.traces, self.request, self.as_called)
        self.sized = SizeAudit(nodes, points)
        found = [
            self._with_its_mode(each) if each.failure else each for each in self.sized.findings(self.request.progress)
        ]
        self.result.sizes = self.sized.sizes
        if self.sized.parts and not self.sized.sizes:
            self.result.notes.append("Kernels ran only at the sizes of the inputs")
        if imprecise := ", ".join(sorted(self.sized.imprecise)):
            self.result.notes.append(f"Beyond the bound at other sizes, but within the margin for those: {imprecise}")
        self.report.elements += self.sized.elements
        said = {(*each.operators, each.failure) for each in earlier}
        return [each for each in self._in_the_model(found, nodes) if (*each.operators, each.failure) not in said]

    def _in_the_model(self, findings: list[Finding], nodes: NodeAudit) -> list[Finding]:
        """With the model's own nodes as their sites."""
        origins = Origins(self.pieces.index, nodes.pieces.index)
        findings = [replace(each, sites=tuple(filter(None, map(origins.of, each.sites)))) for each in findings]
        return [*map(self._on_the_level, findings)]

    def _on_the_level(self, finding: Finding) -> Finding:
        """Blame the accuracy level that the session chose, if the kernel is right without it."""
        example = finding.counterexample
        if not (example and self.level.level and finding.ratio and finding.operators == ["MatMulNBits"]):
            return finding
        exact = self._accuracy(Piece(self.level.undone(example.before), [*example.feeds]))
        if exact.difference:
            return finding
        sites = (tensor for site in finding.sites[:1] for tensor in site)
        producers = self.pieces.index.producers
        places = [producers[name] for name in sites if producers.get(name) in self.pieces.places]
        if places and any(example.witness is feed for feed in self.feeds):
            # The model's own nodes, for which a session makes the same choice.
            piece = self.pieces.cut(places)
            example = Counterexample(piece.model, None, piece.feeds[: len(example.feeds)], example.witness, True)
        return self.level.blamed(replace(finding, counterexample=example))

    def _with_its_mode(self, finding: Finding) -> Finding:
        """Nodes are run uncompiled, and a default session may compile the one that fails."""
        example = finding.counterexample
        assert example
        if not self.runtime.uncompiled or session.run(self.runtime, example.before, example.feeds).failure:
            return finding
        return replace(finding, session_mode=self.runtime.modes[0])

    def _whole(self, explained: bool) -> Iterator[Finding]:
        """Measure the unmodified session, since exposing a tensor changes what is fused and compiled."""
        runtime, definitions = self.runtime, self.traces.definitions
        if lost := [name for name, error in self.unit.ideal.items() if error == np.inf and name in self.unit.units]:
            self.unverified(f"the model overflows its own types, so that no kernel could give {lost[0]!r}")

        def is_off(piece: Piece, unit: ErrorUnit | None = None, usual: Execution | None = None) -> bool:
            truths = () if unit else session.evaluated(piece.model, piece.feeds, definitions)
            unit = unit or ErrorUnit(piece.model, piece.feeds, truths, definitions)
            usual = usual or session.run(runtime, piece.model, piece.feeds)
            if usual.failure or unit(usual) <= MAX_ERROR_UNITS:
                return False
            plain = session.run(runtime, piece.model, piece.feeds, compiled=False) if explained else None
            return not plain or bool(plain.failure) or unit(usual) > WORSE * unit(plain)

        if not is_off(Piece(self.model, self.feeds), self.unit, self.usual):
            return
        self.request.progress("Narrowing down why the whole is off", 0, 0)
        places = self.pieces.narrowed(is_off) or self.pieces.places
        found = self._accuracy(piece := self.pieces.cut(places))
        if found.difference:
            stage = Stage.KERNEL if self._accuracy(piece, compiled=False).difference else Stage.COMPILED
            finding = differing(replace(found.difference, is_output=False), Kind.KERNEL)
            finding = replace(finding, stage=stage, ratio=found.ratio, effect=self.result.errors)
            yield self._located(finding, [*map(self.pieces.node, places)], piece, found.feed_index)
        elif self.unit(session.where_specified(self.model, self.feeds, self.usual, definitions)) > UNEXPLAINED:
            self.unverified(f"the outputs are off by {max(self.result.errors.values()):.2g}, and no node explains it")

    def _accuracy(self, piece: Piece, compiled: bool = True) -> Accuracy:
        """A default session's, against the bound."""
        run, definitions = session.run(self.runtime, piece.model, piece.feeds, compiled), self.traces.definitions
        try:
            truths = [Evaluation(piece.model, feed, NoOverflow(), definitions) for feed in piece.feeds]
        except (EvaluationError, CannotJudge):
            return Accuracy()
        if run.failure or any(truth.unknown for truth in truths):
            return Accuracy()
        return compare_to_bound([(truth.outputs, None) for truth in truths], run.outputs)

    def _remedy(self, finding: Finding) -> str:
        assert finding.counterexample and finding.counterexample.witness is not None
        witness, definitions = finding.counterexample.witness, self.traces.definitions
        if self.sized and self.sized.is_costly(witness):
            return ""
        if any(witness is feed for feed in self.feeds):
            return remedy(self.runtime, self.model, self.feeds, self.unit, finding, self.usual)
        unit = ErrorUnit(self.model, [witness], session.evaluated(self.model, [witness], definitions), definitions)
        return remedy(
            self.runtime, self.model, [witness], unit, finding, session.run(self.runtime, self.model, [witness])
        )
