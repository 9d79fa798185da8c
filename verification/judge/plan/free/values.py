"""The *free values* that every changed region owes: those that its model did not happen to produce."""

import math
import sys
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, permutations, product, zip_longest

import numpy as np

from ....model.model import SMALL, Array, Feed
from ....model.traverse import all_nodes, named_tensors
from ....reference.evaluator import Evaluation, EvaluationError
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ....reference.ops.declared import has_size_from_data
from ...cut.regions import Region
from ...prepare.inputs.dictionary import LARGEST, THRESHOLDS, numbers_of, telling_numbers
from ...prepare.inputs.roles import Role
from ...prepare.narrowing.ranges import between, integer_limits
from .. import probes
from .domain import Domain

WIDER = 16  # than the activations that were seen, unless a threshold lies further out
MOST_DIVISORS, MULTIPLES, MOST_SHAPES, MOST_THRESHOLDS = 2, 16, 8, 3
FEW_ELEMENTS, FEW_FLAGS, TINY = 16, 64, 1e-12
FEWEST_DRAWS, MOST_DRAWS, DRAWING_WORK = 1, 22, 1e6  # beyond those that every region gets; the work is in elements


def owed_values(domain: Domain, thorough: bool) -> Iterator[Feed]:
    """Each single yes or no may choose a path, so all values are owed on both its sides."""
    flags = [name for name in domain.free if domain.base[name].dtype.kind == "b" and domain.base[name].size == 1]
    for feed in chain(_values(domain, thorough), _other_shapes(domain) if thorough else ()):
        yield feed
        if thorough:
            yield from (feed | {name: np.asarray(~feed[name])} for name in flags)


