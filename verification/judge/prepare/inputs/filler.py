"""Fills given shapes with values that a model takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model, Shapes
from .roles import Role, Use, uses_of

SPREADS = (1.0, 0.01, 6.0)  # the second shows a wrong ε, and the third the tails of an activation
INTEGERS = ((0, 4), (0, 2), (-50, 50))
FEW_FACTORS = 4  # so few numbers that stretch a result are kept near 1, which keeps it small
FARTHEST = 1 << 15  # position
Draw = Callable[[np.dtype[Any], list[int]], Any]  # the values of an input that may hold any


class Filler:
    """Gives each input values that its use allows. A `daring` one also gives those that the model may reject."""

    def __init__(self, model: Model, daring: bool = False) -> None:
        self.model, self.uses, self.random, self.daring = model, uses_of(model), np.random.default_rng(0), daring
        self.stretch = 1.0  # the size of those few numbers
        self.size: int | None = None  # of every input that is a size, if the model takes no ordinary ones

    def feed(self, shapes: Shapes, draw: Draw, padding: str = "right", kept: Feed | None = None) -> Feed:
        feed = {}
        for name, shape in shapes.items():
            if kept and name in kept:
                feed[name] = kept[name]
                continue
            dtype = self.model.input_types[name] or np.dtype(np.float32)
            values = np.asarray(self._values(self.uses[name], dtype, shape, shapes, draw, padding))
            values = values if list(values.shape) == shape else np.broadcast_to(values, shape)
            feed[name] = self._strings(values) if dtype.kind == "O" else values.astype(dtype)
        return feed

    def _strings(self, numbers: Array) -> Array:
        """Mostly the graph's own keys, if it has any. Numerals suit a model that casts its strings."""
        numerals = numbers.astype(str).astype(object)
        if not (keys := self.model.strings):
            return numerals
        drawn = np.array(keys, object)[self.random.integers(0, len(keys), numbers.shape)]
        return np.asarray(np.where(self.random.random(numbers.shape) < 0.75, drawn, numerals), object)

    def ordinary(self, round_: int, gentle: bool = False, small: bool = False) -> Draw:
        """`gentle` floats keep to one spread, as a quantized model expects. `small` integers fit most uses."""

        def draw(dtype: np.dtype[Any], shape: list[int]) -> Any:
            if is_float(dtype):
                return self.random.normal(0, SPREADS[0 if gentle else round_], shape)
            if dtype.kind == "b":  # a flag takes both values
                return round_ == 0 if math.prod(shape) == 1 and round_ < 2 else self.random.integers(0, 2, shape)
            low, high = INTEGERS[0 if small else round_]
            return self.random.integers(low if dtype.kind == "i" else 0, high, shape)

        return draw

    def _values(
        self, use: Use, dtype: np.dtype[Any], shape: list[int], shapes: Shapes, draw: Draw, padding: str
    ) -> Any:
        match use.role:
            case Role.MASK:
                return mask(shape, padding, self.random) ^ use.marks_padding
            case Role.INDEX:
                rows = [size for name, axis in use.tables for size in shapes.get(name, [])[axis:][:1]]
                unknown = int(self.random.choice([2, 5, 8])) if self.daring else 2
                limit = min(filter(None, [use.limit, *rows]), default=unknown)
                return self.random.integers(0, min(limit, np.iinfo(dtype).max if dtype.kind in "iu" else 256), shape)
            case Role.BOUND if self.daring:
                return np.where(
                    self.random.random(shape) < 0.5, self.random.integers(-9, 10, shape), draw(dtype, shape)
                )
            case Role.SIZE if self.daring and is_float(dtype):  # a scale need not be whole
                return self.random.integers(2, 13, shape) / 4
            case Role.SIZE if use.splits and use.splits[0] in shapes and len(shape) == 1 and shape[0]:
                name, axis = use.splits
                return self.random.multinomial(shapes[name][axis], np.full(shape, 1 / shape[0]))
            case Role.SIZE if use.inferring and len(shape) == 1 and shape[0]:
                sizes = self.random.integers(1, 4 if self.daring else 2, shape)
                return np.where(np.arange(shape[0]) == self.random.integers(shape[0]), -1, sizes)
            case Role.SIZE if self.size is not None:
                return self.size
            case Role.SIZE | Role.BOUND:
                return self.random.integers(1, (use.limit or 3) + 1, shape)
            case Role.POSITION if self.daring and padding != "none":  # sequences may be packed, or far along
                return self.random.integers(0, FARTHEST if padding == "left" else 64, shape)
            case Role.POSITION:
                return np.arange(shape[-1] if shape else 1).reshape(shape[-1:]) + self.random.integers(0, 4)
            case Role.LAST_TOKEN | Role.ALL_TOKENS:
                new = next((s[1] for s in shapes.values() if len(s) in (2, 3)), 1)
                past = next((s[2] for s in shapes.values() if len(s) == 4), 0)
                if use.role == Role.LAST_TOKEN and self.daring and new == 1 and padding != "none":  # rows may be behind
                    return np.where(np.indices(shape).sum(0) == 0, past, self.random.integers(0, past + 1, shape))
                return new + past - (use.role == Role.LAST_TOKEN)
            case Role.FREE if use.stretches and not self.daring and math.prod(shape) <= FEW_FACTORS:
                return self.random.uniform(0.7, 1.1, shape) * self.stretch
            case Role.DIVISOR:  # the lowest integer over −1 is no more defined than a division by zero
                values = np.asarray(draw(dtype, shape)).astype(dtype)
                return np.where((values == 0) | (values == -1), 3, values)
        return draw(dtype, shape)


def mask(shape: list[int], padding: str, random: np.random.Generator) -> Array:
    """Padding is none, right, left or holes. The last row is always padded, and no row wholly."""
    if shape[1:] and shape[-1] == 1 and max(shape[1:]) > 1:  # its length lies along an earlier axis
        return mask(shape[:-1], padding, random)[..., None]
    length = shape[-1] if shape else 1
    if padding == "none" or length < 2 or not math.prod(shape):
        return np.ones(shape, bool)
    kept = random.integers(1, length + 1, (*shape[:-1], 1))
    kept.flat[-1] = (length + 1) // 2
    rows = np.arange(length) < kept
    return rows if padding == "right" else rows[..., ::-1] if padding == "left" else random.permuted(rows, axis=-1)
