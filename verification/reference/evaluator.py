"""Evaluates a model in float64, with an error bound for every tensor."""

import zlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, OperatorSetIdProto, TensorProto, helper

from ..model.errors import BeyondLimit
from ..model.model import Array, Feed, Model
from ..model.walking import label, qualified, reads
from . import movement
from .fallback import by_onnx_reference
from .operation import Definition, Definitions, Operation
from .operators import OPERATORS
from .reading import Reading
from .tensor import Tensor

Scope = MutableMapping[str, Any]
Observer = Callable[[NodeProto, str, Tensor], None]


class Broken(Exception):
    """A node breaks its operator's contract on these inputs."""


class Unknown(Exception):
    """The reference cannot evaluate this model."""


class TooLong(BeyondLimit):
    """A Loop has more trips than its model allows."""


class Evaluation:
    """`unknown` lists the nodes with no definition here, each of which was replaced by an arbitrary function."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Array],
        reading: Reading,
        observer: Observer | None = None,
        definitions: Definitions = OPERATORS,
    ) -> None:
        self.model, self.reading, self.observer, self.definitions = model, reading, observer, definitions
        self.functions = {(f.domain, f.name, f.overload): f for f in model.proto.functions}
        self.unknown: list[NodeProto] = []
        given = {entry.name: reading.given(feed[entry.name]) for entry in model.proto.graph.input if entry.name in feed}
        try:
            with np.errstate(all="ignore"):
                results = self._graph(model.proto.graph, given, _opsets(model.proto.opset_import), {})
        except Broken as error:
            if self.unknown:
                raise Unknown(f"the reference does not know {qualified(self.unknown[0])}") from error
            raise
        if not all(isinstance(result, Tensor) for result in results):
            raise Unknown("the reference compares tensors only")
        self.outputs: dict[str, Tensor] = dict(
            zip((entry.name for entry in model.proto.graph.output), results, strict=True)
        )

    def _graph(self, graph: GraphProto, scope: Scope, opsets: dict[str, int], arguments: dict[str, Any]) -> list[Any]:
        local = scope.maps[0] if isinstance(scope, ChainMap) else scope
        for tensor in graph.initializer:
            if tensor.name not in local:
                local[tensor.name] = tensor  # read when first used, and dropped after the last use
        for sparse in graph.sparse_initializer:
            local.setdefault(sparse.values.name, self.reading.constant(movement.dense(sparse, self.model)))
        outputs = [entry.name for entry in graph.output]
        return self._nodes(graph.node, outputs, scope, opsets, arguments, top=scope is local)

    def _nodes(
        self,
        nodes: Iterable[NodeProto],
        outputs: list[str],
        scope: Scope,
        opsets: dict[str, int],
        arguments: dict[str, Any],
        top: bool = False,
    ) -> list[Any]:
        listed = [(node, list(node.input)) for node in nodes]
        last_use = {name: node for node, _ in listed for name in reads(node)} if top and len(listed) > 64 else {}
        for node, inputs in listed:
            operands = [self._read(name, scope) if name else None for name in inputs]
            op = Operation(node, _attributes(node, arguments), opsets.get(node.domain, 1), self.reading, self.model)
            try:
                results = self._call(op, operands, scope, opsets, arguments)
            except NotImplementedError:
                results = self._stand_in(op, operands)
            except (ValueError, IndexError, TypeError, AttributeError, KeyError, ArithmeticError) as error:
                raise Broken(f"{label(node)} cannot run: {error}") from error
            for name, result in zip(node.output, results if type(results) is list else [results], strict=False):
                scope[name] = result
                if top and self.observer and name and isinstance(result, Tensor):
                    self.observer(node, name, result)
            for name in inputs:
                if last_use.get(name) is node and name not in outputs:
                    scope.pop(name, None)
        return [self._read(name, scope) for name in outputs]

    def _read(self, name: str, scope: Scope) -> Any:
        if name not in scope:
            raise Broken(f"nothing defines {name!r} before it is read")
        value = scope[name]
        if isinstance(value, TensorProto):
            value = scope[name] = self.reading.constant(self.model.array(value))
        return value

    def _call(self, op: Operation, operands: list[Any], scope: Scope, opsets: dict[str, int], arguments: Any) -> Any:
        node, name = op.node, qualified(op.node)

        def body(graph: GraphProto, *values: Any) -> list[Any]:
            given = dict(zip((entry.name for entry in graph.input), values, strict=False))
            return self._graph(graph, ChainMap(given, scope), opsets, arguments)

        if self.functions and (function := self.functions.get((node.domain, node.op_type, node.overload))):
            defaults = {a.name: helper.get_attribute_value(a) for a in function.attribute_proto}
            given = dict(zip(function.input, [*operands, *[None] * len(function.input)], strict=False))
            inner = opsets | _opsets(function.opset_import)
            return self._nodes(function.node, list(function.output), given, inner, defaults | op.attributes)
        if name == "If":
            return body(op.attributes["then_branch" if operands[0].value.item() else "else_branch"])
        if name == "Loop":
            return self._loop(op, body, *operands)
        if op.opset < 7 and not node.domain and op.get("broadcast") and "axis" in op.attributes:
            rest = len(operands[0].shape) - op.attributes["axis"] - len(operands[1].shape)
            operands[1] = operands[1].moved(lambda array: array.reshape(*array.shape, *[1] * rest))
        if any(isinstance(value, GraphProto) for value in op.attributes.values()):
            raise NotImplementedError
        definition: Definition = self.definitions.get(name, by_onnx_reference)
        return definition(op, *operands)

    def _loop(
        self, op: Operation, body: Callable[..., list[Any]], trips: Any, going: Any = None, *state: Any
    ) -> list[Any]:
        carried, tested = list(state), going is not None
        scans: list[list[Tensor]] = []
        going = going or self.reading.given(np.array(True))
        most = self.model.most_trips
        endless = (trips is None or trips.value.item() > most) and (not tested or _never_stops(op.attributes["body"]))
        while (trips is None or len(scans) < trips.value.item()) and (not tested or going.value.item()):
            if len(scans) == most or endless:
                raise TooLong(f"{label(op.node)} runs more than {most:,} times")
            going, *results = body(op.get("body"), self.reading.given(np.array(len(scans), np.int64)), going, *carried)
            carried = results[: len(state)]
            scans.append([result.moved(lambda array: array[None]) for result in results[len(state) :]])
        if not scans and len(op.node.output) > len(state):
            raise Unknown("a Loop with scan outputs does not run at all")
        stack = Operation(op.node, {"axis": 0}, op.opset, self.reading, self.model)
        return [*carried, *(OPERATORS["Concat"](stack, *pieces) for pieces in zip(*scans, strict=True))]

    def _stand_in(self, op: Operation, operands: list[Any]) -> list[Tensor]:
        """An arbitrary function, but the same one in both models, so that a fault elsewhere still shows."""
        self.unknown.append(op.node)
        tensors = [operand for operand in operands if isinstance(operand, Tensor) and operand.unit]
        if not tensors:
            raise Unknown(f"the reference does not know {qualified(op.node)}")
        first, phase = tensors[0], zlib.crc32(signature(op.node)) % 7
        for other in tensors[1:]:
            if other.shape == first.shape and other.dtype == first.dtype:
                first = first + other
        return [first.apply(lambda v: np.arcsinh(v) + phase) for _ in op.node.output]


def objection(model: Model, feed: Feed) -> str:
    """Why the model cannot take these inputs, if it cannot."""
    try:
        Evaluation(model, feed, Reading())
    except Broken as error:
        return str(error)
    except Unknown:
        pass
    return ""


def _never_stops(body: GraphProto) -> bool:
    """Whether it hands its condition on as it is, so that the number of trips is known before the first."""
    copies = {node.output[0]: node.input[0] for node in body.node if qualified(node) == "Identity"}
    name = body.output[0].name
    while name in copies:
        name = copies.pop(name)
    constants = (
        a.t for node in body.node if node.op_type == "Constant" and name in node.output for a in node.attribute
    )
    return name == body.input[1].name or any(any(t.int32_data) or any(t.raw_data) for t in constants)


def signature(node: NodeProto) -> bytes:
    attributes = sorted(attribute.SerializeToString(deterministic=True) for attribute in node.attribute)
    return b"".join([qualified(node).encode(), *attributes])


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {entry.domain: entry.version for entry in imports}
    standard = opsets.get("", opsets.get("ai.onnx"))
    return opsets if standard is None else opsets | {"": standard, "ai.onnx": standard}


def _attributes(node: NodeProto, arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        a.name: arguments[a.ref_attr_name] if a.ref_attr_name else helper.get_attribute_value(a)
        for a in node.attribute
        if not a.ref_attr_name or a.ref_attr_name in arguments
    }
