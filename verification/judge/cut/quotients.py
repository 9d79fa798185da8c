"""Quotients are often whole, and their last digit then decides a step. A cut between the two would forgive it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from onnx import NodeProto

from ...reference.bounded_tensor import Tensor
from ...reference.kinds import StepListener, watched_by
from ..prepare.inputs.roles import MIXING, MOVING

MOST_STEPS = 8  # nodes that compute, between a quotient and its step


class Quotients:
    """Follows each quotient through the nodes of one run, and hears what those declare."""

    def __init__(self) -> None:
        self.before_steps = set[str]()
        self._ways = dict[str, tuple[set[str], int]]()  # to a tensor: those on the way, and how many steps are left

    @contextmanager
    def listening(self, node: NodeProto, operands: Sequence[object]) -> Iterator[None]:
        ways = [self._ways[name] for name in node.input if name in self._ways]
        read = {name for names, _ in ways for name in names}
        with watched_by(steps := StepListener() if read else None):
            yield
        if steps and steps.has_heard:
            self.before_steps |= read
            return
        left = max((left - (node.op_type not in MOVING) for _, left in ways if node.op_type not in MIXING), default=-1)
        if _divides_by_a_count(node, operands):
            left = MOST_STEPS
        elif node.op_type == "Div":  # as a norm does, which is seldom exact
            left = max(left, 0)
        if left >= 0:
            self._ways |= {name: ({name, *read}, left) for name in node.output}


def _divides_by_a_count(node: NodeProto, operands: Sequence[object]) -> bool:
    """A mean of whole numbers does so too. A power of two has an exact reciprocal."""
    is_division = node.op_type == "Div"
    if not (is_division or "Mean" in node.op_type or "Average" in node.op_type):
        return False
    x = operands[-1 if is_division else 0]
    if not (isinstance(x, Tensor) and x.unit and (x.value == np.trunc(x.value)).all()):
        return False
    return not (is_division and x.fixed and x.value.size == 1 and abs(math.frexp(x.value.item())[0]) == 0.5)
