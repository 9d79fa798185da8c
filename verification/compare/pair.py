"""The two models that are judged against each other."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ..model.model import Feed, Model
from ..reference.operation import Definitions
from ..reference.registry import OPERATORS

GROSS_LOSS = 0.5  # a region that loses more could hide any fault, unless the user allows an output that much


@dataclass(eq=False)
class Pair:
    """`target` is what the rewrite was made for: a runtime, which must then have its kernels, or onnx.

    `probes` are further inputs, for the float64 comparison alone. One that the original rejects counts for nothing.
    """

    before: Model
    after: Model
    feeds: list[Feed]
    irrationals: tuple[float, ...] = ()
    target: str = ""
    probes: Iterable[Feed] = ()
    lossy: bool = False
    most_loss: float = GROSS_LOSS
    definitions: Definitions = field(default_factory=lambda: OPERATORS)

    @cached_property
    def gained(self) -> Counter[str]:
        return self.after.operators - self.before.operators
