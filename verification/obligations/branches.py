"""The branches of a graph: each side of each threshold, channel by channel.

A threshold compares two operands, and its *margin* is their difference. A side has been taken once some element's
margin has that sign, or is zero. A branch's *score* is its best margin so far, so it is taken at a score of 0 or more.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from ..inputs.roles import TESTING
from ..model.index import Index
from ..model.model import Array
from ..model.traverse import label
from ..reference.operation import Definition, Definitions, Operation

KINKS = {
    **dict.fromkeys(("Abs", "Elu", "LeakyRelu", "PRelu", "Relu", "Selu", "Sign"), (0.0,)),
    "HardSwish": (-3.0, 3.0),
}
COMPARING = (TESTING - {"And", "Not", "Or"}) | {"Clip", "Max", "Min"}
CHOOSING = "ArgMax", "ArgMin", "TopK"
# These are flat, to the last digit, unless their argument is near 0. So they can hide a fault as a threshold does.
SATURATING, LIVE = ("Erf", "Exp", "Sigmoid", "Softplus", "Tanh"), 4.0
BRANCHING = {*KINKS, *COMPARING, *CHOOSING, *SATURATING, "And", "HardSigmoid", "Or", "ThresholdedRelu"}
NO_THRESHOLD = 1e30  # a bound this large only keeps infinities out
FEW_CHOICES = 64  # an ArgMax or TopK over more picks a token, and not a path


class Branch(NamedTuple):
    """One side of one threshold of a node, in the original (0) or the result (1)."""

    model: int
    node: str
    output: str
    threshold: int
    above: bool

    def __str__(self) -> str:
        return f"{self.node} never went {'above' if self.above else 'below'} its threshold"


Scores = dict[Branch, Array]  # with an entry for each channel


def margins(op: Operation, lows: Sequence[Any], highs: Sequence[Any]) -> Iterator[tuple[Array, Array]]:
    """The least and the greatest margin of each threshold, for operands that lie between these arrays."""
    name, (low, *others), (high, *other_highs) = op.node.op_type, lows, highs
    if name in SATURATING:
        yield np.zeros(()), LIVE - np.maximum(low, -high).clip(0)
        return
    if name in CHOOSING:
        sign = 1 if op.get("largest", name != "ArgMin") else -1
        count = int(others[0].item()) if others else op.get("k", 1)
        worst, best = (np.moveaxis(sign * x, op.get("axis", -(name == "TopK")), -1) for x in (low, high)[::sign])
        if 0 < count <= best.shape[-1] <= FEW_CHOICES:
            last_chosen = np.sort(worst)[..., -count, None]
            yield np.zeros(best.shape[-1]), (best - last_chosen).reshape(-1, best.shape[-1])
        return
    thresholds: list[tuple[Any, Any]] = [pair for pair in zip(others, other_highs, strict=True) if pair[0] is not None]
    if name not in COMPARING or (name == "Clip" and not others):
        thresholds = [(number, number) for number in _kinks(op)]
    for least, most in thresholds:
        if np.all(np.abs(least) >= NO_THRESHOLD) and np.array_equal(least, most):
            continue
        below, above = low - most, high - least
        if name == "Equal":
            yield -np.maximum(np.abs(below), np.abs(above)), np.minimum(np.minimum(-below, above), 0)
        else:
            yield below, above


def _kinks(op: Operation) -> Sequence[float]:
    match op.node.op_type:
        case "ThresholdedRelu":
            return [op.get("alpha", 1.0)]
        case "HardSigmoid":
            return [(end - op.get("beta", 0.5)) / (op.get("alpha", 0.2) or 1) for end in (0, 1)]
        case "Clip":
            return [op.get(name) for name in ("min", "max") if name in op.attributes]
    return KINKS.get(op.node.op_type, ())


def scored(model: int, node: NodeProto, found: Iterator[tuple[Array, Array]], by_channel: bool, images: bool) -> Scores:
    scores = {}
    for threshold, (least, most) in enumerate(found):
        for above, margin in (False, -np.asarray(least)), (True, np.asarray(most)):
            axis = 1 if margin.ndim > 3 or (images and margin.ndim == 3) else margin.ndim - 1
            others = tuple(other for other in range(margin.ndim) if other != axis or not by_channel)
            best = np.where(np.isnan(margin), -np.inf, margin).max(others, initial=-np.inf)
            scores[Branch(model, label(node), node.output[0], threshold, above)] = np.atleast_1d(best)
    return scores


def as_floats(operands: Sequence[Any]) -> list[Array | None]:
    return [x and np.asarray(x.value, np.float64) for x in operands]


def has_channels(op: Operation, operands: Sequence[Any]) -> bool:
    """Integers and comparisons mostly run along positions, which no input could each turn."""
    return bool(operands[0].unit) and op.node.op_type not in (*TESTING, *SATURATING)


class Recorder:
    """Definitions that note the score of every branch that depends on the inputs' values."""

    def __init__(self, model: int, index: Index, definitions: Definitions) -> None:
        self.model, self.index, self.scores = model, index, Scores()
        self.images = any("Conv" in name for name in index.model.operators)
        self.truth: dict[str, Array] = {}  # the margin of each comparison, which is positive where it holds
        self.definitions: Mapping[str, Definition] = {
            **definitions,
            **{name: partial(self._noting, definitions[name]) for name in BRANCHING | {"Not"} if name in definitions},
        }

    def _noting(self, definition: Definition, op: Operation, *operands: Any) -> Any:
        result, output = definition(op, *operands), op.node.output[0]
        if (output in self.index.data or output not in self.index.producers) and operands[0].dtype.kind != "O":
            values = as_floats(operands)
            found = self._joined(op, values) if op.node.op_type in ("And", "Not", "Or") else margins(op, values, values)
            if op.node.op_type in COMPARING & TESTING:
                gap = np.abs(values[0] - values[1])  # type: ignore[operator]
                self.truth[output] = np.where(result.value, gap, -np.maximum(gap, 1e-300))
            for branch, score in scored(self.model, op.node, found, has_channels(op, operands), self.images).items():
                earlier = self.scores.get(branch, score)  # in a Loop
                self.scores[branch] = np.maximum(earlier, score) if earlier.shape == score.shape else score
        return result

    def _joined(self, op: Operation, values: list[Any]) -> Iterator[tuple[Array, Array]]:
        """Conditions must also hold together. Their margins give that a slope."""
        parts = [self.truth.get(name, x - 0.5) for name, x in zip(op.node.input, values, strict=True)]
        join = np.minimum if op.node.op_type == "And" else np.maximum
        self.truth[op.node.output[0]] = margin = -parts[0] if len(parts) == 1 else join(*parts)
        return iter([(margin, margin)] if len(parts) > 1 else [])


class Coverage:
    """The best score of each branch, and whether it ever changed. One that never does is not the inputs' to take."""

    def __init__(self) -> None:
        self.best, self.moves = Scores(), Scores()

    def add(self, scores: Scores) -> None:
        for branch, score in scores.items():
            if branch not in self.best:
                self.best[branch], self.moves[branch] = score, np.zeros(score.shape, bool)
            elif score.shape == self.best[branch].shape:
                self.moves[branch] |= score != self.best[branch]
                self.best[branch] = np.maximum(self.best[branch], score)

    def untaken(self, reachable: Scores) -> list[tuple[Branch, int]]:
        """The branches and channels that are left, nearest first, but for those that are shown to be out of reach."""
        left = []
        for branch, score in self.best.items():
            is_open = (score < 0) & self.moves[branch]
            if branch in reachable and reachable[branch].shape == score.shape:
                is_open &= reachable[branch] >= 0
            left += [(score[channel], branch, int(channel)) for channel in np.flatnonzero(is_open)]
        return [(branch, channel) for _, branch, channel in sorted(left, reverse=True)]
