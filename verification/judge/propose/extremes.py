"""Proposes inputs that are long and lean one way, since a sum or a count may need both to reach a limit."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ...model.model import Array, Feed
from ..plan.dimensions import FEW_COUNTS, LARGE, Sweep
from ..prepare.inputs.roles import Role

ELEMENTS = 1 << 12, 1 << 17  # that the open dimensions span together


def far_out(inputs: Sweep) -> Iterator[Feed]:
    """Each count is then also as large as the longest axis."""
    uses, dimensions = inputs.filler.uses, inputs.dimensions
    lengths = [each for each in dimensions if each.is_length and not each.is_apart] or dimensions
    sized = (inputs.at(dict.fromkeys(lengths, round(n ** (1 / len(lengths)))), 1) for n in ELEMENTS if lengths)
    counts = [name for name in inputs.counting if uses[name].role == Role.SIZE and inputs.first[name].size == 1]
    for feed, sign in product(filter(None, [inputs.first, *sized]), (1, -1)):
        free = (name for name in uses if uses[name].role == Role.FREE and feed[name].size > FEW_COUNTS)
        leaning = feed | {name: _leaning(feed[name], sign) for name in free}
        yield leaning
        longest = max((size for x in feed.values() for size in x.shape), default=1)
        if counts and feed is inputs.first:
            yield leaning | {name: np.full_like(feed[name], longest) for name in counts}


def _leaning(x: Array, sign: int) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(sign * LARGE * (1 + np.abs(x)))
    if x.dtype.kind in "iu" and x.itemsize <= 2:
        return np.full_like(x, np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min)
    return np.full_like(x, sign > 0) if x.dtype.kind == "b" else x
