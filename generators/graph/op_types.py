"""The results of any standard operator, by ONNX's inference."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .builder import Builder, InvalidGraph
from .constants import integers
from .values import Array, Free, Shape, TensorRef, both

SMALL = 65  # elements
GUESSED = 2  # a size that depends on values, as behind NonZero
Known = Mapping[str, Array]
Operands = list[TensorRef | list[int]]


def applied(b: Builder, op: str, operands: Operands, attributes: dict[str, Any]) -> TensorRef:
    """Its first result; any others become outputs. An operator of another domain is taken to broadcast its operands."""
    tensors = [integers(b, operand) if isinstance(operand, list) else operand for operand in operands]
    if "::" in op:
        return b.op(op, *tensors, **attributes)
    if not onnx.defs.has(op):
        raise InvalidGraph(f"ONNX has no operator {op}")
    if not onnx.defs.has(op, b.opset):
        b.require_opset(next(opset for opset in range(b.opset, 99) if onnx.defs.has(op, opset)))
    listed = {x.name: np.array(o, np.int64) for x, o in zip(tensors, operands, strict=True) if isinstance(o, list)}
    listed |= {t.name: numpy_helper.to_array(t) for t in b.main.initializers or () if t.data_type == t.INT64}
    count = max(onnx.defs.get_schema(op, b.opset).min_output, 1)
    first, second = (inferred(op, b.opset, tensors, attributes, listed, count, feed) for feed in (0, 1))
    if any(isinstance(size, Free) for _, shape in first for size in shape):
        raise InvalidGraph(f"the shape of {op}'s result depends on its values")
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

    blanks = [TensorRef("", a[0], tuple(map(size, a[1], b[1]))) for a, b in zip(first, second, strict=True)]
    y, *others = b.node(op, tensors, blanks, **attributes)
    b.body.escaping += others
    return y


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
    shapes = {x.name: (x.dtype, tuple(both(size)[feed] for size in x.shape)) for x in operands if x.name}
    small = (name for name in shapes if name in known and known[name].size < SMALL)
    stored = tuple((name, numpy_helper.from_array(known[name]).SerializeToString()) for name in small)
    try:
        node = _node(op, operands, attributes, count).SerializeToString()
    except (TypeError, ValueError) as error:
        raise InvalidGraph(f"{op} cannot have its attributes: {error}") from None
    return [*_inferred(op, opset, node, tuple(shapes.items()), stored)]


@lru_cache(maxsize=4096)
def _inferred(
    op: str,
    opset: int,
    written: bytes,
    operands: tuple[tuple[str, tuple[np.dtype[Any], Shape]], ...],
    values: tuple[tuple[str, bytes], ...],
) -> list[tuple[np.dtype[Any], Shape]]:
    node, imports = onnx.NodeProto.FromString(written), [helper.make_opsetid("", opset)]
    shapes = {name: list(shape) for name, (_, shape) in operands}
    types = {name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x[0]), x[1]) for name, x in operands}
    stored = {name: onnx.TensorProto.FromString(tensor) for name, tensor in values}
    try:
        if onnx.defs.has(op):
            schema = onnx.defs.get_schema(op, opset)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, stored, None, imports)
        else:
            found = _by_onnxruntime(node, types, imports)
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
    if not all(y.elem_type and y.HasField("shape") and all(d.dim_value >= 0 for d in y.shape.dim) for y in results):
        raise InvalidGraph(f"ONNX infers no shape for {op}'s result")

    def size(dim: onnx.TensorShapeProto.Dimension) -> int:
        return dim.dim_value if dim.HasField("dim_value") else Free(GUESSED, None, GUESSED + 1)

    return [(helper.tensor_dtype_to_np_dtype(y.elem_type), tuple(map(size, y.shape.dim))) for y in results]


def _by_onnxruntime(
    node: onnx.NodeProto, types: Mapping[str, onnx.TypeProto], imports: list[onnx.OperatorSetIdProto]
) -> dict[str, onnx.TypeProto]:
    """ONNX knows nothing of ONNX Runtime's own operators, whose results a session infers as it loads."""
    node.domain, _, node.op_type = node.op_type.rpartition("::")
    inputs = [helper.make_value_info(*entry) for entry in types.items()]
    graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    imports = [*imports, helper.make_opsetid("com.microsoft", 1)]
    return _loaded(helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString())


@lru_cache(maxsize=1024)
def _loaded(model: bytes) -> dict[str, onnx.TypeProto]:
    def declared(output: Any) -> onnx.TypeProto:
        code = onnx.TensorProto.DataType.Value(output.type.removeprefix("tensor(").removesuffix(")").upper())
        return helper.make_tensor_type_proto(code, output.shape)

    return {output.name: declared(output) for output in cpu_session(model).get_outputs()}


def cpu_session(model: bytes) -> Any:
    """Raises InvalidGraph if the CPU provider does not load it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors have no common base
        raise InvalidGraph(str(error)) from None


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
        or any(isinstance(value, onnx.GraphProto) for value in attributes.values())  # it reads more than its operands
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
