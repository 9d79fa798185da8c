"""Tells one exception of a subject from another."""

import traceback
from pathlib import Path


def described(error: BaseException) -> tuple[str, str]:
    """Its message, and the statement that raised it. Line numbers and file names would change with every release.

    A pass manager wraps every failure in the same words, so the first cause counts.
    """
    frames = traceback.extract_tb(error.__traceback__)
    while isinstance(error.__cause__, Exception):
        error = error.__cause__
        frames = traceback.extract_tb(error.__traceback__) or frames
    own = [frame.line or "" for frame in frames if Path(frame.filename) != Path(__file__).with_name("host.py")]
    return " ".join("".join(traceback.format_exception_only(error)).split())[:400], own[-1][:100] if own else ""
