"""Inputs that look for a difference. They are read from both graphs, as a fuzzer takes its words from a program."""

import math
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice, product, zip_longest
from typing import Any

import ml_dtypes
import numpy as np

from ...base.dtypes import is_float
from ...model.model import SMALL, Array, Feed, Model, Shapes
from ...model.noise import POOL, START
from ...model.traverse import all_nodes, reads
from ..prepare.inputs.decoder import Decoder
from ..prepare.inputs.dictionary import MOST_NUMBERS, WINDOWS, float_range, numbers_of, telling_numbers
from ..prepare.inputs.filler import Draw, Filler, mask
from ..prepare.inputs.input_shapes import Dims, sizer, symbols, variants, with_widths
from ..prepare.inputs.made_up import MOST_ELEMENTS
from ..prepare.inputs.roles import TABLES, Role, uses_of
from ..prepare.narrowing.ranges import integer_limits

LONGEST, LONGEST_ATTENDED = 65536, 1024  # the work of attention grows with the square
OVERRIDES = -1, 0, 1e-3, 100  # times a default
OVERRIDING_VALUES, OVERRIDING_INTEGERS, OVERRIDING_SIZES = (3.7, -0.3), (3, 7), (1, 5, 19)
LARGEST_OVERRIDE = 1 << 24
MOST_ALONE, MOST_TRIPS, LARGEST_COUNT, OTHER_DRAWS = 4, 125, 4096, 64
PADDINGS = "left", "holes", "none", "right"
# Means and spreads. A mean far from zero also makes all values one sign.
LADDER = (
    (0, 30),
    (0, 300),
    (0, 1e-4),
    (5, 1),
    (-5, 1),
    (0, 3e3),
    (100, 1),
    (-100, 1),
    (300, 100),
    (-300, 100),
    (5e3, 2e3),
)


Probe = Callable[[], Feed]  # it is made only if it is to be tried, and is the same whichever others are


def probes(
    model: Model, changed: Sequence[Model], first: Feed, dims: Dims, gentle: bool, hides_rows: bool = True
) -> list[Probe]:
    """Inputs for `model`, the most telling first. `gentle` ones keep floats ordinary, as a lossy rewrite may expect.

    Numbers are read from the parts that `changed`, before and after, so that nothing unrelated decides what is tried.
    """
    filler, shapes = Filler(model, daring=True), {name: list(first[name].shape) for name in model.required}
    if not shapes:
        return []
    filler.uses = {name: replace(use, hides=use.hides and hides_rows) for name, use in filler.uses.items()}
    paddings, ordinary, dims = cycle(PADDINGS), filler.ordinary(0), with_widths(model, dims, first)
    values = draws(filler.random, telling_numbers(changed), float_range(changed))
    if gentle:
        values = (partial(_gently, draw, ordinary) for draw in values)
    revalued = (partial(filler.feed, shapes, draw, next(paddings)) for draw in values)
    resized = (partial(filler.feed, other, ordinary, next(paddings)) for other in _shapes(model, changed, dims, shapes))
    bases = first, *islice(with_other_flags(model, first, model.inputs), MOST_ALONE)
    unusual = (_unusual(filler, changed[0], changed[1], base) for base in bases)
    kinds: list[Iterable[Probe]] = [revalued, resized, *unusual]
    mixed = filter(None, chain.from_iterable(zip_longest(*kinds)))
    return [partial(_seeded, filler.random, seed, probe) for seed, probe in enumerate(mixed)]


def with_other_flags(model: Model, feed: Feed, names: Container[str]) -> Iterator[Feed]:
    """With each single yes or no among these turned, since each may lead down another path."""
    flags = (name for name in model.required if feed[name].dtype == bool and feed[name].size == 1)
    return (feed | {name: np.asarray(~feed[name])} for name in flags if name in names)


