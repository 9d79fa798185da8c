"""Reads a stored tensor, wherever its bytes are."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo


@cache
def _bits(data_type: int) -> int:
    """Of one element, as it is stored: eight elements take that many bytes."""
    return len(numpy_helper.from_array(np.zeros(8, helper.tensor_dtype_to_np_dtype(data_type))).raw_data)


def stored_length(tensor: TensorProto) -> int:
    """In bytes. It follows from the type and the shape, since the `length` of external data is optional."""
    return -(-math.prod(tensor.dims) * _bits(tensor.data_type) // 8)


def loaded(tensor: TensorProto, folder: str) -> TensorProto:
    """`tensor` itself stays external. The caller has checked that its file belongs to the model."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    place = ExternalDataInfo(tensor)
    with Path(folder, place.location).open("rb") as file:
        file.seek(place.offset or 0)
        content = file.read(stored_length(tensor))
    return TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
