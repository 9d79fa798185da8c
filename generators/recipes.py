"""Cases by recipe: the fixed set that every run holds, and random ones from a seed."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product

from .case import NEAR_MISS, Case, assemble, near_miss_names
from .graph.builder import InvalidGraph
from .graph.choices import Choices
from .graph.values import EVERY_FLOAT16
from .mutation.seeds import Seed
from .spec import Pattern

Pins = dict[str, str]
WILDNESS = (0.05, 0.15, 0.3, 0.6)  # a fuser that knows few spellings shows its faults only on plain cases
SPOT_CHOICES = ("position", "off-by", "branch", "how")  # where and how a near miss applies
MUTANTS_TAMER = 0.15  # most graphs do not survive more than a few mutations


@dataclass(frozen=True)
class Recipe:
    """Each choice that is not pinned leaves its plainest option with probability `wildness`.

    A pin that the pattern does not know is an error, unless the pins are `derived` from other cases' choices.
    """

    pins: Mapping[str, str] = field(default_factory=dict)
    seed: int = 0
    data: int = 0
    wildness: float = 0.0
    derived: bool = field(default=False, compare=False)
    source: Seed | None = None  # mutated in place of the pattern
    without: frozenset[tuple[str, str]] = frozenset()  # options that are drawn as if they did not exist

    def case(self, pattern: Pattern) -> Case | None:
        """None if a near miss has no spot, or if it or a mutation gives no valid graph."""
        try:
            return self.attempt(pattern)
        except InvalidGraph:
            if pattern.mutable_graph or pattern.declared or self.source or self.pins.get(NEAR_MISS):
                return None
            raise

    def attempt(self, pattern: Pattern) -> Case | None:
        chance, pattern = random.Random(f"choices {self.seed}"), self.source.pattern if self.source else pattern
        wildness = self.wildness * (MUTANTS_TAMER if pattern.mutable_graph else 1)

        def draw(name: str, options: Sequence[str]) -> int:
            always = name in ("position", *pattern.spellings)
            known = [index for index, option in enumerate(options) if not index or (name, option) not in self.without]
            if len(known) == 1 < len(options):  # the whole choice is new, and must not use up a random number
                return 0
            return known[chance.randrange(len(known))] if always or chance.random() < wildness else 0

        pins = dict(self.source.pins if self.source else ()) | dict(self.pins)
        case = assemble(pattern, Choices(pins, draw if self.wildness else None), self.seed, self.data)
        unmet = {
            name: option for name, option in self.pins.items() if not case or option not in case.offered.get(name, ())
        }
        if not self.derived and (problem := misspelt(pattern, unmet)):
            raise ValueError(problem)
        if case and self.source:
            # The second feed only draws other numbers, as the judge does too, unless it takes the other branch.
            feeds = [feed for n, feed in enumerate(case.feeds) if n != 1 or case.traits.get("scope") == "if"]
            traits = {"seed": self.source.name} | case.traits
            return replace(case, feeds=feeds, traits=traits, irrationals=self.source.irrationals)
        return case


def described(pins: Mapping[str, str]) -> str:
    """The name of a case, as a baseline lists it."""
    return " ".join(f"{name}={option}" for name, option in sorted(pins.items())) or "plain"


def pins_of(name: str) -> Pins:
    """Of a mutant, by the name that `described` gave it."""
    choice = r"\S+: [^=]*|last node|second site|size \d+|[\w-]+"
    return dict(re.findall(rf"({choice})=(.*?)(?= (?:{choice})=|$)", name))


def misspelt(pattern: Pattern, pins: Mapping[str, str]) -> str:
    """What is wrong with the first pin that no case of the pattern could have."""
    for name, option in pins.items():
        if (name, option) in ((NEAR_MISS, ""), ("values", EVERY_FLOAT16)):
            continue
        options = near_miss_names(pattern) if name == NEAR_MISS else _choices(pattern).get(name)
        if options is None:
            return f"{pattern.name} has no choice {name!r}"
        if option not in options:
            return f"the choice {name} has no option {option!r}; use {', '.join(options)}"
    return ""


@cache
def _choices(pattern: Pattern) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for pins in core(pattern):
        for name, options in (_offered(pattern, pins) or {}).items():
            found.setdefault(name, {}).update(dict.fromkeys(options))
    return {name: list(options) for name, options in found.items()}


def _offered(pattern: Pattern, pins: Pins) -> dict[str, tuple[str, ...]] | None:
    case = Recipe(pins, derived=True).case(pattern)
    return case.offered if case else None


@cache
def single_traits(pattern: Pattern) -> list[Pins]:
    """The plainest variant, and for each option of each choice, the plainest variant that has it."""
    found: list[Pins] = [{}]
    seen: set[tuple[str, str]] = set()
    for pins in found:
        for name, options in (_offered(pattern, pins) or {}).items():
            fresh = [option for option in options[1:] if (name, option) not in seen]
            seen.update((name, option) for option in fresh)
            found += [pins | {name: option} for option in fresh]
    return found


@cache
def spellings(pattern: Pattern) -> list[Pins]:
    offered = _offered(pattern, {}) or {}
    names = [name for name in pattern.spellings if name in offered]
    return [dict(zip(names, options, strict=True)) for options in product(*(offered[name] for name in names))]


def near_miss_pins(pattern: Pattern, name: str) -> Iterator[Pins]:
    """The near miss at each of its spots in each spelling, with the choices that only it brings."""
    own = pattern.near_misses[name].pins if name in pattern.near_misses else {}
    for spelling in spellings(pattern):
        if any(own.get(choice, option) != option for choice, option in spelling.items()):
            continue
        pins = {NEAR_MISS: name} | spelling
        if (offered := _offered(pattern, pins)) is not None:
            extra = [choice for choice in SPOT_CHOICES if choice in offered]
            for options in product(*(offered[choice] for choice in extra)):
                yield pins | dict(zip(extra, options, strict=True))


@cache
def applicable_near_misses(pattern: Pattern) -> list[str]:
    return [name for name in near_miss_names(pattern) if next(near_miss_pins(pattern, name), None)]


@cache
def core(pattern: Pattern, thorough: bool = True) -> list[Pins]:
    """What is not left to chance: every option, every spelling in both types, and every near miss at every spot.

    Unless `thorough`, each near miss is tried in one form only.
    """
    plain = Recipe().case(pattern)
    assert plain
    variants = [*single_traits(pattern), *(spelling | {"type": "float16"} for spelling in spellings(pattern))]
    variants += spellings(pattern)
    if pattern.elementwise:
        variants += [spelling | {"type": "float16", "values": EVERY_FLOAT16} for spelling in spellings(pattern)]
    defaults = {name: options[0] for name, options in plain.offered.items()}
    distinct = {frozenset(pins.items() - defaults.items()): pins for pins in variants}
    found = [pins for pins in distinct.values() if not pattern.declared or _offered(pattern, pins)]
    for name in near_miss_names(pattern):
        misses, form = list(near_miss_pins(pattern, name)), pattern.spellings[0]
        found += [pins for pins in misses if thorough or pins.get(form) == misses[0].get(form)]
    return found


def new_options(pattern: Pattern, cases: Sequence[Pins]) -> frozenset[tuple[str, str]]:
    """The options and near misses that were added to the generators after `cases` were the pattern's fixed ones."""
    today = {item for pins in core(pattern, False) for item in pins.items() if item[0] not in SPOT_CHOICES}
    return frozenset(today - {item for pins in cases for item in pins.items()})


def random_recipes(
    pattern: Pattern, examples: int, seed: int, data: int, without: frozenset[tuple[str, str]] = frozenset()
) -> Iterator[Recipe]:
    """`examples` variants, half of them in float16, and a quarter as many near misses.

    They take DirectML's opsets in turn, in runs, because only models of one opset can share a session.
    """
    graphs, inputs = random.Random(f"{pattern.name} {seed}"), random.Random(f"{pattern.name} data {data}")
    near_misses = [name for name in applicable_near_misses(pattern) if (NEAR_MISS, name) not in without]
    for index in range(examples + examples // 4):
        pins = {"type": ("float32", "float16")[index % 2], "opset": str(13 + (seed + index // 24) % 9)}
        if index >= examples:
            pins = {NEAR_MISS: graphs.choice(near_misses)}
        seeds = graphs.getrandbits(32), inputs.getrandbits(32)
        yield Recipe(pins, *seeds, graphs.choice(WILDNESS), derived=True, without=without)
