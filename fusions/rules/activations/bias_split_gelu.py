"""GEGLU. The Gelu is already one node.

x + bias ─┬─ left half ────────── Mul
          └─ right half ── Gelu ───┘
"""

from collections.abc import Iterator

from ...guards import Guard, mismatch
from ...ir.graph import Node, Value
from ...match.layouts import taken
from ...match.scalar_matcher import Site
from ...rewrite.rule import Operand, Replacement, Rule
from ...rewrite.weights import known_shape
from .bias_gelu import bias_vector, biased

HALVES_OF_ONE_TENSOR = Guard("halves-of-one-tensor", "the halves come from {} and from {}")
SPLITS_LAST_AXIS = Guard("splits-last-axis", "{} cuts another axis than the last")
TAKES_HALF = Guard("takes-half", "{} takes {} of a width of {}, not its {} half")
RANK_3 = Guard("rank-3", "BiasSplitGelu needs an input of rank 3, and {} has rank {}")


def _find(gelu: Node) -> Iterator[Site]:
    right = gelu.inputs[0]
    if not (right_cut := right.made_by("Slice", "Split")):
        return
    for mul in [node for node in gelu.output.uses if node.op == "Mul"]:
        left = mul.inputs[mul.inputs[0] is gelu.output]
        if not (left_cut := left.made_by("Slice", "Split")):
            continue
        whole = right_cut.inputs[0]
        HALVES_OF_ONE_TENSOR.require(left_cut.inputs[0] is whole, left_cut.inputs[0], whole)
        add = whole.made_by("Add")
        nodes = frozenset([add or gelu, left_cut, right_cut, gelu, mul])
        if add is None or any(node.scope is not mul.scope for node in nodes):
            raise mismatch(f"no bias is added to {whole} beside it")
        x, bias = biased(add)
        shape = known_shape(whole)
        if not isinstance(width := shape[-1], int):
            raise mismatch(f"the width of {whole} is not known")
        for side, value, cut, start in ("left", left, left_cut, 0), ("right", right, right_cut, width / 2):
            held = _columns(cut, value, len(shape), width)
            is_half = (held.start, held.stop, held.step) == (start, start + width / 2, 1)
            TAKES_HALF.require(is_half, cut.label, f"{held.start}:{held.stop}:{held.step}", width, side)
        yield Site(x, mul.output, nodes, {"bias": bias})


def _columns(cut: Node, part: Value, rank: int, width: int) -> range:
    """The positions along the last axis that `part` holds."""
    if (cuts := taken(part)) is None:
        raise mismatch(f"the bounds of {cut.label} are not known")
    for axis in cuts:
        SPLITS_LAST_AXIS.require(axis == rank - 1, cut.label)
    return next(iter(cuts.values()), range(width))


def _emit(site: Site, new: Replacement) -> Operand:
    rank = len(known_shape(site.x))
    RANK_3.require(rank == 3, site.x, rank)
    return new.fused(site.x, bias_vector(site, new))


bias_split_gelu = Rule("bias-split-gelu", frozenset(["com.microsoft::Gelu"]), _find, _emit)
