"""Output that appears whole or not at all."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import BadInput


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block succeeds."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(4)}.part")
    try:
        if target.exists() and not target.is_file():  # a device or a pipe must not be swapped for a file
            with path.open("wb") as stream:
                yield stream
            return
        check_writable(path)
        with draft.open("xb") as stream:
            yield stream
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def check_writable(path: Path) -> None:
    """Create the folder of `path`, so that a long run does not end by failing to save."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: cannot create its folder ({error.strerror})") from error
    if path.is_dir():
        raise BadInput(f"cannot write {path}: it is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"cannot write {path}: permission denied")


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Path, document: object) -> None:
    write(path, json.dumps(document, indent=2, allow_nan=False) + "\n")
