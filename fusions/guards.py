"""Named conditions that a rewrite needs, and the refusal that results when one fails."""

from dataclasses import dataclass


class Refused(Exception):
    """A candidate site cannot be rewritten."""

    def __init__(self, guard: str, reason: str) -> None:
        super().__init__(guard, reason)
        self.guard, self.reason = guard, reason


@dataclass(frozen=True)
class Guard:
    """A condition with a name. `reason` is a format string that says what a failure means."""

    name: str
    reason: str

    def require(self, condition: object, *details: object) -> None:
        if not condition:
            raise Refused(self.name, self.reason.format(*details))


def mismatch(reason: str) -> Refused:
    """The refusal for a graph that lacks the pattern's structure, so that there is nothing to guard."""
    return Refused("structure", reason)
