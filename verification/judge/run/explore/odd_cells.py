"""A table that was kept, scaled or transposed may have some *odd* cells, which did not follow the others.

If those never reach an output, then agreement says nothing of them. So they are spoilt, and some feed must notice.
Weights of a product are left out, since their channels are owed one by one.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from onnx import numpy_helper

from ....base.dtypes import is_float
from ....model.model import FEW_NUMBERS, Array, Feed, Model
from ....model.traverse import all_nodes, named_tensors
from ....reference.bounded_tensor import precision
from ....reference.evaluator import Evaluation, EvaluationError
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge
from ....reference.ops.control import TooLong
from ...cut.regions import Region
from ...prepare.inputs.roles import MIXING
from ..compare.gaps import largest_gap
from ..compare.tolerance import LAST_DIGITS

MOST_CELLS = 1 << 24


def unread_cells(region: Region, feeds: Iterable[Feed]) -> str:
    """Says so, if the result has odd cells and none of the feeds reads any."""
    result, definitions = region.models[1], region.regions.terms.definitions
    spoilt = {name: _with(result, name, array) for name, array in _spoilt_tables(*region.models)}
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
    for name, table in new.items():
        kin = (x for x in old.values() if x.dtype == table.dtype or {x.dtype.kind, table.dtype.kind} <= set("iu"))
        others = [x for each in kin for x in (each, each.T) if x.shape == table.shape]
        if others and not any(np.array_equal(x, table) for x in others):
            odd = min((_odd(x, table) for x in others), key=np.count_nonzero)
            if 0 < odd.mean() < 1 / 2:
                other = np.where(table > 0, -7, 7) if is_float(table.dtype) else table ^ 1
                yield name, np.where(odd, other, table).astype(table.dtype)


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
    """Where the new one is not the usual multiple of the old one. What is tiny may have been flushed to 0."""
    if not is_float(old.dtype):
        return np.asarray(new != old)
    ulps, samples = LAST_DIGITS * precision(old.dtype).eps, slice(None, None, old.size // 1024 + 1)
    with np.errstate(all="ignore"):
        ratios = new.ravel()[samples] / old.ravel()[samples].astype(np.float64)
        ratios = ratios[np.isfinite(ratios)]
        expected = old * (np.median(ratios) if ratios.size else 1)
        return ~np.isclose(new, expected, ulps, precision(old.dtype).tiny, equal_nan=True)


def _with(model: Model, name: str, array: Array) -> Model:
    proto = copy.deepcopy(model.proto)
    tensor = dict(named_tensors(proto))[name]
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return model.derived(proto)
