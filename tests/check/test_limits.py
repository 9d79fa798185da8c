"""A command that cannot go on says so in one line, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import psutil
import pytest

from support import FAULTY, fusecheck, model, without_progress

pytestmark = pytest.mark.usefixtures("folder")
CHECK = "check", "m.onnx", "m.onnx", "--runtime", "cpu"
PROGRAM = "import sys; from fusecheck.verification.cli import main; sys.exit(main())"
STOP = signal.CTRL_BREAK_EVENT if os.name == "nt" else signal.SIGTERM


def loop(trips, going="c"):
    body = f"b (int64 i, bool c, float[2, 8] s) => (bool d, float[2, 8] t) {{d = Identity({going}) t = Neg(s)}}"
    constants = f"n = Constant<value_int = {trips}>() yes = Constant<value = bool {{1}}>()"
    onnx.save(model(f"{constants} y = Loop(n, yes, x) <body = {body}>"), "m.onnx")


def the_message(capsys):
    [message] = capsys.readouterr().err.splitlines()
    return message


def test_a_loop_beyond_the_limit_is_refused(capsys):
    loop(10**12)
    assert fusecheck(*CHECK) == 2
    assert "runs more than 100,000 times; raise --loop-trips" in the_message(capsys)
    loop(50, going="yes")
    assert (fusecheck(*CHECK, "--loop-trips", 49), fusecheck(*CHECK, "--loop-trips", 50)) == (2, 0)


@pytest.mark.parametrize(("option", "value"), [("--timeout", "0.5s"), ("--memory", 0.01)])
def test_time_and_memory(option, value):
    """In a process of its own, since only the real command has limits."""
    loop(10**12)
    command = [sys.executable, "-c", PROGRAM, *CHECK, "--loop-trips", str(10**12), option, str(value)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    [message] = without_progress(result.stderr)
    assert (result.returncode, f"raise {option}, or fix sizes with --dim" in message) == (2, True)


def test_running_out_of_memory_is_no_finding(capsys):
    huge = "s = Constant<value_ints = [1000000000000000, 2, 8]>() e = Expand(x, s) t = Exp(e)"
    onnx.save(model(f"{huge} y = ReduceMax<axes = [0], keepdims = 0>(t)"), "m.onnx")
    assert fusecheck(*CHECK) == 2
    assert "out of memory" in the_message(capsys)


def busy_certify():
    """A run whose subject hangs, and all of its processes."""
    options = "--pattern", "gelu", "--runtime", "cpu", "--workers", "1", "--timeout", "1h", "--json", "r.json"
    command = [sys.executable, "-c", PROGRAM, "certify", "--subject", f"{FAULTY}:stalls_once", "--junit", "r.xml"]
    run = psutil.Popen([*command, *options], creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0))
    deadline = time.monotonic() + 120
    while not Path("called").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return run, run.children(recursive=True)


def survivors(processes):
    return [process for process in psutil.wait_procs(processes, 20)[1] if process.status() != psutil.STATUS_ZOMBIE]


def test_an_interrupted_certify_writes_its_reports():
    run, workers = busy_certify()
    run.send_signal(STOP)
    assert (run.wait(60), survivors(workers)) == (130, [])
    report = json.loads(Path("r.json").read_bytes())
    assert (report["incomplete"], report["passed"]) == (True, False)
    assert "<error" in Path("r.xml").read_text("utf-8")


def test_no_worker_outlives_a_command_that_is_killed():
    run, workers = busy_certify()
    run.kill()
    run.wait()
    assert len(workers) >= 3
    assert survivors(workers) == []
