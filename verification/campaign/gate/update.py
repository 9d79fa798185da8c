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
from ..report import FLOAT64, PatternSummary, Report
from .baseline import FORMAT, Accuracy, document

HEADER = """\
# What `fusecheck certify --baseline` accepts. `--update-baseline` rewrites it, and keeps reasons and comments.
# worst_ratio is the worst error over what rounding allows. The gate runs the cases that are listed.
"""


def update(path: Path, report: Report) -> None:
    """Write the run's part of the file. Tests that run side by side each write theirs, hence the lock."""
    with FileLock(Path(tempfile.gettempdir(), f"fusecheck-{zlib.crc32(bytes(path.resolve())):x}.lock")):
        content: Any = document(path) if path.exists() else tomlkit.parse(HEADER)
        content.update(format=FORMAT, seed=report.graph_seed, examples=report.examples)
        _record_findings(content.setdefault("findings", tomlkit.table(True)), report)
        patterns = content.setdefault("patterns", tomlkit.table(True))
        for name, summary in report.patterns.items():
            entry = patterns.setdefault(name, tomlkit.table())
            if name not in PATTERNS | FAMILIES:
                entry["own"] = True
            _record_pattern(entry, summary)
        write(path, tomlkit.dumps(content))


def _record_findings(entries: Any, report: Report) -> None:
    for found in report.findings:
        entry = entries.setdefault(found.key, {"reason": entries.get(found.broad_key, {}).get("reason", "")})
        entry.update(cause=found.cause, fixed_cases=len(found.shown_in))
        if found.finding.runtime:
            entry["runtime"] = found.finding.runtime
        if not found.finding.known:
            _set_list(entry, "shown_in", sorted(found.shown_in))
    for key in entries.keys() - {found.key for found in report.findings}:
        if covers(report, key, entries[key].get("runtime", "")):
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
            types.setdefault(dtype, tomlkit.inline_table()).update(msgspec.structs.asdict(figures))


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


def covers(report: Report, key: str, runtime: str) -> bool:
    """Whether this run could have made that finding again."""
    ran = {"", *(device.runtime for device in report.provenance.devices)}
    return key.rsplit("-", 2)[0] in report.patterns and runtime in ran
