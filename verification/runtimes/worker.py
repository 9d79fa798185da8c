"""The program that runs models, on any provider and on either system.

It imports nothing of this project, because on Linux DirectML runs under a Windows Python of its own.
"""

import signal
import socket
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

DIRECTML = "DmlExecutionProvider"
CPU = "CPUExecutionProvider"


def describe(provider: str) -> dict[str, Any]:
    import onnxruntime

    devices = [found.device.metadata for found in onnxruntime.get_ep_devices() if found.ep_name == provider]
    first: dict[str, str] = min(devices, key=lambda about: about.get("DxgiAdapterNumber", ""), default={})
    return {
        "version": onnxruntime.__version__,
        "providers": onnxruntime.get_available_providers(),
        "device": first.get("Description", ""),
    }


def session(model: bytes | str, provider: str, graph_fusion: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 0 if isinstance(model, str) else 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_session_config_entry("ep.dml.disable_graph_fusion", "0" if graph_fusion else "1")
    # Without a device number, DirectML looks for adapters through DXCore, which Wine lacks.
    settings = {"device_id": 0} if provider == DIRECTML else {}
    return onnxruntime.InferenceSession(model, options, [(provider, settings)], enable_fallback=False)


def run(provider: str, jobs: list[tuple[bytes | str, list[dict[str, Any]], bool]]) -> list[dict[str, Any]]:
    results = []
    for model, feeds, graph_fusion in jobs:
        result: dict[str, Any] = {"stage": "load"}
        try:
            loaded = session(model, provider, graph_fusion)
            result["placement"] = [
                (part.ep_name == provider, node.name, node.op_type)
                for part in loaded.get_provider_graph_assignment_info()
                for node in part.get_nodes()
            ]
            result["stage"] = "run"
            names = [output.name for output in loaded.get_outputs()]
            result["outputs"] = [dict(zip(names, loaded.run(None, feed), strict=True)) for feed in feeds]
        except UnicodeDecodeError as error:  # Windows words its errors in the local code page
            result["error"] = error.object.decode(errors="replace")
        except Exception as error:
            result["error"] = str(error) or type(error).__name__
        results.append(result)
        if "error" in result:  # the caller may want a fresh process for the rest
            break
    return results


def serve(*functions: Callable[..., Any]) -> None:
    """Answer calls until the parent hangs up. Wine writes to both standard streams, hence the socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    port, token = sys.stdin.readline().split()
    link = socket.create_connection(("127.0.0.1", int(port)))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(token.encode())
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
    serve(describe, run)
