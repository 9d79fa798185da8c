"""Inputs as people have them: .npz and .npy files, and ONNX's test_data_set folders."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TypeProto, helper, numpy_helper

from .errors import BadInput
from .model import Array, Feed, Model
from .numbers import is_float
from .shapes import Dims
from .text import counted, type_text

SAME_KINDS = {"i": "iu", "u": "iu", "O": "UO"}
Named = list[tuple[str, Array]]


def from_files(paths: Sequence[Path], model: Model, dims: Dims) -> list[tuple[str, Feed]]:
    """Each set of inputs, with where it came from. As many .npy files as the model has inputs make one set."""
    singles, size = [path for path in paths if path.suffix == ".npy"], max(len(model.required), 1)
    groups = [singles[start : start + size] for start in range(0, len(singles), size)]
    groups += [[each] for path in paths if path not in singles for each in _sets(path)]
    sets = []
    for group in groups:
        source, named = ", ".join(map(str, group)), [entry for path in group for entry in _read(path)]
        is_archive = group[0].is_file() and group[0] not in singles
        sets.append((source, fitted(named, model, dims, source, is_archive)))
    return sets


def _sets(path: Path) -> list[Path]:
    return sorted(path.glob("test_data_set_*")) or [path]


def _read(path: Path) -> Named:
    try:
        if path.is_dir():
            return list(_tensors(path))
        with path.open("rb") as file:
            if path.suffix == ".npy":
                return [(path.stem, np.lib.format.read_array(file))]
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive, an .npy file or a test_data_set folder")
        with np.load(path) as archive:
            return [(name, np.asarray(array)) for name, array in archive.items()]
    except (OSError, ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise BadInput(f"cannot read the inputs {path}: {getattr(error, 'strerror', None) or error}") from error


def _tensors(folder: Path) -> Iterator[tuple[str, Array]]:
    if not (files := sorted(folder.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))):
        raise ValueError("the folder has no input_0.pb")
    for tensor in map(onnx.load_tensor, files):
        yield tensor.name, numpy_helper.to_array(tensor, str(folder))


def fitted(named: Named, model: Model, dims: Dims, source: str, by_name: bool = True) -> Feed:
    """Arrays whose names were not chosen, and fit no input, are taken in their order."""
    misfit = f"{source} does not fit {model.name}"
    required, declared, given = model.required, model.required | model.overridable, dict(named)
    if declared and not named:
        raise BadInput(f"{misfit}: it holds no arrays")
    if given.keys().isdisjoint(declared) and not (by_name and not all(name.startswith("arr_") for name in given)):
        if len(named) != len(required):
            wanted = f"{counted(len(required), 'input')}: {', '.join(map(repr, required))}"
            raise BadInput(f"{misfit}: it holds {counted(len(named), 'array')}, and the model takes {wanted}")
        given = {name: array for name, (_, array) in zip(required, named, strict=True)}
    if missing := [name for name in required if name not in given]:
        lack = f"{missing[0]!r}, of {type_text(required[missing[0]])}"
        raise BadInput(f"{misfit}: it lacks the input {lack}, and has {', '.join(map(repr, given))}")
    if extra := [name for name in given if name not in declared]:
        raise BadInput(f"{misfit}: the model has no input {extra[0]!r}")
    feed = {name: _converted(np.asarray(array), declared[name], f"{misfit}: {name!r}") for name, array in given.items()}
    for name, symbol, size in _open_sizes(model, feed):
        if dims.get(symbol, size) != size:
            raise BadInput(f"{misfit}: {name!r} has {symbol} = {size}, and --dim says {dims[symbol]}")
    return feed


def _open_sizes(model: Model, feed: Feed) -> Iterator[tuple[str, str, int]]:
    for name, type_ in model.required.items():
        dims = zip(type_.tensor_type.shape.dim, feed[name].shape, strict=False)
        yield from ((name, dim.dim_param, size) for dim, size in dims if dim.dim_param)


def disagreement(model: Model, feed: Feed) -> str:
    """Two inputs that size one dimension differently. Exporters reuse names, so alone that is no error."""
    first: dict[str, tuple[str, int]] = {}
    for name, symbol, size in _open_sizes(model, feed):
        other, expected = first.setdefault(symbol, (name, size))
        if size != expected:
            return f"{name!r} has {symbol} = {size}, and {other!r} has {expected}"
    return ""


def _converted(array: Array, type_: TypeProto, what: str) -> Array:
    """NumPy saves float64 and int64 unless told otherwise, so a wider type of the same kind is converted."""
    tensor = type_.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    shape_fits = len(sizes) == array.ndim and all(size in (None, n) for size, n in zip(sizes, array.shape, strict=True))
    kinds = "" if dtype is None else "f" if is_float(dtype) else SAME_KINDS.get(dtype.kind, dtype.kind)
    if (
        dtype is None
        or (array.dtype != dtype and array.dtype.kind not in kinds)
        or (tensor.HasField("shape") and not shape_fits)
    ):
        raise BadInput(f"{what} is {array.dtype}{list(array.shape)}, and the model takes {type_text(type_)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if (np.isinf(converted) != np.isinf(array) if kinds == "f" else converted != array).any():
        raise BadInput(f"{what} holds values beyond the range of {dtype}")
    return converted
