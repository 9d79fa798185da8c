"""Counts a model's nodes as they would be inlined, without inlining them.

ONNX's shape inference, checker and inliner visit a function's body once for each call, and cannot be interrupted.
So a few functions that each call the next twice would keep them busy for hours.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from .graph import bodies

MOST_NODES = 1_000_000
DEEPEST_CALLS = 64
Key = tuple[str, str, str]  # a function's domain, name and overload


@dataclass
class _Size:
    """A function may be passed a graph as an attribute. `copies` says how often each such graph would be inlined."""

    nodes: int = 0
    depth: int = 0
    copies: Counter[str] = field(default_factory=Counter)

    def add(self, other: "_Size", times: int = 1) -> None:
        self.nodes += times * other.nodes
        self.depth = max(self.depth, other.depth)
        self.copies.update({name: times * count for name, count in other.copies.items()})


def beyond_limits(model: ModelProto) -> str:
    """Why the model's functions cannot be inlined, in words that follow its name. Empty if they can."""
    if not model.functions:
        return ""
    functions = {key_of(f): f for f in model.functions}
    callees = {key: functions.keys() & called(f.node, f.attribute_proto) for key, f in functions.items()}
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError:
        return "has functions that call themselves"
    sizes: dict[Key, _Size] = {}
    defaults: dict[Key, dict[str, _Size]] = {}
    for key in order:
        function = functions[key]
        defaults[key] = {each.name: _of_attribute(each, sizes, defaults) for each in function.attribute_proto}
        sizes[key] = _of_nodes(function.node, sizes, defaults)
        if sizes[key].depth >= DEEPEST_CALLS:
            return f"has functions that are nested more than {DEEPEST_CALLS} deep"
    if _of_nodes(model.graph.node, sizes, defaults).nodes > MOST_NODES:
        return f"is beyond the limit of {MOST_NODES:,} nodes, once its functions are inlined"
    return ""


def require_inlinable(model: ModelProto) -> None:
    if excess := beyond_limits(model):
        raise ValueError(f"the model {excess}")


def key_of(named: FunctionProto | NodeProto) -> Key:
    """Of a function, or of the one that a node would call. The standard domain has two names."""
    name = named.name if isinstance(named, FunctionProto) else named.op_type
    return "" if named.domain == "ai.onnx" else named.domain, name, named.overload


def called(nodes: Iterable[NodeProto], attributes: Iterable[AttributeProto] = ()) -> Iterator[Key]:
    """What the nodes call, with those in their subgraphs and in the graphs of `attributes`."""
    for node in nodes:
        yield key_of(node)
        yield from called((), node.attribute)
    for attribute in attributes:
        for body in bodies(attribute):
            yield from called(body.node)


def _of_nodes(
    nodes: Iterable[NodeProto], sizes: Mapping[Key, _Size], defaults: Mapping[Key, dict[str, _Size]]
) -> _Size:
    """A call counts as a node too, since it takes time even if its function is empty."""
    total = _Size()
    for node in nodes:
        total.nodes += 1
        key = key_of(node)
        passed = {each.name: _of_attribute(each, sizes, defaults) for each in node.attribute}
        if callee := sizes.get(key):
            total.add(_Size(callee.nodes, callee.depth + 1))
            for name, size in (defaults[key] | passed).items():
                total.add(size, callee.copies[name])
        else:
            for size in passed.values():
                total.add(size)
    return total


def _of_attribute(
    attribute: AttributeProto, sizes: Mapping[Key, _Size], defaults: Mapping[Key, dict[str, _Size]]
) -> _Size:
    if attribute.ref_attr_name:
        return _Size(copies=Counter([attribute.ref_attr_name]))
    return _of_nodes((node for body in bodies(attribute) for node in body.node), sizes, defaults)
