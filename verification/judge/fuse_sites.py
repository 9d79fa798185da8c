"""Judges the sites that `fuse` is about to rewrite."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from onnx import ModelProto

from ..base.errors import BadInput
from ..model.index import Index
from ..model.model import FEW_NUMBERS, Feed, Model
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import Evaluation, EvaluationError
from ..reference.modes import ValuesOnly
from ..reference.operation import CannotJudge
from ..runtimes.runtime import Runtime
from .decide.verdict import Unverified, decide
from .finding import Finding
from .judge import judge
from .judgement import Judgement
from .prepare.inputs.made_up import made_up
from .request import Budget, Request, Rewrite

# A model has hundreds, and our rules are certified on all probes.
ONE_SITE = Budget(8, 0, False, 5e6, hides_rows=False)


class SiteChecks:
    """Judges each distinct site before it is rewritten. One that does not pass is left alone.

    `original` loads the model as it was, since it is fused in place.
    """

    def __init__(self, runtimes: Sequence[Runtime], target: str, original: Callable[[], Model]) -> None:
        self.original = original
        self.request, self.target = Request(runtimes, requested=True, budget=ONE_SITE), target
        self.objections: dict[bytes, str | None] = {}
        self.findings: list[tuple[str, Finding]] = []  # each with its pattern
        self.unverified: list[Unverified] = []  # the sites that a named runtime did not run
        self.verified: Counter[str] = Counter()

    @property
    def exit_status(self) -> int:
        """A model in which nothing was fused is no failure, although nothing was compared."""
        failures = sum(not finding.known for _, finding in self.findings)
        return decide(failures, self.unverified, (), 0).exit_status() if failures or self.unverified else 0

    def __call__(self, pattern: str, cut_out: Callable[[Feed], tuple[ModelProto, ModelProto]]) -> str | None:
        """Why the site must stay as it is, if it must."""
        before, after = cut_out({})
        key = hashlib.sha256(before.SerializeToString() + after.SerializeToString()).digest()
        if key not in self.objections:
            try:
                try:
                    judgement = self._judged(before, after)
                except BadInput:  # its sizes depend on each other, so it gets those that it has in its model
                    judgement = self._judged(*cut_out(self._seen))
            except BadInput as error:
                judgement = Judgement(unjudged=str(error).partition(";")[0])
            self.objections[key] = self._objection(pattern, judgement)
        return self.objections[key]

    @cached_property
    def _seen(self) -> Feed:
        """The original's tensors on one input, as far as it can be run. Large ones keep only their shapes."""
        model, seen = Index(self.original()).model, Feed()

        def keep(name: str, x: Tensor) -> Tensor:
            seen[name] = x.value if math.prod(x.shape) <= FEW_NUMBERS else np.broadcast_to(0, x.shape)
            return x

        with suppress(BadInput, EvaluationError, CannotJudge):
            seen |= (feed := made_up(model, rounds=1)[0])
            Evaluation(model, feed, ValuesOnly(), observer=keep)
        return seen

    def _judged(self, before: ModelProto, after: ModelProto) -> Judgement:
        return judge([Rewrite(Model(before), Model(after), target=self.target)], self.request)[0]

    def _objection(self, pattern: str, judgement: Judgement) -> str | None:
        self.findings += [(pattern, finding) for finding in judgement.findings]
        if findings := judgement.new_findings:
            return f"{findings[0].kind}: {findings[0].message}"
        if (verdict := judgement.verdict).passed:
            self.verified.update(["float64", *verdict.runtimes])
            return None
        if self.request.runtimes:
            self.unverified += [replace(each, pattern=pattern) for each in verdict.unverified]
        return f"the site could not be checked: {verdict.unverified[0]}"
