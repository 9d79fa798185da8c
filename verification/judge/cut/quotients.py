"""Quotients are often whole, and their last digit then decides a step. A cut between the two would forgive it."""

from contextlib import AbstractContextManager, nullcontext

from onnx import NodeProto

from ...model.index import Index
from ...reference.kinds import Decision, Equality, Staircase, Threshold, watched_by
from ..prepare.inputs.roles import MOVING


class Quotients:
    """Hears what the nodes declare that read one, or a moved copy of one."""

    def __init__(self, index: Index) -> None:
        self.section, self.before_steps = 0, set[str]()
        self._copies, self._read = dict[str, set[str]](), set[str]()  # each with those on the way to it
        for node in index.nodes:
            if node.op_type == "Div" or (node.op_type in MOVING and node.input[0] in self._copies):
                earlier = self._copies.get(node.input[0], ()) if node.op_type in MOVING else ()
                self._copies[node.output[0]] = {node.output[0], *earlier}

    def listening(self, node: NodeProto) -> AbstractContextManager[None]:
        self._read = {each for name in node.input[:] for each in self._copies.get(name, ())}
        return watched_by(self) if self._read else nullcontext()

    def __call__(self, decision: Decision) -> None:
        if isinstance(decision, Equality | Staircase) or (isinstance(decision, Threshold) and decision.is_step):
            self.before_steps |= self._read
