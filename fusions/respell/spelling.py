"""What a spelling is, and how it is applied to some nodes of a model."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto

from ..guards import Refused, mismatch
from ..ir.functions import graphs
from ..ir.graph import Node, Value
from ..match.scalar_matcher import Site
from ..rewrite import apply
from ..rewrite.rule import Replacement
from ..targets import Target
from .terms import Call, Term

Writer = Callable[..., Term | Sequence[Term | None]]  # from a Call and the node's operands to its results
ANY = "*"


@dataclass(frozen=True)
class Spelling:
    """It means what the node means, on every input. `writers` has one for each operator, or one for any."""

    name: str
    words: str  # what it does to a node, for a report
    writers: Mapping[str, Writer] = field(compare=False)

    def is_for(self, operator: str) -> bool:
        return operator in self.writers or ANY in self.writers


def spelling(name: str, words: str, *tables: Mapping[str, Writer]) -> Spelling:
    """A key may name several operators. A leading dot marks one of ONNX Runtime's."""
    listed = ((op, writer) for table in tables for names, writer in table.items() for op in names.split())
    return Spelling(name, words, {op.replace(".", "com.microsoft::"): writer for op, writer in listed})


@dataclass(frozen=True)
class Respelt:
    """`nodes` are the labels of those that were respelt, and `made` the tensors that the new ones compute."""

    model: ModelProto
    nodes: list[str]
    made: frozenset[str]


def respell(
    model: ModelProto, how: Spelling, tensors: Collection[str], operator: str = ANY, folder: str = ""
) -> Respelt:
    """A copy of `model`, in which the nodes that compute these `tensors` are respelt where `how` applies."""
    model, labels, made = copy.deepcopy(model), [], set[str]()
    for graph in graphs(model, folder):
        for node in list(graph.nodes()):
            writer = how.writers.get(node.op) or how.writers.get(ANY)
            if writer and operator in (ANY, node.op) and any(value.name in tensors for value in node.outputs):
                try:
                    label, created = node.label, _replaced(node, how, writer)
                except Refused:
                    continue
                labels.append(label)
                made.update(value.name for each in created for value in each.outputs if value.name)
        graph.commit()
    return Respelt(model, labels, frozenset(made))


def _replaced(node: Node, how: Spelling, writer: Writer) -> list[Node]:
    needed = [value for value in node.outputs if value.name and (value.uses or value.is_output)]
    if not (needed and node.inputs) or node.subgraphs:
        raise mismatch("it computes nothing from operands")
    site = Site(node.inputs[0], needed[0], frozenset([node]), extras=tuple(needed[1:]))
    call = Call(node, new := Replacement(how.name, site, Target("onnx", False, False), None))
    new.keeps_overrides = False
    operands = list(call.operands)
    while operands[-1] is None:
        operands.pop()
    try:
        inspect.signature(writer).bind(call, *operands)
    except TypeError:
        raise mismatch("it has an operand that the spelling does not read") from None
    written = writer(call, *operands)
    results = dict(zip(node.outputs, [written] if isinstance(written, Term) else written, strict=False))
    names: list[str] = []
    for value in needed:
        if not (result := results.get(value)):
            raise mismatch(f"the spelling does not give {value}")
        result = result.cast(value.dtype or result.dtype)
        is_own = any(result.operand in each.output for each in new.nodes) and result.operand not in names
        names.append(str((result if is_own else result.op("Identity")).operand))
    _drop_unread(new, names)
    new.extras = names[1:]
    read = [node.scope.find(name) for each in new.nodes for name in each.input]
    return apply.replace(new, names[0], apply.displaced(site, read))


def _drop_unread(new: Replacement, results: Iterable[str | Value]) -> None:
    needed, kept = set(results), []
    for node in reversed(new.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    new.nodes, new.constants = kept[::-1], [tensor for tensor in new.constants if tensor.name in needed]
