"""Sizes for the open dimensions of a model's inputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from ..base.errors import BadInput
from ..model import traverse
from ..model.model import Model

Shapes = dict[str, list[int]]
Sizer = Callable[[str, int, int], int]  # from a symbol, its axis and the rank
Dims = Mapping[str, int]


def symbols(model: Model) -> Counter[str]:
    dims = (dim.dim_param for type_ in model.required.values() for dim in type_.tensor_type.shape.dim)
    return Counter(term for symbol in dims for term in _terms(symbol) if term and not term.isdecimal())


def check_dims(model: Model, dims: Dims) -> None:
    named = {dim.dim_param for type_ in model.required.values() for dim in type_.tensor_type.shape.dim if dim.dim_param}
    if unknown := [name for name in dims if name not in named and name not in symbols(model)]:
        listed = ", ".join(map(repr, sorted(named))) or "none"
        raise BadInput(f"the inputs of {model.path} have no dimension {unknown[0]!r}; they have {listed}")


def candidates(model: Model, dims: Dims) -> Iterator[Shapes]:
    """Small and varied ones come first."""
    distinct: dict[str, int] = defaultdict(lambda: (4, 12, 8, 16)[len(distinct) % 4])
    yield from sized(model, dims, lambda symbol, axis, _: distinct[symbol] if axis else 2)
    for batch, other in (1, 7), (3, 8), (1, 16), (2, 2), (1, 1), (1, 32), (1, 64), (1, 224):
        yield from sized(model, dims, sizer(batch, other))
    # An open dimension may in truth be fixed by the weights.
    widths = dict.fromkeys(size for tensor in traverse.tensors(model.proto) for size in tensor.dims if size > 1)
    for width in list(widths)[:6]:
        for rank, channel_axis in (3, -1), (4, 1), (2, -1), (4, -1), (3, 1):
            yield from sized(model, dims, sizer(2, 8, width, channel_axis), rank)


def sizer(batch: int, other: int, width: int = 0, channel_axis: int = 0) -> Sizer:
    return lambda _, axis, rank: width if width and axis == channel_axis % rank else other if axis else batch


def sized(model: Model, dims: Dims, size: Sizer, rank: int = 3) -> Iterator[Shapes]:
    """`rank` is for inputs that declare none. A mask that covers a decoder's past and present is tried first."""
    chosen: dict[str, int] = {}

    def once(symbol: str, axis: int, of_rank: int) -> int:
        """A name has one size, on whichever axes it stands."""
        return (
            size(symbol, axis, of_rank)
            if symbol.isdecimal()
            else chosen.setdefault(symbol, size(symbol, axis, of_rank))
        )

    shapes = {name: _shape(model, name, rank, dims, once) for name in model.required}
    counts, caches = symbols(model), [shape for shape in shapes.values() if len(shape) > 3]
    rows = [name for name, shape in shapes.items() if len(shape) in (2, 3)]
    lasts = {
        name: [d.dim_param for d in model.required[name].tensor_type.shape.dim if d.dim_value < 1] for name in rows
    }
    own = [
        name for name in rows[1:] if len(shapes[name]) == 2 and lasts[name] and _is_own(lasts[name][-1], counts, dims)
    ]
    if caches and own:
        yield shapes | {name: [shapes[name][0], shapes[rows[0]][1] + caches[0][-2]] for name in own}
    yield shapes


def _is_own(symbol: str, counts: Counter[str], dims: Dims) -> bool:
    return not symbol or (counts[symbol] == 1 and symbol not in dims)


def _terms(symbol: str) -> list[str]:
    return re.split(r"\s*\+\s*", symbol)


def _shape(model: Model, name: str, rank: int, dims: Dims, size: Sizer) -> list[int]:
    tensor = model.required[name].tensor_type
    if not tensor.elem_type:
        raise BadInput(f"the input {name!r} of {model.path} is not a tensor, and only tensors are supported")
    if not tensor.HasField("shape"):
        return [size(str(axis), axis, rank) for axis in range(rank)]

    def of(symbol: str, axis: int) -> int:
        if symbol in dims:
            return dims[symbol]
        if len(terms := _terms(symbol)) > 1:
            return sum(of(term, axis) for term in terms)
        return int(symbol) if symbol.isdecimal() else size(symbol or str(axis), axis, len(tensor.shape.dim))

    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else of(d.dim_param, i)
        for i, d in enumerate(tensor.shape.dim)
    ]
