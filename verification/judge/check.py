"""Judges a user's two models, and gives the report of `check`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..model.model import Feed, Model
from ..model.ordering import Malformed, put_in_order
from ..runtimes.runtime import Runtime
from .divergence import Divergence, first_divergence
from .faults import Fault, Kind
from .pair import Pair
from .questions import Answers, judge
from .verdict import Gap, Verdict, decide


@dataclass(frozen=True)
class RuntimeResult:
    device: str
    executed: bool
    not_run: str
    worst_ratio: float | None
    masked_share: float
    on_cpu: list[str]


@dataclass(frozen=True)
class CheckReport:
    """Each of the `requested` runtimes must have run the result. If none is requested, any one will do."""

    before: str
    after: str
    feeds: list[dict[str, list[int]]]
    could_not_judge: str
    findings: list[Fault]
    divergence: Divergence | None
    runtimes: dict[str, RuntimeResult]
    requested: bool
    unavailable: dict[str, str]
    elements: int

    @cached_property
    def verdict(self) -> Verdict:
        executed = [name for name, result in self.runtimes.items() if result.executed]
        return decide(sum(not fault.known for fault in self.findings), self._gaps(executed), executed, self.elements)

    def _gaps(self, executed: list[str]) -> Iterator[Gap]:
        if self.could_not_judge:
            yield Gap(f"could not judge: {self.could_not_judge}")
        for name, result in self.runtimes.items():
            if not result.executed and (self.requested or not executed):
                yield Gap(f"not run on {name}: {result.not_run}", runtime=name)
        if not self.runtimes:
            yield Gap("no runtime is available")


def check(
    before: Model,
    after: Model,
    feeds: list[Feed],
    runtimes: Sequence[Runtime],
    requested: bool,
    absent: dict[str, str],
    was_unsorted: bool,
) -> CheckReport:
    pair = Pair(before, after, feeds)
    try:
        if put_in_order(after) and not was_unsorted:
            raise Malformed(f"The nodes of {after.path} are not in topological order")
        [answers] = judge([pair], runtimes)
    except Malformed as error:
        answers = Answers([Fault(Kind.INVALID, f"{error}.")], "the result is invalid")
    if all(feed and not any(array.size for array in feed.values()) for feed in feeds):
        answers.unjudged = "the inputs are empty"
    wrong = answers.telling_feed is not None and answers.faults[0].kind == Kind.WRONG
    devices = {runtime.name: runtime.device for runtime in runtimes}
    return CheckReport(
        str(before.path),
        str(after.path),
        [{name: list(array.shape) for name, array in feed.items()} for feed in pair.feeds],
        answers.unjudged,
        answers.faults,
        first_divergence(pair, answers.telling_feed or {}) if wrong else None,
        {
            name: RuntimeResult(
                devices[name], not m.not_run, m.not_run, None if m.not_run else m.ratio, m.masked, m.on_cpu
            )
            for name, m in answers.measurements.items()
        },
        requested,
        absent,
        answers.elements,
    )
