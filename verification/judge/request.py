"""What a user asks of `check` or `audit`, and the inputs that follow from it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base.errors import BadInput
from ..inputs import from_files, probes, random_feeds
from ..inputs.input_shapes import Dims, check_dims
from ..model.model import Feed, Model
from ..reference.evaluator import EvaluationError, rejection
from ..reference.ops.control import TooLong
from ..regions.traces import Traces
from ..runtimes.runtime import Runtime

DEFAULT_MAX_LOSS = 0.1  # eight-bit models lose a few percent, and a miscalibrated one several times that
FEWEST_PROBES, MOST_PROBES = 4, 256
PROBING_WORK = 4e7  # elements, over all of the original's tensors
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
    max_loss: float = DEFAULT_MAX_LOSS
    progress: Progress = lambda *_: None
    files: Sequence[Path] = ()  # that the models and the inputs were read from

    def feeds(self, model: Model) -> list[Feed]:
        check_dims(model, self.dims)
        own = [feed for _, feed in self.inputs]
        return own or random_feeds.made_up(model, rejection, dims=self.dims, gentle=self.lossy)

    def trace(self, model: Model, feeds: list[Feed], traces: Traces) -> None:
        for number, feed in enumerate(feeds):
            self.progress("Evaluating the model", number, len(feeds))
            try:
                traces.add(feed)
            except EvaluationError as error:
                source = self.inputs[number][0] if self.inputs else "a made-up input"
                raise BadInput(
                    f"{source} does not fit {model.name}: {from_files.disagreement(model, feed) or error}"
                ) from error

    def probe(self, before: Model, after: Model, traces: Traces) -> int:
        """Trace as many probes as the model's size allows, and count them."""
        feeds, start = len(traces.feeds), traces.work
        elements = [sum(array.size for array in feed.values()) + 1 for feed in traces.feeds]
        activations = sum(map(math.prod, traces.shapes[0].values())) * max(elements) / elements[0]
        for feed in () if self.inputs else probes.probes(before, after, traces.feeds[0], self.dims, self.lossy):
            count, growth = len(traces.feeds) - feeds, sum(array.size for array in feed.values()) / max(elements)
            affordable = traces.work - start + start / feeds + activations * max(growth - 1, 0) < PROBING_WORK
            if count < MOST_PROBES and (affordable or (count < FEWEST_PROBES and growth <= 2)):
                self.progress("Evaluating the model on probes", count, 0)
                with suppress(EvaluationError, TooLong):
                    traces.add(feed)
        return len(traces.feeds) - feeds
