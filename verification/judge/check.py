"""Judges a user's two models, region by region."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from ..model import given, inputs, probes
from ..model.errors import BadInput
from ..model.indexing import Index
from ..model.model import Feed, Model
from ..model.ordering import Malformed, put_in_order
from ..model.shapes import Dims, check_dims
from ..reference.control import TooLong
from ..reference.evaluator import Broken, Evaluation, Unknown, objection
from ..reference.reading import Bare, Typed
from ..runtimes.runtime import Runtime
from .comparison import MOST_LOSS, loss
from .cuts import Matching
from .faults import Fault, Kind
from .kernels import with_kernels
from .meaning import compare
from .outcome import CheckReport, Divergence, Exhibit, RegionResult, RuntimeResult, Standing
from .pair import Pair
from .questions import Answers, are_comparable
from .regions import Region, Regions
from .running import Running
from .settling import Settled, settle
from .traces import Traces
from .witness import largest_gap

FEWEST_PROBES, MOST_PROBES = 4, 256
PROBING_WORK = 4e7  # elements, over all of the original's tensors
MOST_SHARPENED = 1 << 20  # elements
NOTEWORTHY = 1e-6  # of a result's largest value
Progress = Callable[[str, int, int], None]  # what is going on, and how much of how much is done


@dataclass(frozen=True)
class Request:
    """`inputs` are the user's own, each with where it came from. Only they then decide."""

    runtimes: Sequence[Runtime]
    requested: bool = False
    unavailable: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[tuple[str, Feed]] = ()
    dims: Dims = field(default_factory=dict)
    lossy: bool = False
    progress: Progress = lambda *_: None


