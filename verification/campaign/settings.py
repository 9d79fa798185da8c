"""What a run tests. It travels to the workers, each of which loads the subject and the patterns for itself."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Self

from fusecheck.generators import Pattern
from fusecheck.generators.families import FAMILIES, MUTATED
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe

from ..base.errors import BadInput
from ..subjects.loading import load_module
from ..subjects.subject import Limits, Subject


@dataclass(frozen=True)
class Settings:
    """`patterns` maps each name to the file or module that declares it, or to the pattern itself."""

    subject: str | Subject
    patterns: Mapping[str, str | Pattern]
    runtimes: tuple[str, ...] = ()
    claims: frozenset[str] = frozenset()
    limits: Limits = field(default_factory=Limits)
    strict: bool = False  # every default runtime must be there
    default_patterns: bool = False  # the user named none

    @classmethod
    def of(cls, subject: str, patterns: Mapping[str, str | Pattern], claims: Iterable[str]) -> Self:
        """Whoever brings a pattern of their own wants it fused."""
        claimed = frozenset([*claims, *(name for name, source in patterns.items() if source != name)])
        if unknown := claimed - patterns.keys():
            raise BadInput(f"the claim {min(unknown)} names no pattern of this run, which has {', '.join(patterns)}")
        if unfused := [name for name in claimed if name in MUTATED and patterns[name] == name]:
            raise BadInput(f"{min(unfused)} has no fusion behind it, so nothing can be claimed of it")
        return cls(subject, patterns, claims=claimed)

    @property
    def subject_name(self) -> str:
        return self.subject if isinstance(self.subject, str) else self.subject.name

    def pattern(self, name: str) -> Pattern:
        source = self.patterns[name]
        return source if isinstance(source, Pattern) else _declared(source)[name]


def named_patterns(arguments: Iterable[str | Pattern]) -> dict[str, str | Pattern]:
    found: dict[str, str | Pattern] = {}
    for argument in arguments:
        if isinstance(argument, Pattern):
            found[argument.name] = argument
        else:
            found.update(dict.fromkeys(_declared(argument), anchored(argument)))
    return found or {name: name for name in PATTERNS}


def anchored(name: str) -> str:
    """A reference to a Python file that holds from any folder."""
    file, found, attribute = name.rpartition(".py")
    if found and "{" not in name and attribute[:1] in ("", ":"):
        return f"{Path(file + found).resolve()}{attribute}"
    return name


@cache
def _declared(source: str) -> dict[str, Pattern]:
    if built_in := (PATTERNS | MUTATED).get(source):
        return {source: built_in}
    module, _, attribute = (source, "", "") if source.endswith(".py") else source.rpartition(":")
    if not module:
        raise BadInput(
            f"unknown pattern {source!r}; use {', '.join(PATTERNS | FAMILIES)}, or a Python file that declares one"
        )
    try:
        members = vars(load_module(module))
        found = {p.name: p for name, p in members.items() if isinstance(p, Pattern) and attribute in ("", name)}
        for pattern in found.values():
            Recipe().case(pattern)
    except Exception as error:
        raise BadInput(f"cannot load patterns from {source}: {type(error).__name__}: {error}") from error
    if not found:
        raise BadInput(f"{source} declares no pattern")
    return found
