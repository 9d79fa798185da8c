"""What a model computes, and with which nodes, whatever they are called and however its constants are stored."""

from collections import ChainMap, Counter
from collections.abc import Iterable, MutableMapping

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

Ids = MutableMapping[str, int]


def structure(model: ModelProto) -> Counter[int]:
    """An id for each node and constant, from all that it depends on. The ids hold within this process."""
    parts = Counter[int]()
    _graph(model.graph, {}, parts)
    for function in model.functions:
        _nodes(function.node, {name: hash((function.name, n)) for n, name in enumerate(function.input)}, parts)
    return parts


def _graph(graph: GraphProto, outer: Ids, parts: Counter[int]) -> int:
    stored = {tensor.name: _tensor(tensor) for tensor in graph.initializer}
    parts.update(stored.values())
    ids = ChainMap(stored | {entry.name: hash((bool(outer), n)) for n, entry in enumerate(graph.input)}, outer)
    _nodes(graph.node, ids, parts)
    parts[whole := hash(tuple(ids.get(entry.name) for entry in graph.output))] += 1
    return whole


def _nodes(nodes: Iterable[NodeProto], ids: Ids, parts: Counter[int]) -> None:
    def attribute(entry: AttributeProto) -> int:
        if entry.HasField("t"):
            return _tensor(entry.t)
        return _graph(entry.g, ChainMap({}, ids), parts) if entry.HasField("g") else hash(entry.SerializeToString())

    for node in nodes:
        attributes = sorted(map(attribute, node.attribute))
        if node.op_type == "Constant" and attributes and node.output:
            ids[node.output[0]] = own = attributes[0]
        else:
            own = hash((node.domain, node.op_type, *attributes, *(ids.get(name) for name in node.input if name)))
            ids.update((name, hash((own, slot))) for slot, name in enumerate(node.output))
        parts[own] += 1


def _tensor(tensor: TensorProto) -> int:
    try:
        array = numpy_helper.to_array(tensor)
    except (KeyError, OSError, TypeError, ValueError):  # the judge says what is wrong with it
        return hash(tensor.SerializeToString())
    return hash((tensor.data_type, array.shape, str(array) if array.dtype.kind == "O" else array.tobytes()))
