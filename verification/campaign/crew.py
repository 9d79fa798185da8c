"""Where the work runs: in this process, or in workers on this machine. `cluster` adds other machines."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

from ..errors import BadInput, Unavailable
from ..runtimes.process import Process
from ..runtimes.runtime import PROVIDERS, runtime
from ..runtimes.worker import serve
from .settings import Settings

T = TypeVar("T")
SECONDS_PER_TASK = 3600
_one_at_a_time = threading.Lock()  # a process has one subject worker and one worker for each runtime


@dataclass
class Survey:
    """What one worker has. `devices` maps a runtime to its device and its ONNX Runtime version."""

    subject_version: str = ""
    target: str = ""
    problem: str = ""
    devices: dict[str, tuple[str, str]] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class Lane:
    """The workers that have the same devices."""

    devices: dict[str, tuple[str, str]]
    workers: list[str]


def survey(settings: Settings) -> Survey:
    try:
        subject = settings.loaded_subject()
        for name in settings.patterns:
            settings.pattern(name)
    except BadInput as error:
        return Survey(problem=str(error))
    found = Survey(subject.version, subject.target)
    for name in settings.runtimes or PROVIDERS:
        try:
            found.devices[name] = runtime(name).device, runtime(name).version
        except Unavailable as error:
            found.absent[name] = str(error)
    return found


def perform(function: Callable[..., T], *arguments: Any) -> T:
    with _one_at_a_time:
        return function(*arguments)


class Crew:
    """One worker: this process. It is the only one that can take a subject or a pattern as an object."""

    def __init__(self, size: int = 1) -> None:
        self.size, self._threads = size, ThreadPoolExecutor(size)

    def submit(self, workers: Sequence[str], function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._threads.submit(self._call, function, *arguments)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        return perform(function, *arguments)

    def surveys(self, settings: Settings) -> dict[str, Survey]:
        futures = {str(index): self.submit((), survey, settings) for index in range(self.size)}
        return {name: future.result() for name, future in futures.items()}

    def has_any(self, workers: Sequence[str]) -> bool:
        return True

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class LocalCrew(Crew):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        # The workers fill the cores already.
        environment = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__]
        self._processes = [Process(command, environment.copy, grace=2) for _ in range(size)]
        self._idle: SimpleQueue[Process] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        process = self._idle.get()
        try:
            result: T = process.call("perform", function, *arguments, seconds=SECONDS_PER_TASK)
            return result
        finally:
            self._idle.put(process)

    def close(self) -> None:
        super().close()
        for process in self._processes:
            process.close()


def lanes(surveys: dict[str, Survey], requested: Sequence[str]) -> tuple[list[Lane], dict[str, str]]:
    """One lane for each set of workers that share a device, and why each other runtime is left out."""
    if problem := next((found.problem for found in surveys.values() if found.problem), ""):
        raise BadInput(problem)
    holders: dict[tuple[str, tuple[str, str]], list[str]] = defaultdict(list)
    for worker, found in surveys.items():
        for entry in found.devices.items():
            holders[entry].append(worker)
    running = {name for name, _ in holders}
    absent = {name: why for found in surveys.values() for name, why in found.absent.items() if name not in running}
    if absent and (requested or not running):
        raise Unavailable(next(iter(absent.values())))
    by_workers: dict[tuple[str, ...], Lane] = {}
    for (name, device), workers in holders.items():
        by_workers.setdefault(tuple(workers), Lane({}, workers)).devices[name] = device
    return sorted(by_workers.values(), key=lambda lane: -len(lane.workers)), absent


if __name__ == "__main__":
    serve(perform)
