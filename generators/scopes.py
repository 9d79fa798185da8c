"""Puts sites inside an If, a Loop or a model-local function."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import GraphProto, helper

from .graph.builder import Body, Builder, reads
from .graph.values import TensorRef

Write = Callable[[], list[TensorRef]]
LOCAL_DOMAIN = "local"
BOOL = np.dtype(bool)


def anywhere(b: Builder, write: Callable[..., list[TensorRef]]) -> list[TensorRef]:
    """`write` takes `is_near_miss`, which is false for the branch that a near miss leaves as it is."""
    match b.pick("scope", "main", "if", "loop", "function"):
        case "if" if b.near_miss == "sibling-branch":
            branches: list[Write] = [write, partial(write, is_near_miss=False)]
            return in_branches(b, *branches[:: 1 if b.pick("branch", "then", "else") == "then" else -1])
        case "if":
            return in_branches(b, write, write)
        case "loop":
            return in_loop(b, write)
        case "function":
            return in_function(b, write)
    return write()


def in_branches(b: Builder, then: Write, otherwise: Write) -> list[TensorRef]:
    """The first feed takes one branch, and the second the other."""
    condition = b.input((), BOOL)
    b.feeds[condition.name] = np.array(True), np.array(False)
    reuse = b.pick("branch-names", "distinct", "reused") == "reused"
    first, last = b.local_names, b.local_names
    branches: dict[str, GraphProto] = {}
    for attribute, write in ("then_branch", then), ("else_branch", otherwise):
        b.local_names = first if reuse else last
        with b.inside(Body()) as body:
            outputs = [*write(), *body.escaping]
        branches[attribute] = b.graph(body, "branch" if reuse else attribute, [], outputs)
        last = max(last, b.local_names)
    b.local_names = last
    return b.node("If", [condition], _unnamed(outputs), **branches)


def in_loop(b: Builder, write: Write) -> list[TensorRef]:
    """Each result is stacked over two trips."""
    trip, going = TensorRef(b.name("trip"), np.dtype(np.int64), ()), TensorRef(b.name("going"), BOOL, ())
    with b.inside(Body()) as body:
        outputs = [*write(), *body.escaping]
        starts, carried = [start for start, _ in body.carried], [inner for _, inner in body.carried]
        kept = [b.op("Identity", value) for value in (going, *carried)]
    graph = b.graph(body, "body", [trip, going, *carried], [*kept, *outputs])
    stacked = [value._replace(shape=(2, *value.shape)) for value in outputs]
    operands = [b.initializer(np.array(2, np.int64)), b.initializer(np.array(True)), *starts]
    return b.node("Loop", operands, _unnamed([*carried, *stacked]), body=graph)[len(carried) :]


def in_function(b: Builder, write: Write) -> list[TensorRef]:
    with b.inside(Body(initializers=None)) as body:
        outputs = [*write(), *body.escaping]
    made = {name for node in body.nodes for name in node.output}
    inputs = list(dict.fromkeys(name for node in body.nodes for name in reads(node) if name and name not in made))
    b.functions.append(helper.make_function(LOCAL_DOMAIN, "Block", inputs, [v.name for v in outputs], body.nodes, []))
    return b.node(f"{LOCAL_DOMAIN}::Block", [TensorRef(name, b.dtype, ()) for name in inputs], _unnamed(outputs))


def read_in_subgraph(b: Builder, value: TensorRef, depth: int = 1) -> TensorRef:
    def read() -> list[TensorRef]:
        return [read_in_subgraph(b, value, depth - 1) if depth > 1 else b.op("Neg", value)]

    return in_branches(b, read, read)[0]


def _unnamed(values: list[TensorRef]) -> list[TensorRef]:
    return [value._replace(name="") for value in values]
