"""The report of `check`: for a terminal, as JSON and as a page."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from decimal import ROUND_FLOOR
from pathlib import Path

from ..base.text import counted, render
from ..judge.decide.verdict import Status
from ..judge.finding import Finding
from ..judge.judgement import Judgement, RegionResult, RegionStatus
from ..judge.request import Request
from ..judge.run.compare.device_bound import LARGEST_RATIO
from ..privacy.quotes import coarse, measured
from ..repair.restoring import Repair
from ..reproducers.regions import divergence
from . import drawing, wording
from .campaign_files import verdict_fields
from .console import say, say_verdict

FORMAT = 1
MOST_KINDS, MOST_LOSSES = 24, 5


@dataclass(frozen=True)
class CheckReport:
    """A judgement, with the names of the two models and what was asked."""

    before: str
    after: str
    request: Request
    judgement: Judgement
    repair: Repair | None = None
    repaired: str = ""  # the file that it was asked for in

    @property
    def devices(self) -> dict[str, str]:
        return {runtime.name: runtime.device for runtime in self.request.runtimes}


def document(report: CheckReport, saved: Path | None) -> dict[str, object]:
    judgement = report.judgement
    runtimes = {
        name: {
            "device": report.devices[name],
            "executed": not found.not_run,
            "not_run": found.not_run,
            "worst_ratio": None if found.not_run else found.ratio,
            "masked_share": found.masked,
            "on_cpu": found.on_cpu,
        }
        for name, found in judgement.measurements.items()
    }
    return {
        "format": FORMAT,
        "command": "check",
        "before": report.before,
        "after": report.after,
        "runtimes": runtimes,
        "requested": judgement.requested,
        "unavailable": judgement.unavailable,
        "lossy": report.request.max_loss is not None,
        "max_loss": report.request.max_loss,
        "feeds": judgement.feeds,
        "probes": judgement.probes,
        "could_not_judge": judgement.unjudged,
        "findings": [*map(finding_fields, judgement.findings)],
        "repair": report.repair
        and {
            "written": report.repaired if report.repair.model else None,
            "obstacle": report.repair.obstacle,
            "restored": report.repair.restored,
        },
        "divergence": next(filter(None, map(divergence, judgement.findings)), None),
        "regions": [*map(asdict, judgement.regions)],
        "unchanged_nodes": judgement.unchanged_nodes,
        "whole_on": judgement.whole_on,
        "losses": {name: asdict(loss) | {"largest": measured(loss.largest)} for name, loss in judgement.losses.items()},
        "notes": judgement.notes,
        "assumptions": judgement.assumptions,
        "covers": {"floats_up_to": _reach(judgement), "sizes": judgement.sizes},
        "kernel_sizes": {
            runtime: {name: asdict(each) for name, each in sizes.items()}
            for runtime, sizes in judgement.kernel_sizes.items()
        },
        "goals": {"planned": len(judgement.ledger.results), "done": judgement.ledger.done, "open": judgement.unmet},
        "reproducer": saved and str(saved),
        **verdict_fields(judgement.verdict),
    }


def finding_fields(finding: Finding) -> dict[str, object]:
    place = divergence(finding)
    return {
        "kind": finding.kind,
        "message": finding.message,
        "runtime": finding.runtime,
        "known": finding.known,
        "cause": finding.diagnosis and finding.diagnosis.words,
        "change": finding.change,
        "count": 1 + len(finding.also_at),
        "tensors": [place["tensor"], *finding.also_at] if place else [],
        "before": finding.nodes,
        "after": finding.replacement,
        "moves": {name: measured(gap) for name, gap in finding.effect.items()},
    }


def page(report: CheckReport) -> str:
    texts = {
        "headline": headline(report.judgement),
        "details": [*_details(report), *_repair(report)],
        "kinds": _kinds(report.judgement),
    }
    return render(
        __package__, "check.html.jinja", report=report, format=FORMAT, drawing=drawing, wording=wording, **texts
    )


def headline(judgement: Judgement) -> str:
    verdict, assuming = judgement.verdict, wording.assuming(judgement.assumptions)
    if verdict.status == Status.NOT_VERIFIED:
        return f"Not verified: no finding{assuming}, but {'; '.join(map(str, verdict.unverified))}."
    line = wording.outcome(verdict)
    if not verdict.passed:
        return f"{line}{assuming}."
    if not judgement.regions:
        runs = f"it runs on {' and '.join(verdict.runtimes)}{assuming}"
        return f"Passed: nothing changed, and {runs}. To judge its kernels in a default session, use audit."
    if all(found.not_run for found in judgement.measurements.values()):
        line += ", each for a part"
    if judgement.losses:
        line += ", with the loss above"
    line += assuming
    if kernels := sorted({name for region in judgement.regions for name in region.rests_on}):
        line += f". It rests on the runtime's own {', '.join(kernels)}"
    if skipped := [name for name in (*judgement.measurements, *judgement.unavailable) if name not in verdict.runtimes]:
        line += f". Not run on {' or '.join(skipped)}"
    return f"{line}.{wording.kernels_reach([sizes for sizes in judgement.kernel_sizes.values() if sizes])}"


def findings(judgement: Judgement) -> Iterator[str]:
    for finding in judgement.findings:
        yield "  ".join(
            filter(None, (finding.kind, finding.runtime, "(known)" if finding.known else "", wording.times(finding)))
        )
        yield f"  {finding.message}"
        if finding.diagnosis:
            yield f"  {wording.cause(finding.diagnosis)}"
        elif finding.change and not finding.runtime:
            yield f"  No cause was found. The rewrite {finding.change}."
        if place := divergence(finding):
            yield f"  The first tensor that diverges is {place['tensor']!r}."
            for side, nodes in ("before", finding.nodes), ("after", finding.replacement):
                yield f"    {side:6}  {', '.join(nodes) or 'an input or an initializer'}"


def losses(judgement: Judgement) -> Iterator[str]:
    ranked = sorted(judgement.losses.items(), key=lambda entry: (entry[1].kl is None, -entry[1].relative))
    for name, loss in ranked[:MOST_LOSSES]:
        if loss.relative >= LARGEST_RATIO or loss.largest >= LARGEST_RATIO:
            yield f"Output {name!r} overflows its type"
            continue
        yield f"Output {name!r} loses {loss.relative:.2%} of its size; an element is off by {loss.largest:.3g}"
        if loss.by_channel > loss.relative:
            yield f"  Its smaller channels, such as {loss.channels[0]} on axis {loss.axis}, lose {loss.by_channel:.2%}"
        if loss.kl is not None:
            yield f"  The top choice changes in {loss.top_changed:.1%} of the rows; the KL divergence is {loss.kl:.3g}"
    if rest := ranked[MOST_LOSSES:]:
        yield f"{counted(len(rest), 'further output')}, each of which loses at most {rest[0][1].relative:.2%}"


def show(report: CheckReport, saved: Path | None) -> None:
    judgement, passing = report.judgement, (RegionStatus.EQUIVALENT, RegionStatus.WITHIN_LOSS)
    kinds = sorted(_kinds(judgement), key=lambda kind: kind[1][0].status not in passing)
    if rest := kinds[:-MOST_KINDS]:
        say(f"{sum(len(regions) for _, regions in rest)} regions of {len(rest)} further kinds; --html lists them")
    listed = (text for line, regions in kinds[-MOST_KINDS:] for text in (line, f"  {regions[0].change}"))
    for line in *listed, *_details(report), *findings(judgement):
        say(line)
    if saved:
        say(f"  Reproduce: {wording.command('python', str(saved / 'reproduce.py'))}")
    for line in _repair(report):
        say(line)
    say_verdict(headline(judgement), judgement.verdict)


def _repair(report: CheckReport) -> Iterator[str]:
    if not (repair := report.repair):
        return
    if not repair.model:
        yield f"Wrote no {report.repaired}: {repair.obstacle.rstrip('.')}."
        return
    parts = [counted(len(repair.restored), "node")] if repair.restored or not repair.metadata else []
    if repair.metadata:
        parts.append("the metadata")
    yield f"Wrote {report.repaired}, with {' and '.join(parts)} of the original put back."
    if report.request.max_loss is not None:
        yield f"  Kept wide, as node_block_list or nodes_to_exclude: {repair.restored!r}"
    yield from (f"  {line}" for line in (*losses(repair.judgement), headline(repair.judgement)))


def _kinds(judgement: Judgement) -> list[tuple[str, list[RegionResult]]]:
    groups: dict[tuple[str, RegionStatus], list[RegionResult]] = defaultdict(list)
    for region in judgement.regions:
        groups[region.kind, region.status].append(region)
    return [(_line(regions), regions) for regions in groups.values()]


def _line(regions: list[RegionResult]) -> str:
    first, sizes = regions[0], sorted({region.nodes_before for region in regions})
    size = counted(sizes[-1], "node")
    if len(sizes) > 1:
        size = f"{sizes[0]} to {size}"
    if len(regions) > 1:
        size += " each"
    line = f"{counted(len(regions), 'region')} of {first.kind}, from {size}: {first.status}"
    if first.status in (RegionStatus.NOT_VERIFIED, RegionStatus.HARMLESS, RegionStatus.ASSUMING):
        line += f" ({first.reason.rstrip('.')})"
    return line


def _details(report: CheckReport) -> Iterator[str]:
    judgement = report.judgement
    if judgement.regions or judgement.unchanged_nodes:
        inputs = f"{counted(len(judgement.feeds), 'set')} of inputs"
        if judgement.probes:
            inputs += f" and {counted(judgement.probes, 'probe')}"
        yield f"Judged on {inputs}; {counted(judgement.unchanged_nodes, 'node')} unchanged"
    if judgement.verdict.passed and judgement.regions:
        yield f"Covered: {'; '.join(_coverage(judgement))}"
    yield from losses(judgement)
    losing = sorted((region for region in judgement.regions if region.loss), key=lambda region: -(region.loss or 0))
    for region in losing[:MOST_LOSSES]:
        share = "All" if (region.loss or 0) >= LARGEST_RATIO else f"{region.loss:.2%}"
        yield f"  {share} is lost in {region.kind}, at {region.outputs[0]!r}"
    yield from (f"Note: {note}" for note in judgement.notes)
    for name, device in report.devices.items():
        yield from _runs(judgement, name, device)
    yield from (f"{name}: not run: {why}" for name, why in judgement.unavailable.items())


def _reach(judgement: Judgement) -> float:
    """It may be a multiple of one of the model's constants."""
    return coarse(judgement.reach, ROUND_FLOOR)


