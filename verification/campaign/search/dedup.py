"""Sorts failing cases into buckets, one for each cause."""

import re

from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.mutation.mutator import SECOND_SITE, is_pruning
from fusecheck.generators.mutation.operands import OF_SHAPE
from fusecheck.generators.neighbours import is_chain
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import described

from ...judge.finding import Finding, Kind
from ...triage.buckets import ANY, Bucket, Causes, key_of
from ...triage.shrinking import Traits

# A fault that needs one option of these usually shows with several.
INCIDENTAL = ("opset", "sizes", "values", "rank", "epsilon", "groups")
# A fault that needs one of these shows with many spellings of the site.
SURROUNDINGS = {"after", "before", "bystander", "precision", "scope", "sites"}
# A tool that overlooks domains or scopes does so in every pass.
IN_ANY_PASS = ("foreign-domain", "shadowed")


def cause(finding: Finding, traits: Traits) -> str:
    """A bucket's cause: the finding's own if that is telling, or else the traits of the shrunk case. Never the seed."""
    if finding.origin:
        return f"{finding.cause} at: {finding.origin}"
    if finding.known or finding.kind in (Kind.CRASH, Kind.INTERFACE):
        return finding.cause
    if NEAR_MISS in traits:
        return traits[NEAR_MISS]
    if "seed" in traits:
        return _choices(traits)
    if finding.kind == Kind.INVALID:
        return finding.cause
    if around := _surroundings(traits):
        return described(around)
    return described(_needed(traits, INCIDENTAL))


def _needed(traits: Traits, incidental: tuple[str, ...] = ()) -> Traits:
    """The traits, with any option for a mutation: a fault that needs one of a node's part usually shows with others."""
    kept = {name: option for name, option in traits.items() if not is_pruning(name)}
    return {name: ANY if name in incidental or ": " in name else option for name, option in kept.items()}


def _choices(traits: Traits) -> str:
    """What sets a neighbour apart from its example, in words that the other neighbours with its fault share."""

    def general(name: str, option: str) -> str:
        if name == SECOND_SITE or name.endswith(": result"):
            return name.rpartition(": ")[2]
        if name.endswith(": source") or option == "an input":
            return f"an operand is {option}"
        if name.startswith("size ") and not option.isdecimal():
            return "dimensions"
        if option == "0" and name.startswith("size "):
            return "an empty tensor"
        if name.startswith("size ") or name.endswith(": shape") or option in OF_SHAPE:
            return "shapes"
        return re.sub(r"#\d+", "", name)

    named = {
        general(*trait) for trait in traits.items() if trait[0] not in ("seed", "position") and not is_pruning(trait[0])
    }
    return ", ".join(sorted(named)) or "the example"


def _retyped(choices: frozenset[str]) -> frozenset[str]:
    """The operands that they concern, if one changes a type. A value may come with its type, or be a choice apart."""
    parts = {choice.removesuffix(": type") for choice in choices}
    return frozenset(part for part in parts if ": " in part and parts != choices)


def _surroundings(traits: Traits) -> Traits:
    names = {*SURROUNDINGS, "type"} if SURROUNDINGS & traits.keys() else set()
    return {name: option for name, option in traits.items() if name in names}


def bug_behind(bucket: Bucket) -> str:
    """What the buckets of one bug share, in whatever pattern it shows, if that is known."""
    finding = bucket.finding
    if bucket.traits.get(NEAR_MISS) in IN_ANY_PASS and finding.kind in (Kind.WRONG, Kind.INVALID):
        return bucket.traits[NEAR_MISS]
    if finding.blamed_pass:
        return f"{finding.kind} {finding.blamed_pass}"
    if finding.kind not in (Kind.CRASH, Kind.INTERFACE, Kind.INVALID):  # other numbers say nothing of their cause
        return ""
    return f"{finding.kind} {list(finding.operators) or bucket.cause} {finding.cause}"


def home_of(operator: str) -> str:
    """The pattern under which a kernel's documented fault is filed, wherever it shows: the one most its own."""
    homes = [pattern for pattern in PATTERNS.values() if operator in pattern.fused_as]
    return min(homes, key=lambda pattern: len(pattern.fused_as)).name if homes else operator.rpartition(":")[2].lower()


def bucket_of(pattern: str, finding: Finding, why: str) -> Bucket:
    def key(text: str) -> str:
        runtime = finding.runtime if finding.kind == Kind.KERNEL else ""
        return key_of(pattern, finding.kind, f"{runtime} {text}")

    pattern = home_of(finding.known_in) if finding.known else pattern
    return Bucket(key(why), pattern, why, finding, key(finding.cause) if finding.origin else "")


