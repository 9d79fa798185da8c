"""Audits one model as an application runs it: on which inputs, in how many steps, and on which runtimes."""

from contextlib import closing

from ..base.errors import BadInput
from ..base.scratch import scratch_folder
from ..inputs.decoder import Decoder
from ..inputs.made_up import REMEDY
from ..judge.request import Request
from ..judge.tracing import trace_feeds
from ..model.adapters import with_tensors_only
from ..model.index import Index
from ..model.model import Feed, Model
from ..model.noise import without_chance
from ..model.toposort import put_in_order
from ..regions.traces import Traces
from ..runtimes.kernel_fallback import with_kernels
from ..runtimes.runtime import Failure, Runtime
from . import session
from .blame import SessionAudit
from .report import AuditReport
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
    # An application runs with the stored weights, unless the user's inputs say otherwise.
    feeds = request.feeds(model, with_kernels(request.runtimes))
    feeds = [feed for feed in feeds if request.inputs or feed.keys() <= model.required.keys()]
    decoder = Decoder.of(model)
    if share_cache and not (decoder and decoder.can_share):
        raise BadInput(f"{model.name} has no GroupQueryAttention with a past, whose buffer could be shared")
    report = AuditReport(str(real.path or real.origin), [])
    for runtime in (each.isolated() for each in request.runtimes):
        # On another device the CPU is a second opinion on what `onnx.reference` says.
        definitions, calls = with_kernels([runtime], vetting=bool(runtime.arbiter())), feeds
        if share_cache and decoder:
            runtime = runtime.sharing_caches()
            calls = [decoder.in_buffers(feed, feed[decoder.tokens].shape[1] + steps) for feed in feeds]
        stepped = run_steps(runtime, model, calls, steps, definitions, request.progress) if steps else Steps()
        calls = [*calls, *stepped.showing]
        request.progress(f"Running a default session on {runtime.name}", 0, 0)
        usual = session.run(runtime, model, calls)
        if usual.failure == Failure.RUN and not request.inputs:
            calls = _taken(runtime, model, calls)
            usual = session.run(runtime, model, calls)
        report.feeds = [{name: list(array.shape) for name, array in feed.items()} for feed in calls]
        with scratch_folder() as folder, closing(Traces(Index(model), definitions)) as traces:
            trace_feeds(model, calls, request, traces)
            auditing = SessionAudit(model, runtime, request, traces, report, usual)
            auditing.result.steps, auditing.result.shared_cache = stepped.done, share_cache
            auditing.run(folder, real, feeds if share_cache else calls, advise)
        if stepped.done < steps and not any(finding.runtime == runtime.name for finding in report.findings):
            auditing.unverified(f"only {stepped.done} of {steps} steps were right: {stepped.stopped}")
    return report


def _taken(runtime: Runtime, model: Model, feeds: list[Feed]) -> list[Feed]:
    """Without the made-up inputs that the CPU's kernels reject too, since those are no evidence against anyone."""
    runs = [session.run(runtime.arbiter() or runtime, model, [feed], optimizing=None) for feed in feeds]
    if taken := [feed for feed, run in zip(feeds, runs, strict=True) if run.failure != Failure.RUN]:
        return taken
    raise BadInput(f"cannot make inputs that {model.name} accepts ({runs[0].reason}); {REMEDY}")
