"""A table that was kept, scaled, shifted or rearranged may have some *odd* cells, which did not follow the others.

If those never reach an output, then agreement says nothing of them. So they are spoilt, and some feed must notice.
Weights of a product are left out, since their channels are owed one by one.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product

import numpy as np
from onnx import numpy_helper

from ....base.dtypes import is_float
from ....model.model import FEW_NUMBERS, Array, Feed, Model
from ....model.traverse import all_nodes, named_tensors
from ....reference.bounded_tensor import MASKING, precision
from ....reference.evaluator import Evaluation, EvaluationError
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...cut.regions import Region
from ...prepare.inputs.roles import MIXING
from ..compare.gaps import alike, largest_gap
from ..compare.tolerance import LAST_DIGITS

MOST_CELLS, FEWEST_SAMPLES = 1 << 24, 5
SPOILT, BEYOND_ANY_SUM = 7, 1e8


def unread_cells(region: Region, feeds: Iterable[Feed], has_read_rows: bool) -> str:
    """Says so, if the result has odd cells and none of the feeds reads any.

    Until some changed row has been read, a lookup owes its rows itself, and intervals may rule those out.
    """
    result, definitions = region.models[1], region.regions.terms.definitions
    readers = (node for node in all_nodes(result.proto) if has_read_rows or node.op_type != "Gather")
    owed = {name for node in readers for name in node.input}
    spoilt = {name: _with(result, name, array) for name, array in _spoilt_tables(*region.models) if name in owed}
    for feed in feeds if spoilt else ():
        with suppress(EvaluationError, CannotJudge, TooLong):
            usual = Evaluation(result, feed, ValuesOnly(), definitions).outputs
            for name, model in [*spoilt.items()]:
                found = Evaluation(model, feed, ValuesOnly(), definitions).outputs
                if any(largest_gap(y.value, found[output].value) for output, y in usual.items()):
                    del spoilt[name]
        if not spoilt:
            break
    return next((f"some changed cells of {name!r} never reached an output" for name in spoilt), "")


def _spoilt_tables(before: Model, after: Model) -> Iterator[tuple[str, Array]]:
    old, new = (dict(_tables(model)) for model in (before, after))
    has_masks = any("Softmax" in name or "Attention" in name for name in before.operators)
    for name, table in new.items():
        kin = (x for x in old.values() if x.dtype == table.dtype or {x.dtype.kind, table.dtype.kind} <= set("iu"))
        others = [x.reshape(table.shape) for each in kin for x in (each, each.T) if _is_like(x, table)]
        if others and not any(np.array_equal(x, table) for x in others):
            odd = min((_odd(x, table) for x in others), key=np.count_nonzero)
            if 0 < odd.mean() < 1 / 2:
                yield name, np.where(odd, _other(table, has_masks), table).astype(table.dtype)


def _other(table: Array, has_masks: bool) -> Array:
    """A cell that lies far out is only halved, since it may be what keeps a gate shut. A mask is meant to do that."""
    if not is_float(table.dtype):
        return np.asarray(table ^ 1)
    is_far = (np.abs(table) > 2 * SPOILT) & (np.abs(table) < (MASKING if has_masks else BEYOND_ANY_SUM))
    return np.where(is_far, table / 2, np.where(table > 0, -SPOILT, SPOILT))


def _is_like(old: Array, new: Array) -> bool:
    """Whether its axes may only have been split or merged."""
    coarse, fine = sorted(({1, *np.cumprod(x.shape)} for x in (old, new)), key=len)
    return old.size == new.size and coarse <= fine


def _tables(model: Model) -> Iterator[tuple[str, Array]]:
    picked = {name for node in all_nodes(model.proto) if node.op_type not in MIXING for name in node.input}
    for name, tensor in named_tensors(model.proto):
        if (
            name in picked
            and FEW_NUMBERS < np.prod(tensor.dims) <= MOST_CELLS
            and (is_float((x := model.array(tensor)).dtype) or x.dtype.kind in "iu")
        ):
            yield name, x


def _odd(old: Array, new: Array) -> Array:
    """Where the new one lacks the usual factor or shift: that of all cells, or else that of its column or row."""
    if not is_float(old.dtype):
        return np.asarray(new != old)
    is_wide = old.ndim > 1 and min(old.shape[-1], old.size // old.shape[-1]) >= FEWEST_SAMPLES
    layouts = [(1, -1, 1), *([(1, -1, old.shape[-1]), (len(old), -1, 1)] if is_wide else [])]
    for shape, is_shift in product(layouts, (False, True)):
        if (odd := _unusual(old.reshape(shape), new.reshape(shape), is_shift)).mean() < 1 / 2:
            break
    return odd.reshape(old.shape)


@np.errstate(all="ignore")
def _unusual(old: Array, new: Array, is_shift: bool) -> Array:
    """Against the median change along the middle axis. What is tiny may have been flushed to 0."""
    step = max(old.shape[1] // FEWEST_SAMPLES, 1) if old.size > old.shape[1] else old.size // 1024 + 1
    changes = (np.subtract if is_shift else np.divide)(new[:, ::step], old[:, ::step], dtype=np.float64)
    known = np.isfinite(changes)
    changes = np.where(known.any(1, keepdims=True), np.where(known, changes, np.nan), not is_shift)
    usual = np.nanmedian(changes, 1, keepdims=True)
    unit, expected = precision(old.dtype), old + usual if is_shift else old * usual
    cancelled = np.abs(usual) + np.median(np.abs(old[:, ::step])) if is_shift else 0
    slack = LAST_DIGITS * unit.eps * (np.abs(expected) + cancelled)
    return np.asarray(~(alike(new, expected) | (np.abs(new - expected) <= slack + unit.tiny)))


def _with(model: Model, name: str, array: Array) -> Model:
    proto = copy.deepcopy(model.proto)
    tensor = dict(named_tensors(proto))[name]
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model.derived(proto)
