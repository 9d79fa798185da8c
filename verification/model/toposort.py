"""Sorts a model's nodes, and finds what makes that impossible."""

from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, GraphProto

from ..base.errors import BadInput
from . import traverse
from .model import Model


class Malformed(BadInput):
    """The file parses, but its graph is faulty."""


def put_in_order(model: Model) -> bool:
    """Sort the nodes topologically, as runtimes do on loading. Returns whether any had to move."""
    return any([_order(model, body, set()) for body in (model.proto.graph, *model.proto.functions)])  # type: ignore[arg-type] # noqa: C419


def _order(model: Model, body: GraphProto | FunctionProto, outer: set[str]) -> bool:
    given = {entry if isinstance(entry, str) else entry.name for entry in body.input}
    if isinstance(body, GraphProto):
        given.update(tensor.name for tensor in [*body.initializer, *(s.values for s in body.sparse_initializer)])
    nodes = list(body.node)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in given or producers.setdefault(name, index) != index:
                raise Malformed(f"{model.name} defines the tensor {name!r} twice")
    visible, needs = outer | given | producers.keys(), [list(traverse.reads(node)) for node in nodes]
    wanted = [*(name for names in needs for name in names), *(e if isinstance(e, str) else e.name for e in body.output)]
    if missing := next((name for name in wanted if name not in visible), ""):
        raise Malformed(f"{model.name} reads the tensor {missing!r}, which nothing defines")
    moved = [_order(model, graph, visible) for node in nodes for graph in traverse.subgraphs(node)]
    parents = {index: [producers[name] for name in names if name in producers] for index, names in enumerate(needs)}
    if all(parent < index for index, listed in parents.items() for parent in listed):
        return any(moved)
    try:
        position = {id(nodes[index]): rank for rank, index in enumerate(TopologicalSorter(parents).static_order())}
    except CycleError as error:
        raise Malformed(f"{model.name} has a cycle through {traverse.label(nodes[error.args[1][0]])}") from error
    body.node.sort(key=lambda node: position[id(node)])
    return True
