"""The report of `audit`."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ..judge.verdict import Unverified, Verdict, decide
from ..model.model import Feed, Model


class Culprit(StrEnum):
    REWRITE = "the session's rewrite"
    KERNEL = "a kernel"
    COMPILED = "the compiled graph"


@dataclass(frozen=True)
class Sample:
    """A few nodes that show a fault on `feed`. They need the session's optimizer for it, or only their kernels."""

    model: Model
    feed: Feed
    optimized: bool = True


@dataclass
class Defect:
    """`ratio` is the error over its bound. `moves` tells by how much each output is off for this reason alone."""

    culprit: Culprit
    runtime: str
    operators: list[str]
    nodes: list[str]
    message: str
    sample: Sample
    fails: bool = False  # to load or run
    ratio: float | None = None
    moves: dict[str, float] = field(default_factory=dict)
    remedy: str = ""
    number: int = 0  # of an input that shows it


@dataclass
class NodeResult:
    """`ratio` is None where the node was not verified, and `reason` says why."""

    node: str
    operator: str
    ratio: float | None = None
    masked: float = 0.0
    reason: str = ""


@dataclass
class SessionResult:
    """`errors` are those of the unmodified session, for each output. `rewrites` counts its regions by kind."""

    device: str
    version: str
    errors: dict[str, float] = field(default_factory=dict)
    rewrites: dict[str, int] = field(default_factory=dict)
    on_cpu: list[str] = field(default_factory=list)
    nodes: list[NodeResult] = field(default_factory=list)


@dataclass
class AuditReport:
    model: str
    feeds: list[dict[str, list[int]]]
    sessions: dict[str, SessionResult] = field(default_factory=dict)
    findings: list[Defect] = field(default_factory=list)
    gaps: list[Unverified] = field(default_factory=list)
    elements: int = 0

    @cached_property
    def verdict(self) -> Verdict:
        return decide(len(self.findings), self.gaps, self.sessions, self.elements)
