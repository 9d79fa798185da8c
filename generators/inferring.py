"""The result of any standard operator, by ONNX's inference on the sizes of both feeds."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .builder import Builder, Misfit
from .constants import integers
from .values import Free, TensorRef, both

Operands = list[TensorRef | list[int]]


def applied(b: Builder, op: str, operands: Operands, attributes: dict[str, Any]) -> TensorRef:
    """An operator of another domain is taken to broadcast its operands."""
    tensors = [integers(b, operand) if isinstance(operand, list) else operand for operand in operands]
    if "::" in op:
        return b.op(op, *tensors, **attributes)
    if not onnx.defs.has(op):
        raise Misfit(f"ONNX has no operator {op}")
    if not onnx.defs.has(op, b.opset):
        b.require_opset(next(opset for opset in range(b.opset, 99) if onnx.defs.has(op, opset)))
    (dtype, first), (_, second) = (_inferred(b, op, operands, tensors, attributes, feed) for feed in (0, 1))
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


def _inferred(
    b: Builder, op: str, operands: Operands, tensors: list[TensorRef], attributes: dict[str, Any], feed: int
) -> tuple[np.dtype[Any], list[int]]:
    names = [f"operand {slot + 1}" for slot in range(len(tensors))]
    shapes = [[both(size)[feed] for size in x.shape] for x in tensors]
    types = {
        n: helper.make_tensor_type_proto(x.code, shape) for n, x, shape in zip(names, tensors, shapes, strict=True)
    }
    listed = {n: np.array(x, np.int64) for n, x in zip(names, operands, strict=True) if isinstance(x, list)}
    stored = {name: numpy_helper.from_array(array) for name, array in listed.items()}
    try:
        node, schema = helper.make_node(op, names, ["y"], **attributes), onnx.defs.get_schema(op, b.opset)
        imports = [helper.make_opsetid("", b.opset)]
        result = onnx.shape_inference.infer_node_outputs(schema, node, types, stored, None, imports)["y"].tensor_type
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError, TypeError) as error:
        raise Misfit(f"{op} does not take {shapes} at opset {b.opset}: {' '.join(str(error).split())}") from None
    if not (result.HasField("shape") and all(dim.HasField("dim_value") for dim in result.shape.dim)):
        raise Misfit(f"the shape of {op}'s result depends on its values")
    return helper.tensor_dtype_to_np_dtype(result.elem_type), [dim.dim_value for dim in result.shape.dim]
