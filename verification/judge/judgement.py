"""What the judge returns for a rewrite, whoever asked."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from ..model.model import Feed
from .cut.cut_points import Cut
from .decide.verdict import Unverified, Verdict, decide
from .finding import Finding
from .plan.ledger import Ledger
from .run.compare.device import Measurement
from .run.kernels.points import Sizes
from .run.losses import Loss

ALIKE = 4  # times, between the errors that one fault gives in different layers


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
    change: str
    ratios: dict[str, float] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Span:
    """Where a region lies: the cuts at which it `ends`, and the tensors that the original's side computes."""

    ends: tuple[Cut, ...]
    inner: frozenset[str]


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
    assumptions: list[str] = field(default_factory=list)  # all that narrowed the search
    ledger: Ledger = field(default_factory=Ledger)
    sizes: dict[str, list[int]] = field(default_factory=dict)  # at which both models ran, by open dimension
    kernel_sizes: dict[str, dict[str, Sizes]] = field(default_factory=dict)  # at which new kernels ran, by runtime
    reach: float = 0.0  # of the floats in the inputs
    notes: list[str] = field(default_factory=list)

    # What a repair needs. They are kept only where regions are judged in detail.
    inputs: list[Feed] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)  # of the original's tensors
    spans: list[Span] = field(default_factory=list)  # one for each of the `regions`

    def add_fault(self, finding: Finding) -> None:
        """Faults of regions come first, in their order. The same one in many layers is one finding."""
        located = [each for each in self.findings if each.counterexample and not each.runtime]
        for place, other in enumerate(self.findings):
            if _is_same_fault(finding, other):
                tensor = finding.difference.tensor if finding.difference else finding.replacement[0]
                self.findings[place] = replace(other, also_at=(*other.also_at, tensor))
                return
        self.findings.insert(len(located), finding)

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def unmet(self) -> list[str]:
        """Why goals are open. One that no search got to needs no word, if a finding or `unjudged` says what stopped."""
        unsettled = [] if self.new_findings or self.unjudged else self.ledger.unsettled
        return [*self.ledger.incomplete, *(f"nothing has settled {goal}" for goal in unsettled)]

    @property
    def gap(self) -> str:
        """What keeps it from passing in float64, apart from findings."""
        return self.unjudged or next(iter(self.unmet), "")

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


def _is_same_fault(a: Finding, b: Finding) -> bool:
    """Without a cause to go by, it is the same if it is as large, in the same operators."""
    if a.diagnosis or b.diagnosis:
        return bool(a.diagnosis and b.diagnosis and a.diagnosis.key == b.diagnosis.key)
    if not (a.difference and b.difference and a.operators == b.operators and a.runtime == b.runtime):
        return False
    low, high = sorted(each.error for each in (a.difference, b.difference))
    return high < ALIKE * low
