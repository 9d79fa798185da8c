"""Audits one model as an application runs it: on which inputs, in how many steps, and on which runtimes."""

from contextlib import closing
from dataclasses import replace

from ..base.errors import BadInput
from ..base.scratch import scratch_folder
from ..judge.cut.traces import Traces
from ..judge.decide.verdict import Unverified
from ..judge.finding import Finding
from ..judge.prepare.inputs.decoder import Decoder
from ..judge.request import Request
from ..judge.run.tracing import UnfitInput, trace_feeds
from ..model.adapters import with_tensors_only
from ..model.index import Index
from ..model.model import Feed, Model
from ..model.noise import without_chance
from ..model.toposort import put_in_order
from ..reference.evaluator import rejection
from ..runtimes.kernel_fallback import with_kernels
from ..runtimes.runtime import Runtime
from . import session
from .blame import SessionAudit
from .refused import Refusal, Refusals, sizes_of
from .report import AuditReport, SessionResult
from .steps import Steps, run_steps


def as_audited(model: Model) -> tuple[Model, Model]:
    """With tensors for its inputs and outputs, and then also with fixed noise in place of its random operators."""
    put_in_order(model)
    real = with_tensors_only(model)
    return real, (without_chance(real, real) or [real])[0]


def audit(
    model: Model, request: Request, steps: int = 0, share_cache: bool = False, advise: bool = True
) -> AuditReport:
    """`steps` further calls are made to one session. With `share_cache`, a past and its present are one buffer.

    Remedies are sought only if it is to `advise`.
    """
    real, model = as_audited(model)
    refusals = Refusals(model, with_kernels(request.runtimes))
    # An application runs with the stored weights, unless the user's inputs say otherwise.
    feeds = request.feeds(model, refusals.definitions)
    feeds = [feed for feed in feeds if request.inputs or feed.keys() <= model.required.keys()]
    decoder = Decoder.of(model)
    if share_cache and not (decoder and decoder.can_share):
        raise BadInput(f"{model.name} has no GroupQueryAttention with a past, whose buffer could be shared")
    report = AuditReport(str(real.path or real.origin), [], assumptions=request.narrowing(model))

    def as_called(feed: Feed) -> Feed:
        return decoder.in_buffers(feed, feed[decoder.tokens].shape[1] + steps) if share_cache and decoder else feed

    def in_session(runtime: Runtime, request: Request, feeds: list[Feed]) -> None:
        definitions = with_kernels([runtime], vetting=True)
        calls = feeds = request.with_further_feeds(model, feeds, definitions)
        if share_cache and decoder:
            runtime, calls = runtime.sharing_caches(), [*map(as_called, feeds)]
        stepped = run_steps(runtime, model, calls, steps, definitions, request.progress) if steps else Steps()
        calls = [*calls, *stepped.showing]
        request.progress(f"Running a default session on {runtime.name}", 0, 0)
        usual = session.run(runtime, model, calls)
        report.feeds = [{name: list(array.shape) for name, array in feed.items()} for feed in calls]
        with scratch_folder() as folder, closing(Traces(Index(model), definitions)) as traces:
            trace_feeds(model, calls, request, traces)
            auditing = SessionAudit(model, runtime, request, traces, report, usual)
            auditing.result.steps, auditing.result.shared_cache = stepped.done, share_cache
            auditing.as_called = as_called
            auditing.run(folder, real, feeds if share_cache else calls, advise)
        if stepped.done < steps and not any(finding.runtime == runtime.name for finding in report.findings):
            auditing.unverified(f"only {stepped.done} of {steps} steps were right: {stepped.stopped}")

    refused = [] if request.inputs else [*refusals.of_fixed_dimensions(feeds, request.dims)]
    if not request.inputs and (passed_over := refusals.first_passed_over(feeds, request.dims)):
        report.assumptions.append(f"the sizes are ones that the model takes, unlike {sizes_of(model, passed_over)}")
        feeds += refusals.in_place_of(passed_over)
    for runtime in (each.isolated() for each in request.runtimes):
        report.sessions[runtime.name] = SessionResult(runtime.device, runtime.version)
        try:
            if feeds:
                in_session(runtime, request, feeds)
        except UnfitInput:  # only now are the inputs sorted, since that takes an evaluation of each
            if given := [(entry, refusals.of_given(*entry)) for entry in request.inputs]:
                if not (refused := [refusal for _, refusal in given if refusal]):
                    raise
                request = replace(request, inputs=[entry for entry, refusal in given if not refusal])
                feeds = [feed for _, feed in request.inputs]
            else:
                feeds[1:] = [feed for feed in feeds[1:] if not rejection(model, feed, refusals.definitions)]
            if feeds:
                in_session(runtime, request, feeds)
        _report_refused(report, refusals, refused, runtime)
    return report


def _report_refused(report: AuditReport, refusals: Refusals, refused: list[Refusal], runtime: Runtime) -> None:
    """One finding for each node that refuses. If the session does not, nothing says what its result should be."""
    findings: dict[str, Finding] = {}
    for refusal in refused:
        if finding := refusals.finding(refusal, runtime):
            findings.setdefault(finding.nodes[0], finding)
        else:
            sizes = sizes_of(refusals.model, refusal.feed)
            reason = f"on {runtime.name}, {sizes} has no reference, as the model's operators do not take it"
            report.unverified.append(Unverified(reason, runtime=runtime.name))
    report.findings += findings.values()
