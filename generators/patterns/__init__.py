"""The built-in patterns."""

from .attention import ATTENTION
from .bias_gelu import BIAS_GELU
from .bias_split_gelu import BIAS_SPLIT_GELU
from .cleanup import CLEANUP
from .fast_gelu import FAST_GELU
from .gelu import GELU
from .group_norm import GROUP_NORM
from .layer_norm import LAYER_NORM
from .quick_gelu import QUICK_GELU
from .rms_norm import RMS_NORM
from .rotary import ROTARY
from .skip_layer_norm import SKIP_LAYER_NORM
from .skip_rms_norm import SKIP_RMS_NORM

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
    )
}