def _values(domain: Domain, thorough: bool) -> Iterator[Feed]:
    """Both signs, zeros, every magnitude and ties. A small region gets more, around the numbers of both graphs."""
    if not domain.free:
        return
    base, models = domain.base, domain.region.models
    zeros = base | {name: np.zeros(base[name].shape) for name in domain.peaks}
    if domain.only_moves:  # distinct values show where each element goes, and zeros what is added to them
        yield from (*domain.noise(1), *domain.noise(WIDER), zeros)
        return
    inner = domain.region.regions.cut_points.traces.inner_steps
    steps = sum(1 + inner.get(node.output[0], 0) for node in domain.region.before.nodes)
    work = sum(x.size for x in base.values()) + models[0].weight_count / 16 + 1000 * steps
    count = int(np.clip(DRAWING_WORK / work - 2, FEWEST_DRAWS, MOST_DRAWS))
    thresholds = (4 * abs(x) for x in numbers_of(models, THRESHOLDS))
    reach = min(max([WIDER * max(domain.peaks.values(), default=1), *thresholds]), sys.float_info.max)
    yield from _within_bounds(domain, 1 + count // 3)
    yield from domain.noise(WIDER / 4)
    yield zeros
    if thorough:
        yield from _floats(domain, max(reach, LARGEST))
        yield from _blank_slices(domain)
        yield from _coincidences(domain)
        yield from _at_stored_numbers(domain)
        yield from _behind_shifts(domain)
        yield from _undefined(domain)
        yield from _odd_ones_out(domain)
        yield from _multiples(domain)
        yield from _hidden_rows(domain)
        yield from _lone_hits(domain, max(reach, LARGEST))
    shapes = {name: list(base[name].shape) for name in domain.free}
    for number, draw in enumerate(islice(probes.draws(domain.random, telling_numbers(models), reach), count)):
        with np.errstate(over="ignore"):
            drawn = domain.filler.feed(shapes, draw, probes.PADDINGS[number % len(probes.PADDINGS)])
        yield base | {name: np.nan_to_num(x) if x.dtype.kind == "f" else x for name, x in drawn.items()}


def around(domain: Domain, feed: Feed) -> Iterator[Feed]:
    """The feed with one input at a time scaled, or drawn anew in whole or in part."""
    random, integers = domain.random, domain.integers()
    for name in (name for name in domain.free if feed[name].shape == domain.base[name].shape):
        if name not in domain.peaks:
            yield feed | {name: integers[name]}
            continue
        noise = random.normal(0, WIDER * domain.peaks[name], feed[name].shape)
        half = random.random(noise.shape) < 1 / 2
        scaled = (scale * feed[name].astype(np.float64) for scale in (-1, 1 / WIDER, WIDER, WIDER**2))
        yield from (feed | {name: np.asarray(x)} for x in (*scaled, noise, -noise, np.where(half, noise, feed[name])))


def _hidden_rows(domain: Domain) -> Iterator[Feed]:
    """A mask that the model computes from floats may hide everything, or nothing."""
    for name in domain.free:
        if domain.filler.uses[name].role == Role.MASK and domain.follows_floats(name):
            yield from (domain.base | {name: np.full_like(domain.base[name], answer)} for answer in (0, 1))


def _lone_hits(domain: Domain, reach: float) -> Iterator[Feed]:
    """One float far above all others, and then far below, so that just one gets through a filter."""
    if any(has_size_from_data(node) for model in domain.region.models for node in all_nodes(model.proto)):
        shapes = {name: domain.base[name].shape for name in domain.peaks}
        for sign in 1, -1:
            lone = {name: np.arange(math.prod(shape)).reshape(shape) == 0 for name, shape in shapes.items()}
            yield domain.base | {name: np.where(x, sign * reach, -sign * reach) for name, x in lone.items()}


def _other_shapes(domain: Domain) -> Iterator[Feed]:
    """Wherever the data decide a size, 1, and one beyond each end of a Slice.

    A branch that no probe took also owes the sizes that the probes had.
    """
    region, base = domain.region, domain.base
    traces = region.regions.cut_points.traces
    alike, varying = [traces.shapes[number] for number in traces.like_the_first()], dict[str, list[bool]]()
    for name in (name for name in region.inputs if name in base):
        shapes = {each[name] for each in alike if name in each and len(each[name]) == base[name].ndim}
        if len(shapes) > 1:
            varying[name] = [len({*sizes}) > 1 for sizes in zip(*shapes, strict=True)]
    if varying:
        yield base | {
            name: base[name][*(slice(1 if each else None) for each in axes)] for name, axes in varying.items()
        }
        most = SMALL if traces.resized else max(map(math.prod, traces.shapes[0].values()))
        ends = (abs(x) + 1 for x in numbers_of(region.models, frozenset({"Slice"})) if 1 < abs(x) < most)
        for length in islice(ends, MOST_SHAPES):
            longer = {name: np.where(axes, length, base[name].shape) for name, axes in varying.items()}
            yield base | {
                name: np.resize(base[name], shape) for name, shape in longer.items() if sum(varying[name]) == 1
            }
    if any("If" in model.operators for model in region.models):
        yield from _at_other_sizes(domain)


def with_remainders(domain: Domain) -> Iterator[Feed]:
    """Floats of either sign at other sizes. What a stride does with a remainder may show on one side of 0 alone.

    It may also show only just beyond a threshold that ordinary values do not reach.
    """
    uniform, peak = domain.random.uniform, max(domain.peaks.values(), default=np.inf)
    far = [x for x in numbers_of(domain.region.models, THRESHOLDS) if peak < abs(x) <= LARGEST][:MOST_THRESHOLDS]
    for feed in _at_other_sizes(domain) if domain.peaks else ():
        for sign in 1, -1:
            yield feed | {n: np.asarray(sign * uniform(0, WIDER * x, feed[n].shape)) for n, x in domain.peaks.items()}
        yield from (feed | {n: np.asarray(x * uniform(1, 2, feed[n].shape)) for n in domain.peaks} for x in far)


def _at_other_sizes(domain: Domain) -> Iterator[Feed]:
    """A traced feed for each of the smallest shapes."""
    region, traces = domain.region, domain.region.regions.cut_points.traces
    whole = (number for number in range(len(traces.feeds)) if all(traces.has(number, n) for n in region.inputs))
    distinct = {tuple(traces.shapes[number][name] for name in region.inputs): number for number in whole}
    smallest = sorted(distinct, key=lambda shapes: sum(map(math.prod, shapes)))[:MOST_SHAPES]
    return (region.feed(distinct[shapes]) for shapes in smallest)


def _multiples(domain: Domain) -> Iterator[Feed]:
    """Multiples of each whole divisor that the result lacks, and of its half. There a quotient is on a step's edge."""
    old, new = (numbers_of([model], frozenset({"Div", "Mod"})) for model in domain.region.models)
    divisors = [x for x in old if x not in new and x == int(x) != 0 and abs(math.frexp(x)[0]) != 0.5]
    size = max((domain.base[name].size for name in domain.peaks), default=0)
    for divisor, offset in product(divisors[:MOST_DIVISORS] if size else (), (0, 0.5)):
        if divisor * offset % 1:
            continue
        counts = np.arange(1, max(LARGEST // abs(divisor), MULTIPLES) + 1, dtype=np.float32) - offset
        # First come those that the divisor's rounded reciprocal misses, from below and from above in turn.
        misses = counts * np.float32(divisor) * np.float32(1 / divisor) - counts
        turns = zip_longest(counts[misses < 0], counts[misses > 0], counts[misses == 0])
        multiples = divisor * np.array([*islice(filter(None, chain.from_iterable(turns)), MULTIPLES)], float)
        for start in range(0, MULTIPLES, size):
            yield domain.base | {n: np.resize(multiples[start:], domain.base[n].shape) for n in domain.peaks}


def _odd_ones_out(domain: Domain) -> Iterator[Feed]:
    """Ones with a single zero, at either end at least, and the reverse. Nothing else shows that each one counts."""
    base, uses = domain.base, domain.filler.uses
    names = [name for name in domain.free if base[name].dtype.kind in "biu" and uses[name].role == Role.FREE]
    places = {name: np.arange(base[name].size).reshape(base[name].shape) for name in names if base[name].size > 1}
    sizes = [x.size for x in places.values() if x.size <= FEW_FLAGS]
    picks = any(name in model.operators for model in domain.region.models for name in ("ReduceMax", "ReduceMin"))
    for end, is_one in product((*range(max(sizes) - 1 if sizes and picks else 1), -1), (False, True)) if places else ():
        yield base | {name: ((x == end % x.size) == is_one).astype(base[name].dtype) for name, x in places.items()}


def _undefined(domain: Domain) -> Iterator[Feed]:
    """NaN, behind a function that is not defined everywhere. Infinities too, if the region looks for or clips them."""
    partial = domain.region.regions.undefined  # intervals that rule out NaN may still end at an infinity
    for name in (name for name in domain.peaks if name in partial or name in domain.screened):
        for special in [np.nan] * (name in domain.undefined) + [np.inf, -np.inf]:
            values = np.array(domain.base[name], np.float64)
            values.flat[:1] = special
            feed = domain.base | {name: values}
            if np.isinf(special) and name not in domain.screened and not _is_finite(domain.region, feed):
                continue
            yield feed
            if np.isinf(special):  # each place may have its own replacement
                yield domain.base | {name: np.full(values.shape, special)}
            if np.isinf(special) and len(domain.peaks) > 1:  # a factor of 0 tells it from a large number
                yield domain.base | {n: np.zeros(domain.base[n].shape) for n in domain.peaks} | {name: values}
        for _ in range(2 if name in domain.undefined else 0):  # a flag may choose which elements count
            yield domain.base | domain.integers() | {name: np.full(domain.base[name].shape, np.nan)}


def _is_finite(region: Region, feed: Feed) -> bool:
    """Whether the original makes numbers of it."""
    with suppress(EvaluationError, CannotJudge, TooLong):
        outputs = Evaluation(region.models[0], feed, ValuesOnly(), region.regions.terms.definitions).outputs
        return all(np.isfinite(y.value).all() for y in outputs.values() if y.unit)
    return False


def _within_bounds(domain: Domain, count: int) -> Iterator[Feed]:
    """Uniform over the intervals. Other draws are clipped to them, which leaves only the ends of a narrow one."""
    random = np.random.default_rng(0)
    bounds = {
        name: (low, high)
        for name, (low, high) in domain.bounds.items()
        if name in domain.free
        and low.shape == domain.base[name].shape
        and np.isfinite([low, high]).all()
        and (
            name in domain.peaks
            or (domain.filler.uses[name].role == Role.FREE and np.abs([low, high]).max(initial=0) < 2**53)
        )
    }
    for _ in range(count if bounds else 0):
        drawn = {name: between(*ends, random.random(ends[0].shape)) for name, ends in bounds.items()}
        whole = {
            name: np.asarray(np.rint(x), domain.base[name].dtype)
            for name, x in drawn.items()
            if name not in domain.peaks
        }
        yield domain.base | drawn | whole


def _floats(domain: Domain, reach: float) -> Iterator[Feed]:
    """A sum or a product of many elements is ordinary unless they all lean one way, so those that do are owed too."""
    random = domain.random
    ways = (
        lambda shape, _: random.choice([-1, 1], shape) * 10 ** random.uniform(-6, np.log10(reach), shape),
        lambda shape, peak: peak * random.uniform(0, WIDER, shape),
        lambda shape, peak: peak * random.uniform(-WIDER, 0, shape),
        lambda shape, peak: random.normal(0, 1e-4 * peak, shape),
        lambda shape, _: random.normal(1, 0.02, shape),
    )
    for way in ways if domain.peaks else ():
        with np.errstate(over="ignore"):  # a range may end where float64 does, and values are clipped to it later
            drawn = {name: np.asarray(way(domain.base[name].shape, peak)) for name, peak in domain.peaks.items()}
        yield domain.base | drawn
    # One draw of a few elements holds only a few magnitudes.
    few = {name: domain.base[name].shape for name in domain.peaks if domain.base[name].size < FEW_ELEMENTS}
    for size in (*np.geomspace(1e-4, reach, 9), TINY) if few else ():
        drawn = {name: size * random.choice([-1, 1], s) * random.uniform(0.5, 1, s) for name, s in few.items()}
        yield from (domain.base | {name: np.asarray(sign * x) for name, x in drawn.items()} for sign in (1, -1))


def _blank_slices(domain: Domain) -> Iterator[Feed]:
    """Zeros in the last place along one axis, as padding leaves them, and in one input beside ordinary others."""
    floats = {name: domain.base[name] for name in domain.peaks}
    for axis in range(max((x.ndim for x in floats.values() if x.ndim > 1), default=0)):
        if long := {name: np.array(x) for name, x in floats.items() if x.ndim > axis and x.shape[axis] > 1}:
            for x in long.values():
                x.swapaxes(0, axis)[-1] = 0
            yield domain.base | long
    for name in islice(floats, MOST_SHAPES if len(floats) > 1 else 0):
        yield domain.base | {name: np.zeros(floats[name].shape)}


def _at_stored_numbers(domain: Domain) -> Iterator[Feed]:
    """Each element on its own channel's threshold, and an integer on both sides of it."""
    for model in domain.region.models:
        compared = {name for node in all_nodes(model.proto) if node.op_type in THRESHOLDS for name in node.input}
        lists = (t for name, t in named_tensors(model.proto) if name in compared and t.data_type != t.STRING)
        for stored, name in product(islice(map(model.array, lists), MOST_SHAPES), domain.free):
            given = domain.base[name]
            if stored.size > 1 and _fits(stored.shape, given.shape) and domain.filler.uses[name].role == Role.FREE:
                values = np.nan_to_num(np.broadcast_to(stored, given.shape).astype(float), posinf=0, neginf=0)
                if name in domain.peaks:
                    yield domain.base | {name: values.clip(-LARGEST, LARGEST)}
                elif given.dtype.kind in "iu":
                    near = (
                        np.clip(np.rint(values) + step, *np.multiply(integer_limits(given.dtype), 1 - 2.0**-52))
                        for step in (0, 1, -1)
                    )
                    yield from (domain.base | {name: np.rint(x).astype(given.dtype)} for x in near)


def _behind_shifts(domain: Domain) -> Iterator[Feed]:
    """Zeros behind each stored shift of an input, which also makes all its elements tie there."""
    found = dict[tuple[str, bytes], Array]()
    for model in domain.region.models:
        stored = dict(named_tensors(model.proto))
        for node in (node for node in all_nodes(model.proto) if node.op_type in ("Add", "Sub")):
            for name, shift in permutations(node.input):
                if name in domain.peaks and shift in stored and _fits(stored[shift].dims, domain.base[name].shape):
                    zero = model.array(stored[shift]).astype(float) * (1 if node.op_type == "Sub" else -1)
                    found[name, zero.tobytes()] = zero
    for (name, _), zero in islice(found.items(), MOST_SHAPES):
        if zero.size > 1 and (np.abs(zero) <= LARGEST).all():
            yield domain.base | {name: np.array(np.broadcast_to(zero, domain.base[name].shape))}


def _fits(stored: Sequence[int], shape: Sequence[int]) -> bool:
    return len(stored) <= len(shape) and all(n in (1, size) for n, size in zip(stored[::-1], shape[::-1], strict=False))


def _coincidences(domain: Domain) -> Iterator[Feed]:
    """Ties within each input, repeated indices among them, and inputs that are equal: each sort alone, and then all."""
    base, random = domain.base, domain.random
    names = [name for name in domain.free if base[name].size and domain.filler.uses[name].role != Role.MASK]
    yield base | {
        name: np.asarray(random.choice(random.choice(base[name].ravel(), 2), base[name].shape)) for name in names
    }
    uses = domain.filler.uses
    groups = defaultdict[object, list[str]](list)
    for name in names:
        groups[base[name].shape, base[name].dtype.kind, uses[name].role, uses[name].limit].append(name)
    equal = [{name: base[first].astype(base[name].dtype) for name in rest} for first, *rest in groups.values() if rest]
    yield from (base | each for each in equal[:MOST_SHAPES])
    if equal[1:]:
        yield base | dict(ChainMap(*equal))
