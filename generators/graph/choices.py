"""Every decision that shapes a case has a name, so that it can be pinned, counted and shrunk away."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Draw = Callable[[str, Sequence[str]], int]


class Choices:
    """A choice is pinned, or else drawn, or else the first option, which is always the plainest."""

    def __init__(self, pinned: Mapping[str, str], draw: Draw | None = None) -> None:
        self.pinned, self.draw = dict(pinned), draw
        self.offered: dict[str, tuple[str, ...]] = {}
        self.made: dict[str, str] = {}

    def pick(self, name: str, *options: T) -> T:
        labels = self.offered[name] = tuple(map(str, options))
        if name in self.pinned:
            index = labels.index(self.pinned[name]) if self.pinned[name] in labels else 0
        else:
            index = labels.index(labels[self.draw(name, labels)]) if self.draw else 0
            self.pinned[name] = labels[index]
        self.made[name] = labels[index]
        return options[index]

    @property
    def traits(self) -> dict[str, str]:
        """What sets the case apart from the plainest one."""
        return {name: label for name, label in self.made.items() if label != self.offered[name][0]}
