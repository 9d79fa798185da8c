"""Keeps what the watched functions do, until it is judged. Nothing is raised into a test, which could catch it."""

import hashlib
import pickle
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ...base.errors import BadInput
from ...base.files import write
from ..corpus import name_for
from .calls import Call, Seen
from .tally import Outcome, Record
from .verdicts import verdict_on

EVERY_WATCH = ""
LARGEST_IN_MEMORY = 1 << 24  # bytes of one pair


class _Thread(threading.local):
    muted: frozenset[str] = frozenset()  # the watches that record nothing in this thread for now


class Recorder:
    """`problems` are those of the user's options, such as a corpus that cannot be written."""

    def __init__(self, runtimes: Sequence[str], corpus: Path | None) -> None:
        self.problems: list[str] = []
        self._runtimes, self._corpus, self._thread = runtimes, corpus, _Thread()
        self._waiting: deque[tuple[str, Seen | IO[bytes] | None]] = deque()  # None is a call that raised
        self._verdicts: dict[object, tuple[Outcome, str]] = {}
        self._seeds: defaultdict[str, set[bytes]] = defaultdict(set)

    def observe(self, watch: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make the call. One that it makes of itself is only a step, whose result need not be a whole rewrite."""
        __tracebackhide__ = True
        if self._thread.muted & {watch, EVERY_WATCH}:
            return function(*args, **kwargs)
        with self._muting(EVERY_WATCH):
            call = Call(function, args, kwargs)
        try:
            with self._muting(*([watch] if call.has_one_model else [])):
                result = function(*args, **kwargs)
        except BaseException:
            self._waiting.append((watch, None))
            raise
        with self._muting(EVERY_WATCH):
            self._waiting.extend([(watch, _put_aside(seen)) for seen in call.ended_with(result)])
        return result

    def judge(self, test: str) -> list[Record]:
        """Judge the calls that have ended since the last time, as this test's."""
        records = []
        with self._muting(EVERY_WATCH):  # the judge may use a function that is watched
            for _ in range(len(self._waiting)):
                watch, kept = self._waiting.popleft()
                seen = kept if kept is None or isinstance(kept, Seen) else _taken_back(kept)
                outcome, detail = self._verdict(seen) if seen else (Outcome.RAISED, "")
                records.append(Record(watch, test, outcome.value, detail))
                if seen and outcome == Outcome.PASSED:
                    self._save_seed(test, seen.before)
        return records

    def _verdict(self, seen: Seen) -> tuple[Outcome, str]:
        key = _digest(seen.before), _digest(seen.after), seen.problem, seen.options
        if key not in self._verdicts:
            self._verdicts[key] = verdict_on(seen, self._runtimes)
        return self._verdicts[key]

    def _save_seed(self, test: str, original: bytes) -> None:
        """The name does not depend on the model, so that a test with random weights replaces its seed."""
        if not self._corpus or _digest(original) in (saved := self._seeds[test]):
            return
        saved.add(_digest(original))
        try:
            write(self._corpus / f"{name_for(test)}{f'-{len(saved)}' if len(saved) > 1 else ''}.onnx", original)
        except BadInput as error:
            self.problems.append(f"--fusecheck-corpus: {error}")
            self._corpus = None

    @contextmanager
    def _muting(self, *watches: str) -> Iterator[None]:
        earlier = self._thread.muted
        self._thread.muted = earlier.union(watches)
        try:
            yield
        finally:
            self._thread.muted = earlier


def _put_aside(seen: Seen) -> Seen | IO[bytes]:
    """Large models wait in a temporary file, since a test may rewrite one dozens of times."""
    if seen.before == seen.after:
        return Seen(problem=seen.problem)
    if len(seen.before) + len(seen.after) <= LARGEST_IN_MEMORY:
        return seen
    try:
        pickle.dump(seen, file := tempfile.TemporaryFile())  # noqa: SIM115
        file.seek(0)
    except OSError as error:
        return Seen(problem=f"cannot write a temporary file: {error.strerror}")
    return file


def _taken_back(file: IO[bytes]) -> Seen:
    with file:
        seen: Seen = pickle.load(file)
    return seen


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
