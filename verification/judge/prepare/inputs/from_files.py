"""Inputs as people have them: .npz, .npy and .pb files, ONNX's test_data_set folders, and Polygraphy's JSON."""

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, TypeProto, helper, numpy_helper

from fusecheck.fusions.ir.external_data import loaded

from ....base.dtypes import is_float, type_text
from ....base.errors import BadInput
from ....base.text import counted
from ....model.external_data import check_data
from ....model.model import Array, Feed, Model
from ....privacy.quotes import without_values
from .input_shapes import Dims

SINGLE_TENSORS = ".npy", ".pb"
Named = list[tuple[str, Array]]


def from_files(paths: Sequence[Path], model: Model, dims: Dims) -> list[tuple[str, Feed]]:
    """Each set of inputs, with where it came from. As many single tensors as the model has inputs make one set."""
    singles, size = [path for path in paths if path.suffix in SINGLE_TENSORS], max(len(model.required), 1)
    sets = []
    for start in range(0, len(singles), size):
        group = singles[start : start + size]
        source, named = ", ".join(map(str, group)), [entry for path in group for entry in _read(path)[0]]
        sets.append((source, fitted(named, model, dims, source, by_name=False)))
    for path in _with_sets_apart([path for path in paths if path not in singles]):
        sets += [(str(path), fitted(named, model, dims, str(path), path.is_file())) for named in _read(path)]
    return sets


def for_either(paths: Sequence[Path], model: Model, whole: Model, dims: Dims) -> list[tuple[str, Feed]]:
    """The inputs of `model`. They may be those of the `whole` one, of which it has dropped some."""
    try:
        return from_files(paths, model, dims)
    except BadInput:
        if model is whole:
            raise
    sets = from_files(paths, whole, dims)
    return [(source, {name: x for name, x in feed.items() if name in model.inputs}) for source, feed in sets]


def input_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Every file that `from_files` may read."""
    for path in _with_sets_apart(paths):
        yield from path.iterdir() if path.is_dir() else [path]


def _with_sets_apart(paths: Sequence[Path]) -> list[Path]:
    return [each for path in paths for each in sorted(path.glob("test_data_set_*")) or [path]]


def _read(path: Path) -> list[Named]:
    """The sets of arrays in a file or a folder."""
    try:
        if path.is_dir():
            return [list(_tensors(path))]
        if path.suffix == ".pb":
            name, array = _tensor(path)
            return [[(name or path.stem, array)]]
        if path.suffix == ".json":
            return _polygraphy_sets(path)
        with path.open("rb") as file:
            if path.suffix == ".npy":
                return [[(path.stem, np.lib.format.read_array(file))]]
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not an .npz archive, an .npy, .pb or .json file, or a test_data_set folder")
        with np.load(path) as archive:
            return [[(name, np.asarray(array)) for name, array in archive.items()]]
    except (OSError, ValueError, TypeError, KeyError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or without_values(str(error))
        raise BadInput(f"cannot read the inputs {path}: {cause}") from error


def _polygraphy_sets(path: Path) -> list[Named]:
    """`--save-inputs` writes a list of sets, in which each array is an .npy file in base64."""

    def decoded(entry: dict[str, Any]) -> Any:
        if not isinstance(entry.get("array"), str):
            return entry
        return np.lib.format.read_array(io.BytesIO(base64.b64decode(entry["array"], validate=True)))

    content = json.loads(path.read_bytes(), object_hook=decoded)
    sets = content if isinstance(content, list) else [content]
    if not sets or not all(isinstance(s, dict) and all(isinstance(a, np.ndarray) for a in s.values()) for s in sets):
        raise ValueError("it is not a list of NumPy inputs, as Polygraphy's --save-inputs writes it")
    return [list(each.items()) for each in sets]


def _tensor(file: Path) -> tuple[str, Array]:
    tensor = onnx.load_tensor(file)
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise ValueError(f"{file.name} holds no tensor")
    if tensor.data_location == TensorProto.EXTERNAL:
        check_data(file, tensor)
    return tensor.name, numpy_helper.to_array(loaded(tensor, str(file.parent)))


def _tensors(folder: Path) -> Iterator[tuple[str, Array]]:
    if not (files := sorted(folder.glob("input_*.pb"), key=lambda file: (len(file.name), file.name))):
        raise ValueError("the folder has no input_0.pb")
    return map(_tensor, files)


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
    """NumPy saves float64 and int64 unless told otherwise, so another type of the same kind is converted."""
    tensor = type_.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    if dtype is not None and dtype.kind == "V" and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        array = array.view(dtype)  # NumPy saves bfloat16, float8 and int4 as bare bytes
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    shape_fits = len(sizes) == array.ndim and all(size in (None, n) for size, n in zip(sizes, array.shape, strict=True))
    if dtype is None or not _is_convertible(array, dtype) or (tensor.HasField("shape") and not shape_fits):
        raise BadInput(f"{what} is {array.dtype}{list(array.shape)}, and the model takes {type_text(type_)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if is_float(dtype):  # rounding is no error, but an overflow is, which a type without infinity makes NaN
            lost = np.isfinite(array) & ~np.isfinite(converted)
        else:
            lost = converted.astype(array.dtype) != array if dtype.kind in "bV" else converted != array
    if lost.any():
        raise BadInput(f"{what} holds values beyond the range of {dtype}")
    return converted


def _is_convertible(array: Array, dtype: np.dtype[Any]) -> bool:
    if is_float(dtype):
        return is_float(array.dtype)
    if dtype.kind == "b":  # a mask is often saved as 0 and 1
        return array.dtype.kind in "biuf"
    if "int" in dtype.name:
        return "int" in array.dtype.name
    return array.dtype.kind in ("UO" if dtype.kind == "O" else dtype.kind)
