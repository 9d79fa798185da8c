"""How often each rule and each of the user's examples fired, and what their cases reached of the subject's code."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...subjects.branches import Arc, Listing
from ..settings import Settings
from ..trial import TrialResult
from ..workers.worker_state import WorkerState


@dataclass
class Reached:
    """A rule or an example. It `fired` in so many of the run's cases, of which `cases` were made for it."""

    name: str
    pattern: str
    example: str  # empty for a rule
    cases: int
    fired: int
    code: list[Listing] = field(default_factory=list)


class Reach:
    def __init__(self) -> None:
        # By a rule's pattern, or by that and an example's name.
        self.cases, self.fired = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self.arcs: dict[tuple[str, str], set[Arc]] = defaultdict(set)

    def add(self, pattern: str, result: TrialResult) -> None:
        source = result.recipe.source
        if result.invalid:
            return
        for key in [(pattern, ""), *([(pattern, source.name)] if source and source.private else [])]:
            self.cases[key] += 1
            self.fired[key] += bool(key[1] and result.fused)
            self.arcs[key] |= result.trace.arcs
        self.fired.update((name, "") for name in result.trace.fired)

    def summary(self, settings: Settings) -> tuple[list[Reached], list[Reached]]:
        """Of the run's rules, and of the user's examples, without their code."""

        def reached(name: str, pattern: str, example: str = "") -> Reached:
            return Reached(name, pattern, example, self.cases[pattern, example], self.fired[pattern, example])

        rules = [
            reached(name, pattern) for pattern, name in settings.rule_names.items() if pattern in settings.patterns
        ]
        return rules, [reached(example, pattern, example) for pattern, example in [*self.cases] if example]

    def arcs_of(self, each: Reached) -> set[Arc]:
        return self.arcs[each.pattern, each.example]


def reached_code(state: WorkerState, settings: Settings, pattern: str, arcs: set[Arc]) -> list[Listing]:
    """A task, since only the subject's own process knows its functions."""
    return state.subject(settings).inspector.listings(pattern, arcs)
