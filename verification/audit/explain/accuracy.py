"""The accuracy level that a session gives to the quantized products it makes.

Above 1, a kernel may narrow the activations, which the model never asked for. Some providers ignore the level. So the
rewrite is judged without it, the kernels are held against the exact product, and one that does narrow is blamed on it.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

from onnx import AttributeProto, ModelProto, NodeProto

from ...judge.finding import Finding, Kind, Stage
from ...model.model import Model
from ...model.traverse import all_nodes

ENTRY = "session.qdq_matmulnbits_accuracy_level"
NARROWED_TO = {2: "float16", 3: "bfloat16", 4: "8-bit integers"}
CAUSE = "accuracy level"


class ChosenLevel:
    """`level` is 0 unless the session chose one that narrows."""

    def __init__(self, model: Model, rewritten: Model) -> None:
        # A session may rename a node's result, but keeps the weights of one that the model had.
        self._own = {tuple(node.input[1:2]) for node, _ in _levels(model.proto)}
        self.level = max((attribute.i for attribute in self._chosen(rewritten.proto)), default=0)

    def undone(self, model: Model) -> Model:
        """The session's graph, or a part of it, with exact products."""
        if not self.level:
            return model
        proto = copy.deepcopy(model.proto)
        for attribute in self._chosen(proto):
            attribute.i = 1
        return model.derived(proto)

    @property
    def words(self) -> str:
        return (
            f"The session gives MatMulNBits accuracy_level={self.level}, "
            f"at which a kernel may round the activations to {NARROWED_TO[self.level]}"
        )

    def blamed(self, finding: Finding) -> Finding:
        """For a kernel that is right once the level is undone."""
        statement = f"{self.words}, and this one does. Accept that with --allow-lossy."
        return replace(finding, kind=Kind.WRONG, cause=CAUSE, statement=statement, stage=Stage.REWRITE)

    def _chosen(self, proto: ModelProto) -> Iterator[AttributeProto]:
        return (attribute for node, attribute in _levels(proto) if tuple(node.input[1:2]) not in self._own)


def _levels(proto: ModelProto) -> Iterator[tuple[NodeProto, AttributeProto]]:
    for node in all_nodes(proto):
        for attribute in node.attribute if node.op_type == "MatMulNBits" else ():
            if attribute.name == "accuracy_level" and attribute.i in NARROWED_TO:
                yield node, attribute
