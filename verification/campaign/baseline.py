"""The file that a release is held against: accepted findings, variants fused, and accuracy."""

import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError

from ..errors import BadInput
from ..files import check_writable, write

FORMAT = 1
FLAGS = "--update-baseline, or from pytest with --fusecheck-update-baseline"
HEADER = """\
# What `fusecheck certify --baseline` accepts. `--update-baseline` rewrites it, and keeps reasons and comments.
# worst_ratio is the worst error over what rounding allows. fixed_set identifies the cases that were counted.
"""
# A list stands for entries of that form, and the key * for any name.
_RUN = {"executed": int, "worst_ratio": float}
_FINDING = {"reason": str, "cause": str, "runtime": str, "fixed_cases": int}
_PATTERN = {"fixed_set": str, "fused": [str], "runs": {"*": {"*": _RUN}}}
_SCHEMA = {"format": int, "seed": int, "examples": int, "findings": {"*": _FINDING}, "patterns": {"*": _PATTERN}}


@dataclass(frozen=True)
class Baseline:
    seed: int
    examples: int
    findings: dict[str, dict[str, Any]]
    patterns: dict[str, dict[str, Any]]


def _document(path: Path) -> tomlkit.TOMLDocument:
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
    if path and updating:
        check_writable(path)
    return load(path) if path and (path.exists() or not updating) else None


def load(path: Path) -> Baseline:
    content = _document(path).unwrap()
    if content.get("format") != FORMAT:
        found = f"has format {content['format']!r}" if "format" in content else "has no format line"
        raise BadInput(f"the baseline {path} {found}, and this fusecheck reads format {FORMAT}")
    problem = _misfit(content, _SCHEMA, "")
    if problem := problem or next(
        (f"{name} is missing" for name in ("seed", "examples", "patterns") if name not in content), ""
    ):
        raise BadInput(f"in the baseline {path}, {problem}")
    return Baseline(content["seed"], content["examples"], content.get("findings", {}), content["patterns"])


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
    wanted = {int: "a whole number", float: "a number", str: "text in quotes", dict: "a table", list: "a list"}
    return f"{where} must be {wanted[form if isinstance(form, type) else type(form)]}"


def update(path: Path, report: dict[str, Any]) -> Baseline:
    """Tests that run side by side each write their part, hence the lock."""
    with FileLock(Path(tempfile.gettempdir(), f"fusecheck-{zlib.crc32(bytes(path.resolve())):x}.lock")):
        write(path, _updated(path, report))
        return load(path)


def _updated(path: Path, report: dict[str, Any]) -> str:
    """What this run did not cover, such as another pattern or an absent runtime, stays as it is."""
    document: Any = _document(path) if path.exists() else tomlkit.parse(HEADER)
    document.update(format=FORMAT, seed=report["graph_seed"], examples=report["examples"])
    findings = document.setdefault("findings", tomlkit.table(True))
    current = {found["key"]: found for found in report["findings"]}
    for key in [key for key in findings if key not in current and covers(report, key, findings[key])]:
        del findings[key]
    for key, found in current.items():
        entry = findings.setdefault(key, {"reason": ""})
        entry.update(cause=found["cause"], fixed_cases=found["fixed_cases"])
        if found["runtime"]:
            entry["runtime"] = found["runtime"]
    patterns = document.setdefault("patterns", tomlkit.table(True))
    for name, summary in report["patterns"].items():
        entry = patterns.setdefault(name, tomlkit.table())
        fused = sorted(variant for variant, is_fused in summary["fixed_variants"].items() if is_fused)
        entry["fixed_set"] = summary["fixed_set"]
        if entry.get("fused") != fused:
            entry["fused"] = tomlkit.item(fused).multiline(True)
        runs = entry.setdefault("runs", tomlkit.table(True))
        for runtime in summary["executed"]:
            types = runs.setdefault(runtime, tomlkit.table())
            measured = accuracy(summary, runtime)
            for dtype in [dtype for dtype in types if dtype not in measured]:
                del types[dtype]
            for dtype, figures in measured.items():
                types.setdefault(dtype, tomlkit.inline_table()).update(figures)
    return tomlkit.dumps(document)


def accuracy(summary: dict[str, Any], runtime: str) -> dict[str, dict[str, Any]]:
    """By type, for the device that did worst."""
    found: dict[str, dict[str, Any]] = {}
    for run in summary["runs"]:
        if run["runtime"] == runtime and run["executed"]:
            entry = found.setdefault(run["type"], {"executed": run["executed"], "worst_ratio": 0.0})
            entry["executed"] = min(entry["executed"], run["executed"])
            entry["worst_ratio"] = max(entry["worst_ratio"], round(run["worst_fixed_ratio"], 2))
    return found


def covers(report: dict[str, Any], key: str, entry: dict[str, Any]) -> bool:
    """Whether this run could have made that finding again."""
    ran = {"", *(device["runtime"] for device in report["devices"])}
    return key.rsplit("-", 2)[0] in report["patterns"] and entry.get("runtime", "") in ran
