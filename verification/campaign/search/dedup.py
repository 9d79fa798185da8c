"""Findings, one for each cause."""

import hashlib
import re
from dataclasses import replace

from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.mutation.mutator import is_pruning
from fusecheck.generators.patterns import PATTERNS

from ...compare.finding import Finding, Kind, symptom
from ..report import Bucket
from ..statistics import described
from ..workers.worker_state import Traits

ANY = "*"
# A fault that needs one option of these usually shows with several.
INCIDENTAL = ("opset", "sizes", "values", "rank", "epsilon", "groups")
# A fault that needs one of these shows with many spellings of the site.
SURROUNDINGS = {"after", "before", "bystander", "precision", "scope", "sites"}
# A tool that overlooks domains or scopes does so in every pass.
IN_ANY_PASS = ("foreign-domain", "shadowed")


def cause(fault: Finding, traits: Traits) -> str:
    """It depends on the shrunk case and not on the seed. An exception or an interface change names its own cause."""
    if fault.origin:
        return f"{fault.symptom} at: {fault.origin}"
    if fault.known or fault.kind in (Kind.CRASH, Kind.INTERFACE):
        return fault.symptom
    if NEAR_MISS in traits:
        return traits[NEAR_MISS]
    if fault.kind == Kind.INVALID:
        return fault.symptom
    if around := _surroundings(traits):
        return described(around)
    return described(_needed(traits, INCIDENTAL))


def _needed(traits: Traits, incidental: tuple[str, ...] = ()) -> Traits:
    """A fault that needs one mutation of a node's part usually shows with others of that part."""
    kept = {name: option for name, option in traits.items() if not is_pruning(name)}
    return {name: ANY if name in incidental or ": " in name else option for name, option in kept.items()}


def _surroundings(traits: Traits) -> Traits:
    names = {*SURROUNDINGS, "type"} if SURROUNDINGS & traits.keys() else set()
    return {name: option for name, option in traits.items() if name in names}


def bug_behind(found: Bucket) -> str:
    """What the findings of one bug share, in whatever pattern it shows, if that is known."""
    if found.traits.get(NEAR_MISS) in IN_ANY_PASS and found.kind in (Kind.WRONG, Kind.INVALID):
        return found.traits[NEAR_MISS]
    if found.culprit:
        return f"{found.kind} {found.culprit}"
    telling = found.kind in (Kind.CRASH, Kind.INTERFACE, Kind.INVALID)  # other numbers say nothing of their cause
    blamed = re.findall(r"op_type:(\w+)", found.message)[-1:]  # the checker names the node that it rejects
    return f"{found.kind} {blamed or found.cause} {symptom(found.message)}" if telling else ""


def home_of(operator: str) -> str:
    """The pattern under which a kernel's documented fault is filed, wherever it shows: the one most its own."""
    homes = [pattern for pattern in PATTERNS.values() if operator in pattern.fused_as]
    return min(homes, key=lambda pattern: len(pattern.fused_as)).name if homes else operator.rpartition(":")[2].lower()


def finding(pattern: str, fault: Finding, why: str) -> Bucket:
    def key(text: str) -> str:
        runtime = fault.runtime if fault.kind == Kind.KERNEL else ""
        return f"{pattern}-{fault.kind}-{hashlib.sha256(f'{runtime} {text}'.encode()).hexdigest()[:6]}"

    pattern = home_of(fault.known_in) if fault.known else pattern
    found = Bucket(key(why), fault.kind, pattern, why, fault.message, fault.runtime)
    return replace(
        found, known=fault.known, documented=fault.known, broad_key=key(fault.symptom) if fault.origin else ""
    )


def _signature(pattern: str, fault: Finding) -> tuple[str, ...]:
    return pattern, fault.kind, fault.symptom, fault.origin


class Buckets:
    def __init__(self) -> None:
        self.findings: dict[str, Bucket] = {}
        self.merging = False  # by `bug_behind`. A baseline counts each key, so certify does not
        self._merged: dict[str, Bucket] = {}
        self._shrunk: list[tuple[tuple[str, ...], Traits, Bucket]] = []

    def explaining(self, pattern: str, fault: Finding, traits: Traits) -> Bucket | None:
        """The finding that a failure would shrink to, if that is clear without shrinking it."""
        for signature, needed, earlier in self._shrunk:
            if signature == _signature(pattern, fault) and needed.items() <= _needed(traits).items():
                return earlier
        key = finding(pattern, fault, cause(fault, traits)).key
        return self.findings.get(key) or self._merged.get(key)

    def add(
        self, pattern: str, fault: Finding, traits: Traits, why: str = "", culprit: str = ""
    ) -> tuple[Bucket, bool]:
        """Enter a shrunk failure. Returns its finding, and whether that is new."""
        new = finding(pattern, fault, why or cause(fault, traits))
        unexplained = not (why or (culprit and self.merging)) and new.key not in self.findings
        if unexplained and (earlier := self._in_like_surroundings(pattern, fault, traits)):
            return earlier, False
        new.traits, new.culprit = traits, culprit
        bug = bug_behind(new)
        twins = (old for old in self.findings.values() if bug_behind(old) == bug)
        if self.merging and bug and (twin := next(twins, None)):
            entered = self._merged[new.key] = twin
        else:
            entered = self.findings.setdefault(new.key, new)
        if not why and NEAR_MISS not in traits and fault.kind != Kind.KERNEL:
            self._shrunk.append((_signature(pattern, fault), _needed(traits), entered))
        return entered, entered is new

    def _in_like_surroundings(self, pattern: str, fault: Finding, traits: Traits) -> Bucket | None:
        """A near miss or a scope can survive shrinking only because it keeps the site from being fused, which lays
        bare a fault of its surroundings. An error's wording is telling enough to allow other options of those.
        """
        for signature, needed, earlier in self._shrunk:
            if signature == _signature(pattern, fault) and (around := _surroundings(needed)):
                alike = fault.kind == Kind.INVALID and SURROUNDINGS & around.keys() & traits.keys()
                if alike or around.items() <= traits.items():
                    return earlier
        return None
