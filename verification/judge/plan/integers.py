"""Gives a region every index of a table that changed, every key, and every value of a narrow integer."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...model import traverse
from ...model.model import Array, Feed, Model
from ...reference.evaluator import rejection
from ..cut.regions import Region
from ..prepare.inputs.dictionary import MOST_NUMBERS, keys_of, numbers_of
from ..prepare.inputs.filler import Filler
from ..prepare.inputs.roles import TABLES, Role, Uses
from ..run.explore.intervals import Interval

CHUNK = 4096  # indices in one run
MOST_RUNS = 512
FEW_VALUES = 1 << 16  # an integer that can take no more, by its type or its interval, owes them all


class Rows:
    def __init__(
        self, region: Region, base: Feed, free: Sequence[str], filler: Filler, bounds: Mapping[str, Interval]
    ) -> None:
        self.region, self.base, self.uses, self.bounds = region, base, filler.uses, bounds
        self.names = [name for name in free if base[name].dtype.kind in "iuO" and base[name].size]

    def read(self, differs: Callable[[Feed], bool]) -> str:
        """Run them all, up to the first difference. Says what was left unread, if anything was."""
        for name in self.names:
            values, single = self._values(name), self.base[name].size
            copies = max(min(CHUNK, len(values)) // single, 1) if self.base[name].ndim else 1
            if copies > 1 and not self._takes(self._batch(name, self.base[name].ravel(), copies)):
                copies = 1
            starts = range(0, len(values), copies * single)
            for start in starts[:MOST_RUNS]:
                if differs(self._batch(name, values[start:], copies)):
                    return ""
            share = f"only {MOST_RUNS * copies * single:,} of {len(values):,}"
            if len(starts) > MOST_RUNS and (self.uses[name].role == Role.INDEX or values.dtype == object):
                return f"{share} changed rows were read through {name!r}"
            if len(starts) > MOST_RUNS and self._all_values(name) is not None:
                return f"{share} values of {name!r} were tried"
        any(map(differs, self._pairs()))
        return ""

    def _pairs(self) -> Iterator[Feed]:
        """Every pair of values of two integers of one shape, such as bytes, if a few runs can hold them all."""
        names = [name for name in self.names if self.base[name].dtype.kind != "O" and self.uses[name].role == Role.FREE]
        values = [each for each in map(self._all_values, names) if each is not None] if len(names) == 2 else []
        if len(values) != 2 or len(values[0]) * len(values[1]) > FEW_VALUES:
            return
        (first, second), (a, b) = names, (grid.ravel() for grid in np.meshgrid(*values))
        given = self.base[first]
        copies = max(min(CHUNK, len(a)) // given.size, 1)
        if given.ndim and given.shape == self.base[second].shape and self._takes(self._batch(first, a, copies)):
            for start in range(0, len(a), copies * given.size):
                yield self._batch(first, a[start:], copies) | {second: self._batch(second, b[start:], copies)[second]}

    def _all_values(self, name: str) -> Array | None:
        """If they are few."""
        limits = np.iinfo(self.base[name].dtype)
        low, high = limits.min, limits.max
        if name in self.bounds and self.bounds[name][0].size:
            least, most = self.bounds[name]
            low, high = max(int(least.min()), low), min(int(most.max()), high)
        return np.array(range(low, high + 1), limits.dtype) if high - low < FEW_VALUES else None

    def _takes(self, feed: Feed) -> bool:
        """Whether both sides run on it. A model may have its batch size built in."""
        return not any(rejection(model, feed) for model in self.region.models)

    def _batch(self, name: str, values: Array, copies: int) -> Feed:
        """The base feed, as a batch of so many copies, with the first of these values in the input `name`."""
        batch = self.base[name].shape[:1]
        feed = {
            n: np.concatenate([x] * copies) if x.shape[:1] == batch and copies > 1 and n in self.uses else x
            for n, x in self.base.items()
        }
        return feed | {name: np.resize(values, feed[name].shape).astype(feed[name].dtype)}

    def _values(self, name: str) -> Array:
        use, dtype = self.uses[name], self.base[name].dtype
        if dtype.kind == "O":
            return np.array([text for model in self.region.models for text in model.strings], object)
        if use.role == Role.FREE:
            every = self._all_values(name)
            return self._near_constants(np.iinfo(dtype).min, np.iinfo(dtype).max) if every is None else every
        if not use.role == Uses(self.region.models[0]).of[name].role == Role.INDEX:  # it is not looked up here
            return np.arange(0)
        old, new = (_tables(model) for model in self.region.models)
        rows = [_changed_rows(table, old, new) for table in old if len(table) == use.limit] or [np.arange(use.limit)]
        return np.unique(np.concatenate([np.arange(min(use.limit, 64)), *rows]))

    def _near_constants(self, low: int, high: int) -> Array:
        """Each key, the small values, and the first multiples of each constant with their neighbours."""
        nodes = (node for model in self.region.models for node in traverse.all_nodes(model.proto))
        keys = (key for node in nodes for key in keys_of(node).tolist() if isinstance(key, int))
        numbers = [x for x in numbers_of(self.region.models) if isinstance(x, int)][:MOST_NUMBERS]
        near = (n * times + step for n in numbers for times in (1, -1, 2, 3, 7) for step in (0, 1, -1))
        sums = (a + b for a in numbers[:8] for b in numbers[:8])
        return np.array(
            [x for x in dict.fromkeys([*keys, *near, *sums, *range(-256, 257)]) if low <= x <= min(high, 2**63 - 1)]
        )


def _tables(model: Model) -> list[Array]:
    """In the order in which they are read."""
    stored = dict(traverse.named_tensors(model.proto))
    nodes = (node for node in traverse.all_nodes(model.proto) if node.op_type in TABLES)
    names = dict.fromkeys(
        node.input[slot] for node in nodes for slot in TABLES[node.op_type].values() if slot < len(node.input)
    )
    return [model.array(stored[name]) for name in names if name in stored and stored[name].dims]


def _changed_rows(table: Array, own: list[Array], others: list[Array]) -> Array:
    """All, unless both sides have as many tables of this type and shape. Those are compared in their order."""
    old, new = ([x for x in side if (x.shape, x.dtype) == (table.shape, table.dtype)] for side in (own, others))
    if len(old) != len(new):
        return np.arange(len(table))
    twin = next(twin for each, twin in zip(old, new, strict=True) if each is table)
    return np.flatnonzero((table != twin).reshape(len(table), -1).any(1))
