"""What the search took for granted because of an input's use. The verdict states it as an assumption."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from ....model.adapters import ELEMENTS, RAGGED
from ....model.model import Feed, Model
from ....reference.evaluator import rejection
from ..inputs.decoder import Decoder
from ..inputs.filler import FARTHEST
from ..inputs.roles import Role, uses_of


def guesses(model: Model, names: Container[str], tried: Sequence[Feed]) -> Iterator[str]:
    """For those of the inputs `names` that no feed of the `tried` ones took beyond the guess."""
    decoder = Decoder.tying(model, (), {name: list(tried[0][name].shape) for name in model.required})
    for name in (name for name in decoder.masks if name in names and tried[0][name].shape[-1] > 2) if decoder else ():
        if not rejection(model, tried[0] | {name: tried[0][name][..., 1:]}):
            yield f"{name} covers the past and the new tokens"
    for name, use in uses_of(model).items():
        arrays = [feed[name] for feed in tried if name in names and feed[name].size]
        if not arrays:
            continue
        if use.role == Role.MASK and arrays[0].dtype != bool and all(np.isin(x, (0, 1)).all() for x in arrays):
            yield f"{name} holds only 0 and 1"
        if use.role == Role.MASK and all(x.ndim and (x.astype(bool) ^ use.marks_padding).any(-1).all() for x in arrays):
            yield f"{name} masks no whole row"
        if use.role == Role.INDEX and use.masks:
            yield f"{name} masks no whole row"
        if use.role == Role.POSITION and arrays[0].dtype.kind in "iu" and min(map(np.min, arrays)) >= 0:
            yield f"{name} lies between 0 and {FARTHEST}"
        if use.role == Role.INDEX and arrays[0].dtype.kind == "i" and min(map(np.min, arrays)) >= 0:
            yield f"{name} is never negative"
        if name.endswith(ELEMENTS) and name.removesuffix(ELEMENTS) + RAGGED in model.required:
            yield f"the tensors in {name.removesuffix(ELEMENTS)} have one shape, but for the first and the last"
        if not model.required[name].tensor_type.HasField("shape"):
            is_sequence = name.endswith(ELEMENTS)
            ranks = " or ".join(map(str, sorted({x.ndim - is_sequence for x in arrays})))
            alike = f"the tensors in {name.removesuffix(ELEMENTS)} have one shape, of"
            yield f"{alike if is_sequence else f'{name} has'} rank {ranks}"
