"""Steps, such as a comparison or a rounding, hide a small change in front of them everywhere but at their edge.

So the search goes there: it halves the line between two feeds on which a step of the original comes out differently.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed
from ...plan.free.domain import Domain
from ...prepare.narrowing.ranges import between
from .branches import NO_THRESHOLD

NEAREST = 1e-5  # of the inputs' size. Nearer to an edge, a constant's rounding decides
USUAL = 4  # times the median, which is about the largest of ordinary margins
MOST_MARGINS = 1 << 22  # that are kept
MOST_HALVINGS, SECANTS = 64, 3
SOME_EDGES = (
    1 / 4
)  # of the margins. If more differ, the rewrite has restated the step, and if fewer, it has moved some edges


class Sample(NamedTuple):
    """The margins of all steps on one feed, in the original and in the result. Each changes its sign at an edge."""

    feed: Feed
    old: Array
    new: Array

    @property
    def gap(self) -> float:
        if self.old.shape != self.new.shape:
            return 0
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(np.abs(self.old - self.new)).max(initial=0))

    @property
    def is_changed(self) -> bool:
        """Whether the two sides have other steps, or margins that lie further apart than halving can tell."""
        return self.old.shape != self.new.shape or bool(_have_moved(self.old, self.new).any())


def _have_moved(old: Array, new: Array) -> Array:
    """For each margin, by more than a share of its own size or of the usual one. One vast margin excuses no other."""
    old, new = np.nan_to_num(old), np.nan_to_num(new)
    sizes = np.where(np.abs(old) < NO_THRESHOLD, np.abs(old), 0)
    usual = np.median(sizes, -1, keepdims=True) if sizes.size else 0
    with np.errstate(over="ignore"):
        return np.asarray(np.abs(old - new) > NEAREST * np.maximum(sizes, USUAL * usual))


class Samples:
    """It keeps the `first` few, and those on which some margin has a sign for the first time."""

    def __init__(self, first: int) -> None:
        self.first, self.kept, self._signs = first, list[Sample](), np.zeros((2, 0), bool)
        self.latest: Sample | None = None

    def add(self, sample: Sample) -> None:
        self.latest, margins = sample, np.concatenate(sample[1:])
        signs = np.array([margins > 0, margins < 0])
        known = self._signs if self._signs.shape == signs.shape else np.zeros_like(signs)
        if len(self.kept) < self.first or (len(self.kept) * margins.size < MOST_MARGINS and (signs & ~known).any()):
            self.kept.append(sample)
            self._signs = known | signs


def has_unreached_edges(samples: Sequence[Sample]) -> bool:
    """Whether a few margins keep differing between the two sides, of which some never changed their sign."""
    alike = [each for each in samples if each.old.shape == each.new.shape == samples[0].old.shape]
    if not alike or not alike[0].old.size:
        return False
    old, new = (np.nan_to_num(np.array(margins)) for margins in zip(*(each[1:] for each in alike), strict=True))
    moved = _have_moved(old, new).mean(0) > 1 / 2
    stayed = np.logical_and(*(((margins > 0) == (margins[0] > 0)).all(0) for margins in (old, new)))
    return bool(moved.mean() < SOME_EDGES and (moved & stayed).any())


def spikes(domain: Domain, gap: Callable[[Feed], float]) -> Iterator[Feed]:
    """Feeds in which ever fewer elements of one input stand out: the quarter with the widest gap.

    That ends at an element which only one side reads, and leaves it alone to decide a maximum or a sum.
    """

    def spiked(name: str, sign: int, places: Array) -> Feed:
        values = np.asarray(-sign * np.abs(domain.base[name], dtype=np.float64))
        values.flat[places] += 4 * sign * domain.peaks[name]
        return domain.base | {name: values}

    for name, sign in product(domain.peaks, (1, -1)):
        places = np.arange(domain.base[name].size)
        while len(places) > 1:
            parts = np.array_split(places, min(4, len(places)))
            places = parts[np.argmax([gap(spiked(name, sign, part)) for part in parts])]
            yield spiked(name, sign, places)


def visit_lone_kinks(samples: Sequence[Sample], run: Callable[[Feed], Sample | None], most: int) -> None:
    """Go to the kinks that only one side has. Several may cancel everywhere but between them, as in a narrow hat."""
    first, random = samples[0], np.random.default_rng(0)
    alike = [each for each in samples if (each.old.shape, each.new.shape) == (first.old.shape, first.new.shape)]
    margins = np.array([np.concatenate(each[1:]) for each in alike])
    is_lone = np.concatenate([_is_missing(first.old, first.new), _is_missing(first.new, first.old)])
    turning = np.flatnonzero(is_lone & (margins > 0).any(0) & (margins < 0).any(0) & np.isfinite(margins).all(0))
    visited = list[Feed]()
    for target in random.permutation(turning)[:most]:
        column = margins[:, target]
        ends = [
            (alike[n].feed, column[n])
            for n in (np.argmin(np.where(s * column > 0, s * column, np.inf)) for s in (1, -1))
        ]
        for _ in range(SECANTS):
            (a, at_a), (b, at_b) = ends
            feed = _between(a, b, at_a / (at_a - at_b))
            if not (found := run(feed)) or len(margin := np.concatenate(found[1:])) != len(is_lone):
                break
            if not abs(margin[target]) > NEAREST * min(at_a, -at_b):
                break
            ends[int(margin[target] < 0)] = feed, margin[target]
        visited.append(feed)
    for a, b in pairwise(visited):
        run(_between(a, b, 1 / 2))


def _between(a: Feed, b: Feed, share: float) -> Feed:
    names = (name for name, x in a.items() if is_float(x.dtype) and x.shape == b[name].shape)
    return a | {name: between(a[name], b[name], np.array(share)) for name in names}


def _is_missing(own: Array, others: Array) -> Array:
    """For each margin, whether none of the others is as large."""
    sizes, known = np.abs(own), np.sort(np.append(np.abs(others), np.inf))
    nearest = known[np.searchsorted(known, sizes * (1 - NEAREST)).clip(0, len(known) - 1)]
    return np.asarray(nearest > sizes * (1 + NEAREST))


def approach_an_edge(
    samples: Sequence[Sample],
    integers: Sequence[str],
    run: Callable[[Feed], Sample | None],
    random: np.random.Generator,
) -> None:
    """Between two of the samples. Where the two sides have margins that correspond, those that differ are preferred."""
    a, b = (samples[n] for n in random.choice(len(samples), 2, replace=False))
    if a.old.shape != b.old.shape or not (flips := np.flatnonzero((a.old > 0) != (b.old > 0))).size:
        return
    apart = np.nan_to_num(np.abs(a.old - a.new)[flips]) if a.old.shape == a.new.shape else 0
    target = flips[np.argmax((apart + 1e-300) * random.random(len(flips)))]
    near, far = a.feed, b.feed
    alike = (name for name, x in near.items() if x.size and x.shape == far[name].shape)
    names = [name for name in alike if name in integers or is_float(near[name].dtype)]
    for _ in range(MOST_HALVINGS):
        if not (middle := {name: x for name in names if (x := _middle(near[name], far[name])) is not None}):
            return
        if not (found := run(near | middle)) or found.old.shape != a.old.shape:
            return
        near, far = (near | middle, far) if (found.old[target] > 0) == (a.old[target] > 0) else (near, far | middle)


def _middle(a: Array, b: Array) -> Array | None:
    """None if they are as near as they need to be."""
    if not is_float(a.dtype):
        middle = np.asarray((a >> 1) + (b >> 1) + (a & b & 1))
        return middle if ((middle != a) & (middle != b)).any() else None
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.asarray((a + b) / 2) if np.abs(a - b).max() > NEAREST * np.abs(a).max() else None
