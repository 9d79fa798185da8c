"""Recognizes a site that is spelled exactly like the last one. A model repeats its layers, and algebra is slow."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..ir.constant_folding import constant
from ..ir.graph import Array, Node, Value

Tree = tuple[str, list["Tree"]] | Array | None  # a node with its operands, a scalar, or the input


@dataclass(frozen=True)
class Precedent:
    """`path` holds the operators from the anchor down to the root."""

    tree: Tree
    path: tuple[str, ...]
    error: float

    def repeated(self, anchor: Node) -> Iterator[tuple[Value, Value, frozenset[Node]]]:
        """The input, the root and the nodes of each site around `anchor` that is like it."""
        roots = [anchor]
        for op in self.path:
            roots = [reader for node in roots for reader in node.outputs[0].uses if reader.op == op]
        for root in roots:
            inputs, nodes = set[Value](), set[Node]()
            if _fits(self.tree, root.outputs[0], anchor, inputs, nodes) and len(inputs) == 1 and anchor in nodes:
                yield inputs.pop(), root.outputs[0], frozenset(nodes)


def _fits(tree: Tree, value: Value, anchor: Node, inputs: set[Value], nodes: set[Node]) -> bool:
    if tree is None:
        inputs.add(value)
        return True
    if isinstance(tree, np.ndarray):
        return constant(value) is tree  # equal stored scalars are one array
    node = value.producer
    if node is None or node.op != tree[0] or node.scope is not anchor.scope or len(node.inputs) != len(tree[1]):
        return False
    nodes.add(node)
    for inner, operand in zip(tree[1], node.inputs, strict=True):
        if not _fits(inner, operand, anchor, inputs, nodes):
            return False
    return True


def precedent(x: Value, root: Value, nodes: frozenset[Node], anchor: Node, error: float) -> Precedent | None:
    """None if types, attributes or ranks play a part in the site, since a tree does not hold them."""
    operands = {value for node in nodes for value in node.inputs if value is not x and value.producer not in nodes}
    plain = all(not node.proto.attribute and node.op != "CastLike" for node in nodes)
    if not plain or any((array := constant(value)) is None or array.ndim for value in operands):
        return None

    def tree(value: Value) -> Tree:
        if value is x or value in operands or value.producer is None:
            return None if value is x else constant(value)
        return value.producer.op, list(map(tree, value.producer.inputs))

    path, node = [], anchor
    while node is not root.producer:
        path.append((node := next(reader for reader in node.output.uses if reader in nodes)).op)
    return Precedent(tree(root), tuple(path), error)
