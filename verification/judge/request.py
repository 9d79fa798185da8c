"""What the judge is asked: the rewrite, the user's conditions, and how much work it may spend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..inputs.assumptions import Assumption, Ranges, assumed, constrained
from ..inputs.input_shapes import Dims, check_dims
from ..inputs.made_up import made_up
from ..model.model import Feed, Model
from ..reference.operation import Definitions
from ..runtimes.runtime import Runtime

DEFAULT_MAX_LOSS = 0.1  # eight-bit models lose a few percent, and a miscalibrated one several times that
Progress = Callable[[str, int, int], None]  # what is going on, and how much of how much is done


@dataclass(frozen=True)
class Budget:
    """All that differs between the entry points. The probes are the same list, and so is every limit."""

    first_probes: int = 256
    further_probes: int = 0  # from the rest of the list, and other ones for each model
    # Run each region on the devices, and meet its obligations. Otherwise only the whole is run, and a region is
    # searched only if the rewrite has moved a threshold.
    in_detail: bool = True
    sweeping_seconds: float = 1.0  # for each open dimension; with none there is no search


THOROUGH = Budget()  # for a user's model
ONE_CASE = Budget(256, 0, False, 0.1)  # for a small one, whose bound stays sharp to its end
NO_PROBES = Budget(0, 0, False, 0)  # for shrinking a case that fails without any
MANY_CASES = Budget(2, 1, False, 0.02)  # for a campaign, whose cases share the list of probes between them


@dataclass(frozen=True)
class Rewrite:
    """`feeds` are ordinary inputs, which are made up if there are none. `irrationals` and `target` are as in Terms."""

    before: Model
    after: Model
    feeds: Sequence[Feed] = ()
    irrationals: tuple[float, ...] = ()
    target: str = ""
    generated: bool = False  # the original may be made so that no runtime can run it, or only with a vast bound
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
    files: Sequence[Path] = ()  # that the models and the inputs were read from

    def feeds(self, model: Model, definitions: Definitions, gentle: bool = False) -> list[Feed]:
        check_dims(model, self.dims)
        if self.inputs:
            return [feed for _, feed in self.inputs]
        assumptions = self.assumptions(model)
        return [constrained(feed, assumptions) for feed in made_up(model, definitions, dims=self.dims, gentle=gentle)]

    def assumptions(self, model: Model) -> list[Assumption]:
        return assumed(model, [feed for _, feed in self.inputs], self.ranges, self.max_loss is not None)
