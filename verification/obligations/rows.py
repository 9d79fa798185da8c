"""Gives a region every index of a table that changed, every key, and every value of a narrow integer."""

from collections.abc import Callable, Sequence

import numpy as np

from ..inputs.dictionary import MOST_NUMBERS, keys_of, numbers_of
from ..inputs.filler import Filler
from ..inputs.roles import TABLES, Role, Uses
from ..model import traverse
from ..model.model import Array, Feed, Model
from ..reference.evaluator import rejection
from ..regions.regions import Region

CHUNK = 4096  # indices in one run
MOST_RUNS = 512


class Rows:
    def __init__(self, region: Region, base: Feed, free: Sequence[str], filler: Filler) -> None:
        self.region, self.base, self.uses = region, base, filler.uses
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
            if len(starts) > MOST_RUNS and (self.uses[name].role == Role.INDEX or values.dtype == object):
                return (
                    f"only {MOST_RUNS * copies * single:,} of {len(values):,} changed rows were read through {name!r}"
                )
        return ""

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
            limits = np.iinfo(dtype)
            return (
                np.arange(limits.min, limits.max + 1)
                if dtype.itemsize <= 2
                else self._near_constants(limits.min, limits.max)
            )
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
