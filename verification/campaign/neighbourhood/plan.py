"""Chooses the cases around some examples: each choice alone, and then choices together.

Pairs are far too many to try one by one. But choices on which the subject still fires mostly go together, so one
*mix* of eight tries 28 pairs, and shrinking says which two mattered. A choice that stops the subject is paired with
one that may start it again, as a zero point of 0 may after a change of type. That is cheap: what is left alone needs
no judging. All budgets are counts, so a run is the same on every machine.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.mutation.seeds import Seed
from fusecheck.generators.neighbours import Move, moves_of, recipe_of
from fusecheck.generators.recipes import Pins, Recipe

from ...subjects.branches import Arc
from ..trial import TrialResult

FEWEST_TOGETHER = 80  # rewritten cases of several choices, to which half of a run's examples are added
TRIES_FOR_EACH = 5  # of those, since most revivals are left alone
ROUND = 192
MIXED = 8  # choices in a mix
BEFORE_NEW_TYPES = 11, 13  # opsets after which many operators took more types
REVIVALS = 0.75  # of the tries
# These say nothing of one example that another has not said, unless they concern its shapes.
OF_SHAPES = re.compile(r"size \d+|dimensions|second site|.*: (shape|axis|axes|perm|group|keepdims)")
# These seldom decide a fault together with another choice.
SURROUNDING = re.compile(
    r"(branch-|node-)?names|constants|integers|node-order|scope|.*: (source|result|applied|operator)"
)
# These set an attribute, or what a constant holds.
VALUES = re.compile(r"[^:]*: (?!shape$|type$|has |.*operand|second result)[^:]*")
# These leave so little of a graph that they would hide what else a mix has.
HIDING = re.compile(r"zeros|tiny|huge|0|.*infinite|a constant")


@dataclass
class _Around:
    """What is known of one example. `stopped` are choices on which the subject does not fire, with what they offer."""

    seed: Seed
    firing: dict[str, list[Pins]] = field(default_factory=lambda: defaultdict(list))  # by the name of the last choice
    stopped: list[tuple[Pins, list[Move]]] = field(default_factory=list)
    novel: list[tuple[Pins, list[Move]]] = field(default_factory=list)  # they took a branch that none had taken
    own: set[Move] = field(default_factory=set)  # that the example itself offers
    asked: set[Move] = field(default_factory=set)  # that have been tried alone


class Neighbourhood:
    """The examples share one budget. `observe` must have seen a round's results before the next is asked for."""

    def __init__(self, seeds: Sequence[Seed], examples: int, chance: random.Random, data: int, of_rule: bool) -> None:
        self.of_rule = of_rule
        self.around = {seed: _Around(seed) for seed in seeds}
        self.budget, self.chance, self.data = FEWEST_TOGETHER + examples // 2, chance, data
        self.tried: set[tuple[Seed, frozenset[Move]]] = set()
        self.faulty: set[Move] = set()
        self.arcs: set[Arc] = set()
        self.alone: list[Recipe] = []
        self.is_mixing, self.rewritten = False, 0

    def rounds(self) -> Iterator[tuple[list[Recipe], bool]]:
        """Each with whether it is fixed, and so the same for every subject and seed."""
        self.alone = [recipe_of(seed, {}) for seed in self.around]
        while self.alone:
            recipes, self.alone = self.alone, []
            yield recipes, True
        self.is_mixing, tries = True, 0
        yield self._types_at_old_opsets(), False
        while self.rewritten < self.budget and tries < TRIES_FOR_EACH * self.budget:
            size = min(ROUND, max(2 * (self.budget - self.rewritten), ROUND // 4))
            tries += size
            yield [recipe for _ in range(size) if (recipe := self._together())], False

    def observe(self, result: TrialResult) -> None:
        if not (result.recipe.source and (around := self.around.get(result.recipe.source))):
            return
        pins = {name: option for name, option in result.recipe.pins.items() if name != "seed"}
        moves = moves_of(around.seed, result.offered, pins, self.of_rule)
        if not self.is_mixing:
            self._add_alone(around, pins, moves)
            if len(pins) == 1 and not (result.fused or result.judgement.findings):
                self._add_elsewhere(next(iter(pins.items())))
        is_novel = not result.invalid and not result.trace.arcs <= self.arcs
        self.arcs |= result.trace.arcs
        self.rewritten += self.is_mixing and bool(result.fused)
        if result.judgement.findings:
            self.faulty.update(pins.items() if len(pins) == 1 else ())
        elif is_novel and pins:
            around.novel.append((pins, moves))
        if not (pins and moves) or result.judgement.findings or (self.is_mixing and len(pins) > 2):
            return
        if result.fused:
            around.firing[next(reversed(pins))].append(pins)
        elif not self.is_mixing:
            around.stopped.append((pins, moves))

    def _add_alone(self, around: _Around, pins: Pins, moves: list[Move]) -> None:
        """Every choice of an example, and each that only another choice brings, as a further operand does its value."""
        first = next(iter(self.around.values()))
        if not pins:
            around.own = {*moves}
            fresh = [move for move in moves if OF_SHAPES.fullmatch(move[0]) or move not in first.asked]
        elif around is first and len(pins) == 1 and not _renames(pins):
            names = {name for name, _ in around.own}
            fresh = [move for move in moves if move[0] not in names and move not in around.asked]
        else:
            return
        around.asked.update(fresh)
        self.alone += [recipe_of(around.seed, pins | dict([move])) for move in fresh]

    def _add_elsewhere(self, move: Move) -> None:
        """A choice that one example does not survive may suit another."""
        if SURROUNDING.fullmatch(move[0]) or move[0].endswith(("opset", "type", NEAR_MISS)):
            return
        others = (around for around in self.around.values() if move in around.own and move not in around.asked)
        if other := next(others, None):
            other.asked.add(move)
            self.alone.append(recipe_of(other.seed, dict([move])))

    def _types_at_old_opsets(self) -> list[Recipe]:
        """Operators gained types over time, and a replacement may have gained one later than the original."""
        around = next(iter(self.around.values()))
        opsets = sorted(int(pins["opset"]) for pins in around.firing.get("opset", ()) if len(pins) == 1)
        types = (pins for name, found in around.firing.items() if name.endswith("type") for pins in found)
        old = [opset for opset in opsets if opset in (opsets[0], *BEFORE_NEW_TYPES)]
        return [recipe_of(around.seed, pins | {"opset": str(opset)}) for pins in types for opset in old]

    def _together(self) -> Recipe | None:
        chance, arounds = self.chance, [*self.around.values()]
        [around] = chance.choices(arounds, [len(each.firing) + 1 for each in arounds])
        pins = self._revival(around) if around.stopped and chance.random() < REVIVALS else self._mix(around)
        if (key := (around.seed, frozenset(pins.items()))) in self.tried or not self.faulty.isdisjoint(pins.items()):
            return None
        self.tried.add(key)
        return recipe_of(around.seed, pins, self.data + len(self.tried))

    def _mix(self, around: _Around) -> Pins:
        """A third are mostly of one node, whose choices bear on each other, and a third of attributes and values."""

        def weight(name: str) -> float:
            if SURROUNDING.fullmatch(name):
                return 0.25
            is_focused = VALUES.fullmatch(name) if focus == "values" else name.partition(": ")[0] == focus
            return 8 if is_focused else 3 if name in ("opset", "second site") else 1

        chance, pins = self.chance, dict[str, str]()
        focus = chance.choice(["", "values", chance.choice([*around.firing] or [""]).partition(": ")[0]])
        names = sorted(around.firing, key=lambda name: chance.expovariate(weight(name)))
        for name in names[: chance.randint(2, MIXED)]:
            options = around.firing[name]
            pins |= chance.choices(options, [0.1 if HIDING.fullmatch(each[name]) else 1 for each in options])[0]
        return pins

    def _revival(self, around: _Around) -> Pins:
        """A choice that stopped the subject or took a new branch, and a second, best of the same node or option."""
        chance = self.chance
        pins, moves = chance.choice(around.novel if around.novel and chance.random() < 0.4 else around.stopped)
        name, option = next(reversed(pins.items()))

        def weight(move: Move) -> float:
            if SURROUNDING.fullmatch(move[0]) or move[0] == "opset":
                return 0.05
            return (
                1
                + 3 * (move[0].partition(": ")[0] == name.partition(": ")[0])
                + 30 * (move[1] == option)
                + 4 * (move not in around.own)
            )

        return pins | dict(chance.choices(moves, [*map(weight, moves)])) if moves else pins


def _renames(pins: Pins) -> bool:
    """Whether the choices that these bring are only those of the example, under other names."""
    return any(name.endswith((": operator", ": one operand")) for name in pins)
