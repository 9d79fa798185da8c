"""Reads a baseline. What version 0.1 did not write is filled in here, so that the gate knows one form alone."""

import gzip
import json
import tomllib
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.recipes import core, described

from ...base.errors import BadInput
from ...base.files import check_outputs
from ..certify import THOROUGH_FROM
from ..report import FLOAT64
from ..settings import Settings
from .baseline import FORMAT, AcceptedFinding, Baseline, Content, PatternRecord, converted, read


def opened(path: Path | None, updating: bool, settings: Settings) -> Baseline | None:
    """Load it before a run, so that the run does not end by failing to read or write the file."""
    if updating:
        check_outputs([path], ())
    return load(path, settings) if path and (path.exists() or not updating) else None


def load(path: Path, settings: Settings) -> Baseline:
    return parsed(path, read(path, tomllib.loads), settings)


def parsed(path: Path, tables: dict[str, Any], settings: Settings) -> Baseline:
    if tables.get("format") != FORMAT:
        found = f"has format {tables['format']!r}" if "format" in tables else "has no format line"
        raise BadInput(f"the baseline {path} {found}, and this fusecheck reads format {FORMAT}")
    content = converted(path, tables, Content)
    baseline = Baseline(path, content.seed, content.examples, {}, {})
    for name, table in content.patterns.items():
        digest = str(table.pop("fixed_set", ""))
        record = baseline.patterns[name] = converted(path, table, PatternRecord, f"patterns.{name}")
        if "cases" not in table:
            record.cases = _cases_of_version_0_1(
                name, digest, baseline.examples_of(name) >= THOROUGH_FROM, record.own, settings
            )
        if "unverified" not in table:
            _migrate_counted(name, record, bool(digest))
            baseline.notes.append(f"The baseline {path} does not say which cases were verified; update it.")
    for key, table in content.findings.items():
        finding = baseline.findings[key] = converted(path, table, AcceptedFinding, f"findings.{key}")
        if "shown_in" not in table and (home := baseline.patterns.get(key.rsplit("-", 2)[0])):
            # It is held to its count, in any of the cases. A fault that only a runtime sees had no count.
            finding.shown_in = home.cases
            if "fixed_cases" not in table or (finding.runtime and not finding.fixed_cases):
                finding.fixed_cases = len(home.cases)
    return baseline


@cache
def _released() -> dict[str, dict[str, list[str]]]:
    """The names of the fixed cases in version 0.1, by pattern and by the hash of the set: the smaller set first."""
    return dict(json.loads(gzip.decompress((files(__package__) / "cases_of_0.1.json.gz").read_bytes())))


def _cases_of_version_0_1(name: str, digest: str, thorough: bool, own: bool, settings: Settings) -> list[str]:
    """That version stored a hash in place of the cases. A user's own pattern had only the near misses of that time."""
    if (sets := _released().get(name)) and not own:
        return sets.get(digest) or list(sets.values())[-1 if thorough else 0]
    if name not in settings.patterns:
        return []
    pins = {pin for each in _released().values() for cases in each.values() for case in cases for pin in case.split()}
    cases = core(settings.pattern(name), thorough)
    return [described(case) for case in cases if NEAR_MISS not in case or f"{NEAR_MISS}={case[NEAR_MISS]}" in pins]


def _migrate_counted(name: str, record: PatternRecord, generated: bool) -> None:
    """The first release only counted the cases that ran, and did not mark a user's own patterns.

    So any case may lack a kernel, as long as the counts hold. A variant that was not fused may have become an operator
    that nothing defines, and so may a near miss, if no variant was fused at all.
    """
    record.own |= generated and not get_close_matches(name, _released(), 1, 0.75)
    variants = [case for case in record.cases if NEAR_MISS not in case]
    unfused = [case for case in variants if case not in record.fused] if len(variants) > len(record.fused) else []
    record.unverified = dict.fromkeys(record.runs, record.cases)
    if unfused:
        record.unverified[FLOAT64] = unfused if record.fused else record.cases
