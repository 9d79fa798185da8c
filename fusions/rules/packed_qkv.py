"""Three or more projections of one tensor, as one product: Split(x·[Wq Wk Wv] + [bq bk bv])."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, numpy_helper

from ..ir.constant_folding import constant
from ..ir.graph import Array, Node, Value
from ..match.scalar_matcher import Site
from ..rewrite.rule import Operand, Replacement, Rule
from ..rewrite.weights import known_shape

FEWEST_PARTS = 3


@dataclass(frozen=True, kw_only=True)
class Projections(Site):
    """In the order of the root and the extras. There are `biases` only if each product has one."""

    matrices: tuple[Value, ...]
    biases: tuple[Value, ...]


def _is_stored(value: Value, rank: int) -> bool:
    return (value.initializer is not None or constant(value) is not None) and len(value.shape or ()) == rank


def _bias(product: Node) -> tuple[Node, Value] | None:
    """The Add that alone reads a product, and its vector."""
    match list(product.output.uses):
        case [add] if add.op == "Add" and add.scope is product.scope and not product.output.is_output:
            other = add.inputs[add.inputs[0] is product.output]
            if _is_stored(other, 1) and other.shape == known_shape(product.inputs[1])[1:]:
                return add, other
    return None


def _find(anchor: Node) -> Iterator[Projections]:
    x = anchor.inputs[0]
    if len(x.uses) < FEWEST_PARTS or x.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16) or len(x.shape or ()) < 2:
        return
    readers = (node for node in x.uses if node.op == "MatMul" and node.scope is anchor.scope)
    # Weights that several layers share would be copied for each.
    products = [node for node in readers if _is_stored(node.inputs[1], 2) and len(node.inputs[1].uses) == 1]
    if len(products) < FEWEST_PARTS or anchor not in products:
        return
    biases = [*filter(None, map(_bias, products))]
    adds = dict(zip(products, biases, strict=True)) if len(biases) == len(products) else {}
    # The new nodes stand where the earliest result was made.
    products.sort(key=lambda node: (adds[node][0] if adds else node).order)
    root, *extras = (adds[node][0].output if adds else node.output for node in products)
    yield Projections(
        x,
        root,
        frozenset([*products, *(add for add, _ in adds.values())]),
        extras=tuple(extras),
        matrices=tuple(node.inputs[1] for node in products),
        biases=tuple(adds[node][1] for node in products if adds),
    )


def _joined(new: Replacement, weights: tuple[Value, ...]) -> Operand:
    """Weights in a data file stay there, and a session joins them as it loads."""

    def read(weight: Value) -> Array | None:
        if weight.initializer is None:
            return constant(weight)
        is_external = weight.initializer.data_location == TensorProto.EXTERNAL
        return None if is_external else numpy_helper.to_array(weight.initializer)

    arrays = [*map(read, weights)]
    if all(array is not None for array in arrays):
        return np.concatenate(arrays, -1)  # type: ignore[arg-type]
    operands = (
        weight if weight.initializer or array is None else array for weight, array in zip(weights, arrays, strict=True)
    )
    return new.op("Concat", *operands, axis=len(known_shape(weights[0])) - 1)


def _emit(site: Projections, new: Replacement) -> Operand:
    y = new.op("MatMul", site.x, _joined(new, site.matrices))
    if site.biases:
        y = new.op("Add", y, _joined(new, site.biases))
    widths, axis = [int(known_shape(matrix)[1]) for matrix in site.matrices], len(known_shape(site.x)) - 1
    if new.graph.opset < 13:
        first = new.op("Split", y, axis=axis, split=widths)
    else:
        first = new.op("Split", y, np.array(widths, np.int64), axis=axis)
    new.main, new.extras = new.nodes[-1], new.outputs(*range(1, len(widths)))
    return first


packed_qkv = Rule("packed-qkv", frozenset(["MatMul"]), _find, _emit)
