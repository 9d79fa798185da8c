"""Repairs a model for a runtime: its guilty nodes get another spelling, which a default session gets right."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice

from fusecheck.fusions.respell import LAST_RESORT, SPELLINGS, Spelling, respell

from ..audit import session
from ..audit.audit import as_audited, audit
from ..audit.bisect import Piece, Pieces
from ..audit.report import AuditReport
from ..base.errors import BadInput
from ..judge.cut.traces import Traces
from ..judge.finding import Finding
from ..judge.judge import judge
from ..judge.judgement import Judgement
from ..judge.request import NO_PROBES, ONE_CASE, Request, Rewrite
from ..judge.run.compare.device import MAX_MASKED_SHARE
from ..model import traverse
from ..model.index import Index
from ..model.model import Model
from ..reference.evaluator import EvaluationError
from ..runtimes.kernel_fallback import with_kernels
from .splice import prune

ROUNDS = 8  # a fault may hide behind another, and each that stops a session from loading does
PAIRS = 100  # of spellings that are tried for one finding
PRODUCTS = "Conv", "Gemm", "MatMul"
Auditor = Callable[[Model], AuditReport]
Step = tuple[Spelling, str]  # with the operator that it is for
Tensors = frozenset[str]


@dataclass(frozen=True)
class Change:
    """`how` is the spelling's name, and `words` say what it does."""

    operator: str
    how: str
    words: str
    nodes: list[str]


@dataclass
class Respelling:
    """`model` is None unless its audit and the judge passed it, and `obstacle` then says why."""

    report: AuditReport
    model: Model | None = None
    obstacle: str = ""
    changes: list[Change] = field(default_factory=list)
    judgement: Judgement | None = None


def respelt(original: Model, report: AuditReport, request: Request, auditor: Auditor) -> Respelling:
    """`report` is what the `auditor` made of the `original`."""
    if not report.findings:
        return Respelling(
            report, obstacle="there is nothing to repair" if report.verdict.passed else "no node is to blame"
        )
    result = _attempt(original, report, request, auditor, [how for how in SPELLINGS.values() if how != LAST_RESORT])
    if result.model:
        return result
    # A spelling that is right on a few nodes may still not pass in the whole model.
    was_respelt = any(change.how != LAST_RESORT.name for change in result.changes)
    if was_respelt and (on_cpu := _attempt(original, report, request, auditor, [])).model:
        return on_cpu
    return replace(result, changes=[])


def _attempt(
    original: Model, report: AuditReport, request: Request, auditor: Auditor, spellings: Sequence[Spelling]
) -> Respelling:
    """A node that none of the `spellings` mends is left to the CPU."""
    model, changes = Index(original).model, list[Change]()
    for _ in range(ROUNDS):
        earlier = len(changes)
        for finding in report.findings:
            request.progress(f"Trying other spellings of {', '.join(finding.operators)}", 0, 0)
            model = _mended(model, finding, request, auditor, spellings, changes)
        if len(changes) == earlier:
            break
        try:
            report = auditor(model)
        except BadInput as error:
            return Respelling(report, None, f"the result could not be audited: {error}", changes)
        if not report.findings:
            break
    if report.findings:
        left = report.findings[0]
        reason = f"no spelling of {', '.join(left.nodes[:4])} is right" if left.nodes else "no node explains its fault"
        return Respelling(report, None, f"{reason} on {left.runtime}", changes)
    if not report.verdict.passed:
        return Respelling(report, None, f"the result is not verified: {report.verdict.unverified[0]}", changes)
    [judgement] = judge([Rewrite(original, model)], request)
    # The audit has measured each node where a session places it, and so also those that are left to the CPU.
    # It has also seen that each keeps its NaNs, which the judge masks on a device.
    measured = judgement.measurements.items()
    partly = {name for name, found in measured if found.fell_back or found.masked > MAX_MASKED_SHARE}
    gaps = [str(gap) for gap in judgement.verdict.unverified if gap.runtime not in partly]
    if why := [finding.message for finding in judgement.new_findings] or gaps:
        return Respelling(report, None, f"the result does not pass against the original: {why[0]}", changes)
    return Respelling(report, model, changes=changes, judgement=judgement)


def _mended(
    model: Model,
    finding: Finding,
    request: Request,
    auditor: Auditor,
    spellings: Sequence[Spelling],
    changes: list[Change],
) -> Model:
    """A cure is sought for the first of the finding's sites, and given to them all. The `changes` are added to."""
    if not finding.sites:  # what no output needs
        prune((proto := copy.deepcopy(model.proto)).graph)
        kept = {name for node in proto.graph.node for name in node.output}
        if dead := [traverse.label(node) for node in model.proto.graph.node if kept.isdisjoint(node.output)]:
            changes.append(Change("", "removed", "removed, as nothing reads the result", dead))
        return model.derived(proto) if dead else model
    request = replace(request, runtimes=[each for each in request.runtimes if each.name == finding.runtime])
    bench = _Bench(model, finding, request, auditor)
    tensors = Tensors().union(*finding.sites)
    for how, operator in bench.cure(spellings):
        done = respell(model.proto, how, _with_inner(model, tensors), operator, model.folder)
        model, tensors = model.derived(done.model), tensors | done.made
        changes.append(Change(operator.rpartition("::")[2], how.name, how.words, done.nodes))
    return model


