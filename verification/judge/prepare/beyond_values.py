"""A runtime also runs dead nodes, and plans its memory by the annotations. Float64 reads neither."""

from ...reference.ops.declared import has_size_from_data
from ..cut.cut_points import CutPoints
from ..pair import Pair


def differs_beyond_values(pair: Pair, cut_points: CutPoints) -> bool:
    """Whether the result has dead nodes that are new, or annotations that are new and that nothing else will try.

    Those of a model that has changed are tried at many sizes anyway, unless the data decide its sizes.
    """
    before, after, new = pair.before.proto.graph, pair.after.proto.graph, cut_points.new
    dead = [node for node in after.node if new.producers.keys().isdisjoint(node.output) and any(node.input)]
    if any(node not in before.node for node in dead):
        return True
    is_annotated = after.value_info and after.value_info != before.value_info
    return bool(is_annotated) and (not cut_points.changed_outputs() or any(map(has_size_from_data, new.nodes)))
