"""One site as a pair of small standalone models, so that a rewrite can be checked before it is made."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from ..ir.constant_folding import constant, dimensions
from ..ir.graph import Array, Node, Value, in_order
from ..ir.symbolic_dims import Derived, Dim
from .rule import Replacement

LARGEST_INPUT = 1 << 16
SMALL_SIZE = 3
Seen = Mapping[str, Array]  # tensors by name, of which only the shapes and the sizes that they hold are read


def excerpt(new: Replacement, result: str, seen: Seen) -> tuple[ModelProto, ModelProto]:
    """The site before and after. Names are positional, so that equal sites give equal models."""
    site, sizes, results = new.site, _Sizes(new, seen), [new.site.root, *new.site.extras]
    old = [_resolved(node) for node in in_order(sorted(site.nodes, key=lambda node: node.order))]
    links = zip([result, *new.extras], results, strict=True)
    added = [*new.nodes, *(helper.make_node("Identity", [name], [value.name]) for name, value in links)]
    operands = _Operands(new, sizes)
    old, added = operands.completed(old), operands.completed(added)
    inputs, stored = operands.inputs, {name: sizes.fitted(array) for name, array in operands.stored.items()}
    names = {"": "", site.x.name: "x"} | {value.name: f"y{index or ''}" for index, value in enumerate(results)}

    def model(nodes: list[NodeProto]) -> ModelProto:
        def renamed(originals: Iterable[str]) -> list[str]:
            return [names.setdefault(name, f"t{len(names)}") for name in originals]

        read = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            [
                NodeProto(
                    op_type=n.op_type,
                    domain=n.domain,
                    attribute=n.attribute,
                    input=renamed(n.input),
                    output=renamed(n.output),
                )
                for n in nodes
            ],
            "site",
            [
                helper.make_tensor_value_info(renamed([name])[0], dtype, shape)
                for name, (dtype, shape) in inputs.items()
            ],
            [helper.make_tensor_value_info(names[y.name], y.dtype or TensorProto.FLOAT, None) for y in results],
            [numpy_helper.from_array(array, names[name]) for name, array in stored.items() if name in read],
        )
        opsets = {"": new.graph.opset} | {node.domain: 1 for node in nodes if node.domain}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    return model(old), model(added)


def _resolved(node: Node) -> NodeProto:
    attributes: dict[str, Any] = {a.name: node.attribute(a.name) for a in node.proto.attribute}
    proto = node.proto
    return helper.make_node(proto.op_type, proto.input, proto.output, domain=proto.domain, **attributes)


def _holds_sizes(value: Value) -> bool:
    return value.dtype == TensorProto.INT64 or (value.dtype == TensorProto.INT32 and value.folded is not None)


class _Operands:
    """What a site's nodes read. A constant comes with the nodes that make it: its folded value is what is in doubt."""

    def __init__(self, new: Replacement, sizes: "_Sizes") -> None:
        self.scope, self.sizes, self.through = new.site.root.scope, sizes, new.through - new.site.nodes
        self.stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in new.constants}
        self.inputs: dict[str, tuple[int, list[int]]] = {}
        self.nodes: list[NodeProto] = []
        self.made: set[str] = set()

    def completed(self, nodes: list[NodeProto]) -> list[NodeProto]:
        self.nodes, self.made = [], set()
        for node in nodes:
            for name in node.input:
                if name and name not in self.made and name not in self.stored:
                    self._add(self.scope.find(name))
            if node.op_type == "Reshape" and self.sizes.shrunk:
                node = self._fitted(node)
            self._append(node)
        return self.nodes

    def _append(self, node: NodeProto) -> None:
        if self.made.isdisjoint(filter(None, node.output)):
            self.nodes.append(node)
            self.made.update(node.output)

    def _store(self, array: Any) -> str:
        self.stored[name := f"stored\0{len(self.stored)}"] = np.asarray(array)
        return name

    def _add(self, value: Value) -> None:
        if not value.name or value.name in self.made or value.name in self.stored:
            return
        array, producer = constant(value), value.producer
        dims = dimensions(value) if array is None and _holds_sizes(value) else None
        computed = array is not None or (dims and (value.folded is not None or value.made_by("Concat")))
        if producer and (producer in self.through or (computed and producer.op != "Constant")):
            self._add_maker(producer)
        elif array is not None:
            self.stored[value.name] = array
        elif dims is not None:
            self.stored[value.name] = np.array([self.sizes.size(dim) for dim in dims], value.numpy_type)
        else:
            self.inputs[value.name] = value.dtype or TensorProto.FLOAT, self.sizes.shape(value)

    def _add_maker(self, node: Node) -> None:
        proto, last = _resolved(node), node.inputs[-1]
        by_type = node.op in ("Shape", "CastLike")
        operands = node.inputs[:-1] if by_type else node.inputs
        for operand in operands:
            self._add(operand)
        if by_type:  # its numbers play no part, so zeros stand in for it
            proto.input[-1] = self._store(
                np.zeros((), helper.tensor_dtype_to_np_dtype(last.dtype or TensorProto.FLOAT))
            )
        if node.op == "Shape":
            shape = self._store(np.array(self.sizes.shape(last), np.int64))
            self._append(helper.make_node("Expand", [proto.input[-1], shape], [f"{shape} zeros"]))
            proto.input[-1] = f"{shape} zeros"
        self._append(proto)

    def _fitted(self, reshape: NodeProto) -> NodeProto:
        """Only the entries of its target that were shrunk are replaced."""
        name = reshape.input[1]
        folded = self.stored[name] if name in self.stored else constant(self.scope.find(name))
        if folded is None:
            return reshape
        fitted = np.array(self.sizes.target(folded.tolist()), np.int64)
        changed = self._store(fitted != folded)
        self._append(helper.make_node("Where", [changed, self._store(fitted), name], [f"{changed} fitted"]))
        return NodeProto(
            op_type="Reshape",
            attribute=reshape.attribute,
            input=[reshape.input[0], f"{changed} fitted"],
            output=reshape.output,
        )


