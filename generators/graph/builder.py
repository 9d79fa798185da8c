"""Writes the nodes of a case, and lets a near miss step in at one spot."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from .choices import Choices
from .values import Array, Free, Shape, TensorRef, both, broadcast

NAMES = {"plain": "{}", "exported": "/block.0/{}_output_0", "awkward": "<{}> 'größe' \"&\""}
OPSETS = (17, 13, 14, 15, 16, 18, 19, 20, 21, 22, 23, 24, 25)
EMPTY_INPUT = "empty-input"
ABSENT = TensorRef("", np.dtype(np.float32), (), True)  # an optional operand or result that is left out


class NeedsOpset(Exception):
    def __init__(self, opset: int) -> None:
        self.opset = opset


class InvalidGraph(ValueError):
    """Operands do not fit their operator."""


class Spot(NamedTuple):
    """Somewhere in a site that a near miss could change: a read, a constant, a node or a result."""

    kind: str
    subject: Any


@dataclass
class Body:
    """A graph, subgraph or function in the making. `escaping` are its outputs other than the sites' results."""

    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] | None = field(default_factory=list)  # a function has none
    values: list[TensorRef] = field(default_factory=list)
    escaping: list[TensorRef] = field(default_factory=list)
    carried: list[tuple[TensorRef, TensorRef]] = field(default_factory=list)  # a Loop's (start, input) pairs
    shared: dict[object, TensorRef] = field(default_factory=dict)


