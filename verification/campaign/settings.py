"""What a run tests. It travels to the workers, each of which loads the subject and the patterns for itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

from fusecheck.generators import Pattern
from fusecheck.generators.families import FAMILIES, MUTATED
from fusecheck.generators.mutation.seeds import SEEDS
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe

from ..base.errors import BadInput
from ..kernels.cases import named_operators, pattern_of
from ..runtimes.pool import DEFAULT_RUNTIMES, canonical
from ..subjects.loading import load_module
from ..subjects.subject import Limits, Subject

KERNELS = "kernels"  # in place of a subject, where the runtimes themselves are tested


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
    rule_names: Mapping[str, str] = field(default_factory=dict)  # the subject's, by the name of each one's pattern
    sources: Mapping[str, Path] = field(default_factory=dict)  # the user's models, by the name of each one's seed
    named_sources: frozenset[str] = frozenset()  # those that were named one by one, and not found in a folder
    samples_devices: bool = False  # a neighbourhood runs on the CPU, and only some of its cases on the other runtimes
    tests_kernels: bool = False  # there is no subject, and `patterns` maps each name to an operator

    @classmethod
    def of(cls, subject: str, patterns: Mapping[str, str | Pattern], claims: Iterable[str] | None) -> Self:
        """Whoever says what their own pattern is fused as wants it fused, unless `claims` are given and empty."""
        own = {name: cls(subject, patterns).pattern(name) for name, source in patterns.items() if source != name}
        named = None if claims is None else [*claims]
        claimed = frozenset([*(named or ()), *(name for name in own if own[name].fused_as and named != [])])
        if unknown := claimed - patterns.keys():
            raise BadInput(f"the claim {min(unknown)} names no pattern of this run, which has {', '.join(patterns)}")
        if unfused := [name for name in claimed if (not own[name].fused_as if name in own else name in MUTATED)]:
            raise BadInput(f"{min(unfused)} has no fusion behind it, so nothing can be claimed of it")
        return cls(subject, patterns, claims=claimed)

    @classmethod
    def of_kernels(cls, names: Sequence[str], runtimes: Iterable[str]) -> Self:
        """Each operator is a pattern: those that are named, or all. The runtimes are required."""
        patterns = {pattern_of(operator): operator for operator in named_operators(names)}
        required = tuple(dict.fromkeys(map(canonical, runtimes))) or DEFAULT_RUNTIMES[:1]
        return cls(KERNELS, patterns, required, default_patterns=not names, tests_kernels=True)

    def with_sources(self, paths: Sequence[Path]) -> Self:
        """Then only the seeds run, and the patterns that the user named."""
        if not paths:
            return self
        files, given = files_in(paths), {path.resolve() for path in paths}
        patterns = {**({} if self.default_patterns else self.patterns), SEEDS: SEEDS}
        named = frozenset(name for name, file in files.items() if file in given)
        return replace(self, patterns=patterns, sources=files, named_sources=named, default_patterns=False)

    def with_rules(self, rules: Mapping[str, str]) -> Self:
        """Each rule is a pattern. The rules take the place of the default patterns, and share the seeds among them."""
        if not rules or self.rule_names:
            return self
        if clash := rules.keys() & self.patterns.keys():
            raise BadInput(f"{min(clash)} names both a rule and a declared pattern; rename one")
        named = {} if self.default_patterns else {name: s for name, s in self.patterns.items() if name != SEEDS}
        return replace(self, patterns=dict.fromkeys(rules, SEEDS) | named, rule_names=rules, default_patterns=False)

    @property
    def subject_name(self) -> str:
        return self.subject if isinstance(self.subject, str) else self.subject.name

    def pattern(self, name: str) -> Pattern:
        source = self.patterns[name]
        if source == SEEDS:  # it has no graph of its own, and each recipe brings a seed
            return MUTATED[SEEDS]
        return source if isinstance(source, Pattern) else _declared(source)[name]


def named_patterns(arguments: Iterable[str | Pattern]) -> dict[str, str | Pattern]:
    found: dict[str, str | Pattern] = {}
    for argument in arguments:
        if isinstance(argument, Pattern):
            found[argument.name] = argument
        else:
            found.update(dict.fromkeys(_declared(argument), anchored(argument)))
    return found or {name: name for name in PATTERNS}


def files_in(paths: Iterable[Path]) -> dict[str, Path]:
    """By the name of each one's seed."""
    found: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise BadInput(f"{path} does not exist")
        inside = sorted(path.rglob("*.onnx")) if path.is_dir() else [path]
        for file in inside:
            name = (file.relative_to(path) if path.is_dir() else Path(file.name)).with_suffix("").as_posix()
            found[str(file) if name in found else name] = file.resolve()
    if not found:
        raise BadInput(f"there is no .onnx file in {' or '.join(map(str, paths))}")
    return found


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
