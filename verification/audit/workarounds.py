"""Looks for a way round a fault. Each is run on the whole model before it is offered."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fusecheck.fusions import fuse

from ..compare.finding import Finding, Stage
from ..inputs.decoder import Decoder
from ..judge.whole_run import is_too_large
from ..model.model import Feed, Model
from ..runtimes.runtime import Execution, Optimizing, Runtime
from . import session
from .session import MAX_ERROR_UNITS, ErrorUnit

MAX_UNITS_WHEN_RUNNING = 1e4  # a remedy for a model that failed counts within this, whatever other fault is left
# The optimizers that bring in an operator, or take it away.
OPTIMIZERS = {
    "Attention": ("AttentionFusion",),
    "EmbedLayerNormalization": ("EmbedLayerNormFusion",),
    "FastGelu": ("FastGeluFusion",),
    "GroupQueryAttention": ("GroupQueryAttentionFusion",),
    "LayerNormalization": ("LayerNormFusionL1", "LayerNormFusionL2"),
    "Pad": ("Pad_Fusion",),
    "SkipLayerNormalization": ("SkipLayerNormFusion",),
    "Conv": ("DmlOperatorFusionTransformer",),
    "Gemm": ("DmlOperatorFusionTransformer",),
}


def remedy(
    runtime: Runtime, model: Model, feeds: Sequence[Feed], unit: ErrorUnit, finding: Finding, usual: Execution
) -> str:
    """The mildest advice that makes the outputs right. None is offered for a fault that the outputs do not show."""
    if not usual.failure and unit(usual) <= MAX_ERROR_UNITS:
        return ""
    limit = MAX_UNITS_WHEN_RUNNING if finding.failure else MAX_ERROR_UNITS
    for advice, attempt in _candidates(runtime, model, feeds, finding):
        if not (tried := attempt()).failure and unit(tried) <= limit:
            error = max(session.errors(unit.truths, tried.outputs).values(), default=0)
            return f"{advice}. The outputs are then off by {error:.2g}."
    return ""


def _in_shared_buffers(runtime: Runtime, model: Model, feeds: Sequence[Feed], decoder: Decoder) -> Execution:
    """Buffers with just room for the new tokens end as long as the presents would be."""
    buffers = [decoder.in_buffers(feed, feed[decoder.tokens].shape[1]) for feed in feeds]
    return session.run(runtime.sharing_caches(), model, buffers)


def _candidates(
    runtime: Runtime, model: Model, feeds: Sequence[Feed], finding: Finding
) -> Iterator[tuple[str, Callable[[], Execution]]]:
    first = ""
    if runtime.rejects(model) and not is_too_large(model):
        model, first = Model(fuse(model.with_weights()).model), "Run fusecheck fuse on the model. "
        yield first[:-2], partial(session.run, runtime, model, feeds)
    run = partial(session.run, runtime, model, feeds)
    if "GroupQueryAttention" in finding.operators and (decoder := Decoder.of(model)) and decoder.can_share:
        advice = "Bind each present to its past's buffer, as onnxruntime-genai does, and audit that with --share-cache"
        yield f"{first}{advice}", partial(_in_shared_buffers, runtime, model, feeds, decoder)
    if disabled := tuple(name for operator in finding.operators for name in OPTIMIZERS.get(operator, ())):
        yield (
            f"{first}Pass disabled_optimizers={list(disabled)} to InferenceSession",
            partial(run, optimizing=Optimizing(disabled)),
        )
    if len(runtime.modes) > 1 and (finding.failure or finding.stage == Stage.COMPILED):
        yield f'{first}Set the session entry "ep.dml.disable_graph_fusion" to "1"', partial(run, compiled=False)
    yield f"{first}Set graph_optimization_level to ORT_DISABLE_ALL", partial(run, optimizing=None)
    if arbiter := runtime.arbiter():
        yield f"{first}Run the model on the CPU provider", partial(session.run, arbiter, model, feeds)
