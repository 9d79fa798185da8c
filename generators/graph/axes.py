"""Named axes, as in "batch length (heads width)", and the changes of layout that they describe."""

import re
from collections.abc import Mapping

from .builder import Builder, InvalidGraph
from .layout_ops import reshaped, transposed
from .values import Free, Shape, TensorRef, merged

Axes = list[list[str]]


def parsed(text: str) -> Axes:
    if re.sub(r"\([\w ]+\)|[\w ]", "", text):
        raise InvalidGraph(f"cannot read the axes {text!r}; write them as in 'batch length (heads width)'")
    return [(inner or single).split() for inner, single in re.findall(r"\(([\w ]+)\)|(\w+)", text)]


def shape_of(axes: Axes, sizes: Mapping[str, int]) -> Shape:
    listed = ([int(name) if name.isdecimal() else sizes[name] for name in group] for group in axes)
    return tuple(group[0] if len(group) == 1 else merged(group) for group in listed)


def rearranged(b: Builder, x: TensorRef, text: str, known: Mapping[str, int]) -> TensorRef:
    before, after = (parsed(side) for side in text.partition("->")[::2])
    (old, order), sizes = ([name for group in side for name in group] for side in (before, after)), dict(known)
    if sorted(old) != sorted(set(order)) or len(before) != len(x.shape):
        raise InvalidGraph(f"both sides of {text!r} must name each axis of {list(x.shape)} once")
    for group, size in zip(before, x.shape, strict=True):
        unknown = [name for name in group if name not in sizes or len(group) == 1]
        if len(unknown) > 1 or (len(group) > 1 and unknown and isinstance(size, Free)):
            raise InvalidGraph(f"the size of {unknown[0]} in {text!r} is not known; give it as {unknown[0]}=N")
        for name in unknown:
            sizes[name] = size if len(group) == 1 else size // merged(sizes[other] for other in group if other != name)
    source = x
    if len(old) > len(before):
        x = reshaped(b, x, tuple(sizes[name] for name in old), *b.inputs)
    if order != old:
        x = transposed(b, x, *map(old.index, order))
    return reshaped(b, x, shape_of(after, sizes), source) if len(order) > len(after) else x
