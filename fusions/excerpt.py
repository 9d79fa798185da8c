"""One site as a pair of small standalone models, so that a rewrite can be checked before it is made."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .folding import constant, dimensions
from .graph import Dim, Node, Value
from .rewriting import Replacement

LARGEST_INPUT = 1 << 16
SMALL_SIZE = 3


def excerpt(new: Replacement, result: str) -> tuple[ModelProto, ModelProto]:
    """The site before and after. Names are positional, so that equal sites give equal models."""
    site, sizes = new.site, _Sizes(new)
    # The first Cast of a cascade may stay for other readers, and is still part of what the site computes.
    casts = {cast for node in site.nodes for value in node.inputs if (cast := value.made_by("Cast"))}
    nodes = site.nodes | {cast for cast in casts if cast.inputs[0] is site.x}
    old = [_resolved(node) for node in sorted(nodes, key=lambda node: node.order)]
    added = [*new.nodes, helper.make_node("Identity", [result], [site.root.name])]
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in new.constants}
    made = {name for node in (*old, *added) for name in node.output}
    inputs = {}
    for name in (name for node in (*old, *added) for name in node.input):
        if name and name not in made and name not in stored:
            value = site.root.scope.find(name)
            if (array := sizes.known(value)) is None:
                inputs[name] = (value.dtype or TensorProto.FLOAT, sizes.shape(value))
            else:
                stored[name] = array
    for node in (*old, *added):
        if node.op_type == "Reshape" and node.input[1] in stored:
            stored[node.input[1]] = sizes.target(stored[node.input[1]])
    names = {"": "", site.x.name: "x", site.root.name: "y"}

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
            [helper.make_tensor_value_info("y", site.root.dtype or TensorProto.FLOAT, None)],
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


class _Sizes:
    """Chooses concrete sizes: small ones for symbols, and for the axes of a large input that no weight fixes."""

    def __init__(self, new: Replacement) -> None:
        self.chosen: dict[Dim, int] = dict(new.sizes)
        self.x = new.site.x.shape or ()
        self.shrunk: set[int] = set()
        if math.prod(dim for dim in self.x if isinstance(dim, int)) > LARGEST_INPUT:
            self.shrunk = {axis for axis in new.free_axes if self.size(self.x[axis]) > SMALL_SIZE}

    def size(self, dim: Dim) -> int:
        return dim if isinstance(dim, int) else self.chosen.setdefault(dim, 2 + len(self.chosen) % 2)

    def shape(self, value: Value) -> list[int]:
        if (dims := value.shape) is None:
            return [2, self.chosen.get("last", 2 * SMALL_SIZE)]
        return [SMALL_SIZE if self._is_shrunk(axis, dim) else self.size(dim) for axis, dim in enumerate(dims)]

    def known(self, value: Value) -> Any:
        if (array := constant(value)) is not None:
            return array
        if value.dtype == TensorProto.INT64 and (dims := dimensions(value)) is not None:
            return np.array([self.size(dim) for dim in dims], np.int64)
        return None

    def target(self, shape: Any) -> Any:
        """A Reshape's target, fitted to the shrunk input."""
        if not self.shrunk or len(shape) < 3:
            return shape
        fitted = [SMALL_SIZE if self._is_shrunk(axis, dim) else dim for axis, dim in enumerate(shape.tolist())]
        if len(fitted) < len(self.x) and -1 not in fitted:
            fitted[-1] = -1
        return np.array(fitted, np.int64)

    def _is_shrunk(self, axis: int, dim: Dim) -> bool:
        return axis in self.shrunk and dim == self.x[axis]
