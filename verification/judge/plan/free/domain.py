"""Which inputs of a region are *free*, and what they may hold."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property

import numpy as np

from ....base.dtypes import is_float
from ....model.index import Index
from ....model.model import Array, Feed
from ....model.traverse import qualified, reads
from ....reference.bounded_tensor import Tensor
from ....reference.ops.movement import MOVES
from ...cut.regions import Region
from ...prepare.inputs.filler import Filler
from ...prepare.inputs.roles import MIXING, Role, Use, uses_of
from ...prepare.narrowing.assumptions import Assumption, constrained

Interval = tuple[Array, Array]


class Domain:
    """What a region's inputs may hold: `base`, with other values in the `free` ones, within bounds and assumptions.

    Intervals may have shown that some are `defined`, which means that no function before them leaves its domain.
    """

    def __init__(
        self,
        region: Region,
        number: int,
        bounds: Mapping[str, Interval],
        assumptions: Sequence[Assumption],
        defined: Set[str] = frozenset(),
    ) -> None:
        self.screened = {
            name for name, use in uses_of(region.models[0]).items() if use.special and use.role == Role.FREE
        }
        self.screened &= region.before.index.producers.keys()  # the model's own inputs get theirs as probes
        finite = {name for name in self.screened & defined if np.isfinite(bounds[name]).all()}
        self.undefined = region.regions.undefined.intersection(region.inputs) - defined | self.screened - finite
        self.region, self.bounds, self.assumptions = region, bounds, assumptions
        self.base, self.filler = region.feed(number), Filler(region.models[0], daring=True)
        known = (each for each in region.regions.uses.items() if each[0] in self.filler.uses)
        self.filler.uses |= {name: use for name, use in known if self._is_bound_by(use)}
        read = self.base.keys() - region.measured
        self.free = [name for name in self.filler.uses if name in read and self._is_free(name)]
        self.random, self.open_sizes = self.filler.random, region.regions.cut_points.traces.open_sizes(number)

    def _is_bound_by(self, use: Use) -> bool:
        """Not if only a part of the input is an index or a size, and the region does not lead there."""
        leading = self.region.before.index.sources(use.parts) | use.parts
        return not use.parts or any(cut.before in leading for cut in self.region.cuts)

    def _is_free(self, name: str) -> bool:
        """Not a mask or a size that the model derives, nor what goes into one that only one side reads."""
        region, role = self.region, self.filler.uses[name].role
        cut_points, array = region.regions.cut_points, self.base[name]
        old = cut_points.old
        lone = {cut_points.first[number] for number in region.before.read ^ region.after.read} & old.producers.keys()
        lone = {each for each in lone if not region.regions.depends_on_floats(each)}
        if name in lone or (lone and name in old.sources(lone)):
            return False
        if role == Role.INDEX and name in self._incidental:
            return False
        if name in old.model.required:
            return role in (Role.FREE, Role.INDEX, Role.MASK, Role.POSITION, Role.DIVISOR)
        if is_float(array.dtype):
            picks_rows = any(node.op_type in MIXING and name in node.input for node in region.before.own)
            return picks_rows or not region.regions.is_derived_mask(name)
        if role in (Role.BOUND, Role.POSITION, Role.MASK) or (role == Role.SIZE and array.size == 1):
            return self.follows_floats(name)
        is_mask = array.dtype == bool and array.size > 1 and region.regions.is_derived_mask(name)
        return role in (Role.FREE, Role.INDEX, Role.DIVISOR) and (not is_mask or self._meets_another_mask(name))

    def follows_floats(self, name: str) -> bool:
        """Whether the model computes it from floats. Its use then says nothing of the values that it can take."""
        return name in self.region.before.index.producers and self.region.regions.depends_on_floats(name)

    def _meets_another_mask(self, name: str) -> bool:
        """Masks may hold together, however seldom they were seen to, unless they only spell out the same given ones."""
        old = self.region.before.index
        masks = (each for each in self.region.inputs if each in self.base and self.base[each].dtype == bool)
        own = old.sources([name]) & old.data
        has_numbers = any(use.role != Role.MASK for each, use in self.region.regions.uses.items() if each in own)
        others = (each for each in masks if each != name and each in old.producers)
        return any(has_numbers or own.isdisjoint(old.sources([each])) for each in others)

    @cached_property
    def _incidental(self) -> set[str]:
        """The inputs of a node that ends an earlier region, and owes their values there, if nothing else reads them."""
        region, first = self.region, self.region.regions.cut_points.first
        own = {cut.after for cut in region.cuts}
        for node in reversed(region.after.nodes):
            if not (own.isdisjoint(node.output) or any(map(region.after.is_edge, node.output))):
                own.update(reads(node))
        others = {cut.number for name, cut in region.after.sources.items() if name not in own}
        return {first[number] for number in others - region.before.read}

    @cached_property
    def peaks(self) -> dict[str, float]:
        """The size of each free float's own activations."""
        floats = (name for name in self.free if is_float(self.base[name].dtype))
        return {name: Tensor(self.base[name], self.base[name].dtype).peak or 1.0 for name in floats}

    @property
    def only_moves(self) -> bool:
        """Whether all that is free are floats that both sides only copy, so that no value can matter."""
        indexes = [*map(Index, self.region.models)]
        working = {qualified(node) for index in indexes for node in index.nodes if index.is_computing(node)}
        is_plain = not (self.bounds or self.assumptions or any(model.proto.functions for model in self.region.models))
        return is_plain and working <= MOVES.keys() and self.peaks.keys() == set(self.free)

    def allowed(self, feed: Feed) -> Feed:
        """The nearest feed that may occur."""
        feed = constrained(feed, self.assumptions)
        for name, (low, high) in self.bounds.items():
            if name in self.free and feed[name].dtype.kind != "O":
                if feed[name].shape != low.shape:
                    low, high = low.min(initial=0), high.max(initial=0)
                outside = (feed[name] < low) | (feed[name] > high)
                with np.errstate(invalid="ignore"):  # a bound that is no value of the type has nothing outside
                    inside = np.clip(feed[name], low, high).astype(feed[name].dtype)
                feed = feed | {name: np.where(outside, inside, feed[name])}
        return feed

    def noise(self, peaks: float) -> list[Feed]:
        """With a deviation of so many peaks, and then its negative, so that a linear function takes both signs."""
        noise = {name: self.random.normal(0, peaks * peak, self.base[name].shape) for name, peak in self.peaks.items()}
        return [self.base | {name: np.asarray(sign * x) for name, x in noise.items()} for sign in (1, -1) if noise]

    def integers(self) -> Feed:
        shapes = {name: list(self.base[name].shape) for name in self.free if name not in self.peaks}
        return self.filler.feed(shapes, self.filler.ordinary(2), "holes")
