"""A run of fixed length, steered towards rare variants and large errors, that resumes where the last one stopped."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import cycle, islice

from hypothesis.database import ExampleDatabase

from fusecheck.generators import Pattern
from fusecheck.generators.assembly import NEAR_MISS
from fusecheck.generators.recipes import WILDNESS, Pins, Recipe, core, single_traits, spellings

from .campaign import Batch, Campaign
from .report import Report
from .tally import Tally
from .trial import Outcome

FORMAT = 1
BATCH_SECONDS = 0.7
LARGEST_BATCH = 96
BEST_KEPT = 16


class Steering:
    """Chooses one pattern's cases: earlier failures, the fixed set, near misses of what the subject fuses, and then
    what is rare or close to failing.
    """

    def __init__(
        self, pattern: Pattern, tally: Tally, chance: random.Random, database: ExampleDatabase, subject: str
    ) -> None:
        self.pattern, self.tally, self.chance, self.database = pattern, tally, chance, database
        self.keys = {
            part: f"fusecheck {FORMAT} {part} {subject} {pattern.name}".encode() for part in ("failures", "state")
        }
        self.failures = [
            Recipe(**json.loads(entry), derived=True) for entry in sorted(database.fetch(self.keys["failures"]))
        ]
        self._stored = list(database.fetch(self.keys["state"]))
        state = json.loads(self._stored[0]) if self._stored else {}
        self.best: list[tuple[float, dict[str, str]]] = state.get("best", [])
        self.earlier: Counter[str] = Counter(state.get("seen", {}))
        self.fixed, self.position = _by_turns(core(pattern)), state.get("position", 0)
        self.needs = {item: pins for pins in reversed(single_traits(pattern)) for item in pins.items()}
        self.plainest_fused: dict[frozenset[tuple[str, str]], Pins] = {}  # by spelling
        self.queue = self._recipes()

    def _recipes(self) -> Iterator[Recipe]:
        yield from self.failures
        for _ in self.fixed:
            self.position = (self.position + 1) % len(self.fixed)
            yield Recipe(self.fixed[self.position - 1], derived=True)
        # A fuser that passes over the plain form of a spelling shows its faults only around a form that it takes.
        for pins in self.fixed:
            if NEAR_MISS in pins and (taken := self.plainest_fused.get(self._spelling(pins), {}) | pins) != pins:
                yield Recipe(taken, derived=True)
        while True:
            # Models of one opset can share a DirectML session.
            shared = {"opset": str(self.chance.randint(13, 21))}
            rarity = {item: 1 / (1 + n + self.earlier["=".join(item)]) ** 2 for item, n in self.tally.seen.items()}
            for item in self.chance.choices(list(rarity), list(rarity.values()), k=32):
                yield self._recipe(shared | self.needs.get(item, dict([item])))
            for _, traits in self.chance.choices(self.best, k=8) if self.best else ():
                yield self._recipe({n: option for n, option in traits.items() if self.chance.random() < 0.8} | shared)

    def _recipe(self, pins: Pins) -> Recipe:
        return Recipe(
            pins, self.chance.getrandbits(32), self.chance.getrandbits(32), self.chance.choice(WILDNESS), derived=True
        )

    def _spelling(self, pins: Pins) -> frozenset[tuple[str, str]]:
        plain = spellings(self.pattern)[0]
        return frozenset((name, pins.get(name, option)) for name, option in plain.items())

    def observe(self, outcome: Outcome, found_new: bool) -> None:
        if outcome.fused:
            spelling = self._spelling(outcome.traits)
            self.plainest_fused[spelling] = min(
                self.plainest_fused.get(spelling, outcome.traits), outcome.traits, key=len
            )
        if found_new:
            self.database.save(self.keys["failures"], _encoded(outcome.recipe))
        elif not outcome.answers.faults:
            if outcome.recipe in self.failures:
                self.database.delete(self.keys["failures"], _encoded(outcome.recipe))
            ratio = max((measurement.ratio for measurement in outcome.answers.measurements.values()), default=0)
            if ratio and (len(self.best) < BEST_KEPT or ratio > self.best[-1][0]):
                self.best = sorted([*self.best, (ratio, outcome.traits)], key=lambda entry: -entry[0])[:BEST_KEPT]

    def save(self) -> None:
        seen = self.earlier + Counter({"=".join(item): count for item, count in self.tally.seen.items()})
        state = json.dumps({"best": self.best, "seen": seen, "position": self.position}).encode()
        self.database.save(self.keys["state"], state)
        for old in self._stored:
            if old != state:
                self.database.delete(self.keys["state"], old)
        self._stored = [state]


def _encoded(recipe: Recipe) -> bytes:
    return json.dumps(
        {name: value for name, value in asdict(recipe).items() if name != "derived"}, sort_keys=True
    ).encode()


def _by_turns(fixed: list[Pins]) -> list[Pins]:
    """Each near miss advances through its cases at the same pace, so that none waits for the others."""
    turns: Counter[str] = Counter()
    order: list[tuple[int, int, Pins]] = []
    for pins in fixed:
        kind = pins.get(NEAR_MISS) or next(reversed(pins), "")
        order.append((turns[kind], len(order), pins))
        turns[kind] += 1
    return [pins for *_, pins in sorted(order)]


def fuzz(
    campaign: Campaign, seconds: float, seed: int, database: ExampleDatabase, stopped: Callable[[], bool]
) -> Report:
    campaign.start()
    chance, subject = random.Random(seed), campaign.settings.subject_name
    steering = {
        name: Steering(campaign.settings.pattern(name), t, chance, database, subject)
        for name, t in campaign.tallies.items()
    }
    began, known, saved_at = campaign.seconds, 0, campaign.seconds
    workers = len({worker for group in campaign.groups for worker in group.workers})

    def plan() -> Iterator[Batch]:
        for name in cycle(steering):
            if (campaign.seconds > seconds and campaign.done) or stopped():
                return
            # Batches are short enough to end on time however slow the subject is.
            rate = campaign.done / workers / (campaign.seconds - began + 1e-3)
            size = min(max(int(rate * BATCH_SECONDS), 2), LARGEST_BATCH)
            yield Batch(name, list(islice(steering[name].queue, size)))

    def observe(batch: Batch, outcome: Outcome) -> None:
        nonlocal known, saved_at
        steering[batch.pattern].observe(outcome, len(campaign.ledger.findings) > known)
        known = len(campaign.ledger.findings)
        if campaign.seconds > saved_at + 60:
            saved_at = campaign.seconds
            for each in steering.values():
                each.save()

    try:
        campaign.work({group: plan() for group in campaign.groups}, observe)
    finally:
        for each in steering.values():
            each.save()
    resumed = sum(len(each.failures) for each in steering.values())
    return replace(campaign.report("fuzz", seed), interrupted=stopped(), failures_replayed=resumed)
