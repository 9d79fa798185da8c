"""What a node's operands may become."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from ..graph.values import Array, Shape, TensorRef, broadcast
from .fitting import Draft, fitted_shape, remembered, resized
from .operators import ARITHMETIC, Signature

BOUNDING = ("Clip", "Max", "Min", "Pad", "Where")  # in which an infinite constant is an ordinary one
DOUBLING = (*ARITHMETIC, "Concat", "Equal", "Gemm", "Greater", "Less", "MatMul", "Sum")  # may take one tensor twice
LAST = 2**63 - 1
MOST_REMEMBERED = 256  # elements of a constant whose options are kept
NEARLY = 1e-4  # beyond what rounding and a matcher's usual tolerance allow
# The options of a constant that change its shape.
OF_SHAPE = ("along the last axis", "of five axes", "of one more axis", "one number", "uniform, and widening")
RESHAPED: dict[str, Callable[[Shape], Shape]] = {
    "one more axis": lambda shape: (2, *shape),
    "one axis fewer": lambda shape: shape[1:],
    "first axis of 1": lambda shape: (1, *shape[1:]),
    "last axis of 1": lambda shape: (*shape[:-1], 1),
    "last axis longer": lambda shape: (*shape[:-1], shape[-1] + 1),
}


def swapped(found: Signature, operands: list[TensorRef]) -> list[TensorRef] | None:
    first = int(found.name == "Where")
    if len(operands) < first + 2:
        return None
    before, (a, b), after = operands[:first], operands[first : first + 2], operands[first + 2 :]
    alike = len(a.shape) == len(b.shape) and (found.name not in ("MatMul", "Gemm") or a.shape == b.shape)
    fits = a.dtype == b.dtype and a.name != b.name and (alike or found.broadcasts)
    return [*before, b, a, *after] if fits else None


def as_type(zero_point: Array, dtype: np.dtype[Any]) -> Array:
    """At the same distance from the lowest number."""
    shifted = zero_point.astype(np.int64) - np.iinfo(zero_point.dtype).min + np.iinfo(dtype).min
    return np.asarray(np.minimum(shifted, np.iinfo(dtype).max), dtype)


def other_shapes(d: Draft, slot: int, shape: Shape) -> dict[str, Shape]:
    """What a leaf's shape may become, by name: other ranks, axes of 1, and each way to broadcast."""
    return remembered(d, (slot, shape), partial(_other_shapes, d, slot, shape))


def _other_shapes(d: Draft, slot: int, shape: Shape) -> dict[str, Shape]:
    usual = {name: change(shape) for name, change in RESHAPED.items() if shape}
    found = {"a scalar": (), "a vector": shape[-1:] or (2,), "one entry": (1,), "a leading axis of 1": (1, *shape)}
    found |= {f"axis {axis} of 1": (*shape[:axis], 1, *shape[axis + 1 :]) for axis in range(1, len(shape) - 1)}
    found |= {
        f"axis {axis} longer": (*shape[:axis], shape[axis] + 1, *shape[axis + 1 :]) for axis in range(len(shape) - 1)
    }
    found |= {"two axes fewer": shape[2:], "spatial axes of 1": (*shape[:2], *[1] * (len(shape) - 2))}
    if other := _broadcast_to(d, slot):
        ones = (1,) * len(other)
        found |= {f"along axis {axis}": (size, *ones[axis + 1 :]) for axis, size in enumerate(other)}
        found |= {
            f"along axis {axis}, of full rank": (*ones[:axis], n, *ones[axis + 1 :]) for axis, n in enumerate(other)
        }
        found |= {"full": other, "of full rank": ones, "of a higher rank": (1, *ones), "widening": (2, *ones)}
        found["filling the axes of 1"] = tuple(3 if size == 1 else 1 for size in other)
    shapes = {name: fitted_shape(d, slot, new) for name, new in usual.items() if new != shape}
    for name, new in found.items():
        if (new := fitted_shape(d, slot, new)) != shape and new not in shapes.values():
            shapes[name] = new
    return shapes


