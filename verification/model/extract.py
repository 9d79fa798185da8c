"""Makes some nodes of a graph into a model of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from . import traverse
from .index import Index
from .model import Model


@dataclass(frozen=True)
class Port:
    """An input or output of the new model. A size that varies is None, and so is a type or shape that nobody knows."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None

    @staticmethod
    def of(entry: ValueInfoProto) -> "Port":
        tensor = entry.type.tensor_type
        sizes = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
        return Port(entry.name, dtype, sizes if tensor.HasField("shape") else None)

    @property
    def declaration(self) -> ValueInfoProto:
        if self.dtype is None:
            return ValueInfoProto(name=self.name)
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)


@dataclass(frozen=True)
class Link:
    """How the graph's own tensor stands to a port: it may have another type, and the port's axes in `order`."""

    port: Port
    dtype: np.dtype[Any] | None = None
    order: tuple[int, ...] = ()


def cut_out(
    index: Index,
    places: Sequence[int],
    inputs: Iterable[Port],
    sources: Mapping[str, Link],
    results: Sequence[tuple[str, Link]],
) -> Model:
    source, nodes = index.model.proto, [index.nodes[place] for place in places]
    proto = ModelProto(
        ir_version=max(source.ir_version, 4), opset_import=source.opset_import, functions=source.functions
    )
    graph = proto.graph
    graph.name = "region"
    graph.input.extend(port.declaration for port in inputs)
    graph.output.extend(link.port.declaration for _, link in results)
    made = {name for node in nodes for name in node.output if name}
    used = dict.fromkeys([*(name for place in places for name in index.reads[place]), *(name for name, _ in results)])
    reserved = {entry.name for entry in (*graph.input, *graph.output)}
    taken = reserved | made | used.keys()

    def fresh(name: str) -> str:
        while name in taken:
            name += "'"
        taken.add(name)
        return name

    def adapt(name: str, steps: Sequence[tuple[str, dict[str, Any]]], last: str = "") -> str:
        for count, (operator, attributes) in enumerate(steps, 1):
            result = last if last and count == len(steps) else fresh(name)
            graph.node.append(helper.make_node(operator, [name], [result], **attributes))
            name = result
        return name

    direct = {name: link.port.name for name, link in results if name in made and not _steps(link, False)}
    # A node may be here for one of its results, while another is given.
    written = {name: fresh(name) for name in sorted((made | used.keys()) & reserved | made & sources.keys())} | direct
    read = written | {name: adapt(link.port.name, _steps(link, True)) for name, link in sources.items()}
    for node in nodes:
        graph.node.append(node)
        rename(graph.node[-1], read, written)
    for name, link in results:
        if direct.get(name) != link.port.name:
            adapt(read.get(name, name), _steps(link, False) or [("Identity", {})], link.port.name)
    _store(index, graph, {name: read.get(name, name) for name in used})
    return index.model.derived(proto)


def _steps(link: Link, inwards: bool) -> list[tuple[str, dict[str, Any]]]:
    steps: list[tuple[str, dict[str, Any]]] = []
    if link.order:
        steps.append(("Transpose", {"perm": list(link.order) if inwards else np.argsort(link.order).tolist()}))
    if link.dtype is not None and link.port.dtype is not None and link.dtype != link.port.dtype:
        steps.append(("Cast", {"to": helper.np_dtype_to_tensor_dtype(link.dtype if inwards else link.port.dtype)}))
    return steps


def _store(index: Index, graph: GraphProto, names: dict[str, str]) -> None:
    for name, local in names.items():
        if name in index.stored:
            graph.initializer.append(index.stored[name])
            graph.initializer[-1].name = local
        if name in index.sparse:
            graph.sparse_initializer.append(index.sparse[name])
            graph.sparse_initializer[-1].values.name = local
        if name in index.model.overridable:
            graph.input.add(name=local, type=index.model.overridable[name])


def rename(node: NodeProto, read: Mapping[str, str], written: Mapping[str, str]) -> None:
    node.input[:] = [read.get(name, name) for name in node.input]
    node.output[:] = [written.get(name, name) for name in node.output]
    for graph in traverse.subgraphs(node):
        own = {entry.name for entry in (*graph.input, *graph.initializer)}  # type: ignore[attr-defined]
        own.update(name for inner in graph.node for name in inner.output)
        outer = {name: local for name, local in read.items() if name not in own}
        for inner in graph.node:
            rename(inner, outer, {})
        for entry in graph.output:
            entry.name = outer.get(entry.name, entry.name)
