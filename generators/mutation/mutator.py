"""Writes a graph's nodes, and offers a choice at each part that may be mutated. A mutant need not mean the same."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, defs, helper, numpy_helper

from .. import scopes
from ..graph.builder import ABSENT, OPSETS, Builder, reads
from ..graph.constants import Constant, offered
from ..graph.op_types import folded, inferred, of_sequences
from ..graph.terms import Term
from ..graph.values import DISTRIBUTIONS, Array, Free, Shape, TensorRef
from ..spec import Pattern
from .attributes import LEFT_OUT, changed, other_values
from .operands import DOUBLING, as_type, constants, further, swapped, with_weights
from .operators import ARITHMETIC, TYPES, siblings, takes
from .seed_graph import INPUT, OUTPUT, Stock, captured_by, schema

SAME = "as it is"
DROPPED, LAST_NODE = "node", "last node"
RESHAPED: dict[str, Callable[[Shape], Shape]] = {
    "one more axis": lambda shape: (2, *shape),
    "one axis fewer": lambda shape: shape[1:],
    "first axis of 1": lambda shape: (1, *shape[1:]),
    "last axis of 1": lambda shape: (*shape[:-1], 1),
    "last axis longer": lambda shape: (*shape[:-1], shape[-1] + 1),
}
QUANTIZED = ("uint8", "int8", "uint16", "int16")
DRAWING = "Random", "Bernoulli", "Dropout"
SECOND_RESULTS = ("Dropout", "LayerNormalization", "MaxPool")
FILLS = {
    "ordinary": DISTRIBUTIONS["ordinary"],
    "quarters": lambda random, shape: random.integers(-12, 13, shape) / 4,
    "large": lambda random, shape: random.normal(0, 60, shape),
}


def mutable(name: str, forms: dict[str, Sequence[Term]], opset: int = 0) -> Pattern:
    """`opset` is the one that its graphs were written for."""
    stocks = {form: Stock.of(outputs) for form, outputs in forms.items()}

    def write(b: Builder) -> list[TensorRef]:
        stock, inputs = stocks[b.pick("form", *stocks)], dict[object, TensorRef]()
        nested = any(isinstance(x, GraphProto) for term in stock.labels for x in (term.details or {}).values())
        b.dtype = np.dtype(b.pick("type", *_types(stock, b.opset)[: 1 if nested else None]))
        return scopes.anywhere(b, lambda is_near_miss=True: _Writer(b, stock, inputs).outputs(is_near_miss))

    def has_all(other: int) -> bool:
        return all(schema(term.op, other) for stock in stocks.values() for term in stock.labels)

    others = [n for n in (*OPSETS, 11) if n != opset and (n > opset or (n in (11, 13, 17) and has_all(n)))]
    return Pattern(
        name, lambda _, x: x, frozenset(), mutable_graph=write, opsets=(opset, *others) if opset else tuple(others)
    )


def is_pruning(choice: str) -> bool:
    """Whether it only makes a graph smaller."""
    return choice == LAST_NODE or choice.endswith(f": {DROPPED}")


def _types(stock: Stock, opset: int) -> list[str]:
    """Those that each operator takes, of the ones that take the present type."""
    schemas = [found for term in stock.labels if (found := schema(term.op, opset))]
    typed = [found for found in schemas if takes(found, 0, stock.dtype)]
    others = (name for name in TYPES if all(takes(found, 0, np.dtype(name)) for found in typed))
    return list(dict.fromkeys([stock.dtype.name, *others]))


class _Writer:
    """Only what an output needs is written, so dropping a node leaves nothing dead."""

    def __init__(self, b: Builder, stock: Stock, inputs: dict[object, TensorRef]) -> None:
        self.b, self.stock, self.inputs = b, stock, inputs
        self.written: dict[Term, list[TensorRef]] = {}
        self.known: dict[str, Array] = {}  # the small tensors that shapes may depend on
        self.open = b.pick("dimensions", "static", "symbolic") == "symbolic"

    def outputs(self, is_near_miss: bool) -> list[TensorRef]:
        b, labelled = self.b, {label: term for term, label in self.stock.labels.items()}
        last = b.pick(LAST_NODE, SAME, *list(labelled)[:-1])
        with b.site(is_near_miss and bool(b.near_miss)):
            found = [self._value(term) for term in (self.stock.outputs if last == SAME else [labelled[last]])]
        made = {value.name for value in b.body.values}
        return list({y.name: y if y.name in made else b.op("Identity", y) for y in found}.values())

    def _value(self, term: Term) -> TensorRef:
        details = term.details or {}
        if term.op == INPUT:
            return self._input(term, **details)
        source: Any = term.operands[0] if term.op == OUTPUT else term
        if source not in self.written:
            several = details if term.op == OUTPUT else {}
            self.written[source] = self._node(source, several.get("count", 1), several.get("known", ()))
        return self.written[source][details["slot"] if term.op == OUTPUT else 0]

    def _retyped(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return self.b.dtype if dtype == self.stock.dtype else dtype

    def _declared(self, shape: Sequence[int], named: bool = False) -> Shape:
        """Open sizes are the same in both feeds, since the graph's constants may depend on them."""
        return tuple(Free(n, f"size{n}" if named else None, n) if self.open else int(n) for n in shape)

    def _input(self, key: object, name: str, shape: Shape, dtype: np.dtype[Any], values: Array | None) -> TensorRef:
        b = self.b
        if key not in self.inputs and values is not None:
            self.inputs[key] = b.given(self._declared(shape, True), lambda _: values)
        if key not in self.inputs:
            changes = [change for change, resized in RESHAPED.items() if shape and resized(shape) != shape]
            shape = RESHAPED.get(b.pick(f"{name}: shape", SAME, *changes), tuple)(shape)
            fill = partial(_filled, FILLS[b.pick("inputs", *FILLS)], b.numbers, self._retyped(dtype))
            if b.pick(f"{name}: source", "an input", "a constant") == "an input":
                self.inputs[key] = b.given(self._declared(shape, True), fill)
            else:  # whatever reads only constants is then folded
                with b.inside(b.main):
                    self.inputs[key] = b.initializer(fill(shape))
        return self.inputs[key]

    def _node(self, term: Term, count: int, known: Sequence[Any]) -> list[TensorRef]:
        b, label, found = self.b, self.stock.labels[term], schema(term.op, self.b.opset)
        given, attributes = _for_opset(found, list(term.operands), dict(term.details or {}))
        first = next((x for x in given if isinstance(x, Term)), None)
        if first and count == 1 and b.pick(f"{label}: {DROPPED}", "kept", "dropped") == "dropped":
            return [self._value(first)]
        for name, (value, weights) in (coupled := with_weights(term.op, given, attributes)).items():
            if b.pick(f"{label}: {name}", SAME, str(value)) != SAME:
                attributes[name], given[1] = value, weights
        if attributes.get("to") == helper.np_dtype_to_tensor_dtype(self.stock.dtype):
            attributes["to"] = helper.np_dtype_to_tensor_dtype(b.dtype)
        if term.op.startswith("Random") and not given and b.dtype != self.stock.dtype:
            attributes["dtype"] = helper.np_dtype_to_tensor_dtype(b.dtype)
        operands = self._operands(term, given, attributes)
        attributes = {name: self._capturing(value, term) for name, value in attributes.items()}
        if known or not (found and operands):
            return self._made(term.op, operands, attributes, count, known)
        if (turned := swapped(found, operands)) and b.pick(f"{label}: operands", SAME, "swapped") != SAME:
            operands = turned
        op = b.pick(f"{label}: operator", found.name, *siblings(found.name, b.opset, operands))
        attributes = self._attributes(label, defs.get_schema(op, b.opset), attributes, operands[0], coupled)
        more = count == 1 and op in SECOND_RESULTS and b.pick(f"{label}: second result", SAME, "an output") != SAME
        made = self._made(op, operands, attributes, count + more)
        b.body.escaping += made[count:]
        alike = (made[0].dtype, made[0].shape) == (operands[0].dtype, operands[0].shape)
        if count == 1 and alike and b.pick(f"{label}: applied", "once", "twice") == "twice":
            return self._made(op, [made[0], *operands[1:]], attributes, 1)
        return made

    def _made(
        self, op: str, operands: list[TensorRef], attributes: dict[str, Any], count: int, known: Sequence[Any] = ()
    ) -> list[TensorRef]:
        b = self.b
        if "Sequence" in op and not known and op != "ReverseSequence":
            y = of_sequences(op, b.opset, operands, attributes, self.known)
            return b.node(op, operands, [y._replace(shape=self._declared(y.shape))], **attributes)
        types = known or inferred(op, b.opset, operands, attributes, self.known, count)
        blanks = [TensorRef("", each[0], self._declared(each[1])) if each else None for each in types]
        made = b.node(op, operands, [blank or ABSENT for blank in blanks], **attributes)
        if (
            not b.change
            and not op.startswith(DRAWING)
            and (arrays := folded(op, b.opset, operands, attributes, self.known, made))
        ):
            self.known.update(zip((value.name for value in made), arrays, strict=False))
        return made

    def _capturing(self, value: Any, term: Term) -> Any:
        """A subgraph gets names of its own, under which it also reads what lies around it."""
        if not isinstance(value, GraphProto):
            return value
        needed, prefix = set(reads(helper.make_node("If", [], [], body=value))), self.b.name("inner") + "/"
        graph = _prefixed(deepcopy(value), prefix)
        for name, source in captured_by(term).items():
            if name in needed:
                outer = self._value(source) if isinstance(source, Term) else self.b.initializer(source)
                graph.node.insert(0, helper.make_node("Identity", [outer.name], [prefix + name]))
        return graph

    def _attributes(
        self, label: str, found: defs.OpSchema, given: dict[str, Any], x: TensorRef, settled: Collection[str]
    ) -> dict[str, Any]:
        attributes = {name: value for name, value in given.items() if name in found.attributes}
        for name in sorted(found.attributes.keys() - settled):
            others = other_values(found, name, given, x)
            if others and (chosen := self.b.pick(f"{label}: {name}", SAME, *others)) != SAME:
                attributes = changed(attributes, name, others[chosen])
        return attributes

    def _operands(self, term: Term, given: list[Any], attributes: dict[str, Any]) -> list[TensorRef]:
        b, label, found = self.b, self.stock.labels[term], schema(term.op, self.b.opset)
        if found and len(given) > found.min_input and b.pick(f"{label}: last operand", SAME, LEFT_OUT) != SAME:
            given = given[:-1]
        first, operands = next((x for x in given if isinstance(x, Term)), None), list[TensorRef]()
        doubles = term.op in DOUBLING and first and len(given) > 1 and given[0] is not given[1]
        if doubles and b.pick(f"{label}: one operand", "once", "twice") == "twice":
            given = [first, first, *given[2:]]
        for operand in given:
            operands.append(self._operand(term, operand, first, operands, len(operands) < len(given) - 1))
        extra = further(found, operands, attributes) if found else None
        if extra is not None and b.pick(f"{label}: further operand", SAME, "a constant") != SAME:
            operands.append(self._operand(term, extra, first, operands, False))
        return operands

    def _operand(
        self, term: Term, operand: Any, first: Term | None, earlier: list[TensorRef], inner: bool
    ) -> TensorRef:
        """`inner` says that others follow it."""
        if operand is None or isinstance(operand, Term):
            return ABSENT if operand is None else self._value(operand)
        b, beside, slot = self.b, self._value(first) if first else None, len(earlier)
        label, found = self.stock.labels[term], schema(term.op, b.opset)
        formal = found.inputs[min(slot, len(found.inputs) - 1)] if found and found.inputs else None
        role = formal.name if formal else str(slot)
        if isinstance(operand, float | int):
            array = _converted(np.array(operand), beside.dtype if beside and term.op != "Where" else b.dtype)
        else:
            array = np.array(operand, np.int64) if isinstance(operand, list) else operand
            sizing = role == "scales" or (array.dtype == np.int64 and slot and term.op not in ARITHMETIC)
            array = array if sizing else _converted(array, self._retyped(array.dtype))
        if role.endswith("zero_point") and array.dtype.name in QUANTIZED:
            if term.op == "QuantizeLinear":
                types = dict.fromkeys([array.dtype.name, *QUANTIZED[: 4 if b.opset >= 21 else 2]])
                array = as_type(array, np.dtype(b.pick(f"{label}: type", *types)))
            elif term.op == "DequantizeLinear" and earlier[0].dtype.name in QUANTIZED:
                array = as_type(array, earlier[0].dtype)
        others = constants(term.op, role, array, earlier[0] if earlier else None)
        free = ["an input"] if array.dtype.kind in "fiub" and np.isfinite(array).all() else []
        optional = inner and formal and formal.option == defs.OpSchema.FormalParameterOption.Optional
        name = f"{label}: {role}{f' {slot + 1}' if role in ('inputs', 'data_0') else ''}"
        array = others.get(chosen := b.pick(name, SAME, *others, *free, *([LEFT_OUT] if optional else [])), array)
        if chosen == LEFT_OUT:
            return ABSENT
        if chosen in free:
            value = b.given(array.shape, lambda _: array)
        elif array.dtype.kind == "f" and array.size and beside and b.opset >= 15 and np.isfinite(array).all():
            broadcasts = term.op in ARITHMETIC
            value = offered(b, Constant(array, "coefficient", beside._replace(dtype=array.dtype), broadcasts))
        elif b.pick("integers", "initializer", "constant-node") == "initializer":
            value = b.initializer(array)
        else:
            value = b.op("Constant", value=numpy_helper.from_array(array), shape=array.shape, dtype=array.dtype)
        self.known[value.name] = array
        return value


