"""Inputs that walk through the sizes of each open dimension, and through the values of each count."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, cycle, islice, zip_longest

import numpy as np

from ...base.dtypes import is_float
from ...model.model import Array, Feed, Model, Shapes
from ..prepare.inputs.decoder import Decoder
from ..prepare.inputs.dictionary import LARGEST
from ..prepare.inputs.filler import Filler
from ..prepare.inputs.input_shapes import Dims, sized, sizer, symbols, terms_of, with_widths
from ..prepare.inputs.made_up import MOST_ELEMENTS
from ..prepare.inputs.roles import Role, Use
from ..prepare.narrowing.assumptions import Assumption, constrained, placed
from ..prepare.narrowing.ranges import Within, integer_limits
from .probes import PADDINGS

SMALL_SIZES = range(41)
POWERS = [2**k + more for k in range(6, 17) for more in (0, 1)]
FEW_COUNTS, MOST_COUNTS = 8, 64  # an integer input with no more may be a count; one that is used as sizes
LARGE_COUNTS = 65, 129, 257, -129, -257, 1025, 4097, 32769, 65537
ENDS = 2**31 - 1, 2**32, 2**63 - 1, -(2**31), -(2**63), 2**31, 2**32 + 1, -(2**32)
FLOAT_COUNTS = -0.5, 600.25, -2.75, 64.5, -100.5, 2049.5, 32769
MIXTURES = 24
SCALES = 0.25, 0.6, 1.5, 9, 17
MOST_GROWTH = 1 << 16  # the product of an input's sizes
JOINT_GROWTH = 1 << 18  # that of all inputs together
LARGE, FAR, TINY = 16, 1000, 1e-7  # times ordinary values
SPARE, KEPT = 1 << 12, 1 << 20  # elements of a draw: beyond those of a feed, and that stay in memory
EVERY_DIMENSION = "every open dimension"
AXES_OF_AN_IMAGE = "every open dimension but the first"


@dataclass(frozen=True)
class Dimension:
    """A symbol, or the unnamed `axis` of the input `name`."""

    name: str
    axis: int | None = None
    is_length: bool = True  # and not a batch, which no window bears on
    is_apart: bool = False  # from the same axis of other inputs, which the model may require to be as long

    @property
    def is_several(self) -> bool:
        return self.name in (EVERY_DIMENSION, AXES_OF_AN_IMAGE)

    @property
    def in_words(self) -> str:
        return self.name if self.is_several else f"the dimension {self}"

    def __str__(self) -> str:
        return self.name if self.axis is None else f"axis {self.axis} of {self.name}"


class Sweep:
    """Floats are those of the `first` feed, repeated, so that they stay ordinary for this model."""

    def __init__(self, model: Model, first: Feed, dims: Dims, assumptions: Sequence[Assumption]) -> None:
        self.model, self.first, self.dims, self.assumptions = model, first, with_widths(model, dims, first), assumptions
        self.decoder = Decoder.tying(model, dims, {name: list(first[name].shape) for name in model.required})
        self.filler, self.paddings = Filler(model), cycle(PADDINGS)
        self._drawn = Feed()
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
            tied = {*decoder.pasts, *(term for symbol in decoder.lengths for term in (symbol, *terms_of(symbol or "")))}
            free = [each for each in found if each.name == tokens or each.name not in tied - {""}]
            return [
                *dict.fromkeys(free),
                *([] if past in self.dims else [Dimension(past) if past else Dimension(name, axis)]),
            ]
        if sum(each.is_length for each in dict.fromkeys(found)) > 1:
            found.append(Dimension(AXES_OF_AN_IMAGE, is_length=False))
        return list(dict.fromkeys([*found, *(each for each in apart if found.count(Dimension(str(each.axis))) > 1)]))

    def at(self, sizes: Mapping[Dimension, int], others: int, padding: str = "") -> Feed | None:
        blank = self.blank(sizes, others)
        return blank and self.filled(blank, padding)

    def blank(self, sizes: Mapping[Dimension, int], others: int) -> Feed | None:
        """A feed with shapes alone, which costs nothing to make.

        None beyond the limit. With `others` at 0, the other dimensions keep the first feed's sizes.
        """
        named = {dimension.name: size for dimension, size in sizes.items() if dimension.axis is None}

        def size_of(symbol: str, axis: int, _: int) -> int:
            every = named.get(EVERY_DIMENSION, named.get(AXES_OF_AN_IMAGE) if axis else None)
            return named.get(symbol, (others or self.first_size(Dimension(symbol))) if every is None else every)

        shapes = sized(self.model, self.dims, size_of, self.rank)
        for dimension, size in sizes.items():
            if dimension.axis is not None:
                shapes[dimension.name][dimension.axis] = size
        if decoder := self.decoder:
            lengths = {*decoder.pasts, *decoder.lengths}
            is_free = lengths.isdisjoint([*self.dims, *(dimension.name for dimension in sizes)])
            shapes = decoder.tied(shapes, past=0 if others == 1 and sum(sizes.values()) % 2 and is_free else None)
        fits = max(map(math.prod, shapes.values()), default=0) <= MOST_ELEMENTS
        return {name: np.broadcast_to(0, shape) for name, shape in shapes.items()} if fits else None

    def filled(self, blank: Feed, padding: str = "") -> Feed:
        return self._filled({name: list(x.shape) for name, x in blank.items()}, padding)

    def first_size(self, dimension: Dimension) -> int:
        return self.size_in(self.first, dimension)

    def size_in(self, feed: Feed, dimension: Dimension) -> int:
        if dimension.axis is not None:
            return int(feed[dimension.name].shape[dimension.axis])
        for name, type_ in self.model.required.items():
            for place, dim in enumerate(type_.tensor_type.shape.dim):
                if dimension.name == (dim.dim_param or (dim.dim_value <= 0 and str(place))):
                    return int(feed[name].shape[place])
        return 1

    def other_values(self, feed: Feed) -> Feed:
        """With the same sizes and masks. Positions go on from elsewhere, as they may in use."""
        drawn = self.filler.feed({name: list(x.shape) for name, x in feed.items()}, self.filler.ordinary(0))
        roles = {name: self.filler.uses[name].role for name in feed}
        other = {name: drawn[name] for name, role in roles.items() if role in (Role.FREE, Role.INDEX)}
        return feed | other | {name: feed[name] + 1 for name, role in roles.items() if role == Role.POSITION}

    def small(self, padding: str = "") -> Feed:
        shapes = sized(self.model, self.dims, sizer(2, 5), self.rank)
        return self._filled(self.decoder.tied(shapes) if self.decoder else shapes, padding)

    def _filled(self, shapes: Shapes, padding: str = "") -> Feed:
        kept = Feed()
        for name, shape in shapes.items():
            given, role = self.first[name], self.filler.uses[name].role
            keeps = role in (Role.FREE, Role.SIZE, Role.BOUND) and given.size and given.ndim == len(shape)
            if keeps and not self.filler.uses[name].splits:
                kept[name] = self._repeated(name, shape)
        feed = self.filler.feed(shapes, self.filler.ordinary(0, small=True), padding or next(self.paddings), kept)
        return placed(feed, self.assumptions, self.filler.random)

    def _repeated(self, name: str, shape: list[int]) -> Array:
        """Its own elements, at another shape. They are drawn at random, since a period would hide what a window does.

        Drawing takes longer than a small model does, so each feed is cut from one long draw, at a random place.
        """
        given, size, random = self.first[name], math.prod(shape), self.filler.random
        if list(given.shape) == shape:
            return given
        drawn = self._drawn.get(name, given.reshape(-1)[:0])
        if len(drawn) < size + SPARE:
            more = given.reshape(-1)[random.integers(0, given.size, size + 2 * SPARE - len(drawn), np.uint32)]
            drawn = np.concatenate([drawn, more])
            drawn.flags.writeable = False
            self._drawn[name] = drawn[: KEPT + 2 * SPARE].copy() if size > KEPT else drawn
        start = int(random.random() * (len(drawn) - size))
        return drawn[start : start + size].reshape(shape)

    @cached_property
    def counting(self) -> list[str]:
        """The inputs that may decide sizes: a few integers, the scales of a Resize, or indices without a known end."""

        def counts(x: Array, use: Use) -> bool:
            if use.role == Role.INDEX:
                return x.dtype.kind in "iu" and not (use.limit and use.is_direct)
            if use.role == Role.FREE:
                return x.dtype.kind in "iu" and x.size <= FEW_COUNTS
            return use.role in (Role.SIZE, Role.BOUND) and x.size <= MOST_COUNTS and x.dtype.kind in "iuf"

        return [
            name for name, use in self.filler.uses.items() if self.first[name].size and counts(self.first[name], use)
        ]

    def counts(self, name: str, numbers: Sequence[int], feed: Feed) -> Iterator[Feed]:
        """The feed with other values in one of those: small ones, powers of two, the graphs' `numbers`, and its ends.

        Each element also takes some alone. All are large at once only if that cannot multiply a result's size.
        """
        given = feed[name]
        values: list[float] = [*(n * sign for n in SMALL_SIZES[:5] for sign in (1, -1)), *LARGE_COUNTS]
        values += [*(n + d for n in numbers for d in (-1, 0, 1)), *(n * sign for n in SMALL_SIZES for sign in (1, -1))]
        low, high = (0.0, float(SMALL_SIZES.stop)) if is_float(given.dtype) else integer_limits(given.dtype)
        for range_ in (each for each in self.assumptions if isinstance(each, Within) and each.name == name):
            low, high = range_.low, range_.high
            values += [value for n in SMALL_SIZES for value in (low + n, high - n)]
        values = [*SCALES, *values] if is_float(given.dtype) else values
        is_size, places = self.filler.uses[name].role == Role.SIZE, np.arange(given.size).reshape(given.shape)
        for value in (value for value in dict.fromkeys(values) if low <= value <= min(high, POWERS[-1])):
            is_large = is_size and max(value, 1) ** min(given.size, 8) > MOST_GROWTH and given.size > 1
            alone = 1 < given.size <= MOST_COUNTS and (is_large or abs(value) <= 4)
            for where in [*([] if is_large else [places >= 0]), *(places == n for n in range(given.size * alone))]:
                yield constrained(feed | {name: np.where(where, given.dtype.type(value), given)}, self.assumptions)

    def beyond_the_guess(self, numbers: Sequence[int]) -> Iterator[Feed]:
        """Counts at the ends of each integer type, and all counts mixed. These may ask for results of any size."""
        uses, random = self.filler.uses, np.random.default_rng(0)
        sizes = (name for name, use in uses.items() if use.role in (Role.SIZE, Role.BOUND))
        given = {n: x for n in (*sizes, *self.counting) if (x := self.first[n]).size and x.dtype.kind in "iu"}

        def held(x: Array, values: Sequence[int]) -> Array:
            low, high = integer_limits(x.dtype)
            return np.array([value for value in values if low <= value <= high], x.dtype)

        ends = [{name: np.full_like(x, end)} for name, x in given.items() for end in held(x, ENDS)]
        pools = [*range(-9, 10)], [*range(-3, 0), 1], [*range(-33, 34), *numbers], LARGE_COUNTS[:6]
        mixed = [
            {name: np.asarray(random.choice(held(x, pool), x.shape)) for name, x in given.items()}
            for pool in islice(cycle(pools), MIXTURES if given else 0)
        ]
        data = (n for n, use in uses.items() if use.role == Role.FREE and self.first[n].dtype.kind in "iu")
        for name in (name for name in data if name not in given):  # what a count acts on may be wide too
            x, limits = self.first[name], np.iinfo(self.first[name].dtype)
            for values in mixed[::2]:
                values[name] = random.integers(limits.min, limits.max, x.shape, x.dtype, endpoint=True)
        floats = (name for name in self.counting if is_float(self.first[name].dtype) and self.first[name].size == 1)
        ends += [{name: np.full_like(self.first[name], x)} for name in floats for x in FLOAT_COUNTS]
        for values in filter(None, chain.from_iterable(zip_longest(mixed, ends))):
            yield constrained(self.first | values, self.assumptions)

    def corners(self) -> Iterator[Feed]:
        """All counts large at once, and each two. With stated ranges, every input at its top, then at its bottom."""
        uses, ranges = self.filler.uses, {r.name: r for r in self.assumptions if isinstance(r, Within) and r.stated}
        sizes = [name for name in self.counting if uses[name].role in (Role.SIZE, Role.BOUND)]

        def grown(names: Sequence[str]) -> dict[str, float]:
            most = round(JOINT_GROWTH ** (1 / max(sum(self.first[name].size for name in names), 2)))
            return {name: most for name in names if self.first[name].dtype.kind in "iu"}

        large = grown(sizes)
        others = [name for name in ranges if uses[name].role == Role.FREE and name not in sizes]
        corners = [large] * (len(large) > 1) + [
            large | {name: getattr(ranges[name], end) for name in others} for end in ("high", "low") if large and others
        ]
        corners += map(grown, islice(combinations(sizes, 2), MIXTURES if sizes[2:] else 0))  # a third may not grow
        for corner in corners:
            with np.errstate(all="ignore"):
                filled = {
                    name: np.full(self.first[name].shape, x).astype(self.first[name].dtype)
                    for name, x in corner.items()
                }
            yield constrained(self.first | filled, self.assumptions)

    def unusual(self, blank: Feed, numbers: Sequence[float]) -> Iterator[Feed]:
        """With these shapes, and large values or one of the `numbers` everywhere, so that a count or a sum grows."""
        feed, uses = self.filled(blank), self.filler.uses
        names = [
            n
            for n in feed
            if uses[n].role in (Role.FREE, Role.INDEX) and feed[n].dtype.kind in "iuf" and feed[n].size > FEW_COUNTS
        ]
        values = {name: LARGE * feed[name].astype(float) for name in names}
        others = [values, *({name: sign * np.abs(x) for name, x in values.items()} for sign in (1, -1))]
        others += [{name: np.full_like(x, number) for name, x in values.items()} for number in numbers]
        for other in others if names else ():
            with np.errstate(invalid="ignore"):
                feed = self.model.accepted(feed | other)
            yield constrained(feed, self.assumptions)

    def extreme(self, blank: Feed) -> Iterator[Feed]:
        """With these shapes, values that all differ and keep rising, and then narrow integers at their ends."""
        feed = self.filled(blank)
        free = {n: x for n, x in feed.items() if self.filler.uses[n].role == Role.FREE and x.size > FEW_COUNTS}
        rising = {
            name: np.linspace(x.min(), x.max() if is_float(x.dtype) else min(x.size, np.iinfo(x.dtype).max), x.size)
            for name, x in free.items()
            if x.dtype.kind in "iuf"
        }
        narrow = {name: np.iinfo(x.dtype) for name, x in free.items() if x.dtype.kind in "iu" and x.itemsize <= 2}
        ends = ({n: np.full(free[n].size, getattr(each, end)) for n, each in narrow.items()} for end in ("max", "min"))
        for values in filter(None, (rising, *ends)):
            other = {name: x.reshape(free[name].shape).astype(free[name].dtype) for name, x in values.items()}
            yield constrained(feed | other, self.assumptions)

    def far_off(self, blank: Feed) -> Iterator[Feed]:
        """With these shapes, and samples that are all far below zero, all far above, and all close to it."""
        feed, uses = self.filled(blank), self.filler.uses
        floats = {
            n: np.minimum(FAR * (1 + np.abs(x.astype(float))), LARGEST)
            for n, x in feed.items()
            if uses[n].role == Role.FREE and is_float(x.dtype)
        }
        sizes = {name: x for name, x in floats.items() if not uses[name].stretches}
        signed = (n for n, x in feed.items() if uses[n].role == Role.FREE and x.dtype.kind == "i" and x.itemsize <= 2)
        sizes |= {name: 100 + feed[name] % 16 for name in signed}
        for factor in (-1, 1, TINY / FAR) if sizes else ():
            far = {name: np.asarray(factor * x).astype(feed[name].dtype) for name, x in sizes.items()}
            yield constrained(feed | far, self.assumptions)


def sizes_around(numbers: Sequence[int]) -> list[int]:
    return sorted(
        {*SMALL_SIZES, *POWERS, *(size for n in numbers for size in (n - 1, n, n + 1, n + 2, 2 * n) if size > 0)}
    )
