"""The operators that we do not define: from `onnx.reference` in float64, or from any other way to run one node."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, helper

from ..base.dtypes import is_float
from ..model.model import RANDOM, Array, Feed, Model
from .bounded_tensor import EXACT, Tensor, precision
from .operation import Operation

PROBES = 3
ULPS = 4  # of the largest result, since nothing is known of how a device sums inside the operator
ONE_STEP = 1 / 4**2  # as a variance, of which a device is allowed four deviations
MOVEMENT = frozenset(
    {"CenterCropPad", "Compress", "DepthToSpace", "GatherElements", "GatherND", "SpaceToDepth", "Trilu"}
)
SCATTERING = frozenset({"ScatterElements", "ScatterND", "TensorScatter"})
SCALING = frozenset({"Resize", "Upsample"})  # a scale that is off at all gives another shape
Runner = Callable[[list[Feed]], list[Any]]  # from feeds to the outputs for each


def alone(op: Operation, operands: Sequence[Any]) -> ModelProto:
    """The node as a model, with an input for each operand."""
    node = op.node
    training = node.op_type == "Dropout" and any(x.value.any() for x in operands[2:] if x)
    if node.op_type.startswith(RANDOM) or training or not all(x is None or isinstance(x, Tensor) for x in operands):
        raise NotImplementedError
    domain = "" if node.domain == "ai.onnx" else node.domain
    names = ["" if x is None else f"in{slot}" for slot, x in enumerate(operands)]
    outputs = [f"out{slot}" if name else "" for slot, name in enumerate(node.output)]
    copy = helper.make_node(node.op_type, names, outputs, domain=domain)
    for a in (a for a in node.attribute if a.name in op.attributes):
        copy.attribute.append(helper.make_attribute(a.name, op.attributes[a.name], attr_type=a.type))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, operands, strict=True)
        if name
    ]
    graph = helper.make_graph([copy], "node", inputs, [onnx.ValueInfoProto(name=name) for name in outputs if name])
    imports = {entry.domain: entry.version for entry in op.model.proto.opset_import} | {domain: op.opset}
    opsets = [helper.make_opsetid(*entry) for entry in imports.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=op.model.proto.ir_version)


@lru_cache(maxsize=64)
def _loaded(model: bytes) -> tuple[Any, list[int]]:
    """Its evaluator, and the types of its outputs."""
    from onnx.reference import ReferenceEvaluator

    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    return ReferenceEvaluator(ModelProto.FromString(model)), [entry.type.tensor_type.elem_type for entry in outputs]


def by_onnx_reference(op: Operation, *operands: Any) -> list[Any]:
    if not onnx.defs.has(op.node.op_type, op.opset, "" if op.node.domain == "ai.onnx" else op.node.domain):
        raise NotImplementedError
    model = alone(op, operands)
    try:
        evaluator, types = _loaded(model.SerializeToString())
        exact = op.node.op_type == "BitCast"  # it reads the bits, so it needs the declared types

        def run(feeds: list[Feed]) -> list[Any]:
            return [evaluator.run(None, Model(model).accepted(feed) if exact else feed) for feed in feeds]

        return observed(op, operands, run, types)
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, IndexError) and op.node.op_type.startswith(("Gather", "Scatter")):
            raise
        # It lacks older versions of some operators, and says so in many ways.
        raise NotImplementedError from error


def observed(op: Operation, operands: Sequence[Any], run: Runner, types: Sequence[int] = ()) -> list[Any]:
    """Errors are carried by rerunning the operator on inputs that are off by their own errors."""
    tensors: dict[str, Tensor] = {f"in{slot}": x for slot, x in enumerate(operands) if x is not None}
    exact = {name: t.value for name, t in tensors.items()}
    varied = [(name, t) for name, t in tensors.items() if t.unit][: 1 if op.node.op_type in SCALING else None]
    feeds = [exact]
    if any(t.unit and not t.is_exact for t in tensors.values()):
        sign = partial(np.random.default_rng(0).choice, [-1, 1])
        feeds += [exact | {name: t.value + t.error * sign(t.shape) for name, t in varied} for _ in range(PROBES)]
    values, *probes = run(feeds)
    if not all(isinstance(value, np.ndarray | np.generic) for value in values):
        raise NotImplementedError
    doubtful = {name: t for name, t in tensors.items() if t.unit is None and not t.is_exact and t.variances.any()}
    results = []
    for slot, value in enumerate(map(np.asarray, values)):
        dtype = helper.tensor_dtype_to_np_dtype(types[slot]) if types and types[slot] else value.dtype
        if op.node.domain == "ai.onnx.ml" and dtype == np.float64 and not (types and types[slot]):
            dtype = np.dtype(np.float32)  # where those infer no type, their schemas have only this one
        if op.node.op_type in MOVEMENT:  # whose older versions infer no type
            dtype = operands[0].dtype
        comparable = [p[slot] for p in probes if p[slot].shape == value.shape and dtype.kind != "O"]
        moved = [np.subtract(other, value, dtype=np.float64) ** 2 for other in comparable]
        variance: Any = np.max(moved, axis=0) if moved else 0.0
        if doubtful:  # each index of a GatherElements has its own element, and any other may bear on all
            is_local = op.node.op_type == "GatherElements" and "in0" not in doubtful
            variance = np.where(doubtful["in1"].variances if is_local else np.ones(value.shape), np.inf, variance)
        results.append(_bounded(op, value, dtype, variance))
    given = iter(results)
    return [next(given) if name else None for name in op.node.output]


def _bounded(op: Operation, value: Array, dtype: np.dtype[Any], variance: Any) -> Tensor:
    if not is_float(dtype):
        if op.node.op_type in SCALING and op.get("mode", b"nearest") != b"nearest":
            variance = variance + ONE_STEP  # the standard does not say how an interpolated integer is rounded
        return Tensor(value.astype(dtype), dtype, None, variance)
    y, name = Tensor(value.astype(np.float64), dtype, op.mode.unit(dtype), variance), op.node.op_type
    if y.unit is EXACT or name in MOVEMENT or (name in SCATTERING and op.get("reduction", b"none") == b"none"):
        return y
    if not y.is_exact:
        variance = variance + np.sum(variance, where=np.isfinite(variance)) / max(value.size, 1)
    if value.dtype != np.float64 and is_float(value.dtype):  # it went through a narrower type
        variance = variance + (precision(value.dtype).eps * y.largest) ** 2
    return y.rounded(y.value, variance, ULPS * y.largest)
