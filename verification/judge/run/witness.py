"""Looks for a witness: an input of the whole model on which a region's difference reaches an output.

A region is judged on the original's activations, so its difference may come to nothing: a shift that a Softmax ignores,
or a scale that a later region undoes. Each input on which the region differs is therefore put to two tests.

1. The region's own results are put into the original, and nothing else changes. That must move an output.
2. The whole result must be off in that output too, by about as much.

The first ties the fault to this region, and the second shows that the user would see it. If only the first holds,
something else cancels the difference, and the search is `in_doubt`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ...base.dtypes import is_float
from ...model.model import Model
from ...reference.bounded_tensor import Tensor, precision
from ...reference.evaluator import Evaluation, EvaluationError, Observer
from ...reference.modes import Mode, RoundedPerNode, ValuesOnly
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ..cut.regions import Region
from ..finding import Finding
from .compare.gaps import gross_loss, largest_gap, loss
from .compare.tolerance import BOUNDS

NOISE = 1e-12  # of an output's largest value. Float64's own rounding stays below this through any real model
GROSS = 1 / 8  # of the same. So large a gap in the whole result needs no closer match with the region's own


@dataclass
class WitnessSearch:
    """It is called for each input on which the region differs, until one is a witness."""

    region: Region
    feed_index: int | None = None  # of the witness
    effect: Mapping[str, float] = field(default_factory=dict)
    in_doubt: bool = False
    undecided: str = ""  # why some input could not be tested

    def __call__(self, index: int, finding: Finding) -> bool:
        in_own_types = finding.difference and finding.difference.in_own_types
        try:
            if not self.region.is_whole:
                gaps = self._in_own_types(index) if in_own_types else self._in_float64(index)
                self.effect = dict(islice(gaps.items(), 1))
            if self.region.is_whole or self.effect:
                self.feed_index = index
        except CannotJudge as error:
            self.undecided = str(error)
        return self.feed_index is not None

    def _in_float64(self, index: int) -> dict[str, float]:
        region, cut_points, peaks = self.region, self.region.regions.cut_points, self._peaks(index)
        try:
            local = Evaluation(region.models[1], region.feed(index), ValuesOnly(), cut_points.traces.definitions)
        except (EvaluationError, TooLong):
            alone = dict.fromkeys(peaks, np.inf)
        else:
            put = {cut.number: local.outputs[name] for name, cut in region.outputs.items()}
            alone = self._gaps(
                cut_points.old.model, index, ValuesOnly(), lambda name, x: put.get(cut_points.numbers[name], x)
            )
        if not (moved := [name for name, gap in alone.items() if gap > NOISE * peaks[name]]):
            return {}
        whole = self._gaps(cut_points.new.model, index, ValuesOnly())
        seen = {
            name: alone[name] for name in moved if whole[name] >= min(alone[name] / 2, GROSS * peaks[name] or np.inf)
        }
        self.in_doubt |= not seen
        return seen

    def _in_own_types(self, index: int) -> dict[str, float]:
        """The outputs that ideal kernels get far worse for the result than for the original."""
        cut_points, peaks = self.region.regions.cut_points, self._peaks(index)
        if self.region.regions.terms.lossy:
            return self._lost(index)
        old, new = (self._gaps(side.model, index, RoundedPerNode()) for side in (cut_points.old, cut_points.new))
        eps = {name: precision(dtype).eps if is_float(dtype := cut_points.traces.dtypes[name]) else 0 for name in peaks}
        return {name: gap for name, gap in new.items() if gap > 2 * BOUNDS * (old[name] + 2 * eps[name] * peaks[name])}

    def _lost(self, index: int) -> dict[str, float]:
        """An output that is lost with the region. Without one, the region cannot be told from a faulty one."""
        regions = self.region.regions
        traces, limit = regions.cut_points.traces, gross_loss(regions.terms.max_loss)
        if (key := ("lost", index)) not in regions.gaps:
            model = regions.cut_points.new.model
            found = Evaluation(model, traces.feeds[index], RoundedPerNode(), traces.definitions).outputs
            floats = ((n, y, found[n].value) for n, y in traces.outputs(index).items() if n in found and found[n].unit)
            regions.gaps[key] = {
                n: largest_gap(a, b) for n, a, b in floats if a.shape == b.shape and loss(a, b) > limit
            }
        if regions.gaps[key]:
            return regions.gaps[key]
        raise CannotJudge("so large a loss could hide a fault")

    def _peaks(self, index: int) -> dict[str, float]:
        outputs = self.region.regions.cut_points.traces.outputs(index)
        return {
            name: 0 if array.dtype.kind == "O" else Tensor(array, array.dtype).peak for name, array in outputs.items()
        }

    def _gaps(self, model: Model, index: int, mode: Mode, observer: Observer | None = None) -> dict[str, float]:
        """Without an observer they are the same for every region."""
        known, key = self.region.regions.gaps, (model, index, type(mode))
        if observer or key not in known:
            gaps = self._measured(model, index, mode, observer)
            return gaps if observer else known.setdefault(key, gaps)
        return known[key]

    def _measured(self, model: Model, index: int, mode: Mode, observer: Observer | None) -> dict[str, float]:
        traces = self.region.regions.cut_points.traces
        truths = traces.outputs(index)
        if traces.absence:
            raise CannotJudge(traces.absence)
        try:
            outputs = Evaluation(model, traces.feeds[index], mode, traces.definitions, observer).outputs
        except (EvaluationError, TooLong):
            return dict.fromkeys(truths, np.inf)
        return {
            name: largest_gap(truth, outputs[name].value) if name in outputs else 0 for name, truth in truths.items()
        }
