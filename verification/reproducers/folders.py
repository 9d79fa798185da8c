"""The folder that `--out` names: whether it can be written, and which reproducers it holds."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..base.errors import BadInput
from ..base.scratch import temporary_name
from .formats import CASE_FILE, REGION_FILE
from .writer import SHARED


def check_out(out: Path | None) -> None:
    """Refuse a folder that cannot be written. It is tried, since permissions do not tell what root may do."""
    if out is None:
        return
    try:
        nearest = next(folder for folder in (out, *out.absolute().parents) if os.path.lexists(folder))
        (probe := nearest / f".{temporary_name()}").mkdir()
        probe.rmdir()
    except OSError as error:
        raise BadInput(f"cannot write to {out}: it is not a writable folder ({error.strerror})") from error


@contextmanager
def saving(tell: Callable[[str], None]) -> Iterator[None]:
    """If the block cannot save its reproducer, `tell` why and go on. The verdict does not depend on the files."""
    try:
        yield
    except (BadInput, OSError) as error:
        tell(f"A reproducer was not saved: {error}.")


def reproducers_in(top: Path) -> list[Path]:
    """The reproducers at any depth, with `top` if it is one. One that has lost its manifest is among them."""

    def refuse(error: OSError) -> None:
        raise BadInput(f"cannot look for reproducers in {error.filename}: {error.strerror}") from error

    if not top.is_dir():
        return []
    found, seen = [], set()
    for folder, inner, files in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner.sort()
        if {CASE_FILE, REGION_FILE} & {*files} or (
            "reproduce.py" in files and {"before.onnx", "model.onnx"} & {*files}
        ):
            found.append(Path(folder))
            if SHARED in inner:  # the same finding, on stand-ins
                inner.remove(SHARED)
    return found
