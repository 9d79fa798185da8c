"""Judges the sites that `fuse` is about to rewrite."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from onnx import ModelProto

from ..base.errors import BadInput
from ..model.model import Model
from ..runtimes.runtime import Runtime
from .decide.verdict import Unverified, decide
from .finding import Finding
from .judge import judge
from .judgement import Judgement
from .request import Budget, Request, Rewrite

ONE_SITE = Budget(8, 0, False, 5e6)  # a model has hundreds, and our rules are certified on all probes


class SiteChecks:
    """Judges each distinct site before it is rewritten. One that does not pass is left alone."""

    def __init__(self, runtimes: Sequence[Runtime], target: str) -> None:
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

    def __call__(self, pattern: str, before: ModelProto, after: ModelProto) -> str | None:
        """Why the site must stay as it is, if it must."""
        key = hashlib.sha256(before.SerializeToString() + after.SerializeToString()).digest()
        if key not in self.objections:
            self.objections[key] = self._objection(pattern, Rewrite(Model(before), Model(after), target=self.target))
        return self.objections[key]

    def _objection(self, pattern: str, site: Rewrite) -> str | None:
        try:
            [judgement] = judge([site], self.request)
        except BadInput as error:
            judgement = Judgement(unjudged=str(error).partition(";")[0])
        self.findings += [(pattern, finding) for finding in judgement.findings]
        if findings := judgement.new_findings:
            return f"{findings[0].kind}: {findings[0].message}"
        if (verdict := judgement.verdict).passed:
            self.verified.update(["float64", *verdict.runtimes])
            return None
        if self.request.runtimes:
            self.unverified += [replace(each, pattern=pattern) for each in verdict.unverified]
        return f"the site could not be checked: {verdict.unverified[0]}"
