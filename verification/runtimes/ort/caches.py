"""Which inputs of a model are caches, and which outputs continue them."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto

from ...model import traverse
from ...model.model import Model

# For each operator that appends to a cache: the operand that is a past, and the result that is its present.
APPENDING = {
    "Concat": {0: 0},
    "Attention": {4: 1, 5: 2},
    "com.microsoft::Attention": {4: 1},
    "com.microsoft::MultiHeadAttention": {6: 1, 7: 2},
    "com.microsoft::GroupQueryAttention": {3: 1, 4: 2},
}
COPYING = "Cast", "Identity"


@dataclass(frozen=True)
class Cache:
    """The output `present` is the input `past` with the new tokens along `axis`. `node` appends them.

    A step that does not hand its cache on has no `present`, and an empty node.
    """

    past: str
    present: str
    axis: int
    node: NodeProto

    @property
    def can_share(self) -> bool:
        """Whether both may be one buffer, which is longer than what it holds."""
        return self.node.op_type == "GroupQueryAttention"


def caches(model: Model) -> Iterator[Cache]:
    nodes = list(traverse.all_nodes(model.proto))
    sources = {node.output[0]: node.input[0] for node in nodes if node.op_type in COPYING}
    copies, read = {source: name for name, source in sources.items()}, {name for node in nodes for name in node.input}
    for node in (node for node in nodes if node.op_type == "If"):
        copies |= {
            e.name: name for g in traverse.subgraphs(node) for e, name in zip(g.output, node.output, strict=False)
        }
    for node in nodes:
        for operand, result in APPENDING.get(traverse.qualified(node), {}).items():
            if not (any(node.input[operand:][:1]) and any(node.output[result:][:1])):
                continue
            past, present = sources.get(node.input[operand], node.input[operand]), node.output[result]
            is_attended = node.op_type != "Concat" or present in read
            while present not in model.outputs and present in copies:
                present = copies.pop(present)
            rank = len(dimension_names(model, past)) if past in model.required else 0
            if rank > 2 and present in model.outputs and is_attended:
                axis = next((a.i for a in node.attribute if a.name == "axis"), -2) % rank
                yield Cache(past, present, axis, node)


def dimension_names(model: Model, name: str) -> list[str | None]:
    """The name of each dimension of an input. It is empty for an unnamed one, and None for a fixed one."""
    dims = model.required[name].tensor_type.shape.dim
    return [None if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]
