"""Runs both sides of a region on whatever feed it is given, and keeps the evidence. Only such a run takes a branch."""

import numpy as np

from ....model.index import Index
from ....model.model import Array, Feed
from ....model.traverse import label
from ....reference.evaluator import EvaluationError, Scope
from ....reference.kinds import Lookup
from ....reference.nn.products import sharing_products
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...cut.regions import Region
from ...cut.twins import changes_weights
from ...cut.work import EXACT_COMPARISON, Meter
from ...pair import Pair
from ...plan.free.domain import Domain
from ...plan.free.integers import FIRST_ROWS, wide_integers
from ...prepare.inputs.roles import Role
from ..argue.sameness import without_twin
from ..compare.equivalence import compare
from ..compare.gaps import FAR_SHARE, relative_gap
from .branches import Branch, Scorer, Scores, Way, as_they_are, nearness
from .coverage import Coverage
from .edges import Sample, Samples
from .recording import Recording
from .trips import Trips

VISIBLE = 1e-10  # of a result's size. Float64's own rounding stays below, and needs no exact comparison
FEW_READINGS = 16
LEAP = 1024  # times the gaps that rounding has explained. A step that tipped says nothing of other feeds


class Observer:
    """It evaluates by value, which is quick, and compares exactly where the two look apart."""

    def __init__(self, domain: Domain, meter: Meter | None = None) -> None:
        self.region: Region = domain.region
        looks_for_nan = any("IsNaN" in model.operators for model in self.region.models)
        idle = [Way.UNDEFINED] * (not looks_for_nan) + [Way.SATURATES] * self.region.regions.terms.lossy
        self.coverage = Coverage(changes_weights(self.region), self.region.has_weights, idle)
        self.meter = meter or Meter()
        self.indexes = [Index(model) for model in self.region.models]
        uses = domain.filler.uses
        read = uses.keys() - self.region.measured
        has_masks = any(name not in domain.free or uses[name].role == Role.MASK for name in read)
        self.scorers = [
            Scorer(n, each.model, domain.open_sizes, has_masks, bool(wide_integers(domain)))
            for n, each in enumerate(self.indexes)
        ]
        self.rows: dict[Branch, Array] = {}  # those that each lookup owes
        self.keys = list[Array]()  # the same, as an index gives them
        self.reading = list[Feed]()  # the first few feeds that read any of those
        self.tables = set[int]()  # the rows of each stored one
        self.differing: Feed | None = None
        self.obstacle = ""  # the first opaque node that lacked a twin, or why some feed has no result
        self.through_opaque: dict[str, Feed] = {}  # for each opaque node, the first feed on which it ran
        self.steps, self.kinks = Samples(32), Samples(2)
        self.has_steps = self.has_strides = False
        self.compared = 0  # feeds that counted
        self.gap, self._acquitted = 0.0, np.inf
        types = self.region.regions.cut_points.traces.dtypes
        made = (types[name] for node in self.region.before.own for name in node.output if name in types)
        self._widest = max((dtype.itemsize for dtype in made if dtype.kind in "iu"), default=0)
        self.trips, self._base = Trips(), domain.base
        self._kept: tuple[Scope, Scope] = {}, {}

    def start(self, ordinary: Feed) -> None:
        """The region has been judged on this feed, so its gap there is one of rounding."""
        self(ordinary)
        self._acquitted = max(self.gap, VISIBLE) if np.isfinite(self.gap) else VISIBLE

    @sharing_products()
    def runs(self, feed: Feed) -> list[Recording]:
        """Of the original and the result, as far as they take the feed."""
        runs = list[Recording]()
        for scorer, index, kept in zip(self.scorers, self.indexes, self._kept, strict=True):
            width = max(runs[0].narrowest, self._widest) if runs else 0
            try:
                runs.append(Recording(scorer, index, feed, self.region.regions.terms, self.meter, kept, width))
            except (EvaluationError, TooLong):
                break
            except CannotJudge as error:
                self.obstacle = self.obstacle or f"it cannot be evaluated on some values: {error}"
                break
        return runs

    def __call__(self, feed: Feed) -> Scores:
        self.gap, start = 0.0, self.meter.work
        if not (runs := self.runs(feed)):
            return {}
        old, new = runs[0], runs[-1]
        scores = old.scores | new.scores | self._lookups(old, new)
        if len(self.reading) < FEW_READINGS and any(b.way == Way.READS and x.max() >= 0 for b, x in scores.items()):
            self.reading.append(feed)
        self.obstacle = self.obstacle or without_twin(old.opaque, new.opaque)
        if old.caps or new.caps:
            is_usual = all(feed[name].shape == x.shape for name, x in self._base.items() if name in feed)
            self.trips.add(old.caps, new.caps, is_usual)
            self.coverage.may_go_on = self.trips.may_go_on
        self.has_steps |= old.has_steps or new.has_steps
        self.has_strides |= old.has_strides or new.has_strides
        for call in old.opaque:
            self.through_opaque.setdefault(label(call.node), feed)
        if old.steps[1:]:
            self.steps.add(Sample(feed, np.concatenate(old.steps), np.concatenate(new.steps)))
        if old.kinks[1:] or new.kinks[1:]:
            self.kinks.add(Sample(feed, np.concatenate(old.kinks), np.concatenate(new.kinks)))
        gaps = (relative_gap(y.value, new.outputs[name].value) for name, y in old.outputs.items())
        self.gap = max(gaps) if runs[1:] else np.inf
        overflows = _overflows(new) and not _overflows(old) and not self.region.regions.terms.lossy
        if self.differing is None and (self.gap > 2 * self._acquitted or (overflows and self._acquitted < np.inf)):
            self.meter.work += EXACT_COMPARISON * (self.meter.work - start)
            self._compare(feed, overflows)
        if self._shows_something(old):
            self.coverage.add(scores, feed)
            self.compared += 1
        else:
            self.coverage.stir(scores)
        return scores

    def _compare(self, feed: Feed, overflows: bool) -> None:
        """Where the result leaves its types, other than by an exponential, only real activations can tell."""
        finding = compare(Pair(*self.region.models, [], self.region.regions.terms, [feed])).finding
        if finding and (overflows or not (finding.difference and finding.difference.in_own_types)):
            self.differing = feed
        elif self.gap < LEAP * max(self._acquitted, 1e-7):
            self._acquitted = max(self._acquitted, min(self.gap, 8 * max(self._acquitted, 1e-7), FAR_SHARE / 2))

    def _shows_something(self, original: Recording) -> bool:
        """Not if the original gives only NaN, or if the two lie far apart and the tolerance excuses that."""
        values = [y.value for y in original.outputs.values()]
        if all(x.size and (x != x).all() for x in values):
            return False
        return self.gap <= FAR_SHARE or self.region.regions.terms.lossy or self._acquitted == np.inf

    def _lookups(self, old: Recording, new: Recording) -> Scores:
        """The original's rows are owed unless the result owes some of its own, in as many lookups and rows."""
        scores, nodes = Scores(), [len({branch.node for branch, _ in run.lookups}) for run in (old, new)]
        for own, other in (new, old), (old, new):
            for branch, lookup in own.lookups:
                if branch not in self.rows:
                    is_covered = own is old and lookup.table is not None and nodes[0] <= nodes[1]
                    is_covered &= any(each.model for each in scores)
                    is_covered &= any(len(each.keys) >= len(lookup.keys) for _, each in new.lookups)
                    self.rows[branch] = rows = np.arange(0) if is_covered else self._owed_rows(lookup, own, other)
                    self.keys.append(np.transpose(np.unravel_index(rows, lookup.grid)) if lookup.grid else rows)
                    self.tables.update([len(lookup.keys)] if lookup.table is not None else [])
                # Cells are only proposed, since an index may be computed. Their rows and columns are owed.
                if self.rows[branch].size and not lookup.grid:
                    found = nearness(lookup, self.rows[branch], as_they_are)
                    scores[branch] = np.maximum(scores.get(branch, found), found)
        return scores

    def _owed_rows(self, lookup: Lookup, own: Recording, other: Recording) -> Array:
        """A table that is computed from the inputs owes every row, if it may hold those of weights that changed."""
        size, is_computed = len(lookup.keys), lookup.table is None and not lookup.index.fixed
        if is_computed and self.coverage.by_channel and size > FIRST_ROWS and size in own.scorer.widths:
            return np.asarray(lookup.keys)
        return _changed_rows(lookup, own, other)


