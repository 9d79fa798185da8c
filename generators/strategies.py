"""The public Hypothesis strategies."""

from collections.abc import Sequence

from hypothesis import assume
from hypothesis import strategies as st

from .case import NEAR_MISS, Case, assemble
from .graph.builder import InvalidGraph
from .patterns import PATTERNS
from .recipes import applicable_near_misses
from .spec import Pattern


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


def near_miss_kinds(pattern: str | Pattern) -> list[str]:
    return list(applicable_near_misses(_found(pattern)))


def _found(pattern: str | Pattern) -> Pattern:
    if isinstance(pattern, str) and pattern not in PATTERNS:
        raise ValueError(f"unknown pattern {pattern!r}; choose from {', '.join(PATTERNS)}")
    return PATTERNS[pattern] if isinstance(pattern, str) else pattern


@st.composite
def _cases(draw: st.DrawFn, pattern: Pattern, near_miss: str) -> Case:
    def choose(_: str, options: Sequence[str]) -> int:
        return draw(st.integers(0, len(options) - 1))

    seed = draw(st.integers(0, 2**32 - 1))
    try:
        case = assemble(pattern, {NEAR_MISS: near_miss}, choose, seed, seed)
    except InvalidGraph:
        case = None
    assume(case)
    assert case
    return case
