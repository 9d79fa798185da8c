"""The known faults of ONNX Runtime's CPU provider."""

from functools import partial
from typing import Any

import numpy as np

from ...reference.bounded_tensor import Tensor
from ...reference.nn.fused import in_one_pass
from ...reference.operation import Operation
from ...reference.registry import OPERATORS
from ..known_faults import KnownFault, unbounded


def large_mean(operator: str, operands: str, fixed_in: str = "") -> KnownFault:
    return KnownFault(
        operator,
        f"{operator.rpartition('::')[2]} loses precision when the mean is large",
        partial(OPERATORS[operator], norm=in_one_pass),
        f"(float[4, 64] x, float[64] g) => (float[4, 64] y) {{y = {operator.replace('::', '.')}({operands})}}",
        example_mean=300,
        fixed_in=fixed_in,
    )


_LATE_CAP = KnownFault(
    "Attention",
    "Attention caps its scores after the mask, so that hidden keys count",
    unbounded("Attention", lambda op, *x: bool(op.get("softcap") and (x[3] or x[6] or op.get("is_causal")))),
    "(float[1, 1, 4, 8] x) => (float[1, 1, 4, 8] y) {y = Attention<softcap = 0.5, is_causal = 1>(x, x, x)}",
    fixed_in="1.27",
    opset=23,
)


def _finds_nothing(op: Operation, x: Tensor, *_: object) -> Any:
    pooled = OPERATORS["MaxPool"](op, x)
    return (pooled[0] if isinstance(pooled, list) else pooled).value == -np.inf


_FINITE_FLOOR = KnownFault(
    "MaxPool",
    "MaxPool gives the lowest finite number for a window of -inf",
    unbounded("MaxPool", _finds_nothing),
    "(float[1, 1, 4] x) => (float[1, 1, 3] y) <float c = {-inf}> {t = Min(x, c) y = MaxPool<kernel_shape = [2]>(t)}",
)
NORM_FAULTS = (
    large_mean("LayerNormalization", "x, g", fixed_in="1.27"),
    large_mean("com.microsoft::SkipLayerNormalization", "x, x, g", fixed_in="1.30"),
)
CPU_FAULTS = (*NORM_FAULTS, _LATE_CAP, _FINITE_FLOOR)
