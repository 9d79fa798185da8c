"""The runtimes of one process, by name. Each starts when it is first asked for."""

import re
import shutil
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import MappingProxyType

from ..base.errors import BadInput, Unavailable
from .directml.provider import DIRECTML
from .ort.backend import Backend
from .ort.provider import CPU, Provider
from .runtime import Runtime
from .webgpu.provider import WEBGPU

BACKENDS = MappingProxyType({backend.name: backend for backend in (DIRECTML, WEBGPU, CPU)})
DEFAULT_RUNTIMES = DIRECTML.name, CPU.name  # the first is the one that `audit` takes
SUFFIX = "ExecutionProvider"


class Runtimes:
    def __init__(self) -> None:
        self._started: dict[str, Runtime] = {}

    def get(self, name: str) -> Runtime:
        """Raises Unavailable."""
        if name not in self._started:
            backend = backend_of(name)
            self._started[name] = (backend.runtime or Provider)(name, backend, partial(self.get, CPU.name))
        return self._started[name]

    def select(self, requested: Sequence[str], strict: bool = False) -> tuple[list[Runtime], dict[str, str]]:
        """The runtimes to use, and why each default one that is left out cannot run. If `strict`, none may be."""
        if requested:
            return [self.get(name) for name in dict.fromkeys(map(canonical, requested))], {}
        usable, absent = [], {}
        for name in DEFAULT_RUNTIMES:
            try:
                usable.append(self.get(name))
            except Unavailable as error:
                if strict:
                    raise
                absent[name] = str(error)
        return usable, absent

    def close(self) -> None:
        while self._started:
            self._started.popitem()[1].close()


def backend_of(name: str) -> Backend:
    """For a canonical name. Any other provider than ours needs nothing but its name."""
    name = name.partition("@")[0]
    short = name.removesuffix(SUFFIX)
    return BACKENDS.get(name) or Backend(name, short, name, _plugin(short))


def canonical(name: str) -> str:
    """The one name of a runtime. It may be called by its provider, and followed by @ and a Python."""
    name, at, python = name.partition("@")
    if at and not (python := shutil.which(Path(python).expanduser()) or (python if Path(python).is_file() else "")):
        raise BadInput(f"the runtime {name}@PYTHON needs the path of a Python, such as env/bin/python")
    # A link is not followed, since that would leave a virtual environment.
    return _canonical(name, bool(at)) + (f"@{Path(python).absolute()}" if at else "")


def _canonical(name: str, elsewhere: bool) -> str:
    ours = {key.lower(): each.name for each in BACKENDS.values() for key in (each.name, each.provider)}
    if name.lower() in ours or name.endswith(SUFFIX):
        return ours.get(name.lower(), name)
    import onnxruntime

    for provider in onnxruntime.get_all_providers():
        if provider.lower() == f"{name}{SUFFIX}".lower():
            return str(ours.get(provider.lower(), provider))
    if re.fullmatch(r"[\w-]+", name) and (elsewhere or find_spec(_plugin(name))):
        return f"{name}{SUFFIX}"
    known = ", ".join(BACKENDS)
    raise BadInput(f"unknown runtime {name!r}; use {known}, or the name of an ONNX Runtime provider or plugin")


def _plugin(name: str) -> str:
    """By the convention for the packages of plugins."""
    return "onnxruntime_ep_" + re.sub(r"\W", "_", name.lower())
