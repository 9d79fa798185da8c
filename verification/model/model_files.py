"""Opens and saves users' model files. Weights in external files stay on disk."""

import re
import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import FunctionProto, GraphProto, ModelProto, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from fusecheck.fusions.ir.external_data import loaded
from fusecheck.fusions.ir.inlined_size import MOST_NODES, beyond_limits

from ..base.errors import BadInput
from ..base.files import is_same_file, replacing, write
from . import traverse
from .external_data import check_data, copy_data, data_files, external_tensors
from .mmap_loader import read_lean
from .model import BINARY, MOST_TRIPS, Model, format_of

DEEPEST_NESTING = 24
ORT_FORMAT = "it is in ONNX Runtime's .ort format; give the .onnx model that it was made from"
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
        problem = ORT_FORMAT if start[4:8] == b"ORTM" else problem
        if path.stat().st_size >= onnx.checker.MAXIMUM_PROTOBUF:
            problem = problem or "it is over 2 GB, which only a model with external data can be"
        if problem or not start:
            raise BadInput(f"{path} is not an ONNX model: {problem or 'it is empty'}")
        proto = _parsed(path, lean)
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
    for (name, limit), found in zip(newest.items(), (traverse.opset(proto), proto.ir_version), strict=True):
        if found > limit:
            raise BadInput(f"{path} has {name} {found}, and the installed onnx {onnx.__version__} knows up to {limit}")
    _check_size(path, proto)
    for tensor in external_tensors(proto):
        check_data(path, tensor)
    return Model(proto, path, most_trips)


def _parsed(path: Path, lean: bool) -> ModelProto:
    if (form := format_of(path)) == BINARY:
        return read_lean(path) if lean else onnx.load(path, form, load_external_data=False)
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls one of its formats experimental
            return onnx.load_model_from_string(path.read_text("utf-8-sig"), form)
    except (UnicodeError, json_format.ParseError, text_format.ParseError, onnx.parser.ParseError) as error:
        # A parser quotes the line at which it stopped, and that may be one of weights.
        line = re.search(r"\bline:? (\d+)|^(\d+):\d+ ", str(error))
        cause = f"see line {line[1] or line[2]}" if line else "it cannot be parsed"
        raise BadInput(f"{path} is not an ONNX model in the {form} format that its suffix names: {cause}") from error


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
            [graph for body in bodies for node in body.node for graph in traverse.subgraphs(node)],
            depth + 1,
        )
    if excess := beyond_limits(proto):
        raise BadInput(f"{path} {excess}")


def files_of(model: Model) -> list[Path]:
    """Its own file, if it has one, and those of its external data."""
    file = model.path or model.origin
    return [file, *data_files(model.proto, model.folder)] if file else []


def replaces_itself(model: Model, path: Path) -> bool:
    """Whether `path` is the model's own file by its own name, and not by a link."""
    return bool(
        model.path and Path(path.name) == Path(model.path.name) and is_same_file(path.parent, model.path.parent)
    )


def data_file_for(model: Model, path: Path, share: bool) -> Path | None:
    """Where the model's external data is copied when it is saved as `path`. None if it has none, or keeps its own."""
    if path.suffix == ".ort":
        raise BadInput(f"cannot write {path}: the result is ONNX, which ONNX Runtime would misread under that suffix")
    sources = data_files(model.proto, model.folder)
    if not sources or replaces_itself(model, path):
        return None
    if not share:
        return path.with_name(f"{path.name}.data")
    # Loaders refuse data that a link leads out of the model's folder, as in a download cache.
    inside = all(source.resolve().is_relative_to(path.parent.resolve()) for source in sources)
    if not (inside and is_same_file(path.parent, Path(model.folder))):
        raise BadInput(f"{path} cannot share the weights of {model.name}: they must be files in its own folder")
    return None


def save(model: Model, path: Path, share: bool = False) -> None:
    """In the format that the suffix names. External data is copied to `path`.data, unless it is to be shared."""
    own = files_of(model)[:1]
    if not (data := data_file_for(model, path, share)):
        write(path, _serialized(model.proto, path), own)
        return
    with replacing(path, own) as file, replacing(data, data_files(model.proto, model.folder)) as weights:
        for tensor in external_tensors(model.proto):
            copy_data(tensor, model.folder, weights, data.name)
        file.write(_serialized(model.proto, path))
        file.flush()


def save_derived(model: Model, path: Path) -> None:
    """Save what was made of a lean model. Weights that lay in that model's own file go into this one's."""
    for tensor in external_tensors(model.proto):
        if model.origin and ExternalDataInfo(tensor).location == model.origin.name:
            tensor.CopyFrom(loaded(tensor, model.folder))
    save(model, path)


def _serialized(proto: ModelProto, path: Path) -> bytes:
    content: bytes = onnx.serialization.registry.get(format_of(path)).serialize_proto(proto)
    if format_of(path) == "onnxtxt" and not _keeps_tensors(proto, content.decode()):
        raise BadInput(f"cannot write {path}: ONNX's text syntax cannot hold this model's tensors; use .onnx")
    return content


def _keeps_tensors(proto: ModelProto, text: str) -> bool:
    """The printer leaves out what it has no syntax for, such as sparse tensors and the numbers of some types."""

    def contents(model: ModelProto) -> list[object]:
        return [
            t.external_data or numpy_helper.to_array(t).tobytes()
            for t in traverse.tensors(model)
            if t.data_type != t.STRING
        ]

    try:
        return contents(onnx.parser.parse_model(text)) == contents(proto)
    except (onnx.parser.ParseError, ValueError):
        return False
