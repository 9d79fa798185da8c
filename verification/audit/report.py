"""The report of `audit`."""

from dataclasses import dataclass, field

from ..judge.decide.verdict import Unverified, Verdict, decide
from ..judge.finding import Finding
from ..judge.run.kernels.points import Sizes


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
    steps: int = 0  # that were right, in one session
    shared_cache: bool = False
    sizes: dict[str, Sizes] = field(default_factory=dict)  # at which kernels ran, by open dimension
    lawful: str = ""  # why the errors are, if the session passes
    notes: list[str] = field(default_factory=list)


@dataclass
class AuditReport:
    """A runtime's known faults fail it too, since it is the user's own numbers that are off."""

    model: str
    feeds: list[dict[str, list[int]]]
    sessions: dict[str, SessionResult] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unverified: list[Unverified] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    elements: int = 0
    makers: dict[str, str] = field(default_factory=dict)  # the model's own node for each tensor of a finding's sites

    def guilty(self, finding: Finding) -> list[str]:
        """The model's own nodes. Those of a finding may be the session's."""
        return list(
            dict.fromkeys(self.makers[name] for site in finding.sites for name in sorted(site) if name in self.makers)
        )

    def sides(self) -> dict[str, dict[str, str]]:
        """For each node that some runtime gets wrong, whether each one is right, wrong or not verified there."""
        wrong = {(node, finding.runtime) for finding in self.findings for node in self.guilty(finding)}
        unsure = {each.runtime for each in self.unverified} | {each.runtime for each in self.findings if each.failure}

        def side(node: str, runtime: str) -> str:
            return "wrong" if (node, runtime) in wrong else "not verified" if runtime in unsure else "right"

        return {node: {runtime: side(node, runtime) for runtime in self.sessions} for node in self.makers.values()}

    @property
    def verdict(self) -> Verdict:
        return decide(len(self.findings), self.unverified, self.sessions, self.elements)
