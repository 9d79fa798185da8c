"""The two models that are judged against each other."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx import ModelProto

from . import census
from .runtimes.runtime import Feed


@dataclass(eq=False)
class Model:
    """`path` is its file, if it has one; external data lies beside that."""

    proto: ModelProto
    path: Path | None = None

    @property
    def folder(self) -> str:
        return str(self.path.parent) if self.path else ""

    @cached_property
    def operators(self) -> Counter[str]:
        return census.operators(self.proto)

    @cached_property
    def inputs(self) -> set[str]:
        return {entry.name for entry in self.proto.graph.input}

    @cached_property
    def has_allowzero(self) -> bool:
        nodes = census.all_nodes(self.proto) if "Reshape" in self.operators else ()
        return any(a.name == "allowzero" and a.i for node in nodes for a in node.attribute)

    def for_runtime(self) -> bytes | str:
        """A runtime's process may have been started in another folder."""
        return str(self.path.absolute()) if self.path else self.proto.SerializeToString()

    def accepted(self, feed: Feed) -> Feed:
        return {name: array for name, array in feed.items() if name in self.inputs}


@dataclass(eq=False)
class Pair:
    """`target` is what the rewrite was made for: a runtime, which must then have its kernels, or onnx."""

    before: Model
    after: Model
    feeds: list[Feed]
    irrationals: tuple[float, ...] = ()
    target: str = ""

    @cached_property
    def gained(self) -> Counter[str]:
        return self.after.operators - self.before.operators
