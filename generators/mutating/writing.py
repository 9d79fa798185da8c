"""Writes a graph's nodes, and offers a choice at each part that may be mutated. A mutant need not mean the same."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, defs, helper, numpy_helper

from .. import scopes
from ..builder import ABSENT, OPSETS, Builder, reads
from ..constants import Constant, offered
from ..declaration import Pattern
from ..inferring import folded, inferred
from ..terms import Term
from ..values import DISTRIBUTIONS, Array, Free, Shape, TensorRef
from . import options
from .graphs import INPUT, OUTPUT, Stock, captured_by, schema

SAME = "as it is"
DROPPED, LAST_NODE = "node", "last node"
RESHAPED: dict[str, Callable[[Shape], Shape]] = {
    "one more axis": lambda shape: (2, *shape),
    "first axis of 1": lambda shape: (1, *shape[1:]),
    "last axis of 1": lambda shape: (*shape[:-1], 1),
}
FILLS = {
    "ordinary": DISTRIBUTIONS["ordinary"],
    "quarters": lambda random, shape: random.integers(-12, 13, shape) / 4,
    "large": lambda random, shape: random.normal(0, 60, shape),
}


def mutable(name: str, forms: dict[str, Sequence[Term]], opset: int = 0) -> Pattern:
    """`opset` is the first that its graphs may have."""
    stocks = {form: Stock.of(outputs) for form, outputs in forms.items()}

    def write(b: Builder) -> list[TensorRef]:
        stock, inputs = stocks[b.pick("form", *stocks)], dict[object, TensorRef]()
        nested = any(isinstance(x, GraphProto) for term in stock.labels for x in (term.details or {}).values())
        b.dtype = np.dtype(b.pick("type", *_types(stock, b.opset)[: 1 if nested else None]))
        return scopes.anywhere(b, lambda twisted=True: _Writer(b, stock, inputs).outputs(twisted))

    later = [other for other in (*OPSETS, 11) if other != opset and (other > opset or not opset)]
    return Pattern(name, lambda _, x: x, frozenset(), whole=write, opsets=(*[opset] * bool(opset), *later))


def is_pruning(choice: str) -> bool:
    """Whether it only makes a graph smaller."""
    return choice == LAST_NODE or choice.endswith(f": {DROPPED}")


def _types(stock: Stock, opset: int) -> list[str]:
    """Those that each operator takes, of the ones that take the present type."""
    schemas = [found for term in stock.labels if (found := schema(term.op, opset))]
    typed = [found for found in schemas if options.takes(found, 0, stock.dtype)]
    others = (name for name in options.TYPES if all(options.takes(found, 0, np.dtype(name)) for found in typed))
    return list(dict.fromkeys([stock.dtype.name, *others]))


class _Writer:
    """Only what an output needs is written, so dropping a node leaves nothing dead."""

    def __init__(self, b: Builder, stock: Stock, inputs: dict[object, TensorRef]) -> None:
        self.b, self.stock, self.inputs = b, stock, inputs
        self.written: dict[Term, list[TensorRef]] = {}
        self.known: dict[str, Array] = {}  # the small tensors that shapes may depend on
        self.open = b.pick("dimensions", "static", "symbolic") == "symbolic"

    def outputs(self, twisted: bool) -> list[TensorRef]:
        b, labelled = self.b, {label: term for term, label in self.stock.labels.items()}
        last = b.pick(LAST_NODE, SAME, *list(labelled)[:-1])
        with b.site(twisted and bool(b.near_miss)):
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
            self.inputs[key] = b.given(self._declared(shape, True), fill)
        return self.inputs[key]

    def _node(self, term: Term, count: int, known: Sequence[Any]) -> list[TensorRef]:
        b, label, found = self.b, self.stock.labels[term], schema(term.op, self.b.opset)
        given, attributes = _for_opset(found, list(term.operands), dict(term.details or {}))
        first = next((x for x in given if isinstance(x, Term)), None)
        if first and count == 1 and b.pick(f"{label}: {DROPPED}", "kept", "dropped") == "dropped":
            return [self._value(first)]
        if found and len(given) > found.min_input and b.pick(f"{label}: last operand", SAME, "omitted") != SAME:
            given.pop()
        if attributes.get("to") == helper.np_dtype_to_tensor_dtype(self.stock.dtype):
            attributes["to"] = helper.np_dtype_to_tensor_dtype(b.dtype)
        operands: list[TensorRef] = []
        for slot, operand in enumerate(given):
            role = found.inputs[min(slot, len(found.inputs) - 1)].name if found and found.inputs else str(slot)
            operands.append(self._operand(term, slot, role, operand, first, operands))
        attributes = {name: self._capturing(value, term) for name, value in attributes.items()}
        op = term.op
        if found and operands and not known:
            op, attributes = self._mutated(label, found, operands, attributes)
        types = known or inferred(op, b.opset, operands, attributes, self.known, count)
        blanks = [TensorRef("", each[0], self._declared(each[1])) if each else None for each in types]
        made = b.node(op, operands, [blank or ABSENT for blank in blanks], **attributes)
        if not b.twist and (arrays := folded(op, b.opset, operands, attributes, self.known, made)):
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

    def _mutated(
        self, label: str, found: defs.OpSchema, operands: list[TensorRef], attributes: dict[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        b = self.b
        if _swappable(found, operands) and b.pick(f"{label}: operands", SAME, "swapped") != SAME:
            slots = slice(1, 3) if found.name == "Where" else slice(2)
            operands[slots] = operands[slots][::-1]
        op = b.pick(f"{label}: operator", found.name, *options.siblings(found.name, b.opset, operands))
        found = defs.get_schema(op, b.opset)
        attributes = {name: value for name, value in attributes.items() if name in found.attributes}
        for name in sorted(found.attributes):
            others = {_named(name, v): v for v in options.attribute_values(found, name, attributes, operands[0])}
            if others and (chosen := b.pick(f"{label}: {name}", SAME, *others)) != SAME:
                attributes[name] = others[chosen]
        return op, attributes

    def _operand(
        self, term: Term, slot: int, role: str, operand: Any, first: Term | None, earlier: list[TensorRef]
    ) -> TensorRef:
        if operand is None or isinstance(operand, Term):
            return ABSENT if operand is None else self._value(operand)
        b, beside = self.b, self._value(first) if first else None
        if isinstance(operand, float | int):
            array = _converted(np.array(operand), beside.dtype if beside and term.op != "Where" else b.dtype)
        else:
            array = np.array(operand, np.int64) if isinstance(operand, list) else operand
            sizing = array.dtype == np.int64 and slot and term.op not in options.ARITHMETIC
            array = array if sizing else _converted(array, self._retyped(array.dtype))
        others = options.constants(term.op, role, array, earlier[0] if earlier else None)
        free = ["an input"] * (array.dtype.kind == "f" and bool(np.isfinite(array).all()))
        name = f"{self.stock.labels[term]}: {role}{f' {slot + 1}' if role in ('inputs', 'data_0') else ''}"
        array = others.get(chosen := b.pick(name, SAME, *others, *free), array)
        if chosen in free:
            return b.given(array.shape, lambda _: array)
        if array.dtype.kind == "f" and array.size and beside and b.opset >= 15 and np.isfinite(array).all():
            broadcasts = term.op in options.ARITHMETIC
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
    for name in ("axes", "split") if found else ():
        assert found
        if name in attributes and name not in found.attributes and len(operands) == 1:
            operands.append(list(attributes.pop(name)))
        elif name in found.attributes and len(operands) == 2 and not isinstance(operands[1], Term):
            attributes[name] = np.asarray(operands.pop()).tolist()
    return operands, attributes


def _swappable(found: defs.OpSchema, operands: list[TensorRef]) -> bool:
    if found.name == "Where" or len(operands) < 2:
        return found.name == "Where"
    a, b = operands[:2]
    alike = len(a.shape) == len(b.shape) and (found.name not in ("MatMul", "Gemm") or a.shape == b.shape)
    return a.dtype == b.dtype and a.name != b.name and (alike or found.name in options.ARITHMETIC)


def _named(attribute: str, value: Any) -> str:
    return helper.tensor_dtype_to_np_dtype(value).name if attribute == "to" else str(value)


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
