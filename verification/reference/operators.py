"""Every operator that the reference defines itself."""

from types import MappingProxyType

from . import arithmetic, fused, movement

OPERATORS = MappingProxyType({**arithmetic.DEFINITIONS, **movement.DEFINITIONS, **fused.DEFINITIONS})
FUSED = frozenset(fused.DEFINITIONS)
