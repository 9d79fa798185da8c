"""The report of `check`, for a terminal and as JSON."""

from dataclasses import asdict

from ..judge.check import CheckReport
from ..judge.verdict import Status
from . import wording
from .certificates import verdict_fields
from .console import say, say_verdict

FORMAT = 1


def document(report: CheckReport) -> dict[str, object]:
    findings = [{"kind": f.kind, "message": f.message, "runtime": f.runtime, "known": f.known} for f in report.findings]
    return {
        "format": FORMAT,
        "command": "check",
        **asdict(report),
        "findings": findings,
        **verdict_fields(report.verdict),
    }


def headline(report: CheckReport) -> str:
    verdict = report.verdict
    if verdict.status == Status.NOT_VERIFIED:
        return f"Not verified: no finding, but {'; '.join(map(str, verdict.gaps))}."
    skipped = [name for name in (*report.runtimes, *report.unavailable) if name not in verdict.runtimes]
    return f"{wording.outcome(verdict)}." + f" Not run on {' or '.join(skipped)}." * (verdict.passed and bool(skipped))


def show(report: CheckReport) -> None:
    for finding in report.findings:
        say(f"{finding.kind}{'  (known)' * finding.known}\n  {finding.message}")
    if found := report.divergence:
        say(f"  The first tensor that diverges is {found.tensor!r}, which {found.how}.")
        for side, nodes in ("before", found.before), ("after", found.after):
            say(f"    {side:6}  {', '.join(nodes) or 'an input or an initializer'}")
    for name, run in report.runtimes.items():
        if run.worst_ratio is None:
            say(f"{name}: not run: {run.not_run}")
            continue
        masked = f"; {run.masked_share:.1%} of the elements masked" if run.masked_share else ""
        say(f"{name}: worst error {wording.ratio(run.worst_ratio)} of its bound{masked}, on {run.device}")
        if run.on_cpu:
            say(f"  Fell back to the CPU: {', '.join(run.on_cpu)}")
    for name, why in report.unavailable.items():
        say(f"{name}: not run: {why}")
    say_verdict(headline(report), report.verdict)
