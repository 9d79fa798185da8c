"""Holds a run's report against a baseline."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import baseline as baselines
from .baseline import Baseline, accuracy, covers
from .certify import certify
from .run import Run

# Accuracy is materially worse when it is this many times the baseline's, and this much more.
WORSE_FACTOR, WORSE_MARGIN = 2, 0.1
SHOWN = 8
Entry = dict[str, Any]


def gated(
    run: Run, examples: int | None, seed: int, path: Path | None, accepted: Baseline | None, update: bool
) -> Entry:
    """Certify, and hold the report against the baseline at `path`, if there is one."""
    report = certify(run, examples, seed, accepted, replay=path is not None)
    if path and update and not report["lost"]:
        accepted = baselines.update(path, report)
        report["notes"].append(f"Wrote the baseline {path}.")
    if accepted:
        hold(report, accepted, run.runtimes if update else run.settings.runtimes)
    return report


def hold(report: Entry, baseline: Baseline, requested: Collection[str]) -> None:
    """Mark the accepted findings, and add the regressions. `requested` runtimes leave out the others on purpose."""
    note, current = report["notes"].append, {found["key"]: found for found in report["findings"]}
    for key, entry in baseline.findings.items():
        if key in current:
            _accept(current[key], entry, report, baseline)
        elif covers(report, key, entry):
            note(f"The accepted finding {key} is gone; updating the baseline removes it.")
    for name, summary in report["patterns"].items():
        if (old := baseline.patterns.get(name)) is None:
            note(f"The baseline has nothing on {name}, so only its findings are gated.")
            continue
        variants, was_fused = summary["fixed_variants"], old.get("fused", [])
        regressions = []
        if lost := [variant for variant in was_fused if variants.get(variant) is False]:
            regressions.append(("", f"No longer fused: {_listed(lost)}."))
        if unknown := [variant for variant in was_fused if variant not in variants]:
            note(f"The baseline lists variants of {name} that were not tried: {_listed(unknown)}.")
        for runtime, types in old.get("runs", {}).items():
            if not requested or runtime in requested:
                as_large = report["examples"] >= baseline.examples
                regressions += [(runtime, how) for how in _worse(report, summary, runtime, types, as_large)]
        report["regressions"] += [{"pattern": name, "runtime": where, "message": how} for where, how in regressions]


def _listed(variants: list[str]) -> str:
    return "; ".join(variants[:SHOWN]) + f" and {len(variants) - SHOWN} more" * (len(variants) > SHOWN)


def _accept(found: Entry, entry: Entry, report: Entry, baseline: Baseline) -> None:
    """A finding that has spread to more of the same cases is not the one that was accepted."""
    found.update(known=True, reason=entry.get("reason", ""))
    was, now = (side.get(found["pattern"], {}).get("fixed_set") for side in (baseline.patterns, report["patterns"]))
    # The count of a fatal fault includes the cases that it was assumed for, which depends on the workers.
    countable = was == now and found["kind"] not in ("crash", "timeout") and "fixed_cases" in entry
    if countable and found["fixed_cases"] > entry["fixed_cases"]:
        spread = f"It is accepted for {entry['fixed_cases']} fixed cases, and now shows in {found['fixed_cases']}."
        found.update(known=False, message=f"{found['message']} {spread}")


def _worse(report: Entry, summary: Entry, runtime: str, old: Entry, as_large: bool) -> Iterator[str]:
    measured = accuracy(summary, runtime)
    for dtype, was in old.items():
        now = measured.get(dtype, {"executed": 0, "worst_ratio": 0.0})
        executed, ratio = was.get("executed", 0), was.get("worst_ratio", 1.0)
        if executed and (not now["executed"] or (as_large and now["executed"] < executed / 2)):
            runs = (run for run in summary["runs"] if (run["runtime"], run["type"]) == (runtime, dtype))
            reasons = (why for run in runs for why in run["not_run"])
            why = report["unavailable"].get(runtime) or next(reasons, "nothing was rewritten")
            yield f"{runtime} ran {executed} {dtype} cases, and now runs {now['executed']}: {why}."
        elif now["worst_ratio"] > WORSE_FACTOR * ratio + WORSE_MARGIN:
            yield f"The worst {dtype} error on {runtime} rose from {ratio:g} to {now['worst_ratio']:g} of its bound."
