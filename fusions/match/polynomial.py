"""Polynomials over tensors and function calls: the form in which all spellings of a formula are equal."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

X = "x"  # the atom for a pattern's input; its weights are other names, or the graph's own values
Monomial = frozenset[tuple[Hashable, int]]
ONE: Monomial = frozenset()


class Call(NamedTuple):
    function: str
    argument: Expr


class Leaf:
    """A tensor that a formula over several tensors computes with."""


@dataclass(frozen=True)
class Applied(Leaf):
    op: str
    operands: tuple[Expr | tuple[int, ...], ...]
    attributes: tuple[tuple[str, object], ...] = ()


class Expr:
    """A sum of coefficients times monomials."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, float]) -> None:
        self.terms, self._hash = terms, 0

    @property
    def number(self) -> float | None:
        return self.terms.get(ONE, 0.0) if self.terms.keys() <= {ONE} else None

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Expr | float) -> Expr:
        terms = dict(self.terms)
        for monomial, coefficient in lift(other).terms.items():
            _accumulate(terms, monomial, coefficient)
        return Expr(terms)

    def __mul__(self, other: Expr | float) -> Expr:
        terms: dict[Monomial, float] = {}
        for right, b in lift(other).terms.items():
            for left, a in self.terms.items():
                _accumulate(terms, _product(left, right), a * b)
        return Expr(terms)

    def __pow__(self, exponent: int) -> Expr:
        if exponent >= 0:
            return math.prod([self] * exponent, start=lift(1))
        [(monomial, coefficient)] = self.terms.items()
        return Expr({frozenset((a, power * exponent) for a, power in monomial): coefficient**exponent})

    def __matmul__(self, other: Expr) -> Expr:
        return atom(Applied("MatMul", (self, other)))

    def __neg__(self) -> Expr:
        return self * -1

    def __sub__(self, other: Expr | float) -> Expr:
        return self + -other

    def __rsub__(self, other: float) -> Expr:
        return -self + other

    def __truediv__(self, other: Expr | float) -> Expr:
        return self * lift(other) ** -1

    def __rtruediv__(self, other: float) -> Expr:
        return self**-1 * other

    __radd__, __rmul__ = __add__, __mul__

    def calls(self) -> Iterator[Call]:
        """Every function call, outermost first."""
        for monomial in self.terms:
            for part, _ in monomial:
                if isinstance(part, Call):
                    yield part
                    yield from part.argument.calls()

    def leaves(self) -> list[Leaf]:
        """In a fixed order, with those that narrow a search most first."""
        parts = (self, *(call.argument for call in self.calls()))
        found = {part for each in parts for monomial in each.terms for part, _ in monomial if isinstance(part, Leaf)}
        return sorted(found, key=lambda leaf: (type(leaf).__name__, getattr(leaf, "name", "")))


def lift(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else Expr({ONE: float(value)} if value else {})


def atom(name: Hashable) -> Expr:
    return Expr({frozenset([(name, 1)]): 1.0})


def _accumulate(terms: dict[Monomial, float], monomial: Monomial, coefficient: float) -> None:
    if total := terms.pop(monomial, 0.0) + coefficient:
        terms[monomial] = total


def _product(left: Monomial, right: Monomial) -> Monomial:
    if not (left and right):
        return left or right
    powers = dict(left)
    for part, power in right:
        powers[part] = powers.get(part, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def _odd(function: str, argument: Expr) -> Expr:
    if all(coefficient < 0 for coefficient in argument.terms.values()):
        return -atom(Call(function, -argument))
    return atom(Call(function, argument))


def erf(argument: Expr) -> Expr:
    return _odd("Erf", argument)


def tanh(argument: Expr) -> Expr:
    return _odd("Tanh", argument)


def sigmoid(argument: Expr) -> Expr:
    return atom(Call("Sigmoid", argument))


def sqrt(argument: Expr) -> Expr:
    return atom(Call("Sqrt", argument))


def mean(argument: Expr) -> Expr:
    """The mean is linear, which makes mean((x − mean x)²) and mean(x²) − (mean x)² one polynomial."""
    total = lift(0)
    for monomial, coefficient in argument.terms.items():
        reduced = frozenset(f for f in monomial if isinstance(f[0], Call) and f[0].function == "ReduceMean")
        term = Expr({reduced: coefficient})
        total += term * atom(Call("ReduceMean", Expr({monomial - reduced: 1.0}))) if monomial - reduced else term
    return total


@dataclass
class Solution:
    """What a formula's weights stand for, and each (found, wanted) pair of coefficients that differ."""

    weights: dict[str, Hashable] = field(default_factory=dict)
    differences: list[tuple[float, float]] = field(default_factory=list)


def solve(formula: Expr, found: Expr) -> Solution | None:
    """Pair the terms of `found` with those of `formula`. A weight stands for one number or one tensor."""
    solution = Solution()
    return solution if _pair(formula, found, solution) else None


def _by_input(expression: Expr) -> dict[Monomial, dict[Monomial, float]]:
    """The terms, grouped by the factors that depend on the input."""
    groups: dict[Monomial, dict[Monomial, float]] = {}
    for monomial, coefficient in expression.terms.items():
        dependent = frozenset(f for f in monomial if f[0] == X or isinstance(f[0], Call | Leaf))
        groups.setdefault(dependent, {})[monomial - dependent] = coefficient
    return groups


def _pair(formula: Expr, found: Expr, solution: Solution) -> bool:
    unpaired = _by_input(found)
    for monomial, wanted in _by_input(formula).items():
        if monomial in unpaired:
            coefficient = unpaired.pop(monomial)
        else:
            partner = next((other for other in unpaired if _same_factors(monomial, other, solution)), None)
            coefficient = {} if partner is None else unpaired.pop(partner)
        if not _bind(wanted, coefficient, solution):
            return False
    return not unpaired


def _same_factors(wanted: Monomial, found: Monomial, solution: Solution) -> bool:
    if len(wanted) != len(found):
        return False
    trial = Solution(dict(solution.weights), list(solution.differences))
    for part, power in wanted - found:
        if not isinstance(part, Call) or not any(
            isinstance(other, Call)
            and (other.function, other_power) == (part.function, power)
            and _pair(part.argument, other.argument, trial)
            for other, other_power in found - wanted
        ):
            return False
    solution.weights, solution.differences = trial.weights, trial.differences
    return True


def _bind(wanted: dict[Monomial, float], found: dict[Monomial, float], solution: Solution) -> bool:
    [(weight, scale)] = wanted.items()
    if len(found) > 1 or not (found or weight):
        return False
    factor, coefficient = next(iter(found.items()), (ONE, 0.0))
    if not weight:
        if not math.isclose(coefficient, scale, rel_tol=1e-12):
            solution.differences.append((coefficient, scale))
        return not factor
    [(name, _)] = weight
    meaning: Hashable = coefficient / scale
    if factor:
        (meaning, power), *others = factor
        if others or power != 1 or coefficient != scale:
            return False
    return solution.weights.setdefault(str(name), meaning) == meaning
