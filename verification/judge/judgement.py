"""The report of `check`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from ..compare.device import Measurement
from ..compare.finding import Finding
from ..model.model import Feed, Model
from .verdict import Unverified, Verdict, decide


class RegionStatus(StrEnum):
    EQUIVALENT = "equivalent"
    WITHIN_LOSS = "within the allowed loss"
    HARMLESS = "differs, but no output does"
    NOT_VERIFIED = "not verified"
    FAULTY = "faulty"


@dataclass
class RegionResult:
    """`before` and `after` list at most 12 of its nodes. A runtime is in `ratios` or, with its reason, in `not_run`."""

    kind: str
    outputs: list[str]
    nodes_before: int
    nodes_after: int
    before: list[str]
    after: list[str]
    status: RegionStatus
    reason: str
    rests_on: list[str]
    loss: float | None
    ratios: dict[str, float] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Divergence:
    """`before` and `after` are the nodes between `tensor` and the last tensors on which the models agree."""

    tensor: str
    how: str
    before: list[str]
    after: list[str]


@dataclass(frozen=True)
class Exhibit:
    """A faulty region, an input of it that shows the fault, and one of the whole model that leads there."""

    fault: Finding
    before: Model
    after: Model
    feed: Feed
    witness: Feed


@dataclass
class RuntimeResult:
    """It has `executed` the result if it ran every region and the whole."""

    device: str
    executed: bool = True
    not_run: str = ""
    worst_ratio: float | None = None
    masked_share: float = 0.0
    on_cpu: list[str] = field(default_factory=list)

    def add(self, measurement: Measurement) -> None:
        self.on_cpu = sorted({*self.on_cpu, *measurement.on_cpu})
        if measurement.not_run:
            self.executed, self.not_run = False, self.not_run or measurement.not_run
        self.worst_ratio = max(self.worst_ratio or 0, measurement.ratio) if self.executed else None
        self.masked_share = max(self.masked_share, measurement.masked)


@dataclass
class CheckReport:
    """Each of the `requested` runtimes must have run the result. If none is requested, any will do for each part."""

    before: str
    after: str
    runtimes: dict[str, RuntimeResult]
    requested: bool
    unavailable: dict[str, str]
    lossy: bool
    max_loss: float
    feeds: list[dict[str, list[int]]] = field(default_factory=list)
    probes: int = 0
    could_not_judge: str = ""
    findings: list[Finding] = field(default_factory=list)
    divergence: Divergence | None = None
    regions: list[RegionResult] = field(default_factory=list)
    unchanged_nodes: int = 0
    whole_on: list[str] = field(default_factory=list)  # the runtimes that ran the result as a whole
    losses: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    elements: int = 0
    exhibit: Exhibit | None = None

    @cached_property
    def verdict(self) -> Verdict:
        executed = [name for name, result in self.runtimes.items() if result.executed]
        if not (executed or self.requested) and self.whole_on and all(region.ratios for region in self.regions):
            executed = [
                name for name in self.runtimes if name in self.whole_on or any(name in r.ratios for r in self.regions)
            ]
        return decide(sum(not fault.known for fault in self.findings), self._gaps(executed), executed, self.elements)

    def _gaps(self, executed: list[str]) -> Iterator[Unverified]:
        if self.could_not_judge:
            yield Unverified(f"could not judge: {self.could_not_judge}")
        for name, result in self.runtimes.items():
            if not result.executed and (self.requested or not executed):
                yield Unverified(f"not run on {name}: {result.not_run}", runtime=name)
        if not self.runtimes:
            yield Unverified("no runtime is available")
