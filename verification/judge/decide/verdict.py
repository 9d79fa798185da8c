"""The one place that decides whether something passed."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

FAILED_STATUS, NOT_VERIFIED_STATUS = 1, 4


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_VERIFIED = "not verified"


@dataclass(frozen=True)
class Unverified:
    """Something that should have been verified, and was not. `runtime` is empty for the questions that need none."""

    reason: str
    pattern: str = ""
    runtime: str = ""
    exit_status: int = NOT_VERIFIED_STATUS
    accepted: bool = False  # by a baseline. It is still no pass, but fails only a strict gate

    def __str__(self) -> str:
        return f"{self.pattern}: {self.reason}" if self.pattern else self.reason


@dataclass(frozen=True)
class Verdict:
    """`runtimes` are those on which it was verified, and `elements` were compared in float64."""

    status: Status
    unverified: tuple[Unverified, ...]
    runtimes: tuple[str, ...]
    elements: int

    @property
    def passed(self) -> bool:
        return self.status == Status.PASSED

    def exit_status(self, strict: bool = False) -> int:
        if self.status == Status.FAILED:
            return FAILED_STATUS
        return min((each.exit_status for each in self.unverified if strict or not each.accepted), default=0)


def decide(failures: int, unverified: Iterable[Unverified], runtimes: Iterable[str], elements: int) -> Verdict:
    """A pass needs evidence: no failure, no gap, and something that was compared."""
    left = tuple(dict.fromkeys(unverified))
    if not (failures or left or elements):
        left = (Unverified("nothing was compared"),)
    status = Status.FAILED if failures else Status.NOT_VERIFIED if left else Status.PASSED
    return Verdict(status, left, tuple(runtimes), elements)
