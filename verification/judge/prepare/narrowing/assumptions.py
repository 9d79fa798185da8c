"""What the user's own inputs, and `--range`, say of all inputs. The search keeps to it, and the verdict states it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import Any

import ml_dtypes
import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ....privacy.quotes import coarse
from ..inputs.roles import Role, Use, uses_of
from .ranges import Ranges, Within, stated_ranges

NEARLY_CONSTANT = 1e-4  # of the values' size, or of 1. A smaller spread is noise on a dummy, and shows no range


@dataclass(frozen=True)
class Padded:
    name: str
    side: str  # right or left
    marks_padding: bool = False  # with its ones

    def __str__(self) -> str:
        return f"{self.name} is padded on the {self.side}"

    def imposed(self, x: Array) -> Array:
        rows = np.sort(x, -1)
        return rows[..., ::-1] if (self.side == "right") != self.marks_padding else rows


@dataclass(frozen=True)
class Consecutive:
    name: str

    def __str__(self) -> str:
        return f"{self.name} holds consecutive numbers"

    def imposed(self, x: Array) -> Array:
        return np.asarray(np.maximum(x[..., :1] - x.shape[-1], 0) + np.arange(x.shape[-1]), x.dtype)


@dataclass(frozen=True)
class AsGiven:
    """A float mask, whose few numbers are all that it may hold."""

    name: str
    numbers: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.name} holds only {' and '.join(f'{coarse(number):g}' for number in self.numbers)}"

    def imposed(self, x: Array) -> Array:
        """Negative values mask, but never a whole row."""
        masks = x < 0
        if x.ndim:
            masks &= ~masks.all(-1, keepdims=True)
        others = np.where(masks, min(self.numbers), max(self.numbers))
        return np.where(np.isin(x, self.numbers), x, others).astype(x.dtype)


Assumption = Within | Padded | Consecutive | AsGiven


def assumed(model: Model, feeds: Sequence[Feed], ranges: Ranges, lossy: bool = False) -> list[Assumption]:
    """Floats keep to the range that the feeds show, and masks and positions to their form. Tokens stay free.

    What a `lossy` rewrite makes of an angle depends on its size, so positions then keep to their range too.
    """
    uses = uses_of(model) if feeds or ranges else {}
    found: list[Assumption] = [_in_table(each, uses[each.name]) for each in stated_ranges(model, ranges)]
    # Tokens come first, and are no positions even if someone has counted them up.
    tokens = next((name for name, use in uses.items() if use.role == Role.INDEX), None)
    for name in (name for name in uses if name not in ranges and name != tokens):
        arrays = [feed[name] for feed in feeds if name in feed and feed[name].size]
        if arrays and lossy and uses[name].role == Role.POSITION:
            if (last := max(int(array.max()) for array in arrays)) > 0:
                found.append(Within(name, 0, last))
        elif arrays and (form := _form(name, arrays, uses[name])):
            found.append(form)
    return found


def _in_table(range_: Within, use: Use) -> Within:
    """Indices beyond the table are rejected, and drawing them would test nothing."""
    low, high = max(range_.low, -use.limit), min(range_.high, use.limit - 1)
    return replace(range_, low=low, high=high) if use.role == Role.INDEX and use.is_direct and low <= high else range_


def is_dummy(arrays: Sequence[Array]) -> bool:
    """Whether each is constant, or nearly so. That says nothing of the values that an input takes in use."""

    def is_constant(array: Array) -> bool:
        if not is_float(array.dtype):
            return bool((array.ravel() == array.ravel()[:1]).all())
        low, high = _ends(array[np.isfinite(array)])
        share = max(NEARLY_CONSTANT, 2 * float(ml_dtypes.finfo(array.dtype).eps))  # type: ignore[no-untyped-call]
        return low > high or high / (size := max(1, -low, high)) - low / size <= share

    return all(map(is_constant, arrays))


def _ends(values: Array) -> tuple[float, float]:
    return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)


def _form(name: str, arrays: list[Array], use: Use) -> Assumption | None:
    role = use.role
    if arrays[0].dtype.kind == "O":
        return None
    is_stepped = role == Role.MASK or not is_float(arrays[0].dtype)
    steps = [np.diff(array.astype(np.float64)) for array in arrays if array.ndim and is_stepped]
    if role == Role.MASK:
        if not any((array != use.marks_padding).any() for array in arrays):
            return None
        signs = zip(("right", "left"), (1, -1) if use.marks_padding else (-1, 1), strict=True)
        sides = (side for side, sign in signs if all((sign * each >= 0).all() for each in steps))
        return next((Padded(name, side, use.marks_padding) for side in sides if steps), None)
    if not is_float(arrays[0].dtype):
        counts_up = any(each.size for each in steps) and all((each == 1).all() for each in steps)
        return Consecutive(name) if counts_up and role in (Role.POSITION, Role.INDEX) else None
    every = np.concatenate([x[~np.isnan(x)] for x in arrays])
    low, high = _ends(every)
    is_two_valued = ((every == low) | (every == high)).all() and any((x != x.flat[0]).any() for x in arrays)
    if low < min(-9e3, 2 * high) and is_two_valued:
        return AsGiven(name, (high, low))
    # An infinity bounds nothing.
    return None if is_dummy(arrays) or not np.isfinite([low, high]).all() else _around(name, low, high, arrays[0].dtype)


def _around(name: str, low: float, high: float, dtype: np.dtype[Any]) -> Within:
    """A range with round ends that holds these elements. It is stated in reports, which give no user's input."""

    def held(number: float) -> float:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        return float(np.array(min(max(number, -largest), largest), dtype))

    below = coarse(low) if held(coarse(low)) <= low else coarse(low, ROUND_FLOOR)
    above = coarse(high) if held(coarse(high)) >= high else coarse(high, ROUND_CEILING)
    return Within(name, held(below), held(above))


def constrained(feed: Feed, assumptions: Sequence[Assumption]) -> Feed:
    """The nearest feed that keeps to them."""
    return feed | {each.name: each.imposed(feed[each.name]) for each in assumptions if each.name in feed}


def placed(feed: Feed, assumptions: Sequence[Assumption], random: np.random.Generator) -> Feed:
    """A feed that keeps to them, and is as varied as this one."""
    ranges = (each for each in assumptions if isinstance(each, Within) and each.name in feed)
    return constrained(feed | {each.name: each.placed(feed[each.name], random) for each in ranges}, assumptions)
