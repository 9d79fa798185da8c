"""A main graph, indexed for cutting: what makes each tensor, what it depends on, and which tensors are the same."""

import copy
import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property

import numpy as np
import onnx
import onnx.inliner
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper

from fusecheck.fusions.ir.external_data import loaded

from . import traverse
from .model import MEASURING, SMALL, Model, Shapes


class Index:
    """`nodes` are those that an output needs, with functions inlined and each constant made just before its first use.

    `data` are the tensors that depend on the values of the inputs, or on chance. The others are constants and sizes.
    """

    def __init__(self, model: Model) -> None:
        proto = model.proto
        if proto.functions:
            with suppress(RuntimeError, onnx.checker.ValidationError):  # calls that remain are judged as they are
                proto = onnx.inliner.inline_local_functions(_with_defaults(proto))
        self.model = model.derived(proto)
        self.stored = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.sparse = {each.values.name: each for each in proto.graph.sparse_initializer}
        self.sparse = {name: each for name, each in self.sparse.items() if name not in model.inputs}
        self.data = set(model.required)
        self._place(list(proto.graph.node))
        for node, reads in zip(self.nodes, self.reads, strict=True):
            if model.draws(node) or (node.op_type not in MEASURING and not self.data.isdisjoint(reads)):
                self.data.update(filter(None, node.output))
        live = self.cone(model.outputs, lambda _: False)[0]
        computing = (place for place in live if not self.data.isdisjoint(self.reads[place]))
        order: dict[int, None] = {}
        for names in [*(self.nodes[place].output for place in computing), model.outputs]:
            order.update(dict.fromkeys(self.cone(names, lambda name: self.producers.get(name) in order)[0]))
        self.has_dead_nodes = any(any(node.input) for place, node in enumerate(self.nodes) if place not in order)
        self._place([self.nodes[place] for place in order])
        self.model.schedule = traverse.scheduled(self.nodes, model.outputs)

    def _place(self, nodes: list[NodeProto]) -> None:
        self.nodes, self.reads = nodes, [list(traverse.reads(node)) for node in nodes]
        self.producers = {name: place for place, node in enumerate(nodes) for name in node.output if name}

    def cone(self, roots: Iterable[str], is_edge: Callable[[str], bool]) -> tuple[list[int], dict[str, bool]]:
        """The places of the nodes that make `roots`, and the tensors where they begin, with whether values are read."""
        pending = [self.producers[name] for name in roots if name in self.producers]
        inside, edge = set(pending), dict[str, bool]()
        for place in pending:
            for name in self.reads[place]:
                if name not in self.producers or is_edge(name):
                    edge[name] = edge.get(name, False) or self.nodes[place].op_type not in MEASURING
                elif self.producers[name] not in inside:
                    inside.add(self.producers[name])
                    pending.append(self.producers[name])
        return sorted(inside), edge

    def sources(self, names: Iterable[str]) -> set[str]:
        """Every tensor that these are computed from."""
        return {name for place in self.cone(names, lambda _: False)[0] for name in self.reads[place]}

    @cached_property
    def fixed_sizes(self) -> Shapes:
        """The sizes that follow from the inputs' declarations, with 0 for each that may vary."""
        proto = ModelProto(ir_version=self.model.proto.ir_version, opset_import=self.model.proto.opset_import)
        proto.graph.node.extend(self.nodes)
        proto.graph.input.extend(self.model.proto.graph.input)
        for name, tensor in self.stored.items():
            if name not in self.model.overridable and math.prod(tensor.dims) <= SMALL:
                proto.graph.initializer.append(loaded(tensor, self.model.folder))
            elif name not in self.model.inputs:
                proto.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        with suppress(onnx.shape_inference.InferenceError):
            proto = onnx.shape_inference.infer_shapes(proto)
        types = {entry.name: entry.type.tensor_type for entry in (*proto.graph.input, *proto.graph.value_info)}
        return {
            name: [max(dim.dim_value, 0) for dim in t.shape.dim] for name, t in types.items() if t.HasField("shape")
        }

    def outline(self, outputs: Sequence[str]) -> Model:
        """The nodes that these outputs need, to be read and not run: large weights keep only their shapes."""
        places, source = self.cone(outputs, lambda _: False)[0], self.model.proto
        if len(places) == len(source.graph.node):
            return self.model
        proto = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
        proto.graph.node.extend(self.nodes[place] for place in places)
        proto.graph.input.extend(source.graph.input)
        proto.graph.value_info.extend(source.graph.value_info)
        for name, tensor in self.stored.items():
            shape_only = TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type)
            proto.graph.initializer.append(tensor if math.prod(tensor.dims) <= SMALL else shape_only)
        return self.model.derived(proto)

    def is_computing(self, node: NodeProto) -> bool:
        return not self.data.isdisjoint(node.output)


