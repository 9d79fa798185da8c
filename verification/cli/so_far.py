"""How far a command has come. The working process keeps that in a file, which can be read even if it is stuck."""

import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..base.scratch import temporary_name

FILE = "FUSECHECK_SO_FAR"  # the variable that names the file


@dataclass
class SoFar:
    """`done` and `total` are the stage's own steps, and `on` is the input that it works on."""

    stage: str = "Starting"
    on: str = ""
    done: int = 0
    total: int = 0
    began: float = field(default_factory=time.time)  # the stage
    stepped: float = field(default_factory=time.time)  # its present step
    earlier: dict[str, float] = field(default_factory=dict)  # the seconds that other stages took
    goals: dict[str, int] = field(default_factory=dict)
    findings: list[dict[str, object]] = field(default_factory=list)

    def advance(self, stage: str, done: int, total: int, on: str) -> None:
        now = time.time()
        if stage != self.stage:
            self.earlier, self.began = self.seconds(), now
        self.stage, self.done, self.total, self.on, self.stepped = stage, done, total, on, now

    def seconds(self) -> dict[str, float]:
        """Of each stage, with the present one."""
        return self.earlier | {self.stage: self.earlier.get(self.stage, 0) + time.time() - self.began}

    def __str__(self) -> str:
        parts = [f"{self.stage}: {self.done:,} of {self.total:,}" if self.total else self.stage]
        if 0 < self.done < self.total:
            left = (self.stepped - self.began) / self.done * (self.total - self.done)
            parts[0] += f", about {max(left, 1):,.0f} s left"
        if self.goals:
            parts.append(f"{self.goals['done']:,} goals done, {self.goals['planned'] - self.goals['done']:,} left")
        return "; ".join(parts)

    def where_the_time_went(self) -> str:
        seconds = self.seconds()
        longest, step = max(seconds, key=seconds.__getitem__), time.time() - self.stepped
        words = f"It stopped at {self.stage!r}" + (f", after {step:.0f} s on {self.on}" if self.on else "")
        return f"{words}. The longest stage was {longest!r}, with {seconds[longest]:.0f} s"

    def publish(self) -> None:
        if name := os.environ.get(FILE):
            with suppress(OSError):  # the work goes on without
                (part := Path(f"{name}.part")).touch(0o600)
                part.write_text(json.dumps(vars(self)), "utf-8")
                part.replace(name)


def published() -> SoFar | None:
    """None outside the stages."""
    with suppress(KeyError, OSError):
        return SoFar(**json.loads(Path(os.environ[FILE]).read_bytes()))
    return None


def unpublish() -> None:
    with suppress(KeyError, OSError):
        Path(os.environ[FILE]).unlink()


def name_the_file() -> None:
    """For this process, and for the working one that it is about to start."""
    os.environ.pop(FILE, None)
    with suppress(FileNotFoundError):  # no temporary folder is usable
        os.environ[FILE] = str(Path(tempfile.gettempdir(), temporary_name()))