def _prefixed(graph: GraphProto, prefix: str) -> GraphProto:
    for entry in [*graph.input, *graph.output, *graph.value_info]:
        entry.name = prefix + entry.name
    for stored in graph.initializer:
        stored.name = prefix + stored.name
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name and prefix + name for name in names]
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            _prefixed(attribute.g, prefix)
    return graph


def _for_opset(found: defs.OpSchema | None, operands: list[Any], attributes: dict[str, Any]) -> tuple[list[Any], Any]:
    """Axes and the like are attributes at one opset, and operands at another."""
    if found:
        for name in ("axes", "split"):
            assert found
            if name in attributes and name not in found.attributes and len(operands) == 1:
                operands.append(list(attributes.pop(name)))
            elif name in found.attributes and len(operands) == 2 and not isinstance(operands[1], Term):
                attributes[name] = np.asarray(operands.pop()).tolist()
    return operands, attributes


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype or dtype.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    if dtype.kind == "b":
        return np.asarray(array > 0)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.round(array), max(limits.min, -(2**62)), min(limits.max, 2**62))).astype(dtype)


def _filled(fill: Callable[..., Array], random: np.random.Generator, dtype: np.dtype[Any], shape: Shape) -> Array:
    values = np.asarray(fill(random, shape))
    return _converted(values if dtype.kind == "f" else np.abs(2 * values) if dtype.kind == "u" else 2 * values, dtype)
