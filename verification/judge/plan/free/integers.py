"""The integers that a region owes: every changed row of a table, every key, and every value of a narrow type."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, combinations, islice

import numpy as np

from ....model import traverse
from ....model.model import Array, Feed
from ....reference.evaluator import rejection
from ....reference.ops.declared import keys_of
from ...cut.twins import changes_weights, longest_new_axis
from ...prepare.inputs.dictionary import MOST_NUMBERS, numbers_of
from ...prepare.inputs.filler import FARTHEST
from ...prepare.inputs.roles import Role, uses_of
from ...prepare.narrowing.ranges import integer_limits
from ..probes import counts_from_the_end
from .domain import Domain

CHUNK = 4096  # values in one run
FEWEST_RUNS, MOST_RUNS = 512, 4096  # for a large region, and for one of a few nodes
FEW_VALUES = 1 << 16  # an integer that can take no more, by its type or its interval, owes them all
FIRST_ROWS, FEW_TRIPS = 64, 10
MOST_COORDINATES = 4
MIXTURES, MOST_PAIRS = 4, 6
PRECISIONS = 11, 24, 53  # the bits of float16, float32 and float64
MOST_TEXTS, LONGEST_PIECE = 8, 12


def owed_integers(domain: Domain, rows: Sequence[Array], differs: Callable[[Feed], bool]) -> str:
    """Run them all, up to the first difference, and say what was left. `rows` are those that its lookups owe."""
    base, uses = domain.base, domain.filler.uses
    names = [name for name in domain.free if base[name].dtype.kind in "iuO" and base[name].size]
    for name in names:
        values = _values(domain, name, rows)
        feeds = in_batches(domain, name, values)
        for _, feed in zip(range(most_runs(domain)), feeds, strict=False):
            if differs(feed):
                return ""
        # Whether a row was read is a matter of record, and need not be counted here.
        is_owed = values.dtype == object or (uses[name].role == Role.FREE and _all_values(domain, name) is not None)
        if is_owed and next(feeds, None):
            return f"not all {len(values):,} values of {name!r} were tried"
        further = _cells(domain, name, rows), _from_the_end(domain, name), _beyond_the_guess(domain, name)
        if any(map(differs, chain(*further, _accepted_alone(domain, name, values), _in_each_channel(domain, name)))):
            return ""
    numbers = [n for n in names if uses[n].role in (Role.FREE, Role.DIVISOR) and base[n].dtype.kind != "O"]
    pairs = islice(combinations(numbers, 2), MOST_PAIRS)
    any(any(map(differs, chain(_neighbours(domain, pair), _pairs(domain, pair)))) for pair in pairs)
    return ""


def every_position(domain: Domain) -> Iterator[Feed]:
    """All that are assumed, for a region whose steps may turn at any."""
    for name in domain.free:
        if domain.filler.uses[name].role == Role.POSITION and domain.base[name].size:
            yield from islice(in_batches(domain, name, np.arange(FARTHEST + 1)), most_runs(domain))


def wide_integers(domain: Domain) -> list[str]:
    """The free ones that have too many values to try them all."""
    names = (name for name in domain.free if domain.filler.uses[name].role in (Role.FREE, Role.DIVISOR))
    whole = (name for name in names if domain.base[name].dtype.kind in "iu" and domain.base[name].size)
    return [name for name in whole if (limits := _limits(domain, name))[1] - limits[0] >= FEW_VALUES]


def most_runs(domain: Domain) -> int:
    return max(FEWEST_RUNS, 4 * MOST_RUNS // max(len(domain.region.before.nodes), 4))


def in_batches(domain: Domain, name: str, values: Array) -> Iterator[Feed]:
    """Feeds in which the input `name` goes through these values."""
    given = domain.base[name]
    copies = max(min(CHUNK, len(values)) // given.size, 1) if given.ndim else 1
    if copies > 1 and not _takes(domain, _batch(domain, name, given.ravel(), copies)):
        copies = 1
    return (_batch(domain, name, values[start:], copies) for start in range(0, len(values), copies * given.size))


def _cells(domain: Domain, name: str, rows: Sequence[Array]) -> Iterator[Feed]:
    """For an input whose last axis holds the coordinates of a cell, or each of whose places reads its own column."""
    use, given = domain.filler.uses[name], domain.base[name]
    if use.role == Role.INDEX and any("GatherElements" in model.operators for model in domain.region.models):
        owed = (each[each < use.limit] for each in rows if each.ndim == 1 and each.dtype.kind in "iu")
        for each in (each for each in owed if 0 < each.size * given.size <= most_runs(domain) * CHUNK):
            yield from islice(in_batches(domain, name, each.repeat(given.size)), most_runs(domain))
    for cells in (each for each in rows if each.ndim == 2 and each.shape[1:] == domain.base[name].shape[-1:]):
        yield from islice(in_batches(domain, name, cells.ravel()), most_runs(domain))


def _from_the_end(domain: Domain, name: str) -> Iterator[Feed]:
    """The other names of the first and last rows, and of those that a constant singles out."""
    use, model = domain.filler.uses[name], domain.region.before.index.model
    is_signed = use.role == Role.INDEX and use.is_direct and domain.base[name].dtype.kind == "i" and use.limit
    if (
        is_signed
        and (name in model.required or domain.follows_floats(name))
        and counts_from_the_end(*domain.region.models)
    ):
        rows = np.concatenate([[use.limit - 1, 0], _near_constants(domain, 0, use.limit - 1, small=False)])
        yield from islice(in_batches(domain, name, rows - use.limit), FIRST_ROWS)


def _accepted_alone(domain: Domain, name: str, values: Array) -> Iterator[Feed]:
    """One value that the original rejects spoils its whole batch. Some are then sorted out singly, and mixed."""
    given, region = domain.base[name], domain.region
    rejects = partial(rejection, region.models[0], definitions=region.regions.terms.definitions)
    if given.size == 1 or domain.filler.uses[name].role != Role.FREE or values.dtype.kind not in "iu":
        return
    if not rejects(_batch(domain, name, values[:: len(values) // given.size + 1], 1)):
        return
    numbers = [x for x in numbers_of(domain.region.models) if isinstance(x, int)][:MOST_NUMBERS]
    tried = np.intersect1d(values, [*range(9), *numbers, *(sign * 2**bits for bits in range(17) for sign in (1, -1))])
    uniform = {value: domain.base | {name: np.full_like(given, value)} for value in tried.tolist()}
    accepted = [value for value, feed in uniform.items() if not rejects(feed)]
    yield from map(uniform.__getitem__, accepted)
    for _ in range(MIXTURES if accepted else 0):
        yield domain.base | {name: domain.random.choice(accepted, given.shape).astype(given.dtype)}


def _beyond_the_guess(domain: Domain, name: str) -> Iterator[Feed]:
    """Values that the input's use seems to forbid. The original may well reject them, so each has a run to itself."""
    use, given, region = domain.filler.uses[name], domain.base[name], domain.region
    if use.role not in (Role.INDEX, Role.DIVISOR) or given.dtype.kind == "O":
        return
    if use.role == Role.INDEX and (name in region.before.index.producers or uses_of(region.models[0])[name] != use):
        return  # what rejects them lies outside this region
    limits, ladder = np.iinfo(given.dtype), [use.limit, *(2**bits for bits in range(3, 33) if 2**bits > use.limit)]
    # Each coordinate of an index may have its own end.
    columns = np.eye(given.shape[-1], dtype=bool) if given.ndim and 1 < given.shape[-1] <= MOST_COORDINATES else ()
    for values in ([0], [-1]) if use.role == Role.DIVISOR else (ladder, [~value for value in ladder]):
        places = [np.array(True), *columns]
        for value in (value for value in values if limits.min <= value <= limits.max):
            feeds = [domain.base | {name: np.where(place, given.dtype.type(value), given)} for place in places]
            yield from feeds
            if not (
                places := [p for p, feed in zip(places, feeds, strict=True) if not rejection(region.models[0], feed)]
            ):
                break


