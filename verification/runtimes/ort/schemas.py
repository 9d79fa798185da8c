"""The operators that ONNX Runtime defines in domains of its own."""

from functools import cache

DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")


@cache
def defined() -> frozenset[str]:
    return frozenset(name for name in _attributes() if name.rpartition("::")[0] in DOMAINS)


@cache
def _attributes() -> dict[str, dict[str, int]]:
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    found: dict[str, dict[str, int]] = {}
    for schema in get_all_operator_schema():
        kinds = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
        found.setdefault(f"{schema.domain}::{schema.name}".removeprefix("::"), {}).update(kinds)
    return found


def attributes(operator: str) -> dict[str, int]:
    """The type of each that some version of it has, the standard's operators included."""
    return _attributes().get(operator, {})


def installed_version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)
