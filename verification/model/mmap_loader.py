"""Reads a model file without its large weights, which then count as external data that lies in the file itself.

A protobuf parser would copy them all into memory, twice. This walks the three levels of fields that lead to them.
"""

import math
import mmap
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, helper

from .model import MAPPED_TYPES, SMALL

FIXED_LENGTHS = {1: 8, 5: 4}  # by wire type
VARINT, DELIMITED = 0, 2
WHOLE_BYTES = *MAPPED_TYPES, TensorProto.INT8, TensorProto.UINT8


def read_lean(path: Path) -> ModelProto:
    """Raises DecodeError."""
    proto = ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for number, whole, graph in _fields(content, slice(0, len(content))):
            if number != ModelProto.GRAPH_FIELD_NUMBER:
                proto.MergeFromString(content[whole])
                continue
            proto.graph.SetInParent()
            for number, whole, tensor in _fields(content, graph):
                if number == GraphProto.INITIALIZER_FIELD_NUMBER and tensor.stop - tensor.start > SMALL:
                    proto.graph.initializer.append(_tensor(content, tensor, path.name))
                else:
                    proto.graph.MergeFromString(content[whole])
    return proto


def _tensor(content: mmap.mmap, span: slice, location: str) -> TensorProto:
    fields = list(_fields(content, span))
    raw = next((payload for number, _, payload in fields if number == TensorProto.RAW_DATA_FIELD_NUMBER), None)
    tensor = TensorProto.FromString(b"".join(content[whole] for _, whole, payload in fields if payload is not raw))
    if raw is None:
        return tensor
    count, length = math.prod(list(tensor.dims)), raw.stop - raw.start
    width = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize if tensor.data_type in WHOLE_BYTES else 0
    if count <= SMALL or count * width != length:
        tensor.raw_data = content[raw]
        return tensor
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in ("location", location), ("offset", raw.start), ("length", length):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _fields(content: mmap.mmap, span: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each field's number, its bytes, and those of its payload."""
    place = span.start

    def varint() -> int:
        nonlocal place
        value = 0
        for shift, byte in enumerate(content[place : min(place + 10, span.stop)]):
            value, place = value | (byte & 127) << 7 * shift, place + 1
            if byte < 128:
                return value
        raise DecodeError

    while (start := place) < span.stop:
        number, wire = divmod(varint(), 8)
        length = varint() * (wire == DELIMITED) if wire in (VARINT, DELIMITED) else FIXED_LENGTHS.get(wire, span.stop)
        if (place := place + length) > span.stop:
            raise DecodeError
        yield number, slice(start, place), slice(place - length, place)
