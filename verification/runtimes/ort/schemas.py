"""The operators that ONNX Runtime defines in domains of its own."""

from functools import cache

DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")


@cache
def defined() -> frozenset[str]:
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return frozenset(f"{s.domain}::{s.name}" for s in get_all_operator_schema() if s.domain in DOMAINS)


def installed_version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)
