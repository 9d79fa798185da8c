"""Operators that pick among candidates, such as a maximum. Their result says nothing of the candidates that lost.

So each candidate must win once. Where they are too many for that, both sides are *blended*: a maximum becomes a mean,
and a ranking is turned by a hash of its whole order. Every candidate then counts in every run.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....model.model import Array, Feed, Model
from ....model.traverse import qualified
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import ANY_OTHER, TRIAGE, Evaluation, EvaluationError
from ....reference.fallback import by_onnx_reference
from ....reference.modes import ValuesOnly
from ....reference.nn.conv_pool import Window
from ....reference.operation import CannotJudge, Definitions, Operation
from ....reference.ops.control import TooLong
from ....reference.ops.reductions import softmax_axes
from ..compare.tolerance import relative_gap

MEANS = {
    "GlobalMaxPool": "GlobalAveragePool",
    "MaxPool": "AveragePool",
    "ReduceMax": "ReduceMean",
    "ReduceMin": "ReduceMean",
}
RANKING = "ArgMax", "ArgMin", "Hardmax", "TopK"
SELECTING = frozenset({*MEANS, *RANKING})
FEW_CHOICES = 64  # a ranking of more picks a token, and not a path
ONE_CANDIDATE = 1e-3  # of its share in a mean. A smaller gap between two blends cannot be a candidate that one lacks


def leads(op: Operation, lows: Sequence[Any], highs: Sequence[Any]) -> Array:
    """The most by which each candidate is ahead of its rival, with a row for each pick. A tie is no win."""
    name, operand = op.node.op_type, next(iter(lows[1:]), None)
    sign = 1 if op.get("largest", "Min" not in name) else -1
    worst, best = (_candidates(op, sign * x, operand) for x in (lows[0], highs[0])[::sign])
    count = 1 if name != "TopK" else op.get("k") if operand is None else int(operand.item())
    if not 0 < count < worst.shape[1]:
        return np.zeros(best.shape)
    first_left, last_picked = np.partition(worst, (-count - 1, -count)).T[[-count - 1, -count], :, None]
    return np.asarray(np.where(best > first_left, best - first_left, best - last_picked - 1e-300))


def _candidates(op: Operation, x: Array, operand: Array | None) -> Array:
    if op.node.op_type == "MaxPool":
        taps = Window(op, x.shape[2:], op.attributes["kernel_shape"]).patches(x, -np.inf, -np.inf)
        return np.stack([patch.ravel() for _, patch in taps], -1)
    axes = _axes(op, x.ndim, operand)
    width = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(x.size // max(width, 1), width)


def _axes(op: Operation, rank: int, operand: Array | None = None) -> list[int]:
    match op.node.op_type:
        case "GlobalMaxPool":
            return list(range(2, rank))
        case "ReduceMax" | "ReduceMin":
            axes = op.get("axes") if operand is None else operand.astype(int).ravel().tolist()
            return axes or ([] if op.get("noop_with_empty_axes") else list(range(rank)))
        case "Hardmax":
            return softmax_axes(rank, op.get("axis"), op.opset)
    return [op.get("axis", -1 if op.node.op_type == "TopK" else 0)]


class Blend:
    """Both sides of a region, with every candidate made to count."""

    def __init__(self, models: Sequence[Model], definitions: Definitions) -> None:
        self.models, self.plain = models, definitions
        names = [*MEANS, "com.microsoft.nchwc::GlobalMaxPool", "com.microsoft.nchwc::MaxPool"]
        self.definitions = {**definitions, **dict.fromkeys(names, self._mean), **dict.fromkeys(RANKING, self._turned)}
        self.definitions.pop(TRIAGE, None)  # no kernel computes a blend, and one that fails waives nothing

    def agrees(self, feeds: Sequence[Feed], candidates: int) -> bool:
        return all(self.gap(feed) < ONE_CANDIDATE / candidates for feed in feeds)

    def gap(self, feed: Feed) -> float:
        try:
            old, new = (Evaluation(model, feed, ValuesOnly(), self.definitions).outputs for model in self.models)
        except (EvaluationError, CannotJudge, TooLong):
            return np.inf
        if any(y.unit and np.isnan(y.value).all() for y in old.values()):
            return np.inf
        return max(relative_gap(y.value, new[name].value) for name, y in old.items())

    def _mean(self, op: Operation, x: Tensor, *operands: Any) -> Any:
        """A mask's huge numbers are left out. Many integers are summed, and few are sizes, which stay as they are."""
        op, name = op.having(), op.node.op_type
        op.node = copy.copy(op.node)
        if x.unit:
            op.node.op_type, x = MEANS[name], x.like(np.where(np.abs(x.value) <= x.peak, x.value, 0))
        elif name.startswith("Reduce") and x.value.size > FEW_CHOICES:
            op.node.op_type = "ReduceSum"
        if not (definition := self.plain.get(qualified(op.node)) or self.plain.get(ANY_OTHER)):
            raise CannotJudge(f"the reference does not know {qualified(op.node)}")
        return definition(op, x, *operands)

    def _turned(self, op: Operation, x: Tensor, *operands: Any) -> Any:
        """The order decides how far, so it is the same behind any rising function. TopK's values also get the mean."""
        axis = _axes(op, len(x.shape))[-1]
        rows = np.moveaxis(x.value, axis, -1)
        places = np.arange(rows.shape[-1])
        weights = np.random.default_rng(0).integers(1 << 20, size=len(places))
        turn = (np.argsort(rows, kind="stable") @ weights)[..., None]
        rows = np.take_along_axis(rows, (places + turn) % len(places), -1)
        if x.unit and op.node.op_type == "TopK":
            rows = rows + np.mean(rows, -1, keepdims=True, where=np.abs(rows) <= x.peak)
        return self.plain.get(op.node.op_type, by_onnx_reference)(op, x.like(np.moveaxis(rows, -1, axis)), *operands)