def _broadcast_to(d: Draft, slot: int) -> Shape:
    if d.role(slot) == "C" and d.op.endswith("Gemm"):
        return fitted_shape(d, slot, (2, 2))
    return broadcast(x.shape for x in d.operands.values()) if d.found.broadcasts or "Norm" in d.op else ()


def reshaped(array: Array, shape: Shape) -> Array:
    """One number that becomes many stays the first, which is all that some rewrites look at."""
    grown = resized(array, shape)
    return _uneven(grown) if array.size == 1 < grown.size else grown


def _uneven(array: Array) -> Array:
    steps = np.arange(array.size).reshape(array.shape) % 5
    if array.dtype.kind == "b":
        return np.asarray(array ^ (steps > 0))
    return np.array(array + (steps / 2 if array.dtype.kind == "f" else steps), array.dtype)


def other_constants(d: Draft, slot: int, array: Array, private: bool, hints: Sequence[Any] = ()) -> dict[str, Array]:
    """What a constant may become, by name."""
    others = partial(_other_constants, d, slot, array, private, hints)
    if array.size > MOST_REMEMBERED or array.dtype.kind == "O":
        return others()
    return remembered(d, (slot, array.dtype, array.shape, array.tobytes(), private, repr(hints)), others)


def _other_constants(d: Draft, slot: int, array: Array, private: bool, hints: Sequence[Any]) -> dict[str, Array]:
    role = d.role(slot)
    if d.found.is_sizing(slot) and array.dtype.kind == "i":
        found = _integers(d, role, array, private, hints)
    else:
        found = _numbers(d, role, array)
        if array.dtype.kind in "fiu":
            shape = () if array.size > 1 and d.found.broadcasts else array.shape
            numbers = (n for n in hints if isinstance(n, int | float))
            found = {str(n): np.full(shape, n).astype(array.dtype) for n in numbers} | found
    distinct = {(array.shape, array.tobytes()): "", **{(a.shape, a.tobytes()): n for n, a in reversed(found.items())}}
    names = set(distinct.values())
    return {name: a for name, a in found.items() if name in names and (a.shape != array.shape or (a != array).any())}


def _numbers(d: Draft, role: str, array: Array) -> dict[str, Array]:
    def filled(number: float) -> Array:
        return np.full(array.shape, number, array.dtype)

    def but_last(others: Any, last: Any) -> Array:
        is_last = np.arange(array.size).reshape(array.shape) == array.size - 1
        return np.array(np.where(is_last, last, others), array.dtype)

    op, kind, must_be_positive = d.op, array.dtype.kind, role.endswith(("scales", "var"))
    if kind not in "fiub" or not array.size:
        return {}
    found = {"ones": filled(1)}
    if kind != "b":
        found["larger"] = filled(3) if array.size == 1 else (array * 2).astype(array.dtype)
    if kind == "f" and role != "scales":
        found["tiny"] = filled(1e-4)
    if not (must_be_positive or role.endswith("_scale") or (op, role) == ("Div", "B")):
        found["zeros"] = filled(0)
        if array.size > 1:
            found["zeros but for the last"] = but_last(0, array.flat[-1] or 1)
    if not must_be_positive and kind in "fi":
        found["negative"] = np.asarray(np.minimum(array, -1 - array))
    if kind == "b":
        found["inverted"] = np.asarray(~array)
    if op in BOUNDING and kind == "f" and (array.size == 1 or op in ("Max", "Min")):
        found |= {"infinite": filled(np.inf), "minus infinite": filled(-np.inf)}
    if op in (*ARITHMETIC, "Pow", "Where") or (op, role) == ("Gemm", "C"):
        found |= {"one number": np.asarray(array.flat[0], array.dtype), "of one more axis": array[None]}
        found["of five axes"] = array.reshape((1,) * (5 - array.ndim) + array.shape) if op != "Gemm" else array
        found["along the last axis"] = np.moveaxis(array, np.argmax(array.shape), -1) if array.ndim else array
    return found | _further_numbers(d, array, but_last, must_be_positive)


