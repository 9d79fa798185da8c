"""The atoms of a formula over several tensors: its inputs, operators with attributes, and changes of layout."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from .polynomial import Applied, Call, Expr, Leaf, atom, lift

Groups = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Named(Leaf):
    name: str


@dataclass(frozen=True)
class Rearranged:
    before: Groups
    after: Groups
    sizes: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Part:
    axis: int
    index: int
    count: int


@dataclass(frozen=True)
class Moved(Leaf):
    source: Expr
    moves: tuple[Rearranged | Part, ...]


def groups(axes: str) -> Groups:
    """Of "batch (heads width)"."""
    if not re.fullmatch(r"\s*((\.\.\.|\w+\b|\([\w ]+\))\s*)*", axes):
        raise ValueError(f"cannot read the axes {axes!r}; write them as in 'batch length (heads width)'")
    return tuple(tuple(group.strip("()").split()) for group in re.findall(r"\(.*?\)|[\w.]+", axes))


def only_leaf(expression: Expr) -> Hashable | None:
    leaves = expression.leaves()
    return leaves[0] if len(leaves) == 1 and expression == atom(leaves[0]) else None


def _moved(x: Expr, move: Rearranged | Part) -> Expr:
    earlier = only_leaf(x)
    return atom(Moved(earlier.source, (*earlier.moves, move)) if isinstance(earlier, Moved) else Moved(x, (move,)))


def rearrange(x: Expr, axes: str, **sizes: int) -> Expr:
    """As in "batch length (heads width) -> batch heads length width". It matches any nodes that move `x` so."""
    before, _, after = axes.partition("->")
    move = Rearranged(groups(before), groups(after), tuple(sizes.items()))
    if sorted(sum(move.before, ())) != sorted(set(sum(move.after, ()))) or "..." in axes:
        raise ValueError(f"both sides of {axes!r} must name every axis once")
    return _moved(x, move)


def split(x: Expr, count: int, axis: int = -1) -> list[Expr]:
    """Equal parts, whether Split or Slice takes them."""
    return [_moved(x, Part(axis, index, count)) for index in range(count)]


def call(op: str, argument: Expr, *others: Expr | float | list[int], **attributes: object) -> Expr:
    """Any other operator, such as Softplus. A list stands for a constant of integers."""
    if not (others or attributes):
        return atom(Call(op, argument))
    operands = (argument, *(tuple(other) if isinstance(other, list) else lift(other) for other in others))
    listed = {name: tuple(value) if isinstance(value, list) else value for name, value in attributes.items()}
    return atom(Applied(op, operands, tuple(sorted(listed.items()))))
