"""Reads and applies onnxscript's rules. All that depends on its private attributes is here."""

import copy
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from onnx import ModelProto

Context = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True, eq=False)
class Variable:
    name: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    """An attribute that may have any value is None. An operand is None, a number, a list, or one of these classes."""

    op: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any]
    results: int
    takes_more: bool


@dataclass(frozen=True)
class Result:
    node: Node
    slot: int


@dataclass(frozen=True, eq=False)
class Either:
    alternatives: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Rule:
    """`forms` are the rule and its copies with commuted operands."""

    name: str
    forms: Sequence[Any] = field(repr=False)

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """Its own code: the checks and the replacement."""
        rule = self.forms[0]
        checks = [each.check_method for node in rule._target_pattern for each in (node, *node.inputs) if each]
        functions = [rule._condition_function, *checks, rule._replacement_pattern._function]
        unwrapped = (inspect.unwrap(getattr(each, "func", each)) for each in functions if each)
        return [f for f in dict.fromkeys(unwrapped) if hasattr(f, "__code__") and not _is_onnxscripts(f)]

    @cached_property
    def operators(self) -> set[str]:
        """Those at which it may match. Empty if its pattern or its matcher leaves that open."""
        forms, usual = self.forms, "SimplePatternMatcher"
        roots = [form._target_pattern.output_nodes[0].op_identifier() for form in forms]
        is_known = all(roots) and all(type(form._matcher).__name__ == usual for form in forms)
        return {root[1] for root in roots} if is_known else set()

    @property
    def pattern(self) -> list[Any]:
        """Its outputs."""
        read: dict[object, Any] = {}
        return [_read(output, read) for output in self.forms[0]._target_pattern.outputs]


def _is_onnxscripts(function: Callable[..., Any]) -> bool:
    return function.__module__ == "onnxscript.rewriter._rewrite_rule"


def rules_in(subject: object) -> list[Rule]:
    """Of a rule, a set, or a list of either. Empty for anything else."""
    if not (rewriter := sys.modules.get("onnxscript.rewriter")):  # whoever has a rule has imported it
        return []
    if isinstance(subject, rewriter.RewriteRule):
        return [Rule(_name(subject), [subject])]
    if isinstance(subject, rewriter.RewriteRuleSet):
        groups = ([*forms] for _, forms in groupby(subject.rules, lambda rule: rule._replacement_pattern))
        return [Rule(_name(forms[0]), forms) for forms in groups]
    parts = [rules_in(each) for each in subject] if isinstance(subject, list | tuple) else []
    return [rule for part in parts for rule in part] if all(parts) else []


def _name(rule: Any) -> str:
    """One without a name has that of its variable, or else of its replacement."""
    function = rule._replacement_pattern._function
    variables = (name for name, value in getattr(function, "__globals__", {}).items() if value is rule)
    return str(rule.name or next(variables, getattr(function, "__name__", "rule").strip("<_>")))


class Unremovable(ValueError):
    """A variable of a pattern matched a result of the pattern's own nodes, as `c` does for `a @ b + c` in `t + t`.

    onnxscript then removes a node that the replacement reads, and raises. It does so for any rule.
    """


def applied(
    rules: Sequence[Rule], model: ModelProto, fired: Counter[Rule], around: Context = nullcontext
) -> ModelProto:
    """Rewrite a copy as onnxscript's users do, with each try of a rule in the context that `around` gives.

    `fired` counts each rule's matches, also those at which it raises.
    """
    from onnxscript.rewriter import rewrite

    forms = [_Counting(form, rule, fired, around) for rule in rules for form in rule.forms]
    try:
        result: ModelProto = rewrite(copy.deepcopy(model), forms)  # the rules get its very tensors, and may edit them
    except Exception as error:
        if any(form.reads_removed for form in forms):
            raise Unremovable("a variable of the pattern matched a node that the rule removes") from error
        raise
    return result


class _Counting:
    """Stands in for a rule. It is not even tried at a node that cannot match, which makes a long list quick."""

    def __init__(self, form: Any, rule: Rule, fired: Counter[Rule], around: Context) -> None:
        self.form, self.rule, self.fired, self.around = form, rule, fired, around
        self.reads_removed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.form, name)

    def try_rewrite(self, model: Any, graph: Any, node: Any, **options: Any) -> Any:
        if self.rule.operators and node.op_type not in self.rule.operators:
            return None
        self.fired[self.rule] += 1
        with self.around():
            replacement = self.form.try_rewrite(model, graph, node, **options)
        if replacement is None:
            self.fired[self.rule] -= 1
        elif self.form.remove_nodes:
            self.reads_removed |= _reads_removed_variable(self.form, replacement)
        return replacement


def _reads_removed_variable(form: Any, replacement: Any) -> bool:
    match = replacement.match
    variables = {id(match.bindings.get(each.name)) for each in form._target_pattern.inputs}
    removed = {id(value) for node in match.nodes for value in node.outputs} - {*map(id, match.outputs)}
    return any(id(value) in variables & removed for node in replacement.new_nodes for value in node.inputs)


def _read(value: Any, read: dict[object, Any]) -> Any:
    from onnxscript.rewriter import _pattern_ir as patterns

    if isinstance(value, patterns.NodeOutputPattern):
        if (node := value.producer()) not in read:
            read[node] = _node(node, read)
        return Result(read[node], value.output_index)
    if isinstance(value, patterns.Constant):
        return value.value
    if isinstance(value, patterns.BacktrackingOr | patterns.OpIdDispatchOr):
        return read.setdefault(value, Either(tuple(_read(each, read) for each in _alternatives(value))))
    if value is None:
        return None
    key = object() if isinstance(value, patterns.AnyValue) else value.name or value
    return read.setdefault(key, Variable(value.name or ""))


def _alternatives(value: Any) -> Iterator[Any]:
    yield from value._values if hasattr(value, "_values") else (each for _, each in value._op_to_pattern.values())


def _node(node: Any, read: dict[object, Any]) -> Node:
    domain = str(node.domain)
    return Node(
        f"{domain}::{node.op_type}" if domain else node.op_type,
        tuple(_read(value, read) for value in node.inputs),
        {name: getattr(a, "_value", None) for name, a in node.attributes.items() if not a.can_match_none},
        len(node.outputs),
        node.allow_other_inputs,
    )
