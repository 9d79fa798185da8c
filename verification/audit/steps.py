"""Calls one session again and again, as an application does. A decoder is fed its own presents."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..judge.prepare.inputs.decoder import Decoder
from ..judge.prepare.inputs.filler import Filler
from ..judge.request import Progress
from ..model.model import Feed, Model
from ..reference.operation import Definitions
from ..runtimes.runtime import Execution, Job, Runtime
from . import session
from .session import AS_IT_COMES, MAX_ERROR_UNITS, ErrorUnit


@dataclass
class Steps:
    """`done` were right. If the next was not, `showing` are calls that make a new session go wrong in the same way.

    Without any, `stopped` says why no more were run.
    """

    done: int = 0
    showing: list[Feed] = field(default_factory=list)
    stopped: str = ""


def run_steps(
    runtime: Runtime, model: Model, feeds: Sequence[Feed], count: int, definitions: Definitions, progress: Progress
) -> Steps:
    """Each call is held against float64 on the very inputs that it got, so that no error adds up."""
    decoder, filler, calls = Decoder.of(model), Filler(model), list[Feed]()
    decoder = decoder if decoder and decoder.can_step else None
    feed = min(feeds, key=decoder.held) if decoder else feeds[0]
    unit: ErrorUnit | None = None

    def is_off(run: Execution) -> bool:
        return bool(run.failure or (unit and unit(Execution(outputs=run.outputs[-1:])) > MAX_ERROR_UNITS))

    with runtime.holding([Job(model, [feed], runtime.modes[-1], AS_IT_COMES)]) as call:
        for step in range(count):
            progress(f"Running steps on {runtime.name}", step, count)
            if not (truths := session.evaluated(model, [feed], definitions))[0]:
                return Steps(step, stopped="the model does not take the next one")
            [run] = call(feed)
            if unit:
                unit.truths = truths
            if not unit or is_off(run):  # what rounding costs changes slowly, and takes a second evaluation
                unit = ErrorUnit(model, [feed], truths, definitions)
            if is_off(run):
                histories = [feed], [*calls[-1:], feed], [*calls[:1], feed], [*calls, feed]
                showing = next((each for each in histories if is_off(session.run(runtime, model, each))), [])
                return Steps(step, showing, "the next one went wrong, and did not again")
            calls.append(feed)
            feed = decoder.advanced(feed, run.outputs[0], 1, filler) if decoder else feeds[(step + 1) % len(feeds)]
    return Steps(count)
