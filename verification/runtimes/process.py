"""A persistent child process that may crash, hang or eat memory, and is then started again."""

import os
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ..base.errors import BeyondLimit
from .process_tree import kill_descendants, resident_bytes
from .worker import send

START_SECONDS = 180
POLL_SECONDS = 0.1
# By itself, glibc raises both limits until an idle worker keeps hundreds of megabytes that it has freed.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class Raised(Exception):
    """The called function raised an exception. The process lives on, and has said `where` in its code that was."""

    def __init__(self, words: str, where: str = "") -> None:
        super().__init__(words)
        self.where = where


class Died(Exception):
    """The process ended, or was stopped for its memory."""


class TimedOut(Died):
    """The process was stopped for taking too long."""


class Process:
    """Calls the functions that `command` passes to `worker.serve`."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Callable[[], Mapping[str, str]] = dict,
        memory: float = 0,
        grace: float = 0,
    ) -> None:
        self.command, self.environment, self.memory, self.grace = command, environment, memory, grace
        self._child: subprocess.Popen[bytes] | None = None
        self._channel: Connection[Any, Any] | None = None
        self._lifeline: socket.socket | None = None
        self._last_lines: deque[bytes] = deque(maxlen=4)
        self._turn = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self._channel is not None

    def call(self, function: str, *arguments: object, seconds: float) -> Any:
        with self._turn:
            return self._call(function, arguments, seconds)

    def _call(self, function: str, arguments: tuple[object, ...], seconds: float) -> Any:
        try:
            channel = self._channel or self._start()
            self._last_lines.clear()
            send(channel, (function, arguments))
            deadline = time.monotonic() + seconds
            while not channel.poll(POLL_SECONDS):
                self._check(deadline, seconds)
            succeeded, result = channel.recv()
        except BaseException as error:
            ending = self._ending() if isinstance(error, EOFError | OSError) else None
            self.kill()
            if ending:
                raise ending from error
            raise
        if not succeeded:
            words, where = result
            name, _, message = words.partition(": ")
            if not self.memory and "MemoryError" in name:  # with a limit, it is the callee's fault
                raise MemoryError(words)
            raise BeyondLimit(message) if name.endswith(BeyondLimit.__name__) else Raised(words, where)
        return result

    def close(self) -> None:
        """An idle worker ends by itself, after its own workers."""
        if self._child and self._channel:
            self._channel.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(self.grace)
        self.kill()

    def kill(self) -> None:
        """It may be called while another thread waits for an answer."""
        child, links = self._child, (self._channel, self._lifeline)
        self._child = self._channel = self._lifeline = None
        if child and child.poll() is None:
            kill_descendants(child.pid)
            child.kill()
            child.wait()
        for link in links:
            if link:
                link.close()

    def _start(self) -> "Connection[Any, Any]":
        token = secrets.token_hex(16).encode()
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(POLL_SECONDS)
            self._child = child = subprocess.Popen(
                self.command,
                env={"ORT_DISABLE_TELEMETRY": "1", **ALLOCATOR, **os.environ, **self.environment()},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                # Ctrl-C must not look like a crash of the code under test. Each system ignores the other's way.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            assert child.stdin
            with child.stdin:
                child.stdin.write(b"%d %s\n" % (server.getsockname()[1], token))
            self._listener = threading.Thread(target=self._listen, args=[child], daemon=True)
            self._listener.start()
            deadline = time.monotonic() + START_SECONDS
            links: list[socket.socket] = []
            while len(links) < 2:
                self._check(deadline, START_SECONDS)
                with suppress(TimeoutError):
                    links += _admitted(server.accept()[0], token)
        self._channel, self._lifeline = Connection(links[0].detach()), links[1]
        return self._channel

    def _listen(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdout
        with child.stdout as stream:
            self._last_lines.extend(iter(lambda: stream.readline(400), b""))

    def _check(self, deadline: float, seconds: float) -> None:
        child = self._child
        if child is None or child.poll() is not None:
            raise self._ending()
        if time.monotonic() > deadline:
            raise TimedOut(f"no answer within {seconds:g} s")
        if self.memory and resident_bytes(child.pid) > self.memory:
            raise Died(f"it used more than {self.memory / 2**30:g} GB of memory")

    def _ending(self) -> Died:
        if (child := self._child) is None:
            return Died(f"{self.command[0]} could not be started")
        with suppress(subprocess.TimeoutExpired):
            child.wait(2)
        self._listener.join(0.5)
        status = child.returncode or 0
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        said = " ".join(b"".join(self._last_lines).replace(b"\0", b"").decode(errors="replace").split())
        return Died(f"the process died ({how})" + (f": {said}" if said else ""))


def _admitted(link: socket.socket, token: bytes) -> list[socket.socket]:
    """Replies are unpickled, so the port must not serve whoever else finds it."""
    link.settimeout(10)
    if not secrets.compare_digest(link.recv(len(token)), token):
        link.close()
        return []
    link.settimeout(None)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return [link]
