"""The file that a release is held against: accepted findings, variants fused, what was verified, and accuracy."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from fusecheck.generators.recipes import Pins

from ...base.errors import BadInput
from ...base.files import check_outputs

FORMAT = 1
FLAGS = "--update-baseline, or from pytest with --fusecheck-update-baseline"
# A list stands for entries of that form, and the key * for any name.
_RUN = {"executed": int, "worst_ratio": float}
_FINDING = {"reason": str, "cause": str, "runtime": str, "fixed_cases": int, "shown_in": [str]}
_PATTERN = {"own": bool, "fixed_set": str, "fused": [str], "unverified": {"*": [str]}, "runs": {"*": {"*": _RUN}}}
_SCHEMA = {"format": int, "seed": int, "examples": int, "findings": {"*": _FINDING}, "patterns": {"*": _PATTERN}}


@dataclass(frozen=True)
class AcceptedFinding:
    """A baseline of the first release has no `shown_in`, and no count for a fault that only a runtime sees."""

    reason: str = ""
    cause: str = ""
    runtime: str = ""
    fixed_cases: int | None = None
    shown_in: list[str] | None = None


@dataclass(frozen=True)
class Accuracy:
    executed: int = 0
    worst_ratio: float = 1.0


@dataclass(frozen=True)
class PatternRecord:
    """`own` marks a pattern that the user declares. A baseline of the first release has no `unverified`."""

    own: bool = False
    fixed_set: str = ""
    fused: list[str] = field(default_factory=list)
    unverified: dict[str, list[str]] | None = None
    runs: dict[str, dict[str, Accuracy]] = field(default_factory=dict)  # by runtime and type


@dataclass(frozen=True)
class Baseline:
    path: Path
    seed: int
    examples: int
    findings: dict[str, AcceptedFinding]
    patterns: dict[str, PatternRecord]


def fixed_set(cases: list[Pins]) -> str:
    return hashlib.sha256(repr(cases).encode()).hexdigest()[:8]


def document(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError as error:
        raise BadInput(f"the baseline {path} does not exist; write it with {FLAGS}") from error
    except OSError as error:
        raise BadInput(f"cannot read the baseline {path}: {error.strerror}") from error
    except (UnicodeError, TOMLKitError) as error:
        raise BadInput(f"the baseline {path} is not TOML in UTF-8: {error}") from error


def opened(path: Path | None, updating: bool) -> Baseline | None:
    """Before a run, so that it does not end by failing to read or write the file."""
    if updating:
        check_outputs([path], ())
    return load(path) if path and (path.exists() or not updating) else None


def load(path: Path) -> Baseline:
    content = document(path).unwrap()
    if content.get("format") != FORMAT:
        found = f"has format {content['format']!r}" if "format" in content else "has no format line"
        raise BadInput(f"the baseline {path} {found}, and this fusecheck reads format {FORMAT}")
    problem = _misfit(content, _SCHEMA, "")
    if problem := problem or next(
        (f"{name} is missing" for name in ("seed", "examples", "patterns") if name not in content), ""
    ):
        raise BadInput(f"in the baseline {path}, {problem}")
    findings = {key: AcceptedFinding(**entry) for key, entry in content.get("findings", {}).items()}
    patterns = {name: _record(**entry) for name, entry in content["patterns"].items()}
    return Baseline(path, content["seed"], content["examples"], findings, patterns)


def _record(runs: dict[str, dict[str, Any]] | None = None, **entry: Any) -> PatternRecord:
    typed = {name: {dtype: Accuracy(**run) for dtype, run in types.items()} for name, types in (runs or {}).items()}
    return PatternRecord(**entry, runs=typed)


def _misfit(value: Any, form: Any, where: str) -> str:
    """A misspelt name must not switch a check off."""
    if isinstance(form, dict) and isinstance(value, dict):
        for name, entry in value.items():
            inner = f"{where}.{name}".lstrip(".")
            if name not in form and "*" not in form:
                return f"{inner} is not a known entry; use {', '.join(form)}"
            if problem := _misfit(entry, form.get(name, form.get("*")), inner):
                return problem
        return ""
    if isinstance(form, list) and isinstance(value, list):
        return next(filter(None, (_misfit(entry, form[0], f"each entry of {where}") for entry in value)), "")
    if type(value) is form or (form is float and type(value) is int):
        return (
            "" if form is str or where == "seed" or 0 <= value < 1e300 else f"{where} must be finite and not negative"
        )
    wanted = {
        bool: "true or false",
        int: "a whole number",
        float: "a number",
        str: "text in quotes",
        dict: "a table",
        list: "a list",
    }
    return f"{where} must be {wanted[form if isinstance(form, type) else type(form)]}"