def _further_numbers(d: Draft, array: Array, but_last: Callable[..., Array], positive: bool) -> dict[str, Array]:
    """The ends of its type, and values that are nearly, or only in part, what a rewrite expects."""
    kind, first, found = array.dtype.kind, array.flat[0], dict[str, Any]()
    is_uniform = bool((array == first).all())
    if kind in "iu" and (d.op in BOUNDING or array.dtype.itemsize < 4):  # elsewhere they would overflow
        found |= {"the lowest": np.iinfo(array.dtype).min, "the highest": np.iinfo(array.dtype).max}
    if kind == "f":
        moved = (array.astype(np.float64) * (1 + NEARLY)).astype(array.dtype)
        found["nearly the same"] = np.where(moved == array, np.nextafter(array, 2 * array), moved)
        found["a half"] = 0.5
        if d.op not in ("Pow", "Resize", "Upsample"):
            # Weights of one size would cancel, and leave only their rounding to compare.
            found["huge"] = np.sign(array) * 1000 + (0 if is_uniform else np.clip(array, -9, 9) * 300)
    if kind in "fi" and not positive:
        found |= {"negated": -array, "the last negated": but_last(array, -array), "positive": np.abs(array)}
    if kind != "b" and array.size > 1:
        found |= {"uniform": first, "ones but for the last": but_last(1, 3)}
        found["the last 0"] = but_last(array, int(positive or d.op == "Div"))
        if is_uniform:
            found["not uniform"] = _uneven(array)
    elif kind != "b":
        found["two"] = 2
    shaped = {name: np.full(array.shape, value, array.dtype) for name, value in found.items()}
    if is_uniform and d.found.broadcasts and d.x:  # the same number, in a shape that may widen the result
        rank = len(d.x.shape)
        shapes = {"a uniform vector": d.x.shape[-1:], "uniform, and widening": (2, *[1] * rank)}
        shaped |= {name: np.full(shape, first) for name, shape in shapes.items()}
    return shaped


def other_axes(op: str, axes: list[int], rank: int) -> list[list[int]]:
    size = rank + len(axes) * (op == "Unsqueeze")
    found = [[n - size if n >= 0 else n + size for n in axes], axes[::-1]]
    if op == "Pad":
        return [*found, [0], [-1]]
    places = rank + (op == "Unsqueeze")
    found += [[axis] for axis in range(-places, places)] + [*map(list, combinations(range(min(places, 4)), 2))]
    return [*found, [-1, 0], [-2, -1], list(range(rank)), list(range(2, rank)), [], [1, 0], [2, 0]]


