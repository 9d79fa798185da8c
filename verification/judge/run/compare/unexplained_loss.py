"""Finds a fault that hides in the noise of a quantization: a channel that is shifted, or scaled.

Rounding a weight moves a result in proportion to the input, and in a direction of its own. So it leaves nothing at an
input of zero, and over many random inputs it hardly follows the result itself. A dropped bias and a wrong scale do.
"""

import re

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ....reference.evaluator import Evaluation, EvaluationError
from ....reference.modes import ErrorBounded, Mode, ValuesOnly
from ....reference.registry import QUANTIZED
from ....reference.tolerant_modes import Change, LossTolerance
from ...finding import Difference, Measure
from ...pair import Pair
from ...prepare.inputs.roles import has_fixed_scales
from .tolerance import Comparison, Outputs

NEARLY_ZERO = 2.0**-20  # at zero itself, a dynamic quantization has no range
ROWS, FEWEST_ROWS, MOST_DRAWS = 256, 32, 32
# By chance, noise follows the result by its own share over √32, as a block has 32 weights. This is six times that.
CHANCE = 1.1


def unexplained_loss(pair: Pair) -> Difference | None:
    """Raises EvaluationError or CannotJudge if the test cannot be made."""
    feed = pair.feeds[0]
    floats = [name for name in pair.before.required if is_float(feed[name].dtype) and feed[name].size]
    if floats and pair.gained.keys() & QUANTIZED:
        with np.errstate(all="ignore"):
            # Noise would leave the range for which an activation's scale was calibrated.
            return _shift(pair, feed, floats) or (None if has_fixed_scales(pair.after) else _gain(pair, feed, floats))
    return None


def _run(pair: Pair, model: Model, feed: Feed, mode: Mode) -> Outputs:
    return Evaluation(model, feed, mode, pair.terms.definitions).outputs


def _shift(pair: Pair, feed: Feed, floats: list[str]) -> Difference | None:
    """A difference at zero. Calibration may have corrected a bias, so it counts only if the feed is better without."""
    zero = feed | {name: feed[name] * np.float64(NEARLY_ZERO) for name in floats}
    before = Evaluation(pair.before, zero, ErrorBounded(pair.irrationals), pair.terms.definitions)
    found = Comparison(pair, zero, before).difference()
    if not found or found.measure != Measure.ELEMENT or not before.outputs[found.tensor].unit:
        return None
    shift, error = (
        np.subtract(*(_run(pair, model, x, ValuesOnly())[found.tensor].value for model in (pair.after, pair.before)))
        for x in (zero, feed)
    )
    if shift.shape == error.shape and (error * shift).sum() > 0.75 * np.square(shift).sum():
        return Difference(found.tensor, Measure.SHIFT, found.error, found.bound, found.index)
    return None


def _gain(pair: Pair, feed: Feed, floats: list[str]) -> Difference | None:
    """A channel whose slope against the original's is further from 1 than half a step in each weight could take it.

    Or one whose weights are off by more than a step on average. Rounding gives 0.3, and calibration about 0.5.
    """
    is_linear = not any(re.search("Softmax|Attention|MoE|LSTM", name) for name in pair.after.operators)
    axis = 1 if any("Conv" in name for name in pair.before.operators) else -1
    for name, (truth, found, step) in _on_noise(pair, feed, floats, axis).items():
        if len(truth) < FEWEST_ROWS:
            continue
        truth, found = truth - truth.mean(0), found - found.mean(0)
        size = truth.std(0)
        gain = (truth * found).mean(0) / size**2
        noise = (found - gain * truth).std(0) / size
        step = np.sqrt(np.square(step).mean(0)) / size
        limit = np.maximum(CHANCE * noise + 2 * noise**2, step / 2)
        if (excess := np.nan_to_num(np.abs(gain - 1) - limit, posinf=0)).max(initial=0) > 1e-3:
            worst = int(excess.argmax())
            return Difference(name, Measure.GAIN, float(gain[worst]), float(limit[worst]), (worst,))
        if is_linear and (excess := np.nan_to_num(noise - step, posinf=0)).max(initial=0) > 1e-3:
            worst = int(excess.argmax())
            return Difference(name, Measure.NOISE, float(noise[worst]), float(step[worst]), (worst,))
    return None


def _on_noise(pair: Pair, feed: Feed, floats: list[str], axis: int) -> dict[str, list[Array]]:
    """For each output, as [row, channel]: the original's values, the result's, and what one step moves them by."""
    random, first, rows = np.random.default_rng(0), feed[floats[0]], dict[str, list[list[Array]]]()
    each = first.size // first.shape[axis] if first.ndim > 1 else 1
    copies = -(-ROWS // each)

    def draw(copies: int) -> None:
        batch = {
            n: np.concatenate([x] * copies) if x.ndim and n in pair.before.required else x for n, x in feed.items()
        }
        batch |= {name: random.normal(0, feed[name].std(dtype=np.float64), batch[name].shape) for name in floats}
        mode = LossTolerance(Mode(), Mode(), True, False, False, Change(True, False))
        mode.calibrated_steps = 1
        found = _run(pair, pair.after, batch, mode)
        for name, truth in _run(pair, pair.before, batch, ValuesOnly()).items():
            if truth.unit and len(truth.shape) > 1 and truth.value.size and truth.shape == found[name].shape:
                arrays = truth.value, found[name].value, found[name].error
                rows.setdefault(name, []).append([np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in arrays])

    try:
        draw(copies)
    except EvaluationError:  # the batch size is built in
        for _ in range(min(copies, MOST_DRAWS)):
            draw(1)
    return {name: [*map(np.concatenate, zip(*draws, strict=True))] for name, draws in rows.items()}
