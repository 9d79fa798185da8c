"""From a graph that a session gets wrong to a fault: shrinks it, has `audit` confirm it, and merges it by its cause."""

from contextlib import suppress
from dataclasses import replace

from fusecheck.generators.operators import OperatorGraph, built
from fusecheck.generators.operators.graphs import BESIDE, PLAINEST_FORM
from fusecheck.generators.recipes import described

from ..audit.audit import audit
from ..audit.bisect import Piece
from ..audit.blame import failing
from ..base.errors import BadInput
from ..judge.finding import Counterexample, Finding, Kind, Stage, differing, gist
from ..judge.pair import Pair
from ..judge.request import ONE_CASE, Request
from ..judge.run.compare.known_deviations import known_deviation, known_refusal
from ..model.traverse import label
from ..runtimes.runtime import Runtime
from ..triage.buckets import ANY, Bucket, Causes, key_of
from ..triage.shrinking import Traits, each_left_out, plainest, without
from .cases import NEIGHBOURS, pattern_of
from .known import documented_in
from .trial import Outcome, Trial, tried

SETTING = *NEIGHBOURS, "opset", "dimensions", "parameters"  # the choices that seldom matter
PLAINEST_OPERATOR = "Abs"


class Faults(Causes):
    """A fault's cause is the documented one, or else the choices that its plainest graph still has."""

    def add(self, fault: Bucket) -> Bucket:
        """The bucket of its cause, which is `fault` if that is new."""
        if (entered := self.by_key.setdefault(fault.key, fault)) is fault:
            needed = {} if fault.finding.known else _needed(fault.traits)
            self.remember(_signature(_owner(fault), fault.finding), needed, fault)
        return entered

    def explaining(self, pattern: str, finding: Finding, traits: Traits) -> Bucket | None:
        found = (self.cause_of(_signature(owner, finding), traits) for owner in (pattern, ANY))
        return next(filter(None, found), None)

    def foretell(self, runtime: str, pattern: str, traits: Traits) -> bool:
        """Whether a graph has all that a fault needs. An earlier session may be the node beside it."""
        own = (f for f in self.by_key.values() if f.finding.runtime == runtime and _owner(f) in (pattern, ANY))
        return any(without(fault.traits, [BESIDE]).items() <= traits.items() for fault in own)


def _signature(owner: str, finding: Finding) -> tuple[object, ...]:
    return finding.runtime, owner, bool(finding.failure), finding.known and finding.cause


def _needed(traits: Traits) -> Traits:
    """A fault that needs a choice usually shows with several of its options. Each type has code of its own."""
    return {name: option if name in ("type", "before") else ANY for name, option in traits.items()}


def _owner(fault: Bucket) -> str:
    """A neighbour's fault shows beside any operator."""
    return ANY if fault.pattern == PLAINEST_OPERATOR and "before" in fault.traits else fault.pattern


def known_cause(trial: Trial, runtime: Runtime) -> str:
    """The documented fault that a wrong or failing graph shows, if any."""
    pair, run = Pair(trial.model, trial.model, [trial.feed]), trial.run
    if trial.outcome == Outcome.FAILS:
        refusal = known_refusal(runtime, pair)
        cause = refusal.cause if refusal else runtime.rejects(trial.model)
        return cause or documented_in(trial.graph, runtime.name, fails=True)
    if trial.outcome == Outcome.WRONG:
        on_cpu = [node.operator for node in run.placement if not node.on_device]
        deviation = known_deviation(runtime, pair, on_cpu, [(trial.truth, None)], run.outputs, [])
        return deviation[0].cause if deviation else documented_in(trial.graph, runtime.name, fails=False)
    return ""


def finding_of(trial: Trial, runtime: Runtime) -> Finding:
    """For a graph that is wrong or fails, before anything is known of the stage that is to blame."""
    if run := trial.run if trial.run.failure else None:
        statement = f"The model {run.failure}: {run.reason}"
        found = Finding(Kind.KERNEL, gist(run.reason), statement, runtime=runtime.name, failure=run.failure)
    else:
        assert trial.accuracy.difference
        found = replace(differing(trial.accuracy.difference, Kind.KERNEL, runtime.name), ratio=trial.accuracy.ratio)
    cause = known_cause(trial, runtime)
    return replace(found, cause=cause, known_in=trial.graph.operator) if cause else found


