"""Watches a rule's code as it runs: how far it gets, and with which numbers it compares.

Progress is counted in the conditions that it evaluates, also in `any` and `all`, since several may stand on one line.
"""

import ast
import dis
import linecache
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from types import CodeType, FrameType
from typing import Any

import numpy as np

from .onnxscript_rules import Rule

Hint = int | float | tuple[int, ...]
CONDITIONS = {code for name, code in dis.opmap.items() if ("JUMP" in name and "IF" in name) or name == "YIELD_VALUE"}
LAST_CONDITIONS = {dis.opmap["CALL"], dis.opmap["COMPARE_OP"]}  # which no jump follows. Each counts once
PURE = re.compile(r"math\.\w+|(np|numpy)\.(array|exp|float\d+|iinfo|log|sqrt)|float|int|len|list|range|tuple")
LONGEST_LIST, LARGEST = 12, 1e4


@contextmanager
def _tracing(files: set[str], event: str, note: Callable[[FrameType], None]) -> Iterator[None]:
    """In the code of these files, and in what it calls of onnxscript's own helpers."""

    def step(frame: FrameType, happened: str, _: object) -> Callable[..., Any]:
        if happened == event:
            note(frame)
        return step

    def enter(frame: FrameType, *_: object) -> Callable[..., Any] | None:
        file = frame.f_code.co_filename
        if file in files or (file.endswith("_utils.py") and frame.f_back and frame.f_back.f_trace is step):
            frame.f_trace, frame.f_trace_opcodes = step, event == "opcode"
            return step
        return None

    earlier = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(earlier)


@contextmanager
def counting_conditions(files: set[str]) -> Iterator[Counter[object]]:
    counts = Counter[object]()

    def count(frame: FrameType) -> None:
        if (code := frame.f_code.co_code[frame.f_lasti]) in CONDITIONS:
            counts[frame.f_code, frame.f_lasti] += 1
        elif code in LAST_CONDITIONS:
            counts[frame.f_code, frame.f_lasti] = 1

    with _tracing(files, "opcode", count):
        yield counts


@contextmanager
def collecting_hints(files: set[str]) -> Iterator[list[Hint]]:
    """What each line that is reached computes, such as `math.sqrt(2)` or `[n, c // 4]`. The latest come last."""
    found: list[Hint] = []

    def collect(frame: FrameType) -> None:
        names = frame.f_globals | dict(frame.f_locals)
        for expression in _expressions(frame.f_code.co_filename).get(frame.f_lineno, ()):
            with suppress(Exception), np.errstate(all="ignore"):  # the rule itself may not get that far
                found.extend(_hints([eval(expression, names)]))

    with _tracing(files, "line", collect):
        yield found


@lru_cache(maxsize=64)
def _expressions(file: str) -> dict[int, list[CodeType]]:
    """By line, those that can be evaluated once more without any effect."""

    def is_pure(part: ast.AST) -> bool:
        return bool(PURE.fullmatch(ast.unparse(part.func))) if isinstance(part, ast.Call) else True

    found = defaultdict(list)
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.expr) and all(map(is_pure, ast.walk(node))):
                with suppress(SyntaxError, ValueError):  # it is assigned to, or is only part of an expression
                    found[node.lineno].append(compile(ast.Expression(node), file, "eval"))
    return dict(found)


def written_hints(rule: Rule) -> list[Hint]:
    """The numbers and the lists of integers that its code, and its class, spell out."""

    def constants(code: CodeType) -> Iterator[Any]:
        for value in code.co_consts:
            yield from constants(value) if isinstance(value, CodeType) else [value]

    owners = (vars(function.__self__).values() for function in rule.functions if hasattr(function, "__self__"))
    named = (f.__globals__.get(name) for f in rule.functions for name in f.__code__.co_names)
    return [*dict.fromkeys(_hints(chain(*(constants(f.__code__) for f in rule.functions), *owners, named)))]


def _hints(values: Iterable[Any]) -> Iterator[Hint]:
    for value in values:
        plain = value.item() if isinstance(value, np.number) else value
        if type(plain) in (int, float) and abs(plain) < LARGEST:
            yield plain
        elif isinstance(plain, list | tuple) and 0 < len(plain) <= LONGEST_LIST:
            yield from [tuple(plain)] if all(type(entry) is int for entry in plain) else _hints(plain)
