"""Finds the models among any values, and copies them as they are at that moment."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from onnx import ModelProto

from ...base.errors import BadInput
from ...judge.run.whole_run import is_too_large
from ...model.model import Model
from ...model.model_files import load

DEEPEST = 2  # as in `self.wrapper.model`
MOST_PARTS = 1000  # of one container
Place = tuple[object, ...]  # the keys and attributes that lead to a value


@dataclass(frozen=True)
class Snapshot:
    """A model in its serialized form, or the `problem` with it. A file has the time at which it was `written`."""

    content: bytes = b""
    problem: str = ""
    written: int | None = None

    @property
    def is_file(self) -> bool:
        return self.written is not None


def models_in(values: Mapping[str, object]) -> dict[Place, Snapshot]:
    """The models that are nearest to the surface. Deeper ones are more likely left over from other work."""
    level: dict[Place, object] = {(name,): value for name, value in values.items()}
    for _ in range(DEEPEST + 1):
        if found := {place: model for place, value in level.items() if (model := _snapshot(value))}:
            return found
        level = {(*place, key): part for place, value in level.items() for key, part in parts(value)}
    return {}


def parts(value: Any) -> list[tuple[object, object]]:
    """A container's items or an object's attributes. No property is read, since that would run the user's code."""
    kind = type(value)
    if issubclass(kind, dict):
        return [*islice(dict.items(value), MOST_PARTS)]
    if issubclass(kind, list | tuple):
        return [*islice(enumerate(value), MOST_PARTS)]
    return [] if issubclass(kind, type | ModuleType | FunctionType) else [*_attributes(value)]


def _attributes(value: object) -> Iterator[tuple[object, object]]:
    with suppress(AttributeError):
        yield from [*object.__getattribute__(value, "__dict__").items()]
    for base in type(value).__mro__:
        slots = vars(base).get("__slots__", ())
        for name in [slots] if isinstance(slots, str) else slots:
            with suppress(AttributeError):
                yield name, object.__getattribute__(value, name)


def _snapshot(value: Any) -> Snapshot | None:
    kind = type(value)  # and not `isinstance`, which believes a mock
    if issubclass(kind, str | os.PathLike):
        return _of_file(value)
    try:
        if issubclass(kind, bytes):
            return _of_bytes(value)
        if issubclass(kind, ModelProto):
            return Snapshot(_serialized(Model(value))) if value.HasField("graph") else None
        if (ir := sys.modules.get("onnx_ir")) and issubclass(kind, ir.Model):
            return Snapshot(_serialized(_from_ir(ir, value)))
    except Exception as error:
        return Snapshot(problem=_problem(error))
    return None


def _of_file(name: Any) -> Snapshot | None:
    """A file that is no model matters only if it is named like one."""
    try:
        if not (path := Path(name)).is_file():
            return None
        written = path.stat().st_mtime_ns
    except (OSError, TypeError, ValueError):
        return None
    try:
        return Snapshot(_serialized(load(path, lean=True)), written=written)
    except Exception as error:
        return Snapshot(problem=_problem(error), written=written) if path.suffix in (".onnx", ".ort") else None


def _of_bytes(content: bytes) -> Snapshot | None:
    with suppress(Exception):
        if (proto := ModelProto.FromString(content)).HasField("graph"):
            return Snapshot(_serialized(Model(proto)))
    return None


def _from_ir(ir: Any, model: Any) -> Model:
    """Weights that it has left in their file are read from there."""
    tensors = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    files = [Path(tensor.base_dir, "model") for tensor in tensors if isinstance(tensor, ir.ExternalTensor)]
    return Model(ir.to_proto(model), origin=files[0].absolute() if files else None)


def _serialized(model: Model) -> bytes:
    if is_too_large(model):
        raise BadInput("it is over 2 GB; judge it with `fusecheck check`")
    return model.with_weights().SerializeToString(deterministic=True)


def _problem(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
