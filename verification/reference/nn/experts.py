"""Mixtures of experts: each token goes through the few networks that its router scores highest."""

from typing import Any

import numpy as np

from ..bounded_tensor import Tensor
from ..kinds import begin_section, kinks, ranked
from ..operation import CannotJudge, Definitions, Operation, filled, require
from ..ops.activations import may_swap, sigmoid
from ..ops.reductions import softmax
from .fused import fast_gelu
from .products import matmul
from .quantized import narrowed_input, unpacked_weights


def _swiglu(op: Operation, x: Tensor) -> Tensor:
    fusion, limit, half = op.get("swiglu_fusion", 0), op.get("swiglu_limit", np.inf), x.shape[-1] // 2
    if fusion not in (1, 2):
        raise NotImplementedError("a gate with weights of its own")
    gate, linear = (x[..., ::2], x[..., 1::2]) if fusion == 1 else (x[..., :half], x[..., half:])
    gate = gate.select(lambda v: np.minimum(v, limit), kinks(limit))
    linear = linear.select(lambda v: np.clip(v, -limit, limit), kinks(-limit, limit))
    return gate * sigmoid(gate * op.number("activation_alpha", 1, x)) * (linear + op.number("activation_beta", 0, x))


def _activated(op: Operation, x: Tensor) -> Tensor:
    match op.get("activation_type", b"relu"):
        case b"relu":
            return x.select(lambda v: np.maximum(v, 0), kinks(0))
        case b"gelu":
            return fast_gelu(x)
        case b"silu":
            return x * sigmoid(x)
        case b"swiglu":
            return _swiglu(op, x)
        case b"identity":
            return x
    raise NotImplementedError("this activation of an expert")


def _mixture(op: Operation, x: Tensor, scores: Tensor, count: int, layer: Any) -> Tensor:
    """`layer` applies one of an expert's two matrices. Where rounding may pick another expert, there is no bound."""
    tokens, chosen = x.reshaped(-1, x.shape[-1]), op.get("k", 1)
    require(
        scores.shape == (tokens.shape[0], count) and 0 < chosen <= count,
        f"{scores.shape} does not score {count} experts",
    )
    order = np.argsort(-ranked(scores, 1, count=chosen).value, 1, kind="stable")
    best = scores.moved(lambda array: np.take_along_axis(array, order, 1))
    shares = softmax(best[:, :chosen] if op.get("normalize_routing_weights") else best, [1])
    value, variance = np.zeros(tokens.shape), np.zeros(tokens.shape)
    for expert in np.unique(order[:, :chosen]):
        begin_section(int(expert))
        rows, places = np.nonzero(order[:, :chosen] == expert)
        y = layer(1, expert, _activated(op, layer(0, expert, tokens[rows]))) * shares[rows, places][:, None]
        value[rows] += y.value
        variance[rows] += y.variances
    if chosen < count:
        variance[may_swap(best.value[:, chosen - 1], best.value[:, chosen], best.error[:, chosen])] = np.inf
    return x.rounded(value.reshape(x.shape), variance.reshape(x.shape) if variance.any() else 0.0)


def _linear(x: Tensor, weights: Tensor, bias: Tensor | None, expert: int) -> Tensor:
    y = matmul(x, weights.transposed(1, 0))
    return y if bias is None else y + bias[expert]


def _moe(op: Operation, x: Tensor, scores: Tensor, *operands: Any) -> Tensor:
    given = filled(operands, 4)
    weights, biases = given[::2], given[1::2]
    return _mixture(op, x, scores, weights[0].shape[0], lambda n, e, rows: _linear(rows, weights[n][e], biases[n], e))


def _quantized_moe(op: Operation, x: Tensor, scores: Tensor, *operands: Any) -> Tensor:
    given, bits = filled(operands, 11), op.get("expert_weight_bits", 4)
    if any(given[6:9]) or op.get("quant_type", b"int") != b"int" or op.get("weights_prepacked", -1) > 0 or 8 % bits:
        raise NotImplementedError("QMoE with a third matrix, or with weights in another format")

    if not op.get("normalize_routing_weights"):
        raise CannotJudge("the CPU's QMoE normalizes its routing weights although it is told not to")

    level = op.get("accuracy_level", 0)
    if bits == 8 and op.get("block_size"):  # these have int8 activations, whatever is asked for
        level = 4

    def layer(n: int, expert: int, rows: Tensor) -> Tensor:
        (packed, scales, bias), zeros, depth = given[3 * n : 3 * n + 3], given[9 + n], rows.shape[1]
        block = op.get("block_size") or depth
        if zeros and block == depth:
            raise NotImplementedError("zero points that are packed across rows")
        weights = unpacked_weights(op, packed[expert], scales[expert], zeros and zeros[expert], bits, depth, block)
        return _linear(narrowed_input(op, rows, block, level), rows.like(weights.value, weights.variance), bias, expert)

    return _mixture(op, x, scores, given[0].shape[0], layer)


DEFINITIONS: Definitions = {"com.microsoft::MoE": _moe, "com.microsoft::QMoE": _quantized_moe}
