"""A default `certify --kernels` on each software device: it writes a baseline, and is held to it on another seed.

Further arguments, such as `--workers 1`, go to both runs.
"""

import json
import sys
import tempfile
from pathlib import Path

import no_telemetry  # noqa: F401

from measuring import FUSECHECK, VERDICTS, cost, header, row

MOST_SECONDS = 600


def certified(runtime: str, folder: Path, *options: str) -> bool:
    """Prints a row, and says whether the run was no worse than its baseline, and in time."""
    files = "--baseline", folder / "kernels.toml", "--json", folder / "report.json", "--out", folder / "findings"
    arguments = "--kernels", "--runtime", runtime, *files, *options, *sys.argv[1:]
    seconds, _, spent = cost(FUSECHECK, "certify", *arguments, statuses=VERDICTS)
    report = json.loads((folder / "report.json").read_bytes())
    documented = sum(finding["documented"] for finding in report["findings"])
    passed = report["verdict"] != "failed" and not report["incomplete"]
    counts = f"{report['runtimes'][runtime]['graphs']:,}", documented, len(report["findings"]) - documented
    row(runtime, " ".join(options), *counts, f"{seconds:.0f} s", f"{spent:.0f} s", "passed" if passed else "failed")
    return passed and seconds <= MOST_SECONDS


if __name__ == "__main__":
    header(["Runtime", "Run", "Graphs", "Known faults", "Others", "Time", "CPU time", "Gate"])
    results = []
    for runtime in "directml", "webgpu":
        with tempfile.TemporaryDirectory() as name:
            results += [certified(runtime, Path(name), *each) for each in (["--update-baseline"], ["--seed", "1"])]
    sys.exit(not all(results))
