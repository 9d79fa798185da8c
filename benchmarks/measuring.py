"""How every benchmark times things, and prints them."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import no_telemetry  # noqa: F401

import psutil

FUSECHECK = str(Path(sys.executable).with_name("fusecheck"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def best(*actions: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each action's shortest time. They take turns, so that a busy moment hits them alike."""

    def seconds(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    return [min(times) for times in zip(*([seconds(action) for action in actions] for _ in range(rounds)), strict=True)]


def run(*command: object, folder: Path | None = None) -> None:
    result = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stdout + result.stderr)


def cost(*command: object, statuses: Sequence[int] = (0,)) -> Cost:
    """The time of a whole process, and its peak resident memory with that of its children, sampled every 20 ms."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode not in statuses:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - start, peak / 1e6)


def cpu_seconds(*command: object) -> float:
    """Of a process and all its descendants, sampled every 50 ms, since some are killed and never waited for."""
    process, spent = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), {}
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in process, *process.children(recursive=True):
                spent[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(0.05)
    return sum(spent.values())


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(cells: Sequence[str] = ("Measure", "fusecheck", "Peer", "Ratio")) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")
