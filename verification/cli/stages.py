"""Follows the stages of `check`, `audit` and `fuse`, in the process that does the work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.text import Text

from ..base.text import printable
from ..judge.judgement import Judgement
from ..reports.check import finding_fields
from ..reports.console import console
from .so_far import SoFar, unpublish


@dataclass
class Stages:
    """The goals are those of the latest judgement. If it `keeps_findings`, they are those of the first."""

    show: Callable[[Text], None]
    keeps_findings: bool
    judgements: list[Judgement] = field(default_factory=list)
    so_far: SoFar = field(default_factory=SoFar)

    def __call__(self, stage: str, done: int = 0, total: int = 0, on: str = "") -> None:
        so_far = self.so_far
        so_far.advance(stage, done, total, on)
        if self.judgements and (ledger := self.judgements[-1].ledger).is_planned:
            so_far.goals = {"planned": len(ledger.results), "done": ledger.done}
        if self.keeps_findings and self.judgements and len(found := self.judgements[0].findings) > len(so_far.findings):
            so_far.findings = [*map(finding_fields, found)]
        so_far.publish()
        self.show(Text(printable(str(so_far))))

    def follow(self, judgement: Judgement) -> None:
        self.judgements[1:] = [judgement]


@contextmanager
def following_stages(keeps_findings: bool = False) -> Iterator[Stages]:
    """On a terminal, one line changes. The lines of a log come from the process that watches this one."""
    with console(stderr=True).status("") as status:
        stages = Stages(status.update, keeps_findings)
        stages("Reading the models")
        try:
            yield stages
        finally:
            unpublish()