def with_other_counts(
    model: Model, feed: Feed, names: Container[str], compared: Sequence[float], loops: bool
) -> Iterator[tuple[str, Feed]]:
    """With each count among these beyond the numbers that it may be compared with. If the model `loops`, also at 0."""
    most = max((x + 2 for x in compared if x < (MOST_TRIPS if loops else LARGEST_COUNT)), default=0)
    for name, use in uses_of(model).items():
        if name in names and use.role == Role.SIZE and (x := feed[name]).dtype.kind in "iu" and x.size == 1:
            counts = [most] * bool(x.max() < most <= np.iinfo(x.dtype).max) + [0] * loops
            yield from ((name, feed | {name: np.full_like(x, count)}) for count in counts)


def _seeded(random: np.random.Generator, seed: int, probe: Probe) -> Feed:
    random.bit_generator.state = np.random.PCG64(seed).state
    return probe()


def _gently(draw: Draw, ordinary: Draw, dtype: np.dtype[Any], shape: list[int]) -> Any:
    return (ordinary if is_float(dtype) else draw)(dtype, shape)


def draws(random: np.random.Generator, numbers: list[float], reach: float) -> Iterator[Draw]:
    def limited(values: Any, dtype: np.dtype[Any]) -> Array:
        if is_float(dtype):
            largest = min(reach, float(ml_dtypes.finfo(dtype).max))  # type: ignore[no-untyped-call]
            return np.asarray(np.clip(values, -largest, largest))
        low, high = integer_limits(dtype)
        return np.asarray(np.clip(np.rint(values), low * (1 - 2.0**-52), high * (1 - 2.0**-52)).round())

    def spread(mean: float, deviation: float, dtype: np.dtype[Any], shape: list[int]) -> Any:
        return limited(random.normal(mean, deviation, shape), dtype)

    def anywhere(dtype: np.dtype[Any], shape: list[int]) -> Any:
        """Every magnitude alike."""
        if is_float(dtype):
            most = min(math.log10(reach), sys.float_info.max_10_exp)
            return limited(random.choice([-1, 1], shape) * 10 ** random.uniform(min(-6, most), most, shape), dtype)
        low, high = integer_limits(dtype)
        values = random.integers(low, high, shape, np.uint64 if high >> 63 else np.int64, endpoint=True)
        return values >> random.integers(0, high.bit_length(), shape).astype(values.dtype)

    def edges(dtype: np.dtype[Any], shape: list[int]) -> Any:
        """Quarters, at which floats tie and round, and the ends of each narrower integer type."""
        if is_float(dtype):
            return random.integers(-12, 13, shape) / 4
        low, high = integer_limits(dtype)
        ends = (
            sign * 2**bits + step
            for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63)
            for sign in (1, -1)
            for step in (-1, 0, 1)
        )
        return random.choice(
            np.array([low, high, *(x for x in ends if low <= x <= high)], "u8" if high >> 63 else "i8"), shape
        )

    def near(pool: list[float], dtype: np.dtype[Any], shape: list[int]) -> Any:
        """Each number, and its neighbours on both sides."""
        values, side = limited(random.choice(np.array(pool, float), shape), dtype), random.choice([-1, 0, 0, 1], shape)
        step = np.maximum(np.abs(values), 1e-3) * random.choice([2.0**-9, 2.0**-3], shape) if is_float(dtype) else 1
        return limited(values + side * step, dtype)

    def filled(number: float, shared: bool, dtype: np.dtype[Any], shape: list[int]) -> Any:
        """The threshold may be on a sum, a mean or a largest value."""
        return limited(np.full(shape, number / max(shape[-1] if shape else 1, 1) if shared else number, float), dtype)

    def padded(padding: str, _: np.dtype[Any], shape: list[int]) -> Any:
        return mask(shape, padding, random)

    def leading(count: int, _: np.dtype[Any], shape: list[int]) -> Any:
        """Padding all but throughout, so that whatever counts the others is small."""
        return np.broadcast_to(np.arange(shape[-1]) < count, shape) if shape else True

    rungs = (partial(spread, *rung) for rung in LADDER)
    nearby = [partial(near, numbers[start : start + 4]) for start in range(0, len(numbers), 4)]
    fills = (partial(filled, x * by, shared) for x in numbers for by, shared in ((1, False), (1, True), (2, False)))
    drawn: list[Any] = [anywhere, edges, partial(near, numbers), partial(filled, 0, False)]
    drawn += [*(partial(padded, padding) for padding in PADDINGS), *[anywhere, edges] * 8]
    drawn += [partial(leading, 1), partial(leading, 2)]
    mixed = zip_longest(drawn, [*nearby[:4] * 3, *nearby[4:]], rungs, islice(fills, 3 * MOST_NUMBERS))
    return filter(None, chain.from_iterable(mixed))