def _coverage(judgement: Judgement) -> Iterator[str]:
    if judgement.reach:
        yield f"floats within ±{_reach(judgement):g}"
    yield "each branch and changed row that can be reached"
    for dimension, sizes in judgement.sizes.items():
        if sizes:
            yield f"{dimension} at {counted(len(sizes), 'size')} from {sizes[0]} to {sizes[-1]:,}"
        else:
            yield f"{dimension} only at the sizes of the inputs"


def _runs(judgement: Judgement, name: str, device: str) -> Iterator[str]:
    found, ran = judgement.measurements[name], sum(name in region.ratios for region in judgement.regions)
    if found.not_run:
        is_partial = ran and not any(map(divergence, judgement.findings))
        part = f" ({ran} of {len(judgement.regions)} regions did run)" if is_partial else ""
        yield f"{name}: not run: {found.not_run}{part}"
        return
    if not judgement.regions:
        yield f"{name}: ran it once, with its optimizer off, on {device}"
        return
    masked = f"; up to {found.masked:.1%} of a region's elements masked" if found.masked else ""
    yield f"{name}: {wording.worst_error(found.ratio)}{masked}, on {device}"
    yield from (f"  {line}" for line in wording.kernel_sizes(judgement.kernel_sizes.get(name, {})))
    if found.on_cpu:
        yield f"  Fell back to the CPU: {', '.join(found.on_cpu)}"
