"""The report of `certify --kernels` and `fuzz --kernels`: for a terminal, as JSON, as Markdown and as a page."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..base.text import counted, render, some_of
from ..campaign.kernels.report import NOT_JUDGED, KernelReport
from ..campaign.report import FORMAT
from ..judge.run.compare.device import NO_KERNEL
from ..kernels.cases import operator_of
from ..kernels.trial import RAN, Outcome
from ..triage.buckets import Bucket
from . import campaign_files, drawing, wording
from .audit import STAGES
from .console import say, say_verdict

MOST_NAMED = 12


def document(report: KernelReport) -> dict[str, object]:
    """A campaign's, with more on each finding and runtime."""
    fields: dict[str, Any] = campaign_files.document(replace(report, outcomes={}))
    for entry, fault in zip(fields["findings"], report.findings, strict=True):
        found = fault.finding
        entry |= {"operators": found.operators, "shrunk": fault.is_shrunk, "fails": bool(found.failure)}
        entry |= {"ratio": found.ratio, "culprit": None if found.known else found.stage, "remedy": found.remedy}
    runtimes = {
        name: {
            "device": device.device,
            "version": device.onnxruntime,
            "graphs": report.graphs(name),
            "operators": {operator_of(pattern): dict(counts) for pattern, counts in report.outcomes[name].items()},
            "not_built": [*map(operator_of, report.never_ran(name, NOT_JUDGED))],
            "not_on_device": [*map(operator_of, report.never_ran(name, NO_KERNEL))],
            "imprecise": {operator_of(pattern): ratio for pattern, ratio in report.imprecise[name].items()},
        }
        for name, device in {device.runtime: device for device in report.provenance.devices}.items()
    }
    del fields["outcomes"], fields["imprecise"]
    return fields | {"runtimes": runtimes}


def _rendered(template: str, report: KernelReport) -> str:
    helpers = {"faults": _ordered(report), "heading": _title, "details": _details, "drawing": drawing}
    helpers |= {"summary": [*_summary(report)], "remarks": [*_remarks(report)], "headline": _headline(report)}
    return render(__package__, template, report=report, format=FORMAT, wording=wording, ran=RAN, **helpers)


def html(report: KernelReport) -> str:
    return _rendered("kernels.html.jinja", report)


def markdown(report: KernelReport) -> str:
    return _rendered("kernels.md.jinja", report)


def show(report: KernelReport) -> None:
    for fault in _ordered(report):
        if fault.finding.known:
            say(f"Known on {fault.finding.runtime}: {fault.key}, {fault.reason or fault.cause}.")
        elif fault.accepted:
            say(f"Accepted on {fault.finding.runtime}: {fault.key}. {fault.reason or wording.kernel_situation(fault)}")
        else:
            say(failure(fault))
    for line in *map(wording.regression, report.regressions), *_summary(report), *_remarks(report):
        say(line)
    say_verdict(_headline(report), report.verdict)


def failure(fault: Bucket) -> str:
    return "\n  ".join([_title(fault), *_details(fault)])


def _ordered(report: KernelReport) -> list[Bucket]:
    """The new and silent ones last, where a terminal leaves them in sight."""
    return sorted(report.findings, key=lambda f: (not f.known, not f.finding.failure, f.finding.runtime, f.key))


def _title(fault: Bucket) -> str:
    assert fault.finding.stage
    remarks = [*([] if fault.finding.known else [STAGES[fault.finding.stage]]), *(["known"] if fault.known else [])]
    return f"{', '.join(fault.finding.operators)}  {fault.finding.runtime}  ({', '.join(remarks)})"


def _details(fault: Bucket) -> Iterator[str]:
    yield wording.kernel_situation(fault)
    yield fault.message
    if fault.reason:
        yield f"Accepted because: {fault.reason}"
    if fault.finding.remedy:
        yield f"Remedy: {fault.finding.remedy}"
    if fault.reproducer:
        yield f"Reproduce: {wording.command('python', f'{fault.reproducer}/reproduce.py')}"


def _summary(report: KernelReport) -> Iterator[str]:
    for device in report.provenance.devices:
        yield f"{device.runtime}: ONNX Runtime {device.onnxruntime} on {device.device}"
    for name, outcomes in report.outcomes.items():
        disputed = sum(counts[Outcome.DISPUTED] for counts in outcomes.values())
        graphs, operators = counted(report.graphs(name), "graph"), counted(len(report.having(name, *RAN)), "operator")
        yield (
            f"{graphs} of {operators} ran on {name}, which has no kernel for {len(report.never_ran(name, NO_KERNEL))} "
            f"others. On {disputed:,} more, the reference and the CPU disagree."
        )


def _remarks(report: KernelReport) -> Iterator[str]:
    """The notes, and each kind of gap with its operators."""
    yield from report.notes
    gaps: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for gap in report.verdict.unverified:
        gaps[gap.accepted, gap.reason] += [gap.pattern] if gap.pattern else []
    for (accepted, reason), names in gaps.items():
        listed = f": {some_of(names, MOST_NAMED)}" if names else ""
        yield f"Not verified{', as the baseline accepts' if accepted else ''}: {reason}{listed}."


def _headline(report: KernelReport) -> str:
    new, verdict = report.new_findings, report.verdict
    silent = sum(not fault.finding.failure for fault in new)
    counts = f"{counted(len(new), 'finding')}, {silent} of them silent, and {len(report.findings) - len(new)} known"
    if report.regressions:
        counts += f"; {counted(len(report.regressions), 'regression')}"
    outcome = f"Passed on {' and '.join(verdict.runtimes)}" if verdict.passed else wording.outcome(verdict)
    if not (verdict.passed or verdict.exit_status()):
        outcome = "No worse than the baseline, which accepts its gaps"
    return f"{outcome}: {counts}, in {report.seconds:.0f} s with seed {report.seed}."
