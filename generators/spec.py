"""What the generators need to know of a pattern."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .graph.builder import OPSETS, Builder
from .graph.values import Shape, TensorRef


def any_shape(b: Builder, *ranks: int) -> Shape:
    """The last axis is fixed, since weights run along it."""
    rank = b.pick("rank", *ranks or (3, 1, 2, 4))
    *leading, width = {"small": (2, 3, 2, 8), "square": (4, 4, 4, 4), "thin": (1, 1, 5, 6), "wide": (1, 2, 3, 96)}[
        b.pick("sizes", "small", "square", "thin", "wide")
    ]
    return (*map(b.free, leading[: rank - 1], ("batch", "length", "heads")), width)


@dataclass(frozen=True)
class NearMiss:
    """`pins` are the choices that it depends on."""

    meaning: str
    pins: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Pattern:
    """`site` writes one occurrence on a tensor of `shape`. `fused_as` are the operators that may replace it.

    `near_misses` are its own, which `site` looks out for.
    Every near miss is tried with every option of the choices in `spellings`.
    """

    name: str
    site: Callable[[Builder, TensorRef], TensorRef]
    fused_as: frozenset[str]
    shape: Callable[[Builder], Shape] = any_shape
    near_misses: Mapping[str, NearMiss] = field(default_factory=dict)
    spellings: tuple[str, ...] = ("form",)
    elementwise: bool = False  # of `x` alone, so that it can be run on every float16
    opsets: tuple[int, ...] = OPSETS
    mutable_graph: Callable[[Builder], list[TensorRef]] | None = None  # writes a graph to be mutated, in place of sites
    beside: frozenset[str] = frozenset()  # the operators that a fusion may need around its own
    declared: bool = False  # by a user, so it gets the neighbourhood of its forms, and not every variant need be valid
