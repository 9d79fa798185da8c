"""How many dropped guards `certify` finds from the rule alone, and what a right rule costs.

    python benchmarks/guards.py [FILE] [--right | --dropped]

FILE is like guarded_rules.py, which is the default. A function in it needs an example beside it, as NAME.onnx.
"""

import argparse
import json
import os
import runpy
import statistics
import tempfile
from pathlib import Path

import no_telemetry  # noqa: F401

from measuring import FUSECHECK, VERDICTS, cost, header, row

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("guarded_rules.py"))
parser.add_argument("--right", action="store_true", help="only the rules with all their guards")
parser.add_argument("--dropped", action="store_true", help="only the dropped guards")
options = parser.parse_args()


def certified(rule: str, guard: str = "") -> tuple[dict, float]:
    """The report of a default run, and its CPU time with that of every worker."""
    example = options.file.with_name(f"{rule}.onnx")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DROP"], report = guard, Path(folder, "report.json")
        arguments = ["--subject", f"{options.file}:{rule}", "--out", Path(folder, "findings"), "--json", report]
        arguments += ["--from", example] if example.exists() else []
        spent = cost(FUSECHECK, "certify", *arguments, statuses=VERDICTS)
        return json.loads(report.read_bytes()), spent.cpu_seconds


times, passed, caught = [], [], []
header(["Rule", "With its guards", "CPU seconds", "Guards caught", "Missed"])
for rule, guards in runpy.run_path(str(options.file))["GUARDS"].items():
    verdict, seconds, missed = "", "", []
    if not options.dropped:
        report, spent = certified(rule)
        verdict, seconds = report["verdict"], f"{spent:.1f}"
        times.append(spent)
        passed.append(report["passed"])
    if not options.right:
        missed = [guard for guard in guards if certified(rule, guard)[0]["verdict"] != "failed"]
        caught += [guard not in missed for guard in guards]
    row(
        rule, verdict, seconds, "" if options.right else f"{len(guards) - len(missed)}/{len(guards)}", ", ".join(missed)
    )
if times:
    print(f"\n{sum(passed)} of {len(passed)} right rules pass, in a median of {statistics.median(times):.1f} s.")
if caught:
    print(f"{sum(caught)} of {len(caught)} dropped guards are caught.")
