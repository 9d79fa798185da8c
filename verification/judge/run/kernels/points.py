"""The sizes at which kernels are run, and their operands there. A device takes another shader as sizes grow.

Each open dimension goes through one list. At each size the distinct parts of the model run as far as that size's
share of the work goes: the cheapest of each operator first. If the whole model is cheap there too, they get its own
tensors.
"""

import math
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ....reference.evaluator import EvaluationError
from ....reference.ops.control import TooLong
from ...cut.traces import Traces
from ...plan.dimensions import AXES_OF_AN_IMAGE, EVERY_DIMENSION, Dimension, Sweep
from ...request import Request
from .margin import may_pick_either_pixel, normalizes_one_element
from .sketch import FEW, Sketch, Sketcher

# Whole and broken vectors and tiles, and then past the integers of float16, and those of int16 and of a dispatch.
SIZES = 1, 32, 67, 256, 2100, 4099, 16400, 70000
FAR = 2100
SHARES = {1: 2, 32: 4, 67: 4, FAR: 10}  # of the work, for a length. Any other size gets one
BATCHES = 1, 67, FAR, SIZES[-1]
TOGETHER = 32, 67, 256  # for several dimensions at once, since a tile has several long axes
BESIDE_ONES = (FAR,)  # a length is tried again with the other dimensions at 1
ON_LARGE_VALUES = FAR, SIZES[-1]  # and these with the feed whose floats are largest, so that a sum grows
WORK_OF_A_RUN = 4e4  # a device prepares its kernel anew for each shape
VALUES_GAIN = 3  # values alone are this many times as cheap as a run with bounds
MOST_WORK_OF_A_NODE = 2e9  # no application runs a model at sizes where one takes more
MOST_REFUSALS = 2  # in a row, after which the model is taken to have an end


@dataclass(frozen=True)
class Part:
    """Nodes that run together, by their `places`, and the tensors that they are given."""

    places: Sequence[int]
    inputs: Sequence[str]


@dataclass
class Point:
    """One input of the model. `values` are what the `chosen` parts are given, and others were `left_out`.

    It has the model's `outputs` if the values are its own. Otherwise its floats are drawn from traced ones.
    """

    dimension: str
    size: int
    feed: Feed
    shapes: dict[str, tuple[int, ...]]
    chosen: list[int]
    left_out: list[int]
    values: dict[str, Array] = field(default_factory=dict)
    outputs: Mapping[str, Array] = field(default_factory=dict)
    beside_ones: bool = False

    def __str__(self) -> str:
        return f"{self.dimension} at {self.size:,}{' and the other open sizes at 1' if self.beside_ones else ''}"


@dataclass
class Sizes:
    """Of one dimension: those at which kernels `ran`, and those among them at which some did not."""

    ran: list[int] = field(default_factory=list)
    in_part: list[int] = field(default_factory=list)


def tally(points: Sequence[Point], runs: Container[tuple[int, int]]) -> dict[str, Sizes]:
    """`runs` holds a part with the number of each point at which it was measured."""
    some, whole, found = set(), set(), dict[str, Sizes]()
    for number, point in enumerate(points):
        measured = [(part, number) in runs for part in point.chosen]
        if any(measured):
            some.add((point.dimension, point.size))
            if all(measured) and not point.left_out:
                whole.add((point.dimension, point.size))
    for dimension, size in sorted(some):
        found.setdefault(dimension, Sizes()).ran.append(size)
        if (dimension, size) not in whole:
            found[dimension].in_part.append(size)
    return found


@dataclass
class _Track:
    """A dimension's way through `sizes`. `others` are the sizes to try for the rest, as `Sweep.blank` takes them.

    If the model refuses it alone, the dimensions that were `alike` on every feed go with it.
    """

    inputs: Sweep
    dimension: Dimension
    sizes: Sequence[int]
    others: Sequence[int]
    alike: Sequence[Dimension] = ()
    refusals: int = 0
    has_ended: bool = False


