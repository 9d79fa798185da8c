"""Opens some sizes of a model that was written with fixed ones, and gives feeds in which they differ."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, shape_inference

from .builder import InvalidGraph
from .values import Array

Axes = Mapping[tuple[str, int], str | None]  # an input and one of its axes, with its symbol
MOST_FEEDS = 6


def open_sizes(model: ModelProto, axes: Axes) -> None:
    """Each declared shape becomes what ONNX infers without those sizes, and without what a caller may override."""
    inputs = {entry.name: entry.type.tensor_type.shape for entry in model.graph.input}
    for (name, axis), symbol in axes.items():
        inputs[name].dim[axis].Clear()
        if symbol:
            inputs[name].dim[axis].dim_param = symbol
    for entry in _declared(model.graph):
        for dim in entry.type.tensor_type.shape.dim:
            dim.Clear()
    bare = ModelProto.FromString(model.SerializeToString())
    fixed = [tensor for tensor in model.graph.initializer if tensor.name not in inputs]
    bare.graph.ClearField("initializer")
    bare.graph.initializer.extend(fixed)
    try:
        inferred = shape_inference.infer_shapes(bare, data_prop=True)
    except shape_inference.InferenceError as error:
        raise InvalidGraph(str(error)) from None
    for entry, learnt in zip(_declared(model.graph), _declared(inferred.graph, model.graph), strict=True):
        for dim, other in zip(entry.type.tensor_type.shape.dim, learnt.type.tensor_type.shape.dim, strict=False):
            if all(axes.values()) or not other.dim_param.startswith("unk__"):
                dim.CopyFrom(other)


def _declared(graph: GraphProto, like: GraphProto | None = None) -> Iterator[ValueInfoProto]:
    """Those of its results that `like` declares. Inference appends to them."""
    like = like or graph
    yield from (*graph.value_info[: len(like.value_info)], *graph.output)
    for node, other in zip(graph.node, like.node, strict=True):
        for attribute, twin in zip(node.attribute, other.attribute, strict=True):
            if attribute.HasField("g"):
                yield from _declared(attribute.g, twin.g)


def resized_feeds(feed: dict[str, Array], axes: Axes) -> Iterator[dict[str, Array]]:
    """Axes of one size change together, and then apart where no symbol ties them. Not all will fit the graph."""
    by_size, by_symbol = defaultdict(list), defaultdict(list)
    for place, symbol in axes.items():
        by_size[size := feed[place[0]].shape[place[1]]].append(place)
        by_symbol[size, symbol or place].append(place)
    changes = [(places, size + 2) for size, places in by_size.items()]
    changes += [(places, 1 if size > 1 else 3) for (size, _), places in by_symbol.items()]
    for places, size in changes[:MOST_FEEDS]:
        yield {
            name: np.resize(x, [size if (name, axis) in places else n for axis, n in enumerate(x.shape)])
            for name, x in feed.items()
        }
