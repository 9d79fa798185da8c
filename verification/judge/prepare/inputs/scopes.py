"""Sibling branches may use one name for different tensors. What follows tensors by name must keep those apart."""

import copy
from collections import Counter
from itertools import count

from onnx import GraphProto

from ....model.model import Model
from ....model.traverse import defined, nested, subgraphs


def with_unique_names(model: Model) -> Model:
    """The main graph keeps its names."""
    graphs = [graph for node in nested(model.proto.graph.node) for graph in subgraphs(node)]
    names = Counter(name for graph in (model.proto.graph, *graphs) for name in defined(graph) if name) if graphs else {}
    if max(names.values(), default=1) == 1:
        return model
    proto, numbers = copy.deepcopy(model.proto), count()

    def rename(graph: GraphProto, outer: dict[str, str]) -> None:
        number = next(numbers)
        new = outer | {name: f"{name} (scope {number})" for name in defined(graph) if name and number}
        for entry in (*graph.input, *graph.output, *graph.value_info):
            entry.name = new.get(entry.name, entry.name)
        for tensor in graph.initializer:
            tensor.name = new.get(tensor.name, tensor.name)
        for node in graph.node:
            node.input[:], node.output[:] = ([new.get(n, n) for n in each] for each in (node.input, node.output))
            for inner in subgraphs(node):
                rename(inner, new)

    rename(proto.graph, {})
    return model.derived(proto)