def _sizes_of_symbols(new: Replacement, seen: Seen) -> Iterator[tuple[Dim, int]]:
    """From the tensors of the site, and all that lie before it."""
    pending = [value for node in new.site.nodes for value in node.inputs]
    visited = set(pending)
    for value in pending:
        if (array := seen.get(value.name)) is not None:
            yield from zip(value.shape or (), array.shape, strict=False)
            if _holds_sizes(value) and array.ndim <= 1:
                yield from zip(dimensions(value) or (), array.ravel().tolist(), strict=False)
        earlier = [each for each in (value.producer.inputs if value.producer else ()) if each not in visited]
        visited.update(earlier)
        pending += earlier


class _Sizes:
    """Chooses concrete sizes: small ones for symbols, and for the axes of a large input that no weight fixes.

    Exporters may give one size several names. A symbol whose size was `seen` therefore keeps that.
    """

    def __init__(self, new: Replacement, seen: Seen) -> None:
        self.chosen: dict[Dim, int] = {}
        self.smaller, self.same = new.smaller, dict[Dim, Dim]()
        for pair in new.equal:
            self._equate(*pair)
        for dim, size in _sizes_of_symbols(new, seen) if seen else ():
            self.chosen.setdefault(self._resolved(dim), size)
        self.x = new.site.x.shape or ()
        self.shrunk: set[int] = set()
        if math.prod(dim for dim in self.x if isinstance(dim, int)) > LARGEST_INPUT:
            leading = range(len(self.x) - max(1, len(new.site.axes)))
            free = leading if new.free_axes is None else new.free_axes
            self.shrunk = {axis for axis in free if self.size(self.x[axis]) > SMALL_SIZE}

    def size(self, dim: Dim) -> int:
        if isinstance(dim := self._resolved(dim), int):
            return self.smaller.get(dim, dim)
        if isinstance(dim, Derived):
            return (math.prod if dim.kind == "product" else sum)(map(self.size, dim.parts))
        return self.chosen.setdefault(dim, 2 + len(self.chosen) % 2)

    def fitted(self, array: Array) -> Array:
        if not self.smaller:
            return array
        if array.dtype == np.int64:
            return np.array([self.smaller.get(n, n) for n in array.flat], np.int64).reshape(array.shape)
        return np.asarray(array[tuple(slice(self.smaller.get(size)) for size in array.shape)])

    def _resolved(self, dim: Dim) -> Dim:
        """Sizes that are broadcast together, or clipped by each other, are taken as equal."""
        if dim in self.same:
            return self._resolved(self.same[dim])
        if isinstance(dim, Derived) and dim.kind in ("min", "max"):
            first, *others = (part for part in dim.parts if isinstance(part, str))
            for other in others:
                self._equate(first, other)
            return self._resolved(first)
        return dim

    def _equate(self, *dims: Dim) -> None:
        free, bound = sorted(map(self._resolved, dims), key=lambda dim: (isinstance(dim, int), type(dim) is Derived))
        if isinstance(free, str) and not self._contains(bound, free):
            self.same[free] = bound

    def _contains(self, whole: Dim, part: Dim) -> bool:
        whole = self.same.get(whole, whole)
        if whole in self.same:
            return self._contains(whole, part)
        return whole == part or any(self._contains(inner, part) for inner in getattr(whole, "parts", ()))

    def shape(self, value: Value) -> list[int]:
        if (dims := value.shape) is None:
            return [2, 2 * SMALL_SIZE]
        return [SMALL_SIZE if self._is_shrunk(axis, dim) else self.size(dim) for axis, dim in enumerate(dims)]

    def target(self, shape: list[int]) -> list[int]:
        """A Reshape's target, fitted to the shrunk input."""
        if not self.shrunk or len(shape) < 3:
            return shape
        fitted = [SMALL_SIZE if self._is_shrunk(axis, dim) else dim for axis, dim in enumerate(shape)]
        if len(fitted) < len(self.x) and -1 not in fitted:
            fitted[-1] = -1
        return fitted

    def _is_shrunk(self, axis: int, dim: Dim) -> bool:
        return axis in self.shrunk and dim == self.x[axis]
