"""Finds the first tensor at which two models part ways."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx import NodeProto

from ..model.model import Feed, Model
from ..model.walking import label, reads
from ..reference.evaluator import Evaluation
from ..reference.reading import Reading
from ..reference.tensor import Tensor
from .meaning import differs, forgiven, forgiving
from .pair import Pair

MOST_NODES = 12


@dataclass(frozen=True)
class Divergence:
    """`before` and `after` are the nodes between `tensor` and the last tensors on which the models agree."""

    tensor: str
    how: str
    before: list[str]
    after: list[str]


def first_divergence(pair: Pair, feed: Feed) -> Divergence | None:
    """It goes by name, and back from a wrong output, so a name that was reused to no ill effect is not blamed."""
    makers = [
        {name: node for node in model.proto.graph.node for name in node.output} for model in (pair.before, pair.after)
    ]
    plain = [Evaluation(model, feed, Reading(pair.irrationals)).reading for model in (pair.before, pair.after)]
    *_, (old, new) = forgiving(pair, *plain)
    expected: dict[str, Tensor] = {}
    differences: dict[str, str] = {}

    def keep(_: NodeProto, name: str, tensor: Tensor) -> None:
        if name in makers[1] and tensor.stored is None:
            expected[name] = tensor

    def compare(_: NodeProto, name: str, tensor: Tensor) -> None:
        if name in expected:
            differences[name] = differs(expected.pop(name), tensor, forgiven)

    outputs = Evaluation(pair.before, feed, old, keep).outputs
    for name, tensor in Evaluation(pair.after, feed, new, compare).outputs.items():
        if name in outputs:
            differences[name] = differs(outputs[name], tensor, forgiven)
    wrong = [name for name in outputs if differences.get(name)]
    for name in wrong:
        wrong += [n for n in _cone(makers[1], name, differences.__contains__)[1] if differences[n] and n not in wrong]
    if not wrong:
        return None
    first = next(name for name in differences if name in wrong)
    nodes = [
        _listed(model, _cone(made, first, differences.__contains__)[0])
        for model, made in zip((pair.before, pair.after), makers, strict=True)
    ]
    return Divergence(first, differences[first], *nodes)


def _cone(makers: dict[str, NodeProto], name: str, is_shared: Callable[[str], bool]) -> tuple[set[str], list[str]]:
    """The tensors from which `name` is made, as far back as shared ones, and those shared ones."""
    inside: set[str] = set()
    edge: list[str] = []
    pending = [name]
    while pending:
        if (current := pending.pop()) in makers and current not in inside:
            inside.add(current)
            for source in reads(makers[current]):
                (edge if is_shared(source) else pending).append(source)
    return inside, edge


def _listed(model: Model, names: set[str]) -> list[str]:
    nodes = [node for node in model.proto.graph.node if names.intersection(node.output)]
    return [label(node) for node in [node for node in nodes if node.op_type != "Constant"] or nodes][-MOST_NODES:]