def _signature(pattern: str, finding: Finding) -> tuple[str, ...]:
    return pattern, finding.kind, finding.cause, finding.origin


class Buckets(Causes):
    def __init__(self) -> None:
        super().__init__()
        self.merging = False  # by `bug_behind`. A baseline counts each key, so certify does not
        self._merged: dict[str, Bucket] = {}

    def explaining(self, pattern: str, finding: Finding, traits: Traits) -> Bucket | None:
        """The bucket that a failure would shrink to, if that is clear without shrinking it."""
        if earlier := self.cause_of(_signature(pattern, finding), traits):
            return earlier
        if "seed" in traits and not finding.origin:  # a neighbour of one choice has nothing to shrink
            alike = (b for *_, b in self.shrunk if b.pattern == pattern and "seed" in b.traits)
            near = (b for b in alike if b.finding.blamed_pass == pattern or b.traits["seed"] == traits["seed"])
            is_plain = len(traits) <= 2 and finding.kind in (Kind.INVALID, Kind.WRONG)
            return next((b for b in near if is_plain and b.cause == _choices(traits)), None)
        key = bucket_of(pattern, finding, cause(finding, traits)).key
        return self.by_key.get(key) or self._merged.get(key)

    def add(
        self, pattern: str, finding: Finding, traits: Traits, why: str = "", blames_rule: bool = False
    ) -> tuple[Bucket, bool]:
        """Enter a shrunk failure. Returns its bucket, and whether that is new. A rule's faults are filed under it."""
        new = bucket_of(finding.blamed_pass if blames_rule else pattern, finding, why or cause(finding, traits))
        unexplained = not (why or (finding.blamed_pass and self.merging)) and new.key not in self.by_key
        if unexplained and "seed" not in traits and (earlier := self._in_like_surroundings(pattern, finding, traits)):
            return earlier, False
        new.traits = traits
        bug = bug_behind(new)
        twins = (old for old in self.by_key.values() if bug_behind(old) == bug)
        twin = next(twins, None) if self.merging and bug and not blames_rule else None
        if twin := twin or (None if why or new.key in self.by_key else self._same_fault(new)):
            entered = self._merged[new.key] = twin
        else:
            entered = self.by_key.setdefault(new.key, new)
        if not why and NEAR_MISS not in traits and finding.kind != Kind.KERNEL:
            self.remember(_signature(pattern, finding), _needed(traits), entered)
        return entered, entered is new

    def _same_fault(self, new: Bucket) -> Bucket | None:
        """An earlier bucket of neighbours that the same choices break, or that fail with the same error."""

        def is_same(old: Bucket) -> bool:
            if (old.pattern, old.finding.blamed_pass, old.known) != (new.pattern, new.finding.blamed_pass, new.known):
                return False
            if Kind.KERNEL in (old.finding.kind, new.finding.kind) and old.finding.runtime != new.finding.runtime:
                return False
            # Without a rule to go by, the same choices in two examples may well break two rewrites.
            is_near = new.finding.blamed_pass or old.traits["seed"] == new.traits["seed"]
            errors = {(each.finding.kind, each.finding.cause, *each.finding.operators) for each in (old, new)}
            is_error = len(errors) == 1 and new.finding.kind == Kind.INVALID
            # Other shapes often only make room for the choice that matters.
            choices = {frozenset(_choices(each.traits).split(", ")) for each in (old, new)}
            is_alike = len(choices) == 1 or (
                len(others := {each - {"shapes"} for each in choices}) == 1 and all(others)
            )
            is_alike |= len(retyped := {*map(_retyped, choices)}) == 1 and all(retyped)
            is_repeated = old.finding.kind in (Kind.INVALID, Kind.WRONG) and any(map(is_chain, new.traits.items()))
            return is_error or bool(is_near and (is_alike or is_repeated))

        earlier = (old for old in self.by_key.values() if "seed" in old.traits and "seed" in new.traits)
        return next(filter(is_same, earlier), None)

    def _in_like_surroundings(self, pattern: str, finding: Finding, traits: Traits) -> Bucket | None:
        """An earlier bucket that fails alike, and needs surroundings that this case still has.

        A near miss or a scope can survive shrinking only because it keeps the site from being fused, which lays bare a
        fault of its surroundings. An error's wording is telling enough to allow other options of those.
        """
        for needed, earlier in self.failing_alike(_signature(pattern, finding)):
            if around := _surroundings(needed):
                alike = finding.kind == Kind.INVALID and SURROUNDINGS & around.keys() & traits.keys()
                if alike or around.items() <= traits.items():
                    return earlier
        return None
