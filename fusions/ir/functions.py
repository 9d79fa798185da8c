"""Indexes a model's graph and its functions. A function body is known by what holds at all its calls."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import TopologicalSorter

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, ValueInfoProto, helper

from .constant_folding import constant
from .graph import Graph, Node, Value
from .inlined_size import Key, called, key_of, require_inlinable
from .type_inference import infer


def graphs(model: ModelProto, folder: str) -> Iterator[Graph]:
    """The main graph, then each function that is called, after all of its callers."""
    require_inlinable(model)
    functions = {key_of(f): f for f in model.functions}
    callees = {key: functions.keys() & set(called(function.node)) for key, function in functions.items()}
    calls: dict[Key, list[Node]] = defaultdict(list)

    def noting_calls(graph: Graph) -> Graph:
        if functions:
            for node in graph.nodes():
                calls[key_of(node.proto)].append(node)
        return graph

    main = Graph(model, model.graph, folder)
    infer(main)
    found = [noting_calls(main)]
    for key in reversed(list(TopologicalSorter(callees).static_order())):
        if calls[key]:
            found.append(noting_calls(_body(model, functions[key], calls[key], folder)))
    return iter(found)


def _body(model: ModelProto, function: FunctionProto, calls: list[Node], folder: str) -> Graph:
    first, *others = (_attributes(function, call) for call in calls)
    agreed = {name: value for name, value in first.items() if all(o.get(name) == value for o in others)}
    graph = Graph(model, function, folder, {name: a for name, a in agreed.items() if not a.ref_attr_name})
    declarations = []
    for slot, name in enumerate(function.input):
        passed = [value for call in calls if (value := call.optional_input(slot))]
        graph.top.values[name].default = next((value.default for value in passed if value.default), None)
        if len(passed) == len(calls):
            declarations.append(_common_type(name, passed))
            array = constant(passed[0])
            if array is not None and all(np.array_equal(array, constant(value)) for value in passed):  # type: ignore[arg-type]
                graph.top.values[name].folded = array
    infer(graph, declarations)
    return graph


def _attributes(function: FunctionProto, call: Node) -> dict[str, AttributeProto]:
    outer = call.scope.graph.arguments
    return {a.name: outer.get(a.ref_attr_name, a) for a in [*function.attribute_proto, *call.proto.attribute]}


def _common_type(name: str, values: list[Value]) -> ValueInfoProto:
    if len({value.dtype for value in values}) > 1 or not values[0].dtype:
        return ValueInfoProto(name=name)
    shapes = [shape for value in values if (shape := value.shape) is not None]
    if len(shapes) < len(values) or len(set(map(len, shapes))) > 1:
        return helper.make_tensor_value_info(name, values[0].dtype, None)
    # Two dimensions get the same symbol exactly when they are equal at every call.
    dims = [sizes[0] if len(set(sizes)) == 1 else repr(sizes) for sizes in zip(*shapes, strict=True)]
    return helper.make_tensor_value_info(name, values[0].dtype, dims)
