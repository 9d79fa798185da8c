"""Whether a region's difference reaches an output of the whole model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..base.dtypes import is_float
from ..compare.tolerance import BOUNDS, alike, loss
from ..model.model import Array, Model
from ..reference.bounded_tensor import Tensor, precision
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError, Observer
from ..reference.modes import Mode, RoundedPerNode, ValuesOnly
from .regions import Region

NOISE = 1e-12  # of an output's largest value
GROSS = 1 / 8


@dataclass
class WitnessSearch:
    """Asked about each input on which the region differs.

    The difference alone, put into the original, must move an output, and the whole result must be off by as much.
    `in_doubt` tells that it moves an output and the whole result does not follow, so that something else cancels it.
    """

    region: Region
    number: int | None = None  # of the input that is the witness
    effect: str = ""
    in_doubt: bool = False
    unknown: str = ""

    def __call__(self, number: int, typed: bool) -> bool:
        try:
            if self.region.is_whole or (self._in_types(number) if typed else self._in_float64(number)):
                self.number = number
        except CannotJudge as error:
            self.unknown = str(error)
        return self.number is not None

    def _in_float64(self, number: int) -> bool:
        cut_points, peaks = self.region.regions.cut_points, self._peaks(number)
        try:
            local = Evaluation(
                self.region.models[1], self.region.feed(number), ValuesOnly(), cut_points.traces.definitions
            ).outputs
        except EvaluationError:
            alone = dict.fromkeys(peaks, np.inf)
        else:
            put = {cut.number: local[name] for name, cut in self.region.outputs.items()}
            alone = self._gaps(
                cut_points.old.model, number, ValuesOnly(), lambda name, x: put.get(cut_points.numbers[name], x)
            )
        if not (moved := [name for name, gap in alone.items() if gap > NOISE * peaks[name]]):
            return False
        whole = self._gaps(cut_points.new.model, number, ValuesOnly())
        found = self._first(
            {name: whole[name] for name in moved if whole[name] >= min(alone[name] / 2, GROSS * peaks[name] or np.inf)}
        )
        self.in_doubt |= not found
        return found

    def _in_types(self, number: int) -> bool:
        cut_points, peaks = self.region.regions.cut_points, self._peaks(number)
        if cut_points.lossy:
            return self._is_lost(number)
        old, new = (self._gaps(index.model, number, RoundedPerNode()) for index in (cut_points.old, cut_points.new))
        eps = {name: precision(dtype).eps if is_float(dtype := cut_points.traces.dtypes[name]) else 0 for name in peaks}
        return self._first({n: gap for n, gap in new.items() if gap > 2 * BOUNDS * (old[n] + 2 * eps[n] * peaks[n])})

    def _is_lost(self, number: int) -> bool:
        """A region that loses this much cannot be told from a faulty one, unless an output is lost with it."""
        cut_points = self.region.regions.cut_points
        found = Evaluation(
            cut_points.new.model, cut_points.traces.feeds[number], RoundedPerNode(), cut_points.traces.definitions
        ).outputs
        for name, truth in cut_points.traces.outputs(number).items():
            comparable = name in found and found[name].unit and truth.shape == found[name].shape
            if comparable and loss(truth, found[name].value) > self.region.regions.most_loss:
                return self._first({name: largest_gap(truth, found[name].value)})
        raise CannotJudge("so large a loss could hide a fault")

    def _first(self, gaps: Mapping[str, float]) -> bool:
        for name, gap in gaps.items():
            how = (
                f"then differs by {gap:.3g}"
                if np.isfinite(gap)
                else "then has another shape, or is no number where it was one"
            )
            self.effect = f"The output {name!r} {how}."
            return True
        return False

    def _peaks(self, number: int) -> dict[str, float]:
        outputs = self.region.regions.cut_points.traces.outputs(number)
        return {
            name: 0 if array.dtype.kind == "O" else Tensor(array, array.dtype).peak for name, array in outputs.items()
        }

    def _gaps(self, model: Model, number: int, mode: Mode, observer: Observer | None = None) -> dict[str, float]:
        traces = self.region.regions.cut_points.traces
        truths = traces.outputs(number)
        if traces.absence:
            raise CannotJudge(traces.absence)
        try:
            outputs = Evaluation(model, traces.feeds[number], mode, traces.definitions, observer).outputs
        except EvaluationError:
            return dict.fromkeys(truths, np.inf)
        return {
            name: largest_gap(truth, outputs[name].value) if name in outputs else 0 for name, truth in truths.items()
        }


def largest_gap(truth: Array, found: Array) -> float:
    if truth.shape != found.shape:
        return np.inf
    if (same := alike(truth, found)).all() or truth.dtype.kind == "O":
        return 0 if same.all() else np.inf
    with np.errstate(all="ignore"):
        gaps = np.abs(np.asarray(truth, np.float64)[~same] - np.asarray(found, np.float64)[~same])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max()) or np.inf  # 0 is between large integers
