"""Runs both sides of a region by value, and notes what each decided on the way."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....model.index import Index
from ....model.model import Array, Feed
from ....model.traverse import qualified
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import EvaluationError
from ....reference.operation import CannotJudge, Definitions, Operation
from ....reference.ops.control import TooLong
from ...cut.regions import Region
from ...cut.work import EXACT_COMPARISON, WORK_OF_A_NODE, Meter, Metered
from ...pair import Pair
from ...prepare.inputs.roles import TESTING
from ..compare.equivalence import compare
from ..compare.tolerance import relative_gap
from .blend import RANKING
from .branches import BRANCHING, COMPARING, Coverage, Scores, as_floats, has_channels, margins, scored
from .edges import Sample
from .opaque import Decision, is_opaque, without_twin

STEPS = {*RANKING, *(COMPARING & TESTING), "Binarizer", "Shrink", "Sign", "ThresholdedRelu"} - {"Equal"}
ROUNDING = {"Cast": 0, "Ceil": 0, "Floor": 0, "Round": 0.5}  # each has a step at every whole number plus this
VISIBLE = 1e-6  # of a result's size. A smaller gap is not worth an exact comparison
MOST_SAMPLES = 32
SCORING = 6  # times the work of the node itself
Path = tuple[int, str, bool]  # a side, the first result of an If there, and its condition


class Recording(Metered):
    """A run by value that notes, of all that depends on the inputs' values, each branch's score and each decision.

    Where a rewrite may be `lossy`, only the stored operands of a decision are noted.
    """

    def __init__(
        self, side: int, index: Index, feed: Feed, definitions: Definitions, lossy: bool, meter: Meter
    ) -> None:
        self.side, self.index, self.lossy = side, index, lossy
        self.scores, self.decisions = Scores(), list[Decision]()
        self.paths = set[Path]()
        self.steps = [np.zeros(0)]  # the margins of the steps that floats go into
        self.images = any("Conv" in name for name in index.model.operators)
        self.truth: dict[str, Array] = {}  # the margin of each comparison, which is positive where it holds
        super().__init__(index.model, feed, definitions, meter)

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        results, node = super().call(op, operands, *context, **named), op.node
        listed, output = results if isinstance(results, list) else [results], next(filter(None, node.output))
        if qualified(node) == "If":
            self.paths.add((self.side, output, bool(operands[0].value.item())))
        if output in self.index.producers and output not in self.index.data:
            return results
        if qualified(node) in BRANCHING or node.op_type == "Not":
            if operands[0].dtype.kind != "O":
                self._score(op, operands, listed[0])
        elif qualified(node) in ROUNDING:
            if operands[0].unit and (node.op_type != "Cast" or listed[0].dtype.kind in "iu"):
                self.steps.append(np.sin(np.pi * (operands[0].value.ravel() - ROUNDING[node.op_type])))
        elif is_opaque(node, listed):
            varying = self.index.data if self.lossy else ()
            given = (x for name, x in zip(node.input, operands, strict=True) if name not in varying)
            self.decisions.append(Decision(node, [x.value for x in given if isinstance(x, Tensor)]))
        return results

    def _score(self, op: Operation, operands: list[Any], result: Tensor) -> None:
        values = as_floats(operands)
        self.meter.work += SCORING * (WORK_OF_A_NODE + operands[0].value.size)
        is_logic = op.node.op_type in ("And", "Not", "Or")
        found = list(self._joined(op, values) if is_logic else margins(op, values, values))
        if op.node.op_type in STEPS and operands[0].unit:
            self.steps += [margin.ravel() for _, margin in found]
        if op.node.op_type in COMPARING & TESTING:
            gap = np.abs(values[0] - values[1])  # type: ignore[operator]
            self.truth[op.node.output[0]] = np.where(result.value, gap, -np.maximum(gap, 1e-300))
        for branch, score in scored(self.side, op.node, found, has_channels(op, operands), self.images).items():
            earlier = self.scores.get(branch, score)  # in a Loop
            self.scores[branch] = np.maximum(earlier, score) if earlier.shape == score.shape else score

    def _joined(self, op: Operation, values: list[Any]) -> Iterator[tuple[Array, Array]]:
        """Conditions must also hold together. Their margins give that a slope."""
        parts = [self.truth.get(name, x - 0.5) for name, x in zip(op.node.input, values, strict=True)]
        join = np.minimum if op.node.op_type == "And" else np.maximum
        self.truth[op.node.output[0]] = margin = -parts[0] if len(parts) == 1 else join(*parts)
        return iter([(margin, margin)] if len(parts) > 1 else [])


class Screened:
    """Evaluates both sides of a region by value, notes their branches, and compares exactly where they look apart."""

    def __init__(self, region: Region, ordinary: Feed, meter: Meter | None = None) -> None:
        self.region, self.coverage, self.meter = region, Coverage(), meter or Meter()
        self.indexes = [Index(model) for model in region.models]
        self.paths = set[Path]()  # those that were taken
        self.differing: Feed | None = None
        self.opaque = ""  # the first decision that lacked a twin, or why some feed has no result
        self.samples: list[Sample] = []  # the first few, and the latest, if the original has steps
        self.gap, self._acquitted = 0.0, np.inf
        self(ordinary)
        self._acquitted = max(self.gap, VISIBLE) if np.isfinite(self.gap) else VISIBLE

    def runs(self, feed: Feed) -> list[Recording]:
        """Of the original and the result, as far as they take the feed."""
        runs, terms = list[Recording](), self.region.regions.terms
        for side, index in enumerate(self.indexes):
            try:
                runs.append(Recording(side, index, feed, terms.definitions, terms.lossy, self.meter))
            except (EvaluationError, TooLong):
                break
            except CannotJudge as error:
                self.opaque = self.opaque or f"it cannot be evaluated on some values: {error}"
                break
        return runs

    def __call__(self, feed: Feed) -> Scores:
        self.gap, start = 0.0, self.meter.work
        if not (runs := self.runs(feed)):
            return {}
        self.coverage.add(scores := runs[0].scores | runs[-1].scores)
        self.paths |= runs[0].paths | runs[-1].paths
        self.opaque = self.opaque or without_twin(runs[0].decisions, runs[-1].decisions)
        if runs[0].steps[1:]:
            self.samples[MOST_SAMPLES:] = [Sample(feed, np.concatenate(runs[0].steps), np.concatenate(runs[-1].steps))]
        old, new = runs[0].outputs, runs[-1].outputs
        self.gap = max(relative_gap(y.value, new[name].value) for name, y in old.items()) if runs[1:] else np.inf
        if self.gap > 2 * self._acquitted and self.differing is None:
            self.meter.work += EXACT_COMPARISON * (self.meter.work - start)
            finding = compare(Pair(*self.region.models, [], self.region.regions.terms, [feed])).finding
            # Where the result overflows its types is a question of sizes that only real activations can answer.
            if finding and not (finding.difference and finding.difference.in_own_types):
                self.differing = feed
            elif np.isfinite(self.gap):
                self._acquitted = min(self.gap, 8 * self._acquitted)
        return scores
