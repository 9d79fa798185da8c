"""Feeds that go where the user's own do not: over the whole of each range, and beyond dummy inputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ..inputs.decoder import Decoder
from ..inputs.filler import Filler
from ..inputs.roles import Role, uses_of
from .assumptions import Assumption, constrained, is_dummy, placed
from .ranges import Within

# A large size would exhaust the memory, and masks and lengths must fit the other inputs.
SPREADABLE = Role.FREE, Role.INDEX, Role.POSITION, Role.DIVISOR, Role.BOUND


def filled_in(model: Model, given: Sequence[Feed], assumptions: Sequence[Assumption], sparing: bool) -> Feed | None:
    """The first given feed with ordinary values in place of its dummies, if it has any.

    One number other than 0, such as a time step, is a real value. So are constant integers beside an input that
    varies, such as token types, and if one is to be `sparing`, constant floats too.
    """
    first, filler = given[0], Filler(model)
    constant = [name for name in model.required if is_dummy([feed[name] for feed in given])]
    has_real_data = any(first[name].size and name not in constant for name in model.required)
    names = [
        name
        for name in constant
        if filler.uses[name].role in (Role.FREE, Role.INDEX, Role.POSITION)
        and (first[name].size > 1 or (first[name].size and not first[name].any()))
        and (not has_real_data or (is_float(first[name].dtype) and not sparing))
    ]
    if not names:
        return None
    drawn = filler.feed({name: list(first[name].shape) for name in names}, filler.ordinary(0))
    return first | placed(drawn, assumptions, filler.random)


def with_padding(model: Model, feed: Feed, assumptions: Sequence[Assumption]) -> Feed | None:
    """The feed with padding in its masks, if they have none.

    Without any, a tensor equals its masked self, and a lossy rewrite that narrows the mask's fill is cut wrongly.
    A decoder gets none, since GroupQueryAttention leaves the results for padding open.
    """
    filler = Filler(model)
    masks = {name: use for name, use in filler.uses.items() if use.role == Role.MASK}
    full = [name for name, use in masks.items() if (feed[name] == (not use.marks_padding)).all()]
    if not full or Decoder.of(model):
        return None
    padded = filler.feed({name: list(feed[name].shape) for name in full}, filler.ordinary(0))
    return constrained(feed | padded, assumptions)


def over_ranges(
    model: Model, first: Feed, assumptions: Sequence[Assumption], numbers: Sequence[float] = ()
) -> Iterator[Callable[[], Feed]]:
    """Probes that cover the stated ranges. The first is uniform over them, and `numbers` are the graphs' own."""
    ranges = [each for each in assumptions if isinstance(each, Within) and each.stated and each.low < each.high]
    uses, random = uses_of(model) if ranges else {}, np.random.default_rng(0)
    ways = {
        each.name: list(each.draws(random, first[each.name].shape, first[each.name].dtype, numbers))
        for each in ranges
        if uses[each.name].role in SPREADABLE
    }

    def drawn(name: str, turn: int) -> Array:
        values = ways[name][turn % len(ways[name])]()
        is_undefined = ((values == 0) | (values == -1)) & (uses[name].role == Role.DIVISOR)
        return np.where(is_undefined, first[name], values)

    def probe(turn: int, step: int) -> Feed:
        feed = {name: drawn(name, turn + step * place) for place, name in enumerate(ways)}
        return constrained(first | feed, assumptions)

    # Several inputs first move together, and then each in another way.
    for step in range(min(len(ways), 2)):
        yield from (partial(probe, turn, step) for turn in range(max(map(len, ways.values()))))
