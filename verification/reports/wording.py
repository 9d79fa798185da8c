"""The sentences and rows that every form of a report shares."""

import os
import shlex
import subprocess
from pathlib import Path

import onnx

from ..base.text import counted, model_text
from ..campaign.report import FLOAT64, Bucket, DeviceSummary, PatternSummary, Regression, Report
from ..judge.verdict import Status, Verdict
from ..reproducers.bug_report import situation
from ..subjects.subject import is_ours


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 100 else f"{value:.0e}"


def outcome(verdict: Verdict) -> str:
    """Such as "Passed in float64 and on directml and cpu"."""
    if verdict.passed:
        return f"Passed in {FLOAT64}{' and on ' * bool(verdict.runtimes)}{' and '.join(verdict.runtimes)}"
    return verdict.status.capitalize()


def headline(report: Report) -> str:
    new, verdict = len(report.new_findings), report.verdict
    counts = {"finding": new, "regression": len(report.regressions), "known finding": len(report.findings) - new}
    listed = ", ".join(counted(count, name) for name, count in counts.items() if count or name == "finding")
    cases = counted(sum(summary.cases for summary in report.patterns.values()), "case")
    line = f"{outcome(verdict)}{' (incomplete)' * report.incomplete}: {cases} in {report.seconds:.0f} s; {listed}."
    if report.left_out:
        line += f" Left out, as no runtime here can run them: {', '.join(report.left_out)}."
    if verdict.status != Status.NOT_VERIFIED:
        return line
    first, *others = verdict.gaps
    return (
        f"{line} {sentence(str(first)) if not first.pattern else f'In {first}.'}{' See the rest above.' * bool(others)}"
    )


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def not_certified(runtime: str) -> str:
    return f"{'DirectML' if runtime == 'directml' else runtime} was not certified."


def mutants(report: Report) -> list[str]:
    counts = {name: summary.mutants for name, summary in report.patterns.items() if summary.mutants}
    return [
        f"{name}: {counted(m.drawn, 'mutant')}, {m.valid / max(m.drawn, 1):.0%} valid, {m.rewritten:,} rewritten."
        for name, m in counts.items()
    ]


def caveats(report: Report) -> list[str]:
    """Everything that the run did not establish."""
    absent = [f"{not_certified(name)} {why}" for name, why in report.unavailable.items()]
    skipped = [f"Skipped, as the subject leaves them alone: {', '.join(report.skipped)}."] if report.skipped else []
    gaps = (f"Not verified{', as the baseline accepts' if gap.accepted else ''}: {gap}." for gap in report.verdict.gaps)
    return [*absent, *skipped, *gaps]


def not_run(run: DeviceSummary) -> str:
    return "; ".join(f"{count} {why}" for why, count in run.not_run.items())


def coverage(summary: PatternSummary) -> str:
    return f"{sum(map(bool, summary.coverage.values()))}/{len(summary.coverage)}"


def new_findings(report: Report, pattern: str) -> int:
    return sum(finding.pattern == pattern for finding in report.new_findings)


def command(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def saved_model(finding: Bucket, name: str) -> onnx.ModelProto | None:
    path = Path(finding.reproducer, f"{name}.onnx")
    return onnx.load(path, load_external_data=False) if finding.reproducer and path.exists() else None


def failure(report: Report, finding: Bucket, graph: bool = True) -> str:
    known = f"  (known{': ' * bool(finding.reason)}{finding.reason})" if finding.known else ""
    lines = [f"{finding.kind}  {finding.pattern}  {report.provenance.subject.name}{known}"]
    if finding.reproducer:
        lines.append(f"  {situation(finding.traits, finding.pattern)}")
    lines.append(f"  {finding.message}")
    if finding.culprit:
        lines.append(f"  It is gone without the pass {finding.culprit}.")
    if finding.devices:
        lines.append(f"  On {finding.runtime}: {', '.join(finding.devices)}")
    if finding.reproducer:
        subject = report.provenance.subject.name
        named = [] if is_ours(subject) else ["--subject", subject]
        lines.append(f"  Reproduce: {command('fusecheck', 'replay', finding.reproducer, *named)}")
    if graph and (model := saved_model(finding, "before")):
        lines += ["", *(f"    {line}" for line in model_text(model).splitlines())]
    return "\n".join(lines)


def regression(entry: Regression) -> str:
    return f"regression  {entry.pattern}\n  {entry.message}"


def failures(report: Report, pattern: str | None = None, runtime: str | None = None) -> list[str]:
    """All of them, or those of one pattern on one runtime. The runtime "" stands for the questions that need none."""

    def is_asked(entry: Bucket | Regression) -> bool:
        return pattern in (None, entry.pattern) and runtime in (None, entry.runtime)

    findings = (failure(report, finding) for finding in report.new_findings if is_asked(finding))
    return [*findings, *(regression(entry) for entry in report.regressions if is_asked(entry))]
