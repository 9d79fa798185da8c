"""Work is counted and never timed, so that the same models get the same verdict on every machine.

The unit is one element of a result that the reference computes.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import NodeProto

from ...model.model import Array, Model
from ...reference.bounded_tensor import Tensor
from ...reference.evaluator import Decoded, Evaluation
from ...reference.modes import Mode, ValuesOnly
from ...reference.operation import Definitions, Operation
from ...reference.ops import arithmetic
from ...reference.ops.control import TooLong
from ...reference.registry import OPERATORS
from ..prepare.inputs.roles import SIZES

WORK_OF_A_NODE = 3000  # whatever its size
WORK_OF_A_KERNEL = 100 * WORK_OF_A_NODE  # that stands in for a node, and needs a session
BORROWED = 30  # times the work of a definition of ours, for a node that `onnx.reference` computes
EXACT_COMPARISON = 10  # times the work of both sides by value
VAST = 1 << 20  # elements
NEVER_GROWING = "BitShift", "Reshape", "Slice", "Split", "TopK"  # whatever the sizes that they are given
MULTIPLYING = "ConstantOfShape", "Expand", "Resize", "Tile", "Upsample"


@dataclass
class Meter:
    """The work that some evaluations have taken."""

    work: float = 0.0


class Allowance:
    """So much more work on a meter, from now on."""

    def __init__(self, meter: Meter, work: float) -> None:
        self.meter, self.end = meter, meter.work + work

    @property
    def is_spent(self) -> bool:
        return self.meter.work >= self.end


class Metered(Evaluation):
    """A run by value that puts each node on the meter, in subgraphs too, and also if the run then fails."""

    def __init__(
        self, model: Model, feed: Mapping[str, Array], definitions: Definitions, meter: Meter, mode: Mode | None = None
    ) -> None:
        self.meter, self.sizes = meter, dict[int, int]()
        super().__init__(model, feed, mode or ValuesOnly(), definitions)

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        self.meter.work += WORK_OF_A_NODE + _elements(operands) / 4
        results = super().call(op, operands, *context, **named)
        size = self.sizes[id(op.node)] = _elements(results if isinstance(results, list) else [results])
        fields = self.model.decoded(op.node, Decoded)
        is_ours = fields.name in OPERATORS or fields.has_graphs
        self.meter.work += size if is_ours else BORROWED * (size + WORK_OF_A_NODE / 4)
        return results

    def _by_kernel(self, op: Operation, operands: list[Any]) -> Any:
        self.meter.work += WORK_OF_A_KERNEL
        return super()._by_kernel(op, operands)


class Cautious(Evaluation):
    """A run by value that stops short of a vast result."""

    def call(self, op: Operation, operands: list[Any], *context: Any, **named: Any) -> Any:
        refuse_beyond(VAST, op.node, operands)
        return super().call(op, operands, *context, **named)


def refuse_beyond(elements: float, node: NodeProto, operands: Sequence[Any]) -> None:
    """Raise TooLong if the node's operands ask for a result with more, before that is made."""
    if (slots := SIZES.get(node.op_type)) and node.op_type not in NEVER_GROWING:
        sizes = [x.value.astype(float).ravel() for slot, x in enumerate(operands) if slot in slots and x]
        if node.op_type == "Range" and [each.size for each in sizes] == [1, 1, 1]:
            sizes = [(sizes[1] - sizes[0]) / (sizes[2] if sizes[2].all() else np.inf)]
        combine = np.prod if node.op_type in MULTIPLYING else np.max
        if any(each.size and combine(np.maximum(each, 1)) > elements for each in sizes):
            raise TooLong("its tensors outgrow the work that is allowed")


def refuse_outer_products(elements: float, node: NodeProto, operands: Sequence[Any]) -> None:
    """The same for a result that broadcasting or a product of matrices makes far larger than its operands."""
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if node.op_type == "MatMul" and all(shape[1:] for shape in shapes):
        shapes = [(*shapes[0][:-1], 1), (*shapes[1][:-2], 1, shapes[1][-1])]
    elif node.op_type not in arithmetic.DEFINITIONS:
        return
    if math.prod(map(max, zip_longest(*map(reversed, shapes), fillvalue=1))) > elements:
        raise TooLong("its tensors outgrow the work that is allowed")


def _elements(values: list[Any]) -> int:
    return sum([math.prod(x.shape) for x in values if isinstance(x, Tensor)])
