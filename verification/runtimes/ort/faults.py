"""The known faults of ONNX Runtime's CPU provider."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...reference.fused import normalized
from ...reference.operators import OPERATORS
from ...reference.tensor import Tensor
from ..known_faults import KnownFault


def _in_one_pass(x: Tensor, axes: Sequence[int], epsilon: Tensor, centre: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The variance as mean(x²) − mean(x)², whose error follows the mean and not the spread."""
    assert x.unit
    # Both sums round, and squaring the mean doubles its error.
    roundings = (1 + 2**2) * (1 + math.prod(x.shape[axis] for axis in axes) / 16)
    error = np.square(x.value).mean(tuple(axes), keepdims=True) * x.unit.accumulating
    return normalized(x, axes, epsilon.like(epsilon.value + 0 * error, epsilon.variance + roundings * error**2), centre)


def _large_mean(operator: str, operands: str, fixed_in: str) -> KnownFault:
    return KnownFault(
        operator,
        f"{operator.rpartition('::')[2]} loses precision when the mean is large",
        partial(OPERATORS[operator], norm=_in_one_pass),
        f"(float[4, 64] x, float[64] g) => (float[4, 64] y) {{y = {operator.replace('::', '.')}({operands})}}",
        example_mean=300,
        fixed_in=fixed_in,
    )


CPU_FAULTS = (
    _large_mean("LayerNormalization", "x, g", fixed_in="1.27"),
    _large_mean("com.microsoft::SkipLayerNormalization", "x, x, g", fixed_in="1.30"),
)
