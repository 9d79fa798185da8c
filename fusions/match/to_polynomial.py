"""Reads the arithmetic that depends on one tensor as a polynomial."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from onnx import TensorProto

from ..guards import Guard, mismatch
from ..ir.constant_folding import constant, integers, required_constant
from ..ir.graph import Node, Value
from . import polynomial
from .polynomial import ONE, Call, Expr, X, atom, lift

TYPED_CONSTANT_TOLERANCE = 2e-5  # admits 1.4142, 0.7071 and 0.79788, as people type them
DEEPEST_SITE = 24
MOST_TERMS = 24
FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {"Erf": polynomial.erf, "Tanh": polynomial.tanh}
ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Cast", "CastLike", "Pow", "Max"})
WIDER_FLOATS: dict[int, tuple[int, ...]] = {
    TensorProto.FLOAT16: (TensorProto.FLOAT, TensorProto.DOUBLE),
    TensorProto.FLOAT: (TensorProto.DOUBLE,),
}

NO_CANCELLATION = Guard("no-cancellation", "terms cancel in {}, so rounding decides its result")
CAST_KEEPS_PRECISION = Guard("cast-keeps-precision", "{} rounds to a narrower type than the input's")
MEAN_KEEPS_DIMS = Guard("mean-keeps-dims", "{} drops the axes that it reduces")
MEANS_AGREE = Guard("means-agree", "{} reduces other axes than the mean before it")
CLAMPS_VARIANCE = Guard("clamps-variance", "{} does more than keep a variance from being negative")

Numbers = tuple[float, ...]
INPUT = atom(X)
VARIANCE = polynomial.mean(INPUT**2) - polynomial.mean(INPUT) ** 2


class Expansion:
    """Expands values in terms of those `given`, through the operators in `ops`. What depends on none is an atom.

    A constant that stands for one of `irrationals` is replaced by it, and its relative error is kept.
    """

    def __init__(self, given: dict[Value, Expr], start: Node, ops: frozenset[str], irrationals: Numbers) -> None:
        self.given, self.x, self.scope = given, next(iter(given)), start.scope
        self.ops, self.irrationals = ops, irrationals
        self.memo = start.scope.graph.memo
        self.earliest = min(x.producer.order if x.producer else -1 for x in given)
        self.expanded: dict[Value, Expr | None] = dict(given)
        self.errors: dict[Value, float] = {}  # has an entry for each scalar that became a coefficient
        self.axes: tuple[int, ...] | None = None

    def of(self, value: Value, depth: int = 0) -> Expr | None:
        """`value` as a polynomial, or None if it depends on nothing that is given."""
        if value in self.expanded:
            return self.expanded[value]
        node, result = value.producer, None
        inside = node and node.op in self.ops and node.scope is self.scope and node.order >= self.earliest
        if node and inside and depth < DEEPEST_SITE:
            operands = [self.of(operand, depth + 1) for operand in data_inputs(node)]
            if any(operands):
                result = self._apply(node, *map(self._operand, operands, node.inputs))
                if len(result.terms) > MOST_TERMS or not all(map(math.isfinite, result.terms.values())):
                    raise mismatch(f"the arithmetic up to {node.label} is not that of the formula")
        self.expanded[value] = result
        return result

    def nodes_up_to(self, root: Value) -> set[Node]:
        nodes: set[Node] = set()
        pending = [root]
        while pending:
            value = pending.pop()
            if value not in self.given and self.expanded.get(value) and value.producer not in nodes:
                assert value.producer
                nodes.add(value.producer)
                pending += value.producer.inputs
        return nodes

    def _operand(self, expanded: Expr | None, value: Value) -> Expr:
        if expanded is not None:
            return expanded
        if value.folded is None and value.initializer is not None and math.prod(value.initializer.dims) != 1:
            return atom(value)
        is_scalar_default = value.default is not None and math.prod(value.default.dims) == 1
        array = required_constant(value) if is_scalar_default else constant(value)
        if array is None or array.size != 1:
            return atom(value)
        number, self.errors[value] = _intended(array.item(), array.dtype, self.irrationals)
        return number

    def _apply(self, node: Node, a: Expr, b: Expr | None = None, *others: Expr) -> Expr:
        match node.op, b:
            case (("Add" | "Sub"), Expr()):
                addend = b if node.op == "Add" else -b
                opposed = any(c * a.terms.get(monomial, 0) < 0 for monomial, c in addend.terms.items())
                NO_CANCELLATION.require(not opposed, node.label)
                return self.memo(Expr.__add__, a, addend)
            case "Mul", Expr():
                return self.memo(Expr.__mul__, a, b)
            case ("Div", Expr()) | ("Reciprocal", None):
                if quotient := self.memo(_quotient, *((a, b) if b else (lift(1), a))):
                    return quotient
                raise mismatch(f"{node.label} divides by something that is not in the formula")
            case "Neg", _:
                return -a
            case "Pow", Expr(number=1 | 2 | 3 | 4 as exponent):
                return self.memo(Expr.__pow__, a, int(exponent))
            case "Pow", Expr(number=0.5 | -0.5 as exponent):
                return polynomial.sqrt(a) ** int(2 * exponent)
            case "Max", Expr() if not others:
                CLAMPS_VARIANCE.require({a, b} == {VARIANCE, lift(0)}, node.label)
                return a if a.number is None else b
            case (("Cast" | "CastLike"), _):
                exact = node.output.dtype in (self.x.dtype, *WIDER_FLOATS.get(self.x.dtype, ()))
                CAST_KEEPS_PRECISION.require(exact, node.label)
                return a
            case "ReduceMean", _:
                self._check_axes(node)
                return self.memo(polynomial.mean, a)
            case op, None:
                return self.memo(FUNCTIONS[op], a) if op in FUNCTIONS else atom(Call(op, a))
        raise mismatch(f"{node.label} is not part of the formula")

    def _check_axes(self, node: Node) -> None:
        MEAN_KEEPS_DIMS.require(node.attribute("keepdims", 1), node.label)
        operand = node.optional_input(1)
        listed, shape = integers(operand) if operand else node.attribute("axes"), self.x.shape
        if not listed or (shape is None and max(listed) >= 0):
            raise mismatch(f"the axes of {node.label} are not known")
        axes = tuple(sorted(axis if axis < 0 else axis - len(shape or ()) for axis in listed))
        MEANS_AGREE.require(self.axes in (None, axes), node.label)
        self.axes = axes


def data_inputs(node: Node) -> list[Value]:
    return node.inputs[:1] if node.op in ("CastLike", "ReduceMean") else node.inputs


def _quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    """Only numbers and calls may divide: x/x is not 1 where x is 0."""
    monomial = next(iter(divisor.terms), ONE)
    is_safe = len(divisor.terms) == 1 and all(isinstance(part, Call) for part, _ in monomial)
    return dividend / divisor if is_safe else None


@lru_cache(maxsize=1024)
def _intended(number: float, dtype: np.dtype[np.floating], irrationals: tuple[float, ...]) -> tuple[Expr, float]:
    """The number that a stored constant stands for, and how far off it is, relatively."""
    if number and math.isfinite(number) and dtype.kind == "f":
        for irrational in irrationals:
            true = math.copysign(irrational * 2.0 ** round(math.log2(abs(number) / irrational)), number)
            error = abs(number / true - 1)
            if error <= TYPED_CONSTANT_TOLERANCE or float(dtype.type(true)) == number:
                return lift(true), error
    return lift(number), 0.0
