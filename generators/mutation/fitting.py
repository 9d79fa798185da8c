"""How an operator's operands and attributes fit together.

One change seldom leaves a graph valid: another `group` needs other weights, and another rank other pads. So each leaf
is fitted to what its node already has. What fits is returned as it is.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from ..graph.values import Array, Shape, TensorRef, broadcast
from .operators import Signature, as_text, type_name

PRODUCTS = ("FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger", "QLinearMatMul")
CHANNEL_NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
LAYER_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}
PLAINEST_TYPES = ("float32", "int64", "uint8", "bool")
T = TypeVar("T")


@dataclass
class Draft:
    """A node in the making, with the `operands` that are settled, by slot, and the `values` of some, by role."""

    found: Signature
    attributes: dict[str, Any] = field(default_factory=dict)
    operands: dict[int, TensorRef] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    results: int = 1

    @property
    def op(self) -> str:
        return self.found.name

    @property
    def x(self) -> TensorRef | None:
        """The first operand that is settled."""
        return self.operands[min(self.operands)] if self.operands else None

    @property
    def shape(self) -> Shape:
        """Of the first operand."""
        return self.operands[0].shape if 0 in self.operands else ()

    def role(self, slot: int) -> str:
        return self.found.formal(slot).role

    def shape_of(self, *roles: str) -> Shape:
        return next((x.shape for slot, x in self.operands.items() if self.role(slot) in roles), ())

    def get(self, name: str, otherwise: Any = 0) -> Any:
        declared = self.found.attributes.get(name)
        return self.attributes.get(name, otherwise if not declared or declared.default is None else declared.default)

    def size_along_axis(self) -> int:
        axis = self.get("axis")
        return self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else 1

    def bound_type(self, slot: int) -> np.dtype[Any] | None:
        """That of a settled operand, if the two must have one type."""
        constraint = self.found.formal(slot).constraint
        alike = (x for other, x in self.operands.items() if self.found.formal(other).constraint == constraint)
        return next((x.dtype for x in alike if constraint and x.items is None), None)


@dataclass(frozen=True)
class _Question:
    key: Hashable
    answer: Callable[[], Any] = field(compare=False)


@lru_cache(maxsize=4096)
def _answered(question: _Question) -> Any:
    return question.answer()


def remembered(d: Draft, key: Hashable, answer: Callable[[], T]) -> T:
    """For what follows from the `key` and the draft alone. Neighbours have most of their nodes in common."""
    operands = tuple((slot, x.dtype, x.shape) for slot, x in d.operands.items())
    axes = d.values["axes"].tobytes() if "axes" in d.values else None
    found: T = _answered(_Question((key, id(d.found), repr(d.attributes), operands, axes), answer))
    return found


def fitted_type(d: Draft, slot: int, *wanted: np.dtype[Any]) -> np.dtype[Any]:
    """The first of the `wanted` types that the operand can have, or else the plainest."""
    if (bound := d.bound_type(slot)) is not None:
        return bound
    allowed = d.found.formal(slot).types
    names = [name for name in (*map(type_name, wanted), *PLAINEST_TYPES, *allowed) if name in allowed]
    return np.dtype(names[0]) if names and wanted[-1].kind in "fiub" else wanted[-1]


def fitted(d: Draft, slot: int, array: Array) -> Array:
    if d.found.is_sizing(slot) and 0 in d.operands:
        return _fitted_entries(d, d.role(slot), array)
    return resized(array, fitted_shape(d, slot, array.shape))


def resized(array: Array, shape: Shape) -> Array:
    """Each repetition of its values starts one later, since equal channels would hide a mix-up."""
    if array.shape == shape or not array.size:
        return array if array.shape == shape else np.zeros(shape, array.dtype)
    places = np.arange(math.prod(shape)).reshape(shape)
    return np.asarray(array.ravel()[(places + places // array.size) % array.size])


def fitted_shape(d: Draft, slot: int, shape: Shape) -> Shape:
    if not d.x:
        return shape
    if d.found.broadcasts:
        return _aligned(shape, broadcast(x.shape for x in d.operands.values()))
    if d.op == "Concat":
        other = d.x.shape
        axis = d.get("axis") % max(len(other), 1)
        return tuple(shape[axis] if n == axis and len(shape) == len(other) else size for n, size in enumerate(other))
    if d.op in PRODUCTS:
        return _factor(d, slot, shape)
    if d.op == "Einsum":
        return _subscripted(d, slot, shape)
    if "Conv" in d.op and len(d.shape) > 2:
        return _convolved(d, d.role(slot), shape)
    if d.op in GATES and len(d.shape) == 3:
        return _recurrent(d).get(d.role(slot), shape)
    if d.op in CHANNEL_NORMS:
        return d.shape[1:2]
    if d.op in LAYER_NORMS:
        return _aligned(shape[-len(d.shape) :], d.shape, widening=False)
    if d.op.endswith("uantizeLinear"):
        return _quantized(d, d.role(slot), shape)
    if d.role(slot) == "updates":
        indices = d.shape_of("indices")
        return (*indices[:-1], *d.shape[indices[-1] :]) if d.op == "ScatterND" and indices else indices
    return shape


def _aligned(shape: Sequence[int], other: Shape, widening: bool = True) -> Shape:
    """So that it broadcasts with the other."""
    paired = zip(reversed(shape), [*reversed(other), *[None] * len(shape)], strict=False)
    sizes = [own if own == 1 or size is None or (size == 1 and widening) else size for own, size in paired]
    return tuple(reversed(sizes))


def _factor(d: Draft, slot: int, shape: Shape) -> Shape:
    second = 3 if d.op == "QLinearMatMul" else 1

    def summed(side: int, rank: int) -> int:
        turned = d.get("transB" if side else "transA")
        return -1 if rank == 1 or bool(side) == bool(turned) else -2

    if slot in (0, second) and (other := d.operands.get(second - slot)) and shape and other.shape:
        sizes = [*_aligned(shape[:-2], other.shape[:-2]), *shape[-2:]]
        sizes[summed(slot, len(shape))] = other.shape[summed(second - slot, len(other.shape))]
        return tuple(sizes)
    if d.role(slot) == "C" and len(d.shape) == len(weights := d.shape_of("B")) == 2:
        return _aligned(shape[-2:], (d.shape[-3 - summed(0, 2)], weights[-3 - summed(1, 2)]), widening=False)
    return shape


def _subscripted(d: Draft, slot: int, shape: Shape) -> Shape:
    """Axes with one letter have one size."""
    terms = str(as_text(d.get("equation", ""))).replace(" ", "").partition("->")[0].split(",")
    if len(terms) <= max(slot, *d.operands) or "." in "".join(terms):
        return shape
    sizes = dict(zip(terms[slot], shape, strict=False))
    for other, x in d.operands.items():
        sizes.update(zip(terms[other], x.shape, strict=False))
    return tuple(sizes.get(letter, 3) for letter in terms[slot])


def _convolved(d: Draft, role: str, shape: Shape) -> Shape:
    groups, transposed = max(d.get("group", 1), 1), "Transpose" in d.op
    if role in ("W", "w") and len(shape) > 2:
        kernel = [*shape[2:], *shape[-1:] * 3][: len(d.shape) - 2]
        channels = (d.shape[1], shape[1]) if transposed else (-(-shape[0] // groups) * groups, d.shape[1] // groups)
        return (*channels, *kernel)
    if role in ("B", "w_scale", "w_zero_point") and (shape or role == "B") and (weights := d.shape_of("W", "w"))[1:]:
        return (weights[1] * groups,) if transposed else weights[:1]
    return shape


def _recurrent(d: Draft) -> dict[str, Shape]:
    """By role."""
    ways, hidden = 1 + (as_text(d.get("direction")) == "bidirectional"), d.get("hidden_size", 1)
    rows, batch = GATES[d.op] * hidden, d.shape[0 if d.get("layout") else 1]
    state = (batch, ways, hidden) if d.get("layout") else (ways, batch, hidden)
    weights = {"W": (ways, rows, d.shape[2]), "R": (ways, rows, hidden), "B": (ways, 2 * rows), "P": (ways, 3 * hidden)}
    return weights | {"sequence_lens": (batch,), "initial_h": state, "initial_c": state}


def _quantized(d: Draft, role: str, shape: Shape) -> Shape:
    if role.endswith("zero_point"):
        return d.shape_of("x_scale", "y_scale")
    if (block := d.get("block_size")) and d.shape:
        axis = d.get("axis") % len(d.shape)
        return tuple(-(-size // block) if n == axis else size for n, size in enumerate(d.shape))
    return (d.size_along_axis(),) if math.prod(shape) > 1 else shape


def _fitted_entries(d: Draft, role: str, array: Array) -> Array:
    entries, shape = array.tolist() if array.ndim == 1 else [], d.shape
    count = d.values["axes"].size if "axes" in d.values else len(shape)
    match role:
        case "pads" if entries:
            entries = _both_ends(entries, count, 0)
        case "axes" if entries:
            entries = _within(entries, len(shape) + len(entries) * (d.op == "Unsqueeze"))
        case "repeats" | "scales" if entries:
            entries = _per_axis(entries, len(d.get("axes", shape)), 1)
        case "starts" | "ends" | "steps" if entries and "axes" in d.values:
            entries = np.resize(entries, count).tolist()
        case "shape" if d.op == "Expand" and entries:
            entries = list(_aligned(entries, shape))
        case "shape" if d.op == "Reshape" and entries:
            entries = _holding(entries, shape, bool(d.get("allowzero")))
        case "split" if d.op == "Split" and 0 < len(entries) < d.results:
            entries[-1:] = entries[-1] - 1, 1
        case "split" if entries and sum(entries[:-1]) < d.size_along_axis():
            entries[-1] = d.size_along_axis() - sum(entries[:-1])
        case "indices" if array.ndim or "ND" not in d.op:
            sizes = shape[d.get("batch_dims") :][: array.shape[-1]] if "ND" in d.op else (d.size_along_axis(),)
            if all(sizes) and len(sizes) in (1, *array.shape[-1:]) and d.op != "OneHot":
                limits = np.array(sizes if array.ndim else sizes[0])
                return np.where((-limits <= array) & (array < limits), array, array % limits).astype(array.dtype)
    return np.array(entries, array.dtype) if entries else array


def _within(axes: Sequence[int], rank: int) -> list[int]:
    """An axis that is gone becomes the nearest."""
    return list(dict.fromkeys(min(max(axis, -rank), rank - 1) for axis in axes))


def _per_axis(entries: Sequence[Any], count: int, neutral: Any) -> list[Any]:
    return [*[neutral] * (count - len(entries)), *entries[:count]]


def _both_ends(entries: Sequence[int], count: int, neutral: int) -> list[int]:
    half = len(entries) // 2
    return [*_per_axis(entries[:half], count, neutral), *_per_axis(entries[half:], count, neutral)]


def _holding(target: list[int], shape: Shape, allowzero: bool) -> list[int]:
    """A Reshape's target, with one entry changed if it would not hold the elements."""
    sizes = [shape[n] if size == 0 and not allowzero and n < len(shape) else size for n, size in enumerate(target)]
    total = math.prod(shape)
    if -1 in sizes or math.prod(sizes) == total:
        return target
    for n in range(len(sizes)):
        if (others := math.prod(sizes[:n] + sizes[n + 1 :])) and total % others == 0:
            return [*target[:n], total // others, *target[n + 1 :]]
    return [*[1] * (len(target) - 1), total]


def fitted_attributes(d: Draft) -> dict[str, Any]:
    """Those with an entry for each axis, for the rank that the first operand has now."""
    rank, slides = len(d.shape), "auto_pad" in d.found.attributes
    attributes = dict(d.attributes)
    for name, value in d.attributes.items():
        if name == "perm":
            more = max(rank - len(value), 0)
            attributes[name] = [*range(more), *(axis + more for axis in value if axis < rank)]
        elif name == "axes" and value:
            attributes[name] = _within(value, rank + len(value) * (d.op == "Unsqueeze"))
        elif name == "axis" and not d.op.endswith("uantizeLinear"):  # with one scale, any axis will do
            [attributes[name]] = _within([value], rank + (d.op in ("Flatten", "OneHot")))
        elif name == "pads" and (slides or d.op == "Pad"):
            attributes[name] = _both_ends(value, max(rank - 2 * slides, 1), 0)
        elif name in ("dilations", "kernel_shape", "output_padding", "strides") and slides:
            attributes[name] = _per_axis(value, max(rank - 2, 1), int(name != "output_padding"))
    if "allowzero" in d.found.attributes and 0 in d.shape and "shape" in d.values:
        copied = (d.shape[n : n + 1] for n, size in enumerate(d.values["shape"].flat) if not size)
        if (0,) not in copied and 0 in d.values["shape"]:  # its zeros must then be meant as sizes
            attributes.setdefault("allowzero", 1)
    if "kernel_shape" in attributes and (weights := d.shape_of("W", "w"))[2:]:
        attributes["kernel_shape"] = list(weights[2:])
    return attributes
