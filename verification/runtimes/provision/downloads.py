"""Fetches pinned files into the cache, for a runtime that needs more than its package."""

import hashlib
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs
from filelock import FileLock

from ...base.errors import Unavailable
from ..runtime import Runtime

Track = Callable[[Iterable[object], str, int], Iterable[object]]  # shows the progress of some steps


def cache_folder() -> Path:
    return Path(os.environ.get("FUSECHECK_CACHE") or platformdirs.user_cache_path("fusecheck")).resolve()


def home_of(name: str, recipe: Iterable[Path]) -> Path:
    """Each recipe has a folder of its own, so that two versions of fusecheck can share a cache."""
    content = b"".join(path.read_bytes() for path in sorted(recipe, key=lambda path: path.name))
    return cache_folder() / f"{name}-{hashlib.sha256(content).hexdigest()[:12]}"


def is_complete(root: Path) -> bool:
    return (root / "complete").exists()


def installed(root: Path, build: Callable[[], None], start: Callable[[], Runtime]) -> Runtime:
    """An interrupted build leaves no mark, and the next one starts over from the checked downloads."""
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root.with_suffix(".lock")):
            if is_complete(root):
                try:
                    return start()
                except Unavailable:
                    (root / "complete").unlink()
            shutil.rmtree(root, ignore_errors=True)
            build()
            (root / "complete").touch()
            return start()
    except OSError as error:
        raise Unavailable(f"cannot set up {root}: {error}") from error


def unpack(lists: Iterable[Path], root: Path, track: Track, sources: tuple[str, ...] = ()) -> None:
    """Each line of the `lists` has a digest, a folder and an address. Of a tar file, only the `sources` are taken."""
    import pooch
    from conda_package_streaming.extract import extract

    def fetch(line: str) -> None:
        digest, folder, url = line.split()
        name, destination = url.rpartition("/")[2], root / folder
        try:
            archive = pooch.retrieve(url, f"sha256:{digest}", name, cache_folder() / "downloads")
        except (OSError, ValueError) as error:
            raise Unavailable(f"cannot download {url}: {error}") from error
        destination.mkdir(parents=True, exist_ok=True)
        if name.endswith(".conda"):
            extract(archive, destination)
        elif name.endswith(".whl"):
            with zipfile.ZipFile(archive) as wheel:
                wheel.extractall(destination)
        else:
            with tarfile.open(archive, "r|xz") as source:
                for member in source:
                    member.name = member.name.partition("/")[2]
                    if member.isfile() and member.name.startswith(sources):
                        source.extract(member, destination)

    pooch.get_logger().setLevel("ERROR")
    lines = [line for path in lists for line in path.read_text(encoding="utf-8").splitlines()]
    for _ in track(map(fetch, lines), "Downloading", len(lines)):
        pass