def check(before: Model, after: Model, request: Request) -> CheckReport:
    was_unsorted = put_in_order(before)
    check_dims(before, request.dims)
    feeds = [feed for _, feed in request.inputs] or inputs.made_up(
        before, objection, dims=request.dims, gentle=request.lossy
    )
    results = {runtime.name: RuntimeResult(runtime.device) for runtime in request.runtimes}
    report = CheckReport(
        str(before.path), str(after.path), results, request.requested, request.unavailable, request.lossy
    )
    pair, answers = Pair(before, after, feeds, lossy=request.lossy), Answers()
    try:
        if put_in_order(after) and not was_unsorted:
            raise Malformed(f"The nodes of {after.name} are not in topological order")
        comparable = are_comparable(pair, answers)
    except Malformed as error:
        answers, comparable = Answers([Fault(Kind.INVALID, f"{error}.")], "the result is invalid"), None
    report.findings, report.could_not_judge = answers.faults, answers.unjudged
    report.feeds = [{name: list(array.shape) for name, array in feed.items()} for feed in pair.feeds]
    with closing(Traces(Index(before), with_kernels(request.runtimes))) as traces:
        checking = _Checking(pair, request, report, traces)
        checking.trace()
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

    def trace(self) -> None:
        pair, request, traces = self.pair, self.request, self.traces
        for number, feed in enumerate(pair.feeds):
            request.progress("Running the original", number, len(pair.feeds))
            try:
                traces.add(feed)
            except Broken as error:
                source = request.inputs[number][0] if request.inputs else "a made-up input"
                cause = given.disagreement(pair.before, feed) or error
                raise BadInput(f"{source} does not fit {pair.before.name}: {cause}") from error

    def _probe(self) -> None:
        """As many as the model's size allows."""
        pair, traces = self.pair, self.traces
        elements = [sum(array.size for array in feed.values()) + 1 for feed in pair.feeds]
        usual, start = traces.work / len(pair.feeds), traces.work
        for feed in probes.probes(pair.before, pair.after, pair.feeds[0], self.request.dims, pair.lossy):
            growth = sum(array.size for array in feed.values()) / max(elements)
            activations = sum(map(math.prod, traces.shapes[0].values())) * max(elements) / elements[0]
            affordable = traces.work - start + usual + activations * max(growth - 1, 0) < PROBING_WORK
            if self.report.probes < MOST_PROBES and (
                affordable or (self.report.probes < FEWEST_PROBES and growth <= 2)
            ):
                self.request.progress("Running the original on probes", self.report.probes, 0)
                with suppress(Broken, TooLong):
                    traces.add(feed)
                    self.report.probes += 1

    def _regions(self) -> Regions:
        self.request.progress("Finding where the models agree", 0, 0)
        feeds = len(self.pair.feeds)
        return Regions(Matching(self.traces.index, Index(self.pair.after), self.traces, feeds, self.pair.lossy), feeds)

    def locate(self) -> None:
        """Where a result that the checker rejects goes wrong, if that can be seen."""
        for settled in settle(self._regions()):
            if settled.meaning.fault:
                self._blame(settled, self.report.findings[0])

    def judge(self) -> None:
        pair, report = self.pair, self.report
        running = Running(self.request.runtimes, pair, self.traces, report)
        if not self.request.inputs:
            self._probe()
        regions, kinds = self._regions(), set[str]()
        total = len(regions.changed())
        report.unchanged_nodes = len(regions.ends) - total - len(pair.after.required)
        for settled in settle(regions):
            self.request.progress("Judging regions", len(report.regions), total)
            report.regions.append(result := _result(settled, pair.lossy))
            report.elements += settled.meaning.elements
            if fault := settled.meaning.fault:
                message = settled.region.worded(fault.message)
                message += f" {settled.effect}" * bool(settled.effect and message.startswith("The tensor"))
                report.findings.insert(0, replace(fault, message=message))
                report.could_not_judge = ""
                self._blame(settled, report.findings[0])
                return
            if result.status == Standing.NOT_VERIFIED:
                report.could_not_judge = report.could_not_judge or result.reason + f" (at {result.outputs[0]!r})" * (
                    total > 1
                )
            running.add(settled, result)
            if result.status == Standing.EQUIVALENT and result.kind not in kinds:
                kinds.add(result.kind)
                self._sharpen(settled.region)
        report.elements += sum(int((array == array).sum()) for array in self.traces.outputs(0).values())
        if pair.lossy:
            self._losses()
        self.request.progress("Running the whole result", 0, 0)
        running.finish()

    def _blame(self, settled: Settled, fault: Fault) -> None:
        region, local = settled.region, settled.meaning.fault
        assert local and settled.witness is not None
        tensor = next((name for name in region.outputs if repr(name) in local.message), next(iter(region.outputs)))
        how = (
            local.message.removeprefix(f"Output {tensor!r} ").rstrip(".")
            if local.kind == Kind.WRONG
            else "cannot be computed"
        )
        sides = region.before.listed(region.after), region.after.listed(region.before)
        self.report.divergence = Divergence(region.outputs[tensor].before, how, *sides)
        self.report.exhibit = Exhibit(fault, *region.models, settled.meaning.feed, settled.witness)

    def _sharpen(self, region: Region) -> None:
        """One region of each kind also gets inputs that the model did not produce. A difference is only a note."""
        feed, graph_inputs = region.feed(0), self.pair.before.required
        lone = {region.regions.matching.first[number] for number in region.before.read ^ region.after.read}
        if region.is_whole and not self.request.inputs:  # the probes have given it all that it can get
            return
        weights = region.models[0].weight_count
        if lone - graph_inputs.keys() or sum(array.size for array in feed.values()) + weights // 16 > MOST_SHARPENED:
            return
        sharper = probes.sharpened(feed, probes.masks(self.pair.before) & feed.keys())
        for what, each in sharper:
            pair = Pair(*region.models, [], probes=[each], definitions=self.traces.definitions)
            if _plainly_differ(pair, each) and (fault := compare(pair).fault):
                self.report.notes.append(f"{region.kind} would differ with {what}. {region.worded(fault.message)}")
                return

    def _losses(self) -> None:
        report, model = self.report, Index(self.pair.after).model
        for number, feed in enumerate(self.pair.feeds):
            try:
                found = Evaluation(model, feed, Typed(), self.traces.definitions).outputs
            except (Broken, Unknown) as error:
                report.could_not_judge = report.could_not_judge or f"the loss is unknown, as {error}"
                return
            for name, truth in self.traces.outputs(number).items():
                if name in found and truth.dtype.kind != "O" and truth.shape == found[name].shape:
                    now = {"relative": loss(truth, found[name].value), "largest": largest_gap(truth, found[name].value)}
                    report.losses[name] = {
                        key: min(max(x, report.losses.get(name, now)[key]), 1e30) for key, x in now.items()
                    }
                    if now["relative"] > MOST_LOSS and truth.dtype.kind == "f":
                        report.could_not_judge = (
                            report.could_not_judge or f"each region is within its loss, but little is left of {name!r}"
                        )


def _plainly_differ(pair: Pair, feed: Feed) -> bool:
    """By values alone, which is several times quicker."""
    with suppress(Broken, Unknown):
        old, new = (Evaluation(model, feed, Bare(), pair.definitions).outputs for model in (pair.before, pair.after))
        return any(largest_gap(x.value, new[name].value) > NOTEWORTHY * x.peak for name, x in old.items())
    return False


def _result(settled: Settled, lossy: bool) -> RegionResult:
    region, meaning = settled.region, settled.meaning
    status, reason = Standing.WITHIN_LOSS if lossy else Standing.EQUIVALENT, ""
    if meaning.fault:
        status, reason = Standing.FAULTY, meaning.fault.message
    elif meaning.unjudged:
        status, reason = Standing.NOT_VERIFIED, meaning.unjudged
    elif meaning.excused:
        status, reason = Standing.HARMLESS, meaning.excused.message
    return RegionResult(
        region.kind,
        [cut.before for cut in region.cuts],
        len(region.before.nodes),
        len(region.after.nodes),
        region.before.listed(region.after),
        region.after.listed(region.before),
        status,
        region.worded(reason),
        sorted(meaning.rests_on),
        min(meaning.loss, 1e30) if lossy else None,
    )
