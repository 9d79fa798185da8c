"""Tells a difference at a tie between equal inputs from one that rounding has caused.

Equal inputs stay equal behind any function, however it rounds. So the difference outlasts scaling all floats alike, and
vanishes once each has a factor of its own. One of rounding comes and goes, and one of saturation outlasts both.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import Evaluation, EvaluationError
from ....reference.modes import Mode, RoundedPerNode, ValuesOnly
from ...pair import Pair
from .gaps import FAR_SHARE, relative_gap

SCALINGS = 24  # no accident of rounding outlasts so many


def differ_at_a_tie(pair: Pair, feed: Feed, expected: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> bool:
    """They must do so in their own types too."""
    floats, random = {name: x for name, x in feed.items() if is_float(x.dtype)}, np.random.default_rng(0)

    def stay_apart(factor: Callable[[Array], Array | float], mode: type[Mode] = ValuesOnly) -> bool:
        scaled = feed | {name: np.asarray(x.astype(np.float64) * factor(x)) for name, x in floats.items()}
        old, new = (Evaluation(each, scaled, mode(), pair.terms.definitions) for each in (pair.before, pair.after))
        return _are_apart(old.outputs, new.outputs)

    def times(factor: float) -> Callable[[Array], float]:
        return lambda _: factor

    try:
        if not (floats and _are_apart(expected, found)) or stay_apart(lambda x: random.uniform(1, 1.001, x.shape)):
            return False
        factors = map(times, random.uniform(0.5, 1, SCALINGS))
        return stay_apart(times(1), RoundedPerNode) and all(map(stay_apart, factors))
    except EvaluationError:
        return False


def _are_apart(old: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> bool:
    return any(relative_gap(y.value, new[name].value) > FAR_SHARE for name, y in old.items() if name in new)
