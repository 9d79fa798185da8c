"""Ends a command in good order when it is told to stop, or needs too much time or memory."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

from ..base.errors import BeyondLimit
from ..runtimes.process_tree import kill_descendants, resident_bytes

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name))
SHARE_OF_MEMORY = 0.9
POLL_SECONDS, GRACE_SECONDS = 0.2, 2


@contextmanager
def signals_interrupt(handler: Callable[..., Any] = signal.default_int_handler) -> Iterator[None]:
    """Any request to stop acts as Ctrl-C, so that workers are ended and reports are written."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def limited(what: object, seconds: float, gigabytes: float | None) -> Iterator[None]:
    """The memory is that of this process and its workers."""
    most = gigabytes * 2**30 if gigabytes else psutil.virtual_memory().total * SHARE_OF_MEMORY
    deadline, finished, exceeded = time.monotonic() + seconds, threading.Event(), list[str]()

    def watch() -> None:
        while not exceeded:
            if finished.wait(POLL_SECONDS):
                return
            if time.monotonic() > deadline:
                exceeded.append(f"{what} takes more than {seconds:g} s; raise --timeout, or use smaller inputs")
            elif resident_bytes(os.getpid()) > most:
                exceeded.append(f"{what} needs more than {most / 2**30:.3g} GB; raise --memory, or use smaller inputs")
        _thread.interrupt_main()
        if not finished.wait(GRACE_SECONDS):  # one long array operation cannot be interrupted
            print(f"fusecheck: {exceeded[0]}", file=sys.stderr, flush=True)
            kill_descendants()
            os._exit(BeyondLimit.exit_status)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        if exceeded:
            raise BeyondLimit(exceeded[0]) from None
        raise
    finally:
        finished.set()
