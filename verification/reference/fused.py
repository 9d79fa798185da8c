"""Our own definitions of the fused operators, each with the contract of its kernels."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from .registry import OPERATORS, Call, operator, require
from .tensor import Tensor, erf, precision, sigmoid, sqrt, tanh


def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def fast_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def normalized(x: Tensor, axes: Sequence[int], epsilon: Tensor, centre: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the deviation. An error in `x` is scaled once, not once for each use of `x`."""
    exact = x.like(x.value)
    mean = exact.mean(axes)
    centred = exact - mean if centre else exact
    deviation = sqrt((centred * centred).mean(axes) + epsilon)
    y = centred / deviation
    if not x.is_exact:
        shared = x.variances.mean(tuple(axes), keepdims=True) / math.sqrt(math.prod(x.shape[a] for a in axes))
        y.variance = y.variance + (x.variance + shared * (1 + y.value**2)) / deviation.value**2
    return y, mean, deviation


def _as(weight: Tensor, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """Kernels convert their weights to the input's type."""
    weight = weight if shape is None else weight.moved(lambda array: array.reshape(shape))
    return weight if weight.dtype == x.dtype else x.rounded(weight.value, weight.variance)


def _stashed(call: Call, x: Tensor) -> Tensor:
    """The standard casts the input to `stash_type`. Some kernels keep float64 all the same, so both are right."""
    stash = helper.tensor_dtype_to_np_dtype(call.get("stash_type", TensorProto.FLOAT))
    if stash.itemsize >= x.dtype.itemsize:
        return x
    if stash.itemsize == 2:
        return x.rounded(x.value.astype(stash).astype(np.float64), x.variance)
    call.reading.unit(stash)  # so that the reading knows how coarse its errors are
    return x.like(x.value, x.variance + (precision(stash).eps * x.value) ** 2)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    require(bias.shape == x.shape[-1:] != (), f"the bias has shape {bias.shape} and the input {x.shape}")
    return x + bias


@operator("Gelu")
def _standard_gelu(call: Call, x: Tensor) -> Tensor:
    return fast_gelu(x) if call.get("approximate") == b"tanh" else gelu(x)


@operator("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def _gelu(_: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_biased(x, bias))


@operator("com.microsoft::FastGelu")
def _fast_gelu(_: Call, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(_biased(x, bias))


@operator("com.microsoft::QuickGelu", "Swish")
def _quick_gelu(call: Call, x: Tensor) -> Tensor:
    return x * sigmoid(x * call.number("alpha", 1.702 if call.node.domain else 1.0, x))


@operator("com.microsoft::BiasSplitGelu")
def _bias_split_gelu(_: Call, x: Tensor, bias: Tensor) -> Tensor:
    require(len(x.shape) == 3 and x.shape[2] % 2 == 0, f"it needs rank 3 and an even width, not {x.shape}")
    whole, half = _biased(x, bias), x.shape[2] // 2
    return whole.moved(lambda array: array[..., :half]) * gelu(whole.moved(lambda array: array[..., half:]))


@operator("com.microsoft::BiasAdd")
def _bias_add(_: Call, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    require(len(x.shape) == 3 and skip.shape == x.shape, f"it needs two equal shapes of rank 3, not {x.shape}")
    return _biased(x, bias) + skip


def _grouped(call: Call, x: Tensor, groups: int, gamma: Tensor, beta: Tensor, weights: int) -> Tensor:
    """Channels first, with `weights` entries in each of gamma and beta."""
    require(groups > 0 and x.shape[1] % groups == 0, f"{groups} groups do not divide {x.shape[1]} channels")
    for weight in gamma, beta:
        require(weight.shape == (weights,), f"the scale and bias need shape ({weights},), not {weight.shape}")
    batch, size = x.shape[0], math.prod(x.shape[1:])
    y = normalized(x.moved(lambda a: a.reshape(batch, groups, size // groups)), [2], call.number("epsilon", 1e-5, x))[0]
    y = y.moved(lambda array: array.reshape(batch, weights, size // weights))
    return (y * _as(gamma, x, (-1, 1)) + _as(beta, x, (-1, 1))).moved(lambda array: array.reshape(x.shape))


@operator("InstanceNormalization")
def _instance_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return _grouped(call, x, x.shape[1], gamma, beta, x.shape[1])


@operator("GroupNormalization")
def _standard_group_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    groups = call.get("num_groups", 0)
    if call.opset < 21:
        return _grouped(call, x, groups, gamma, beta, groups)
    return _grouped(call, _stashed(call, x), groups, gamma, beta, x.shape[1])


@operator("com.microsoft::GroupNorm")
def _group_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    require(len(x.shape) == 4, f"it needs rank 4, not {x.shape}")
    require(call.get("activation") in (0, 1), "its activation must be 0 or 1")
    last = call.get("channels_last", 1)
    x = x.moved(lambda array: np.moveaxis(array, 3, 1)) if last else x
    y = _grouped(call, x, call.get("groups", 0), gamma, beta, x.shape[1])
    y = y * sigmoid(y) if call.get("activation") else y
    return y.moved(lambda array: np.moveaxis(array, 1, 3)) if last else y


@operator("LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization")
def _layer_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor | None = None) -> list[Tensor]:
    rank, axis, centre = len(x.shape), call.get("axis", -1), call.node.op_type == "LayerNormalization"
    require(-rank <= axis < rank, f"it has axis {axis} and an input of rank {rank}")
    y, mean, deviation = normalized(
        _stashed(call, x), range(axis % rank, rank), call.number("epsilon", 1e-5, x), centre
    )
    if gamma.dtype != x.dtype and not centre:  # these two return the type of their scale
        y = gamma.rounded(y.value, y.variance)
    y = y * _as(gamma, y) if beta is None else y * _as(gamma, y) + _as(beta, y)
    require(y.shape == x.shape, f"its weights widen an input of shape {x.shape} to {y.shape}")
    return [y, *_statistics(*([mean] if centre else []), deviation.apply(np.reciprocal))]


@operator("com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization")
def _skip_layer_norm(call: Call, x: Tensor, skip: Tensor, gamma: Tensor, *optional: Tensor | None) -> list[Tensor]:
    centre = "Simplified" not in call.node.op_type
    beta, bias = (*(() if centre else (None,)), *optional, None, None)[:2]
    require(len(x.shape) in (2, 3), f"it needs rank 2 or 3, not {x.shape}")
    require(skip.shape in (x.shape, x.shape[-2:], (1, *x.shape[-2:])), f"the skip {skip.shape} does not fit {x.shape}")
    require(gamma.shape == x.shape[-1:], f"the scale has shape {gamma.shape} and the input {x.shape}")
    total = _biased(x + skip, bias)
    y, mean, deviation = normalized(total, [-1], call.number("epsilon", 1e-12, x), centre)
    return [_biased(y * gamma, beta), *_statistics(mean, deviation.apply(np.reciprocal)), total]


def _statistics(*tensors: Tensor) -> list[Tensor]:
    stash = np.dtype(np.float32)
    return [Tensor(tensor.value, stash, tensor.unit, tensor.variance) for tensor in tensors]


FUSED = frozenset(name for name, definition in OPERATORS.items() if definition.__module__ == __name__)
