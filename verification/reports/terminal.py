"""Reports and progress, for a terminal or a log."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from . import wording
from .wording import Report

if TYPE_CHECKING:
    from ..campaign.run import Run

GRAPHS_SHOWN = 3


def console(stderr: bool = False) -> Console:
    """Nothing is taken for markup, since much of the text is a user's."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    made.width = made.width if made.is_terminal else 160
    return made


def _table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    return table


def status(run: Run) -> str:
    # Some of the choices that a fuzz run draws contradict each other, and give no case.
    count = run.done if run.total else sum(tally.counts["cases"] for tally in run.tallies.values())
    done = f"{count:,} of {run.total:,}" if run.total else f"{count:,}"
    rate = count / max(run.seconds, 1)
    new = sum(not finding.known for finding in run.ledger.findings.values())
    return f"{run.seconds:.0f} s: {done} cases, {rate:.0f} a second, {new} finding{'s' * (new != 1)}"


def progress(run: Run) -> RenderableType:
    return Group(status(run), ProgressBar(run.total, run.done, width=60))


def dashboard(run: Run) -> RenderableType:
    table, findings = (
        _table("pattern", ">cases", ">fused", ">coverage", ">worst error/bound", ">findings"),
        list(run.ledger.findings.values()),
    )
    for name, tally in run.tallies.items():
        table.add_row(
            name,
            f"{tally.counts['cases']:,}",
            f"{tally.counts['fused']}/{tally.counts['variants']}",
            f"{sum(map(bool, tally.seen.values()))}/{len(tally.seen)}",
            wording.ratio(max((cell.worst for cell in tally.cells.values()), default=0)),
            str(sum(finding.pattern == name for finding in findings)),
        )
    return Group(
        f"{status(run)}. Ctrl-C ends the run and keeps everything.\n",
        table,
        *(f"{f.key}: {f.cause}" for f in findings[-5:]),
    )


def show(report: Report) -> None:
    say, subject = console().print, report["subject"]
    version = f" ({subject['version']})" if subject["version"] else ""
    say(f"Subject: {subject['name']}{version}, seed {report['seed']}")
    for device in report["devices"]:
        say(f"Runtime {device['runtime']}: ONNX Runtime {device['onnxruntime']} on {device['device']}")
    several = len(report["devices"]) > len({device["runtime"] for device in report["devices"]})
    table = _table(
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
    for name, summary in report["patterns"].items():
        new, fused = wording.new_findings(report, name), f"{summary['fused']}/{summary['variants']}"
        first = [name, str(new), str(summary["cases"]), fused, wording.coverage(summary)]
        for run in summary["runs"]:
            worst = wording.ratio(run["worst_ratio"]) + "*" * bool(run["known_deviation"]) if run["executed"] else "-"
            where = f"{run['runtime']} on {run['device']}" if several else run["runtime"]
            masked = f"{run['masked_share']:.1%}" if run["masked_share"] else ""
            table.add_row(*first, where, run["type"], str(run["executed"]), worst, masked, wording.not_run(run))
            first = [""] * len(first)
        if first[0]:
            table.add_row(*first)
    with (terminal := console()).capture() as drawn:
        terminal.print(table, soft_wrap=False)
    print("", *map(str.rstrip, drawn.get().splitlines()), sep="\n")
    runs = [(name, run) for name, summary in report["patterns"].items() for run in summary["runs"]]
    if any(run["known_deviation"] for _, run in runs):
        say("* Some cases are held against the kernel's known deviation, which is listed below.")
    if swept := list(dict.fromkeys(name for name, run in runs if run["every_float16"])):
        say(f"Every finite float16 input was run for {', '.join(swept)}.")
    for index, finding in enumerate(report["findings"]):
        say(f"\n{wording.failure(report, finding, graph=index < GRAPHS_SHOWN and not finding['known'])}")
    say()
    for regression in report["regressions"]:
        say(f"{wording.regression(regression)}\n")
    for line in [*report["notes"], *wording.caveats(report)]:
        say(line)
    say(wording.headline(report), style="bold green" if report["passed"] else "bold red")


def show_check(report: Report) -> None:
    say, findings = console().print, report["findings"]
    for finding in findings:
        say(f"{finding['kind']}{'  (known)' * finding['known']}\n  {finding['message']}")
    if found := report["divergence"]:
        say(f"  The first tensor that diverges is {found['tensor']!r}, which {found['how']}.")
        for side in "before", "after":
            say(f"    {side:6}  {', '.join(found[side]) or 'an input or an initializer'}")
    failed = any(not finding["known"] for finding in findings)
    if report["could_not_judge"]:
        say(f"float64: could not judge: {report['could_not_judge']}")
    elif not any(finding["kind"] in ("wrong", "invalid") and not finding["runtime"] for finding in findings):
        say(f"float64: the same on {len(report['feeds'])} {'set' if len(report['feeds']) == 1 else 'sets'} of inputs")
    for name, run in report["runtimes"].items():
        if not run["executed"]:
            say(f"{name}: not run: {run['not_run']}")
            continue
        masked = f"; {run['masked_share']:.1%} of the elements masked" if run["masked_share"] else ""
        say(f"{name}: worst error {wording.ratio(run['worst_ratio'])} of its bound{masked}, on {run['device']}")
        if run["on_cpu"]:
            say(f"  Fell back to the CPU: {', '.join(run['on_cpu'])}")
    for name, why in report["unavailable"].items():
        say(f"{name}: not run: {why}")
    verdict = (
        "Failed."
        if failed
        else "Passed."
        if report["passed"]
        else "Not verified: no finding, but the numbers could not be compared."
    )
    say(verdict, style="bold green" if report["passed"] else "bold red")
