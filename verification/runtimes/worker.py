"""The program that runs models, on any provider and on either system.

It imports nothing of this project, because on Linux DirectML runs under a Windows Python of its own.
"""

import ctypes
import math
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

DIRECTML = "DmlExecutionProvider"
CPU = "CPUExecutionProvider"
Weights = dict[str, tuple[str, int, str, tuple[int, ...]]]  # by name: file, offset, type and shape
Packed = tuple[int, tuple[int, ...], bytes]  # a tensor of a type that NumPy lacks: ONNX's type, its shape and its bytes
BEYOND_NUMPY = "bfloat16", "float8", "float6", "float4", "int4", "int2"


def describe(provider: str) -> dict[str, Any]:
    import onnxruntime

    devices = [found.device.metadata for found in onnxruntime.get_ep_devices() if found.ep_name == provider]
    first: dict[str, str] = min(devices, key=lambda about: about.get("DxgiAdapterNumber", ""), default={})
    return {
        "version": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "device": first.get("Description", ""),
    }


def session(
    model: bytes | str,
    provider: str,
    settings: dict[str, Any],
    entries: dict[str, str],
    optimizing: tuple[tuple[str, ...], str, bool] | None,
    weights: Weights,
) -> Any:
    """`optimizing` holds the optimizers to leave out, the file for the result, and whether its weights lie apart."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    disabled, saved, external = optimizing or ((), "", False)
    if not optimizing:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = saved
    if external:
        entries = {**entries, "session.optimized_model_external_initializers_file_name": "weights"}
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 0 if isinstance(model, str) else 1
    options.log_severity_level = 4
    for entry in {"session.record_ep_graph_assignment_info": "1", **entries}.items():
        options.add_session_config_entry(*entry)
    arrays = [
        np.fromfile(file, dtype, math.prod(shape), offset=at).reshape(shape)
        for file, at, dtype, shape in weights.values()
    ]
    if values := [*map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays)]:
        options.add_external_initializers(list(weights), values)
    loaded = onnxruntime.InferenceSession(
        model, options, [(provider, settings)], enable_fallback=False, disabled_optimizers=set(disabled)
    )
    loaded.weights = values  # the session may use their memory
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

    binding, device = loaded.io_binding(), "dml" if DIRECTML in loaded.get_providers() else "cpu"
    buffers = {name: onnxruntime.OrtValue.ortvalue_from_numpy(feed[name].copy(), device, 0) for name in shared.values()}
    for name, array in feed.items():
        if name in buffers:
            binding.bind_ortvalue_input(name, buffers[name])
        else:
            binding.bind_cpu_input(name, array)
    names = [output.name for output in loaded.get_outputs()]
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
    names = [output.name for output in loaded.get_outputs()]
    if not any(name in output.type for output in loaded.get_outputs() for name in BEYOND_NUMPY):
        return dict(zip(names, loaded.run(None, feed), strict=True))
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = {name: x if isinstance(x, onnxruntime.OrtValue) else wrap(x.copy()) for name, x in feed.items()}
    return dict(zip(names, map(_from_value, loaded.run_with_ort_values(names, values)), strict=True))


def run(provider: str, jobs: list[tuple[Any, ...]]) -> list[dict[str, Any]]:
    results = []
    for model, feeds, shared, *options in jobs:
        result: dict[str, Any] = {}
        try:
            loaded = session(model, provider, *options)
            result["placement"] = [
                (part.ep_name == provider, node.name, node.op_type)
                for part in loaded.get_provider_graph_assignment_info()
                for node in part.get_nodes()
            ]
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

    def hold(self, provider: str, jobs: list[tuple[Any, ...]]) -> None:
        self.sessions = []
        self.sessions = [(session(model, provider, *options), shared) for model, _, shared, *options in jobs]

    def run_held(self, number: int, feed: dict[str, Any]) -> dict[str, Any]:
        loaded, shared = self.sessions[number]
        return _outputs(loaded, feed, shared)


def _connect(port: str, token: str) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", int(port)))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(token.encode())
    return link


def _follow(lifeline: socket.socket, when_orphaned: Callable[[], object]) -> None:
    """Nothing is ever sent on it. It closes when the parent ends, even if that was killed while this one is busy."""
    with suppress(OSError):
        lifeline.recv(1)
    when_orphaned()
    os._exit(1)


def serve(*functions: Callable[..., Any], when_orphaned: Callable[[], object] = lambda: None) -> None:
    """Answer calls until the parent hangs up. Wine writes to both standard streams, hence the socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    address = sys.stdin.readline().split()
    link = _connect(*address)
    threading.Thread(target=_follow, args=[_connect(*address), when_orphaned], daemon=True).start()
    by_name = {function.__name__: function for function in functions}
    with Connection(link.detach()) as channel:
        while True:
            try:
                name, arguments = channel.recv()
            except (EOFError, OSError):
                return
            try:
                reply = True, by_name[name](*arguments)
            except Exception as error:
                reply = False, "".join(traceback.format_exception_only(error)).strip()
            channel.send(reply)


if __name__ == "__main__":
    held = Held()
    serve(describe, run, held.hold, held.run_held)
