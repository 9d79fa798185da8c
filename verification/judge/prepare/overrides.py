"""A caller may replace an overridable initializer, so a small one owes all that an input does."""

import copy
import math
from collections.abc import Iterable

from ...model.model import Feed, Model
from ..request import Rewrite

MOST_ELEMENTS = 64  # a larger one is taken for weights, and gets probes alone
NEAR_DEFAULTS = f"overridable initializers of over {MOST_ELEMENTS} elements stay within twice their defaults"


def has_large_ones(model: Model, read: Iterable[str]) -> bool:
    stored = (model.initializers[name] for name in read if name in model.overridable and name in model.initializers)
    return any(math.prod(tensor.dims) > MOST_ELEMENTS for tensor in stored)


def as_inputs(before: Model, after: Model, read: Iterable[str], first: Feed) -> Rewrite | None:
    """The pair in which those that are `read` have no default, if there are any. Its feed gives them their defaults."""
    names = (name for name in read if name in before.overridable and name in after.overridable)
    stored = {name: before.initializers[name] for name in sorted(names) if name in before.initializers}
    defaults = {
        name: before.array(tensor) for name, tensor in stored.items() if math.prod(tensor.dims) <= MOST_ELEMENTS
    }
    if not defaults:
        return None

    def without_defaults(model: Model) -> Model:
        proto = copy.deepcopy(model.proto)
        for place in reversed(range(len(proto.graph.initializer))):
            if proto.graph.initializer[place].name in defaults:
                del proto.graph.initializer[place]
        return model.derived(proto)

    return Rewrite(without_defaults(before), without_defaults(after), [first | defaults], internal=True)
