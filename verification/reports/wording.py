"""The sentences and rows that every form of a report shares."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import onnx

from fusecheck.generators.assembly import NEAR_MISS
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.twists import TWISTS

Report = dict[str, Any]
MOST_LINES = 60


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 100 else f"{value:.0e}"


def headline(report: Report) -> str:
    new = sum(not finding["known"] for finding in report["findings"])
    cases = sum(summary["cases"] for summary in report["patterns"].values())
    counts = {"finding": new, "regression": len(report["regressions"]), "known finding": len(report["findings"]) - new}
    listed = [f"{count} {name}{'s' * (count != 1)}" for name, count in counts.items() if count or name == "finding"]
    verdict = "Failed" if new or report["regressions"] else "Incomplete" if report["lost"] else "Passed"
    return f"{verdict}: {cases:,} cases in {report['seconds']:.0f} s; {', '.join(listed)}."


def not_certified(runtime: str) -> str:
    return f"{'DirectML' if runtime == 'directml' else runtime} was not certified."


def caveats(report: Report) -> list[str]:
    """Everything that the run did not establish."""
    said = [f"{not_certified(name)} {why}" for name, why in report["unavailable"].items()]
    said += [f"Every worker with {device} was lost, so its results are incomplete." for device in report["lost"]]
    for name, summary in report["patterns"].items():
        if summary["cases"] == summary["unchanged"]:
            said.append(f"{name}: the subject changed no case, so nothing was run.")
        said += [
            f"{name}: could not judge the meaning of {count}: {why}."
            for why, count in summary["could_not_judge"].items()
        ]
    return said


def not_run(run: dict[str, Any]) -> str:
    return "; ".join(f"{count} {why}" for why, count in run["not_run"].items())


def why_not_run(report: Report, summary: dict[str, Any], runtime: str) -> str:
    if summary["executed"].get(runtime):
        return ""
    reasons = dict.fromkeys(why for run in summary["runs"] if run["runtime"] == runtime for why in run["not_run"])
    return report["unavailable"].get(runtime) or "; ".join(reasons) or "the subject changed no case"


def coverage(summary: dict[str, Any]) -> str:
    return f"{sum(map(bool, summary['coverage'].values()))}/{len(summary['coverage'])}"


def new_findings(report: Report, pattern: str) -> int:
    return sum(finding["pattern"] == pattern and not finding["known"] for finding in report["findings"])


def situation(traits: dict[str, str], pattern: str) -> str:
    """What is special about a case."""
    name, rest = (
        traits.get(NEAR_MISS, ""),
        [f"{n}={option}" for n, option in traits.items() if n not in (NEAR_MISS, "position")],
    )
    own = PATTERNS[pattern].near_misses if pattern in PATTERNS else {}
    meaning = (
        TWISTS[name].meaning if name in TWISTS else own[name].meaning if name in own else "The tensors are float64"
    )
    opening = f"{meaning} (near miss {name})" if name else "A valid variant"
    return f"{opening}{', with ' * bool(rest)}{' '.join(rest)}."


def command(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def model_text(model: onnx.ModelProto) -> str:
    lines = [line if len(line) < 400 else f"{line[:400]} ..." for line in onnx.printer.to_text(model).splitlines()]
    return "\n".join(lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], "..."])


def saved_model(finding: dict[str, Any], name: str) -> onnx.ModelProto | None:
    path = Path(finding["reproducer"], f"{name}.onnx")
    return onnx.load(path, load_external_data=False) if finding["reproducer"] and path.exists() else None


def failure(report: Report, finding: dict[str, Any], graph: bool = True) -> str:
    known = f"  (known{': ' * bool(finding['reason'])}{finding['reason']})" if finding["known"] else ""
    lines = [f"{finding['kind']}  {finding['pattern']}  {report['subject']['name']}{known}"]
    if finding["reproducer"]:
        lines.append(f"  {situation(finding['traits'], finding['pattern'])}")
    lines.append(f"  {finding['message']}")
    if finding["devices"]:
        lines.append(f"  On {finding['runtime']}: {', '.join(finding['devices'])}")
    if finding["reproducer"]:
        lines.append(f"  Reproduce: {command('fusecheck', 'replay', finding['reproducer'])}")
    if graph and (model := saved_model(finding, "before")):
        lines += ["", *(f"    {line}" for line in model_text(model).splitlines())]
    return "\n".join(lines)


def regression(entry: dict[str, Any]) -> str:
    return f"regression  {entry['pattern']}\n  {entry['message']}"


def failures(report: Report, pattern: str | None = None, runtime: str | None = None) -> list[str]:
    """All of them, or those of one pattern on one runtime. The runtime "" stands for the questions that need none."""

    def is_asked(entry: dict[str, Any]) -> bool:
        return not entry.get("known") and pattern in (None, entry["pattern"]) and runtime in (None, entry["runtime"])

    findings = (failure(report, finding) for finding in filter(is_asked, report["findings"]))
    return [*findings, *map(regression, filter(is_asked, report["regressions"]))]
