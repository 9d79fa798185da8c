"""The argument that needs no search: the same node on equal operands gives the same result.

It is the only one for an *opaque* operator, which declares nothing of how it decides. It also settles a region whose
nodes have only moved, as out of an If with a constant condition.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from ....model.index import schema_of
from ....model.model import MEASURING, Array, Feed, Model
from ....model.traverse import label, opset, qualified, subgraphs
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import Evaluation, EvaluationError, Scope, signature
from ....reference.kinds import Decision, Opaque
from ....reference.modes import ValuesOnly
from ....reference.operation import CannotJudge, Definitions, Operation
from ....reference.ops.control import TooLong
from ....reference.ops.declared import IN_THE_OPERANDS
from ...cut.watching import Place, Watched
from ...cut.work import Meter
from ..compare.gaps import relative_gap

SAME = 1e-6  # of an operand's size; folding constants moves it by less
STIRRED_SIZES, STIRRED_GAP = (0.1, 0.5, 1, 2, 3, 10, 100, 1e4), 1e-4


class Call(NamedTuple):
    node: NodeProto
    settings: Hashable
    operands: list[Array]


def settings_of(node: NodeProto, model: Model) -> bytes:
    """Its operator and attributes, but for those that have their defaults."""
    defaults = schema_of(node.op_type, opset(model.proto))[1] if qualified(node) == node.op_type else {}
    attributes = [a for a in node.attribute if a != defaults.get(a.name) and a.name not in IN_THE_OPERANDS]
    return signature(NodeProto(op_type=node.op_type, domain=node.domain, attribute=attributes))


def without_twin(old: Sequence[Call], new: Sequence[Call]) -> str:
    """The first opaque node that lacks one on the other side, in words."""
    for own, others in (old, new), (new, old):
        for each in own:
            if not any(_are_twins(each, other) for other in others):
                return f"{label(each.node)} or its operands changed, and the search cannot follow its decisions"
    return ""


def _are_twins(a: Call, b: Call) -> bool:
    alike = a.settings == b.settings and len(a.operands) == len(b.operands)
    return alike and all(relative_gap(x, y) <= SAME for x, y in zip(a.operands, b.operands, strict=True))


def agree_behind_twins(models: Sequence[Model], feed: Feed, definitions: Definitions) -> bool:
    """Whether the two agree whatever their opaque nodes give, since no search can make those give all that they may."""
    for size in STIRRED_SIZES:
        with suppress(EvaluationError, CannotJudge, TooLong):  # an index may be out of range
            calls = list[Call]()
            old, new = (_Stirred(model, feed, definitions, size, calls).outputs for model in models)
            if any(relative_gap(y.value, new[name].value) > STIRRED_GAP for name, y in old.items()):
                return False
    return True


class _Stirred(Watched):
    """Each opaque node gives noise of this `size`, which is that of its first twin among the `calls` so far."""

    def __init__(self, model: Model, feed: Feed, definitions: Definitions, size: float, calls: list[Call]) -> None:
        self.size, self.calls, self.opaque = size, calls, dict[int, list[Array]]()
        super().__init__(model, feed, definitions, Meter())

    def note(self, place: Place, decision: Decision) -> None:
        if isinstance(decision, Opaque) and not all(x.fixed for x in decision.operands if isinstance(x, Tensor)):
            self.opaque[len(self.path)] = [x.value for x in decision.operands if isinstance(x, Tensor)]

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        results, depth = super().call(op, operands, *context, **named), len(self.path) + 1
        if depth not in self.opaque:
            return results
        self.calls.append(own := Call(op.node, settings_of(op.node, self.model), self.opaque.pop(depth)))
        first = next(place for place, each in enumerate(self.calls) if each is own or _are_twins(each, own))
        random = np.random.default_rng([first, STIRRED_SIZES.index(self.size)])

        def noise(y: Tensor) -> Tensor:
            drawn = random.normal(0, self.size, y.shape)
            return y.like(drawn if y.unit else drawn > 0 if y.dtype == bool else np.abs(drawn).astype(y.dtype))

        return [noise(y) if isinstance(y, Tensor) and y.dtype.kind != "O" else y for y in results]


@dataclass(eq=False)
class _Origin:
    """How a tensor follows from the inputs. An operand without one is a constant at these sizes."""

    operation: Hashable
    operands: Sequence["_Origin | Tensor | None"] = ()


class _Unfolding(Evaluation):
    """Notes the origin of each tensor. A copy, and an If whose condition is a constant, hand theirs on as it is."""

    def __init__(self, model: Model, feed: Feed, definitions: Definitions) -> None:
        self.origins: dict[int, tuple[Tensor, _Origin]] = {}  # by the id of a tensor, which is kept
        super().__init__(model, feed, ValuesOnly(), definitions)

    def scope(self, feed: Mapping[str, Array]) -> Scope:
        scope = super().scope(feed)
        for name in self.model.inputs & scope.keys():
            tensor = self.read(name, scope)
            self.origins[id(tensor)] = tensor, _Origin(name)
        return scope

    def of(self, x: Any) -> "_Origin | Tensor | None":
        if x is not None and not isinstance(x, Tensor):
            raise CannotJudge("it has a sequence")
        return self.origins[id(x)][1] if id(x) in self.origins else x

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        node, sources = op.node, [*map(self.of, operands)]
        origins = [each for each in sources if isinstance(each, _Origin)]
        if any(subgraphs(node)) and (origins or qualified(node) != "If"):
            raise CannotJudge("its path may depend on the values")
        results = super().call(op, operands, *context, **named)
        if origins and (qualified(node) not in MEASURING or origins[0].operands):
            for slot, y in enumerate(results if isinstance(results, list) else [results]):
                if isinstance(self.of(y), Tensor):
                    self.origins[id(y)] = y, _Origin((signature(node), op.opset, len(node.output), slot), sources)
        return results


def has_only_moved(models: Sequence[Model], feed: Feed, definitions: Definitions) -> bool:
    """Whether, at the sizes of this feed, both apply the same nodes to the inputs and to equal constants."""
    nested = any(name in model.operators for model in models for name in ("If", "Identity"))
    if any(model.proto.functions for model in models) or not (nested or models[0].operators != models[1].operators):
        return False
    try:
        old, new = (_Unfolding(model, feed, definitions) for model in models)
    except (EvaluationError, CannotJudge, TooLong):
        return False
    pending, seen = [(old.of(y), new.of(new.outputs[name])) for name, y in old.outputs.items()], set()
    for a, b in pending:
        if (key := (id(a), id(b))) in seen:
            continue
        seen.add(key)
        if isinstance(a, _Origin) and isinstance(b, _Origin):
            if a.operation != b.operation or len(a.operands) != len(b.operands):
                return False
            pending += zip(a.operands, b.operands, strict=True)
        elif isinstance(a, Tensor) and isinstance(b, Tensor):
            if a.dtype != b.dtype or not np.array_equal(a.value, b.value):
                return False
        elif a is not b:
            return False
    return not (old.unknown or new.unknown)
