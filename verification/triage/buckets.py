"""A bucket holds the failing cases of one cause. Only the first is shrunk; later ones are known by what it needs."""

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from ..judge.finding import Finding
from .shrinking import Traits

ANY = "*"  # in place of an option, where a fault needs the choice but shows with any of its options


def key_of(pattern: str, kind: str, cause: str) -> str:
    return f"{pattern}-{kind}-{hashlib.sha256(cause.encode()).hexdigest()[:6]}"


@dataclass
class Bucket:
    """The failing cases of one cause, with the `finding` of the plainest. For a kernel, `pattern` is its operator."""

    key: str
    pattern: str
    cause: str
    finding: Finding
    broad_key: str = ""  # of a crash, whatever statement raised it
    traits: dict[str, str] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    cases: int = 0
    shown_in: dict[str, bool] = field(default_factory=dict)  # its fixed cases, and whether each was really tried
    seconds: float = 0.0  # into the run
    reproducer: str = ""
    is_shrunk: bool = True
    test: str = ""  # a pytest function that shows it
    # What a baseline says of it.
    accepted: bool = False
    reason: str = ""
    spread: str = ""

    @property
    def known(self) -> bool:
        """Whether it leaves the run passing: a runtime's documented fault does, and one that a baseline accepts."""
        return self.finding.known or self.accepted

    @property
    def message(self) -> str:
        return f"{self.finding.message} {self.spread}".rstrip()

    @property
    def tried_in(self) -> list[str]:
        """Which other cases are assumed to be fatal depends on the order in which the workers meet them."""
        return [name for name, really in self.shown_in.items() if really]


class Causes:
    """A failure's `signature` says how it fails, whatever the case."""

    def __init__(self) -> None:
        self.by_key: dict[str, Bucket] = {}
        self.shrunk: list[tuple[Hashable, Traits, Bucket]] = []

    def remember(self, signature: Hashable, needed: Traits, bucket: Bucket) -> None:
        self.shrunk.append((signature, needed, bucket))

    def failing_alike(self, signature: Hashable) -> Iterator[tuple[Traits, Bucket]]:
        return ((needed, bucket) for other, needed, bucket in self.shrunk if other == signature)

    def cause_of(self, signature: Hashable, traits: Traits) -> Bucket | None:
        """The first bucket that fails alike, and needs nothing that these traits lack."""
        for needed, bucket in self.failing_alike(signature):
            if all(name in traits and option in (ANY, traits[name]) for name, option in needed.items()):
                return bucket
        return None