def _shapes(model: Model, changed: Sequence[Model], dims: Dims, first: Shapes) -> Iterator[Shapes]:
    """Each open dimension as 1, then lengths just beyond each window."""
    products = (name for node in all_nodes(model.proto) if "MatMul" in node.op_type for name in node.output)
    attends = "Softmax" in _downstream(model, products) or any("Attention" in name for name in model.operators)
    windows = {abs(x) for x in numbers_of(changed, WINDOWS) if isinstance(x, int)} | {64, 256}
    lengths = sorted(x + 2 for x in windows if 8 <= x <= (LONGEST_ATTENDED if attends else LONGEST))
    names = [name for name in symbols(model) if name not in dims]
    single = [({name: 1}, sizer(2, 5)) for name in names] + [({}, sizer(1, 1)), ({}, sizer(1, 5)), ({}, sizer(5, 5))]
    long = [({name: length}, sizer(1, 5)) for length in lengths for name in names] + [
        ({}, sizer(1, n)) for n in lengths
    ]
    seen, decoder = [first], Decoder.tying(model, dims, first)
    yield from islice(decoder.untied(first, dims), MOST_ALONE) if decoder else ()
    for fixed, size in filter(None, chain.from_iterable(zip_longest(single, long))):
        for shapes in variants(model, {**fixed, **dims}, size, max(map(len, first.values()), default=0)):
            shapes = decoder.tied(shapes) if decoder else shapes
            if shapes not in seen and max(map(math.prod, shapes.values())) <= MOST_ELEMENTS >> 6:
                seen.append(shapes)
                yield shapes


