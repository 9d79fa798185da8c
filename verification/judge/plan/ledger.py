"""The goals behind a pass, and what has become of each."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum

from ..finding import Finding
from ..prepare.narrowing.assumptions import Assumption


class Aim(Enum):
    """Each value says what is owed, and where."""

    VALIDITY = "the validity of the result"
    INTERFACE = "the interface"
    PLAN = "where the models differ"
    AGREEMENT = "the region of {} on the feeds and probes"
    VALUES = "the region of {} on free values"
    SIZES = "the sizes of {}"
    BRANCHES = "the branches of {} that sizes choose"
    COUNTS = "the values of {}"
    FILTER = "the sizes that {} can have"
    OVERRIDES = "the overridable initializers as inputs"
    KERNELS = "the operators for which a local function stands in"
    LOSS = "the loss of the outputs"
    RUN = "the whole result on {}"
    REFERENCE = "the reference's own errors"


@dataclass(frozen=True)
class Goal:
    """`place` is a tensor, a dimension, an input or a runtime. `turn` tells goals of one place apart."""

    aim: Aim
    place: str = ""
    turn: int = 0
    region: Hashable = None  # the cuts at which it ends

    def __str__(self) -> str:
        return self.aim.value.format(repr(self.place))


@dataclass(frozen=True)
class Done:
    assuming: tuple[Assumption, ...] = ()


@dataclass(frozen=True)
class Witness:
    finding: Finding


@dataclass(frozen=True)
class Incomplete:
    reason: str


Result = Done | Witness | Incomplete
_WEIGHTS = Done, Incomplete, Witness


class Ledger:
    """A goal has no result until a search records one, and a later search cannot improve on an earlier."""

    def __init__(self) -> None:
        self.results: dict[Goal, Result | None] = {}
        self.done = 0
        self._of_region: dict[Hashable, set[Goal]] = {}

    def add(self, goals: Iterable[Goal]) -> None:
        for goal in goals:
            self.results.setdefault(goal)
            self._of_region.setdefault(goal.region, set()).add(goal)

    def record(self, goal: Goal, result: Result) -> None:
        """Raises KeyError for a goal that was not planned."""
        earlier = self.results[goal]
        if earlier is None or _WEIGHTS.index(type(result)) > _WEIGHTS.index(type(earlier)):
            self.results[goal] = result
            self.done += isinstance(result, Done) - isinstance(earlier, Done)

    def redraw(self, regions: Collection[Hashable], goals: Iterable[Goal]) -> None:
        """These regions have become one, with those goals. A goal that has a result stays."""
        for region in regions:
            for goal in self._of_region.pop(region, ()):
                if self.results[goal] is None:
                    del self.results[goal]
        self.add(goals)

    @property
    def is_planned(self) -> bool:
        """Whether the regions' goals are known yet."""
        return self.results.get(Goal(Aim.PLAN)) is not None

    @property
    def incomplete(self) -> list[str]:
        return [result.reason for result in self.results.values() if isinstance(result, Incomplete)]

    @property
    def unsettled(self) -> list[Goal]:
        """Those that are neither done nor explained by a reason: never searched, or refuted."""
        return [goal for goal, result in self.results.items() if not isinstance(result, Done | Incomplete)]
