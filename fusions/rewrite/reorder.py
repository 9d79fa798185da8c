"""Keeps nodes in order when a new node takes over a result that was made earlier than the site's root."""

from collections.abc import Iterable

from ..guards import Guard
from ..ir.graph import Node, Scope, Value

NO_CYCLE = Guard("no-cycle", "{} is computed from {}, which the fused operator would have to make first")


def overtaken(results: Iterable[Value], root: Node, removed: set[Node], operands: list[Value]) -> set[Node]:
    """The nodes before `root` that depend on `results`, and so have to wait for it."""
    waiting: set[Node] = set()
    for result in results:
        pending = [result]
        while pending:
            value = pending.pop()
            NO_CYCLE.require(value not in operands, value, result)
            for reader in (_within(reader, root.scope) for reader in value.uses):
                if reader.order <= root.order and reader not in removed and reader not in waiting:
                    waiting.add(reader)
                    pending += reader.outputs
    return waiting


def _within(node: Node, scope: Scope) -> Node:
    return node if node.scope is scope or node.scope.owner is None else _within(node.scope.owner, scope)
