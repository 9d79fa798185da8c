"""The built-in rules, in the order in which they run. A later rule may absorb an earlier one's result."""

from typing import Any

from ..rewrite.rule import Rule
from .activations.bias_gelu import bias_gelu
from .activations.bias_split_gelu import bias_split_gelu
from .activations.fast_gelu import fast_gelu
from .activations.gelu import gelu
from .activations.quick_gelu import quick_gelu
from .attention import attention
from .cleanup import CLEANUPS, LAST_CLEANUP
from .norms.group_norm import group_norm
from .norms.layer_norm import layer_norm
from .norms.rms_norm import rms_norm
from .norms.skip_norms import skip_layer_norm, skip_rms_norm
from .packed_qkv import packed_qkv
from .rotary import rotary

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
    packed_qkv,
    LAST_CLEANUP,
)
