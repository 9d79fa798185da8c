"""Writing to a terminal or a log. Much of the text is a user's, so none of it is taken for markup or control codes."""

from rich import box
from rich.console import Console
from rich.table import Table

from ..base.text import printable
from ..judge.decide.verdict import Status, Verdict

STYLES = {Status.PASSED: "bold green", Status.FAILED: "bold red", Status.NOT_VERIFIED: "bold yellow"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means findings."""
        self.quiet = True
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    made = _Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    made.width = made.width if made.is_terminal else 160
    return made


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    console(stderr=True).print(printable(text))


def say_verdict(text: str, verdict: Verdict) -> None:
    console().print(printable(text), style=STYLES[verdict.status])


def table_of(*columns: str) -> Table:
    """A column that starts with > is aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(column.lstrip(">"), justify="right" if column.startswith(">") else "left", overflow="fold")
    return table


def add_row(table: Table, *cells: str) -> None:
    table.add_row(*map(printable, cells))


def say_table(table: Table) -> None:
    with (terminal := console()).capture() as drawn:
        terminal.print(table, soft_wrap=False)
    print("", *map(str.rstrip, drawn.get().splitlines()), sep="\n")
