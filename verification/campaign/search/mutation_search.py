"""Chooses mutants: each is one choice from a valid graph, and best from one that took the subject somewhere new."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fusecheck.generators import Pattern
from fusecheck.generators.case import NEAR_MISS, near_miss_names
from fusecheck.generators.recipes import Pins, Recipe

from ...subjects.branches import Arc
from ..trial import TrialResult

Move = tuple[str, str]
MOST_PARENTS = 64
MOST_MUTATIONS = 5
REWRITTEN_WEIGHT = 6  # against a graph that the subject leaves alone
KEPT_BY_CHANCE = 0.1
# These say little about a graph, so they wait until the others are tried.
INCIDENTAL = ("constants", "integers", "names", "node-names", "node-order", "opset", "value-info", "branch-names")


@dataclass
class _Parent:
    pins: Pins
    untried: list[Move]


@dataclass
class _Line:
    """The descendants of one seed, or of one form of a family."""

    root: Recipe
    parents: list[_Parent] = field(default_factory=list)
    barren: set[Move] = field(default_factory=set)  # they gave no valid graph, or a fault that would hide others
    rewrites: set[object] = field(default_factory=set)
    weight: float = 1.0


class MutationSearch:
    def __init__(self, pattern: Pattern, roots: Sequence[Recipe], chance: random.Random) -> None:
        pattern = roots[0].source.pattern if roots[0].source else pattern
        self.chance, self.near_misses = chance, [(NEAR_MISS, name) for name in near_miss_names(pattern)]
        self.lines = {self._key(root): _Line(root) for root in roots}
        self.arcs: set[Arc] = set()  # of the subject's code, that some mutant took
        self.queue = self._recipes()

    @staticmethod
    def _key(recipe: Recipe) -> object:
        return recipe.source or recipe.pins.get("form")

    def _recipes(self) -> Iterator[Recipe]:
        lines, chance = list(self.lines.values()), self.chance
        yield from (line.root for line in lines)
        while True:
            [line] = chance.choices(lines, [line.weight for line in lines])
            line.parents = [parent for parent in line.parents if parent.untried]
            pins = dict(line.root.pins)
            if line.parents:
                parent = line.parents[0] if chance.random() < 0.5 else chance.choice(line.parents)
                if (move := parent.untried.pop()) in line.barren:
                    continue
                pins |= parent.pins | dict([move])
            # Any wildness draws the position of a twist, and this little draws nothing else.
            yield replace(line.root, pins=pins, seed=chance.getrandbits(32), wildness=1e-9)

    def observe(self, result: TrialResult) -> None:
        if not (line := self.lines.get(self._key(result.recipe))):
            return
        pins = dict(result.recipe.pins)
        if result.invalid or result.judgement.findings:
            mutations = [move for move in pins.items() if move[0] != "form"]
            line.barren.update(mutations if len(mutations) == 1 else ())
            if mutations or result.invalid:
                return
        is_new = result.rewrite not in line.rewrites or not result.trace.arcs <= self.arcs
        self.arcs |= result.trace.arcs
        line.rewrites.add(result.rewrite)
        line.weight = REWRITTEN_WEIGHT if result.fused else line.weight
        lucky = self.chance.random() < KEPT_BY_CHANCE * (1 if result.fused else 0.3)
        if (is_new or lucky or not line.parents) and len(line.parents) < MOST_PARENTS and len(pins) <= MOST_MUTATIONS:
            offered = {name: options for name, options in result.offered.items() if name not in (*pins, "position")}
            moves = [(name, option) for name, options in offered.items() for option in options[1:] if name != "form"]
            moves += [] if NEAR_MISS in pins else self.near_misses * 2
            moves.sort(key=lambda move: self.chance.random() - 0.6 * (move[0] in INCIDENTAL))
            line.parents.append(_Parent(pins, moves))

    def save(self) -> None:
        """It finds its way again within seconds."""
