"""The many ways in which exporters store a constant."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from .builder import Builder
from .values import Array, Shape, TensorRef

TYPED = 2e-5  # 1.4142 and 0.79788 are this close to the numbers that they stand for
PLACEMENTS = (
    "initializer",
    "local-initializer",
    "constant-node",
    "attribute",
    "shared",
    "cast",
    "cast-like",
    "identity",
    "unsqueeze",
    "expand",
    "constant-of-shape",
)


class Constant(NamedTuple):
    """`role` is coefficient, exponent, setting (such as ε, which may have any value) or weight."""

    array: Array
    role: str
    beside: TensorRef
    broadcasts: bool = True  # otherwise its operator dictates its shape


def is_exact(number: float) -> bool:
    return float(number * 1024).is_integer()


def number(
    b: Builder, value: float, beside: TensorRef, role: str = "coefficient", broadcasts: bool = True
) -> TensorRef:
    """A scalar to combine with `beside`. Unless its operator `broadcasts` it, it must have no axes."""
    if role == "coefficient" and not is_exact(value):
        b.irrationals.add(abs(value))
        if b.pick("digits", "all", "typed") == "typed":
            spellings = (float(f"{value:.{digits}g}") for digits in range(1, 9))
            value = next(typed for typed in spellings if abs(typed / value - 1) < 0.9 * TYPED)
    rank = (
        {"scalar": 0, "one": 1, "all-ones": 9}[b.pick("constant-shape", "scalar", "one", "all-ones")]
        if broadcasts
        else 0
    )
    array = np.full((1,) * min(rank, len(beside.shape)), value, beside.dtype)
    return offered(b, Constant(array, role, beside, broadcasts))


def fixed(b: Builder, array: Array, beside: TensorRef) -> TensorRef:
    """A tensor whose values are part of the pattern."""
    return offered(b, Constant(array.astype(beside.dtype), "coefficient", beside, broadcasts=False))


def typed(b: Builder, array: Array, beside: TensorRef | None) -> TensorRef:
    """A constant of its own type. One of float32 follows the tensor beside it, as a case may be in float16."""
    if beside and array.dtype == np.float32 and beside.dtype.kind == "f":
        return fixed(b, array, beside)
    return b.initializer(array)


def weight(b: Builder, shape: Shape, beside: TensorRef, centre: float = 0.0) -> TensorRef:
    """A learned tensor."""
    if b.pick("weights", "stored", "inputs") == "inputs" and math.prod(shape) > 1:
        return b.input(shape, beside.dtype)._replace(is_constant=True)
    return offered(b, Constant(b.numbers.normal(centre, 0.5, shape).astype(beside.dtype), "weight", beside))


def integers(b: Builder, entries: Iterable[int] | int) -> TensorRef:
    array = np.array(entries if isinstance(entries, int) else list(entries), np.int64)
    placement = b.pick("integers", "initializer", "constant-node", "attribute")
    if placement == "initializer":
        return b.initializer(array)
    name, content = "value", numpy_helper.from_array(array)
    if placement == "attribute" and array.size:
        name, content = "value_ints" if array.ndim else "value_int", array.tolist()
    return b.op("Constant", shape=array.shape, dtype=np.int64, **{name: content})


def offered(b: Builder, constant: Constant) -> TensorRef:
    changed = b.spot("constant", constant)
    if changed is not constant and not constant.array.any():  # a floor above zero shows only under small values
        b.pick("values", "low-variance")
    value = changed if isinstance(changed, TensorRef) else place(b, changed.array, changed.beside)
    b.constants.append(value)
    return value


def place(b: Builder, array: Array, beside: TensorRef) -> TensorRef:
    placement = b.pick("constants", *PLACEMENTS, "mixed")
    if placement == "mixed":
        placement = b.random.choice(PLACEMENTS)
    uniform, like = bool((array == array.flat[0]).all()), {"shape": array.shape, "dtype": array.dtype}
    wide = array.astype(np.float32 if array.dtype == np.float16 else np.float64)
    match placement:
        case "local-initializer":
            return b.initializer(array, body=b.body)
        case "attribute" if array.ndim < 2 and array.dtype == np.float32:
            return b.op("Constant", **like, **{"value_floats" if array.ndim else "value_float": array.tolist()})  # type: ignore[arg-type]
        case "constant-node" | "attribute":
            return b.op("Constant", value=numpy_helper.from_array(array), **like)  # type: ignore[arg-type]
        case "shared":
            key = array.dtype, array.shape, array.tobytes()
            if key not in b.main.shared:
                b.main.shared[key] = b.initializer(array)
            return b.main.shared[key]
        case "cast":
            return b.cast(b.initializer(wide), array.dtype)
        case "cast-like":
            b.require_opset(15)
            return b.op("CastLike", b.initializer(wide), beside._replace(is_constant=True), **like)  # type: ignore[arg-type]
        case "identity":
            return b.op("Identity", b.initializer(array))
        case "unsqueeze" if 1 in array.shape:
            ones = [axis for axis, size in enumerate(array.shape) if size == 1]
            return b.op("Unsqueeze", b.initializer(array.squeeze()), integers(b, ones), shape=array.shape)
        case "expand" if array.ndim:
            source = array.ravel()[:1] if uniform else array
            return b.op("Expand", b.initializer(source), integers(b, array.shape), shape=array.shape)
        case "constant-of-shape" if uniform and array.ndim:
            fill = numpy_helper.from_array(array.ravel()[:1])
            return b.op("ConstantOfShape", integers(b, array.shape), value=fill, **like)  # type: ignore[arg-type]
    return b.initializer(array)
