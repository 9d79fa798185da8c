"""What a campaign reached of its subject's rules and code, in words."""

from itertools import groupby
from pathlib import Path

from ..base.text import counted
from ..campaign.neighbourhood.reach import Reached
from ..campaign.report import Report

MOST_PLACES = 8


def sentences(report: Report) -> list[str]:
    return [sentence(each) for each in (*report.rules, *report.seeds)]


def sentence(each: Reached) -> str:
    if each.example:
        opening = (
            f"Around the seed {each.example}, the subject fired in {each.fired:,} of {counted(each.cases, 'case')}."
        )
    else:
        opening = f"{each.pattern} fired in {counted(each.fired, 'case')}."
    missed = [f"{Path(code.file).name}:{span}" for code in each.code for span in _spans(code.missed)]
    partial = [f"{Path(code.file).name}:{line}" for code in each.code for line in code.partial]
    gaps = {"No case reached": missed, "A branch was never taken at": partial}
    said = [f"{words} {_some(places)}." for words, places in gaps.items() if places]
    if each.code and not said:
        return f"{opening} Every line and branch was reached."
    return " ".join([opening, *said])


def lines(each: Reached) -> str:
    """Such as "11/12 lines"."""
    statements, missed = sum(code.statements for code in each.code), sum(len(code.missed) for code in each.code)
    return f"{statements - missed}/{statements} lines"


def _spans(numbers: list[int]) -> list[str]:
    runs = ([line for _, line in run] for _, run in groupby(enumerate(numbers), lambda entry: entry[1] - entry[0]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]


def _some(places: list[str]) -> str:
    return ", ".join(places[:MOST_PLACES]) + (f" and {len(places) - MOST_PLACES} more" if places[MOST_PLACES:] else "")
