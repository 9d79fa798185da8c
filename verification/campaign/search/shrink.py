"""Finds what a failure needs: the fewest traits and nodes of its case, and the pass of its subject."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

from fusecheck.generators import Case, Pattern
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.mutation.mutator import is_pruning
from fusecheck.generators.recipes import Pins, Recipe

from ...model.model import Model
from ...triage.shrinking import each_left_out, plainest, without
from ..settings import Settings
from ..workers.worker_state import WorkerState
from .mutant_filter import valid_case

REPEATS = 3


def plainest_case(
    state: WorkerState, settings: Settings, recipe: Recipe, case: Case, fails: Callable[[Case], bool]
) -> Case:
    """Drop traits while the failure stays: all of them at once if that works, or else one at a time. Then nodes."""
    pattern = recipe.source.pattern if recipe.source else settings.pattern(case.pattern)

    def size(case: Case) -> tuple[int, int, int]:
        mutations = sum(not is_pruning(name) for name in case.traits)
        return mutations, Model(case.model).operators.total() if pattern.mutable_graph else 0, len(case.traits)

    def smaller(case: Case, pins: Pins) -> Case | None:
        with suppress(InvalidGraph):
            candidate = valid_case(state, pattern, replace(recipe, pins=pins, wildness=0, derived=True))
            return candidate if candidate and size(candidate) < size(case) else None
        return None

    return plainest(case, partial(_simpler, pattern), smaller, lambda other: other if fails(other) else None)


def _simpler(pattern: Pattern, case: Case) -> Iterator[Pins]:
    """The pins of simpler cases, boldest first. A mutant keeps its form, as its mutations mean nothing in another."""
    traits = case.traits
    kept: Pins = {name: traits[name] for name in ("seed", "form") if name in traits} if pattern.mutable_graph else {}
    yield kept
    yield kept | {name: traits[name] for name in (NEAR_MISS, "position", *pattern.spellings) if name in traits}
    yield from each_left_out(traits, kept)
    for one, other in combinations(sorted(traits.keys() - kept), 2) if "seed" in traits else ():
        if one.partition(": ")[0] == other.partition(": ")[0] or traits[one] == traits[other]:  # each needs the other
            yield without(traits, [one, other])
    for name, options in case.offered.items():
        yield from (traits | {name: option} for option in options[1:] if is_pruning(name))


def blamed_pass(passes: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> str:
    """The first pass that a failure needs. Those that only prepare the ground for others must come last."""
    if not passes or fails(passes):
        return ""
    index = bisect_left(range(1, len(passes)), True, key=lambda count: not fails(passes[:count]))
    # A read of foreign memory fails only at times, and would lead to any pass.
    holds = all(fails(passes[:index]) and not fails(passes[: index + 1]) for _ in range(REPEATS))
    return passes[index] if holds else ""
