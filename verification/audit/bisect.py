"""Parts of a traced model: some nodes as a model of their own, and those that a session made a node from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from ..judge.cut.traces import Traces
from ..model.extract import Link, Port, cut_out
from ..model.index import Index
from ..model.model import Feed, Model

FEW_NODES = 8


@dataclass(frozen=True)
class Piece:
    model: Model
    feeds: list[Feed]

    def of(self, index: Index) -> "Piece":
        """What leads from the same inputs to the same outputs in another model."""
        inputs, outputs = (
            list(map(Port.of, entries)) for entries in (self.model.proto.graph.input, self.model.proto.graph.output)
        )
        given = {port.name: port for port in inputs if port.name in self.model.required}
        places, sources = (
            index.cone(self.model.outputs, given.__contains__)[0],
            {name: Link(port) for name, port in given.items()},
        )
        return Piece(
            cut_out(index, places, given.values(), sources, [(port.name, Link(port)) for port in outputs]), self.feeds
        )


class Pieces:
    """A node is named by its place. `places` are those of the nodes that compute a traced tensor that is read."""

    def __init__(self, traces: Traces, numbers: Sequence[int]) -> None:
        self.traces, self.index, self.numbers = traces, traces.index, numbers
        self.readers: dict[str, set[int]] = {name: {-1} for name in self.index.model.outputs}
        for place, names in enumerate(self.index.reads):
            for name in names:
                self.readers.setdefault(name, set()).add(place)
        self.places = [place for place in range(len(self.index.nodes)) if self.results(place)]
        shapes = [type_.tensor_type.shape.dim for type_ in self.index.model.required.values()]
        self._is_static = all(dim.dim_value > 0 for shape in shapes for dim in shape)

    def node(self, place: int) -> NodeProto:
        return self.index.nodes[place]

    def results(self, place: int) -> list[str]:
        return [name for name in self.node(place).output if name in self.readers and self._is_known(name)]

    def with_neighbours(self, places: Sequence[int]) -> list[int]:
        makers = {self.index.producers.get(name) for place in places for name in self.index.reads[place]}
        readers = {reader for place in places for name in self.results(place) for reader in self.readers[name]}
        return [place for place in self.places if place in makers or place in readers or place in places]

    def extent(self, places: Sequence[int]) -> tuple[list[int], list[str]]:
        """These nodes with those that make their constants and sizes, and the traced tensors that all of them read."""
        made, chosen = [name for place in places for name in self.results(place)], set(places)
        inside, edge = self.index.cone(
            made, lambda name: self._is_known(name) and self.index.producers[name] not in chosen
        )
        return inside, [name for name in edge if name in self.index.data]

    def cut(self, places: Sequence[int], exposed: bool = False) -> Piece:
        """Its outputs are what other nodes read, or everything if `exposed`."""
        made, chosen = [name for place in places for name in self.results(place)], set(places)
        outputs = [name for name in made if exposed or self.readers[name] - chosen]
        inside, given = self.extent(places)
        inputs = {name: self._port(name, self._is_static) for name in given}
        sources, results = (
            {name: Link(port) for name, port in inputs.items()},
            [(n, Link(self._port(n))) for n in outputs],
        )
        model = cut_out(self.index, inside, inputs.values(), sources, results)
        values = ({name: self.traces.value(number, name) for name in inputs} for number in self.numbers)
        return Piece(
            model, [model.accepted(self.traces.feeds[n] | feed) for n, feed in zip(self.numbers, values, strict=True)]
        )

    def narrowed(self, shows: Callable[[Piece], bool], suspects: Iterable[int] = ()) -> list[int]:
        """Few nodes that show what the whole does, if any do. A suspect is tried alone; then the range is halved."""
        for place in suspects:
            if shows(self.cut([place])):
                return [place]
        if not (places := self.places) or not shows(self.cut(places)):
            return []
        for from_start in True, False:
            enough, too_few = len(places), 0
            while enough - too_few > 1:
                count = (enough + too_few) // 2
                found = shows(self.cut(places[:count] if from_start else places[-count:]))
                enough, too_few = (count, too_few) if found else (enough, count)
            places = places[:enough] if from_start else places[-enough:]
        if len(places) <= 4 * FEW_NODES:
            for place in places[1:-1]:
                places = fewer if shows(self.cut(fewer := [other for other in places if other != place])) else places
        return places

    def _is_known(self, name: str) -> bool:
        return name in self.index.data and all(self.traces.has(number, name) for number in self.numbers)

    def _port(self, name: str, static: bool = False) -> Port:
        """A provider compiles only what has fixed sizes, so a piece is as open as its model."""
        shapes = {self.traces.shapes[number][name] for number in self.numbers}
        ranks = {len(shape) for shape in shapes}
        shape = shapes.pop() if static and len(shapes) == 1 else (None,) * ranks.pop() if len(ranks) == 1 else None
        return Port(name, self.traces.dtypes[name], shape)


def results(index: Index, places: Iterable[int]) -> frozenset[str]:
    """The tensors that these nodes compute, which name them for good."""
    return frozenset(name for place in places for name in index.nodes[place].output if name)


class Origins:
    """A session keeps the names of the tensors around what it rewrites, so the nodes between those are the ones."""

    def __init__(self, model: Index, session: Index) -> None:
        self.model, self.session, self.following = model, session, defaultdict[str, list[str]](list)
        for node, names in zip(session.nodes, session.reads, strict=True):
            for name in names:
                self.following[name] += node.output

    def of(self, tensors: frozenset[str]) -> frozenset[str]:
        model, pending = self.model, sorted(tensors)
        for name in pending:
            if name not in model.producers:
                pending += [each for each in self.following[name] if each not in pending]
        places = model.cone(pending, self.session.producers.__contains__)[0]
        return results(model, (place for place in places if model.is_computing(model.nodes[place])))
