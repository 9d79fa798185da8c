"""Whether a valid variant was fused into the right operator, with nothing of the site left behind."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import GraphProto, NodeProto

from fusecheck.generators import Case

from ..compare.device import ADAPTERS
from ..compare.finding import Finding, Kind
from ..model import traverse
from ..model.model import Model


def missed(case: Case, after: Model) -> Finding | None:
    fused = sum(after.operators[name] for name in case.fused_as)
    if case.fused_as and fused < case.sites:
        return Finding(
            Kind.MISSED, "", f"{fused} of {case.sites} valid sites became {' or '.join(sorted(case.fused_as))}."
        )
    free = case.fused_as | (ADAPTERS if case.fused_as else {"Constant"})
    left = Counter({name: count for name, count in after.operators.items() if name not in free}) - case.may_remain
    if not case.fused_as and after.has_allowzero:
        left["allowzero"] = 1
    if left:
        return Finding(Kind.MISSED, "left over", f"Left of the site: {', '.join(sorted(left))}.")
    bodies: list[tuple[Iterable[NodeProto], Iterable[str], set[str]]] = [
        (f.node, f.output, set()) for f in after.proto.functions
    ]
    bodies += [
        (g.node, [o.name for o in g.output], {t.name for t in g.initializer} - after.inputs) for g in _graphs(after)
    ]
    for nodes_, outputs, stored in bodies:
        used = {*outputs, *(name for node in nodes_ for name in traverse.reads(node))}
        if dead := sorted(stored - used) + [traverse.label(node) for node in nodes_ if used.isdisjoint(node.output)]:
            return Finding(Kind.MISSED, "dead", f"Nothing reads {dead[0]}.")
    return None


def _graphs(model: Model) -> Iterator[GraphProto]:
    yield model.proto.graph
    yield from (graph for node in traverse.all_nodes(model.proto) for graph in traverse.subgraphs(node))
