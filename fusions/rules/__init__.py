"""The built-in rules, in the order in which they run. A later rule may absorb an earlier one's result."""

from typing import Any

from ..rewriting import Rule
from .attention import attention
from .bias_gelu import bias_gelu
from .bias_split_gelu import bias_split_gelu
from .cleanup import CLEANUPS, LAST_CLEANUP
from .fast_gelu import fast_gelu
from .gelu import gelu
from .group_norm import group_norm
from .layer_norm import layer_norm
from .quick_gelu import quick_gelu
from .rms_norm import rms_norm
from .rotary import rotary
from .skip_norms import skip_layer_norm, skip_rms_norm

RULES: tuple[Rule[Any], ...] = (
    *CLEANUPS,
    gelu,
    fast_gelu,
    bias_split_gelu,
    bias_gelu,
    group_norm,
    layer_norm,
    rms_norm,
    rotary,
    attention,
    skip_layer_norm,
    skip_rms_norm,
    quick_gelu,
    LAST_CLEANUP,
)
