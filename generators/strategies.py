"""The public Hypothesis strategies."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
from hypothesis import assume
from hypothesis import strategies as st
from onnx import ModelProto

from .case import NEAR_MISS, Case, assemble
from .examples.onnxscript_rules import rules_in
from .examples.search import examples_of, runs
from .graph.builder import InvalidGraph
from .graph.choices import Choices
from .mutation.seeds import Seed, seed_of_model
from .neighbours import is_rereading, moves_of, recipe_of
from .operators import OperatorGraph, built, operators
from .operators.graphs import ONE_IN
from .patterns import PATTERNS
from .recipes import applicable_near_misses
from .spec import Pattern

MOST_STEPS = 8


def variants(pattern: str | Pattern) -> st.SearchStrategy[Case]:
    """Valid spellings of a pattern, all of which should be fused."""
    return _cases(_found(pattern), "")


def near_misses(pattern: str | Pattern, kind: str | None = None) -> st.SearchStrategy[Case]:
    """Graphs that resemble a pattern, which a rewrite must leave alone or get right."""
    found, kinds = _found(pattern), near_miss_kinds(pattern)
    if kind is not None and kind not in kinds:
        raise ValueError(f"{found.name} has no near miss {kind!r}; choose from {', '.join(kinds)}")
    return st.sampled_from([kind] if kind else kinds).flatmap(lambda name: _cases(found, name))


def cases(pattern: str | Pattern) -> st.SearchStrategy[Case]:
    return variants(pattern) | near_misses(pattern)


def cases_near(source: ModelProto | str | Path | object) -> st.SearchStrategy[Case]:
    """Valid graphs a few choices away from a model, a file, or an onnxscript rule's examples, to which they shrink."""
    if rules := rules_in(source):
        if not (seeds := [seed for rule in rules for seed in examples_of(rule, rule.name)]):
            raise ValueError(f"no graph was found on which {rules[0].name} fires; give one in its place")
        return _near(seeds, True)
    if not isinstance(source, ModelProto | str | os.PathLike):
        raise TypeError(f"{source!r} is neither a model, a path nor an onnxscript rule")
    return _near([seed_of_model(source if isinstance(source, ModelProto) else onnx.load(source))], False)


def operator_graphs(names: Iterable[str] = ()) -> st.SearchStrategy[OperatorGraph]:
    """Around one of these operators, or any. Some are not valid, which only a kernel or the reference can tell."""
    return _graphs(list(names) or list(operators()))


def near_miss_kinds(pattern: str | Pattern) -> list[str]:
    return list(applicable_near_misses(_found(pattern)))


def _found(pattern: str | Pattern) -> Pattern:
    if isinstance(pattern, str) and pattern not in PATTERNS:
        raise ValueError(f"unknown pattern {pattern!r}; choose from {', '.join(PATTERNS)}")
    return PATTERNS[pattern] if isinstance(pattern, str) else pattern


@st.composite
def _near(draw: st.DrawFn, seeds: list[Seed], of_rule: bool) -> Case:
    """Each step takes a choice of the case so far, anew if it was taken, unless that gives no valid graph."""
    seed, pins = draw(st.sampled_from(seeds)), dict[str, str]()
    case = recipe_of(seed, pins).case(seed.pattern)
    assert case
    # Hypothesis favours small numbers. Hashing spreads them over all moves, and keeps a step's move as others shrink.
    for number in draw(st.lists(st.integers(0, 2**16), max_size=MOST_STEPS)):
        moves = moves_of(seed, case.offered, pins if NEAR_MISS in pins else {}, of_rule)
        if moves := [move for move in moves if not (of_rule and is_rereading(move))]:  # see `Unremovable`
            further = pins | dict([min(moves, key=lambda move: hashlib.sha256(f"{number} {move}".encode()).digest())])
            if (other := recipe_of(seed, further).case(seed.pattern)) and runs(other):
                case, pins = other, further
    return case


@st.composite
def _graphs(draw: st.DrawFn, names: list[str]) -> OperatorGraph:
    def choose(_: str, options: Sequence[str]) -> int:
        number = draw(st.integers(0, ONE_IN * len(options) - 1))
        return max(number - (ONE_IN - 1) * len(options), 0)

    return built(draw(st.sampled_from(names)), {}, draw(st.integers(0, 255)), choose)


@st.composite
def _cases(draw: st.DrawFn, pattern: Pattern, near_miss: str) -> Case:
    def choose(_: str, options: Sequence[str]) -> int:
        return draw(st.integers(0, len(options) - 1))

    seed = draw(st.integers(0, 2**32 - 1))
    try:
        case = assemble(pattern, Choices({NEAR_MISS: near_miss}, choose), seed, seed)
    except InvalidGraph:
        case = None
    assume(case)
    assert case
    return case
