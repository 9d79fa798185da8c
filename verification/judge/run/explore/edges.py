"""Steps, such as a comparison or a rounding, hide a small change in front of them everywhere but at their edge.

So the search goes there: it halves the line between two feeds on which a step of the original comes out differently.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed

CLOSE = 1e-5  # of the inputs' size. Nearer to an edge, a constant's rounding decides
MOST_HALVINGS = 48
FEW = 1 / 4  # of the margins. If more differ, the rewrite has restated the step, and if fewer, it has moved some edges


class Sample(NamedTuple):
    """The margins of all steps on one feed, in the original and in the result. Each changes its sign at an edge."""

    feed: Feed
    old: Array
    new: Array

    @property
    def gap(self) -> float:
        return (
            float(np.nan_to_num(np.abs(self.old - self.new)).max(initial=0)) if self.old.shape == self.new.shape else 0
        )

    @property
    def is_changed(self) -> bool:
        """Whether the two sides have other steps, or margins that lie further apart than halving can tell."""
        size = np.abs(np.nan_to_num(self.old, posinf=0, neginf=0)).max(initial=0)
        return self.old.shape != self.new.shape or bool(self.gap > CLOSE * size)


def has_unreached_edges(samples: Sequence[Sample]) -> bool:
    """Whether a few margins keep differing between the two sides, of which some never changed their sign."""
    alike = [each for each in samples if each.old.shape == each.new.shape == samples[0].old.shape]
    if not alike or not alike[0].old.size:
        return False
    old, new = (np.nan_to_num(np.array(margins)) for margins in zip(*(each[1:] for each in alike), strict=True))
    moved = (np.abs(old - new) > CLOSE * np.abs(old).max(1, keepdims=True)).mean(0) > 1 / 2
    return bool(moved.mean() < FEW and (moved & ((old > 0) == (old[0] > 0)).all(0)).any())


def approach_an_edge(
    samples: Sequence[Sample], run: Callable[[Feed], Sample | None], random: np.random.Generator
) -> None:
    """Between two of the samples. Where the two sides have margins that correspond, those that differ are preferred."""
    a, b = (samples[n] for n in random.choice(len(samples), 2, replace=False))
    if a.old.shape != b.old.shape or not (flips := np.flatnonzero((a.old > 0) != (b.old > 0))).size:
        return
    apart = np.nan_to_num(np.abs(a.old - a.new)[flips]) if a.old.shape == a.new.shape else 0
    target = flips[np.argmax((apart + 1e-300) * random.random(len(flips)))]
    names = [name for name, x in a.feed.items() if is_float(x.dtype) and x.size and x.shape == b.feed[name].shape]
    near, far = ({name: each.feed[name].astype(np.float64) for name in names} for each in (a, b))
    for _ in range(MOST_HALVINGS):
        if all(np.abs(near[name] - far[name]).max() <= CLOSE * np.abs(near[name]).max() for name in names):
            return
        middle = {name: (near[name] + far[name]) / 2 for name in names}
        if not (found := run(a.feed | middle)) or found.old.shape != a.old.shape:
            return
        near, far = (middle, far) if (found.old[target] > 0) == (a.old[target] > 0) else (near, middle)
