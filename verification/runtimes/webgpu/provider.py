"""ONNX Runtime's WebGPU plugin. It takes a GPU where there is one, and otherwise the software device."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ...base.errors import Unavailable
from ..ort.backend import Backend, Launch, SetUp, directly
from ..provision import downloads, lavapipe, packages
from ..provision.downloads import Track
from ..runtime import Runtime
from .faults import WEBGPU_FAULTS


def _home() -> Path:
    return downloads.home_of("webgpu", [lavapipe.DOWNLOADS])


def _launches(python: str) -> Iterator[Launch]:
    [plain] = directly(python)
    yield plain
    if downloads.is_complete(root := _home()):
        environment = lavapipe.environment(root) | {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
        yield Launch(plain.python, environment.copy, "lavapipe: a software device")


def _require_system(install: bool) -> None:
    if not lavapipe.is_possible():
        raise Unavailable("WebGPU needs a GPU here, since its software device is built for Linux on x86-64")
    packages.require("WebGPU", packages.VULKAN, install)


def _install(track: Track, start: Callable[[], Runtime]) -> Runtime:
    def build() -> None:
        downloads.unpack([lavapipe.DOWNLOADS], _home(), track)
        lavapipe.register(_home())

    return downloads.installed(_home(), build, start)


WEBGPU = Backend(
    "webgpu",
    "WebGPU",
    "WebGpuExecutionProvider",
    plugin="onnxruntime_ep_webgpu",
    package="onnxruntime-ep-webgpu",
    memory="webgpu",
    faults=WEBGPU_FAULTS,
    launches=_launches,
    set_up=SetUp(_require_system, _install),
)
