"""Holds a run's report against a baseline."""

from collections.abc import Collection, Iterator
from typing import Any

from .baseline import Baseline, accuracy, covers

# Accuracy is materially worse when it is this many times the baseline's, and this much more.
WORSE_FACTOR, WORSE_MARGIN = 2, 0.1
SHOWN = 8


def hold(report: dict[str, Any], baseline: Baseline, requested: Collection[str]) -> None:
    """Mark the accepted findings, and add the regressions. `requested` runtimes leave out the others on purpose."""
    for found in report["findings"]:
        if (entry := baseline.findings.get(found["key"])) is None:
            continue
        found.update(known=True, reason=entry.get("reason", ""))
        same_cases = baseline.patterns.get(found["pattern"], {}).get("fixed_set") == report["patterns"].get(
            found["pattern"], {}
        ).get("fixed_set")
        # The count of a fatal fault includes the cases that it was assumed for, which depends on the workers.
        if (
            same_cases
            and found["kind"] not in ("crash", "timeout")
            and found["fixed_cases"] > entry.get("fixed_cases", 1e9)
        ):
            spread = f"It is accepted for {entry['fixed_cases']} of the fixed cases, and now shows in {found['fixed_cases']}."
            found.update(known=False, message=f"{found['message']} {spread}")
    current = {found["key"] for found in report["findings"]}
    for key, entry in baseline.findings.items():
        if key not in current and covers(report, key, entry):
            report["notes"].append(f"The accepted finding {key} is gone; --update-baseline removes it.")
    for name, summary in report["patterns"].items():
        if name not in baseline.patterns:
            report["notes"].append(f"The baseline has nothing on {name}, so only its findings are gated.")
        for runtime, message in _regressions(
            report, summary, baseline.patterns.get(name, {}), requested, report["examples"] >= baseline.examples
        ):
            report["regressions"].append({"pattern": name, "runtime": runtime, "message": message})
    left_out = {runtime for entry in baseline.patterns.values() for runtime in entry.get("runs", {})} - set(requested)
    if requested and left_out:
        report["notes"].append(
            f"The baseline also covers {', '.join(sorted(left_out))}, which this run was told to leave out."
        )


def _regressions(
    report: dict[str, Any], summary: dict[str, Any], old: dict[str, Any], requested: Collection[str], as_large: bool
) -> Iterator[tuple[str, str]]:
    variants = summary["fixed_variants"]
    if lost := [variant for variant in old.get("fused", []) if variants.get(variant) is False]:
        more = f" and {len(lost) - SHOWN} more" if len(lost) > SHOWN else ""
        yield "", f"No longer fused: {'; '.join(lost[:SHOWN])}{more}."
    if unknown := [variant for variant in old.get("fused", []) if variant not in variants]:
        report["notes"].append(f"The baseline lists variants that were not tried: {'; '.join(unknown[:SHOWN])}.")
    for runtime, types in old.get("runs", {}).items():
        if requested and runtime not in requested:
            continue
        now = accuracy(summary, runtime)
        for dtype, was in types.items():
            executed, ratio = was.get("executed", 0), was.get("worst_ratio", 1.0)
            if executed and (dtype not in now or (as_large and now[dtype]["executed"] < executed / 2)):
                reasons = [
                    why
                    for run in summary["runs"]
                    if (run["runtime"], run["type"]) == (runtime, dtype)
                    for why in run["not_run"]
                ]
                why = report["unavailable"].get(runtime) or next(iter(reasons), "nothing was rewritten")
                yield (
                    runtime,
                    f"{runtime} ran {executed} {dtype} cases, and now runs {now.get(dtype, {}).get('executed', 0)}: {why}.",
                )
            elif dtype in now and now[dtype]["worst_ratio"] > WORSE_FACTOR * ratio + WORSE_MARGIN:
                yield (
                    runtime,
                    f"The worst {dtype} error on {runtime} rose from {ratio:g} to {now[dtype]['worst_ratio']:g} of its bound.",
                )
