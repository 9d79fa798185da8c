"""Writes a graph's nodes, and offers a choice at each part that may be mutated. A mutant need not mean the same.

These choices are a graph's neighbourhood. They follow from the schemas, and none is made for any one rewrite.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import GraphProto, defs, helper

from .. import scopes
from ..graph.builder import ABSENT, OPSETS, Builder, InvalidGraph
from ..graph.op_types import folded, inferred, of_sequences
from ..graph.subgraphs import SUBGRAPHS, rebuilt
from ..graph.terms import Term
from ..graph.values import Free, TensorRef
from ..spec import Pattern
from .attributes import LEFT_OUT, changed, other_values
from .blanks import Blank, blank_attribute
from .fitting import PRODUCTS, Draft, fitted_attributes
from .leaves import SAME, Leaves, reader_of
from .operands import DOUBLING, swapped
from .operators import OPAQUE, TYPES, Signature, siblings, signature
from .seed_graph import CONSTANT, INPUT, OUTPUT, Stock, captured_by, is_constant
from .versions import for_version

DROPPED, LAST_NODE, SECOND_SITE, EMPTY_NAME = "node", "last node", "second site", "an empty name"
BEHIND, AGAIN = "behind the first", "its first again"
DRAWING = "Random", "Bernoulli", "Dropout"
OLDER_OPSETS = (11, 12, 10, 9, 8, 7)
MOST_ELEMENTS = 1 << 21  # in one tensor
SECOND_SCALE = 1.5  # of a second site's weights


def mutable(
    name: str,
    forms: dict[str, Stock],
    opset: int = 0,
    annotated: bool = False,
    hints: Sequence[Any] = (),
    beside: Callable[[Builder], list[TensorRef]] = lambda _: [],
) -> Pattern:
    """`opset` is the one that its graphs were written for. `hints` are further values to offer.

    `beside` writes what else the main graph holds, and gives its outputs.
    """

    def write(b: Builder) -> list[TensorRef]:
        stock = forms[b.pick("form", *forms)]
        nested = any(isinstance(x, GraphProto) for term in stock.labels for x in (term.details or {}).values())
        types = _types(frozenset(term.op for term in stock.labels), stock.dtype, b.opset)
        b.dtype = np.dtype(b.pick("type", *types[: 1 if nested else None]))
        b.annotations = b.annotations[:: -1 if annotated else 1]
        inputs, branches = dict[Term, TensorRef](), list[Leaves]()

        def branch(is_near_miss: bool = True) -> list[TensorRef]:
            """The second branch of an If has the same inputs, and other weights."""
            leaves = Leaves(b, stock, hints, b.pick)
            leaves.inputs, leaves.scale = inputs, SECOND_SCALE if branches else 1
            leaves.known = branches[0].known if branches else {}
            branches.append(leaves)
            return _sites(b, leaves, is_near_miss)

        return [*scopes.anywhere(b, branch), *beside(b)]

    ops = {term.op for stock in forms.values() for term in stock.labels if defs.has(term.op)}
    known = (n for n in (*OPSETS, *OLDER_OPSETS) if n > opset or all(defs.has(op, n) for op in ops))
    return Pattern(
        name,
        lambda _, x: x,
        frozenset(),
        mutable_graph=write,
        opsets=tuple(dict.fromkeys([opset or OPSETS[0], *known])),
    )


def is_pruning(choice: str) -> bool:
    """Whether it only makes a graph smaller."""
    return choice == LAST_NODE or choice.endswith(f": {DROPPED}")


@lru_cache(maxsize=1024)
def _types(ops: frozenset[str], dtype: np.dtype[Any], opset: int) -> list[str]:
    """Those that each operator takes, of the ones that take the present type."""
    typed = [found for op in ops if (found := signature(op, opset)) and found.takes(0, dtype)]
    others = (name for name in TYPES if all(name in found.formal(0).types for found in typed))
    return list(dict.fromkeys([dtype.name, *others]))


def _sites(b: Builder, leaves: Leaves, is_near_miss: bool) -> list[TensorRef]:
    """The outputs. A second site is the graph without the choices about its nodes, so the two may differ in any."""
    stock = leaves.stock
    labelled = {label: term for term, label in stock.labels.items()}
    last = b.pick(LAST_NODE, SAME, *list(labelled)[:-1])
    ends = stock.outputs if last == SAME else [labelled[last]]
    with b.site(is_near_miss and bool(b.near_miss)):
        found = [*map((writer := _Writer(leaves, ends)).value, ends)]
        for term in stock.dead if last == SAME else ():
            writer.value(term)
    shared = {f"sharing {each.name}": [key] for key, each in leaves.constants.items() if len(leaves.constants) > 1}
    shared["sharing its constants"] = [*leaves.constants]
    same_inputs = "sharing its inputs", "sharing its inputs, with other numbers"
    if (how := b.pick(SECOND_SITE, "none", *same_inputs, *shared, "apart", BEHIND)) != "none":
        second = Leaves(b, stock, (), lambda _, first, *__: first)
        second.known, second.scale, second.other_numbers = (
            leaves.known,
            leaves.scale * SECOND_SCALE,
            how == same_inputs[1],
        )
        second.constants = {key: leaves.constants[key] for key in shared.get(how, ())}
        second.inputs = dict(leaves.inputs) if how in same_inputs else {}
        if how == BEHIND:
            second.inputs, found = dict(zip(stock.inputs, found[:1], strict=False)), found[1:]
        with b.site(False):
            found += map(_Writer(second, ends).value, ends)
    made = {value.name for value in b.body.values}
    b.body.escaping = [y for y in b.body.escaping if y not in found]
    return list({y.name: y if y.name in made else b.op("Identity", y) for y in found}.values())


class _Writer:
    """One site. Only what is asked for is written, so dropping a node leaves nothing dead."""

    def __init__(self, leaves: Leaves, ends: Sequence[Term]) -> None:
        self.leaves, self.b, self.stock, self.pick = leaves, leaves.b, leaves.stock, leaves.pick
        self.ends = {term.operands[0] if term.op == OUTPUT else term for term in ends}
        self.written: dict[Term, list[TensorRef]] = {}

    def value(self, term: Term) -> TensorRef:
        details = term.details or {}
        if term.op == INPUT:
            return self.leaves.input(term, Draft(OPAQUE), 0)
        if term.op == CONSTANT:
            return self.leaves.constant(term, term, Draft(OPAQUE), len(self.leaves.constants), "a subgraph")
        source: Any = term.operands[0] if term.op == OUTPUT else term
        if source not in self.written:
            several = details if term.op == OUTPUT else {}
            self.written[source] = self._node(source, several.get("count", 1), several.get("known", ()))
        return self.written[source][details["slot"] if term.op == OUTPUT else 0]

    def _node(self, term: Term, count: int, known: Sequence[Any]) -> list[TensorRef]:
        b, label = self.b, self.stock.labels[term]
        found = (None if known else signature(term.op, b.opset)) or OPAQUE
        given, attributes = list[Any](term.operands), dict(term.details or {})
        first = next((x for x in given if x is not None and not is_constant(x)), None)
        if first and count == 1 and self.pick(f"{label}: {DROPPED}", "kept", "dropped") == "dropped":
            return [self.value(first)]
        if attributes.get("to") == helper.np_dtype_to_tensor_dtype(self.stock.dtype):
            attributes["to"] = helper.np_dtype_to_tensor_dtype(b.dtype)
        if term.op.startswith("Random") and not given and b.dtype != self.stock.dtype:
            attributes["dtype"] = helper.np_dtype_to_tensor_dtype(b.dtype)
        if found is OPAQUE or not given:
            d = Draft(found)
            operands = [self._operand(term, d, slot, x, False) for slot, x in enumerate(given)]
            attributes = {name: self._capturing(value, term) for name, value in attributes.items()}
            return self._made(term.op, operands, attributes, count, known)
        more = (
            self.pick(f"{label}: further result", SAME, "an output", "unused") if found.outputs[-1].variadic else SAME
        )
        parts = count + (more != SAME)
        for_version(term.op, found, given, attributes, parts)
        d = Draft(found, attributes, results=parts)
        operands = self._operands(term, d, self._with_optional_parts(label, found, given, first))
        op = self.pick(f"{label}: operator", term.op, *siblings(term.op, b.opset, operands))
        if op != term.op:
            d.found = signature(op, b.opset) or found
            self._choose_attributes(label, d)
        if (turned := swapped(found, operands)) and self.pick(f"{label}: operands", SAME, "swapped") != SAME:
            operands = turned
        made = self._results(term, op, d, operands, parts)
        b.body.escaping += made[count:] if more == "an output" else []
        return made

    def _with_optional_parts(self, label: str, found: Signature, given: list[Any], first: Term | None) -> list[Any]:
        """The operands, each optional one absent, present, or an empty name."""
        if len(given) > found.min_input:
            blanked = [EMPTY_NAME] if found.formal(len(given) - 1).optional and given[-1] is not None else []
            how = self.pick(f"{label}: last operand", SAME, LEFT_OUT, *blanked)
            given = given if how == SAME else given[:-1] if how == LEFT_OUT else [*given[:-1], None]
        doubles = found.name in DOUBLING and first and len(given) > 1 and given[0] is not given[1]
        if doubles and self.pick(f"{label}: one operand", "once", "twice") == "twice":
            given = [first, first, *given[2:]]
        following = len(given)
        if following < found.max_input:
            blanked = [EMPTY_NAME] if found.formal(following).optional else []
            again = [AGAIN] if first and found.name in DOUBLING else []
            how = self.pick(f"{label}: further operand", SAME, "a constant", *blanked, *again)
            given = given if how == SAME else [*given, {"a constant": Blank(following), AGAIN: first}.get(how)]
        for slot, formal in enumerate(found.inputs):
            absent = formal.optional and slot != following and (slot >= len(given) or given[slot] is None)
            if absent and self.pick(f"{label}: has {formal.role}", "no", "yes") == "yes":
                given = [*given[:slot], *[None] * (slot - len(given)), Blank(slot), *given[slot + 1 :]]
        return given

    def _operands(self, term: Term, d: Draft, given: list[Any]) -> list[TensorRef]:
        """What is computed cannot be fitted, so it is settled first. The attributes then decide the other leaves."""

        def turn(slot: int) -> tuple[bool, bool, bool, int]:
            x = given[slot]
            is_leaf = is_constant(x) or x is None or (x.op == INPUT and x not in self.leaves.inputs)
            return is_leaf, slot > 0, d.role(slot) != "axes", slot

        operands, order = [ABSENT] * len(given), sorted(range(len(given)), key=turn)
        early = [slot for slot in order if not turn(slot)[0]]
        if 0 not in early and not (early and d.op in PRODUCTS):  # other operators' attributes refer to its axes
            early.append(0)
        d.attributes, blanks = _split(d.attributes)
        for slot in order:
            operands[slot] = self._operand(term, d, slot, given[slot], slot < len(given) - 1)
            if slot == early[-1]:
                d.attributes |= {name: blank_attribute(d, name) for name in blanks if name in d.found.attributes}
                self._choose_attributes(self.stock.labels[term], d)
        return operands

    def _operand(self, term: Term, d: Draft, slot: int, operand: Any, inner: bool) -> TensorRef:
        """`inner` says that others follow it."""
        if operand is None:
            return ABSENT
        if is_constant(operand):
            key, optional = (
                operand if isinstance(operand, Term) else (term, slot),
                inner and d.found.formal(slot).optional,
            )
            value = self.leaves.constant(key, operand, d, slot, self.stock.labels[term], optional)
        else:
            value = self.leaves.input(operand, d, slot) if operand.op == INPUT else self.value(operand)
        if value is not ABSENT:
            d.operands[slot] = value
        return value

    def _choose_attributes(self, label: str, d: Draft) -> None:
        d.attributes = {name: value for name, value in fitted_attributes(d).items() if name in d.found.attributes}
        others = other_values(d, self.leaves.hints)
        for name in d.found.attributes:
            if others[name] and (chosen := self.pick(f"{label}: {name}", SAME, *others[name])) != SAME:
                d.attributes = changed(d.attributes, name, others[name][chosen])
                others = other_values(d, self.leaves.hints)

    def _results(self, term: Term, op: str, d: Draft, operands: list[TensorRef], count: int) -> list[TensorRef]:
        b, label, attributes = self.b, self.stock.labels[term], fitted_attributes(d)
        optional = len(d.found.outputs) - count if d.found.outputs[-1].optional else 0
        uses = "an output", "read", "unused"
        more = self.pick(f"{label}: second result", SAME, *uses, EMPTY_NAME) if optional > 0 else SAME
        needed = 3 if attributes.get("training_mode") and op == "BatchNormalization" else count
        made = self._made(op, operands, attributes, max(count + (more in uses), needed))
        if more == EMPTY_NAME:
            b.body.nodes[-1].output.append("")
        b.body.escaping += made[count:] if more == "an output" else []
        if more == "read":
            with b.context():
                b.body.escaping.append(reader_of(b, made[count]))
        alike = made[0]._replace(name="", is_constant=True) == operands[0]._replace(name="", is_constant=True)
        alike &= self.stock.rereads or all(x.op in (CONSTANT, INPUT) for x in term.operands[1:] if isinstance(x, Term))
        if count == 1 and alike and self.pick(f"{label}: applied", "once", "twice") == "twice":
            made = self._made(op, [made[0], *operands[1:]], attributes, 1)
        if made[0].items is None:
            made[0] = self._used(f"{label}: result", made[0], term in self.ends)
        return made

    def _used(self, choice: str, y: TensorRef, is_output: bool) -> TensorRef:
        """Who else needs a result."""
        uses = ["no output"] if is_output else ["also an output"]
        with self.b.context():
            match self.pick(choice, SAME, *uses, "read again", "read in a subgraph"):
                case "no output":
                    return reader_of(self.b, y)
                case "also an output":
                    self.b.body.escaping.append(y)
                case "read again":
                    self.b.body.escaping.append(reader_of(self.b, y))
                case "read in a subgraph":
                    self.b.body.escaping.append(scopes.read_in_subgraph(self.b, y))
        return y

    def _made(
        self, op: str, operands: list[TensorRef], attributes: dict[str, Any], count: int, known: Sequence[Any] = ()
    ) -> list[TensorRef]:
        b, values = self.b, self.leaves.known
        if "Sequence" in op and not known and op != "ReverseSequence":
            return b.node(op, operands, [of_sequences(op, b.opset, operands, attributes, values)], **attributes)
        types = known or inferred(op, b.opset, operands, attributes, values, count)
        if any(each and math.prod(each[1]) > MOST_ELEMENTS for each in types):
            raise InvalidGraph(f"{op} gives more than {MOST_ELEMENTS:,} elements")
        b.has_free_sizes |= any(isinstance(size, Free) for each in types if each for size in each[1])
        results = [TensorRef("", each[0], tuple(map(int, each[1]))) if each else ABSENT for each in types]
        made = b.node(op, operands, results, **attributes)
        if not b.change and not op.startswith(DRAWING):
            arrays = folded(op, b.opset, operands, attributes, values, made)
            values.update(zip((value.name for value in made), arrays, strict=False))
        return made

    def _capturing(self, value: Any, term: Term) -> Any:
        if not isinstance(value, GraphProto):
            return value
        how = self.b.pick(f"{self.stock.labels[term]}: subgraphs", SAME, *SUBGRAPHS)
        return rebuilt(self.b, value, captured_by(term), lambda source: self.value(source).name, how)


def _split(attributes: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that have a value, and the names of those that are blank."""
    blanks = [name for name, value in attributes.items() if isinstance(value, Blank)]
    return {name: value for name, value in attributes.items() if name not in blanks}, blanks
