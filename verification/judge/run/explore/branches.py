"""The branches of a graph: each side of each threshold, channel by channel.

A threshold compares two operands, and its *margin* is their difference. A side has been taken once some element's
margin has that sign. A branch's *score* is its best margin so far, and it is taken at a score of 0 or more. The two
sides of a kink meet at a tie, which so shows nothing of either, and scores just below 0.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from ....model.model import Array
from ....model.traverse import label
from ....reference.operation import Operation
from ...prepare.inputs.dictionary import keys_of
from ...prepare.inputs.roles import TESTING
from .blend import FEW_CHOICES, RANKING, SELECTING, leads

KINKS = {
    **dict.fromkeys(("Abs", "Celu", "Elu", "LeakyRelu", "PRelu", "Relu", "Selu", "Sign"), (0.0,)),
    "HardSwish": (-3.0, 3.0),
}
COMPARING = (TESTING - {"And", "Not", "Or"}) | {"Clip", "Max", "Min"}
KEYED = "CategoryMapper", "LabelEncoder", "OneHotEncoder"
# These are flat, to the last digit, unless their argument is near 0. So they can hide a fault as a threshold does.
SATURATING, LIVE = ("Erf", "Exp", "Sigmoid", "Softplus", "Tanh"), 4.0
BRANCHING = {
    *(*KINKS, *COMPARING, *SELECTING, *SATURATING, "And", "HardSigmoid", "Or", "Shrink", "ThresholdedRelu"),
    *(f"ai.onnx.ml::{name}" for name in (*KEYED, "Binarizer")),
}
MOST_CHANNELS = 256  # of one branch that are listed as untaken at a time
TIE = 1e-300
NO_THRESHOLD = 1e30  # a bound this large only keeps infinities out


class Branch(NamedTuple):
    """One side of one threshold of a node, in the original (0) or the result (1)."""

    model: int
    node: str
    output: str
    threshold: int
    above: bool
    operator: str = ""

    def __str__(self) -> str:
        if self.operator in (*SELECTING, *KEYED):
            return f"{self.node} never picked some of its {'keys' if self.operator in KEYED else 'candidates'}"
        return f"{self.node} never went {'above' if self.above else 'below'} its threshold"


Scores = dict[Branch, Array]  # with an entry for each channel


def margins(op: Operation, lows: Sequence[Any], highs: Sequence[Any]) -> Iterator[tuple[Array, Array]]:
    """The least and the greatest margin of each threshold, for operands that lie between these arrays."""
    name, (low, *others), (high, *other_highs) = op.node.op_type, lows, highs
    if name in SATURATING:
        yield np.zeros(()), LIVE - np.maximum(low, -high).clip(0)
        return
    if name in SELECTING:
        yield np.zeros(()), leads(op, lows, highs)
        return
    if name in KEYED:
        keys = keys_of(op.node)
        yield np.zeros(()), np.minimum(keys - low.reshape(-1, 1), high.reshape(-1, 1) - keys)
        return
    if name in ("Max", "Min") and len(lows) > 2:
        pick = np.maximum if name == "Max" else np.minimum
        for slot in range(len(lows)):
            least, most = (reduce(pick, [*ends[:slot], *ends[slot + 1 :]]) for ends in (lows, highs))
            yield lows[slot] - most, highs[slot] - least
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
        case "Binarizer":
            return [op.get("threshold", 0.0)]
        case "Shrink":
            return [sign * op.get("lambd", 0.5) for sign in (-1, 1)]
        case "HardSigmoid":
            return [(end - op.get("beta", 0.5)) / (op.get("alpha", 0.2) or 1) for end in (0, 1)]
        case "Clip":
            return [op.get(name) for name in ("min", "max") if name in op.attributes]
    return KINKS.get(op.node.op_type, ())


def scored(model: int, node: NodeProto, found: Iterable[tuple[Array, Array]], by_channel: bool, images: bool) -> Scores:
    scores, is_kink = {}, by_channel and node.op_type not in (*SELECTING, *KEYED)
    for threshold, (least, most) in enumerate(found):
        for above, margin in (False, -np.asarray(least)), (True, np.asarray(most)):
            axis = 1 if margin.ndim > 3 or (images and margin.ndim == 3) else margin.ndim - 1
            others = tuple(other for other in range(margin.ndim) if other != axis or not by_channel)
            best = np.where(np.isnan(margin), -np.inf, margin).max(others, initial=-np.inf) - TIE * is_kink
            scores[Branch(model, label(node), node.output[0], threshold, above, node.op_type)] = np.atleast_1d(best)
    return scores


def as_floats(operands: Sequence[Any]) -> list[Array | None]:
    return [x and np.asarray(x.value, np.float64) for x in operands]


def has_channels(op: Operation, operands: Sequence[Any]) -> bool:
    """Integers and comparisons mostly run along positions, which no input could each turn."""
    name = op.node.op_type
    is_wide = name in ("ReduceMax", "ReduceMin") and operands[0].value.size > FEW_CHOICES
    return name in KEYED or is_wide or (bool(operands[0].unit) and name not in (*TESTING, *SATURATING))


class Coverage:
    """The best score of each branch, and whether it ever changed. One that never does is not the inputs' to take."""

    def __init__(self) -> None:
        self.best, self.moves = Scores(), Scores()
        self.waived: set[Branch] = set()

    @property
    def selections(self) -> dict[Branch, int]:
        """How many candidates each has. A ranking of few is not among them, since each may lead down its own path."""
        sizes = {branch: score.size for branch, score in self.best.items() if branch.operator in SELECTING}
        return {each: n for each, n in sizes.items() if n > (FEW_CHOICES if each.operator in RANKING else 1)}

    @property
    def stands_still(self) -> bool:
        """Whether some branch is untaken, and its score has never changed."""
        return any(((score < 0) & ~self.moves[branch]).any() for branch, score in self.best.items())

    def stir(self, scores: Scores) -> None:
        """Note what changed on values that cannot occur, and so take no branch."""
        for branch, score in scores.items():
            if branch in self.best and score.shape == self.best[branch].shape:
                self.moves[branch] |= score != self.best[branch]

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
            is_open = (score < 0) & self.moves[branch] & (branch not in self.waived)
            if branch in reachable and reachable[branch].shape == score.shape:
                is_open &= reachable[branch] >= 0
            channels = np.flatnonzero(is_open)
            nearest = channels[np.argsort(-score[channels])[:MOST_CHANNELS]]
            left += [(score[channel], branch, int(channel)) for channel in nearest]
        return [(branch, channel) for _, branch, channel in sorted(left, reverse=True)]
