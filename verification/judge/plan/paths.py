"""The ways through a model. What lies in one branch of an If is searched only by feeds that take it."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import product

from onnx import AttributeProto, NodeProto

from ...model.model import Feed, Model
from ...model.traverse import label, opset, reads
from ...reference.evaluator import EvaluationError
from ...reference.kinds import Decision, Equality
from ...reference.operation import CannotJudge, Definitions
from ...reference.ops.control import TooLong
from ..cut.regions import Region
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


class _Choosing(Watched):
    """Notes which way each If of the main graph goes."""

    def __init__(self, model: Model, feed: Feed, definitions: Definitions, taken: set[tuple[str, bool]]) -> None:
        self.taken = taken
        super().__init__(model, feed, definitions, Meter())

    def note(self, place: Place, decision: Decision) -> None:
        if not self.path[1:] and self.path[0].op_type == "If" and isinstance(decision, Equality):
            self.taken.add((self.path[0].input[0], bool(decision.a.value.any())))


def chosen_by_sizes(region: Region, switches: Container[tuple[int, str]]) -> list[tuple[int, NodeProto]]:
    """Each side's Ifs whose conditions follow from the `switches`, which are comparisons that some size turns."""
    return [
        (number, node)
        for number, side in enumerate((region.before, region.after))
        for node in side.nodes
        if node.op_type == "If"
        and node.input[0] not in side.index.data
        and any((number, name) in switches for name in (node.input[0], *side.index.sources(node.input[:1])))
    ]


def unexplored(region: Region, choices: Sequence[tuple[int, NodeProto]], starts: Sequence[int]) -> str:
    """A branch of these that none of the traced feeds takes, and that the other side does not have as it is."""
    taken: list[set[tuple[str, bool]]] = [set(), set()]
    for (model, own), start in product(zip(region.models, taken, strict=True), starts):
        with suppress(EvaluationError, CannotJudge, TooLong):
            _Choosing(model, region.feed(start), region.regions.terms.definitions, own)
    for side, node in choices:
        for branch in node.attribute:
            is_taken = (node.input[0], branch.name == "then_branch") in taken[side]
            if not (is_taken or _is_kept(region, branch, choices)):
                place = f"the {branch.name} of {label(node)}"
                return f"{place} runs only at sizes that were not explored; fix them with --dim"
    return ""


def _is_kept(region: Region, branch: AttributeProto, choices: Sequence[tuple[int, NodeProto]]) -> bool:
    """Whether both sides have it at one opset, and all that it reads has one value number in both."""
    cut_points, names = region.regions.cut_points, [*reads(NodeProto(attribute=[branch]))]
    is_same = all(cut_points.numbers.get(name) == cut_points.new_numbers.get(name) for name in names)
    is_same &= opset(cut_points.old.model.proto) == opset(cut_points.new.model.proto)
    return is_same and {side for side, node in choices if branch in node.attribute} == {0, 1}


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
