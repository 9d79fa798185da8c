"""A run by value that hears what each operation declares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnx import NodeProto

from ...model.model import Array, Model
from ...reference.bounded_tensor import Tensor
from ...reference.evaluator import Scope
from ...reference.kinds import Decision, watched_by
from ...reference.modes import ValuesOnly
from ...reference.operation import Definitions, Operation
from ...reference.tolerant_modes import INDIRECT
from .work import Meter, Metered

MOST_TURNS = 256  # of one node, and as many trips. Later ones share the goals of earlier ones
MOST_KEPT = 1 << 23  # weights that stay decoded from one run to the next


class Place(NamedTuple):
    """The `turn`-th decision in a `section` of the node that makes `tensor`. It is the same in every run.

    In a Loop, the node has run `trip` times before.
    """

    tensor: str
    section: int
    turn: int
    trip: int = 0


class _TracingConstants(ValuesOnly):
    """Marks what follows from constants alone, so that a table stays one behind a Transpose."""

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        if operands and operator not in INDIRECT and all(x.fixed for x in operands):
            result.fixed = True
        return result


class Watched(Metered):
    """`path` leads from a node of the main graph to the one that is running. `kept` constants serve several runs."""

    def __init__(
        self,
        model: Model,
        feed: Mapping[str, Array],
        definitions: Definitions,
        meter: Meter,
        kept: Scope | None = None,
    ) -> None:
        self.path: list[NodeProto] = []
        self.section = 0
        self._turns: dict[tuple[str, int, int], int] = {}
        self._trips: dict[str, int] = {}
        self._kept = kept
        with watched_by(self):
            super().__init__(model, feed, definitions, meter, _TracingConstants())

    def note(self, place: Place, decision: Decision) -> Array | None:
        raise NotImplementedError

    def __call__(self, decision: Decision) -> Array | None:
        tensor = first_result(self.path[-1])
        key = tensor, self.section, self._trips.get(tensor, 0)
        turn = self._turns[key] = self._turns.get(key, 0) + 1
        return self.note(Place(tensor, self.section, turn % MOST_TURNS, key[2] % MOST_TURNS), decision)

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        self.path.append(op.node)
        try:
            return super().call(op, operands, *context, **named)
        finally:
            self.path.pop()
            if self.path:
                tensor = first_result(op.node)
                self._trips[tensor] = self._trips.get(tensor, 0) + 1
            self.section = 0

    def scope(self, feed: Mapping[str, Array]) -> Scope:
        scope = super().scope(feed)
        if self._kept is not None and self.model.weight_count <= MOST_KEPT:
            for name in scope.keys() - feed.keys():
                if name not in self._kept:
                    self._kept[name] = self.read(name, scope)
                scope[name] = self._kept[name]
        return scope


def first_result(node: NodeProto) -> str:
    return next(filter(None, node.output[:]), "")
