"""Judges a user's two models, region by region."""

from contextlib import closing
from dataclasses import dataclass, replace

from ..compare.finding import Finding, Kind
from ..compare.pair import GROSS_LOSS, Pair
from ..compare.tolerance import RAISING_THE_LIMIT, loss
from ..model.index import Index
from ..model.model import Array, Model
from ..model.toposort import Malformed, put_in_order
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import RoundedPerNode
from ..regions.cut_points import CutPoints
from ..regions.refine import RegionVerdict, judge_regions
from ..regions.regions import Regions
from ..regions.stress import note_on
from ..regions.traces import Traces
from ..regions.witness import largest_gap
from ..runtimes.kernel_fallback import with_kernels
from .device_runs import Running
from .judgement import CheckReport, Divergence, Exhibit, RegionResult, RegionStatus, RuntimeResult
from .questions import Answers, are_comparable
from .request import Request


def check(before: Model, after: Model, request: Request) -> CheckReport:
    was_unsorted = put_in_order(before)
    feeds = request.feeds(before)
    results = {runtime.name: RuntimeResult(runtime.device) for runtime in request.runtimes}
    report = CheckReport(
        str(before.path),
        str(after.path),
        results,
        request.requested,
        request.unavailable,
        request.lossy,
        request.max_loss,
    )
    pair, answers = Pair(before, after, feeds, lossy=request.lossy), Answers()
    try:
        if put_in_order(after) and not was_unsorted:
            raise Malformed(f"The nodes of {after.name} are not in topological order")
        comparable = are_comparable(pair, answers)
    except Malformed as error:
        answers, comparable = Answers([Finding(Kind.INVALID, f"{error}.")], "the result is invalid"), None
    report.findings, report.could_not_judge = answers.faults, answers.unjudged
    report.feeds = [{name: list(array.shape) for name, array in feed.items()} for feed in pair.feeds]
    with closing(Traces(Index(before), with_kernels(request.runtimes))) as traces:
        checking = _Checking(pair, request, report, traces)
        request.trace(before, pair.feeds, traces)
        if comparable:
            checking.judge()
        elif comparable is not None and answers.faults[0].kind == Kind.INVALID:
            checking.locate()
    if not comparable or report.divergence:
        for result in results.values():
            result.executed, result.not_run, result.worst_ratio = False, "the rewrite is faulty", None
    if all(feed and not any(array.size for array in feed.values()) for feed in feeds):
        report.could_not_judge = "the inputs are empty"
    return report


