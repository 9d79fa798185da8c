"""The ways through a model. What lies in one branch of an If is searched only by feeds that take it."""

from collections.abc import Iterable

from ..cut.traces import Traces

Path = dict[str, bool]


def conditions(traces: Traces, outputs: Iterable[str]) -> list[str]:
    """The single answers of yes or no, on which these tensors depend."""
    index, shapes = traces.index, traces.shapes[0]
    places = index.cone(outputs, lambda _: False)[0]
    read = dict.fromkeys(name for place in places for name in index.reads[place] if name in shapes)
    return [name for name in read if traces.dtypes[name].kind == "b" and set(shapes[name]) <= {1}]


def other_paths(traces: Traces, names: list[str]) -> dict[int, Path]:
    """For each further way that the conditions go at the first feed's sizes, the first traced feed that takes it."""
    found: dict[tuple[bool, ...], int] = {}
    for number in traces.like_the_first() if names else ():
        if all(traces.has(number, name) for name in names):
            found.setdefault(tuple(bool(traces.value(number, name).any()) for name in names), number)
    first = next(iter(found), ())
    return {
        number: {name: now for name, was, now in zip(names, first, way, strict=True) if now != was}
        for way, number in found.items()
        if way != first
    }
