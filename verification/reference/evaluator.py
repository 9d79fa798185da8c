"""Evaluates a model in float64, with an error bound for every tensor."""

import zlib
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import suppress
from functools import cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, defs, helper

from ..base.errors import BadInput
from ..model.model import RANDOM, Array, Feed, Model
from ..model.traverse import label, qualified, reads, subgraphs
from ..privacy.quotes import without_values
from .bounded_tensor import Tensor
from .fallback import by_onnx_reference
from .kinds import smooth
from .modes import Mode, ValuesOnly
from .nn import channels_last
from .operation import FLAGS, CannotJudge, Definitions, InvalidInput, Operation
from .ops import control, movement
from .ops.casts import rounded_to
from .ops.declared import declared
from .registry import OPERATORS

Scope = MutableMapping[str, Any]  # a value may be a function that makes it, when it is first read
Observer = Callable[[str, Tensor], Tensor]  # sees each tensor of the main graph, and gives what to go on with
ANY_OTHER = "*"  # the key of a definition for the operators that have none
VETTING = "?"  # the key of a test of whether `onnx.reference` can be trusted with a node
TRIAGE = "!"  # the key of a test of whether an undeclared exception means that the node rejects its operands
MISFITS = ValueError, IndexError  # what NumPy raises for shapes and indices that do not fit


class EvaluationError(Exception):
    """A node breaks its operator's contract on these inputs."""


class Decoded:
    """A node's fields. It `is_plain` if its definition needs nothing but its operands and these attributes."""

    def __init__(self, node: NodeProto) -> None:
        self.inputs, self.outputs, self.attributes = node.input[:], node.output[:], attributes_of(node)
        self.operator, self.domain, self.name = node.op_type, node.domain, qualified(node)
        self.has_references = any(a.ref_attr_name for a in node.attribute[:])
        self.has_graphs, self.reads = any(subgraphs(node)), [*reads(node)]
        self.is_plain = not (self.has_references or self.has_graphs or "broadcast" in self.attributes)
        self.is_plain &= not _has_odd_flag(self.attributes) and self.domain != channels_last.DOMAIN


class _Parts:
    def __init__(self, graph: GraphProto) -> None:
        self.inputs, self.outputs = ([entry.name for entry in each] for each in (graph.input, graph.output))
        self.nodes = [*graph.node]
        self.stored: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        self.stored |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}


def _context(proto: ModelProto) -> tuple[dict[tuple[str, str, str], FunctionProto], dict[str, int]]:
    return {(f.domain, f.name, f.overload): f for f in proto.functions}, _opsets(proto.opset_import)


def _has_odd_flag(attributes: Mapping[str, Any]) -> bool:
    return any(flag in FLAGS and value not in (0, 1) for flag, value in attributes.items())


