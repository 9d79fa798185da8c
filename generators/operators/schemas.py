"""The operators' schemas, standard and contrib, as the installed ONNX Runtime has them."""

from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

FIRST_OPSET, USUAL_OPSET, LAST_OPSET = 7, 21, 24
# The plainest first.
TYPES = {
    "float": "float32",
    "float16": "float16",
    **{name: name for name in ("int64", "int32", "uint8", "int8", "bool", "uint32", "int16", "uint16", "uint64")},
    "double": "float64",
}
Schema = Any


@cache
def operators() -> dict[str, dict[int, Schema]]:
    """For each, its schema at each opset in which it changed. The newest that every provider knows comes first."""
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    found: dict[str, dict[int, Schema]] = defaultdict(dict)
    for schema in sorted(get_all_operator_schema(), key=lambda schema: schema.since_version):
        if schema.domain == "com.microsoft":
            found[f"{schema.domain}::{schema.name}"] = {USUAL_OPSET: schema}
        elif not schema.domain and schema.since_version <= LAST_OPSET and not schema.deprecated:
            found[schema.name][max(schema.since_version, FIRST_OPSET)] = schema
    return {
        name: dict(sorted(versions.items(), key=lambda entry: (entry[0] > USUAL_OPSET, -entry[0])))
        for name, versions in sorted(found.items())
    }


def types_of(schema: Schema, parameter: Any) -> list[np.dtype[Any]]:
    """Those that an input or output may have, and that NumPy has."""
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    allowed = constraints.get(parameter.typeStr, [parameter.typeStr])
    return [np.dtype(dtype) for name, dtype in TYPES.items() if f"tensor({name})" in allowed]
