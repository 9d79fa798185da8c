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
    gaps: tuple[Unverified, ...]
    runtimes: tuple[str, ...]
    elements: int

    @property
    def passed(self) -> bool:
        return self.status == Status.PASSED

    def exit_status(self, strict: bool = False) -> int:
        if self.status == Status.FAILED:
            return FAILED_STATUS
        return min((gap.exit_status for gap in self.gaps if strict or not gap.accepted), default=0)


def decide(failures: int, gaps: Iterable[Unverified], runtimes: Iterable[str], elements: int) -> Verdict:
    """A pass needs evidence: no failure, no gap, and something that was compared."""
    open_gaps = tuple(dict.fromkeys(gaps))
    if not (failures or open_gaps or elements):
        open_gaps = (Unverified("nothing was compared"),)
    status = Status.FAILED if failures else Status.NOT_VERIFIED if open_gaps else Status.PASSED
    return Verdict(status, open_gaps, tuple(runtimes), elements)
