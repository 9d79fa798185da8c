"""From a guess to an example: changes one choice at a time, and keeps what takes the rule further through its checks.

The choices are those of the neighbourhood, and the numbers that the rule's code computes are offered as values. Where
no single change helps, as when several constants are compared at once, changes are drawn together.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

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
from .watching import Hint, collecting_hints, counting_conditions, written_hints

FIRST_NODES, FURTHER_NODES = 8000, 400  # in all the graphs that are tried, for the first example and for each other
DRAWS = 600  # of several changes at once, if that finds none
MOST_SPELLINGS, MOST_HINTS, MOST_NEW_HINTS = 3, 12, 8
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


Attempt = tuple[Guess, Pins]


@dataclass(order=True)
class _Lead:
    """A graph, with the changes that are yet to be tried on it."""

    rank: tuple[int, ...]
    guess: Guess = field(compare=False)
    pins: Pins = field(compare=False)
    changes: Iterator[Attempt] = field(compare=False)


def examples_of(rule: Rule, pattern_name: str) -> list[Seed]:
    """Valid graphs on which it fires: the first that is found, and some that differ in sizes, inputs or spelling.

    If there is none, it is a valid graph on which the rule raises, if one was met.
    """
    search = _Search(rule)
    if not all(signature(part.op, search.opset) for part in walk(search.pattern) if isinstance(part, Node)):
        return []
    turns = spellings(search.pattern)
    starts = (guess for each in turns[:2] for guess in guesses(search.pattern, each, search.opset))
    hints = tuple(written_hints(rule)[:MOST_HINTS])
    first = search.run([guess._replace(hints=hints) for guess in starts], {}, FIRST_NODES) or search.draw()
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
        self.opset = opset_for(self.pattern)
        self.files = {function.__code__.co_filename for function in rule.functions}
        self.size = 2 + sum(isinstance(part, Node) for part in walk(self.pattern))
        self.sketches: dict[Guess, Pattern] = {}
        self.raising: Attempt | None = None
        self.best: _Lead | None = None

    def run(self, starts: Sequence[Guess], pins: Pins, nodes: int) -> Attempt | None:
        """Each start is tried with the `pins` and without. Then the lead that got furthest is followed.

        Where that leads nowhere, the leads of other shapes get their turn.
        """
        leads, seen, dead_ends = list[_Lead](), set[object](), Counter[object]()
        pending = [(guess, each) for guess in starts for each in ([pins, {}] if pins else [{}])][::-1]
        first, lead = len(pending), None
        for turn in range(nodes // self.size):
            while not pending and leads:
                lead = lead or min(leads, key=lambda each: (each.rank[0], dead_ends[each.guess.shape], each.rank))
                if change := next(lead.changes, None):
                    pending.append(change)
                else:
                    dead_ends[lead.guess.shape] += 1
                    leads, lead = [each for each in leads if each is not lead], None
            if not pending:
                break
            guess, own = pending.pop()
            case, choices = self._built(guess, own)
            if case and case.original in seen:
                continue
            written = sum(name.endswith(": result") for name in choices.offered)
            fired, conditions = self._tried(case, guess, own) if case else (False, Counter[object]())
            if fired:
                return self._plainest(guess, choices.traits)
            start = guess.shape, guess.turns, *([guess.partner, guess.dtype, guess.backwards] if turn < first else [])
            signs = {(start, written, bool(case)), *((guess.shape, guess.turns, each) for each in conditions.items())}
            if not signs <= seen:
                rank = (not case, -conditions.total(), -written * (not case), len(own), turn)
                leads.append(new := _Lead(rank, guess, choices.traits, self._changes(guess, choices.traits, starts)))
                self.best, lead = min(self.best or new, new), None
            seen |= {*signs, (start[:2], written, bool(case)), case and case.original}
        return None

    def draw(self) -> Attempt | None:
        """From the lead that got furthest: a hint for every constant, or any two changes."""
        if not self.best:
            return None
        guess, hints, choices = self._informed(self.best.guess, self.best.pins)
        chance, moves, hinted = random.Random(0), _moves(choices, hints), defaultdict(list)
        for name, option in _hinted(choices, hints):
            hinted[name].append(option)
        for turn in range(DRAWS if moves[1:] else 0):
            one, other = chance.sample(moves, 2)
            free = (name for name in hinted if name not in self.best.pins or chance.random() < 0.25)
            drawn = {name: chance.choice(hinted[name]) for name in free} if hinted and turn % 3 else one | other
            case, made = self._built(guess, pins := self.best.pins | drawn)
            if case and self._tried(case, guess, pins)[0]:
                return self._plainest(guess, made.traits)
        return None

    def _plainest(self, guess: Guess, pins: Pins) -> Attempt:
        """A change may have made the rule's code run longer, and be of no use."""
        for name in reversed([*pins]):
            case, choices = self._built(guess, fewer := {other: pins[other] for other in pins if other != name})
            if case and self._tried(case, guess, fewer)[0]:
                pins = choices.traits
        return guess, pins

    def _changes(self, guess: Guess, pins: Pins, starts: Sequence[Guess]) -> Iterator[Attempt]:
        """Last, what has been learnt is tried on the other starts."""
        guess, hints, choices = self._informed(guess, pins)
        yield from ((other, pins) for other in Sketch(self.pattern, guess, self.opset).alternatives())
        yield from ((guess, pins | move) for move in _moves(choices, hints))
        for shape, partner in dict.fromkeys((start.shape, start.partner) for start in starts if pins):
            yield guess._replace(shape=shape, partner=partner), pins

    def _informed(self, guess: Guess, pins: Pins) -> tuple[Guess, list[Hint], Choices]:
        """The guess with the numbers that the rule computed last on its graph, those numbers, and its choices."""
        case, _ = self._built(guess, pins)
        with collecting_hints(self.files) as found, suppress(Exception):
            if case:
                applied([self.rule], case.model, Counter())
        distinct = [*dict.fromkeys(reversed(found))]
        lists = [hint for hint in distinct if isinstance(hint, tuple)]
        latest = [*lists[:MOST_NEW_HINTS], *[hint for hint in distinct if hint not in lists][:MOST_NEW_HINTS]]
        guess = guess._replace(hints=tuple(dict.fromkeys([*guess.hints, *latest])))
        return guess, [hint for new in latest for hint in guess.hints if hint == new], self._built(guess, pins)[1]

    def _built(self, guess: Guess, pins: Pins) -> tuple[Case | None, Choices]:
        if guess not in self.sketches:
            stock = Sketch(self.pattern, guess, self.opset).stock()
            hints = [list(hint) if isinstance(hint, tuple) else hint for hint in guess.hints]
            self.sketches[guess] = mutable("example", {"": stock}, self.opset, annotated=True, hints=hints)
        choices = Choices(pins)
        try:
            return assemble(self.sketches[guess], choices, 0, 0), choices
        except InvalidGraph:
            return None, choices

    def _tried(self, case: Case, guess: Guess, pins: Pins) -> tuple[bool, Counter[object]]:
        fired = Counter[Rule]()
        try:
            with counting_conditions(self.files) as conditions:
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


