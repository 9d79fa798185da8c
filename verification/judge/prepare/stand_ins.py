"""A local function may have the name of an operator. A runtime runs its kernel if it has one, and else the body."""

import copy

from ...model.model import Model
from ...reference.registry import OPERATORS
from ...runtimes.ort import schemas
from ..pair import Pair
from ..request import Rewrite


def without_stand_ins(pair: Pair) -> Rewrite | None:
    """The pair as a runtime with those kernels reads it, if it has such functions."""
    before, after = map(_by_kernels, (pair.before, pair.after))
    return None if (before, after) == (pair.before, pair.after) else Rewrite(before, after, pair.feeds, internal=True)


def _by_kernels(model: Model) -> Model:
    names = [f"{function.domain}::{function.name}".removeprefix("::") for function in model.proto.functions]
    if not (places := [place for place, name in enumerate(names) if name in OPERATORS or name in schemas.defined()]):
        return model
    proto = copy.deepcopy(model.proto)
    for place in reversed(places):
        del proto.functions[place]
    return model.derived(proto)
