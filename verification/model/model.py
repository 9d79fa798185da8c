"""A model with what is often asked of it, and the arrays that it takes."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, TypeProto, numpy_helper

from fusecheck.fusions.storage import loaded

from . import walking

Array = NDArray[Any]
Feed = dict[str, Array]
MOST_TRIPS = 100_000


@dataclass(eq=False)
class Model:
    """`path` is its file, if it has one; external data lies beside that. No Loop may run more than `most_trips`."""

    proto: ModelProto
    path: Path | None = None
    most_trips: int = MOST_TRIPS

    @property
    def folder(self) -> str:
        return str(self.path.parent) if self.path else ""

    @cached_property
    def operators(self) -> Counter[str]:
        return walking.operators(self.proto)

    @cached_property
    def inputs(self) -> set[str]:
        return {entry.name for entry in self.proto.graph.input}

    @cached_property
    def required(self) -> dict[str, TypeProto]:
        stored = {tensor.name for tensor in self.proto.graph.initializer}
        return {entry.name: entry.type for entry in self.proto.graph.input if entry.name not in stored}

    @cached_property
    def overridable(self) -> dict[str, TypeProto]:
        """Before IR version 4, every initializer had to be listed as an input."""
        listed = self.proto.graph.input if self.proto.ir_version >= 4 else ()
        return {entry.name: entry.type for entry in listed if entry.name not in self.required}

    @cached_property
    def has_allowzero(self) -> bool:
        nodes = walking.all_nodes(self.proto) if "Reshape" in self.operators else ()
        return any(a.name == "allowzero" and a.i for node in nodes for a in node.attribute)

    def array(self, tensor: TensorProto) -> Array:
        return numpy_helper.to_array(loaded(tensor, self.folder))

    def accepted(self, feed: Feed) -> Feed:
        return {name: array for name, array in feed.items() if name in self.inputs}
