"""Enforces a command's limits, and requests to stop, from outside the process that does its work.

That process may be in a C++ call that holds the interpreter's lock, where no thread or signal handler can run.
"""

import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from ..base.errors import BeyondLimit, Crashed
from ..base.text import printable
from ..runtimes.process_tree import hold_descendants, kill_descendants, resident_bytes
from .so_far import published

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name))
SHARE_OF_MEMORY = 0.9
POLL_SECONDS = 0.1
FIRST_LINE, NEXT_LINE = 4, 8  # seconds until a log gets them
IN_ONE_PROCESS = f"import sys; from {__package__} import main; sys.exit(main(sys.argv[1:]))"


@dataclass(frozen=True)
class Allowance:
    """What the working process may spend on `what`. The memory includes that of its workers.

    When it is told to stop, it has `patience` seconds to finish what is under way. It is then told again, and is
    killed after `grace` more.
    """

    what: str
    seconds: float = math.inf
    gigabytes: float | None = math.inf  # None for most of the machine's
    patience: float = 0
    grace: float = 2
    remedy: str = ""  # besides a higher limit


def allowance(options: Namespace) -> Allowance | None:
    """None for `doctor`, and for `setup`, which needs the terminal for sudo."""
    remedy = ", or use smaller inputs" if vars(options).get("inputs") else ", or fix sizes with --dim"
    match options.command:
        case "check":
            what = f"checking {options.before} against {options.after}"
            return Allowance(what, options.timeout, options.memory, remedy=remedy)
        case "audit":
            return Allowance(f"auditing {options.model}", options.timeout, options.memory, remedy=remedy)
        case "fuse":
            return Allowance(f"fusing {options.input}", options.timeout, options.memory)
        case "replay":
            return Allowance("replaying")
        case "certify" | "fuzz":  # their --timeout and --memory are the subject's, which its worker enforces
            return Allowance(f"running {options.command}", patience=10, grace=5)
    return None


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


if sys.platform == "win32":

    def start_working_process() -> psutil.Process | None:
        """It runs this process's command line."""
        hold_descendants()
        command = [sys.executable, "-P", "-c", IN_ONE_PROCESS, *sys.argv[1:]]
        return psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stdout, stderr=sys.stderr)

    def _interrupt(working: psutil.Process) -> None:
        """Nothing is left to do, since the console tells every process of a group."""

else:

    def start_working_process() -> psutil.Process | None:
        """As with `fork`, this returns in both processes, and the working one gets None."""
        from ..runtimes.worker import end_with

        lifeline, held = socket.socketpair()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no status can be read
        if not (pid := os.fork()):
            os.setsid()  # or a Ctrl-C would reach it twice
            held.close()
            end_with(lifeline)
            return None
        lifeline.close()
        held.detach()  # it stays open for as long as this process lives
        working = psutil.Process(pid)

        def pause(*_: object) -> None:
            working.suspend()
            os.kill(os.getpid(), signal.SIGSTOP)
            working.resume()

        signal.signal(signal.SIGTSTP, pause)
        return working

    def _interrupt(working: psutil.Process) -> None:
        working.terminate()


def supervise(working: psutil.Process, allowed: Allowance) -> int:
    """Its exit status. If it has to be killed, this raises BeyondLimit or KeyboardInterrupt."""
    most = allowed.gigabytes * 2**30 if allowed.gigabytes else psutil.virtual_memory().total * SHARE_OF_MEMORY
    start = time.monotonic()
    deadline, log_at = start + allowed.seconds, math.inf if sys.stderr.isatty() else start + FIRST_LINE
    ask_again_at = kill_at = math.inf

    def ask_to_stop(*_: object) -> None:
        nonlocal ask_again_at, kill_at
        if allowed.patience and ask_again_at == kill_at == math.inf:
            ask_again_at = time.monotonic() + allowed.patience
        else:
            ask_again_at, kill_at = math.inf, min(kill_at, time.monotonic() + allowed.grace)
        with suppress(psutil.Error):
            _interrupt(working)

    with signals_interrupt(ask_to_stop):
        try:
            while (status := _status(working)) is None:
                if time.monotonic() > ask_again_at:
                    ask_to_stop()
                if time.monotonic() > kill_at:
                    raise KeyboardInterrupt
                if time.monotonic() > deadline:
                    raise _beyond(allowed, f"takes more than {allowed.seconds:g} s; raise --timeout")
                if most < math.inf and resident_bytes(working.pid) > most:
                    raise _beyond(allowed, f"needs more than {most / 2**30:.3g} GB; raise --memory")
                if time.monotonic() > log_at and (so_far := published()):
                    print(printable(f"{time.monotonic() - start:.0f} s: {so_far}"), file=sys.stderr, flush=True)
                    log_at = time.monotonic() + NEXT_LINE
        except BaseException:
            kill_descendants()
            working.wait()
            raise
    if -status in STOP_SIGNALS:
        raise KeyboardInterrupt
    if not 0 <= status <= 255:
        how = signal.strsignal(-status) if -status in signal.valid_signals() else f"status {status:#x}"
        raise Crashed(f"the process that was {allowed.what} died ({how}), so nothing was verified")
    return status


def _beyond(allowed: Allowance, excess: str) -> BeyondLimit:
    where = f". {so_far.where_the_time_went()}" if (so_far := published()) else ""
    return BeyondLimit(f"{allowed.what} {excess}{allowed.remedy}{where}")


def _status(working: psutil.Process) -> int | None:
    try:
        return working.wait(POLL_SECONDS)
    except psutil.TimeoutExpired:
        return None
