"""Holds a run's report against a baseline."""

from collections.abc import Collection, Iterator
from pathlib import Path

from ..campaign import Campaign
from ..certify import certify
from ..report import FLOAT64, Bucket, PatternSummary, Regression, Report
from .baseline import AcceptedFinding, Accuracy, Baseline, PatternRecord
from .update import accuracy, covers, update

# Accuracy is materially worse when it is this many times the baseline's, and this much more.
WORSE_FACTOR, WORSE_MARGIN = 2, 0.1
SHOWN = 8


def gated(
    campaign: Campaign, examples: int | None, seed: int, baseline: Baseline | None, updated: Path | None
) -> Report:
    """Certify, write the run to the baseline `updated` if there is one, and hold the run against its baseline."""
    report = certify(campaign, examples, seed, baseline, updating=bool(updated))
    if updated and not report.incomplete:
        baseline = update(updated, report)
        report.notes.append(f"Wrote the baseline {updated}.")
    if baseline:
        _accept_findings(report, baseline)
        if not report.interrupted:
            _find_regressions(report, baseline, campaign.runtimes if updated else campaign.settings.runtimes)
    return report


def _accept_findings(report: Report, baseline: Baseline) -> None:
    for key, entry in baseline.findings.items():
        # The first release had one key for all crashes with the same words.
        cut_points = [
            f for f in report.findings if key == f.key or (key == f.broad_key and f.key not in baseline.findings)
        ]
        if not cut_points and covers(report, key, entry.runtime) and not report.incomplete:
            report.notes.append(f"The accepted finding {key} is gone; updating the baseline removes it.")
        for found in cut_points:
            spread = "" if found.documented else _spread(found, entry, sum(other.fixed_cases for other in cut_points))
            found.known, found.reason, found.message = not spread, entry.reason, f"{found.message} {spread}".rstrip()
            if _limit(entry) is None and not found.documented:
                report.notes.append(f"The baseline does not say how far {key} may spread; update it.")


def _limit(entry: AcceptedFinding) -> int | None:
    return None if entry.runtime and entry.shown_in is None and not entry.fixed_cases else entry.fixed_cases


def _spread(found: Bucket, entry: AcceptedFinding, count: int) -> str:
    """A finding that shows in more of the same cases, or in others, is not the one that was accepted."""
    if entry.shown_in is not None:
        # Which cases are assumed to be fatal depends on the order in which the workers meet them.
        tried = [name for name, really in found.shown_in.items() if really]
        if new := [name for name in tried if name not in entry.shown_in]:
            return f"It is accepted for other cases, and now shows in: {_listed(new)}."
        count = len(tried)
    if (limit := _limit(entry)) is not None and count > limit:
        return f"It is accepted for {limit} fixed cases, and now shows in {count}."
    if entry.fixed_cases and count and not found.fixed_cases:
        return "The crash that is accepted is raised by another statement."
    return ""


def _find_regressions(report: Report, baseline: Baseline, requested: Collection[str]) -> None:
    """`requested` runtimes leave out the others on purpose."""
    for name, summary in report.patterns.items():
        if (old := baseline.patterns.get(name)) is None:
            report.notes.append(f"The baseline has nothing on {name}, so only its findings are gated.")
            continue
        found = []
        if lost := [variant for variant in old.fused if summary.fixed_variants.get(variant) is False]:
            found.append(("", f"No longer fused: {_listed(lost)}."))
        if untried := [variant for variant in old.fused if variant not in summary.fixed_variants]:
            found.append(("", f"The baseline lists variants that were not tried: {_listed(untried)}."))
        as_large = report.examples >= baseline.examples
        found += (unverified := list(_no_longer_verified(summary, old, as_large)))
        if not unverified:
            summary.accepted = list(summary.unverified if old.unverified is None else old.unverified)
        for runtime, types in old.runs.items():
            if not requested or runtime in requested:
                found += [(runtime, how) for how in _worse(report, summary, runtime, types, as_large)]
        report.regressions += [Regression(name, *entry) for entry in found]


def _listed(cases: list[str]) -> str:
    return "; ".join(cases[:SHOWN]) + f" and {len(cases) - SHOWN} more" * (len(cases) > SHOWN)


def _no_longer_verified(summary: PatternSummary, old: PatternRecord, as_large: bool) -> Iterator[tuple[str, str]]:
    for reason, cases in summary.unverified.items():
        place = reason.partition(":")[0]
        if place != FLOAT64 and place not in old.runs:
            continue
        if old.unverified is None:
            is_new = _was_verified(summary, old, place, cases, as_large)
        else:
            cases = [name for name in cases if name not in old.unverified.get(reason, ())]
            is_new = bool(cases) or reason not in old.unverified
        if is_new:
            yield (
                "" if place == FLOAT64 else place,
                f"No longer verified ({reason}): {_listed(cases) or 'random cases'}.",
            )


def _was_verified(summary: PatternSummary, old: PatternRecord, place: str, cases: list[str], as_large: bool) -> bool:
    """For a baseline of the first release, which only counted what ran, and listed the variants that were fused."""
    runtimes = [name for name in old.runs if name in summary.executed and place in (FLOAT64, name)]
    fewer = any(summary.executed[name] < sum(run.executed for run in old.runs[name].values()) for name in runtimes)
    if cases and fewer and as_large:
        return True
    # A subject that fuses into an operator of its own may have done so all along.
    unlisted = summary.fixed_variants.keys() - set(old.fused)
    return place == FLOAT64 and unlisted.isdisjoint(cases)


def _worse(
    report: Report, summary: PatternSummary, runtime: str, old: dict[str, Accuracy], as_large: bool
) -> Iterator[str]:
    measured = accuracy(summary, runtime)
    for dtype, was in old.items():
        now = measured.get(dtype, Accuracy(0, 0.0))
        if was.executed and (not now.executed or (as_large and now.executed < was.executed / 2)):
            reasons = (
                why for run in summary.runs if (run.runtime, run.type) == (runtime, dtype) for why in run.not_run
            )
            why = report.unavailable.get(runtime) or next(reasons, "nothing was rewritten")
            yield f"{runtime} ran {was.executed} {dtype} cases, and now runs {now.executed}: {why}."
        elif now.worst_ratio > WORSE_FACTOR * was.worst_ratio + WORSE_MARGIN:
            rise = f"from {was.worst_ratio:g} to {now.worst_ratio:g}"
            yield f"The worst {dtype} error on {runtime} rose {rise} of its bound."
