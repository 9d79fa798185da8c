"""From a guess to an example: changes one choice at a time, and keeps what takes the rule further through its checks.

The choices are those of the neighbourhood. Progress is counted in conditions that the rule's code evaluates, since
several may stand on one line. The numbers in that code are offered as values.
"""

import dis
import heapq
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from types import CodeType, FrameType
from typing import Any

import onnx

from ..case import Case, assemble, complaint
from ..graph.builder import InvalidGraph
from ..graph.choices import Choices
from ..graph.op_types import cpu_session
from ..mutation.mutator import mutable
from ..mutation.operators import signature
from ..mutation.seeds import Seed, seed_of
from ..spec import Pattern
from .onnxscript_rules import Node, Rule, applied
from .sketches import DISTINCT, INPUTS, SQUARE, Guess, Sketch, guesses, opset_for, spellings, walk

FIRST_NODES, FURTHER_NODES = 8000, 400  # in all the graphs that are tried, for the first example and for each other
MOST_SPELLINGS, MOST_HINTS = 3, 12
CONDITIONS = {code for name, code in dis.opmap.items() if "JUMP" in name and "IF" in name}
# The choices that change the pattern itself, or only its surroundings.
USELESS = re.compile(
    r".*: (applied|node|operands|one operand|operator|result)|size \d+|(branch-|node-)?names|"
    r"constants|form|inputs|integers|last node|node-order|scope|second site|value-info"
)
# A rule that fires on these has little left to get wrong, so they are tried last.
DEGENERATE = re.compile(
    r"zeros.*|ones.*|tiny|huge|uniform|[01](\.0)?|the lowest|the highest|\[[01](, [01])*\]|.* of 1|.*infinite|an input"
)
Pins = dict[str, str]


@dataclass(order=True)
class _Lead:
    """A graph, with the changes that are yet to be tried on it."""

    rank: tuple[int, ...]
    guess: Guess = field(compare=False)
    pins: Pins = field(compare=False)
    moves: Iterator[tuple[str, str]] = field(compare=False)


def examples_of(rule: Rule, pattern_name: str) -> list[Seed]:
    """Valid graphs on which it fires: the first that is found, and some that differ in sizes, inputs or spelling.

    If there is none, it is a valid graph on which the rule raises, if one was met.
    """
    search = _Search(rule)
    if not all(signature(part.op, search.opset) for part in walk(search.pattern) if isinstance(part, Node)):
        return []
    turns = spellings(search.pattern)
    first = search.run(
        [guess for each in turns[:2] for guess in guesses(search.pattern, each, search.opset)], {}, FIRST_NODES
    )
    found = [first or search.raising]
    if first:
        guess, pins = first
        squares = sorted(SQUARE, key=lambda shape: len(shape) != len(guess.shape))
        ranks = [shape for shape in DISTINCT[::-1] if len(shape) != len(guess.shape)]
        further = [
            [guess._replace(shape=shape) for shape in squares],
            [guess._replace(shape=shape, partner=INPUTS) for shape in (*ranks[1:], guess.shape)],
            *([guess._replace(turns=other)] for other in turns[:MOST_SPELLINGS] if other != guess.turns),
        ]
        found += [search.run(each, pins, FURTHER_NODES) for each in further]
    seeds = {seed.model: seed for seed in (search.seed(*each) for each in found if each)}.values()
    return [replace(seed, name=f"example {n}", pattern_name=pattern_name) for n, seed in enumerate(seeds, 1)]


