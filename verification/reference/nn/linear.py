"""Matrix products, and the activations that ONNX Runtime fuses into them."""

import math
from functools import partial

import numpy as np

from ..bounded_tensor import Tensor, by_rows
from ..kinds import is_watched
from ..operation import Definition, Definitions, Operation, require
from ..ops import arithmetic
from ..ops.reductions import softmax
from .products import MOST_AT_ONCE, bilinear, matmul


def activated(op: Operation, x: Tensor, **attributes: float | None) -> Tensor:
    name = op.get("activation", b"Identity").decode()
    if name == "Identity":
        return x
    if name not in arithmetic.DEFINITIONS:
        raise NotImplementedError(f"the fused activation {name}")
    given = {key: value for key, value in attributes.items() if value is not None}
    y: Tensor = arithmetic.DEFINITIONS[name](Operation(op.node, given, op.opset, op.mode, op.model), x)
    return y


def with_activation(definition: Definition) -> Definition:
    """DirectML's own transformer moves an activation into the node before it."""

    def run(op: Operation, *operands: Tensor) -> Tensor:
        for naming in "fused_activation_domain", "fused_activation_since_version":  # neither changes its formula
            op.get(naming)
        attributes = {name: op.get(f"fused_{name}") for name in ("alpha", "beta", "gamma")}
        return activated(
            op.having(activation=op.attributes["fused_activation"]), definition(op, *operands), **attributes
        )

    return run


def _scaled(op: Operation, x: Tensor, name: str) -> Tensor:
    if x.unit is None:
        return x if op.get(name, 1) == 1 else x.rounded(x.value * op.get(name), 0.0)
    y = x * op.number(name, 1.0, x)
    y.offset = x.offset * op.get(name, 1.0)
    return y


def _oriented(op: Operation, x: Tensor, side: str) -> Tensor:
    """A vector has no other orientation."""
    if op.get(f"transBatch{side}"):
        require(len(x.shape) > 2, "transposed batches need rank 3 or more")
        x = x.moved(lambda array: np.moveaxis(array, 0, -2))
    return x.moved(lambda array: array.swapaxes(-1, -2)) if op.get(f"trans{side}") and len(x.shape) > 1 else x


def _fused_matmul(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    return _scaled(op, matmul(_oriented(op, a, "A"), _oriented(op, b, "B")), "alpha")


def _fused_matmul_activation(op: Operation, a: Tensor, b: Tensor) -> Tensor:
    """A DirectML session writes it for a product and its Softmax."""
    if op.get("activation") != b"Softmax":
        raise NotImplementedError
    return softmax(_fused_matmul(op, a, b), [op.get("activation_axis", -1)])


def gemm(op: Operation, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    any_rank = op.opset >= 29 and not op.node.domain
    require(
        len(b.shape) == 2 and (len(a.shape) == 2 or any_rank), f"it needs two matrices, not {a.shape} and {b.shape}"
    )
    is_tall = len(a.shape) == 2 and not op.get("transA") and math.prod(a.shape) > 2 * MOST_AT_ONCE > 4 * a.shape[1]
    if is_tall and (c is None or len(c.shape) < 2) and not is_watched():
        return by_rows(lambda rows: gemm(op, rows, b, c), a, 1, MOST_AT_ONCE)
    y = _fused_matmul(op, a, b)
    if c is None or op.get("beta") == 0:
        return y
    require(np.broadcast_shapes(y.shape, c.shape) == y.shape, f"the bias {c.shape} widens the product {y.shape}")
    return y + _scaled(op, c, "beta")


def _fused_gemm(op: Operation, *operands: Tensor) -> Tensor:
    return activated(
        op, gemm(op, *operands), **{key: op.get(f"activation_{key}") for key in ("alpha", "beta", "gamma")}
    )


def _einsum(op: Operation, *operands: Tensor) -> Tensor:
    product = partial(np.einsum, op.get("equation", b"").decode().replace(" ", ""), optimize=True)
    if len(operands) > 2:
        raise NotImplementedError("Einsum of more than two operands")
    if len(operands) == 1:
        return operands[0].rounded(product(operands[0].value), product(operands[0].variances))
    return bilinear(product, operands[0], operands[1], max(operands[0].shape, default=1))


DEFINITIONS: Definitions = {
    "MatMul": lambda _, a, b: matmul(a, b),
    "Gemm": gemm,
    "Einsum": _einsum,
    "com.microsoft::FusedMatMul": _fused_matmul,
    "com.microsoft::FusedMatMulActivation": _fused_matmul_activation,
    "com.microsoft::TransposeMatMul": _fused_matmul,
    "com.microsoft::FusedGemm": _fused_gemm,
}
