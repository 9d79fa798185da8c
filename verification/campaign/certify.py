"""A run of fixed size: the cases that every run holds, and then some from a seed."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from fusecheck.generators.recipes import Recipe, core, random_recipes

from ..device import ERF_FORM
from ..findings import Fault, Kind
from . import reproducer
from .baseline import Baseline
from .ledger import finding
from .run import Batch, Run

DEFAULT_EXAMPLES = 200
THOROUGH_FROM = 100
BATCH_SIZE = 96


def certify(
    run: Run, examples: int | None, seed: int, baseline: Baseline | None = None, replay: bool = False
) -> dict[str, Any]:
    """A baseline fixes the graphs, so that an unchanged subject cannot fail; `seed` then draws only their inputs."""
    if examples is None:
        examples = baseline.examples if baseline else DEFAULT_EXAMPLES
    graph_seed = baseline.seed if baseline else seed
    for saved in reproducer.saved_in(run.out) if replay else ():
        if saved.case.pattern in run.tallies:
            run.replay(saved)

    fixed = {name: core(run.settings.pattern(name), examples >= THOROUGH_FROM) for name in run.tallies}
    batches = [batch for name, pins in fixed.items() for batch in _batched(name, [Recipe(p) for p in pins], True)]
    for name in run.tallies:
        batches += _batched(name, list(random_recipes(run.settings.pattern(name), examples, graph_seed, seed)), False)
    run.total = len(run.lanes) * sum(len(batch.recipes) for batch in batches)
    # Every device gets every case.
    run.work({lane: iter([replace(b, counted=lane is run.lanes[0]) for b in batches]) for lane in run.lanes})
    _expect_known_deviation(run)

    report = run.report("certify", seed=seed, graph_seed=graph_seed, examples=examples)
    for name, pins in fixed.items():
        report["patterns"][name]["fixed_set"] = hashlib.sha256(repr(pins).encode()).hexdigest()[:8]
    return report


def _batched(pattern: str, recipes: list[Recipe], fixed: bool) -> Iterator[Batch]:
    for _, group in groupby(enumerate(recipes), lambda entry: entry[0] // BATCH_SIZE):
        yield Batch(pattern, [recipe for _, recipe in group], fixed)


def _expect_known_deviation(run: Run) -> None:
    """Our fusions refuse float32 FastGelu on the strength of it, so its absence must not go unnoticed."""
    cells = run.tallies["fast-gelu"].cells.items() if "fast-gelu" in run.tallies else ()
    for (runtime, device, dtype), cell in cells if run.subject.target == "directml" else ():
        if (runtime, dtype) == ("directml", "float32") and cell.executed and not cell.deviating:
            message = f"The known deviation is gone on {device}: DirectML's {ERF_FORM} no longer."
            gone = finding("fast-gelu", Fault(Kind.KERNEL, message, runtime=runtime), "known deviation gone")
            run.ledger.findings.setdefault(gone.key, gone).devices.append(device)
