"""Other optimizers: the variants that each fuses, its confirmed faults, and how soon a fuzz run finds them.

The runs are kept in the folder that is named, and those that are already there are not repeated. Further
arguments name the subjects.
"""

import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measuring import FUSECHECK, header, row

from fusecheck.verification.subjects.optimizers import OPTIMIZERS

Report = dict[str, Any]
IDLE = "copy:copy"  # shows which variants are the fused operator already
# What only a call of single fusers shows is no fault that users meet.
SUBJECTS = sys.argv[2:] or [name for name in OPTIMIZERS if name not in ("ort-python", "ort-directml")]
FAULTS = ("wrong", "invalid", "crash", "timeout", "kernel")


def campaign(folder: Path, command: str, subject: str, *options: str) -> Report:
    folder = folder / command / subject.replace(":", "-")
    if not (report := folder / "report.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        arguments = command, "--subject", subject, "--runtime", "cpu", "--seed", "0", "--json", report.name, *options
        subprocess.run([FUSECHECK, *arguments], cwd=folder, capture_output=True, check=False)
    return json.loads(report.read_bytes())


def variants_fused(folder: Path) -> None:
    subjects = ["builtin", *SUBJECTS]
    idle, *reports = (campaign(folder, "certify", subject, "--examples", "0") for subject in [IDLE, *subjects])
    header(["Pattern", "Variants", *(f"`{subject}`" for subject in subjects)])
    for pattern, untouched in idle["patterns"].items():
        spelled = [name for name, fused in untouched["fixed_variants"].items() if not fused]
        counts = (sum(r["patterns"][pattern]["fixed_variants"].get(name, 0) for name in spelled) for r in reports)
        row(f"`{pattern}`", len(spelled), *counts)
    print("\nVersions:", ", ".join(dict.fromkeys(report["subject"]["version"] for report in reports)), end="\n\n")


def is_confirmed(script: Path, finding: Report) -> bool:
    try:
        result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        return bool(finding["kind"] == "timeout")
    if finding["kind"] != "crash":
        return "FAULT" in result.stderr
    # It must be the same exception: a broken script raises one too.
    return result.returncode < 0 or finding["message"].partition(": ")[2][:80] in " ".join(result.stderr.split())


def faults(folder: Path) -> None:
    earliest: dict[str, dict[str, tuple[float, str]]] = defaultdict(dict)
    for subject in SUBJECTS:
        found = [f for f in campaign(folder, "fuzz", subject, "--time", "5m")["findings"] if f["kind"] in FAULTS]
        scripts = [folder / "fuzz" / subject / finding["reproducer"] / "reproduce.py" for finding in found]
        with ThreadPoolExecutor(2) as pool:
            confirmed = list(pool.map(is_confirmed, scripts, found))
        for finding, script, shows in zip(found, scripts, confirmed, strict=True):
            if shows:
                cells, cell = earliest[finding["cause"]], (finding["seconds"], finding["kind"])
                cells[subject] = min(cells.get(subject, cell), cell)
            else:
                print(f"Not confirmed, and so not listed: {script}", file=sys.stderr)
    header(["Cause", *(f"`{subject}`" for subject in SUBJECTS)])
    for cause, cells in sorted(earliest.items()):
        row(f"`{cause}`", *("{1}, {0:.0f} s".format(*cells[s]) if s in cells else "" for s in SUBJECTS))


if __name__ == "__main__":
    variants_fused(Path(sys.argv[1]).absolute())
    faults(Path(sys.argv[1]).absolute())
