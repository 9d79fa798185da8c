"""The report of `fuzz --kernels`: for a terminal, as JSON and as a page."""

from collections.abc import Iterator

from ..base.text import counted, render
from ..kernels.search import RAN, Coverage, KernelReport
from ..kernels.trial import Outcome
from ..triage.buckets import Bucket
from . import drawing, wording
from .audit import STAGES
from .campaign_files import verdict_fields
from .console import say, say_verdict

FORMAT = 1


def document(report: KernelReport) -> dict[str, object]:
    findings = [
        {
            "key": fault.key,
            "kind": "kernel",
            "runtime": fault.finding.runtime,
            "operators": fault.finding.operators,
            "traits": fault.traits,
            "shrunk": fault.is_shrunk,
            "message": fault.finding.message,
            "fails": bool(fault.finding.failure),
            "ratio": fault.finding.ratio,
            "culprit": fault.finding.stage,
            "remedy": fault.finding.remedy,
            "known": fault.finding.known,
            "cases": fault.cases,
            "reproducer": fault.reproducer,
        }
        for fault in _ordered(report)
    ]
    runtimes = {
        name: {
            "device": found.device,
            "version": found.version,
            "graphs": found.graphs,
            "operators": {operator: dict(counts) for operator, counts in found.outcomes.items()},
            "not_built": found.not_built,
            "not_on_device": found.elsewhere,
            "imprecise": found.imprecise,
        }
        for name, found in report.runtimes.items()
    }
    about = {"format": FORMAT, "command": "fuzz --kernels", "seed": report.seed, "seconds": report.seconds}
    return {**about, **verdict_fields(report.verdict), "findings": findings, "runtimes": runtimes}


def page(report: KernelReport) -> str:
    helpers = {"faults": _ordered(report), "heading": _title, "details": _details, "summary": _summary}
    return render(
        __package__,
        "kernels.html.jinja",
        report=report,
        format=FORMAT,
        headline=_headline(report),
        drawing=drawing,
        wording=wording,
        **helpers,
    )


def show(report: KernelReport) -> None:
    for fault in _ordered(report):
        say(_title(fault))
        for line in _details(fault):
            say(f"  {line}")
    for name, found in report.runtimes.items():
        say(f"{name}: ONNX Runtime {found.version} on {found.device}")
        say(f"  {_summary(found)}")
    for each in report.verdict.unverified:
        say(f"Not verified: {each}.")
    say_verdict(_headline(report), report.verdict)


def _ordered(report: KernelReport) -> list[Bucket]:
    """The silent ones last, where a terminal leaves them in sight."""
    return sorted(report.faults, key=lambda fault: (not fault.finding.failure, fault.finding.runtime, fault.pattern))


def _title(fault: Bucket) -> str:
    assert fault.finding.stage
    known = "  (known)" if fault.finding.known else ""
    return f"{', '.join(fault.finding.operators)}  {fault.finding.runtime}  ({STAGES[fault.finding.stage]}){known}"


def _details(fault: Bucket) -> Iterator[str]:
    traits = ", ".join(f"{name}={option}" for name, option in fault.traits.items())
    yield (f"With {traits}" if traits else "In its plainest form") + ("." if fault.is_shrunk else " (not shrunk).")
    yield fault.finding.message
    if fault.finding.remedy:
        yield f"Remedy: {fault.finding.remedy}"
    if fault.reproducer:
        yield f"Reproduce: {wording.command('python', f'{fault.reproducer}/reproduce.py')}"


def _summary(found: Coverage) -> str:
    disputed = sum(counts[Outcome.DISPUTED] for counts in found.outcomes.values())
    return (
        f"{counted(found.graphs, 'graph')} of {counted(len(found.having(*RAN)), 'operator')} ran on the device, which "
        f"has no kernel for {len(found.elsewhere)} others. On {disputed:,} more, the reference and the CPU disagree."
    )


def _headline(report: KernelReport) -> str:
    new = [fault for fault in report.faults if not fault.finding.known]
    silent = sum(not fault.finding.failure for fault in new)
    counts = f"{counted(len(new), 'finding')}, {silent} of them silent, and {len(report.faults) - len(new)} known"
    return f"{wording.outcome(report.verdict)}: {counts}, in {report.seconds:.0f} s with seed {report.seed}."
