"""The results of any standard operator, by ONNX's inference."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .builder import Builder, InvalidGraph
from .constants import integers
from .values import Array, Free, Shape, TensorRef, both

SMALL = 65  # elements
Known = Mapping[str, Array]
Operands = list[TensorRef | list[int]]


def applied(b: Builder, op: str, operands: Operands, attributes: dict[str, Any]) -> TensorRef:
    """An operator of another domain is taken to broadcast its operands."""
    tensors = [integers(b, operand) if isinstance(operand, list) else operand for operand in operands]
    if "::" in op:
        return b.op(op, *tensors, **attributes)
    if not onnx.defs.has(op):
        raise InvalidGraph(f"ONNX has no operator {op}")
    if not onnx.defs.has(op, b.opset):
        b.require_opset(next(opset for opset in range(b.opset, 99) if onnx.defs.has(op, opset)))
    listed = {x.name: np.array(o, np.int64) for x, o in zip(tensors, operands, strict=True) if isinstance(o, list)}
    [(dtype, first)], [(_, second)] = (inferred(op, b.opset, tensors, attributes, listed, 1, feed) for feed in (0, 1))
    known = [size for tensor in tensors for size in tensor.shape if isinstance(size, Free)]

    def size(*sizes: int) -> int:
        alike = {id(free): free for free in known if both(free) == sizes}
        return (
            sizes[0]
            if sizes[0] == sizes[1]
            else alike.popitem()[1]
            if len(alike) == 1
            else Free(sizes[0], None, sizes[1])
        )

    return b.op(op, *tensors, shape=tuple(map(size, first, second)), dtype=dtype, **attributes)


def inferred(
    op: str,
    opset: int,
    operands: Sequence[TensorRef],
    attributes: dict[str, Any],
    known: Known,
    count: int = 1,
    feed: int = 0,
) -> list[tuple[np.dtype[Any], Shape]]:
    """The type and shape of each result. `known` holds the values of some operands, by name."""
    shapes = {x.name: [both(size)[feed] for size in x.shape] for x in operands}
    types = {x.name: helper.make_tensor_type_proto(x.code, shapes[x.name]) for x in operands if x.name}
    stored = {
        name: numpy_helper.from_array(known[name]) for name in types if name in known and known[name].size < SMALL
    }
    try:
        node, schema = _node(op, operands, attributes, count), onnx.defs.get_schema(op, opset)
        imports = [helper.make_opsetid("", opset)]
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, stored, None, imports)
        results = [found[name].tensor_type for name in node.output]
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        onnx.defs.SchemaError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        reason = " ".join(str(error).split())
        raise InvalidGraph(f"{op} does not take {list(shapes.values())} at opset {opset}: {reason}") from None
    if not all(
        y.HasField("shape") and all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in y.shape.dim)
        for y in results
    ):
        raise InvalidGraph(f"the shape of {op}'s result depends on its values")
    return [
        (helper.tensor_dtype_to_np_dtype(y.elem_type), tuple(dim.dim_value for dim in y.shape.dim)) for y in results
    ]


def folded(
    op: str,
    opset: int,
    operands: Sequence[TensorRef],
    attributes: dict[str, Any],
    known: Known,
    results: list[TensorRef],
) -> list[Array]:
    """The values of small results that do not depend on those of the inputs, since later shapes may depend on them."""
    given = {
        x.name: np.broadcast_to(0, x.shape) if op in ("Shape", "Size") else known.get(x.name)
        for x in operands
        if x.name
    }
    if (
        any(array is None for array in given.values())
        or any(math.prod(y.shape) >= SMALL for y in results)
        or not onnx.defs.has(op)
        or any(x.items is not None for x in (*operands, *results))
    ):
        return []
    return list(map(np.asarray, _evaluated(_node(op, operands, attributes, len(results)), opset, given)))


def of_sequences(
    op: str, opset: int, operands: Sequence[TensorRef], attributes: dict[str, Any], known: Known
) -> TensorRef:
    """The result of an operator on sequences. ONNX infers no lengths, so it is run on zeros."""

    def zeros(x: TensorRef) -> Array | list[Array]:
        return np.zeros(x.shape, x.dtype) if x.items is None else [np.zeros(shape, x.dtype) for shape in x.items]

    given = {x.name: known.get(x.name, zeros(x)) for x in operands if x.name}
    [y] = _evaluated(_node(op, operands, attributes, 1), opset, given)
    if not isinstance(y, list):
        return TensorRef("", y.dtype, y.shape)
    dtype = operands[0].dtype if operands else helper.tensor_dtype_to_np_dtype(attributes.get("dtype", 1))
    return TensorRef("", dtype, (), items=tuple(item.shape for item in y))


def _evaluated(node: onnx.NodeProto, opset: int, given: Mapping[str, Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    op = node.op_type
    inputs, outputs = ([*map(helper.make_empty_tensor_value_info, names)] for names in (given, node.output))
    try:
        # A node without a graph would be read in the latest opset.
        evaluator = ReferenceEvaluator(helper.make_graph([node], op, inputs, outputs), opsets={"": opset})
    except RuntimeError:  # it lacks some early versions, such as those of DequantizeLinear
        return []
    try:
        with np.errstate(all="ignore"):
            return list(evaluator.run(None, dict(given)))
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidGraph(f"{op} cannot compute with its constants: {error}") from None


def _node(op: str, operands: Sequence[TensorRef], attributes: dict[str, Any], count: int) -> onnx.NodeProto:
    return helper.make_node(
        op, [x.name for x in operands], [f"result {slot + 1}" for slot in range(count)], **attributes
    )
