"""Quotients are often whole, and their last digit then decides a step. A cut between the two would forgive it."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnx import NodeProto

from ...model.index import Index
from ...reference.kinds import StepListener, watched_by
from ..prepare.inputs.roles import MOVING


class Quotients:
    """Hears what the nodes declare that read one, or a moved copy of one."""

    def __init__(self, index: Index) -> None:
        self.before_steps = set[str]()
        self._copies = dict[str, set[str]]()  # each with those on the way to it
        for node in index.nodes:
            if node.op_type == "Div":
                self._copies[node.output[0]] = {node.output[0]}
            elif node.op_type in MOVING and node.input[0] in self._copies:
                self._copies[node.output[0]] = {node.output[0], *self._copies[node.input[0]]}

    @contextmanager
    def listening(self, node: NodeProto) -> Iterator[None]:
        read = {each for name in node.input[:] for each in self._copies.get(name, ())}
        with watched_by(steps := StepListener() if read else None):
            yield
        if steps and steps.has_heard:
            self.before_steps |= read
