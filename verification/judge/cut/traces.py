"""The original's tensors on every input, in float64. They are the candidates for cuts, and the regions' inputs."""

import math
import tempfile
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property, lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from onnx import NodeProto

from ...base.errors import BeyondLimit
from ...model.index import Index
from ...model.model import SMALL, Array, Feed
from ...model.traverse import qualified
from ...reference.bounded_tensor import Tensor
from ...reference.evaluator import EvaluationError, Evaluator, Scope, why_unknown
from ...reference.kinds import watched_by
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge, Definitions
from ...reference.ops import arithmetic, movement
from ...reference.ops.control import TooLong
from ..prepare.inputs.roles import SIZES
from .quotients import Quotients
from .work import WORK_OF_A_NODE, refuse_beyond, refuse_outer_products

BYTES_IN_MEMORY = 32 << 20
SMALL_BYTES = 1 << 12
MANY, OUTGROWN = 1 << 20, 32  # elements, and times those on the first feed
SAMPLES, SAMPLED_FEEDS = 64, 2  # a match by value is found on these. Its region is then judged on everything
CHEAP = arithmetic.DEFINITIONS.keys() | movement.DEFINITIONS.keys()
MOST_STEPS = 6  # that are taken again for a tensor, since writing it takes as long


class _Deferred(NamedTuple):
    """A large tensor that is made again from these operands, which are traced ones by name, or small."""

    node: NodeProto
    operands: Scope
    steps: int