class Evaluator:
    """`unknown` lists the nodes with no definition here, each of which was replaced by an arbitrary function.

    Where errors are bounded, it also lists those on which `onnx.reference` and a kernel disagree. Neither is the
    standard, so the kernel's values lead on to the next nodes, and convict or clear nobody.

    `borrowed` names the operators for which the definition of any other stood in.
    """

    def __init__(self, model: Model, mode: Mode, definitions: Definitions = OPERATORS) -> None:
        self.model, self.mode, self.definitions = model, mode, definitions
        self.functions, self.opsets = model.decoded(model.proto, _context)
        self._settles = type(mode).settled is not Mode.settled
        self._sizing = model.sizing  # they round as on any runtime, where ⌊10 · 0.7⌋ is 7 and not 6
        self.unknown: list[NodeProto] = []
        self.borrowed: set[str] = set()
        self.inner_steps = 0  # the nodes that it has run in subgraphs

    def scope(self, feed: Mapping[str, Array]) -> Scope:
        types = self.model.input_types
        given = {name: partial(self.mode.given, feed[name], types[name]) for name in types if name in feed}
        return self._stored(self.model.proto.graph) | given

    @np.errstate(all="ignore")
    def step(self, node: NodeProto, scope: Scope) -> None:
        self._step(node, scope, self.opsets, {})

    def read(self, name: str, scope: Scope) -> Any:
        try:
            value = scope[name]
        except KeyError:
            raise EvaluationError(f"nothing defines {name!r} before it is read") from None
        if callable(value):
            value = scope[name] = value()
        return value

    def _operand(self, name: str, scope: Scope) -> Any:
        return self.read(name, scope) if name else None

    def _stored(self, graph: GraphProto) -> dict[str, Any]:
        constant = partial(movement.stored, self.model, self.mode)
        return {name: partial(constant, tensor) for name, tensor in self.model.decoded(graph, _Parts).stored.items()}

    def _step(self, node: NodeProto, scope: Scope, opsets: dict[str, int], arguments: dict[str, Any]) -> None:
        fields = self.model.decoded(node, Decoded)
        operands = [x if type(x := scope.get(name)) is Tensor else self._operand(name, scope) for name in fields.inputs]
        attributes = attributes_of(node, arguments) if fields.has_references else fields.attributes
        op = Operation(node, attributes, opsets.get(fields.domain, 1), self.mode, self.model)
        try:
            results = self.call(op, self.mode.taken(fields.operator, operands), scope, opsets, arguments)
        except NotImplementedError:
            results = self._stand_in(op, operands)
        except (EvaluationError, CannotJudge, BadInput, MemoryError, OSError):
            raise
        except Exception as error:
            if not self._is_rejection(op, operands, error):
                raise CannotJudge(f"the reference raised {type(error).__name__} at {label(node)}") from error
            raise EvaluationError(f"{label(node)} cannot run: {without_values(str(error))}") from error
        results = results if type(results) is list else [results]
        if self._sizing and fields.outputs[0] in self._sizing and isinstance(y := results[0], Tensor) and y.unit:
            y.value = y.value if y.stored is not None else rounded_to(y.value, y.dtype)
        if self._settles:
            settled = partial(self.mode.settled, fields.operator, [x for x in operands if isinstance(x, Tensor)])
            results = [settled(y) if isinstance(y, Tensor) else y for y in results[: len(fields.outputs)]]
        scope.update(zip(fields.outputs, results, strict=False))
        scope.pop("", None)  # a result that is left out is not an operand that is left out

    def _is_rejection(self, op: Operation, operands: list[Any], error: Exception) -> bool:
        if isinstance(error, InvalidInput):
            return True
        triage = self.definitions.get(TRIAGE)
        return bool(triage(op, operands, error)) if triage else isinstance(error, MISFITS)

    def call(self, op: Operation, operands: list[Any], scope: Scope, opsets: dict[str, int], arguments: Any) -> Any:
        node, fields = op.node, self.model.decoded(op.node, Decoded)
        name = fields.name

        if self.functions and (function := self.functions.get((node.domain, node.op_type, node.overload))):
            defaults = {a.name: helper.get_attribute_value(a) for a in function.attribute_proto}
            local = dict(zip(function.input, [*operands, *[None] * len(function.input)], strict=False))
            for each in function.node:
                self._step(each, local, opsets | _opsets(function.opset_import), defaults | op.attributes)
            return [self.read(output, local) for output in function.output]
        if not fields.is_plain:
            if fields.domain == channels_last.DOMAIN and name not in self.definitions:
                call = partial(self.call, scope=scope, opsets=opsets, arguments=arguments)
                return channels_last.evaluated(op, operands, opsets[""], call)
            if name in control.DEFINITIONS:
                return control.DEFINITIONS[name](op, self._bodies(fields, scope, opsets, arguments), *operands)
            if op.opset < 7 and not node.domain and op.get("broadcast") and "axis" in op.attributes:
                rest = len(operands[0].shape) - op.attributes["axis"] - len(operands[1].shape)
                operands[1] = operands[1].reshaped(*operands[1].shape, *[1] * rest)
            if any(isinstance(value, GraphProto) for value in op.attributes.values()):
                raise NotImplementedError
            if _has_odd_flag(op.attributes):
                return self._by_kernel(op, declared(op, operands))
        if definition := self.definitions.get(name):
            try:
                results = definition(op, *operands)
                if op.attributes:
                    op.require_all_read()
                return results
            except NotImplementedError:
                pass
        operands = declared(op, operands)
        with suppress(NotImplementedError):
            results = by_onnx_reference(op, *operands)
            if VETTING not in self.definitions or self.definitions[VETTING](op, results, *operands):
                return results
            if self.mode.unspecified:
                self.unknown.append(node)
        return self._by_kernel(op, operands)

    def _bodies(self, fields: Decoded, scope: Scope, opsets: dict[str, int], arguments: Any) -> control.Body:
        """Runs the subgraphs of a node. What they take from around them, or store, is read once for all trips."""
        outer = {name: partial(self.read, name, scope) for name in fields.reads if name in scope}
        constants = dict[int, Scope]()

        def body(graph: GraphProto, *values: Any) -> list[Any]:
            parts = self.model.decoded(graph, _Parts)
            if id(graph) not in constants:
                constants[id(graph)] = outer | {name: cache(make) for name, make in self._stored(graph).items()}
            inner = {**constants[id(graph)], **dict(zip(parts.inputs, values, strict=False))}
            for each in parts.nodes:
                self._step(each, inner, opsets, arguments)
            self.inner_steps += len(parts.nodes)
            return [self.read(name, inner) for name in parts.outputs]

        return body

    def _by_kernel(self, op: Operation, operands: list[Any]) -> Any:
        if ANY_OTHER not in self.definitions:
            raise NotImplementedError
        results = self.definitions[ANY_OTHER](op, *operands)
        self.borrowed.add(qualified(op.node))
        return results

    def _stand_in(self, op: Operation, operands: list[Any]) -> list[Tensor]:
        """An arbitrary function, but the same one in both models, so that a fault elsewhere still shows."""
        self.unknown.append(op.node)
        tensors = [operand for operand in operands if isinstance(operand, Tensor) and operand.unit]
        if not tensors:
            raise CannotJudge(why_unknown(op.node))
        first, phase = tensors[0], zlib.crc32(signature(op.node)) % 7
        for other in tensors[1:]:
            if other.shape == first.shape and other.dtype == first.dtype:
                first = first + other
        return [first.apply(lambda v: np.arcsinh(v) + phase, smooth) for _ in op.node.output]


