"""Weights that a model keeps in other files: whether they are there and its own, and copying them."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo

from fusecheck.fusions.ir.external_data import stored_length

from ..base.errors import BadInput
from . import traverse

CHUNK = 1 << 23
PAGE = 1 << 16  # Windows maps a file in steps of this size


def external_tensors(proto: ModelProto) -> list[TensorProto]:
    return [tensor for tensor in traverse.tensors(proto) if tensor.data_location == TensorProto.EXTERNAL]


def data_files(proto: ModelProto, folder: str) -> list[Path]:
    return list(dict.fromkeys(Path(folder, ExternalDataInfo(tensor).location) for tensor in external_tensors(proto)))


def check_data(path: Path, tensor: TensorProto) -> None:
    """Refuse data that is missing or short, or that lies outside the folder of the file `path`, which names it."""
    try:
        place, needed = ExternalDataInfo(tensor), stored_length(tensor)
        file = (path.parent / place.location).resolve()
        if place.length and place.length != needed:
            raise ValueError(f"it has {place.length} bytes, and its shape needs {needed}")
    except (ValueError, KeyError, OSError, RuntimeError) as error:
        raise BadInput(f"{path} describes the external data of {tensor.name!r} wrongly: {error}") from error
    # A download cache links both the model and its data into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    if not any(map(file.is_relative_to, folders)) or Path(place.location).is_absolute():
        raise BadInput(f"{path} keeps weights in {place.location!r}, which is outside its folder")
    if not file.is_file():
        raise BadInput(f"{path} keeps weights in {place.location!r}, which is missing")
    if needed and file.stat().st_size < (place.offset or 0) + needed:
        raise BadInput(f"{path} keeps weights in {place.location!r}, which is truncated or a Git LFS pointer")


def copy_data(tensor: TensorProto, folder: str, weights: BinaryIO, name: str) -> None:
    """Append its bytes to the file `weights`, which is called `name`, and point the tensor there."""
    place, length = ExternalDataInfo(tensor), stored_length(tensor)
    del tensor.external_data[:]
    if not length:  # loaders read a length of 0 as the rest of the file
        tensor.data_location = TensorProto.DEFAULT
        return
    weights.write(bytes(-weights.tell() % (PAGE if length > 16 * PAGE else 64)))
    for key, value in ("location", name), ("offset", weights.tell()), ("length", length):
        tensor.external_data.add(key=key, value=str(value))
    with Path(folder, place.location).open("rb") as source:
        source.seek(place.offset or 0)
        weights.writelines(_chunks(source, length))


def _chunks(source: BinaryIO, length: int) -> Iterator[bytes]:
    return (source.read(min(CHUNK, length - start)) for start in range(0, length, CHUNK))
