"""Runs the subject's host, and ends every process that the subject leaves behind, however the host itself ends."""

import os
import runpy
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from ..runtimes.process_tree import hold_descendants, kill_descendants

if sys.platform != "win32":

    def _outlive(host: int) -> NoReturn:
        """Wait for the host, clean up, and end as it did."""
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:  # a subject may send these to its whole group
            signal.signal(number, signal.SIG_IGN)
        pid = status = 0
        while pid != host:
            pid, status = os.wait()
        kill_descendants()
        os.killpg(os.getpid(), signal.SIGTERM)  # for macOS, where an orphan is nobody's descendant
        if os.WIFSIGNALED(status):
            with suppress(OSError):  # SIGKILL has no handler
                signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
            signal.raise_signal(os.WTERMSIG(status))
        os._exit(os.WEXITSTATUS(status))


if __name__ == "__main__":
    hold_descendants()
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no status can be read
        if forked := os.fork():
            _outlive(forked)
    runpy.run_module(f"{__package__}.host", run_name="__main__", alter_sys=True)
