"""A model with a cache. Its past, mask and positions belong together, and are made as an application makes them."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import NodeProto

from ....base.dtypes import is_float
from ....model import traverse
from ....model.model import Array, Feed, Model, Shapes, once_per_model
from ....runtimes.ort.caches import Cache, caches, dimension_names
from .filler import Filler
from .roles import Role, Use, uses_of

WIDEST_HEAD = 512
ONE_AT_A_TIME = "a batch with a past goes on one token at a time"


@dataclass(frozen=True)
class Decoder:
    """`tokens` is the input whose second axis counts the new tokens."""

    caches: tuple[Cache, ...]
    tokens: str
    symbols: Mapping[str, list[str | None]]
    uses: Mapping[str, Use]

    @staticmethod
    def of(model: Model) -> "Decoder | None":
        return _decoder(model)

    @staticmethod
    def tying(model: Model, dims: Container[str | None], shapes: Shapes) -> "Decoder | None":
        """Unless the user's sizes, or the `shapes` of an ordinary feed, say that its lengths do not add up."""
        decoder = Decoder.of(model)
        return decoder if decoder and decoder.may_tie(dims) and decoder.tied(shapes) == shapes else None

    @cached_property
    def pasts(self) -> dict[str, int]:
        return {cache.past: cache.axis for cache in self.caches}

    @cached_property
    def masks(self) -> list[str]:
        """The inputs whose last axis covers the past and the new tokens, whatever the exporter called it."""
        counts = Counter(symbol for symbols in self.symbols.values() for symbol in symbols)
        lengths = self.symbols[self.tokens][1], *(self.symbols[name][axis] for name, axis in self.pasts.items())

        def covers(last: str | None, role: Role) -> bool:
            if last is None or role in (Role.INDEX, Role.POSITION):
                return False
            return counts[last] == 1 or (role == Role.MASK and last in ("", *lengths))

        others = (name for name in self.symbols if name not in (self.tokens, *self.pasts) and self.symbols[name][1:])
        return [name for name in others if covers(self.symbols[name][-1], self.uses[name].role)]

    @cached_property
    def lengths(self) -> set[str | None]:
        """The names of the dimensions that grow from step to step."""
        return {*(self.symbols[n][axis] for n, axis in self.pasts.items()), *(self.symbols[n][-1] for n in self.masks)}

    @cached_property
    def positions(self) -> list[str]:
        """The inputs that are turned into angles, or looked up in another table than the tokens are."""

        def is_position(use: Use) -> bool:
            return use.role == Role.POSITION or (
                use.role == Role.INDEX and 2 < use.limit != self.uses[self.tokens].limit
            )

        return [
            name for name, use in self.uses.items() if name != self.tokens and self.symbols[name] and is_position(use)
        ]

    @cached_property
    def widths(self) -> dict[str, tuple[str, int]]:
        """The open dimensions of the caches that the weights fix, each with an input and axis that have it."""
        places = (
            (name, axis)
            for name, length in self.pasts.items()
            for axis in range(len(self.symbols[name]))
            if axis != length
        )
        return {
            s: (name, axis)
            for name, axis in places
            if (s := self.symbols[name][axis]) and s != self.symbols[self.tokens][0] and axis
        }

    def likely_widths(self, model: Model) -> Iterator[dict[str, int]]:
        """Guesses at them: the operator's own count of heads, and each width that a projection could give a head."""
        counts = {a.name: a.i for a in self.caches[0].node.attribute if a.name.endswith("num_heads") and a.i}
        heads = counts.get("kv_num_heads", counts.get("num_heads", 1))
        sizes = {size for tensor in traverse.tensors(model.proto) for size in tensor.dims}
        widths = {
            size // n for size in sizes for n in (1, *counts.values(), sum(counts.values()) + heads) if not size % n
        }
        for width in sorted((w for w in widths if 0 < w <= WIDEST_HEAD), key=lambda w: (w % 16 > 0, abs(w - 64))):
            yield {
                s: width if axis + 1 == len(self.symbols[name]) else heads for s, (name, axis) in self.widths.items()
            }

    def may_tie(self, dims: Container[str | None]) -> bool:
        """Not if the user has fixed a dimension that only a mask has."""
        own = {self.symbols[name][-1] for name in self.masks} - {self.symbols[self.tokens][1]}
        return not any(symbol in dims for symbol in own)

    def tied(self, shapes: Shapes, tokens: int | None = None, past: int | None = None) -> Shapes:
        """The shapes with one length for all pasts, and masks to match. What is not given stays as it is."""
        old, symbol = shapes[self.tokens], self.symbols[self.tokens][1]
        tokens = old[1] if tokens is None or symbol is None else tokens
        past = shapes[self.caches[0].past][self.caches[0].axis] if past is None else past
        tied = {}
        for name, shape in shapes.items():
            follows = symbol or (symbol == "" and shape[:2] == old[:2] and name not in self.pasts)
            own = self.symbols[name] or [None] * len(shape)
            tied[name] = [
                tokens if follows and axis and own[axis] == symbol and (symbol or axis == 1) else size
                for axis, size in enumerate(shape)
            ]
        for name, axis in self.pasts.items():
            tied[name][axis] = past
        for name in self.masks:
            tied[name][-1] = past + tokens
        return tied

    def untied(self, shapes: Shapes, dims: Container[str | None]) -> Iterator[Shapes]:
        """With some pasts longer than the others, where their names allow that."""
        symbols = dict.fromkeys(self.symbols[name][axis] for name, axis in reversed(self.pasts.items()))
        for symbol in (each for each in symbols if each and each not in dims and len(symbols) > 1):
            longer = {name: axis for name, axis in self.pasts.items() if self.symbols[name][axis] == symbol}
            yield {
                name: [size + 2 * (axis == longer.get(name)) for axis, size in enumerate(shape)]
                for name, shape in shapes.items()
            }

    @property
    def can_share(self) -> bool:
        return any(cache.can_share for cache in self.caches)

    @property
    def can_step(self) -> bool:
        return bool(self.caches[0].present)

    def continues_a_batch(self, feed: Feed) -> bool:
        """Whether it adds several tokens to each of several pasts, which GroupQueryAttention's kernels refuse."""
        past: int = feed[self.caches[0].past].shape[self.caches[0].axis]
        return past > 0 and all(size > 1 for size in feed[self.tokens].shape[:2])

    def held(self, feed: Feed) -> int:
        """The tokens of the past and the new ones together."""
        past = feed[self.caches[0].past].shape[self.caches[0].axis]
        return int(feed[self.masks[0]].shape[-1] if self.masks else past + feed[self.tokens].shape[1])

    def prompt(self, shapes: Shapes, filler: Filler) -> Feed:
        """The first call, with an empty past. A flag says whether there is one.

        GroupQueryAttention leaves the results for padding open, so it gets none.
        """
        feed = filler.feed(self.tied(shapes, past=0), filler.ordinary(0), "none" if self.can_share else "right")
        flags = {
            name: np.zeros_like(x)
            for name, x in feed.items()
            if x.dtype == bool and x.size == 1 and name not in self.masks
        }
        counted = {n: np.indices(feed[n].shape, feed[n].dtype)[-1] for n in self.positions}
        return feed | flags | counted

    def advanced(self, feed: Feed, outputs: Mapping[str, Array], count: int, filler: Filler) -> Feed:
        """The call that follows `feed`, with its presents as the past, and `count` new tokens."""
        shapes = self.tied({name: list(feed[name].shape) for name in self.symbols}, count, self.held(feed))
        count = shapes[self.tokens][1]
        new = filler.feed(
            {name: shape for name, shape in shapes.items() if name not in self.pasts}, filler.ordinary(0), "none"
        )
        for name, x in new.items():
            if name in self.positions:
                new[name] = (feed[name][..., -1:] + 1 + np.arange(x.shape[-1])).astype(x.dtype)
            elif name in self.masks and self.uses[name].role == Role.MASK and x.ndim == 2:
                new[name] = np.pad(feed[name], [(0, 0), (0, count)], constant_values=1)
            elif self.uses[name].role in (Role.LAST_TOKEN, Role.ALL_TOKENS):
                new[name] = np.asarray(feed[name] + count, x.dtype)
            elif name != self.tokens and x.shape == feed[name].shape and not (x.dtype == bool and x.size == 1):
                new[name] = feed[name]  # such as an encoder's states
        return feed | new | {c.past: np.asarray(outputs[c.present], feed[c.past].dtype) for c in self.caches}

    def lengthened(self, feed: Feed, past: int, filler: Filler) -> Feed:
        """A step far along, whose past repeats that of `feed`."""
        shapes = self.tied({name: list(feed[name].shape) for name in self.symbols}, past=past)
        new = filler.feed(shapes, filler.ordinary(0), "none")
        new |= {name: (np.indices(new[name].shape)[-1] + past).astype(new[name].dtype) for name in self.positions}
        return new | {name: feed[name].take(range(past), axis, mode="wrap") for name, axis in self.pasts.items()}

    def in_buffers(self, feed: Feed, room: int) -> Feed:
        """With each past that can be shared at the start of a buffer for `room` more tokens."""
        shared = (cache for cache in self.caches if cache.can_share)
        return feed | {c.past: np.pad(feed[c.past], [(0, 0), (0, 0), (0, room), (0, 0)]) for c in shared}