def _with_defaults(proto: ModelProto) -> ModelProto:
    """With each function's default attributes written into its calls, since ONNX's inliner loses them."""
    if not any(function.attribute_proto for function in proto.functions):
        return proto
    proto = copy.deepcopy(proto)
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in proto.functions}
    for node in traverse.all_nodes(proto):
        given = {attribute.name: attribute for attribute in node.attribute}
        for default in defaults.get((node.domain, node.op_type, node.overload), ()):
            if default.name not in given:
                node.attribute.append(default)
            elif given[default.name].ref_attr_name:
                raise RuntimeError("whether the default holds depends on the caller")
    return proto


@cache
def schema_of(op_type: str, opset: int) -> tuple[int, dict[str, AttributeProto]]:
    """The version of a standard operator in this opset, and its attributes' defaults."""
    if not onnx.defs.has(op_type, opset, ""):
        return opset, {}
    schema = onnx.defs.get_schema(op_type, opset)
    return schema.since_version, {name: attribute.default_value for name, attribute in schema.attributes.items()}


class Numbering:
    """Gives tensors of either model the same number if they are the same function of the inputs, node for node."""

    def __init__(self, index: Index, known: dict[Hashable, int]) -> None:
        self.index, self.known, model = index, known, index.model
        self.opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.proto.opset_import}
        self.numbers = {name: self._of(name) for name in model.required}
        for name, tensor in index.stored.items():
            content = self._content(tensor)
            self.numbers[name] = self._of((name, content) if name in model.overridable else content)
        self.numbers |= {name: self._of(sparse.SerializeToString()) for name, sparse in index.sparse.items()}

    def number(self, node: NodeProto) -> None:
        """Number the node's results. Its operands must have their numbers."""
        key: Hashable
        if traverse.qualified(node) == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self.numbers[node.output[0]] = self._of(self._content(node.attribute[0].t))
            return
        if any(map(self.index.model.draws, traverse.nested([node]))):
            key = object()
        else:
            operands = [self.numbers.get(name, object()) if name else None for name in node.input]
            while operands and operands[-1] is None:
                operands.pop()
            key = self._operation(node), tuple(operands), len(node.output)
        self.numbers |= {name: self._of((key, slot)) for slot, name in enumerate(node.output) if name}

    def _of(self, key: Hashable) -> int:
        return self.known.setdefault(key, len(self.known))

    def _content(self, tensor: TensorProto) -> Hashable:
        if tensor.data_type == TensorProto.STRING:
            return tuple(tensor.dims), *tensor.string_data
        content = np.ascontiguousarray(self.index.model.array(tensor)).reshape(math.prod(tensor.dims)).view(np.uint8)
        return tuple(tensor.dims), tensor.data_type, hashlib.sha256(content.data).digest()

    def _operation(self, node: NodeProto) -> Hashable:
        """A key for what the node computes. It ignores default attributes, and opsets that leave the operator alone."""
        version, defaults = self.opsets.get(node.domain.removeprefix("ai.onnx"), 0), dict[str, AttributeProto]()
        if node.domain in ("", "ai.onnx"):
            version, defaults = schema_of(node.op_type, version)
        attributes = frozenset(self._attribute(a) for a in node.attribute if a != defaults.get(a.name))
        proto, surroundings = self.index.model.proto, list[Hashable]()
        if proto.functions or any(traverse.subgraphs(node)):
            holder = ModelProto(graph={"node": [node]}, functions=proto.functions)
            surroundings += [*sorted(self.opsets.items()), *(f.SerializeToString() for f in proto.functions)]
            surroundings += [
                *map(self._content, traverse.tensors(holder)),
                *map(self.numbers.get, traverse.reads(node)),
            ]
        return traverse.qualified(node), node.overload, version, attributes, *surroundings

    def _attribute(self, attribute: AttributeProto) -> Hashable:
        return (
            (attribute.name, self._content(attribute.t)) if attribute.HasField("t") else attribute.SerializeToString()
        )