class Evaluation(Evaluator):
    """A whole run, which frees each tensor after its last use."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Array],
        mode: Mode,
        definitions: Definitions = OPERATORS,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(model, mode, definitions)
        scope = self.scope(feed)
        try:
            with np.errstate(all="ignore"):
                for node, finished in model.schedule:
                    self._step(node, scope, self.opsets, {})
                    if observer:
                        for name in node.output:
                            if name and isinstance(scope.get(name), Tensor):
                                scope[name] = observer(name, scope[name])
                    for name in finished:
                        scope.pop(name, None)
                self.outputs: dict[str, Tensor] = {name: self.read(name, scope) for name in model.outputs}
        except EvaluationError as error:
            if self.unknown:
                raise CannotJudge(why_unknown(self.unknown[0])) from error
            raise
        if not all(isinstance(result, Tensor) for result in self.outputs.values()):
            raise CannotJudge("the reference compares tensors only")


def rejection(model: Model, feed: Feed, definitions: Definitions = OPERATORS) -> str:
    """Why the model cannot take these inputs, if it cannot."""
    try:
        Evaluation(model, feed, ValuesOnly(), definitions)
    except EvaluationError as error:
        return str(error)
    except CannotJudge:
        pass
    return ""


def why_unknown(node: NodeProto) -> str:
    """Why a node had to be replaced by an arbitrary function."""
    if node.op_type.startswith((*RANDOM, "Dropout")):
        return f"{node.op_type} draws random numbers"
    form = " in this form" if defs.has(node.op_type, node.domain) else ""
    return f"the reference does not know {qualified(node)}{form}"


def signature(node: NodeProto) -> bytes:
    attributes = sorted(attribute.SerializeToString(deterministic=True) for attribute in node.attribute)
    return b"".join([qualified(node).encode(), *attributes])


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {entry.domain: entry.version for entry in imports}
    standard = opsets.get("", opsets.get("ai.onnx"))
    return opsets if standard is None else opsets | {"": standard, "ai.onnx": standard}


def attributes_of(node: NodeProto, arguments: Mapping[str, Any] = MappingProxyType({})) -> dict[str, Any]:
    return {
        a.name: arguments[a.ref_attr_name] if a.ref_attr_name else helper.get_attribute_value(a)
        for a in node.attribute[:]
        if not a.ref_attr_name or a.ref_attr_name in arguments
    }
