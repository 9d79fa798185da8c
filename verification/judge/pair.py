"""The two models that are judged against each other."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from ..model.model import Feed, Model


@dataclass(eq=False)
class Pair:
    """`target` is what the rewrite was made for: a runtime, which must then have its kernels, or onnx."""

    before: Model
    after: Model
    feeds: list[Feed]
    irrationals: tuple[float, ...] = ()
    target: str = ""

    @cached_property
    def gained(self) -> Counter[str]:
        return self.after.operators - self.before.operators
