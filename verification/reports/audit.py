"""The report of `audit`: for a terminal, as JSON and as a page."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..audit.report import AuditReport, SessionResult
from ..base.text import counted, printable, render
from ..judge.decide.verdict import Status
from ..judge.finding import Finding, Stage
from ..judge.run.compare.device_bound import LARGEST_RATIO
from ..privacy.quotes import measured
from ..repair.respelling import Respelling
from . import drawing, wording
from .campaign_files import verdict_fields
from .console import add_row, say, say_table, say_verdict, table_of

FORMAT = 1
MOST_NAMED = 4
STAGES = {
    Stage.MODEL: "the model itself",
    Stage.REWRITE: "the session's rewrite",
    Stage.KERNEL: "a kernel",
    Stage.COMPILED: "the compiled graph",
}


@dataclass(frozen=True)
class Repaired:
    result: Respelling
    path: str  # that it was asked for in


def document(report: AuditReport, saved: Sequence[Path | None], repair: Repaired | None) -> dict[str, object]:
    findings = [
        {
            "runtime": finding.runtime,
            "operators": finding.operators,
            "nodes": finding.nodes,
            "own_nodes": report.guilty(finding),
            "message": finding.message,
            "fails": bool(finding.failure),
            "ratio": finding.ratio,
            "cause": finding.diagnosis and finding.diagnosis.words,
            "count": 1 + len(finding.also_at),
            "remedy": finding.remedy,
            "culprit": finding.stage,
            "moves": _measured(finding.effect),
            "reproducer": folder and str(folder),
        }
        for finding, folder in zip(report.findings, saved, strict=True)
    ]
    sessions = {name: asdict(result) | {"errors": _measured(result.errors)} for name, result in report.sessions.items()}
    about = {"format": FORMAT, "command": "audit", "model": report.model, "feeds": report.feeds}
    about |= {"assumptions": report.assumptions, "sides": report.sides()}
    about["repair"] = repair and {
        "written": repair.path if repair.result.model else None,
        "obstacle": repair.result.obstacle,
        "respelt": [*map(asdict, repair.result.changes)],
        "on_cpu": {name: each.on_cpu for name, each in repair.result.report.sessions.items() if repair.result.model},
    }
    return {**about, **verdict_fields(report.verdict), "findings": findings, "runtimes": sessions}


def page(report: AuditReport, repair: Repaired | None) -> str:
    helpers = {"summary": _summary, "details": _details, "stages": STAGES, "drawing": drawing, "log10": math.log10}
    helpers |= {"sides": _side_by_side(report), "repair": [*_repair(repair)], "wording": wording}
    return render(__package__, "audit.html.jinja", report=report, format=FORMAT, headline=headline(report), **helpers)


def headline(report: AuditReport) -> str:
    verdict, assuming = report.verdict, wording.assuming(report.assumptions)
    if verdict.status == Status.NOT_VERIFIED:
        return f"Not verified: no finding{assuming}, but {'; '.join(map(str, verdict.unverified))}."
    if verdict.passed:
        reach = wording.kernels_reach([result.sizes for result in report.sessions.values()])
        return f"Passed in a default session on {' and '.join(verdict.runtimes)}{assuming}.{reach}"
    return f"Failed: {counted(len(report.findings), 'finding')}{assuming}."


def show(report: AuditReport, saved: Sequence[Path | None], repair: Repaired | None) -> None:
    for name, result in report.sessions.items():
        say(f"{name}: ONNX Runtime {result.version} on {result.device}")
        for line in _summary(result):
            say(f"  {line}")
    for finding, folder in zip(report.findings, saved, strict=True):
        assert finding.stage
        say(f"{', '.join(finding.operators)}  {finding.runtime}  ({STAGES[finding.stage]})")
        for line in _details(finding):
            say(f"  {line}")
        if folder:
            say(f"  Reproduce: {wording.command('python', str(folder / 'reproduce.py'))}")
    if report.findings:  # otherwise the headline lists them
        for each in report.verdict.unverified:
            say(f"Not verified: {each}.")
    if rows := _side_by_side(report):
        table = table_of(*map(printable, rows[0]))
        for row in rows[1:]:
            add_row(table, *row)
        say_table(table)
    for line in _repair(repair):
        say(line)
    say_verdict(headline(report), report.verdict)


def _side_by_side(report: AuditReport) -> list[list[str]]:
    """A table, if there are several runtimes. Nodes of one operator that fare alike share a row."""
    sessions, alike = report.sessions, defaultdict[tuple[str, ...], list[str]](list)
    for node, sides in report.sides().items():
        alike[node.partition(" ")[0], *sides.values()].append(node)
    worst = (max(result.errors.values(), default=math.inf) for result in sessions.values())
    rows = [
        ["", *sessions],
        ["ONNX Runtime", *(result.version for result in sessions.values())],
        ["Outputs off by", *(f"{error:.2g}" if math.isfinite(error) else "no number" for error in worst)],
        *([nodes[0] + (f" and {len(nodes) - 1} more" if nodes[1:] else ""), *key[1:]] for key, nodes in alike.items()),
    ]
    return rows if len(sessions) > 1 else []


def _repair(repair: Repaired | None) -> Iterator[str]:
    if not repair:
        return
    if not (result := repair.result).model:
        yield f"Wrote no {repair.path}: {result.obstacle.rstrip('.')}."
        return
    yield f"Wrote {repair.path}:"
    for change in result.changes:
        yield f"  {counted(len(change.nodes), f'{change.operator} node'.strip())} {change.words}"
    for name, session in result.report.sessions.items():
        if session.on_cpu:
            yield f"  On {name}, these nodes run on the CPU: {_on_cpu(session)}"
    assumed = dict.fromkeys([*result.report.assumptions, *(result.judgement.assumptions if result.judgement else ())])
    passed = f"Passed in a default session on {' and '.join(result.report.sessions)}"
    yield f"  {passed}{wording.assuming(list(assumed))}, and against the original."


def _on_cpu(result: SessionResult) -> str:
    return _counts(Counter(node.partition(" ")[0] for node in result.on_cpu))


def _summary(result: SessionResult) -> Iterator[str]:
    if result.rewrites:
        yield f"Regions that the session rewrites: {_counts(result.rewrites)}"
    if ratios := [node.ratio for node in result.nodes if node.ratio is not None]:
        masked = sum(node.masked for node in result.nodes) / len(result.nodes)
        worst = wording.worst_error(max(ratios))
        if masked:
            worst += f"; {masked:.1%} masked"
        yield f"{len(ratios):,} of {counted(len(result.nodes), 'node')} measured; {worst}"
    yield from wording.kernel_sizes(result.sizes)
    if result.steps:
        yield f"{counted(result.steps, 'step')} right in one session"
    if result.shared_cache:
        yield "Each past shares its buffer with its present"
    if result.on_cpu:
        yield f"Nodes on the CPU: {_on_cpu(result)}"
    if result.errors:
        yield f"From float64, {_outputs(result.errors, 'is off')}"
    if result.lawful:
        yield f"That is lawful: {result.lawful}"
    yield from result.notes


def _details(finding: Finding) -> Iterator[str]:
    yield f"{finding.message} {wording.times(finding)}".rstrip()
    if finding.diagnosis:
        yield wording.cause(finding.diagnosis)
    more = f" and {len(finding.nodes) - MOST_NAMED} more" if len(finding.nodes) > MOST_NAMED else ""
    if finding.nodes:
        yield f"Nodes: {', '.join(finding.nodes[:MOST_NAMED])}{more}"
    if finding.ratio:
        size = f"is {finding.ratio:.3g} times its bound" if finding.ratio < LARGEST_RATIO else "is beyond any rounding"
        effect = f", and {_outputs(finding.effect, 'moves')}" if finding.effect else ""
        yield f"The error {size}{effect}"
    if finding.remedy:
        yield f"Remedy: {finding.remedy}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(counts).most_common())


def _outputs(amounts: Mapping[str, float], verb: str) -> str:
    name = max(amounts, key=amounts.__getitem__, default="")
    amount = amounts.get(name, 0)
    return f"the output {name!r} " + (
        f"{verb} by {amount:.2g}" if math.isfinite(amount) else "loses its numbers or its shape"
    )


def _measured(amounts: Mapping[str, float]) -> dict[str, float | None]:
    return {name: measured(amount) for name, amount in amounts.items()}
