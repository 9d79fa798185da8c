"""The tensors of a graph under construction, and the numbers that feed it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

Array = NDArray[Any]
Shape = tuple[int, ...]


class Free(int):
    """A size that the model does not fix. It has this value in the first feed, and `other` in the second."""

    symbol: str | None
    other: int

    def __new__(cls, size: int, symbol: str | None = None, other: int = 0) -> Self:
        free = super().__new__(cls, size)
        free.symbol, free.other = symbol, other
        return free


class TensorRef(NamedTuple):
    """If it has `items`, it is a sequence of tensors of those shapes."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    is_constant: bool = False
    items: tuple[Shape, ...] | None = None

    @property
    def code(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self.dtype)

    def declared(self) -> ValueInfoProto:
        if self.items is not None:
            return helper.make_tensor_sequence_value_info(self.name, self.code, None)
        dims = [size.symbol if isinstance(size, Free) else size for size in self.shape]
        return helper.make_tensor_value_info(self.name, self.code, dims)


def both(size: int) -> tuple[int, int]:
    """In the first feed and in the second."""
    return int(size), size.other if isinstance(size, Free) else size


def broadcast(shapes: Iterable[Shape]) -> Shape:
    backwards: list[int] = []
    for shape in shapes:
        for axis, size in enumerate(reversed(shape)):
            if axis == len(backwards):
                backwards.append(size)
            elif backwards[axis] == 1 and not isinstance(backwards[axis], Free):
                backwards[axis] = size
    return tuple(reversed(backwards))


def merged(sizes: Iterable[int], parts: int = 1) -> int:
    """The size that a Reshape's -1 stands for."""
    listed = list(sizes)
    size = int(np.prod(listed)) // parts
    if not any(isinstance(entry, Free) for entry in listed):
        return size
    return Free(size, None, int(np.prod([both(entry)[1] for entry in listed])) // parts)


def every_float16(_: np.random.Generator, shape: Shape) -> Array:
    numbers = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return np.resize(numbers[np.isfinite(numbers)], shape)


EVERY_FLOAT16, EVERY_FLOAT16_SHAPE = "every-float16", (62, 1024)
DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, Shape], Array]] = {
    "ordinary": lambda random, shape: random.normal(0, 2, shape),
    "wide-range": lambda random, shape: random.choice([-1, 1], shape) * 10 ** random.uniform(-4, 2, shape),
    "zeros": lambda random, shape: random.normal(0, 2, shape) * random.integers(0, 2, shape),
    "near-knee": lambda random, shape: random.choice([-2.7, -0.75, 0, 2.7], shape) + random.normal(0, 0.2, shape),
    "low-variance": lambda random, shape: random.normal(0, 3e-3, shape),
    "large-mean": lambda random, shape: random.normal(random.choice([-12, 12]), 1, shape),
}
