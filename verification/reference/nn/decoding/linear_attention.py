"""The layers of linear attention, whose state keeps its size: a short causal convolution, and a recurrence."""

import math
from functools import reduce

import numpy as np

from ...bounded_tensor import Tensor, joined
from ...operation import Definitions, Operation, require
from ...ops.activations import exp, sigmoid
from ..attention import merged, shared_by, split_heads


def _causal_conv(
    op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None, past: Tensor | None = None
) -> list[Tensor]:
    """Each channel has its own taps. The state is the end of the input that the next call will need."""
    if op.get("ndim", 1) != 1 or op.get("state_channels_last", -1) != -1 or len(x.shape) != 3:
        raise NotImplementedError("CausalConvWithState over several axes")

    def arranged(tensor: Tensor) -> Tensor:
        return tensor.transposed(0, 2, 1) if op.get("channels_last") else tensor

    x, dilation, activation = arranged(x), op.get("dilation", 1), op.get("activation", b"none")
    require(weight.shape[:-1] == (x.shape[1], 1), f"weights {weight.shape} do not fit {x.shape[1]} channels")
    require(dilation > 0 and activation in (b"none", b"silu", b"swish"), "it has an unknown dilation or activation")
    length, kept = x.shape[2], (weight.shape[2] - 1) * dilation
    past = arranged(past) if past else x.like(np.zeros((*x.shape[:2], kept)))
    require(past.shape == (*x.shape[:2], kept), f"the state {past.shape} does not fit {weight.shape[2]} taps")
    whole = joined([past, x], 2)
    terms = (whole[..., tap * dilation :][..., :length] * weight[..., tap] for tap in range(weight.shape[2]))
    y = reduce(Tensor.__add__, terms)
    y = y + bias.reshaped(-1, 1) if bias else y
    return [arranged(y if activation == b"none" else y * sigmoid(y)), arranged(whole[..., length:])]


def _linear_attention(
    op: Operation,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    state: Tensor | None = None,
    decay: Tensor | None = None,
    rate: Tensor | None = None,
) -> list[Tensor]:
    """The state is a sum of keys times values. A gate lets it fade, and the delta rule adds only what it lacks."""
    rule, asking, heads = op.get("update_rule", b"gated_delta"), op.get("q_num_heads", 0), op.get("kv_num_heads", 0)
    heads = op.get("v_num_heads") or heads  # of the values and the state
    is_gated, is_delta = b"gated" in rule, b"delta" in rule
    require(rule in (b"linear", b"gated", b"delta", b"gated_delta"), "it has an unknown update rule")
    require((decay or not is_gated) and (rate or not is_delta), "its update rule lacks an input")
    require(len(query.shape) == len(key.shape) == len(value.shape) == 3, "it needs inputs of rank 3")
    op.get("chunk_size")  # a hint for kernels
    q, v, results = split_heads(query, asking), split_heads(value, heads), max(asking, heads)
    require(q.shape[3], "its heads have no width")
    k = shared_by(split_heads(key, key.shape[2] // q.shape[3]), heads)
    q, shape = shared_by(q, results), (len(q.value), heads, q.shape[3], v.shape[3])
    kept = state or q.like(np.zeros(shape))
    require(kept.shape == shape, f"the state has shape {kept.shape}, not {shape}")
    held = q.like(kept.value, kept.variance)
    scale = op.number("scale", 0, q) if op.get("scale") else q.like(1 / math.sqrt(q.shape[3]))
    fading = exp(split_heads(decay, heads)) if decay and is_gated else None
    outputs = [q.like(np.zeros((shape[0], results, 0, shape[3])))]
    states = [held[:, None][:, :0]]
    for token in range(q.shape[2]):
        column, new = k[:, :, token, :, None], v[:, :, token, None]
        held = held * fading[:, :, token, :, None] if fading else held
        if rate and is_delta:
            new = (new - (held * column).sum([2])) * rate[:, token, :, None, None]
        held = held + column * new
        outputs.append((shared_by(held, results) * q[:, :, token, :, None]).sum([2]) * scale)
        states += [held[:, None]] if op.wants(2) else []
    ends = (x if x.dtype == kept.dtype else kept.rounded(x.value, x.variance) for x in (held, joined(states, 1)))
    return [merged(joined(outputs, 2)), *ends]


DEFINITIONS: Definitions = {
    f"{domain}{name}": definition
    for domain in ("", "com.microsoft::")
    for name, definition in (("CausalConvWithState", _causal_conv), ("LinearAttention", _linear_attention))
}
