"""Runs the rules over a model, and reports what was fused and what was left alone."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import ModelProto, helper

from .guards import Refused, mismatch
from .ir.functions import graphs
from .ir.graph import Graph, Node, Value
from .match.scalar_matcher import Site
from .rewrite import apply
from .rewrite.extract_site import Seen, excerpt
from .rewrite.reorder import overtaken
from .rewrite.rule import Replacement, Rule
from .rules import RULES
from .targets import KERNELS, Target

# It gets a pattern and a way to cut out the site, perhaps with tensors that a run of the model was seen to have.
Verifier = Callable[[str, Callable[[Seen], tuple[ModelProto, ModelProto]]], str | None]


@dataclass(frozen=True)
class Fusion:
    """One rewritten site. `operator` is what it became, or for a clean-up, what was cleaned."""

    pattern: str
    operator: str
    output: str
    attributes: dict[str, Any]
    constant_error: float = 0.0  # relative, between the site's irrational constants and their true values
    inexact: str = ""  # the known deviation of the target's kernel, if it has one


@dataclass(frozen=True)
class Refusal:
    """A candidate that was left alone."""

    pattern: str
    node: str
    guard: str
    reason: str


@dataclass(frozen=True)
class Result:
    model: ModelProto
    fused: list[Fusion]
    refused: list[Refusal]


def fuse(
    model: ModelProto,
    target: str = "directml",
    allow_inexact: bool = False,
    *,
    channels_last: bool = False,
    rules: Sequence[Rule[Any]] = RULES,
) -> Result:
    """Fuse a copy of `model` for `target`: "directml", "webgpu", "cpu" or "onnx".

    `allow_inexact` admits kernels that are known to deviate from their definition.
    `channels_last` wraps each channels-first GroupNorm in Transposes.
    """
    copy = ModelProto()
    copy.CopyFrom(model)
    return fuse_in_place(copy, Target(target, allow_inexact, channels_last), rules)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The index lives until the end, so the garbage collector would only scan it again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def fuse_in_place(
    model: ModelProto,
    target: Target,
    rules: Sequence[Rule[Any]] = RULES,
    folder: str = "",
    verify: Verifier | None = None,
) -> Result:
    """`folder` holds the external data. `verify` gets each site, and may object."""
    if target.name not in KERNELS:
        raise ValueError(f"unknown target {target.name!r}; choose from {', '.join(KERNELS)}")
    result = Result(model, [], [])
    for graph in graphs(model, folder):
        run = _Run(graph, target, verify)
        for rule in rules:
            run.apply(rule)
        apply.merge_twins(run.preparing)
        result.fused.extend(run.fused.values())
        result.refused.extend(refusal for node, (_, refusal) in run.refused.items() if not node.removed)
        if rules is RULES:
            for name in (name for scope in graph.scopes for name in apply.remove_unused_constants(scope)):
                result.fused.append(Fusion("cleanup", "Constant", name, {}))
        if run.fused and target.name == "directml" and graph.top.proto is model.graph:
            apply.part_constant_outputs(graph.top)
        graph.commit()
    return result


class _Run:
    def __init__(self, graph: Graph, target: Target, verify: Verifier | None) -> None:
        self.target, self.verify = target, verify
        self.fused: dict[Node, Fusion] = {}
        self.refused: dict[Node, tuple[int, Refusal]] = {}
        self.by_op: dict[str, list[Node]] = {}
        self.preparing: list[Node] = []  # the new nodes around the fused operators
        self._index(list(graph.nodes()))

    def _index(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.by_op.setdefault(node.op, []).append(node)

    def apply(self, rule: Rule[Any]) -> None:
        pending = sorted((n for op in rule.anchors for n in self.by_op.get(op, ())), key=lambda n: n.order)
        for anchor in pending:
            if not anchor.removed:
                created = self._try(rule, anchor)
                self._index(created)
                if rule.pattern == "cleanup":  # one clean-up can expose the next
                    pending += [node for node in created if node.op in rule.anchors]

    def _try(self, rule: Rule[Any], anchor: Node) -> list[Node]:
        try:
            for site in rule.find(anchor):
                if isinstance(site, Refused):
                    self._refuse(rule, anchor, site, progress=1)
                    continue
                try:
                    return self._rewrite(rule, site)
                except Refused as refusal:
                    self._refuse(rule, anchor, refusal, progress=3)
        except Refused as refusal:
            self._refuse(rule, anchor, refusal, progress=2)
        if anchor.op in ("Erf", "Tanh", "Sigmoid"):
            self._refuse(rule, anchor, mismatch("the arithmetic around it is not that of the formula"), 0)
        return []

    def _refuse(self, rule: Rule[Any], anchor: Node, refusal: Refused, progress: int) -> None:
        """Keep the reason of the candidate that got furthest; a named guard says more than a mismatch."""
        rank = 2 * progress + (refusal.guard != "structure")
        if anchor not in self.refused or rank > self.refused[anchor][0]:
            self.refused[anchor] = rank, Refusal(rule.pattern, anchor.label, refusal.guard, refusal.reason)

    def _rewrite(self, rule: Rule[Any], site: Site) -> list[Node]:
        new = Replacement(rule.pattern, site, self.target, rule.kernel)
        result, old = rule.emit(site, new), site.root.producer
        assert old
        if new.is_fused and new.kernel.name in [node.op for node in site.nodes]:
            return []
        read = [site.root.scope.find(name) for node in new.nodes for name in node.input]
        nodes = apply.displaced(site, [result] if isinstance(result, Value) else read)
        apply.check_escapes(site, nodes)
        waiting = overtaken(site.extras, old, nodes, read) if site.extras else set()
        if isinstance(result, Value):
            apply.check_bypass(site.root, result)
        if self.verify:
            cut_out = partial(excerpt, new, result.name if isinstance(result, Value) else str(result))
            if objection := self.verify(rule.pattern, cut_out):
                raise Refused("verification", objection)

        absorbed = [self.fused.pop(node) for node in site.nodes if new.main and node in self.fused]
        attributes = {a.name: helper.get_attribute_value(a) for a in new.main.attribute} if new.main else {}
        fusion = Fusion(
            rule.pattern,
            (new.main or old.proto).op_type,
            site.root.name,
            {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()},
            max([site.error, *(earlier.constant_error for earlier in absorbed)]),
            new.inexact,
        )
        if isinstance(result, Value):
            apply.bypass(site.root, result, nodes)
            self.fused[old] = fusion
            return []
        created = apply.replace(new, str(result), nodes)
        apply.delay(waiting, old)
        if new.is_fused:
            self.preparing += [node for node in created if node.op not in (new.kernel.name, "Constant")]
        self.fused[created[-1] if new.main else old] = fusion
        return created