class _Search:
    def __init__(self, rule: Rule) -> None:
        self.rule, self.pattern = rule, rule.pattern
        self.opset, self.hints = opset_for(self.pattern), _hints(rule)
        self.files = {function.__code__.co_filename for function in rule.functions}
        self.size = 2 + sum(isinstance(part, Node) for part in walk(self.pattern))
        self.sketches: dict[Guess, Pattern] = {}
        self.raising: tuple[Guess, Pins] | None = None

    def run(self, starts: Sequence[Guess], pins: Pins, nodes: int) -> tuple[Guess, Pins] | None:
        """Each start is tried with the `pins` and without. Then the lead that got furthest is followed."""
        leads, seen, order = list[_Lead](), set[object](), count()
        pending = [(guess, each) for guess in starts for each in ([pins, {}] if pins else [{}])][::-1]
        for _ in range(nodes // self.size):
            while not pending and leads:
                if move := next(leads[0].moves, None):
                    pending.append((leads[0].guess, leads[0].pins | dict([move])))
                else:
                    heapq.heappop(leads)
            if not pending:
                break
            guess, own = pending.pop()
            case, choices = self._built(guess, own)
            written = sum(name.endswith(": result") for name in choices.offered)
            fired, conditions = self._tried(case, guess, own) if case else (False, Counter[object]())
            if fired:
                return guess, choices.traits
            signs = {(guess, written, bool(case)), *((guess.shape, guess.turns, each) for each in conditions.items())}
            if not signs <= seen:
                seen |= signs
                rank = (not case, -conditions.total(), -written * (not case), len(own), next(order))
                heapq.heappush(leads, _Lead(rank, guess, choices.traits, _moves(choices)))
        return None

    def _built(self, guess: Guess, pins: Pins) -> tuple[Case | None, Choices]:
        if guess not in self.sketches:
            stock = Sketch(self.pattern, guess, self.opset).stock()
            self.sketches[guess] = mutable("example", {"": stock}, self.opset, annotated=True, hints=self.hints)
        choices = Choices(pins)
        try:
            return assemble(self.sketches[guess], choices, 0, 0), choices
        except InvalidGraph:
            return None, choices

    def _tried(self, case: Case, guess: Guess, pins: Pins) -> tuple[bool, Counter[object]]:
        fired = Counter[Rule]()
        try:
            with _counting_conditions(self.files) as conditions:
                applied([self.rule], case.model, fired)
        except Exception:  # whatever a rule raises is a finding, once the graph is known to be valid
            if not self.raising and runs(case):
                self.raising = guess, pins
            return False, conditions
        return bool(fired.total()) and runs(case), conditions

    def seed(self, guess: Guess, pins: Pins) -> Seed:
        """A seed has fixed sizes, so open ones stay a choice."""
        kept = {name: option for name, option in pins.items() if name == "dimensions"}
        case, _ = self._built(guess, {name: option for name, option in pins.items() if name not in kept})
        assert case
        return replace(seed_of(case.model, case.feeds[0]), annotated=True, private=False, pins=tuple(kept.items()))


def runs(case: Case) -> bool:
    """Whether the CPU provider gives results for its first feed, and none is empty or holds NaN."""
    with suppress(Exception):  # ONNX Runtime's errors have no common base
        if all(onnx.defs.has(node.op_type) or node.domain for node in case.model.graph.node) and complaint(case.model):
            return False
        results = cpu_session(case.original).run(None, case.feeds[0])
        return all(len(y) if isinstance(y, list) else y.size and (y == y).all() for y in results)
    return False


def _moves(choices: Choices) -> Iterator[tuple[str, str]]:
    """Each choice advances through its options at the same pace."""
    offered = [(name, options) for name, options in choices.offered.items() if not USELESS.fullmatch(name)]
    moves = [
        (bool(DEGENERATE.fullmatch(option)) or name.endswith(("type", "opset")), turn, name, option)
        for name, options in offered
        for turn, option in enumerate(options)
        if option != choices.made[name] and option not in ("overridable", "read again", "an empty name")
    ]
    return ((name, option) for *_, name, option in sorted(moves, key=lambda move: move[:2]))


@contextmanager
def _counting_conditions(files: set[str]) -> Iterator[Counter[object]]:
    """In the code of these files, and in what it calls of onnxscript's own helpers."""
    counts, earlier = Counter[object](), sys.gettrace()

    def step(frame: FrameType, event: str, _: object) -> Callable[..., Any]:
        if event == "opcode" and frame.f_code.co_code[frame.f_lasti] in CONDITIONS:
            counts[frame.f_code, frame.f_lasti] += 1
        return step

    def enter(frame: FrameType, *_: object) -> Callable[..., Any] | None:
        file = frame.f_code.co_filename
        if file in files or (file.endswith("_utils.py") and frame.f_back and frame.f_back.f_trace is step):
            frame.f_trace, frame.f_trace_opcodes = step, True
            return step
        return None

    sys.settrace(enter)
    try:
        yield counts
    finally:
        sys.settrace(earlier)


def _hints(rule: Rule) -> list[Any]:
    """The numbers and the lists of integers that its code, and its class, spell out."""

    def constants(code: CodeType) -> Iterator[Any]:
        for value in code.co_consts:
            yield from constants(value) if isinstance(value, CodeType) else [value]

    owners = (vars(function.__self__).values() for function in rule.functions if hasattr(function, "__self__"))
    named = (f.__globals__.get(name) for f in rule.functions for name in f.__code__.co_names)
    found: list[Any] = []
    values: Iterator[Any] = chain(*(constants(function.__code__) for function in rule.functions), *owners, named)
    for value in values:
        is_list = isinstance(value, list | tuple) and value and all(type(entry) is int for entry in value)
        hint: Any = [*value] if is_list else value
        if (is_list or (type(value) in (int, float) and abs(value) < 1e4)) and hint not in found:
            found.append(hint)
    return found[:MOST_HINTS]
