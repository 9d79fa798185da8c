"""RNN, GRU and LSTM. `onnx.reference` ignores their lengths, their clip and their activations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...model.model import Array
from ..bounded_tensor import Tensor, joined
from ..kinds import kinks
from ..operation import CannotJudge, Definitions, Operation, filled, require
from ..ops import arithmetic
from ..ops.activations import tanh
from .products import matmul

Activation = Callable[[Tensor], Tensor]
# The parameters that each activation takes from the node's lists, in turn.
PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["LeakyRelu", "ThresholdedRelu", "Elu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "Affine", "ScaledTanh"], ("alpha", "beta")),
}
# These are no operators, and so have no defaults for their parameters.
ONLY_HERE: Definitions = {
    "Affine": lambda op, x: x * op.number("alpha", 0, x) + op.number("beta", 0, x),
    "ScaledTanh": lambda op, x: tanh(x * op.number("beta", 0, x)) * op.number("alpha", 0, x),
}


def _activations(op: Operation, defaults: list[bytes]) -> Iterator[Activation]:
    lists = {name: list(op.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    names = {name.lower(): name for name in PARAMETERS}  # kernels take them in any case
    for given in (each.decode() for each in op.get("activations", defaults)):
        require(given.lower() in names, f"{given} is no activation")
        name = names[given.lower()]
        attributes = {key: lists[key].pop(0) for key in PARAMETERS[name] if lists[key]}
        if name in ONLY_HERE and len(attributes) < len(PARAMETERS[name]):
            raise CannotJudge(f"the standard has no defaults for the parameters of {name}")
        definition = ONLY_HERE.get(name) or arithmetic.DEFINITIONS[name]
        yield partial(definition, Operation(op.node, attributes, op.opset, op.mode, op.model))


def _clipped(op: Operation, x: Tensor) -> Tensor:
    limit = op.get("clip")
    return x if limit is None else x.select(lambda v: np.clip(v, -limit, limit), kinks(-limit, limit))


def _parts(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [x[..., part * width : (part + 1) * width] for part in range(count)]


def _rnn(op: Operation, f: list[Activation], xw: Tensor, r: Tensor, rb: Tensor, _: Any, h: Tensor) -> list[Tensor]:
    return [f[0](_clipped(op, xw + matmul(h, r) + rb))]


def _gru(op: Operation, f: list[Activation], xw: Tensor, r: Tensor, rb: Tensor, _: Any, h: Tensor) -> list[Tensor]:
    inputs, weights, biases = _parts(xw, 3), _parts(r, 3), _parts(rb, 3)
    update, reset = (f[0](_clipped(op, inputs[n] + matmul(h, weights[n]) + biases[n])) for n in (0, 1))
    if op.get("linear_before_reset"):
        recalled = reset * (matmul(h, weights[2]) + biases[2])
    else:
        recalled = matmul(reset * h, weights[2]) + biases[2]
    return [(h.like(1.0) - update) * f[1](_clipped(op, inputs[2] + recalled)) + update * h]


def _lstm(
    op: Operation, f: list[Activation], xw: Tensor, r: Tensor, rb: Tensor, peepholes: Any, h: Tensor, c: Tensor
) -> list[Tensor]:
    def gate(x: Tensor, slot: int, cell: Tensor) -> Tensor:
        return f[0](_clipped(op, x if peepholes is None else x + _parts(peepholes, 3)[slot] * cell))

    entering, leaving, keeping, new = _parts(xw + matmul(h, r) + rb, 4)
    entering = gate(entering, 0, c)
    keeping = h.like(1.0) - entering if op.get("input_forget") else gate(keeping, 2, c)
    c = keeping * c + entering * f[1](_clipped(op, new))
    return [gate(leaving, 1, c) * f[2](c), c]


def _last_state(op: Operation, state: Tensor, ends: Array) -> Tensor:
    """After no step at all, the standard leaves open whether it is the initial one or zero, as on the CPU."""
    is_open = (ends == 0)[:, None] & (state.value != 0)
    if not is_open.any():
        return state
    return state.like(np.where(is_open, 0, state.value), np.where(is_open, op.mode.unspecified, state.variances))


def _recurrent(
    cell: Callable[..., list[Tensor]],
    defaults: list[bytes],
    op: Operation,
    *operands: Any,
    read: Activation = lambda x: x,
) -> list[Tensor]:
    """Beyond its own length, a sample keeps its state and gives zeros. The products `read` the input and the state."""
    x, w, r, bias, lengths, *initial, peepholes = filled(operands, 8)
    batch_first, direction, states = op.get("layout"), op.get("direction", b"forward"), 2 if cell is _lstm else 1
    x, *initial = (each and each.transposed(1, 0, 2) if batch_first else each for each in (x, *initial[:states]))
    (steps, batch, _), width = x.shape, op.get("hidden_size", r.shape[2])
    ends = np.full(batch, steps) if lengths is None else lengths.value
    require(ends.shape == (batch,) and ((ends >= 0) & (ends <= steps)).all(), f"the lengths do not fit {steps} steps")
    functions, zeros, sequences, finals = list(_activations(op, defaults * 2)), x.like(np.zeros((batch, width))), [], []
    for side in range(2 if direction == b"bidirectional" else 1):
        wb, rb = _parts(bias[side], 2) if bias else [x.like(np.zeros(w.shape[1]))] * 2
        xw, own = matmul(read(x), w[side].transposed(1, 0)) + wb, functions[side * len(defaults) :]
        state, outputs = [each[side] if each else zeros for each in initial], {}
        for step in range(steps)[:: -1 if side or direction == b"reverse" else 1]:
            choose = partial(arithmetic.DEFINITIONS["Where"], op, Tensor((step < ends)[:, None], np.dtype(bool)))
            weights = r[side].transposed(1, 0), rb, peepholes and peepholes[side]
            new = cell(op, own, xw[step], *weights, read(state[0]), *state[1:])
            state, outputs[step] = [*map(choose, new, state)], choose(new[0], zeros)
        sequences.append(joined([zeros[None, None][:0], *(outputs[step][None, None] for step in range(steps))], 0))
        finals.append([_last_state(op, each, ends)[None] for each in state])
    y, last = joined(sequences, 1), [joined(sides, 0) for sides in zip(*finals, strict=True)]
    return [y.transposed(2, 0, 1, 3), *(each.transposed(1, 0, 2) for each in last)] if batch_first else [y, *last]


lstm = partial(_recurrent, _lstm, [b"Sigmoid", b"Tanh", b"Tanh"])
DEFINITIONS: Definitions = {
    "RNN": partial(_recurrent, _rnn, [b"Tanh"]),
    "GRU": partial(_recurrent, _gru, [b"Sigmoid", b"Tanh"]),
    "LSTM": lstm,
}
