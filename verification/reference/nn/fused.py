"""Our own definitions of the fused operators, each with the contract of its kernels."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..bounded_tensor import EXACT, Tensor, by_rows, precision
from ..kinds import smooth
from ..operation import Definitions, Operation, filled, require
from ..ops import arithmetic
from ..ops.activations import erf, sigmoid, sqrt, tanh
from ..ops.movement import looks_up
from .products import matmul

Norm = Callable[[Tensor, Sequence[int], Tensor, bool], tuple[Tensor, Tensor, Tensor]]


def gelu(x: Tensor) -> Tensor:
    return by_rows(lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))), x)


def fast_gelu(x: Tensor) -> Tensor:
    return by_rows(lambda x: 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))), x)


def normalized(x: Tensor, axes: Sequence[int], epsilon: Tensor, centre: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the deviation. An error in `x` is scaled once, not once for each use of `x`."""
    exact = x.like(x.value)
    mean = exact.mean(axes)
    centred = exact - mean if centre else exact
    deviation = sqrt((centred * centred).mean(axes) + epsilon)
    y = centred / deviation
    if not x.is_exact:
        shared = x.variances.mean(tuple(axes), keepdims=True) / math.sqrt(math.prod(x.shape[a] for a in axes))
        # After another norm all elements are off to one side, by the error of its mean, and so is their mean.
        shift = np.square(np.sqrt(x.variances).mean(tuple(axes), keepdims=True)) if centre else shared
        y.variance = y.variance + (x.variance + shift + shared * y.value**2) / deviation.value**2
    return y, mean, deviation