def _in_each_channel(domain: Domain, name: str) -> Iterator[Feed]:
    """Every value in every place, where each place has constants of its own and nothing mixes them."""
    given, region = domain.base[name], domain.region
    values = _all_values(domain, name) if domain.filler.uses[name].role == Role.FREE else None
    if values is None or given.dtype.kind == "O" or not 1 < given.size <= most_runs(domain) * CHUNK / len(values):
        return
    mixes = any(re.search("MatMul|Conv|Gemm", each) for each in region.before.operators)
    if not mixes and changes_weights(region):
        yield from islice(in_batches(domain, name, values.repeat(given.size)), most_runs(domain))


def _pairs(domain: Domain, names: Sequence[str]) -> Iterator[Feed]:
    """Every pair of values of two inputs, such as bytes, as far as a few runs hold them. Of wider ones, the first."""
    first, second = names = sorted(names, key=lambda name: -domain.base[name].size)
    values = [each for name in names if (each := _all_values(domain, name)) is not None]
    if len(values) != 2 or len(values[0]) * len(values[1]) > FEW_VALUES:
        values = [np.arange(1, FIRST_ROWS + 1)] * 2
    given, (a, b) = domain.base[first], (grid.ravel() for grid in np.meshgrid(*values))
    if given.shape != domain.base[second].shape:
        fixed = (np.full_like(domain.base[second], value) for value in values[1])
        batches = [*in_batches(domain, first, values[0])]
        every = (feed | {second: np.resize(x, feed[second].shape)} for x in fixed for feed in batches)
        yield from islice(every, most_runs(domain))
        return
    copies = max(min(CHUNK, len(a)) // given.size, 1)
    if not (given.ndim and _takes(domain, _batch(domain, first, a, copies))):
        copies = 1
    if len(a) <= most_runs(domain) * copies * given.size:
        for start in range(0, len(a), copies * given.size):
            other = _batch(domain, second, b[start:], copies)[second]
            yield _batch(domain, first, a[start:], copies) | {second: other}


def _neighbours(domain: Domain, names: Sequence[str]) -> Iterator[Feed]:
    """Two wide integers that differ by 1 or not at all, at each size at which some type stops telling them apart."""
    lows, highs = zip(*(_limits(domain, name) for name in names), strict=True)
    low, high, (first, second) = max(lows), min(highs), names
    sizes = (sign * 2**bits + 1 for bits in PRECISIONS for sign in (1, -1))
    for value in (x for x in (*sizes, low + 1, high - 1) if low < x < high and high - low >= FEW_VALUES):
        feed = domain.base | {first: np.full_like(domain.base[first], value)}
        yield from (feed | {second: np.full_like(domain.base[second], value + step)} for step in (-1, 0, 1))


def _all_values(domain: Domain, name: str) -> Array | None:
    """If they are few. For strings, they are the graphs' own and the pieces of those."""
    if domain.base[name].dtype.kind == "O":
        texts = [text for model in domain.region.models for text in model.strings]
        cuts = ((text, n) for text in texts[:MOST_TEXTS] for n in range(min(len(text), LONGEST_PIECE) + 1))
        pieces = (piece for text, n in cuts for piece in (text[:n], text[len(text) - n :]))
        return np.array([*dict.fromkeys([*texts, *pieces])], object)
    low, high = _limits(domain, name)
    return np.array(range(low, high + 1), domain.base[name].dtype) if high - low < FEW_VALUES else None


def _limits(domain: Domain, name: str) -> tuple[int, int]:
    low, high = integer_limits(domain.base[name].dtype)
    if name in domain.bounds and domain.bounds[name][0].size:
        least, most = domain.bounds[name]
        low, high = max(int(least.min()), low), min(int(most.max()), high)
    return low, high


def _takes(domain: Domain, feed: Feed) -> bool:
    """Whether both sides run on it. A model may have its batch size built in."""
    return not any(rejection(model, feed) for model in domain.region.models)


def _batch(domain: Domain, name: str, values: Array, copies: int) -> Feed:
    """The base feed, as a batch of so many copies, with the first of these values in the input `name`."""
    batch = domain.base[name].shape[:1]
    feed = {
        n: np.concatenate([x] * copies) if x.shape[:1] == batch and copies > 1 and n in domain.filler.uses else x
        for n, x in domain.base.items()
    }
    return feed | {name: np.resize(values, feed[name].shape).astype(feed[name].dtype)}


def _values(domain: Domain, name: str, rows: Sequence[Array]) -> Array:
    use, dtype = domain.filler.uses[name], domain.base[name].dtype
    is_hashed = use.role == Role.INDEX and not use.is_direct and any(each.name == name for each in domain.assumptions)
    if use.role in (Role.FREE, Role.BOUND) or dtype.kind == "O" or is_hashed:
        every = _all_values(domain, name)
        return _near_constants(domain, *_limits(domain, name)) if every is None else every
    if use.role == Role.DIVISOR and (every := _all_values(domain, name)) is not None:
        return np.asarray(every[every != 0])
    if use.role in (Role.SIZE, Role.POSITION) and domain.follows_floats(name):
        low, high = _limits(domain, name)
        near = _near_constants(domain, max(low, 0), min(high, CHUNK if use.role == Role.SIZE else FARTHEST), False)
        rows_of_tables = np.arange(min(longest_new_axis(domain.region) + 2, CHUNK))
        return np.unique(np.concatenate([np.arange(FEW_TRIPS), near, rows_of_tables]))
    owed = [each for each in rows if each.size and each.ndim == 1 and each.dtype.kind in "iu"]
    if owed and (use.role == Role.POSITION or (use.role == Role.INDEX and not use.limit)):
        return np.unique(np.concatenate(owed))
    if use.role != Role.INDEX or not use.limit:
        return np.arange(0)
    if use.limit <= FEW_VALUES and uses_of(domain.region.models[0])[name].role != Role.INDEX:
        return np.arange(use.limit)  # the lookup lies elsewhere, and here it is a number like any other
    near = _near_constants(domain, 0, use.limit - 1, small=False)
    values = np.unique(np.concatenate([np.arange(FIRST_ROWS), [use.limit - 1], near, *owed])).astype(np.int64)
    return values[(values >= 0) & (values < use.limit)]


def _near_constants(domain: Domain, low: int, high: int, small: bool = True) -> Array:
    """Each key, the `small` values, and the first multiples of each constant with their neighbours."""
    models = domain.region.models
    nodes = (node for model in models for node in traverse.all_nodes(model.proto))
    keys = (key for node in nodes for key in keys_of(node).tolist() if isinstance(key, int))
    numbers = [x for x in numbers_of(models) if isinstance(x, int)][:MOST_NUMBERS]
    near = (n * times + step for n in numbers for times in (1, -1, 2, 3, 7) for step in (0, 1, -1))
    # A division may be wrong only just before or at a large multiple.
    ends = [*(sign * 2**bits for bits in range(10, 63, 2) for sign in (1, -1)), low, high] if small else []
    far = (end // n * n + step for n in numbers[:8] if n > 1 for end in ends for step in (-1, 0))
    tensors = ((model, t) for model in models for t in traverse.tensors(model.proto) if math.prod(t.dims) <= CHUNK)
    listed = (x for model, t in tensors if t.data_type in (t.INT32, t.INT64) for x in model.array(t).ravel().tolist())
    sums = (a + b for a in numbers[:8] for b in numbers[:8])
    # An integer may pick a row without a lookup, as through OneHot and a product.
    rows = range(min(longest_new_axis(domain.region), FEW_VALUES) if small else 0)
    values = dict.fromkeys(
        [*keys, *near, *sums, *far, *listed, *((low, high, *range(-256, 257)) if small else ()), *rows]
    )
    return np.array([x for x in values if low <= x <= min(high, 2**63 - 1)], np.int64)
