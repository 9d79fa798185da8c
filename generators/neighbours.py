"""The neighbours of an example: the choices that lead to them, and their recipes."""

from collections.abc import Mapping

from .bystanders import BYSTANDER, TAKEN_NAMES
from .case import NEAR_MISS
from .mutation.mutator import AGAIN, BEHIND, SECOND_SITE, is_pruning
from .mutation.seeds import Seed
from .recipes import Pins, Recipe

Move = tuple[str, str]
# What the other near misses do to a graph is a choice about one of its nodes.
NEAR_MISSES = ("foreign-domain", "other-operand", "shadowed", "sibling-branch", "interposed")


def moves_of(seed: Seed, offered: Mapping[str, tuple[str, ...]], pins: Pins, of_rule: bool) -> list[Move]:
    """The further choices of a case that has these `pins`.

    A rule sees only its site. Any other subject may go wrong on a part of the example, or on what stands beside it.
    """
    if NEAR_MISS in pins:
        return [("position", option) for option in offered.get("position", ())[1:] if "position" not in pins]
    usual = {name: options[0] for name, options in offered.items()} | dict(seed.pins)
    open_ = (name for name in offered if name not in pins and not (of_rule and is_pruning(name)))
    moves = [(name, option) for name in open_ for option in offered[name] if option != usual[name]]
    moves = [move for move in moves if not (of_rule and move[0] == BYSTANDER and move[1] not in TAKEN_NAMES)]
    moves.sort(key=is_chain)  # a chain mostly shows again what one site has shown
    return moves + [(NEAR_MISS, name) for name in NEAR_MISSES if offered and not pins]


def is_chain(move: Move) -> bool:
    """Whether it gives the subject its own result to rewrite again."""
    return move[0].endswith(": applied") or move == (SECOND_SITE, BEHIND)


def is_rereading(move: Move) -> bool:
    """Whether it has a node read one tensor twice."""
    return move[0].endswith(": one operand") or move[1] == AGAIN


def recipe_of(seed: Seed, pins: Pins, data: int = 0) -> Recipe:
    """`data` draws its inputs."""
    return Recipe({"seed": seed.name} | pins, data, derived=True, source=seed)
