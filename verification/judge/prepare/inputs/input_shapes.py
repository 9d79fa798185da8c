"""Sizes for the open dimensions of a model's inputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from ....base.errors import BadInput
from ....model import traverse
from ....model.model import Feed, Model, Shapes, once_per_model
from .decoder import Decoder

Sizer = Callable[[str, int, int], int]  # from a symbol, its axis and the rank
Dims = Mapping[str, int]

SOUNDS = 1024, 4096  # samples, for a stem whose strides leave nothing of fewer


def symbols(model: Model) -> Counter[str]:
    dims = (dim.dim_param for type_ in model.required.values() for dim in type_.tensor_type.shape.dim)
    return Counter(term for symbol in dims for term in terms_of(symbol) if term and not term.isdecimal())


def check_dims(model: Model, dims: Dims) -> None:
    named = {dim.dim_param for type_ in model.required.values() for dim in type_.tensor_type.shape.dim if dim.dim_param}
    if unknown := [name for name in dims if name not in named and name not in symbols(model)]:
        listed = ", ".join(map(repr, sorted(named))) or "none"
        raise BadInput(f"the inputs of {model.path} have no dimension {unknown[0]!r}; they have {listed}")


def candidates(model: Model, dims: Dims) -> Iterator[Shapes]:
    """Small and varied ones come first."""
    distinct: dict[str, int] = defaultdict(lambda: (4, 12, 8, 16)[len(distinct) % 4])
    yield from variants(model, dims, lambda symbol, axis, _: distinct[symbol] if axis else 2)
    for batch, other in (1, 7), (3, 8), (1, 16), (2, 2), (1, 1), (1, 32), (1, 64), (1, 224), (6, 6):
        yield from variants(model, dims, sizer(batch, other))
    if (decoder := Decoder.of(model)) and decoder.widths:
        for guess in decoder.likely_widths(model):
            yield from variants(model, {**guess, **dims}, sizer(1, 7))
    # An open dimension may in truth be fixed by the weights.
    widths = dict.fromkeys(size for tensor in traverse.tensors(model.proto) for size in tensor.dims if size > 1)
    for width in list(widths)[:6]:
        for rank, channel_axis in (3, -1), (4, 1), (2, -1), (4, -1), (3, 1):
            yield from variants(model, dims, sizer(2, 8, width, channel_axis), rank)
    for width in list(widths)[:6]:  # one name may stand on several axes
        yield from variants(model, dims, sizer(width, width))
    if all(len(type_.tensor_type.shape.dim) <= 3 for type_ in model.required.values()) and "Conv" in model.operators:
        for samples in SOUNDS:
            yield from variants(model, dims, sizer(1, samples))


def sizer(batch: int, other: int, width: int = 0, channel_axis: int = 0) -> Sizer:
    return lambda _, axis, rank: width if width and axis == channel_axis % rank else other if axis else batch


def variants(model: Model, dims: Dims, size: Sizer, rank: int = 3) -> Iterator[Shapes]:
    """A mask that covers a decoder's past and new tokens is tried first."""
    shapes = sized(model, dims, size, rank)
    if (decoder := Decoder.of(model)) and decoder.may_tie(dims):
        yield decoder.tied(shapes)
    yield shapes


def with_widths(model: Model, dims: Dims, feed: Feed) -> Dims:
    """`dims`, and the open dimensions of a decoder's caches that its weights fix, as this feed has them."""
    widths = decoder.widths if (decoder := Decoder.of(model)) else {}
    return {symbol: feed[name].shape[axis] for symbol, (name, axis) in widths.items()} | dict(dims)


def sized(model: Model, dims: Dims, size: Sizer, rank: int = 3) -> Shapes:
    """`rank` is for inputs that declare none."""
    chosen: dict[str, int] = {}

    def once(symbol: str, axis: int, of_rank: int) -> int:
        """A name has one size, on whichever axes it stands."""
        return (
            size(symbol, axis, of_rank)
            if symbol.isdecimal()
            else chosen.setdefault(symbol, size(symbol, axis, of_rank))
        )

    return {name: _shape(declared, rank, dims, once) for name, declared in _declared(model).items()}


@once_per_model
def _declared(model: Model) -> dict[str, list[int | str] | None]:
    """The size or the symbol of each axis of each input, or None if it has no rank."""
    found: dict[str, list[int | str] | None] = {}
    for name, type_ in model.required.items():
        if not (tensor := type_.tensor_type).elem_type:
            kinds = "a tensor, or a sequence or an optional of tensors"
            raise BadInput(f"the input {name!r} of {model.path} is not {kinds}")
        axes = [d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in tensor.shape.dim]
        found[name] = axes if tensor.HasField("shape") else None
    return found


def terms_of(symbol: str) -> list[str]:
    return re.split(r"\s*\+\s*", symbol) if "+" in symbol else [symbol]


def _shape(declared: list[int | str] | None, rank: int, dims: Dims, size: Sizer) -> list[int]:
    if declared is None:
        return [size(str(axis), axis, rank) for axis in range(rank)]

    def of(symbol: str, axis: int) -> int:
        if symbol in dims:
            return dims[symbol]
        if len(terms := terms_of(symbol)) > 1:
            return sum(of(term, axis) for term in terms)
        return int(symbol) if symbol.isdecimal() else size(symbol or str(axis), axis, len(declared))

    return [each if isinstance(each, int) else of(each, axis) for axis, each in enumerate(declared)]
