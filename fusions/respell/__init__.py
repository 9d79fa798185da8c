"""Other spellings of single nodes, for a runtime that gets the usual one wrong. See docs/providers.md."""

from . import attention, formulas, general, layouts, moves, quantized, sampling, windows
from .spelling import Respelt, Spelling, respell

# The narrowest change first.
SPELLINGS = {
    spelling.name: spelling
    for spelling in (
        general.without_allowzero,
        general.default_scale,
        layouts.explicit_broadcast,
        moves.positive_indices,
        moves.slices,
        windows.explicit_pads,
        windows.cropped,
        windows.two_axes,
        layouts.another_rank,
        layouts.last_axis,
        general.wider_type,
        general.fence,
        general.barrier,
        formulas.formula,
        quantized.arithmetic,
        moves.gathers,
        sampling.weighted_sums,
        attention.unfused_attention,
        general.function_body,
        windows.taps,
        general.on_cpu,
    )
}
LAST_RESORT = general.on_cpu

__all__ = ["LAST_RESORT", "SPELLINGS", "Respelt", "Spelling", "respell"]
