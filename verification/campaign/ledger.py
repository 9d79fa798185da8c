"""Findings, one for each cause."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any

from fusecheck.generators.assembly import NEAR_MISS

from ..findings import Fault, Kind
from .tally import described
from .trial import Traits

# A fault that needs one option of these usually shows with several.
INCIDENTAL = ("opset", "sizes", "values", "rank", "epsilon", "groups")
# A fault that needs one of these shows with many spellings of the site.
SURROUNDINGS = {"after", "before", "bystander", "precision", "scope", "sites"}


@dataclass
class Finding:
    """`known` findings do not fail a run: a runtime's documented faults, and those that a baseline accepts."""

    key: str
    kind: Kind
    pattern: str
    cause: str
    message: str
    runtime: str = ""
    devices: list[str] = field(default_factory=list)
    known: bool = False
    reason: str = ""  # why it is accepted
    traits: Traits = field(default_factory=dict)
    cases: int = 0
    fixed_cases: int = 0
    seconds: float = 0.0  # into the run
    reproducer: str = ""

    def summary(self) -> dict[str, Any]:
        return asdict(self) | {"kind": str(self.kind)}


def cause(fault: Fault, traits: Traits) -> str:
    """It depends on the shrunk case and not on the seed. An exception or an interface change names its own cause."""
    if fault.known or fault.kind in (Kind.CRASH, Kind.INTERFACE):
        return fault.symptom
    if NEAR_MISS in traits:
        return traits[NEAR_MISS]
    if fault.kind == Kind.INVALID:
        return fault.symptom
    if around := _surroundings(traits):
        return described(around)
    return described({name: "*" if name in INCIDENTAL else option for name, option in traits.items()})


def _surroundings(traits: Traits) -> Traits:
    names = {*SURROUNDINGS, "type"} if SURROUNDINGS & traits.keys() else set()
    return {name: option for name, option in traits.items() if name in names}


def finding(pattern: str, fault: Fault, why: str) -> Finding:
    pattern = "fast-gelu" if fault.known else pattern  # other patterns' near misses hold that kernel too
    runtime = fault.runtime if fault.kind == Kind.KERNEL else ""
    digest = hashlib.sha256(f"{runtime} {why}".encode()).hexdigest()[:6]
    return Finding(
        f"{pattern}-{fault.kind}-{digest}", fault.kind, pattern, why, fault.message, fault.runtime, known=fault.known
    )


class Ledger:
    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self._shrunk: list[tuple[tuple[str, Kind, str], Traits, Finding]] = []

    def explaining(self, pattern: str, fault: Fault, traits: Traits) -> Finding | None:
        """The finding that a failure would shrink to, if that is clear without shrinking it."""
        for signature, needed, earlier in self._shrunk:
            if signature == (pattern, fault.kind, fault.symptom) and needed.items() <= traits.items():
                return earlier
        return self.findings.get(finding(pattern, fault, cause(fault, traits)).key)

    def add(self, pattern: str, fault: Fault, traits: Traits, why: str = "") -> tuple[Finding, bool]:
        """Enter a shrunk failure. Returns its finding, and whether that is new."""
        new = finding(pattern, fault, why or cause(fault, traits))
        if not why and new.key not in self.findings and (earlier := self._in_like_surroundings(pattern, fault, traits)):
            return earlier, False
        new.traits = traits
        entered = self.findings.setdefault(new.key, new)
        if not why and NEAR_MISS not in traits and fault.kind != Kind.KERNEL:
            self._shrunk.append(((pattern, fault.kind, fault.symptom), traits, entered))
        return entered, entered is new

    def _in_like_surroundings(self, pattern: str, fault: Fault, traits: Traits) -> Finding | None:
        """A near miss or a scope can survive shrinking only because it keeps the site from being fused, which lays
        bare a fault of its surroundings. An error's wording is telling enough to allow other options of those.
        """
        for signature, needed, earlier in self._shrunk:
            if signature == (pattern, fault.kind, fault.symptom) and (around := _surroundings(needed)):
                alike = fault.kind == Kind.INVALID and SURROUNDINGS & around.keys() & traits.keys()
                if alike or around.items() <= traits.items():
                    return earlier
        return None
