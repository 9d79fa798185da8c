"""Arithmetic on sizes, of which some are symbols. Equal results have equal names, and so compare equal."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Self

Dim = int | str
Shape = tuple[Dim, ...]


class Derived(str):
    """The `kind` of its `parts`: their product, sum, min, or max, which is what broadcasting yields."""

    kind: str
    parts: tuple[Dim, ...]

    def __new__(cls, kind: str, parts: Iterable[Dim]) -> Self:
        ordered = tuple(sorted(parts, key=str))
        names = map(str, ordered)
        size = super().__new__(cls, "*".join(names) if kind == "product" else f"{kind}({', '.join(names)})")
        size.kind, size.parts = kind, ordered
        return size


def _parts(kind: str, dims: Iterable[Dim]) -> tuple[list[int], list[str]]:
    parts = [part for dim in dims for part in (dim.parts if isinstance(dim, Derived) and dim.kind == kind else [dim])]
    return [part for part in parts if isinstance(part, int)], [part for part in parts if isinstance(part, str)]


def _derived(kind: str, number: int, neutral: int, symbols: Sequence[str]) -> Dim:
    parts: list[Dim] = [*symbols] if number == neutral and symbols else [number, *symbols]
    return parts[0] if len(parts) == 1 else Derived(kind, parts)


def product(*dims: Dim) -> Dim:
    if all(type(dim) is int for dim in dims):  # most are, and the matchers multiply many
        return math.prod(dims)
    numbers, symbols = _parts("product", dims)
    return math.prod(numbers) and _derived("product", math.prod(numbers), 1, symbols)


def total(*dims: Dim) -> Dim:
    numbers, symbols = _parts("sum", dims)
    return _derived("sum", sum(numbers), 0, symbols)


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless it is known to be whole."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and not dividend % divisor else None
    (above, symbols), (below, cancelled) = (_parts("product", [dim]) for dim in (dividend, divisor))
    left = Counter(symbols)
    left.subtract(cancelled)
    if -left or not math.prod(below) or math.prod(above) % math.prod(below):
        return None
    return product(math.prod(above) // math.prod(below), *left.elements())


def least(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return a if a == b else Derived("min", (a, b))


def broadest(*dims: Dim) -> Dim:
    numbers, symbols = _parts("max", dims)
    if fixed := [number for number in numbers if number != 1]:
        return fixed[0]
    return _derived("max", 1, 1, [symbol for symbol in set(symbols) if not _is_clipped(symbol, symbols)])


def _is_clipped(size: str, others: list[str]) -> bool:
    """A table that is cut to a length never widens that length."""
    if not (isinstance(size, Derived) and size.kind == "min"):
        return False
    return any(isinstance(part, int) and part for part in size.parts) and any(part in others for part in size.parts)


def broadcast(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    return tuple(broadest(*dims) for dims in zip_longest(*map(reversed, shapes), fillvalue=1))[::-1]