def _unusual(filler: Filler, changed: Model, after: Model, first: Feed) -> Iterator[Probe]:
    """Indices from the end, and NaN, infinities and empty rows where the original looks for them."""
    uses, random = filler.uses if changed is filler.model else uses_of(changed), filler.random

    def with_empty_row(name: str, hidden: float = 0) -> Feed:
        emptied = first[name].copy()
        emptied.reshape(-1, *emptied.shape[-1:])[-1:] = hidden
        return first | {name: emptied}

    def with_specials(names: list[str], specials: list[float], share: float) -> Feed:
        feed = dict(first)
        for name in names:
            shape, dtype = first[name].shape, first[name].dtype
            draws = random.random(shape)
            is_special = draws <= max(share, draws.min(initial=1))
            feed[name] = np.where(is_special, random.choice(specials, shape), first[name]).astype(dtype)
        return feed

    guarded = {name: use for name, use in uses.items() if use.special and use.role == Role.MASK}
    yield from (partial(with_empty_row, name, use.marks_padding) for name, use in guarded.items())
    hiding = (name for name, use in uses.items() if use.hides and filler.uses[name].hides and first[name].size)
    yield from (partial(with_empty_row, name, -np.inf) for name in hiding)
    if expecting := [name for name, use in uses.items() if use.special and use.role != Role.MASK]:
        for specials in [np.nan], [np.inf], [-np.inf], [np.nan, np.inf, -np.inf]:
            yield from (partial(with_specials, expecting, specials, share) for share in (0, 0.1, 0.5, 1))
    if START in changed.overridable:
        yield from (partial(dict, first | {START: np.array(n, np.int64)}) for n in range(1, POOL, POOL // OTHER_DRAWS))
    yield from (partial(dict, first | overrides) for overrides in _overrides(changed, numbers_of([changed, after])))
    if counts_from_the_end(changed, after):
        signed = (name for name, use in uses.items() if use.role == Role.INDEX and first[name].dtype.kind == "i")
        yield from (partial(dict, first | {name: np.asarray(~first[name])}) for name in signed)


def counts_from_the_end(before: Model, after: Model) -> bool:
    """A fused lookup takes tokens or positions, and defines no negative index. The verdict then says so."""
    gained = {name.rpartition("::")[2] for name in after.operators - before.operators}
    return all(name.startswith(("Gather", "Scatter")) for name in gained & TABLES.keys())


def _overrides(model: Model, numbers: Sequence[float]) -> Iterator[Feed]:
    """Other values for the initializers that a caller may replace, and other sizes where those are open."""
    used = {name for node in all_nodes(model.proto) for name in node.input} - {START}
    small = {name: x for name, x in model.small_constants.items() if name in model.overridable and name in used}
    stored = (t for name, t in model.initializers.items() if name in model.overridable and name in used)
    defaults = {tensor.name: model.array(tensor) for tensor in stored if math.prod(tensor.dims) <= LARGEST_OVERRIDE}
    whole = {name: [*_other_values(x, numbers)] for name, x in defaults.items() if x.size and x.dtype.kind in "biuO"}
    if len(whole) > 1:
        yield {name: others[0] for name, others in whole.items()}
    alone = ([{name: other} for other in others] for name, others in whole.items())
    yield from filter(None, chain.from_iterable(zip_longest(*alone)))
    floats = {name: np.where(x, x, 1).astype(x.dtype) for name, x in small.items() if is_float(x.dtype)}
    for names, factor in product([[*floats], *([name] for name in floats if 1 < len(floats) <= 4)], OVERRIDES):
        if names:
            yield {name: np.asarray(factor * floats[name], floats[name].dtype) for name in names}
    for name, x in islice(floats.items(), 4):  # a default says nothing of the size either
        yield from ({name: np.full_like(x, value)} for value in OVERRIDING_VALUES)
    # A default that is uniform, or sorted, says nothing of what replaces it.
    random = np.random.default_rng(0)
    if lists := {name: x for name, x in defaults.items() if is_float(x.dtype) and x.size > 1}:
        for low in 0.5, -2:
            yield {n: (np.where(x, x, 1) * random.uniform(low, 2, x.shape)).astype(x.dtype) for n, x in lists.items()}
    for size in OVERRIDING_SIZES:
        declared = {name: model.overridable[name].tensor_type.shape.dim for name in defaults}
        shapes = {
            name: [dim.dim_value if dim.dim_value > 0 else size for dim in dims] for name, dims in declared.items()
        }
        resized = {
            name: np.resize(x if x.size else np.arange(7).astype(x.dtype), shapes[name])
            for name, x in defaults.items()
            if shapes[name] not in ([], [*x.shape]) and (x.size or x.dtype.kind != "O")
        }
        if len(resized) > 1:
            yield resized
        yield from ({name: x} for name, x in resized.items())


def _other_values(x: Array, numbers: Sequence[float]) -> Iterator[Array]:
    """Of all but floats: all elements changed alike, the first few alone, and one beyond the graphs' numbers."""
    if x.dtype.kind == "O":
        return iter([np.full_like(x, ""), np.full_like(x, "0")])
    others = [~x] if x.dtype == bool else [x + 1, x // 2]
    if x.dtype.kind == "i":
        others += [~x, ~np.zeros_like(x)]
    places = np.arange(x.size).reshape(x.shape)
    others += [np.where(places == n, others[0], x) for n in range(min(x.size, MOST_ALONE)) if x.size > 1]
    others += [np.roll(x, 1)] if x.size > 1 else []
    if x.dtype != bool:
        beyond = [abs(n) + 1 for n in numbers if isinstance(n, int) and 1 < abs(n) < min(SMALL, np.iinfo(x.dtype).max)]
        others += [
            np.where(places == x.size - 1, n, x)
            for n in (*list(dict.fromkeys(beyond))[:MOST_ALONE], *OVERRIDING_INTEGERS)
        ]
    return (np.asarray(other, x.dtype) for other in others)


def _downstream(model: Model, names: Iterable[str]) -> set[str]:
    """The operators that these tensors reach."""
    reached, operators = set(names), set()
    for node in all_nodes(model.proto):
        if not reached.isdisjoint(reads(node)):
            reached.update(node.output)
            operators.add(node.op_type)
    return operators
