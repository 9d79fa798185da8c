"""The known faults of ONNX Runtime's CPU provider."""

from functools import partial

from ...reference.fused import in_one_pass
from ...reference.operators import OPERATORS
from ..known_faults import KnownFault


def _large_mean(operator: str, operands: str, fixed_in: str) -> KnownFault:
    return KnownFault(
        operator,
        f"{operator.rpartition('::')[2]} loses precision when the mean is large",
        partial(OPERATORS[operator], norm=in_one_pass),
        f"(float[4, 64] x, float[64] g) => (float[4, 64] y) {{y = {operator.replace('::', '.')}({operands})}}",
        example_mean=300,
        fixed_in=fixed_in,
    )


CPU_FAULTS = (
    _large_mean("LayerNormalization", "x, g", fixed_in="1.27"),
    _large_mean("com.microsoft::SkipLayerNormalization", "x, x, g", fixed_in="1.30"),
)
