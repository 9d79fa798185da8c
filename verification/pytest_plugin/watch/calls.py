"""Tells from a call's arguments and its result which model it rewrote, and into what. It guesses at nothing."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .snapshots import Snapshot, models_in, parts


@dataclass(frozen=True)
class Seen:
    """What one call did. There is no pair to judge if there is a `problem`, or if nothing changed."""

    before: bytes = b""
    after: bytes = b""
    problem: str = ""
    options: tuple[str, ...] = ()  # the texts among its arguments


class Call:
    """Make one before the function runs, since that may edit its arguments and overwrite its files."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = _in_order(function, args, kwargs)
        self._given = models_in(self._arguments)

    @property
    def has_one_model(self) -> bool:
        return len(self._given) == 1 or len(_distinct(self._originals(self._given.values()))) == 1

    def ended_with(self, result: object) -> list[Seen]:
        """A model that is returned or written is the result. Only without one is it an argument that was edited."""
        given, now = self._given, models_in(self._arguments)
        changed = {place: model for place, model in now.items() if model != given.get(place)}
        # A file that is overwritten is only an output, unless it comes first.
        kept = [old for n, (place, old) in enumerate(given.items()) if not (n and old.is_file and place in changed)]
        originals = _distinct(self._originals(kept))
        if len(originals) != 1:
            return [Seen(problem=f"the call was given {'several models' if originals else 'no model'}")]
        [before] = originals
        if before.problem:
            return [Seen(problem=f"the original cannot be read: {before.problem}")]
        delivered = [*models_in({"": result}).values(), *(model for model in changed.values() if model.is_file)]
        results = _distinct(delivered, but=before) or _distinct(changed.values(), but=before)
        if not (results or delivered) and (before.is_file or not _is_plain(result)):
            return [Seen(problem="no model was returned, written to a path among the arguments, or edited in place")]
        options = tuple(_texts(self._arguments.values()))
        return [
            Seen(problem=f"the result cannot be read: {after.problem}")
            if after.problem
            else Seen(before.content, after.content, options=options)
            for after in results or [before]
        ]

    @staticmethod
    def _originals(models: Iterable[Snapshot]) -> list[Snapshot]:
        """Beside a model in memory, a path says where it came from or where it goes."""
        listed = list(models)
        return [model for model in listed if not model.is_file] or listed


def _in_order(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, object]:
    """The arguments in the order of the parameters, however the keywords were ordered."""
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # a compiled function may not tell
        names = []
    keywords = sorted(kwargs, key=lambda name: names.index(name) if name in names else len(names))
    return {str(n): value for n, value in enumerate(args)} | {name: kwargs[name] for name in keywords}


def _distinct(models: Iterable[Snapshot], but: Snapshot | None = None) -> list[Snapshot]:
    by_content = {(model.content, model.problem): model for model in models}
    return [model for model in by_content.values() if not (but and model.content == but.content)]


def _is_plain(result: object) -> bool:
    """Whether it is a count or the like, which cannot be a model in a form that we do not know."""
    if isinstance(result, list | tuple | dict):
        return all(_is_plain(part) for _, part in parts(result))
    return result is None or isinstance(result, int | float)


def _texts(values: Iterable[object]) -> Iterable[str]:
    for value in values:
        inner = [*value] if type(value) in (list, tuple, set, dict) else [value]  # type: ignore[misc]
        yield from (each for each in inner if type(each) is str)