def newly_grouped(before: Model, after: Model) -> Decoder | None:
    """The original's decoder, if only the result has GroupQueryAttention."""
    decoder = Decoder.of(before) if "com.microsoft::GroupQueryAttention" in after.operators else None
    return decoder if decoder and not decoder.can_share else None


@once_per_model
def _decoder(model: Model) -> Decoder | None:
    symbols = {name: dimension_names(model, name) for name in model.required}
    growing = {
        cache.past: cache for cache in caches(model) if cache.axis and symbols[cache.past][cache.axis] is not None
    }
    heads = [name for name in symbols if len(symbols[name]) == 4 and symbols[name][2] is not None]
    uses = uses_of(model) if growing or heads else {}
    rows = [
        name for name in uses if name not in growing and len(symbols[name]) in (2, 3) and uses[name].role != Role.MASK
    ]
    if not growing and any(use.role == Role.MASK for use in uses.values()):
        taken = {symbol for name in rows for symbol in symbols[name] if symbol}
        floats = (name for name in heads if is_float(np.dtype(model.input_types[name])))
        growing = {name: Cache(name, "", 2, NodeProto()) for name in floats if symbols[name][2] not in taken}
    tokens = min(rows, key=lambda name: uses[name].role != Role.INDEX, default="")
    return Decoder(tuple(growing.values()), tokens, symbols, uses) if growing and tokens else None
