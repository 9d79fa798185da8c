"""Small changes to the result's side of a faulty region, one of which may undo the fault."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from ...base.dtypes import is_float
from ...model import traverse
from ...model.model import FEW_NUMBERS, Array, Model
from ...privacy.data import EPSILON, data_in, has_single_data
from ...runtimes.ort import schemas

ORDINALS = "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"
# For each form of Gelu, the operators that compute the other one.
TANH_FORM, ERF_FORM = {"FastGelu": ("BiasGelu", "Gelu")}, {"BiasGelu": ("FastGelu",), "Gelu": ("FastGelu",)}
MOST_NAMED = 3
Change = Callable[[ModelProto], None]


@dataclass(frozen=True)
class Edit:
    """`words` name the fault that `change` undoes, in the node of that `place` among all of the model's.

    Edits of one `kind` are the same fault, although their words name other weights.
    """

    words: str
    place: int
    change: Change
    kind: str = ""


@dataclass(frozen=True)
class Number:
    """A float that may have a better value, which has to be solved for. It is None if the attribute is not set.

    One that `is_data` of the user's is not named in the cause.
    """

    name: str
    place: int
    value: float | None
    is_data: bool
    change: Callable[[float], Change]


def _node(proto: ModelProto, place: int) -> NodeProto:
    return list(traverse.all_nodes(proto))[place]


def setting(place: int, name: str, value: Any) -> Change:
    def change(proto: ModelProto) -> None:
        node = _node(proto, place)
        kept = [helper.make_attribute(name, value), *(a for a in node.attribute if a.name != name)]
        node.CopyFrom(
            NodeProto(input=node.input, output=node.output, op_type=node.op_type, domain=node.domain, attribute=kept)
        )

    return change


def storing(arrays: dict[str, Array]) -> Change:
    def change(proto: ModelProto) -> None:
        for name, tensor in list(traverse.named_tensors(proto)):
            if name in arrays:
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(arrays[name], dtype), tensor.name))

    return change


def scaled(x: Array, factor: float) -> Array:
    """In its own type, which may not hold that."""
    with np.errstate(all="ignore"):
        product = x.astype(np.float64) * factor
        return np.asarray(product if is_float(x.dtype) else np.rint(product)).astype(x.dtype)


def _shown(value: Any) -> str:
    return repr(value.decode(errors="replace")) if isinstance(value, bytes) else str(value)


class Edits:
    def __init__(self, before: Model, after: Model) -> None:
        self.before, self.after = before, after
        self.nodes = [(place, n) for place, n in enumerate(traverse.all_nodes(after.proto)) if n.op_type != "Constant"]
        self.old, self.stored = (dict(traverse.named_tensors(model.proto)) for model in (before, after))
        data = [*data_in(before.proto), *data_in(after.proto, before.proto)]
        self.hidden_tensors = {datum.name for datum in data}
        self.hidden_attributes = {datum.holder.name for datum in data if isinstance(datum.holder, AttributeProto)}
        self.may_fold = has_single_data(before.proto)

    def discrete(self) -> Iterator[Edit]:
        """The likeliest and the most telling first."""
        for kind in self._weights, self._operators, self._attributes, self._operands, self._slots, self._packed:
            for place, node in self.nodes:
                yield from kind(place, node)

    def numbers(self) -> Iterator[Number]:
        for place, node in self.nodes:
            given = {a.name: a.f for a in node.attribute if a.type == AttributeProto.FLOAT}
            for name, kind in schemas.attributes(traverse.qualified(node)).items():
                if kind == AttributeProto.FLOAT:
                    is_data = name in self.hidden_attributes or (self.may_fold and name != EPSILON)
                    yield Number(name, place, given.get(name), is_data, lambda x, p=place, n=name: setting(p, n, x))  # type: ignore[misc]
            for name in (name for name in node.input if name in self.after.small_constants and name in self.stored):
                if (array := self.after.small_constants[name]).size == 1 and is_float(array.dtype):

                    def change(x: float, name: str = name, array: Array = array) -> Change:
                        return storing({name: np.full(array.shape, x)})

                    yield Number(
                        f"the constant of {node.op_type}",
                        place,
                        float(array.item()),
                        name in self.hidden_tensors,
                        change,
                    )

    def factors(self) -> Iterator[Number]:
        """Each list of numbers as a whole, with a factor that is 1 now."""
        for place, node in self.nodes:
            for name in (name for name in node.input if name in self.stored and math.prod(self.stored[name].dims) > 1):
                if (array := self.after.array(self.stored[name])).dtype.kind == "f" or array.dtype == np.int32:

                    def change(x: float, name: str = name, array: Array = array) -> Change:
                        return storing({name: scaled(array, x)})

                    yield Number(repr(name), place, 1.0, True, change)

    def retyped(self) -> Iterator[Edit]:
        """Each constant that the original has in another type, for one of its readers."""
        for place, node in self.nodes:
            for slot, name in ((slot, name) for slot, name in enumerate(node.input) if name in self.stored):
                found = self.after.array(self.stored[name])
                for right in (self.before.array(t) for t in self.old.values() if t.dims == self.stored[name].dims):
                    if right.dtype != found.dtype and "O" not in (right.dtype.kind, found.dtype.kind):

                        def change(
                            proto: ModelProto, place: int = place, slot: int = slot, right: Array = right
                        ) -> None:
                            proto.graph.initializer.append(numpy_helper.from_array(right, "its own constant"))
                            _node(proto, place).input[slot] = "its own constant"

                        yield Edit(f"{name!r} is {found.dtype}, and {right.dtype} would be right", place, change)

    def _weights(self, place: int, node: NodeProto) -> Iterator[Edit]:
        """Each constant that the original has too, but for some of its numbers."""
        for name in (name for name in node.input if name in self.stored):
            tensor = self.stored[name]
            twins = [old for old in self.old if self.old[old].dims in (tensor.dims, tensor.dims[::-1])]
            if (
                not twins
                or tensor.data_type == tensor.STRING
                or (not tensor.dims[:] and tensor.data_type == tensor.FLOAT)
            ):
                continue
            found, options = self.after.array(tensor), []
            for old in twins:
                right = self.before.array(self.old[old])
                arranged = [x for x in (right, right.T) if x.shape == found.shape and x.dtype.kind == found.dtype.kind]
                options += [(x.astype(found.dtype) != found, old != name, old, x) for x in arranged]
            options.sort(key=lambda option: (int(option[0].sum()), option[1]))
            for differs, _, old, right in options[:MOST_NAMED] if options and options[0][0].any() else ():
                if found.size <= FEW_NUMBERS and self.hidden_tensors.isdisjoint((old, name)):
                    words = f"{old!r} is {found.tolist()}, and {right.tolist()} would be right"
                else:
                    words = _where(old, differs)
                if differs.mean() > 1 / 2 and self._is_stored_twice(found, old):
                    words = f"{old!r} was merged with another weight, from which it differs"
                yield Edit(words, place, storing({name: right}))

    def _is_stored_twice(self, found: Array, old: str) -> bool:
        """Whether these are the numbers of another of the original's constants than `old`."""
        others = (t for name, t in self.old.items() if name != old and tuple(t.dims) == found.shape)
        return found.size > 1 and any(np.array_equal(self.before.array(tensor), found) for tensor in others)

    def _operators(self, place: int, node: NodeProto) -> Iterator[Edit]:
        def becoming(op_type: str, domain: str) -> Change:
            def change(proto: ModelProto) -> None:
                _node(proto, place).op_type, _node(proto, place).domain = op_type, domain

            return change

        for form, others in ("tanh", TANH_FORM), ("erf", ERF_FORM):
            for other in others.get(node.op_type, ()) if node.domain else ():
                yield Edit(f"this computes the {form} form", place, becoming(other, node.domain))
        if traverse.qualified(node) == "Gelu":
            for form, other in ("tanh", "none"), ("erf", "tanh"):
                yield Edit(f"this computes the {form} form", place, setting(place, "approximate", other))
        if traverse.qualified(node) in self.after.operators - self.before.operators:
            for domain, _, other in (name.rpartition("::") for name in self.before.operators - self.after.operators):
                yield Edit(f"this is {node.op_type}, and {other} would be right", place, becoming(other, domain))

    def _attributes(self, place: int, node: NodeProto) -> Iterator[Edit]:
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        seen = [a for other in traverse.all_nodes(self.before.proto) for a in other.attribute]
        for name, kind in schemas.attributes(traverse.qualified(node)).items():
            values = [helper.get_attribute_value(a) for a in seen if (a.name, a.type) == (name, kind)]
            if kind == AttributeProto.INT:
                values += [1, 0, -1, *(given[name] + step for step in (1, -1) if name in given)]
            elif kind not in (AttributeProto.INTS, AttributeProto.STRING):
                continue
            for value in (x for count, x in enumerate(values) if x not in (*values[:count], given.get(name), [])):
                now = _shown(given[name]) if name in given else "not set"
                words = f"{name} is {now}, and {_shown(value)} would be right"
                if name in self.hidden_attributes:
                    words = f"the attribute {name} differs"
                yield Edit(words, place, setting(place, name, value))

    def _operands(self, place: int, node: NodeProto) -> Iterator[Edit]:
        for a, b in combinations([slot for slot, name in enumerate(node.input[: len(ORDINALS)]) if name], 2):

            def change(proto: ModelProto, a: int = a, b: int = b) -> None:
                operands = _node(proto, place).input
                operands[a], operands[b] = operands[b], operands[a]

            which = "first two" if b == 1 else f"{ORDINALS[a]} and the {ORDINALS[b]}"
            yield Edit(f"the {which} operands are swapped", place, change)

    def _slots(self, place: int, node: NodeProto) -> Iterator[Edit]:
        """An operand moved into a free slot, or replaced by another of the region's inputs."""
        given = [*node.input, "", "", ""][: len(ORDINALS)]

        def reading(operands: list[str]) -> Change:
            def change(proto: ModelProto) -> None:
                _node(proto, place).input[:] = [*operands, *node.input[len(ORDINALS) :]]
                while _node(proto, place).input[-1:] == [""]:
                    del _node(proto, place).input[-1]

            return change

        for slot, name in ((slot, name) for slot, name in enumerate(given) if name):
            for free in (free for free, other in enumerate(given) if slot and not other):
                words = f"the {ORDINALS[slot]} operand belongs in the {ORDINALS[free]} place"
                yield Edit(words, place, reading([{slot: "", free: name}.get(n, x) for n, x in enumerate(given)]))
            for other in (other for other in self.after.required if other != name and name in self.after.required):
                words = f"the {ORDINALS[slot]} operand is {name!r}, and {other!r} would be right"
                yield Edit(words, place, reading([other if n == slot else x for n, x in enumerate(given)]))

    def _packed(self, place: int, node: NodeProto) -> Iterator[Edit]:
        """The weights of an attention operator hold those of Q, K and V in a row."""
        names = [n for n in node.input if n in self.stored and self.stored[n].dims and not self.stored[n].dims[-1] % 3]
        for a, b in combinations(range(3), 2) if names and "Attention" in node.op_type else ():
            order = [{a: b, b: a}.get(part, part) for part in range(3)]
            parts = {name: np.split(self.after.array(self.stored[name]), 3, -1) for name in names}
            swapped = {name: np.concatenate([thirds[part] for part in order], -1) for name, thirds in parts.items()}
            yield Edit(f"the weights of {'QKV'[a]} and {'QKV'[b]} are swapped", place, storing(swapped))


def _where(name: str, differs: Array) -> str:
    if differs.size == 1:
        return f"{name!r} differs"
    if np.count_nonzero(differs) == 1:
        return f"element {np.argwhere(differs)[0].tolist()} of {name!r} differs"
    for axis, line in ((0, "row"), (differs.ndim - 1, "column")) if differs.ndim > 1 else ((0, "element"),):
        places = np.flatnonzero(np.moveaxis(differs, axis, 0).reshape(differs.shape[axis], -1).any(1)).tolist()
        if len(places) == 1:
            return f"{line} {places[0]} of {name!r} differs"
        if len(places) <= MOST_NAMED:
            return f"the {line}s {places} of {name!r} differ"
    return f"{np.count_nonzero(differs):,} of the {differs.size:,} numbers of {name!r} differ"
