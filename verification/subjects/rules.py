"""onnxscript's rules as a subject, in the subject's own process."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cached_property

from onnx import ModelProto

from fusecheck.generators.examples.onnxscript_rules import Context, Rule, Unremovable, applied
from fusecheck.generators.examples.onnxscript_rules import rules_in as rules_in
from fusecheck.generators.examples.search import examples_of
from fusecheck.generators.families import MUTATED
from fusecheck.generators.mutation.seeds import Seed
from fusecheck.generators.patterns import PATTERNS


def rule_names(rules: Sequence[Rule]) -> dict[str, str]:
    """By the name of each one's pattern, which is distinct even where case is ignored, and fit for a folder."""
    names, taken = {}, {*PATTERNS, *MUTATED}
    for rule in rules:
        stem = re.sub(r"[^\w]+", "_", rule.name, flags=re.ASCII)[:60] or "rule"
        numbered = (stem if n == 1 else f"{stem}-{n}" for n in range(1, len(taken) + 2))
        names[name := next(each for each in numbered if each.lower() not in taken)] = rule.name
        taken.add(name.lower())
    return names


class Rules:
    """They are applied together and in their order, since a rule may be right only behind another."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.by_name = dict(zip(rule_names(rules), rules, strict=True))
        self.fired: list[str] = []  # in the last call
        self.excused = False  # it raised what onnxscript raises for any rule
        self._examples: dict[str, list[Seed]] = {}

    def __call__(self, model: ModelProto, without: Sequence[str] = (), around: Context = nullcontext) -> ModelProto:
        names, fired = [name for name in self.by_name if name not in without], Counter[Rule]()
        self.excused = False
        try:
            return applied([self.by_name[name] for name in names], model, fired, around) if names else model
        except Unremovable:
            self.excused = True
            raise
        finally:
            self.fired = [name for name in names if fired[self.by_name[name]]]

    @cached_property
    def functions(self) -> list[object]:
        return [function for rule in self.by_name.values() for function in rule.functions]

    def examples(self, name: str) -> list[Seed]:
        if name not in self._examples:
            self._examples[name] = examples_of(self.by_name[name], name)
        return self._examples[name]

    def rivals(self, name: str) -> list[str]:
        """The rules that take the site of this one's first example before it can. Its cases are run without them."""
        found: list[str] = []
        for example in self.examples(name)[:1] if len(self.by_name) > 1 else ():
            while True:
                with suppress(Exception):  # a rule that raises has fired
                    self(ModelProto.FromString(example.model), found)
                if name in self.fired or not self.fired:
                    break
                found += self.fired
        return found
