"""Temporary files and folders. Each is named for its process, so that a later run can clear what a killed one left."""

import errno
import os
import re
import secrets
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from .errors import BeyondLimit

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
SPARE_BYTES = 1 << 20  # a disk that cannot take this much more counts as full


def _prefix() -> str:
    """A process number means something on one machine only, and a folder may be shared by several."""
    return f"fusecheck-{zlib.crc32(socket.gethostname().encode()):08x}"


def temporary_name() -> str:
    return f"{_prefix()}-{os.getpid()}-{secrets.token_hex(4)}"


def clear_leftovers(folder: Path) -> None:
    """Delete the temporary files and folders in `folder` whose process has ended."""
    for path in folder.glob(f"*{_prefix()}-*"):
        named = re.fullmatch(rf"\.?{_prefix()}-(\d+)-[0-9a-f]{{8}}(\.part)?", path.name)
        if named and not psutil.pid_exists(int(named[1])):
            with suppress(OSError):  # it may be another user's
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read."""
    clear_leftovers(parent := Path(tempfile.gettempdir()))
    (folder := parent / temporary_name()).mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # a session may keep a file open, which Windows refuses to delete


def require_room(complaint: str, unfinished: Path | None = None) -> None:
    """Raise BeyondLimit if a tool failed because the disk is full, so that the tool is not blamed.

    Not every tool says so in its `complaint`. So this also tries to extend the `unfinished` file, or a new one.
    """
    cause = next((words for words in map(os.strerror, NO_ROOM) if words in complaint), "")
    try:
        with unfinished.open("ab") if unfinished else tempfile.TemporaryFile() as file:
            file.write(bytes(SPARE_BYTES))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno in NO_ROOM else cause
    if cause:
        raise BeyondLimit(f"cannot write temporary files: {cause}; free some space, or set TMPDIR")
