"""A runtime also runs dead nodes, and plans its memory by the declared shapes. Float64 reads neither."""

from ..cut.cut_points import CutPoints
from ..pair import Pair
from ..plan.filters import behind_filters


def differs_beyond_values(pair: Pair, cut_points: CutPoints) -> bool:
    """Whether the result has dead nodes, or declarations that are new and that nothing else will try.

    Those of a model that has changed are tried at many sizes anyway, unless the data decide its sizes.
    """
    before, after, new = pair.before.proto.graph, pair.after.proto.graph, cut_points.new
    is_declared = (after.value_info and after.value_info != before.value_info) or after.input != before.input
    is_untried = not cut_points.changed_outputs() or behind_filters(new, with_cuts=True)
    return new.has_dead_nodes or bool(is_declared and is_untried)
