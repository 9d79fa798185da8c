"""An editable index over a graph or function body.

The protos stay the store, so that whatever the rules do not touch survives byte for byte.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from graphlib import TopologicalSorter
from itertools import chain, count
from operator import call
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from .symbolic_dims import Shape

Array = NDArray[Any]
T = TypeVar("T")


class Memo(Protocol):
    def __call__(self, function: Callable[..., T], /, *arguments: object) -> T: ...


class Value:
    """A tensor. Equal symbolic dimensions are equal at run time; unknown ones get a symbol of their own."""

    __slots__ = (
        "default",
        "dtype",
        "folded",
        "initializer",
        "is_output",
        "name",
        "producer",
        "refined",
        "scope",
        "type",
        "uses",
        "varies",
    )

    def __init__(self, name: str, scope: Scope, producer: Node | None = None) -> None:
        self.name, self.scope, self.producer = name, scope, producer
        self.uses: dict[Node, None] = {}
        self.initializer: TensorProto | None = None
        self.default: TensorProto | None = None  # an initializer that a caller may override
        self.is_output = False
        self.dtype = 0
        self.type: TypeProto | None = None
        self.refined: Shape | None = None  # read from `type`, or what we know beyond it
        self.folded: Array | None = None
        self.varies = False  # set once folding has failed, so that it is tried only once

    @property
    def shape(self) -> Shape | None:
        if self.initializer is not None:
            return tuple(self.initializer.dims)
        if self.refined is not None:
            return self.refined
        if self.type is None or not self.type.tensor_type.HasField("shape"):
            return None if self.folded is None else self.folded.shape
        self.refined = tuple(
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or self.unknown(axis)
            for axis, dim in enumerate(self.type.tensor_type.shape.dim)
        )
        return self.refined

    @property
    def is_static(self) -> bool:
        return (shape := self.shape) is not None and all(isinstance(dim, int) for dim in shape)

    @property
    def numpy_type(self) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self.dtype)

    def unknown(self, index: int) -> str:
        return f"?{id(self)}.{index}"

    def made_by(self, *ops: str) -> Node | None:
        return self.producer if self.producer and self.producer.op in ops else None

    def __repr__(self) -> str:
        return repr(self.name)


class Node:
    """An operator call. `op` carries its domain unless that is the standard one."""

    __slots__ = ("inputs", "op", "order", "outputs", "proto", "removed", "replacement", "scope", "subgraphs")

    def __init__(self, proto: NodeProto, scope: Scope, order: float) -> None:
        self.proto, self.scope, self.order = proto, scope, order
        self.op = proto.op_type if (domain := proto.domain) in ("", "ai.onnx") else f"{domain}::{proto.op_type}"
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.subgraphs: list[Scope] = []
        self.removed = False
        self.replacement: list[Node] = []

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def label(self) -> str:
        return f"{self.proto.op_type} {self.proto.name or self.output.name!r}"

    def optional_input(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) and self.inputs[slot].name else None

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                if attribute.ref_attr_name:
                    attribute = self.scope.graph.arguments[attribute.ref_attr_name]
                return onnx.helper.get_attribute_value(attribute)
        return default


class Scope:
    """One list of nodes: the main graph, a function body, or a branch or loop body within either."""

    def __init__(self, proto: GraphProto | FunctionProto, graph: Graph, owner: Node | None) -> None:
        self.proto, self.graph, self.owner, self.parent = proto, graph, owner, owner.scope if owner else None
        self.values: dict[str, Value] = {}
        self.nodes: list[Node] = []
        self.dropped: set[str] = set()
        self.edited = self.disordered = False
        graph.scopes.append(self)

        for declared in proto.input:
            self.define(declared if isinstance(declared, str) else declared.name)
        if isinstance(proto, GraphProto):
            for tensor in proto.initializer:
                # Before IR version 4 every initializer had to be listed as an input.
                if tensor.name in self.values and graph.model.ir_version >= 4:
                    self.values[tensor.name].default = tensor
                else:
                    self.add_initializer(tensor)
            for sparse in proto.sparse_initializer:
                self.define(sparse.values.name)
        for node in proto.node:
            self.nodes.append(self.create(node, 0))
        for indexed in self.nodes:
            indexed.order = next(graph.counter)
            self.connect(indexed)
        for declared in proto.output:
            self.find(declared if isinstance(declared, str) else declared.name).is_output = True

    def define(self, name: str, producer: Node | None = None) -> Value:
        value = Value(name, self, producer)
        if name:
            self.values[name] = value
            self.graph.names.add(name)
        return value

    def add_initializer(self, tensor: TensorProto) -> None:
        value = self.define(tensor.name)
        value.initializer, value.dtype = tensor, tensor.data_type

    def find(self, name: str) -> Value:
        """The value that `name` means here: the innermost definition, or a blank for an omitted input."""
        if (value := self.values.get(name)) is not None:
            return value
        return self.parent.find(name) if self.parent else Value(name, self)

    def create(self, proto: NodeProto, order: float) -> Node:
        """Here and in `connect`, a slice of a repeated field is far quicker to go through than the field."""
        node = Node(proto, self, order)
        node.outputs = [self.define(name, node) for name in proto.output[:]]
        return node

    def connect(self, node: Node) -> None:
        node.inputs = inputs = [self.find(name) for name in node.proto.input[:]]
        for value in inputs:
            value.uses[node] = None
        for attribute in node.proto.attribute[:]:
            if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
                node.subgraphs += [Scope(body, self.graph, node) for body in bodies(attribute)]
            if attribute.ref_attr_name and attribute.ref_attr_name not in self.graph.arguments:
                node.op += " (attributes vary by call)"

    def commit(self) -> None:
        """Write the edits back. Sorting in place copies no node, however large its attributes."""
        nodes = in_order(alive(self.nodes)) if self.disordered else list(alive(self.nodes))
        position = {id(node.proto): index for index, node in enumerate(nodes)}
        self.proto.node.sort(key=lambda proto: position.get(id(proto), len(nodes)))
        del self.proto.node[len(nodes) :]
        gone = self.dropped - self.values.keys()
        _discard(self.proto.value_info, gone)
        if isinstance(self.proto, GraphProto):
            _discard(self.proto.initializer, gone)
            _discard(self.proto.input, gone)


class Graph:
    """The main graph or one function, with its subgraphs.

    `arguments` holds the attributes on which all calls of a function agree.
    """

    def __init__(
        self,
        model: ModelProto,
        body: GraphProto | FunctionProto,
        folder: str = "",
        arguments: dict[str, AttributeProto] | None = None,
    ) -> None:
        self.model, self.folder, self.arguments = model, folder, arguments or {}
        self.imports = (body if isinstance(body, FunctionProto) else model).opset_import
        self.opset = next((entry.version for entry in self.imports if entry.domain in ("", "ai.onnx")), 0)
        self.names: set[str] = set()
        self.imported: set[str] = set()
        self.symbols: set[str] = set()  # of the inputs' sizes
        self.counter = count()
        self.memo = cast(Memo, cache(call))  # a model repeats its layers, and so its algebra
        self.precedents: dict[object, Any] = {}  # by formula
        self.scopes: list[Scope] = []
        self.top = Scope(body, self, None)
        if isinstance(body, GraphProto):
            for name in _names_held_elsewhere(model):
                self.top.find(name).is_output = True

    def nodes(self) -> Iterator[Node]:
        return chain.from_iterable(alive(scope.nodes) if scope.edited else scope.nodes for scope in self.scopes)

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self.names:
            name = f"{stem}_{next(self.counter)}"
        self.names.add(name)
        return name

    def import_domain(self, domain: str) -> None:
        if domain in self.imported:
            return
        self.imported.add(domain)
        for imports in (self.imports, self.model.opset_import):
            if all(entry.domain != domain for entry in imports):
                imports.add(domain=domain, version=1)

    def commit(self) -> None:
        for scope in self.scopes:
            if scope.edited:
                scope.commit()


def bodies(attribute: AttributeProto) -> Iterable[GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def alive(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.replacement:
            yield from alive(node.replacement)
        elif not node.removed:
            yield node


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Each after those that it reads from, and otherwise as they come."""
    position = {node: index for index, node in enumerate(nodes)}
    sorter = TopologicalSorter({node: _needs(node) & position.keys() for node in position})
    sorter.prepare()
    ready: list[tuple[int, Node]] = []
    ordered = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, (position[node], node))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered


def _needs(node: Node) -> set[Node]:
    inner = (_needs(other) for scope in node.subgraphs for other in alive(scope.nodes))
    return {value.producer for value in node.inputs if value.producer}.union(*inner)


def _discard(entries: Any, names: set[str]) -> None:
    if doomed := sum(entry.name in names for entry in entries):
        entries.sort(key=lambda entry: entry.name in names)
        del entries[-doomed:]


def _names_held_elsewhere(model: ModelProto) -> Iterator[str]:
    for annotation in model.graph.quantization_annotation:
        yield annotation.tensor_name
        yield from (entry.value for entry in annotation.quant_parameter_tensor_names)
    for training in model.training_info:
        yield from (name for node in training.algorithm.node for name in node.input)
        yield from (entry.key for entry in [*training.initialization_binding, *training.update_binding])