def _with_inner(model: Model, tensors: Tensors) -> Tensors:
    """With those that are computed in the subgraphs of these."""
    outer = (node for node in model.proto.graph.node if tensors.intersection(node.output))
    return tensors.union(*(node.output for node in traverse.nested(outer))) - {""}


class _Bench:
    """Tries spellings on the fewest nodes that show the fault: the site, with its neighbours, or else the whole."""

    def __init__(self, model: Model, finding: Finding, request: Request, auditor: Auditor) -> None:
        self.model, self.site, self.request, self.auditor = model, finding.sites[0], request, auditor
        self.runtime = finding.runtime
        self.costly = {*finding.operators, *PRODUCTS}  # these must stay on the device. Other nodes may fall back
        self.piece: Piece | None = None
        assert finding.counterexample and finding.counterexample.witness is not None
        index = Index(as_audited(model)[1])
        with closing(Traces(index, with_kernels(request.runtimes))) as traces, suppress(EvaluationError):
            traces.add(finding.counterexample.witness)
            pieces = Pieces(traces, [0])
            places = [place for place in pieces.places if self.site.intersection(pieces.node(place).output)]
            cuts = (pieces.cut(each) for each in (places, pieces.with_neighbours(places)) if each)
            self.piece = next((piece for piece in cuts if self._audited(piece).findings), None)

    def cure(self, on_device: Sequence[Spelling]) -> Sequence[Step]:
        """One step, or else a second one for what is still guilty after the first. Or else the CPU takes the node."""
        halfway = []
        for step, model, tensors in self._candidates(self.model, self.site, on_device):
            guilt = cache(partial(self._guilty, model, tensors))
            if self._runs(model) and guilt() is None:
                return [step]
            halfway.append((step, model, tensors, guilt))
        pairs = (
            ([first, step], model, own | tensors)
            for first, earlier, own, guilt in halfway
            for step, model, tensors in self._candidates(earlier, own.intersection(guilt() or ()), on_device)
            if step != first
        )
        for steps, model, tensors in islice(pairs, PAIRS):
            if self._runs(model) and self._guilty(model, tensors) is None:
                return steps
        for step, model, tensors in self._candidates(self.model, self.site, [LAST_RESORT]):
            if self._guilty(model, tensors, on_cpu=step[1].rpartition("::")[2]) is None:
                return [step]
        return []

    def _candidates(
        self, model: Model, site: Tensors, spellings: Iterable[Spelling]
    ) -> Iterator[tuple[Step, Model, Tensors]]:
        site = _with_inner(model, site)
        nodes = (node for node in traverse.all_nodes(model.proto) if site.intersection(node.output))
        counts = Counter(map(traverse.qualified, nodes))
        for how in spellings:
            for operator in filter(how.is_for, sorted(counts, key=counts.__getitem__)):
                if (done := respell(model.proto, how, site, operator, model.folder)).nodes:
                    yield (how, operator), model.derived(done.model), site | done.made

    def _runs(self, model: Model) -> bool:
        """One session tells that. An audit of a piece that fails costs many, each in a new process."""
        if not self.piece:
            return True
        piece = self.piece.of(Index(as_audited(model)[1]))
        return not session.run(self.request.runtimes[0], piece.model, piece.feeds).failure

    def _guilty(self, model: Model, tensors: Tensors, on_cpu: str = "") -> Tensors | None:
        """What is still to blame among these tensors. None if they are now right, and still on the device.

        The operator `on_cpu` must have left it.
        """
        try:
            if self.piece:
                piece = self.piece.of(Index(as_audited(model)[1]))
                if (report := self._audited(piece)).findings:
                    return Tensors().union(*(site for finding in report.findings for site in finding.sites))
                rewrite = Rewrite(self.piece.model, piece.model, piece.feeds)
                [found] = judge([rewrite], replace(self._on(piece), budget=NO_PROBES))
                run = found.measurements[self.runtime]
                strays = run.no_kernel or (run.fell_back and not (self.costly - {on_cpu}).isdisjoint(run.on_cpu))
                if found.new_findings or strays:
                    return Tensors()
                if report.verdict.passed and not found.unjudged:  # its one input may prove nothing, as if all is NaN
                    return self._guilty_in(report, tensors, on_cpu)
            return self._guilty_in(self.auditor(model), tensors, on_cpu)
        except BadInput:
            return Tensors()

    def _guilty_in(self, report: AuditReport, tensors: Tensors, on_cpu: str) -> Tensors | None:
        """Findings on other tensors are left for later."""
        sites = (site for each in report.findings if each.runtime == self.runtime for site in each.sites)
        if guilty := Tensors().union(*sites) & tensors:
            return guilty
        left = {node.partition(" ")[0] for node in report.sessions[self.runtime].on_cpu}
        return None if (report.findings or report.verdict.passed) and on_cpu in ("", *left) else Tensors()

    def _on(self, piece: Piece) -> Request:
        inputs = [("the model's own tensors", feed) for feed in piece.feeds]
        return replace(self.request, inputs=inputs, dims={}, ranges={}, budget=ONE_CASE, progress=lambda *_: None)

    def _audited(self, piece: Piece) -> AuditReport:
        return audit(piece.model, self._on(piece), advise=False)
