"""Replaces a user's weights and inputs with made-up ones, so that a fault can be reported without them.

A stand-in keeps its tensor's type, shape, signs if all are alike, and size to within a factor of two. A single number
becomes the nearest of a short public list, so that a formula stays one. What is structure stays as it is.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from ..base.dtypes import is_float
from ..judge.finding import Counterexample, Finding
from ..model.model import Array, Feed, Model
from ..privacy.data import Datum, data_in, without_notes

TRIES = 2
# Beside the powers of √2: what the activations and masks of the literature are written with.
PUBLIC_NUMBERS = 3, 6, 1 / 6, math.sqrt(2 / math.pi), 0.044715, 1.702, 1e4, 1e9
Rejudge = Callable[[Counterexample], Iterable[Finding]]  # it makes up its own inputs for one that has no feeds


def confirmed_on_stand_ins(finding: Finding, rejudge: Rejudge) -> Finding | None:
    """The same fault, found again with made-up numbers. None if it needs the real ones."""
    example = finding.counterexample
    assert example
    for random in map(np.random.default_rng, range(TRIES)):
        if not (models := with_stand_ins(example.before, example.after, random)):
            return None
        drawn = [{name: _like(array, random) for name, array in feed.items()} for feed in example.feeds]
        for feeds in drawn, list[Feed]():
            for other in rejudge(Counterexample(*models, feeds)):
                if other.counterexample and _identity(other) == _identity(finding):
                    return other
    return None


def _identity(finding: Finding) -> object:
    return finding.kind, finding.cause, finding.stage, finding.runtime, set(finding.operators)


def with_stand_ins(
    before: Model, after: Model | None, random: np.random.Generator
) -> tuple[Model, Model | None] | None:
    """Both with stand-ins, where a weight that the rewrite kept or moved has the same one on both sides.

    None if it computed a weight, since a difference would then prove nothing, or if some data can have no stand-in.
    """
    old = without_notes(before.with_weights())
    new = without_notes(after.with_weights()) if after else None
    own, derived = data_in(old), data_in(new, old) if new else []
    if not all(map(_is_replaceable, [*own, *derived])):
        return None
    replacement = _Replacement([*map(_read, own)], random)
    stand_ins = [*(made_up for _, made_up in replacement.pairs), *(replacement.of(_read(datum)) for datum in derived)]
    for datum, stand_in in zip([*own, *derived], stand_ins, strict=True):
        if stand_in is None:
            return None
        _write(datum, stand_in)
    return Model(old), Model(new) if new else None


def _is_replaceable(datum: Datum) -> bool:
    """The indices of a sparse tensor, and the lists of a tree ensemble or an encoder, must fit each other."""
    return not isinstance(datum.holder, SparseTensorProto) and not (datum.node and datum.node.domain == "ai.onnx.ml")


def _read(datum: Datum) -> Array:
    if isinstance(held := datum.holder, TensorProto):
        return numpy_helper.to_array(held)
    assert isinstance(held, AttributeProto)
    types = {held.FLOAT: np.float32, held.FLOATS: np.float32, held.INT: np.int64, held.INTS: np.int64}
    return np.array(helper.get_attribute_value(held), types.get(held.type, object))


def _write(datum: Datum, array: Array) -> None:
    if isinstance(held := datum.holder, TensorProto):
        held.CopyFrom(numpy_helper.from_array(array, held.name))
    else:
        assert isinstance(held, AttributeProto)
        held.CopyFrom(helper.make_attribute(held.name, array.tolist(), attr_type=held.type))


class _Replacement:
    """The stand-ins of the original's weights, by which those of its rewrite are found."""

    def __init__(self, weights: Sequence[Array], random: np.random.Generator) -> None:
        pairs = [(array, _public(array) if _is_one_number(array) else _like(array, random)) for array in weights]
        # Numbers that are nearly all distinct can be replaced one for one, wherever a rewrite has put them. For the
        # others, such as quantized weights, that would be a cipher that their frequencies give away.
        varied = [pair for pair in pairs if _is_varied(pair[0])]
        real, made_up = (np.concatenate([[], *(pair[side].ravel() for pair in varied)]) for side in (0, 1))
        self.real, first = np.unique(real, return_index=True)
        self.made_up = made_up[first]
        self.keeps_numbers = all(np.array_equal(*pair) for pair in pairs if _is_one_number(pair[0]))
        self.pairs: list[tuple[Array, Array]] = []
        for array, drawn in pairs:  # a rewrite may merge equal weights, so they get equal stand-ins
            self.pairs.append((array, drawn if (earlier := self._moved(array)) is None else earlier))

    def of(self, array: Array) -> Array | None:
        if (found := self._moved(array)) is not None:
            return found
        is_neutral = _is_all(array, 0) or _is_all(array, 1)
        if is_neutral and not any(_is_all(real, array.flat[0]) for real, _ in self.pairs):
            return array  # the rewrite's own filler, such as the bias of an operator that needs one
        # What was computed from public numbers alone is as right as it was.
        return array if self.keeps_numbers and _is_one_number(array) and _is_public(array) else None

    def _moved(self, array: Array) -> Array | None:
        if _is_varied(array) and self.real.size:
            places = np.searchsorted(self.real, array).clip(max=self.real.size - 1)
            if (self.real[places] == array).all():
                return np.asarray(self.made_up[places], array.dtype)
        for real, made_up in (pair for pair in self.pairs if pair[0].size == array.size):
            for source, stand_in in (real, made_up), (real.T, made_up.T):
                if is_float(source.dtype) and is_float(array.dtype):  # it may have been converted
                    source, stand_in = source.astype(array.dtype), stand_in.astype(array.dtype)
                if source.dtype == array.dtype and np.array_equal(source.ravel(), array.ravel()):
                    return stand_in.reshape(array.shape)
        return None


