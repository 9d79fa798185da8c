"""Writes the inputs and constants of a graph that is mutated, and offers their shapes, values, types and sources."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from ..graph.builder import ABSENT, Builder
from ..graph.constants import Constant, offered
from ..graph.terms import COMPARING, Term
from ..graph.values import DISTRIBUTIONS, Array, Shape, TensorRef
from ..scopes import read_in_subgraph
from .attributes import LEFT_OUT
from .blanks import Blank, blank_operand
from .fitting import Draft, fitted, fitted_shape, fitted_type
from .operands import as_type, other_constants, other_shapes, reshaped
from .operators import ARITHMETIC, type_name
from .seed_graph import Stock, content_of

SAME = "as it is"
QUANTIZED = ("uint8", "int8", "uint16", "int16")
INITIALIZER, NODE, OVERRIDABLE = "an initializer", "a Constant", "overridable"
OPEN, UNNAMED, APART, NAMED_AS = "open", "open and unnamed", "open under several names", "open and named as size "
MOST_OVERRIDES = 8
NOT_A_NUMBER = "computed, with NaN"
FILLS = {
    "ordinary": DISTRIBUTIONS["ordinary"],
    "quarters": lambda random, shape: random.integers(-12, 13, shape) / 4,
    "large": lambda random, shape: random.normal(0, 60, shape),
    "ties": lambda random, shape: random.integers(-1, 2, shape),
}
Pick = Callable[..., Any]


class Written(NamedTuple):
    """A constant, under the name of the choices about it."""

    name: str
    value: TensorRef
    array: Array


class Leaves:
    """Those of one site. Its weights are multiplied by `scale`, and if it has `other_numbers`, its scalars too."""

    def __init__(self, b: Builder, stock: Stock, hints: Sequence[Any], pick: Pick) -> None:
        self.b, self.stock, self.hints, self.pick = b, stock, hints, pick
        self.inputs: dict[Term, TensorRef] = {}
        self.constants: dict[object, Written] = {}
        self.known: dict[str, Array] = {}  # the small tensors that shapes may depend on
        self.scale, self.other_numbers = 1.0, False
        self._sizes: dict[int, int] = {}
        self._open: dict[int, str] = {}
        self._choose_sizes()

    def _choose_sizes(self) -> None:
        """Axes of one size are taken to belong together, so they change together."""
        axes = [size for term in self.stock.inputs for size in (term.details or {})["shape"]]
        sizes = sorted(set(axes))
        self._everywhere = {"symbolic": OPEN, "unknown": UNNAMED}.get(
            self.b.pick("dimensions", "static", "symbolic", "unknown"), ""
        )
        for size in sizes:
            others = [n for n in dict.fromkeys([1, 0, size + 1, *sizes]) if n != size]
            named = [f"{NAMED_AS}{n}" for n in sizes if n != size][:2]
            chosen = self.b.pick(f"size {size}", SAME, *others, OPEN, UNNAMED, *[APART][: axes.count(size) - 1], *named)
            if chosen in named:
                self._sizes[size] = int(chosen.removeprefix(NAMED_AS))
                self._open[self._sizes[size]] = OPEN
            elif isinstance(chosen, int):
                self._sizes[size] = chosen
            elif chosen != SAME:
                self._open[size] = chosen

    def _given(self, shape: Shape, fill: Callable[[Shape], Array]) -> TensorRef:
        value = self.b.given(shape, fill)
        for axis, size in enumerate(shape):
            if how := self._open.get(size, self._everywhere):
                symbols = {OPEN: f"size{size}", APART: f"size{size}_{len(self.b.open_axes)}"}
                self.b.open_axes[value.name, axis] = symbols.get(how)
        return value

    def _type(self, d: Draft, slot: int, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The graph's own type follows the choice of `type`. An operand whose type is its own has a choice of it."""
        follows = dtype == self.stock.dtype and not d.found.is_sizing(slot)
        dtype = fitted_type(d, slot, self.b.dtype if follows else dtype, dtype)
        if d.op and d.bound_type(slot) is None and (slot or not follows or d.op == "Cast") and dtype.kind in "fiub":
            others = [other for other in d.found.formal(slot).types if other != type_name(dtype)]
            chosen = self.pick(f"{name}: type", SAME, *others) if others else SAME
            return dtype if chosen == SAME else np.dtype(chosen)
        return dtype

    def input(self, term: Term, d: Draft, slot: int) -> TensorRef:
        """NaN is offered only to comparisons, whose results IEEE 754 fixes. Elsewhere kernels differ on it."""
        if term not in self.inputs:
            readers = (each for each in self.stock.labels if any(x is term for x in each.operands))
            is_only_compared = {each.op for each in readers} <= {*COMPARING} - {"Where"}
            self.inputs[term] = self._input(d, slot, is_only_compared, **term.details or {})
        return self.inputs[term]

    def _input(
        self, d: Draft, slot: int, is_only_compared: bool, name: str, shape: Shape, dtype: Any, values: Array | None
    ) -> TensorRef:
        b = self.b
        if values is not None:
            b.has_free_sizes |= d.found.is_sizing(slot)
            value = self._given(shape, lambda _: values)
            self.known[value.name] = values
            return value
        shape = fitted_shape(d, slot, tuple(self._sizes.get(size, size) for size in shape))
        shapes = other_shapes(d, slot, shape)
        shape = shapes.get(self.pick(f"{name}: shape", SAME, *shapes), shape)
        numbers, dtype = FILLS[b.pick("inputs", *FILLS)], self._type(d, slot, name, dtype)
        fill = partial(_filled, numbers, b.numbers, dtype, d.op in ("Div", "Mod") and slot == 1)
        undefined = [NOT_A_NUMBER] if is_only_compared and dtype.kind == "f" else []
        source = self.pick(f"{name}: source", "an input", "a constant", "computed", *undefined)
        with b.inside(b.main), b.context():
            if source == "a constant":  # whatever reads only constants is then folded
                return b.initializer(fill(shape))
            value = self._given(shape, fill)
            if source == NOT_A_NUMBER:
                return b.op("Sqrt", value)
            return reader_of(b, value) if source == "computed" else value

    def constant(self, key: object, operand: Any, d: Draft, slot: int, label: str, optional: bool = False) -> TensorRef:
        """Uses of one `key` are one tensor, unless a choice changes a later use alone."""
        role, earlier = d.role(slot), self.constants.get(key)
        name = f"{label}: {role}{f' {slot + 1}' if d.found.formal(slot).variadic or not d.op else ''}"
        array = earlier.array if earlier else self._content(operand, d, slot, label, name)
        others = other_constants(d, slot, array, self.stock.private, self.hints)
        free = ["an input"] if array.dtype.kind in "fiub" and np.isfinite(array).all() else []
        chosen = self.pick(name, SAME, *others, *free, *([LEFT_OUT] if optional else []))
        if chosen == LEFT_OUT:
            return ABSENT
        d.values[role] = array = others.get(chosen, array)
        if earlier and chosen == SAME:
            value = earlier.value
        elif chosen in free:
            self.b.has_free_sizes |= d.found.is_sizing(slot) or array.dtype.kind == "i"
            value = (self.b.given if d.found.is_sizing(slot) else self._given)(array.shape, lambda _: array)
            if d.found.is_sizing(slot):
                self._override(value, array, d, slot)
        else:
            value = self._stored(operand, array, d, slot, name)
        self.constants.setdefault(key, Written(name, value, array))
        self.known[value.name] = array
        return value

    def _content(self, operand: Any, d: Draft, slot: int, label: str, name: str) -> Array:
        content, sizing = content_of(operand), d.found.is_sizing(slot)
        array = blank_operand(d, slot, content) if isinstance(content, Blank) else np.array(content)
        if isinstance(content, float | int) and not sizing:
            array = _converted(array, d.x.dtype if d.x and d.op != "Where" else self.b.dtype)
        elif isinstance(content, list) and not content:
            array = array.astype(np.int64)
        dtype = self._type(d, slot, name, array.dtype)
        if d.role(slot).endswith("zero_point") and {array.dtype.name, dtype.name} <= {*QUANTIZED}:
            if d.op != "QuantizeLinear" or (array.dtype, dtype) == (self.stock.dtype, self.b.dtype):
                array = as_type(array, dtype)
            if d.op == "QuantizeLinear":
                types = dict.fromkeys([dtype.name, *QUANTIZED[: 4 if self.b.opset >= 21 else 2]])
                array = as_type(_converted(array, dtype), dtype := np.dtype(self.pick(f"{label}: type", *types)))
        if d.role(slot) == "shape" and array.ndim == 1:
            array = np.array([self._sizes.get(size, size) for size in array.tolist()], array.dtype)
        if (
            array.dtype.kind == "f"
            and not sizing
            and self.scale != 1
            and (self.other_numbers or np.unique(array)[1:].size)
        ):
            array = np.roll(array, 1) * array.dtype.type(self.scale)
        array = fitted(d, slot, _converted(array, dtype))
        if sizing or not d.op or not array.size or array.dtype.kind not in "fiub":
            return array
        shapes = other_shapes(d, slot, array.shape)
        return reshaped(array, shapes.get(self.pick(f"{name}: shape", SAME, *shapes), array.shape))

    def _stored(self, operand: Any, array: Array, d: Draft, slot: int, name: str) -> TensorRef:
        b, usual = self.b, isinstance(operand, Term) and (operand.details or {})["source"]
        sources = dict.fromkeys([usual or INITIALIZER, INITIALIZER, NODE, OVERRIDABLE, "computed", "read again"])
        source = self.pick(f"{name}: source", *sources, "also an output", "read in a subgraph")
        if source == OVERRIDABLE:
            return self._overridable(array, d, slot)
        if source == "computed":
            return b.op("Identity", b.initializer(array))
        if source == NODE:
            return self._node(array)
        if array.dtype.kind == "f" and array.size and d.x and b.opset >= 15 and np.isfinite(array).all():
            value = offered(b, Constant(array, "coefficient", d.x._replace(dtype=array.dtype), d.op in ARITHMETIC))
        else:
            placement = b.pick("integers", "initializer", "constant-node", "attribute")
            value = b.initializer(array) if placement == "initializer" else self._node(array, placement == "attribute")
        if source == "also an output":
            b.body.escaping.append(value)
        if source == "read in a subgraph":
            with b.context():
                b.body.escaping.append(read_in_subgraph(b, value))
        if source == "read again":
            with b.context():
                other = b.given((1, *array.shape), lambda shape: np.resize(array, shape))
                row = b.op("Expand", value, b.initializer(np.array(other.shape)), shape=other.shape)
                b.body.escaping.append(b.op("Concat", row, other, shape=(2, *array.shape), axis=0))
        return value

    def _node(self, array: Array, as_numbers: bool = False) -> TensorRef:
        content: dict[str, Any] = {"value": numpy_helper.from_array(array)}
        if as_numbers and array.dtype == np.int64 and array.size and array.ndim < 2:
            content = {"value_ints" if array.ndim else "value_int": array.tolist()}
        return self.b.op("Constant", shape=array.shape, dtype=array.dtype, **content)

    def _overridable(self, array: Array, d: Draft, slot: int) -> TensorRef:
        b, value = self.b, self.b.initializer(array)
        b.inputs.append(value)
        b.feeds[value.name] = None, None
        b.has_free_sizes |= d.found.is_sizing(slot) or array.dtype.kind == "i"
        self._override(value, array, d, slot)
        return value

    def _override(self, value: TensorRef, array: Array, d: Draft, slot: int) -> None:
        """Not every other value will fit the rest of the graph, so there are several."""
        others = [other for other in other_constants(d, slot, array, True).values() if other.shape == array.shape]
        most = MOST_OVERRIDES if d.found.is_sizing(slot) else 2
        self.b.overrides += [{value.name: other} for other in others[:most]]


def reader_of(b: Builder, value: TensorRef) -> TensorRef:
    """A node that takes any tensor, and that no optimizer takes for nothing."""
    return b.op({"b": "Not", "f": "Neg", "i": "Neg"}.get(value.dtype.kind, "Abs"), value)


def _converted(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype or dtype.kind not in "iub":
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    if dtype.kind == "b":
        return np.asarray(array > 0)
    limits = np.iinfo(dtype)
    whole = np.round(array.astype(np.float64)) if array.dtype.kind == "f" else array.astype(np.int64)
    return np.asarray(np.clip(whole, max(limits.min, -(2**62)), min(limits.max, 2**62))).astype(dtype)


def _filled(
    fill: Callable[..., Array], random: np.random.Generator, dtype: np.dtype[Any], divides: bool, shape: Shape
) -> Array:
    values = np.asarray(fill(random, shape))
    if dtype.kind == "f":
        return _converted(values, dtype)
    whole = _converted(np.abs(2 * values) if dtype.kind == "u" else 2 * values, dtype)
    return np.asarray(whole + (whole == 0), dtype) if divides else whole
