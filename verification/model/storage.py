"""Opens and saves users' model files. Weights in external files stay on disk."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo

from . import walking
from .errors import BadInput
from .files import replacing
from .lean import read_lean
from .model import MOST_TRIPS, Model

MOST_NODES = 1_000_000
DEEPEST_NESTING = 24
DEEPEST_CALLS = 64
CHUNK = 1 << 23
PAGE = 1 << 16  # Windows maps a file in steps of this size
SIGNATURES = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the model with: git lfs pull",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint; export it to ONNX first",
    b"\x80": "it is a pickle, such as a PyTorch checkpoint; export it to ONNX first",
}


def load(path: Path, most_trips: int = MOST_TRIPS, lean: bool = False) -> Model:
    """A `lean` model, which must not be saved, leaves its large weights in its own file too."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
        problem = next((why for signature, why in SIGNATURES.items() if start.startswith(signature)), "")
        if path.stat().st_size >= onnx.checker.MAXIMUM_PROTOBUF:
            problem = problem or "it is over 2 GB, which only a model with external data can be"
        if problem or not start:
            raise BadInput(f"{path} is not an ONNX model: {problem or 'it is empty'}")
        proto = read_lean(path) if lean else onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        if "alloc" in str(error).lower():
            raise MemoryError from error
        causes = f"it is truncated, in another format, or nests subgraphs more than {DEEPEST_NESTING} deep"
        raise BadInput(f"{path} is not an ONNX model: {causes}") from error
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise BadInput(f"{path} is not an ONNX model: it is truncated, or has no graph or no opset")
    newest = {"opset": onnx.defs.onnx_opset_version(), "IR version": onnx.IR_VERSION}
    for (name, limit), found in zip(newest.items(), (walking.opset(proto), proto.ir_version), strict=True):
        if found > limit:
            raise BadInput(f"{path} has {name} {found}, and the installed onnx {onnx.__version__} knows up to {limit}")
    _check_size(path, proto)
    for tensor in walking.tensors(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            _check_external(path, tensor)
    return Model(proto, path, most_trips)


def _check_size(path: Path, proto: ModelProto) -> None:
    bodies: list[GraphProto | FunctionProto] = [proto.graph, *proto.functions]
    nodes = depth = 0
    while bodies:
        nodes += sum(len(body.node) for body in bodies)
        if nodes > MOST_NODES or depth > DEEPEST_NESTING:
            raise BadInput(
                f"{path} is beyond the limits of {MOST_NODES:,} nodes and {DEEPEST_NESTING} nested subgraphs"
            )
        bodies, depth = (
            [graph for body in bodies for node in body.node for graph in walking.subgraphs(node)],
            depth + 1,
        )
    callees = {
        (f.domain, f.name, f.overload): {(n.domain, n.op_type, n.overload) for n in walking.nested(f.node)}
        for f in proto.functions
    }
    level = set(callees)
    for _ in range(DEEPEST_CALLS):
        level = {callee for caller in level for callee in callees[caller] if callee in callees}
    if level:
        raise BadInput(f"{path} has functions that call themselves, or are nested more than {DEEPEST_CALLS} deep")


def _place(tensor: TensorProto) -> tuple[str, int, int]:
    place = ExternalDataInfo(tensor)
    size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return place.location, place.offset or 0, size if place.length is None else place.length


def _check_external(path: Path, tensor: TensorProto) -> None:
    try:
        location, offset, length = _place(tensor)
        file = (path.parent / location).resolve()
    except (ValueError, KeyError, OSError, RuntimeError) as error:
        raise BadInput(f"{path} describes the external data of {tensor.name!r} wrongly: {error}") from error
    # A download cache links both the model and its data into one other folder.
    if (
        not any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent))
        or Path(location).is_absolute()
    ):
        raise BadInput(f"{path} keeps weights in {location!r}, which is outside its folder")
    if not file.is_file():
        raise BadInput(f"{path} keeps weights in {location!r}, which is missing")
    if file.stat().st_size < offset + length:
        raise BadInput(f"{path} keeps weights in {location!r}, which is truncated or a Git LFS pointer")


def save(model: Model, path: Path) -> None:
    """Beside its source, a model shares the source's external data. Elsewhere it gets a copy, as `path`.data."""
    external = [tensor for tensor in walking.tensors(model.proto) if tensor.data_location == TensorProto.EXTERNAL]
    sources = {Path(model.folder, _place(tensor)[0]).resolve() for tensor in external}
    data = path.with_name(f"{path.name}.data")
    moves = bool(external) and path.parent.resolve() != Path(model.folder).resolve()
    if path.resolve() in sources or (moves and data.resolve() in sources):
        raise BadInput(f"cannot write {path}: that would overwrite the weights of {model.path}")
    with replacing(path) as file:
        if not moves:
            file.write(model.proto.SerializeToString())
            return
        with replacing(data) as weights:
            for tensor in external:
                _move(tensor, model.folder, weights, data.name)
            file.write(model.proto.SerializeToString())
            file.flush()


def _move(tensor: TensorProto, folder: str, weights: BinaryIO, name: str) -> None:
    location, offset, length = _place(tensor)
    weights.write(bytes(-weights.tell() % (PAGE if length > 16 * PAGE else 64)))
    place = {"location": name, "offset": weights.tell(), "length": length}
    with Path(folder, location).open("rb") as source:
        source.seek(offset)
        weights.writelines(_chunks(source, length))
    del tensor.external_data[:]
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def _chunks(source: BinaryIO, length: int) -> Iterator[bytes]:
    return (source.read(min(CHUNK, length - start)) for start in range(0, length, CHUNK))
