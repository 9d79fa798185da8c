"""Replaces a user's weights and inputs with made-up ones, so that a fault can be reported without them.

A stand-in keeps its tensor's type, shape, signs if all are alike, and size to within a factor of two. Single numbers,
masks and short lists of round numbers stay: they are the graph's structure, such as an ε, a shape or a Resize's scales.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, numpy_helper

from ..base.dtypes import is_float
from ..compare.finding import Counterexample, Finding
from ..model import traverse
from ..model.model import Array, Feed, Model

TRIES = 2
FEW_NUMBERS = 8
HUGE = 1e4  # such numbers are a mask's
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

    None if it computed a weight, since a difference would then prove nothing, or if data lies in attributes.
    """
    protos = [_without_notes(model.with_weights()) for model in (before, after) if model]
    if any(map(_has_data_in_attributes, protos)):
        return None
    weights = list(_private(protos[0]))
    replacement = _Replacement([array for _, array in weights], random)
    for tensor, array in [*weights, *(entry for proto in protos[1:] for entry in _private(proto))]:
        if (stand_in := replacement.of(array)) is None:
            return None
        tensor.CopyFrom(numpy_helper.from_array(stand_in, tensor.name))
    return Model(protos[0]), Model(protos[1]) if after else None


class _Replacement:
    """The stand-ins of the original's weights, by which those of its rewrite are found."""

    def __init__(self, weights: Sequence[Array], random: np.random.Generator) -> None:
        self.pairs = [(array, _like(array, random)) for array in weights]
        # Numbers that are nearly all distinct can be replaced one for one, wherever a rewrite has put them. For the
        # others, such as quantized weights, that would be a cipher that their frequencies give away.
        varied = [pair for pair in self.pairs if pair[0].dtype.kind == "f" and _is_varied(pair[0])]
        real, made_up = (np.concatenate([[], *(pair[side].ravel() for pair in varied)]) for side in (0, 1))
        self.real, first = np.unique(real, return_index=True)
        self.made_up = made_up[first]

    def of(self, array: Array) -> Array | None:
        if (found := self._by_value(array)) is not None:
            return found
        for real, made_up in self.pairs:
            made_up = made_up if (by_value := self._by_value(real)) is None else by_value
            for source, stand_in in (real, made_up), (real.T, made_up.T):
                if is_float(source.dtype) and is_float(array.dtype):  # it may have been converted
                    source, stand_in = source.astype(array.dtype), stand_in.astype(array.dtype)
                if source.dtype == array.dtype and np.array_equal(source.ravel(), array.ravel()):
                    return stand_in.reshape(array.shape)
        return None

    def _by_value(self, array: Array) -> Array | None:
        if not (array.dtype.kind == "f" and self.real.size):
            return None
        places = np.searchsorted(self.real, array).clip(max=self.real.size - 1)
        return self.made_up[places].astype(array.dtype) if (self.real[places] == array).all() else None


def _is_varied(array: Array) -> bool:
    return np.unique(array).size > 0.9 * array.size


def _private(proto: ModelProto) -> Iterator[tuple[TensorProto, Array]]:
    for tensor in traverse.tensors(proto):
        if not _is_structure(array := numpy_helper.to_array(tensor)):
            yield tensor, array


def _is_structure(array: Array) -> bool:
    if array.dtype.kind == "O":
        return False
    numbers = np.unique(array.astype(np.float64))
    if numbers.size < 2 or np.isin(numbers[np.abs(numbers) < HUGE], (0, 1)).all():
        return True
    is_round = array.dtype == np.int64 or (is_float(array.dtype) and not (numbers * 4 % 1).any())
    return array.size <= FEW_NUMBERS and is_round


def _like(array: Array, random: np.random.Generator) -> Array:
    values: Any
    if array.dtype.kind in "OU":
        return np.array([f"text {n}" for n in range(array.size)], object).reshape(array.shape)
    if not is_float(array.dtype):
        low, high = int(array.min(initial=0)), int(array.max(initial=0))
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


def _has_data_in_attributes(proto: ModelProto) -> bool:
    """As a tree ensemble, a label encoder or a Constant of a list has."""
    for node in traverse.all_nodes(proto):
        for a in node.attribute:
            listed = a.floats or a.strings or (a.ints if node.op_type == "Constant" else ())
            if node.domain == "ai.onnx.ml" or a.type == AttributeProto.SPARSE_TENSOR:
                return True
            if (
                listed
                and not a.name.startswith("activation")
                and not _is_structure(np.array(listed, object if a.strings else None))
            ):
                return True
    return False


def _without_notes(proto: ModelProto) -> ModelProto:
    """A copy without comments and metadata, in which exporters keep source lines and paths."""

    def clear(message: Any) -> None:
        for field, value in message.ListFields():
            if field.name in ("doc_string", "metadata_props"):
                message.ClearField(field.name)
            elif field.message_type:
                messages = [value] if hasattr(value, "ListFields") else value
                for inner in messages:
                    clear(inner)

    clear(copy := deepcopy(proto))
    return copy
