"""What one worker keeps between tasks."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from ...judge.finding import Finding
from ...runtimes.pool import Runtimes
from ...subjects.subject import Limits, Subject, start
from ...triage.shrinking import Traits
from ..settings import Settings

T = TypeVar("T")


class WorkerState:
    """`fatal` holds, by subject and pattern, the traits that hang or kill the subject. Each try costs a restart."""

    def __init__(self) -> None:
        self.runtimes = Runtimes()
        self.fatal: dict[tuple[str, str], list[tuple[Traits, Finding]]] = defaultdict(list)
        self.homes: dict[tuple[str, str], Traits | None] = {}  # by runtime and operator, where its cases start
        self._subjects: dict[tuple[str, Limits], Subject] = {}
        self._lock = threading.Lock()  # there is one process for each subject and runtime

    def subject(self, settings: Settings) -> Subject:
        if isinstance(settings.subject, Subject):
            return settings.subject
        if (key := (settings.subject, settings.limits)) not in self._subjects:
            self._subjects[key] = start(*key)
        return self._subjects[key]

    def perform(self, task: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            return task(self, *arguments)

    def close(self) -> None:
        self.runtimes.close()
        while self._subjects:
            self._subjects.popitem()[1].close()
