"""Limits and signals work wherever the work is stuck, and leave neither a process nor an earlier run's pass."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import onnx
import psutil
import pytest

from fusecheck.verification.judge.finding import Finding
from fusecheck.verification.subjects.subject import Limits, start
from support import GELU, fusecheck, model

pytestmark = pytest.mark.usefixtures("folder")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs fork, signals and adopted orphans")
CHECK = "check", "m.onnx", "m.onnx", "--runtime", "cpu"
CERTIFY = "certify", "--pattern", "gelu", "--runtime", "cpu", "--workers", "1"
PASSED = {"--json": '{"passed": true}', "--html": "<p>Passed", "--junit": "<testsuites/>", "--markdown": "**Passed**"}
# Like onnx's C++, this sum holds the interpreter's lock, and looks at no signal.
STUCK = "open('pid.part', 'w').write(str(os.getpid())); os.rename('pid.part', 'pid'); sum(itertools.repeat(0))"
PROGRAM = """
import itertools, os, sys, types
from fusecheck.verification.cli import main
def run(options):
    {}
sys.modules["fusecheck.verification.cli.commands." + sys.argv[1]] = types.SimpleNamespace(run=run)
sys.exit(main())
"""


def started(work, *arguments):
    """The real command line, with `work` in place of the command's own."""
    command = [sys.executable, "-c", PROGRAM.format(work), *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def pid_in(name):
    eventually(Path(name).exists)
    return int(Path(name).read_text())


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def earlier_reports(*options):
    for option in options:
        Path(option[2:]).write_text(PASSED[option])
    return [word for option in options for word in (option, option[2:])]


def says_passed():
    return json.loads(Path("json").read_bytes())["passed"] or "Passed" in Path("html").read_text()


@linux_only
@pytest.mark.parametrize(
    ("work", "limit", "words"),
    [
        (STUCK, ("--timeout", "0.5s"), "raise --timeout"),
        ("list(itertools.repeat(0, 10**8)), sum(itertools.repeat(0))", ("--memory", "0.2"), "raise --memory"),
        ("os.kill(os.getpid(), 9)", (), "died (Killed), so nothing was verified"),
        ("""open('json', 'w').write('{"passed": true}'); os.kill(os.getpid(), 9)""", (), "died"),
    ],
)
def test_work_that_is_stuck_or_dies_ends_in_one_line(work, limit, words):
    run = started(work, *CHECK, *limit, *earlier_reports("--json", "--html"))
    [message] = run.communicate(timeout=120)[1].splitlines()
    assert (run.returncode, words in message, says_passed()) == (2, True, False)


@linux_only
def test_work_that_is_stuck_still_shows_its_stage_and_leaves_what_it_found():
    """The fault in the first region is found, and the second never ends."""
    onnx.save(model("a = Exp(x) b = Sin(a) y = Add(b, b)"), "m.onnx")
    onnx.save(model("a = Sinh(x) b = Sin(a) y = Sum(b, b)"), "n.onnx")
    program = f"""import itertools, os, sys
from fusecheck.verification.cli import limits, main
from fusecheck.verification.judge.run.search import RegionSearch
def stuck(*_):
    {STUCK}
RegionSearch.from_feed, limits.FIRST_LINE, limits.NEXT_LINE = stuck, 0, 0
sys.exit(main())"""
    options = "check", "m.onnx", "n.onnx", "--runtime", "cpu", "--json", "r.json", "--html", "r.html"
    run = subprocess.Popen([sys.executable, "-c", program, *options], stderr=subprocess.PIPE, text=True)
    line = next(line for line in run.stderr if "Exploring" in line)
    assert re.fullmatch(r"\d+ s: Exploring regions on free values: 0 of 1; \d+ goals done, \d+ left\n", line)
    os.kill(pid_in("pid"), signal.SIGKILL)
    run.communicate(timeout=120)
    report = json.loads(Path("r.json").read_bytes())
    assert (run.returncode, report["verdict"], report["stage"]) == (
        2,
        "not verified",
        "Exploring regions on free values",
    )
    assert [finding["kind"] for finding in report["findings"]] == ["wrong"]
    assert "on the region of &#x27;y&#x27;" in Path("r.html").read_text()


@linux_only
@pytest.mark.parametrize(("number", "status"), [(15, 130), (9, -9)])
def test_a_signal_ends_work_that_is_stuck(number, status):
    run = started(STUCK, *CHECK, *earlier_reports("--json", "--html"))
    working = pid_in("pid")
    run.send_signal(number)
    run.communicate(timeout=120)
    assert (run.returncode, says_passed()) == (status, False)
    eventually(lambda: has_ended(working))


@linux_only
def test_one_ctrl_c_is_one_request():
    counting = """import signal, time
    got = []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: got.append(1))
    open("ready", "w").close()
    while not got:
        time.sleep(0.01)
    time.sleep(0.3)
    return 10 + len(got)"""
    run = started(counting, *CERTIFY)
    eventually(Path("ready").exists)
    os.killpg(run.pid, signal.SIGINT)
    run.communicate(timeout=120)
    assert run.returncode == 11


def test_a_run_that_fails_early_leaves_no_earlier_pass():
    reports = earlier_reports(*PASSED)
    Path("json").chmod(0o600)
    mode = Path("json").stat().st_mode
    assert fusecheck(*CERTIFY, "--subject", "nobody", "--out", "..", *reports) == 2
    assert not says_passed() and "Not verified" in Path("markdown").read_text()
    assert ElementTree.parse("junit").find(".//testcase/error") is not None
    assert Path("json").stat().st_mode == mode


@pytest.mark.parametrize(
    "command",
    [
        ("check", "r.json", "m.onnx", "--json", "r.json"),
        (*CHECK, "--inputs", "r.json", "--html", "./r.json"),
        (*CERTIFY, "--baseline", "r.json", "--junit", "r.json"),
        (*CERTIFY, "--subject", "python r.json {input} {output}", "--json", "r.json"),
    ],
)
def test_an_input_is_kept_even_if_it_looks_like_a_report(command):
    onnx.save(model(GELU), "m.onnx")
    Path("r.json").write_text(PASSED["--json"])
    assert fusecheck(*command) == 2
    assert Path("r.json").read_text() == PASSED["--json"]


SUBJECT = """
import itertools, os, shutil, subprocess, sys

def start_a_daemon():
    script = "sleep 600 & echo $! > daemon.part; mv daemon.part daemon"
    subprocess.run(["/bin/sh", "-c", script], start_new_session=True, env={"PATH": os.defpath})

def returns(model): start_a_daemon(); return model
def dies(model): start_a_daemon(); os.kill(os.getpid(), 9)
def hangs(model): start_a_daemon(); sum(itertools.repeat(0))

if __name__ == "__main__":
    start_a_daemon()
    shutil.copy(*sys.argv[1:])
"""


@linux_only
@pytest.mark.parametrize(
    ("name", "failure"),
    [("s.py:returns", ""), ("s.py:dies", "Killed"), (f"{shlex.quote(sys.executable)} s.py {{input}} {{output}}", "")],
)
def test_a_subjects_daemon_ends_with_it(name, failure):
    Path("s.py").write_text(SUBJECT)
    with closing(start(name, Limits(seconds=60))) as subject:
        result = subject.rewrite(model(GELU))
    assert failure in result.statement if failure else not isinstance(result, Finding)
    eventually(lambda: has_ended(pid_in("daemon")))


@linux_only
def test_a_stuck_subject_and_its_daemon_end_with_a_program_that_is_killed():
    Path("s.py").write_text(SUBJECT)
    program = "import onnx; from fusecheck.verification.subjects.subject import *; "
    program += "start('s.py:hangs', Limits(3600)).rewrite(onnx.ModelProto())"
    run = psutil.Popen([sys.executable, "-c", program])
    processes = [pid_in("daemon"), *(each.pid for each in run.children(recursive=True))]
    run.kill()
    run.wait()
    eventually(lambda: all(map(has_ended, processes)))