def _overflows(run: Recording) -> bool:
    return any(branch.way == Way.OVERFLOWS and score[0] >= 0 for branch, score in run.scores.items())


def _changed_rows(lookup: Lookup, own: Recording, other: Recording) -> Array:
    """All, unless the other side has the table too. Of several alike, that is the one with the same indices."""
    if not isinstance(lookup.keys, range):
        return lookup.keys
    if (table := lookup.table) is None:
        return np.arange(0)
    mine, theirs = (
        {branch: each.table for branch, each in run.lookups if each.table is not None} for run in (own, other)
    )
    old, new = (
        [x for x in side.values() if (x.shape, x.dtype) == (table.shape, table.dtype)] for side in (mine, theirs)
    )
    if len(old) == len(new):
        twin = next((twin for each, twin in zip(old, new, strict=True) if np.array_equal(each, table)), new[0])
        fellows = [x.table for _, x in other.lookups if x.table is not None and _reads_alike(x, lookup)]
        twin = twin if not fellows or any(np.array_equal(each, twin) for each in fellows) else fellows[0]
        return np.flatnonzero((table != twin).any(tuple(range(1, table.ndim))))
    is_piece = any(_starts(table, whole) for whole in theirs.values())
    is_new = np.full(len(table), not is_piece)
    for piece in theirs.values():
        for start in _starts(piece, table)[:1]:
            is_new[start : start + len(piece)] = False
    return np.flatnonzero(is_new)


def _reads_alike(a: Lookup, b: Lookup) -> bool:
    """Whether the same indices go into tables of one shape."""
    if a.table is None or b.table is None or (a.table.shape, a.table.dtype) != (b.table.shape, b.table.dtype):
        return False
    return np.array_equal(np.sort(a.index.value, None), np.sort(b.index.value, None))


def _starts(piece: Array, whole: Array) -> list[int]:
    """Where one table lies in another, as when several are merged."""
    if (piece.shape[1:], piece.dtype) != (whole.shape[1:], whole.dtype) or not len(piece):
        return []
    firsts = np.flatnonzero((whole == piece[0]).all(tuple(range(1, whole.ndim))))[:8]
    return [int(start) for start in firsts if np.array_equal(whole[start : start + len(piece)], piece)]
