"""The standard operators that we do not define, from `onnx.reference`, run in float64."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..model.model import Array
from ..model.numbers import is_float
from .operation import Operation
from .tensor import Tensor

RANDOM = ("Random", "Multinomial", "Bernoulli")
PROBES = 3
ULPS = 4  # of the largest result, since nothing is known of how a device sums inside the operator
MOVEMENT = {
    "GatherElements",
    "GatherND",
    "ScatterND",
    "ScatterElements",
    "Pad",
    "Trilu",
    "DepthToSpace",
    "SpaceToDepth",
}


def by_onnx_reference(op: Operation, *operands: Any) -> list[Any]:
    """Errors are carried by rerunning the operator on inputs that are off by their own errors."""
    from onnx.reference import ReferenceEvaluator

    node, tensors = op.node, [operand for operand in operands if operand is not None]
    domain = "" if node.domain == "ai.onnx" else node.domain
    if not onnx.defs.has(node.op_type, op.opset, domain) or node.op_type.startswith(RANDOM):
        raise NotImplementedError
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise NotImplementedError
    names = ["" if operand is None else f"in{slot}" for slot, operand in enumerate(operands)]
    outputs = [f"out{slot}" for slot in range(len(node.output))]
    proto = helper.make_node(node.op_type, names, outputs, domain=domain, **op.attributes)
    declared = [[onnx.ValueInfoProto(name=name) for name in group if name] for group in (names, outputs)]

    def run(arrays: list[Array]) -> list[Array]:
        results = evaluator.run(None, dict(zip(filter(None, names), arrays, strict=True)))
        if not all(isinstance(result, np.ndarray | np.generic) for result in results):
            raise NotImplementedError
        return [np.asarray(result) for result in results]

    try:
        evaluator = ReferenceEvaluator(
            helper.make_graph([proto], "node", declared[0], declared[1]), opsets={domain: op.opset}
        )
        values, random = run([tensor.value for tensor in tensors]), np.random.default_rng(0)
        probes = [
            run([t.value + t.error * random.choice([-1, 1], t.shape) if t.unit else t.value for t in tensors])
            for _ in range(PROBES if any(t.unit and not t.is_exact for t in tensors) else 0)
        ]
    except Exception as error:  # it lacks older versions of some operators, and says so in many ways
        raise NotImplementedError from error
    like = next((tensor for tensor in tensors if tensor.unit), None)
    results = []
    for slot, value in enumerate(values):
        moved = [np.subtract(p[slot], value, dtype=np.float64) ** 2 for p in probes if p[slot].shape == value.shape]
        variance: Any = np.max(moved, axis=0) if moved else 0.0
        if not is_float(value.dtype) or like is None:
            results.append(op.reading.given(value))
            results[-1].variance = variance
        elif node.op_type in MOVEMENT:
            results.append(like.like(value, variance))
        else:
            scale = float(np.abs(value[np.isfinite(value)]).max(initial=0))
            variance = variance + (np.mean(variance, where=np.isfinite(variance)) if moved else 0.0)
            if value.dtype != np.float64 and like.unit:  # it went through a narrower type
                variance = variance + (np.finfo(value.dtype).eps * scale) ** 2
            results.append(like.rounded(value.astype(np.float64), variance, ULPS * scale))
    return results
