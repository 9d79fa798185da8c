"""From a graph that a session gets wrong to a fault: shrinks it, has `audit` confirm it, and merges it by its cause."""

from contextlib import suppress
from dataclasses import replace

from fusecheck.generators.operators import OperatorGraph, built
from fusecheck.generators.operators.graphs import BESIDE, PLAINEST_FORM

from ..audit import session
from ..audit.audit import audit
from ..audit.bisect import Piece
from ..audit.blame import failing
from ..base.errors import BadInput
from ..judge.finding import Counterexample, Kind, gist
from ..judge.pair import Pair, Terms
from ..judge.request import ONE_CASE, Request
from ..judge.run.compare.known_deviations import known_refusal
from ..model.traverse import label
from ..runtimes.runtime import Runtime
from ..triage.buckets import ANY, Bucket, Causes, key_of
from ..triage.shrinking import Traits, each_left_out, plainest, without
from .trial import Outcome, Trial, tried

NEIGHBOURS = "before", "after", "also an output"
SETTING = *NEIGHBOURS, "opset", "dimensions", "parameters"  # the choices that seldom matter
PLAINEST_OPERATOR = "Abs"


class Faults(Causes):
    """A fault's cause is the choices that its plainest graph still has, with any of their options but the type's."""

    def add(self, fault: Bucket) -> None:
        needed = {name: option if name == "type" else ANY for name, option in fault.traits.items()}
        self.remember((fault.finding.runtime, _owner(fault), bool(fault.finding.failure)), needed, fault)
        self.by_key[f"{fault.key} {len(self.by_key)}" if fault.key in self.by_key else fault.key] = fault

    def explaining(self, runtime: str, trial: Trial) -> Bucket | None:
        """The fault that a shrunk graph shows again."""
        signatures = ((runtime, owner, bool(trial.run.failure)) for owner in (trial.graph.operator, ANY))
        return next(filter(None, (self.cause_of(signature, trial.traits) for signature in signatures)), None)

    def foretell(self, runtime: str, graph: OperatorGraph) -> bool:
        """Whether the graph has all that a fault needs. An earlier session may be the node beside it."""
        own = (f for *_, f in self.shrunk if f.finding.runtime == runtime and _owner(f) in (graph.operator, ANY))
        return any(without(fault.traits, [BESIDE]).items() <= graph.traits.items() for fault in own)


def _owner(fault: Bucket) -> str:
    """A neighbour's fault shows beside any operator."""
    return ANY if fault.pattern == PLAINEST_OPERATOR and "before" in fault.traits else fault.pattern


def shrunk(trial: Trial, runtime: Runtime) -> Trial:
    """The plainest graph with the same outcome."""

    def smaller(trial: Trial, traits: Traits, operator: str = "") -> OperatorGraph | None:
        graph = built(operator or trial.graph.operator, traits, trial.graph.seed)
        return graph if len(graph.traits) <= len(trial.traits) else None

    def alike(graph: OperatorGraph | None) -> Trial | None:
        other = tried(graph, runtime) if graph else None
        is_same = other and (other.outcome, gist(other.run.reason)) == (trial.outcome, gist(trial.run.reason))
        return other if is_same else None

    found = plainest(trial, lambda each: [without(each.traits, SETTING), *each_left_out(each.traits)], smaller, alike)
    if "before" not in found.traits:
        return found
    around = {name: option for name, option in found.traits.items() if name in NEIGHBOURS}
    return alike(smaller(found, around, PLAINEST_OPERATOR)) or found


def by_itself(trial: Trial, runtime: Runtime) -> Trial:
    """A graph that is right on a new device got the shader of an earlier one. It then takes a second node to show."""
    graph, isolated = trial.graph, runtime.isolated()
    if isolated is runtime or tried(graph, isolated).outcome == Outcome.WRONG:
        return trial
    both = tried(built(graph.operator, graph.traits | {BESIDE: PLAINEST_FORM}, graph.seed), isolated)
    return both if both.outcome == Outcome.WRONG else trial


def confirmed(trial: Trial, runtime: Runtime, is_shrunk: bool = True) -> Bucket | None:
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
    operator, cause = (
        trial.graph.operator,
        repr([runtime.name, trial.graph.operator, finding.cause, sorted(trial.traits)]),
    )
    key = key_of(operator.rpartition("::")[2], Kind.KERNEL, cause)
    return Bucket(key, operator, finding.cause, finding, traits=trial.traits, cases=1, is_shrunk=is_shrunk)