def _hinted(choices: Choices, hints: Sequence[Hint]) -> list[tuple[str, str]]:
    """The choices and options that give a constant, or a list among the attributes, the value of a hint."""
    labels = [str(list(hint) if isinstance(hint, tuple) else hint) for hint in hints]
    constants = {name for name in choices.offered if f"{name}: source" in choices.offered}
    return [
        (name, label)
        for label in labels
        for name, options in choices.offered.items()
        if label in options and (name in constants or label.startswith("["))
    ]


def _moves(choices: Choices, hints: Sequence[Hint]) -> list[Pins]:
    """Hints come first. Then each choice advances through its options at the same pace.

    Choices that share an option also take it together, since a rule may want them equal.
    """
    hinted = {move: turn for turn, move in enumerate(_hinted(choices, hints))}
    ranked: list[tuple[tuple[int, int], Pins]] = []
    sharing: dict[str, list[tuple[tuple[int, int], str]]] = defaultdict(list)
    for name, options in choices.offered.items():
        for turn, option in enumerate(() if USELESS.fullmatch(name) else options):
            if option != choices.made[name] and option not in ("overridable", "read again", "an empty name"):
                is_late = bool(DEGENERATE.fullmatch(option)) or name.endswith(("type", "opset"))
                rank = (-1, hinted[name, option]) if (name, option) in hinted else (is_late, turn)
                ranked.append((rank, {name: option}))
                sharing[option] += [(rank, name)] if turn and not name.endswith(": source") else []
    ranked += [(max(each)[0], {name: option for _, name in each}) for option, each in sharing.items() if each[1:]]
    return [move for _, move in sorted(ranked, key=lambda entry: entry[0])]
