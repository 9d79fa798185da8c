"""What a lossy rewrite costs each output: as a whole, in its smaller channels, and, for logits, in what is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ...model.index import Index
from ...model.model import Array, Model
from ...reference.evaluator import Evaluation
from ...reference.modes import RoundedPerNode
from ..cut.traces import Traces
from ..finding import Difference, Finding, Measure, differing
from .compare.device_bound import LARGEST_RATIO
from .compare.gaps import largest_gap, loss
from .compare.tolerance import FEW_ELEMENTS

APART = 8  # times smaller than the next, channels hold another quantity, such as scores beside boxes
DEAD = 2.0**-14  # of the largest channel. So small a one carries nothing, and noise of any size would drown it
CLASSIFYING = "Gemm", "MatMul"
AFTER_A_CLASSIFIER = "Add", "Cast", "Identity", "Reshape"


@dataclass(frozen=True)
class Loss:
    """`channels` lie along `axis`, and lose the share `by_channel`. `kl` is in nats, for each row of logits."""

    relative: float
    largest: float
    by_channel: float = 0.0
    axis: int = 0
    channels: tuple[int, ...] = ()
    top_changed: float | None = None
    kl: float | None = None

    def worst(self, other: "Loss") -> "Loss":
        channels = max(self, other, key=lambda each: each.by_channel)
        return replace(channels, relative=max(self.relative, other.relative), largest=max(self.largest, other.largest))


def measure_losses(result: Model, traces: Traces, feeds: int) -> dict[str, Loss]:
    """For each output, the most that ideal kernels lose on any feed. Raises EvaluationError and CannotJudge."""
    losses, choices = dict[str, Loss](), dict[str, list[Array]]()
    for index in range(feeds):
        outputs = Evaluation(result, traces.feeds[index], RoundedPerNode(), traces.definitions).outputs
        for name, truth in traces.outputs(index).items():
            if name not in outputs or truth.shape != (found := outputs[name].value).shape:
                continue
            now = Loss(min(loss(truth, found), LARGEST_RATIO), min(largest_gap(truth, found), LARGEST_RATIO))
            if truth.dtype.kind == "f" and truth.size and now.largest < LARGEST_RATIO and np.isfinite(truth).all():
                now = max(_by_channel(now, truth, found), key=lambda each: each.by_channel, default=now)
                if truth.ndim in (2, 3) and truth.shape[-1] > 1 and _holds_logits(traces.index, name):
                    choices.setdefault(name, []).append(_choices(truth, found))
            losses[name] = losses.get(name, now).worst(now)
    for name, rows in choices.items():
        changed, kl = np.concatenate(rows, 1).mean(1).tolist()
        losses[name] = replace(losses[name], top_changed=changed, kl=kl)
    return losses


def beyond_limit(losses: dict[str, Loss], max_loss: float) -> Iterator[Finding]:
    for name, lost in losses.items():
        if (share := lost.relative) > max_loss:
            yield differing(Difference(name, Measure.LOSS, share if share < LARGEST_RATIO else np.inf, max_loss))
        elif lost.by_channel > max_loss:
            yield differing(Difference(name, Measure.LOSS, lost.by_channel, max_loss, lost.channels))


def _by_channel(whole: Loss, truth: Array, found: Array) -> Iterator[Loss]:
    """The loss of each group of channels whose size sets them apart, and of each channel that became a constant.

    Every channel alone would be too strict, since the same noise is a larger share of one that happens to be small.
    """
    for axis in {truth.ndim - 1, 1} if truth.ndim > 1 else ():
        a, b = (np.moveaxis(x, axis, 0).reshape(truth.shape[axis], -1) for x in (truth, found))
        if np.allclose(truth.sum(axis), 1) or np.allclose(truth.sum(-1), 1):  # probabilities are one quantity
            continue
        sizes = np.sqrt(np.square(a).mean(1))
        order = np.argsort(-sizes)[: np.count_nonzero(sizes > DEAD * sizes.max())]
        groups = np.split(order, 1 + np.flatnonzero(sizes[order[1:]] * APART < sizes[order[:-1]]))
        flat = order[(np.ptp(b[order], axis=1) == 0) & (np.ptp(a[order], axis=1) > 0) & a[order].all(1)]
        for group in *groups[1:], flat if a.shape[1] >= FEW_ELEMENTS else flat[:0]:
            if a[group].size >= FEW_ELEMENTS and np.count_nonzero(a[group]) > a[group].size / 2:
                share = min(loss(a[group], b[group]), LARGEST_RATIO)
                yield replace(whole, by_channel=share, axis=axis, channels=tuple(sorted(group.tolist())[:8]))


def _holds_logits(index: Index, name: str) -> bool:
    """Whether it is called so, or a product with weights ends the model there."""
    if "logit" in name.lower():
        return True
    while name in index.producers:
        node = index.nodes[index.producers[name]]
        operands = [each for each in node.input if each in index.data]
        if len(operands) != 1 or node.op_type not in AFTER_A_CLASSIFIER:
            return len(operands) == 1 and node.op_type in CLASSIFYING
        name = operands[0]
    return False


def _choices(truth: Array, found: Array) -> Array:
    """For each row, whether its top choice changes, and the KL divergence of its Softmax."""
    p, q = (scipy.special.log_softmax(x.reshape(-1, x.shape[-1]), -1) for x in (truth, found))
    return np.stack([p.argmax(-1) != q.argmax(-1), (np.exp(p) * (p - q)).sum(-1)])
