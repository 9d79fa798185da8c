"""Element types."""

from functools import cache
from typing import Any

import numpy as np
from onnx import TypeProto, helper


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def type_text(type_: TypeProto) -> str:
    if (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({type_text(getattr(type_, kind).elem_type)})"
    tensor = type_.tensor_type
    if not tensor.elem_type:
        return type_.WhichOneof("value") or "untyped"
    dims = [str(dim.dim_value) if dim.HasField("dim_value") else dim.dim_param or "?" for dim in tensor.shape.dim]
    shape = f"[{', '.join(dims)}]" if tensor.HasField("shape") else " of unknown rank"
    return f"{helper.tensor_dtype_to_np_dtype(tensor.elem_type)}{shape}"
