"""Named conditions that a rewrite needs, and the refusal that results when one fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

GUARDS: dict[str, "Guard"] = {}


class Refused(Exception):
    """A candidate site cannot be rewritten."""

    def __init__(self, guard: str, reason: str) -> None:
        super().__init__(guard, reason)
        self.guard, self.reason = guard, reason


@dataclass(eq=False)
class Guard:
    """A condition with a name. `reason` is a format string that says what a failure means."""

    name: str
    reason: str
    enabled: bool = True

    def __post_init__(self) -> None:
        GUARDS[self.name] = self

    def require(self, condition: object, *details: object) -> None:
        if not condition and self.enabled:
            raise Refused(self.name, self.reason.format(*details))

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        """For mutation testing: generated cases must notice that the guard is gone."""
        self.enabled = False
        try:
            yield
        finally:
            self.enabled = True


def mismatch(reason: str) -> Refused:
    """The refusal for a graph that lacks the pattern's structure, so that there is nothing to guard."""
    return Refused("structure", reason)
