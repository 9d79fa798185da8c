"""The known faults of DirectML's kernels."""

from ...reference.operators import OPERATORS
from ..known_faults import KnownFault

DIRECTML_FAULTS = (
    KnownFault(
        "com.microsoft::FastGelu",
        "FastGelu computes the erf form",
        OPERATORS["com.microsoft::Gelu"],
        "(float[256] x) => (float[256] y) {y = com.microsoft.FastGelu(x)}",
    ),
)
