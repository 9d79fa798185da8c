"""Every operator that the reference defines itself."""

from types import MappingProxyType

from . import arithmetic, attention, casts, fused, linear, movement, quantized, reductions, sequences, windows

FAMILIES = arithmetic, attention, casts, fused, linear, movement, quantized, reductions, sequences, windows
OPERATORS = MappingProxyType({name: rule for family in FAMILIES for name, rule in family.DEFINITIONS.items()})
FUSED = frozenset([*fused.DEFINITIONS, *attention.DEFINITIONS])
