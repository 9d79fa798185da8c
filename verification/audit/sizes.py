"""Runs one node of each kind at the many sizes of `points.py`. Nodes that fit the same sizes share a session."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..judge.cut.traces import Traces
from ..judge.finding import Finding
from ..judge.request import Progress
from ..judge.run.kernels.points import Part, Point, Points, Sizes, tally
from ..model.model import Array, Feed
from .bisect import Pieces, results
from .per_node import NodeAudit


class _Given(Traces):
    """The operands of some nodes at some points. Of their results only the shapes are known."""

    def __init__(self, traced: Traces, points: Sequence[Point], names: set[str]) -> None:
        super().__init__(traced.index, traced.definitions)
        self.points, self.names, self.dtypes = points, names, traced.dtypes
        self.feeds, self.shapes = [point.feed for point in points], [point.shapes for point in points]

    def has(self, number: int, name: str) -> bool:
        return name in self.names

    def value(self, number: int, name: str) -> Array:
        return self.points[number].values[name]

    def outputs(self, number: int) -> Mapping[str, Array]:
        return self.points[number].outputs


class SizeAudit:
    """For the nodes that were right on the model's own inputs."""

    def __init__(self, nodes: NodeAudit, points: Points) -> None:
        self.nodes, kinds = nodes, defaultdict[Hashable, list[int]](list)
        for place, result in nodes.results.items() if points.tracks else ():
            if result.ratio is not None and result.ratio <= 1:
                kinds[points.kind(place)].append(place)
        self.alike = {places[0]: places for places in kinds.values()}
        self.places = list(self.alike)
        self.parts = [Part(*nodes.pieces.extent([place])) for place in self.places]
        self.points = points.of(self.parts)
        self.sizes: dict[str, Sizes] = {}
        self.imprecise: set[str] = set()  # the operators that passed their bound, and stayed within the margin
        self.elements = 0

    def findings(self, progress: Progress) -> list[Finding]:
        """One for each operator."""
        groups, found = defaultdict[tuple[int, ...], list[int]](list), dict[str, Finding]()
        for part in range(len(self.parts)):
            groups[tuple(n for n, point in enumerate(self.points) if part in point.chosen)].append(part)
        groups.pop((), None)
        measured = set[tuple[int, int]]()
        for done, (numbers, parts) in enumerate(groups.items()):
            progress("Running the kernels at other sizes", done, len(groups))
            points = [self.points[n] for n in numbers]
            nodes = self._run(parts, points)
            measured.update((part, numbers[n]) for part in parts for n in nodes.measured_on(self.places[part]))
            for finding in self._described(nodes, points):
                first = found.setdefault(finding.operators[0], finding)
                labels, sites = dict.fromkeys([*first.nodes, *finding.nodes]), (*first.sites, *finding.sites)
                found[finding.operators[0]] = replace(first, nodes=list(labels), sites=tuple(dict.fromkeys(sites)))
        self.sizes = tally(self.points, measured)
        return list(found.values())

    def is_costly(self, witness: Feed | None) -> bool:
        """Whether it is one of these inputs, on which the whole model was too much work."""
        return any(point.feed is witness and not point.outputs for point in self.points)

    def _run(self, parts: Sequence[int], points: Sequence[Point]) -> NodeAudit:
        own, places = self.nodes.pieces, [self.places[part] for part in parts]
        names = {name for part in parts for name in (*self.parts[part].inputs, *own.results(self.places[part]))}
        pieces = Pieces(_Given(own.traces, points, names), range(len(points)))
        pieces.places = sorted(places)
        nodes = NodeAudit(self.nodes.runtime, pieces, self.nodes.meant, at_many_sizes=True)
        nodes.left_to_cpu = self.nodes.left_to_cpu
        nodes.run(lambda *_: None)
        self.elements += nodes.elements
        for place, result in nodes.results.items():
            if nodes.wrong_on[place] or (result.ratio or 0) <= 1:
                self.nodes.results[place].ratio = max(self.nodes.results[place].ratio or 0, result.ratio or 0)
            else:
                self.imprecise.add(result.operator)
        return nodes

    def _described(self, nodes: NodeAudit, points: Sequence[Point]) -> Iterator[Finding]:
        """With the sizes that show each, and with all the nodes of its kinds."""
        index = nodes.pieces.index
        for finding in *nodes.findings(), *nodes.failing():
            assert finding.counterexample
            guilty = [index.producers[min(site)] for site in finding.sites[: 1 if finding.failure else None]]
            shown = next(point for point in points if point.feed is finding.counterexample.witness)
            wrong = (points[n] for n in sorted(nodes.wrong_on[guilty[0]]))
            largest = max((each.size for each in wrong if each.dimension == shown.dimension), default=0)
            statement = f"It shows with {shown}" + (f", and still at {largest:,}." if largest > shown.size else ".")
            places = list(dict.fromkeys(other for place in guilty for other in self.alike[place]))
            yield replace(
                finding,
                statement=f"{statement} {finding.statement}".rstrip(),
                nodes=[self.nodes.results[place].node for place in places],
                sites=tuple(results(index, [place]) for place in places),
            )
