"""The built-in patterns."""

from .activations.bias_gelu import BIAS_GELU
from .activations.bias_split_gelu import BIAS_SPLIT_GELU
from .activations.fast_gelu import FAST_GELU
from .activations.gelu import GELU
from .activations.quick_gelu import QUICK_GELU
from .attention import ATTENTION
from .cleanup import CLEANUP
from .norms.group_norm import GROUP_NORM
from .norms.layer_norm import LAYER_NORM
from .norms.rms_norm import RMS_NORM
from .norms.skip_layer_norm import SKIP_LAYER_NORM
from .norms.skip_rms_norm import SKIP_RMS_NORM
from .packed_qkv import PACKED_QKV
from .rotary import ROTARY

PATTERNS = {
    pattern.name: pattern
    for pattern in (
        GELU,
        FAST_GELU,
        BIAS_SPLIT_GELU,
        GROUP_NORM,
        CLEANUP,
        QUICK_GELU,
        BIAS_GELU,
        LAYER_NORM,
        RMS_NORM,
        SKIP_LAYER_NORM,
        SKIP_RMS_NORM,
        ATTENTION,
        ROTARY,
        PACKED_QKV,
    )
}
