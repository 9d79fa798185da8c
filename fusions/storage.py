"""Reads a stored tensor, wherever its bytes are."""

from pathlib import Path

from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo


def loaded(tensor: TensorProto, folder: str) -> TensorProto:
    """`tensor` itself stays external. The caller has checked that its file belongs to the model."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    place = ExternalDataInfo(tensor)
    with Path(folder, place.location).open("rb") as file:
        file.seek(place.offset or 0)
        content = file.read(place.length or -1)
    return TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=content)
