"""A run of fixed size: the cases that every run holds, and then some from a seed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from fusecheck.generators.recipes import Pins, Recipe, core, random_recipes

from ..compare.finding import Finding, Kind
from ..reproducers import case_folder
from ..subjects.subject import BUILTIN
from .campaign import Batch, Campaign, Lost
from .gate.baseline import Baseline, fixed_set
from .report import Report
from .search.dedup import finding, home_of
from .trial import known_faults

DEFAULT_EXAMPLES = 200
THOROUGH_FROM = 100
BATCH_SIZE = 96


def certify(campaign: Campaign, examples: int | None, seed: int, baseline: Baseline | None, updating: bool) -> Report:
    """A baseline fixes the graphs, so that an unchanged subject cannot fail; `seed` then draws only their inputs."""
    if examples is None:
        examples = baseline.examples if baseline else DEFAULT_EXAMPLES
    graph_seed = baseline.seed if baseline else seed
    fixed: dict[str, list[Pins]] = {}
    interrupted = False
    try:
        campaign.start()
        for saved in case_folder.saved_in(campaign.out) if baseline or updating else ():
            if saved.case.pattern in campaign.statistics:
                campaign.replay(saved)
        batches, further = list[Batch](), list[Batch]()
        for name in campaign.statistics:
            pattern = campaign.settings.pattern(name)
            own = core(pattern, examples >= THOROUGH_FROM)
            # Only the cases that the baseline counted can be held against it, whatever the size of this run.
            fixed[name] = own if updating or not baseline else _counted_by(baseline, name, campaign)
            batches += _batched(name, [Recipe(pins, derived=True) for pins in fixed[name]], True)
            further += _batched(name, [Recipe(pins, derived=True) for pins in own if pins not in fixed[name]], False)
            further += _batched(name, list(random_recipes(pattern, examples, graph_seed, seed)), False)
        batches += further
        groups = campaign.groups
        campaign.total = len(groups) * sum(len(batch.recipes) for batch in batches)
        # Every device gets every case.
        campaign.work({group: iter([replace(b, counted=group is groups[0]) for b in batches]) for group in groups})
        with suppress(Lost):
            _measure_known_faults(campaign)
    except KeyboardInterrupt:
        interrupted = True
    report = replace(
        campaign.report("certify", seed), graph_seed=graph_seed, examples=examples, interrupted=interrupted
    )
    for name, pins in fixed.items():
        report.patterns[name].fixed_set = fixed_set(pins)
    return report


def _counted_by(baseline: Baseline, name: str, campaign: Campaign) -> list[Pins]:
    """An update of other patterns may have changed the baseline's size since this one was counted."""
    likely, entry = baseline.examples >= THOROUGH_FROM, baseline.patterns.get(name)
    sets = [core(campaign.settings.pattern(name), thorough) for thorough in (likely, not likely)]
    return next((pins for pins in sets if entry and fixed_set(pins) == entry.fixed_set), sets[0])


def _batched(pattern: str, recipes: list[Recipe], fixed: bool) -> Iterator[Batch]:
    for _, group in groupby(enumerate(recipes), lambda entry: entry[0] // BATCH_SIZE):
        yield Batch(pattern, [recipe for _, recipe in group], fixed)


def _measure_known_faults(campaign: Campaign) -> None:
    """Our fusions refuse sites and warn on the strength of these, so one that is gone must not go unnoticed."""
    fused = {operator for name in campaign.statistics for operator in campaign.settings.pattern(name).fused_as}
    operators = {operator for operator in fused if home_of(operator) in campaign.statistics}
    for group in campaign.groups if campaign.settings.subject_name in BUILTIN else ():
        for fault, shows in campaign.ask(group, known_faults, operators):
            device = group.devices[fault.runtime].device
            if not shows:
                message = f"A known fault is gone on {device}: {fault.symptom} no longer."
                fault = Finding(Kind.KERNEL, message, "known deviation gone", fault.runtime)
            found = finding(home_of(fault.known_in), fault, fault.symptom)
            if device not in (devices := campaign.buckets.findings.setdefault(found.key, found).devices):
                devices.append(device)
