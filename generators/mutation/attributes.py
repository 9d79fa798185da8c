"""The other legal values of an attribute, by its schema and the node's first operand."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from .fitting import Draft, remembered
from .operands import other_axes, other_entries
from .operators import TYPES, as_text

LEFT_OUT = "left out"
ACTIVATIONS = {
    "RNN": (["Relu"], ["Sigmoid"]),
    "GRU": (["Sigmoid", "Relu"], ["HardSigmoid", "Tanh"]),
    "LSTM": (["Sigmoid", "Relu", "Tanh"], ["HardSigmoid", "Tanh", "Tanh"]),
}
TYPED = ("dtype", "output_dtype", "to")
COUNTS = ("block_size", "blocksize", "groups", "num_groups", "num_heads", "size")
RIVALS = {"auto_pad": "pads", "pads": "auto_pad"}  # a node has at most one of them


def changed(attributes: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    kept = {other: attributes[other] for other in attributes if other not in (name, RIVALS.get(name))}
    return kept if value is None else kept | {name: value}


def other_values(d: Draft, hints: Sequence[Any] = ()) -> dict[str, dict[str, Any]]:
    """For each attribute, by the name of each value. None leaves the attribute out."""
    return remembered(d, repr(hints), lambda: {name: _other_values(d, name, hints) for name in d.found.attributes})


def _other_values(d: Draft, name: str, hints: Sequence[Any]) -> dict[str, Any]:
    declared, given = d.found.attributes[name], as_text(d.attributes.get(name))
    kinds: dict[int, Any] = {AttributeProto.INT: int, AttributeProto.FLOAT: float, AttributeProto.INTS: list}
    hinted = [hint for hint in hints if type(hint) is kinds.get(declared.type) and name not in TYPED]
    hinted = [] if declared.type == AttributeProto.INT and declared.default in (0, 1) else hinted  # a flag, as a rule
    # Tools assume a default, and some the wrong one. So an absent attribute is also written out.
    values = [*_legal(d, name, as_text(d.get(name, None))), *hinted, declared.default]
    others = {_label(name, value): value for value in values if value is not None and value != given}
    return others | ({LEFT_OUT: None} if name in d.attributes and not declared.required else {})


def _label(name: str, value: Any) -> str:
    if name == "value" and not isinstance(value, float):
        return f"{(array := numpy_helper.to_array(value)).dtype} {array.item()}"
    return helper.tensor_dtype_to_np_dtype(value).name if name in TYPED and value else str(value)


def _legal(d: Draft, name: str, now: Any) -> Sequence[Any]:
    rank, space = len(d.shape), max(len(d.shape) - 2, 0)
    match name:
        case "pads" if "auto_pad" in d.found.attributes:
            sides = [(0, 0), (1, 1), (1, 0), (0, 1)]
            return [*([front] * space + [back] * space for front, back in sides), [0] * (2 * space - 1) + [1]]
        case "pads" | "starts" | "ends" | "split" if now:  # these became operands
            return other_entries(d, name, now)
        case "strides" | "dilations":
            return [2] * space, [1] * (space - 1) + [2], [1] * space
        case "output_padding":
            return [0] * space, [1] * space
        case "kernel_shape":  # that of a convolution then follows its weights
            return [[size] * space for size in (1, 3, 2)] + [list(d.shape[2:])] if "Pool" in d.op else [[1] * space]
        case "group":
            return 1, 2, 2 * now, *d.shape[1:2]
        case "axis" | "batch_dims":
            return range(-rank if name == "axis" else 0, rank + (d.op in ("Flatten", "OneHot")))
        case "axes":
            return [axes for axes in other_axes(d.op, list(now or ()), rank) if axes]
        case "perm":
            axes = list(range(rank))
            some = [axes, axes[::-1], [*axes[1:], 0], [*axes[:-2], *axes[:-3:-1]], [*axes[1::-1], *axes[2:]]]
            return [*map(list, permutations(axes))] if 0 < rank <= 4 else some if rank else []
        case "start" | "end":
            return 1, -1, -rank - 1, rank + 1, 0
        case "equation" if now:
            return _other_equations(now)
        case "activations":
            return ACTIVATIONS.get(d.op, ())
        case "value" if d.op == "ConstantOfShape":
            fills = [*np.array([[0], [1], [-2.5]], np.float32), np.array([300], np.int64), np.array([True])]
            return [*map(numpy_helper.from_array, fills)]
        case "hidden_size" | "num_outputs":
            return ()
        case "saturate" | "round_mode" if "Cast" in d.op:  # these apply only to float8
            return ()
    if name in TYPED:
        return [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES]
    if name in COUNTS:
        return 1, 2, 2 * (now or 0) or 3
    nearly = [now * (1 + 1e-3)] if isinstance(now, float) and now else []
    return [*d.found.attributes[name].legal, *(float(f"{value:.4g}") for value in nearly)]


def _other_equations(equation: str) -> list[str]:
    """Of an Einsum: a letter replaced or left out, two swapped or made one, and an implicit result."""
    places = [n for n, letter in enumerate(equation) if letter.isalpha()]
    letters = ["", *dict.fromkeys(equation[n] for n in places), "z"]
    others = [equation[:n] + letter + equation[n + 1 :] for n in places for letter in letters]
    others += [equation[:n] + equation[n + 1] + equation[n] + equation[n + 2 :] for n in places if n + 1 in places]
    others += [equation.replace(old, new) for old, new in permutations(letters[1:-1], 2)]
    return [other for other in (*others, equation.partition("->")[0]) if _is_equation(other)]


def _is_equation(text: str) -> bool:
    operands, _, result = text.partition("->")
    return all(result.count(letter) == 1 and letter in operands for letter in result if letter.isalpha())
