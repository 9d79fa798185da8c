"""The program that runs models, on any provider and on either system.

It imports nothing of this project, because it may run in another Python, which has ONNX Runtime alone.
"""

from __future__ import annotations

import ctypes
import importlib
import math
import os
import pickle
import re
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Access = tuple[str, str, dict[str, Any], str]  # a provider's name, its plugin's module, its options, and its memory
Weights = dict[str, tuple[str, int, str, tuple[int, ...]]]  # by name: file, offset, type and shape
Packed = tuple[int, tuple[int, ...], bytes]  # a tensor of a type that NumPy lacks: ONNX's type, its shape and its bytes
BEYOND_NUMPY = "bfloat16", "float8", "float6e", "float6_", "float4", "int4", "int2"  # a bare "float6" is in "float64"
SMALL_FILE = 1 << 16  # bytes, of a model that is not worth starting threads for
# Threads that spin between runs would take the cores from the judge.
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
EVERY_SESSION = {"session.record_ep_graph_assignment_info": "1", "session.intra_op.allow_spinning": "0"}


@cache
def _plugged_in(plugin: str) -> str:
    """Register it, and return the name of its provider. There is none if it is not installed."""
    import onnxruntime

    try:
        module = importlib.import_module(plugin)
    except ModuleNotFoundError:
        return ""
    onnxruntime.register_execution_provider_library(plugin, module.get_library_path())
    return str(module.get_ep_name())


def _devices(provider: str) -> list[Any]:
    import onnxruntime

    found = [each for each in getattr(onnxruntime, "get_ep_devices", list)() if each.ep_name == provider]  # from 1.23
    return sorted(found, key=lambda each: each.device.metadata.get("DxgiAdapterNumber", ""))


def describe(provider: str, plugin: str) -> dict[str, Any]:
    import onnxruntime

    providers = onnxruntime.get_available_providers()
    if provider in providers:
        plugin = ""
    else:
        provider = plugin and _plugged_in(plugin)
    return {
        "version": onnxruntime.__version__,
        "provider": provider,
        "plugin": plugin,
        "providers": providers,
        "device": next((_named(each.device) for each in _devices(provider)), ""),
        "places": hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"),
    }


def operators(provider: str) -> list[str]:
    """It starts every provider of the build, and some then crash."""
    from onnxruntime.capi._pybind_state import get_all_opkernel_def

    kernels = (each for each in get_all_opkernel_def() if each.provider == provider)
    return [f"{each.domain}::{each.op_name}".removeprefix("::") for each in kernels]


def _named(device: Any) -> str:
    """Only Windows has words for a GPU."""
    numbers = f"{device.vendor} {device.type.name} {device.vendor_id:04x}:{device.device_id:04x}".strip()
    return str(device.metadata.get("Description", "" if device.type.name == "CPU" else numbers))


def _open(model: bytes | str, options: Any, access: Access, disabled: tuple[str, ...] = ()) -> Any:
    import onnxruntime

    if os.name == "nt" and os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # the builds that report through Windows ignore the variable
    provider, plugin, settings, _ = access
    providers: Any = [(provider, settings)]
    if plugin and _plugged_in(plugin):
        if not (devices := _devices(provider)):
            raise RuntimeError("the plugin finds none")
        options.add_provider_for_devices(devices[:1], settings)
        providers = None
    return onnxruntime.InferenceSession(
        model, options, providers, enable_fallback=False, disabled_optimizers=set(disabled)
    )


def transformers(access: Access, model: bytes) -> list[str]:
    """Those that a default session applies. Only its log tells."""
    import onnxruntime

    options, errors = onnxruntime.SessionOptions(), os.dup(2)
    options.log_severity_level, options.enable_mem_pattern = 1, False
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            _open(model, options, access)
        finally:
            os.dup2(errors, 2)
            os.close(errors)
        log.seek(0)
        names = re.findall(rb"GraphTransformer (\w+) modified", log.read().replace(b"\0", b""))
    return [name.decode() for name in dict.fromkeys(names)]


