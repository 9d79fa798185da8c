"""A campaign's report, for a terminal or a log."""

from ..base.text import counted
from ..campaign.report import Report
from . import wording
from .console import add_row, say, say_table, say_verdict, table_of

GRAPHS_SHOWN = 3


def show(report: Report) -> None:
    subject = report.provenance.subject
    version = f" ({subject.version})" if subject.version else ""
    say(f"Subject: {subject.name}{version}, seed {report.seed}")
    for device in report.provenance.devices:
        say(f"Runtime {device.runtime}: ONNX Runtime {device.onnxruntime} on {device.device}")
    several = len(report.provenance.devices) > len({device.runtime for device in report.provenance.devices})
    table = table_of(
        "pattern",
        ">findings",
        ">cases",
        ">fused",
        ">coverage",
        "runtime",
        "type",
        ">run",
        ">worst error/bound",
        ">masked",
        "not run",
    )
    for name, summary in report.patterns.items():
        new, fused = wording.new_findings(report, name), f"{summary.fused}/{summary.variants}"
        first = [name, str(new), str(summary.cases), fused, wording.coverage(report, name)]
        for run in summary.runs:
            mark = "*" if run.known_deviation else ""
            worst = f"{wording.ratio(run.worst_ratio)}{mark}" if run.executed else "-"
            where = f"{run.runtime} on {run.device}" if several else run.runtime
            masked = f"{run.masked_share:.1%}" if run.masked_share else ""
            add_row(table, *first, where, run.type, str(run.executed), worst, masked, wording.not_run(run))
            first = [""] * len(first)
        if first[0]:
            add_row(table, *first)
    say_table(table)
    runs = [(name, run) for name, summary in report.patterns.items() for run in summary.runs]
    if any(run.known_deviation for _, run in runs):
        say("* Some cases are held against the kernel's known deviation, which is listed below.")
    if swept := list(dict.fromkeys(name for name, run in runs if run.every_float16)):
        say(f"Every finite float16 input was run for {', '.join(swept)}.")
    sized = [each for summary in report.patterns.values() for each in summary.kernel_sizes.items()]
    for runtime in dict.fromkeys(name for name, _ in sized):
        sizes = sorted({size for name, ran in sized if name == runtime for size in ran})
        say(f"On {runtime}, new kernels also ran at some of the sizes {' '.join(map(str, sizes))}.")
    measured = [bucket for bucket in report.findings if bucket.finding.known and not bucket.cases]
    for index, bucket in enumerate(bucket for bucket in report.findings if bucket not in measured):
        say(f"\n{wording.failure(report, bucket, graph=index < GRAPHS_SHOWN and not bucket.known)}")
    say()
    for bucket in measured:
        say(f"Known, and still there, on {bucket.finding.runtime}: {bucket.cause}.")
    for regression in report.regressions:
        say(f"{wording.regression(regression)}\n")
    if report.replays:
        failing = sum(each.fails for each in report.replays)
        say(f"Replayed {counted(len(report.replays), 'reproducer')}: {failing} still failing.")
    for line in [*report.notes, *wording.mutants(report), *wording.caveats(report)]:
        say(line)
    say_verdict(wording.headline(report), report.verdict)