def _is_varied(array: Array) -> bool:
    return array.dtype.kind == "f" and array.size > 1 and np.unique(array).size > 0.9 * array.size


def _is_all(array: Array, number: float) -> bool:
    return array.size > 1 and bool((array == number).all())


def _is_one_number(array: Array) -> bool:
    return array.size == 1 and array.dtype.kind not in "Oc"


def _is_public(array: Array) -> bool:
    return np.array_equal(_public(array), array)


def _public(array: Array) -> Array:
    """The nearest number of the public list that the type can hold."""
    number = float(array.item())
    if not number or not math.isfinite(number) or array.dtype.kind == "b":
        return array
    info: Any = ml_dtypes.finfo if is_float(array.dtype) else ml_dtypes.iinfo
    limit = abs(float(info(array.dtype).max if number > 0 else info(array.dtype).min))
    steps = 2 if is_float(array.dtype) else 1
    below = math.floor(steps * math.log2(abs(number)))
    listed = [*(2.0 ** min(n / steps, 1023) for n in (below, below + 1)), *PUBLIC_NUMBERS]
    fitting = [x for x in listed if 0 < x < limit and (is_float(array.dtype) or x == int(x))]
    nearest = min([*fitting, limit], key=lambda x: abs(math.log(x) - math.log(abs(number))))
    if nearest == limit:
        return np.full(array.shape, info(array.dtype).max if number > 0 else info(array.dtype).min, array.dtype)
    return np.full(array.shape, math.copysign(nearest, number)).astype(array.dtype)


def _like(array: Array, random: np.random.Generator) -> Array:
    values: Any
    if array.dtype.kind in "OU":
        return np.array([f"text {n}" for n in range(array.size)], object).reshape(array.shape)
    if not is_float(array.dtype):
        # The extremes are elements, so they are rounded: inwards, which keeps an index in its table.
        low, high = -_power_below(-int(array.min(initial=0))), max(_power_below(int(array.max(initial=0)) + 1) - 1, 1)
        return np.asarray(
            random.integers(low, high, array.shape, np.uint64 if high >> 63 else np.int64, True), array.dtype
        )
    real = array.astype(np.float64)
    ordinary = real[np.isfinite(real)]
    size = 2.0 ** np.round(np.log2(np.abs(ordinary).mean())) if ordinary.any() else 1.0
    if (ordinary > 0).all() or (ordinary < 0).all():  # a variance or a scale must keep its sign
        values = random.uniform(0.5, 1.5, array.shape) * np.sign(ordinary.sum() or 1)
    else:
        values = random.normal(0, 1, array.shape)
    return np.asarray(values * size).astype(array.dtype)


def _power_below(number: int) -> int:
    return 1 << number.bit_length() >> 1
