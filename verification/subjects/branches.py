"""Measures, with coverage.py, which lines and branches of a subject's own code its cases reach."""

import ast
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coverage import Coverage

Arc = tuple[str, int, int]  # a file, and a jump from one line to another. A negative line is a function's entry or exit
KEPT_CALLS = 500  # before their data is erased, so that a long run does not grow


@dataclass(frozen=True)
class Trace:
    """Of one call of the subject: the rules that fired, the arcs that it took, and whether onnxscript itself raised."""

    fired: tuple[str, ...] = ()
    arcs: frozenset[Arc] = frozenset()
    excused: bool = False


@dataclass
class Listing:
    """The functions of one file. No case reached the `missed` lines, or took every branch of the `partial` ones."""

    file: str
    statements: int
    missed: list[int]
    partial: list[int]
    source: dict[int, str] = field(default_factory=dict)


def files_around(function: Callable[..., Any]) -> list[str]:
    """The patterns of its package's files, or of those in its folder."""
    if not (code := getattr(inspect.unwrap(function), "__code__", None)):
        return []
    package = sys.modules.get((function.__module__ or "").partition(".")[0])
    folders = getattr(package, "__path__", None)
    return [f"{_literal(folder)}/**/*.py" for folder in folders or ()] or [
        f"{_literal(Path(code.co_filename).parent)}/*.py"
    ]


def files_of(functions: Sequence[Callable[..., Any]]) -> list[str]:
    return sorted({_literal(function.__code__.co_filename) for function in functions})


def _literal(path: str | Path) -> str:
    return re.sub(r"[*\[\]]", "?", str(Path(path).resolve()))


def _coverage(files: Sequence[str] | None = None) -> "Coverage":
    from coverage import Coverage  # late, since a run on patterns alone measures nothing

    return Coverage(data_file=None, branch=True, config_file=False, include=files)


class Meter:
    def __init__(self, files: Sequence[str]) -> None:
        self.call, self.has_run = 0, False
        self.coverage = _coverage(files) if files else None
        if self.coverage:
            self.coverage.set_option("run:core", "ctrace")  # the newest core tells no call from another

    @contextmanager
    def measuring(self) -> Iterator[set[Arc]]:
        """The set is filled at the end, with the arcs that were taken while `tracing`."""
        arcs, self.call, self.has_run = set[Arc](), self.call + self.has_run, False
        try:
            yield arcs
        finally:
            if self.coverage and self.has_run:
                with warnings.catch_warnings(action="ignore"):  # that nothing was reached
                    data = self.coverage.get_data()
                data.set_query_context(str(self.call))
                arcs.update((file, *arc) for file in data.measured_files() for arc in data.arcs(file) or ())
                if self.call % KEPT_CALLS == KEPT_CALLS - 1:
                    self.coverage.erase()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """It slows down all Python code, measured or not."""
        if not self.coverage:
            yield
            return
        with self.coverage.collect():
            if not self.has_run:
                self.coverage.switch_context(str(self.call))
            self.has_run = True
            yield


def listings(
    arcs: Collection[Arc], own: Sequence[Callable[..., Any]], foreign: Sequence[Callable[..., Any]]
) -> list[Listing]:
    """Of the `own` functions, and of any other that the arcs enter, but for the `foreign` ones."""

    def start(function: Callable[..., Any]) -> tuple[str, int]:
        return str(Path(function.__code__.co_filename).resolve()), function.__code__.co_firstlineno

    entered = {(file, -line) for file, line, _ in arcs if line < 0} - {*map(start, foreign)} | {*map(start, own)}
    found = (_listing(file, entered, arcs) for file in sorted({file for file, _ in entered}))
    return [each for each in found if each and each.source]


def _listing(file: str, entered: set[tuple[str, int]], arcs: Collection[Arc]) -> Listing | None:
    """None if its source cannot be read."""
    from coverage.exceptions import CoverageException

    coverage, lines = _coverage(), linecache.getlines(file)
    coverage.get_data().add_arcs({file: [(a, b) for other, a, b in arcs if other == file]})
    try:
        _, statements, _, missed, _ = coverage.analysis2(file)
        exits = coverage.branch_stats(file)
    except (CoverageException, OSError):
        return None
    shown, bodies = set[int](), set[int]()
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if (file, first) in entered:
                shown.update(whole := range(first, (node.end_lineno or first) + 1))
                bodies.update(range(node.body[0].lineno, whole.stop) if isinstance(node.body, list) else ())
    partial = [
        line for line, (total, taken) in exits.items() if taken < total and line in bodies and line not in missed
    ]
    source = {line: lines[line - 1].rstrip() for line in sorted(shown)}
    return Listing(
        file, len(bodies.intersection(statements)), sorted(bodies.intersection(missed)), sorted(partial), source
    )
