"""A graph to be mutated, as terms. An operand is a term, an array, a list of integers or a number.

Only a term can be read by two nodes as one tensor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..graph.terms import Term
from ..graph.values import Array, Shape

INPUT, CONSTANT, OUTPUT = "input", "constant", "output"


@dataclass(frozen=True, eq=False)
class Capturing(Term):
    captured: dict[str, Any] = field(default_factory=dict)  # what its subgraphs read from around it


def captured_by(term: Term) -> dict[str, Any]:
    return term.captured if isinstance(term, Capturing) else {}


def tensor(name: str, *shape: int, dtype: Any = np.float32, values: Array | None = None) -> Term:
    """An input. One with `values` cannot hold just any."""
    return Term(INPUT, (), details={"name": name, "shape": shape, "dtype": np.dtype(dtype), "values": values})


def constant(content: Any, source: str = "") -> Term:
    """`content` is an array, or a Blank. `source` says how it is stored, unless it is an initializer."""
    return Term(CONSTANT, (), details={"content": content, "source": source})


def is_constant(operand: object) -> bool:
    return operand is not None and (not isinstance(operand, Term) or operand.op == CONSTANT)


def content_of(operand: Any) -> Any:
    """Of a constant."""
    return (operand.details or {})["content"] if isinstance(operand, Term) else operand


def node(op: str, *operands: Any, **attributes: Any) -> Term:
    return Term(op, operands, details=attributes)


def results(made: Term, count: int, known: Sequence[tuple[np.dtype[Any], Shape] | None] = ()) -> list[Term]:
    """Those of a node with several. Their types and shapes must be `known` if ONNX cannot infer them."""
    return [Term(OUTPUT, (made,), details={"slot": slot, "count": count, "known": known}) for slot in range(count)]


def stored(*shape: int, positive: bool = False) -> Array:
    """Weights that differ from all others of another shape."""
    values = np.random.default_rng(shape).normal(0, 1, shape)
    return np.asarray(np.abs(values) + 0.25 if positive else values, np.float32)


@dataclass(frozen=True)
class Stock:
    """`labels` name each node for the choices about it: by its operator, with a number from the second on.

    The indices of a `private` graph are a user's data, so no choice is named after them. Only in a graph that
    `rereads` is a node applied twice whose other operands are computed; onnxscript mostly raises on that.
    """

    outputs: Sequence[Term]
    labels: dict[Term, str]
    inputs: list[Term]
    private: bool
    rereads: bool
    dead: Sequence[Term]  # that nothing reads

    @staticmethod
    def of(outputs: Sequence[Term], private: bool = False, rereads: bool = False, dead: Sequence[Term] = ()) -> "Stock":
        stock = Stock(outputs, {}, [], private, rereads, dead)
        for output in (*dead, *outputs):
            stock._visit(output)
        return stock

    def _visit(self, term: Term) -> None:
        if term in self.labels or term in self.inputs:
            return
        for operand in (*term.operands, *captured_by(term).values()):
            if isinstance(operand, Term):
                self._visit(operand)
        if term.op == INPUT:
            self.inputs.append(term)
        elif term.op not in (CONSTANT, OUTPUT):
            earlier = sum(other.op == term.op for other in self.labels)
            self.labels[term] = term.op.rpartition(":")[2] + (f"#{earlier + 1}" if earlier else "")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that a mutation changes throughout: that of the first input of floats, if there is one."""
        types: list[np.dtype[Any]] = [(term.details or {})["dtype"] for term in self.inputs]
        return min(types, key=lambda dtype: dtype.kind != "f", default=np.dtype(np.float32))