class Builder:
    def __init__(self, choices: Choices, seed: int, near_miss: str, opset: int, dtype: str) -> None:
        self.pick, self.near_miss, self.opset = choices.pick, near_miss, opset
        self.dtype = np.dtype(dtype)
        self.seed, self.random, self.numbers = seed, random.Random(seed), np.random.default_rng(seed)
        self.main = self.body = Body()
        self.inputs: list[TensorRef] = []
        self.feeds: dict[str, tuple[Array | None, Array | None]] = {}  # fixed values for the two feeds
        self.overrides: list[dict[str, Array]] = []  # each makes a further feed of the first
        self.open_axes: dict[tuple[str, int], str | None] = {}  # of a mutant's inputs, with their symbols
        self.has_free_sizes = False  # a mutant's shapes follow from values that a caller gives
        self.annotations = ["absent", "present"]  # the options of value-info
        self.functions: list[FunctionProto] = []
        self.constants: list[TensorRef] = []
        self.irrationals: set[float] = set()
        self.sites = 0
        self.may_remain: Counter[str] = Counter()
        self.local_names = self.global_names = 0
        self.in_site = self.is_near_miss = False
        self.domains: set[str] = set()
        self.spots: list[Spot] = []
        self.sibling: TensorRef | None = None
        self.change: tuple[int, Callable[[Builder, Any], Any]] | None = None
        self._names = NAMES[self.pick("names", *NAMES)]
        self._named_nodes = self.pick("node-names", "present", "absent") == "present"

    def misses(self, *names: str) -> bool:
        """Whether the site being written is to be one of these near misses."""
        return self.is_near_miss and self.near_miss in names

    def require_opset(self, first: int, last: int = max(OPSETS)) -> None:
        if not first <= self.opset <= last:
            raise NeedsOpset(first)

    def name(self, stem: str, local: bool = True) -> str:
        if local:
            self.local_names += 1
            return self._names.format(f"{stem}{self.local_names}")
        self.global_names += 1
        return self._names.format(f"{stem}_{self.global_names}")

    def free(self, size: int, symbol: str, named: bool = False) -> int:
        """A size that the model may leave open. It must be `named` where inputs are to be known to share it."""
        dimensions = self.pick("dimensions", "static", "symbolic", "unknown")
        if dimensions == "static":
            return size
        other = size + 1 if symbol != "batch" or size == 1 else 1
        if self.near_miss == EMPTY_INPUT and symbol == self.pick("how", "batch", "length"):
            other = 0
        return Free(size, symbol if named or dimensions == "symbolic" else None, other)

    def input(self, shape: Shape, dtype: Any = None) -> TensorRef:
        name = self.name("x", local=False) if self.inputs else self._names.format("x")
        self.inputs.append(TensorRef(name, np.dtype(dtype or self.dtype), shape))
        return self.inputs[-1]

    def given(self, shape: Shape, values: Callable[[tuple[int, ...]], Array]) -> TensorRef:
        """An input that cannot hold just any numbers."""
        first, second = (values(tuple(both(size)[feed] for size in shape)) for feed in (0, 1))
        value = self.input(shape, first.dtype)
        self.feeds[value.name] = first, second
        return value

    def initializer(self, array: Array, name: str = "", body: Body | None = None) -> TensorRef:
        tensors = (body or self.main).initializers
        if tensors is None:
            return self.op("Constant", value=numpy_helper.from_array(array), shape=array.shape, dtype=array.dtype)
        name = name or self.name("c", local=body is not None)
        tensors.append(numpy_helper.from_array(array, name))
        return TensorRef(name, array.dtype, array.shape, True)

    def op(
        self, op_type: str, *operands: TensorRef, shape: Shape | None = None, dtype: Any = None, **attributes: Any
    ) -> TensorRef:
        """One node, whose result broadcasts its operands unless `shape` says otherwise."""
        shape = broadcast(operand.shape for operand in operands) if shape is None else shape
        result = TensorRef("", operands[0].dtype if dtype is None else np.dtype(dtype), shape)
        return self.node(op_type, operands, [result], **attributes)[0]

    def node(self, op_type: str, operands: Any, results: list[TensorRef], **attributes: Any) -> list[TensorRef]:
        constant = all(operand.is_constant for operand in operands) and op_type not in ("If", "Loop")
        computes = not constant and results[0].dtype.kind == "f" and "Sequence" not in op_type
        if computes:
            operands = [v if v.is_constant or v.dtype.kind != "f" else self.spot("read", v) for v in operands]
        results = [
            r if r is ABSENT else r._replace(name=r.name or self.name("t"), is_constant=constant) for r in results
        ]
        domain, _, op = op_type.rpartition("::")
        node = NodeProto(op_type=op, input=[v.name for v in operands], output=[v.name for v in results])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        if domain:
            node.domain = domain
            self.domains.add(domain)
        if self._named_nodes:
            node.name = f"{op}_{self.local_names}"
        self.body.nodes.append(node)
        self.body.values += [result for result in results if result.name]
        if not self.in_site:
            self.may_remain[op_type] += 1
        if not computes:
            return results
        self.spot("node", node)
        return [self.spot("result", result) if result.name else result for result in results]

    def cast(self, value: TensorRef, dtype: Any) -> TensorRef:
        return self.op("Cast", value, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def spot(self, kind: str, subject: Any) -> Any:
        if not (self.in_site and self.is_near_miss):
            return subject
        self.spots.append(Spot(kind, subject))
        if self.change is None or self.change[0] != len(self.spots) - 1:
            return subject
        with self.context():
            return self.change[1](self, subject)

    @contextmanager
    def context(self) -> Iterator[None]:
        """Nodes that are not part of a site, and so outlive its fusion."""
        in_site, self.in_site = self.in_site, False
        yield
        self.in_site = in_site

    @contextmanager
    def site(self, is_near_miss: bool) -> Iterator[None]:
        self.in_site, self.is_near_miss = True, is_near_miss
        if is_near_miss:
            self.spots.clear()
            self.random.seed(self.seed)  # each branch of an If must have the same spots, in the same order
        yield
        self.in_site = self.is_near_miss = False

    @contextmanager
    def inside(self, body: Body) -> Iterator[Body]:
        outer, self.body = self.body, body
        yield body
        self.body = outer

    def graph(self, body: Body, name: str, inputs: list[TensorRef], outputs: list[TensorRef]) -> GraphProto:
        annotated = body.values if self.pick("value-info", *self.annotations) == "present" else []
        names = {value.name for value in outputs}
        return helper.make_graph(
            self._shuffled(body.nodes)
            if self.pick("node-order", "as-written", "shuffled") == "shuffled"
            else body.nodes,
            name,
            [value.declared() for value in inputs],
            [value.declared() for value in outputs],
            body.initializers,
            value_info=[value.declared() for value in annotated if value.name not in names],
        )

    def _shuffled(self, nodes: list[NodeProto]) -> list[NodeProto]:
        rank: dict[str, float] = {}
        for node in nodes:
            after = max((rank.get(name, 0) for name in reads(node)), default=0)
            rank.update(dict.fromkeys(node.output, after + 0.01 + self.random.random()))
        return sorted(nodes, key=lambda node: rank[node.output[0]])


def reads(node: NodeProto) -> Iterator[str]:
    """The names that a node takes from around it, with those that its subgraphs take."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {entry.name for entry in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        yield from (name for inner in graph.node for name in reads(inner) if name not in own)
