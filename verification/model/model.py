"""A model with what is often asked of it, and the arrays that it takes."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper, serialization
from onnx.external_data_helper import ExternalDataInfo

from fusecheck.fusions.ir.external_data import loaded

from . import traverse

Array = NDArray[Any]
Feed = dict[str, Array]
Shapes = dict[str, list[int]]
MOST_TRIPS = 100_000
MAPPED_TYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
SMALL = 1 << 14  # elements
FEW_NUMBERS = 8
INDEX_TYPES = TensorProto.INT32, TensorProto.INT64
MEASURING = "Shape", "Size"
RANDOM = "Random", "Multinomial", "Bernoulli"
BINARY = "protobuf"
P = TypeVar("P")
T = TypeVar("T")


def shapes_in_words(feed: Feed) -> str:
    """Of its first few inputs."""
    words = [f"{name} {list(array.shape)}" for name, array in islice(feed.items(), 3)]
    return ", ".join([*words, "..."] if len(feed) > len(words) else words)


def once_per_model(function: Callable[["Model"], T]) -> Callable[["Model"], T]:
    """Its result is kept for as long as the model is."""
    known = WeakKeyDictionary["Model", T]()

    def remembered(model: "Model") -> T:
        if model not in known:
            known[model] = function(model)
        return known[model]

    return remembered


def format_of(path: Path) -> str:
    """The format that `onnx.load` and `onnx.save` take a file of this name to have."""
    return serialization.registry.get_format_from_file_extension(path.suffix) or BINARY


@dataclass(eq=False)
class Model:
    """`path` is its file, if it has one. No Loop may run more than `most_trips`.

    External data lies beside that file, or beside the `origin` of a model that was derived from one.
    """

    proto: ModelProto
    path: Path | None = None
    most_trips: int = MOST_TRIPS
    origin: Path | None = None

    def __post_init__(self) -> None:
        self._decoded: dict[int, tuple[object, Any]] = {}

    def decoded(self, part: P, decode: Callable[[P], T]) -> T:
        """What `decode` makes of a node or a tensor. That is done once, since reading protos is slow."""
        known = self._decoded.get(id(part))
        if known is None or known[0] is not part:
            known = self._decoded[id(part)] = part, decode(part)
        result: T = known[1]
        return result

    @property
    def folder(self) -> str:
        return str(file.parent) if (file := self.path or self.origin) else ""

    @property
    def name(self) -> str:
        return str(self.path or "the model")

    def derived(self, proto: ModelProto) -> "Model":
        return Model(proto, None, self.most_trips, self.path or self.origin)

    @cached_property
    def outputs(self) -> list[str]:
        return [entry.name for entry in self.proto.graph.output]

    @cached_property
    def input_types(self) -> dict[str, np.dtype[Any] | None]:
        codes = {entry.name: entry.type.tensor_type.elem_type for entry in self.proto.graph.input}
        return {name: helper.tensor_dtype_to_np_dtype(code) if code else None for name, code in codes.items()}

    @cached_property
    def schedule(self) -> list[tuple[NodeProto, list[str]]]:
        return traverse.scheduled(self.proto.graph.node, self.outputs)

    @cached_property
    def operators(self) -> Counter[str]:
        return traverse.operators(self.proto)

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
    def weight_count(self) -> int:
        return sum(math.prod(list(tensor.dims)) for tensor in self.proto.graph.initializer)

    @cached_property
    def has_allowzero(self) -> bool:
        nodes = traverse.all_nodes(self.proto) if "Reshape" in self.operators else ()
        return any(a.name == "allowzero" and a.i for node in nodes for a in node.attribute)

    @cached_property
    def small_constants(self) -> dict[str, Array]:
        constants = {
            name: self.array(tensor)
            for name, tensor in traverse.named_tensors(self.proto)
            if math.prod(tensor.dims) <= FEW_NUMBERS and tensor.data_type != TensorProto.STRING
        }
        for node in (node for node in traverse.all_nodes(self.proto) if node.op_type == "Constant"):
            for a in node.attribute:
                if a.name.startswith(("value_float", "value_int")) and not a.ref_attr_name:
                    constants[node.output[0]] = np.array(helper.get_attribute_value(a))
        return constants

    @cached_property
    def sizing(self) -> set[str]:
        """The tensors that follow from constants and sizes alone, and lead to a Cast to an integer."""
        nodes, data, found = self.proto.graph.node[:] if "Cast" in self.operators else [], {*self.required}, set[str]()
        for node in nodes:
            if node.op_type not in MEASURING and not data.isdisjoint(traverse.reads(node)):
                data.update(node.output)
        for node in reversed(nodes):
            truncates = node.op_type == "Cast" and any(a.name == "to" and a.i in INDEX_TYPES for a in node.attribute)
            if data.isdisjoint(node.output) and node.op_type not in MEASURING:
                found.update(node.input if truncates or not found.isdisjoint(node.output) else ())
        return found - {""}

    @cached_property
    def strings(self) -> list[str]:
        """The texts that its nodes list or store, such as the keys of a LabelEncoder."""
        attributes = (a for node in traverse.all_nodes(self.proto) for a in node.attribute)
        listed = (text for a in attributes for text in ([a.s] if a.name == "value_string" else a.strings))
        stored = (text for tensor in traverse.tensors(self.proto) for text in tensor.string_data)
        return list(dict.fromkeys(text.decode(errors="replace") for text in (*listed, *stored)))

    def draws(self, node: NodeProto) -> bool:
        """Whether the node draws random numbers. A Dropout does if it may be in training mode."""
        if node.op_type == "Dropout" and any(node.input[2:]):
            return node.input[2] in self.inputs or bool(np.any(self.small_constants.get(node.input[2], True)))
        return node.op_type.startswith(RANDOM)

    @cached_property
    def initializers(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}

    def shared_array(self, tensor: TensorProto) -> Array:
        """It may not be written to. A small one is kept."""
        small = self.decoded(tensor, lambda t: self.array(t) if math.prod(t.dims) <= SMALL else None)
        return self.array(tensor) if small is None else small

    def array(self, tensor: TensorProto) -> Array:
        """Large float weights in a file are mapped, so that only what is used is read."""
        if tensor.data_location == TensorProto.EXTERNAL and tensor.data_type in MAPPED_TYPES and 0 not in tensor.dims:
            place, dtype = ExternalDataInfo(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
            mapped = np.memmap(Path(self.folder, place.location), dtype, "r", place.offset or 0, tuple(tensor.dims))
            return np.asarray(mapped) if mapped.size > SMALL else np.array(mapped)
        return numpy_helper.to_array(loaded(tensor, self.folder))

    def with_weights(self, but: Container[str] = ()) -> ModelProto:
        """With its external data inside, but for the named tensors, which the caller supplies."""
        if not self.folder:
            return self.proto
        proto = copy.deepcopy(self.proto)
        for tensor in traverse.tensors(proto):
            if tensor.name in but:
                del tensor.external_data[:]
                tensor.external_data.add(key="location", value="supplied")
            elif tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(loaded(tensor, self.folder))
        return proto

    def accepted(self, feed: Feed) -> Feed:
        """What a runtime is given: its own inputs, in their own types."""
        with np.errstate(over="ignore"):
            return {name: np.asarray(feed[name], dtype) for name, dtype in self.input_types.items() if name in feed}
