"""Whether a valid variant was fused into the right operator, with nothing of the site left behind."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import GraphProto, NodeProto

from fusecheck.generators import Case
from fusecheck.generators.contexts import ANY_NUMBER
from fusecheck.generators.patterns import PATTERNS

from ..judge.finding import Finding, Kind
from ..judge.run.compare.device import ADAPTERS
from ..model import traverse
from ..model.model import Model


def missed(case: Case, after: Model) -> Finding | None:
    fused = sum(after.operators[name] for name in case.fused_as)
    if case.fused_as and fused < case.sites:
        return Finding(
            Kind.MISSED, "", f"{fused} of {case.sites} valid sites became {' or '.join(sorted(case.fused_as))}."
        )
    working = _working(after)
    # A node that only computes a constant is no part of the site. If nothing reads it, it is reported as dead below.
    free = case.fused_as | ADAPTERS | (after.operators.keys() - working.keys()) if case.fused_as else {"Constant"}
    left = Counter({name: count for name, count in after.operators.items() if name not in free}) - case.may_remain
    if not case.fused_as and after.has_allowzero:
        left["allowzero"] = 1
    if left:
        return Finding(Kind.MISSED, "left over", f"Left of the site: {', '.join(sorted(left))}.")
    if case.fused_as and (unfused := _not_rewritten(case, after, working)):
        return unfused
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


def _not_rewritten(case: Case, after: Model, new: Counter[str]) -> Finding | None:
    """Compare with the original, which may hold the fused operator already, and then nothing but adapters."""
    if case.pattern in PATTERNS and case.traits.get("form") == "standard":
        return None  # it is written with the standard's fused operator, and with the adapters that this needs
    before = Model(case.model)
    old = _working(before)
    # What `beside` allows is added in multiples of ANY_NUMBER. The rest counts the nodes around the sites.
    around = Counter({name: count % ANY_NUMBER for name, count in case.may_remain.items()})
    site, gained = old - around, after.operators - before.operators
    if site.keys() <= case.fused_as and site.total() <= case.sites:
        # Each site is its fused operator already, and all that may be left to do is to transpose a weight.
        is_left = after.operators["Transpose"] - new["Transpose"] > case.may_remain["Transpose"]
        return Finding(Kind.MISSED, "left over", "Left of the site: Transpose.") if is_left else None
    if sum((old - new)[name] for name in site) < case.sites:
        return Finding(Kind.MISSED, "", f"The nodes of a site are still there: {', '.join(sorted(site))}.")
    if sum(gained[name] for name in case.fused_as) >= case.sites:
        return None
    # No new operator shows that each site was fused, so only the absence of its other nodes can.
    left = new - case.may_remain - Counter(dict.fromkeys(case.fused_as, case.sites))
    if kept := sorted(left.keys() & site.keys()):
        return Finding(Kind.MISSED, "left over", f"Left of the site: {', '.join(kept)}.")
    return None


def _working(model: Model) -> Counter[str]:
    """The operators that work on the inputs' values. To fold constants or to drop an Identity is not to fuse."""
    constants = {"", *(tensor.name for graph in _graphs(model) for tensor in graph.initializer)}
    working: Counter[str] = Counter()
    for node in traverse.all_nodes(model.proto):
        operands = node.input[:1] if node.op_type == "CastLike" else traverse.reads(node)
        if node.op_type == "Shape" or constants.issuperset(operands):
            constants.update(node.output)
        elif node.op_type != "Identity":
            working[traverse.qualified(node)] += 1
    return working


def _graphs(model: Model) -> Iterator[GraphProto]:
    yield model.proto.graph
    yield from (graph for node in traverse.all_nodes(model.proto) for graph in traverse.subgraphs(node))
