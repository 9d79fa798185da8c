"""The inputs that a model's interface allows, and that its own operators refuse for their sizes.

Made-up inputs keep clear of these, so an audit of those alone would pass a model whose open batch is fixed at 1.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from onnx import NodeProto, shape_inference

from ..judge.finding import Counterexample, Finding, Kind, Stage, gist
from ..judge.prepare.inputs.decoder import Decoder
from ..judge.prepare.inputs.filler import SPREADS, Filler
from ..judge.prepare.inputs.from_files import disagreement
from ..judge.prepare.inputs.input_shapes import Dims, candidates
from ..model.extract import Link, Port, cut_out
from ..model.index import Index
from ..model.model import Feed, Model, Shapes
from ..model.traverse import label
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import EvaluationError, Evaluator, rejection
from ..reference.modes import ValuesOnly
from ..reference.operation import Definitions
from ..runtimes.runtime import Failure, Runtime
from . import session
from .bisect import Piece

Axes = list[tuple[str, int]]  # of inputs, by their names


@dataclass(frozen=True)
class Refusal:
    """The model does not take `feed`. `statement` says how it came to be tried."""

    feed: Feed
    statement: str


def sizes_of(model: Model, feed: Feed) -> str:
    """The inputs with an open size, as a report names them."""
    names = dict.fromkeys(name for axes in _open_axes(model).values() for name, _ in axes)
    return ", ".join(f"{name}{list(feed[name].shape)}" for name in islice(names, 3) if name in feed)


class Refusals:
    def __init__(self, model: Model, definitions: Definitions) -> None:
        self.model, self.definitions, self.filler = model, definitions, Filler(model)
        self.decoder, self.open = Decoder.of(model), _open_axes(model)

    def of_given(self, source: str, feed: Feed) -> Refusal | None:
        """For a user's input. One that is refused for its values, or that breaks the interface, is bad input."""
        if not self.open or disagreement(self.model, feed):
            return None
        if rejection(self.model, feed, self.definitions) and self._refused(self._shapes(feed)):
            return Refusal(feed, f"The interface allows {source}, and the model does not take its sizes.")
        return None

    def of_fixed_dimensions(self, feeds: Sequence[Feed], dims: Dims) -> Iterator[Refusal]:
        """One for each dimension that is declared open, and of which the model takes one size alone."""
        shapes = self._shapes(feeds[0])
        # The widths of a cache are left open by convention, and an application reads them from its configuration.
        settled = {*dims, *(self.decoder.widths if self.decoder else ())}
        for symbol, axes in self.open.items():
            size, *others = {feed[name].shape[axis] for feed in feeds for name, axis in axes}
            if others or symbol in settled or "+" in symbol:
                continue
            tried = []
            for other in self._resized(shapes, symbol, size, settled):
                if not (feed := self._refused(other)):
                    break
                tried.append(feed)
            else:
                if tried and not self._refused(shapes):  # or it is for their values
                    name = f"axis {axes[0][1]} of {axes[0][0]!r}" if symbol.isdecimal() else repr(symbol)
                    yield Refusal(tried[0], f"The interface leaves {name} open, and the model takes only {size}.")

    def first_passed_over(self, feeds: Sequence[Feed], dims: Dims) -> Feed | None:
        """An input that would have been among the made-up `feeds`, if the model took it."""
        if self.decoder:  # its inputs are made as an application makes them
            return None
        distinct = {str(shapes): shapes for shapes in islice(candidates(self.model, dims), len(SPREADS))}
        absent = (shapes for shapes in distinct.values() if shapes not in map(self._shapes, feeds))
        return next(filter(None, map(self._refused, absent)), None)

    def in_place_of(self, refused: Feed) -> list[Feed]:
        """With its sizes in the opposite order, if the model takes that: a mask may be shorter, but not longer."""
        shapes = self._shapes(refused)
        lengths = [axes for symbol, axes in self.open.items() if "+" not in symbol and axes[0][1]]
        for axes, ((other, place), *_) in zip(lengths, reversed(lengths), strict=True):
            for name, axis in axes:
                shapes[name][axis] = refused[other].shape[place]
        feed = self.filler.feed(shapes, self.filler.ordinary(0))
        return [] if rejection(self.model, feed, self.definitions) else [feed]

    def finding(self, refusal: Refusal, runtime: Runtime) -> Finding | None:
        """None unless a session confirms it. The CPU's is asked first, since a device may run on without a word."""
        for witness in filter(None, (runtime.arbiter(), runtime)):
            if (run := session.run(witness, self.model, [refusal.feed])).failure in (Failure.RUN, Failure.CRASH):
                break
        else:
            return None
        (node, piece), sizes = self._refusing_node(refusal.feed), sizes_of(self.model, refusal.feed)
        return Finding(
            Kind.INTERFACE,
            gist(run.reason),
            f"{refusal.statement} With {sizes} it {run.failure} on {witness.name}: {run.reason}",
            counterexample=Counterexample(piece.model, None, piece.feeds, refusal.feed, optimized=True),
            operators=[node.op_type],
            nodes=[label(node)],
            runtime=runtime.name,
            failure=run.failure,
            stage=Stage.MODEL,
        )

    def _shapes(self, feed: Feed) -> Shapes:
        return {name: list(feed[name].shape) for name in self.model.required}

    def _refused(self, shapes: Shapes) -> Feed | None:
        feed = self.filler.feed(shapes, self.filler.ordinary(0))
        return feed if rejection(self.model, feed, self.definitions) else None

    def _resized(self, shapes: Shapes, symbol: str, size: int, settled: set[str]) -> Iterator[Shapes]:
        """With other sizes for it: alone, and with the dimensions of its size, which may be one under two names."""
        free = (each for each in self.open.keys() - settled if "+" not in each)
        alike = {each for each in free if any(shapes[name][axis] == size for name, axis in self.open[each])}
        for new in sorted({1, size + 1, 2 * size} - {0, size}):
            for moved in [{symbol}] if alike == {symbol} else [{symbol}, alike]:
                other = {name: list(shape) for name, shape in shapes.items()}
                for each, axes in self.open.items():
                    for name, axis in axes:
                        other[name][axis] += (new - size) * sum(term in moved for term in re.split(r"\s*\+\s*", each))
                yield other
                if self.decoder and (tied := self.decoder.tied(other)) not in (other, shapes):
                    yield tied

    def _refusing_node(self, feed: Feed) -> tuple[NodeProto, Piece]:
        """The first that does not take its operands, and it as a model of its own."""
        index, evaluator = Index(self.model), Evaluator(self.model, ValuesOnly(), self.definitions)
        scope = evaluator.scope(feed)
        for node, finished in self.model.schedule:
            try:
                evaluator.step(node, scope)
            except EvaluationError:
                break
            for name in (name for name in finished if name not in index.data):
                scope.pop(name, None)

        def is_given(name: str) -> bool:
            return name in index.data and name in scope and isinstance(evaluator.read(name, scope), Tensor)

        places, edge = index.cone(node.output, is_given)
        given = {name: evaluator.read(name, scope) for name in edge if is_given(name)}
        ports = {name: Port(name, x.dtype, (None,) * len(x.shape)) for name, x in given.items()}
        results = [(name, Link(Port(name, None, None))) for name in node.output if name]
        alone = cut_out(index, places, ports.values(), {name: Link(port) for name, port in ports.items()}, results)
        alone = alone.derived(shape_inference.infer_shapes(alone.proto))
        return node, Piece(alone, [alone.accepted({name: x.value for name, x in given.items()})])


def _open_axes(model: Model) -> dict[str, Axes]:
    """By their symbols. Those without one go by the number of their axis, as made-up inputs size them."""
    found = defaultdict[str, Axes](list)
    for name, type_ in model.required.items():
        for axis, dim in enumerate(type_.tensor_type.shape.dim):
            if not (dim.HasField("dim_value") and dim.dim_value >= 0) and not dim.dim_param.isdecimal():
                found[dim.dim_param or str(axis)].append((name, axis))
    return found