class Traces:
    """A tensor that nothing can compute is absent. Large ones go to a temporary file, or are made again."""

    def __init__(self, index: Index, definitions: Definitions) -> None:
        self.index, self.definitions = index, definitions
        self.feeds: list[Feed] = []
        self.dtypes: dict[str, np.dtype[Any]] = {}
        self.shapes: list[dict[str, tuple[int, ...]]] = []
        self.samples: list[dict[str, Array]] = []
        self.work, self.quotients = 0, Quotients()
        self.inner_steps: dict[str, int] = {}  # the nodes that ran in the subgraphs of the one that makes this tensor
        self.absence = ""  # why a tensor is absent, if one is
        self.invented: dict[str, str] = {}  # the tensors whose values and shapes are arbitrary, each with the reason
        self._values: list[dict[str, Array | int | _Deferred]] = []
        self._room, self._reading = BYTES_IN_MEMORY, threading.Lock()

    @cached_property
    def _file(self) -> BinaryIO:
        return tempfile.TemporaryFile()

    def add(self, feed: Feed, most_work: float = math.inf) -> None:
        """Evaluate the model on one more input. Raises EvaluationError or TooLong, and then keeps nothing."""
        end = self.work + most_work
        model, tensors = self.index.model, dict[str, Array | int | _Deferred]()
        evaluator, shapes, samples = Evaluator(model, ValuesOnly(), self.definitions), {}, {}
        ratios = (
            feed[name].size / x.size for first in self.feeds[:1] for name, x in first.items() if x.size and name in feed
        )
        growth = max([1, *ratios])
        scope, wanted = evaluator.scope(feed), self.index.data | set(model.outputs)

        def has_outgrown(name: str, size: int) -> bool:
            """Far more than the inputs have, so that its size follows from their values. What comes next is worse."""
            usual = math.prod(self.shapes[0].get(name, [size])) if self.shapes else size
            return size > max(MANY, OUTGROWN * usual * growth**2)

        def operands(node: NodeProto) -> list[Any]:
            return [name and evaluator.read(name, scope) for name in node.input]

        def deferred(node: NodeProto) -> _Deferred | None:
            if qualified(node) not in CHEAP or node.output[1:] or self.invented:
                return None
            held, steps = dict[str, Any](), 1
            for name in filter(None, node.input):
                x, kept = evaluator.read(name, scope), tensors.get(name)
                if not isinstance(x, Tensor) or (x.offset and x.stored is None) or x.widened_from or not x.is_exact:
                    return None
                if kept is None and math.prod(x.shape) > SMALL:
                    return None
                held[name] = x if kept is None else None
                steps += kept.steps if isinstance(kept, _Deferred) else isinstance(kept, int)
            return _Deferred(node, held, steps) if steps <= MOST_STEPS else None

        def keep(name: str, node: NodeProto | None = None) -> None:
            if name in scope and isinstance(tensor := evaluator.read(name, scope), Tensor):
                self.work += WORK_OF_A_NODE + math.prod(tensor.shape) // (1 if name in wanted else 4)
                if self.work > end or (most_work < math.inf and has_outgrown(name, math.prod(tensor.shape))):
                    raise TooLong("its tensors outgrow the work that is allowed")
                if name in wanted:
                    self.dtypes[name], shapes[name] = tensor.dtype, tensor.shape
                    if len(self.feeds) < SAMPLED_FEEDS:
                        samples[name] = sampled(tensor.value)
                    later = node and not self._fits(tensor.value) and deferred(node)
                    tensors[name] = feed[name] if name in feed else later or self._stored(tensor.value)

        for name in wanted - self.index.producers.keys():
            keep(name)
        scope = evaluator.scope(feed)
        for (node, finished), reads in zip(model.schedule, self.index.reads, strict=True):
            known, steps = len(evaluator.unknown), evaluator.inner_steps
            try:
                if all(name in scope for name in reads):
                    if most_work < math.inf and node.op_type in SIZES and node.op_type != "Loop":
                        refuse_beyond(most_work, node, operands(node))
                    if most_work < math.inf and growth > OUTGROWN:
                        refuse_outer_products(most_work, node, operands(node))
                    with nullcontext() if self.feeds else self.quotients.listening(node, operands(node)):
                        evaluator.step(node, scope)
            except (EvaluationError, CannotJudge) as error:
                if isinstance(error, EvaluationError) and not evaluator.unknown:
                    raise
                self.absence = self.absence or next(map(why_unknown, evaluator.unknown), str(error))
            if evaluator.inner_steps > steps:
                self.inner_steps.setdefault(node.output[0], evaluator.inner_steps - steps)
            reasons = [*filter(None, map(self.invented.get, reads)), *map(why_unknown, evaluator.unknown[known:])]
            for name in node.output:
                if reasons:
                    self.invented[name] = reasons[0]
                keep(name, node)
            for name in finished:
                scope.pop(name, None)
        self.work += model.weight_count // 4 + WORK_OF_A_NODE * evaluator.inner_steps
        self.feeds.append(feed)
        self.shapes.append(shapes)
        self.samples.append(samples)
        self._values.append(tensors)

    @property
    def resized(self) -> set[str]:
        """The inputs whose shape is open."""
        types = {name: type_.tensor_type for name, type_ in self.index.model.required.items()}
        return {n for n, t in types.items() if not (t.HasField("shape") and all(d.dim_value > 0 for d in t.shape.dim))}

    def open_sizes(self, number: int) -> set[int]:
        """The sizes that the open dimensions have in this feed."""
        required, feed = self.index.model.required, self.feeds[number]
        dims = (zip(required[n].tensor_type.shape.dim, feed[n].shape, strict=False) for n in self.resized)
        return {size for pairs in dims for dim, size in pairs if dim.dim_value <= 0}

    def like_the_first(self) -> list[int]:
        """The feeds that have its shapes."""
        shapes = [{name: x.shape for name, x in feed.items()} for feed in self.feeds]
        return [number for number, each in enumerate(shapes) if each == shapes[0]]

    def is_mask(self, name: str) -> bool:
        """Whether the tensor took just two values, on all inputs. One that took a single value may only be rare."""
        is_plainly_none = self.dtypes[name].kind == "O" or np.unique(self.samples[0].get(name, ())).size > 2
        return not is_plainly_none and self.values_of(name).size == 2

    def values_of(self, name: str) -> Array:
        """The distinct ones, among its first elements on each input."""
        numbers = (number for number in range(len(self.feeds)) if self.has(number, name))
        return np.unique(np.concatenate([self.value(number, name).ravel()[:4096] for number in numbers]))

    def has(self, number: int, name: str) -> bool:
        return name in self._values[number]

    def value(self, number: int, name: str) -> Array:
        if isinstance(kept := self._values[number][name], int):
            with self._reading:
                self._file.seek(kept)
                return np.lib.format.read_array(self._file)
        if isinstance(kept, _Deferred):
            evaluator = Evaluator(self.index.model, ValuesOnly(), self.definitions)
            scope = {
                n: x or evaluator.mode.given(self.value(number, n), self.dtypes[n]) for n, x in kept.operands.items()
            }
            with watched_by(None):
                evaluator.step(kept.node, scope)
            return np.asarray(scope[name].value)
        return kept

    def outputs(self, number: int) -> Mapping[str, Array]:
        return {name: self.value(number, name) for name in self.index.model.outputs if self.has(number, name)}

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    def _fits(self, array: Array) -> bool:
        return array.nbytes <= max(self._room, SMALL_BYTES) or array.dtype.kind not in "biuf"

    def _stored(self, array: Array) -> Array | int:
        if self._fits(array):
            self._room -= array.nbytes
            return array
        place = self._file.seek(0, 2)
        try:
            np.lib.format.write_array(self._file, np.ascontiguousarray(array))
        except OSError as error:
            raise BeyondLimit(
                f"cannot keep tensors in {tempfile.gettempdir()}: {error}; use smaller inputs, or set TMPDIR"
            ) from error
        return place


def sampled(array: Array) -> Array:
    """Some of its elements, at places that depend on its size alone. The step is irrational, to meet every axis."""
    if not array.size or array.dtype.kind == "O":
        return np.zeros(SAMPLES)
    return np.asarray(array.flat[_places(array.size)], np.float64)


@lru_cache(maxsize=1024)
def _places(size: int) -> Array:
    return (np.arange(SAMPLES) * 0.6180339887 % 1 * size).astype(int)
