"""Sequences of tensors, which are tuples here, and optionals, which are their element or None."""

import numpy as np

from ..bounded_tensor import Tensor, joined
from ..operation import Definitions, Operation, require

Tensors = tuple[Tensor, ...]


def _split(op: Operation, x: Tensor, sizes: Tensor | None = None) -> Tensors:
    axis = range(len(x.shape))[op.get("axis", 0)]
    leading, length = (slice(None),) * axis, x.shape[axis]
    if sizes is None:
        return tuple(x[*leading, slice(n, n + 1) if op.get("keepdims", 1) else n] for n in range(length))
    require(not sizes.shape or sizes.value.sum() == length, f"its parts do not add up to {length}")
    require((sizes.value >= (0 if sizes.shape else 1)).all(), "a part has no positive length")
    cuts = [0, *np.cumsum(sizes.value)] if sizes.shape else [*range(0, length, int(sizes.value)), length]
    return tuple(x[*leading, part] for part in map(slice, cuts[:-1], cuts[1:]))


def _insert(_: Operation, sequence: Tensors, x: Tensor, position: Tensor | None = None) -> Tensors:
    index = len(sequence) if position is None else position.value.item()
    return *sequence[:index], x, *sequence[index:]


def _erase(_: Operation, sequence: Tensors, position: Tensor | None = None) -> Tensors:
    index = range(len(sequence))[-1 if position is None else position.value.item()]
    return *sequence[:index], *sequence[index + 1 :]


def _optional(op: Operation, x: Tensor | Tensors | None = None) -> Tensor | Tensors | None:
    require(op.get("type") is not None or x is not None, "it has neither an element nor a type")
    return x


def _get_element(_: Operation, x: Tensor | Tensors | None) -> Tensor | Tensors | None:
    require(x is not None, "the optional is empty")
    return x


def _concat(op: Operation, sequence: Tensors) -> Tensor:
    axis = op.attributes["axis"]
    return joined([x.moved(lambda a: np.expand_dims(a, axis)) if op.get("new_axis") else x for x in sequence], axis)


DEFINITIONS: Definitions = {
    "Optional": _optional,
    "OptionalHasElement": lambda _, x=None: Tensor(np.bool_(x is not None), np.dtype(bool)),
    "OptionalGetElement": _get_element,
    "SequenceErase": _erase,
    "SequenceEmpty": lambda _: (),
    "SequenceConstruct": lambda _, *tensors: tensors,
    "SequenceAt": lambda _, sequence, position: sequence[position.value.item()],
    "SequenceLength": lambda _, sequence: Tensor(np.int64(len(sequence)), np.dtype(np.int64)),
    "SequenceInsert": _insert,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