def session(
    model: bytes | str,
    access: Access,
    entries: dict[str, str],
    optimizing: tuple[tuple[str, ...], str, bool, bool] | None,
    weights: Weights,
) -> Any:
    """`optimizing` holds the fields of `Optimizing` in runtime.py, but for its entries."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    disabled, saved, external, basic = optimizing or ((), "", False, False)
    if basic:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        access = "CPUExecutionProvider", "", {}, "cpu"
    if not optimizing:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = saved
    if external:
        entries = {**entries, "session.optimized_model_external_initializers_file_name": "weights"}
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    is_large = Path(model).stat().st_size > SMALL_FILE if isinstance(model, str) else WEIGHTS_FOLDER in entries
    options.intra_op_num_threads = 0 if is_large else 1
    options.log_severity_level = 4
    for entry in (EVERY_SESSION | entries).items():
        options.add_session_config_entry(*entry)
    arrays = [
        np.fromfile(file, dtype, math.prod(shape), offset=at).reshape(shape)
        for file, at, dtype, shape in weights.values()
    ]
    if values := [*map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays)]:
        options.add_external_initializers(list(weights), values)
    loaded = _open(model, options, access, disabled)
    loaded.weights, loaded.memory = values, access[3]  # the session may use the weights' memory
    loaded.names, types = ([getattr(output, part) for output in loaded.get_outputs()] for part in ("name", "type"))
    loaded.fits_numpy = not any(name in each for each in types for name in BEYOND_NUMPY)
    return loaded


def _to_value(packed: Packed) -> Any:
    import onnxruntime

    code, shape, content = packed
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(shape), code)
    ctypes.memmove(value.data_ptr(), content, min(len(content), value.tensor_size_in_bytes()))
    return value


def _from_value(value: Any) -> Any:
    if not any(name in value.data_type() for name in BEYOND_NUMPY):
        return value.numpy().copy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return value.element_type(), tuple(value.shape()), content


def _in_shared_buffers(loaded: Any, feed: dict[str, Any], shared: dict[str, str]) -> dict[str, Any]:
    """Each output in `shared` is written into the buffer of that input, on the device."""
    import onnxruntime

    binding, device = loaded.io_binding(), loaded.memory
    buffers = {name: onnxruntime.OrtValue.ortvalue_from_numpy(feed[name].copy(), device, 0) for name in shared.values()}
    for name, array in feed.items():
        if name in buffers:
            binding.bind_ortvalue_input(name, buffers[name])
        else:
            binding.bind_cpu_input(name, array)
    names = loaded.names
    for name in names:
        if name in shared:
            binding.bind_ortvalue_output(name, buffers[shared[name]])
        else:
            binding.bind_output(name)
    loaded.run_with_iobinding(binding)
    return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))


def _outputs(loaded: Any, feed: dict[str, Any], shared: dict[str, str]) -> dict[str, Any]:
    """Tensors of types that NumPy lacks go in and come out as OrtValues."""
    import onnxruntime

    if shared:
        return _in_shared_buffers(loaded, feed, shared)
    feed = {name: _to_value(x) if isinstance(x, tuple) else x for name, x in feed.items()}
    names = loaded.names
    if loaded.fits_numpy:
        return dict(zip(names, loaded.run(None, feed), strict=True))
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = {name: x if isinstance(x, onnxruntime.OrtValue) else wrap(x.copy()) for name, x in feed.items()}
    return dict(zip(names, map(_from_value, loaded.run_with_ort_values(names, values)), strict=True))


def _placement(loaded: Any, provider: str) -> list[tuple[bool, str, str]]:
    if not hasattr(loaded, "get_provider_graph_assignment_info"):  # before 1.24, where only the CPU is accepted
        return [(True, "", "")]
    parts = loaded.get_provider_graph_assignment_info()
    return [(part.ep_name == provider, node.name, node.op_type) for part in parts for node in part.get_nodes()]


def run(access: Access, jobs: list[tuple[Any, ...]]) -> list[dict[str, Any]]:
    results = []
    for model, feeds, shared, *options in jobs:
        result: dict[str, Any] = {}
        try:
            loaded = session(model, access, *options)
            result["placement"] = _placement(loaded, access[0])
            result["outputs"] = [_outputs(loaded, feed, shared) for feed in feeds]
        except UnicodeDecodeError as error:  # Windows words its errors in the local code page
            result["error"] = error.object.decode(errors="replace")
        except Exception as error:
            result["error"] = str(error) or type(error).__name__
        loaded = None  # before the next one loads
        results.append(result)
        if "error" in result:  # the caller may want a fresh process for the rest
            break
    return results


class Held:
    """Sessions that stay open between calls."""

    def __init__(self) -> None:
        self.sessions: list[Any] = []
        self.anchor: Any = None

    def keep_device(self, access: Access, model: bytes) -> None:
        """A plugin starts its device anew for a session, unless another is open. No `model` lets it go."""
        self.anchor = (self.anchor or session(model, access, {}, None, {})) if model else None

    def hold(self, access: Access, jobs: list[tuple[Any, ...]]) -> None:
        """It raises at the first that does not load."""
        self.sessions = []
        for model, _, shared, *options in jobs:
            self.sessions.append((session(model, access, *options), shared))

    def run_held(self, first: int, feeds: list[dict[str, Any]]) -> list[dict[str, Any] | str]:
        """The outputs of each session from the `first`, up to one that fails, whose error comes last."""
        results: list[dict[str, Any] | str] = []
        try:
            for number, feed in enumerate(feeds, first):
                if number >= len(self.sessions):
                    raise LookupError("the model did not load")
                loaded, shared = self.sessions[number]
                results.append(_outputs(loaded, feed, shared))
        except Exception as error:
            results.append(str(error) or type(error).__name__)
        return results


def _in_words(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def where_raised(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"in {frame.name}, line {frame.lineno} of {frame.filename}"


def _connect(port: str, token: str) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", int(port)))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(token.encode())
    return link


def end_with(lifeline: socket.socket) -> None:
    """End this process when the parent's end of `lifeline` closes, as it does when the parent is killed.

    Nothing is ever sent on it. A thread cannot run while C++ holds the interpreter's lock, so Linux is asked to kill.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def follow() -> None:
        select.select([lifeline], [], [])  # Linux sends no signal while a thread waits in `recv`
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def send(channel: Connection[Any, Any], message: object) -> None:
    """The older protocol that `Connection.send` uses copies each array twice more."""
    channel.send_bytes(pickle.dumps(message, 5))


def serve(*functions: Callable[..., Any]) -> None:
    """Answer calls until the parent hangs up. Wine writes to both standard streams, hence the socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    address = sys.stdin.readline().split()
    link = _connect(*address)
    end_with(_connect(*address))
    by_name = {function.__name__: function for function in functions}

    def answer(name: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
        try:
            return True, by_name[name](*arguments)
        except Exception as error:
            return False, (_in_words(error), where_raised(error))

    with Connection(link.detach()) as channel:
        while True:
            try:
                request = channel.recv()
            except (EOFError, OSError):
                return
            send(channel, answer(*request))
            del request  # an idle worker holds no tensors


if __name__ == "__main__":
    held = Held()
    serve(describe, operators, transformers, run, held.keep_device, held.hold, held.run_held)
