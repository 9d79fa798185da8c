"""What the generators need to know of a pattern."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from . import constants
from .builder import OPSETS, Builder
from .terms import Setting, Term, spell, term
from .values import Shape, TensorRef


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


def pattern(name: str, *forms: Callable[..., Term], fused_as: str | Iterable[str], opset: int = min(OPSETS)) -> Pattern:
    """Declare a pattern by one or more ways of writing its formula in `x`.

    A further parameter is a weight along the last axis or, if its default is a tuple of numbers, a scalar that
    takes each of them. `fused_as` names operators as "Mish" or "com.microsoft::Gelu", and `opset` is the first
    at which they exist.
    """
    labels = {
        f"form-{index}" if form.__name__ == "<lambda>" else form.__name__.strip("_").replace("_", "-"): form
        for index, form in enumerate(forms, 1)
    }
    parameters = {label: list(inspect.signature(form).parameters.values())[1:] for label, form in labels.items()}

    def site(b: Builder, x: TensorRef) -> TensorRef:
        b.require_opset(opset)
        label = b.pick("form", *labels)
        arguments = [
            term(constants.weight(b, x.shape[-1:], x, 1.0))
            if p.default is p.empty
            else Setting(b.pick(p.name, *p.default))
            for p in parameters[label]
        ]
        return spell(b, labels[label](term(x), *arguments))

    unweighted = all(p.default is not p.empty for listed in parameters.values() for p in listed)
    return Pattern(name, site, frozenset([fused_as] if isinstance(fused_as, str) else fused_as), elementwise=unweighted)
