"""Judges the sites that `fuse` is about to rewrite."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from onnx import ModelProto

from ..base.errors import BadInput
from ..compare.finding import Finding
from ..compare.pair import Pair
from ..inputs import random_feeds
from ..model.model import Model
from ..reference.evaluator import rejection
from ..runtimes.runtime import Runtime
from .questions import Answers, judge
from .verdict import Unverified, decide


class SiteChecks:
    """Judges each distinct site before it is rewritten."""

    def __init__(self, runtimes: Sequence[Runtime], target: str) -> None:
        self.runtimes, self.target = runtimes, target
        self.objections: dict[bytes, str | None] = {}
        self.findings: list[tuple[str, Finding]] = []  # each with its pattern
        self.gaps: list[Unverified] = []
        self.elements = 0
        self.verified: Counter[str] = Counter()

    @property
    def exit_status(self) -> int:
        """A site that cannot be judged is left alone, which leaves a gap only if a runtime was asked to run it."""
        failures = sum(not fault.known for _, fault in self.findings)
        return decide(failures, self.gaps, (), self.elements).exit_status() if failures or self.gaps else 0

    def __call__(self, pattern: str, before: ModelProto, after: ModelProto) -> str | None:
        key = hashlib.sha256(before.SerializeToString() + after.SerializeToString()).digest()
        if key not in self.objections:
            self.objections[key] = self._judge(pattern, Model(before), Model(after))
        return self.objections[key]

    def _judge(self, pattern: str, before: Model, after: Model) -> str | None:
        try:
            [answers] = judge(
                [Pair(before, after, random_feeds.made_up(before, rejection, rounds=2), target=self.target)],
                self.runtimes,
            )
        except BadInput as error:
            answers = Answers(unjudged=str(error).partition(";")[0])
        for fault in answers.faults:
            self.findings.append((pattern, fault))
            if not fault.known:
                return f"{fault.kind}: {fault.message}"
        if answers.unjudged:
            self.gaps += [
                Unverified(f"not run on {runtime.name}: {answers.unjudged}", pattern) for runtime in self.runtimes
            ]
            return f"the site could not be checked: {answers.unjudged}"
        if gaps := [
            Unverified(f"not run on {name}: {m.not_run}", pattern)
            for name, m in answers.measurements.items()
            if m.not_run
        ]:
            self.gaps += gaps
            return f"the site was {gaps[0].reason}"
        self.elements += answers.elements
        self.verified.update(["float64", *answers.measurements])
        return None
