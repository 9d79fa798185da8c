"""A run of fixed length, that begins with the failures of earlier ones."""

import hashlib
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from pathlib import Path

from hypothesis.database import ExampleDatabase

from fusecheck.generators.mutation.seeds import SEEDS, Seed
from fusecheck.generators.recipes import Recipe, spellings

from ..base.errors import BadInput
from ..base.text import counted
from .campaign import Batch, Campaign
from .report import Report
from .search.mutation_search import MutationSearch
from .search.pattern_search import PatternSearch, key_of
from .search.seeds import seeds_of
from .trial import TrialResult
from .workers.devices import DeviceGroup

BATCH_SECONDS = 0.7
LARGEST_BATCH = 96
SAVING_SECONDS = 60
# A device rejects many mutants, and each rejection costs a restart. So a search of mutants begins without it.
SEARCHING_SHARE, LARGEST_AFTERWARDS = 0.75, 8


class _Failures:
    """The recipes that led to a finding, kept until they pass."""

    def __init__(self, database: ExampleDatabase, key: bytes, seeds: Sequence[Seed]) -> None:
        self.database, self.key = database, key
        sources = {None: None} | {_digest(seed): seed for seed in seeds}
        stored = (json.loads(entry) for entry in sorted(database.fetch(key)))
        self.recipes = [
            Recipe(**entry | {"source": sources[entry.get("source")]}, derived=True)
            for entry in stored
            if entry.get("source") in sources
        ]

    def observe(self, result: TrialResult, found_new: bool) -> None:
        recipe = result.recipe
        if found_new or (not result.judgement.findings and recipe in self.recipes):
            fields = {name: getattr(recipe, name) for name in ("data", "pins", "seed", "wildness")}
            entry = json.dumps(fields | ({"source": _digest(recipe.source)} if recipe.source else {}), sort_keys=True)
            (self.database.save if found_new else self.database.delete)(self.key, entry.encode())


def _digest(seed: Seed) -> str:
    return hashlib.sha256(seed.model).hexdigest()[:16]


def fuzz(
    campaign: Campaign,
    seconds: float,
    seed: int,
    database: ExampleDatabase,
    stopped: Callable[[], bool],
    files: dict[str, Path],
) -> Report:
    campaign.buckets.merging = True
    campaign.start()
    seeds, notes, started = list[Seed](), list[str](), campaign.seconds
    if campaign.settings.patterns.get(SEEDS) == SEEDS:
        seeds, notes = _seeds(campaign, files, stopped)
        seconds += campaign.seconds - started  # the time is for the search
    chance, subject = random.Random(seed), campaign.settings.subject_name
    failures = {name: _Failures(database, key_of("failures", subject, name), seeds) for name in campaign.statistics}
    choosers: dict[str, PatternSearch | MutationSearch] = {}
    for name, statistics in campaign.statistics.items():
        if not (pattern := campaign.settings.pattern(name)).mutable_graph:
            choosers[name] = PatternSearch(pattern, statistics, chance, database, subject)
            continue
        roots = [Recipe(source=each) for each in seeds] if name == SEEDS else map(Recipe, spellings(pattern))
        choosers[name] = MutationSearch(pattern, [replace(root, derived=True) for root in roots], chance)
    queues = {name: chain(failures[name].recipes, chooser.queue) for name, chooser in choosers.items()}
    began, known, saved_at = campaign.seconds, 0, campaign.seconds
    workers = len({worker for group in campaign.groups for worker in group.workers})

    searches = all(isinstance(each, MutationSearch) for each in choosers.values())
    searches &= not campaign.settings.runtimes and campaign.subject.target in ("", "cpu", "onnx")

    def plan(group: DeviceGroup) -> Iterator[Batch]:
        for name in cycle(choosers):
            if (campaign.seconds > seconds and campaign.done) or stopped():
                return
            # Batches are short enough to end on time however slow the subject is.
            rate = campaign.done / workers / (campaign.seconds - began + 1e-3)
            size = min(max(int(rate * BATCH_SECONDS), 2), LARGEST_BATCH)
            runtimes: tuple[str, ...] = ()
            if searches and {"cpu"} < group.devices.keys():
                early = campaign.seconds < SEARCHING_SHARE * seconds
                runtimes, size = (("cpu",), size) if early else ((), min(size, LARGEST_AFTERWARDS))
            yield Batch(name, list(islice(queues[name], size)), runtimes=runtimes)

    def observe(batch: Batch, result: TrialResult) -> None:
        nonlocal known, saved_at
        choosers[batch.pattern].observe(result)
        failures[batch.pattern].observe(result, len(campaign.buckets.by_key) > known)
        known = len(campaign.buckets.by_key)
        if campaign.seconds > saved_at + SAVING_SECONDS:
            saved_at = campaign.seconds
            for each in choosers.values():
                each.save()

    try:
        campaign.work({group: plan(group) for group in campaign.groups}, observe)
    finally:
        for each in choosers.values():
            each.save()
    resumed = sum(len(each.recipes) for each in failures.values())
    campaign.notes += notes
    return replace(campaign.report("fuzz", seed), interrupted=stopped(), failures_replayed=resumed)


def _seeds(campaign: Campaign, files: dict[str, Path], stopped: Callable[[], bool]) -> tuple[list[Seed], list[str]]:
    seeds: list[Seed] = []
    skipped: list[str] = []
    for name, path in files.items():
        if not (seeds and stopped()):
            found, reasons = campaign.ask(campaign.groups[0], seeds_of, name, path)
            seeds, skipped = seeds + found, skipped + reasons
    if not seeds:
        raise BadInput(f"there is no usable seed: {'; '.join(skipped[:3]) or 'no .onnx file was found'}")
    made = f"{counted(len(seeds), 'seed')} from {counted(len(files), 'file')}."
    return seeds, [made, *(f"Skipped: {reason}" for reason in skipped)]
