"""Output that appears whole or not at all, and never in the place of an input."""

import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import BinaryIO

from .errors import BadInput
from .scratch import clear_leftovers, temporary_name


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse an output that cannot be written, is named twice, or is one of `inputs`.

    Every command calls this before its work. `inputs` is consumed only if an output exists already.
    """
    files = [path for path in outputs if path and not _is_stream(path)]
    for first, second in combinations(files, 2):
        if is_same_file(first, second):
            raise BadInput(f"cannot write {second}: it is named for two outputs of this command")
    if existing := [path for path in files if path.exists()]:
        for source in inputs:
            if path := next((path for path in existing if is_same_file(path, source)), None):
                alias = "" if path == source else f" ({source})"
                raise BadInput(f"cannot write {path}: it is also an input of this command{alias}")
    for path in files:
        _check_writable(path)


def is_same_file(a: Path, b: Path) -> bool:
    """Through links, and in any case of letters where the file system ignores it."""
    return a.samefile(b) if a.exists() and b.exists() else Path(os.path.realpath(a)) == Path(os.path.realpath(b))


def _is_stream(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _check_writable(path: Path) -> None:
    """Create the folder of `path`, so that a long run does not end by failing to save."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: cannot create its folder ({error.strerror})") from error
    if path.is_dir():
        raise BadInput(f"cannot write {path}: it is a folder")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"cannot write {path}: permission denied")
    clear_leftovers(Path(os.path.realpath(path)).parent)


@contextmanager
def replacing(path: Path, sources: Sequence[Path] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block succeeds.

    Nobody may read it who could not read the file that it replaces, and each of the `sources` that it copies from.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{temporary_name()}.part")
    try:
        if _is_stream(path):  # a device or a pipe must not be swapped for a file
            with path.open("wb") as stream:
                yield stream
            return
        _check_writable(path)
        mode = _common_mode([*sources, target] if target.exists() else sources)
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as stream:
            yield stream
        if mode:
            draft.chmod(mode)
        draft.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _common_mode(files: Sequence[Path]) -> int | None:
    """The permissions that all of them grant. The owner may always write, so that the next run can replace it."""
    mode = 0o777
    for file in files:
        mode &= file.stat().st_mode
    return mode | stat.S_IWUSR if files else None


def write(path: Path, content: str | bytes, sources: Sequence[Path] = ()) -> None:
    with replacing(path, sources) as stream:
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Path, document: object) -> None:
    write(path, json.dumps(document, indent=2, allow_nan=False) + "\n")
