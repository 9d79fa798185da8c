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
LAST_RELEASE = "96ff6a9"  # 0.2.0
VERDICTS = 0, 1, 4  # the exit statuses that are one


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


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
    """Of a process and all its descendants. They are sampled every 30 ms, as some are never waited for."""
    start, peak, spent = time.perf_counter(), 0, {}
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = process, *process.children(recursive=True)
            spent |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.03)
    if process.returncode not in statuses:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - start, peak / 1e6, sum(spent.values()))


def installed(folder: Path, program: str, *requirements: str) -> Path:
    """A program in an environment of its own, which is kept in the folder."""
    path = folder / program / Path(sys.executable).parent.name / program
    if not path.exists():
        run(sys.executable, "-m", "venv", folder / program)
        run(path.with_name("pip"), "install", *requirements)
    return path


def last_release(folder: Path) -> Path:
    return installed(folder, "fusecheck", f"git+{Path(__file__).resolve().parents[1].as_uri()}@{LAST_RELEASE}")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(cells: Sequence[str] = ("Measure", "fusecheck", "Peer", "Ratio")) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")
