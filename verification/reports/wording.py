"""The sentences and rows that every form of a report shares."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from ..base.text import counted
from ..campaign.report import FLOAT64, DeviceSummary, Regression, Report
from ..campaign.situation import situation
from ..judge.decide.verdict import Status, Verdict
from ..judge.finding import Counterexample, Diagnosis, Finding
from ..judge.plan.dimensions import AXES_OF_AN_IMAGE, EVERY_DIMENSION
from ..judge.run.compare.device_bound import LARGEST_RATIO
from ..judge.run.kernels.points import Sizes
from ..privacy.data import is_private
from ..privacy.outline import Outline, outlines
from ..reproducers.formats import CASE_FILE, CaseManifest, read_manifest
from ..runtimes.pool import backend_of
from ..subjects.subject import is_ours
from ..triage.buckets import Bucket
from . import reach

MOST_ASSUMPTIONS = 8  # a decoder has two ranges for each layer


def ratio(value: float) -> str:
    return f"{value:.2f}" if value < 100 else f"{value:.0e}" if value < LARGEST_RATIO else "∞"


def worst_error(value: float) -> str:
    return f"worst error {ratio(value)} of its bound" if value < LARGEST_RATIO else "an error that no rounding explains"


def times(finding: Finding) -> str:
    return f"({1 + len(finding.also_at)} times)" if finding.also_at else ""


def kernel_sizes(sizes: Mapping[str, Sizes]) -> Iterator[str]:
    """A line for each dimension."""
    for dimension, each in sizes.items():
        whole = " ".join(str(size) for size in each.ran if size not in each.in_part)
        parts = [f"all ran at {whole}"] if whole else []
        if each.in_part:
            parts.append(f"some ran at {' '.join(map(str, each.in_part))}")
        yield f"Kernels by {dimension}: {', and '.join(parts)}"


def kernels_reach(runs: Sequence[Mapping[str, Sizes]]) -> str:
    """A sentence for a headline, with the sizes that kernels reached on every one of some runtimes."""
    names = [name for name in next(iter(runs), ()) if name not in (EVERY_DIMENSION, AXES_OF_AN_IMAGE)]
    ends = {name: min(sizes[name].ran[-1] if name in sizes else 0 for sizes in runs) for name in names}
    if not (reaches := [f"{name} up to {end:,}" for name, end in ends.items() if end]):
        return ""
    in_part = any(each.in_part for sizes in runs for each in sizes.values())
    return f" Kernels ran with {', '.join(reaches)}{', but not each at every size' if in_part else ''}."


def cause(diagnosis: Diagnosis) -> str:
    return f"Cause: in {diagnosis.node}, {diagnosis.words}."


def outcome(verdict: Verdict) -> str:
    """Such as "Passed in float64 and on directml and cpu"."""
    if not verdict.passed:
        return verdict.status.capitalize()
    return (
        f"Passed in {FLOAT64} and on {' and '.join(verdict.runtimes)}" if verdict.runtimes else f"Passed in {FLOAT64}"
    )


def assuming(assumptions: Sequence[str]) -> str:
    """The clause of a headline that states them, if there are any."""
    if not assumptions:
        return ""
    rest = assumptions[MOST_ASSUMPTIONS:]
    more = f", and {len(rest)} more that --json lists" if rest else ""
    return f", assuming that {' and that '.join(assumptions[:MOST_ASSUMPTIONS])}{more}"


def headline(report: Report) -> str:
    new, verdict = len(report.new_findings), report.verdict
    counts = {"finding": new, "regression": len(report.regressions), "known finding": len(report.findings) - new}
    listed = ", ".join(counted(count, name) for name, count in counts.items() if count or name == "finding")
    cases = counted(sum(summary.cases for summary in report.patterns.values()), "case")
    extent = " (incomplete)" if report.incomplete else ""
    line = f"{outcome(verdict)}{extent}: {cases} in {report.seconds:.0f} s; {listed}."
    if report.left_out:
        line += f" Left out, as no runtime here can run them: {', '.join(report.left_out)}."
    if verdict.status != Status.NOT_VERIFIED:
        return line
    first, *others = verdict.unverified
    line += f" In {first}." if first.pattern else f" {sentence(str(first))}"
    return f"{line} See the rest above." if others else line


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def not_certified(runtime: str) -> str:
    return f"{backend_of(runtime).title} was not certified."


def mutants(report: Report) -> list[str]:
    """With what they reached."""
    rules = {rule.pattern for rule in report.rules}
    counts = {name: s.mutants for name, s in report.patterns.items() if s.mutants and name not in rules}
    return reach.sentences(report) + [
        f"{name}: {counted(m.drawn, 'mutant')}, {m.valid / max(m.drawn, 1):.0%} valid, {m.rewritten:,} rewritten."
        for name, m in counts.items()
    ]


def caveats(report: Report) -> list[str]:
    """Everything that the run did not establish."""
    absent = [f"{not_certified(name)} {why}" for name, why in report.unavailable.items()]
    skipped = [f"Skipped, as the subject leaves them alone: {', '.join(report.skipped)}."] if report.skipped else []
    unverified = (
        f"Not verified{', as the baseline accepts' if each.accepted else ''}: {each}."
        for each in report.verdict.unverified
    )
    return [*absent, *skipped, *unverified]


def not_run(run: DeviceSummary) -> str:
    return "; ".join(f"{count} {why}" for why, count in run.not_run.items())


def coverage(report: Report, pattern: str) -> str:
    """Of a rule's own code, or else of the pattern's options."""
    if rule := next((rule for rule in report.rules if rule.pattern == pattern), None):
        return reach.lines(rule)
    summary = report.patterns[pattern]
    return f"{sum(map(bool, summary.coverage.values()))}/{len(summary.coverage)}"


def new_findings(report: Report, pattern: str) -> int:
    return sum(finding.pattern == pattern for finding in report.new_findings)


def command(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def replay_command(report: Report, bucket: Bucket) -> str:
    subject = report.provenance.subject.name
    is_plain = bucket.finding.stage or is_ours(subject)
    return command("fusecheck", "replay", bucket.reproducer, *([] if is_plain else ["--subject", subject]))


def outlines_of(example: Counterexample, private: bool = True) -> tuple[Outline, Outline | None]:
    return outlines(example.before.proto, example.after.proto if example.after else None, private=private)


def saved_outlines(bucket: Bucket) -> tuple[Outline | None, Outline | None]:
    """Of its reproducer. That knows whose model it holds, whatever pattern the finding is filed under."""
    manifest, *paths = (Path(bucket.reproducer, name) for name in (CASE_FILE, "before.onnx", "after.onnx"))
    if not (bucket.reproducer and manifest.exists() and paths[0].exists()):
        return None, None
    models = (onnx.load(path, load_external_data=False) for path in paths if path.exists())
    return outlines(*models, private=is_private(read_manifest(manifest, CaseManifest).expected))


def kernel_situation(fault: Bucket) -> str:
    traits = ", ".join(f"{name}={option}" for name, option in fault.traits.items())
    return (f"With {traits}" if traits else "In its plainest form") + ("." if fault.is_shrunk else " (not shrunk).")


def failure(report: Report, bucket: Bucket, graph: bool = True) -> str:
    finding = bucket.finding
    lines = [f"{finding.kind}  {bucket.pattern}  {report.provenance.subject.name}"]
    if bucket.known:
        lines[0] += f"  (known: {bucket.reason})" if bucket.reason else "  (known)"
    if finding.stage:
        lines.append(f"  {kernel_situation(bucket)}")
    elif bucket.reproducer:
        lines.append(f"  {situation(bucket.traits, bucket.pattern)}")
    lines.append(f"  {bucket.message}")
    if finding.blamed_pass not in ("", bucket.pattern):
        lines.append(f"  It is gone without the pass {finding.blamed_pass}.")
    if bucket.devices:
        lines.append(f"  On {finding.runtime}: {', '.join(bucket.devices)}")
    if bucket.reproducer:
        lines.append(f"  Reproduce: {replay_command(report, bucket)}")
    if graph and bucket.test:
        lines += ["", *(f"    {line}".rstrip() for line in bucket.test.splitlines())]
    if graph and "parse_model" not in bucket.test and (before := saved_outlines(bucket)[0]):
        lines += ["", *(f"    {line}" for line in before.text.splitlines())]
    return "\n".join(lines)


def regression(entry: Regression) -> str:
    return f"regression  {entry.pattern}\n  {entry.message}"


def failures(report: Report, pattern: str | None = None, runtime: str | None = None) -> list[str]:
    """All of them, or those of one pattern on one runtime. The runtime "" stands for the questions that need none."""

    def is_asked(its_pattern: str, its_runtime: str) -> bool:
        return pattern in (None, its_pattern) and runtime in (None, its_runtime)

    found = (failure(report, b) for b in report.new_findings if is_asked(b.pattern, b.finding.runtime))
    return [*found, *(regression(entry) for entry in report.regressions if is_asked(entry.pattern, entry.runtime))]