def by_itself(trial: Trial, runtime: Runtime) -> Trial:
    """A wrong graph that is right on a new device got the shader of an earlier one. A second node may then show it."""
    graph, isolated = trial.graph, runtime.isolated()
    if trial.outcome != Outcome.WRONG or isolated is runtime or known_cause(trial, runtime):
        return trial
    if (alone := tried(graph, isolated)).outcome != Outcome.WRONG:
        both = tried(built(graph.operator, graph.traits | {BESIDE: PLAINEST_FORM}, graph.seed), isolated)
        alone = both if both.outcome == Outcome.WRONG else alone
    return replace(alone, is_retried=True)


def fault_behind(graph: OperatorGraph, runtime: Runtime, shrinks: bool = True) -> Bucket | None:
    """None unless it goes wrong again on a new device. A failure has ended its process, so that is in a new one."""
    trial = tried(graph, runtime := runtime.isolated())
    if trial.outcome not in (Outcome.WRONG, Outcome.FAILS):
        return None
    if finding_of(trial, runtime).known:
        return _bucket(trial, replace(finding_of(trial, runtime), stage=Stage.KERNEL), is_shrunk=len(graph.traits) < 2)
    return confirmed(shrunk(trial, runtime) if shrinks else trial, runtime, shrinks)


def shrunk(trial: Trial, runtime: Runtime) -> Trial:
    """The plainest graph with the same outcome, which must not slip into a known fault on the way."""

    def smaller(trial: Trial, traits: Traits, operator: str = "") -> OperatorGraph | None:
        graph = built(operator or trial.graph.operator, traits, trial.graph.seed)
        return graph if len(graph.traits) <= len(trial.traits) else None

    def how(trial: Trial) -> tuple[str, ...]:
        return trial.outcome, gist(trial.run.reason), known_cause(trial, runtime)

    def alike(graph: OperatorGraph | None) -> Trial | None:
        other = tried(graph, runtime) if graph else None
        return other if other and how(other) == expected else None

    expected = how(trial)
    found = plainest(trial, lambda each: [without(each.traits, SETTING), *each_left_out(each.traits)], smaller, alike)
    if "before" not in found.traits:
        return found
    around = {name: option for name, option in found.traits.items() if name in NEIGHBOURS}
    return alike(smaller(found, around, PLAINEST_OPERATOR)) or found


def confirmed(trial: Trial, runtime: Runtime, is_shrunk: bool = True) -> Bucket | None:
    """With the stage of a session that is to blame, and a remedy."""
    if trial.outcome == Outcome.FAILS:
        found = [failing(runtime, Piece(trial.model, [trial.feed]), trial.run, staged=is_shrunk)]
    else:
        found, request = [], Request([runtime], inputs=[("the graph's", trial.feed)], budget=ONE_CASE)
        with suppress(BadInput):
            found = audit(trial.model, request).findings
    if not found:
        return None
    finding = replace(finding_of(trial, runtime), stage=found[0].stage, remedy=found[0].remedy)
    return _bucket(trial, finding, is_shrunk)


def _bucket(trial: Trial, finding: Finding, is_shrunk: bool) -> Bucket:
    """Its counterexample is the whole graph in a default session, which is what a user would report."""
    nodes, pattern = trial.model.proto.graph.node, pattern_of(trial.graph.operator)
    finding = replace(
        finding,
        operators=sorted(dict.fromkeys(n.op_type for n in nodes), key=lambda name: not pattern.endswith(name)),
        nodes=[*map(label, nodes)],
        counterexample=Counterexample(trial.model, None, [trial.feed], optimized=True),
    )
    cause = f"{'fails' if finding.failure else 'wrong'}: {described(_needed(trial.traits))}"
    cause = finding.cause if finding.known else cause
    key = key_of(pattern, Kind.KERNEL, f"{finding.runtime} {cause}")
    return Bucket(key, pattern, cause, finding, traits=trial.traits, is_shrunk=is_shrunk)
