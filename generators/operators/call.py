"""One node in the making. A form says how its operands fit together, and the schema gives all the rest."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import AttributeProto

from ..graph.choices import Choices
from ..graph.values import Array, Shape
from .attributes import legal_values
from .schemas import Schema, types_of

T = TypeVar("T")
# A tensor takes the last of these. Kernels have other code for multiples of four, and for long sums.
SIZES = {
    "small": (2, 2, 3, 2, 3, 5),
    "aligned": (1, 2, 2, 4, 4, 8),
    "ones": (2, 1, 2, 1, 3, 1),
    "square": (3, 3, 3, 3, 3, 3),
    "wide": (1, 1, 1, 2, 3, 130),
    "long": (1, 1, 1, 1, 2, 8192),
    "tall": (1, 1, 1, 1, 4099, 2),
}
FLOATS: dict[str, Callable[[np.random.Generator, Shape, bool], Array]] = {
    "ordinary": lambda random, shape, _: random.normal(0, 2, shape),
    "halves": lambda random, shape, _: random.integers(-5, 6, shape) / 2,  # ties, zeros and ends of ranges
    "negative": lambda random, shape, _: -1 - random.exponential(2, shape),
    "large": lambda random, shape, _: random.normal(0, 60, shape),
    "large-mean": lambda random, shape, narrow: random.normal(20 if narrow else 1000, 1, shape),
    "small": lambda random, shape, _: random.normal(0, 0.01, shape),
}


class Operand(NamedTuple):
    """If it `is_sequence`, that holds the array's first slices."""

    array: Array
    stored: bool = False
    is_sequence: bool = False

    @property
    def shape(self) -> Shape:
        return self.array.shape


Operands = Sequence[Operand | None]
Form = Callable[["Call"], Operands]


class Call:
    """`dtype` is that of the first operand. `results` is their number, where the form decides it."""

    def __init__(self, schema: Schema, choices: Choices, seed: int) -> None:
        self.schema, self.pick, self.random = schema, choices.pick, np.random.default_rng(seed)
        self.attributes: dict[str, Any] = {}
        self.results = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type_of(0)

    def type_of(self, slot: int) -> np.dtype[Any]:
        first, parameter = self.schema.inputs[0], self.schema.inputs[min(slot, len(self.schema.inputs) - 1)]
        name = "type" if parameter.typeStr == first.typeStr else f"type of {parameter.typeStr}"
        return self.pick(name, *types_of(self.schema, parameter) or [np.dtype(np.float32)])

    def shape(self, *ranks: int) -> Shape:
        rank, sizes = self.pick("rank", *ranks or (3, 1, 2, 4, 5, 6, 0)), SIZES[self.pick("sizes", *SIZES)]
        return sizes[len(sizes) - rank :]

    def axis(self, rank: int, default: int | None = None, name: str = "axis") -> int:
        """Set the attribute, and return the axis counted from the front. Without a `default` it is required."""
        listed = [
            *([] if default is None else [None]),
            *(axis for axis in (-1, 0, 1, -2, 2, -3) if -rank <= axis < rank),
        ]
        axis = self.vary(name, *listed)
        return int((default or 0) if axis is None else axis) % max(rank, 1)

    def data(self, shape: Shape, dtype: Any = None, tame: bool = False) -> Operand:
        """Integers that are to be multiplied must be `tame`, since the standard leaves an overflow open."""
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype.kind == "b":
            return Operand(np.asarray(self.random.random(shape) < 0.5))
        if dtype.kind == "f":
            fill = FLOATS[self.pick("values", *FLOATS)]
            return Operand(np.asarray(fill(self.random, shape, dtype.itemsize == 2), dtype))
        wide = not tame and self.pick("values", "ordinary", "large") == "large"
        limit = min(np.iinfo(dtype).max // 4, 1 << 40) if wide else 6
        return Operand(np.asarray(self.random.integers(-limit * (dtype.kind == "i"), limit, shape), dtype))

    def weight(self, shape: Shape, dtype: Any = None, centre: float = 0.0, spread: float = 0.5) -> Operand:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        array = self.random.normal(centre, spread, shape) if dtype.kind == "f" else self.random.integers(0, 4, shape)
        return self.parameter(np.asarray(array, dtype))

    def parameter(self, array: Any, dtype: Any = None) -> Operand:
        return Operand(np.asarray(array, dtype), self.pick("parameters", "stored", "inputs") == "stored")

    def maybe(self, slot: int, make: Callable[[], Operand | None]) -> Operand | None:
        """An optional operand, by its name in the schema."""
        if slot >= len(self.schema.inputs):
            return None
        parameter = self.schema.inputs[slot]
        absent = "Optional" in str(parameter.option) and self.pick(parameter.name, "absent", "present") == "absent"
        return None if absent else make()

    def vary(self, name: str, *options: T) -> T | None:
        """Set the attribute, if this version has it. None stands for leaving it out."""
        if name not in self.schema.attributes:
            return None
        self.attributes[name] = value = self.pick(name, *options)
        return value

    def any_legal(self, name: str) -> Any:
        """Leave the attribute out, or set it to any of its other legal values."""
        if name not in self.schema.attributes:
            return None
        default, *others = legal_values(self.schema, name)
        return self.vary(name, default if self.schema.attributes[name].required else None, *others)

    def put(self, **attributes: Any) -> None:
        self.attributes |= {name: value for name, value in attributes.items() if name in self.schema.attributes}

    def listed(self, name: str, entries: Sequence[int] | None) -> list[Operand | None]:
        """Integers that were once an attribute, and are now an operand."""
        if name in self.schema.attributes:
            self.attributes[name] = None if entries is None else list(entries)
            return []
        return [None if entries is None else integers(entries)]

    def vary_the_rest(self, rank: int) -> None:
        for name, attribute in sorted(self.schema.attributes.items()):
            if name in self.attributes:
                continue
            if name == "axis" and rank:
                self.axis(rank, None if attribute.required else 0)
                continue
            options = legal_values(self.schema, name)
            if int(attribute.type) == AttributeProto.FLOAT and self.schema.inputs and self.dtype.kind != "f":
                options = (2.0, 1.0)  # the standard leaves open how a fraction is rounded
            if options:
                self.vary(name, *[None][attribute.required :], *options)


def integers(entries: Any, dtype: Any = np.int64) -> Operand:
    """Sizes, axes and counts are stored, as exporters do."""
    return Operand(np.asarray(entries, dtype), True)


def forms(table: Mapping[str, Form]) -> dict[str, Form]:
    """A key may name several operators. A leading dot marks one of ONNX Runtime's."""
    return {re.sub(r"^\.", "com.microsoft::", name): form for names, form in table.items() for name in names.split()}
