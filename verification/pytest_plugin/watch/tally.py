"""What became of each watched call, and the terminal summary of that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from ...base.text import counted, printable

LONGEST_REASON = 300
MOST_SHOWN = 5


class Outcome(StrEnum):
    PASSED = "passed"
    WRONG = "wrong"
    NOT_VERIFIED = "not verified"
    UNCHANGED = "changed nothing"
    RAISED = "raised"


class Record(NamedTuple):
    """Plain texts, which a worker of pytest-xdist can send. `detail` has findings, a reason or assumptions."""

    watch: str
    test: str
    outcome: str
    detail: str


def failure(records: Sequence[Record]) -> str:
    """The message for a test that made these calls. It is empty unless one was wrong."""
    wrong = dict.fromkeys(record for record in records if record.outcome == Outcome.WRONG)
    shown = [f"{record.watch} made a wrong rewrite.\n{record.detail}" for record in list(wrong)[:MOST_SHOWN]]
    rest = [f"And {len(wrong) - MOST_SHOWN:,} more."] if len(wrong) > MOST_SHOWN else []
    return "\n\n".join([*shown, *rest])


def shortfall(watch: str, records: Sequence[Record]) -> str:
    """Why this watch shows nothing about its function, if it does not."""
    outcomes = {record.outcome for record in records if record.watch == watch}
    if not outcomes:
        return f"Not verified: no test called {watch} in pytest's own process."
    if outcomes.isdisjoint([Outcome.PASSED, Outcome.WRONG]):
        return f"Not verified: {watch} made no rewrite that could be judged."
    return ""


def summary(watch: str, records: Sequence[Record]) -> Iterator[str]:
    own = [record for record in records if record.watch == watch]
    counts = Counter(record.outcome for record in own)
    judged, others = (Outcome.PASSED, Outcome.WRONG, Outcome.NOT_VERIFIED), (Outcome.UNCHANGED, Outcome.RAISED)
    line = f"{watch}: {counted(sum(counts[each] for each in judged), 'rewrite')}: "
    line += ", ".join(f"{counts[each]:,} {each}" for each in judged)
    yield line + "".join(f"; {counted(counts[each], 'call')} {each}" for each in others if counts[each])
    listed = Counter((record.outcome, record.test, _in_one_line(record)) for record in own if record.detail)
    for (outcome, test, detail), count in sorted(listed.items()):
        yield printable(f"  {outcome}  {test}{f' ({count} times)' if count > 1 else ''}: {detail}")


def _in_one_line(record: Record) -> str:
    """The failure of its test has the whole of a finding."""
    text = record.detail.splitlines()[1] if record.outcome == Outcome.WRONG else record.detail
    text = " ".join(f"assuming that {text}".split() if record.outcome == Outcome.PASSED else text.split())
    return text if len(text) <= LONGEST_REASON else f"{text[:LONGEST_REASON]} ..."