@dataclass
class _Checking:
    pair: Pair
    request: Request
    report: CheckReport
    traces: Traces

    def _regions(self) -> Regions:
        self.request.progress("Finding where the models agree", 0, 0)
        feeds = len(self.pair.feeds)
        cut_points = CutPoints(self.traces.index, Index(self.pair.after), self.traces, feeds, self.pair.lossy)
        return Regions(cut_points, feeds, max(GROSS_LOSS, self.request.max_loss))

    def locate(self) -> None:
        """Where a result that the checker rejects goes wrong, if that can be seen."""
        for settled in judge_regions(self._regions()):
            if settled.equivalence.fault:
                self._blame(settled, self.report.findings[0])

    def judge(self) -> None:
        pair, report = self.pair, self.report
        running = Running(self.request.runtimes, pair, self.traces, report)
        report.probes = self.request.probe(pair.before, pair.after, self.traces)
        regions, kinds = self._regions(), set[str]()
        total = len(regions.changed())
        report.unchanged_nodes = len(regions.ends) - total - len(pair.after.required)
        for settled in judge_regions(regions):
            self.request.progress("Judging regions", len(report.regions), total)
            report.regions.append(result := _result(settled, pair.lossy))
            report.elements += settled.equivalence.elements
            if fault := settled.equivalence.fault:
                message = settled.region.worded(fault.message)
                message += f" {settled.effect}" * bool(settled.effect and message.startswith("The tensor"))
                report.findings.insert(0, replace(fault, message=message))
                report.could_not_judge = ""
                self._blame(settled, report.findings[0])
                return
            if result.status == RegionStatus.NOT_VERIFIED:
                place = f" (at {result.outputs[0]!r})" * (total > 1)
                report.could_not_judge = report.could_not_judge or result.reason + place
            running.add(settled, result)
            if result.status == RegionStatus.EQUIVALENT and result.kind not in kinds:
                kinds.add(result.kind)
                probed = settled.region.is_whole and not self.request.inputs
                report.notes += [] if probed else filter(None, [note_on(settled.region)])
        report.elements += sum(int((array == array).sum()) for array in self.traces.outputs(0).values())
        if pair.lossy:
            self._losses()
        self.request.progress("Running the whole result", 0, 0)
        running.finish()

    def _blame(self, settled: RegionVerdict, fault: Finding) -> None:
        region, local = settled.region, settled.equivalence.fault
        assert local and settled.witness is not None
        tensor = next((name for name in region.outputs if repr(name) in local.message), next(iter(region.outputs)))
        how = (
            local.message.removeprefix(f"Output {tensor!r} ").rstrip(".")
            if local.kind == Kind.WRONG
            else "cannot be computed"
        )
        sides = region.before.listed(region.after), region.after.listed(region.before)
        self.report.divergence = Divergence(region.outputs[tensor].before, how, *sides)
        self.report.exhibit = Exhibit(fault, *region.models, settled.equivalence.feed, settled.witness)

    def _losses(self) -> None:
        report, model = self.report, Index(self.pair.after).model
        for number, feed in enumerate(self.pair.feeds):
            try:
                found = Evaluation(model, feed, RoundedPerNode(), self.traces.definitions).outputs
            except (EvaluationError, CannotJudge) as error:
                report.could_not_judge = report.could_not_judge or f"the loss is unknown, as {error}"
                return
            for name, truth in self.traces.outputs(number).items():
                if name in found and truth.dtype.kind != "O" and truth.shape == found[name].shape:
                    now = {
                        "relative": _output_loss(truth, found[name].value),
                        "largest": largest_gap(truth, found[name].value),
                    }
                    report.losses[name] = {
                        key: min(max(x, report.losses.get(name, now)[key]), 1e30) for key, x in now.items()
                    }
        for name, lost in report.losses.items():
            if lost["relative"] > report.max_loss:
                how = f"loses {lost['relative']:.1%} of its size" if lost["relative"] < 1e30 else "overflows"
                message = f"Output {name!r} {how}, and {report.max_loss * 100:g}% is allowed; {RAISING_THE_LIMIT}."
                report.findings.append(Finding(Kind.WRONG, message, "loss"))


def _output_loss(truth: Array, found: Array) -> float:
    """Integers may be labels, whose size means nothing. They lose no more than the share of them that changed."""
    lost = loss(truth, found)
    return lost if truth.dtype.kind == "f" or not truth.size else min(lost, float((truth != found).mean()))


def _result(settled: RegionVerdict, lossy: bool) -> RegionResult:
    region, equivalence = settled.region, settled.equivalence
    status, reason = RegionStatus.WITHIN_LOSS if lossy else RegionStatus.EQUIVALENT, ""
    if equivalence.fault:
        status, reason = RegionStatus.FAULTY, equivalence.fault.message
    elif equivalence.unjudged:
        status, reason = RegionStatus.NOT_VERIFIED, equivalence.unjudged
    elif equivalence.excused:
        status, reason = RegionStatus.HARMLESS, equivalence.excused.message
    return RegionResult(
        region.kind,
        [cut.before for cut in region.cuts],
        len(region.before.nodes),
        len(region.after.nodes),
        region.before.listed(region.after),
        region.after.listed(region.before),
        status,
        region.worded(reason),
        sorted(equivalence.rests_on),
        min(equivalence.loss, 1e30) if lossy else None,
    )
