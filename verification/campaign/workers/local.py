"""Where the tasks run: in this process, or in others on this machine. `cluster` adds other machines.

A task is a function whose first argument is its worker's `WorkerState`.
"""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from queue import PriorityQueue
from typing import Any, Protocol, TypeVar

from ...runtimes.process import Process
from ...runtimes.worker import serve
from .worker_state import WorkerState

T = TypeVar("T")
SECONDS_PER_TASK = 3600
YOUNG_OBJECTS = 50_000  # between collections. A case makes thousands, and each pass over the modules costs a case


class Workers(Protocol):
    def submit(self, among: Sequence[str], task: Callable[..., T], *arguments: Any) -> Future[T]: ...

    def on_each(self, task: Callable[..., T], *arguments: Any) -> dict[str, T]:
        """The task's result by the worker's name."""

    def has_any(self, among: Sequence[str]) -> bool: ...

    def close(self) -> None: ...


class _OnThisMachine:
    def __init__(self, size: int, perform: Callable[..., Any]) -> None:
        self._size, self._perform, self._threads = size, perform, ThreadPoolExecutor(size)

    def submit(self, among: Sequence[str], task: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._threads.submit(self._perform, task, *arguments)

    def on_each(self, task: Callable[..., T], *arguments: Any) -> dict[str, T]:
        """One answers for all, since they are alike. So the others start only when there is work for them."""
        return dict.fromkeys(map(str, range(self._size)), _awaited(self.submit((), task, *arguments)))

    def has_any(self, among: Sequence[str]) -> bool:
        return True

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _awaited(future: Future[T]) -> T:
    """On Windows, Ctrl-C does not end a wait without a time limit."""
    while not wait([future], 0.5).done:
        pass
    return future.result()


class ThisProcess(_OnThisMachine):
    """The only worker that can take a subject or a pattern as an object."""

    def __init__(self, state: WorkerState) -> None:
        super().__init__(1, state.perform)


class LocalProcesses(_OnThisMachine):
    def __init__(self, size: int) -> None:
        super().__init__(size, self._call)
        # The workers fill the cores already.
        environment = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__]
        self._processes = [Process(command, environment.copy, grace=2) for _ in range(size)]
        self._idle: PriorityQueue[int] = PriorityQueue()  # the first are the ones that have started
        for index in range(size):
            self._idle.put(index)

    def _call(self, task: Callable[..., Any], *arguments: Any) -> Any:
        index = self._idle.get()
        try:
            return self._processes[index].call("perform", task, *arguments, seconds=SECONDS_PER_TASK)
        finally:
            self._idle.put(index)

    def close(self) -> None:
        super().close()
        for process in self._processes:
            process.close()


if __name__ == "__main__":
    gc.set_threshold(YOUNG_OBJECTS)
    gc.freeze()
    with closing(WorkerState()) as own:
        serve(own.perform)
