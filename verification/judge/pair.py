"""Two models that are compared as they are, on given inputs: a region, or a small model as a whole."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations

from ..model.model import Feed, Model
from ..reference.operation import Definitions
from ..reference.registry import OPERATORS

GELU_CONSTANTS = (math.sqrt(2), math.sqrt(2 / math.pi), 0.044715, 0.044715 * math.sqrt(2 / math.pi), 2 / math.pi)


@dataclass(frozen=True)
class Terms:
    """What holds for every comparison within one rewrite."""

    definitions: Definitions = field(default_factory=lambda: OPERATORS)
    irrationals: tuple[float, ...] = ()  # what the constants of a generated case stand for
    target: str = ""  # what the rewrite was made for: a runtime, which must then have its kernels, or onnx
    max_loss: float | None = None  # None unless the rewrite may be lossy
    empty: bool = False  # every input is declared so, and then an empty result is all that there is to compare

    @property
    def lossy(self) -> bool:
        return self.max_loss is not None


@dataclass(eq=False)
class Pair:
    """`probes` are further inputs, for float64 alone. One that the original rejects counts for nothing."""

    before: Model
    after: Model
    feeds: list[Feed]
    terms: Terms = field(default_factory=Terms)
    probes: Iterable[Feed] = ()

    @cached_property
    def irrationals(self) -> tuple[float, ...]:
        """What constants may stand for. Gelu's count only beside its curve, and a case's own in their ratios too."""
        curves = (name for model in (self.before, self.after) for name in model.operators)
        own, has_gelu = self.terms.irrationals, any(re.search("Erf|Tanh|Gelu", name) for name in curves)
        numbers = (*GELU_CONSTANTS, *own) if has_gelu else own
        return *numbers, *(1 / number for number in numbers), *(a / b for a, b in permutations(own, 2))

    @cached_property
    def gained(self) -> Counter[str]:
        return self.after.operators - self.before.operators
