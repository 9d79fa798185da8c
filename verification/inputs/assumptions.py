"""What the user's own inputs, and `--range`, say of all inputs. The search keeps to it, and a pass states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..base.dtypes import is_float
from ..base.errors import BadInput
from ..model.model import Array, Feed, Model
from .roles import Role, Uses

Ranges = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Within:
    name: str
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.name} lies between {self.low:.6g} and {self.high:.6g}"

    def imposed(self, x: Array) -> Array:
        return np.asarray(np.clip(np.nan_to_num(x.astype(np.float64)), self.low, self.high), x.dtype)


@dataclass(frozen=True)
class Padded:
    name: str
    side: str  # right or left

    def __str__(self) -> str:
        return f"{self.name} is padded on the {self.side}"

    def imposed(self, x: Array) -> Array:
        rows = np.sort(x, -1)
        return rows[..., ::-1] if self.side == "right" else rows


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
        return f"{self.name} holds only {' and '.join(f'{number:.6g}' for number in self.numbers)}"

    def imposed(self, x: Array) -> Array:
        return np.where(np.isin(x, self.numbers), x, max(self.numbers)).astype(x.dtype)


Assumption = Within | Padded | Consecutive | AsGiven


def assumed(model: Model, feeds: Sequence[Feed], ranges: Ranges, lossy: bool = False) -> list[Assumption]:
    """Floats keep to the range that the feeds show, and masks and positions to their form. Tokens stay free.

    What a `lossy` rewrite makes of an angle depends on its size, so positions then keep to their range too.
    """
    if unknown := [name for name in ranges if name not in model.required]:
        raise BadInput(f"{model.name} has no input {unknown[0]!r}; it has {', '.join(map(repr, model.required))}")
    found: list[Assumption] = [Within(name, *range_) for name, range_ in ranges.items()]
    uses = Uses(model).of if feeds else {}
    # Tokens come first, and are no positions even if someone has counted them up.
    tokens = next((name for name, use in uses.items() if use.role == Role.INDEX), None)
    for name in (name for name in uses if name not in ranges and name != tokens):
        arrays = [feed[name] for feed in feeds if feed[name].size]
        if arrays and lossy and uses[name].role == Role.POSITION:
            found.append(Within(name, 0, max(float(array.max()) for array in arrays)))
        elif arrays and (form := _form(name, arrays, uses[name].role)):
            found.append(form)
    return found


def _form(name: str, arrays: list[Array], role: Role) -> Assumption | None:
    if arrays[0].dtype.kind == "O":
        return None
    values = [array.astype(np.float64) for array in arrays]
    steps = [np.diff(array) for array in values if array.ndim]
    if role == Role.MASK:
        sides = (side for side, sign in (("right", -1), ("left", 1)) if all((sign * each >= 0).all() for each in steps))
        return next((Padded(name, side) for side in sides if steps), None)
    if not is_float(arrays[0].dtype):
        counts_up = any(each.size for each in steps) and all((each == 1).all() for each in steps)
        return Consecutive(name) if counts_up and role in (Role.POSITION, Role.INDEX) else None
    low, high = min(np.nanmin(x) for x in values), max(np.nanmax(x) for x in values)
    if low < -9e3 and all(((x == low) | (x == high)).all() for x in values):
        return AsGiven(name, (float(high), float(low)))
    return Within(name, float(low), float(high))


def constrained(feed: Feed, assumptions: Sequence[Assumption]) -> Feed:
    return feed | {each.name: each.imposed(feed[each.name]) for each in assumptions if each.name in feed}
