"""Inputs that walk through the sizes of each open dimension, and through the values of each count."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import numpy as np

from ...base.dtypes import is_float
from ...model.model import Array, Feed, Model, Shapes
from ..prepare.inputs.decoder import Decoder
from ..prepare.inputs.filler import Filler
from ..prepare.inputs.input_shapes import Dims, sized, sizer, symbols, with_widths
from ..prepare.inputs.made_up import MOST_ELEMENTS
from ..prepare.inputs.roles import Role
from ..prepare.narrowing.assumptions import Assumption, constrained, placed
from ..prepare.narrowing.ranges import Within
from .probes import PADDINGS

SMALL_SIZES = range(41)
POWERS = [2**k + more for k in range(6, 17) for more in (0, 1)]
FEW_NUMBERS = 4  # an integer input with no more is a count, a bound or a flag
AXES_OF_AN_IMAGE = "every open dimension but the first"


@dataclass(frozen=True)
class Dimension:
    """A symbol, or the unnamed `axis` of the input `name`."""

    name: str
    axis: int | None = None
    is_length: bool = True  # and not a batch, which no window bears on
    is_apart: bool = False  # from the same axis of other inputs, which the model may require to be as long

    def __str__(self) -> str:
        return self.name if self.axis is None else f"axis {self.axis} of {self.name}"


class Sweep:
    """Floats are those of the `first` feed, repeated, so that they stay ordinary for this model."""

    def __init__(self, model: Model, first: Feed, dims: Dims, assumptions: Sequence[Assumption]) -> None:
        self.model, self.first, self.dims, self.assumptions = model, first, with_widths(model, dims, first), assumptions
        shapes, decoder = {name: list(first[name].shape) for name in model.required}, Decoder.of(model)
        self.decoder = decoder if decoder and decoder.may_tie(dims) and decoder.tied(shapes) == shapes else None
        self.filler, self.paddings = Filler(model), cycle(PADDINGS)
        self.rank = max((first[name].ndim for name in model.required), default=0)

    @property
    def dimensions(self) -> list[Dimension]:
        """Unnamed axes of floats vary alone. Those of tokens and their masks vary together, and then apart."""
        shapes = [type_.tensor_type.shape.dim for type_ in self.model.required.values()]
        inner = " + ".join(dim.dim_param for shape in shapes for dim in shape[1:])
        found = [
            Dimension(n, None, not inner.strip(" +") or n in inner) for n in symbols(self.model) if n not in self.dims
        ]
        apart = list[Dimension]()
        for name, type_ in self.model.required.items():
            for axis, dim in enumerate(type_.tensor_type.shape.dim):
                if not dim.dim_param and not (dim.HasField("dim_value") and dim.dim_value >= 0):
                    found.append(Dimension(name, axis) if is_float(self.first[name].dtype) else Dimension(str(axis)))
                    if not is_float(self.first[name].dtype):
                        apart.append(Dimension(name, axis, is_apart=True))
        if decoder := self.decoder:  # one past stands for all, and the masks follow
            name, axis = next(iter(decoder.pasts.items()))
            past, tokens = decoder.symbols[name][axis], decoder.symbols[decoder.tokens][1]
            free = [
                each for each in found if each.name == tokens or each.name not in {*decoder.pasts, *decoder.lengths}
            ]
            return [
                *dict.fromkeys(free),
                *([] if past in self.dims else [Dimension(past) if past else Dimension(name, axis)]),
            ]
        if sum(each.is_length for each in dict.fromkeys(found)) > 1:
            found.append(Dimension(AXES_OF_AN_IMAGE, is_length=False))
        return list(dict.fromkeys([*found, *(each for each in apart if found.count(Dimension(str(each.axis))) > 1)]))

    def resized(self, dimension: Dimension, size: int, others: int) -> Feed | None:
        """None beyond the limit. With `others` at 0, the other dimensions keep the first feed's sizes."""
        is_all, is_named = dimension.name == AXES_OF_AN_IMAGE, dimension.axis is None

        def size_of(symbol: str, axis: int, _: int) -> int:
            if (is_all and axis) or (is_named and symbol == dimension.name):
                return size
            return others or self._first_size(symbol, axis)

        shapes = sized(self.model, self.dims, size_of, self.rank)
        if dimension.axis is not None:
            shapes[dimension.name][dimension.axis] = size
        if decoder := self.decoder:
            lengths = {*decoder.pasts, *decoder.lengths}
            is_prompt = others == 1 and size % 2 and dimension.name not in lengths and lengths.isdisjoint(self.dims)
            shapes = decoder.tied(shapes, past=0 if is_prompt else None)
        return self._filled(shapes) if max(map(math.prod, shapes.values()), default=0) <= MOST_ELEMENTS else None

    def small(self) -> Feed:
        shapes = sized(self.model, self.dims, sizer(2, 5), self.rank)
        return self._filled(self.decoder.tied(shapes) if self.decoder else shapes)

    def _first_size(self, symbol: str, axis: int) -> int:
        for name, type_ in self.model.required.items():
            for place, dim in enumerate(type_.tensor_type.shape.dim):
                if dim.dim_param == symbol or (symbol == str(place) and not (dim.dim_param or dim.dim_value > 0)):
                    return int(self.first[name].shape[place])
        return 1

    def _filled(self, shapes: Shapes) -> Feed:
        feed = self.filler.feed(shapes, self.filler.ordinary(0, small=True), next(self.paddings))
        for name, shape in shapes.items():
            given, role = self.first[name], self.filler.uses[name].role
            keeps = role in (Role.FREE, Role.SIZE, Role.BOUND) and given.size and given.ndim == len(shape)
            if keeps:
                feed[name] = _repeated(given, shape, self.filler.random)
        return placed(feed, self.assumptions, self.filler.random)

    @cached_property
    def counting(self) -> list[str]:
        """The inputs that are a few integers."""
        few = (name for name, x in self.first.items() if x.dtype.kind in "iu" and 0 < x.size <= FEW_NUMBERS)
        uses = self.filler.uses
        return [name for name in few if name in uses and uses[name].role in (Role.FREE, Role.SIZE, Role.BOUND)]

    def counts(self, name: str, numbers: Sequence[int]) -> Iterator[Feed]:
        """One of those alone, at the small values and around the graphs' `numbers` and its own ends."""
        given, limits = self.first[name], np.iinfo(self.first[name].dtype)
        values = [*SMALL_SIZES, *(-n for n in SMALL_SIZES), *(n + d for n in numbers for d in (-1, 0, 1))]
        for range_ in (each for each in self.assumptions if isinstance(each, Within) and each.name == name):
            low, high = int(range_.low), int(range_.high)
            near_ends = (value for n in SMALL_SIZES for value in (low + n, high - n))
            values = [value for value in (*values, *near_ends) if low <= value <= high]
        lowest, highest = 0 if self.filler.uses[name].role == Role.SIZE else limits.min, min(limits.max, POWERS[-1])
        for value in (value for value in dict.fromkeys(values) if lowest <= value <= highest):
            yield constrained(self.first | {name: np.full_like(given, value)}, self.assumptions)


def _repeated(array: Array, shape: list[int], random: np.random.Generator) -> Array:
    """Its own elements, at another shape. They are drawn at random, since a period would hide what a window does."""
    if list(array.shape) == shape:
        return array
    return array.reshape(-1)[random.integers(0, array.size, shape)]


def sizes(numbers: Sequence[int]) -> list[int]:
    return sorted(
        {*SMALL_SIZES, *POWERS, *(size for n in numbers for size in (n - 1, n, n + 1, n + 2, 2 * n) if size > 0)}
    )
