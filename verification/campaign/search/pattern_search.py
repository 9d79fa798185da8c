"""Chooses a pattern's cases in a fuzz run, and resumes where the last one stopped."""

import json
import random
from collections import Counter
from collections.abc import Iterator

from hypothesis.database import ExampleDatabase

from fusecheck.generators import Pattern
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.recipes import WILDNESS, Pins, Recipe, core, single_traits, spellings

from ..statistics import PatternStatistics
from ..trial import TrialResult

FORMAT = 1
BEST_KEPT = 16


def key_of(part: str, subject: str, pattern: str) -> bytes:
    return f"fusecheck {FORMAT} {part} {subject} {pattern}".encode()


class PatternSearch:
    """The fixed set, near misses of what the subject fuses, and then what is rare or close to failing."""

    def __init__(
        self,
        pattern: Pattern,
        statistics: PatternStatistics,
        chance: random.Random,
        database: ExampleDatabase,
        subject: str,
    ) -> None:
        self.pattern, self.statistics, self.chance, self.database = pattern, statistics, chance, database
        self.key = key_of("state", subject, pattern.name)
        self._stored = list(database.fetch(self.key))
        state = json.loads(self._stored[0]) if self._stored else {}
        self.best: list[tuple[float, dict[str, str]]] = state.get("best", [])
        self.earlier: Counter[str] = Counter(state.get("seen", {}))
        self.fixed, self.position = _by_turns(core(pattern)), state.get("position", 0)
        self.needs = {item: pins for pins in reversed(single_traits(pattern)) for item in pins.items()}
        self.plainest_fused: dict[frozenset[tuple[str, str]], Pins] = {}  # by spelling
        self.queue = self._recipes()

    def _recipes(self) -> Iterator[Recipe]:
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
            rarity = {item: 1 / (1 + n + self.earlier["=".join(item)]) ** 2 for item, n in self.statistics.seen.items()}
            for item in self.chance.choices(list(rarity), list(rarity.values()), k=32):
                yield self._recipe(shared | self.needs.get(item, dict([item])))
            if self.best:
                for _, traits in self.chance.choices(self.best, k=8):
                    yield self._recipe(
                        {n: option for n, option in traits.items() if self.chance.random() < 0.8} | shared
                    )

    def _recipe(self, pins: Pins) -> Recipe:
        return Recipe(
            pins, self.chance.getrandbits(32), self.chance.getrandbits(32), self.chance.choice(WILDNESS), derived=True
        )

    def _spelling(self, pins: Pins) -> frozenset[tuple[str, str]]:
        plain = spellings(self.pattern)[0]
        return frozenset((name, pins.get(name, option)) for name, option in plain.items())

    def observe(self, result: TrialResult) -> None:
        if result.recipe.source:
            return
        if result.fused:
            spelling = self._spelling(result.traits)
            self.plainest_fused[spelling] = min(
                self.plainest_fused.get(spelling, result.traits), result.traits, key=len
            )
        if not result.judgement.findings:
            ratio = max((measurement.ratio for measurement in result.judgement.measurements.values()), default=0)
            if ratio and (len(self.best) < BEST_KEPT or ratio > self.best[-1][0]):
                self.best = sorted([*self.best, (ratio, result.traits)], key=lambda entry: -entry[0])[:BEST_KEPT]

    def save(self) -> None:
        seen = self.earlier + Counter({"=".join(item): count for item, count in self.statistics.seen.items()})
        state = json.dumps({"best": self.best, "seen": seen, "position": self.position}).encode()
        self.database.save(self.key, state)
        for old in self._stored:
            if old != state:
                self.database.delete(self.key, old)
        self._stored = [state]


def _by_turns(fixed: list[Pins]) -> list[Pins]:
    """Each near miss advances through its cases at the same pace, so that none waits for the others."""
    turns: Counter[str] = Counter()
    order: list[tuple[int, int, Pins]] = []
    for pins in fixed:
        kind = pins.get(NEAR_MISS) or next(reversed(pins), "")
        order.append((turns[kind], len(order), pins))
        turns[kind] += 1
    return [pins for *_, pins in sorted(order)]
