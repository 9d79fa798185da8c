"""Matrix products, with what optimizers fold into them."""

from ..mutation.seed_graph import node, stored, tensor

x, other, batch = tensor("x", 4, 4), tensor("other", 4, 4), tensor("batch", 2, 4, 4)
gemm = node("Gemm", x, stored(4, 4), stored(4))
shared = node("Transpose", stored(4, 4), perm=[1, 0])

FORMS = {
    "bias": node("Add", node("MatMul", x, stored(4, 4)), stored(4)),
    "batched-bias": node("Add", node("MatMul", batch, stored(4, 4)), stored(4)),
    "residual": x @ other + tensor("skip", 4, 4),
    "transposed-gemm": node("Gemm", node("Transpose", x, perm=[1, 0]), other, stored(4)),
    "gemm-transposed": node("Transpose", node("Gemm", x, other, stored(4)), perm=[1, 0]),
    "transposed-product": batch @ node("Transpose", tensor("keys", 2, 4, 4), perm=[0, 2, 1]),
    "vector": node("MatMul", node("Transpose", tensor("vector", 4), perm=[0]), x),
    "scaled": (x * 0.5) @ other / 4.0,
    "gemm-scale": node("Mul", gemm, stored(1, 4)),
    "gemm-shift": node("Add", gemm, stored(1, 4)),
    "gemm-sum": node("Sum", node("Gemm", x, stored(4, 4)), other),
    "gemm-activation": node("Relu", gemm),
    "gemm-norm": node("BatchNormalization", gemm, stored(4) + 1, stored(4), -stored(4), stored(4, positive=True)),
    "product-norm": node(
        "BatchNormalization", node("MatMul", x, stored(4, 4)), stored(4), stored(4), stored(4), stored(4, positive=True)
    ),
    "product-scale": node("Mul", node("MatMul", batch, stored(4, 4)), stored(4)),
    "products": node("MatMul", node("MatMul", x, stored(4, 3)), stored(3, 4)),
    "product-transposed": node("Transpose", node("Transpose", x, perm=[1, 0]) @ other, perm=[1, 0]),
    "shared-input": node("MatMul", batch, stored(4, 4)) * node("MatMul", batch, stored(4, 4).T),
    "shared-weights": node("Gemm", x, shared, stored(4)) * 2.0 + node("Gemm", other, shared),
    "einsum": node("Einsum", batch, tensor("keys", 2, 4, 4), equation="bij,bkj->bik"),
    "flattened": node("Reshape", node("Gemm", node("Reshape", batch, [8, 4]), stored(4, 4), stored(4)), [2, 4, 4]),
    "reshaped-product": node("Reshape", node("MatMul", node("Reshape", batch, [8, 4]), stored(4, 4)), [2, 4, 4]),
}