def other_entries(d: Draft, role: str, entries: list[int]) -> list[list[int]]:
    """For a list of sizes, axes or indices."""
    shape, count = list(d.shape), len(entries)

    def each(*numbers: int) -> list[list[int]]:
        return [[n] * count for n in numbers]

    def at(place: int, number: int, others: list[int] = entries) -> list[int]:
        return [number if n == place else entry for n, entry in enumerate(others)]

    match role:
        case "axes":
            found = other_axes(d.op, entries, len(shape))
            return [axes for axes in found if d.op != "Squeeze" or all(shape[axis:][:1] == [1] for axis in axes)]
        case "pads" if entries:
            found = [*each(0), [n + (n > 0) for n in entries], at(count - 1, -1), at(count - 1, 1, [0] * count)]
            return found + [at(place, entry + 1) for place, entry in enumerate(entries)] + [at(count // 2 - 1, -1)]
        case "shape" if d.op == "Reshape":
            return _targets(entries, shape)
        case "shape":
            return [*each(1), [2, *entries], [1, *entries], entries[1:], shape, *(at(n, 1) for n in range(count))]
        case "repeats" | "sizes" | "input":
            return [*each(1), *(at(place, entry + 1) for place, entry in enumerate(entries)), at(0, 0), shape]
        case "starts" | "ends":
            axes = d.values["axes"].ravel().tolist() if "axes" in d.values else d.get("axes", None) or [0]
            size = shape[axes[0]] if axes and -len(shape) <= axes[0] < len(shape) else 2
            usual = (0, 1, -1, -2, -LAST) if role == "starts" else (LAST, -1, 1, 2, -LAST)
            return each(*usual, size // 2, size - 1, size, size + 1, -size)
        case "steps":
            return each(2, -1, 1, -2)
        case "split":
            return [entries[::-1], [entries[0] - 1, *entries[1:-1], entries[-1] + 1]] if count > 1 else each(1, 2)
        case "position":
            return each(0, -1, -2)
    return each(0, 1, -1, 2, len(shape) - 1)


def _targets(entries: list[int], shape: list[int]) -> list[list[int]]:
    """For a Reshape: the same shape in other words, and other shapes."""
    found = [[*entries[:n], -1, *entries[n + 1 :]] for n in range(len(entries)) if -1 not in entries]
    found += [
        [*entries[:n], 0, *entries[n + 1 :]] for n, size in enumerate(shape[: len(entries)]) if entries[n] in (size, -1)
    ]
    found += [entries[::-1], [1, *entries], [*entries, 1]] if 0 not in entries else []
    found += [shape, [-1], [0, -1], [math.prod(shape)], [1, *shape], shape[::-1], [n for n in shape if n != 1]]
    for n, size in enumerate(shape):
        found += [[*shape[:n], math.prod(shape[n : n + 2]), *shape[n + 2 :]]]
        found += [[*shape[:n], 2, size // 2, *shape[n + 1 :]]] if size > 2 and size % 2 == 0 else []
    return found


def _of_rank(shape: Shape, rank: int) -> list[int]:
    """The same elements, with the last axes merged, or with factors of the second split off."""
    sizes = [*shape[: rank - 1], math.prod(shape[rank - 1 :])] if rank <= len(shape) else [*shape] or [1]
    place = min(1, len(sizes) - 1)
    while len(sizes) < rank:
        factor = 2 - sizes[place] % 2
        sizes[place : place + 1], place = [factor, sizes[place] // factor], place + 1
    return sizes


def _integers(d: Draft, role: str, array: Array, private: bool, hints: Sequence[Any]) -> dict[str, Array]:
    entries, limits = array.ravel().tolist(), np.iinfo(array.dtype)

    def shaped(option: list[int]) -> Array:
        new = np.array([min(max(n, limits.min), limits.max) for n in option], array.dtype)
        return new.reshape(array.shape) if new.size == array.size else new

    def spelt(option: list[int]) -> str:
        return str(option[:12]).replace(str(LAST), "last")

    if role != "indices":
        hinted = [[n] * len(entries) if isinstance(n, int) else n for n in hints if isinstance(n, int | list)]
        if d.op == "Reshape":
            hinted = [each for each in hinted if min(each, default=0) < 0 or math.prod(each) == math.prod(d.shape)]
            hinted += [_of_rank(d.shape, n) for n in hints if isinstance(n, int) and 0 < n <= 6]
        return {spelt(option): shaped(option) for option in (*other_entries(d, role, entries), *hinted)}
    if not entries:
        return {}
    lists = {"reversed": entries[::-1], "ending in -1": [*entries[:-1], -1], "from the end": [-n - 1 for n in entries]}
    found = {name if private else spelt(option[:8]): shaped(option) for name, option in lists.items()}
    whole = np.arange(d.shape[0] if "ND" in d.op and d.shape else d.size_along_axis(), dtype=array.dtype)
    found |= {"all 0": array * 0, "each one later": array + 1}
    if "Elements" not in d.op:
        rows = {"all in order": whole, "all but the last": whole[:-1], "all but the first": whole[1:]}
        rows |= {"all reversed": whole[::-1], "every other": whole[::2], "all from the end": whole - len(whole)}
        rows["around the end"] = np.array([-1, 0], array.dtype)
        found |= {name: each[:, None] if "ND" in d.op else each for name, each in rows.items()}
    if d.op == "Gather":
        found["a scalar" if array.ndim else "a list"] = array.flat[:1].reshape(() if array.ndim else 1)
        found["of one more axis"] = array[None]
    return found
