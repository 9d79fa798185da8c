"""What may befall a constant when a tool folds or converts it.

The result may have no way to hold the right number any more. So the mishap is tried on the original, and is the cause
if the two then agree.
"""

import math
from collections.abc import Iterator

import numpy as np
from onnx import AttributeProto

from ...base.dtypes import is_float
from ...model import traverse
from ...model.model import Array, Model
from ...privacy.data import EPSILON
from .edits import Edit, scaled, setting, storing

NARROW_INTEGERS = np.int32, np.int16, np.int8, np.uint8
LARGEST_EPSILON = 1e-2
MOST_TWINS = 8


def mishaps(before: Model, after: Model) -> Iterator[Edit]:
    """Edits of the original. No number is named, since it may be the user's data."""
    stored = {name: t for name, t in traverse.named_tensors(before.proto) if t.data_type != t.STRING}
    kept = {name: after.array(t) for name, t in traverse.named_tensors(after.proto) if t.data_type != t.STRING}
    for place, node in enumerate(traverse.all_nodes(before.proto)):
        if any(a.name == EPSILON and a.type == AttributeProto.FLOAT and a.f for a in node.attribute):
            yield Edit("the original's epsilon is lost", place, setting(place, EPSILON, 0.0))
        for name in (name for name in node.input if name in stored and node.op_type != "Constant"):
            x = before.array(stored[name])
            if any(y.dtype == x.dtype and np.array_equal(x, y) for y in kept.values()):
                continue
            twins = [other for other, y in kept.items() if y.shape == x.shape][:MOST_TWINS]
            merged = [(f"was merged with {other!r}", kept[other]) for other in twins if x.size > 1]
            if x.size == 1 and node.op_type in ("Add", "Clip", "Max") and 0 < x.item() <= LARGEST_EPSILON:
                yield Edit(f"the original's epsilon {name!r} is lost", place, storing({name: 0 * x}), "lost epsilon")
            for fate, value in (*_spoilt(x), *merged):
                if value.dtype == x.dtype and not np.array_equal(value, x):
                    yield Edit(f"the original's {name!r} {fate}", place, storing({name: value}), fate)


def scalings(before: Model) -> Iterator[Edit]:
    """Edits of the original, in which a list of numbers gets a factor that belongs elsewhere, or loses its own."""
    nodes, stored = list(traverse.all_nodes(before.proto)), dict(traverse.named_tensors(before.proto))
    factors = {f"{a.name} of {node.op_type}": a.f for node in nodes for a in node.attribute if a.f not in (0, 1)}
    factors |= {
        repr(n): float(x.item()) for n, x in before.small_constants.items() if x.size == 1 and is_float(x.dtype)
    }
    for place, node in enumerate(nodes):
        for name in (name for name in node.input if name in stored and math.prod(stored[name].dims) > 1):
            if is_float((x := before.array(stored[name])).dtype) or x.dtype == np.int32:
                for source, factor in ((s, f) for s, f in factors.items() if f not in (0, 1) and math.isfinite(f)):
                    for how, by in ("multiplied", factor), ("divided", 1 / factor):
                        change = storing({name: scaled(x, by)})
                        yield Edit(f"the original's {name!r} is in effect {how} by {source}", place, change, how)


def _spoilt(x: Array) -> list[tuple[str, Array]]:
    found = list[tuple[str, Array]]()
    with np.errstate(all="ignore"):
        if is_float(x.dtype):
            largest = np.finfo(np.float16).max
            found.append(("was truncated to an integer", np.trunc(x)))
            found.append(("was rounded to an integer", np.rint(x)))
            found.append(("was saturated to the range of float16", np.clip(x, -largest, largest)))
            found.append(("was rounded to float16", x.astype(np.float16)))
        for narrow in NARROW_INTEGERS if x.dtype.kind in "fiu" else ():
            limits, into = np.iinfo(narrow), np.dtype(narrow)
            found.append(
                (f"was saturated to the range of {into}", np.clip(x.astype(np.float64), limits.min, limits.max))
            )
            if x.dtype.kind != "f":
                found.append((f"was truncated to {into}, and wrapped around", x.astype(narrow)))
        return [(words, np.asarray(value).astype(x.dtype)) for words, value in found]
