"""Other optimizers: the variants that each fuses, and its distinct faults that a standalone script confirms.

The runs are kept in the folder that is named, and those that are already there are not repeated. Further
arguments name the subjects.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import no_telemetry  # noqa: F401

import peer_fuzzer
from measuring import FUSECHECK, header, row

from fusecheck.generators.families import FAMILIES
from fusecheck.verification.campaign.search.dedup import IN_ANY_PASS
from fusecheck.verification.campaign.situation import situation

Report = dict[str, Any]
IDLE = "copy:copy"  # shows which variants are the fused operator already
# What only a call of single fusers shows is no fault that users meet.
SUBJECTS = sys.argv[2:] or [
    "ort",
    "ort-transformers",
    "ort-quantization",
    "onnxscript",
    "onnxslim",
    "onnxsim",
    "onnxoptimizer",
]
FAULTS = ("wrong", "invalid", "crash", "timeout", "kernel")
# The first runs `ort` too, and neither adds to it on the families.
ONLY_FUSERS = ("ort-transformers", "ort-quantization")
SECONDS = 240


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


def distinct(folder: Path, command: str, subject: str, *options: str) -> list[Report]:
    """One for each pass. Where that is not known, one for each exception, near miss or graph."""
    found = [f for f in campaign(folder, command, subject, *options)["findings"] if f["kind"] in FAULTS]
    groups: dict[object, list[Report]] = defaultdict(list)
    for f in sorted(found, key=lambda f: f["seconds"]):
        change, graph = f["traits"].get("near-miss"), (f["pattern"], f["traits"].get("form"))
        by_cause = command == "certify" or f["kind"] == "crash" or change
        groups[change if change in IN_ANY_PASS else f["culprit"] or (f["cause"] if by_cause else graph)].append(f)

    def confirmed(group: list[Report]) -> Report | None:
        scripts = ((folder / command / subject / f["reproducer"] / "reproduce.py", f) for f in group[:3])
        return next((f for script, f in scripts if is_confirmed(script, f)), None)

    return list(filter(None, map(confirmed, groups.values())))


def faults(folder: Path) -> None:
    families = [word for name in list(FAMILIES)[:5] for word in ("--pattern", name)]
    counts = {}
    header(["Subject", "Kind", "Pass", "Trigger", "What goes wrong", "Reproducer"])
    for subject in SUBJECTS:
        own = distinct(folder, "certify", subject, "--examples", "0")
        other = [] if subject in ONLY_FUSERS else distinct(folder, "fuzz", subject, "--time", f"{SECONDS}s", *families)
        counts[subject] = len(own), len(other)
        for f in [*own, *other]:
            trigger = f"{f['pattern']}: {situation(f['traits'], f['pattern'])}"
            row(f"`{subject}`", f["kind"], f["culprit"], trigger, f["message"][:200], f["reproducer"])
    print()
    header(["Subject", "On our patterns", "On the families"])
    for subject, found in counts.items():
        row(f"`{subject}`", *found)
    if "ort" in SUBJECTS:
        peer_fuzzer.compare(folder / "nnsmith", SECONDS)


if __name__ == "__main__":
    faults(Path(sys.argv[1]).absolute())
    variants_fused(Path(sys.argv[1]).absolute())
