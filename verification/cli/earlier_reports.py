"""Replaces the reports of an earlier run before this one starts, so that none still says "passed" if it never ends."""

import html
import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from ..base.files import is_same_file, write
from ..subjects.loading import files_named_by
from .so_far import SoFar

REASON = "the run did not finish"
JUNIT = f"""<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="fusecheck" tests="1" failures="0" errors="1" skipped="0">
<testcase classname="fusecheck" name="run"><error message="Not verified: {REASON}."/></testcase>
</testsuite></testsuites>
"""
HTML = f'<!doctype html>\n<meta charset="utf-8">\n<title>fusecheck</title>\n<p>Not verified: {REASON}.</p>\n'
REPORT_WORDS = re.compile(r'passed|fusecheck|<testsuite|"command"', re.IGNORECASE)
START_BYTES = 1 << 20


def withdraw(options: Namespace, so_far: SoFar | None = None) -> None:
    """The files are not removed: CI takes a missing JUnit file for no failure, and the next report keeps the mode.

    A run that was stopped leaves what it had found `so_far`, also where there was no report yet.
    """
    document = {"format": 1, "command": options.command, "verdict": "not verified", "passed": False}
    document |= {"incomplete": True, "not_verified": [REASON], "findings": []}
    lines = []
    if so_far:
        seconds = {stage: round(each, 1) for stage, each in so_far.seconds().items()}
        document |= {"findings": so_far.findings, "goals": so_far.goals, "stage": so_far.stage, "seconds": seconds}
        lines = [f"{so_far.where_the_time_went()}.", *(f"{f['kind']}: {f['message']}" for f in so_far.findings)]
    unfinished = {
        "json": json.dumps(document, indent=2) + "\n",
        "junit": JUNIT,
        "html": HTML + "".join(f"<p>{html.escape(line)}</p>\n" for line in lines),
        "markdown": f"## fusecheck {options.command}\n\n**Not verified: {REASON}.**\n",
    }
    for option, text in unfinished.items():
        if not (path := vars(options).get(option)):
            continue
        is_new = so_far and path.parent.is_dir() and not os.path.lexists(path)
        if is_new or (_is_report(path) and not _is_input(path, options, set(unfinished))):
            write(path, text)


def _is_report(path: Path) -> bool:
    """Which files hold a model's weights is known only once it is loaded, so nothing else may be touched."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    return b"\0" not in start and bool(REPORT_WORDS.search(start.decode(errors="replace")))


def _is_input(path: Path, options: Namespace, reports: set[str]) -> bool:
    others = {name: value for name, value in vars(options).items() if name not in reports}
    return any(file.is_file() and is_same_file(path, file) for file in _named_files(others))


def _named_files(options: dict[str, object]) -> Iterator[Path]:
    """Every file that these options name, or that is read from a folder which they name."""
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, str) and name in ("subject", "pattern"):
                yield from files_named_by(value)
            elif isinstance(value, Path):
                yield value
                yield from _read_from(value, name)


def _read_from(folder: Path, option: str) -> Iterator[Path]:
    """A report may lie in such a folder too, so not every file there counts."""
    if option == "inputs":
        yield from folder.glob("**/*.pb")
    elif option == "sources":
        yield from folder.glob("**/*.onnx")
    elif option == "out":
        for manifest in *folder.glob("*/finding.json"), *folder.glob("*/region.json"):
            yield from manifest.parent.iterdir()
