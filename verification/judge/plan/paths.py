"""The ways through a model. What lies in one branch of an If is searched only by feeds that take it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress

from ...reference.evaluator import EvaluationError
from ...reference.kinds import Decision, Equality
from ...reference.operation import CannotJudge
from ...reference.ops.control import TooLong
from ..cut.traces import Traces
from ..cut.watching import Place, Watched, first_result
from ..cut.work import Meter

Path = dict[str, Hashable]  # a condition's answer, or the branches that were taken inside the node of that result
NESTED_WORK = 2e8  # for finding the ways through nested branches


class _Branching(Watched):
    """Notes which way each If inside another node goes."""

    def __init__(self, traces: Traces, number: int, meter: Meter) -> None:
        self.taken = defaultdict[str, set[tuple[str, bool]]](set)
        super().__init__(traces.index.model, traces.feeds[number], traces.definitions, meter)

    def note(self, place: Place, decision: Decision) -> None:
        if self.path[1:] and self.path[-1].op_type == "If" and isinstance(decision, Equality):
            self.taken[first_result(self.path[0])].add((place.tensor, bool(decision.a.value.any())))


def conditions(traces: Traces, outputs: Iterable[str]) -> list[str]:
    """The single answers of yes or no, on which these tensors depend."""
    index, shapes = traces.index, traces.shapes[0]
    places = index.cone(outputs, lambda _: False)[0]
    read = dict.fromkeys(name for place in places for name in index.reads[place] if name in shapes)
    return [name for name in read if traces.dtypes[name].kind == "b" and set(shapes[name]) <= {1}]


def other_paths(traces: Traces, names: list[str]) -> dict[int, Path]:
    """For each further way that the conditions go at the first feed's sizes, the first traced feed that takes it."""
    model, meter = traces.index.model, Meter()
    is_nested = model.operators["If"] > sum(node.op_type == "If" for node in model.proto.graph.node)
    found: dict[frozenset[tuple[str, Hashable]], int] = {}
    for number in traces.like_the_first() if names or is_nested else ():
        if all(traces.has(number, name) for name in names):
            way: Path = {name: bool(traces.value(number, name).any()) for name in names}
            if is_nested and meter.work < NESTED_WORK:
                with suppress(EvaluationError, CannotJudge, TooLong):
                    way |= {name: frozenset(each) for name, each in _Branching(traces, number, meter).taken.items()}
            found.setdefault(frozenset(way.items()), number)
    first = next(iter(found), frozenset())
    return {number: dict(way - first) for way, number in found.items() if way - first}
