"""Chooses the cases around some examples: each choice alone, and then choices together.

Pairs are far too many to try one by one. But choices on which the subject still fires mostly go together, so one
*mix* of eight tries 28 pairs, and shrinking says which two mattered. A choice that stops the subject is paired with
one that may start it again, as a zero point of 0 may after a change of type. That is cheap: what is left alone needs
no judging.

While nothing is found, many more cases are *screened*, at a fraction of the cost of judging them. Most of those are
a few steps from an earlier one that fired, and so reach choices that only other choices make possible. All budgets
are counts, so a run is the same on every machine.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, islice
from typing import NamedTuple

from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.graph.subgraphs import SAME_NAMES
from fusecheck.generators.mutation.mutator import is_pruning
from fusecheck.generators.mutation.seeds import Seed
from fusecheck.generators.neighbours import Move, moves_of, recipe_of
from fusecheck.generators.recipes import Pins, Recipe

from ...subjects.branches import Arc
from ..trial import TrialResult

FEWEST_TOGETHER = 80  # rewritten cases of several choices, to which half of a run's examples are added
TRIES_FOR_EACH = 5  # of those, since most revivals are left alone
SCREENED = 4  # cases for each of a run's examples
ROUND = 192
MIXED = 8  # choices in a mix
BEFORE_NEW_TYPES = 11, 13  # opsets after which many operators took more types
REVIVALS = 0.75  # of the tries
STEPS = 0.6  # of the screened cases
MOST_TWINS = 48  # that are judged
# A surrounding, and the choices that give it its point: a function's own constants, say, or an operand of no shape.
COMPANIONS = {
    ("scope", "function"): {"constants": "constant-node", "integers": "constant-node"},
    ("scope", "if"): {"constants": "local-initializer"},
    ("second site", "apart"): {"subgraphs": SAME_NAMES},
    ("value-info", "absent"): {"source": "computed"},
}
# These say nothing of one example that another has not said, unless they concern its shapes.
OF_SHAPES = re.compile(r"size \d+|dimensions|second site|.*: (shape|axis|axes|perm|group|keepdims)")
# These seldom decide a fault together with another choice.
SURROUNDING = re.compile(
    r"(branch-|node-)?names|constants|integers|node-order|scope|bystander|.*: (source|result|applied|operator)"
)
# These set an attribute, or what a constant holds.
VALUES = re.compile(r"[^:]*: (?!shape$|type$|has |.*operand|second result)[^:]*")
# These leave so little of a graph that they would hide what else a mix has.
HIDING = re.compile(r"zeros|tiny|huge|0|.*infinite|a constant")


class Round(NamedTuple):
    """A `fixed` one is the same for every seed."""

    recipes: list[Recipe]
    fixed: bool = False
    screening: bool = False


@dataclass
class _Around:
    """What is known of one example. `stopped` are choices on which the subject does not fire, with what they offer."""

    seed: Seed
    firing: dict[str, list[Pins]] = field(default_factory=lambda: defaultdict(list))  # by the name of the last choice
    stopped: list[tuple[Pins, list[Move]]] = field(default_factory=list)
    novel: list[tuple[Pins, list[Move]]] = field(default_factory=list)  # they took a branch that none had taken
    reached: list[tuple[Pins, list[Move]]] = field(default_factory=list)  # several choices on which it fires
    own: dict[Move, bool | None] = field(default_factory=dict)  # that the example offers, and whether each fired
    refusals: dict[Move, frozenset[Arc]] = field(default_factory=dict)  # the way through the subject's code
    asked: set[Move] = field(default_factory=set)  # that have been tried alone


class Neighbourhood:
    """The examples share one budget. `observe` must have seen a round's results before the next is asked for."""

    def __init__(self, seeds: Sequence[Seed], examples: int, chance: random.Random, data: int, of_rule: bool) -> None:
        self.of_rule = of_rule
        self.around = {seed: _Around(seed) for seed in seeds}
        self.budget, self.chance, self.data = FEWEST_TOGETHER + examples // 2, chance, data
        self.screened = SCREENED * examples
        self.tried: set[tuple[Seed, frozenset[Move]]] = set()
        self.faulty: set[Move] = set()
        self.arcs: set[Arc] = set()
        self.alone: list[Recipe] = []
        self.is_mixing, self.has_findings, self.rewritten = False, False, 0

    def rounds(self) -> Iterator[Round]:
        self.alone = [recipe_of(seed, {}) for seed in self.around]
        while self.alone:
            recipes, self.alone = self.alone, []
            yield Round(recipes, fixed=True)
        self.is_mixing, tries = True, 0
        twins = self._twins()
        yield Round([*self._companions(), *islice(twins, MOST_TWINS)])
        if self.screened and not self.has_findings:
            yield Round([*islice(twins, self.screened // 5)], screening=True)
        yield Round(self._types_at_old_opsets())
        self.rewritten = 0
        while self.rewritten < self.budget and tries < TRIES_FOR_EACH * self.budget:
            size = min(ROUND, max(2 * (self.budget - self.rewritten), ROUND // 4))
            tries += size
            yield Round([recipe for _ in range(size) if (recipe := self._together(False))])
        for start in range(self.screened // 5, self.screened, ROUND):
            if not self.has_findings:
                drawn = (self._together(True) for _ in range(min(ROUND, self.screened - start)))
                yield Round([recipe for recipe in drawn if recipe], screening=True)

    def observe(self, result: TrialResult) -> None:
        if not (result.recipe.source and (around := self.around.get(result.recipe.source))):
            return
        pins = {name: option for name, option in result.recipe.pins.items() if name != "seed"}
        moves = moves_of(around.seed, result.offered, pins, self.of_rule)
        if not self.is_mixing:
            self._add_alone(around, pins, moves)
            if len(pins) == 1:
                around.own[move := next(iter(pins.items()))] = bool(result.fused)
                if not (result.fused or result.judgement.findings):
                    around.refusals |= {} if result.invalid else {move: result.trace.arcs}
                    self._add_elsewhere(move)
        is_novel = not result.invalid and not result.trace.arcs <= self.arcs
        self.arcs |= result.trace.arcs
        self.rewritten += self.is_mixing and bool(result.fused)
        if result.judgement.findings:
            self.faulty.update(pins.items() if len(pins) == 1 else ())
            self.has_findings |= any(not finding.known for finding in result.judgement.findings)
        elif is_novel and pins:
            around.novel.append((pins, moves))
        if not (pins and moves) or result.judgement.findings:
            return
        if result.fused and len(pins) > 1:
            around.reached.append(({name: pins[name] for name in pins if name in result.traits}, moves))
        if self.is_mixing and len(pins) > 2 and len({*pins.values()}) > 1:
            return
        if result.fused:
            around.firing[next(reversed(pins))].append(pins)
        elif not self.is_mixing:
            around.stopped.append((pins, moves))

    def _add_alone(self, around: _Around, pins: Pins, moves: list[Move]) -> None:
        """Every choice of an example, and each that only another choice brings, as a further operand does its value."""
        first = next(iter(self.around.values()))
        if not pins:
            around.own = dict.fromkeys(moves)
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

    def _companions(self) -> list[Recipe]:
        around, found = next(iter(self.around.values())), []
        for first, others in COMPANIONS.items():
            moves = [move for move in around.own if others.get(move[0].split(": ", 1)[-1]) == move[1]]
            found += [self._fresh(around, dict([first, *moves]))] if moves else []
        return [recipe for recipe in found if recipe]

    def _twins(self) -> Iterator[Recipe]:
        """Choices that share an option take it together, where one of them alone stopped the subject."""
        found = []
        for around in self.around.values():
            sharing = defaultdict(list)
            for name, option in around.own:
                if not (SURROUNDING.fullmatch(name) or is_pruning(name) or name.startswith("size ")):
                    sharing[option].append(name)
            for option, names in sharing.items():
                stopped = [name for name in names if around.own[name, option] is False]
                groups = [*combinations(stopped, 2), stopped, names] if stopped else []
                found += [(around, dict.fromkeys(group, option)) for group in groups if group[1:]]
        self.chance.shuffle(found)
        found.sort(key=lambda each: [*self.around].index(each[0].seed))
        return filter(None, (self._fresh(*each) for each in found))

    def _together(self, screening: bool) -> Recipe | None:
        chance, arounds = self.chance, [*self.around.values()]
        [around] = chance.choices(arounds, [len(each.firing) + 1 for each in arounds])
        if screening and around.reached and chance.random() < STEPS:
            return self._fresh(around, self._step(around))
        is_revival = around.stopped and chance.random() < (1 - REVIVALS if screening else REVIVALS)
        return self._fresh(around, self._revival(around) if is_revival else self._mix(around, screening))

    def _fresh(self, around: _Around, pins: Pins) -> Recipe | None:
        if (key := (around.seed, frozenset(pins.items()))) in self.tried or not self.faulty.isdisjoint(pins.items()):
            return None
        self.tried.add(key)
        return recipe_of(around.seed, pins, self.data + len(self.tried))

    def _step(self, around: _Around) -> Pins:
        """Further choices for a case that fired, best such as the example does not offer, in place of some others."""
        chance = self.chance
        pins, moves = chance.choice(around.reached)
        options = Counter(name for name, _ in moves)

        def weight(move: Move) -> float:
            is_minor = not _is_of_site(move[0]) or HIDING.fullmatch(move[1])
            known = 3 if move not in around.own else 0.2 if around.own[move] is False else 1
            return float(known * (0.15 if is_minor else 1) / options[move[0]] ** 0.5)

        kept = pins if len(pins) < MIXED else dict(chance.sample(sorted(pins.items()), MIXED - 2))
        return kept | dict(chance.choices(moves, [*map(weight, moves)], k=chance.randint(1, 3)))

    def _mix(self, around: _Around, screening: bool) -> Pins:
        """A third are mostly of one node, whose choices bear on each other, and a third of attributes and values."""

        def weight(name: str) -> float:
            if SURROUNDING.fullmatch(name) or (screening and not _is_of_site(name)):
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
        """A choice that stopped the subject or took a new branch, and another, best of its node, option or guard."""
        chance = self.chance
        pins, moves = chance.choice(around.novel if around.novel and chance.random() < 0.4 else around.stopped)
        name, option = next(reversed(pins.items()))
        refusal = around.refusals.get((name, option))

        def weight(move: Move) -> float:
            if SURROUNDING.fullmatch(move[0]) or move[0] == "opset":
                return 0.05
            return (
                1
                + 3 * (move[0].partition(": ")[0] == name.partition(": ")[0])
                + 30 * (move[1] == option)
                + 12 * (move not in around.own)
                + 3 * (bool(refusal) and around.refusals.get(move) == refusal)
            )

        return pins | dict(chance.choices(moves, [*map(weight, moves)])) if moves else pins


def _is_of_site(name: str) -> bool:
    """Whether a choice concerns the nodes and their operands. Those make the smallest cases, and most pairs."""
    return not (SURROUNDING.fullmatch(name) or is_pruning(name) or name in ("dimensions", "second site", "value-info"))


def _renames(pins: Pins) -> bool:
    """Whether the choices that these bring are only those of the example, under other names."""
    return any(name.endswith((": operator", ": one operand")) or is_pruning(name) for name in pins)
