"""The runtimes of one process, by name. Each starts when it is first asked for."""

from collections.abc import Sequence
from functools import partial
from types import MappingProxyType

from ..base.errors import BadInput, Unavailable
from . import worker
from .directml.provider import DirectML
from .ort.provider import Provider
from .runtime import Runtime

PROVIDERS = MappingProxyType({"directml": worker.DIRECTML, "cpu": worker.CPU})


class Runtimes:
    def __init__(self) -> None:
        self._started: dict[str, Runtime] = {}

    def get(self, name: str) -> Runtime:
        """Raises Unavailable."""
        if name not in self._started:
            cpu = partial(self.get, "cpu")
            self._started[name] = (
                DirectML(cpu) if name == "directml" else Provider(name, PROVIDERS.get(name, name), cpu)
            )
        return self._started[name]

    def select(self, requested: Sequence[str], strict: bool = False) -> tuple[list[Runtime], dict[str, str]]:
        """The runtimes to use, and why each default one that is left out cannot run. If `strict`, none may be."""
        if requested:
            return [self.get(name) for name in dict.fromkeys(map(canonical, requested))], {}
        usable, absent = [], {}
        for name in PROVIDERS:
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


def canonical(name: str) -> str:
    """The one name of a runtime that may also be called by its provider."""
    if name.lower() in PROVIDERS:
        return name.lower()
    short = {provider: short for short, provider in PROVIDERS.items()}
    if name in short or name.endswith("ExecutionProvider"):
        return short.get(name, name)
    import onnxruntime

    for provider in onnxruntime.get_all_providers():
        if provider.lower() == f"{name.lower()}executionprovider":
            return str(short.get(provider, provider))
    raise BadInput(f"unknown runtime {name!r}; use directml, cpu or the name of an ONNX Runtime provider")
