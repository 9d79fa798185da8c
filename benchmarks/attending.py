"""Attention in pretrained models: the sites that each tool fuses, its time to do so, and the result's latency."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
import onnxruntime
import pretrained
from measuring import best, header, row
from onnx import ModelProto
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.transformers.optimizer import optimize_model

from fusecheck.fusions import fuse
from fusecheck.verification.subjects.optimizers import onnxscript

BATCH, TOKENS = 2, 128


def tools(kind: str) -> dict[str, Callable[[Path], ModelProto]]:
    return {
        "none": onnx.load,
        "fusecheck": lambda path: fuse(onnx.load(path), "cpu").model,
        "`optimize_model`": lambda path: optimize_model(str(path), kind).model,
        "onnxscript": lambda path: onnxscript(onnx.load(path)),
    }


def runner(model: ModelProto) -> Callable[[], object]:
    """In a default CPU session, which optimizes further. Its threads do not spin, since sessions take turns."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    types = {entry.name: np.int32 if "int32" in entry.type else np.int64 for entry in session.get_inputs()}
    return partial(session.run, None, {name: np.ones((BATCH, TOKENS), dtype) for name, dtype in types.items()})


def compare(title: str, path: Path, kind: str) -> None:
    named = tools(kind)
    sites, runners = {}, []
    for name, tool in list(named.items()):
        model = tool(path)
        sites[name] = sum(node.op_type.endswith("Attention") for node in model.graph.node)
        try:
            runners.append(runner(model))
        except Fail as error:
            row(title, name, f"{sites[name]} sites", "", f"its result does not load: {error}")
            del named[name]
    total = sum(node.op_type == "Softmax" for node in onnx.load(path).graph.node)
    seconds, latencies = best(*(partial(tool, path) for tool in named.values()), rounds=2), best(*runners, rounds=12)
    for name, spent, latency in list(zip(named, seconds, latencies, strict=True))[1:]:
        fusing = f"{spent:.1f} s" + (f", {spent / seconds[1]:.1f}× ours" if name != "fusecheck" else "")
        row(
            title,
            name,
            f"{sites[name]} of {total}",
            fusing,
            f"{latency * 1000:.0f} ms, {latency / latencies[0]:.2f}× the original's",
        )


if __name__ == "__main__":
    header(["Model", "Tool", "Sites", "Time to fuse", "Latency"])
    compare("MiniLM", pretrained.minilm(), "bert")
    with tempfile.TemporaryDirectory() as scratch:
        compare("distilgpt2", pretrained.exported_language_model("distilbert/distilgpt2", Path(scratch)), "gpt2")
