"""Saves the reproducers of `check` and `audit`."""

from pathlib import Path

from ..judge.finding import Finding
from ..judge.request import Request
from ..reports.console import warn
from ..reproducers.folders import saving
from ..reproducers.regions import save_region


def saved_region(out: Path | None, finding: Finding, models: list[str], request: Request) -> Path | None:
    """Its folder, if one is asked for and can be written."""
    if out:
        with saving(warn):
            return save_region(out, finding, models, request)
    return None
