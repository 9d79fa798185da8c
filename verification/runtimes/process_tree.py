"""Measures and ends the processes that another has started."""

import ctypes
import struct
import sys
from contextlib import suppress

import psutil

SHARED = "FUSECHECK_SHARED_SERVER"  # in the environment of a server that other runs may use, and that ends by itself
PR_SET_CHILD_SUBREAPER = 36
EXTENDED_LIMITS, KILL_ON_JOB_CLOSE = 9, 0x2000


def _descendants(pid: int | None) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def resident_bytes(pid: int) -> int:
    """Of a process and its descendants. Any of them may end meanwhile."""
    total = 0
    for each in pid, *(process.pid for process in _descendants(pid)):
        with suppress(psutil.Error):
            total += psutil.Process(each).memory_info().rss
    return total


def kill_descendants(pid: int | None = None) -> None:
    """All are stopped before any is killed, so that none can start another unseen."""
    seen: set[psutil.Process] = set()
    stopped = []
    while new := [process for process in _descendants(pid) if process not in seen]:
        seen.update(new)
        for process in new:
            with suppress(psutil.Error):
                if not _is_shared(process):
                    stopped.append(process)
                    process.suspend()
    for process in reversed(stopped):
        with suppress(psutil.Error):
            process.kill()


def _is_shared(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        return SHARED in process.environ()
    return False


def hold_descendants() -> None:
    """Keep whatever this process starts from leaving it, as a daemon would.

    On Linux such a process becomes this one's child. On Windows it is in a job, which ends when this process does.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    elif sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job, this_process = ctypes.c_void_p(kernel.CreateJobObjectW(None, None)), ctypes.c_void_p(-1)
        limits = struct.pack("16xI124x", KILL_ON_JOB_CLOSE)  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION with this flag
        kernel.SetInformationJobObject(job, EXTENDED_LIMITS, limits, len(limits))
        kernel.AssignProcessToJobObject(job, this_process)
