"""Looks for a way round a fault that leaves the model as it is. Each is run on the whole model before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from fusecheck.fusions import fuse

from ...judge.finding import Finding, Stage
from ...judge.prepare.inputs.decoder import Decoder
from ...judge.run.whole_run import is_too_large
from ...model.model import Feed, Model
from ...runtimes.runtime import Execution, Optimizing, Runtime
from .. import session
from ..session import MAX_ERROR_UNITS, ErrorUnit
from . import accuracy

MAX_UNITS_WHEN_RUNNING = 1e4  # a remedy for a model that failed counts within this, whatever other fault is left
MOST_PASSES = 3
Attempt = Callable[[], Execution]


def remedy(
    runtime: Runtime, model: Model, feeds: Sequence[Feed], unit: ErrorUnit, finding: Finding, usual: Execution
) -> str:
    """The mildest advice that makes the outputs right. None is offered for a fault that the outputs do not show."""
    if not usual.failure and unit(usual) <= MAX_ERROR_UNITS:
        return ""

    def is_right(run: Execution) -> bool:
        return not run.failure and unit(run) <= (MAX_UNITS_WHEN_RUNNING if finding.failure else MAX_ERROR_UNITS)

    for advice, attempt in _candidates(runtime, model, feeds, finding, is_right):
        if is_right(tried := attempt()):
            error = max(session.errors(unit.truths, tried.outputs).values(), default=0)
            return f"{advice}. The outputs are then off by {error:.2g}."
    return ""


def _in_shared_buffers(runtime: Runtime, model: Model, feeds: Sequence[Feed], decoder: Decoder) -> Execution:
    """Buffers with just room for the new tokens end as long as the presents would be."""
    buffers = [decoder.in_buffers(feed, feed[decoder.tokens].shape[1]) for feed in feeds]
    return session.run(runtime.sharing_caches(), model, buffers)


def _candidates(
    runtime: Runtime, model: Model, feeds: Sequence[Feed], finding: Finding, is_right: Callable[[Execution], bool]
) -> Iterator[tuple[str, Attempt]]:
    first = ""
    if runtime.rejects(model) and not is_too_large(model):
        model, first = Model(fuse(model.with_weights()).model), "Run fusecheck fuse on the model. "
        yield first[:-2], partial(session.run, runtime, model, feeds)
    run = partial(session.run, runtime, model, feeds)
    if finding.cause == accuracy.CAUSE:
        exact = Optimizing(entries=((accuracy.ENTRY, "1"),))
        yield f'{first}Set the session entry "{accuracy.ENTRY}" to "1"', partial(run, optimizing=exact)
    if "GroupQueryAttention" in finding.operators and (decoder := Decoder.of(model)) and decoder.can_share:
        advice = "Bind each present to its past's buffer, as onnxruntime-genai does, and audit that with --share-cache"
        yield f"{first}{advice}", partial(_in_shared_buffers, runtime, model, feeds, decoder)
    entries = ", ".join(f'"{name}" to "{value}"' for name, value in runtime.uncompiled.items())
    uncompiled = [(f"{first}Set the session entry {entries}", partial(run, compiled=False))] * bool(entries)
    if finding.stage == Stage.COMPILED:
        yield from uncompiled

    @cache
    def without(*passes: str) -> Execution:
        return run(optimizing=Optimizing(passes))

    if disabled := _fewest(runtime.passes, lambda passes: is_right(without(*passes))):
        yield f"{first}Pass disabled_optimizers={disabled} to InferenceSession", partial(without, *disabled)
    if finding.failure and finding.stage != Stage.COMPILED:
        yield from uncompiled
    yield f"{first}Set graph_optimization_level to ORT_DISABLE_ALL", partial(run, optimizing=None)
    if arbiter := runtime.arbiter():
        yield f"{first}Run the model on the CPU provider", partial(session.run, arbiter, model, feeds)


def _fewest(passes: list[str], helps: Callable[[list[str]], bool]) -> list[str]:
    """A few of which it helps to leave out all. The last of the shortest start of the list that helps is one."""
    needed: list[str] = []
    if not helps(passes):
        return []
    while len(needed) < MOST_PASSES and passes:
        last = bisect_left(range(len(passes) - 1), True, key=lambda end: helps([*passes[: end + 1], *needed]))
        passes, needed = passes[:last], [passes[last], *needed]
        if helps(needed):
            return needed
    return []
