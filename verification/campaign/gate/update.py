"""Writes a run into a baseline. What the run did not cover stays as it is, as do reasons and comments."""

import tempfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from filelock import FileLock

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.patterns import PATTERNS

from ...base.files import write
from ...judge.finding import Kind
from ..report import FLOAT64, PatternSummary, Report
from .baseline import FORMAT, AcceptedFinding, Accuracy, read

HEADER = """\
# What `fusecheck certify --baseline` accepts. `--update-baseline` rewrites it, and keeps reasons and comments.
# worst_ratio is the worst error over what rounding allows. The gate runs the cases that are listed.
"""
NO_RESULT = Kind.CRASH, Kind.TIMEOUT


def update(path: Path, report: Report, verified: bool) -> str:
    """Write the run's part of the file if the run is `verified`, and return a note that says what was done.

    A run that verified too little would replace what is known by nothing.
    """
    if not verified:
        return f"The baseline {path} was left alone, since this run would not pass it."
    # Tests that run side by side each write their part.
    with FileLock(Path(tempfile.gettempdir(), f"fusecheck-{zlib.crc32(bytes(path.resolve())):x}.lock")):
        write(path, tomlkit.dumps(with_run(path, report)))
    return f"Wrote the baseline {path}."


def with_run(path: Path, report: Report) -> Any:
    """The file's document as an update would leave it."""
    content: Any = read(path, tomlkit.parse) if path.exists() else tomlkit.parse(HEADER)
    content.update(format=FORMAT, seed=report.graph_seed, examples=content.get("examples", report.examples))
    _record_findings(content.setdefault("findings", tomlkit.table(True)), report)
    patterns = content.setdefault("patterns", tomlkit.table(True))
    sizes = {name: entry.get("examples", content["examples"]) for name, entry in patterns.items()}
    for name, summary in report.patterns.items():
        entry = patterns.setdefault(name, tomlkit.table())
        if name not in PATTERNS | FAMILIES:
            entry["own"] = True
        _keep_other_runtimes(entry, summary, sizes.get(name, summary.examples))
        _record_pattern(entry, summary)
        sizes[name] = summary.examples
    if len(set(sizes.values())) == 1:
        content["examples"] = min(sizes.values())
    for name, size in sizes.items():
        _set_size(patterns[name], size, content["examples"])
    return content


def _set_size(table: Any, size: int, inherited: int) -> None:
    if size == inherited:
        table.pop("examples", None)
    elif table.get("examples") != size:
        table["examples"] = size


def _keep_other_runtimes(entry: Any, summary: PatternSummary, earlier_size: int) -> None:
    """What a runtime that did not run was held to must not change with the rest of the pattern's entry."""
    others = {name: types for name, types in entry.get("runs", {}).items() if name not in summary.executed}
    for figures in (figures for types in others.values() for figures in types.values()):
        _set_size(figures, figures.get("examples", earlier_size), summary.examples)
    if others and "unverified" not in entry:  # the first release let any case lack a kernel
        entry["unverified"] = dict.fromkeys(others, summary.fixed_cases)


def _record_findings(entries: Any, report: Report) -> None:
    for found in report.findings:
        if found.pattern not in report.patterns and (found.key in entries or found.broad_key in entries):
            continue  # one reproducer does not tell in which of its pattern's cases it shows
        entry = entries.setdefault(found.key, {"reason": entries.get(found.broad_key, {}).get("reason", "")})
        entry.update(cause=found.cause, fixed_cases=len(found.shown_in))
        if found.finding.runtime:
            entry["runtime"] = found.finding.runtime
        if found.shown_in or not found.finding.known:
            _set_list(entry, "shown_in", sorted(found.shown_in))
    for key in entries.keys() - {found.key for found in report.findings}:
        if covers(report, key, msgspec.convert(entries[key].unwrap(), AcceptedFinding)):
            del entries[key]


def _record_pattern(entry: Any, summary: PatternSummary) -> None:
    entry.pop("fixed_set", None)  # `cases` takes its place
    _set_list(entry, "cases", summary.fixed_cases)
    _set_list(entry, "fused", sorted(variant for variant, is_fused in summary.fixed_variants.items() if is_fused))
    unverified = entry.setdefault("unverified", tomlkit.table())
    seen = {f"{FLOAT64}: {why}": list[str]() for why in summary.could_not_judge} | summary.unverified
    for reason in unverified.keys() - seen.keys():
        if reason.partition(":")[0] in (FLOAT64, *summary.executed):
            del unverified[reason]
    for reason, cases in seen.items():
        _set_list(unverified, reason, cases)
    runs = entry.setdefault("runs", tomlkit.table(True))
    for runtime in summary.executed:
        types, measured = runs.setdefault(runtime, tomlkit.table()), accuracy(summary, runtime)
        for dtype in types.keys() - measured.keys():
            del types[dtype]
        for dtype, figures in measured.items():
            table = types.setdefault(dtype, tomlkit.inline_table())
            table.update(executed=figures.executed, worst_ratio=figures.worst_ratio)
            table.pop("examples", None)


def _set_list(table: Any, name: str, entries: list[str]) -> None:
    if table.get(name) != entries:
        table[name] = tomlkit.item(entries).multiline(bool(entries))


def accuracy(summary: PatternSummary, runtime: str) -> dict[str, Accuracy]:
    """The runtime's figures by type, from the device that did worst."""
    found: dict[str, Accuracy] = {}
    for run in summary.runs:
        if run.runtime == runtime and run.executed:
            other = found.get(run.type, Accuracy(run.executed, 0.0))
            worst = max(other.worst_ratio, round(run.worst_fixed_ratio, 2))
            found[run.type] = Accuracy(min(other.executed, run.executed), worst)
    return found


def covers(report: Report, key: str, entry: AcceptedFinding) -> bool:
    """Whether this run could have made that finding again."""
    pattern, replays = key.rsplit("-", 2)[0], [each for each in report.replays if each.key == key]
    if entry.runtime not in ("", *(device.runtime for device in report.provenance.devices)):
        return False
    if pattern not in report.patterns:
        return bool(replays) and all(each.is_gone for each in replays) and not entry.fixed_cases
    return _hidden(report, pattern, key, entry.runtime).isdisjoint(entry.shown_in)


def _hidden(report: Report, pattern: str, key: str, runtime: str) -> set[str]:
    """The fixed cases that could not show the finding, as they were not verified or the subject gave no result."""
    if key.startswith(tuple(f"{pattern}-{kind}-" for kind in NO_RESULT)):
        return set()
    unverified = report.patterns[pattern].unverified
    cases = {
        case for why, listed in unverified.items() if why.partition(":")[0] in (FLOAT64, runtime) for case in listed
    }
    return cases.union(*(b.shown_in for b in report.findings if b.pattern == pattern and b.finding.kind in NO_RESULT))
