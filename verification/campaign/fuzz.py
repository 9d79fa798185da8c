"""A run of fixed length, that begins with the failures of earlier ones."""

import hashlib
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

from hypothesis.database import ExampleDatabase

from fusecheck.generators.mutation.seeds import SEEDS, Seed
from fusecheck.generators.recipes import Recipe, spellings

from .campaign import Batch, Campaign
from .neighbourhood.examples import gathered
from .report import Report
from .search.mutation_search import MutationSearch
from .search.pattern_search import PatternSearch, key_of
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
) -> Report:
    campaign.buckets.merging = True
    campaign.start()
    started, around = campaign.seconds, gathered(campaign, False, stopped)
    seconds += campaign.seconds - started  # the time is for the search
    chance, subject = random.Random(seed), campaign.settings.subject_name
    failures = {
        name: _Failures(database, key_of("failures", subject, name), around.get(name, []))
        for name in campaign.statistics
    }
    choosers = {
        name: found for name in campaign.statistics if (found := _searches(campaign, name, around, chance, database))
    }
    queues = {
        name: chain(failures[name].recipes, chain.from_iterable(zip(*(each.queue for each in found), strict=False)))
        for name, found in choosers.items()
    }
    every = [each for found in choosers.values() for each in found]
    began, known, saved_at = campaign.seconds, 0, campaign.seconds
    workers = len({worker for group in campaign.groups for worker in group.workers})

    searches = all(isinstance(each, MutationSearch) for each in every)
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
        for each in choosers[batch.pattern]:
            each.observe(result)
        failures[batch.pattern].observe(result, len(campaign.buckets.by_key) > known)
        known = len(campaign.buckets.by_key)
        if campaign.seconds > saved_at + SAVING_SECONDS:
            saved_at = campaign.seconds
            for each in every:
                each.save()

    try:
        campaign.work({group: plan(group) for group in campaign.groups}, observe)
    finally:
        for each in every:
            each.save()
    resumed = sum(len(each.recipes) for each in failures.values())
    return replace(campaign.report("fuzz", seed), interrupted=stopped(), failures_replayed=resumed)


def _searches(
    campaign: Campaign, name: str, around: dict[str, list[Seed]], chance: random.Random, database: ExampleDatabase
) -> list[PatternSearch | MutationSearch]:
    """A declared pattern has one of each. A rule without an example has none."""
    settings, found = campaign.settings, list[PatternSearch | MutationSearch]()
    pattern, roots = settings.pattern(name), [Recipe(source=each, derived=True) for each in around.get(name, ())]
    if not pattern.mutable_graph:
        found.append(PatternSearch(pattern, campaign.statistics[name], chance, database, settings.subject_name))
    elif settings.patterns[name] != SEEDS:
        roots = [Recipe(pins, derived=True) for pins in spellings(pattern)]
    return [*found, MutationSearch(pattern, roots, chance)] if roots else found
