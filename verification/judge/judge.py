"""The judge. Every command and assertion gets its verdict on a rewrite from `judge`, and from nowhere else."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

from ..model.adapters import with_floats_of, with_tensors_only
from ..model.index import Index
from ..model.model import Model
from ..model.noise import START, without_chance
from ..model.toposort import Malformed, put_in_order
from ..model.traverse import label
from ..reference.evaluator import TRIAGE, EvaluationError
from ..reference.operation import CannotJudge, Definitions
from ..runtimes.kernel_fallback import with_kernels
from ..runtimes.triage import Triage
from .cut.cut_points import CutPoints
from .cut.regions import Region, Regions
from .cut.traces import Traces
from .decide.diagnose import diagnosed, why_invalid, why_missing
from .finding import Counterexample, Finding, Kind, gist
from .judgement import Judgement, RegionResult, RegionStatus, Span
from .pair import Pair, Terms
from .plan.goals import Plan, planned
from .plan.ledger import Aim, Done, Goal, Incomplete, Result, Witness
from .prepare import interface, validity
from .prepare.beyond_values import differs_beyond_values
from .prepare.inputs.decoder import ONE_AT_A_TIME, newly_grouped
from .prepare.inputs.roles import has_fixed_scales
from .prepare.narrowing.guesses import guesses
from .prepare.overrides import NEAR_DEFAULTS, as_inputs, has_large_ones
from .prepare.stand_ins import without_stand_ins
from .propose.windows import moves_thresholds
from .propose.witnesses import Witnesses
from .request import Request, Rewrite
from .run.compare.device import Measurement
from .run.compare.device_bound import LARGEST_RATIO
from .run.compare.equivalence import Equivalence
from .run.device_runs import DeviceQueue
from .run.losses import beyond_limit, measure_losses
from .run.on_runtimes import OnRuntimes
from .run.refine import RegionVerdict, judge_regions, judged_again, where_it_differs
from .run.search import RegionSearch, float_reach, sweep_sizes
from .run.sweep import SUSPECT
from .run.tracing import UnfitInput, trace_feeds, trace_probes

FAULTY = "the rewrite is faulty"
REFERENCE, VALIDITY, INTERFACE, PLAN, LOSS = map(Goal, (Aim.REFERENCE, Aim.VALIDITY, Aim.INTERFACE, Aim.PLAN, Aim.LOSS))


def judge(rewrites: Iterable[Rewrite], request: Request) -> list[Judgement]:
    """Judge each rewrite. While the runtimes work on some, the next are taken from `rewrites`.

    Raises BadInput if an original, or the user's input for it, cannot be used.
    """
    definitions, judgements = with_kernels([*request.runtimes, *request.kernels], vetting=True), []
    with closing(DeviceQueue(request.runtimes)) as queue:
        for rewrite in rewrites:
            triage = Triage(request.cpu, request.budget.in_detail)
            judgements.append(_Judging(rewrite, request, {**definitions, TRIAGE: triage.is_rejection}, queue).run())
            judgements[-1].ledger.record(REFERENCE, Incomplete(triage.bugs[0]) if triage.bugs else Done())
            queue.keep_busy()
        queue.finish()
    return judgements


class _Judging:
    """One rewrite, through four checks: validity, interface, equivalence in float64, and the devices.

    A result that is invalid or means something else is not run, since no kernel could be to blame.
    """

    def __init__(self, rewrite: Rewrite, request: Request, definitions: Definitions, queue: DeviceQueue) -> None:
        self.rewrite, self.request, self.queue = rewrite, request, queue
        self.was_unsorted = put_in_order(rewrite.before)
        self.plain = with_tensors_only(rewrite.before)
        terms = Terms(definitions, rewrite.irrationals, rewrite.target, request.max_loss, _takes_nothing(self.plain))
        gentle = terms.lossy and has_fixed_scales(rewrite.after)
        singly = request.budget.in_detail and bool(newly_grouped(self.plain, rewrite.after))
        request.progress("Making inputs")
        feeds = list(rewrite.feeds) or request.feeds(self.plain, definitions, gentle, singly)
        shapes = [{name: list(array.shape) for name, array in feed.items()} for feed in feeds]
        feeds = request.with_further_feeds(self.plain, feeds, definitions, gentle)
        self.pair = Pair(rewrite.before, rewrite.after, feeds, terms)
        self.drawing: Pair | None = None  # with its random operators, if the pair has fixed noise in their place
        measurements = {runtime.name: Measurement() for runtime in request.runtimes}
        self.result = Judgement(measurements, request.requested, rewrite.generated, request.unavailable)
        self.result.feeds, self.result.probes = shapes, len(feeds) - len(shapes)
        self.result.assumptions = [*request.narrowing(self.plain, gentle), *([ONE_AT_A_TIME] if singly else [])]
        self.ledger = self.result.ledger
        request.follow(self.result)
        self.ledger.add([REFERENCE, VALIDITY, INTERFACE, PLAN, *([LOSS] if terms.lossy else [])])
        self.ledger.add(Goal(Aim.RUN, runtime.name) for runtime in request.runtimes)
        self.whole: Equivalence | None = None  # if one region is all that there is
        self.judged: list[Region] = []  # those that agree
        self.is_faulty = False  # some region is
        self.lossiest: tuple[float, Region] | None = None

    def run(self) -> Judgement:
        result = self.result
        comparable = self.rewrite.internal or (self._is_valid() and self._keeps_inputs())
        if comparable:
            stale = (each for each in result.findings if each.kind == Kind.INVALID)
            self.ledger.record(VALIDITY, next(map(Witness, stale), Done()))
        self.pair = pair = Pair(self.plain, with_tensors_only(self.pair.after), self.pair.feeds, self.pair.terms)
        if not (comparable or self.request.budget.in_detail):
            return self._not_run(FAULTY)
        if comparable and (fixed := without_chance(pair.before, pair.after)):
            self.drawing = pair
            self.pair = pair = Pair(*fixed, pair.feeds, pair.terms)
        with closing(Traces(Index(pair.before), pair.terms.definitions)) as traces:
            try:
                trace_feeds(
                    pair.before, pair.feeds, self.request, traces, not (self.rewrite.feeds or self.request.inputs)
                )
            except UnfitInput as error:
                if not self.rewrite.feeds:
                    raise
                result.unjudged = f"the original cannot be evaluated: {error.__cause__}"
                return self._not_run(result.unjudged)
            if len(traces.feeds) < len(pair.feeds):
                pair.feeds, result.probes = traces.feeds[:], 0
                result.feeds = [{name: list(x.shape) for name, x in feed.items()} for feed in pair.feeds]
            if not comparable:
                self._locate(traces)
                return self._not_run(FAULTY)
            regions = self._regions(traces)
            is_exposed = self.request.budget.in_detail and differs_beyond_values(pair, regions.cut_points)
            changed = regions.cut_points.changed_outputs() or (pair.after.outputs if is_exposed else [])
            trace_probes(regions.cut_points, changed, self.request)
            self.request.progress("Deriving the goals")
            plan = planned(regions, self.request, self._searched_parts(regions.cut_points, changed))
            self.ledger.add(plan.goals())
            self.ledger.record(PLAN, Done())
            swept = sweep_sizes((pair.before, pair.after), plan, self.request, self.ledger)
            result.sizes, result.probes = swept.sizes, result.probes + len(traces.feeds) - len(pair.feeds)
            result.assumptions += swept.assumptions
            runs = OnRuntimes(pair, self.request, result, self.queue)
            owing = self._agree(plan, runs)
            if plan.parts and (plan.thorough or not self.is_faulty):
                self._explore(plan, owing, doubts_reference=swept.gap > SUSPECT and not pair.terms.lossy)
            if plan.thorough:
                self._state_guesses(regions.cut_points)
            if plan.thorough and not (self.is_faulty or result.unjudged or pair.terms.lossy):
                self._override(regions.cut_points)
            if plan.thorough and not self.is_faulty and (by_kernels := without_stand_ins(pair)):
                self._judge_too(Goal(Aim.KERNELS), by_kernels)
            if self.is_faulty:
                return self._not_run(FAULTY)
            declared = (interface.misdeclared(pair.before, pair.after, shapes) for shapes in traces.shapes)
            if not self.rewrite.internal:
                result.findings += islice(filter(None, declared), 1)
            changes = (each for each in result.findings if each.kind == Kind.INTERFACE)
            self.ledger.record(INTERFACE, next(map(Witness, changes), Done()))
            if pair.terms.max_loss is not None:
                self._measure_losses(regions, pair.terms.max_loss)
            runs.run_whole(traces, self.whole, self.drawing)
            if plan.thorough and swept.refused:
                runs.run_refused([swept.refused])
            if is_exposed:
                runs.run_refused(traces.feeds)
            runs.run_at_other_sizes(plan, self.judged, self.rewrite.kernel_work or self.request.budget.kernel_work)
        if not pair.terms.empty and all(feed and not any(x.size for x in feed.values()) for feed in pair.feeds):
            result.unjudged = "the inputs are empty"
        return result

    def _searched_parts(self, cut_points: CutPoints, changed: list[str]) -> list[Model]:
        """What leads to a changed output in each model. A campaign's case is searched only if that seems worth it."""
        budget, sides = self.request.budget, (cut_points.old, cut_points.new)
        changed = [*changed] if budget.sweeping_work else []
        if budget.in_detail:  # a new declaration must hold at every size
            old, new = (side.model.proto.graph.output for side in sides)
            changed += [entry.name for entry in new if entry not in old and entry.name not in changed]
        parts = [side.outline(changed) for side in sides if changed]
        return parts if parts and (budget.in_detail or moves_thresholds(parts)) else []

    def _state_guesses(self, cut_points: CutPoints) -> None:
        """Those about the inputs on which a changed output depends, unless the user has narrowed them further."""
        old, changed = cut_points.old, cut_points.changed_outputs()
        names = old.sources(changed) - {each.name for each in self.request.assumptions(old.model)}
        self.result.assumptions += guesses(old.model, names, cut_points.traces.feeds)

    def _override(self, cut_points: CutPoints) -> None:
        """Judge the pair again in float64, with its small overridable initializers as inputs."""
        pair, changed = self.pair, cut_points.changed_outputs() if self.pair.before.overridable else []
        read = {*changed, *cut_points.old.sources(changed), *cut_points.new.sources(changed)} - {START}
        self.result.assumptions += [NEAR_DEFAULTS] * has_large_ones(pair.before, read)
        if rewrite := as_inputs(pair.before, pair.after, read, pair.feeds[0]):
            self._judge_too(Goal(Aim.OVERRIDES), rewrite)

    def _judge_too(self, goal: Goal, rewrite: Rewrite) -> None:
        """Another reading of the pair, in float64."""
        request, result = self.request, self.result
        self.ledger.add([goal])
        rewrite = replace(rewrite, irrationals=self.rewrite.irrationals, target=self.rewrite.target)
        [other] = judge([rewrite], replace(request, runtimes=(), kernels=[*request.runtimes, *request.kernels]))
        result.assumptions += [each for each in other.assumptions if each not in result.assumptions]
        if other.new_findings:
            self.queue.finish()
            result.findings += other.findings
            result.regions, result.spans, result.cuts, self.is_faulty = other.regions, other.spans, other.cuts, True
        outcome = next(map(Witness, other.new_findings), Incomplete(other.gap) if other.gap else Done())
        self.ledger.record(goal, outcome)

    def _not_run(self, reason: str) -> Judgement:
        if self.request.budget.in_detail:
            self.queue.finish()  # earlier regions may be waiting, and would be recorded after this
        self.result.measurements = {name: Measurement(reason) for name in self.result.measurements}
        return self.result

    def _is_valid(self) -> bool:
        """Runtimes sort the nodes on loading, so the result may be out of order if the original is."""
        after, finding = self.pair.after, None
        try:
            if self.was_unsorted:
                put_in_order(after)
            if not (finding := validity.invalid(self.pair)) and put_in_order(after):
                raise Malformed(f"The nodes of {after.name} are not in topological order")
        except Malformed as error:
            finding = Finding(Kind.INVALID, gist(str(error)), f"{error}.")
        if finding and not self.rewrite.generated and validity.is_only_stale(after):
            statement = f"{finding.statement.rstrip('.')}. Only its annotations are stale; delete its value_info."
            self.result.findings.append(replace(finding, statement=statement))
            return True
        if finding:
            self.result.findings.append(finding)
            self.result.unjudged = "the result is invalid"
        return not finding

    def _keeps_inputs(self) -> bool:
        if self.pair.terms.lossy:
            self.pair = replace(self.pair, after=with_floats_of(self.pair.before, self.pair.after))
        pair = self.pair
        if finding := interface.changed(pair):
            self.result.findings.append(finding)
            if not interface.takes_same_inputs(pair):
                self.result.unjudged = "the two take different inputs; give --dropped for one that the result implies"
                return False
            # An initializer that can no longer be overridden is an interface change, and not also a wrong result.
            frozen = pair.before.overridable.keys() - pair.after.inputs
            pair.feeds = [{name: array for name, array in feed.items() if name not in frozen} for feed in pair.feeds]
        return True

    def _regions(self, traces: Traces) -> Regions:
        pair = self.pair
        self.request.progress("Finding where the models agree", 0, 0)
        cut_points = CutPoints(traces.index, Index(pair.after), traces, len(pair.feeds), pair.terms.lossy)
        if self.request.budget.in_detail:
            self.result.inputs, self.result.cuts, self.result.types = pair.feeds, cut_points.cuts, traces.dtypes
        return Regions(cut_points, len(pair.feeds), pair.terms)

    def _locate(self, traces: Traces) -> None:
        """Add to the checker's complaint where the result goes wrong, if that can be seen."""
        [invalid] = self.result.findings
        if invalid.kind != Kind.INVALID:
            return
        cause = why_missing(traces.index, self.pair.after)
        with suppress(Malformed):
            put_in_order(self.pair.after)
            for judged in judge_regions(self._regions(traces)):
                summary = self._note(judged)
                if judged.pair and not judged.finding and (rejected := validity.invalid(judged.pair)):
                    summary.status, summary.reason = RegionStatus.FAULTY, rejected.message
                    cause = cause or why_invalid(judged.pair)
        first, *others = [finding for finding in self.result.findings if finding is not invalid] or [invalid]
        first = replace(first, kind=invalid.kind, cause=invalid.cause, statement=invalid.statement)
        self.result.findings = [replace(first, diagnosis=first.diagnosis or cause), *others]

    def _note(self, judged: RegionVerdict) -> RegionResult:
        result, region, in_detail = self.result, judged.region, self.request.budget.in_detail
        result.regions.append(summary := _summary(judged))
        if in_detail:
            result.spans.append(
                Span(region.cuts, frozenset(name for node in region.before.own for name in node.output))
            )
        if judged.finding:
            result.add_fault(self._diagnosed(judged.finding, region))
        return summary

    def _diagnosed(self, finding: Finding, region: Region) -> Finding:
        return diagnosed(finding, self.pair.terms, region.every_feed) if self.request.budget.in_detail else finding

    def _join(self, first: RegionVerdict, second: RegionVerdict) -> None:
        """Two faulty regions in a row are one fault if one cause explains both, as where a factor has moved."""
        findings, regions = self.result.findings, first.region.regions
        examples = [each.finding.counterexample for each in (first, second) if each.finding]
        own = [finding for finding in findings if any(finding.counterexample is each for each in examples)]
        if not own[1:] or own[0].diagnosis or second.region.cuts not in regions.readers(first.region.cuts):
            return
        joined = regions.region(second.region.cuts, {cut.number for cut in first.region.cuts})
        if (finding := judged_again(joined).finding) and (finding := self._diagnosed(finding, joined)).diagnosis:
            self.result.findings = [finding if each is own[0] else each for each in findings if each is not own[1]]

    def _agree(self, plan: Plan, runs: OnRuntimes) -> list[tuple[Region, bool, RegionResult]]:
        """Judge each region on the feeds and probes. A campaign stops at the first fault.

        Gives those that go on to free values, each with whether it differs in a way that no output has shown.
        """
        result, request, regions = self.result, self.request, plan.regions
        owing, total = list[tuple[Region, bool, RegionResult]](), len(regions.changed())
        faulty = list[RegionVerdict]()
        result.unchanged_nodes = len(regions.ends) - total - len(self.pair.after.required)
        for judged in judge_regions(regions):
            request.progress("Judging regions", len(result.regions), total)
            region, found, summary = judged.region, judged.equivalence, self._note(judged)
            if plan.thorough and not judged.finding:
                plan.hiding[region.cuts] = where_it_differs(judged, plan.start)
            agreement, *_ = goals = plan.goals_of(region)
            self.ledger.redraw([region.cuts, *judged.absorbed], goals)
            result.elements += found.elements
            if found.loss > (self.lossiest[0] if self.lossiest else 0):
                self.lossiest = found.loss, region
            if judged.finding:
                self.ledger.record(agreement, Witness(judged.finding))
                self.is_faulty = True
                if plan.thorough:
                    faulty.append(judged)
                    continue
                break
            if found.unjudged:
                # The reason that a baseline accepts must not depend on a case's names.
                place = f" (at {summary.outputs[0]!r})" if total > 1 and not self.rewrite.generated else ""
                if not result.unjudged:
                    result.unjudged, result.undefined = summary.reason + place, found.undefined
            elif found.unprobed and plan.thorough:
                self._record(agreement, Incomplete(found.unprobed), region, summary)
            else:
                self._record(agreement, Done(), region, summary)
                self.judged.append(region)
                owing.append((region, bool(found.excused), summary))
            if region.is_whole and region.outputs.keys() == set(self.pair.before.outputs):
                self.whole = found
            if plan.thorough and request.runtimes and judged.pair and found.truths and not self.is_faulty:
                self.queue.add(judged.pair, found, partial(runs.record_region, region, summary))
        for first, second in pairwise(faulty):
            self._join(first, second)
        if self.is_faulty:
            result.unjudged = ""
        return owing

    def _explore(self, plan: Plan, owing: list[tuple[Region, bool, RegionResult]], doubts_reference: bool) -> None:
        """Each region on free values. Once one is faulty, the others get only a quick search for further faults."""
        request, regions = self.request, plan.regions
        reach = float_reach(regions, assumptions := request.assumptions(regions.cut_points.old.model))
        self.result.reach = max(reach.values(), default=0.0)
        proposer = Witnesses(regions, assumptions, reach, request.dims)
        search = RegionSearch(plan, assumptions, reach, proposer, request.cpu if doubts_reference else None)
        for done, (region, differs, summary) in enumerate(owing):
            request.progress(
                "Exploring regions on free values", done, len(owing), f"the region of {summary.outputs[0]!r}"
            )
            if plan.thorough and not self.is_faulty:
                for goal, result in search.settle(region, differs):
                    self._record(goal, result, region, summary)
            elif witness := search.from_feed(plan.start).witness(region):
                self._record(plan.goals_of(region)[0], witness, region, summary)
                if not plan.thorough:
                    break

    def _record(self, goal: Goal, result: Result, region: Region, summary: RegionResult) -> None:
        """What a search made of one of a region's goals."""
        match result:
            case Witness(finding):
                summary.status, summary.reason, self.is_faulty = RegionStatus.FAULTY, finding.message, True
                self.result.add_fault(self._diagnosed(finding, region))
            case Incomplete(reason):
                if summary.status != RegionStatus.FAULTY:
                    summary.status, summary.reason = RegionStatus.NOT_VERIFIED, reason
                result = Incomplete(f"at {summary.outputs[0]!r}, {reason}")
            case Done(assuming) if assuming and summary.status == RegionStatus.EQUIVALENT:
                summary.status, summary.reason = RegionStatus.ASSUMING, "; ".join(map(str, assuming))
        self.ledger.record(goal, result)

    def _measure_losses(self, regions: Regions, max_loss: float) -> None:
        result, cut_points = self.result, regions.cut_points
        try:
            result.losses = measure_losses(cut_points.new.model, cut_points.traces, regions.feeds)
        except (EvaluationError, CannotJudge) as error:
            result.unjudged = result.unjudged or f"the loss is unknown, as {error}"
        findings = list(beyond_limit(result.losses, max_loss))
        if findings and self.lossiest and self.lossiest[0] > max_loss and self.request.budget.in_detail:
            region = self.lossiest[1]  # it loses too much by itself, so it is the place to look
            example = Counterexample(*region.models, [region.feed(0)], self.pair.feeds[0])
            located = replace(region.located(findings[0]), counterexample=example)
            findings[0] = diagnosed(located, self.pair.terms)
        result.findings += findings
        if not result.unjudged:
            self.ledger.record(LOSS, Witness(findings[0]) if findings else Done())


def _takes_nothing(model: Model) -> bool:
    """Whether every input is declared to be empty."""
    shapes = [type_.tensor_type.shape.dim for type_ in model.required.values()]
    return bool(shapes) and all(any(dim.HasField("dim_value") and not dim.dim_value for dim in s) for s in shapes)


def _summary(judged: RegionVerdict) -> RegionResult:
    region, found, lossy = judged.region, judged.equivalence, judged.region.regions.terms.lossy
    status, reason = RegionStatus.WITHIN_LOSS if lossy else RegionStatus.EQUIVALENT, ""
    if judged.finding:
        status, reason = RegionStatus.FAULTY, judged.finding.message
    elif found.unjudged:
        status, reason = RegionStatus.NOT_VERIFIED, found.unjudged
    elif found.excused:
        status, reason = RegionStatus.HARMLESS, region.located(found.excused).message
    return RegionResult(
        region.kind,
        [cut.before for cut in region.cuts],
        len(region.before.nodes),
        len(region.after.nodes),
        [*map(label, region.before.listed(region.after))],
        [*map(label, region.after.listed(region.before))],
        status,
        reason,
        sorted(found.rests_on),
        min(found.loss, LARGEST_RATIO) if lossy else None,
        region.change,
    )