def in_one_pass(x: Tensor, axes: Sequence[int], epsilon: Tensor, centre: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The variance as mean(x²) − mean(x)², whose error follows the mean and not the spread."""
    assert x.unit
    if x.unit is EXACT:
        return normalized(x, axes, epsilon, centre)
    # Both sums round, and squaring the mean doubles its error.
    roundings = (1 + 2**2) * (1 + math.prod(x.shape[axis] for axis in axes) / 16)
    error = np.square(x.value).mean(tuple(axes), keepdims=True) * x.unit.accumulating
    return normalized(x, axes, epsilon.like(epsilon.value + 0 * error, epsilon.variance + roundings * error**2), centre)


def _as(weight: Tensor, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Kernels convert their weights to the input's type."""
    weight = weight if shape is None else weight.moved(lambda array: array.reshape(shape))
    return weight if weight.dtype == x.dtype else x.rounded(weight.value, weight.variance)


def _stashed(op: Operation, x: Tensor) -> Tensor:
    """The standard casts the input to `stash_type`. Some kernels keep float64 all the same, so both are right."""
    stash = helper.tensor_dtype_to_np_dtype(op.get("stash_type", TensorProto.FLOAT))
    if stash.itemsize >= x.dtype.itemsize:
        return x
    if stash.itemsize == 2:
        return x.rounded(x.value.astype(stash).astype(np.float64), x.variance)
    if op.mode.unit(stash) is EXACT:  # asking also tells the reading how coarse its errors are
        return x
    return x.like(x.value, x.variance + (precision(stash).eps * x.value) ** 2)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    require(bias.shape == x.shape[-1:] != (), f"the bias has shape {bias.shape} and the input {x.shape}")
    return x + bias


def _standard_gelu(op: Operation, x: Tensor) -> Tensor:
    return fast_gelu(x) if op.get("approximate") == b"tanh" else gelu(x)


def _gelu(_: Operation, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_biased(x, bias))


def _fast_gelu(_: Operation, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(_biased(x, bias))


def _quick_gelu(op: Operation, x: Tensor) -> Tensor:
    return x * sigmoid(x * op.number("alpha", 1.702 if op.node.domain else 1.0, x))


def _bias_split_gelu(_: Operation, x: Tensor, bias: Tensor) -> Tensor:
    require(len(x.shape) == 3 and x.shape[2] % 2 == 0, f"it needs rank 3 and an even width, not {x.shape}")
    whole, half = _biased(x, bias), x.shape[2] // 2
    return whole.moved(lambda array: array[..., :half]) * gelu(whole.moved(lambda array: array[..., half:]))


def _bias_add(_: Operation, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    require(len(x.shape) == 3 and skip.shape == x.shape, f"it needs two equal shapes of rank 3, not {x.shape}")
    return _biased(x, bias) + skip


def _grouped(
    op: Operation, x: Tensor, groups: int, gamma: Tensor, beta: Tensor, weights: int, norm: Norm = normalized
) -> Tensor:
    """Channels first, with `weights` entries in each of gamma and beta."""
    require(groups > 0 and x.shape[1] % groups == 0, f"{groups} groups do not divide {x.shape[1]} channels")
    for weight in gamma, beta:
        require(weight.shape == (weights,), f"the scale and bias need shape ({weights},), not {weight.shape}")
    batch, size = x.shape[0], math.prod(x.shape[1:])
    y = norm(x.reshaped(batch, groups, size // groups), [2], op.number("epsilon", 1e-5, x), True)[0]
    y = y.moved(lambda array: array.reshape(batch, weights, size // weights))
    return (y * _as(gamma, x, (-1, 1)) + _as(beta, x, (-1, 1))).moved(lambda array: array.reshape(x.shape))


def _instance_norm(op: Operation, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return _grouped(op, x, x.shape[1], gamma, beta, x.shape[1])


def _standard_group_norm(op: Operation, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """The standard spells out how to compute it, which is in one pass."""
    groups = op.get("num_groups", 0)
    if op.opset < 21:
        return _grouped(op, x, groups, gamma, beta, groups, in_one_pass)
    return _grouped(op, _stashed(op, x), groups, gamma, beta, x.shape[1], in_one_pass)


def _group_norm(op: Operation, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    require(len(x.shape) == 4, f"it needs rank 4, not {x.shape}")
    require(op.get("activation") in (0, 1), "its activation must be 0 or 1")
    last = op.get("channels_last", 1)
    x = x.moved(lambda array: np.moveaxis(array, 3, 1)) if last else x
    y = _grouped(op, x, op.get("groups", 0), gamma, beta, x.shape[1])
    y = y * sigmoid(y) if op.get("activation") else y
    return y.moved(lambda array: np.moveaxis(array, 1, 3)) if last else y


def _skip_group_norm(
    op: Operation, x: Tensor, gamma: Tensor, beta: Tensor, skip: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    per_channel = (1, 1, -1) if op.get("channels_last", 1) else (-1, 1, 1)
    total = x + (skip.reshaped(len(skip.value), *per_channel) if len(skip.shape) == 2 else skip)
    total = total if bias is None else total + bias.reshaped(*per_channel)
    require(total.shape == x.shape, f"the skip {skip.shape} does not fit {x.shape}")
    return [_group_norm(op, total, gamma, beta), total]


def _batch_norm(op: Operation, x: Tensor, *weights: Tensor) -> Tensor:
    if any(op.node.output[1:]) or op.get("training_mode"):
        raise NotImplementedError("BatchNormalization in training mode")
    shape = (-1, *[1] * (len(x.shape) - 2)) if op.get("spatial", 1) else x.shape[1:]
    gamma, beta, mean, variance = (x.like(w.value, w.variance).reshaped(*shape) for w in weights)
    scale = gamma / sqrt(variance + op.number("epsilon", 1e-5, x))
    return x * scale + (beta - mean * scale)


def _local_response_norm(op: Operation, x: Tensor) -> Tensor:
    size, channels = op.attributes["size"], x.shape[1]
    around = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (len(x.shape) - 2)]
    squares = (x * x).moved(lambda array: np.pad(array, around))
    total = reduce(Tensor.__add__, (squares[:, start : start + channels] for start in range(size)))
    base, power = op.number("bias", 1, x) + total * op.number("alpha", 1e-4, x) / size, op.number("beta", 0.75, x)
    y: Tensor = x / arithmetic.DEFINITIONS["Pow"](op, base, power)
    return y


def _embed_layer_norm(op: Operation, ids: Tensor, segments: Tensor | None, *operands: Any) -> list[Tensor]:
    words, places, kinds, gamma, beta, mask, positions = filled(operands, 7)
    require(len(ids.shape) == 2, f"it needs ids of rank 2, not {ids.shape}")
    indices = ids.value, np.arange(ids.shape[1]) if positions is None else positions.value
    require(all((index >= 0).all() for index in indices), "it takes no negative index")
    total = words[indices[0]] + places[indices[1]]
    for table, index in (words, ids), (places, positions or ids.like(indices[1])), (kinds, segments):
        if index:
            looks_up(table, index, 0)
    total = total if segments is None else total + kinds[segments.value]
    y = normalized(total, [-1], op.number("epsilon", 1e-12, total))[0] * gamma + beta
    lengths = np.zeros(len(ids.value)) if mask is None else (mask.value == 1).sum(1)
    return [y, Tensor(lengths.astype(np.int32), np.dtype(np.int32)), total]


def _layer_norm(
    op: Operation, x: Tensor, gamma: Tensor, beta: Tensor | None = None, *, norm: Norm = normalized
) -> list[Tensor]:
    rank, axis, centre = len(x.shape), op.get("axis", -1), op.node.op_type == "LayerNormalization"
    require(-rank <= axis < rank, f"it has axis {axis} and an input of rank {rank}")
    y, mean, deviation = norm(_stashed(op, x), range(axis % rank, rank), op.number("epsilon", 1e-5, x), centre)
    if gamma.dtype != x.dtype and not centre:  # these two return the type of their scale
        y = gamma.rounded(y.value, y.variance)
    y = y * _as(gamma, y) if beta is None else y * _as(gamma, y) + _as(beta, y)
    require(y.shape == x.shape, f"its weights widen an input of shape {x.shape} to {y.shape}")
    return [y, *_statistics(op, *([mean] if centre else []), deviation.apply(np.reciprocal, smooth))]


def _skip_layer_norm(
    op: Operation, x: Tensor, skip: Tensor, gamma: Tensor, *optional: Tensor | None, norm: Norm = normalized
) -> list[Tensor]:
    centre = "Simplified" not in op.node.op_type
    beta, bias = (*(() if centre else (None,)), *optional, None, None)[:2]
    require(len(x.shape) in (2, 3), f"it needs rank 2 or 3, not {x.shape}")
    require(skip.shape in (x.shape, x.shape[-2:], (1, *x.shape[-2:])), f"the skip {skip.shape} does not fit {x.shape}")
    require(gamma.shape == x.shape[-1:], f"the scale has shape {gamma.shape} and the input {x.shape}")
    total = _biased(x + skip, bias)
    y, mean, deviation = norm(total, [-1], op.number("epsilon", 1e-12, x), centre)
    return [_biased(y * gamma, beta), *_statistics(op, mean, deviation.apply(np.reciprocal, smooth)), total]


def _statistics(op: Operation, *tensors: Tensor) -> list[Tensor]:
    stash = helper.tensor_dtype_to_np_dtype(op.get("stash_type", TensorProto.FLOAT))
    return [Tensor(tensor.value, stash, tensor.unit, tensor.variance) for tensor in tensors]


DEFINITIONS: Definitions = {
    "Gelu": _standard_gelu,
    "com.microsoft::Gelu": _gelu,
    "com.microsoft::BiasGelu": _gelu,
    "com.microsoft::FastGelu": _fast_gelu,
    "com.microsoft::GemmFastGelu": lambda op, x, weights, bias=None: _fast_gelu(op, matmul(x, weights), bias),
    "com.microsoft::QuickGelu": _quick_gelu,
    "Swish": _quick_gelu,
    "com.microsoft::BiasSplitGelu": _bias_split_gelu,
    "com.microsoft::BiasAdd": _bias_add,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _standard_group_norm,
    "com.microsoft::GroupNorm": _group_norm,
    "com.microsoft::SkipGroupNorm": _skip_group_norm,
    "BatchNormalization": _batch_norm,
    "LRN": _local_response_norm,
    "com.microsoft::EmbedLayerNormalization": _embed_layer_norm,
    "LayerNormalization": _layer_norm,
    "SimplifiedLayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "com.microsoft::SkipLayerNormalization": _skip_layer_norm,
    "com.microsoft::SkipSimplifiedLayerNormalization": _skip_layer_norm,
}
