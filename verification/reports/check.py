"""The report of `check`: for a terminal, as JSON and as a page."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from ..base.text import counted, render
from ..judge.judgement import CheckReport, RegionResult, RegionStatus
from ..judge.verdict import Status
from . import drawing, wording
from .campaign_files import verdict_fields
from .console import say, say_verdict

FORMAT = 1
MOST_KINDS, MOST_LOSSES = 24, 5


def document(report: CheckReport, saved: Path | None) -> dict[str, object]:
    findings = [{"kind": f.kind, "message": f.message, "runtime": f.runtime, "known": f.known} for f in report.findings]
    fields = asdict(replace(report, exhibit=None))
    del fields["exhibit"]
    return {
        "format": FORMAT,
        "command": "check",
        **fields,
        "findings": findings,
        "reproducer": saved and str(saved),
        **verdict_fields(report.verdict),
    }


def page(report: CheckReport) -> str:
    texts = {"headline": headline(report), "details": list(_details(report)), "kinds": _kinds(report)}
    return render(
        __package__, "check.html.jinja", report=report, format=FORMAT, drawing=drawing, wording=wording, **texts
    )


def headline(report: CheckReport) -> str:
    verdict = report.verdict
    if verdict.status == Status.NOT_VERIFIED:
        return f"Not verified: no finding, but {'; '.join(map(str, verdict.gaps))}."
    line = wording.outcome(verdict)
    if not verdict.passed:
        return f"{line}."
    kernels = sorted({name for region in report.regions for name in region.rests_on})
    skipped = [name for name in (*report.runtimes, *report.unavailable) if name not in verdict.runtimes]
    shared = not any(result.executed for result in report.runtimes.values())
    return (
        f"{line}{', each for a part' * shared}{', with the loss above' * report.lossy}."
        + f" It rests on the runtime's own {', '.join(kernels)}." * bool(kernels)
        + f" Not run on {' or '.join(skipped)}." * bool(skipped)
    )


def faults(report: CheckReport) -> Iterator[str]:
    for finding in report.findings:
        yield "  ".join(filter(None, (finding.kind, finding.runtime, "(known)" * finding.known)))
        yield f"  {finding.message}"
    if found := report.divergence:
        yield f"  The first tensor that diverges is {found.tensor!r}."
        for side, nodes in ("before", found.before), ("after", found.after):
            yield f"    {side:6}  {', '.join(nodes) or 'an input or an initializer'}"


def losses(report: CheckReport) -> Iterator[str]:
    for name, loss in report.losses.items():
        yield f"Output {name!r} loses {loss['relative']:.2%} of its size; an element is off by {loss['largest']:.3g}"


def show(report: CheckReport, saved: Path | None) -> None:
    kinds = sorted(
        _kinds(report), key=lambda kind: kind[1][0].status not in (RegionStatus.EQUIVALENT, RegionStatus.WITHIN_LOSS)
    )
    if rest := kinds[:-MOST_KINDS]:
        say(f"{sum(len(regions) for _, regions in rest)} regions of {len(rest)} further kinds; --html lists them")
    for line in *(line for line, _ in kinds[-MOST_KINDS:]), *_details(report), *faults(report):
        say(line)
    if saved:
        say(f"  Reproduce: {wording.command('python', str(saved / 'reproduce.py'))}")
    say_verdict(headline(report), report.verdict)


def _kinds(report: CheckReport) -> list[tuple[str, list[RegionResult]]]:
    groups: dict[tuple[str, RegionStatus], list[RegionResult]] = defaultdict(list)
    for region in report.regions:
        groups[region.kind, region.status].append(region)
    return [(_line(regions), regions) for regions in groups.values()]


def _line(regions: list[RegionResult]) -> str:
    first, fewest, most = regions[0], *(pick(region.nodes_before for region in regions) for pick in (min, max))
    size = f"{f'{fewest} to ' * (fewest < most)}{counted(most, 'node')}{' each' * (len(regions) > 1)}"
    reason = (
        f" ({first.reason.rstrip('.')})" if first.status in (RegionStatus.NOT_VERIFIED, RegionStatus.HARMLESS) else ""
    )
    return f"{len(regions)} × {first.kind}, from {size}: {first.status}{reason}"


def _details(report: CheckReport) -> Iterator[str]:
    if report.regions or report.unchanged_nodes:
        probes = f" and {counted(report.probes, 'probe')}" * bool(report.probes)
        unchanged = counted(report.unchanged_nodes, "node")
        yield f"Judged on {counted(len(report.feeds), 'set')} of inputs{probes}; {unchanged} unchanged"
    yield from losses(report)
    losing = sorted((region for region in report.regions if region.loss), key=lambda region: -(region.loss or 0))
    for region in losing[:MOST_LOSSES]:
        yield f"  {region.loss:.2%} is lost in {region.kind}, at {region.outputs[0]!r}"
    yield from (f"Note: {note}" for note in report.notes)
    for name, run in report.runtimes.items():
        ran = sum(name in region.ratios for region in report.regions)
        if run.worst_ratio is None:
            part = f" ({ran} of {len(report.regions)} regions did run)" * bool(ran and not report.divergence)
            yield f"{name}: not run: {run.not_run}{part}"
            continue
        masked = f"; up to {run.masked_share:.1%} of a region's elements masked" if run.masked_share else ""
        yield f"{name}: worst error {wording.ratio(run.worst_ratio)} of its bound{masked}, on {run.device}"
        if run.on_cpu:
            yield f"  Fell back to the CPU: {', '.join(run.on_cpu)}"
    yield from (f"{name}: not run: {why}" for name, why in report.unavailable.items())
