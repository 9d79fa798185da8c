"""Shrinks a failing case by its traits, which are the choices that set it apart from the plainest."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Protocol, TypeVar

Traits = dict[str, str]


class HasTraits(Protocol):
    @property
    def traits(self) -> Traits: ...


C = TypeVar("C", bound=HasTraits)
F = TypeVar("F", bound=HasTraits)


def plainest(
    failure: F,
    simpler: Callable[[F], Iterable[Traits]],
    build: Callable[[F, Traits], C | None],
    failing: Callable[[C], F | None],
) -> F:
    """Take the first simpler case that fails in the same way, until none does.

    `build` gives None unless the traits make a smaller case. Other traits may give the same case, which is tried once.
    """
    tried = [failure.traits]
    while True:
        for traits in simpler(failure):
            if (case := build(failure, traits)) and case.traits not in tried:
                tried.append(case.traits)
                if found := failing(case):
                    failure = found
                    break
        else:
            return failure


def without(traits: Traits, names: Collection[str]) -> Traits:
    return {name: option for name, option in traits.items() if name not in names}


def each_left_out(traits: Traits, kept: Collection[str] = ()) -> Iterator[Traits]:
    """The last first, since later choices depend on earlier ones."""
    return (without(traits, [name]) for name in reversed(traits) if name not in kept)
