"""What it takes to compare both whole models on a feed, in the units of `cut/work.py`.

It is estimated from the graphs and from the shapes of one traced feed. So the sizes that are tried follow from the
models alone. The estimate decides how many those are, and never what a comparison shows.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from ...model import traverse
from ...model.model import Feed, Model
from ...reference.evaluator import EvaluationError
from ...reference.operation import CannotJudge
from ...reference.ops import arithmetic
from ...reference.ops.control import TooLong
from ..cut.traces import Traces
from ..cut.work import WORK_OF_A_NODE, Meter, Metered
from .dimensions import Dimension, Sweep

WORK_OF_A_COMPARISON = 20 * WORK_OF_A_NODE  # making the feed, and two calls into the runtime's process
WORK_OF_A_PORT = 8  # for each element that goes in or comes out: it is drawn, sent and compared
CONVOLVED_AT_ONCE, MULTIPLIED_AT_ONCE = 8, 64  # products that a kernel makes in the time of one element
KERNELS_GAIN = 8  # the CPU provider is this many times as fast as the reference
SQUARES_FROM = 64  # the length from which attention is taken to outweigh the rest


class Costs:
    def __init__(self, models: Sequence[Model], traces: Traces, by_kernels: bool) -> None:
        self.models, self.traces, self.first = models, traces, traces.feeds[0]
        shapes, index = traces.shapes[0], traces.index
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        weights = {name: _products(tensor.dims) for name, tensor in traverse.named_tensors(index.model.proto)}
        elements = 0.0
        for node in index.nodes:
            factors = () if node.op_type in arithmetic.DEFINITIONS else node.input[1:]
            widest = max((weights.get(name, 0) for name in factors), default=0)
            elements += sum(sizes.get(name, 0) for name in node.output) * (2 + widest)
        ports = sum(sizes.get(name, 0) for name in (*index.model.required, *index.model.outputs))
        gain = KERNELS_GAIN if by_kernels else 1
        fixed = sum(WORK_OF_A_NODE * model.operators.total() / gain + model.weight_count / 8 for model in models)
        self.fixed = WORK_OF_A_COMPARISON + fixed / gain
        self.by_reference = traces.work / len(traces.feeds)  # for one run of the original
        self.growing, self.ports, self.gain = 2 * elements / gain, WORK_OF_A_PORT * ports, gain

    def of(self, feed: Feed, length: int = 0) -> float:
        """Some tensors are taken to grow with the square of `length`, as scores do."""
        ratios = (feed[name].size / x.size for name, x in self.first.items() if x.size and name in feed)
        growth = max(ratios, default=1)
        squares = length * (self.growing * growth / SQUARES_FROM + 8 * length / self.gain)
        return self.fixed + (self.growing + self.ports) * growth + squares

    @cached_property
    def _operators(self) -> set[str]:
        return {name for model in self.models for name in model.operators}

    @cached_property
    def may_be_linear(self) -> bool:
        """Whether the models plainly hold no attention."""
        return not any("Attention" in name or "Softmax" in name for name in self._operators)

    def grows_linearly(self, inputs: Sweep, dimension: Dimension, accepted: Sequence[int]) -> bool:
        """Whether no tensor of either model outgrows the inputs between two of the `accepted` sizes."""
        if any("Attention" in name for name in self._operators) or self._operators & {"Loop", "Scan"}:
            return False
        sizes = [n for n in accepted if n >= 16 and 2 * n in accepted] or [n for n in accepted if n >= 16][:1]
        for size in dict.fromkeys(sizes[:1] + sizes[-1:]):  # a kernel may take a size that the standard does not
            with suppress(EvaluationError, CannotJudge, TooLong):
                return self._is_linear_from(inputs, dimension, size)
        return False

    def _is_linear_from(self, inputs: Sweep, dimension: Dimension, size: int) -> bool:
        short, long = (inputs.at({dimension: n}, 1) or {} for n in (size, 2 * size))
        growth = max((long[name].size / x.size for name, x in short.items() if x.size), default=0)
        for model in self.models:
            old, new = (Metered(model, feed, self.traces.definitions, Meter()).sizes for feed in (short, long))
            if any(count > 1.5 * growth * (old.get(name, 0) + 1) for name, count in new.items()):
                return False
        return True


def _products(dims: Sequence[int]) -> float:
    """The work that a weight adds to each element of a result: that of a filter, or of a side of a matrix."""
    if len(dims) > 2:
        return math.prod(dims[1:]) / CONVOLVED_AT_ONCE
    return math.sqrt(math.prod(dims)) / MULTIPLIED_AT_ONCE
