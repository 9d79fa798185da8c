"""From a graph that a session gets wrong to a fault: shrinks it, has `audit` confirm it, and merges it by its cause."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace

from fusecheck.generators.operators import OperatorGraph, built
from fusecheck.generators.operators.graphs import BESIDE, PLAINEST_FORM

from ..audit import session
from ..audit.audit import audit
from ..audit.bisect import Piece
from ..audit.blame import failing
from ..base.errors import BadInput
from ..compare.finding import Counterexample, Finding, gist
from ..compare.known_deviations import known_refusal
from ..compare.pair import Pair, Terms
from ..judge.request import ONE_CASE, Request
from ..model.traverse import label
from ..runtimes.runtime import Runtime
from .trial import Outcome, Trial, tried

NEIGHBOURS = "before", "after", "also an output"
SETTING = *NEIGHBOURS, "opset", "dimensions", "parameters"  # the choices that seldom matter
PLAINEST_OPERATOR = "Abs"


@dataclass
class Fault:
    """Its cause is the `traits` that its plainest graph still has. `cases` counts the graphs that showed it."""

    runtime: str
    operator: str
    traits: dict[str, str]
    finding: Finding
    cases: int = 1
    is_shrunk: bool = True
    reproducer: str = ""

    @property
    def key(self) -> str:
        cause = repr([self.runtime, self.operator, self.finding.cause, sorted(self.traits)])
        return f"{self.operator.rpartition('::')[2]}-kernel-{hashlib.sha256(cause.encode()).hexdigest()[:6]}"

    def concerns(self, operator: str) -> bool:
        """A neighbour's fault shows beside any operator."""
        return self.operator == operator or (self.operator == PLAINEST_OPERATOR and "before" in self.traits)

    def foretells(self, graph: OperatorGraph) -> bool:
        own = {name: option for name, option in self.traits.items() if name != BESIDE}  # an earlier session may be that
        return self.concerns(graph.operator) and own.items() <= graph.traits.items()

    def explains(self, trial: Trial) -> bool:
        """Whether a shrunk graph goes wrong in the same way, and depends on the same choices."""
        if not self.concerns(trial.graph.operator) or bool(self.finding.failure) != bool(trial.run.failure):
            return False
        same = (trial.graph.traits.get(name) == option for name, option in self.traits.items() if name == "type")
        return self.traits.keys() <= trial.graph.traits.keys() and all(same)


def shrunk(trial: Trial, runtime: Runtime) -> Trial:
    """The plainest graph with the same outcome."""

    def take(traits: dict[str, str], operator: str = "") -> bool:
        nonlocal trial
        graph = built(operator or trial.graph.operator, traits, trial.graph.seed)
        if (graph.operator, graph.traits) in seen or len(graph.traits) > len(trial.graph.traits):
            return False
        seen.append((graph.operator, graph.traits))
        other = tried(graph, runtime)
        if found := other.outcome == trial.outcome and gist(other.run.reason) == gist(trial.run.reason):
            trial = other
        return found

    def without(*names: str) -> bool:
        return take({name: option for name, option in trial.graph.traits.items() if name not in names})

    seen = [(trial.graph.operator, trial.graph.traits)]
    without(*SETTING)
    while any([without(name) for name in trial.graph.traits]):  # noqa: C419
        pass
    if "before" in (traits := trial.graph.traits):
        take({name: traits[name] for name in NEIGHBOURS if name in traits}, PLAINEST_OPERATOR)
    return trial


def by_itself(trial: Trial, runtime: Runtime) -> Trial:
    """A graph that is right on a new device got the shader of an earlier one. It then takes a second node to show."""
    graph, isolated = trial.graph, runtime.isolated()
    if isolated is runtime or tried(graph, isolated).outcome == Outcome.WRONG:
        return trial
    both = tried(built(graph.operator, graph.traits | {BESIDE: PLAINEST_FORM}, graph.seed), isolated)
    return both if both.outcome == Outcome.WRONG else trial


def confirmed(trial: Trial, runtime: Runtime, is_shrunk: bool = True) -> Fault | None:
    """Its counterexample is the whole graph in a default session, which is what a user would report."""
    model, nodes = trial.model, trial.model.proto.graph.node
    if trial.outcome == Outcome.FAILS:
        # That failure has ended its process, so this is in a new one, which nothing has disturbed.
        if not session.run(runtime.isolated(), model, [trial.feed]).failure:
            return None
        found = [failing(runtime, Piece(model, [trial.feed]), trial.run, staged=is_shrunk)]
        if known := known_refusal(runtime, Pair(model, model, [trial.feed], Terms())):
            found = [replace(found[0], cause=known.cause, known_in=known.operator)]
    else:
        found = []
        with suppress(BadInput):
            found = audit(model, Request([runtime], inputs=[("the graph's", trial.feed)], budget=ONE_CASE)).findings
    if not found:
        return None
    finding = replace(
        found[0],
        runtime=runtime.name,
        operators=sorted(
            dict.fromkeys(n.op_type for n in nodes), key=lambda name: not trial.graph.operator.endswith(name)
        ),
        nodes=[*map(label, nodes)],
        difference=trial.accuracy.difference if not trial.run.failure else None,
        counterexample=Counterexample(model, None, [trial.feed], optimized=True),
    )
    return Fault(runtime.name, trial.graph.operator, trial.graph.traits, finding, is_shrunk=is_shrunk)
