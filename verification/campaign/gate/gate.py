"""Holds a run's report against a baseline."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from fusecheck.generators.mutation.seeds import SEEDS
from fusecheck.generators.recipes import core, described

from ...base.text import counted
from ...kernels.cases import fixed_cases, operator_of
from ...triage.buckets import Bucket
from ..campaign import Campaign
from ..certify import DEFAULT_EXAMPLES, THOROUGH_FROM, certify
from ..kernels.plans import certify_kernels
from ..kernels.tasks import NOT_AGAIN
from ..report import FLOAT64, PatternSummary, Regression, Report
from ..reproducing import SavedCase
from .baseline import AcceptedFinding, Accuracy, Baseline, PatternRecord
from .loading import parsed
from .update import accuracy, covers, with_run

# Accuracy is materially worse when it is this many times the baseline's, and this much more. Another processor or
# device driver moves it by less.
WORSE_FACTOR, WORSE_MARGIN = 2, 0.1
SHOWN = 8


def gated(
    campaign: Campaign,
    examples: int | None,
    seed: int,
    baseline: Baseline | None,
    updated: Path | None,
    saved: Sequence[SavedCase] = (),
) -> Report:
    """Certify, and hold the run against its baseline, or against what an update would make of the file `updated`.

    A baseline fixes the graphs, so that an unchanged subject cannot fail; `seed` then draws only their inputs.
    """

    def size(pattern: str = "") -> int:
        if examples is not None:
            return examples
        return baseline.examples_of(pattern) if baseline else 0 if campaign.settings.tests_kernels else DEFAULT_EXAMPLES

    covered = {name: record.cases for name, record in baseline.patterns.items()} if baseline and not updated else {}
    plan = size, seed, baseline.seed if baseline else seed, covered
    report = certify_kernels(campaign, *plan) if campaign.settings.tests_kernels else certify(campaign, *plan, saved)
    report.examples = size()
    if updated and not report.incomplete:
        baseline = parsed(updated, with_run(updated, report).unwrap(), campaign.settings)
    if baseline:
        _accept_findings(report, baseline)
        if campaign.settings.tests_kernels:
            baseline = _accept_other_symptoms(report, baseline)
        for each in report.replays:
            each.accepted = any(record.accepted(each.gap) is not None for record in baseline.patterns.values())
        if not report.interrupted:
            _find_regressions(report, baseline, campaign.runtimes if updated else campaign.settings.runtimes)
        report.notes += [*dict.fromkeys(baseline.notes), *_additions(campaign, baseline)]
    return report


def _additions(campaign: Campaign, baseline: Baseline) -> Iterator[str]:
    for name in (name for name in campaign.statistics if name in baseline.patterns):
        if campaign.settings.patterns[name] == SEEDS:
            continue
        if campaign.settings.tests_kernels:
            today = fixed_cases(operator_of(name))
        else:
            today = core(campaign.settings.pattern(name), baseline.examples_of(name) >= THOROUGH_FROM)
        if new := set(map(described, today)) - set(baseline.patterns[name].cases):
            yield f"Updating the baseline would add {counted(len(new), 'case')} to {name}."


def _accept_findings(report: Report, baseline: Baseline) -> None:
    for key, entry in baseline.findings.items():
        matching = [
            b for b in report.findings if key == b.key or (key == b.broad_key and b.key not in baseline.findings)
        ]
        if not matching and covers(report, key, entry) and not report.incomplete:
            report.notes.append(f"The accepted finding {key} is gone; updating the baseline removes it.")
        elif covers(report, key, entry) and not report.incomplete and (mended := _mended(matching, entry)):
            report.notes.append(f"The accepted finding {key} no longer shows in: {_listed(mended)}.")
        # Where the names allow more cases than the count, the count decides, and it includes those assumed to be fatal.
        by_count = len(entry.shown_in) > entry.fixed_cases
        tried = {name for bucket in matching for name in (bucket.shown_in if by_count else bucket.tried_in)}
        for bucket in matching:
            bucket.spread = "" if bucket.finding.known else _spread(bucket, entry, len(tried))
            bucket.accepted, bucket.reason = not bucket.spread, entry.reason


def _mended(buckets: list[Bucket], entry: AcceptedFinding) -> list[str]:
    """A baseline of the first release lists more cases than it counts, and so cannot tell."""
    listed = entry.shown_in if len(entry.shown_in) == entry.fixed_cases else []
    return [name for name in listed if not any(name in bucket.shown_in for bucket in buckets)]


def _spread(bucket: Bucket, entry: AcceptedFinding, count: int) -> str:
    """How the finding goes beyond the accepted one, by showing in other cases or in more. Empty if it does not."""
    if new := [name for name in bucket.tried_in if name not in entry.shown_in]:
        return f"It is accepted for other cases, and now shows in: {_listed(new)}."
    if count > entry.fixed_cases:
        return f"It is accepted for {entry.fixed_cases} fixed cases, and now shows in {count}."
    if count and not bucket.shown_in:
        return "The crash that is accepted is raised by another statement."
    return ""


def _find_regressions(report: Report, baseline: Baseline, requested: Collection[str]) -> None:
    """`requested` runtimes leave out the others on purpose."""
    for name, summary in report.patterns.items():
        if (old := baseline.patterns.get(name)) is None:
            report.notes.append(f"The baseline has nothing on {name}, so only its findings are gated.")
            continue
        found = list(_no_longer_verified(summary, old))
        if not found:
            reasons = [*summary.unverified, *(f"{FLOAT64}: {why}" for why in summary.could_not_judge)]
            summary.accepted = [reason for reason in dict.fromkeys(reasons) if old.accepted(reason) is not None]
        if lost := [variant for variant in old.fused if summary.fixed_variants.get(variant) is False]:
            found.append(("", f"No longer fused: {_listed(lost)}."))
        found += _documented_but_new(report, baseline, name)
        untried = (set(old.cases) - set(summary.fixed_cases)) | (set(old.fused) - summary.fixed_variants.keys())
        if untried:
            found.append(("", f"The baseline lists cases that were not tried: {_listed(sorted(untried))}."))
        for runtime, types in old.runs.items():
            if not requested or runtime in requested:
                worse = _worse(report, summary, runtime, types, baseline.examples_of(name))
                found += [(runtime, how) for how in worse]
        report.regressions += [Regression(name, *entry) for entry in found]


def _wrong_before(baseline: Baseline, pattern: str, runtime: str) -> set[str]:
    """The fixed cases in which a kernel showed any fault, if only once.

    One that is unsteady, and wrong in its plainest form, is right in another only by chance.
    """
    record = baseline.patterns[pattern]
    entries = (entry for key, entry in baseline.findings.items() if key.rsplit("-", 2)[0] == pattern)
    shown = {name for entry in entries if entry.runtime == runtime for name in entry.shown_in}
    once = record.unverified.get(f"{runtime}: {NOT_AGAIN}", ())
    return {*record.cases} if once and described({}) in shown else {*shown, *once}


def _accept_other_symptoms(report: Report, baseline: Baseline) -> Baseline:
    """A kernel that reads beyond its buffer is wrong in one run, and fails in the next, or only does so once.

    So a case that was not right before may go wrong in any way. The baseline that is returned lists them all as such.
    """
    records = dict(baseline.patterns)
    for pattern in report.patterns.keys() & records.keys():
        for runtime in records[pattern].runs:
            if wrong := _wrong_before(baseline, pattern, runtime):
                unverified = records[pattern].unverified | {f"{runtime}: {NOT_AGAIN}": sorted(wrong)}
                records[pattern] = msgspec.structs.replace(records[pattern], unverified=unverified)
            for bucket in report.findings:
                is_own = (bucket.pattern, bucket.finding.runtime) == (pattern, runtime)
                if is_own and bucket.tried_in and wrong.issuperset(bucket.tried_in):
                    bucket.accepted, bucket.spread = True, ""
    return replace(baseline, patterns=records)


def _documented_but_new(report: Report, baseline: Baseline, pattern: str) -> Iterator[tuple[str, str]]:
    """That a kernel's fault is documented does not excuse it in a case that the baseline's runtime got right."""
    for bucket in report.findings:
        runtime = bucket.finding.runtime
        if bucket.pattern == pattern and bucket.finding.known and runtime in baseline.patterns[pattern].runs:
            accepted = baseline.patterns[pattern].unverified.get(f"{runtime}: {NOT_AGAIN}", ())
            if new := [name for name in bucket.tried_in if name not in accepted]:
                yield runtime, f"A known fault on {runtime} ({bucket.cause}) now shows in: {_listed(new)}."


def _listed(cases: list[str]) -> str:
    more = f" and {len(cases) - SHOWN} more" if len(cases) > SHOWN else ""
    return "; ".join(cases[:SHOWN]) + more


def _no_longer_verified(summary: PatternSummary, old: PatternRecord) -> Iterator[tuple[str, str]]:
    for reason, cases in summary.unverified.items():
        place, accepted = reason.partition(":")[0], old.accepted(reason)
        new = [name for name in cases if name not in (accepted or ())]
        if place in (FLOAT64, *old.runs) and (new or accepted is None):
            yield "" if place == FLOAT64 else place, f"No longer verified ({reason}): {_listed(new) or 'random cases'}."


def _worse(
    report: Report, summary: PatternSummary, runtime: str, old: dict[str, Accuracy], examples: int
) -> Iterator[str]:
    measured = accuracy(summary, runtime)
    for dtype, was in old.items():
        now = measured.get(dtype, Accuracy(0, 0.0))
        as_large = summary.examples >= (examples if was.examples is None else was.examples)
        if was.executed and (not now.executed or (as_large and now.executed < was.executed / 2)):
            reasons = (
                why for run in summary.runs if (run.runtime, run.type) == (runtime, dtype) for why in run.not_run
            )
            why = report.unavailable.get(runtime) or next(reasons, "nothing was rewritten")
            yield f"{runtime} ran {was.executed} {dtype} cases, and now runs {now.executed}: {why}."
        elif now.worst_ratio > WORSE_FACTOR * was.worst_ratio + WORSE_MARGIN:
            rise = f"from {was.worst_ratio:g} to {now.worst_ratio:g}"
            yield f"The worst {dtype} error on {runtime} rose {rise} of its bound."
