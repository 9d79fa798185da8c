"""Walks and counts the nodes of a model."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

_WITH_GRAPHS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


def qualified(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"


def label(node: NodeProto) -> str:
    return f"{node.op_type} {node.name or ''.join(node.output[:1])!r}"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute[:]:  # a slice is read in one call, and so much sooner
        if attribute.type in _WITH_GRAPHS:
            yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Those of the graph, its subgraphs and, once each, the functions that are called."""
    uncalled = {(f.domain, f.name, f.overload): f for f in model.functions}
    pending = [model.graph.node]
    for nodes in pending:
        for node in nested(nodes):
            yield node
            if uncalled and (function := uncalled.pop((node.domain, node.op_type, node.overload), None)):
                pending.append(function.node)


def operators(model: ModelProto) -> Counter[str]:
    return Counter(map(qualified, all_nodes(model)))


def reads(node: NodeProto) -> Iterator[str]:
    """The names that a node takes from around it, with those that its subgraphs take."""
    yield from filter(None, node.input[:])
    for graph in subgraphs(node):
        own = {entry.name for entry in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(entry.name for entry in graph.output)]
        yield from (name for name in used if name not in own)


def scheduled(nodes: Iterable[NodeProto], outputs: Iterable[str]) -> list[tuple[NodeProto, list[str]]]:
    """Each node, with the tensors that nothing needs after it."""
    steps: list[tuple[NodeProto, list[str]]] = [(node, []) for node in nodes]
    last = {name: finished for node, finished in steps for name in (*node.output, *reads(node))}
    for name in last.keys() - set(outputs):
        last[name].append(name)
    return steps


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor."""
    nodes = [node for body in (model.graph, *model.functions) for node in nested(body.node)]  # type: ignore[attr-defined]
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def opset(model: ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def named_tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """The initializers and the values of Constants, each under the name by which nodes read it."""
    yield from ((tensor.name, tensor) for tensor in tensors(model) if tensor.name)
    for node in all_nodes(model):
        if node.op_type == "Constant":
            yield from ((node.output[0], a.t) for a in node.attribute if a.HasField("t"))


def defined(graph: GraphProto) -> set[str]:
    stored = (tensor.name for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)))
    return {"", *stored, *(entry.name for entry in graph.input), *(name for node in graph.node for name in node.output)}


def undefined(graph: GraphProto) -> list[str]:
    """The tensors that its nodes or its outputs need, and that nothing gives."""
    needed, there = (*(e.name for e in graph.output), *(n for node in graph.node for n in reads(node))), defined(graph)
    return [name for name in dict.fromkeys(needed) if name not in there]
