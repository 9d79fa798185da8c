"""Every operator that the reference defines itself."""

from types import MappingProxyType

from .nn import attention, conv_pool, experts, fused, linear, quantized, recurrent, sampling
from .nn.decoding import grouped_query, linear_attention
from .ops import arithmetic, casts, contracts, movement, reductions, resize, sequences

FAMILIES = (
    *(arithmetic, casts, contracts, movement, reductions, resize, sequences),
    *(attention, conv_pool, experts, fused, linear, quantized, recurrent, sampling),
    *(grouped_query, linear_attention),
)
_DEFINED = {name: rule for family in FAMILIES for name, rule in family.DEFINITIONS.items()}
_ACTIVATED = "Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "MatMul", "Sum"
OPERATORS = MappingProxyType(
    _DEFINED | {f"com.microsoft.dml::DmlFused{name}": linear.with_activation(_DEFINED[name]) for name in _ACTIVATED}
)
QUANTIZED = frozenset([*quantized.DEFINITIONS, "com.microsoft::QMoE"])
FUSED = frozenset(
    [*fused.DEFINITIONS, *attention.DEFINITIONS, *grouped_query.DEFINITIONS, *linear_attention.DEFINITIONS]
)
