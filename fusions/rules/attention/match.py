"""Reads attention from the nodes around a Softmax, or from the standard operator."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx import FunctionProto

from ...guards import Guard, mismatch
from ...ir.graph import Node, Value
from ...ir.symbolic_dims import Dim, Shape, broadest, quotient
from ...match.layouts import scalar, scaling
from ...match.scalar_matcher import Site
from ...match.to_polynomial import CAST_KEEPS_PRECISION, WIDER_FLOATS
from ...rewrite.weights import known_shape
from .heads import AS_IS, TOKENS_FIRST, TRANSPOSED, Heads, appended, results, unrepeated

MOST_STEPS = 8
SOFTMAX_OVER_KEYS = Guard("softmax-over-keys", "{} is not over the last axis")
KEEPS_ROWS = Guard("keeps-rows", "{} regroups the rows of the scores")
NAN_BECOMES_ZERO = Guard("nan-becomes-zero", "{} does more than put 0 in place of NaN weights")
PLAIN_ATTENTION = Guard("plain-attention", "{} has {}, which the fused operator lacks or ignores")
OPTIONS = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}


class Step(NamedTuple):
    """A node on the way from the products to the Softmax, and the operand that holds the scores."""

    node: Node
    scores: Value


@dataclass(frozen=True, kw_only=True)
class Attending(Site):
    """`y` is the product with the values. With a `past`, `k` and `v` are the new tokens alone."""

    q: Heads
    k: Heads
    v: Heads
    y: Heads
    in_token_order: bool = False  # otherwise the root is `y` itself
    steps: tuple[Step, ...] = ()
    past: tuple[Value, ...] = ()
    scale: float = 1.0
    clears_nan: bool = False
    standard: Node | None = None
    bypassed: tuple[Node, ...] = ()


def find(anchor: Node) -> Iterator[Attending]:
    cores = _spelled(anchor) if anchor.op == "Softmax" else _standard(anchor)
    for core in cores:
        heads, widths = core.q.shape[1], [each.shape[3] for each in (core.q, core.k, core.v)]
        if not all(isinstance(size, int) and size for size in (heads, core.k.shape[1], core.v.shape[1], *widths)):
            raise mismatch("the number of heads or their width is not known")
        core = _with_shared_heads(core) or core
        for site in filter(None, (_with_past(core), core)):
            later = results(site.y)
            for root, nodes in later:
                yield replace(site, root=root, nodes=site.nodes | set(nodes), in_token_order=True)
            # DirectML cannot compile a Transpose that undoes another one whose result is read too.
            for root, nodes in sorted((entry for entry in later if entry[1]), key=lambda entry: len(entry[1]))[:1]:
                both = replace(site, extras=(*site.extras, site.y.value), bypassed=(*site.bypassed, *nodes))
                yield replace(both, root=root, nodes=site.nodes | {nodes[-1]}, in_token_order=True)
            yield site


def _spelled(softmax: Node) -> Iterator[Attending]:
    if not (found := _scores(softmax.inputs[0], softmax, ())):
        return
    products, steps = found
    for mixing, later in _readers(softmax.output, ()):
        rank, axis = len(known_shape(softmax.output)), -1 if softmax.scope.graph.opset >= 13 else 1
        SOFTMAX_OVER_KEYS.require(softmax.attribute("axis", axis) in (-1, rank - 1), softmax.label)
        (q, k), v, between = products.inputs, mixing.inputs[1], [*(step.node for step in steps), softmax, *later]
        if v.dtype != mixing.output.dtype or q.dtype not in (v.dtype, *WIDER_FLOATS.get(v.dtype, ())):
            raise mismatch(f"{q} is narrower than {v}")
        for node in between:
            least = v.dtype if node in later else q.dtype
            kept = node.op == "IsNaN" or node.output.dtype in (least, *WIDER_FLOATS.get(least, ()))
            CAST_KEEPS_PRECISION.require(kept, node.label)
        count = _merged_heads([products, *between, mixing])
        yield Attending(
            q,
            mixing.output,
            frozenset([products, *between, mixing]),
            q=Heads(q, split(q, products.output, count)),
            k=Heads(k, split(k, products.output, count), TRANSPOSED),
            v=Heads(v, split(v, mixing.output, count)),
            y=Heads(mixing.output, split(mixing.output, mixing.output, count)),
            steps=steps,
            clears_nan=any(node.op == "IsNaN" for node in later),
        )


def _scores(value: Value, softmax: Node, steps: tuple[Step, ...]) -> tuple[Node, tuple[Step, ...]] | None:
    """The MatMul that `value` comes from, and the steps from there on."""
    node = value.producer
    if node is None or node.scope is not softmax.scope or len(steps) > MOST_STEPS:
        return None
    if node.op == "MatMul":
        return (node, steps) if all(operand.initializer is None for operand in node.inputs) else None
    sources = {"Add": node.inputs, "Cast": node.inputs, "Reshape": node.inputs[:1], "Where": node.inputs[1:]}
    operands = [scaled[0]] if (scaled := scaling(node)) else sources.get(node.op, ())
    for source in operands:
        if found := _scores(source, softmax, (Step(node, source), *steps)):
            return found
    return None


def _readers(weights: Value, nodes: tuple[Node, ...]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    """Each MatMul that mixes values by these weights, and the nodes up to it."""
    if len(nodes) <= MOST_STEPS:
        for node in list(weights.uses):
            if node.scope is not weights.scope:
                continue
            if node.op == "MatMul" and node.inputs[0] is weights and node.inputs[1] is not weights:
                yield node, nodes
            elif node.op in ("Cast", "Reshape") and node.inputs[0] is weights:
                yield from _readers(node.output, (*nodes, node))
            elif (test := node.inputs[0].made_by("IsNaN")) and node.op == "Where" and node.inputs[2] is weights:
                NAN_BECOMES_ZERO.require(test.inputs[0] is weights and scalar(node.inputs[1]) == 0, node.label)
                yield from _readers(node.output, (*nodes, test, node))


def _merged_heads(nodes: list[Node]) -> int:
    """How many heads share the first axis with the batch, where the scores have three axes."""
    shapes = [known_shape(node.output) for node in nodes]
    if max(map(len, shapes)) > 4 or min(map(len, shapes)) < 2:
        raise mismatch("the scores have more than four axes, or a single one")
    if not (reshapes := [node for node in nodes if node.op == "Reshape"]):
        if len(set(map(len, shapes))) > 1:
            raise mismatch("an operand raises the rank of the scores")
        return 1
    for node in reshapes:
        leading = {shape[:-2] for shape in shapes}
        one_way = len(leading) == len(set(map(len, leading))) and () not in leading
        KEEPS_ROWS.require(one_way and known_shape(node.inputs[0])[-2:] == known_shape(node.output)[-2:], node.label)
    count = next((shape[1] for shape in shapes if len(shape) == 4), 1)
    if not isinstance(count, int):
        raise mismatch("the number of heads is not known")
    return count


def split(operand: Value, result: Value, count: int) -> Shape:
    """The four axes of an operand of the node that makes `result`."""
    shape = known_shape(operand)
    if len(shape) != 3 or len(known_shape(result)) != 3 or shape[0] == 1:
        return (1,) * (4 - len(shape)) + shape
    if (batch := quotient(shape[0], count)) is None:
        raise mismatch(f"{operand} is not known to hold {count} heads for each sample")
    return batch, count, *shape[1:]


def _with_shared_heads(site: Attending) -> Attending | None:
    keys, values = unrepeated(site.k, scaled=True), unrepeated(site.v, scaled=False)
    if not (keys and values and keys[0].shape[1] == values[0].shape[1]):
        return None
    bypassed = (*keys[1].nodes, *values[1].nodes)
    return replace(site, k=keys[0], v=values[0], scale=site.scale * keys[1].factor, bypassed=bypassed)


def _with_past(site: Attending) -> Attending | None:
    keys, values = appended(site.k, scaled=True), appended(site.v, scaled=False)
    if site.past or not (keys and values and keys[0] is not values[0] and takes_past(site)):
        return None
    concats, views = (keys[0], values[0]), (keys[1], values[1])
    k, v = (Heads(concat.inputs[1], known_shape(concat.inputs[1])) for concat in concats)
    if k.shape != v.shape or concats[0].inputs[0].shape != concats[1].inputs[0].shape:
        return None
    return replace(
        site,
        nodes=site.nodes | set(concats),
        extras=tuple(concat.output for concat in concats),
        k=k,
        v=v,
        past=tuple(concat.inputs[0] for concat in concats),
        scale=site.scale * keys[1].factor,
        bypassed=(*site.bypassed, *(node for view in views for node in view.nodes)),
    )


def takes_past(site: Attending) -> bool:
    """The kernels append to a past only if keys and values have the same shape and type, and each sample its own.

    In a function, ONNX Runtime does not find the types of the results.
    """
    if isinstance(site.x.scope.graph.top.proto, FunctionProto):
        return False
    k, v, batch = site.k.shape, site.v.shape, broadest(site.q.shape[0], site.y.shape[0])
    return k[:2] == v[:2] and k[0] == batch and k[3] == v[3] and site.k.value.dtype == site.v.value.dtype


def _standard(node: Node) -> Iterator[Attending]:
    options = [name for name, default in OPTIONS.items() if node.attribute(name, default) != default]
    if node.optional_input(6):
        options.append("lengths for its keys")
    PLAIN_ATTENTION.require(not options, node.label, " and ".join(options))
    q, k, v = node.inputs[:3]
    if not q.dtype == v.dtype:
        raise mismatch(f"{q} and {v} differ in type")

    def heads(value: Value, attribute: str) -> Heads:
        if len(shape := known_shape(value)) == 4:
            return Heads(value, shape, AS_IS)
        count = node.attribute(attribute, 0)
        width: Dim = quotient(shape[2], count) or "?"
        return Heads(value, (*shape[:2], count, width), TOKENS_FIRST)

    query, past = heads(q, "q_num_heads"), tuple(filter(None, map(node.optional_input, (4, 5))))
    yield Attending(
        q,
        node.output,
        frozenset([node]),
        extras=tuple(node.outputs[1:3]) if past and all(value.name for value in node.outputs[1:3]) else (),
        q=query,
        k=heads(k, "kv_num_heads"),
        v=heads(v, "kv_num_heads"),
        y=heads(node.output, "q_num_heads"),
        past=past,
        scale=node.attribute("scale", width**-0.5 if isinstance(width := query.shape[3], int) and width else 1.0),
        standard=node,
    )
