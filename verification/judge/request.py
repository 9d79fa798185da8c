"""What the judge is asked: the rewrite, the user's conditions, and how much work it may spend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..base.errors import BadInput
from ..model.model import Feed, Model, once_per_model
from ..reference.evaluator import rejection
from ..reference.operation import Definitions
from ..runtimes.runtime import Runtime
from .prepare.inputs.input_shapes import Dims, check_dims
from .prepare.inputs.made_up import made_up
from .prepare.narrowing.assumptions import Assumption, assumed, constrained, placed
from .prepare.narrowing.covering import filled_in, over_ranges, with_padding
from .prepare.narrowing.ranges import Ranges, Within

if TYPE_CHECKING:
    from .judgement import Judgement

DEFAULT_MAX_LOSS = 0.1  # eight-bit models lose a few percent, and a miscalibrated one several times that
CALIBRATED = "each quantized activation stays within its calibrated range"


class Progress(Protocol):
    """Is told the stage, how many of its steps are done, and the input that it works on."""

    def __call__(self, stage: str, done: int = 0, total: int = 0, on: str = "", /) -> None: ...


def loss_limit(allow_lossy: bool, max_loss: float | None) -> float | None:
    """The `max_loss` of a request, from the user's two options. Raises BadInput if they make no sense."""
    if max_loss is None:
        return DEFAULT_MAX_LOSS if allow_lossy else None
    if not allow_lossy:
        raise BadInput("--max-loss (max_loss=) limits a lossy rewrite, and needs --allow-lossy (allow_lossy=True)")
    if not 0 < max_loss <= 1:
        raise BadInput(f"--max-loss (max_loss=) must be a fraction up to 1, such as 0.05 for 5%, and not {max_loss:g}")
    return max_loss


@dataclass(frozen=True)
class Budget:
    """All that differs between the entry points. The probes are the same list, and so is every limit."""

    first_probes: int = 256
    further_probes: int = 0  # from the rest of the list, and other ones for each model
    # Run each region on the devices, and meet all its goals. Otherwise only the whole is run, and a region is
    # searched only if the rewrite has moved a threshold.
    in_detail: bool = True
    sweeping_work: float = 5e7  # for each open dimension, on sizes beyond those owed; with none there is no search
    kernel_work: float = 0  # on each runtime, for running kernels at other sizes than those of the feeds
    hides_rows: bool = True  # with −∞. Not in a site, whose rule may have seen that its model makes none


THOROUGH = Budget(kernel_work=4e7)  # for a user's model
ONE_CASE = Budget(256, 0, False, 5e6)  # for a small one, whose bound stays sharp to its end
NO_PROBES = Budget(0, 0, False, 0)  # for shrinking a case that fails without any
MANY_CASES = Budget(2, 1, False, 1e6)  # for a campaign, whose cases share the list of probes between them


@dataclass(frozen=True)
class Rewrite:
    """`feeds` are ordinary inputs, which are made up if there are none. `irrationals` and `target` are as in Terms."""

    before: Model
    after: Model
    feeds: Sequence[Feed] = ()
    irrationals: tuple[float, ...] = ()
    target: str = ""
    generated: bool = False  # the original may be made so that no runtime can run it, or only with a vast bound
    kernel_work: float = 0  # in place of the budget's, for one of a campaign's cases
    internal: bool = False  # the result is a session's own graph, which need not be valid ONNX or keep the interface


@dataclass(frozen=True)
class Request:
    """`inputs` are the user's own, each with where it came from. They and the `ranges` become assumptions."""

    runtimes: Sequence[Runtime]
    requested: bool = False  # each of the runtimes must run the result, and not just one
    unavailable: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[tuple[str, Feed]] = ()
    dims: Dims = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    max_loss: float | None = None  # None unless the rewrite may be lossy
    budget: Budget = THOROUGH
    kernels: Sequence[Runtime] = ()  # further runtimes, only to stand in for operators that the reference lacks
    progress: Progress = lambda *_: None
    follow: Callable[["Judgement"], None] = lambda _: None  # gets each as it begins
    implied: Sequence[str] = ()  # what is assumed of the inputs and outputs that the original has given up
    files: Sequence[Path] = ()  # that the models and the inputs were read from

    @property
    def cpu(self) -> Runtime | None:
        """The runtime that says which inputs a model takes."""
        return next((runtime.arbiter() or runtime for runtime in (*self.runtimes, *self.kernels)), None)

    def at_own_sizes(self) -> "Request":
        """With the kernels run on the feeds alone."""
        return replace(self, budget=replace(self.budget, kernel_work=0))

    def feeds(self, model: Model, definitions: Definitions, gentle: bool = False, singly: bool = False) -> list[Feed]:
        check_dims(model, self.dims)
        if self.inputs:
            return [feed for _, feed in self.inputs]
        feeds = made_up(model, definitions, dims=self.dims, gentle=gentle, singly=singly)
        if not (assumptions := self.assumptions(model)):
            return feeds
        random = np.random.default_rng(0)
        varied = ((placed(feed, assumptions, random), feed) for feed in feeds)
        return [constrained(old, assumptions) if rejection(model, new, definitions) else new for new, old in varied]

    def with_further_feeds(
        self, model: Model, feeds: Sequence[Feed], definitions: Definitions, gentle: bool = False
    ) -> list[Feed]:
        """In front, one without the user's dummies, since searches start from there. Behind, one over the ranges.

        A `gentle` model was calibrated on inputs like the user's, and may saturate on others.
        """
        if not (self.budget.in_detail and (self.inputs or self.ranges)):
            return list(feeds)

        def accepted(feed: Feed | None) -> list[Feed]:
            return [feed] if feed and not rejection(model, feed, definitions) else []

        assumptions = self.assumptions(model)
        first = filled_in(model, feeds, assumptions, gentle) if self.inputs else None
        if self.inputs and self.max_loss is not None:
            first = with_padding(model, first or feeds[0], assumptions) or first
        feeds = [*accepted(first), *feeds]
        uniform = next(over_ranges(model, feeds[0], assumptions), None)
        return [*feeds, *accepted(uniform() if uniform and not (gentle and self.inputs) else None)]

    def narrowing(self, model: Model, gentle: bool = False) -> list[str]:
        """All that narrows the search, in words. The ranges that the inputs show come last, as there may be many."""
        assumptions = self.assumptions(model)
        shown = [each for each in assumptions if isinstance(each, Within) and not each.stated]
        return [
            *self.implied,
            *(f"the dimension {name} is {size}" for name, size in self.dims.items()),
            *(str(each) for each in assumptions if each not in shown),
            *([CALIBRATED] if gentle else []),
            *map(str, shown),
        ]

    def assumptions(self, model: Model) -> list[Assumption]:
        return list(self._assumed(model))

    @cached_property
    def _assumed(self) -> Callable[[Model], list[Assumption]]:
        feeds, lossy = [feed for _, feed in self.inputs], self.max_loss is not None
        return once_per_model(partial(assumed, feeds=feeds, ranges=self.ranges, lossy=lossy))
