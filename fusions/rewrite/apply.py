"""The one place that changes a graph, with the safety checks that all rules share."""

from collections.abc import Iterable

from onnx import GraphProto, helper

from ..guards import Guard
from ..ir.constant_folding import constant
from ..ir.graph import Node, Scope, Value
from ..ir.type_inference import annotate
from ..match.scalar_matcher import Site
from .rule import Replacement

NOT_AN_OUTPUT = Guard("not-an-output", "the intermediate {} is also a graph output")
NO_OTHER_READER = Guard("no-other-reader", "the intermediate {} is also read by {}")
NOT_SHADOWED = Guard("not-shadowed", "a subgraph that reads it has its own {}")
OUTPUT_KEEPS_NODE = Guard("output-keeps-node", "the graph output {} needs a node of its own")


def displaced(site: Site, kept: Iterable[Value]) -> set[Node]:
    """The site's nodes, and those that only they read, such as constants and shape arithmetic."""
    nodes, keep = set(site.nodes), set(kept)
    pending = [value for node in nodes for value in node.inputs]
    while pending:
        node = pending.pop().producer
        if node is None or node in nodes or node.subgraphs or "::" in node.op:
            continue
        if not any(out.is_output or out in keep or not out.uses.keys() <= nodes for out in node.outputs):
            nodes.add(node)
            pending += node.inputs
    return nodes


def check_escapes(site: Site, nodes: set[Node]) -> None:
    needed = [v for node in site.nodes for v in node.outputs if v.is_output or not v.uses.keys() <= nodes]
    for value in sorted(needed, key=lambda value: value.producer.order if value.producer else 0):
        if value is not site.root and value not in site.extras:
            NOT_AN_OUTPUT.require(not value.is_output, value)
            for reader in (reader for reader in value.uses if reader not in nodes):
                NO_OTHER_READER.require(_takes_only_type(reader, value), value, reader.label)


def _takes_only_type(reader: Node, value: Value) -> bool:
    return reader.op == "CastLike" and reader.inputs[0] is not value and bool(value.dtype)


def _spell_out_type(cast_like: Node) -> None:
    cast_like.op = cast_like.proto.op_type = "Cast"
    cast_like.proto.attribute.append(helper.make_attribute("to", cast_like.inputs.pop().dtype))
    del cast_like.proto.input[1]


def replace(new: Replacement, result: str, nodes: set[Node]) -> list[Node]:
    """Put the new nodes where the root was made, and remove `nodes`."""
    root = new.site.root
    old, scope = root.producer, root.scope
    assert old
    protos, kept = list(new.nodes), dict(zip([result, *new.extras], [root, *new.site.extras], strict=True))
    for tensor in new.constants:
        if isinstance(scope.proto, GraphProto) and scope.graph.model.ir_version >= 4:
            scope.proto.initializer.append(tensor)
            scope.add_initializer(scope.proto.initializer[-1])
        else:
            protos.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    for proto in protos:
        if proto.domain:
            scope.graph.import_domain(proto.domain)
        taken_over = [(slot, kept[name]) for slot, name in enumerate(proto.output[:]) if name in kept]
        for slot, value in taken_over:
            proto.output[slot] = value.name
        if new.extras:
            proto.input[:] = [kept[name].name if name in kept else name for name in proto.input]
        scope.proto.node.append(proto)
        # Later matches rely on the order, and all new nodes lie between the old one and its predecessor.
        node = scope.create(scope.proto.node[-1], old.order)
        scope.connect(node)
        old.replacement.append(node)
        if len(taken_over) < len(node.outputs):  # a later rule may read its result
            annotate(node)
        for slot, value in taken_over:
            assert value.producer
            value.producer.outputs = [other for other in value.producer.outputs if other is not value]
            value.producer, node.outputs[slot], scope.values[value.name] = node, value, value
    for value in (value for node in new.site.nodes for value in node.outputs):
        for reader in value.uses:
            if reader not in nodes and _takes_only_type(reader, value):
                _spell_out_type(reader)
    remove(nodes)
    return old.replacement


def delay(nodes: set[Node], until: Node) -> None:
    for node in nodes:
        node.order, node.scope.disordered = until.order, True


def check_bypass(root: Value, source: Value) -> None:
    """Check that the readers of `root` can read `source` instead."""
    if root.is_output:
        renamable = source.producer and source.scope is root.scope and not source.is_output
        OUTPUT_KEEPS_NODE.require(renamable, root)
        root, source = source, root
    for node in root.uses:
        NOT_SHADOWED.require(node.scope.find(source.name) is source, source)


def bypass(root: Value, source: Value, nodes: set[Node]) -> None:
    """Let `source` stand for `root`, and remove `nodes`."""
    _redirect(root, source)
    remove(nodes, keep=source)
    if root.is_output:
        _forget(source)
        if source.producer:
            source.producer.proto.output[source.producer.outputs.index(source)] = root.name
        source.name, source.is_output = root.name, True
        source.scope.values[root.name] = source
        _redirect(source, source)


def merge_twins(nodes: Iterable[Node]) -> None:
    """Keep the first of those that compute the same. Each layer prepares the one mask, or table, in the same way."""

    def operand(value: Value) -> object:
        array = constant(value) if value.producer is None or value.made_by("Constant") else None
        return value if array is None else (array.dtype, array.shape, array.tobytes())

    first: dict[object, Node] = {}
    for node in sorted(nodes, key=lambda node: node.order):
        if not (node.removed or node.output.is_output) and len(node.outputs) == 1:
            attributes = (attribute.SerializeToString() for attribute in node.proto.attribute)
            key = node.scope, node.op, *attributes, *(operand(value) for value in node.inputs if value.name)
            if (twin := first.setdefault(key, node)) is not node:
                bypass(node.output, twin.output, {node})


def part_constant_outputs(scope: Scope) -> None:
    """Let nodes read a copy of each constant that is an output too, which DirectML cannot compile."""
    for value in [value for value in scope.values.values() if value.is_output and value.uses]:
        if value.initializer or value.made_by("Constant"):
            proto = (
                value.producer.proto
                if value.producer
                else helper.make_node("Constant", [], [], value=value.initializer)
            )
            scope.proto.node.append(proto)
            (copy := scope.proto.node[-1]).output[:], copy.name = [scope.graph.fresh_name(f"{value.name}/copy")], ""
            scope.nodes.insert(0, node := scope.create(copy, -1))
            _redirect(value, node.output)
            scope.edited = True


def _redirect(old: Value, new: Value) -> None:
    for node in list(old.uses):
        new.uses[node] = None
        for slot, value in enumerate(node.inputs):
            if value is old:
                node.inputs[slot], node.proto.input[slot] = new, new.name


def remove(nodes: Iterable[Node], keep: Value | None = None) -> None:
    for node in nodes:
        node.removed = node.scope.edited = True
        for value in node.outputs:
            _forget(value)
        for value in node.inputs:
            value.uses.pop(node, None)
            if value.initializer is not None and is_unused(value) and value is not keep:
                _forget(value)


def is_unused(value: Value) -> bool:
    return not (value.uses or value.is_output)


def remove_unused_constants(scope: Scope) -> list[str]:
    unused = [v for v in scope.values.values() if is_unused(v) and (v.initializer or v.made_by("Constant"))]
    for value in unused:
        remove([value.producer] if value.producer else [])
        _forget(value)
    return [value.name for value in unused]


def _forget(value: Value) -> None:
    value.scope.values.pop(value.name, None)
    value.scope.dropped.add(value.name)
    value.scope.edited = True
