"""The file that a release is held against: its cases, accepted findings, variants fused, gaps and accuracy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tomllib import TOMLDecodeError
from typing import Annotated, Any, TypeVar

import msgspec
from tomlkit.exceptions import TOMLKitError

from ...base.errors import BadInput

FORMAT = 1
FLAGS = "--update-baseline, or from pytest with --fusecheck-update-baseline"
Count = Annotated[int, msgspec.Meta(ge=0)]
T = TypeVar("T")


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    """An unknown entry is an error, since a misspelt one would switch a check off."""


class AcceptedFinding(_Table):
    reason: str = ""
    cause: str = ""
    runtime: str = ""
    fixed_cases: Count = 0
    shown_in: list[str] = msgspec.field(default_factory=list)


class Accuracy(_Table):
    executed: Count = 0
    worst_ratio: Annotated[float, msgspec.Meta(ge=0, le=1e300)] = 1.0
    examples: Count | None = None  # of the run that measured it, if the pattern has had another size since


class PatternRecord(_Table):
    """`own` marks a pattern that the user declares. A key of `unverified` is a place, with or without a reason."""

    own: bool = False
    examples: Count | None = None  # if it differs from the file's
    cases: list[str] = msgspec.field(default_factory=list)
    fused: list[str] = msgspec.field(default_factory=list)
    unverified: dict[str, list[str]] = msgspec.field(default_factory=dict)
    runs: dict[str, dict[str, Accuracy]] = msgspec.field(default_factory=dict)  # by runtime and type

    def accepted(self, reason: str) -> list[str] | None:
        """The fixed cases that may stay unverified for this reason, as in "cpu: no kernel". None if none may."""
        return self.unverified.get(reason, self.unverified.get(reason.partition(":")[0]))


class Content(_Table):
    """The tables in it are converted one by one, so that an error can name them."""

    format: int
    seed: int
    examples: Count
    patterns: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)
    findings: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    path: Path
    seed: int
    examples: int
    findings: dict[str, AcceptedFinding]
    patterns: dict[str, PatternRecord]
    notes: list[str] = field(default_factory=list)

    def examples_of(self, pattern: str) -> int:
        own = self.patterns.get(pattern, PatternRecord()).examples
        return self.examples if own is None else own


def read(path: Path, parse: Callable[[str], T]) -> T:
    """tomlkit keeps the comments for an update, and tomllib is many times as fast."""
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise BadInput(f"the baseline {path} does not exist; write it with {FLAGS}") from error
    except OSError as error:
        raise BadInput(f"cannot read the baseline {path}: {error.strerror}") from error
    except (UnicodeError, TOMLKitError, TOMLDecodeError) as error:
        raise BadInput(f"the baseline {path} is not TOML in UTF-8: {error}") from error


def converted(path: Path, table: object, form: type[T], where: str = "") -> T:
    try:
        return msgspec.convert(table, form)
    except msgspec.ValidationError as error:
        raise BadInput(f"in the baseline {path}{where and f', under [{where}]'}: {error}") from error
