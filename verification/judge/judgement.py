"""What the judge returns for a rewrite, whoever asked."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from ..compare.device import Measurement
from ..compare.finding import Finding
from .losses import Loss
from .verdict import Unverified, Verdict, decide


class RegionStatus(StrEnum):
    EQUIVALENT = "equivalent"
    ASSUMING = "right under the assumptions"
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


@dataclass
class Judgement:
    """`measurements` has an entry for each runtime. If they were `requested`, each must have run the result."""

    measurements: dict[str, Measurement] = field(default_factory=dict)
    requested: bool = False
    generated: bool = False
    unavailable: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unjudged: str = ""  # why float64 gave no answer for some region, if it gave none
    undefined: bool = False  # that is for want of an operator's definition, and so holds for any input
    elements: int = 0  # of the result, that were compared with the original's
    feeds: list[dict[str, list[int]]] = field(default_factory=list)  # their shapes
    probes: int = 0
    regions: list[RegionResult] = field(default_factory=list)
    unchanged_nodes: int = 0
    whole_on: list[str] = field(default_factory=list)  # the runtimes that ran the result as a whole
    losses: dict[str, Loss] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)  # without which some region would not pass
    unmet: list[str] = field(default_factory=list)  # obligations
    sizes: dict[str, list[int]] = field(default_factory=dict)  # at which both models ran, by open dimension
    reach: float = 0.0  # of the floats in the inputs
    notes: list[str] = field(default_factory=list)

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def lacks_kernels(self) -> bool:
        """Whether each runtime lacks a kernel for the result, although it has those of the original."""
        return bool(self.measurements) and all(found.no_kernel for found in self.measurements.values())

    @property
    def verdict(self) -> Verdict:
        ran = [name for name, found in self.measurements.items() if not found.not_run]
        if not (ran or self.requested) and self.whole_on and all(region.ratios for region in self.regions):
            # Each runtime ran a part.
            ran = [n for n in self.measurements if n in self.whole_on or any(n in r.ratios for r in self.regions)]
        return decide(len(self.new_findings), self._unverified(ran), ran, self.elements)

    def _unverified(self, ran: list[str]) -> Iterator[Unverified]:
        if self.unjudged:
            yield Unverified(f"could not judge: {self.unjudged}")
        yield from map(Unverified, self.unmet[:1])
        if self.generated and not self.lacks_kernels:
            return
        for name, found in self.measurements.items():
            if found.not_run and (self.requested or not ran):
                yield Unverified(f"not run on {name}: {found.not_run}", runtime=name)
        if self.unavailable and not self.measurements:
            yield Unverified("no runtime is available")
