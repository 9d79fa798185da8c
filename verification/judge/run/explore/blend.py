"""A maximum hides every operand but the largest, so each candidate must win once.

Where they are too many for that, both sides are *blended*: a maximum becomes a mean, and a ranking is turned by a hash
of its whole order. Every candidate then counts in every run.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ....model.model import Array, Feed, Model
from ....reference.evaluator import TRIAGE, EvaluationError
from ....reference.kinds import Decision, Ranking
from ....reference.operation import CannotJudge, Definitions
from ....reference.ops.control import TooLong
from ...cut.watching import Place, Watched
from ...cut.work import Meter
from ..compare.gaps import relative_gap
from .branches import FEW_CHOICES

Blend = Callable[[Array, int], Array]  # from rows of candidates and the sign of the ranking, to a number for each
ONE_CANDIDATE = 1e-3  # of its share in a mean. A smaller gap between two blends cannot be a candidate that one lacks


def blends_agree(models: Sequence[Model], definitions: Definitions, feeds: Sequence[Feed], candidates: int) -> bool:
    """A mean cannot tell which terms make up which candidate, so one of the curved blends must agree too."""

    def agree(blend: Blend) -> bool:
        return all(blended_gap(models, definitions, feed, blend) < ONE_CANDIDATE / candidates for feed in feeds)

    return agree(_plain) and (agree(_spread) or agree(_soft))


def _plain(rows: Array, _: int) -> Array:
    return np.asarray(rows.mean(1))


def _spread(rows: Array, sign: int) -> Array:
    """Like a maximum, it lets a scale and a shift pass."""
    return np.asarray(rows.mean(1) + sign * rows.std(1))


def _soft(rows: Array, sign: int) -> Array:
    """Like a maximum, it can be taken in stages."""
    return np.asarray(sign * (np.logaddexp.reduce(sign * rows, 1) - np.log(rows.shape[1])))


def blended_gap(models: Sequence[Model], definitions: Definitions, feed: Feed, blend: Blend = _plain) -> float:
    """No kernel is asked about a blend that fails, since that waives nothing."""
    plain = {name: definition for name, definition in definitions.items() if name != TRIAGE}
    try:
        old, new = (_Blended(model, feed, plain, blend).outputs for model in models)
    except (EvaluationError, CannotJudge, TooLong):
        return np.inf
    if any(y.unit and np.isnan(y.value).all() for y in old.values()):
        return np.inf
    return max(relative_gap(y.value, new[name].value) for name, y in old.items())


class _Blended(Watched):
    def __init__(self, model: Model, feed: Feed, definitions: Definitions, blend: Blend) -> None:
        self.blend = blend
        super().__init__(model, feed, definitions, Meter())

    def note(self, place: Place, decision: Decision) -> Array | None:
        if not isinstance(decision, Ranking):
            return None
        return _mean(decision, self.blend) if decision.axis is None else _turned(decision, decision.axis)


def _mean(ranking: Ranking, blend: Blend) -> Array | None:
    """A mask's huge numbers are left out. Many integers are summed, and few are sizes, which stay as they are."""
    x, rows = ranking.x, ranking.rows(ranking.x.value)
    if x.unit:
        return blend(np.where(np.abs(rows) <= x.peak, rows, 0), ranking.sign)
    return np.asarray(rows.sum(1, where=np.isfinite(rows))) if x.value.size > FEW_CHOICES else None


def _turned(ranking: Ranking, axis: int) -> Array:
    """The order decides how far, so it is the same behind any rising function. The values also get their mean."""
    x, rows = ranking.x, np.moveaxis(ranking.x.value, axis, -1)
    places = np.arange(rows.shape[-1])
    weights = np.random.default_rng(0).integers(1 << 20, size=len(places))
    turn = (np.argsort(rows, kind="stable") @ weights)[..., None]
    rows = np.take_along_axis(rows, (places + turn) % len(places), -1)
    if x.unit:
        rows = rows + np.mean(rows, -1, keepdims=True, where=np.abs(rows) <= x.peak)
    return np.moveaxis(rows, -1, axis)
