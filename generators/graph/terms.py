"""Formulas, written as exporters write them, and the choices that respell them as nodes."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import constants
from .axes import rearranged
from .builder import ABSENT, Builder, InvalidGraph
from .layout_ops import matmul, parts
from .op_types import Operands, applied
from .values import Array, TensorRef, both


@dataclass(frozen=True)
class Setting:
    """A scalar that the fused operator takes as an attribute, such as ε."""

    value: float


def _users_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else ""


@dataclass(frozen=True, eq=False)
class Term:
    """A formula. A term that is used twice becomes one node that is read twice."""

    op: str
    operands: tuple[Operand, ...]
    axes: tuple[int, ...] = ()
    details: dict[str, Any] | None = None  # of an operator that is not arithmetic
    line: str = field(default_factory=_users_line)

    __array_ufunc__ = None  # so that an array on the left leaves the operation to the term

    def __add__(self, other: Operand) -> Term:
        return Term("Add", (self, other))

    def __radd__(self, other: Operand) -> Term:
        return Term("Add", (other, self))

    def __sub__(self, other: Operand) -> Term:
        return Term("Sub", (self, other))

    def __rsub__(self, other: Operand) -> Term:
        return Term("Sub", (other, self))

    def __mul__(self, other: Operand) -> Term:
        return Term("Mul", (self, other))

    def __rmul__(self, other: Operand) -> Term:
        return Term("Mul", (other, self))

    def __truediv__(self, other: Operand) -> Term:
        return Term("Div", (self, other))

    def __rtruediv__(self, other: Operand) -> Term:
        return Term("Div", (other, self))

    def __matmul__(self, other: Term) -> Term:
        return Term("MatMul", (self, other), details={})

    def __pow__(self, exponent: int) -> Term:
        return Term("Pow", (self, exponent))

    def __neg__(self) -> Term:
        return Term("Neg", (self,))


Operand = Term | TensorRef | Setting | float | Array | np.generic
BROADCASTING = ("Add", "Div", "Max", "Mean", "Min", "Mul", "Pow", "PRelu", "Sub", "Sum")
COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Where")
SPELLED = (*BROADCASTING, "Erf", "Neg", "Reciprocal", "Sigmoid", "Sqrt", "Tanh")


def term(value: TensorRef) -> Term:
    return Term("", (value,))


def call(op: str, *operands: Operand | list[int] | None, **attributes: Any) -> Term:
    """Any other operator. A list is a constant of integers, a NumPy value one of its own type, and None no operand."""
    plain = op in SPELLED and not attributes
    return Term(op, operands, details=None if plain else attributes)  # type: ignore[arg-type]


def rearrange(x: Term, axes: str, **sizes: int) -> Term:
    """As in "batch length (heads width) -> batch heads length width"."""
    return Term("rearrange", (x,), details={"axes": axes, "sizes": sizes})


def split(x: Term, count: int, axis: int = -1) -> list[Term]:
    """Equal parts."""
    whole = Term("whole", (x,))
    return [Term("split", (whole,), details={"axis": axis, "count": count, "index": index}) for index in range(count)]


def erf(x: Term) -> Term:
    return call("Erf", x)


def tanh(x: Term) -> Term:
    return call("Tanh", x)


def sigmoid(x: Term) -> Term:
    return call("Sigmoid", x)


def sqrt(x: Term) -> Term:
    return call("Sqrt", x)


def mean(x: Term, axes: tuple[int, ...] = (-1,)) -> Term:
    return Term("ReduceMean", (x,), axes)


def spell(b: Builder, formula: Term) -> TensorRef:
    return spell_all(b, [formula], {})[0]


def spell_all(b: Builder, formulas: Sequence[Term], sizes: Mapping[str, int]) -> list[TensorRef]:
    return list(map(_Speller(b, formulas, sizes).value, formulas))


class _Speller:
    def __init__(self, b: Builder, formulas: Sequence[Term], sizes: Mapping[str, int]) -> None:
        self.b, self.sizes = b, sizes
        self.parts: dict[Operand, list[TensorRef]] = {}
        self.written: dict[Term, TensorRef] = {}
        self.uses: Counter[Term] = Counter()
        for formula in formulas:
            self._count(formula)

    def _count(self, formula: Term) -> None:
        self.uses[formula] += 1
        if self.uses[formula] == 1:
            for operand in formula.operands:
                if isinstance(operand, Term):
                    self._count(operand)

    def value(self, operand: Operand, beside: TensorRef | None = None, broadcasts: bool = True) -> TensorRef:
        if isinstance(operand, TensorRef):
            return operand
        if isinstance(operand, Term):
            if operand not in self.written:
                try:
                    self.written[operand] = self._write(operand) if operand.details is None else self._tensors(operand)
                except InvalidGraph as error:
                    raise error if error.__cause__ else InvalidGraph(f"{operand.line}: {error}") from error
            return self.written[operand]
        if isinstance(operand, np.ndarray | np.generic) and not isinstance(operand, float):
            return constants.typed(self.b, np.asarray(operand), beside)
        assert beside
        if isinstance(operand, Setting):
            return constants.number(self.b, operand.value, beside, "setting", broadcasts)
        return constants.number(self.b, float(operand), beside, broadcasts=broadcasts)

    def _write(self, formula: Term) -> TensorRef:
        b = self.b
        match formula.op, formula.operands:
            case (("" | "whole"), (operand,)):
                return self.value(operand)
            case "Mul", _ if b.pick("order", "as-written", "swapped", "shuffled") == "shuffled":
                return self._shuffled(self._factors(formula))
            case "Div", (Term() as above, Term(op="Sqrt", operands=(Term() as square,)) as below) if (
                self.uses[below] == 1
            ):
                return self._over_root(self.value(above), self.value(square))
            case "Pow", (base, exponent) if isinstance(exponent, int):
                return self._power(self.value(base), exponent)
            case "ReduceMean", (operand,):
                return self._mean(self.value(operand), formula.axes)
            case op, (left, right):
                return self._binary(op, left, right)
        return b.op(formula.op, *map(self.value, formula.operands))

    def _tensors(self, formula: Term) -> TensorRef:
        b, details, listed = self.b, formula.details or {}, list[Any](formula.operands)
        if not (tensors := [self.value(operand) for operand in listed if isinstance(operand, Term | TensorRef)]):
            raise InvalidGraph(f"{formula.op} has no tensor to work on")
        x = tensors[0]
        if formula.op == "rearrange":
            return rearranged(b, x, details["axes"], {**self.sizes, **details["sizes"]})
        if formula.op == "split":
            if not -len(x.shape) <= (axis := details["axis"]) < len(x.shape):
                raise InvalidGraph(f"{list(x.shape)} has no axis {axis}")
            if listed[0] not in self.parts:
                self.parts[listed[0]] = parts(b, x, [x.shape[axis] // details["count"]] * details["count"], axis)
            return self.parts[listed[0]][int(details["index"])]
        if formula.op == "MatMul" and len(tensors) == len(listed) == 2 and min(len(t.shape) for t in tensors) > 1:
            return matmul(b, *tensors)
        broadcasts = formula.op in (*BROADCASTING, *COMPARING)  # others, such as Clip, take true scalars
        operands: Operands = [
            ABSENT if o is None else o if isinstance(o, list) else self.value(o, x, broadcasts) for o in listed
        ]
        return applied(b, formula.op, operands, details)

    def _binary(self, op: str, left: Operand, right: Operand) -> TensorRef:
        b = self.b
        tensors = [self.value(operand) for operand in (left, right) if isinstance(operand, Term | TensorRef)]
        scalar = right if isinstance(right, float | int) else left if op == "Mul" else None
        if op in ("Mul", "Div") and isinstance(scalar, float | int):
            has_root = not constants.is_exact(scalar) and math.isclose(scalar**2, round(scalar**2 * 2) / 2)
            scaling = b.pick("scaling", "as-written", "inverse", "sqrt-node", "reciprocal-node")
            inverse = "Mul" if op == "Div" else "Div"
            if scaling == "inverse" and constants.is_exact(scalar) == constants.is_exact(1 / scalar):
                return self._node(inverse, tensors[0], self.value(1 / scalar, tensors[0]))
            if scaling == "sqrt-node" and has_root and scalar > 0:
                return self._node(op, tensors[0], self._root(round(scalar**2 * 2) / 2, tensors[0]))
            if scaling == "reciprocal-node" and has_root:
                return self._node(inverse, tensors[0], b.op("Reciprocal", self.value(scalar, tensors[0])))
        return self._node(op, self.value(left, tensors[0]), self.value(right, tensors[0]))

    def _root(self, square: float, beside: TensorRef) -> TensorRef:
        key = "root", square, beside.dtype
        if key not in self.b.body.shared or self.b.is_near_miss:
            self.b.body.shared[key] = self.b.op("Sqrt", self.value(square, beside))
        return self.b.body.shared[key]

    def _node(self, op: str, left: TensorRef, right: TensorRef) -> TensorRef:
        order = self.b.pick("order", "as-written", "swapped", "shuffled")
        if op in ("Add", "Mul") and (order == "swapped" or (order == "shuffled" and self.b.random.random() < 0.5)):
            left, right = right, left
        for a, b in zip(map(both, left.shape[::-1]), map(both, right.shape[::-1]), strict=False):
            if a != b and (1, 1) not in (a, b):
                raise InvalidGraph(f"{op} cannot broadcast {list(left.shape)} with {list(right.shape)}")
        return self.b.op(op, left, right)

    def _factors(self, formula: Term) -> list[Operand]:
        factors: list[Operand] = []
        for operand in formula.operands:
            nested = isinstance(operand, Term) and operand.op == "Mul" and self.uses[operand] == 1
            factors += self._factors(operand) if nested and isinstance(operand, Term) else [operand]
        return factors

    def _shuffled(self, factors: list[Operand]) -> TensorRef:
        """Any bracketing, except of two constants, which an exporter would have folded."""

        def varies(factor: Operand) -> bool:
            return isinstance(factor, Term | TensorRef) and not self.value(factor).is_constant

        while len(factors) > 1:
            self.b.random.shuffle(factors)
            first = factors.pop(next((index for index, factor in enumerate(factors) if varies(factor)), 0))
            factors.append(self._binary("Mul", first, factors.pop()))
        return self.value(factors[0])

    def _power(self, base: TensorRef, exponent: int) -> TensorRef:
        b = self.b
        spelling = b.pick("power", "pow", "integer-exponent", "product", "widened")
        if spelling == "product" and exponent > 1:
            result = base
            for _ in range(exponent - 1):
                result = self._node("Mul", result, base)
            return result
        if spelling == "integer-exponent":
            return b.op("Pow", base, constants.integers(b, exponent))
        wide = b.cast(base, np.float32) if spelling == "widened" and base.dtype == np.float16 else base
        result = b.op("Pow", wide, constants.number(b, exponent, wide, "exponent"))
        return result if wide is base else b.cast(result, base.dtype)

    def _over_root(self, above: TensorRef, square: TensorRef) -> TensorRef:
        b = self.b
        spelling = b.pick("division", "div", "reciprocal", "one-over", "pow-half", "pow-minus-half")
        if spelling.startswith("pow"):
            power = b.op("Pow", square, constants.number(b, -0.5 if "minus" in spelling else 0.5, square, "exponent"))
            return self._node("Mul" if "minus" in spelling else "Div", above, power)
        root = b.op("Sqrt", square)
        if spelling == "div":
            return b.op("Div", above, root)
        inverse = b.op("Reciprocal", root) if spelling == "reciprocal" else b.op("Div", self.value(1.0, root), root)
        return self._node("Mul", above, inverse)

    def _mean(self, x: TensorRef, axes: tuple[int, ...]) -> TensorRef:
        b, rank = self.b, len(x.shape)
        axes, keep = b.spot("mean", (axes, True))
        positive = [axis % rank for axis in axes]
        listed = positive if b.pick("axes", "negative", "positive") == "positive" else list(axes)
        shape = tuple(
            1 if axis in positive else size for axis, size in enumerate(x.shape) if keep or axis not in positive
        )
        if b.opset < 18:
            return b.op("ReduceMean", x, shape=shape, axes=listed, keepdims=int(keep))
        default = {"noop_with_empty_axes": 0} if b.pick("defaults", "written", "omitted") == "written" else {}
        return b.op("ReduceMean", x, constants.integers(b, listed), shape=shape, keepdims=int(keep), **default)