class Points:
    """For the `traces` of a `model`, or of a graph with its inputs. `as_called` makes a feed what a session gets."""

    def __init__(
        self,
        model: Model,
        feeds: Sequence[Feed],
        traces: Traces,
        request: Request,
        as_called: Callable[[Feed], Feed] = lambda feed: feed,
    ) -> None:
        self.traces, self.as_called, self.left = traces, as_called, request.budget.kernel_work
        self.tracks = [*_tracks(model, feeds, request)] if self.left else []
        self.sketcher, self.first, self.seen = Sketcher(traces), Sketch({}), set[Hashable]()
        with suppress(EvaluationError):
            if self.tracks:
                self.first = self.sketcher.sketch(traces.feeds[0], self.left)

    def kind(self, place: int) -> Hashable:
        """Equal for nodes that differ only in their floats, and so get the same shader at any size."""

        def operand(name: str) -> Hashable:
            tensor = self.first.tensors.get(name)
            if not tensor or name in self.traces.index.data:
                return self.traces.dtypes.get(name), *(shapes.get(name) for shapes in self.traces.shapes[:3])
            is_setting = not is_float(tensor.dtype) and math.prod(tensor.shape) <= FEW
            return tensor.key if is_setting else (tensor.dtype, tensor.shape)

        return self.sketcher.signatures[place], *map(operand, self.traces.index.reads[place])

    def of(self, parts: Sequence[Part]) -> list[Point]:
        """In rising order. What a size leaves of its share goes to the larger ones."""
        due = [(size, track) for size in SIZES for track in self.tracks if size in track.sizes and parts]
        points = []
        for turn, (size, track) in enumerate(due):
            if not track.has_ended:
                shares = sum(_shares(*each) for each in due[turn:] if not each[1].has_ended)
                if point := self._point(parts, track, size, self.left * _shares(size, track) / shares):
                    points.append(point)
        return points

    def _point(self, parts: Sequence[Part], track: _Track, size: int, work: float) -> Point | None:
        """At this size, or else at the next multiple of one that the model is known to take.

        If it takes neither, it may have an end, as a table of positions does. So a smaller size is tried last.
        """
        step = max(track.inputs.first_size(track.dimension), 1)
        for each in dict.fromkeys([size, -(-size // step) * step, size if track.refusals else size * 2 // 3 | 1]):
            for others, moved in product(track.others, dict.fromkeys([(), tuple(track.alike)])):
                blank = track.inputs.blank(dict.fromkeys([track.dimension, *moved], each), others)
                if not blank or sum(x.size for x in blank.values()) > VALUES_GAIN * max(work, self.left / 4):
                    track.has_ended = size >= FAR
                    return None
                if not (feed := _filled(track, blank)):
                    continue
                with suppress(EvaluationError, TooLong):
                    point = self._on(parts, track, each, self.as_called(feed), work)
                    track.refusals = int(each < size)
                    if point and others and not track.inputs.decoder:
                        point.beside_ones = True
                    return point
        track.refusals += size > step
        track.has_ended = track.refusals >= MOST_REFUSALS
        return None

    def _on(self, parts: Sequence[Part], track: _Track, size: int, feed: Feed, work: float) -> Point | None:
        sketch = self.sketcher.sketch(feed, work)
        if max(sketch.work.values(), default=0) > MOST_WORK_OF_A_NODE:
            track.has_ended = True
            return None
        shapes = {name: tensor.shape for name, tensor in sketch.tensors.items()}
        point = Point(str(track.dimension), size, feed, shapes, [], [])
        # A part whose operands keep their shapes has nothing new to show.
        keys = [(n, id(track.inputs), *map(shapes.get, part.inputs)) for n, part in enumerate(parts)]
        costs = {
            n: WORK_OF_A_RUN + sum(sketch.work.get(place, math.inf) for place in part.places)
            for n, part in enumerate(parts)
            if keys[n] not in self.seen
            and any(shapes.get(name) != self.traces.shapes[0].get(name) for name in part.inputs)
        }
        spent = 0.0
        for n in self._in_turn(parts, costs):
            fits = spent + costs[n] <= work and self._can_be_judged(parts[n], shapes)
            (point.chosen if fits else point.left_out).append(n)
            spent += costs[n] if fits else 0
        if not point.chosen:
            track.has_ended = bool(point.left_out) and size >= FAR
            return None
        names = {name for n in point.chosen for name in parts[n].inputs}
        if (whole := sum(sketch.work.values()) / VALUES_GAIN) <= work and len(sketch.work) == len(self.first.work):
            self._fill_exactly(point, names)
            spent += whole
        else:
            point.values = {name: self.sketcher.value(name, sketch) for name in names}
        with np.errstate(over="ignore"):
            point.values = {name: np.asarray(x, self.traces.dtypes[name]) for name, x in point.values.items()}
        self.left -= min(spent, self.left / 2)
        self.seen.update(keys[n] for n in point.chosen)
        return point

    def _in_turn(self, parts: Sequence[Part], costs: Mapping[int, float]) -> list[int]:
        """Every operator gets one part before any gets a second, so that many cheap ones crowd out no costly one."""
        seen, turns = Counter[Hashable](), {}
        for n in sorted(costs, key=costs.__getitem__):
            operators = tuple(self.traces.index.nodes[place].op_type for place in parts[n].places)
            turns[n] = seen[operators]
            seen[operators] += 1
        return sorted(turns, key=turns.__getitem__)

    def _can_be_judged(self, part: Part, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        nodes = [self.traces.index.nodes[place] for place in part.places]
        is_sketched = all(name in shapes for node in nodes for name in node.output if name)
        return is_sketched and not any(
            may_pick_either_pixel(n, shapes) or normalizes_one_element(n, shapes) for n in nodes
        )

    def _fill_exactly(self, point: Point, names: set[str]) -> None:
        with closing(Traces(self.traces.index, self.traces.definitions)) as traces:
            traces.add(point.feed)
            if not all(traces.has(0, name) for name in names):
                raise EvaluationError(traces.absence)
            point.values, point.outputs = {name: traces.value(0, name) for name in names}, traces.outputs(0)
            point.shapes |= traces.shapes[0]


def _filled(track: _Track, blank: Feed) -> Feed | None:
    """A decoder gets a prompt or a step, without padding. GroupQueryAttention's kernels take little else."""
    if not (decoder := track.inputs.decoder):
        return track.inputs.filled(blank)
    tokens = blank[decoder.tokens].shape[1]
    if decoder.continues_a_batch(blank) or (decoder.can_share and 1 < tokens < decoder.held(blank)):
        if not {*decoder.pasts, *decoder.lengths}.isdisjoint([*track.inputs.dims, track.dimension.name]):
            return None
        shapes = decoder.tied({name: list(x.shape) for name, x in blank.items()}, past=0)
        blank = {name: np.broadcast_to(0, shape) for name, shape in shapes.items()}
    return track.inputs.filled(blank, "none")


def _shares(size: int, track: _Track) -> int:
    return SHARES.get(size, 1) if track.sizes is SIZES else 1


def _tracks(model: Model, feeds: Sequence[Feed], request: Request) -> Iterator[_Track]:
    def largest(feed: Feed) -> float:
        floats = (x for x in feed.values() if is_float(x.dtype) and x.size)
        return max((float(np.abs(x.flat[:4096].astype(np.float64)).mean()) for x in floats), default=0)

    assumptions = request.assumptions(model)
    inputs = Sweep(model, feeds[0], request.dims, assumptions)
    dimensions = [each for each in inputs.dimensions if not each.is_apart]
    sweeps = [inputs, *(Sweep(model, feed, request.dims, assumptions) for feed in feeds[1:3] if dimensions[1:])]
    sizes = {each: [sweep.first_size(each) for sweep in sweeps] for each in dimensions if each.name != AXES_OF_AN_IMAGE}
    alike = {
        each: [other for other in sizes if other != each and sizes[other] == sizes.get(each)] for each in dimensions
    }
    for dimension in dimensions:
        own = TOGETHER if dimension.name == AXES_OF_AN_IMAGE else SIZES if dimension.is_length else BATCHES
        yield _Track(inputs, dimension, own, (0, 1) if dimensions[1:] else (0,), alike[dimension])
        if dimensions[1:] and dimension.is_length:
            yield _Track(inputs, dimension, BESIDE_ONES, (1,), alike[dimension])
    if dimensions[1:] and not inputs.decoder:
        yield _Track(inputs, Dimension(EVERY_DIMENSION, is_length=False), TOGETHER[:2], (0,))
    if dimensions and largest(widest := max(feeds, key=largest)) > 2 * largest(feeds[0]):
        large = Sweep(model, widest, request.dims, assumptions)
        others = (1, 0) if dimensions[1:] else (0,)
        yield from (_Track(large, each, ON_LARGE_VALUES, others, alike[each]) for each in dimensions if each.is_length)
